#include "ops/clamp.h"

#include <math.h>

bool match_clip(const Node *node, Clamp *clamp)
{
    if (!node || !(is_op(node, OP_RELU) || is_op(node, OP_CLIP)))
        return false;
    *clamp = (Clamp){node->in[0], is_op(node, OP_RELU) ? 0 : -INFINITY, INFINITY};
    return is_op(node, OP_RELU) || ((!node->in[1] || value_get_uniform(node->in[1], &clamp->low)) &&
                                    (!node->in[2] || value_get_uniform(node->in[2], &clamp->high)));
}

static bool match_min_or_max(const Node *node, Clamp *clamp)
{
    if (!node || !(is_op(node, OP_MIN) || is_op(node, OP_MAX)))
        return false;
    int side = node->in[1]->constant ? 1 : 0;
    *clamp = (Clamp){node->in[1 - side], -INFINITY, INFINITY};
    return shape_is_equal(clamp->x->shape, node->out[0]->shape) &&
           value_get_uniform(node->in[side], is_op(node, OP_MAX) ? &clamp->low : &clamp->high);
}

static bool is_exact_bound(ElemType elem, double bound)
{
    return elem_is_float(elem) || isinf(bound) || fabs(bound) < 0x1p53;
}

bool match_clamp(const Node *node, Clamp *clamp)
{
    return (match_clip(node, clamp) || match_min_or_max(node, clamp)) &&
           clamp->low <= clamp->high && is_exact_bound(clamp->x->elem, clamp->low) &&
           is_exact_bound(clamp->x->elem, clamp->high);
}
