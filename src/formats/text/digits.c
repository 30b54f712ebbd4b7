/* Weights as hexadecimal digits, which are streamed both ways. The loops have a fixed length and no
 * branches, for the vectorizer. */
#include "formats/text/text.h"

enum { LANES = 64, BLOCK_BYTES = 1 << 17 };

static uint8_t encode_nibble(uint8_t nibble)
{
    return nibble + (nibble < 10 ? '0' : 'a' - 10);
}

static uint8_t decode_nibble(uint8_t digit)
{
    return (digit & 15) + (digit > '9' ? 9 : 0);
}

static uint8_t is_hex_digit(uint8_t c)
{
    return ((uint8_t)(c - '0') < 10) + ((uint8_t)((c | 0x20) - 'a') < 6);
}

typedef struct HexDecoder {
    Decoder decoder;
    const Mapping *file; /* NULL for a string that had escapes. */
    const char *text;
    size_t elem_size; /* Bytes per element. */
} HexDecoder;

static void decode_digits(const Decoder *decoder, int64_t first, int64_t count, char *to)
{
    const HexDecoder *digits = (const HexDecoder *)decoder;
    const char *text = digits->text + 2 * (size_t)first * digits->elem_size;
    for (size_t left = (size_t)count * digits->elem_size, size; left; left -= size) {
        uint8_t pairs[2 * BLOCK_BYTES], bytes[BLOCK_BYTES];
        size = MIN(left, BLOCK_BYTES);
        read_unmapped(digits->file, pairs, text, 2 * size);
        memset(pairs + 2 * size, 0, 2 * (-size % LANES));
        for (size_t at = 0; at < size; at += LANES)
            for (size_t i = 0; i < LANES; i++)
                bytes[at + i] = (uint8_t)(decode_nibble(pairs[2 * (at + i)]) << 4 |
                                          decode_nibble(pairs[2 * (at + i) + 1]));
        memcpy(to, bytes, size);
        text += 2 * size;
        to += size;
    }
}

static bool is_hex_string(Str text)
{
    uint8_t all = true;
    size_t at = 0;
    for (; at + LANES <= text.size; at += LANES)
        for (size_t i = 0; i < LANES; i++)
            all &= is_hex_digit((uint8_t)text.data[at + i]);
    for (; at < text.size; at++)
        all &= is_hex_digit((uint8_t)text.data[at]);
    return all;
}

Constant *parse_digits(Lexer *lexer, const Mapping *file, ElemType elem, int64_t count)
{
    Arena *arena = lexer->arena;
    size_t size = elem_count_bytes(elem, count);
    REQUIRE(arena->cx, lexer->text.size == 2 * size,
            "expected %zu hexadecimal digits for the type, got %zu", 2 * size, lexer->text.size);
    if (!is_hex_string(lexer->text))
        lexer_fail_expected(lexer, "hexadecimal digits");
    const char *text = lexer_take(lexer).data;
    HexDecoder *digits = NEW(arena, HexDecoder);
    *digits = (HexDecoder){{decode_digits}, .text = text, .elem_size = elem_count_bytes(elem, 1)};
    if (size > SMALL_DATA_BYTES && !elem_is_packed(elem)) {
        if ((digits->file = mapping_if_contains(file, text)))
            release_pages(file, text, 2 * size);
        return constant_from_decoder(arena, elem, count, &digits->decoder);
    }
    char *bytes = arena_alloc(arena, size, 1);
    decode_digits(&digits->decoder, 0, (int64_t)(size / digits->elem_size), bytes);
    return constant_borrow(arena, elem, count, bytes);
}

typedef struct HexWriter {
    Output *output;
    uint64_t offset;
    ElemType elem;
} HexWriter;

static void write_hex_run(void *data, int worker, int64_t first, const void *run, int64_t count)
{
    (void)worker;
    const HexWriter *writer = data;
    ElemType elem = writer->elem;
    int64_t block = BLOCK_BYTES / (int64_t)elem_count_bytes(elem, 1);
    for (int64_t done = 0; done < count; done += block) {
        uint8_t bytes[BLOCK_BYTES], pairs[BLOCK_BYTES][2];
        const char *elements = (const char *)run + elem_count_bytes(elem_get_unpacked(elem), done);
        size_t size = elem_count_bytes(elem, MIN(block, count - done));
        if (elem_is_packed(elem))
            pack_elements(bytes, elements, elem, MIN(block, count - done));
        else
            memcpy(bytes, elements, size);
        memset(bytes + size, 0, -size % LANES);
        for (size_t at = 0; at < size; at += LANES) {
            for (size_t i = 0; i < LANES; i++) {
                pairs[at + i][0] = encode_nibble(bytes[at + i] >> 4);
                pairs[at + i][1] = encode_nibble(bytes[at + i] & 15);
            }
        }
        output_write(writer->output, writer->offset + 2 * elem_count_bytes(elem, first + done),
                     (Str){(const char *)pairs, 2 * size});
    }
}

uint64_t write_with_digits(Context *cx, Output *output, Str text, const Splice *splices,
                           size_t count)
{
    uint64_t size = text.size, offset = 0;
    for (size_t i = 0; i < count; i++)
        size += 2 * constant_get_bytes(splices[i].constant);
    output_resize(output, size);

    size_t position = 0;
    for (const Splice *splice = splices; count--; splice++) {
        output_write(output, offset, (Str){text.data + position, splice->position - position});
        offset += splice->position - position;
        position = splice->position;
        constant_scan(splice->constant, write_hex_run,
                      &(HexWriter){output, offset, constant_get_elem(splice->constant)});
        offset += 2 * constant_get_bytes(splice->constant);
        report_progress(cx, "writing", offset, size);
    }
    output_write(output, offset, (Str){text.data + position, text.size - position});
    return size;
}
