/* The index is a sorted table in LevelDB's format: blocks of entries whose keys share prefixes, a
 * block that lists those blocks, and a footer that points to that one. */
#include "formats/tf/read/bundle.h"

#include "formats/format.h"
#include "formats/tf/read/schema.h"
#include "kernels/crc32c.h"

enum { FOOTER_SIZE = 48, MAX_KEY_SIZE = 4096, UNCOMPRESSED = 0, BLOCK_TRAILER_SIZE = 5 };

static const char table_magic[] = "\x57\xfb\x80\x8b\x24\x75\x47\xdb";

struct Bundle {
    Model *model;
    Str prefix, index;
    Table entries; /* BundleEntryProtos as Strs, by key. */
    Table shards;  /* Mappings by path. */
    uint64_t shard_count;
};

static void require_valid_index(const Bundle *bundle, bool condition)
{
    REQUIRE(bundle->model->cx, condition, STR_FMT ".index is truncated or damaged",
            STR_ARG(bundle->prefix));
}

/* Files store a checksum rotated and offset, so that a checksum of checksums is not degenerate. */
static uint32_t mask_checksum(uint32_t checksum)
{
    return (checksum >> 15 | checksum << 17) + UINT32_C(0xA282EAD8);
}

/* Consumes a block handle and returns the entries of that block. The entries are followed by
 * restart offsets and their count, and the block by its compression type and checksum. */
static Str read_block(const Bundle *bundle, Str *handle)
{
    Context *cx = bundle->model->cx;
    uint64_t offset = proto_read_varint(cx, handle);
    uint64_t size = proto_read_varint(cx, handle);
    uint32_t restarts, checksum;
    require_valid_index(bundle, offset < bundle->index.size && size < bundle->index.size - offset &&
                                    size >= sizeof restarts &&
                                    BLOCK_TRAILER_SIZE <= bundle->index.size - offset - size);
    const char *block = bundle->index.data + offset;
    memcpy(&checksum, block + size + 1, sizeof checksum);
    require_valid_index(bundle, checksum == mask_checksum(crc32c_compute((Str){block, size + 1})));
    if (block[size] != UNCOMPRESSED)
        fail(cx, NF_UNSUPPORTED, STR_FMT ".index is compressed; save the model again",
             STR_ARG(bundle->prefix));
    memcpy(&restarts, block + size - sizeof restarts, sizeof restarts);
    require_valid_index(bundle, restarts < size / sizeof restarts);
    return (Str){block, size - (restarts + (size_t)1) * sizeof restarts};
}

/* Consumes one entry of `block` and returns its value. `key` holds the previous key on entry and
 * the new key on return. */
static Str read_entry(const Bundle *bundle, Str *block, Str *key)
{
    Context *cx = bundle->model->cx;
    uint64_t prefix_size = proto_read_varint(cx, block);
    uint64_t suffix_size = proto_read_varint(cx, block);
    uint64_t size = proto_read_varint(cx, block);
    require_valid_index(bundle, prefix_size <= key->size && suffix_size <= block->size &&
                                    size <= block->size - suffix_size &&
                                    prefix_size + suffix_size <= MAX_KEY_SIZE);
    char *full_key = arena_alloc(bundle->model->arena, prefix_size + suffix_size + 1, 1);
    memcpy(full_key, key->data, prefix_size);
    memcpy(full_key + prefix_size, block->data, suffix_size);
    *key = (Str){full_key, prefix_size + suffix_size};
    Str value = {block->data + suffix_size, size};
    *block = (Str){value.data + size, block->size - suffix_size - size};
    return value;
}

