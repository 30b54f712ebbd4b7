/* Decompositions for kernels without broadcasting, or with a maximum rank. */
#include "ops/axis_map.h"
#include "passes/decompose/decompose.h"

/* Every kernel supports this rank, so such a node is unsupported for another reason. */
enum { COMMON_RANK = 4 };

static Value *build_broadcast_to(Builder *b, Value *x, Value *like)
{
    if (shape_broadcasts_into(like->shape, x->shape))
        return x;
    return BUILD(b, OP_EXPAND, x, build_dims(b, like->shape->dims, get_rank(like), like));
}

/* f(a, b) = f(expand(a), expand(b)) */
static Value *broadcast_operands(Builder *b, Node *node)
{
    Value **operands = copy_operands(b, node);
    for (int i = 0; i < node->in_count; i++)
        if (is_mapped_operand(node, i))
            operands[0] = build_broadcast_to(b, operands[0], operands[i]);
    bool changed = operands[0] != node->in[0];
    for (int i = 1; i < node->in_count; i++) {
        if (is_mapped_operand(node, i))
            operands[i] = build_broadcast_to(b, operands[i], operands[0]);
        changed |= operands[i] != node->in[i];
    }
    if (!changed)
        return NULL;
    /* The sizes are equal now, even where their expressions do not show it. */
    for (int i = 1; i < node->in_count; i++)
        if (is_mapped_operand(node, i) && !shape_is_equal(operands[i]->shape, operands[0]->shape))
            return NULL;
    Value *y = build_copy(b, node, NULL, operands)->out[0];
    return get_rank(y) > COMMON_RANK ? y : keep_if_supported(b, y);
}

static Dim get_aligned_dim(const Value *x, int axis, int rank)
{
    int operand_axis = axis - (rank - get_rank(x));
    return operand_axis < 0 ? dim_from_int(1) : get_dim(x, operand_axis);
}

static bool is_padded(const Node *pad, int axis)
{
    const Dim *pads = pad->in[1]->symbolic_data;
    return !pads || !dim_is(pads[axis], 0) || !dim_is(pads[get_rank(pad->in[0]) + axis], 0);
}

/* Returns whether `node` is equivalent with `axis` and `axis` + 1 merged. */
static bool can_merge_axes(const Node *node, const AxisMap *map, int axis, const Value *full)
{
    AxisSet pair = axes_from_range(axis, axis + 2), named = map->active & pair;
    if (is_op(node, OP_PAD))
        return !is_padded(node, axis) && !is_padded(node, axis + 1);
    if (named && (named != pair || is_op(node, OP_SLICE)))
        return false;
    for (int i = 0; i < node->in_count; i++) {
        if (!is_mapped_operand(node, i))
            continue;
        Dim first = get_aligned_dim(node->in[i], axis, map->rank);
        Dim second = get_aligned_dim(node->in[i], axis + 1, map->rank);
        if (!(dim_is(first, 1) && dim_is(second, 1)) &&
            !(dim_is_equal(first, get_dim(full, axis)) &&
              dim_is_equal(second, get_dim(full, axis + 1))))
            return false;
    }
    return true;
}

/* Returns `pads` without the two entries of `axis`. */
static Value *build_pads_without_axis(Builder *b, Value *pads, int rank, int axis)
{
    int64_t indices[2 * MAX_RANK];
    int count = 0;
    for (int entry = 0; entry < 2 * rank; entry++)
        if (entry % rank != axis)
            indices[count++] = entry;
    return build_gather(b, pads, build_ints(b, (Ints){indices, count}), 0);
}

static Node *rebuild_on_merged_axes(Builder *b, const Node *node, const AxisMap *map, int axis)
{
    Value **operands = copy_operands(b, node);
    for (int i = 0; i < node->in_count; i++) {
        int operand_axis =
            is_mapped_operand(node, i) ? axis - (map->rank - get_rank(operands[i])) : -1;
        if (operand_axis >= 0)
            operands[i] = build_merged_axes(b, operands[i], operand_axis, operand_axis + 2);
    }
    if (is_op(node, OP_PAD))
        operands[1] = build_pads_without_axis(b, operands[1], map->rank, axis);
    AxisSet leading = axes_from_range(0, axis + 1);
    Attrs attrs = attrs_replace_axes(node, (map->active & leading) | (map->active & ~leading) >> 1);
    return build_copy(b, node, &attrs, operands);
}

/* f(x) = reshape(f(x with two adjacent axes merged)), repeated until the target supports it */
static Value *merge_adjacent_axes(Builder *b, Node *node)
{
    AxisMap map;
    if (!get_axis_map(node, &map) || map.rank <= COMMON_RANK)
        return NULL;
    const Value *full = has_trait(node, ELEMENTWISE) ? node->out[0] : node->in[0];
    for (int axis = 0; axis + 1 < map.rank; axis++) {
        if (!can_merge_axes(node, &map, axis, full))
            continue;
        const Node *merged = rebuild_on_merged_axes(b, node, &map, axis);
        Value *last =
            is_mapped_operand(node, node->in_count - 1) ? node->in[node->in_count - 1] : NULL;
        for (int i = 0; i < node->out_count; i++)
            add_replacement(b, node->out[i],
                            build_reshape_from_sources(b, merged->out[i], node->out[i]->shape,
                                                       node->in[0], last));
        return signal_rewritten(b);
    }
    return NULL;
}

/* Separates the padding of the first padded axis, so that other axes can be merged. */
static Value *pad_one_axis(Builder *b, Node *node)
{
    Value *x = node->in[0];
    int rank = get_rank(x), axis = 0;
    if (rank <= COMMON_RANK || !node->in[1]->symbolic_data)
        return NULL;
    while (axis < rank && !is_padded(node, axis))
        axis++;
    int64_t mask[2 * MAX_RANK] = {0};
    bool has_more = false;
    for (int other = axis + 1; other < rank; other++)
        has_more |= is_padded(node, other);
    if (!has_more)
        return NULL;
    mask[axis] = mask[rank + axis] = 1;
    Value *pads = node->in[1];
    Value *first = BUILD(b, OP_MUL, pads, build_vector(b, pads->elem, mask, 2 * (int64_t)rank));
    x = build_with_operand(b, node, 1, first);
    return BUILD_WITH(b, OP_PAD, node->attrs, x, BUILD(b, OP_SUB, pads, first), node->in[2]);
}

#define MERGE_AXES_RULE "merge-neighbouring-axes", "Lower a rank by merging adjacent axes"

static const Rule rules[] = {
    {MERGE_AXES_RULE, merge_adjacent_axes,
     .ops = {OP_CONCAT, OP_SPLIT, OP_SLICE, OP_PAD, OP_CUMSUM, OP_TOP_K},
     .traits = ELEMENTWISE | REDUCES},
    {MERGE_AXES_RULE, merge_adjacent_axes, .ops = {OP_ARG_MAX, OP_ARG_MIN}},
    {"pad-one-axis", "Pad a tensor of high rank one axis at a time", pad_one_axis, .ops = {OP_PAD}},
    {"broadcast-operands", "Expand operands to one shape", broadcast_operands,
     .traits = ELEMENTWISE},
};

const RuleSet decompose_rank_rules = {"decompose-ranks", RULE_DECOMPOSE, RULES(rules)};
