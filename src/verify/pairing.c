/* Matching the ports of two graphs, and running the candidate on the reference's inputs. */
#include <math.h>

#include "pipeline/interface/interface.h"
#include "verify/check.h"

static bool have_common_name(const Ports *a, const Ports *b)
{
    FOR_EACH (port, *a)
        if (find_port(b, port->name))
            return true;
    return false;
}

/* Returns, for each of `ports`, its index in `other`, or -1 for a missing optional port. */
static int *match_ports(Arena *arena, const Ports *ports, const Ports *other, const char *port_kind,
                        const char *other_label)
{
    int *matches = NEW_ARRAY(arena, int, ports->count);
    bool by_position = ports->count == other->count && !have_common_name(ports, other);
    for (size_t i = 0; i < ports->count; i++) {
        const Port *port = &ports->items[i];
        bool has_same_index =
            by_position || (i < other->count && str_is_equal(port->name, other->items[i].name));
        const Port *match = has_same_index ? &other->items[i] : find_port(other, port->name);
        if (!match && !port->default_value)
            fail(arena->cx, NF_MISMATCH, "the %s model has no %s \"" STR_FMT "\"", other_label,
                 port_kind, STR_ARG(port->name));
        matches[i] = match ? (int)(match - other->items) : -1;
    }
    return matches;
}

Pairing pair_graphs(Arena *arena, const Graph *reference, const Graph *candidate)
{
    match_ports(arena, &reference->inputs, &candidate->inputs, "input", "second");
    match_ports(arena, &candidate->outputs, &reference->outputs, "output", "first");
    return (Pairing){
        reference, candidate,
        match_ports(arena, &candidate->inputs, &reference->inputs, "input", "first"),
        match_ports(arena, &reference->outputs, &candidate->outputs, "output", "second")};
}

/* An integer port represents (integer - zero_point) * scale. */
typedef struct Scaling {
    double scale, zero_point;
} Scaling;

/* Reads `scaling` from the quantize that produces an output, or the dequantize that uses an
 * input. */
static bool find_scaling(const Value *value, bool is_output, Scaling *scaling)
{
    const Node *node;
    while ((node = is_output     ? value->producer
                   : value->uses ? value->uses->node
                                 : NULL) &&
           has_trait(node, MOVES_DATA))
        value = is_output ? node->in[0] : node->out[0];
    return node && is_op(node, is_output ? OP_QUANTIZE : OP_DEQUANTIZE) &&
           value_get_uniform(node->in[1], &scaling->scale) &&
           (!node->in[2] || value_get_uniform(node->in[2], &scaling->zero_point));
}

/* Quantizes an input or dequantizes an output of an integer port. Copies any other tensor. */
static Tensor convert_port_tensor(Arena *arena, const Tensor *tensor, ElemType elem,
                                  const Value *port, bool is_output, bool may_be_integer)
{
    Scaling scaling = {0};
    if (!may_be_integer || tensor->elem == elem ||
        !elem_is_float(is_output ? elem : tensor->elem) || !find_scaling(port, is_output, &scaling))
        return tensor_copy(arena, tensor, tensor->elem);
    Tensor wide = tensor_copy(arena, tensor, ELEM_F64);
    for (double *x = wide.data, *end = x + tensor_get_count(&wide); x < end; x++)
        *x = is_output ? (*x - scaling.zero_point) * scaling.scale
                       : fmin(fmax(rint(*x / scaling.scale) + scaling.zero_point,
                                   (double)elem_get_min(elem)),
                              (double)elem_get_max(elem));
    return tensor_copy(arena, &wide, elem);
}

Tensor *evaluate_candidate(Arena *arena, const Pairing *pairing, const Tolerances *tolerances,
                           const Tensor *inputs)
{
    const Graph *graph = pairing->candidate;
    Tensor *in = NEW_ARRAY(arena, Tensor, graph->inputs.count);
    Tensor *out = NEW_ARRAY(arena, Tensor, graph->outputs.count);
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const Value *input = graph->inputs.items[i].value;
        if (pairing->inputs[i] >= 0)
            in[i] = convert_port_tensor(arena, &inputs[pairing->inputs[i]], input->elem, input,
                                        false, tolerances->integer_inputs);
    }
    evaluate_graph(graph, in, out, &tolerances->evaluation);
    Tensor *ordered = NEW_ARRAY(arena, Tensor, pairing->reference->outputs.count);
    for (size_t i = 0; i < pairing->reference->outputs.count; i++) {
        size_t index = (size_t)pairing->outputs[i];
        ordered[i] =
            convert_port_tensor(arena, &out[index], graph_get_output(pairing->reference, i)->elem,
                                graph_get_output(graph, index), true, tolerances->integer_outputs);
    }
    free_tensors(graph->model->cx, out, graph->outputs.count);
    return ordered;
}
