/* Rules that replace slices which partition an axis by one split or unstack. */
#include <stdlib.h>

#include "passes/simplify/axis_slice.h"
#include "passes/simplify/simplify.h"

/* Limit on the uses searched, which keeps the time linear. */
enum { MAX_PARTS = 256 };

typedef struct Part {
    Value *value;
    int64_t start, end;
    bool drops_axis;
} Part;

/* Slices of `source` along `axis`, in order, without gap or overlap. */
typedef struct AxisPartition {
    Value *source;
    int axis, count;
    Part parts[MAX_PARTS];
} AxisPartition;

/* Returns the part for `value`, including a following squeeze of the sliced axis. */
static Part make_part(Value *value, const AxisSlice *slice)
{
    Part part = {value, slice->start.offset, slice->end.offset, slice->drops_axis};
    const Node *user = get_rewritable_user(value);
    if (part.drops_axis || part.end - part.start != 1 || !user || !has_trait(user, RESHAPES) ||
        user->in[0] != value)
        return part;
    Shape dropped = shape_remove_axes(value->shape, AXIS(slice->axis));
    if (shape_is_equal(&dropped, user->out[0]->shape))
        return (Part){user->out[0], part.start, part.end, true};
    return part;
}

static int compare_parts(const void *left, const void *right)
{
    const Part *a = left, *b = right;
    if (a->start != b->start)
        return a->start < b->start ? -1 : 1;
    return (a->value->id > b->value->id) - (a->value->id < b->value->id);
}

static void collect_parts(AxisPartition *partition, const Node *node)
{
    for (int i = 0; i < node->out_count && partition->count < MAX_PARTS; i++) {
        AxisSlice slice;
        if (match_axis_slice(node->out[i], &slice) == partition->source &&
            slice.axis == partition->axis && axis_slice_is_static(&slice))
            partition->parts[partition->count++] = make_part(node->out[i], &slice);
    }
}

/* Finds the partition that starts with the first result of `node`. It consists of the results of
 * `node` if there are several, and otherwise of those of its siblings. */
static bool match_partition(const Node *node, AxisPartition *partition)
{
    AxisSlice first;
    if (node->in[0]->use_count > MAX_PARTS ||
        (node->out_count == 1 && has_single_use(node->in[0])) ||
        !match_axis_slice(node->out[0], &first) || !dim_is(first.start, 0))
        return false;
    partition->source = node->in[0];
    partition->axis = first.axis;
    partition->count = 0;
    if (node->out_count > 1) {
        collect_parts(partition, node);
    } else {
        FOR_USES (use, node->in[0])
            if (use->index == 0 && use->node->out_count == 1)
                collect_parts(partition, use->node);
    }
    qsort(partition->parts, (size_t)partition->count, sizeof(Part), compare_parts);
    int64_t offset = 0;
    for (int i = 0; i < partition->count; i++) {
        if (partition->parts[i].start != offset || partition->parts[i].end == offset)
            return false;
        offset = partition->parts[i].end;
    }
    return partition->count > 1 && dim_is(get_dim(node->in[0], first.axis), offset);
}

static int count_squeezed_parts(const AxisPartition *partition)
{
    int count = 0;
    for (int i = 0; i < partition->count; i++)
        count += partition->parts[i].drops_axis;
    return count;
}

static Value *replace_parts(Builder *b, const AxisPartition *partition, const Node *split)
{
    for (int i = 0; i < partition->count; i++)
        add_replacement(b, partition->parts[i].value, split->out[i]);
    return signal_rewritten(b);
}

/* Replaces the parts of `partition` by a split of `x` along `axis`, with each part's length
 * multiplied by `width`. */
static Value *replace_parts_by_split(Builder *b, const AxisPartition *partition, Value *x, int axis,
                                     int64_t width)
{
    int64_t sizes[MAX_PARTS];
    for (int i = 0; i < partition->count; i++)
        sizes[i] = (partition->parts[i].end - partition->parts[i].start) * width;
    Value *operands[] = {x, build_ints(b, (Ints){sizes, partition->count})};
    return replace_parts(
        b, partition, build_node(b, OP_SPLIT, ATTRS(.axis = axis), operands, 2, partition->count));
}

