#include "verify/samples.h"

#include <math.h>

#include "pipeline/dataset.h"

/* The work limit of the candidate's loops on a random sample, as a multiple of the reference's. */
enum { LOOP_ALLOWANCE = 16 };

void set_verdict(Check *check, Verdict verdict, const char *format, ...)
{
    if (verdict <= check->result->verdict)
        return;
    va_list arguments;
    va_start(arguments, format);
    check->result->verdict = verdict;
    if (verdict > VERDICT_CLOSE)
        check->result->reason = str_vformat(check->result_arena, format, arguments).data;
    va_end(arguments);
}

static void set_output_verdict(Check *check, OutputCheck *total, Verdict verdict,
                               const char *reason)
{
    total->verdict = MAX(total->verdict, verdict);
    set_verdict(check, verdict, "\"" STR_FMT "\"%s", STR_ARG(total->name), reason);
}

void record_output(Check *check, OutputCheck *total, const OutputCheck *found)
{
    difference_merge(&total->difference, &found->difference);
    total->allowed =
        found->verdict == VERDICT_DIFFERENT ? found->allowed : MAX(total->allowed, found->allowed);
    set_output_verdict(check, total, found->verdict, found->reason);
}

OutputHistory create_history(Arena *arena)
{
    return (OutputHistory){slice_statistics_new(arena), slice_statistics_new(arena)};
}

/* One sample */

/* Whether each element of `tensor` equals the first of `other`, which has the same element type. */
static bool repeats_first_element(const Tensor *tensor, const Tensor *other)
{
    size_t size = elem_count_bytes(tensor->elem, 1), byte_count = tensor_count_bytes(tensor);
    if (byte_count == 0 || tensor_get_count(other) == 0)
        return byte_count == 0;
    return memcmp(tensor->data, other->data, size) == 0 &&
           memcmp(tensor->data, (const char *)tensor->data + size, byte_count - size) == 0;
}

/* A shape that only follows those of the inputs is no change of value. */
static bool has_changed(const Value *output, const Tensor *first, const Tensor *current)
{
    Difference change = compare_tensors(first, current);
    if (change.type_mismatch && shape_is_global(output->shape))
        return !repeats_first_element(first, first) || !repeats_first_element(current, first);
    return !is_within_tolerance(&change, get_rounding_tolerance(current->elem));
}

static uint64_t hash_inputs(const SampleRun *run)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < run->graph->inputs.count; i++)
        if (run->inputs[i].elem != ELEM_UNKNOWN)
            hash = hash_bytes(hash, run->inputs[i].data, tensor_count_bytes(&run->inputs[i]));
    return hash;
}

/* Finds the outputs that are constant. A given sample that repeats the first shows nothing. */
static void record_input_dependence(Check *check)
{
    const SampleRun *run = &check->run;
    uint64_t hash = check->dataset ? hash_inputs(run) : check->conclusive_count;
    if (check->conclusive_count == 0)
        check->first_input_hash = hash;
    for (size_t i = 0; i < run->graph->outputs.count; i++) {
        OutputState *output = &check->outputs[i];
        const Tensor *expected = &run->expected[i];
        output->has_elements |= tensor_get_count(expected) > 0;
        if (check->conclusive_count == 0) {
            output->first_value = tensor_copy(&check->session->arena, expected, expected->elem);
        } else if (hash != check->first_input_hash && !output->has_changed) {
            output->has_changed =
                has_changed(graph_get_output(run->graph, i), &output->first_value, expected);
            output->total.is_constant = !output->has_changed;
        }
    }
}

static void run_candidate(void *data)
{
    Check *check = data;
    Tolerances tolerances = check->tolerances;
    tolerances.evaluation.coverage = check->coverage[1].coverage;
    check->actual =
        evaluate_candidate(&check->scratch, &check->pairing, &tolerances, check->run.inputs);
}

/* Returns whether the candidate ran. That it refuses what the reference accepts is a difference,
 * unless the sample contradicts the names of the dimensions. */
static bool try_candidate(Check *check)
{
    Context *cx = check->session->cx;
    NfStatus status = call_protected(cx, run_candidate, check);
    if (status != NF_OK && status != NF_INVALID && status != NF_USAGE)
        rethrow_with_context(cx, "%s", check->loaded[1].label);
    if (status != NF_OK && !check->sample.contradicts_dim_names)
        set_verdict(check, VERDICT_DIFFERENT, "%s fails on inputs that %s accepts: %s",
                    check->loaded[1].label, check->loaded[0].label, get_error_message(cx));
    return status == NF_OK;
}

