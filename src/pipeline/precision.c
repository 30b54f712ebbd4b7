#include "pipeline/precision.h"

#include <math.h>

#include "eval/compare.h"
#include "eval/sampler.h"
#include "kernels/statistics.h"
#include "ops/ops.h"
#include "passes/quantize/quantize.h"
#include "pipeline/dataset.h"
#include "pipeline/evaluation.h"
#include "pipeline/shared_passes.h"

/* Probes cost a fraction of the calibration, or at most a few milliseconds (PROBE_WORK). */
enum { MIN_PROBES = 2, MAX_PROBES = 8, MAX_RANDOM_PROBES = 2 };
enum { SAMPLES_PER_PROBE = 4, PROBE_WORK = 1 << 25 };
enum { PROBE_SEED = 1 };
enum { MAX_LISTED_OUTPUTS = 24 };

/* A slice is reported if its error exceeds both the minimum and the output's error times the
 * factor. */
#define MIN_REPORTED_SLICE_ERROR 0.25
#define SLICE_ERROR_FACTOR 4

static ElemType parse_port_type(Context *cx, const char *name, const char *value, bool allows_int16)
{
    if (allows_int16 && option_equals(value, "int16"))
        return ELEM_I16;
    if (value && !option_equals(value, "int8") && !option_equals(value, "uint8") &&
        !option_equals(value, "float32"))
        fail(cx, NF_USAGE, "--%s expects int8, uint8%s or float32, got \"%s\"", name,
             allows_int16 ? ", int16" : "", value);
    return option_equals(value, "int8")    ? ELEM_I8
           : option_equals(value, "uint8") ? ELEM_U8
                                           : ELEM_UNKNOWN;
}

static PortTypes parse_port_types(Context *cx, const Options *options)
{
    return (PortTypes){parse_port_type(cx, "input-type", options->input_type, false),
                       parse_port_type(cx, "output-type", options->output_type, true)};
}

void check_precision_options(Context *cx, const Options *options)
{
    bool is_int8 = option_equals(options->quantize, "int8");
    parse_port_types(cx, options);
    if (options->quantize && !is_int8 && !option_equals(options->quantize, "weights"))
        fail(cx, NF_USAGE, "--quantize expects int8 or weights, got \"%s\"", options->quantize);
    if (is_int8 && !options->calibrate.count && !options->samples.count)
        fail(cx, NF_USAGE,
             "--quantize int8 requires calibration data: add --calibrate DATA, or use --quantize "
             "weights");
    if (options->fp16 && options->quantize)
        fail(cx, NF_USAGE,
             "--fp16 and --quantize both set the element type of the weights; give one of them");
}

/* One sample's inputs and the float model's outputs for them. */
typedef struct Probe {
    const Tensor *in;
    Tensor *out;
} Probe;

typedef struct ErrorEstimator {
    Arena arena;
    Graph *graph;
    const Dataset *dataset; /* NULL for random inputs. */
    EvalOptions evaluation;
    ARRAY(Probe) probes;
} ErrorEstimator;

static void require_finite(const ErrorEstimator *estimator, const Tensor *in, size_t sample)
{
    for (size_t i = 0; i < estimator->graph->inputs.count; i++)
        REQUIRE(estimator->arena.cx,
                in[i].elem != ELEM_F32 ||
                    isfinite(find_abs_max(in[i].data, tensor_get_count(&in[i]))),
                "--calibrate: \"" STR_FMT "\" is not finite in sample %zu",
                STR_ARG(estimator->graph->inputs.items[i].name), sample + 1);
}

static size_t get_probe_stride(size_t samples, double work_per_sample)
{
    double probe_count = fmax((double)samples / SAMPLES_PER_PROBE, PROBE_WORK / work_per_sample);
    return 1 + (samples - 1) / (size_t)fmin(fmax(probe_count, MIN_PROBES), MAX_PROBES);
}

