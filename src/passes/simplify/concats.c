/* Rules that reduce the operand count of a concat or replace it by a simpler op. */
#include "passes/simplify/axis_slice.h"
#include "passes/simplify/simplify.h"

/* Returns the concat along `axis` that produces `part`, or NULL. Skips one that will be folded. */
static const Node *match_nested_concat(const Value *part, int axis)
{
    const Node *inner = match_single_use_producer(part, OP_CONCAT);
    return inner && inner->attrs->axis == axis && !will_fold(inner) ? inner : NULL;
}

/* concat(x, concat(y, z)) = concat(x, y, z). The outermost one flattens the whole tree, since
 * doing it level by level would take quadratic time. */
static Value *merge_nested_concats(Builder *b, Node *node)
{
    int axis = node->attrs->axis;
    const Node *user = get_rewritable_user(node->out[0]);
    bool nested = false;
    for (int i = 0; i < node->in_count; i++)
        nested = nested || match_nested_concat(node->in[i], axis);
    if (!nested || (user && is_op(user, OP_CONCAT) && user->attrs->axis == axis))
        return NULL;

    Values pending = {0}, parts = {0};
    PUSH(get_scratch(b), pending, node->out[0]);
    while (pending.count) {
        Value *part = POP(pending);
        const Node *inner = part == node->out[0] ? node : match_nested_concat(part, axis);
        if (!inner)
            PUSH(get_scratch(b), parts, part);
        for (int i = inner ? inner->in_count : 0; i-- > 0;)
            PUSH(get_scratch(b), pending, inner->in[i]);
    }
    return build_concat(b, parts.items, (int)parts.count, axis);
}

/* join_runs() rebuilds a concat. It passes each run of operands whose adjacent pairs satisfy
 * `can_join` to `join`, and replaces the run by the result unless that is NULL. */
typedef bool JoinPredicate(const Builder *b, const Value *left, const Value *right, int axis);
typedef Value *JoinFunction(Builder *b, Value *const *run, int count, int axis);

static Value *join_runs(Builder *b, const Node *node, JoinPredicate *can_join, JoinFunction *join)
{
    int axis = node->attrs->axis, next_index = 0;
    Values parts = {0};
    for (int first = 0, end; first < node->in_count; first = end) {
        for (end = first + 1; end < node->in_count; end++)
            if (!can_join(b, node->in[end - 1], node->in[end], axis))
                break;
        Value *joined = end - first > 1 ? join(b, node->in + first, end - first, axis) : NULL;
        if (!joined)
            continue;
        for (; next_index < first; next_index++)
            PUSH(get_scratch(b), parts, node->in[next_index]);
        PUSH(get_scratch(b), parts, joined);
        next_index = end;
    }
    if (!parts.count)
        return NULL;
    for (; next_index < node->in_count; next_index++)
        PUSH(get_scratch(b), parts, node->in[next_index]);
    return build_concat(b, parts.items, (int)parts.count, axis);
}

static bool are_adjacent(const Value *left, const Value *right, int axis, bool drops_axis)
{
    AxisSlice one, other;
    const Value *x = match_axis_slice(left, &one);
    return x && match_axis_slice(right, &other) == x && one.axis == axis && other.axis == axis &&
           one.drops_axis == drops_axis && other.drops_axis == drops_axis &&
           dim_is_equal(one.end, other.start);
}

static bool are_adjacent_slices(const Builder *b, const Value *left, const Value *right, int axis)
{
    (void)b;
    return are_adjacent(left, right, axis, false);
}

/* Returns one slice that equals the concatenation of `run`, or NULL. A partial slice is built only
 * if it makes the producers of `run` dead. */
static Value *join_slices(Builder *b, Value *const *run, int count, int axis)
{
    AxisSlice first, last;
    Value *x = match_axis_slice(run[0], &first);
    if (!x || !match_axis_slice(run[count - 1], &last))
        return NULL;
    AxisSlice joined = {axis, first.start, last.end, first.step};
    bool is_full_axis = axis_slice_is_full(&joined, x);
    for (int i = 0; i < count && !is_full_axis; i++)
        if (!has_single_use(run[i]) || run[i]->producer->out_count > 1)
            return NULL;
    return build_axis_slice(b, x, &joined);
}

