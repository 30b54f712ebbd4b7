/* Fusion of decomposed softmax and log_softmax. */
#include "passes/fuse/fuse.h"
#include "passes/fuse/polynomial.h"

/* Returns whether the result of `reduction` broadcasts against its operand along the reduced
 * axes. */
static bool is_aligned_with_operand(const Node *reduction)
{
    AxisSet axes = reduction->attrs->axes;
    return axes && (reduction->attrs->keep_dims || axes == axes_from_range(0, axes_count(axes)));
}

/* softmax(x) = exp(x) / sum(exp(x)) */
static Value *fuse_softmax(Builder *b, Node *node)
{
    const Node *exp = match_producer(node->in[0], OP_EXP);
    if (!exp || node->in[0]->use_count != 2 || !is_aligned_with_operand(node))
        return NULL;
    return fuse_pattern_multiple(b, &(Variables){{exp->out[0], node->out[0]}},
                                 POLYNOMIAL({1, {1, -1}}), OP_SOFTMAX,
                                 ATTRS(.axes = node->attrs->axes), exp->in[0]);
}

/* Returns the reduction node if `value` is log(sum(exp(x))), as one node or three; otherwise
 * NULL. */
static const Node *match_log_sum_exp(const Value *value, const Value *x)
{
    const Node *fused = match_single_use_producer(value, OP_REDUCE_LOG_SUM_EXP);
    if (fused)
        return fused->in[0] == x ? fused : NULL;
    const Node *log = match_single_use_producer(value, OP_LOG);
    const Node *sum = log ? match_single_use_producer(log->in[0], OP_REDUCE_SUM) : NULL;
    const Node *exp = sum ? match_single_use_producer(sum->in[0], OP_EXP) : NULL;
    return exp && exp->in[0] == x ? sum : NULL;
}

/* log_softmax(x) = x - log(sum(exp(x))) */
static Value *fuse_log_softmax(Builder *b, Node *node)
{
    const Node *sum = match_log_sum_exp(node->in[1], node->in[0]);
    if (!sum || !is_aligned_with_operand(sum) || !elem_is_float(node->in[0]->elem))
        return NULL;
    Value *fused = BUILD_WITH(b, OP_LOG_SOFTMAX, ATTRS(.axes = sum->attrs->axes), node->in[0]);
    return replace_pattern(b, node->out[0], fused, &(Term){1});
}

/* log(softmax(x)) = log_softmax(x) */
static Value *fuse_log_of_softmax(Builder *b, Node *node)
{
    const Node *softmax = match_single_use_producer(node->in[0], OP_SOFTMAX);
    return softmax ? BUILD_WITH(b, OP_LOG_SOFTMAX, softmax->attrs, softmax->in[0]) : NULL;
}

/* softmax(x - max(x)) = softmax(x) */
static Value *remove_max_subtraction(Builder *b, Node *node)
{
    const Node *sub = match_producer(node->in[0], OP_SUB);
    const Node *max = sub ? match_producer(sub->in[1], OP_REDUCE_MAX) : NULL;
    if (!max || max->in[0] != sub->in[0] || max->attrs->axes != node->attrs->axes ||
        !is_aligned_with_operand(max))
        return NULL;
    return build_with_operand(b, node, 0, sub->in[0]);
}

#define SOFTMAX "fuse-softmax", "Recognize softmax"
#define LOG_SOFTMAX "fuse-log-softmax", "Recognize log_softmax"

static const Rule rules[] = {
    {SOFTMAX, fuse_softmax, .ops = {OP_REDUCE_SUM}},
    {SOFTMAX, remove_max_subtraction, .ops = {OP_SOFTMAX, OP_LOG_SOFTMAX}},
    {LOG_SOFTMAX, fuse_log_softmax, .ops = {OP_SUB}},
    {LOG_SOFTMAX, fuse_log_of_softmax, .ops = {OP_LOG}},
};

const RuleSet fuse_softmax_rules = {.name = "fuse-softmaxes", RULES(rules)};
