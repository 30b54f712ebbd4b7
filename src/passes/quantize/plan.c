/* Convolutions and matmuls gain the most from quantization. Other nodes are quantized only where 8
 * bits are accurate enough. */
#include "passes/quantize/plan.h"

#include <math.h>

#include "kernels/statistics.h"
#include "ops/clamp.h"
#include "ops/quantized.h"
#include "passes/quantize/weights.h"
#include "rewrite/match.h"

/* An added constant of at least this magnitude is a mask that represents infinity. */
#define MIN_MASK_MAGNITUDE 1e4F

/* A concat operand keeps too few levels if the result's range is this many times wider. */
#define MAX_CONCAT_RANGE_RATIO 8

/* The rounding error is 1% for values whose root mean square is this many steps. */
#define MIN_RMS_STEPS 29

typedef struct OpQuantTraits {
    QuantPolicy policy;
    TensorQuantParams fixed;
    Range active_range; /* The op saturates outside it, to within half a step. {0, 0} if never. */
} OpQuantTraits;

static const OpQuantTraits op_traits[OP_COUNT] = {
    [OP_CONV] = {POLICY_RESCALE},
    [OP_CONV_TRANSPOSE] = {POLICY_RESCALE},
    [OP_MATMUL] = {POLICY_RESCALE},
    [OP_ADD] = {POLICY_RESCALE},
    [OP_SUB] = {POLICY_RESCALE},
    [OP_MUL] = {POLICY_RESCALE},
    [OP_ABS] = {POLICY_RESCALE},
    [OP_LEAKY_RELU] = {POLICY_RESCALE},
    [OP_PRELU] = {POLICY_RESCALE},
    [OP_ELU] = {POLICY_RESCALE, .active_range = {-6.5F, INFINITY}},
    [OP_GELU] = {POLICY_RESCALE, .active_range = {-3.5F, INFINITY}},
    [OP_GELU_TANH] = {POLICY_RESCALE, .active_range = {-3.5F, INFINITY}},
    [OP_HARD_SWISH] = {POLICY_RESCALE, .active_range = {-3, INFINITY}},
    [OP_SIGMOID] = {POLICY_RESCALE, {1.0F / 256, -128}, {-6.5F, 6.5F}},
    [OP_TANH] = {POLICY_RESCALE, {1.0F / 128, 0}, {-3.25F, 3.25F}},
    [OP_SOFTMAX] = {POLICY_RESCALE, {1.0F / 256, -128}},
    [OP_LOG_SOFTMAX] = {POLICY_RESCALE, {1.0F / 16, 127}},
    [OP_L2_NORMALIZE] = {POLICY_RESCALE, {1.0F / 128, 0}},
    [OP_REDUCE_MEAN] = {POLICY_RESCALE},
    [OP_REDUCE_SUM] = {POLICY_RESCALE},
    [OP_AVG_POOL] = {POLICY_RESCALE},
    [OP_RESIZE] = {POLICY_RESCALE},
    [OP_MAX_POOL] = {POLICY_SELECT},
    [OP_REDUCE_MAX] = {POLICY_SELECT},
    [OP_REDUCE_MIN] = {POLICY_SELECT},
    [OP_MAX] = {POLICY_SELECT},
    [OP_MIN] = {POLICY_SELECT},
    [OP_RELU] = {POLICY_SELECT},
    [OP_CLIP] = {POLICY_SELECT},
    [OP_PAD] = {POLICY_SELECT},
    [OP_SPACE_TO_BATCH] = {POLICY_SELECT},
};

bool is_data_operand(const Node *node, int index)
{
    KernelRole role = get_kernel_role(node, index);
    return node->in[index] && node->in[index]->elem == ELEM_F32 &&
           (role == ROLE_DATA || role == ROLE_WEIGHTS || is_op(node, OP_PAD));
}

bool has_single_data_operand(const Node *node)
{
    int count = 0;
    for (int i = 0; i < node->in_count; i++)
        count += is_data_operand(node, i);
    return count == 1;
}

bool get_fixed_params(const Node *node, TensorQuantParams *params)
{
    if (op_traits[node->op->id].fixed.scale > 0)
        *params = op_traits[node->op->id].fixed;
    return op_traits[node->op->id].fixed.scale > 0;
}

