/* Copying nodes from one graph into another. */
#include "ir/copy.h"

static Value *map_value(Graph *graph, Value *value, ValueMap copies)
{
    if (!value || is_model_constant(value))
        return value;
    if (!copies[value->id]) {
        copies[value->id] = graph_add_input(graph, value->name, value->elem, value->shape);
        copies[value->id]->symbolic_data = value->symbolic_data;
    }
    return copies[value->id];
}

static Graph *copy_body(const Graph *body, ValueMap copies)
{
    Graph *copy = graph_new(body->model);
    FOR_EACH (port, body->inputs)
        map_value(copy, port->value, copies);
    FOR_NODES (node, body)
        node_copy(copy, node, copies);
    for (size_t i = 0; i < body->outputs.count; i++)
        graph_add_output(copy, body->outputs.items[i].name,
                         map_value(copy, graph_get_output(body, i), copies));
    return copy;
}

Node *node_copy(Graph *graph, const Node *node, ValueMap copies)
{
    Arena *arena = graph->model->arena;
    Value **operands = NEW_ARRAY(arena, Value *, node->in_count);
    for (int i = 0; i < node->in_count; i++)
        operands[i] = map_value(graph, node->in[i], copies);
    Node *copy =
        node_new(graph, NULL, node->op, node->attrs, operands, node->in_count, node->out_count);
    copy->name = node->name;
    copy->quant_mode = node->quant_mode;
    copy->foreign = node->foreign;
    copy->annotations = node->annotations;
    for (int i = 0; i < node->out_count; i++) {
        const Value *result = node->out[i];
        copies[result->id] = copy->out[i];
        value_set_type(graph->model, copy->out[i], result->elem, result->shape);
        copy->out[i]->is_omitted = result->is_omitted;
        copy->out[i]->annotations = result->annotations;
    }
    if (node->body_count) {
        Graph **bodies = NEW_ARRAY(arena, Graph *, node->body_count);
        for (int i = 0; i < node->body_count; i++)
            bodies[i] = copy_body(node->bodies[i], copies);
        node_set_bodies(copy, bodies, node->body_count, node->capture_count);
    }
    return copy;
}

void graph_clear(Graph *graph)
{
    while (graph->outputs.count)
        graph_remove_output(graph, graph->outputs.count - 1);
    graph_sort(graph);
    while (graph->last)
        node_erase(graph->last);
}
