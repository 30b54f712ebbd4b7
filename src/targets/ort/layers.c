/* Rewrites norms and activations to ONNX Runtime's operators, fused with the additions before them,
 * and fuses activations into convolutions and matmuls. */
#include <float.h>

#include "formats/onnx/import/import.h"
#include "formats/onnx/write/target.h"
#include "formats/onnx/write/writer.h"
#include "rewrite/match.h"
#include "rewrite/merge_guard.h"
#include "targets/ort/ort.h"

static Dim get_last_dim(const Value *x)
{
    return get_dim(x, get_rank(x) - 1);
}

static bool matches_last_dim(const Value *vector, const Value *x)
{
    return get_rank(vector) == 1 && get_rank(x) > 0 &&
           dim_is_equal(get_dim(vector, 0), get_last_dim(x));
}

static bool normalizes_rows(const Node *norm)
{
    const Value *x = norm->in[0];
    if (get_rank(x) < 2 || norm->attrs->axes != AXIS(get_rank(x) - 1) ||
        !dim_is_const(get_last_dim(x)) || get_last_dim(x).offset == 0 ||
        !(norm->attrs->epsilon >= 0))
        return false;
    for (int i = 1; i < norm->in_count; i++)
        if (norm->in[i] && !matches_last_dim(norm->in[i], x))
            return false;
    return true;
}

bool ort_can_lower(const Node *node)
{
    bool is_norm = is_op(node, OP_LAYER_NORM) || is_op(node, OP_RMS_NORM);
    if (!is_norm && !is_op(node, OP_GELU) && !is_op(node, OP_GELU_TANH) && !is_op(node, OP_SWISH))
        return false;
    return node->in[0]->elem == ELEM_F32 && value_is_typed(node->in[0]) &&
           (is_norm ? normalizes_rows(node) : get_rank(node->in[0]) > 0);
}

/* If *x = y + bias has a single use, sets *x to y and returns the bias. Otherwise returns NULL. */
static Value *strip_bias(Value **x)
{
    Value *other, *bias;
    if (!match_constant_operand(match_single_use_producer(*x, OP_ADD), &other, &bias) ||
        !matches_last_dim(bias, other))
        return NULL;
    *x = other;
    return bias;
}

static Value *build_like_result(Builder *b, ProtoWriter *payload, const Node *node,
                                Value *const *operands, int count)
{
    return onnx_build_operator(b, payload, node->out[0]->elem, node->out[0]->shape, operands,
                               count);
}

/* Activations */

static Value *build_activation(Builder *b, const Node *node, Value *x, Value *bias)
{
    ProtoWriter payload = ort_begin_operator(b, is_op(node, OP_SWISH)       ? "QuickGelu"
                                                : is_op(node, OP_GELU_TANH) ? "FastGelu"
                                                : bias                      ? "BiasGelu"
                                                                            : "Gelu");
    if (is_op(node, OP_SWISH))
        onnx_put_float(&payload, "alpha", node->attrs->alpha);
    return build_like_result(b, &payload, node, OPERANDS(x, bias));
}

/* gelu(x + bias) = BiasGelu(x, bias) */
static Value *fuse_bias_gelu(Builder *b, Node *gelu)
{
    Value *x = gelu->in[0], *bias = ort_can_lower(gelu) ? strip_bias(&x) : NULL;
    return bias ? build_activation(b, gelu, x, bias) : NULL;
}

/* The standard's Swish is a function that ONNX Runtime expands. */
static Value *lower_activation(Builder *b, Node *node)
{
    bool is_standard = !is_op(node, OP_SWISH) && !onnx_check_node(get_target(b), node);
    return ort_can_lower(node) && !is_standard ? build_activation(b, node, node->in[0], NULL)
                                               : NULL;
}

/* Norms */

typedef struct ResidualSum {
    Value *x, *skip, *bias;
} ResidualSum;

