/* A long list is indexed once, block by block, and decoded each time it is read. */
#include "codecs/protobuf_list.h"

enum {
    BLOCK_BYTES = 1 << 13,
    LONG_LIST_BYTES = 1 << 16,
    TAGGED_BYTES = 1 + sizeof(uint32_t),
    TAGGED_PER_BLOCK = BLOCK_BYTES / TAGGED_BYTES,
    CONTINUATION_BIT = 0x80, /* Set in all bytes of a varint except the last. */
};

/* The start of a block of complete varints. */
typedef struct Block {
    size_t offset;
    int64_t index;
} Block;

typedef struct ListDecoder {
    Decoder decoder;
    const Mapping *file; /* NULL for bytes in memory. */
    Str bytes;
    ElemType elem;
    ARRAY(Block) blocks; /* Varint blocks and an end sentinel. */
} ListDecoder;

static void read_list_bytes(const ListDecoder *list_decoder, size_t offset, size_t size, void *to)
{
    read_unmapped(list_decoder->file, to, list_decoder->bytes.data + offset, size);
}

/* Entries with a tag each */

static size_t measure_tagged_run(const Mapping *file, Str bytes)
{
    ListDecoder list_decoder = {.file = file, .bytes = bytes};
    size_t size = 0;
    for (size_t count; (count = MIN((bytes.size - size) / TAGGED_BYTES, TAGGED_PER_BLOCK));) {
        char entries[TAGGED_PER_BLOCK][TAGGED_BYTES];
        read_list_bytes(&list_decoder, size, count * TAGGED_BYTES, entries);
        for (size_t i = 0; i < count; i++)
            if (entries[i][0] != *bytes.data)
                return size + i * TAGGED_BYTES;
        size += count * TAGGED_BYTES;
    }
    return size;
}

static void decode_tagged(const Decoder *decoder, int64_t first, int64_t count, char *to)
{
    for (int64_t done = 0; done < count; done += TAGGED_PER_BLOCK) {
        char entries[TAGGED_PER_BLOCK][TAGGED_BYTES];
        size_t chunk_count = (size_t)MIN(count - done, TAGGED_PER_BLOCK);
        read_list_bytes((const ListDecoder *)decoder, (size_t)(first + done) * TAGGED_BYTES,
                        chunk_count * TAGGED_BYTES, entries);
        for (size_t i = 0; i < chunk_count; i++, to += sizeof(uint32_t))
            memcpy(to, entries[i] + 1, sizeof(uint32_t));
    }
}

static void drop_tags(Arena *arena, ProtoList *list)
{
    for (ProtoField entry; proto_next(arena->cx, &list->tagged, &entry);)
        byte_run_append(arena, &list->packed, entry.bytes);
}

void proto_list_add(Arena *arena, ProtoList *list, const Mapping *file, const ProtoField *field,
                    Str *rest)
{
    drop_tags(arena, list);
    if (list->packed.bytes.size || field->wire != WIRE_FIXED32 ||
        field->encoded.size != TAGGED_BYTES) {
        byte_run_append(arena, &list->packed, field->bytes);
        return;
    }
    Str all = {field->encoded.data, field->encoded.size + rest->size};
    list->tagged = (Str){all.data, measure_tagged_run(file, all)};
    *rest = (Str){all.data + list->tagged.size, all.size - list->tagged.size};
}

/* Varints */

/* Counts the varints in the first `size` bytes, which must be followed by zero padding. The loop is
 * written for the vectorizer. */
static int count_varints(Context *cx, const uint8_t *bytes, size_t size)
{
    enum { LANES = 128 };
    uint8_t overlong = 0;
    int continuation_count = 0;
    for (const uint8_t *b = bytes; b < bytes + size; b += LANES) {
        uint8_t lane_count = 0;
        for (int i = 0; i < LANES; i++) {
            lane_count += b[i] >= CONTINUATION_BIT;
            overlong |= b[i] & b[i + 1] & b[i + 2] & b[i + 3] & b[i + 4] & b[i + 5] & b[i + 6] &
                        b[i + 7] & b[i + 8] & b[i + 9];
        }
        continuation_count += lane_count;
    }
    REQUIRE(cx, size && overlong < CONTINUATION_BIT,
            "the file is truncated or damaged: a varint does not end within 10 bytes");
    return (int)size - continuation_count;
}

