/* Lookup of the values and tensors from which a dimension can be read. */
#include "passes/shape/dim_pool.h"

#include "ir/dim_expr.h"

/* Only this many of the newest sources of a dimension are compared. */
enum { MAX_CANDIDATES = 48 };

/* Kinds of source in increasing order of preference: three kinds of tensor whose shape must be
 * read, then values that already hold the dimensions. */
enum {
    PRIORITY_SINGLE_USE,
    PRIORITY_MULTIPLE_USES,
    PRIORITY_GRAPH_INPUT,
    PRIORITY_SCALAR,
    PRIORITY_VECTOR,
    PRIORITY_COUNT
};

typedef struct DimSources {
    Dim dim;
    ARRAY(DimSource *) sources;
} DimSources;

typedef struct SourceKey {
    DimList dims;
    bool is_shape;
    const Graph *scope;
} SourceKey;

DimPool dim_pool_new(Builder *b, ElemType elem)
{
    Arena *arena = get_scratch(b);
    return (DimPool){b, elem, {.arena = arena}, {.arena = arena}};
}

static bool is_visible(const DimSource *source, const Graph *scope)
{
    while (scope != source->graph && scope->owner)
        scope = scope->owner->graph;
    return scope == source->graph;
}

static uint64_t hash_dims(const Dim *dims, int count)
{
    return hash_bytes(0, dims, (size_t)count * sizeof *dims);
}

static bool is_matching_source(const void *item, const void *key)
{
    const DimSource *source = item;
    const SourceKey *query = key;
    DimList a = source->dims, b = query->dims;
    return source->is_shape == query->is_shape && a.count == b.count && a.scalar == b.scalar &&
           memcmp(a.at, b.at, (size_t)a.count * sizeof(Dim)) == 0 &&
           is_visible(source, query->scope);
}

static DimSource *find_source(const DimPool *pool, DimList dims, bool is_shape)
{
    return table_find(&pool->by_list, hash_dims(dims.at, dims.count), is_matching_source,
                      &(SourceKey){dims, is_shape, pool->b->graph});
}

static bool is_entry_for_dim(const void *item, const void *key)
{
    return dim_is_equal(((const DimSources *)item)->dim, *(const Dim *)key);
}

static DimSources *find_dim_sources(const DimPool *pool, Dim dim)
{
    return table_find(&pool->by_entry, hash_dims(&dim, 1), is_entry_for_dim, &dim);
}

static void add_source(DimPool *pool, DimList dims, Value *value, bool is_shape)
{
    Arena *arena = get_scratch(pool->b);
    DimSource *source = NEW(arena, DimSource);
    *source = (DimSource){dims, value, pool->b->graph, is_shape};
    table_add(&pool->by_list, hash_dims(dims.at, dims.count), source);
    for (const Dim *dim = dims.at; dim < dims.at + dims.count; dim++) {
        if (dim_is_const(*dim) || !dim_is_global(*dim))
            continue;
        DimSources *entry = find_dim_sources(pool, *dim);
        if (!entry) {
            entry = NEW(arena, DimSources);
            entry->dim = *dim;
            table_add(&pool->by_entry, hash_dims(dim, 1), entry);
            PUSH(arena, pool->entries, *dim);
        }
        PUSH(arena, entry->sources, source);
    }
}

/* Returns the priority of `tensor` as the operand of a new `shape` node. An extra use blocks
 * runtime fusion, so graph inputs come first, then tensors that already have several uses. */
static int get_shape_source_priority(const Value *tensor)
{
    if (!tensor->producer)
        return PRIORITY_GRAPH_INPUT;
    return tensor->use_count > 1 ? PRIORITY_MULTIPLE_USES : PRIORITY_SINGLE_USE;
}

static bool can_read_shape(const Value *tensor)
{
    const Node *producer = tensor->producer;
    if (!elem_is_computable(tensor->elem) && producer)
        return false;
    /* The floats around an integer kernel do not exist at run time. */
    return !producer ||
           (tensor->uses && producer->quant_mode == QUANT_NONE && !is_op(producer, OP_DEQUANTIZE));
}

void dim_pool_add(DimPool *pool, Value *value)
{
    int rank = get_rank(value);
    if (value->symbolic_data && value->elem == pool->elem && rank <= 1) {
        DimList dims = {value->symbolic_data, (int)shape_get_count(value->shape).offset, rank == 0};
        if (!find_source(pool, dims, false))
            add_source(pool, dims, value, false);
    }
    if (rank == RANK_UNKNOWN || shape_is_static(value->shape) || !can_read_shape(value))
        return;
    DimList dims = {value->shape->dims, rank, false};
    DimSource *known = find_source(pool, dims, true);
    if (!known)
        add_source(pool, dims, value, true);
    else if (known->graph == pool->b->graph &&
             get_shape_source_priority(value) > get_shape_source_priority(known->value))
        known->value = value;
}

