/* Printing a model in the text form. */
#include "base/escape.h"
#include "formats/text/text.h"

typedef struct Printer {
    Buffer out;
    bool *printed; /* Indexed by value id, for constants. */
    bool elide_weights;
    int depth;
    ARRAY(Splice) splices;
    Arena *arena;
} Printer;

static void print_text(Printer *printer, const char *text)
{
    buffer_append(&printer->out, str_from(text));
}

static void print_data(Printer *printer, Constant *constant)
{
    if (print_decimal(&printer->out, constant))
        return;
    if (!printer->elide_weights)
        PUSH(printer->arena, printer->splices, (Splice){printer->out.size + 1, constant});
    print_text(printer, printer->elide_weights ? "..." : "\"\"");
}

static void start_line(Printer *printer)
{
    for (int i = 0; i < printer->depth; i++)
        print_text(printer, "  ");
}

static void print_use(Printer *printer, const Value *value)
{
    bool absent = !value || (value->is_omitted && !value->uses);
    print_text(printer, absent ? "_" : "%");
    if (!absent)
        print_name(&printer->out, value->name);
}

static void print_definition(Printer *printer, const Value *value, bool with_type)
{
    print_use(printer, value);
    if (with_type) {
        print_text(printer, ": ");
        print_type(&printer->out, value);
    }
    print_annotations(&printer->out, value->annotations);
}

static void print_new_constants(Printer *printer, const Node *node)
{
    for (int i = 0; i < node->in_count; i++) {
        const Value *value = node->in[i];
        if (!value || !value->constant || printer->printed[value->id])
            continue;
        printer->printed[value->id] = true;
        start_line(printer);
        print_definition(printer, value, true);
        print_text(printer, " = const ");
        print_data(printer, value->constant);
        print_text(printer, "\n");
    }
}

static void print_port(Printer *printer, const Port *port, const Value *value)
{
    if (port->annotations || !str_is_equal(port->name, value->name)) {
        print_text(printer, " as ");
        append_quoted(&printer->out, port->name);
        print_annotations(&printer->out, port->annotations);
    }
    if (port->default_value) {
        print_text(printer, " = ");
        print_type(&printer->out, port->default_value);
        print_text(printer, " ");
        print_data(printer, port->default_value->constant);
    }
}

static void print_properties(Printer *printer, const Node *node)
{
    static const Attrs defaults;
    Buffer *out = &printer->out;
    for (AttrId id = 0; id < ATTR_COUNT; id++) {
        bool is_default =
            str_is_equal(attr_get_bytes(node->attrs, id), attr_get_bytes(&defaults, id));
        if (!(node->op->attrs >> id & 1) || (is_default && id != ATTR_AXIS))
            continue;
        buffer_printf(out, " %s=", attr_info[id].name);
        print_attr(out, node->attrs, id);
    }
    if (node->foreign) {
        print_text(printer, " effect=");
        print_choice(out, EFFECT_WORDS, (int)node->foreign->effect);
        print_text(printer, " payload=");
        append_quoted(out, node->foreign->payload);
    }
    if (node->quant_mode != QUANT_NONE) {
        print_text(printer, " precision=");
        print_choice(out, QUANT_MODE_WORDS, (int)node->quant_mode);
    }
    if (node->capture_count)
        buffer_printf(out, " captures=%d", node->capture_count);
    if (node->name.size) {
        print_text(printer, " name=");
        append_quoted(out, node->name);
    }
    print_annotations(out, node->annotations);
}

static void print_graph(Printer *printer, const Graph *graph);

static void print_node(Printer *printer, const Node *node)
{
    /* The parser infers the other types, so they are printed only in a comment. */
    bool declares = has_trait(node, UNTYPED) && (node->foreign || node->body_count ||
                                                 (node->in[0] && !value_is_typed(node->in[0])));
    print_new_constants(printer, node);
    start_line(printer);
    for (int i = 0; i < node->out_count; i++) {
        print_definition(printer, node->out[i], declares);
        print_text(printer, i + 1 < node->out_count ? ", " : " = ");
    }
    print_text(printer, node->foreign ? "foreign " : "");
    print_name(&printer->out, node_get_op_name(node));

    int operands = node->in_count;
    while (operands && !node->in[operands - 1] && !has_trait(node, UNTYPED))
        operands--;
    for (int i = 0; i < operands; i++) {
        print_text(printer, i ? ", " : " ");
        print_use(printer, node->in[i]);
    }
    print_properties(printer, node);

    if (node->body_count) {
        print_text(printer, " {\n");
        printer->depth++;
        for (int i = 0; i < node->body_count; i++)
            print_graph(printer, node->bodies[i]);
        printer->depth--;
        start_line(printer);
        print_text(printer, "}");
    }
    for (int i = 0; i < node->out_count && !declares; i++) {
        buffer_printf(&printer->out, "%s%s", i ? ", " : "  // ", elem_get_name(node->out[i]->elem));
        shape_print(&printer->out, node->out[i]->shape);
    }
    print_text(printer, "\n");
}

static void print_graph(Printer *printer, const Graph *graph)
{
    start_line(printer);
    print_text(printer, "graph ");
    if (graph->name.size)
        print_name(&printer->out, graph->name);
    print_text(printer, "(");
    FOR_EACH (port, graph->inputs) {
        print_text(printer, port == graph->inputs.items ? "" : ", ");
        print_definition(printer, port->value, true);
        print_port(printer, port, port->value);
    }
    print_text(printer, ")");
    print_annotations(&printer->out, graph->annotations);
    print_text(printer, " {\n");

    printer->depth++;
    FOR_NODES (node, graph)
        print_node(printer, node);
    print_new_constants(printer, graph->sink);
    start_line(printer);
    print_text(printer, "return");
    for (size_t i = 0; i < graph->outputs.count; i++) {
        print_text(printer, i ? ", " : " ");
        print_use(printer, graph_get_output(graph, i));
        print_port(printer, &graph->outputs.items[i], graph_get_output(graph, i));
    }
    print_text(printer, "\n");
    printer->depth--;
    start_line(printer);
    print_text(printer, "}\n");
}

void text_write(Model *model, const Target *target, Destination *destination)
{
    (void)target;
    assign_value_names(model);
    Printer printer = {{.cx = model->cx},
                       NEW_ARRAY(model->arena, bool, model->value_ids),
                       destination->elide_weights,
                       .arena = model->arena};
    buffer_printf(&printer.out, "netfold %d", TEXT_VERSION);
    if (model->dialect.size) {
        print_text(&printer, " dialect=");
        print_name(&printer.out, model->dialect);
    }
    if (model->opset)
        buffer_printf(&printer.out, " opset=%d", model->opset);
    if (model->interface_changed)
        print_text(&printer, " interface_changed");
    print_annotations(&printer.out, model->annotations);
    print_text(&printer, "\n");
    FOR_EACH (graph, model->graphs)
        print_graph(&printer, *graph);

    Output *output = destination_open(model->arena, destination);
    destination->bytes += write_with_digits(model->cx, output, buffer_get_str(&printer.out),
                                            printer.splices.items, printer.splices.count);
    output_finish(output);
    buffer_release(&printer.out);
}