TensorQuantParams get_int8_params(Range range)
{
    /* Kernels limit the ratios of scales, so an all-zero tensor gets a typical scale. */
    float width = range.high - range.low;
    float scale = width > 0 ? MAX(width / 255, 0x1p-40F) : 0x1p-8F;
    return (TensorQuantParams){scale, (int)lrintf(-range.low / scale) - 128};
}

TensorQuantParams get_int16_params(Range range)
{
    float abs_max = MAX(range.high, -range.low);
    return (TensorQuantParams){abs_max > 0 ? MAX(abs_max / INT16_MAX, 0x1p-40F) : 0x1p-15F, 0};
}

typedef struct Planner {
    Builder *b;
    const Calibration *calibration;
    QuantizationPlan plan;
} Planner;

static ValuePlan *get_value_plan(const Planner *planner, const Value *value)
{
    return &planner->plan.values[value->id];
}

static bool is_range_finite(Range range)
{
    return isfinite(range.high - range.low);
}

/* Returns whether a zero in operand `index` can make the result infinite. */
static bool is_singular(const Node *node, int index)
{
    switch (node->op->id) {
    case OP_LOG:
    case OP_RSQRT:
    case OP_RECIPROCAL:
    case OP_POW:
        return true;
    case OP_DIV:
    case OP_FLOOR_DIV:
        return index == 1;
    default:
        return false;
    }
}

static bool is_square(const Node *node)
{
    return is_op(node, OP_SQUARED_DIFFERENCE) ||
           (is_op(node, OP_MUL) && node->in[0] == node->in[1]) ||
           (is_op(node, OP_POW) && is_number(node->in[1], 2));
}

static bool is_mask_constant(const Value *constant)
{
    Constant *floats = get_f32_constant(constant);
    return floats &&
           !(find_abs_max(constant_load(floats), constant_get_count(floats)) < MIN_MASK_MAGNITUDE);
}

/* Returns whether the result of `node` has the magnitude of its largest operand. */
static bool is_additive(const Node *node)
{
    return is_op(node, OP_ADD) || is_op(node, OP_SUB) || is_op(node, OP_SELECT) ||
           is_op(node, OP_MIN) || is_op(node, OP_MAX) || is_op(node, OP_CONCAT);
}

/* A summary of the float operands of a node. */
typedef struct OperandKinds {
    bool has_auxiliary, has_unbounded, has_activation; /* Among the non-constant operands. */
    bool has_mask;                                     /* A mask constant is added. */
    bool has_pole; /* The result diverges like 1/x as a non-constant operand approaches zero. */
} OperandKinds;

static OperandKinds summarize_operands(const Planner *planner, const Node *node)
{
    OperandKinds kinds = {0};
    for (int i = 0; i < node->in_count; i++) {
        const Value *operand = node->in[i];
        if (!operand || !elem_is_float(operand->elem))
            continue;
        if (operand->constant || get_f32_constant(operand)) {
            kinds.has_mask |= is_additive(node) && is_mask_constant(operand);
            continue;
        }
        ValueKind kind = get_value_plan(planner, operand)->kind;
        kinds.has_auxiliary |= kind == VALUE_AUXILIARY;
        kinds.has_unbounded |= kind == VALUE_UNBOUNDED;
        kinds.has_activation |= kind == VALUE_ACTIVATION;
        kinds.has_pole |= is_singular(node, i) && !is_square(node) && !is_op(node, OP_LOG);
    }
    return kinds;
}

/* Returns whether calibration bounds the result of `node`, which depends on an activation or an
 * unbounded value. */
static bool has_bounded_result(const Node *node, OperandKinds kinds)
{
    if (is_additive(node))
        return !kinds.has_mask && !kinds.has_auxiliary && !kinds.has_unbounded;
    if (op_traits[node->op->id].fixed.scale > 0 || !has_trait(node, ELEMENTWISE | MOVES_DATA))
        return true;
    return kinds.has_activation && !(kinds.has_pole && has_single_data_operand(node));
}