const DimSource *dim_pool_find(const DimPool *pool, DimList dims)
{
    const DimSource *computed = find_source(pool, dims, false);
    return computed ? computed : find_source(pool, dims, true);
}

int find_source_index(const DimSource *source, Dim dim)
{
    for (int i = 0; i < source->dims.count; i++)
        if (dim_is_equal(source->dims.at[i], dim))
            return i;
    return -1;
}

/* Stores the `length` of the prefix of `dims` that `source` contains. Returns 0 if that prefix has
 * no dynamic dimension. Otherwise the score ranks sources by their count of those, then by covering
 * all of `dims`, then by the cost of reading them. */
static int score_source(const DimSource *source, DimList dims, int *length)
{
    int dynamic_count = 0;
    for (*length = 0; *length < dims.count && find_source_index(source, dims.at[*length]) >= 0;
         ++*length)
        dynamic_count += !dim_is_const(dims.at[*length]);
    int priority = source->is_shape      ? get_shape_source_priority(source->value)
                   : source->dims.scalar ? PRIORITY_SCALAR
                                         : PRIORITY_VECTOR;
    return dynamic_count ? (2 * dynamic_count + (*length == dims.count)) * PRIORITY_COUNT + priority
                         : 0;
}

const DimSource *dim_pool_find_prefix(const DimPool *pool, DimList dims, int *length)
{
    int first = 0;
    while (first < dims.count && dim_is_const(dims.at[first]))
        first++;
    const DimSources *entry = first < dims.count ? find_dim_sources(pool, dims.at[first]) : NULL;
    const DimSource *best = NULL;
    int best_score = 0;
    *length = 0;
    size_t count = entry ? entry->sources.count : 0;
    for (size_t i = 0; i < count; i++) {
        /* Always includes the oldest source: it is a graph input if any is, and inputs are visible
         * in every body. */
        if (i == 1 && count > MAX_CANDIDATES)
            i = count - MAX_CANDIDATES;
        const DimSource *source = entry->sources.items[i];
        int covered, score = score_source(source, dims, &covered);
        if (score > best_score && is_visible(source, pool->b->graph)) {
            best = source;
            best_score = score;
            *length = covered;
        }
    }
    return best;
}

bool dim_pool_has(const DimPool *pool, Dim dim)
{
    int length;
    return dim_is_const(dim) || dim_pool_find_prefix(pool, (DimList){&dim, 1}, &length);
}

/* Returns whether `dim` is a factor of the element count of `tensor`, apart from a coefficient that
 * is no larger than the count's. */
static bool is_bounded_by_count(Dim dim, const Value *tensor)
{
    int64_t coefficient = dim_get_common_divisor(dim.expr);
    Dim factor, rest;
    if (!dim_divide_exactly(dim, dim_from_int(coefficient), &factor) ||
        !dim_divide_exactly(shape_get_count(tensor->shape), factor, &rest))
        return false;
    return coefficient <= (rest.expr ? dim_get_common_divisor(rest.expr) : rest.offset) &&
           (!rest.expr || rest.offset == 0);
}

static bool has_bounding_tensor(const DimPool *pool, Dim dim, Dim axis_size)
{
    const DimSources *entry = find_dim_sources(pool, axis_size);
    for (size_t i = 0; entry && i < MIN(entry->sources.count, MAX_CANDIDATES); i++) {
        const DimSource *source = entry->sources.items[i];
        if (source->is_shape && is_visible(source, pool->b->graph) &&
            (dim_is_equal(dim, axis_size) || is_bounded_by_count(dim, source->value)))
            return true;
    }
    return false;
}

bool dim_pool_fits_int32(const DimPool *pool, Dim dim)
{
    if (dim_fits_int32(dim) || has_bounding_tensor(pool, dim, dim))
        return true;
    if (dim_is_const(dim) || dim_is_unknown(dim) || dim.offset < -DIM_HEADROOM ||
        dim.offset > DIM_HEADROOM)
        return false;
    dim.offset = 0;
    const Atom *atom = dim_get_atom(dim);
    if (atom && atom->kind != ATOM_SYMBOL && dim_pool_fits_int32(pool, atom->a) &&
        dim_pool_fits_int32(pool, atom->b))
        return true;
    return has_bounding_tensor(pool, dim, dim) ||
           has_bounding_tensor(pool, dim, dim.expr->terms[0].factors[0]->as_dim);
}

static Value *capture_into(Graph *graph, const DimSource *source)
{
    if (graph == source->graph)
        return source->value;
    return graph_capture(graph, capture_into(graph->owner->graph, source));
}

Value *dim_pool_read(DimPool *pool, const DimSource *source)
{
    Value *value = capture_into(pool->b->graph, source);
    if (source->is_shape) {
        value = BUILD_WITH(pool->b, OP_SHAPE, ATTRS(.elem = pool->elem), value);
        add_source(pool, source->dims, value, false);
    }
    return value;
}
