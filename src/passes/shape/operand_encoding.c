/* Dimensions that an op infers itself need no arithmetic: reshape accepts 0 and -1, expand accepts
 * 1, and slice accepts bounds relative to the end. */
#include "passes/shape/operand_encoding.h"

#include "ops/data_movement.h"

typedef struct Search {
    Builder *b;
    const Node *node;
    EncodingCost *cost;
    void *data;
    ShapeEncoding *cheapest;
    int min_cost;
} Search;

/* The first of several equally cheap encodings is selected, so callers try the simplest first. */
static void try_encoding(Search *search, const ShapeEncoding *encoding)
{
    int cost = search->cost(encoding->entries, encoding->count, search->data);
    if (cost < search->min_cost) {
        search->min_cost = cost;
        *search->cheapest = *encoding;
    }
}

static ShapeEncoding make_encoding(const Dim *entries, int count)
{
    ShapeEncoding encoding = {.count = count};
    for (int i = 0; i < count; i++)
        encoding.entries[i] = entries ? entries[i] : DIM_UNKNOWN;
    return encoding;
}

/* reshape */

static bool has_operand_dim(const Node *reshape, int axis, Dim size)
{
    return axis < get_rank(reshape->in[0]) && dim_is_equal(get_dim(reshape->in[0], axis), size);
}

/* A -1 is ambiguous if another dimension can be 0. */
static bool can_infer_axis(const Shape *shape, int inferred_axis)
{
    for (int axis = 0; axis < shape->rank; axis++)
        if (axis != inferred_axis && dim_get_lower_bound(shape->dims[axis]) < 1)
            return false;
    return true;
}

/* Writes 0 for each dynamic dimension that the operand has on the same axis. Returns false if
 * another entry may be 0 and would then be copied too. */
static bool encode_copied_dims(const Node *reshape, ShapeEncoding *encoding)
{
    encoding->zero_copies = true;
    for (int axis = 0; axis < encoding->count; axis++) {
        Dim *entry = &encoding->entries[axis];
        if (has_operand_dim(reshape, axis, *entry))
            *entry = dim_is_const(*entry) ? *entry : dim_from_int(0);
        else if (dim_is(*entry, 0) || (!dim_is_const(*entry) && !reshape->attrs->zero_copies &&
                                       dim_get_lower_bound(*entry) < 1))
            return false;
    }
    return true;
}

static bool is_zero_copy_supported(const Search *search)
{
    Value *x = search->node->in[0];
    int64_t entries[MAX_RANK] = {0};
    int rank = get_rank(search->node->out[0]);
    for (int axis = 1; axis < rank; axis++)
        entries[axis] = axis == rank - 1 ? -1 : 1;
    return get_rank(x) > 0 &&
           target_supports_op(search->b, OP_RESHAPE, ATTRS(.zero_copies = true),
                              OPERANDS(x, build_ints(search->b, (Ints){entries, rank})));
}

static void encode_reshape(Search *search)
{
    const Node *reshape = search->node;
    const Shape *shape = reshape->out[0]->shape;
    bool zeros = !shape_is_static(shape) && is_zero_copy_supported(search);
    for (int inferred_axis = -1; inferred_axis < shape->rank && search->min_cost > 0;
         inferred_axis++) {
        /* The source's -1 may stay, but runtimes resolve it together with a 0 only if the 0 is
         * literal. */
        bool ambiguous = inferred_axis >= 0 && !can_infer_axis(shape, inferred_axis);
        if ((inferred_axis >= 0 && dim_is_const(shape->dims[inferred_axis])) ||
            (ambiguous && !dim_is(get_entry(reshape->in[1], inferred_axis), -1)))
            continue;
        ShapeEncoding encoding = make_encoding(shape->dims, shape->rank);
        if (inferred_axis >= 0)
            encoding.entries[inferred_axis] = dim_from_int(-1);
        /* Without a 0 entry either attribute value is valid, and older formats support only
         * zero_copies. */
        ShapeEncoding copying = encoding;
        bool can_copy = zeros && (!ambiguous || reshape->attrs->zero_copies) &&
                        encode_copied_dims(reshape, &copying);
        encoding.zero_copies = can_copy;
        try_encoding(search, &encoding);
        if (can_copy)
            try_encoding(search, &copying);
    }
}

/* expand */

static void encode_expand(Search *search)
{
    const Shape *operand = search->node->in[0]->shape, *result = search->node->out[0]->shape;
    const Value *sizes = search->node->in[1];
    ShapeEncoding full = make_encoding(result->dims, result->rank);
    ShapeEncoding original =
        make_encoding(sizes->symbolic_data, (int)shape_get_count(sizes->shape).offset);
    ShapeEncoding minimal = original;
    for (int from_end = 1; from_end <= MIN(minimal.count, operand->rank); from_end++)
        if (dim_is_equal(operand->dims[operand->rank - from_end],
                         result->dims[result->rank - from_end]))
            minimal.entries[minimal.count - from_end] = dim_from_int(1);
    try_encoding(search, &original);
    try_encoding(search, &minimal);
    try_encoding(search, &full);
}

/* slice */

/* Returns a constant bound that selects the same elements, or the original bound if there is
 * none. */
static Dim get_constant_bound(const Node *slice, int operand, int index, int axis)
{
    Dim size = get_dim(slice->in[0], axis), step = get_entry(slice->in[3], index);
    Dim bounds[] = {get_entry(slice->in[1], index), get_entry(slice->in[2], index)};
    Dim bound = bounds[operand - 1];
    if (dim_is_const(bound) || dim_get_lower_bound(step) < 1)
        return bound;
    if (dim_is_less_equal(size, bound))
        return dim_from_int(dim_is_const(size) ? size.offset : MAX_DYNAMIC_DIM);
    Dim from_end = dim_sub(bound, size);
    return dim_is_const(from_end) && dim_get_lower_bound(bound) >= 0 ? from_end : bound;
}

static void encode_slice_bounds(Search *search, int operand)
{
    ShapeEncoding encoding = {0};
    FOR_AXES (axis, search->node->attrs->axes) {
        encoding.entries[encoding.count] =
            get_constant_bound(search->node, operand, encoding.count, axis);
        encoding.count++;
    }
    try_encoding(search, &encoding);
}

bool find_cheapest_encoding(Builder *b, const Node *node, int operand, EncodingCost *cost,
                            void *data, ShapeEncoding *cheapest)
{
    Search search = {b, node, cost, data, cheapest, INFINITE_COST};
    if (operand == 0 || !shape_is_static(node->in[operand]->shape))
        return false;
    if (is_op(node, OP_RESHAPE) && get_rank(node->out[0]) != RANK_UNKNOWN)
        encode_reshape(&search);
    else if (is_op(node, OP_EXPAND))
        encode_expand(&search);
    else if (is_op(node, OP_SLICE) && operand <= 2)
        encode_slice_bounds(&search, operand);
    return search.min_cost < INFINITE_COST;
}