/* Runs the float model on the user's data and keeps evenly spaced samples as probes. */
static void run_samples(ErrorEstimator *estimator, Calibration *calibration)
{
    Context *cx = estimator->arena.cx;
    size_t count = dataset_get_count(estimator->dataset), stride = 1;
    for (size_t i = 0; i < count; i += calibration ? 1 : stride) {
        Arena scratch = {.cx = cx}, *arena = i % stride ? &scratch : &estimator->arena;
        const Tensor *in = dataset_load(estimator->dataset, i, arena);
        require_finite(estimator, in, i);
        Tensor *out = NEW_ARRAY(arena, Tensor, estimator->graph->outputs.count);
        double work = 0;
        EvalOptions options = estimator->evaluation;
        options.observer = calibration ? calibration_observe_value : NULL;
        options.observer_data = calibration;
        options.progress_range = (ProgressRange){"calibrating", i, count};
        options.work = &work;
        evaluate_graph(estimator->graph, in, out, &options);
        if (i == 0)
            stride = get_probe_stride(count, work);
        if (i % stride)
            free_tensors(estimator->arena.cx, out, estimator->graph->outputs.count);
        else
            PUSH(arena, estimator->probes, (Probe){in, out});
        arena_release(&scratch);
    }
}

static void run_random_inputs(void *data)
{
    ErrorEstimator *estimator = data;
    Sampler *sampler = sampler_new(&estimator->arena, estimator->graph, NULL, PROBE_SEED);
    double work = 0;
    EvalOptions options = estimator->evaluation;
    options.work = &work;
    for (int i = 0; i < MAX_RANDOM_PROBES && work < PROBE_WORK; i++) {
        Tensor *out = NEW_ARRAY(&estimator->arena, Tensor, estimator->graph->outputs.count);
        const Tensor *in = sampler_next(sampler, &estimator->arena, out, options);
        if (in)
            PUSH(&estimator->arena, estimator->probes, (Probe){in, out});
    }
}

/* Reports the worst slice of an output if `overall_error`, the norm over all slices, hides it. */
static void report_worst_slice(Context *cx, Str name, const SliceStatistics *slices,
                               double overall_error)
{
    SliceError worst = slice_statistics_find_worst(slices, 0);
    if (worst.error > fmax(MIN_REPORTED_SLICE_ERROR, SLICE_ERROR_FACTOR * overall_error))
        add_note(cx,
                 "index %lld on axis %d of \"" STR_FMT
                 "\", whose magnitudes reach %.3g, is off by %.0f%%",
                 (long long)worst.index, worst.axis, STR_ARG(name), worst.magnitude,
                 100 * worst.error);
}

static void report_errors(void *data)
{
    ErrorEstimator *estimator = data;
    const Ports *ports = &estimator->graph->outputs;
    Difference *worst = NEW_ARRAY(&estimator->arena, Difference, ports->count);
    Tensor *out = NEW_ARRAY(&estimator->arena, Tensor, ports->count);
    SliceStatistics **slices = NEW_ARRAY(&estimator->arena, SliceStatistics *, ports->count);
    for (size_t i = 0; i < ports->count; i++)
        slices[i] = slice_statistics_new(&estimator->arena);
    /* With quantized weights a loop may not terminate. */
    estimator->evaluation.loop_limit = SAMPLE_LOOP_WORK;
    FOR_EACH (probe, estimator->probes) {
        evaluate_graph(estimator->graph, probe->in, out, &estimator->evaluation);
        for (size_t i = 0; i < ports->count; i++) {
            Difference difference = compare_tensors(&probe->out[i], &out[i]);
            difference_merge(&worst[i], &difference);
            slice_statistics_add(slices[i], &probe->out[i], &out[i]);
        }
        free_tensors(estimator->arena.cx, out, estimator->graph->outputs.count);
    }
    for (size_t i = 0; i < ports->count; i++) {
        Str error =
            worst[i].type_mismatch ? STR("has a different shape")
            : worst[i].non_finite_count
                ? STR("is not finite at the same indices")
                : str_format(&estimator->arena, "is off by %.2g%% overall, and %.3g at most",
                             100 * worst[i].overall, worst[i].absolute);
        add_note(estimator->arena.cx,
                 "\"" STR_FMT "\" %s, against the float model on %zu %s input%s",
                 STR_ARG(ports->items[i].name), error.data, estimator->probes.count,
                 estimator->dataset ? "given" : "random", estimator->probes.count == 1 ? "" : "s");
        report_worst_slice(estimator->arena.cx, ports->items[i].name, slices[i], worst[i].overall);
    }
}

/* The error measurement is optional: a model that cannot be evaluated is still converted. */
static bool try_measurement(ErrorEstimator *estimator, void (*measure)(void *estimator))
{
    Context *cx = estimator->arena.cx;
    NfStatus status = call_protected(cx, measure, estimator);
    if (status == NF_INVALID || status == NF_UNSUPPORTED)
        add_note(cx, "the quantization error was not measured: %s", get_error_message(cx));
    else if (status != NF_OK)
        rethrow(cx);
    return status == NF_OK;
}

