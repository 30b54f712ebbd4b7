/* The algebra of sums, products and powers. */
#include "passes/simplify/simplify.h"
#include "rewrite/merge_guard.h"

/* c + x = x + c, the canonical operand order */
static Value *move_constant_right(Builder *b, Node *node)
{
    if (node->in_count != 2 || !is_constant(node->in[0]) || is_constant(node->in[1]))
        return NULL;
    return build_copy(b, node, NULL, (Value *const[]){node->in[1], node->in[0]})->out[0];
}

/* An operation and its inverse: add and sub, or mul and div. */
typedef struct Group {
    OpId combine, inverse;
} Group;

/* A group operation on a variable and a constant. At most one of them is inverted. */
typedef struct ConstantOp {
    Value *x, *constant;
    bool x_inverted, constant_inverted;
} ConstantOp;

static bool match_constant_op(const Node *node, Group group, ConstantOp *match)
{
    if (!node || !(is_op(node, group.combine) || is_op(node, group.inverse)))
        return false;
    int side = is_constant(node->in[1]) ? 1 : 0;
    bool inverts = is_op(node, group.inverse);
    *match = (ConstantOp){node->in[1 - side], node->in[side], inverts && side == 0,
                          inverts && side == 1};
    if (is_op(node, OP_DIV) && !elem_is_float(match->x->elem))
        return false;
    return is_constant(match->constant) && !is_constant(match->x);
}

/* Returns whether `merged` may replace the constants of the two operations that end in `node`. */
static bool can_reassociate(Builder *b, const Node *node, const ConstantOp *outer, Value *merged)
{
    if (!elem_is_float(merged->elem))
        return elem_is_integer(merged->elem);
    if (is_op(node, OP_ADD) || is_op(node, OP_SUB))
        return can_merge_shifts(b, merged, outer->constant, node->out[0], EXACT_OPERAND);
    return can_remove_intermediate(b, outer->x->producer) && can_merge_factors(b, merged);
}

/* Returns whether the combination of two constants is no larger than the data that it replaces. */
static bool can_combine_constants(const Builder *b, const Value *one, const Value *other)
{
    if (constant_get_count(one->constant) < constant_get_count(other->constant))
        return can_combine_constants(b, other, one);
    bool fits =
        constant_get_count(other->constant) == 1 || shape_broadcasts_into(other->shape, one->shape);
    return fits && can_change_constant(b, one);
}

/* (x + c) + d = x + (c + d), (c / x) * d = (c * d) / x, and so on */
static Value *merge_constants(Builder *b, Node *node)
{
    bool additive = is_op(node, OP_ADD) || is_op(node, OP_SUB);
    Group group = additive ? (Group){OP_ADD, OP_SUB} : (Group){OP_MUL, OP_DIV};
    ConstantOp outer, inner;
    if (!match_constant_op(node, group, &outer) || !has_single_use(outer.x) ||
        !match_constant_op(get_rewritable_producer(outer.x), group, &inner))
        return NULL;
    if (!can_combine_constants(b, inner.constant, outer.constant))
        return decline(
            b, "the merged constant would be larger than the two constants that it replaces");

    bool first_inverted = inner.constant_inverted != outer.x_inverted;
    bool same_sign = first_inverted == outer.constant_inverted;
    Value *first = inner.constant, *second = outer.constant;
    Value *constant = same_sign        ? BUILD(b, group.combine, first, second)
                      : first_inverted ? BUILD(b, group.inverse, second, first)
                                       : BUILD(b, group.inverse, first, second);
    require_safe_merge(b, can_reassociate(b, node, &outer, constant));
    if (inner.x_inverted != outer.x_inverted)
        return BUILD(b, group.inverse, constant, inner.x);
    return BUILD(b, same_sign && first_inverted ? group.inverse : group.combine, inner.x, constant);
}

/* (x + c) * s + d = x * s + (c * s + d) */
static Value *merge_shifts(Builder *b, Node *node)
{
    Value *product, *sum, *x, *c, *s, *d;
    if (!elem_is_float(node->out[0]->elem) || !match_constant_operand(node, &product, &d) ||
        !match_constant_operand(match_single_use_producer(product, OP_MUL), &sum, &s))
        return NULL;
    const Node *inner = has_single_use(sum) ? get_rewritable_producer(sum) : NULL;
    if (!inner || !(is_op(inner, OP_ADD) || is_op(inner, OP_SUB)) ||
        !match_constant_operand(inner, &x, &c) || !shape_broadcasts_into(c->shape, d->shape) ||
        !shape_broadcasts_into(s->shape, d->shape) || !can_change_constant(b, d) ||
        !filter_same_type(node, x))
        return NULL;
    Value *scaled = BUILD(b, OP_MUL, c, s), *shift = BUILD(b, inner->op->id, d, scaled);
    require_safe_merge(b, can_move_shift(b, c, sum, EXACT_OPERAND) &&
                              can_merge_shifts(b, shift, d, node->out[0], EXACT_OPERAND));
    return BUILD(b, OP_ADD, BUILD(b, OP_MUL, x, s), shift);
}

static Value *match_neg(const Value *value)
{
    const Node *neg = match_producer(value, OP_NEG);
    return neg ? neg->in[0] : NULL;
}

/* x + -y = x - y, and x - -y = x + y */
static Value *absorb_neg_in_sum(Builder *b, Node *node)
{
    Value *left = match_neg(node->in[0]), *right = match_neg(node->in[1]);
    if (right)
        return BUILD(b, is_op(node, OP_ADD) ? OP_SUB : OP_ADD, node->in[0], right);
    return left && is_op(node, OP_ADD) ? BUILD(b, OP_SUB, node->in[1], left) : NULL;
}

