/* Reading and building FlatBuffers. */
#include "codecs/flatbuffers.h"

enum { OFFSET_SIZE = 4, VTABLE_HEADER = 4, MAX_SCALAR_SIZE = 8 };

static void require_bytes(Context *cx, Str file, uint64_t position, uint64_t size)
{
    REQUIRE(cx, position <= file.size && size <= file.size - position,
            "the file is truncated or damaged: %llu bytes at offset %llu exceed its size %zu",
            (unsigned long long)size, (unsigned long long)position, file.size);
}

static uint64_t load_scalar(Context *cx, Str file, size_t position, size_t size)
{
    uint64_t bits = 0;
    require_bytes(cx, file, position, size);
    memcpy(&bits, file.data + position, size);
    return bits;
}

static int64_t extend_sign(uint64_t bits, size_t size)
{
    uint64_t sign = (uint64_t)1 << (8 * size - 1);
    return (int64_t)((bits ^ sign) - sign);
}

static size_t follow_offset(Context *cx, Str file, size_t position)
{
    uint64_t offset = load_scalar(cx, file, position, OFFSET_SIZE);
    REQUIRE(cx, offset, "the file is damaged: the reference at offset %zu is zero", position);
    require_bytes(cx, file, position + offset, OFFSET_SIZE);
    return (size_t)(position + offset);
}

static FlatTable read_table(Context *cx, Str file, size_t position)
{
    int64_t vtable_offset = extend_sign(load_scalar(cx, file, position, OFFSET_SIZE), OFFSET_SIZE);
    REQUIRE(cx, vtable_offset <= (int64_t)position,
            "the file is damaged: the vtable of the table at offset %zu is before the start of the "
            "file",
            position);
    size_t vtable = (size_t)((int64_t)position - vtable_offset);
    size_t size = load_scalar(cx, file, vtable, 2);
    REQUIRE(cx, size >= VTABLE_HEADER,
            "the file is damaged: the vtable at offset %zu has %zu bytes, expected at least %d",
            vtable, size, VTABLE_HEADER);
    require_bytes(cx, file, vtable, size);
    return (FlatTable){cx, file, position, vtable, (int)(size - VTABLE_HEADER) / 2};
}

static Str read_vector(Context *cx, Str file, size_t position, size_t item_size)
{
    uint64_t size = load_scalar(cx, file, position, OFFSET_SIZE) * item_size;
    require_bytes(cx, file, position + OFFSET_SIZE, size);
    return (Str){file.data + position + OFFSET_SIZE, (size_t)size};
}

FlatTable flat_get_root(Context *cx, Str file)
{
    return file.size ? read_table(cx, file, follow_offset(cx, file, 0)) : (FlatTable){cx, file};
}

size_t flat_locate_field(const FlatTable *table, int slot)
{
    if (slot >= table->slot_count)
        return 0;
    uint16_t offset;
    memcpy(&offset, table->file.data + table->vtable + VTABLE_HEADER + 2 * (size_t)slot, 2);
    return offset ? table->position + offset : 0;
}

int64_t flat_get_int(const FlatTable *table, int slot, size_t size, int64_t default_value)
{
    size_t position = flat_locate_field(table, slot);
    return position ? extend_sign(load_scalar(table->cx, table->file, position, size), size)
                    : default_value;
}

uint64_t flat_get_uint(const FlatTable *table, int slot, size_t size)
{
    size_t position = flat_locate_field(table, slot);
    return position ? load_scalar(table->cx, table->file, position, size) : 0;
}

Str flat_get_vector(const FlatTable *table, int slot, size_t item_size)
{
    size_t position = flat_locate_field(table, slot);
    if (!position)
        return (Str){0};
    return read_vector(table->cx, table->file, follow_offset(table->cx, table->file, position),
                       item_size);
}

FlatTable flat_get_table(const FlatTable *table, int slot)
{
    size_t position = flat_locate_field(table, slot);
    if (!position)
        return (FlatTable){table->cx, table->file};
    return read_table(table->cx, table->file, follow_offset(table->cx, table->file, position));
}

