/* Implements --inputs and --outputs: extracts the subgraph between named tensors. */
#include "pipeline/interface/interface.h"

typedef struct TensorSearch {
    Suggestion suggestion;
    Value *found;
    bool suggests;
    bool has_comma_name; /* A name starts with the typed text and a comma. */
} TensorSearch;

static void match_tensor_name(TensorSearch *search, Value *value, Str name)
{
    Str typed = search->suggestion.typed;
    if (!value || !name.size)
        return;
    search->has_comma_name |= name.size > typed.size && name.data[typed.size] == ',' &&
                              str_is_equal((Str){name.data, typed.size}, typed);
    if (search->suggests)
        suggestion_add_candidate(&search->suggestion, name);
    else if (str_is_equal(typed, name) || (!search->found && is_same_tensor_name(typed, name)))
        search->found = value;
}

static void search_graph(TensorSearch *search, const Graph *graph)
{
    FOR_NODES (node, graph) {
        for (int i = 0; i < node->in_count; i++)
            if (node->in[i] && node->in[i]->constant)
                match_tensor_name(search, node->in[i], node->in[i]->name);
        for (int i = 0; i < node->out_count; i++)
            match_tensor_name(search, node->out[i], node->out[i]->name);
    }
    for (size_t i = 0; i < graph->outputs.count; i++)
        match_tensor_name(search, graph_get_output(graph, i), graph->outputs.items[i].name);
    FOR_EACH (port, graph->inputs)
        match_tensor_name(search, port->value, port->name);
}

static Value *find_tensor(const Graph *graph, Str typed, const char *option)
{
    TensorSearch search = {{typed}};
    search_graph(&search, graph);
    if (search.found)
        return search.found;
    search.suggests = true;
    search_graph(&search, graph);
    fail(graph->model->cx, NF_USAGE, "--%s: there is no tensor \"" STR_FMT "\"%s%s", option,
         STR_ARG(typed), suggestion_format(graph->model->arena, &search.suggestion),
         search.has_comma_name ? "; write a comma in a name as \\," : "");
}

static void require_unique_port(Context *cx, const Ports *ports, Str name, const char *option)
{
    FOR_EACH (port, *ports)
        if (str_is_equal(port->name, name))
            fail(cx, NF_USAGE, "--%s names \"" STR_FMT "\" twice", option, STR_ARG(name));
}

static void select_outputs(Graph *graph, const Strs *names)
{
    Arena *arena = graph->model->arena;
    Ports chosen = {0};
    FOR_EACH (name, *names) {
        Value *value = find_tensor(graph, *name, "outputs");
        const Port *existing = find_port(&graph->outputs, *name);
        Port port = existing ? *existing : (Port){.name = value->name};
        port.value = value;
        require_unique_port(arena->cx, &chosen, port.name, "outputs");
        PUSH(arena, chosen, port);
    }
    while (graph->outputs.count)
        graph_remove_output(graph, graph->outputs.count - 1);
    FOR_EACH (port, chosen)
        graph_add_output(graph, port->name, port->value)->annotations = port->annotations;
}

/* Gives `input` the type of the inner tensor that it replaces. Each dynamic size becomes a new
 * symbol with the same name, unless it is named and `keeps_symbols` is set. */
static bool copy_input_type(Model *model, Value *input, const Value *inner, bool keeps_symbols)
{
    Shape shape = *inner->shape;
    for (int axis = 0; axis < shape.rank; axis++) {
        Str name = dim_get_name(shape.dims[axis]);
        if (!dim_is_const(shape.dims[axis]) && !(name.size && keeps_symbols))
            shape.dims[axis] = dim_new_input_symbol(model->dims, name);
    }
    return value_refine(model, input, inner->elem, get_rank(input) == RANK_UNKNOWN ? &shape : NULL);
}

