/* File formats name a tensor at its producer, so an output cannot be an input, a constant or
 * another output. Rules ignore this restriction; this pass inserts the necessary identity nodes at
 * the end. */
#include "passes/passes.h"

static bool is_same_named_input(const Graph *graph, size_t index)
{
    const Value *value = graph_get_output(graph, index);
    return !graph->owner && !value->producer && !is_model_constant(value) &&
           str_is_equal(graph->inputs.items[value->index].name, graph->outputs.items[index].name);
}

static void separate_outputs(Builder *b, Graph *graph)
{
    /* Each value's first output, by the value's id. */
    Table first_ports = {.arena = get_scratch(b)};
    for (size_t i = 0; i < graph->outputs.count; i++) {
        Value *value = graph_get_output(graph, i);
        Port *port = &graph->outputs.items[i];
        void **first =
            map_get_slot(&first_ports, (Str){(const char *)&value->id, sizeof value->id});
        const Port *earlier = *first;
        if (!earlier)
            *first = port;
        if (earlier && !graph->owner && port->name.size &&
            str_is_equal(earlier->name, port->name)) {
            node_set_operand(graph->sink, (int)i,
                             graph_get_output(graph, (size_t)(earlier - graph->outputs.items)));
            continue;
        }
        bool shared = earlier || (!value->producer && !is_same_named_input(graph, i));
        /* A top-level graph can store a constant under the output's name. */
        if (value->constant && !graph->owner && value->use_count == 1 && !earlier)
            continue;
        if (!shared || !begin_in_place_rewrite(b, graph->sink))
            continue;
        bool copies = value->constant && !graph->owner && can_change_constant(b, value);
        Value *separate = copies ? value_from_constant(b->model, value->constant, value->shape)
                                 : BUILD(b, OP_IDENTITY, value);
        separate->annotations = value->annotations;
        node_set_operand(graph->sink, (int)i, separate);
    }
}

const Pass separate_outputs_pass = {"separate-outputs", "Give each output a distinct producer",
                                    .run = separate_outputs, .kind = RULE_LOWER};
