/* Loading two models and comparing them. */
#include "verify/samples.h"

#include "pipeline/evaluation.h"

/* Up to this overall error, the diagnosis suggests that lower precision is the cause. */
static const double precision_hint_error = 0.1;

static void check_graphs(void *data)
{
    Check *check = data;
    const Model *reference = check->loaded[0].model, *candidate = check->loaded[1].model;
    if (reference->graphs.count != candidate->graphs.count)
        fail(check->session->cx, NF_MISMATCH, "the first model has %zu graphs and the second %zu",
             reference->graphs.count, candidate->graphs.count);
    for (size_t i = 0; i < reference->graphs.count && check->result->verdict != VERDICT_DIFFERENT;
         i++) {
        check->graph = i;
        check_graph_pair(check, reference->graphs.items[i], candidate->graphs.items[i]);
    }
    if (check->result->outputs.count == 0)
        set_verdict(check, VERDICT_UNKNOWN, "the models have no outputs to compare");
    for (int i = 0; i < 2; i++)
        if (check->loaded[i].has_state)
            set_verdict(check, VERDICT_UNKNOWN,
                        "%s keeps state between runs; the outputs agree on the first "
                        "run, and later runs were not compared",
                        check->loaded[i].label);
}

static void find_random_ops(Graph *graph, void *found)
{
    FOR_NODES (node, graph)
        *(bool *)found |= has_trait(node, RANDOM);
}

static void load_chosen_signature(void *data)
{
    Check *check = data;
    Options chosen = {.signature = check->session->options->signature};
    check->loaded[1] = load_for_evaluation(check->session, check->locations[1], chosen);
}

static void read_candidate(void *data)
{
    Check *check = data;
    load_model(check->session, check->locations[1]);
}

/* Returns NULL, or why a well-formed candidate can never run. A model that was converted from one
 * signature need not call its own by the same name. */
static const char *load_candidate(Check *check)
{
    Session *session = check->session;
    NfStatus status = call_protected(session->cx, load_chosen_signature, check);
    if (status == NF_INVALID) {
        Str message = str_copy(&session->arena, str_from(get_error_message(session->cx)));
        if (call_protected(session->cx, read_candidate, check) != NF_OK)
            rethrow(session->cx);
        return message.data;
    }
    if (status == NF_USAGE && session->options->signature)
        check->loaded[1] = load_for_evaluation(session, check->locations[1], (Options){0});
    else if (status != NF_OK)
        rethrow(session->cx);
    return NULL;
}

/* Takes precedence over other reasons, since stubs also distort the coverage. */
static void report_stub(Check *check, const Node *node)
{
    check->result->verdict = VERDICT_UNKNOWN;
    check->result->reason = str_format(check->result_arena,
                                       "netfold cannot evaluate " STR_FMT
                                       "; with stubs for such operators, the outputs agree",
                                       STR_ARG(node_get_op_name(node)))
                                .data;
}

static void load_and_check(Session *session, void *data)
{
    Check *check = data;
    check->session = session;
    check->scratch = (Arena){.cx = session->cx};
    Options options = get_interface_options(session->options);
    const char *defect = load_candidate(check);
    options.freeze_initializers |= !defect && !check->loaded[1].format->has_optional_inputs;
    check->loaded[0] = load_for_evaluation(session, check->locations[0], options);
    if (defect) {
        set_verdict(check, VERDICT_DIFFERENT, "the second model cannot run: %s", defect);
        return;
    }
    visit_graphs(check->loaded[0].model, find_random_ops, &check->result->has_random_ops);

    const Node *stubbed_node = NULL;
    if (have_same_foreign_operators(&session->arena, check->loaded[0].model,
                                    check->loaded[1].model))
        check->tolerances.evaluation.stubbed_node = &stubbed_node;

    NfStatus status = call_protected(session->cx, check_graphs, check);
    if (status == NF_UNSUPPORTED || status == NF_MISMATCH)
        set_verdict(check, status == NF_MISMATCH ? VERDICT_DIFFERENT : VERDICT_UNKNOWN, "%s",
                    get_error_message(session->cx));
    else if (status != NF_OK)
        rethrow(session->cx);
    else if (stubbed_node && check->result->verdict != VERDICT_DIFFERENT)
        report_stub(check, stubbed_node);
}

void check_models(Session *session, ModelLocation reference, ModelLocation candidate,
                  Verification *verification, MismatchHandler *handler, void *data)
{
    Check check = {{reference, candidate}, verification, &session->arena, handler, data,
                   get_tolerances(session)};
    *verification = (Verification){.is_lossy = check.tolerances.max_overall_error > 0};
    call_in_child_context(session, session->options, load_and_check, &check);
}

static bool has_only_small_errors(const Verification *verification)
{
    FOR_EACH (output, verification->outputs) {
        const Difference *d = &output->difference;
        if (d->type_mismatch || d->non_finite_count || d->overall > precision_hint_error)
            return false;
    }
    return verification->outputs.count && !verification->is_lossy;
}

void verify_models(Session *session, ModelLocation first, ModelLocation second)
{
    report_unused_options(session->options, session->cx, VERIFYING);
    Verification verification;
    check_models(session, first, second, &verification, NULL, NULL);
    if (verification.verdict == VERDICT_DIFFERENT && has_only_small_errors(&verification))
        verification.diagnosis = "if one has less precision on purpose, add --fp16 or --quantize "
                                 "int8, or give a --tolerance";
    conclude_verification(session, &verification);
}

void verify_tensors(Session *session, NamedTensors expected_list, NamedTensors actual_list)
{
    Verification result = {.sample_count = 1, .uses_user_data = true};
    Check check = {
        .result = &result, .result_arena = &session->arena, .tolerances = get_tolerances(session)};
    result.is_lossy = check.tolerances.max_overall_error > 0;
    if (expected_list.count != actual_list.count)
        set_verdict(&check, VERDICT_DIFFERENT, "expected %zu outputs, got %zu", expected_list.count,
                    actual_list.count);
    Table actuals = {.arena = &session->arena};
    FOR_EACH (actual, actual_list)
        *map_get_slot(&actuals, actual->name) = &actual->tensor;
    for (size_t i = 0; i < expected_list.count; i++) {
        NamedTensor expected = expected_list.items[i];
        const Tensor *actual = map_get(&actuals, expected.name);
        if (!actual) {
            set_verdict(&check, VERDICT_DIFFERENT, "the output \"%s\" is missing",
                        expected.name.data);
            continue;
        }
        OutputCheck total = {expected.name, tensor_format_type(&session->arena, &expected.tensor)};
        OutputHistory history = create_history(&session->arena);
        slice_statistics_add(history.slices, &expected.tensor, actual);
        SampleRun run = {.tolerances = &check.tolerances,
                         .expected = &expected.tensor,
                         .histories = &history,
                         .noise = NEW(&session->arena, OutputNoise)};
        OutputCheck found = compare_output(&session->arena, &run, 0, actual);
        record_output(&check, &total, &found);
        PUSH(&session->arena, result.outputs, total);
    }
    if (expected_list.count == 0)
        set_verdict(&check, VERDICT_UNKNOWN, "there are no outputs to compare");
    conclude_verification(session, &result);
}
