/* Copies, encodes and decodes tensor metadata. */
#include "formats/tflite/tensor_metadata.h"

/* The tags of the quantization union. Metadata uses TFLite's; Circle has MX at SCHEME_BLOCKS. */
enum { SCHEME_CUSTOM = 1, SCHEME_BLOCKS, CIRCLE_SCHEME_BLOCKS };

uint8_t get_blocks_tag(Flavor flavor)
{
    return flavor == FLAVOR_CIRCLE ? CIRCLE_SCHEME_BLOCKS : SCHEME_BLOCKS;
}

static FlatField copy_vector(FlatBuilder *out, const FlatTable *table, int slot, size_t item_size)
{
    return flat_reference(flat_add_vector(out, flat_get_vector(table, slot, item_size), item_size));
}

static FlatField copy_scalar(const FlatTable *table, int slot, size_t size)
{
    return flat_nonzero_scalar(size, flat_get_int(table, slot, size, 0));
}

/* Copies a table that holds one vector. */
static FlatField copy_wrapped(FlatBuilder *out, const FlatTable *table, int slot, size_t item_size)
{
    FlatTable wrapper = flat_get_table(table, slot);
    if (!wrapper.position)
        return (FlatField){0};
    FlatField vector = copy_vector(out, &wrapper, 0, item_size);
    return flat_reference(flat_add_table(out, &vector, 1));
}

static bool has_quantization_fields(const FlatTable *quantization)
{
    return flat_get_vector(quantization, QUANTIZATION_MIN, 4).size ||
           flat_get_vector(quantization, QUANTIZATION_SCALES, 4).size ||
           flat_get_uint(quantization, QUANTIZATION_SCHEME_TAG, 1);
}

/* Both tensor indices are always stored, since the writer patches them. */
static FlatField copy_blocks(FlatBuilder *out, const FlatTable *quantization)
{
    FlatTable blocks = flat_get_table(quantization, QUANTIZATION_SCHEME);
    FlatField shape = copy_vector(out, &blocks, BLOCKS_SHAPE, 4);
    return flat_reference(
        FLAT_TABLE(out, flat_scalar(4, flat_get_int(&blocks, BLOCKS_SCALES, 4, 0)),
                   flat_scalar(4, flat_get_int(&blocks, BLOCKS_ZERO_POINTS, 4, 0)),
                   copy_scalar(&blocks, BLOCKS_SIZE, 4), shape));
}

static FlatRef copy_quantization(FlatBuilder *out, Flavor flavor, const FlatTable *table)
{
    if (!has_quantization_fields(table))
        return 0;
    uint64_t scheme = flat_get_uint(table, QUANTIZATION_SCHEME_TAG, 1);
    if (scheme == get_blocks_tag(flavor))
        scheme = SCHEME_BLOCKS;
    else if (scheme > SCHEME_CUSTOM)
        fail(out->cx, NF_UNSUPPORTED, "multi-axis and MX quantization are not supported");
    FlatField fields[QUANTIZATION_AXIS + 1];
    for (int slot = QUANTIZATION_MIN; slot <= QUANTIZATION_ZERO_POINTS; slot++)
        fields[slot] = copy_vector(out, table, slot, slot == QUANTIZATION_ZERO_POINTS ? 8 : 4);
    fields[QUANTIZATION_SCHEME_TAG] = flat_nonzero_scalar(1, (int64_t)scheme);
    fields[QUANTIZATION_SCHEME] = scheme == SCHEME_BLOCKS
                                      ? copy_blocks(out, table)
                                      : copy_wrapped(out, table, QUANTIZATION_SCHEME, 1);
    fields[QUANTIZATION_AXIS] = copy_scalar(table, QUANTIZATION_AXIS, 4);
    return flat_add_table(out, fields, COUNT_OF(fields));
}

size_t get_sparse_index_size(const FlatTable *level, int tag_slot)
{
    enum { TAG_U16 = 2, TAG_U8 = 3 };
    uint64_t tag = flat_get_uint(level, tag_slot, 1);
    return tag == TAG_U8 ? 1 : tag == TAG_U16 ? 2 : 4;
}

static FlatRef copy_level(FlatBuilder *out, const FlatTable *level)
{
    FlatField fields[LEVEL_INDICES + 1] = {copy_scalar(level, LEVEL_COMPRESSED, 1),
                                           copy_scalar(level, LEVEL_SIZE, 4)};
    for (int tag = LEVEL_SEGMENTS_TAG; tag <= LEVEL_INDICES_TAG; tag += 2) {
        fields[tag] = copy_scalar(level, tag, 1);
        fields[tag + 1] = copy_wrapped(out, level, tag + 1, get_sparse_index_size(level, tag));
    }
    return flat_add_table(out, fields, COUNT_OF(fields));
}