static void select_inputs(Cut *cut, const Strs *names, Values *inner_tensors)
{
    Graph *graph = cut->graph;
    Model *model = graph->model;
    Ports chosen = {0};
    FOR_EACH (name, *names) {
        Value *value = find_tensor(graph, *name, "inputs");
        if (value->producer || value->constant) {
            Value *input = graph_add_input(graph, value->name, ELEM_UNKNOWN, NULL);
            /* If the reader typed this value, it typed its users with the same symbols. */
            copy_input_type(model, input, value, true);
            input->annotations = value->annotations;
            value_replace_uses(value, input);
            PUSH(model->arena, *inner_tensors, value);
            PUSH(model->arena, cut->untyped, input);
            value = input;
        }
        Port port = graph->inputs.items[value->index];
        require_unique_port(model->cx, &chosen, port.name, "inputs");
        PUSH(model->arena, chosen, port);
    }
    cut->input_count = chosen.count;

    FOR_EACH (port, chosen)
        port->value->index = -1;
    FOR_EACH (port, graph->inputs)
        if (port->value->index >= 0)
            PUSH(model->arena, chosen, *port);
    graph->inputs = chosen;
    FOR_EACH (port, chosen)
        port->value->index = (int)(port - chosen.items);
}

/* An input is live even if only its shape is used. */
static const bool *find_live_values(Graph *graph)
{
    bool *is_live = NEW_ARRAY(graph->model->arena, bool, graph->model->value_ids);
    graph_sort(graph);
    for (const Node *node = graph->sink; node;
         node = node == graph->sink ? graph->last : node->prev) {
        bool is_node_live = node == graph->sink;
        for (int i = 0; i < node->out_count; i++)
            is_node_live |= is_live[node->out[i]->id];
        for (int i = 0; i < node->in_count && is_node_live; i++)
            if (node->in[i])
                is_live[node->in[i]->id] = true;
    }
    return is_live;
}

Cut cut_begin(Model *model, const Options *options)
{
    Graph *graph = model->graphs.items[0];
    Cut cut = {graph, .input_count = SIZE_MAX, .assumes_equal_dims = options->assume_equal_dims};
    if (options->outputs.count)
        select_outputs(graph, &options->outputs);
    if (options->outputs.count && !options->inputs.count)
        cut.is_live = find_live_values(graph);
    cut.output_count = graph->outputs.count;

    Values inner = {0};
    if (options->inputs.count)
        select_inputs(&cut, &options->inputs, &inner);
    set_input_shapes(model, options);
    size_t untyped = 0;
    for (size_t i = 0; i < inner.count; i++) {
        if (value_is_typed(cut.untyped.items[i]))
            continue;
        cut.untyped.items[untyped++] = cut.untyped.items[i];
        graph_add_output(graph, STR(""), inner.items[i]);
    }
    cut.untyped.count = untyped;
    return cut;
}

bool cut_propagate_types(Cut *cut)
{
    bool changed = false;
    for (size_t i = 0; i < cut->untyped.count; i++) {
        Value *input = cut->untyped.items[i];
        if (!copy_input_type(cut->graph->model, input,
                             graph_get_output(cut->graph, cut->output_count + i),
                             cut->assumes_equal_dims))
            continue;
        changed = true;
        FOR_USES (use, input)
            use->node->marks |= MARK_STALE;
    }
    return changed;
}

void cut_remove_extra_outputs(Cut *cut)
{
    while (cut->graph->outputs.count > cut->output_count)
        graph_remove_output(cut->graph, cut->graph->outputs.count - 1);
    FOR_EACH (input, cut->untyped)
        if (!value_is_typed(*input))
            fail(cut->graph->model->cx, NF_USAGE,
                 "--inputs: the type of \"" STR_FMT
                 "\" cannot be inferred; give its shape with --input-shape",
                 STR_ARG((*input)->name));
}

void cut_finish(Cut *cut)
{
    Graph *graph = cut->graph;
    for (size_t i = graph->inputs.count; i--;) {
        const Port *port = &graph->inputs.items[i];
        if (i >= cut->input_count && port->value->uses && port->default_value)
            value_replace_uses(port->value, port->default_value);
        if (i >= cut->input_count && port->value->uses)
            fail(graph->model->cx, NF_USAGE,
                 "the outputs also need the input \"" STR_FMT "\"; add it to --inputs",
                 STR_ARG(port->name));
        if (i >= cut->input_count ||
            (cut->is_live && !cut->is_live[port->value->id] && !port->value->uses))
            graph_remove_input(graph, i);
    }
}
