/* Nodes: their position in a graph, their operands and their bodies. */
#include "ir/graph.h"

static void update_use_count(Model *model, Value *value, int change)
{
    bool was_used = value->use_count > 0;
    value->use_count += change;
    if (value->constant && was_used != (value->use_count > 0))
        model->constant_bytes += change * (int64_t)constant_get_bytes(value->constant);
}

void node_set_operand(Node *node, int index, Value *value)
{
    Model *model = node->graph->model;
    Use *use = &node->uses[index];
    if (node->in[index]) {
        *use->link = use->next;
        if (use->next)
            use->next->link = use->link;
        update_use_count(model, node->in[index], -1);
    }
    node->in[index] = value;
    if (value) {
        node->graph->is_sorted &= !value->producer;
        *use = (Use){node, index, value->uses, &value->uses};
        if (value->uses)
            value->uses->link = &use->next;
        value->uses = use;
        update_use_count(model, value, 1);
    }
}

void value_replace_uses(Value *old, Value *replacement)
{
    while (old != replacement && old->uses)
        node_set_operand(old->uses->node, old->uses->index, replacement);
}

static void reserve_operands(Node *node, int capacity)
{
    Arena *arena = node->graph->model->arena;
    Value **operands = NEW_ARRAY(arena, Value *, capacity);
    Use *uses = NEW_ARRAY(arena, Use, capacity);
    for (int i = 0; i < node->in_count; i++) {
        operands[i] = node->in[i];
        if (!operands[i])
            continue;
        uses[i] = node->uses[i];
        *uses[i].link = &uses[i];
        if (uses[i].next)
            uses[i].next->link = &uses[i].next;
    }
    node->in = operands;
    node->uses = uses;
    node->in_capacity = capacity;
}

void node_append_operand(Node *node, Value *value)
{
    if (node->in_count == node->in_capacity)
        reserve_operands(node, 2 * node->in_capacity + 1);
    node_set_operand(node, node->in_count++, value);
}

void node_remove_operand(Node *node, int index)
{
    for (int i = index; i < node->in_count; i++)
        node_set_operand(node, i, i + 1 < node->in_count ? node->in[i + 1] : NULL);
    node->in_count--;
}

static void link_node(Node *node, Graph *graph, Node *next)
{
    if (next == graph->sink)
        next = NULL;
    node->graph = graph;
    node->next = next;
    node->prev = next ? next->prev : graph->last;
    *(node->prev ? &node->prev->next : &graph->first) = node;
    *(next ? &next->prev : &graph->last) = node;
    graph->node_count++;
    graph->is_sorted = false;
}

static void unlink_node(Node *node)
{
    Graph *graph = node->graph;
    *(node->prev ? &node->prev->next : &graph->first) = node->next;
    *(node->next ? &node->next->prev : &graph->last) = node->prev;
    graph->node_count--;
}

void require_node_capacity(const Model *model, size_t count)
{
    if (model->node_ids + count > model->node_limit)
        fail(model->cx, NF_UNSUPPORTED,
             "the model has or expands to at least %zu nodes, above the limit of %u",
             model->node_ids + count, model->node_limit);
}

Node *node_new(Graph *graph, Node *next, const Op *op, const Attrs *attrs, Value *const *operands,
               int operand_count, int result_count)
{
    Model *model = graph->model;
    require_node_capacity(model, 1);
    Node *node = NEW(model->arena, Node);
    node->op = op;
    node->attrs = attrs_intern(&model->attrs, attrs, op->attrs);
    node->id = model->node_ids++;
    node->graph = graph;
    node->marks = MARK_STALE;

    int slots = MAX(operand_count, op_count_slots(op));
    reserve_operands(node, slots);
    node->in_count = slots;
    for (int i = 0; operands && i < operand_count; i++)
        node_set_operand(node, i, operands[i]);

    node->out = NEW_ARRAY(model->arena, Value *, result_count);
    node->out_count = result_count;
    for (int i = 0; i < result_count; i++) {
        node->out[i] = value_new(model);
        node->out[i]->producer = node;
        node->out[i]->index = i;
    }
    if (op->id != OP_RETURN)
        link_node(node, graph, next);
    return node;
}

