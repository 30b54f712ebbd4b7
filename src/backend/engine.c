#include "backend/engine.h"

#include "ops/notation.h"
#include "platform/process.h"

enum { DEFAULT_STREAMS = 4 };

/* The struct sizes in version 1 of the header. Members added later can be missing from a table. */
#define MIN_BACKEND_SIZE (offsetof(NfBackend, stream) + sizeof(void (*)(void)))
#define MIN_RULE_SIZE (offsetof(NfRule, apply) + sizeof(void (*)(void)))

void engine_rethrow_failure(Engine *engine)
{
    NfStatus status = engine->status;
    engine->status = NF_OK;
    if (status != NF_OK)
        fail(engine->arena->cx, status, "%s", engine->failure);
}

static Value *run_plugin_rule(Builder *b, Node *node)
{
    const EngineRule *rule = (const EngineRule *)get_current_rule(b);
    Engine *engine = rule->engine;
    if (engine->status != NF_OK || !node->out_count)
        return NULL;
    engine->rule = b;
    Value *result = (Value *)rule->plugin_rule.apply(&engine->host, (NfNode *)node);
    engine->rule = NULL;
    engine_rethrow_failure(engine);
    REQUIRE(b->cx, !result || !result->producer || result->producer->graph == b->graph,
            "the replacement value belongs to another graph");
    return result == node->out[0] ? NULL : result;
}

static void set_rule_root(Arena *arena, Rule *rule, const char *op)
{
    if (strchr(op, '.')) {
        rule->foreign = op;
        return;
    }
    Lexer lexer;
    lexer_init(&lexer, arena, str_from(op));
    rule->ops[0] = parse_op(&lexer)->id;
}

static void import_rules(Engine *engine)
{
    static const RuleKind kinds[] = {[NF_RULE_OPTIMIZE] = RULE_OPTIMIZE,
                                     [NF_RULE_DECOMPOSE] = RULE_DECOMPOSE,
                                     [NF_RULE_HOOK_OPTIONAL] = RULE_OPTIMIZE,
                                     [NF_RULE_HOOK_NEEDED] = RULE_LOWER};
    const NfBackend *table = &engine->table;
    Context *cx = engine->arena->cx;
    REQUIRE(cx, table->rules || !table->rule_count, "`rule_count` is %zu, but `rules` is NULL",
            table->rule_count);
    engine->rules = NEW_ARRAY(engine->arena, EngineRule, table->rule_count);
    for (size_t i = 0; i < table->rule_count; i++) {
        EngineRule *rule = &engine->rules[i];
        const NfRule *plugin_rule = &rule->plugin_rule;
        memcpy(&rule->plugin_rule, (const char *)table->rules + i * table->rule_size,
               table->rule_size);
        REQUIRE(cx,
                plugin_rule->name && plugin_rule->apply &&
                    (size_t)plugin_rule->kind < COUNT_OF(kinds),
                "`rules[%zu]` needs a `name`, an `apply` function and a valid `kind`", i);
        rule->engine = engine;
        rule->rule = (Rule){plugin_rule->name, plugin_rule->summary, run_plugin_rule};
        rule->set = (RuleSet){table->name, kinds[plugin_rule->kind], &rule->rule, 1};
        if (plugin_rule->op)
            set_rule_root(engine->arena, &rule->rule, plugin_rule->op);
    }
}

bool is_engine_name(const char *name)
{
    return name && *name && !name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-_")];
}

static void validate_backend_table(Context *cx, const NfBackend *table)
{
    REQUIRE(cx, table, "netfold_backend() returned NULL");
    REQUIRE(cx, table->version == NF_BACKEND_VERSION,
            "it was built for version %u of the back-end interface, but this netfold has version "
            "%d; rebuild it",
            table->version, NF_BACKEND_VERSION);
    REQUIRE(cx, table->backend_size >= MIN_BACKEND_SIZE && table->rule_size >= MIN_RULE_SIZE,
            "`backend_size` is %u and `rule_size` is %u, expected at least %zu and %zu; start the "
            "table with NF_BACKEND_HEADER",
            table->backend_size, table->rule_size, MIN_BACKEND_SIZE, MIN_RULE_SIZE);
    REQUIRE(cx,
            table->backend_size <= sizeof(NfBackend) && table->rule_size <= sizeof(NfRule) &&
                table->host_size <= sizeof(NfHost),
            "it was built for a newer netfold: the sizes of its table, rule and host are %u, %u "
            "and %u, "
            "expected at most %zu, %zu and %zu; update netfold or rebuild it",
            table->backend_size, table->rule_size, table->host_size, sizeof(NfBackend),
            sizeof(NfRule), sizeof(NfHost));
    REQUIRE(cx, is_engine_name(table->name),
            "`name` is \"%s\", expected lowercase letters, digits, - and _",
            table->name ? table->name : "");
    REQUIRE(cx, table->rejects || table->scope == NF_SCOPE_GRAPH,
            "`scope` is NF_SCOPE_ENGINE, but the table has no `rejects` function");
    REQUIRE(cx, (unsigned)table->layout <= NF_CHANNELS_LAST, "`layout` is %d, expected an NfLayout",
            (int)table->layout);
    REQUIRE(cx, table->streams >= 0 && table->streams <= MAX_STREAMS,
            "`streams` is %d, expected 0 to %d", table->streams, MAX_STREAMS);
}

