
#include "pipeline/compilation.h"

#include <stdlib.h>

#include "formats/registry.h"
#include "pipeline/catalog.h"
#include "pipeline/shared_passes.h"
#include "pipeline/targets.h"

static void set_switches(Compilation *compilation, const Strs *names, const char *origin, bool on)
{
    FOR_EACH (name, *names) {
        require_rule_switch(compilation->session, *name, origin);
        switches_set(&compilation->switches, *name, (RuleSwitch){SWITCH_CALLER, on});
    }
}

/* Only a conversion validates the names, because other commands do not load plug-ins. */
static void read_environment_switches(Compilation *compilation, const char *variable, bool on)
{
    const char *text = getenv(variable);
    Strs names = str_split_names(&compilation->session->arena, str_from(text ? text : ""));
    FOR_EACH (name, names) {
        if (compilation->format)
            require_rule_switch(compilation->session, *name, variable);
        switches_set(&compilation->switches, *name, (RuleSwitch){SWITCH_ENVIRONMENT, on});
    }
}

static void configure_switches(Compilation *compilation)
{
    const Options *options = compilation->session->options;
    compilation->switches =
        switches_from_target(&compilation->session->arena, &compilation->target);
    compilation->switches.is_exclusive = options->only.count > 0;
    read_environment_switches(compilation, "NETFOLD_ENABLE", true);
    read_environment_switches(compilation, "NETFOLD_DISABLE", false);
    set_switches(compilation, &options->only, "--only", true);
    set_switches(compilation, &options->enable, "--enable", true);
    set_switches(compilation, &options->disable, "--disable", false);
}

static void trace_event(void *data, const Event *event)
{
    Session *session = data;
    if (event->kind == EVENT_PHASE_BEGIN)
        session_trace(session, "phase %s", event->name);
    else if (event->kind == EVENT_PASS_END)
        session_trace(session, "pass %s %s", event->name, event->changed ? "changed" : "unchanged");
    else if (event->kind == EVENT_DECLINE)
        session_trace(session, "decline %s at %s: %s", event->name, node_get_label(event->node),
                      event->reason);
    else if (event->kind == EVENT_REWRITE && event->number)
        session_trace(session, "rewrite %lld %s at %s", (long long)event->number, event->name,
                      node_get_label(event->node));
    else if (event->kind == EVENT_REWRITE)
        session_trace(session, "rewrite - %s at %s", event->name, node_get_label(event->node));
}

/* These rules run in every phase, because folding can produce the constant operand that a foreign
 * node requires. */
static RuleSet build_canonical_rules(Arena *arena, const Model *model)
{
    const Format *source = get_source_format(model);
    ARRAY(const RuleSet *) parts = {0};
    if (source && source->canonicalize)
        PUSH(arena, parts, source->canonicalize);
    PUSH(arena, parts, &folding_rules);
    PUSH(arena, parts, NULL);
    return (RuleSet){.parts = parts.items};
}

Compilation *compilation_new(Session *session, Model *model, const Format *format)
{
    Compilation *compilation = NEW(&session->arena, Compilation);
    *compilation = (Compilation){session, model, format};
    compilation->has_target =
        select_targets(session, model, format, &compilation->target, &compilation->backends);
    configure_switches(compilation);
    compilation->canonical = build_canonical_rules(&session->arena, model);
    OptionalNumber stop = session->options->stop_after;
    compilation->settings = (RewriteSettings){
        .target = &compilation->target,
        .switches = &compilation->switches,
        .stop_after = stop.is_set ? stop.value : -1,
        .check = getenv("NETFOLD_CHECK") != NULL,
        .canonicalize_rules = &compilation->canonical,
    };
    compilation->backends.rewriter = compilation->rewriter =
        rewriter_new(model, compilation->settings);
    if (session->trace)
        rewriter_add_listener(compilation->rewriter, trace_event, session);
    return compilation;
}

bool run_passes(Compilation *compilation, const char *name, Strategy strategy,
                const Pass *const *passes)
{
    return run_phase(compilation->rewriter, &(Phase){name, strategy, passes});
}

/* Folding may increase the size of the constants by 1% plus this allowance. */
enum { GROWTH_ALLOWANCE_BYTES = 64 << 10 };

void set_constant_budget(Model *model)
{
    model->constant_budget =
        model->constant_bytes + model->constant_bytes / 100 + GROWTH_ALLOWANCE_BYTES;
}

typedef struct StageCall {
    Compilation *compilation;
    void (*stages)(Compilation *);
} StageCall;

static void run_stages(void *data)
{
    const StageCall *call = data;
    call->stages(call->compilation);
}

void run_stages_with_label(Compilation *compilation, void (*stages)(Compilation *),
                           const char *label)
{
    Context *cx = compilation->session->cx;
    if (call_protected(cx, run_stages, &(StageCall){compilation, stages}) != NF_OK)
        rethrow_with_context(cx, "%s", label);
}