/* x[:a], x[a:b], x[b:] = split(x) */
static Value *merge_slices_into_split(Builder *b, Node *node)
{
    AxisPartition partition;
    if (!match_partition(node, &partition) || count_squeezed_parts(&partition) > 0)
        return NULL;
    return replace_parts_by_split(b, &partition, partition.source, partition.axis, 1);
}

/* Returns `perm` without the entry for `operand_axis`. */
static Perm remove_perm_axis(Perm perm, int operand_axis)
{
    Perm result = {0};
    for (int i = 0; i < perm.rank; i++)
        if (perm.at[i] != operand_axis)
            result.at[result.rank++] = (uint8_t)(perm.at[i] - (perm.at[i] > operand_axis));
    return result;
}

/* Returns whether the parts of `partition` are the only users of its source. */
static bool has_all_source_uses(const AxisPartition *partition, const Node *node)
{
    return partition->source->use_count == (node->out_count > 1 ? 1 : partition->count);
}

/* unstack(reshape(x, [.., n, m, ..])) = split(reshape(x, [.., n*m, ..])), also with a transpose in
 * between. Attention extracts queries, keys and values from one matmul in this way. */
static Value *split_before_unstacking(Builder *b, Node *node)
{
    const Node *transpose = match_producer(node->in[0], OP_TRANSPOSE);
    Value *reshaped = transpose ? transpose->in[0] : node->in[0];
    const Node *reshape = get_rewritable_producer(reshaped);
    AxisPartition partition;
    if (!reshape || !has_trait(reshape, RESHAPES) || (transpose && !has_single_use(reshaped)) ||
        !match_partition(node, &partition) || count_squeezed_parts(&partition) < partition.count ||
        !has_all_source_uses(&partition, node))
        return NULL;
    Perm perm = transpose ? transpose->attrs->perm : perm_make_identity(get_rank(reshaped));
    int axis = perm.at[partition.axis];
    if (axis + 1 == perm.rank || !dim_is_const(get_dim(reshaped, axis + 1)))
        return NULL;
    Dim width = get_dim(reshaped, axis + 1);
    Shape merged = shape_remove_axes(reshaped->shape, AXIS(axis));
    merged.dims[axis] = dim_mul(width, dim_from_int(partition.count));
    Value *x = try_reshape(b, reshaped, &merged);
    if (!x)
        return NULL;
    perm = remove_perm_axis(perm, axis);
    return replace_parts_by_split(b, &partition, build_transpose(b, x, perm),
                                  perm_invert(perm).at[axis], width.offset);
}

/* x[0], x[1], x[2] = unstack(x) */
static Value *merge_slices_into_unstack(Builder *b, Node *node)
{
    AxisPartition partition;
    if (!match_partition(node, &partition) || count_squeezed_parts(&partition) < partition.count)
        return NULL;
    const Attrs *attrs = ATTRS(.axis = partition.axis);
    return replace_parts(b, &partition,
                         build_node(b, OP_UNSTACK, attrs, &partition.source, 1, partition.count));
}

/* Returns the result of the single user of `part` if that is a reshape which only splits `axis`
 * into two static axes; otherwise NULL. */
static Value *match_axis_unflatten(const Value *part, int axis)
{
    const Node *reshape = get_rewritable_user(part);
    if (!reshape || !has_trait(reshape, RESHAPES) || reshape->in[0] != part ||
        get_rank(reshape->out[0]) != get_rank(part) + 1)
        return NULL;
    Value *result = reshape->out[0];
    Shape before = shape_remove_axes(part->shape, AXIS(axis));
    Shape after = shape_remove_axes(result->shape, AXIS(axis) | AXIS(axis + 1));
    bool is_static = dim_is_const(get_dim(result, axis)) && dim_is_const(get_dim(result, axis + 1));
    return is_static && shape_is_equal(&before, &after) ? result : NULL;
}

