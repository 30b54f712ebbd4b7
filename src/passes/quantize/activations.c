/* Rewrites a graph into quantized groups according to a QuantizationPlan, in topological order. The
 * result of a quantized node exists only as integers, and its float users dequantize it. */
#include <math.h>

#include "kernels/statistics.h"
#include "ops/clamp.h"
#include "ops/quantized.h"
#include "passes/quantize/layers.h"
#include "passes/quantize/plan.h"
#include "rewrite/match.h"

typedef struct Quantizer {
    Builder *b;
    const Calibration *calibration;
    QuantizationPlan plan;
    /* Indexed by value id, for the values of the float graph. */
    QuantizedValue *quantized_values;
    bool *is_replaced; /* Only the integers are computed. */
} Quantizer;

/* Returns the range that the integers of `value` must span. */
static Range get_value_range(const Quantizer *quantizer, const Value *value)
{
    Constant *floats = get_f32_constant(value);
    if (!floats)
        return quantizer->plan.values[value->id].range;
    Histogram *histogram = NEW(get_scratch(quantizer->b), Histogram);
    histogram_add(quantizer->b->cx, histogram, constant_load(floats), constant_get_count(floats));
    return (Range){-histogram->extremes[1], histogram->extremes[0]};
}

static TensorQuantParams get_planned_params(const Quantizer *quantizer, const Value *value)
{
    return get_int8_params(get_value_range(quantizer, value));
}

/* Returns the quantized form of `value`. Builds it with the planned parameters if none exists. */
static QuantizedValue get_or_quantize(Quantizer *quantizer, Value *value)
{
    QuantizedValue *quantized = &quantizer->quantized_values[value->id];
    if (!quantized->integers)
        *quantized = build_affine_quantize(quantizer->b, value, ELEM_I8,
                                           get_planned_params(quantizer, value));
    return *quantized;
}

static QuantizedValue quantize_with_params(Quantizer *quantizer, Value *value,
                                           TensorQuantParams params)
{
    QuantizedValue quantized = quantizer->quantized_values[value->id];
    return quantizer->is_replaced[value->id]
               ? build_requantize(quantizer->b, quantized, ELEM_I8, params)
               : build_affine_quantize(quantizer->b, value, ELEM_I8, params);
}

static void replace_with_quantized(Quantizer *quantizer, const Value *value,
                                   QuantizedValue quantized)
{
    quantizer->quantized_values[value->id] = quantized;
    quantizer->is_replaced[value->id] = true;
}

/* Returns the parameters that the operands and results of a scale-preserving `node` share. */
static TensorQuantParams get_shared_params(Quantizer *quantizer, const Node *node)
{
    return has_single_data_operand(node) ? get_or_quantize(quantizer, node->in[0]).params
                                         : get_planned_params(quantizer, node->out[0]);
}

static QuantizedValue quantize_shared_operand(Quantizer *quantizer, const Node *node, int index,
                                              TensorQuantParams params)
{
    return has_single_data_operand(node) ? get_or_quantize(quantizer, node->in[index])
                                         : quantize_with_params(quantizer, node->in[index], params);
}

static void rebuild_on_integers(Quantizer *quantizer, const Node *node)
{
    TensorQuantParams params = get_shared_params(quantizer, node);
    Value **operands = NEW_ARRAY(get_scratch(quantizer->b), Value *, node->in_count);
    for (int i = 0; i < node->in_count; i++)
        operands[i] = is_data_operand(node, i)
                          ? quantize_shared_operand(quantizer, node, i, params).integers
                          : node->in[i];
    const Node *copy = build_copy(quantizer->b, node, NULL, operands);
    for (int i = 0; i < node->out_count; i++)
        replace_with_quantized(quantizer, node->out[i], (QuantizedValue){copy->out[i], params});
}