FlatList flat_get_list(const FlatTable *table, int slot)
{
    Str offsets = flat_get_vector(table, slot, OFFSET_SIZE);
    size_t position = offsets.data ? (size_t)(offsets.data - table->file.data) : 0;
    return (FlatList){table->cx, table->file, position, offsets.size / OFFSET_SIZE};
}

static size_t follow_item(const FlatList *list, size_t index)
{
    assert(index < list->count);
    return follow_offset(list->cx, list->file, list->position + index * OFFSET_SIZE);
}

FlatTable flat_list_get_table(const FlatList *list, size_t index)
{
    return read_table(list->cx, list->file, follow_item(list, index));
}

Str flat_list_get_bytes(const FlatList *list, size_t index)
{
    return read_vector(list->cx, list->file, follow_item(list, index), 1);
}

void flat_retain_metadata(const Mapping *metadata, const FlatList *tables, int slot)
{
    for (size_t i = 0; metadata->parent && i < tables->count; i++) {
        load_metadata_pages(metadata, tables->file.data + follow_item(tables, i), OFFSET_SIZE);
        FlatTable table = flat_list_get_table(tables, i);
        size_t position = flat_locate_field(&table, slot);
        if (!position)
            continue;
        load_metadata_pages(
            metadata, table.file.data + follow_offset(table.cx, table.file, position), OFFSET_SIZE);
        Str vector = flat_get_vector(&table, slot, 1);
        if (vector.size <= SMALL_DATA_BYTES)
            load_metadata_pages(metadata, vector.data, vector.size);
    }
}

int64_t flat_get_item(Str vector, size_t index, size_t item_size)
{
    assert(index < vector.size / item_size);
    uint64_t bits = 0;
    memcpy(&bits, vector.data + index * item_size, item_size);
    return extend_sign(bits, item_size);
}

static char *get_front(const FlatBuilder *builder)
{
    return builder->memory + builder->capacity - builder->stored;
}

/* Adds `size` bytes at the front for the caller to fill. */
static char *prepend_uninitialized(FlatBuilder *builder, size_t size)
{
    if (!builder->memory || size > builder->capacity - builder->stored) {
        size_t capacity = 2 * (builder->stored + size) + 256;
        char *memory = heap_alloc(builder->cx, capacity);
        if (builder->memory) {
            memcpy(memory + capacity - builder->stored, get_front(builder), builder->stored);
            heap_free(builder->cx, builder->memory);
        }
        builder->memory = memory;
        builder->capacity = capacity;
    }
    builder->stored += size;
    builder->size += size;
    return get_front(builder);
}

static void prepend_bytes(FlatBuilder *builder, Str bytes)
{
    if (bytes.size)
        memcpy(prepend_uninitialized(builder, bytes.size), bytes.data, bytes.size);
}

static void prepend_scalar(FlatBuilder *builder, size_t size, uint64_t bits)
{
    memcpy(prepend_uninitialized(builder, size), &bits, size);
}

static void prepend_offset(FlatBuilder *builder, FlatRef target)
{
    prepend_scalar(builder, OFFSET_SIZE, builder->size + OFFSET_SIZE - target);
}

/* Pads so that the front is aligned after `pending_size` more bytes are prepended. */
static void align_front(FlatBuilder *builder, size_t alignment, size_t pending_size)
{
    size_t padding = -(builder->size + pending_size) & (alignment - 1);
    memset(prepend_uninitialized(builder, padding), 0, padding);
    builder->alignment = MAX(builder->alignment, alignment);
}

static FlatRef prepend_length(FlatBuilder *builder, size_t count)
{
    prepend_scalar(builder, OFFSET_SIZE, count);
    return builder->size;
}

static FlatRef add_vtable(FlatBuilder *builder, Str bytes)
{
    const FlatRef *shared = builder->vtables ? map_get(builder->vtables, bytes) : NULL;
    if (shared)
        return *shared;
    prepend_bytes(builder, bytes);
    if (builder->vtables) {
        Arena *arena = builder->vtables->arena;
        *map_get_slot(builder->vtables, str_copy(arena, bytes)) =
            arena_copy(arena, &builder->size, 1, sizeof(FlatRef));
    }
    return builder->size;
}

