/* Integer inputs and outputs: the first quantize and the last dequantize move to the caller. */
#include "ops/quantized.h"
#include "passes/quantize/builders.h"
#include "passes/quantize/quantize.h"
#include "rewrite/match.h"

/* Returns the parameters of `node`, converted to represent the same floats in type `elem`. Fails
 * unless `node` is an `op` with constant per-tensor parameters. */
static TensorQuantParams get_port_params(Builder *b, const Node *node, OpId op, const Port *port,
                                         ElemType elem)
{
    QuantParams stored = node && is_op(node, op) ? get_quant_params(node) : (QuantParams){0};
    if ((stored.type != ELEM_I8 && stored.type != ELEM_U8 && stored.type != elem) ||
        !quant_is_per_tensor(stored))
        fail(b->cx, NF_UNSUPPORTED,
             "%s \"" STR_FMT
             "\" cannot be %s, since the model has no per-tensor 8-bit scale for it; add "
             "--quantize int8",
             op == OP_QUANTIZE ? "input" : "output", STR_ARG(port->name), elem_get_name(elem));
    float scale = quant_get_scale(stored, 0);
    /* |level - zero_point| <= 255 for 8-bit data, so 128 times that fits in 16 bits. */
    if (elem == ELEM_I16 && stored.type != ELEM_I16)
        return (TensorQuantParams){scale / 128, 0};
    int64_t shift = elem_get_min(elem) - elem_get_min(stored.type);
    return (TensorQuantParams){scale, (int)(quant_get_zero_point(stored, 0) + shift)};
}

static void report_port_params(Builder *b, const char *direction, const Port *port,
                               QuantizedValue quantized)
{
    add_note(b->cx, "the %s \"" STR_FMT "\" is %s, with scale %.9g and zero point %d", direction,
             STR_ARG(port->name), elem_get_name(quantized.integers->elem),
             (double)quantized.params.scale, quantized.params.zero_point);
    b->model->interface_changed = true;
}

static void quantize_input_port(Builder *b, const Port *port, ElemType elem)
{
    const Value *input = port->value;
    const Node *quantize = get_single_user(input);
    TensorQuantParams params = get_port_params(b, quantize, OP_QUANTIZE, port, elem);
    ElemType inner = quantize->out[0]->elem;
    QuantizedValue external = {
        graph_replace_input(b->graph, (size_t)input->index, elem, input->shape), params};
    params = get_port_params(b, quantize, OP_QUANTIZE, port, inner);
    value_replace_uses(quantize->out[0], build_requantize(b, external, inner, params).integers);
    report_port_params(b, "input", port, external);
}

static void quantize_output_port(Builder *b, size_t index, ElemType elem)
{
    const Port *port = &b->graph->outputs.items[index];
    const Node *dequantize = graph_get_output(b->graph, index)->producer;
    TensorQuantParams params = get_port_params(b, dequantize, OP_DEQUANTIZE, port, elem);
    Value *integers = dequantize->in[0];
    QuantizedValue inner = {integers,
                            get_port_params(b, dequantize, OP_DEQUANTIZE, port, integers->elem)};
    QuantizedValue external = build_requantize(b, inner, elem, params);
    node_set_operand(b->graph->sink, (int)index, external.integers);
    report_port_params(b, "output", port, external);
}

static void quantize_ports(Builder *b, Graph *graph)
{
    const PortTypes *types = get_pass_data(b);
    if (graph != b->model->graphs.items[0] || !begin_in_place_rewrite(b, graph->sink))
        return;
    FOR_EACH (port, graph->inputs)
        if (types->inputs && port->value->elem == ELEM_F32 && port->value->uses)
            quantize_input_port(b, port, types->inputs);
    for (size_t i = 0; types->outputs && i < graph->outputs.count; i++)
        if (graph_get_output(graph, i)->elem == ELEM_F32)
            quantize_output_port(b, i, types->outputs);
}

const Pass integer_ports_pass = {
    "integer-ports", "With --input-type or --output-type, use integer inputs or outputs",
    .run = quantize_ports, .kind = RULE_LOWER};
