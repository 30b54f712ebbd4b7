/* Rules that remove nodes which equal their operand, alone or together with their producer. */
#include <math.h>

#include "passes/simplify/simplify.h"

static Value *remove_identity(Builder *b, Node *node)
{
    (void)b;
    return node->in[0];
}

/* concat(x) = split(x) = add_n(x) = x */
static Value *remove_single_part(Builder *b, Node *node)
{
    (void)b;
    return (is_op(node, OP_SPLIT) ? node->out_count : node->in_count) == 1 ? node->in[0] : NULL;
}

static const struct {
    OpId op;
    double number;
} neutral_elements[] = {
    {OP_ADD, 0},   {OP_SUB, 0},        {OP_MUL, 1},         {OP_DIV, 1},        {OP_POW, 1},
    {OP_PRELU, 1}, {OP_MIN, INFINITY}, {OP_MAX, -INFINITY}, {OP_AND, 1},        {OP_OR, 0},
    {OP_XOR, 0},   {OP_BIT_OR, 0},     {OP_BIT_XOR, 0},     {OP_SHIFT_LEFT, 0}, {OP_SHIFT_RIGHT, 0},
};

static bool is_neutral(const Node *node, const Value *operand)
{
    for (size_t i = 0; i < COUNT_OF(neutral_elements); i++)
        if (is_op(node, neutral_elements[i].op))
            return is_filled_with(operand, neutral_elements[i].number);
    return false;
}

/* x + 0 = x * 1 = x, and so on. If the neutral element is expanded, x is expanded instead. */
static Value *remove_neutral_operand(Builder *b, Node *node)
{
    if (node->in_count != 2)
        return NULL;
    int side = has_trait(node, COMMUTES) && is_neutral(node, node->in[0]) ? 0 : 1;
    Value *x = node->in[1 - side], *neutral = node->in[side];
    if (side == 1 && !is_neutral(node, neutral))
        return NULL;
    if (filter_same_type(node, x))
        return x;
    const Node *expand = match_single_use_producer(neutral, OP_EXPAND);
    return expand ? filter_same_type(node, build_with_operand(b, expand, 0, x))
                  : decline(b, "the neutral operand may broadcast the result to a larger shape");
}

/* min(x, x) = x */
static Value *remove_repeated_operand(Builder *b, Node *node)
{
    (void)b;
    return node->in[0] == node->in[1] ? node->in[0] : NULL;
}

/* f(f(x)) = f(x) for an idempotent f, and x for an involution */
static Value *remove_repeated_function(Builder *b, Node *node)
{
    (void)b;
    const Node *inner = match_producer(node->in[0], node->op->id);
    if (!inner)
        return NULL;
    return has_trait(node, INVOLUTION) ? inner->in[0] : node->in[0];
}

static bool is_integer_valued(const Value *x)
{
    const Node *cast = match_producer(x, OP_CAST);
    return !elem_is_float(cast ? cast->in[0]->elem : x->elem) || match_producer(x, OP_FLOOR) ||
           match_producer(x, OP_CEIL) || match_producer(x, OP_ROUND) || match_producer(x, OP_SIGN);
}

/* floor(n) = ceil(n) = round(n) = n */
static Value *remove_rounding(Builder *b, Node *node)
{
    (void)b;
    return elem_is_computable(node->in[0]->elem) && is_integer_valued(node->in[0]) ? node->in[0]
                                                                                   : NULL;
}

/* cast(x, type of x) = x, and cast(cast(x, u), t) = cast(x, t) if u represents every value of x */
static Value *remove_lossless_cast(Builder *b, Node *node)
{
    ElemType to = node->attrs->elem;
    if (node->in[0]->elem == to)
        return node->in[0];
    const Node *inner = match_producer(node->in[0], OP_CAST);
    if (!inner)
        return NULL;
    ElemType from = inner->in[0]->elem, intermediate = inner->attrs->elem;
    if (!elem_is_computable(from) || !elem_is_computable(intermediate) || !elem_is_computable(to))
        return NULL;
    if (!elem_can_represent(intermediate, from))
        return decline(b, "the intermediate type cannot represent every value of the operand type");
    /* Runtimes saturate out-of-range floats in a cast to an integer type, but wrap integers. */
    if (elem_is_integer(from) && elem_is_float(intermediate) && elem_is_integer(to) &&
        !elem_can_represent(to, from))
        return NULL;
    return build_cast(b, inner->in[0], to);
}

