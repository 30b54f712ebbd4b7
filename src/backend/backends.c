/* The set of back ends: their options, their rules, and which of them gets a node. */
#include "backend/backends.h"

static void insert_by_cost(Arena *arena, Engines *engines, Engine *engine)
{
    PUSH(arena, *engines, engine);
    Engine **slot = &engines->items[engines->count - 1];
    for (; slot > engines->items && slot[-1]->table.cost > engine->table.cost; slot--)
        slot[0] = slot[-1];
    *slot = engine;
}

void backends_add(Backends *backends, Engine *engine)
{
    Model *model = backends->model;
    const char *name = engine->table.name;
    bool is_duplicate = strcmp(name, backends->cpu->table.name) == 0;
    FOR_EACH (other, backends->all)
        is_duplicate |= strcmp(name, (*other)->table.name) == 0;
    if (is_duplicate)
        fail(model->cx, NF_USAGE, "two back ends have the name \"%s\"", name);
    engine->backends = backends;
    insert_by_cost(model->arena, &backends->all, engine);
    if (engine->table.scope == NF_SCOPE_ENGINE)
        insert_by_cost(model->arena, &backends->accelerators, engine);
}

const char *backends_get_option(Backends *backends, Str key)
{
    Arena *arena = backends->model->arena;
    PUSH(arena, backends->queried_keys, str_copy(arena, key));
    for (size_t i = backends->options.count; i--;) {
        Str value = backends->options.items[i];
        if (str_is_equal(str_take_until(&value, '='), key))
            return str_copy(arena, value).data;
    }
    return NULL;
}

RuleSet backends_get_rules(const Backends *backends, NfRuleKind kind)
{
    Arena *arena = backends->model->arena;
    ARRAY(const RuleSet *) parts = {0};
    FOR_EACH (engine, backends->all)
        for (size_t i = 0; i < (*engine)->table.rule_count; i++)
            if ((*engine)->rules[i].plugin_rule.kind == kind)
                PUSH(arena, parts, &(*engine)->rules[i].set);
    if (parts.count)
        PUSH(arena, parts, NULL);
    return (RuleSet){.parts = parts.items};
}

Engine *find_owning_engine(const Backends *backends, const Node *node)
{
    FOR_EACH (engine, backends->all)
        if (engine_owns_node(*engine, node))
            return *engine;
    return NULL;
}

Engine *select_engine(const Backends *backends, const Node *node)
{
    Engine *owner = find_owning_engine(backends, node);
    if (owner)
        return owner->table.scope == NF_SCOPE_ENGINE ? owner : backends->cpu;
    FOR_EACH (engine, backends->accelerators)
        if (!engine_check_node(*engine, node))
            return *engine;
    return backends->cpu;
}

static void lower_plugin_ops(Builder *b, Graph *graph)
{
    const Target *target = get_target(b);
    FOR_NODES (node, graph) {
        if (!find_owning_engine(get_pass_data(b), node) || !begin_in_place_rewrite(b, node))
            continue;
        Str name = node->foreign->name, domain = str_take_until(&name, '.');
        Foreign custom =
            target->make_custom_operator(b->model, domain, name, node->foreign->payload);
        node->foreign = arena_copy(b->model->arena, &custom, 1, sizeof custom);
    }
}

const Pass custom_operators_pass = {"custom-operators",
                                    "Write plug-in ops as the format's custom operators",
                                    .run = lower_plugin_ops, .kind = RULE_LOWER};
