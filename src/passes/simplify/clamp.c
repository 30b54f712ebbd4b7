/* Rules that merge clamps and move them to where they cost least. */
#include <math.h>

#include "ops/clamp.h"
#include "ops/quantized.h"
#include "passes/simplify/simplify.h"

static bool is_relu(const Clamp *clamp)
{
    return clamp->low == 0 && clamp->high == INFINITY;
}

static Value *build_clamp(Builder *b, const Clamp *clamp)
{
    Value *x = clamp->x;
    if (is_relu(clamp) && elem_is_float(x->elem))
        return BUILD(b, OP_RELU, x);
    Value *low = clamp->low > -INFINITY ? build_scalar(b, x->elem, clamp->low) : NULL;
    Value *high = clamp->high < INFINITY ? build_scalar(b, x->elem, clamp->high) : NULL;
    return BUILD(b, OP_CLIP, x, low, high);
}

static double apply_clamp(const Clamp *clamp, double number)
{
    return fmin(fmax(number, clamp->low), clamp->high);
}

/* Returns the bounds that the producer's op guarantees for `value`. Unlike interval analysis, it
 * does not follow arithmetic, where a decomposition may need a clamp to correct rounding errors. */
static Clamp get_producer_bounds(Value *value)
{
    const Node *pool = match_producer(value, OP_MAX_POOL);
    const Node *node = get_rewritable_producer(skip_data_movement(pool ? pool->in[0] : value));
    Clamp bounds;
    if (match_clamp(node, &bounds))
        return bounds;
    if (!elem_is_float(value->elem)) {
        bool is_unsigned = elem_info[value->elem].kind == KIND_UNSIGNED;
        return (Clamp){value, is_unsigned ? 0 : -INFINITY, INFINITY};
    }
    switch (node ? node->op->id : OP_NONE) {
    case OP_ABS:
    case OP_EXP:
    case OP_SQUARED_DIFFERENCE:
    case OP_REDUCE_L1:
    case OP_REDUCE_L2:
    case OP_REDUCE_SUM_SQUARE:
        return (Clamp){value, 0, INFINITY};
    case OP_SIGMOID:
    case OP_HARD_SIGMOID:
        return (Clamp){value, 0, 1};
    default:
        return (Clamp){value, -INFINITY, INFINITY};
    }
}

/* clamp(x) = x where x is within the bounds, and |x| = x where x >= 0 */
static Value *remove_redundant_clamp(Builder *b, Node *node)
{
    (void)b;
    Clamp clamp = {node->in[0], 0, INFINITY};
    if (!is_op(node, OP_ABS) && !match_clamp(node, &clamp))
        return NULL;
    Clamp bounds = get_producer_bounds(clamp.x);
    return clamp.low <= bounds.low && bounds.high <= clamp.high ? clamp.x : NULL;
}

/* f(clamp(x, low, high)) = clamp(x, f(low), f(high)) for a clamp f */
static Value *merge_clamps(Builder *b, Node *node)
{
    Clamp outer, inner;
    if (!match_clamp(node, &outer))
        return NULL;
    if (has_single_use(outer.x) && match_clamp(get_rewritable_producer(outer.x), &inner))
        return build_clamp(
            b, &(Clamp){inner.x, apply_clamp(&outer, inner.low), apply_clamp(&outer, inner.high)});
    bool is_implicit_relu =
        is_relu(&outer) && !is_op(node, OP_RELU) && elem_is_float(outer.x->elem);
    return is_implicit_relu ? build_clamp(b, &outer) : NULL;
}

/* Returns whether the target fuses an activation of `value` into its producer. Skips the transposes
 * and casts that legalization inserts after a layer, because they cancel later. */
static bool can_fuse_activation(const Builder *b, const Value *value)
{

    const Node *cast = match_single_use_producer(value, OP_CAST);
    value = cast && elem_info[cast->attrs->elem].bits == 16 ? cast->in[0] : value;
    const Node *transpose = match_single_use_producer(value, OP_TRANSPOSE);
    value = transpose ? transpose->in[0] : value;
    return has_single_use(value) && value->producer &&
           target_can_fuse_activation(get_target(b), value->producer);
}

static bool is_activation(const Node *node)
{
    Clamp clamp;
    return is_constant_clamp(node) && match_clamp(node, &clamp);
}