/* concat(x[a:b], x[b:c]) = x[a:c] */
static Value *rejoin_slices(Builder *b, Node *node)
{
    return join_runs(b, node, are_adjacent_slices, join_slices);
}

/* stack(x[a], x[a+1]...) = x[a:b] */
static Value *rejoin_indices(Builder *b, Node *node)
{
    int axis = node->attrs->axis;
    for (int i = 1; i < node->in_count; i++)
        if (!are_adjacent(node->in[i - 1], node->in[i], axis, true))
            return NULL;
    return node->in_count > 1 ? join_slices(b, node->in, node->in_count, axis) : NULL;
}

static bool are_constants(const Builder *b, const Value *left, const Value *right, int axis)
{
    (void)axis;
    return is_constant(left) && is_constant(right) && elem_is_computable(left->elem) &&
           can_change_constant(b, left) && can_change_constant(b, right);
}

static Value *join_constants(Builder *b, Value *const *run, int count, int axis)
{
    return build_concat(b, run, count, axis);
}

/* concat(x, c, d) = concat(x, concat(c, d)), of which the inner one folds */
static Value *merge_constant_parts(Builder *b, Node *node)
{
    return will_fold(node) ? NULL : join_runs(b, node, are_constants, join_constants);
}

static Value *remove_empty_parts(Builder *b, Node *node)
{
    int axis = node->attrs->axis, empty = 0;
    for (int i = 0; i < node->in_count; i++)
        empty += dim_is(get_dim(node->in[i], axis), 0);
    if (empty == 0 || empty == node->in_count)
        return NULL;
    Values parts = {0};
    for (int i = 0; i < node->in_count; i++)
        if (!dim_is(get_dim(node->in[i], axis), 0))
            PUSH(get_scratch(b), parts, node->in[i]);
    return build_concat(b, parts.items, (int)parts.count, axis);
}

/* If each operand of `concat` is a reshape that inserts the concat axis, returns the operands of
 * those reshapes; otherwise NULL. */
static Value **match_unsqueezed_parts(Builder *b, const Node *concat)
{
    int axis = concat->attrs->axis;
    for (int i = 0; i < concat->in_count; i++) {
        const Value *part = concat->in[i];
        const Node *reshape = get_rewritable_producer(part);
        if (!reshape || !has_trait(reshape, RESHAPES) || !has_single_use(part) ||
            !dim_is(get_dim(part, axis), 1))
            return NULL;
        Shape dropped = shape_remove_axes(part->shape, AXIS(axis));
        if (!shape_is_equal(&dropped, reshape->in[0]->shape))
            return NULL;
    }
    Value **parts = NEW_ARRAY(get_scratch(b), Value *, concat->in_count);
    for (int i = 0; i < concat->in_count; i++)
        parts[i] = concat->in[i]->producer->in[0];
    return parts;
}

/* concat(unsqueeze(x), unsqueeze(y)) = stack(x, y) = reshape(concat(x, y)) */
static Value *stack_parts(Builder *b, Node *node)
{
    int axis = node->attrs->axis, count = node->in_count;
    Value **parts = count > 1 ? match_unsqueezed_parts(b, node) : NULL;
    if (!parts)
        return NULL;
    if (target_supports_op(b, OP_STACK, node->attrs, parts, count))
        return build_op(b, OP_STACK, node->attrs, parts, count);
    if (axis == get_rank(parts[0]))
        return NULL;
    return try_reshape(b, build_concat(b, parts, count, axis), node->out[0]->shape);
}

