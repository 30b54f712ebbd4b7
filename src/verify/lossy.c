/* Comparing an output after a lossy conversion. */
#include <math.h>

#include "verify/check.h"

/* The maximum error of a usable slice; a slice of zeros has error 1. */
static const double fp16_max_slice_error = 0.5, int8_max_slice_error = 0.9;

/* In a noisy output, the error of a slice may also be this many times the overall error. */
static const double max_slice_excess = 16;

/* A smaller slice is not checked: it is subnormal in float16, or a few steps of an 8-bit
 * probability. */
static const double fp16_min_magnitude = 0x1p-14, int8_min_magnitude = 0x1p-5;

/* The count of wrong labels must exceed its bound by this many standard deviations, and reach
 * MIN_WRONG_LABELS, before chance is ruled out. */
static const double label_deviations = 2.5;
enum { MIN_WRONG_LABELS = 3 };

/* Whether the elements are classes, indices or flags, between which distance means nothing. An
 * integer that is rounded from a float is a quantity instead. */
static bool is_label_output(const SampleRun *run, size_t index)
{
    ElemType elem = run->expected[index].elem;
    if (!elem_is_integer(elem) && elem != ELEM_BOOL)
        return false;
    const Node *node = run->graph ? find_computing_node(graph_get_output(run->graph, index)) : NULL;
    while (node && (is_op(node, OP_CAST) || is_op(node, OP_CLIP)) &&
           !elem_is_float(node->in[0]->elem))
        node = find_computing_node(node->in[0]);
    if (!node)
        return elem == ELEM_BOOL || elem_info[elem].bits > 16;
    return !is_op(node, OP_QUANTIZE) && !is_op(node, OP_CAST);
}

/* Labels change where scores are nearly tied, which noise of the lower precision reveals. */
static bool are_near_ties(SampleRun *run, size_t index, int64_t wrong_count)
{
    while (wrong_count > NOISE_MARGIN * run->noise[index].by_tensor.unequal_count)
        if (!measure_noise(run))
            return false;
    return true;
}

static void compare_labels(Arena *arena, SampleRun *run, size_t index, OutputCheck *check)
{
    OutputHistory *history = &run->histories[index];
    Difference *d = &check->difference;
    d->overall = (double)d->unequal_count / (double)MAX(d->count, 1);
    if (d->overall > check->allowed && are_near_ties(run, index, d->unequal_count)) {
        check->verdict = VERDICT_UNKNOWN;
        return;
    }
    history->label_count += d->count;
    history->wrong_label_count += d->unequal_count;
    if (d->overall <= check->allowed)
        return;
    double bound = check->allowed * (double)history->label_count;
    bound += label_deviations * sqrt(bound * (1 - check->allowed));
    bool is_significant = (double)history->wrong_label_count > bound &&
                          history->wrong_label_count >= MIN_WRONG_LABELS;
    check->verdict = is_significant ? VERDICT_DIFFERENT : VERDICT_UNKNOWN;
    check->reason =
        str_format(arena, " differs in %lld of %lld elements%s",
                   (long long)history->wrong_label_count, (long long)history->label_count,
                   is_significant
                       ? ""
                       : ", which is too few to be significant; give more samples with --data")
            .data;
}

static void check_slice_errors(Arena *arena, SampleRun *run, size_t index, OutputCheck *check)
{
    const OutputHistory *history = &run->histories[index];
    bool is_quantized = run->tolerances->is_quantized;
    double min_magnitude = is_quantized ? int8_min_magnitude : fp16_min_magnitude;
    double bound = MAX(is_quantized ? int8_max_slice_error : fp16_max_slice_error, check->allowed);
    bound = MAX(bound, max_slice_excess * check->difference.overall);
    SliceError worst;
    do {
        worst = slice_statistics_find_excess(history->slices, min_magnitude, history->noise_slices,
                                             NOISE_MARGIN);
        if (worst.error <= bound)
            return;
    } while (measure_noise(run));
    check->verdict = VERDICT_DIFFERENT;
    check->difference.overall = worst.error;
    check->allowed = bound;
    check->reason = str_format(arena,
                               " has an error of %.2g at index %lld of axis %d, where its elements "
                               "reach %.2g",
                               worst.error, (long long)worst.index, worst.axis, worst.magnitude)
                        .data;
}

void compare_lossy_output(Arena *arena, SampleRun *run, size_t index, OutputCheck *check)
{
    const Tolerances *tolerances = run->tolerances;
    const Difference *d = &check->difference;
    check->allowed =
        tolerances->tolerance >= 0 ? tolerances->tolerance : tolerances->max_overall_error;
    check->verdict = VERDICT_CLOSE;
    if (!d->type_mismatch && is_label_output(run, index))
        compare_labels(arena, run, index, check);
    else if (d->type_mismatch || d->non_finite_count || d->overall > check->allowed)
        check->verdict = VERDICT_DIFFERENT;
    else
        check_slice_errors(arena, run, index, check);
}