/* -x * -y = x * y, and -x * c = x * -c */
static Value *absorb_neg_in_product(Builder *b, Node *node)
{
    if (!elem_is_float(node->out[0]->elem))
        return NULL;
    Value *operands[2] = {match_neg(node->in[0]), match_neg(node->in[1])};
    if (!operands[0] && !operands[1])
        return NULL;
    for (int i = 0; i < 2; i++) {
        if (operands[i])
            continue;
        if (!is_constant(node->in[i]) || !can_change_constant(b, node->in[i]))
            return NULL;
        operands[i] = BUILD(b, OP_NEG, node->in[i]);
    }
    return build_copy(b, node, NULL, operands)->out[0];
}

/* -(x - y) = y - x, and -(x * c) = x * -c */
static Value *absorb_neg_of_result(Builder *b, Node *node)
{
    const Node *difference = match_single_use_producer(node->in[0], OP_SUB);
    if (difference)
        return BUILD(b, OP_SUB, difference->in[1], difference->in[0]);
    Value *x, *constant;
    if (!match_constant_operand(match_single_use_producer(node->in[0], OP_MUL), &x, &constant) ||
        !can_change_constant(b, constant))
        return NULL;
    return BUILD(b, OP_MUL, x, BUILD(b, OP_NEG, constant));
}

/* f(-x) = f(|x|) = f(x) for an even function */
static Value *remove_sign_op(Builder *b, Node *node)
{
    const Node *inner = get_rewritable_producer(node->in[0]);
    if (!inner || !(is_op(inner, OP_NEG) || is_op(inner, OP_ABS)) ||
        (is_op(node, OP_POW) && !is_number(node->in[1], 2)))
        return NULL;
    return build_with_operand(b, node, 0, inner->in[0]);
}

/* x^0.5 = sqrt(x), x^-0.5 = rsqrt(x), and x^-1 = 1 / x = reciprocal(x) */
static Value *specialize_pow(Builder *b, Node *node)
{
    double exponent = -1;
    bool is_power = is_op(node, OP_POW);
    Value *x = node->in[is_power ? 0 : 1];
    if (!elem_is_float(x->elem) ||
        !(is_power ? get_uniform_number(node->in[1], &exponent) : is_number(node->in[0], 1)))
        return NULL;
    OpId op = exponent == 0.5    ? OP_SQRT
              : exponent == -0.5 ? OP_RSQRT
              : exponent == -1   ? OP_RECIPROCAL
                                 : OP_NONE;
    return op != OP_NONE && filter_same_type(node, x) ? BUILD(b, op, x) : NULL;
}

/* x^2 = x * x */
static Value *convert_square_to_mul(Builder *b, Node *node)
{
    Value *x = node->in[0];
    return is_number(node->in[1], 2) && filter_same_type(node, x) ? BUILD(b, OP_MUL, x, x) : NULL;
}

/* x * (1 / y) = x / y */
static Value *convert_reciprocal_to_div(Builder *b, Node *node)
{
    for (int side = 0; side < 2; side++) {
        const Node *reciprocal = match_single_use_producer(node->in[side], OP_RECIPROCAL);
        if (reciprocal && elem_is_float(node->out[0]->elem))
            return BUILD(b, OP_DIV, node->in[1 - side], reciprocal->in[0]);
    }
    return NULL;
}

/* add_n(x, y) = x + y */
static Value *convert_add_n_to_add(Builder *b, Node *node)
{
    return node->in_count == 2 ? BUILD(b, OP_ADD, node->in[0], node->in[1]) : NULL;
}

#define ABSORB_NEG "absorb-neg", "Fold a negation into the adjacent arithmetic"

static const Rule rules[] = {
    {"fuse-arithmetic", "Merge the constants of two sums or two products", merge_constants,
     .ops = {OP_ADD, OP_SUB, OP_MUL, OP_DIV}},
    {"merge-shifts", "Merge the two constant terms of (x + c) * s + d", merge_shifts,
     .ops = {OP_ADD}},
    {ABSORB_NEG, absorb_neg_in_sum, .ops = {OP_ADD, OP_SUB}},
    {ABSORB_NEG, absorb_neg_in_product, .ops = {OP_MUL, OP_DIV}},
    {ABSORB_NEG, absorb_neg_of_result, .ops = {OP_NEG}},
    {"ignore-sign", "Skip neg and abs before an even function", remove_sign_op,
     .ops = {OP_ABS, OP_COS, OP_COSH, OP_POW}},
    {"name-power", "Replace powers of 1/2, -1/2 and -1 by sqrt, rsqrt and reciprocal",
     specialize_pow, .ops = {OP_POW, OP_DIV}},
    {"square-by-multiplying", "Replace x^2 by x * x", convert_square_to_mul, .ops = {OP_POW}},
    {"divide-directly", "Replace x * (1 / y) by x / y", convert_reciprocal_to_div, .ops = {OP_MUL}},
    {"add-pair", "Replace an add_n of two operands by an add", convert_add_n_to_add,
     .ops = {OP_ADD_N}},
    {"move-constant-right", "Put a commutative op's constant second", move_constant_right,
     .traits = COMMUTES},
};

const RuleSet simplify_arithmetic_rules = {.name = "simplify-arithmetic", RULES(rules)};