/* expand(x) = tile(x) = x if the result has the shape of x */
static Value *remove_if_same_shape(Builder *b, Node *node)
{
    (void)b;
    return filter_same_type(node, node->in[0]);
}

static Value *remove_zero_pad(Builder *b, Node *node)
{
    (void)b;
    return is_number(node->in[1], 0) ? node->in[0] : NULL;
}

/* resize(x) = x at scale 1, except with tf_half_pixel coordinates */
static Value *remove_unit_resize(Builder *b, Node *node)
{
    (void)b;
    if (node->attrs->coordinates == COORDINATES_TF_HALF_PIXEL)
        return NULL;
    if (node->in[1])
        return is_number(node->in[1], 1) ? node->in[0] : NULL;
    return filter_same_type(node, node->in[0]);
}

static Value *remove_unit_pool(Builder *b, Node *node)
{
    (void)b;
    const Attrs *attrs = node->attrs;
    bool unit = ints_are_all(attrs->window, 1) && ints_are_all(attrs->strides, 1) &&
                ints_are_all(attrs->pads, 0);
    return unit ? node->in[0] : NULL;
}

static Value *remove_unit_blocks(Builder *b, Node *node)
{
    (void)b;
    if (node->in_count == 1)
        return node->attrs->size == 1 ? node->in[0] : NULL;
    return ints_are_all(node->attrs->window, 1) && is_number(node->in[1], 0) ? node->in[0] : NULL;
}

static Value *remove_unit_slope(Builder *b, Node *node)
{
    (void)b;
    return node->attrs->alpha == 1 ? node->in[0] : NULL;
}

static Value *remove_unit_cumsum(Builder *b, Node *node)
{
    (void)b;
    Value *x = node->in[0];
    return dim_is(get_dim(x, node->attrs->axis), 1) && !node->attrs->exclusive ? x : NULL;
}

/* The initial state of a recurrent layer defaults to zeros. */
static Value *remove_zero_state(Builder *b, Node *node)
{
    enum { FIRST_STATE = 5 };
    Value **operands = copy_operands(b, node);
    bool found = false;
    for (int i = FIRST_STATE; i < node->in_count; i++) {
        if (!is_filled_with(operands[i], 0))
            continue;
        operands[i] = NULL;
        found = true;
    }
    return found ? replace_results(b, node, build_copy(b, node, NULL, operands)) : NULL;
}

#define NO_OP "remove-no-op", "Remove a node whose parameters make it an identity"

static const Rule rules[] = {
    {"remove-identity", "Remove an identity", remove_identity, .ops = {OP_IDENTITY},
     .flags = ANY_OPERANDS},
    {"remove-neutral", "Replace x + 0, x * 1 and similar forms by x", remove_neutral_operand,
     .traits = ELEMENTWISE},
    {"remove-repeat", "Simplify f(f(x)) and min(x, x)", remove_repeated_function,
     .traits = IDEMPOTENT | INVOLUTION},
    {"remove-repeat", "Simplify f(f(x)) and min(x, x)", remove_repeated_operand,
     .ops = {OP_MIN, OP_MAX, OP_AND, OP_OR, OP_BIT_AND, OP_BIT_OR}},
    {"remove-lossless-cast", "Remove a lossless cast", remove_lossless_cast, .ops = {OP_CAST}},
    {"remove-zero-state", "Omit an all-zero initial state of a recurrent layer", remove_zero_state,
     .ops = {OP_LSTM, OP_GRU, OP_RNN}},
    {NO_OP, remove_single_part, .ops = {OP_CONCAT, OP_SPLIT, OP_ADD_N}},
    {NO_OP, remove_rounding, .ops = {OP_FLOOR, OP_CEIL, OP_ROUND}},
    {NO_OP, remove_if_same_shape, .ops = {OP_EXPAND, OP_TILE}},
    {NO_OP, remove_zero_pad, .ops = {OP_PAD}},
    {NO_OP, remove_unit_resize, .ops = {OP_RESIZE}},
    {NO_OP, remove_unit_pool, .ops = {OP_MAX_POOL, OP_AVG_POOL}},
    {NO_OP, remove_unit_blocks,
     .ops = {OP_DEPTH_TO_SPACE, OP_SPACE_TO_DEPTH, OP_SPACE_TO_BATCH, OP_BATCH_TO_SPACE}},
    {NO_OP, remove_unit_slope, .ops = {OP_LEAKY_RELU}},
    {NO_OP, remove_unit_cumsum, .ops = {OP_CUMSUM}},
};

const RuleSet simplify_no_op_rules = {.name = "simplify-no-ops", RULES(rules)};
