/* The three ways to compute CRC-32C agree with each other and with the standard check value. */
#include "expect.h"

#include "kernels/crc32c.h"

static void test_checksums(void *cx)
{
    static const size_t sizes[] = {0, 1, 7, 8, 9, 16383, 16384, 16409, 262144, 262145, 700001};
    EXPECT(crc32c_compute_portable(STR("123456789")) == 0xE3069283);
    char *data = heap_alloc(cx, 1 << 20);
    uint64_t state = 1;
    for (size_t i = 0; i < 1 << 20; i++)
        data[i] = (char)random_below(&state, 256);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        Str bytes = {data + i, sizes[i]};
        uint32_t expected = crc32c_compute_portable(bytes);
        EXPECT(crc32c_compute(bytes) == expected);
        EXPECT(crc32c_compute_mapped(cx, NULL, bytes) == expected);
    }
    heap_free(cx, data);
}

int main(void)
{
    return run_tests(test_checksums);
}
