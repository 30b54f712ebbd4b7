/* Rules that merge expand, tile and pad, move them downstream, or replace them by implicit
 * broadcasting. */
#include "passes/simplify/simplify.h"

/* Returns the operand of an expand, or of a tile that repeats only axes of size 1; otherwise
 * NULL. */
static Value *get_broadcast_source(const Value *value)
{
    const Node *node = get_rewritable_producer(value);
    if (!node || !(is_op(node, OP_EXPAND) || is_op(node, OP_TILE)))
        return NULL;
    Value *x = node->in[0];
    for (int axis = 0; is_op(node, OP_TILE) && axis < get_rank(x); axis++)
        if (!dim_is(get_dim(x, axis), 1) && !dim_is_equal(get_dim(x, axis), get_dim(value, axis)))
            return NULL;
    return x;
}

/* Returns whether `node` applies NumPy broadcasting to operand `index`. The first operand of prelu
 * determines the result shape, so it is not broadcast. */
static bool can_broadcast_operand(const Node *node, int index)
{
    if (is_op(node, OP_MATMUL))
        return index == 2;
    return node->in_count > 1 && !is_op(node, OP_CLIP) && !(is_op(node, OP_PRELU) && index == 0);
}

/* Limit on the operands searched, because each try copies the operand list. */
enum { MAX_OPERANDS = 8 };

/* f(expand(x), y) = f(x, y) if y broadcasts the result to the same shape */
static Value *remove_redundant_expand(Builder *b, Node *node)
{
    for (int i = 0; i < MIN(node->in_count, MAX_OPERANDS); i++) {
        Value *x = get_broadcast_source(node->in[i]);
        if (!x || !can_broadcast_operand(node, i))
            continue;
        Value *result = build_with_operand(b, node, i, x);
        if (filter_same_type(node, result))
            return result;
    }
    return NULL;
}

/* f(expand(x, s), c) = expand(f(x, c), s), which computes fewer elements */
static Value *sink_expand(Builder *b, Node *node)
{
    const Node *expand = NULL;
    int index = 0;
    for (; !expand && index < node->in_count; index++)
        expand = match_single_use_producer(node->in[index], OP_EXPAND);
    if (!expand || is_op(node, OP_PRELU))
        return NULL;
    index--;
    Value *x = expand->in[0];
    for (int i = 0; i < node->in_count; i++)
        if (i != index && node->in[i] && !dim_is(shape_get_count(node->in[i]->shape), 1))
            return NULL;
    if (is_op(node, OP_CLIP) && index > 0)
        return NULL;
    return filter_same_type(
        node, build_with_operand(b, expand, 0, build_with_operand(b, node, index, x)));
}

/* expand(expand(x, s), t) = expand(x, t) if s broadcasts into t */
static Value *merge_expands(Builder *b, Node *node)
{
    Value *x = get_broadcast_source(node->in[0]);
    return x ? filter_same_type(node, build_with_operand(b, node, 0, x)) : NULL;
}

/* An expand that only adds leading axes of size 1 is an unsqueeze, which copies nothing. */
static Value *convert_expand_to_unsqueeze(Builder *b, Node *node)
{
    Value *x = node->in[0];
    const Shape *shape = node->out[0]->shape;
    AxisSet added = axes_from_range(0, shape->rank - get_rank(x));
    if (!added || (added & ~shape_get_unit_axes(shape)))
        return NULL;
    return filter_same_type(node, build_unsqueeze(b, x, added));
}

/* tile(tile(x, r), s) = tile(x, r * s) */
static Value *merge_tiles(Builder *b, Node *node)
{
    const Node *inner = match_single_use_producer(node->in[0], OP_TILE);
    if (!inner || !is_constant(inner->in[1]) || !is_constant(node->in[1]))
        return NULL;
    Value *repeats = build_cast(b, inner->in[1], node->in[1]->elem);
    return BUILD(b, OP_TILE, inner->in[0], BUILD(b, OP_MUL, repeats, node->in[1]));
}

/* pad(pad(x, p), q) = pad(x, p + q) where both add the same constant or copies of the edge */
static Value *merge_pads(Builder *b, Node *node)
{
    const Node *inner = match_single_use_producer(node->in[0], OP_PAD);
    if (!inner || inner->attrs != node->attrs)
        return NULL;
    int64_t first[2 * MAX_RANK], second[2 * MAX_RANK];
    int rank = get_rank(node->in[0]);
    if (value_get_ints(inner->in[1], first, 2 * MAX_RANK) != 2 * rank ||
        value_get_ints(node->in[1], second, 2 * MAX_RANK) != 2 * rank)
        return NULL;
    double fills[2] = {0, 0};
    if ((inner->in[2] && !get_uniform_number(inner->in[2], &fills[0])) ||
        (node->in[2] && !get_uniform_number(node->in[2], &fills[1])) || fills[0] != fills[1])
        return decline(b, "the two pads have different or non-constant fill values");
    bool repeats = node->attrs->border == BORDER_CONSTANT || node->attrs->border == BORDER_EDGE;
    for (int axis = 0; axis < rank; axis++)
        if (!repeats && (first[axis] || first[rank + axis]) &&
            (second[axis] || second[rank + axis]))
            return NULL;
    for (int i = 0; i < 2 * rank; i++)
        if (first[i] < 0 || second[i] < 0 || __builtin_add_overflow(first[i], second[i], &first[i]))
            return NULL;
    return BUILD_WITH(b, OP_PAD, node->attrs, inner->in[0], build_ints(b, (Ints){first, 2 * rank}),
                      node->in[2]);
}

static const Rule rules[] = {
    {"remove-needless-expand", "Remove an expand whose consumer broadcasts implicitly",
     remove_redundant_expand, .ops = {OP_MATMUL}, .traits = ELEMENTWISE},
    {"sink-expand", "Move an expand after an element-wise op", sink_expand, .traits = ELEMENTWISE},
    {"merge-expands", "Turn two expands or two tiles into one", merge_expands, .ops = {OP_EXPAND}},
    {"merge-expands", "Turn two expands or two tiles into one", merge_tiles, .ops = {OP_TILE}},
    {"expand-as-unsqueeze", "Replace an expand that only adds axes by an unsqueeze",
     convert_expand_to_unsqueeze, .ops = {OP_EXPAND}},
    {"merge-pads", "Turn two pads into one", merge_pads, .ops = {OP_PAD}},
};

const RuleSet simplify_broadcast_rules = {.name = "simplify-broadcasts", RULES(rules)};
