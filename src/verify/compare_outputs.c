/* Distinguishing rounding errors from wrong results. */
#include <math.h>
#include <stdlib.h>

#include "eval/noise.h"
#include "pipeline/evaluation.h"
#include "verify/check.h"
#include "verify/synchronize.h"

enum { MAX_NOISY_RUNS = 8 };

/* If the mean element differs by more, agreement within noise shows nothing. */
static const double max_noise_mean_error = 0.01;

/* A larger relative error that noise explains has the intermediate tensors compared. */
static const double max_noise_error = 1e-3;

/* The precision that noise simulates after a lossy conversion. */
static const double fp16_epsilon = 0x1p-10, int8_epsilon = 0x1p-8;

/* The maximum overall error of a usable result with float16 weights, and with int8. */
static const double fp16_max_error = 0.05, int8_max_error = 0.5;

Tolerances get_tolerances(Session *session)
{
    const Options *options = session->options;
    Tolerances tolerances = {-1,
                             options->quantize ? int8_max_error
                             : options->fp16   ? fp16_max_error
                                               : 0,
                             options->quantize,
                             options->input_type,
                             options->output_type,
                             get_evaluation_options(options)};
    tolerances.evaluation.progress_range = (ProgressRange){"verifying", 0, 1};
    if (!options->tolerance)
        return tolerances;
    char *end;
    tolerances.tolerance = strtod(options->tolerance, &end);
    if (end == options->tolerance || *end || !(tolerances.tolerance >= 0) ||
        isinf(tolerances.tolerance))
        fail(session->cx, NF_USAGE, "--tolerance needs a number such as 1e-3, not \"%s\"",
             options->tolerance);
    return tolerances;
}

static void run_with_noise(void *data)
{
    SampleRun *run = data;
    const Graph *graph = run->graph;
    const Tolerances *tolerances = run->tolerances;
    Tensor *outputs = NEW_ARRAY(graph->model->arena, Tensor, graph->outputs.count);
    double min_epsilon = tolerances->is_quantized ? int8_epsilon : fp16_epsilon;
    evaluate_with_noise(graph, run->inputs, outputs, tolerances->evaluation, run->noisy_runs++,
                        tolerances->max_overall_error > 0 ? min_epsilon : 0);
    for (size_t i = 0; i < graph->outputs.count; i++) {
        const Tensor *expected = &run->expected[i];
        Difference by_tensor = compare_tensors(expected, &outputs[i]);
        Difference by_slice = compare_slices(expected, &outputs[i], run->histories[i].slices);
        difference_merge(&run->noise[i].by_tensor, &by_tensor);
        difference_merge(&run->noise[i].by_slice, &by_slice);
        if (tolerances->max_overall_error > 0)
            slice_statistics_add(run->histories[i].noise_slices, expected, &outputs[i]);
        heap_free(graph->model->cx, outputs[i].data);
    }
}

bool measure_noise(SampleRun *run)
{
    if (!run->graph || run->noisy_runs == MAX_NOISY_RUNS)
        return false;
    /* Noise may move a dimension or an index out of range; such a run is ignored. */
    Context *cx = run->graph->model->cx;
    NfStatus status = call_protected(cx, run_with_noise, run);
    if (status != NF_OK && status != NF_INVALID)
        rethrow(cx);
    return true;
}

/* Both the maximum and the mean are tested, so that one element at a threshold does not hide errors
 * in others. */
bool is_within_noise(const Difference *noise, const Difference *difference, double tolerance)
{
    if (difference->type_mismatch)
        return noise->type_mismatch;
    return difference->non_finite_count <= NOISE_MARGIN * noise->non_finite_count &&
           difference->relative <= MAX(NOISE_MARGIN * noise->relative, tolerance) &&
           difference->mean_relative <= MAX(NOISE_MARGIN * noise->mean_relative, tolerance);
}

const Node *find_computing_node(const Value *value)
{
    const Node *node = value->producer;
    while (node && has_trait(node, MOVES_DATA) && !op_is_variadic(node->op))
        node = node->in[0]->producer;
    return node;
}

/* Returns the distance between adjacent values of a quantized output, or 0 for any other output. */
static double get_quantization_step(const Value *output)
{
    const Node *node = find_computing_node(output);
    double scale;
    if (node && is_op(node, OP_DEQUANTIZE) && node->in[0]->producer &&
        is_op(node->in[0]->producer, OP_QUANTIZE) && value_get_uniform(node->in[1], &scale))
        return fabs(scale);
    return node && is_op(node, OP_QUANTIZE);
}

/* Formats round ties differently, which changes some elements by one step. A wrong offset changes
 * all. */
static bool is_within_one_step(const Value *output, const Difference *d)
{
    return !d->type_mismatch && !d->non_finite_count &&
           d->absolute < 1.5 * get_quantization_step(output) &&
           2 * d->unequal_count <= d->count + 1;
}

const char *describe_difference(Arena *arena, const Difference *difference, const Tensor *expected)
{
    Str index = STR("");
    int64_t rest = difference->worst_index / MAX(difference->count / tensor_get_count(expected), 1);
    for (int axis = expected->rank; axis--; rest /= expected->shape[axis])
        index =
            str_format(arena, "%c%lld%s", axis ? ',' : '[',
                       (long long)(rest % expected->shape[axis]), index.size ? index.data : "]");
    return str_format(arena, "%s is %.9g, not %.9g", index.data, difference->actual,
                      difference->expected)
        .data;
}

