/* The algebra of comparisons, bool operations and select. */
#include "passes/simplify/simplify.h"

static Value *match_not(const Value *value)
{
    const Node *inversion = match_producer(value, OP_NOT);
    return inversion ? inversion->in[0] : NULL;
}

/* A NaN makes both x < y and x >= y false, so ordered comparisons are complementary only for
 * integers. */
static const struct {
    OpId one, other;
    bool holds_for_floats;
} opposites[] = {
    {OP_EQUAL, OP_NOT_EQUAL, true},
    {OP_LESS, OP_GREATER_EQUAL, false},
    {OP_GREATER, OP_LESS_EQUAL, false},
};

/* not(x < y) = x >= y */
static Value *invert_comparison(Builder *b, Node *node)
{
    const Node *comparison = get_rewritable_producer(node->in[0]);
    if (!comparison || !has_single_use(node->in[0]))
        return NULL;
    for (size_t i = 0; i < COUNT_OF(opposites); i++) {
        OpId one = opposites[i].one, other = opposites[i].other;
        if (!is_op(comparison, one) && !is_op(comparison, other))
            continue;
        if (elem_is_float(comparison->in[0]->elem) && !opposites[i].holds_for_floats)
            return decline(b, "the inverted comparison gives a different result for a NaN operand");
        return build_op(b, is_op(comparison, one) ? other : one, NULL, comparison->in, 2);
    }
    return NULL;
}

/* (p == true) = p, and (p == false) = not(p); also with p cast to a number */
static Value *remove_bool_comparison(Builder *b, Node *node)
{
    Value *x, *constant;
    double number;
    if (!match_constant_operand(node, &x, &constant))
        return NULL;
    const Node *cast = match_producer(x, OP_CAST);
    Value *p = cast && x->elem != ELEM_BOOL ? cast->in[0] : x;
    if (!filter_same_type(node, p) || !get_uniform_number(constant, &number) ||
        (number != 0 && number != 1))
        return NULL;
    return is_op(node, OP_EQUAL) == (number == 1) ? p : BUILD(b, OP_NOT, p);
}

/* and(not p, not q) = not(or(p, q)), and its dual */
static Value *apply_de_morgan(Builder *b, Node *node)
{
    Value *p = match_not(node->in[0]), *q = match_not(node->in[1]);
    if (!p || !q || !has_single_use(node->in[0]) || !has_single_use(node->in[1]))
        return NULL;
    return BUILD(b, OP_NOT, BUILD(b, is_op(node, OP_AND) ? OP_OR : OP_AND, p, q));
}

/* and(p, false) = false, or(p, true) = true, and n * 0 = 0 for integers */
static Value *fold_absorbing_operand(Builder *b, Node *node)
{
    Value *x, *constant;
    if (elem_is_float(node->out[0]->elem) || !match_constant_operand(node, &x, &constant) ||
        !is_number(constant, is_op(node, OP_OR) ? 1 : 0))
        return NULL;
    return broadcast_to_result(b, node, constant);
}

/* select(true, x, y) = select(p, x, x) = x */
static Value *remove_select(Builder *b, Node *node)
{
    double condition = 1;
    if (node->in[1] != node->in[2] && !get_uniform_number(node->in[0], &condition))
        return NULL;
    return broadcast_to_result(b, node, node->in[condition != 0 ? 1 : 2]);
}

/* select(not p, x, y) = select(p, y, x) */
static Value *swap_branches(Builder *b, Node *node)
{
    Value *p = match_not(node->in[0]);
    return p ? BUILD(b, OP_SELECT, p, node->in[2], node->in[1]) : NULL;
}

/* select(p, select(p, x, y), z) = select(p, x, z), and the same on the other side */
static Value *skip_repeated_select(Builder *b, Node *node)
{
    for (int side = 1; side <= 2; side++) {
        const Node *inner = match_producer(node->in[side], OP_SELECT);
        if (inner && inner->in[0] == node->in[0])
            return filter_same_type(node, build_with_operand(b, node, side, inner->in[side]));
    }
    return NULL;
}