/* Result 0 is the norm. Result 3 is the sum, if `returns_sum`. */
static Node *build_skip_norm(Builder *b, const Node *norm, ResidualSum sum, float epsilon,
                             bool returns_sum)
{
    bool centers = is_op(norm, OP_LAYER_NORM);
    ProtoWriter payload = ort_begin_operator(b, centers ? "SkipLayerNormalization"
                                                        : "SkipSimplifiedLayerNormalization");
    onnx_put_float(&payload, "epsilon", epsilon);
    Value *scale = norm->in[1] ? norm->in[1]
                               : build_splat(b, sum.x->elem, &(Shape){1, {get_last_dim(sum.x)}}, 1);
    Value *operands[] = {sum.x, sum.skip, scale, centers ? norm->in[2] : sum.bias,
                         centers ? sum.bias : NULL};
    Node *fused =
        onnx_build_results(b, &payload, operands, (int)COUNT_OF(operands), returns_sum ? 4 : 1);
    for (int i = 0; i < fused->out_count; i++) {
        fused->out[i]->is_omitted = i == 1 || i == 2;
        if (!fused->out[i]->is_omitted)
            value_set_type(b->model, fused->out[i], sum.x->elem, sum.x->shape);
    }
    return fused;
}

/* norm(x + bias + skip) = SkipNorm(x, skip, bias), which also returns the sum. */
static Value *fuse_skip_norm(Builder *b, Node *norm)
{
    Value *total = norm->in[0];
    const Node *add = match_producer(total, OP_ADD);
    if (!add || !ort_can_lower(norm) || get_rank(total) > 3 ||
        !shape_is_equal(add->in[0]->shape, add->in[1]->shape))
        return NULL;
    /* The sum's other users will follow the norm, so its parameters may not depend on them. */
    for (int i = 1; i < norm->in_count; i++)
        if (norm->in[i] && norm->in[i]->producer && !has_single_use(total))
            return NULL;
    ResidualSum sum = {add->in[0], add->in[1]};
    sum.bias = strip_bias(&sum.x);
    if (!sum.bias)
        sum.bias = strip_bias(&sum.skip);
    require_safe_merge(b, !sum.bias || can_move_shift(b, sum.bias, NULL, ROUNDED_OPERAND));
    Node *fused = build_skip_norm(b, norm, sum, norm->attrs->epsilon, !has_single_use(total));
    if (!has_single_use(total))
        add_replacement(b, total, fused->out[3]);
    return fused->out[0];
}

static bool lacks_operator(Builder *b, const Node *norm)
{
    return ort_can_lower(norm) && onnx_check_node(get_target(b), norm);
}

static Value *fuse_needed_skip_norm(Builder *b, Node *norm)
{
    return lacks_operator(b, norm) ? fuse_skip_norm(b, norm) : NULL;
}

/* norm(x, epsilon) = norm(x + x, 4 * epsilon), exactly. ONNX Runtime's norms without a skip operand
 * are registered in the standard domain, so the standard's checker rejects them. */
static Value *lower_norm(Builder *b, Node *norm)
{
    if (!lacks_operator(b, norm))
        return NULL;
    Value *x = norm->in[0];
    bool flattens = get_rank(x) > 3;
    Value *rows = flattens ? BUILD_WITH(b, OP_FLATTEN, ATTRS(.axis = get_rank(x) - 1), x) : x;
    Value *result =
        build_skip_norm(b, norm, (ResidualSum){rows, rows}, 4 * norm->attrs->epsilon, false)
            ->out[0];
    return flattens ? BUILD(b, OP_RESHAPE, result, onnx_build_shape(b, x)) : result;
}

/* Fused activations */

/* Excludes layers behind a dequantize, where ONNX Runtime matches only the unfused operator. */
static const Node *match_float_layer(const Node *activation, OpId op)
{
    const Node *layer = match_single_use_producer(activation->in[0], op);
    return layer && layer->out[0]->elem == ELEM_F32 &&
                   !match_producer(layer->in[0], OP_DEQUANTIZE) &&
                   !match_producer(layer->in[1], OP_DEQUANTIZE)
               ? layer
               : NULL;
}

