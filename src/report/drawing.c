/* Serializes graphs as JSON for the page, which lays them out. Nodes and values are identified by
 * id. */
#include "report/parts.h"

static void json_put_value(Drawing *drawing, const char *key, const Value *value, bool is_constant)
{
    json_put_int(&drawing->graphs, key, value->id);
    if (drawing->listed[value->id])
        return;
    drawing->listed[value->id] = true;
    PUSH(drawing->model->arena, drawing->values,
         (DrawnValue){value->id, value->name, value->elem, value->shape, is_constant});
}

static void json_put_values(Drawing *drawing, const char *key, Value *const *values, int count)
{
    json_open(&drawing->graphs, key, "[");
    for (int i = 0; i < count; i++) {
        const Value *value = values[i];
        if (!value || value->is_omitted)
            continue;
        bool is_stored = value->producer &&
                         !get_operator_name(drawing->format, drawing->target, value->producer).size;
        json_put_value(drawing, NULL, value, value->constant || is_stored);
    }
    buffer_append(&drawing->graphs, STR("]"));
}

static void json_put_port(Drawing *drawing, const Port *port, const Value *value)
{
    json_open(&drawing->graphs, NULL, "{");
    json_put_string(&drawing->graphs, "name", port->name);
    json_put_value(drawing, "value", value, value->constant || port->default_value);
    buffer_append(&drawing->graphs, STR("}"));
}

static void json_put_graph(Drawing *drawing, const Graph *graph);

static void json_put_node(Drawing *drawing, const Node *node, Str op)
{
    Buffer *out = &drawing->graphs;
    json_open(out, NULL, "{");
    json_put_int(out, "id", node->id);
    json_put_string(out, "op", op);
    json_put_string(out, "name", node_get_name(node));
    json_put_values(drawing, "in", node->in, node->in_count);
    json_put_values(drawing, "out", node->out, node->out_count);
    if (node->body_count) {
        json_open(out, "bodies", "[");
        for (int i = 0; i < node->body_count; i++)
            json_put_graph(drawing, node->bodies[i]);
        buffer_append(out, STR("]"));
    }
    buffer_append(out, STR("}"));
}

static void json_put_graph(Drawing *drawing, const Graph *graph)
{
    Buffer *out = &drawing->graphs;
    json_open(out, NULL, "{");
    json_put_string(out, "name", graph->name);
    json_open(out, "inputs", "[");
    FOR_EACH (port, graph->inputs)
        json_put_port(drawing, port, port->value);
    buffer_append(out, STR("]"));
    json_open(out, "nodes", "[");
    FOR_NODES (node, graph) {
        Str op = get_operator_name(drawing->format, drawing->target, node);
        if (op.size)
            json_put_node(drawing, node, op);
    }
    buffer_append(out, STR("]"));
    json_open(out, "outputs", "[");
    for (size_t i = 0; i < graph->outputs.count; i++)
        json_put_port(drawing, &graph->outputs.items[i], graph_get_output(graph, i));
    buffer_append(out, STR("]}"));
}

Drawing draw_model(Model *model, const Format *format, const Target *target)
{
    Drawing drawing = {model,
                       format,
                       target,
                       {.cx = model->cx},
                       .listed = NEW_ARRAY(model->arena, bool, model->value_ids)};
    FOR_EACH (graph, model->graphs)
        json_put_graph(&drawing, *graph);
    return drawing;
}

static void index_results(Graph *graph, void *by_name)
{
    FOR_NODES (node, graph)
        for (int i = 0; i < node->out_count; i++)
            if (node->out[i]->name.size)
                *map_get_slot(by_name, node->out[i]->name) = node->out[i];
}

void fill_missing_types(Drawing *drawing)
{
    Arena scratch = {.cx = drawing->model->cx};
    Table by_name = {.arena = &scratch};
    visit_graphs(drawing->model, index_results, &by_name);
    FOR_EACH (drawn, drawing->values) {
        const Value *renamed_value = map_get(&by_name, drawn->name);
        if (renamed_value && (drawn->elem == ELEM_UNKNOWN || drawn->shape->rank == RANK_UNKNOWN)) {
            drawn->elem = renamed_value->elem;
            drawn->shape = renamed_value->shape;
        }
    }
    arena_release(&scratch);
}

static Str format_value_type(Arena *arena, const DrawnValue *value)
{
    if (value->elem == ELEM_UNKNOWN)
        return STR("");
    return str_format(arena, "%s%s", elem_get_name(value->elem), shape_format(arena, value->shape));
}

void json_put_drawing(Buffer *out, const Drawing *drawing)
{
    Arena scratch = {.cx = out->cx};
    json_open(out, "graphs", "[");
    buffer_append(out, buffer_get_str(&drawing->graphs));
    buffer_append(out, STR("]"));
    json_open(out, "values", "{");
    FOR_EACH (value, drawing->values) {
        json_open(out, str_format(&scratch, "%u", value->id).data, "{");
        json_put_string(out, "name", value->name);
        json_put_string(out, "type", format_value_type(&scratch, value));
        if (value->is_constant)
            json_put_bool(out, "constant", true);
        buffer_append(out, STR("}"));
    }
    buffer_append(out, STR("}"));
    arena_release(&scratch);
}