/* select(p, 1, 0) = cast(p); for bools select(p, q, false) = and(p, q), select(p, true, q) = or */
static Value *convert_select_to_logic(Builder *b, Node *node)
{
    Value *p = node->in[0], *if_true = node->in[1], *if_false = node->in[2];
    if (is_number(if_true, 1) && is_number(if_false, 0))
        return filter_same_type(node, build_cast(b, p, if_true->elem));
    if (if_true->elem != ELEM_BOOL)
        return NULL;
    if (is_number(if_false, 0))
        return filter_same_type(node, BUILD(b, OP_AND, p, if_true));
    return is_number(if_true, 1) ? filter_same_type(node, BUILD(b, OP_OR, p, if_false)) : NULL;
}

/* Returns whether `value` is a constant with one element. */
static bool is_scalar_constant(const Value *value)
{
    return is_constant(value) && constant_get_count(value->constant) == 1;
}

/* Matches select(p, c, d) with scalar constants, or cast(p). Stores p, c and d in `choice`. */
static bool match_scalar_select(Builder *b, Value *value, Value *choice[3])
{
    const Node *select = match_single_use_producer(value, OP_SELECT);
    const Node *cast = match_single_use_producer(value, OP_CAST);
    if (select && is_scalar_constant(select->in[1]) && is_scalar_constant(select->in[2])) {
        for (int i = 0; i < 3; i++)
            choice[i] = select->in[i];
        return true;
    }
    if (!cast || cast->in[0]->elem != ELEM_BOOL || !elem_is_computable(value->elem))
        return false;
    choice[0] = cast->in[0];
    choice[1] = build_scalar(b, value->elem, 1);
    choice[2] = build_scalar(b, value->elem, 0);
    return true;
}

/* f(select(p, c, d)) = select(p, f(c), f(d)). Attention masks have this form. */
static Value *fold_op_into_select(Builder *b, Node *node)
{
    int variable = -1;
    for (int i = 0; i < node->in_count; i++) {
        if (!node->in[i] || is_scalar_constant(node->in[i]))
            continue;
        if (variable >= 0)
            return NULL;
        variable = i;
    }
    /* An integer division might trap on a constant that is never selected. */
    bool may_trap = !elem_is_float(node->out[0]->elem) && variable > 0 &&
                    !has_trait(node, COMMUTES) && !has_trait(node, PREDICATE) &&
                    !is_op(node, OP_SUB);
    Value *choice[3];
    if (variable < 0 || may_trap || !elem_is_computable(node->out[0]->elem) ||
        !match_scalar_select(b, node->in[variable], choice))
        return NULL;
    Value *if_true = build_with_operand(b, node, variable, choice[1]);
    Value *if_false = build_with_operand(b, node, variable, choice[2]);
    return BUILD(b, OP_SELECT, choice[0], if_true, if_false);
}

#define LOGIC "reduce-logic", "Simplify comparisons and bool operations"
#define SELECT "reduce-select", "Remove or simplify a select"

static const Rule rules[] = {
    {LOGIC, invert_comparison, .ops = {OP_NOT}},
    {LOGIC, remove_bool_comparison, .ops = {OP_EQUAL, OP_NOT_EQUAL, OP_XOR}},
    {LOGIC, apply_de_morgan, .ops = {OP_AND, OP_OR}},
    {LOGIC, fold_absorbing_operand, .ops = {OP_AND, OP_OR, OP_BIT_AND, OP_MUL}},
    {SELECT, remove_select, .ops = {OP_SELECT}},
    {SELECT, swap_branches, .ops = {OP_SELECT}},
    {SELECT, skip_repeated_select, .ops = {OP_SELECT}},
    {SELECT, convert_select_to_logic, .ops = {OP_SELECT}},
    {"compute-both-outcomes", "Fold an element-wise op into the two constants of a select",
     fold_op_into_select, .traits = ELEMENTWISE},
};

const RuleSet simplify_logic_rules = {.name = "simplify-logic", RULES(rules)};