static FlatRef copy_variant(FlatBuilder *out, const FlatTable *variant)
{
    FlatField shape = copy_vector(out, variant, VARIANT_SHAPE, 4);
    return FLAT_TABLE(out, shape, copy_scalar(variant, VARIANT_TYPE, 1),
                      copy_scalar(variant, VARIANT_HAS_RANK, 1));
}

static FlatField copy_list(FlatBuilder *out, const FlatTable *table, int slot,
                           FlatRef (*copy)(FlatBuilder *out, const FlatTable *item))
{
    FlatList list = flat_get_list(table, slot);
    FlatRef items[2 * MAX_RANK];
    REQUIRE(out->cx, list.count <= COUNT_OF(items),
            "a tensor has %zu sparse levels or variant types; at most %zu are supported",
            list.count, COUNT_OF(items));
    for (size_t i = 0; i < list.count; i++) {
        FlatTable item = flat_list_get_table(&list, i);
        items[i] = copy(out, &item);
    }
    return flat_reference(list.count ? flat_add_list(out, items, list.count) : 0);
}

static FlatRef copy_sparsity(FlatBuilder *out, const FlatTable *table)
{
    if (!table->position)
        return 0;
    FlatField order = copy_vector(out, table, SPARSITY_ORDER, 4);
    FlatField block_map = copy_vector(out, table, SPARSITY_BLOCK_MAP, 4);
    FlatField levels = copy_list(out, table, SPARSITY_LEVELS, copy_level);
    return FLAT_TABLE(out, order, block_map, levels);
}

Str copy_tensor_metadata(Arena *arena, Flavor flavor, const FlatTable *tensor, unsigned keep)
{
    FlatBuilder out = {.cx = arena->cx};
    FlatTable quantization = flat_get_table(tensor, TENSOR_QUANTIZATION);
    FlatTable sparsity = flat_get_table(tensor, TENSOR_SPARSITY);
    FlatField fields[TENSOR_VARIANTS + 1] = {0};
    fields[TENSOR_QUANTIZATION] = flat_reference(copy_quantization(&out, flavor, &quantization));
    fields[TENSOR_VARIABLE] = copy_scalar(tensor, TENSOR_VARIABLE, 1);
    fields[TENSOR_SPARSITY] = flat_reference(copy_sparsity(&out, &sparsity));
    fields[TENSOR_VARIANTS] = copy_list(&out, tensor, TENSOR_VARIANTS, copy_variant);
    if (keep & KEEP_SHAPE) {
        Str shape = flat_get_vector(tensor, TENSOR_SHAPE, 4);
        fields[TENSOR_SHAPE] =
            flat_reference(flat_add_vector(&out, shape.data ? shape : STR(""), 4));
    }
    if (keep & KEEP_TYPE)
        fields[TENSOR_TYPE] = flat_scalar(1, flat_get_int(tensor, TENSOR_TYPE, 1, 0));
    if (!out.size && !(keep & KEEP_TYPE) && !fields[TENSOR_VARIABLE].size)
        return (Str){0};
    return flat_finish_to_arena(arena, &out, flat_add_table(&out, fields, COUNT_OF(fields)));
}

Str quantization_encode(Arena *arena, const Quantization *quantization)
{
    FlatBuilder out = {.cx = arena->cx};
    FlatRef scales = flat_add_vector(&out, quantization->scales, 4);
    FlatRef zero_points = flat_add_vector(&out, quantization->zero_points, 8);
    FlatRef table = FLAT_TABLE(&out, [QUANTIZATION_SCALES] = flat_reference(scales),
                               [QUANTIZATION_ZERO_POINTS] = flat_reference(zero_points),
                               [QUANTIZATION_AXIS] = flat_nonzero_scalar(4, quantization->axis));
    FlatRef root = FLAT_TABLE(&out, [TENSOR_QUANTIZATION] = flat_reference(table));
    return flat_finish_to_arena(arena, &out, root);
}

Str make_variable_metadata(Arena *arena)
{
    FlatBuilder out = {.cx = arena->cx};
    return flat_finish_to_arena(arena, &out,
                                FLAT_TABLE(&out, [TENSOR_VARIABLE] = flat_scalar(1, true)));
}

Str find_tensor_metadata(const Annotation *annotations)
{
    const Annotation *found = annotation_find(annotations, TENSOR_METADATA_KEY);
    return found ? found->bytes : (Str){0};
}

Quantization quantization_decode(Context *cx, Str metadata)
{
    FlatTable tensor = flat_get_root(cx, metadata);
    FlatTable table = flat_get_table(&tensor, TENSOR_QUANTIZATION);
    Quantization found = {flat_get_vector(&table, QUANTIZATION_SCALES, 4),
                          flat_get_vector(&table, QUANTIZATION_ZERO_POINTS, 8)};
    if (count_scales(&found) > 1)
        found.axis = (int)flat_get_int(&table, QUANTIZATION_AXIS, 4, 0);
    /* Some converters give a scale of 0 to tensors that are not quantized. */
    return count_scales(&found) == 1 && get_channel_scale(&found, 0) == 0 ? (Quantization){0}
                                                                          : found;
}

