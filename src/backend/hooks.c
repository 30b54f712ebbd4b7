/* A graph hook runs as a pass, so the rewriter records its rewrites. */
#include "backend/hooks.h"

#include "backend/host.h"

/* One call of one hook. */
typedef struct Invocation {
    Engine *engine;
    const char *name;
    NfGraphHook *hook;
    const Placement *placement; /* Set if the hook is called per partition. */
    bool changed;
} Invocation;

static void trace_hook_call(const Engine *engine, const char *hook)
{
    const Backends *backends = engine->backends;
    backends->on_hook(backends->on_hook_data, hook, engine->table.name);
}

static void check_hook_result(Engine *engine, const char *message)
{
    engine_rethrow_failure(engine);
    if (message)
        fail(engine->arena->cx, NF_UNSUPPORTED, "%s", message);
}

static void invoke_hook(void (*call)(void *invocation), Invocation *invocation)
{
    Context *cx = invocation->engine->arena->cx;
    if (call_protected(cx, call, invocation) != NF_OK)
        rethrow_with_context(cx, "the back end %s failed in its %s hook",
                             invocation->engine->table.name, invocation->name);
}

/* Initialization and finalization */

static void call_initialize(void *data)
{
    Engine *engine = ((Invocation *)data)->engine;
    const char *message = NULL;
    init_host_inspection(&engine->host);
    init_host_services(&engine->host);
    if (engine->table.initialize) {
        trace_hook_call(engine, "initialize");
        message = engine->table.initialize(&engine->host);
    }
    engine->initialized = !message;
    check_hook_result(engine, message);
}

static void trace_finalize(void *engine)
{
    trace_hook_call(engine, "finalize");
}

static void call_finalize(void *data)
{
    Engine *engine = ((Invocation *)data)->engine;
    bool is_required = engine->initialized && engine->table.finalize;
    engine->initialized = false;
    if (!is_required)
        return;
    /* A failure of the trace callback must not prevent finalization. */
    call_protected(engine->arena->cx, trace_finalize, engine);
    check_hook_result(engine, engine->table.finalize(&engine->host));
}

/* Runs after a failure, whose message must be preserved. */
static void finalize_ignoring_errors(void *data)
{
    const Backends *backends = data;
    for (size_t i = backends->all.count; i--;)
        call_protected(backends->model->cx, call_finalize, &(Invocation){backends->all.items[i]});
}

static void require_queried_option(const Backends *backends, Str option)
{
    Model *model = backends->model;
    if (!memchr(option.data, '=', option.size))
        fail(model->cx, NF_USAGE, "--target-option needs KEY=VALUE, got \"" STR_FMT "\"",
             STR_ARG(option));
    Suggestion suggestion = {str_take_until(&option, '=')};
    FOR_EACH (key, backends->queried_keys) {
        if (str_is_equal(*key, suggestion.typed))
            return;
        suggestion_add_candidate(&suggestion, *key);
    }
    fail(model->cx, NF_USAGE, "--target-option: no back end has an option \"" STR_FMT "\"%s",
         STR_ARG(suggestion.typed), suggestion_format(model->arena, &suggestion));
}

void backends_initialize(Backends *backends)
{
    defer(backends->model->cx, finalize_ignoring_errors, backends);
    FOR_EACH (engine, backends->all)
        invoke_hook(call_initialize, &(Invocation){*engine, "initialize"});
    FOR_EACH (option, backends->options)
        require_queried_option(backends, *option);
}

void backends_finalize(Backends *backends)
{
    for (size_t i = backends->all.count; i--;)
        invoke_hook(call_finalize, &(Invocation){backends->all.items[i], "finalize"});
}

/* Graph hooks */

static NfGraph make_graph_view(const Schedule *schedule)
{
    return (NfGraph){(NfNode *const *)schedule->nodes.items,
                     (NfValue *const *)schedule->inputs.items,
                     (NfValue *const *)schedule->outputs.items,
                     schedule->nodes.count,
                     schedule->inputs.count,
                     schedule->outputs.count};
}

