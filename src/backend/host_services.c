/* The NfHost functions that can fail. A failure must not unwind through the plug-in, so it is
 * caught here and stored in the engine until the plug-in returns. */
#include "backend/backends.h"
#include "backend/host.h"
#include "ops/notation.h"

/* The arguments and the result of one call. Each function uses a subset of the arguments. */
typedef struct HostCall {
    const char *name, *text;
    NfText options;
    Node *node;
    Value *old, *replacement;
    NfValue *const *operands;
    int operand_count, result_count;
    const NfType *types;
    const void *source;
    void *destination;
    size_t bytes;

    Engine *engine;
    void (*handler)(struct HostCall *call);
    const void *result;
} HostCall;

static void run_handler(void *data)
{
    HostCall *call = data;
    call->handler(call);
}

static void store_failure(void *data)
{
    Engine *engine = data;
    engine->failure = str_copy(engine->arena, str_from(get_error_message(engine->arena->cx))).data;
}

static void *dispatch_call(NfHost *host, void (*function)(HostCall *call), HostCall call)
{
    Engine *engine = call.engine = (Engine *)host;
    call.handler = function;
    if (engine->status != NF_OK)
        return NULL;
    NfStatus status = call_protected(engine->arena->cx, run_handler, &call);
    if (status == NF_OK)
        return (void *)call.result;
    engine->status = status;
    engine->failure = "out of memory";
    call_protected(engine->arena->cx, store_failure, engine);
    return NULL;
}

static Context *get_context(const HostCall *call)
{
    return call->engine->arena->cx;
}

static Str copy_text(const HostCall *call, Str text)
{
    return str_copy(call->engine->arena, text);
}

static void handle_option(HostCall *call)
{
    call->result = backends_get_option(call->engine->backends, str_from(call->name));
}

static const char *host_get_option(NfHost *host, const char *key)
{
    return dispatch_call(host, handle_option, (HostCall){key});
}

static void handle_note(HostCall *call)
{
    add_note(get_context(call), "%s: %s", call->engine->table.name, call->text);
}

static void host_add_note(NfHost *host, const char *text)
{
    dispatch_call(host, handle_note, (HostCall){.text = text});
}

static void handle_takes(HostCall *call)
{
    const Node *node = call->node;
    if (node && node->graph && select_engine(call->engine->backends, node) == call->engine)
        call->result = node;
}

static bool host_takes_node(NfHost *host, const NfNode *node)
{
    return dispatch_call(host, handle_takes, (HostCall){.node = (Node *)node});
}

static void handle_read(HostCall *call)
{
    Constant *constant = call->old ? call->old->constant : NULL;
    if (!constant || constant_get_bytes(constant) != call->bytes)
        return;
    constant_read(constant, call->destination);
    call->result = constant;
}

static bool host_read_constant(NfHost *host, const NfValue *constant, void *to, size_t bytes)
{
    return dispatch_call(host, handle_read,
                         (HostCall){.old = (Value *)constant, .destination = to, .bytes = bytes});
}

/* Building */

static Builder *require_builder(const HostCall *call)
{
    if (!call->engine->rule)
        fail(get_context(call), NF_INTERNAL, "the graph can be changed only inside a rule");
    return call->engine->rule;
}

static Lexer create_lexer(const HostCall *call, const char *text)
{
    Lexer lexer;
    lexer_init(&lexer, get_scratch(require_builder(call)), str_from(text ? text : ""));
    return lexer;
}

static Value *const *get_operands(const HostCall *call)
{
    Context *cx = get_context(call);
    REQUIRE(cx, call->operand_count >= 0 && call->result_count > 0,
            "expected `operand_count` >= 0 and `result_count` >= 1, got %d and %d",
            call->operand_count, call->result_count);
    Value **operands = NEW_ARRAY(get_scratch(require_builder(call)), Value *, call->operand_count);
    for (int i = 0; i < call->operand_count; i++) {
        operands[i] = (Value *)call->operands[i];
        const Node *producer = operands[i] ? operands[i]->producer : NULL;
        REQUIRE(cx, !producer || producer->graph == require_builder(call)->graph,
                "operand %d belongs to another graph", i);
    }
    return operands;
}

static void handle_build(HostCall *call)
{
    Builder *b = require_builder(call);
    Lexer lexer = create_lexer(call, call->name);
    const Op *op = parse_op(&lexer);
    REQUIRE(b->cx, op->id != OP_FOREIGN && op->id != OP_IF && op->id != OP_LOOP,
            "a plug-in cannot build %s", op->name);
    Attrs attrs = {0};
    for (lexer = create_lexer(call, call->text); lexer.kind != TOKEN_END;) {
        AttrId id = require_attr(lexer.arena, op, lexer_parse_name(&lexer));
        lexer_expect(&lexer, "=");
        parse_attr(&lexer, &attrs, id);
    }
    call->result =
        build_node(b, op->id, &attrs, get_operands(call), call->operand_count, call->result_count)
            ->out[0];
}

static NfValue *host_build_node(NfHost *host, const char *op, const char *attributes,
                                NfValue *const *operands, int operand_count, int result_count)
{
    return dispatch_call(host, handle_build,
                         (HostCall){op, attributes, .operands = operands,
                                    .operand_count = operand_count, .result_count = result_count});
}