bool has_unused_axis(Context *cx, Str metadata)
{
    FlatTable tensor = flat_get_root(cx, metadata),
              table = flat_get_table(&tensor, TENSOR_QUANTIZATION);
    return flat_get_vector(&table, QUANTIZATION_SCALES, 4).size == sizeof(float) &&
           flat_get_int(&table, QUANTIZATION_AXIS, 4, 0);
}

FlatTable get_blocks_table(Context *cx, Str metadata)
{
    FlatTable tensor = flat_get_root(cx, metadata),
              table = flat_get_table(&tensor, TENSOR_QUANTIZATION);
    return flat_get_uint(&table, QUANTIZATION_SCHEME_TAG, 1) == SCHEME_BLOCKS
               ? flat_get_table(&table, QUANTIZATION_SCHEME)
               : (FlatTable){cx, metadata};
}

bool has_only_affine_quantization(Context *cx, Str metadata)
{
    FlatTable tensor = flat_get_root(cx, metadata);
    for (int slot = 0; slot < tensor.slot_count; slot++)
        if (slot != TENSOR_QUANTIZATION && flat_locate_field(&tensor, slot))
            return false;
    FlatTable quantization = flat_get_table(&tensor, TENSOR_QUANTIZATION);
    return !flat_locate_field(&quantization, QUANTIZATION_SCHEME_TAG);
}

float get_channel_scale(const Quantization *quantization, size_t index)
{
    float scale;
    size_t at = MIN(index, count_scales(quantization) - 1);
    memcpy(&scale, quantization->scales.data + at * sizeof scale, sizeof scale);
    return scale;
}

int64_t get_channel_zero_point(const Quantization *quantization, size_t index)
{
    size_t count = quantization->zero_points.size / 8;
    return count ? flat_get_item(quantization->zero_points, MIN(index, count - 1), 8) : 0;
}

bool quantization_is_equal(const Quantization *a, const Quantization *b)
{
    if (!str_is_equal(a->scales, b->scales) || a->axis != b->axis)
        return false;
    for (size_t i = 0; i < count_scales(a); i++)
        if (get_channel_zero_point(a, i) != get_channel_zero_point(b, i))
            return false;
    return true;
}

Quantization get_bias_quantization(Arena *arena, const Quantization *data,
                                   const Quantization *weights)
{
    size_t count = count_scales(weights);
    float *scales = NEW_ARRAY(arena, float, count);
    for (size_t i = 0; i < count; i++)
        scales[i] = get_channel_scale(data, 0) * get_channel_scale(weights, i);
    return (Quantization){{(const char *)scales, count * sizeof *scales},
                          {(const char *)NEW_ARRAY(arena, int64_t, count), count * 8}};
}

bool is_symmetric(const Quantization *quantization)
{
    for (size_t i = 0; i < count_scales(quantization); i++)
        if (get_channel_zero_point(quantization, i))
            return false;
    return true;
}

/* Runtimes expect a zero point for 8-bit and 16-bit data, even if it is 0. */
static Value *build_conversion(Builder *b, OpId op, Value *x, ElemType elem,
                               const Quantization *quantization)
{
    size_t count = count_scales(quantization);
    Shape shape = {count > 1, {dim_from_int((int64_t)count)}};
    Value *scale = build_constant(b, ELEM_F32, &shape, quantization->scales.data, ELEM_F32);
    Value *zero_point = NULL;
    if (!is_symmetric(quantization) || elem_info[elem].bits == 8 || elem_info[elem].bits == 16) {
        int64_t *numbers = NEW_ARRAY(b->model->arena, int64_t, count);
        for (size_t i = 0; i < count; i++) {
            numbers[i] = get_channel_zero_point(quantization, i);
            if (numbers[i] < elem_get_min(elem) || numbers[i] > elem_get_max(elem))
                fail(b->cx, NF_UNSUPPORTED, "zero point %lld is outside the range of %s",
                     (long long)numbers[i], elem_get_name(elem));
        }
        zero_point = build_constant(b, elem, &shape, numbers, ELEM_I64);
    }
    Attrs attrs = {.axis = get_rank(x) > 1 ? quantization->axis : 0, .elem = elem};
    return BUILD_WITH(b, op, &attrs, x, scale, zero_point);
}

Value *build_quantize(Builder *b, Value *x, ElemType elem, const Quantization *quantization)
{
    return build_conversion(b, OP_QUANTIZE, x, elem, quantization);
}

Value *build_dequantize(Builder *b, Value *x, const Quantization *quantization)
{
    return build_conversion(b, OP_DEQUANTIZE, x, x->elem, quantization);
}
