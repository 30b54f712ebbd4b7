/* Verifying a result before it is committed, and finding the faulty rewrite.
 *
 * Stopping after any number of optimizations leaves a valid model, so bisection on that number
 * finds the first one that changes the outputs. Each intermediate result is written and read back
 * like the real one, but never committed. */
#include "pipeline/evaluation.h"
#include "pipeline/pipeline.h"
#include "verify/check.h"

typedef struct VerifiedWrite {
    Session *session;
    Compilation *compilation;
    ModelLocation source;
    Destination *destination;
    Verification *verification;

    /* Where the models differ. */
    SampleRun *run;
    size_t graph;
} VerifiedWrite;

typedef enum { OUTCOME_NONE, OUTCOME_RIGHT, OUTCOME_WRONG } Outcome;

/* One repeated conversion, in a child context. */
typedef struct BisectionRun {
    const VerifiedWrite *request;
    Options options;
    Session *session;
    Outcome outcome;
    int64_t count;           /* The number of optimizations. */
    const char *rule, *node; /* The rule and the node of the last optimization. */
    Strs required;           /* The other rules that fired, each once. */
    Table seen;
} BisectionRun;

static void record_rewrite(void *data, const Event *event)
{
    BisectionRun *bisection = data;
    Arena *arena = &bisection->request->session->arena;
    if (event->kind != EVENT_REWRITE)
        return;
    bisection->count = MAX(bisection->count, event->number);
    if (event->number && event->number == bisection->options.stop_after.value) {
        bisection->rule = str_copy(arena, str_from(event->name)).data;
        bisection->node = str_copy(arena, str_from(node_get_label(event->node))).data;
    } else if (!event->number && !map_get(&bisection->seen, str_from(event->name))) {
        Str name = str_copy(arena, str_from(event->name));
        *map_get_slot(&bisection->seen, name) = bisection;
        PUSH(arena, bisection->required, name);
    }
}

static void compare_with_source(BisectionRun *bisection, const Mapping *file)
{
    const VerifiedWrite *request = bisection->request;
    Session *session = bisection->session;
    SampleRun *run = request->run;
    ModelLocation location = {request->destination->path, .staged_file = file};
    const Model *model = load_for_evaluation(session, location, (Options){0}).model;
    bisection->outcome = OUTCOME_WRONG; /* Stays if the model fails to run. */
    if (request->graph < model->graphs.count) {
        Pairing pairing =
            pair_graphs(&session->arena, run->graph, model->graphs.items[request->graph]);
        Tensor *actual =
            evaluate_candidate(&session->arena, &pairing, run->tolerances, run->inputs);
        bisection->outcome = OUTCOME_RIGHT;
        const OutputCheck *checks = compare_outputs(&session->arena, &pairing, run, actual);
        for (size_t i = 0; i < run->graph->outputs.count; i++)
            if (checks[i].verdict == VERDICT_DIFFERENT)
                bisection->outcome = OUTCOME_WRONG;
    }
}

static Compilation *restart_compilation(Session *session, const VerifiedWrite *request)
{
    return compilation_new(session, load_model(session, request->source).model,
                           request->compilation->format);
}

static char *reserve_in_heap(void *cx, size_t size)
{
    return heap_alloc(cx, size);
}

static const Mapping *write_and_read_back(Compilation *compilation, Destination *destination)
{
    compilation->format->write(compilation->model, &compilation->target, destination);
    return output_read_back(destination->model_file);
}

/* Writes with the user's settings, into a transaction that is never committed. */
static const Mapping *write_uncommitted(Compilation *compilation, const VerifiedWrite *request)
{
    Session *session = compilation->session;
    Destination destination = *request->destination;
    destination.transaction = transaction_new(&session->arena, &compilation->model->sources);
    destination.allocator = (OutputAllocator){reserve_in_heap, session->cx};
    destination.model_file = NULL;
    return write_and_read_back(compilation, &destination);
}

static void run_conversion(Session *session, void *data)
{
    BisectionRun *bisection = data;
    const VerifiedWrite *request = bisection->request;
    bisection->session = session;
    Compilation *compilation = restart_compilation(session, request);
    rewriter_add_listener(compilation->rewriter, record_rewrite, bisection);
    compile_model(compilation);
    compare_with_source(bisection, write_uncommitted(compilation, request));
}

static void run_conversion_in_child(void *data)
{
    BisectionRun *bisection = data;
    call_in_child_context(bisection->request->session, &bisection->options, run_conversion,
                          bisection);
}