FlatRef flat_add_table(FlatBuilder *builder, const FlatField *fields, int count)
{
    assert(count <= FLAT_MAX_SLOTS);
    while (count && !fields[count - 1].size)
        count--;
    size_t max_size = OFFSET_SIZE;
    for (int slot = 0; slot < count; slot++)
        max_size = MAX(max_size, fields[slot].size);
    align_front(builder, max_size, 0);

    /* From the widest fields to the narrowest, so that all are aligned without padding. */
    FlatRef end = builder->size, positions[FLAT_MAX_SLOTS] = {0};
    for (size_t size = max_size; size; size /= 2)
        for (int slot = 0; slot < count; slot++) {
            if (fields[slot].size != size)
                continue;
            if (fields[slot].is_offset)
                prepend_offset(builder, fields[slot].bits);
            else
                prepend_scalar(builder, size, fields[slot].bits);
            positions[slot] = builder->size;
        }
    align_front(builder, OFFSET_SIZE, 0);
    prepend_scalar(builder, OFFSET_SIZE, 0);
    FlatRef table = builder->size;
    size_t stored = builder->stored;

    uint16_t vtable[2 + FLAT_MAX_SLOTS] = {(uint16_t)(VTABLE_HEADER + 2 * count),
                                           (uint16_t)(table - end)};
    for (int slot = 0; slot < count; slot++)
        vtable[2 + slot] = positions[slot] ? (uint16_t)(table - positions[slot]) : 0;
    uint64_t vtable_offset = add_vtable(builder, (Str){(const char *)vtable, vtable[0]}) - table;
    memcpy(builder->memory + builder->capacity - stored, &vtable_offset, OFFSET_SIZE);
    return table;
}

FlatRef flat_add_vector(FlatBuilder *builder, Str items, size_t item_size)
{
    if (!items.data)
        return 0;
    align_front(builder, MAX(item_size, (size_t)OFFSET_SIZE), items.size);
    prepend_bytes(builder, items);
    return prepend_length(builder, items.size / item_size);
}

FlatRef flat_add_string(FlatBuilder *builder, Str text)
{
    align_front(builder, OFFSET_SIZE, text.size + 1);
    prepend_scalar(builder, 1, 0);
    prepend_bytes(builder, text);
    return prepend_length(builder, text.size);
}

FlatRef flat_add_list(FlatBuilder *builder, const FlatRef *items, size_t count)
{
    align_front(builder, OFFSET_SIZE, 0);
    for (size_t i = count; i--;)
        prepend_offset(builder, items[i]);
    return prepend_length(builder, count);
}

FlatRef flat_add_gap(FlatBuilder *builder, size_t size, size_t alignment, size_t *tail_size)
{
    align_front(builder, alignment, size);
    *tail_size = builder->stored;
    builder->size += size;
    return prepend_length(builder, size);
}

FlatRef flat_add_buffer(FlatBuilder *builder, Str bytes)
{
    align_front(builder, MAX_SCALAR_SIZE, bytes.size);
    prepend_bytes(builder, bytes);
    return builder->size;
}

Str flat_finish(FlatBuilder *builder, FlatRef root, const char *identifier)
{
    Str name = identifier ? str_from(identifier) : (Str){0};
    align_front(builder, MAX(builder->alignment, (size_t)OFFSET_SIZE), OFFSET_SIZE + name.size);
    prepend_bytes(builder, name);
    prepend_offset(builder, root);
    return (Str){get_front(builder), builder->stored};
}

Str flat_finish_to_arena(Arena *arena, FlatBuilder *builder, FlatRef root)
{
    Str bytes = str_copy(arena, flat_finish(builder, root, NULL));
    heap_free(builder->cx, builder->memory);
    *builder = (FlatBuilder){.cx = builder->cx};
    return bytes;
}