/* reshape(part, [.., n, m, ..]) of every part = split(reshape(x, [.., total n, m, ..])) */
static Value *reshape_before_splitting(Builder *b, Node *node)
{
    int axis = node->attrs->axis;
    if (node->out_count < 2 || node->out_count > MAX_PARTS ||
        !match_axis_unflatten(node->out[0], axis))
        return NULL;
    AxisPartition partition = {.count = node->out_count};
    Shape shape = *match_axis_unflatten(node->out[0], axis)->shape;
    int64_t total = 0;
    for (int i = 0; i < partition.count; i++) {
        Value *part = match_axis_unflatten(node->out[i], axis);
        if (!part || !dim_is_equal(get_dim(part, axis + 1), shape.dims[axis + 1]))
            return NULL;
        partition.parts[i] = (Part){part, total, total + get_dim(part, axis).offset};
        total = partition.parts[i].end;
    }
    shape.dims[axis] = dim_from_int(total);
    Value *x = try_reshape(b, node->in[0], &shape);
    return x ? replace_parts_by_split(b, &partition, x, axis, 1) : NULL;
}

/* Returns the single user of `part` if that is a split along `axis`; otherwise NULL. */
static const Node *match_nested_split(const Value *part, int axis)
{
    const Node *user = get_rewritable_user(part);
    return user && is_op(user, OP_SPLIT) && user->attrs->axis == axis ? user : NULL;
}

/* split(split(x)) = split(x) along one axis */
static Value *merge_splits(Builder *b, Node *node)
{
    int axis = node->attrs->axis;
    AxisPartition partition;
    partition.count = 0;
    for (int i = 0; i < node->out_count; i++) {
        const Node *inner = match_nested_split(node->out[i], axis);
        for (int k = 0; k < (inner ? inner->out_count : 1); k++) {
            Value *part = inner ? inner->out[k] : node->out[i];
            if (partition.count == MAX_PARTS || !dim_is_const(get_dim(part, axis)))
                return NULL;
            partition.parts[partition.count++] = (Part){part, 0, get_dim(part, axis).offset};
        }
    }
    return partition.count > node->out_count
               ? replace_parts_by_split(b, &partition, node->in[0], axis, 1)
               : NULL;
}

/* Replaces a split with one used result by a slice, which copies only that result. */
static Value *convert_split_to_slice(Builder *b, Node *node)
{
    Value *used = NULL;
    for (int i = 0; i < node->out_count; i++) {
        if (used && node->out[i]->use_count)
            return NULL;
        used = node->out[i]->use_count ? node->out[i] : used;
    }
    AxisSlice slice;
    Value *part = match_axis_slice(used, &slice) ? build_axis_slice(b, node->in[0], &slice) : NULL;
    if (!part)
        return NULL;
    add_replacement(b, used, part);
    return signal_rewritten(b);
}

static const Rule rules[] = {
    {"split-before-unstacking", "Replace a reshape and an unstack by a split",
     split_before_unstacking, .ops = {OP_SLICE, OP_GATHER, OP_SPLIT, OP_UNSTACK}},
    {"unstack-siblings", "Replace slices of every index of an axis by one unstack",
     merge_slices_into_unstack, .ops = {OP_SLICE, OP_GATHER, OP_SPLIT}},
    {"split-siblings", "Replace slices that partition an axis by one split",
     merge_slices_into_split, .ops = {OP_SLICE, OP_GATHER}},
    {"reshape-before-splitting", "Reshape a value once instead of each of its parts",
     reshape_before_splitting, .ops = {OP_SPLIT}},
    {"merge-splits", "Merge nested splits along one axis", merge_splits, .ops = {OP_SPLIT}},
    {"split-as-slice", "Replace a split with one used result by a slice", convert_split_to_slice,
     .ops = {OP_SPLIT, OP_UNSTACK}},
};

const RuleSet simplify_split_rules = {.name = "simplify-splits", RULES(rules)};