/* Values that aim at a threshold may overflow the reference, which is no fault of the candidate. */
static bool overflows_reference(const Check *check, const OutputCheck *found)
{
    return check->sample.has_extreme_values && found->difference.non_finite_count &&
           !isfinite(found->difference.expected);
}

/* Returns whether the sample was conclusive. */
static bool compare_sample(Check *check)
{
    SampleRun *run = &check->run;
    size_t count = run->graph->outputs.count;
    for (size_t i = 0; i < count; i++) {
        slice_statistics_add(check->histories[i].slices, &run->expected[i], &check->actual[i]);
        if (!check->outputs[i].total.type)
            check->outputs[i].total.type =
                tensor_format_type(check->result_arena, &run->expected[i]);
    }
    OutputCheck *found = compare_outputs(&check->scratch, &check->pairing, run, check->actual);
    size_t worst = 0;
    for (size_t i = 0; i < count; i++) {
        if (overflows_reference(check, &found[i]))
            return false;
        worst = found[i].verdict > found[worst].verdict ? i : worst;
    }
    if (found[worst].verdict == VERDICT_UNKNOWN) {
        OutputCheck *first = &check->outputs[worst].first_inconclusive;
        if (!first->reason) {
            *first = found[worst];
            first->reason = str_copy(&check->session->arena, str_from(first->reason)).data;
        }
        return false;
    }
    for (size_t i = 0; i < count; i++)
        record_output(check, &check->outputs[i].total, &found[i]);
    record_input_dependence(check);
    if (found[worst].verdict == VERDICT_DIFFERENT && !check->result->is_lossy) {
        const char *name =
            find_first_difference(&check->scratch, &check->pairing, run, &found[worst].difference);
        check->result->first_difference =
            str_copy(check->result_arena, name ? str_from(name) : check->outputs[worst].total.name)
                .data;
    }
    return true;
}

/* Whether the output should vary with the inputs, but no two samples have shown that it does. */
static bool is_unexercised(const Check *check, size_t index)
{
    const OutputState *output = &check->outputs[index];
    const Value *value = graph_get_output(check->pairing.reference, index);
    if (shape_is_static(value->shape) && dim_is(shape_get_count(value->shape), 0))
        return false;
    return !output->has_elements ||
           (output->total.is_constant && check->coverage[0].thresholds.dependencies[value->id]);
}

static bool has_unexercised_output(const Check *check)
{
    for (size_t i = 0; i < check->pairing.reference->outputs.count; i++)
        if (is_unexercised(check, i))
            return true;
    return false;
}

/* Sets `check->sample`, and evaluates the reference on it. */
static void run_reference(void *data)
{
    Check *check = data;
    const Graph *graph = check->pairing.reference;
    SampleRun *run = &check->run;
    *run = (SampleRun){graph, &check->tolerances,
                       .expected = NEW_ARRAY(&check->scratch, Tensor, graph->outputs.count),
                       .histories = check->histories,
                       .noise = NEW_ARRAY(&check->scratch, OutputNoise, graph->outputs.count)};
    EvalOptions options = check->tolerances.evaluation;
    options.coverage = check->coverage[0].coverage;
    check->sample = (Sample){0};
    if (check->schedule) {
        check->sample = schedule_next(check->schedule, &check->scratch, run->expected, options,
                                      has_unexercised_output(check));
    } else if (check->drawn_count < dataset_get_count(check->dataset)) {
        check->sample.inputs = dataset_load(check->dataset, check->drawn_count, &check->scratch);
        evaluate_graph(graph, check->sample.inputs, run->expected, &options);
    }
    run->inputs = check->sample.inputs;
}

/* Returns false if there is no further sample. */
static bool check_next_sample(Check *check)
{
    Context *cx = check->session->cx;
    if (call_protected(cx, run_reference, check) != NF_OK)
        rethrow_with_context(cx, "%s", check->loaded[0].label);
    if (!check->sample.inputs)
        return false;
    check->drawn_count++;
    if (try_candidate(check) && compare_sample(check)) {
        check->conclusive_count++;
        coverage_commit(check->coverage[0].coverage);
        coverage_commit(check->coverage[1].coverage);
        if (check->schedule)
            schedule_commit(check->schedule, &check->sample);
    }
    if (check->result->verdict == VERDICT_DIFFERENT && check->handler)
        check->handler(check->handler_data, &check->run, check->graph, check->result);
    free_tensors(cx, check->run.expected, check->pairing.reference->outputs.count);
    return true;
}

/* One pair of graphs */

