/* Models and graphs: their interfaces, captures and order. */
#include "ir/graph.h"

Model *model_new(Arena *arena)
{
    static const Shape unranked = {.rank = RANK_UNKNOWN};
    Model *model = NEW(arena, Model);
    model->cx = arena->cx;
    model->arena = arena;
    model->dims = dim_table_new(arena);
    model->shapes.arena = model->attrs.arena = model->folded.arena = arena;
    model->unranked = &unranked;
    model->node_limit = MAX_NODES_CREATED;
    return model;
}

Graph *graph_new(Model *model)
{
    static const Op sink = {.id = OP_RETURN, .name = "return", .operands = "p+", .traits = UNTYPED};
    Graph *graph = NEW(model->arena, Graph);
    graph->model = model;
    graph->sink = node_new(graph, NULL, &sink, NULL, NULL, 0, 0);
    return graph;
}

Value *graph_add_input(Graph *graph, Str name, ElemType elem, const Shape *shape)
{
    Value *value = value_new(graph->model);
    value_set_type(graph->model, value, elem, shape);
    value->name = name;
    value->index = (int)graph->inputs.count;
    PUSH(graph->model->arena, graph->inputs, (Port){.name = name, .value = value});
    return value;
}

Value *graph_replace_input(Graph *graph, size_t index, ElemType elem, const Shape *shape)
{
    Port *port = &graph->inputs.items[index];
    Value *value = value_new(graph->model);
    value_set_type(graph->model, value, elem, shape);
    value->name = port->value->name;
    value->index = (int)index;
    value->annotations = port->value->annotations;
    port->default_value = NULL;
    return port->value = value;
}

Port *graph_add_output(Graph *graph, Str name, Value *value)
{
    node_append_operand(graph->sink, value);
    PUSH(graph->model->arena, graph->outputs, (Port){.name = name});
    return &graph->outputs.items[graph->outputs.count - 1];
}

static void remove_port(Ports *ports, size_t index)
{
    memmove(&ports->items[index], &ports->items[index + 1],
            (--ports->count - index) * sizeof(Port));
}

void graph_remove_input(Graph *graph, size_t index)
{
    assert(!graph->inputs.items[index].value->uses);
    remove_port(&graph->inputs, index);
    for (size_t i = index; i < graph->inputs.count; i++)
        graph->inputs.items[i].value->index = (int)i;
}

void graph_remove_output(Graph *graph, size_t index)
{
    node_remove_operand(graph->sink, (int)index);
    remove_port(&graph->outputs, index);
}

Value *get_captured_value(const Graph *body, size_t input)
{
    const Node *owner = body->owner;
    int from_end = (int)(body->inputs.count - input);
    return owner && from_end <= owner->capture_count ? owner->in[owner->in_count - from_end] : NULL;
}

/* Returns the index of the operand by which `node` captures `value`, or -1. The captures and the
 * value's uses are searched in lockstep, because either list may be long. */
static int find_capture_index(const Node *node, const Value *value)
{
    int first = node->in_count - node->capture_count, index = first;
    for (const Use *use = value->uses; use && index < node->in_count; use = use->next, index++) {
        if (node->in[index] == value)
            return index;
        if (use->node == node && use->index >= first)
            return use->index;
    }
    return -1;
}

Value *graph_capture(Graph *body, Value *outer)
{
    Node *owner = body->owner;
    int index = find_capture_index(owner, outer);
    if (index >= 0)
        return body->inputs.items[body->inputs.count - (size_t)(owner->in_count - index)].value;

    node_append_operand(owner, outer);
    owner->capture_count++;
    for (int i = 0; i < owner->body_count; i++)
        graph_add_input(owner->bodies[i], outer->name, outer->elem, outer->shape)->symbolic_data =
            outer->symbolic_data;
    return body->inputs.items[body->inputs.count - 1].value;
}

/* A depth-first traversal without a stack: a producer that follows its user is moved directly
 * before it and visited next. */
void graph_sort(Graph *graph)
{
    if (graph->is_sorted)
        return;
    /* A node's `cursor` counts its visited operands, and is set to `placed_mark` when it is
     * placed. */
    int placed_mark = -++graph->model->sort_count;
    for (Node *node = graph->first; node;) {
        node->cursor = MAX(node->cursor, 0);
        if (node->cursor == node->in_count) {
            node->cursor = placed_mark;
            node = node->next;
            continue;
        }
        const Value *operand = node->in[node->cursor++];
        Node *producer = operand ? operand->producer : NULL;
        if (!producer || producer->cursor == placed_mark)
            continue;
        REQUIRE(graph->model->cx, producer->cursor <= 0, "the graph has a cycle through %s",
                node_get_label(producer));
        node_move(producer, graph, node);
        node = producer;
    }
    graph->is_sorted = true;
}

static void visit_nested_graphs(Graph *graph, void (*visit)(Graph *graph, void *data), void *data)
{
    visit(graph, data);
    if (!graph->model->has_bodies)
        return;
    FOR_NODES (node, graph)
        for (int i = 0; i < node->body_count; i++)
            visit_nested_graphs(node->bodies[i], visit, data);
}

void visit_graphs(Model *model, void (*visit)(Graph *graph, void *data), void *data)
{
    for (size_t i = 0; i < model->graphs.count; i++)
        visit_nested_graphs(model->graphs.items[i], visit, data);
}

void annotation_add(Model *model, Annotation **list, Str key, Str bytes)
{
    while (*list)
        list = &(*list)->next;
    *list = arena_copy(model->arena, &(Annotation){key, bytes, NULL}, 1, sizeof(Annotation));
}

const Annotation *annotation_find(const Annotation *list, Str key)
{
    while (list && !str_is_equal(list->key, key))
        list = list->next;
    return list;
}