/* Returns whether `node` is a clamp that saturation to int8 with `params` makes redundant. */
static bool is_clamp_redundant(const Node *node, TensorQuantParams params)
{
    Clamp clamp;
    return match_clamp(node, &clamp) &&
           (INT8_MIN + 0.5 - params.zero_point) * params.scale >= clamp.low &&
           (INT8_MAX - 0.5 - params.zero_point) * params.scale <= clamp.high;
}

/* Returns the clamp after `kernel` that the kernel must apply as a fused activation, or NULL. */
static Node *find_fusable_activation(const Quantizer *quantizer, const Node *kernel,
                                     TensorQuantParams params)
{
    const Target *target = get_target(quantizer->b);
    Node *user = get_single_user(kernel->out[0]);
    bool is_active_clamp = user && is_constant_clamp(user) &&
                           quantizer->plan.policies[user->id] != POLICY_FLOAT &&
                           !is_clamp_redundant(user, params);
    return is_active_clamp && target_can_fuse_activation(target, kernel) &&
                   target_get_integer_kernel(target, user) != NO_INTEGER_KERNEL
               ? user
               : NULL;
}

static void build_quantized_group(Quantizer *quantizer, Node *node, QuantPolicy policy)
{
    Builder *b = quantizer->b;
    TensorQuantParams params = policy == POLICY_RESCALE
                                   ? get_planned_params(quantizer, node->out[0])
                                   : get_shared_params(quantizer, node);
    get_fixed_params(node, &params);
    Node *activation = find_fusable_activation(quantizer, node, params);
    bool has_kernel = target_get_integer_kernel(get_target(b), node) != NO_INTEGER_KERNEL;

    Weights weights;
    bool has_weights = find_per_channel_weights(node, &weights);
    if (has_weights)
        quantize_layer_parameters(b, node, &weights,
                                  get_or_quantize(quantizer, node->in[0]).params.scale,
                                  get_input_means(quantizer->calibration, node));
    for (int i = 0; i < (has_weights ? 1 : node->in_count); i++) {
        if (!is_data_operand(node, i))
            continue;
        QuantizedValue quantized = policy == POLICY_RESCALE
                                       ? get_or_quantize(quantizer, node->in[i])
                                       : quantize_shared_operand(quantizer, node, i, params);
        node_set_operand(node, i, build_affine_dequantize(b, quantized));
    }
    node->quant_mode = has_kernel ? QUANT_INTEGER : QUANT_NONE;
    if (activation) {
        activation->quant_mode = QUANT_INTEGER;
        node = activation;
    }
    b->before = node->next;
    replace_with_quantized(quantizer, node->out[0],
                           build_affine_quantize(b, node->out[0], ELEM_I8, params));
}

static void dequantize_operands(Quantizer *quantizer, Node *node)
{
    for (int i = 0; i < node->in_count; i++)
        if (node->in[i] && quantizer->is_replaced[node->in[i]->id])
            node_set_operand(node, i,
                             build_affine_dequantize(quantizer->b,
                                                     quantizer->quantized_values[node->in[i]->id]));
}

static bool has_integer_operand(const Quantizer *quantizer, const Node *node)
{
    for (int i = 0; i < node->in_count; i++)
        if (node->in[i] && quantizer->is_replaced[node->in[i]->id])
            return true;
    return false;
}

static void quantize_node(Quantizer *quantizer, Node *node)
{
    QuantPolicy policy = quantizer->plan.policies[node->id];
    Clamp clamp;
    if (policy == POLICY_FLOAT ||
        !(requires_integers(&quantizer->plan, node) || has_integer_operand(quantizer, node))) {
        dequantize_operands(quantizer, node);
    } else if (policy == POLICY_COPY) {
        rebuild_on_integers(quantizer, node);
    } else if (match_clamp(node, &clamp) &&
               is_clamp_redundant(node, get_or_quantize(quantizer, clamp.x).params)) {
        replace_with_quantized(quantizer, node->out[0], get_or_quantize(quantizer, clamp.x));
    } else {
        build_quantized_group(quantizer, node, policy);
    }
}