static void call_on_schedule(Builder *b, const Invocation *invocation, const Schedule *schedule)
{
    Engine *engine = invocation->engine;
    NfGraph view = make_graph_view(schedule);
    trace_hook_call(engine, invocation->name);
    engine->hook = b;
    const char *message = invocation->hook(&engine->host, &view);
    engine->hook = NULL;
    check_hook_result(engine, message);
}

static void call_on_graph(Builder *b, Graph *graph)
{
    const Invocation *invocation = get_pass_data(b);
    if (graph->owner)
        return;
    if (!invocation->placement) {
        Schedule graph_schedule = get_graph_schedule(get_scratch(b), graph);
        call_on_schedule(b, invocation, &graph_schedule);
        return;
    }
    FOR_EACH (partition, invocation->placement->partitions)
        if (partition->engine == invocation->engine && partition->graph == graph) {
            /* Rewriting the partitions before it may have replaced its inputs. */
            Schedule schedule =
                get_partition_schedule(get_scratch(b), invocation->placement, partition);
            call_on_schedule(b, invocation, &schedule);
        }
}

static void call_graph_hook(void *data)
{
    Invocation *invocation = data;
    Backends *backends = invocation->engine->backends;
    Pass pass = {"hook", .run = call_on_graph, .kind = RULE_LOWER, .data = invocation};
    invocation->changed = run_phase(
        backends->rewriter, &(Phase){invocation->name, ONCE, (const Pass *[]){&pass, NULL}});
    check_model(backends->model);
}

bool run_graph_hook(Backends *backends, GraphHook hook, const Placement *placement)
{
    static const struct {
        const char *name;
        size_t offset;
    } hooks[] = {
        [HOOK_PREPARE] = {"prepare", offsetof(NfBackend, prepare)},
        [HOOK_ORIGINAL] = {"original", offsetof(NfBackend, original)},
        [HOOK_CONVERSIONS] = {"insert_conversions", offsetof(NfBackend, insert_conversions)},
        [HOOK_FUSED] = {"fused", offsetof(NfBackend, fused)},
        [HOOK_WHOLE] = {"whole", offsetof(NfBackend, whole)},
    };
    bool changed = false;
    FOR_EACH (engine, backends->all) {
        NfGraphHook *function = *(NfGraphHook **)((char *)&(*engine)->table + hooks[hook].offset);
        Invocation invocation = {*engine, hooks[hook].name, function, placement};
        if (function && (placement || hook != HOOK_FUSED))
            invoke_hook(call_graph_hook, &invocation);
        changed |= invocation.changed;
    }
    return changed;
}

/* Streams */

static void call_on_streams(void *data)
{
    const Invocation *invocation = data;
    const Placement *placement = invocation->placement;
    Engine *engine = invocation->engine;
    Arena scratch = {.cx = engine->arena->cx};
    LivenessScratch liveness = liveness_scratch_new(&scratch, engine->backends->model);
    FOR_EACH (partition, placement->partitions) {
        if (partition->engine != engine)
            continue;
        Schedule schedule = get_partition_schedule(&scratch, placement, partition);
        NfGraph view = make_graph_view(&schedule);
        NfRun run = {(int)(partition - placement->partitions.items),
                     (int)placement->partitions.count,
                     partition->stream,
                     (int)placement->streams.count,
                     partition->waits.items,
                     partition->waits.count,
                     partition->signals,
                     (uint64_t)saturate_to_int64(measure_peak_bytes(&liveness, &schedule)),
                     (uint64_t)saturate_to_int64(measure_weight_bytes(&liveness, &schedule))};
        trace_hook_call(engine, "stream");
        check_hook_result(engine, engine->table.stream(&engine->host, &view, &run));
    }
    arena_release(&scratch);
}

void run_stream_hook(Backends *backends, const Placement *placement)
{
    FOR_EACH (engine, backends->accelerators)
        if ((*engine)->table.stream)
            invoke_hook(call_on_streams, &(Invocation){*engine, "stream", .placement = placement});
}
