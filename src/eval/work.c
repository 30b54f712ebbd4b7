/* A conservative estimate of the cost of a node, which bounds constant folding. */
#include "eval/evaluator.h"

enum {
    WORK_PER_NODE = 256,
    PRODUCTS_PER_ELEMENT = 32, /* The gemm kernel's speed relative to an element. */
    TAPS_PER_ELEMENT = 4,      /* Convolutions are slower, because of im2col. */
};

static double estimate_element_count(const Tensor *tensor)
{
    double count = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        count *= tensor->shape[axis] < 0 ? 1 : (double)tensor->shape[axis];
    return count;
}

static double get_extent(const Tensor *tensor, int axis)
{
    return (double)MAX(tensor->shape[MAX(axis, 0)], 1);
}

/* Returns the number of weights per index of the first unpermuted filter axis. */
static double count_filter_taps(const Node *node, const Tensor *weights)
{
    return estimate_element_count(weights) /
           get_extent(weights, perm_invert(node->attrs->filter).at[0]);
}

/* Returns the additional work of an op that reads an element many times. */
static double estimate_repeated_work(const Node *node, const Tensor *in, const Tensor *out)
{
    const Attrs *attrs = node->attrs;
    double work = 1;
    switch (node->op->id) {
    case OP_MATMUL:
        return estimate_element_count(out) * get_extent(in, in->rank - 1 - attrs->transpose_a) /
               PRODUCTS_PER_ELEMENT;
    case OP_CONV:
        return estimate_element_count(out) * count_filter_taps(node, &in[1]) / TAPS_PER_ELEMENT;
    case OP_CONV_TRANSPOSE:
        return estimate_element_count(in) * count_filter_taps(node, &in[1]) / TAPS_PER_ELEMENT;
    case OP_LSTM:
    case OP_GRU:
    case OP_RNN:
        return get_extent(in, 0) * get_extent(in, 1) *
               (estimate_element_count(&in[1]) + estimate_element_count(&in[2]));
    case OP_NMS:
        return estimate_element_count(&in[1]) * get_extent(in, 1);
    case OP_ROI_ALIGN:
        return estimate_element_count(out) * attrs->size +
               get_extent(out, 0) * estimate_element_count(in) / get_extent(in, 0);
    case OP_LRN:
        return estimate_element_count(in) * attrs->size;
    case OP_ADD_N:
        return estimate_element_count(out) * node->in_count;
    case OP_EINSUM:
        for (int i = 0; i < node->in_count; i++)
            work *= estimate_element_count(&in[i]);
        return work / PRODUCTS_PER_ELEMENT;
    default:
        for (int axis = 0; axis < attrs->window.count; axis++)
            work *= (double)attrs->window.at[axis];
        return has_trait(node, MOVES_DATA) || !attrs->window.count
                   ? 0
                   : work * estimate_element_count(out);
    }
}

double estimate_node_work(const Node *node, const Tensor *in, const Tensor *out)
{
    double work = WORK_PER_NODE + estimate_repeated_work(node, in, out);
    for (int i = 0; i < node->in_count; i++)
        work += estimate_element_count(&in[i]);
    for (int i = 0; i < node->out_count; i++)
        work += estimate_element_count(&out[i]);
    return work;
}

void charge_work(Evaluator *evaluator, double work)
{
    const EvalOptions *options = &evaluator->options;
    evaluator->work += work;
    evaluator->loop_work += evaluator->loop_depth ? work : 0;
    if (options->work_limit > 0 && evaluator->work > options->work_limit)
        fail(evaluator->base.cx, NF_UNSUPPORTED,
             "the evaluation exceeds its work limit of %.3g elements", options->work_limit);
    REQUIRE(evaluator->base.cx,
            options->loop_limit == 0 || evaluator->loop_work <= options->loop_limit,
            "the loop exceeds its work limit of %.3g elements", options->loop_limit);
}
