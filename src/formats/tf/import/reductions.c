/* Converters for reductions, normalizations and matrix multiplications. */
#include "formats/tf/import/import.h"
#include "ops/window.h"

static int get_last_axis(Builder *b, const Value *x)
{
    return axis_resolve(b->cx, -1, get_rank(x));
}

static Value *convert_reduction(Conversion *c)
{
    Attrs attrs = {.axes = require_axes(c->b, c->in[1], get_rank(c->in[0])),
                   .keep_dims = tf_get_bool(c->node, "keep_dims", false)};
    return BUILD_WITH(c->b, c->op, &attrs, c->in[0]);
}

static Value *convert_arg_extreme(Conversion *c)
{
    Attrs attrs = {.axis = require_axis(c->b, c->in[1], get_rank(c->in[0])),
                   .elem = tf_get_type(c->node, "output_type", ELEM_I64)};
    return BUILD_WITH(c->b, c->op, &attrs, c->in[0]);
}

static Value *convert_cumsum(Conversion *c)
{
    Attrs attrs = {.axis = require_axis(c->b, c->in[1], get_rank(c->in[0])),
                   .reverse = tf_get_bool(c->node, "reverse", false),
                   .exclusive = tf_get_bool(c->node, "exclusive", false)};
    return BUILD_WITH(c->b, OP_CUMSUM, &attrs, c->in[0]);
}

static Value *convert_top_k(Conversion *c)
{
    Builder *b = c->b;
    Value *k = c->in[1] ? c->in[1] : build_int(b, ELEM_I64, tf_get_int(c->node, "k", 0));
    Attrs attrs = {.axis = get_last_axis(b, c->in[0]),
                   .elem = tf_get_type(c->node, "index_type", ELEM_I32)};
    return use_node_results(
        c, BUILD_WITH(b, OP_TOP_K, &attrs, c->in[0], build_index_vector(b, k))->producer);
}

/* sum(x^2) / 2 */
static Value *convert_l2_loss(Conversion *c)
{
    Value *sum = BUILD_WITH(c->b, OP_REDUCE_SUM_SQUARE,
                            ATTRS(.axes = axes_from_range(0, get_rank(c->in[0]))), c->in[0]);
    return build_with_scalar(c->b, OP_MUL, sum, 0.5);
}

static Value *convert_softmax(Conversion *c)
{
    return BUILD_WITH(c->b, c->op, ATTRS(.axes = AXIS(get_last_axis(c->b, c->in[0]))), c->in[0]);
}

static Value *convert_lrn(Conversion *c)
{
    Attrs attrs = {
        .layout = CHANNELS_LAST,
        .size = 2 * tf_check_size(c->b, tf_get_int(c->node, "depth_radius", 5), "depth_radius") + 1,
        .alpha = tf_get_float(c->node, "alpha", 1),
        .beta = tf_get_float(c->node, "beta", 0.5F),
        .gamma = tf_get_float(c->node, "bias", 1)};
    return BUILD_WITH(c->b, OP_LRN, &attrs, c->in[0]);
}

/* In training mode the statistics are computed from the batch, over all axes except the channel
 * axis. */
static Value *convert_batch_norm(Conversion *c)
{
    Builder *b = c->b;
    for (int i = 1; i < c->node->out_count; i++)
        if (c->node->out[i]->uses)
            fail(b->cx, NF_UNSUPPORTED,
                 "result %d, a batch statistic, is used; only `y` is supported", i + 1);
    Value *scale = c->in[1], *bias = c->in[2];
    Value *x = build_cast(b, c->in[0], scale->elem);
    int rank = get_rank(x);
    require_operand_rank(b, x, "an input", 2, MAX_RANK);
    int axis = get_channel_axis(tf_get_layout(c->node), rank);
    Attrs attrs = {.axis = axis,
                   .axes = axes_from_range(0, rank) & ~AXIS(axis),
                   .epsilon = tf_get_float(c->node, "epsilon", 1e-4F)};
    if (tf_get_bool(c->node, "is_training", true)) {
        scale = build_along_axis(b, scale, axis, rank);
        x = BUILD_WITH(b, OP_LAYER_NORM, &attrs, x, scale, build_along_axis(b, bias, axis, rank));
    } else {
        x = BUILD_WITH(b, OP_BATCH_NORM, &attrs, x, scale, bias, tf_get_operand(c->node, 3),
                       tf_get_operand(c->node, 4));
    }
    return build_cast(b, x, c->in[0]->elem);
}

