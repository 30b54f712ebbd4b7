/* The info and diff commands: describe one model, or two side by side. */
#include "commands/commands.h"
#include "pipeline/canonicalize.h"
#include "present/tables.h"

typedef struct Description {
    LoadedModel loaded;
    NameCounter operators;
    ModelCost cost;
} Description;

static Description describe_model(Session *session, ModelLocation source)
{
    Description description = {load_model(session, source)};
    Model *model = description.loaded.model;
    description.operators = count_operators(model, description.loaded.format, NULL);
    run_stages_with_label(compilation_new(session, model, NULL), canonicalize_model,
                          description.loaded.label);
    description.cost = measure_cost(model);
    return description;
}

static const Value *get_port_value(const Graph *graph, const Ports *ports, const Port *port)
{
    return ports == &graph->inputs ? port->value
                                   : graph_get_output(graph, (size_t)(port - ports->items));
}

static void json_put_shape(Buffer *out, const Shape *shape)
{
    json_open(out, "shape", shape->rank == RANK_UNKNOWN ? "null" : "[");
    for (int axis = 0; axis < shape->rank; axis++) {
        Dim dim = shape->dims[axis];
        Buffer text = {.cx = out->cx};
        dim_print(&text, dim);
        if (dim_is_const(dim))
            json_put_int(out, NULL, dim.offset);
        else
            json_put_string(out, NULL,
                            dim_get_name(dim).size ? dim_get_name(dim) : buffer_get_str(&text));
        buffer_release(&text);
    }
    buffer_append(out, shape->rank == RANK_UNKNOWN ? STR("") : STR("]"));
}

static void json_put_ports(Buffer *out, const char *key, const Graph *graph, const Ports *ports)
{
    json_open(out, key, "[");
    FOR_EACH (port, *ports) {
        if (port->default_value)
            continue;
        const Value *value = get_port_value(graph, ports, port);
        json_open(out, NULL, "{");
        json_put_string(out, "name", port->name);
        json_put_string(out, "type", str_from(elem_get_name(value->elem)));
        json_put_shape(out, value->shape);
        buffer_append(out, STR("}"));
    }
    buffer_append(out, STR("]"));
}

static void json_put_description(Buffer *out, const Description *description)
{
    const Model *model = description->loaded.model;
    const Graph *graph = model->graphs.items[0];
    json_open(out, NULL, "{");
    json_put_string(out, "format", str_from(description->loaded.format->name));
    json_put_int(out, "opset", model->opset);
    json_put_ports(out, "inputs", graph, &graph->inputs);
    json_put_ports(out, "outputs", graph, &graph->outputs);
    json_put_int(out, "bytes", (int64_t)description->loaded.bytes);
    json_put_int(out, "operators", description->operators.total);
    json_put_counts(out, "by_operator", &description->operators);
    json_put_cost(out, &description->cost);
    buffer_append(out, STR("}"));
}

static void add_port_rows(TextTable *table, const char *kind, const Graph *graph,
                          const Ports *ports)
{
    FOR_EACH (port, *ports) {
        const Value *value = get_port_value(graph, ports, port);
        if (!port->default_value)
            ADD_ROW(table, str_from(kind), port->name,
                    str_format(table->arena, "%s%s", elem_get_name(value->elem),
                               shape_format(table->arena, value->shape)));
    }
}

static void print_interface(Session *session, const Description *description)
{
    const Model *model = description->loaded.model;
    const Graph *graph = model->graphs.items[0];
    TextTable title = {&session->arena, "l"}, ports = {&session->arena, "lll"};
    const char *opset =
        model->opset ? str_format(&session->arena, ", opset %d", model->opset).data : "";
    ADD_ROW(&title, str_format(&session->arena, "%s: %s%s", description->loaded.label,
                               description->loaded.format->title, opset));
    add_port_rows(&ports, "  input", graph, &graph->inputs);
    add_port_rows(&ports, "  output", graph, &graph->outputs);
    text_table_print(session->output, &title);
    text_table_print(session->output, &ports);
    buffer_append(session->output, STR("\n"));
}

static void print_descriptions(Session *session, const Description *descriptions, int count)
{
    const Description *a = descriptions, *b = &descriptions[count - 1];
    for (int i = 0; i < count; i++)
        print_interface(session, &descriptions[i]);
    const Metric rows[] = {
        {"operators", {a->operators.total, b->operators.total}},
        {"size", {(int64_t)a->loaded.bytes, (int64_t)b->loaded.bytes}, true},
        {"parameters", {a->cost.parameters, b->cost.parameters}},
        {"MACs", {a->cost.multiply_adds, b->cost.multiply_adds}},
        {"peak activations", {a->cost.peak_bytes, b->cost.peak_bytes}, true},
        {0},
    };
    print_metrics(session, &(MetricTable){count,
                                          {"first", "second"},
                                          {a->loaded.format, b->loaded.format},
                                          {&a->operators, &b->operators},
                                          rows});
    if (a->cost.estimated || b->cost.estimated)
        add_note(session->cx,
                 "dynamic sizes count as 1; --input-shape or --dim gives exact values");
    print_notes(session);
}

void describe_models(Session *session, const ModelLocation *models, int count)
{
    report_unused_options(session->options, session->cx, DESCRIBING);
    Description descriptions[2];
    for (int i = 0; i < count; i++)
        descriptions[i] = describe_model(session, models[i]);

    if (!session->options->json) {
        print_descriptions(session, descriptions, count);
        return;
    }
    buffer_append(session->output, count > 1 ? STR("[") : STR(""));
    for (int i = 0; i < count; i++)
        json_put_description(session->output, &descriptions[i]);
    buffer_append(session->output, count > 1 ? STR("]\n") : STR("\n"));
}
