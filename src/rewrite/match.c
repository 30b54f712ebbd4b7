#include "rewrite/match.h"

#include <math.h>

Node *get_single_user(const Value *value)
{
    return has_single_use(value) && !is_op(value->uses->node, OP_RETURN) ? value->uses->node : NULL;
}

bool has_typed_operands(const Node *node)
{
    for (int i = 0; i < node->in_count; i++)
        if (node->in[i] && !value_is_typed(node->in[i]))
            return false;
    return true;
}

bool has_constant_operands_from(const Node *node, int first)
{
    for (int i = first; i < node->in_count; i++)
        if (node->in[i] && !node->in[i]->constant)
            return false;
    return true;
}

bool is_number(const Value *value, double number)
{
    double actual;
    return value_get_uniform(value, &actual) && actual == number;
}

/* One or two units in the last place. */
static double get_rounding_tolerance(ElemType elem)
{
    switch (elem) {
    case ELEM_BF16:
        return 0x1p-7;
    case ELEM_F16:
        return 0x1p-10;
    case ELEM_F32:
        return 0x1p-22;
    case ELEM_F64:
        return 0x1p-51;
    default:
        return 0;
    }
}

bool is_close_to(const Value *value, double number)
{
    double actual;
    return value_get_uniform(value, &actual) &&
           fabs(actual - number) <= get_rounding_tolerance(value->elem) * fabs(number);
}

bool match_constant_operand(const Node *node, Value **other, Value **constant)
{
    if (!node || node->in_count != 2)
        return false;
    int side = is_constant(node->in[1]) || !has_trait(node, COMMUTES) ? 1 : 0;
    if (!is_constant(node->in[side]))
        return false;
    *constant = node->in[side];
    *other = node->in[1 - side];
    return true;
}

Value *get_other_operand(const Node *node, const Value *known)
{
    if (!node || node->in_count != 2)
        return NULL;
    if (node->in[0] == known)
        return node->in[1];
    return node->in[1] == known ? node->in[0] : NULL;
}

static bool can_fold_within(const Node *node, int *node_budget)
{
    if (--*node_budget < 0 || node->foreign || node->body_count || has_trait(node, RANDOM) ||
        node->quant_mode != QUANT_NONE || is_op(node, OP_DEQUANTIZE))
        return false;
    for (int i = 0; i < node->in_count; i++) {
        const Value *operand = node->in[i];
        if (operand && !operand->constant &&
            !(operand->producer && can_fold_within(operand->producer, node_budget)))
            return false;
    }
    return true;
}

bool will_fold(const Node *node)
{
    int node_budget = 32;
    return can_fold_within(node, &node_budget);
}

static Node *filter_rewritable(Node *node)
{
    if (!node || node->foreign || node->body_count || node->quant_mode != QUANT_NONE)
        return NULL;
    bool may_be_untyped = has_trait(node, UNTYPED);
    return may_be_untyped && !(value_is_typed(node->in[0]) && value_is_typed(node->out[0])) ? NULL
                                                                                            : node;
}

Node *get_rewritable_producer(const Value *value)
{
    return value ? filter_rewritable(value->producer) : NULL;
}

Node *get_rewritable_user(const Value *value)
{
    return filter_rewritable(get_single_user(value));
}

int find_varying_axis(const Value *operand, int rank)
{
    AxisSet varying = axes_from_range(0, get_rank(operand)) & ~shape_get_unit_axes(operand->shape);
    if (axes_count(varying) != 1)
        return varying ? SEVERAL_AXES : NO_AXIS;
    return axes_find_next(varying, 0) + rank - get_rank(operand);
}