/* The operands are (x, mean, variance, bias, scale). */
static Value *convert_global_batch_norm(Conversion *c)
{
    Value *scale = c->in[4], *x = c->in[0];
    if (!tf_get_bool(c->node, "scale_after_normalization", true))
        scale = tf_fill_like(c->b, scale, 1);
    Attrs attrs = {.axis = get_last_axis(c->b, x),
                   .epsilon = tf_get_float(c->node, "variance_epsilon", 0)};
    return BUILD_WITH(c->b, OP_BATCH_NORM, &attrs, x, scale, c->in[3], c->in[1], c->in[2]);
}

static Value *convert_matmul(Conversion *c)
{
    Builder *b = c->b;
    bool is_batched = !tf_node_is(c->node, "MatMul");
    Value *left = c->in[0], *right = c->in[1];
    require_operand_rank(b, left, "a left operand", 2, MAX_RANK);
    require_operand_rank(b, right, "a right operand", 2, MAX_RANK);
    ElemType elem = tf_get_type(c->node, "Tout", left->elem);
    Attrs attrs = {.transpose_a = tf_get_bool(c->node, is_batched ? "adj_x" : "transpose_a", false),
                   .transpose_b =
                       tf_get_bool(c->node, is_batched ? "adj_y" : "transpose_b", false)};
    left = build_cast(b, left, elem);
    return BUILD_WITH(b, OP_MATMUL, &attrs, left, build_cast(b, right, elem));
}

static Value *convert_einsum(Conversion *c)
{
    return build_op(c->b, OP_EINSUM, ATTRS(.equation = tf_get_string(c->node, "equation")), c->in,
                    c->node->in_count);
}

#define BATCH_NORM_RESULTS "y batch_mean batch_variance reserve_space_1 reserve_space_2"

static const Rule rules[] = {
    IMPORT("All", "all", 2, convert_reduction, 0, OP_REDUCE_ALL),
    IMPORT("Any", "any", 2, convert_reduction, 0, OP_REDUCE_ANY),
    IMPORT("EuclideanNorm", "euclidean-norm", 2, convert_reduction, 0, OP_REDUCE_L2),
    IMPORT("Max", "max", 2, convert_reduction, 0, OP_REDUCE_MAX),
    IMPORT("Mean", "mean", 2, convert_reduction, 0, OP_REDUCE_MEAN),
    IMPORT("Min", "min", 2, convert_reduction, 0, OP_REDUCE_MIN),
    IMPORT("Prod", "prod", 2, convert_reduction, 0, OP_REDUCE_PROD),
    IMPORT("Sum", "sum", 2, convert_reduction, 0, OP_REDUCE_SUM),
    IMPORT("ArgMax", "arg-max", 2, convert_arg_extreme, 0, OP_ARG_MAX),
    IMPORT("ArgMin", "arg-min", 2, convert_arg_extreme, 0, OP_ARG_MIN),
    IMPORT("Cumsum", "cumsum", 2, convert_cumsum, 0),
    IMPORT("L2Loss", "l2-loss", 1, convert_l2_loss, 0),
    IMPORT("TopK", "top-k", 1, convert_top_k, 0, .results = "values indices"),
    IMPORT("TopKV2", "top-k", 1, convert_top_k, 0, .results = "values indices"),

    IMPORT("BatchNormWithGlobalNormalization", "batch-norm", 5, convert_global_batch_norm, 0),
    IMPORT("FusedBatchNorm", "batch-norm", 3, convert_batch_norm, 0, .results = BATCH_NORM_RESULTS),
    IMPORT("FusedBatchNormV2", "batch-norm", 3, convert_batch_norm, 0,
           .results = BATCH_NORM_RESULTS),
    IMPORT("FusedBatchNormV3", "batch-norm", 3, convert_batch_norm, 0,
           .results = BATCH_NORM_RESULTS " reserve_space_3"),
    IMPORT("LogSoftmax", "log-softmax", 1, convert_softmax, 0, OP_LOG_SOFTMAX),
    IMPORT("LRN", "lrn", 1, convert_lrn, 0),
    IMPORT("Softmax", "softmax", 1, convert_softmax, 0, OP_SOFTMAX),

    IMPORT("BatchMatMul", "batch-matmul", 2, convert_matmul, 0),
    IMPORT("BatchMatMulV2", "batch-matmul", 2, convert_matmul, 0),
    IMPORT("BatchMatMulV3", "batch-matmul", 2, convert_matmul, 0),
    IMPORT("Einsum", "einsum", 1, convert_einsum, 0),
    IMPORT("MatMul", "matmul", 2, convert_matmul, 0),
};

const RuleSet tf_reduction_rules = {"canon-tf-reductions", RULE_CANONICALIZE, RULES(rules)};