static int64_t find_blocks(Arena *arena, ListDecoder *list_decoder)
{
    enum { PADDING = 256 }; /* count_varints() reads past the end. */
    Block block = {0};
    PUSH(arena, list_decoder->blocks, block);
    while (block.offset < list_decoder->bytes.size) {
        uint8_t bytes[BLOCK_BYTES + PADDING];
        size_t size = MIN(list_decoder->bytes.size - block.offset, BLOCK_BYTES);
        read_list_bytes(list_decoder, block.offset, size, bytes);
        while (size && bytes[size - 1] >= CONTINUATION_BIT)
            size--;
        memset(bytes + size, 0, PADDING);
        block = (Block){block.offset + size, block.index + count_varints(arena->cx, bytes, size)};
        PUSH(arena, list_decoder->blocks, block);
    }
    return block.index;
}

/* Decodes backwards, from the high bits, without branching on the varint lengths. */
static void decode_block(const ListDecoder *list_decoder, const Block *block, uint64_t *numbers)
{
    uint8_t bytes[BLOCK_BYTES];
    size_t size = block[1].offset - block->offset;
    read_list_bytes(list_decoder, block->offset, size, bytes);
    uint64_t number = 0, *slot = numbers + (block[1].index - block->index);
#pragma GCC unroll 4
    for (size_t i = size; i-- > 0;) {
        uint64_t continues = bytes[i] / CONTINUATION_BIT;
        slot += continues - 1;
        number = (number << 7 & -continues) | bytes[i] % CONTINUATION_BIT;
        *slot = number;
    }
}

static void decode_varints(const Decoder *decoder, int64_t first, int64_t count, char *to)
{
    const ListDecoder *list_decoder = (const ListDecoder *)decoder;
    const Block *block = list_decoder->blocks.items;
    for (size_t left = list_decoder->blocks.count - 1; left > 1; left -= left / 2)
        block += block[left / 2].index <= first ? left / 2 : 0;
    for (int64_t chunk_count; count > 0; block++, first += chunk_count, count -= chunk_count) {
        uint64_t numbers[BLOCK_BYTES];
        decode_block(list_decoder, block, numbers);
        chunk_count = MIN(count, block[1].index - first);
        convert_elements(to, list_decoder->elem, numbers + (first - block->index), ELEM_U64,
                         chunk_count);
        to += elem_count_bytes(list_decoder->elem, chunk_count);
    }
}

/* Returns the integer type that holds the bits of one `elem` in a varint. */
static ElemType get_storage_elem(ElemType elem)
{
    size_t size = elem_count_bytes(elem, 1);
    return elem == ELEM_BOOL ? elem
           : size == 1       ? ELEM_U8
           : size == 2       ? ELEM_U16
           : size == 4       ? ELEM_U32
                             : ELEM_U64;
}

Constant *proto_list_to_constant(Arena *arena, ProtoList *list, const Mapping *file, ElemType elem)
{
    if (elem != ELEM_F32)
        drop_tags(arena, list);
    ListDecoder list_decoder = {
        {decode_tagged}, .bytes = list->tagged, .elem = get_storage_elem(elem)};
    int64_t count = (int64_t)(list->tagged.size / TAGGED_BYTES);
    if (!count)
        list_decoder.bytes = list->packed.bytes;
    list_decoder.file = list->packed.capacity ? NULL : file;

    if (!count && (elem == ELEM_F32 || elem == ELEM_F64 || elem == ELEM_C64 || elem == ELEM_C128)) {
        size_t size = elem_count_bytes(elem, 1);
        REQUIRE(arena->cx, list_decoder.bytes.size % size == 0,
                "a list of %s is truncated: %zu bytes are not a multiple of %zu",
                elem_get_name(elem), list_decoder.bytes.size, size);
        return constant_from_mapping(arena, elem, (int64_t)(list_decoder.bytes.size / size),
                                     list_decoder.file, list_decoder.bytes.data);
    }
    if (!count) {
        list_decoder.decoder.decode = decode_varints;
        count = find_blocks(arena, &list_decoder);
    }
    if (list_decoder.bytes.size >= LONG_LIST_BYTES && !elem_is_packed(elem))
        return constant_from_decoder(arena, elem, count,
                                     arena_copy(arena, &list_decoder, 1, sizeof list_decoder));
    char *data = arena_alloc(arena, (size_t)count, elem_count_bytes(list_decoder.elem, 1));
    list_decoder.decoder.decode(&list_decoder.decoder, 0, count, data);
    int64_t bits = 8 * (int64_t)elem_count_bytes(list_decoder.elem, count);
    return constant_borrow(arena, elem, bits / elem_info[elem].bits, data);
}