/* `stop_after` is negative for the user's own setting. `disabled` may be NULL. */
static BisectionRun try_conversion(const VerifiedWrite *request, int64_t stop_after,
                                   const char *disabled)
{
    Session *session = request->session;
    BisectionRun bisection = {request, *session->options, .seen = {&session->arena}};
    if (stop_after >= 0)
        bisection.options.stop_after = (OptionalNumber){true, stop_after};
    bisection.options.disable.capacity = bisection.options.disable.count;
    if (disabled)
        PUSH(&session->arena, bisection.options.disable, str_from(disabled));
    NfStatus status = call_protected(session->cx, run_conversion_in_child, &bisection);
    if (status == NF_CANCELLED || status == NF_NO_MEMORY || status == NF_IO)
        rethrow(session->cx);
    if (status == NF_UNSUPPORTED)
        bisection.outcome = OUTCOME_NONE;
    return bisection;
}

static void find_faulty_required_rule(const VerifiedWrite *request, const BisectionRun *unoptimized)
{
    Verification *result = request->verification;
    Arena *arena = &request->session->arena;
    result->diagnosis = "no optimization is at fault: the result differs with --stop-after 0 too";
    FOR_EACH (name, unoptimized->required) {
        if (try_conversion(request, 0, name->data).outcome != OUTCOME_RIGHT)
            continue;
        result->faulty_rule = name->data;
        result->diagnosis =
            str_format(arena, "the rule %s is at fault; switch it off with --disable %s",
                       name->data, name->data)
                .data;
        return;
    }
}

static void bisect_rewrites(void *data, SampleRun *run, size_t graph, Verification *result)
{
    VerifiedWrite *request = data;
    request->run = run;
    request->graph = graph;
    BisectionRun right = try_conversion(request, 0, NULL);
    if (right.outcome == OUTCOME_WRONG) {
        find_faulty_required_rule(request, &right);
        return;
    }

    /* A model that needs more optimizations before it can be written counts as right. */
    int64_t low = 0, high = try_conversion(request, -1, NULL).count + 1;
    BisectionRun wrong = {0};
    while (high - low > 1) {
        int64_t middle = low + (high - low) / 2;
        BisectionRun bisection = try_conversion(request, middle, NULL);
        *(bisection.outcome == OUTCOME_WRONG ? &wrong : &right) = bisection;
        *(bisection.outcome == OUTCOME_WRONG ? &high : &low) = middle;
    }
    if (!wrong.rule)
        return;
    bool is_fixed = try_conversion(request, -1, wrong.rule).outcome == OUTCOME_RIGHT;
    if (!is_fixed && right.outcome != OUTCOME_RIGHT)
        return;
    result->faulty_rule = wrong.rule;
    result->diagnosis =
        str_format(&request->session->arena,
                   "rewrite %lld, %s at %s, is at fault; switch it off with --disable %s%s",
                   (long long)high, wrong.rule, wrong.node, wrong.rule,
                   is_fixed ? ""
                            : "\n  that alone does not make the models agree: verify again with it")
            .data;
}

static void verify_file(VerifiedWrite *request, const Mapping *file)
{
    bool is_lossy = get_tolerances(request->session).max_overall_error > 0;
    check_models(request->session, request->source,
                 (ModelLocation){request->destination->path, .staged_file = file},
                 request->verification, is_lossy ? NULL : bisect_rewrites, request);
    if (request->verification->verdict == VERDICT_DIFFERENT)
        conclude_verification(request->session, request->verification);
}

static void verify_exact_conversion(Session *session, void *data)
{
    const VerifiedWrite *lossy = data;
    VerifiedWrite exact = {session, restart_compilation(session, lossy), lossy->source,
                           lossy->destination, NEW(&session->arena, Verification)};
    compile_model(exact.compilation);
    verify_file(&exact, write_uncommitted(exact.compilation, &exact));
}

/* A conversion that loses precision has a bound so wide that it would hide a faulty rewrite. So the
 * same conversion at full precision is verified first. */
static void verify_at_full_precision(void *data)
{
    VerifiedWrite *request = data;
    Options options = *request->session->options;
    options.fp16 = false;
    options.quantize = options.input_type = options.output_type = options.tolerance = NULL;
    options.calibrate = (Strs){0};
    call_in_child_context(request->session, &options, verify_exact_conversion, request);
}

void write_verified(Compilation *compilation, ModelLocation source, Destination *destination,
                    Verification *verification)
{
    Session *session = compilation->session;
    if (!compilation->format->read || destination->elide_weights)
        fail(session->cx, NF_USAGE, "--verify needs a result that can be read back");
    VerifiedWrite request = {session, compilation, source, destination, verification};
    NfStatus status = get_tolerances(session).max_overall_error > 0
                          ? call_protected(session->cx, verify_at_full_precision, &request)
                          : NF_OK;
    if (status != NF_OK && status != NF_UNSUPPORTED)
        rethrow(session->cx);
    verify_file(&request, write_and_read_back(compilation, destination));
}