static bool run_precision_pass(Compilation *compilation, Pass pass, void *data)
{
    pass.data = data;
    return run_passes(compilation, "precision", ONCE, PASSES(&pass));
}

static bool quantize_model(Compilation *compilation, PortTypes ports)
{
    Session *session = compilation->session;
    ErrorEstimator estimator = {{.cx = session->cx}, compilation->model->graphs.items[0]};
    estimator.dataset =
        dataset_open(session, estimator.graph, &session->options->calibrate, "--calibrate");
    estimator.evaluation = get_evaluation_options(session->options);
    bool measures = !session->options->quiet, changed = false;
    if (option_equals(session->options->quantize, "int8")) {
        Calibration *calibration = calibration_new(&estimator.arena, estimator.graph);
        run_samples(&estimator, calibration);
        calibration_finish(calibration);
        changed = run_precision_pass(
            compilation, quantize_activations_pass,
            &(QuantizeSettings){calibration, ports, compilation->separate_outputs});
    } else if (measures && estimator.dataset) {
        run_samples(&estimator, NULL);
    } else if (measures) {
        measures = try_measurement(&estimator, run_random_inputs);
    }
    changed |= run_precision_pass(compilation, quantize_weights_pass, NULL);
    if (measures)
        try_measurement(&estimator, report_errors);
    FOR_EACH (probe, estimator.probes)
        free_tensors(estimator.arena.cx, probe->out, estimator.graph->outputs.count);
    arena_release(&estimator.arena);
    return changed;
}

/* Returns the concat that gives `value`, perhaps through reshapes and transposes, or NULL. */
static const Node *find_concat(const Value *value)
{
    const Node *node = value->producer;
    while (node && (has_trait(node, RESHAPES) || is_op(node, OP_TRANSPOSE)))
        node = node->in[0]->producer;
    return node && is_op(node, OP_CONCAT) ? node : NULL;
}

typedef ARRAY(Str) Names;

/* Appends the names of the parts of `value`, or else `name`. Returns false if a part has no name or
 * there are more than MAX_LISTED_OUTPUTS. */
static bool append_part_names(Arena *arena, Names *names, const Value *value, Str name, int depth)
{
    const Node *concat = depth < MAX_LISTED_OUTPUTS ? find_concat(value) : NULL;
    for (int i = 0; concat && i < concat->in_count; i++)
        if (!append_part_names(arena, names, concat->in[i], concat->in[i]->name, depth + 1))
            return false;
    if (!concat)
        PUSH(arena, *names, name);
    return concat || (name.size && names->count <= MAX_LISTED_OUTPUTS);
}

void list_separate_outputs(Compilation *compilation)
{
    Arena *arena = &compilation->session->arena;
    const Graph *graph = compilation->model->graphs.items[0];
    Names names = {0};
    if (!compilation->session->options->output_type)
        return;
    for (size_t i = 0; i < graph->outputs.count; i++)
        if (!append_part_names(arena, &names, graph_get_output(graph, i),
                               graph->outputs.items[i].name, 0))
            return;
    Str list = STR("");
    for (size_t i = 0; names.count > graph->outputs.count && i < names.count; i++)
        list = str_format(arena, STR_FMT "%s" STR_FMT, STR_ARG(list), i ? "," : "",
                          STR_ARG(names.items[i]));
    compilation->separate_outputs = list;
}

bool reduce_precision(Compilation *compilation)
{
    Context *cx = compilation->session->cx;
    const Options *options = compilation->session->options;
    PortTypes ports = parse_port_types(cx, options);
    bool changed = options->quantize
                       ? quantize_model(compilation, ports)
                       : options->fp16 && run_precision_pass(compilation, halve_weights_pass, NULL);
    const Pass *weight_pass = options->quantize ? &quantize_weights_pass : &halve_weights_pass;
    if (!changed && (options->quantize || options->fp16) &&
        is_pass_enabled(&compilation->switches, weight_pass))
        add_note(cx, "there are no float32 weights large enough to convert");
    if (ports.inputs || ports.outputs)
        changed |= run_precision_pass(compilation, integer_ports_pass, &ports);
    return changed;
}
