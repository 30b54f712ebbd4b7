/* Expanding a sparse constant. Its elements are stored level by level: first the axes of the grid
 * of blocks, then those within a block, each level either dense or compressed as CSR's rows are. */
#include "formats/tflite/import/import.h"

/* Limits the expansion ratio, to reject malicious files. */
enum { MAX_DENSE_PER_STORED = 1 << 12, BASE_ELEMENT_BUDGET = 1 << 24 };

typedef struct Level {
    int64_t size, stride; /* The stride is the dense tensor's. */
    bool compressed;
    Str segments, indices;
    size_t segment_size, index_size;
} Level;

typedef struct Expansion {
    Context *cx;
    Level levels[2 * MAX_RANK];
    int level_count;
    const char *stored;
    int64_t stored_count, used, work_left;
    char *dense;
    size_t element_size;
} Expansion;

static void require_valid_sparsity(Context *cx, bool condition)
{
    REQUIRE(cx, condition, "the description of a sparse tensor is damaged");
}

static int64_t get_entry(Context *cx, Str vector, int64_t index, size_t size)
{
    require_valid_sparsity(cx, index >= 0 && (uint64_t)index < vector.size / size);
    return flat_get_item(vector, (size_t)index, size) & ((INT64_C(1) << 8 * size) - 1);
}

/* `row` counts the entries of the level above; `offset` is where they begin in the dense tensor. */
static void expand_level(Expansion *e, int depth, int64_t row, int64_t offset)
{
    require_valid_sparsity(e->cx, e->work_left-- > 0);
    if (depth == e->level_count) {
        require_valid_sparsity(e->cx, e->used < e->stored_count);
        memcpy(e->dense + (size_t)offset * e->element_size,
               e->stored + (size_t)e->used++ * e->element_size, e->element_size);
        return;
    }
    const Level *level = &e->levels[depth];
    if (!level->compressed) {
        for (int64_t i = 0; i < level->size; i++)
            expand_level(e, depth + 1, row * level->size + i, offset + i * level->stride);
        return;
    }
    int64_t end = get_entry(e->cx, level->segments, row + 1, level->segment_size);
    for (int64_t at = get_entry(e->cx, level->segments, row, level->segment_size); at < end; at++) {
        int64_t index = get_entry(e->cx, level->indices, at, level->index_size);
        require_valid_sparsity(e->cx, index < level->size);
        expand_level(e, depth + 1, at, offset + index * level->stride);
    }
}

static Str get_index_vector(const FlatTable *level, int tag_slot, size_t *item_size)
{
    FlatTable wrapper = flat_get_table(level, tag_slot + 1);
    *item_size = get_sparse_index_size(level, tag_slot);
    return flat_get_vector(&wrapper, 0, *item_size);
}

static void read_levels(Expansion *e, const FlatTable *sparsity, const int64_t *sizes, int rank)
{
    Context *cx = e->cx;
    Str order = flat_get_vector(sparsity, SPARSITY_ORDER, 4);
    Str blocked_axes = flat_get_vector(sparsity, SPARSITY_BLOCK_MAP, 4);
    FlatList levels = flat_get_list(sparsity, SPARSITY_LEVELS);
    require_valid_sparsity(cx, levels.count <= COUNT_OF(e->levels) &&
                                   order.size / 4 == levels.count &&
                                   levels.count == (size_t)rank + blocked_axes.size / 4);
    e->level_count = (int)levels.count;
    View rest = view_make_dense(
        rank, sizes); /* The part of each axis that the inner levels do not cover. */
    AxisSet seen = 0;
    for (int depth = e->level_count; depth--;) {
        FlatTable table = flat_list_get_table(&levels, (size_t)depth);
        Level *level = &e->levels[depth];
        int64_t axis = get_entry(cx, order, depth, 4);
        bool in_block = depth >= rank;
        axis = in_block ? get_entry(cx, blocked_axes, axis - rank, 4) : axis;
        require_valid_sparsity(cx, axis < rank && !axes_has(seen, (int)axis));
        seen |= in_block ? 0 : AXIS(axis);
        level->size = in_block ? flat_get_int(&table, LEVEL_SIZE, 4, 0) : rest.shape[axis];
        require_valid_sparsity(cx, level->size > 0 && rest.shape[axis] % level->size == 0);
        level->stride = rest.strides[axis];
        rest.strides[axis] *= level->size;
        rest.shape[axis] /= level->size;
        level->compressed = flat_get_uint(&table, LEVEL_COMPRESSED, 1);
        level->segments = get_index_vector(&table, LEVEL_SEGMENTS_TAG, &level->segment_size);
        level->indices = get_index_vector(&table, LEVEL_INDICES_TAG, &level->index_size);
    }
}

Value *tfl_densify_constant(Builder *b, const Value *stored, Str metadata)
{
    Context *cx = b->cx;
    FlatTable tensor = flat_get_root(cx, metadata),
              sparsity = flat_get_table(&tensor, TENSOR_SPARSITY);
    Str shape_vector = flat_get_vector(&tensor, TENSOR_SHAPE, 4);
    int64_t sizes[MAX_RANK], rank = (int64_t)shape_vector.size / 4;
    require_rank(cx, rank);
    for (int axis = 0; axis < rank; axis++)
        sizes[axis] = flat_get_item(shape_vector, (size_t)axis, 4);
    Shape shape = shape_from_ints(cx, sizes, rank);
    require_valid_dims(cx, &shape);
    int64_t count = shape_get_count(&shape).offset,
            stored_count = constant_get_count(stored->constant);
    if (elem_is_packed(stored->elem) || flat_locate_field(&tensor, TENSOR_TYPE) ||
        (count - BASE_ELEMENT_BUDGET) / MAX_DENSE_PER_STORED > stored_count)
        fail(cx, NF_UNSUPPORTED,
             "cannot expand a sparse tensor of %lld stored %s elements to %lld elements",
             (long long)stored_count, elem_get_name(stored->elem), (long long)count);

    Expansion e = {cx, .stored = constant_load(stored->constant), .stored_count = stored_count,
                   .work_left = (int64_t)COUNT_OF(e.levels) * (count + 1),
                   .element_size = elem_count_bytes(stored->elem, 1)};
    read_levels(&e, &sparsity, sizes, (int)rank);
    e.dense = arena_alloc(b->model->arena, (size_t)count, e.element_size);
    expand_level(&e, 0, 0, 0);
    Value *dense = value_from_constant(
        b->model, constant_borrow(b->model->arena, stored->elem, count, e.dense), &shape);
    dense->name = stored->name;
    return dense;
}