/* stack(x) = unsqueeze(x), and unstack(x) of one index = squeeze(x) */
static Value *reshape_single_part(Builder *b, Node *node)
{
    if (node->in_count > 1 || node->out_count != 1)
        return NULL;
    AxisSet axis = AXIS(node->attrs->axis);
    return is_op(node, OP_STACK) ? build_unsqueeze(b, node->in[0], axis)
                                 : build_squeeze(b, node->in[0], axis);
}

/* Returns whether `part` is op(x, c) with a constant c that varies along `axis` at most. */
static bool has_constant_along_axis(const Value *part, OpId op, int axis)
{
    const Node *node = match_single_use_producer(part, op);
    if (!node || !is_constant(node->in[1]) || !filter_same_type(node, node->in[0]) ||
        !dim_is_const(get_dim(part, axis)))
        return false;
    int varying = find_varying_axis(node->in[1], get_rank(part));
    return varying == NO_AXIS || varying == axis;
}

/* concat(x * c, y * d) = concat(x, y) * concat(c, d), and the same for sums and quotients */
static Value *sink_arithmetic(Builder *b, Node *node)
{
    const Node *first = get_rewritable_producer(node->in[0]);
    int axis = node->attrs->axis, count = node->in_count, rank = get_rank(node->out[0]);
    OpId op = first ? first->op->id : OP_NONE;
    if (count < 2 || (op != OP_ADD && op != OP_SUB && op != OP_MUL && op != OP_DIV))
        return NULL;
    bool has_same_constant = true;
    for (int i = 0; i < count; i++) {
        if (!has_constant_along_axis(node->in[i], op, axis))
            return NULL;
        /* Runtimes fuse this op into the matmul as its bias. */
        if (match_producer(node->in[i]->producer->in[0], OP_MATMUL))
            return NULL;
        has_same_constant = has_same_constant && node->in[i]->producer->in[1] == first->in[1];
    }
    Value **parts = NEW_ARRAY(get_scratch(b), Value *, count);
    Value **constants = NEW_ARRAY(get_scratch(b), Value *, count);
    for (int i = 0; i < count; i++) {
        const Node *producer = node->in[i]->producer;
        parts[i] = producer->in[0];
        Value *vector = build_reshape(b, producer->in[1],
                                      &(Shape){1, {shape_get_count(producer->in[1]->shape)}});
        constants[i] =
            BUILD(b, OP_EXPAND, vector, build_ints(b, INTS(get_dim(parts[i], axis).offset)));
    }
    Value *constant = first->in[1];
    if (!has_same_constant || find_varying_axis(constant, rank) != NO_AXIS) {
        if (!fits_constant_budget(
                b, (int64_t)elem_count_bytes(constant->elem, get_dim(node->out[0], axis).offset)))
            return decline(b, "the concatenated constant would exceed the constant size budget");
        constant = build_along_axis(b, build_concat(b, constants, count, 0), axis, rank);
    }
    return BUILD(b, op, build_copy(b, node, NULL, parts)->out[0], constant);
}

#define MERGE "merge-concat", "Flatten nested concats, and merge constant and empty parts"
#define REJOIN "rejoin-slices", "Replace a concat or stack of adjacent slices by one slice"

static const Rule rules[] = {
    {MERGE, remove_empty_parts, .ops = {OP_CONCAT}},
    {MERGE, merge_nested_concats, .ops = {OP_CONCAT}},
    {MERGE, merge_constant_parts, .ops = {OP_CONCAT}},
    {REJOIN, rejoin_slices, .ops = {OP_CONCAT}},
    {REJOIN, rejoin_indices, .ops = {OP_STACK}},
    {"sink-arithmetic", "Scale or shift once, after a concat", sink_arithmetic, .ops = {OP_CONCAT}},
    {"stack-parts", "Replace a concat of unsqueezed operands by a stack", stack_parts,
     .ops = {OP_CONCAT}},
    {"stack-as-reshape", "Replace a stack or unstack of one part by a reshape", reshape_single_part,
     .ops = {OP_STACK, OP_UNSTACK}},
};

const RuleSet simplify_concat_rules = {.name = "simplify-concats", RULES(rules)};
