#include "rewrite/error_gain.h"

#include <math.h>

#include "ir/constant_estimate.h"
#include "rewrite/match.h"

enum { MAX_VISITED_USES = 24 };

typedef struct Search {
    int remaining_visits;
    bool found_discontinuity;
} Search;

static bool is_discontinuous(const Node *node)
{
    switch (node->op->id) {
    case OP_SIGN:
    case OP_FLOOR:
    case OP_CEIL:
    case OP_ROUND:
    case OP_FLOOR_DIV:
    case OP_MOD:
    case OP_REM:
        return true;
    case OP_CAST:
        return !elem_is_float(node->attrs->elem);
    default:
        return has_trait(node, PREDICATE);
    }
}

/* Returns whether the derivative of the node with respect to the used operand is unbounded. */
static bool is_singular_use(const Use *use)
{
    const Node *node = use->node;
    double exponent;
    switch (node->op->id) {
    case OP_LOG:
    case OP_LOG1P:
    case OP_SQRT:
    case OP_RSQRT:
    case OP_RECIPROCAL:
    case OP_ASIN:
    case OP_ACOS:
    case OP_ACOSH:
    case OP_ATANH:
        return true;
    case OP_DIV:
        return use->index == 1;
    case OP_POW:
        return use->index == 0 && !(value_get_uniform(node->in[1], &exponent) && exponent >= 1);
    default:
        return is_discontinuous(node);
    }
}

static bool is_linear_layer(const Node *node)
{
    return is_op(node, OP_MATMUL) || is_op(node, OP_CONV) || is_op(node, OP_CONV_TRANSPOSE);
}

static bool is_float_constant(const Value *value)
{
    return is_constant(value) && elem_get_epsilon(value->elem) > 0;
}

static double estimate_batch_norm_gain(const Node *node)
{
    if (!is_float_constant(node->in[1]) || !is_float_constant(node->in[4]))
        return 1;
    double gain = 0;
    for (int64_t i = 0; i < constant_get_count(node->in[1]->constant); i++) {
        double variance = constant_get_float(node->in[4]->constant, i) + node->attrs->epsilon;
        gain = fmax(gain, fabs(constant_get_float(node->in[1]->constant, i)) / sqrt(variance));
    }
    return gain;
}

/* Returns the largest constant factor that the node applies to the used operand, infinity at a
 * singularity, and else 1. */
static double estimate_use_gain(const Use *use)
{
    const Node *node = use->node;
    if (is_singular_use(use))
        return INFINITY;
    if (is_op(node, OP_BATCH_NORM))
        return estimate_batch_norm_gain(node);
    bool multiplies = is_op(node, OP_MUL) || is_op(node, OP_DIV) || is_linear_layer(node);
    if (!multiplies || use->index > 1 || !is_float_constant(node->in[1 - use->index]))
        return 1;
    Constant *factor = node->in[1 - use->index]->constant;
    return is_op(node, OP_DIV) ? 1 / constant_estimate_abs_min(factor)
                               : constant_estimate_abs_max(factor);
}

/* A layer's result is rounded in the source too, so the search ends with the layer's weights. */
static double search_users(const Value *value, Search *search)
{
    double max_gain = 1;
    FOR_USES (use, value) {
        const Node *node = use->node;
        if (--search->remaining_visits < 0)
            break;
        search->found_discontinuity |= is_discontinuous(node);
        double gain = estimate_use_gain(use);
        if (has_trait(node, ELEMENTWISE) || has_trait(node, MOVES_DATA) ||
            is_op(node, OP_BATCH_NORM))
            for (int i = 0; i < node->out_count; i++)
                max_gain = fmax(max_gain, gain * search_users(node->out[i], search));
        max_gain = fmax(max_gain, gain);
    }
    return max_gain;
}

double estimate_error_gain(const Value *value)
{
    return search_users(value, &(Search){MAX_VISITED_USES});
}

bool reaches_discontinuity(const Value *value)
{
    Search search = {MAX_VISITED_USES};
    search_users(value, &search);
    return search.found_discontinuity;
}