static void handle_build_like(HostCall *call)
{
    Builder *b = require_builder(call);
    const Node *node = call->node;
    REQUIRE(b->cx, node && node->graph && !node->body_count,
            "`build_like` requires a node that is in the graph and has no nested graphs");
    call->operand_count = node->in_count;
    call->result_count = node->out_count;
    Node *copy = build_copy(b, node, NULL, get_operands(call));
    for (int i = 0; node->foreign && i < node->out_count; i++) {
        value_set_type(b->model, copy->out[i], node->out[i]->elem, node->out[i]->shape);
        copy->out[i]->is_omitted = node->out[i]->is_omitted;
    }
    call->result = copy->out[0];
}

static NfValue *host_build_like(NfHost *host, const NfNode *node, NfValue *const *operands)
{
    return dispatch_call(host, handle_build_like,
                         (HostCall){.node = (Node *)node, .operands = operands});
}

static ElemType resolve_type(const HostCall *call, const NfType *type, Shape *shape)
{
    const Value *like = (const Value *)type->like;
    Context *cx = get_context(call);
    *shape = like && !type->sizes ? *like->shape : shape_from_ints(cx, type->sizes, type->rank);
    require_valid_dims(cx, shape);
    if (like && !type->elem)
        return like->elem;
    Lexer lexer = create_lexer(call, type->elem);
    return parse_elem(&lexer);
}

static void handle_build_own(HostCall *call)
{
    Builder *b = require_builder(call);
    REQUIRE(b->cx, call->name && is_word(str_from(call->name)),
            "`build_own`: `name` is \"%s\", expected an identifier", call->name ? call->name : "");
    Foreign foreign = {str_format(b->model->arena, "%s.%s", call->engine->table.name, call->name),
                       copy_text(call, (Str){call->options.data, call->options.size})};
    Node *node =
        build_foreign(b, foreign, get_operands(call), call->operand_count, call->result_count);
    for (int i = 0; i < node->out_count; i++) {
        Shape shape;
        ElemType elem = resolve_type(call, &call->types[i], &shape);
        value_set_type(b->model, node->out[i], elem, &shape);
    }
    call->result = node->out[0];
}

static NfValue *host_build_plugin_op(NfHost *host, const char *name, NfText options,
                                     NfValue *const *operands, int operand_count,
                                     const NfType *results, int result_count)
{
    return dispatch_call(host, handle_build_own,
                         (HostCall){name, .options = options, .operands = operands,
                                    .operand_count = operand_count, .result_count = result_count,
                                    .types = results});
}

static void handle_constant(HostCall *call)
{
    Model *model = require_builder(call)->model;
    Shape shape;
    ElemType elem = resolve_type(call, call->types, &shape);
    REQUIRE(model->cx, elem_info[elem].bits, "a constant cannot be of type %s",
            elem_get_name(elem));
    int64_t count = shape_get_count(&shape).offset;
    void *data = arena_copy(model->arena, call->source, elem_count_bytes(elem, count), 1);
    call->result =
        value_from_constant(model, constant_borrow(model->arena, elem, count, data), &shape);
}

static NfValue *host_build_constant(NfHost *host, const char *elem, const int64_t *sizes, int rank,
                                    const void *data)
{
    return dispatch_call(host, handle_constant,
                         (HostCall){.types = &(NfType){NULL, elem, sizes, rank}, .source = data});
}

static void handle_replace(HostCall *call)
{
    Builder *b = require_builder(call);
    REQUIRE(b->cx, call->old && call->old->producer && call->replacement,
            "`replace` requires that `old` is a node result and `replacement` is not NULL");
    add_replacement(b, call->old, call->replacement);
}

static void host_replace_value(NfHost *host, NfValue *old, NfValue *replacement)
{
    dispatch_call(host, handle_replace,
                  (HostCall){.old = (Value *)old, .replacement = (Value *)replacement});
}

static void handle_decline(HostCall *call)
{
    decline(require_builder(call), copy_text(call, str_from(call->text)).data);
}

static NfValue *host_decline_rewrite(NfHost *host, const char *reason)
{
    return dispatch_call(host, handle_decline, (HostCall){.text = reason});
}

static void handle_apply(HostCall *call)
{
    Engine *engine = call->engine;
    Node *node = call->node;
    if (!engine->hook || engine->rule)
        fail(get_context(call), NF_INTERNAL,
             "a rule can be applied only by a hook that comes before the streams");
    const EngineRule *rule = engine->rules, *end = rule + engine->table.rule_count;
    while (rule < end && strcmp(rule->plugin_rule.name, call->name) != 0)
        rule++;
    if (rule == end)
        fail(get_context(call), NF_INTERNAL, "`apply`: the back end has no rule \"%s\"",
             call->name);
    if (node && (!rule->plugin_rule.op || str_is(node_get_op_name(node), rule->plugin_rule.op)) &&
        rewrite_with_rules(engine->hook, node, &rule->set))
        call->result = node;
}

static bool host_apply_rule(NfHost *host, const char *rule, NfNode *node)
{
    return dispatch_call(host, handle_apply, (HostCall){rule, .node = (Node *)node});
}

void init_host_services(NfHost *host)
{
    host->option = host_get_option;
    host->note = host_add_note;
    host->takes = host_takes_node;
    host->read = host_read_constant;
    host->build = host_build_node;
    host->build_like = host_build_like;
    host->build_own = host_build_plugin_op;
    host->constant = host_build_constant;
    host->replace = host_replace_value;
    host->decline = host_decline_rewrite;
    host->apply = host_apply_rule;
}