static void force_quantization(Quantizer *quantizer, Value *value)
{
    if (value->elem == ELEM_F32)
        replace_with_quantized(quantizer, value, get_or_quantize(quantizer, value));
}

/* Fails if the one scale of output `index`, in the requested type, erases a slice of it. */
static void check_output_slices(Builder *b, const QuantizeSettings *settings, size_t index)
{
    const Value *output = graph_get_output(b->graph, index);
    SmallestSlice slice = calibration_get_smallest_slice(settings->calibration, output);
    Range range = get_observed_range(settings->calibration, output);
    float int16_scale = get_int16_params(range).scale;
    float scale = settings->ports.outputs == ELEM_I16 ? int16_scale : get_int8_params(range).scale;
    if (!is_slice_erased(slice, scale))
        return;
    Str separate = STR("");
    if (slice.is_concat_part && settings->separate_outputs.size)
        separate = str_format(get_scratch(b), "--outputs " STR_FMT " for a scale per part, or ",
                              STR_ARG(settings->separate_outputs));
    fail(b->cx, NF_UNSUPPORTED,
         "output \"" STR_FMT
         "\" cannot be %s: its range [%.3g, %.3g] needs scale %.3g, which erases "
         "a slice whose magnitudes are at most %.3g; give " STR_FMT "%s--output-type float32",
         STR_ARG(b->graph->outputs.items[index].name), elem_get_name(settings->ports.outputs),
         (double)range.low + 0, (double)range.high, (double)scale, (double)slice.abs_max,
         STR_ARG(separate), is_slice_erased(slice, int16_scale) ? "" : "--output-type int16, or ");
}

/* Connects the graph outputs without changing the other users of their values. An output that is
 * already 8-bit is widened to 16 bits exactly by integer_ports_pass. */
static void set_outputs(Quantizer *quantizer, ElemType elem)
{
    Builder *b = quantizer->b;
    Node *sink = b->graph->sink;
    for (int i = 0; elem_info[elem].bits == 8 && i < sink->in_count; i++)
        force_quantization(quantizer, sink->in[i]);
    for (int i = 0; i < sink->in_count; i++) {
        Value *output = sink->in[i];
        if (quantizer->is_replaced[output->id]) {
            output = build_affine_dequantize(b, quantizer->quantized_values[output->id]);
        } else if (elem == ELEM_I16 && output->elem == ELEM_F32) {
            TensorQuantParams parameters = get_int16_params(get_value_range(quantizer, output));
            output = build_affine_dequantize(b, build_affine_quantize(b, output, elem, parameters));
        }
        node_set_operand(sink, i, output);
    }
}

static void quantize_activations(Builder *b, Graph *graph)
{
    if (graph != b->model->graphs.items[0] || !begin_in_place_rewrite(b, graph->sink))
        return;
    const QuantizeSettings *settings = get_pass_data(b);
    PortTypes ports = settings->ports;
    for (size_t i = 0; ports.outputs && i < graph->outputs.count; i++)
        check_output_slices(b, settings, i);
    uint32_t first_new_id = b->model->node_ids;
    Quantizer quantizer = {b, settings->calibration,
                           plan_quantization(b, settings->calibration, ports),
                           NEW_ARRAY(get_scratch(b), QuantizedValue, b->model->value_ids),
                           NEW_ARRAY(get_scratch(b), bool, b->model->value_ids)};
    b->before = graph->first;
    FOR_EACH (port, graph->inputs)
        if (ports.inputs)
            force_quantization(&quantizer, port->value);
    FOR_NODES (node, graph) {
        b->before = node;
        if (node->id < first_new_id &&
            !(node->out_count && quantizer.is_replaced[node->out[0]->id]))
            quantize_node(&quantizer, node);
    }
    b->before = NULL;
    set_outputs(&quantizer, ports.outputs);
}

const Pass quantize_activations_pass = {"quantize-activations",
                                        "With --quantize int8, compute in integers",
                                        .run = quantize_activations, .kind = RULE_LOWER};