Engine *engine_new(Arena *arena, const NfBackend *table, void *state)
{
    validate_backend_table(arena->cx, table);
    Engine *engine = NEW(arena, Engine);
    memcpy(&engine->table, table, table->backend_size);
    if (!table->streams)
        engine->table.streams = DEFAULT_STREAMS;
    if (table->max_rank <= 0 || table->max_rank > MAX_RANK)
        engine->table.max_rank = MAX_RANK;
    engine->arena = arena;
    engine->host.state = state;

    import_rules(engine);
    return engine;
}

static const char *check_target_support(NfHost *host, const NfNode *node)
{
    const Target *target = host->state;
    return target->get_unsupported_reason(target, (const Node *)node);
}

Engine *engine_from_target(Arena *arena, const Target *target, const char *name)
{
    NfBackend table = {NF_BACKEND_HEADER, .name = name, .max_rank = target->max_rank,
                       .layout =
                           target->layout == CHANNELS_LAST ? NF_CHANNELS_LAST : NF_CHANNELS_FIRST,
                       .rejects = check_target_support};
    return engine_new(arena, &table, (void *)target);
}

typedef struct PluginLoad {
    Arena *arena;
    const char *path;
    Engine *engine;
} PluginLoad;

static void open_library(void *data)
{
    PluginLoad *plugin = data;
    Context *cx = plugin->arena->cx;
    const char *error;
    void *library = os_load_library(plugin->path, &error);
    if (!library)
        fail(cx, NF_IO, "%s", error);
    defer(cx, os_unload_library, library);
    const NfBackend *(*entry)(void) =
        (const NfBackend *(*)(void))os_find_function(library, "netfold_backend");
    REQUIRE(cx, entry, "the library does not export netfold_backend()");
    plugin->engine = engine_new(plugin->arena, entry(), NULL);
}

Engine *engine_load(Arena *arena, const char *path)
{
    PluginLoad plugin = {arena, path};
    if (call_protected(arena->cx, open_library, &plugin) != NF_OK)
        rethrow_with_context(arena->cx, "cannot load the plug-in %s", path);
    return plugin.engine;
}

bool engine_owns_node(const Engine *engine, const Node *node)
{
    return node->foreign && node_has_dialect(node, str_from(engine->table.name));
}

static bool exceeds_rank(Value *const *values, int count, int rank)
{
    for (int i = 0; i < count; i++)
        if (values[i] && get_rank(values[i]) > rank)
            return true;
    return false;
}

const char *engine_check_node(Engine *engine, const Node *node)
{
    if (engine_owns_node(engine, node))
        return NULL;
    if (exceeds_rank(node->in, node->in_count, engine->table.max_rank) ||
        exceeds_rank(node->out, node->out_count, engine->table.max_rank))
        return "the rank of a tensor exceeds `max_rank`";
    const char *reason = engine->table.rejects(&engine->host, (const NfNode *)node);
    for (int i = 0; !reason && i < node->body_count; i++)
        FOR_NODES (inner, node->bodies[i])
            if (engine_check_node(engine, inner))
                return "a node in a nested graph is not supported";
    return reason;
}

ElemType get_compute_elem(const Node *node)
{
    const Value *first = node->in_count ? node->in[0] : NULL;
    if (!first)
        return node->out_count ? node->out[0]->elem : ELEM_UNKNOWN;
    const Node *producer = node->quant_mode == QUANT_INTEGER ? first->producer : NULL;
    /* The activation of a quantized group follows the node whose operand is dequantized. */
    if (producer && producer->quant_mode == QUANT_INTEGER && !is_op(producer, OP_DEQUANTIZE) &&
        producer->in_count && producer->in[0])
        producer = producer->in[0]->producer;
    return producer && is_op(producer, OP_DEQUANTIZE) ? producer->in[0]->elem : first->elem;
}
