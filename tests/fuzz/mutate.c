/* Mutations that keep a file's framing valid, so that inputs reach the code after the parser. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/str.h"
#include "fuzz.h"

enum { VARINT_BYTES = 10, EXTRA_CAPACITY = 32 };

static size_t draw_below(unsigned *seed, size_t bound)
{
    return bound ? (size_t)rand_r(seed) % bound : 0;
}

static int64_t draw_edge_value(unsigned *seed)
{
    static const int64_t edges[] = {16,        17,        64,        65,        255,
                                    65536,     1 << 24,   INT32_MAX, INT32_MIN, 1LL << 31,
                                    1LL << 32, 1LL << 55, 1LL << 62, INT64_MAX, INT64_MIN};
    return draw_below(seed, 2) ? (int64_t)draw_below(seed, 12) - 3
                               : edges[draw_below(seed, COUNT_OF(edges))];
}

typedef struct Bytes {
    uint8_t *data;
    size_t size, capacity;
} Bytes;

/* Replaces a range if the capacity allows it. `with` can point into the bytes before `end`. */
static void replace_range(Bytes *bytes, size_t start, size_t end, const void *with, size_t size)
{
    if (bytes->size - (end - start) + size > bytes->capacity)
        return;
    memmove(bytes->data + start + size, bytes->data + end, bytes->size - end);
    memmove(bytes->data + start, with, size);
    bytes->size += size - (end - start);
}

static void splice_varint(Bytes *bytes, size_t start, size_t end, uint64_t number)
{
    uint8_t encoded[VARINT_BYTES];
    size_t size = 0;
    for (; number >= 0x80; number >>= 7)
        encoded[size++] = (uint8_t)(number | 0x80);
    encoded[size++] = (uint8_t)number;
    replace_range(bytes, start, end, encoded, size);
}

static uint64_t take_varint(const Bytes *bytes, size_t *at)
{
    uint64_t number = 0;
    for (int shift = 0; *at < bytes->size && shift < 64; shift += 7) {
        number |= (uint64_t)(bytes->data[*at] & 0x7f) << shift;
        if (bytes->data[(*at)++] < 0x80)
            return number;
    }
    *at = bytes->size + 1;
    return 0;
}

typedef struct Field {
    size_t start, tag_end, content, end;
    enum { VARINT = 0, FIXED64 = 1, NESTED = 2, FIXED32 = 5 } wire;
} Field;

/* Picks a field, weighted by size. Returns false if `bytes` is not a message. */
static bool pick_field(const Bytes *bytes, unsigned *seed, Field *picked)
{
    size_t at = 0, total = 0;
    while (at < bytes->size) {
        Field field = {.start = at};
        uint64_t tag = take_varint(bytes, &at), size = 0;
        field.wire = tag & 7;
        field.tag_end = at;
        if (field.wire == VARINT || field.wire == NESTED)
            size = take_varint(bytes, &at) * (field.wire == NESTED);
        else if (field.wire == FIXED32 || field.wire == FIXED64)
            size = field.wire == FIXED32 ? 4 : 8;
        else
            return false;
        if (tag < 8 || at > bytes->size || size > bytes->size - at)
            return false;
        field.content = at;
        field.end = at += size;
        size_t weight = 8 + MIN(size, 256);
        if (draw_below(seed, total += weight) < weight)
            *picked = field;
    }
    return total > 0;
}

static void mutate_message(Bytes *bytes, unsigned *seed);

static void mutate_content(Bytes *bytes, Field field, unsigned *seed)
{
    size_t size = field.end - field.content, capacity = 2 * size + EXTRA_CAPACITY;
    Bytes inner = {memcpy(malloc(capacity), bytes->data + field.content, size), size, capacity};
    mutate_message(&inner, seed);
    replace_range(bytes, field.content, field.end, inner.data, inner.size);
    splice_varint(bytes, field.tag_end, field.content, inner.size);
    free(inner.data);
}

static void mutate_message(Bytes *bytes, unsigned *seed)
{
    Field field, other;
    if (!pick_field(bytes, seed, &field) || !pick_field(bytes, seed, &other)) {
        bytes->size = mutate_words(bytes->data, bytes->size, bytes->capacity, seed);
        return;
    }
    size_t choice = draw_below(seed, 24);
    if (choice == 0)
        replace_range(bytes, field.start, field.end, "", 0);
    else if (choice == 1 && other.end <= field.end)
        replace_range(bytes, field.end, field.end, bytes->data + other.start,
                      other.end - other.start);
    else if (choice == 2)
        bytes->data[field.start] = (uint8_t)((1 + draw_below(seed, 15)) << 3 | field.wire);
    else if (field.wire == VARINT)
        splice_varint(bytes, field.tag_end, field.end, (uint64_t)draw_edge_value(seed));
    else if (field.wire == NESTED)
        mutate_content(bytes, field, seed);
    else
        bytes->data[field.end - 1] = (uint8_t)draw_below(seed, 256);
}

size_t mutate_protobuf(uint8_t *data, size_t size, size_t capacity, unsigned *seed)
{
    Bytes bytes = {data, size, capacity};
    mutate_message(&bytes, seed);
    return bytes.size;
}

/* Sets one aligned number, which moves nothing that an offset points to. */
size_t mutate_words(uint8_t *data, size_t size, size_t capacity, unsigned *seed)
{
    size_t width = size % 8 == 0 && size <= 64 ? 8 : 4;
    if (size < width || size % 4 != 0 || draw_below(seed, 4) == 0)
        return LLVMFuzzerMutate(data, size, capacity);
    int64_t number = draw_edge_value(seed);
    memcpy(data + draw_below(seed, size / width) * width, &number, width);
    return size;
}

/* Returns the first run of characters that satisfy `belongs`, from a random offset on. */
static Str pick_run(const Bytes *bytes, unsigned *seed, int (*belongs)(int))
{
    size_t start = draw_below(seed, bytes->size);
    while (start < bytes->size && !belongs(bytes->data[start]))
        start++;
    size_t end = start;
    while (start > 0 && belongs(bytes->data[start - 1]))
        start--;
    while (end < bytes->size && belongs(bytes->data[end]))
        end++;
    return (Str){(const char *)bytes->data + start, end - start};
}

static int is_in_word(int c)
{
    return isalnum(c) || c == '_';
}

static int is_in_line(int c)
{
    return c != '\n';
}

/* Replaces a number with an edge value, or a word or a line with another from the text. */
size_t mutate_text(uint8_t *data, size_t size, size_t capacity, unsigned *seed)
{
    int (*const kinds[])(int) = {isdigit, isdigit, is_in_word, is_in_line};
    int (*kind)(int) = kinds[draw_below(seed, COUNT_OF(kinds))];
    Bytes bytes = {data, size, capacity};
    Str old = pick_run(&bytes, seed, kind), other = pick_run(&bytes, seed, kind);
    char text[256];
    if (kind == isdigit)
        snprintf(text, sizeof text, "%lld", (long long)draw_edge_value(seed));
    else
        snprintf(text, sizeof text, STR_FMT, STR_ARG(other));
    size_t start = (size_t)(old.data - (const char *)data);
    replace_range(&bytes, start, start + old.size, text, strlen(text));
    return bytes.size;
}