/* Whether rounding explains `check->difference`, which then has an updated bound. */
static bool is_rounding(SampleRun *run, const Difference *noise, OutputCheck *check)
{
    double tolerance = check->allowed;
    while (!is_within_noise(noise, &check->difference, tolerance) && measure_noise(run))
        continue;
    check->allowed = MAX(tolerance, NOISE_MARGIN * noise->relative);
    return is_within_noise(noise, &check->difference, tolerance);
}

static Verdict compare_with_noise(SampleRun *run, size_t index, const Tensor *actual,
                                  OutputCheck *check)
{
    const Difference *d = &check->difference;
    if (d->unequal_count && is_within_one_step(graph_get_output(run->graph, index), d)) {
        check->allowed = MAX(check->allowed, d->relative);
        return VERDICT_SAME;
    }
    OutputCheck by_slice = *check;
    if (!is_rounding(run, &run->noise[index].by_tensor, check))
        return VERDICT_DIFFERENT;
    by_slice.difference =
        compare_slices(&run->expected[index], actual, run->histories[index].slices);
    if (!is_rounding(run, &run->noise[index].by_slice, &by_slice)) {
        *check = by_slice;
        return VERDICT_DIFFERENT;
    }
    return d->type_mismatch || d->mean_relative > max_noise_mean_error ? VERDICT_UNKNOWN
                                                                       : VERDICT_SAME;
}

OutputCheck compare_output(Arena *arena, SampleRun *run, size_t index, const Tensor *actual)
{
    const Tolerances *tolerances = run->tolerances;
    const Tensor *expected = &run->expected[index];
    OutputCheck check = {.difference = compare_tensors(expected, actual)};
    bool has_tolerance = tolerances->tolerance >= 0;
    check.allowed = has_tolerance ? tolerances->tolerance : get_rounding_tolerance(expected->elem);
    if (tolerances->max_overall_error > 0)
        compare_lossy_output(arena, run, index, &check);
    else if (has_tolerance || !run->graph || expected->elem != actual->elem)
        check.verdict = is_within_tolerance(&check.difference, check.allowed) ? VERDICT_SAME
                                                                              : VERDICT_DIFFERENT;
    else
        check.verdict = compare_with_noise(run, index, actual, &check);

    if (check.reason || check.verdict <= VERDICT_CLOSE)
        return check;
    if (check.verdict == VERDICT_UNKNOWN)
        check.reason =
            " is too sensitive to rounding: noise changes it as much as the models differ";
    else if (check.difference.type_mismatch)
        check.reason = str_format(arena, " is %s, not %s", tensor_format_type(arena, actual),
                                  tensor_format_type(arena, expected))
                           .data;
    else
        check.reason = describe_difference(arena, &check.difference, expected);
    return check;
}

/* Compares each output whose difference only large noise explains again, with a run of the
 * reference in which rounding errors do not accumulate. */
static void compare_synchronized(Arena *arena, const Pairing *pairing, const SampleRun *run,
                                 const Tensor *actual, OutputCheck *checks)
{
    size_t count = run->graph->outputs.count;
    Arena scratch = {.cx = arena->cx};
    Tolerances tolerances = *run->tolerances;
    SampleRun local = {run->graph,     &tolerances,
                       run->inputs,    NEW_ARRAY(&scratch, Tensor, count),
                       run->histories, NEW_ARRAY(&scratch, OutputNoise, count)};
    Synchronizer *synchronizer =
        synchronize_reference(&scratch, pairing, &local, &tolerances.evaluation);
    for (size_t i = 0; synchronizer && i < count; i++) {
        if (is_within_tolerance(&checks[i].difference, max_noise_error))
            continue;
        OutputCheck check = compare_output(arena, &local, i, &actual[i]);
        const char *divergence = NULL;
        if (is_within_tolerance(&check.difference, max_noise_error)) {
            check.verdict = VERDICT_SAME;
        } else if (check.verdict != VERDICT_DIFFERENT &&
                   (divergence = find_divergence(synchronizer, &local, i, arena))) {
            check.verdict = VERDICT_DIFFERENT;
            check.reason = divergence;
        }
        if (check.verdict == VERDICT_DIFFERENT) {
            checks[i] = check;
            break;
        }
        checks[i].verdict = check.verdict;
        checks[i].reason = check.reason;
    }
    free_tensors(arena->cx, local.expected, count);
    arena_release(&scratch);
}

OutputCheck *compare_outputs(Arena *arena, const Pairing *pairing, SampleRun *run,
                             const Tensor *actual)
{
    OutputCheck *checks = NEW_ARRAY(arena, OutputCheck, run->graph->outputs.count);
    bool is_noisy = false, differs = false;
    for (size_t i = 0; i < run->graph->outputs.count; i++) {
        checks[i] = compare_output(arena, run, i, &actual[i]);
        differs |= checks[i].verdict == VERDICT_DIFFERENT;
        is_noisy |= !is_within_tolerance(&checks[i].difference, max_noise_error);
    }
    if (is_noisy && !differs && run->tolerances->tolerance < 0 &&
        run->tolerances->max_overall_error == 0)
        compare_synchronized(arena, pairing, run, actual, checks);
    return checks;
}