static ProtoWriter begin_fused_operator(Builder *b, const char *name, const Node *activation)
{
    ProtoWriter payload = ort_begin_operator(b, name);
    onnx_put_string(&payload, "activation",
                    onnx_operators[onnx_op_mappings[activation->op->id].id].name);
    return payload;
}

static bool read_bound(const Value *bound, float default_value, float *number)
{
    *number = is_constant(bound) ? (float)constant_get_float(bound->constant, 0) : default_value;
    return !bound || bound->constant;
}

static Value *fuse_conv(Builder *b, Node *activation)
{
    const Node *conv = match_float_layer(activation, OP_CONV);
    float parameters[] = {activation->attrs->alpha, activation->attrs->beta};
    bool clips = is_op(activation, OP_CLIP);
    if (!conv || (clips && !(read_bound(activation->in[1], -FLT_MAX, &parameters[0]) &&
                             read_bound(activation->in[2], FLT_MAX, &parameters[1]))))
        return NULL;
    ProtoWriter payload = begin_fused_operator(b, "FusedConv", activation);
    int count = clips || is_op(activation, OP_HARD_SIGMOID) ? 2 : is_op(activation, OP_LEAKY_RELU);
    if (count)
        onnx_put_floats(&payload, "activation_params", parameters, count);
    onnx_put_window(&payload, conv);
    return build_like_result(b, &payload, activation, conv->in, conv->in_count);
}

static Value *fuse_gemm(Builder *b, Node *activation)
{
    const Node *gemm = match_float_layer(activation, OP_MATMUL);
    if (!gemm || onnx_select_operator(get_target(b)->opset, gemm) != ONNX_Gemm)
        return NULL;
    ProtoWriter payload = begin_fused_operator(b, "FusedGemm", activation);
    if (activation->op->attrs & ATTR_BIT(ALPHA))
        onnx_put_float(&payload, "activation_alpha", activation->attrs->alpha);
    if (activation->op->attrs & ATTR_BIT(BETA))
        onnx_put_float(&payload, "activation_beta", activation->attrs->beta);
    onnx_put_int(&payload, "transA", gemm->attrs->transpose_a);
    onnx_put_int(&payload, "transB", gemm->attrs->transpose_b);
    return build_like_result(b, &payload, activation, gemm->in, gemm->in_count);
}

#define NORMS                      \
    {                              \
        OP_LAYER_NORM, OP_RMS_NORM \
    }
#define ACTIVATIONS OP_RELU, OP_LEAKY_RELU, OP_HARD_SIGMOID, OP_SIGMOID, OP_TANH

static const Rule fusions[] = {
    {"ort-bias-gelu",
     "Fuses a bias into the GELU after it",
     fuse_bias_gelu,
     {OP_GELU, OP_GELU_TANH}},
    {"ort-skip-norm", "Fuses a residual sum into a norm that the opset lacks",
     fuse_needed_skip_norm, NORMS},
    {"ort-skip-every-norm", "Fuses a residual sum into any norm; for GPUs", fuse_skip_norm, NORMS,
     .flags = OFF_BY_DEFAULT},
    {"ort-fused-conv", "Fuses an activation into a convolution", fuse_conv, {ACTIVATIONS, OP_CLIP}},
    {"ort-fused-gemm", "Fuses an activation into a Gemm", fuse_gemm, {ACTIVATIONS}},
};

static const Rule lowerings[] = {
    {"ort-activation",
     "GELU and swish become ONNX Runtime's operators",
     lower_activation,
     {OP_GELU, OP_GELU_TANH, OP_SWISH},
     .flags = KEEPS_QUANTIZED},
    {"ort-norm", "A norm that the opset lacks becomes ONNX Runtime's", lower_norm, NORMS,
     .flags = KEEPS_QUANTIZED},
};

static const RuleSet fusion_rules = {"ort-layers", RULE_OPTIMIZE, RULES(fusions)};
static const RuleSet lowering_rules = {"ort-lowering", RULE_LOWER, RULES(lowerings)};

static const RuleSet *const parts[] = {&fusion_rules, &lowering_rules, NULL};

const Pass ort_layers_pass = {"rules", .rules = &(const RuleSet){.parts = parts}};
