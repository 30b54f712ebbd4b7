/* A checksum is a polynomial over GF(2) modulo Castagnoli's, with x^0 in the highest bit. It is
 * linear: crc(a b) = crc(a) * x^(8 * size(b)) + crc(b), so parts can be computed independently. */
#include "kernels/crc32c.h"

#include "base/parallel.h"

#if defined(__x86_64__)
#include <nmmintrin.h>
#define CRC_TARGET __attribute__((target("sse4.2")))
#define CRC_WORD _mm_crc32_u64
#define CRC_BYTE _mm_crc32_u8
#define HAS_CRC_INSTRUCTION __builtin_cpu_supports("sse4.2")
#elif defined(__aarch64__) && defined(__ARM_FEATURE_CRC32)
#include <arm_acle.h>
#define CRC_TARGET
#define CRC_WORD(state, word) __crc32cd((uint32_t)(state), word)
#define CRC_BYTE __crc32cb
#define HAS_CRC_INSTRUCTION true
#endif

#define POLYNOMIAL UINT32_C(0x82F63B78)
#define ONE UINT32_C(0x80000000)

enum {
    WORD_BYTES = 8,
    /* Below this size, combining three streams costs more than it saves. */
    MIN_INTERLEAVED_BYTES = 1 << 14,
    /* A chunk is still in the cache when it has been read. */
    CHUNK_BYTES = 1 << 18,
};

static uint32_t multiply_by_x(uint32_t a)
{
    return a >> 1 ^ (POLYNOMIAL & -(a & 1));
}

static uint32_t multiply_polynomials(uint32_t a, uint32_t b)
{
    uint32_t product = 0;
    for (; a; a <<= 1, b = multiply_by_x(b))
        product ^= b & -(a >> 31);
    return product;
}

/* x^(8 * size) */
static uint32_t compute_shift(size_t size)
{
    uint32_t shift = ONE;
    for (uint32_t power = ONE >> 8; size; size >>= 1, power = multiply_polynomials(power, power))
        shift = size & 1 ? multiply_polynomials(shift, power) : shift;
    return shift;
}

static uint64_t load_word(const char *data)
{
    uint64_t word;
    memcpy(&word, data, sizeof word);
    return word;
}

uint32_t crc32c_compute_portable(Str bytes)
{
    /* tables[k][i] is the state after the byte i and k zero bytes. */
    uint32_t tables[WORD_BYTES][256], state = UINT32_MAX;
    for (uint32_t i = 0; i < 256; i++) {
        tables[0][i] = i;
        for (int bit = 0; bit < 8; bit++)
            tables[0][i] = multiply_by_x(tables[0][i]);
    }
    for (int k = 1; k < WORD_BYTES; k++)
        for (int i = 0; i < 256; i++)
            tables[k][i] = tables[k - 1][i] >> 8 ^ tables[0][tables[k - 1][i] & 0xFF];
    size_t offset = 0;
    for (; offset + WORD_BYTES <= bytes.size; offset += WORD_BYTES) {
        uint64_t word = load_word(bytes.data + offset) ^ state;
        state = 0;
        for (int k = 0; k < WORD_BYTES; k++)
            state ^= tables[WORD_BYTES - 1 - k][word >> 8 * k & 0xFF];
    }
    for (; offset < bytes.size; offset++)
        state = state >> 8 ^ tables[0][(state ^ (uint8_t)bytes.data[offset]) & 0xFF];
    return ~state;
}

#ifdef HAS_CRC_INSTRUCTION
/* The instruction has a latency of three cycles, so three streams run at once. */
CRC_TARGET static uint32_t compute_with_instruction(Str bytes)
{
    size_t stream_size =
        bytes.size < MIN_INTERLEAVED_BYTES ? 0 : bytes.size / 3 / WORD_BYTES * WORD_BYTES;
    uint64_t first = UINT32_MAX, second = 0, third = 0;
    for (size_t offset = 0; offset < stream_size; offset += WORD_BYTES) {
        first = CRC_WORD(first, load_word(bytes.data + offset));
        second = CRC_WORD(second, load_word(bytes.data + stream_size + offset));
        third = CRC_WORD(third, load_word(bytes.data + 2 * stream_size + offset));
    }
    uint32_t shift = compute_shift(stream_size);
    uint32_t state = multiply_polynomials(shift, (uint32_t)first) ^ (uint32_t)second;
    state = multiply_polynomials(shift, state) ^ (uint32_t)third;
    size_t offset = 3 * stream_size;
    for (; offset + WORD_BYTES <= bytes.size; offset += WORD_BYTES)
        state = (uint32_t)CRC_WORD(state, load_word(bytes.data + offset));
    for (; offset < bytes.size; offset++)
        state = CRC_BYTE(state, (uint8_t)bytes.data[offset]);
    return ~state;
}
#endif

uint32_t crc32c_compute(Str bytes)
{
#ifdef HAS_CRC_INSTRUCTION
    if (HAS_CRC_INSTRUCTION)
        return compute_with_instruction(bytes);
#endif
    return crc32c_compute_portable(bytes);
}

typedef struct ChecksumJob {
    const Mapping *mapping;
    Str bytes;
    uint32_t *checksums; /* One per chunk. */
} ChecksumJob;

static size_t get_chunk_size(Str bytes, size_t index)
{
    return MIN(bytes.size - index * CHUNK_BYTES, CHUNK_BYTES);
}

static void compute_chunk(void *data, size_t index, int worker)
{
    (void)worker;
    const ChecksumJob *job = data;
    char buffer[CHUNK_BYTES];
    size_t size = get_chunk_size(job->bytes, index);
    read_unmapped(job->mapping, buffer, job->bytes.data + index * CHUNK_BYTES, size);
    job->checksums[index] = crc32c_compute((Str){buffer, size});
}

uint32_t crc32c_compute_mapped(Context *cx, const Mapping *mapping, Str bytes)
{
    if (!bytes.size)
        return 0;
    size_t chunk_count = (size_t)ceil_divide((int64_t)bytes.size, CHUNK_BYTES);
    ChecksumJob job = {mapping, bytes, heap_alloc(cx, chunk_count * sizeof(uint32_t))};
    parallel_for_if(cx, chunk_count > 1, chunk_count, compute_chunk, &job);
    uint32_t checksum = job.checksums[0];
    for (size_t i = 1; i < chunk_count; i++)
        checksum = multiply_polynomials(checksum, compute_shift(get_chunk_size(bytes, i))) ^
                   job.checksums[i];
    heap_free(cx, job.checksums);
    return checksum;
}