/* max_pool(relu(x)) = relu(max_pool(x)), which clamps fewer elements */
static Value *sink_activation_past_pool(Builder *b, Node *pool)
{
    const Node *activation = get_rewritable_producer(pool->in[0]);
    if (!has_single_use(pool->in[0]) || !is_activation(activation))
        return NULL;
    if (can_fuse_activation(b, activation->in[0]))
        return decline(b, "the target fuses the activation into its producer");
    return build_with_operand(b, activation, 0, build_with_operand(b, pool, 0, activation->in[0]));
}

/* relu(f(conv(x))) = f(relu(conv(x))) for f = max_pool or depth_to_space, if the target fuses the
 * activation into the convolution */
static Value *hoist_activation_past_pool(Builder *b, Node *activation)
{
    Value *moved = activation->in[0];
    const Node *movement = get_rewritable_producer(moved);
    if (!movement || !has_single_use(moved) || !is_activation(activation))
        return NULL;
    bool commutes = is_op(movement, OP_MAX_POOL) || is_op(movement, OP_DEPTH_TO_SPACE);
    if (!commutes || can_fuse_activation(b, moved) || !can_fuse_activation(b, movement->in[0]))
        return NULL;
    return build_with_operand(b, movement, 0,
                              build_with_operand(b, activation, 0, movement->in[0]));
}

/* relu(f(conv(x))) = f(relu(conv(x))) for a chain f of reshapes and transposes */
static Value *hoist_activation_past_reshapes(Builder *b, Node *activation)
{
    const Node *chain[4], *movement;
    int count = 0;
    Value *x = activation->in[0];
    while (count < (int)COUNT_OF(chain) && has_single_use(x) &&
           (movement = get_rewritable_producer(x)) &&
           (has_trait(movement, RESHAPES) || is_op(movement, OP_TRANSPOSE))) {
        chain[count++] = movement;
        x = movement->in[0];
    }
    if (count < 2 || !is_activation(activation) || !can_fuse_activation(b, x))
        return NULL;
    x = build_with_operand(b, activation, 0, x);
    while (count--)
        x = build_with_operand(b, chain[count], 0, x);
    return x;
}

/* Returns whether both nodes apply the same function to their first operand. */
static bool is_same_function(const Node *one, const Node *other)
{
    if (!other || one->op != other->op || one->attrs != other->attrs ||
        one->in[0]->elem != other->in[0]->elem)
        return false;
    for (int i = 1; i < one->in_count; i++)
        if (one->in[i] != other->in[i])
            return false;
    return true;
}

/* concat(f(x), f(y)) = f(concat(x, y)), and the same for stack */
static Value *sink_function_past_concat(Builder *b, Node *concat)
{
    const Node *first = get_rewritable_producer(concat->in[0]);
    if (!first || concat->in_count < 2 || !has_trait(first, ELEMENTWISE) || is_op(first, OP_CAST) ||
        (first->in_count > 1 && !is_op(first, OP_CLIP)))
        return NULL;
    for (int i = 0; i < concat->in_count; i++) {
        const Node *function = get_rewritable_producer(concat->in[i]);
        if (!has_single_use(concat->in[i]) || !is_same_function(first, function))
            return NULL;
        if (can_fuse_activation(b, function->in[0]))
            return decline(b,
                           "the target fuses the activation of a concat operand into its producer");
    }
    Value **parts = NEW_ARRAY(get_scratch(b), Value *, concat->in_count);
    for (int i = 0; i < concat->in_count; i++)
        parts[i] = concat->in[i]->producer->in[0];
    return build_with_operand(b, first, 0, build_copy(b, concat, NULL, parts)->out[0]);
}

#define HOIST "hoist-relu", "Move an activation next to a producer that the target fuses it into"
#define SINK "sink-relu", "Apply an activation once, after a max pool or a concat"

static const Rule rules[] = {
    {"remove-slack-clamp", "Drop a clamp whose bounds are never reached", remove_redundant_clamp,
     .ops = {OP_RELU, OP_CLIP, OP_MIN, OP_MAX, OP_ABS}},
    {"merge-clamps", "Turn a chain of relu, clip, min and max into one", merge_clamps,
     .ops = {OP_RELU, OP_CLIP, OP_MIN, OP_MAX}},
    {SINK, sink_activation_past_pool, .ops = {OP_MAX_POOL}},
    {SINK, sink_function_past_concat, .ops = {OP_CONCAT, OP_STACK}},
    {HOIST, hoist_activation_past_pool, .ops = {OP_RELU, OP_CLIP}},
    {HOIST, hoist_activation_past_reshapes, .ops = {OP_RELU, OP_CLIP}},
};

const RuleSet simplify_clamp_rules = {.name = "simplify-clamps", RULES(rules)};