static ValueKind classify_result(const Planner *planner, const Node *node)
{
    Weights table;
    if (is_op(node, OP_DEQUANTIZE) || (is_op(node, OP_GATHER) && find_weights(node, 0, &table)))
        return VALUE_ACTIVATION;
    /* Pixels and audio samples have at most 16 bits; masks and indices are wider, or bool. */
    if (is_op(node, OP_CAST) && elem_is_integer(node->in[0]->elem))
        return elem_info[node->in[0]->elem].bits <= 16 ? VALUE_ACTIVATION : VALUE_AUXILIARY;
    OperandKinds kinds = summarize_operands(planner, node);
    if (!kinds.has_activation && !kinds.has_unbounded)
        return is_conv_or_matmul(node) ? VALUE_ACTIVATION : VALUE_AUXILIARY;
    return has_bounded_result(node, kinds) ? VALUE_ACTIVATION : VALUE_UNBOUNDED;
}

static bool can_quantize(const Planner *planner, const Value *value)
{
    if (get_f32_constant(value))
        return true;
    const ValuePlan *plan = get_value_plan(planner, value);
    Range range = get_observed_range(planner->calibration, value);
    return plan->kind == VALUE_ACTIVATION && !plan->is_zero_sensitive && is_range_finite(range) &&
           !is_slice_erased(calibration_get_smallest_slice(planner->calibration, value),
                            get_int8_params(range).scale);
}

static bool has_quantizable_weights(const Node *node)
{
    if (!is_conv_or_matmul(node))
        return true;
    const Value *bias = node->in[2];
    Weights weights;
    if (!find_per_channel_weights(node, &weights))
        return is_op(node, OP_MATMUL) && !bias;
    return !bias || (get_f32_constant(bias) && get_rank(bias) == 1 &&
                     dim_is(get_dim(bias, 0), get_row_count(&weights)));
}

/* Returns whether `node` has results below the fixed range of its kernel, as a log_softmax may. */
static bool exceeds_fixed_range(const Planner *planner, const Node *node)
{
    TensorQuantParams fixed;
    return get_fixed_params(node, &fixed) &&
           get_observed_range(planner->calibration, node->out[0]).low <
               (float)(INT8_MIN - 1 - fixed.zero_point) * fixed.scale;
}

/* Returns whether 8 bits are accurate enough for all data operands and results of `node`. */
static bool can_quantize_node(const Planner *planner, const Node *node)
{
    if (node->quant_mode != QUANT_NONE || !has_quantizable_weights(node))
        return false;
    for (int i = 0; i < node->in_count; i++)
        if (is_data_operand(node, i) && !can_quantize(planner, node->in[i]))
            return false;
    for (int i = 0; i < node->out_count; i++)
        if (node->out[i]->elem != ELEM_F32 || !value_is_typed(node->out[i]) ||
            !can_quantize(planner, node->out[i]))
            return false;
    return !exceeds_fixed_range(planner, node);
}

static QuantPolicy choose_policy(const Planner *planner, const Node *node)
{
    QuantPolicy policy = has_trait(node, MOVES_DATA) ? POLICY_COPY : op_traits[node->op->id].policy;
    if (policy == POLICY_FLOAT || !can_quantize_node(planner, node))
        return POLICY_FLOAT;
    Clamp clamp;
    if (policy == POLICY_COPY || match_clamp(node, &clamp))
        return policy;
    IntegerKernel kernel = target_get_integer_kernel(get_target(planner->b), node);
    bool overshoots = is_op(node, OP_RESIZE) && node->attrs->sampling == SAMPLING_CUBIC;
    if (kernel == NO_INTEGER_KERNEL || (overshoots && kernel == KERNEL_KEEPS_SCALE))
        return POLICY_FLOAT;
    return policy == POLICY_RESCALE && kernel == KERNEL_KEEPS_SCALE ? POLICY_KEEP_SCALE : policy;
}

bool requires_integers(const QuantizationPlan *plan, const Node *node)
{
    bool is_required = is_conv_or_matmul(node);
    for (int i = 0; i < node->out_count; i++)
        is_required |= plan->values[node->out[i]->id].is_required;
    return is_required;
}

static Range intersect_ranges(Range a, Range b)
{
    return (Range){MAX(a.low, b.low), MIN(a.high, b.high)};
}

