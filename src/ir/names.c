/* Assigns a unique name to every value, keeping the source's names where possible. */
#include "ir/graph.h"

typedef struct Namer {
    Model *model;
    Table taken;
    bool *named; /* Indexed by value id. */
    Values unnamed;
} Namer;

static bool try_assign_name(Namer *namer, Value *value, Str name)
{
    void **owner = name.size ? map_get_slot(&namer->taken, name) : NULL;
    if (!owner || *owner)
        return false;
    *owner = value;
    value->name = name;
    return true;
}

static void keep_name(Namer *namer, Value *value)
{
    if (!value || namer->named[value->id] || (value->is_omitted && !value->uses))
        return;
    namer->named[value->id] = true;
    if (!try_assign_name(namer, value, value->name))
        PUSH(namer->taken.arena, namer->unnamed, value);
}

/* Graphs of the top level are separate scopes in every format, so their ports may share names. */
static void name_port(Namer *namer, Value *value, Str name)
{
    if (namer->named[value->id] || !name.size)
        return;
    namer->named[value->id] = true;
    try_assign_name(namer, value, name);
    value->name = name;
}

static void keep_names(Graph *graph, void *data)
{
    Namer *namer = data;
    for (size_t i = 0; i < graph->inputs.count; i++) {
        Value *input = graph->inputs.items[i].value;
        if (get_captured_value(graph, i))
            namer->named[input->id] = true;
        keep_name(namer, input);
    }
    FOR_NODES (node, graph) {
        for (int i = 0; i < node->in_count; i++)
            keep_name(namer, node->in[i]);
        for (int i = 0; i < node->out_count; i++)
            keep_name(namer, node->out[i]);
    }
    for (size_t i = 0; i < graph->outputs.count; i++)
        keep_name(namer, graph_get_output(graph, i));
}

/* Returns "stem_number". Most values of a converted model need one, so this avoids printf. */
static Str format_numbered_name(Arena *arena, Str stem, size_t number)
{
    size_t size = stem.size + 2;
    for (size_t rest = number; rest >= 10; rest /= 10)
        size++;
    char *text = arena_alloc(arena, size, 1);
    memcpy(text, stem.data, stem.size);
    text[stem.size] = '_';
    for (size_t index = size - 1; index > stem.size; index--, number /= 10)
        text[index] = (char)('0' + number % 10);
    return (Str){text, size};
}

static Str get_name_stem(const Value *value)
{
    if (value->name.size)
        return value->name;
    if (value->producer)
        return node_get_op_name(value->producer);
    return is_model_constant(value) ? STR("const") : STR("input");
}

static void name_captures(Graph *graph, void *data)
{
    (void)data;
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const Value *outer = get_captured_value(graph, i);
        if (outer)
            graph->inputs.items[i].value->name = outer->name;
    }
}

void assign_value_names(Model *model)
{
    Arena scratch = {.cx = model->cx};
    Namer namer = {model, {.arena = &scratch}, NEW_ARRAY(&scratch, bool, model->value_ids)};
    table_reserve(&namer.taken, model->graphs.items[0]->node_count * 2);
    FOR_EACH (graph, model->graphs) {
        FOR_EACH (port, (*graph)->inputs)
            name_port(&namer, port->value, port->name);
        for (size_t i = 0; i < (*graph)->outputs.count; i++)
            name_port(&namer, graph_get_output(*graph, i), (*graph)->outputs.items[i].name);
    }
    visit_graphs(model, keep_names, &namer);

    size_t number = 0;
    FOR_EACH (value, namer.unnamed)
        while (!try_assign_name(
            &namer, *value, format_numbered_name(model->arena, get_name_stem(*value), number++)))
            continue;
    visit_graphs(model, name_captures, NULL);
    arena_release(&scratch);
}