static void read_index(Bundle *bundle)
{
    Arena *arena = bundle->model->arena;
    Str index = bundle->index;
    require_valid_index(bundle, index.size >= FOOTER_SIZE && str_ends_with(index, table_magic));
    Str footer = {index.data + index.size - FOOTER_SIZE, FOOTER_SIZE};
    read_block(bundle, &footer); /* The table's own metadata. */
    Str blocks = read_block(bundle, &footer);

    const char *previous_end = index.data;
    for (Str last_key = STR(""); blocks.size;) {
        Str handle = read_entry(bundle, &blocks, &last_key);
        Str block = read_block(bundle, &handle);
        require_valid_index(bundle, block.data >= previous_end);
        previous_end = block.data + block.size;
        for (Str key = STR(""); block.size;) {
            Str value = read_entry(bundle, &block, &key);
            *map_get_slot(&bundle->entries, key) = arena_copy(arena, &value, 1, sizeof value);
        }
    }
}

Bundle *tf_bundle_open(Model *model, Str prefix)
{
    Arena *arena = model->arena;
    Bundle *bundle = NEW(arena, Bundle);
    Str index = map_source(model, str_format(arena, STR_FMT ".index", STR_ARG(prefix)).data)->bytes;
    *bundle = (Bundle){model, prefix, index, {.arena = arena}, {.arena = arena}};
    read_index(bundle);

    const Str *header = map_get(&bundle->entries, STR(""));
    require_valid_index(bundle, header);
    if (proto_find(model->cx, *header, BundleHeaderProto_endianness).scalar)
        fail(model->cx, NF_UNSUPPORTED, "the variables were saved on a big-endian machine");
    bundle->shard_count = proto_find(model->cx, *header, BundleHeaderProto_num_shards).scalar;
    return bundle;
}

static const Mapping *get_shard(Bundle *bundle, uint64_t number)
{
    require_valid_index(bundle, number < bundle->shard_count);
    Str path =
        str_format(bundle->model->arena, STR_FMT ".data-%05llu-of-%05llu", STR_ARG(bundle->prefix),
                   (unsigned long long)number, (unsigned long long)bundle->shard_count);
    void **slot = map_get_slot(&bundle->shards, path);
    if (!*slot)
        *slot = (void *)map_source(bundle->model, path.data);
    return *slot;
}

Value *tf_bundle_read_tensor(Bundle *bundle, Str key)
{
    Model *model = bundle->model;
    Context *cx = model->cx;
    const Str *entry = map_get(&bundle->entries, key);
    REQUIRE(cx, entry, STR_FMT ".index lacks the variable \"" STR_FMT "\"", STR_ARG(bundle->prefix),
            STR_ARG(key));
    ElemType elem = tf_decode_elem(proto_find(cx, *entry, BundleEntryProto_dtype).scalar);
    if (!elem_is_computable(elem) || proto_find(cx, *entry, BundleEntryProto_slices).number)
        return NULL;

    Shape shape = tf_decode_shape(cx, proto_get_bytes(cx, *entry, BundleEntryProto_shape));
    require_valid_index(bundle, shape_is_static(&shape));
    int64_t count = shape_get_count(&shape).offset;
    uint64_t offset = proto_find(cx, *entry, BundleEntryProto_offset).scalar;
    uint64_t size = proto_find(cx, *entry, BundleEntryProto_size).scalar;
    require_valid_index(bundle, size == elem_count_bytes(elem, count));
    const Mapping *data =
        get_shard(bundle, proto_find(cx, *entry, BundleEntryProto_shard_id).scalar);
    REQUIRE(cx, offset <= data->bytes.size && size <= data->bytes.size - offset,
            "%s is truncated: it ends before the variable \"" STR_FMT "\" does", data->path,
            STR_ARG(key));
    Str bytes = {data->bytes.data + offset, size};
    uint32_t expected = (uint32_t)proto_find(cx, *entry, BundleEntryProto_crc32c).scalar;
    uint32_t actual = mask_checksum(crc32c_compute_mapped(cx, data, bytes));
    REQUIRE(cx, actual == expected,
            "%s is corrupt: the variable \"" STR_FMT "\" has the checksum %08x, and the index "
            "expects %08x; copy or save the model again",
            data->path, STR_ARG(key), actual, expected);
    return value_from_constant(
        model, constant_from_mapping(model->arena, elem, count, data, bytes.data), &shape);
}