/* Returns the quantization range of `value`. All its users must be planned already. */
static Range choose_range(const Planner *planner, const Value *value)
{
    const Node *user = get_single_user(value);
    QuantPolicy policy = user ? planner->plan.policies[user->id] : POLICY_FLOAT;
    if ((policy == POLICY_SELECT || policy == POLICY_COPY) && user->out_count == 1)
        return get_value_plan(planner, user->out[0])->range;

    /* Do not clip graph inputs and outputs, or scores whose maximum determines the result. */
    bool needs_full_range = !value->producer || value_is_output(value) ||
                            (user && (is_op(user, OP_SOFTMAX) || is_op(user, OP_LOG_SOFTMAX) ||
                                      is_op(user, OP_ARG_MAX) || is_op(user, OP_TOP_K)));
    Range observed = get_observed_range(planner->calibration, value);
    if (user && op_traits[user->op->id].active_range.high > 0)
        return intersect_ranges(observed, op_traits[user->op->id].active_range);
    return needs_full_range ? observed : find_min_error_range(planner->calibration, value);
}

static bool has_mismatched_concat_ranges(const Planner *planner, const Node *node)
{
    Range result = get_observed_range(planner->calibration, node->out[0]);
    for (int i = 0; is_op(node, OP_CONCAT) && i < node->in_count; i++) {
        Range part = get_observed_range(planner->calibration, node->in[i]);
        if (!node->in[i]->constant &&
            MAX_CONCAT_RANGE_RATIO * (part.high - part.low) < result.high - result.low)
            return true;
    }
    return false;
}

/* Returns whether the result uses few levels of its fixed range, as a detector's scores do. */
static bool underuses_fixed_range(const Planner *planner, const Node *node)
{
    float step = op_traits[node->op->id].fixed.scale;
    return step > 0 && estimate_rms(planner->calibration, node->out[0]) < MIN_RMS_STEPS * step;
}

static void plan_node(Planner *planner, const Node *node)
{
    QuantPolicy policy = choose_policy(planner, node);
    bool is_required = requires_integers(&planner->plan, node), is_zero_sensitive = false;
    if (policy != POLICY_FLOAT && !is_required &&
        (has_mismatched_concat_ranges(planner, node) || underuses_fixed_range(planner, node)))
        policy = POLICY_FLOAT;
    planner->plan.policies[node->id] = policy;
    for (int i = 0; i < node->out_count; i++) {
        ValuePlan *result = get_value_plan(planner, node->out[i]);
        is_zero_sensitive |=
            result->is_zero_sensitive && has_trait(node, ELEMENTWISE | MOVES_DATA | REDUCES);
        if (node->out[i]->elem == ELEM_F32)
            result->range = choose_range(planner, node->out[i]);
    }
    for (int i = 0; i < node->in_count; i++) {
        if (!is_data_operand(node, i))
            continue;
        ValuePlan *operand = get_value_plan(planner, node->in[i]);
        operand->is_required |= policy != POLICY_FLOAT && is_required;
        operand->is_zero_sensitive |=
            (is_zero_sensitive || is_singular(node, i)) && !is_square(node);
    }
}

QuantizationPlan plan_quantization(Builder *b, const Calibration *calibration, PortTypes ports)
{
    const Graph *graph = b->graph;
    QuantizationPlan plan = {NEW_ARRAY(get_scratch(b), QuantPolicy, b->model->node_ids),
                             NEW_ARRAY(get_scratch(b), ValuePlan, b->model->value_ids)};
    Planner planner = {b, calibration, plan};
    FOR_EACH (port, graph->inputs)
        get_value_plan(&planner, port->value)->kind = VALUE_ACTIVATION;
    FOR_NODES (node, graph) {
        ValueKind kind = classify_result(&planner, node);
        for (int i = 0; i < node->out_count; i++)
            get_value_plan(&planner, node->out[i])->kind = kind;
    }

    for (size_t i = 0; i < graph->outputs.count; i++)
        get_value_plan(&planner, graph_get_output(graph, i))->is_required =
            elem_info[ports.outputs].bits == 8;
    FOR_NODES_REVERSED (node, graph)
        plan_node(&planner, node);
    FOR_EACH (port, graph->inputs)
        get_value_plan(&planner, port->value)->range = choose_range(&planner, port->value);
    return plan;
}