static void start_graphs(Check *check, const Graph *reference, const Graph *candidate)
{
    Session *session = check->session;
    Arena *arena = &session->arena;
    const Options *options = session->options;
    check->pairing = pair_graphs(arena, reference, candidate);
    check->drawn_count = check->conclusive_count = 0;
    check->outputs = NEW_ARRAY(arena, OutputState, reference->outputs.count);
    check->histories = NEW_ARRAY(arena, OutputHistory, reference->outputs.count);
    for (size_t i = 0; i < reference->outputs.count; i++) {
        check->outputs[i].total.name =
            str_copy(check->result_arena, reference->outputs.items[i].name);
        check->histories[i] = create_history(arena);
    }
    for (int i = 0; i < 2; i++) {
        GraphCoverage *coverage = &check->coverage[i];
        const Graph *graph = i ? candidate : reference;
        coverage->thresholds = find_thresholds(arena, graph, i ? check->pairing.inputs : NULL);
        coverage->coverage = coverage_new(arena, graph, &coverage->thresholds);
    }

    /* Inputs unlike those that it was calibrated on say nothing about a quantized model. */
    bool calibrated = !options->data.count && options->calibrate.count;
    check->dataset = check->graph > 0 ? NULL
                     : calibrated
                         ? dataset_open(session, reference, &options->calibrate, "--calibrate")
                         : dataset_open(session, reference, &options->data, "--data");
    check->schedule =
        check->dataset ? NULL
                       : schedule_new(arena, &check->pairing, &check->tolerances, check->coverage);
    check->tolerances.evaluation.loop_limit =
        check->dataset ? 0 : LOOP_ALLOWANCE * (double)SAMPLE_LOOP_WORK;
    check->result->uses_user_data |= check->dataset != NULL;
}

static void report_gap(Check *check, const char *label, const char *gap)
{
    if (gap)
        set_verdict(check, VERDICT_UNKNOWN, "%s: %s; give inputs that exercise it with --data",
                    label, gap);
}

/* An optional input that only the reference has can have no value but its default. */
static void report_missing_inputs(Check *check)
{
    const Pairing *pairing = &check->pairing;
    bool *is_paired = NEW_ARRAY(&check->session->arena, bool, pairing->reference->inputs.count);
    for (size_t i = 0; i < pairing->candidate->inputs.count; i++)
        if (pairing->inputs[i] >= 0)
            is_paired[pairing->inputs[i]] = true;
    FOR_EACH (port, pairing->reference->inputs)
        if (!is_paired[port->value->index] && port->value->uses)
            set_verdict(check, VERDICT_UNKNOWN,
                        "%s lacks the optional input \"" STR_FMT "\"; to compare "
                        "with its default alone, add --freeze-initializers",
                        check->loaded[1].label, STR_ARG(port->name));
}

/* Sets the verdict to UNKNOWN if the conclusive samples left a part of either graph unexercised. */
static void report_gaps(Check *check)
{
    size_t count = check->pairing.reference->outputs.count;
    bool is_inconclusive = check->dataset ? 2 * check->conclusive_count < check->drawn_count
                                          : check->conclusive_count < MIN(check->drawn_count, 2);
    for (OutputState *output = check->outputs; output < check->outputs + count; output++)
        if (output->first_inconclusive.reason && (is_inconclusive || has_unexercised_output(check)))
            record_output(check, &output->total, &output->first_inconclusive);
    for (size_t i = 0; i < count; i++)
        if (is_unexercised(check, i))
            set_output_verdict(check, &check->outputs[i].total, VERDICT_UNKNOWN,
                               check->outputs[i].has_elements
                                   ? " had the same value in every sample; give inputs that change "
                                     "it with --data"
                                   : " was empty in every sample; give inputs that fill it with "
                                     "--data");
    for (int i = 0; i < 2; i++)
        report_gap(check, check->loaded[i].label,
                   coverage_describe_gap(check->coverage[i].coverage, check->result_arena));
    report_missing_inputs(check);
    if (check->schedule)
        report_gap(check, check->loaded[0].label,
                   schedule_describe_gap(check->schedule, check->result_arena));
}

void check_graph_pair(Check *check, const Graph *reference, const Graph *candidate)
{
    Verification *result = check->result;
    start_graphs(check, reference, candidate);
    if (reference->outputs.count == 0)
        return;
    while (result->verdict != VERDICT_DIFFERENT && check_next_sample(check))
        arena_release(&check->scratch);
    if (result->verdict != VERDICT_DIFFERENT)
        report_gaps(check);
    result->sample_count += check->conclusive_count;
    if (check->schedule)
        result->shape_count = MAX(result->shape_count, schedule_count_sizes(check->schedule));
    for (size_t i = 0; i < reference->outputs.count; i++)
        if (check->outputs[i].total.type)
            PUSH(check->result_arena, result->outputs, check->outputs[i].total);
}
