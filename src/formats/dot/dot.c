/* Writes a model as a Graphviz graph. Constants are listed inside the nodes that use them. */
#include "base/escape.h"
#include "formats/format.h"

enum { MAX_NAME_LENGTH = 200 };

/* Graphviz reads backslash codes and HTML entities even in quoted labels. */
static void append_label_text(Buffer *out, Str text)
{
    Buffer printable = {.cx = out->cx};
    append_printable(&printable, (Str){text.data, MIN(text.size, MAX_NAME_LENGTH)});
    for (size_t i = 0; i < printable.size; i++) {
        char c = printable.data[i];
        if (c == '&')
            buffer_append(out, STR("&amp;"));
        else
            buffer_printf(out, c == '"' || c == '\\' ? "\\%c" : "%c", c);
    }
    buffer_append(out, text.size > MAX_NAME_LENGTH ? STR("...") : STR(""));
    buffer_release(&printable);
}

static void append_type(Buffer *out, const Value *value)
{
    Buffer type = {.cx = out->cx};
    buffer_append(&type, str_from(elem_get_name(value->elem)));
    shape_print(&type, value->shape);
    append_label_text(out, buffer_get_str(&type));
    buffer_release(&type);
}

static void print_port(Buffer *out, const char *kind, size_t number, Str name)
{
    buffer_printf(out, "  %s%zu [shape=oval, fillcolor=\"#e1f1ea\", label=\"", kind, number);
    append_label_text(out, name);
    buffer_append(out, STR("\"];\n"));
}

/* Outputs have no id, so they are numbered in order. */
typedef struct DotWriter {
    Buffer out;
    size_t outputs, clusters;
} DotWriter;

static void print_edge(Buffer *out, const Value *value, const char *kind, size_t number)
{
    if (value->producer)
        buffer_printf(out, "  node%u", value->producer->id);
    else
        buffer_printf(out, "  input%u", value->id);
    buffer_printf(out, " -> %s%zu [label=\" ", kind, number);
    append_type(out, value);
    buffer_append(out, STR("\"];\n"));
}

static bool is_computed(const Value *value)
{
    return value && !is_model_constant(value);
}

static void print_node(Buffer *out, const Node *node)
{
    buffer_printf(out, "  node%u [%slabel=\"", node->id,
                  is_op(node, OP_TRANSPOSE) ? "fillcolor=\"#fbd9cb\", " : "");
    append_label_text(out, node_get_op_name(node));
    if (node_get_name(node).size) {
        buffer_append(out, STR("\\n"));
        append_label_text(out, node_get_name(node));
    }
    for (int i = 0; i < node->in_count; i++) {
        if (!node->in[i] || is_computed(node->in[i]))
            continue;
        buffer_printf(out, "\\n%d: const ", i);
        append_type(out, node->in[i]);
    }
    buffer_append(out, STR("\"];\n"));
    for (int i = 0; i < node->in_count; i++)
        if (is_computed(node->in[i]))
            print_edge(out, node->in[i], "node", node->id);
}

static void print_graph(Graph *graph, void *data)
{
    DotWriter *writer = data;
    Buffer *out = &writer->out;
    bool is_main = graph == graph->model->graphs.items[0];
    if (!is_main) {
        buffer_printf(out, "subgraph cluster%zu {\n  label=\"", writer->clusters++);
        append_label_text(out, graph->name);
        buffer_append(out, STR("\";\n"));
    }
    FOR_EACH (port, graph->inputs)
        print_port(out, "input", port->value->id, port->name);
    FOR_NODES (node, graph)
        print_node(out, node);
    for (size_t i = 0; i < graph->outputs.count; i++) {
        print_port(out, "output", ++writer->outputs, graph->outputs.items[i].name);
        if (is_computed(graph_get_output(graph, i)))
            print_edge(out, graph_get_output(graph, i), "output", writer->outputs);
    }
    buffer_append(out, is_main ? STR("") : STR("}\n"));
    if (graph->owner && graph->outputs.count)
        buffer_printf(out, "  output%zu -> node%u [style=dashed, ltail=cluster%zu];\n",
                      writer->outputs, graph->owner->id, writer->clusters - 1);
}

static void dot_write(Model *model, const Target *target, Destination *destination)
{
    (void)target;
    DotWriter writer = {{.cx = model->cx}};
    buffer_append(&writer.out,
                  STR("digraph model {\n  compound=true;\n  fontname=Helvetica;\n"
                      "  node [shape=box, style=\"rounded,filled\", fillcolor=\"#e8eefb\", "
                      "fontname=Helvetica, fontsize=11];\n"
                      "  edge [fontname=Helvetica, fontsize=9];\n"));
    visit_graphs(model, print_graph, &writer);
    buffer_append(&writer.out, STR("}\n"));
    destination->bytes += writer.out.size;
    Output *output = destination_open(model->arena, destination);
    output_fill(output, buffer_get_str(&writer.out));
    output_finish(output);
    buffer_release(&writer.out);
}

const Format dot_format = {
    .name = "dot",
    .title = "Graphviz",
    .extensions = {".dot", ".gv"},
    .write = dot_write,
};