void node_move(Node *node, Graph *graph, Node *next)
{
    unlink_node(node);
    link_node(node, graph, next);
}

void node_set_bodies(Node *node, Graph *const *bodies, int count, int capture_count)
{
    node->bodies = arena_copy(node->graph->model->arena, bodies, (size_t)count, sizeof(Graph *));
    node->body_count = count;
    node->capture_count = capture_count;
    node->graph->model->has_bodies = true;
    for (int i = 0; i < count; i++)
        bodies[i]->owner = node;
}

/* Bodies can use the model's constants, so their uses must be removed too. */
static void release_operands(Node *node)
{
    for (int i = 0; i < node->in_count; i++)
        node_set_operand(node, i, NULL);
    for (int i = 0; i < node->body_count; i++) {
        Graph *body = node->bodies[i];
        if (body->owner != node)
            continue;
        release_operands(body->sink);
        FOR_NODES (inner, body)
            release_operands(inner);
    }
    node->graph = NULL;
}

void node_erase(Node *node)
{
    for (int i = 0; i < node->out_count; i++)
        assert(!node->out[i]->uses);
    unlink_node(node);
    release_operands(node);
}

bool node_changes_state(const Node *node)
{
    for (int i = 0; i < node->body_count; i++)
        if (node->bodies[i]->owner == node)
            FOR_NODES (inner, node->bodies[i])
                if (node_changes_state(inner))
                    return true;
    return node->foreign && node->foreign->effect == EFFECT_STATE;
}

bool node_has_dialect(const Node *node, Str dialect)
{
    Str name = node->foreign ? node->foreign->name : (Str){0};
    return name.size && str_is_equal(str_take_until(&name, '.'), dialect);
}

bool node_is_dead(const Node *node)
{
    for (int i = 0; i < node->out_count; i++)
        if (node->out[i]->uses)
            return false;
    return !is_op(node, OP_RETURN) && !node_changes_state(node);
}

Str node_get_op_name(const Node *node)
{
    return node->foreign ? node->foreign->name : str_from(node->op->name);
}

Str node_get_name(const Node *node)
{
    Str name = node->name;
    for (int i = 0; i < node->out_count && !name.size; i++)
        name = node->out[i]->name;
    return name;
}

/* Returns the first named result of a user, or else the first named operand. */
static Str find_neighbor_name(const Node *node, bool *is_downstream)
{
    enum { MAX_DISTANCE = 32 };
    const Node *user = node;
    *is_downstream = true;
    for (int i = 0; i < MAX_DISTANCE && user->out_count && user->out[0]->uses; i++) {
        const Use *use = user->out[0]->uses;
        user = use->node;
        const Graph *graph = user->graph;
        Str name =
            user == graph->sink ? graph->outputs.items[use->index].name : node_get_name(user);
        if (name.size)
            return name;
    }
    *is_downstream = false;
    for (int i = 0; i < node->in_count; i++)
        if (node->in[i] && node->in[i]->name.size)
            return node->in[i]->name;
    return STR("");
}

const char *node_describe(const Node *node)
{
    Arena *arena = node->graph->model->arena;
    Str name = node_get_name(node);
    if (name.size)
        return str_format(arena, "\"" STR_FMT "\"", STR_ARG(name)).data;
    bool is_downstream;
    name = find_neighbor_name(node, &is_downstream);
    if (!name.size)
        return str_format(arena, "#%u", node->id).data;
    return str_format(arena, "#%u %s \"" STR_FMT "\"", node->id, is_downstream ? "before" : "after",
                      STR_ARG(name))
        .data;
}

const char *node_get_label(const Node *node)
{
    Str op = node_get_op_name(node);
    return str_format(node->graph->model->arena, STR_FMT " %s", STR_ARG(op), node_describe(node))
        .data;
}
