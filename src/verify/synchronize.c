#include "verify/synchronize.h"

#include "verify/snapshot.h"

/* A float matches its counterpart within this many times get_rounding_tolerance(). */
static const double match_margin = 4;

/* A quantized tensor matches if one element and at most this fraction more are off by one step. */
static const double max_step_fraction = 0.002;

/* Tensors whose squared norms are this close may hold the same elements in an unknown layout. */
static const double same_norm_tolerance = 1e-6;

/* The earliest unmatched tensors have the least noise, so only these are examined. */
enum { MAX_SUSPECTS = 16 };

/* An unmatched tensor of the reference whose name the candidate has too. */
typedef struct Suspect {
    const Value *value;
    Tensor expected;
    Difference difference, noise;
} Suspect;

typedef struct ValueState {
    Counterpart *match;
    Suspect *suspect;
    bool reaches_output;
} ValueState;

struct Synchronizer {
    Arena *arena;
    const Snapshot *snapshot;
    ValueState *values; /* By the reference's value ids. */
    ARRAY(Suspect *) suspects;
};

static double get_match_tolerance(const Tensor *tensor)
{
    return match_margin * get_rounding_tolerance(tensor->elem);
}

static bool is_match(const Value *value, const Tensor *expected, const Counterpart *counterpart)
{
    const Difference *d = &counterpart->difference;
    if (!counterpart->tensor)
        return false;
    if (is_op(value->producer, OP_QUANTIZE))
        return d->absolute <= 1 &&
               (double)d->unequal_count <= 1 + max_step_fraction * (double)d->count;
    return is_within_tolerance(d, get_match_tolerance(expected));
}

static void match_result(void *data, const Value *value, const Tensor *expected)
{
    Synchronizer *synchronizer = data;
    if (!is_top_level_result(value))
        return;
    Arena *arena = synchronizer->arena;
    ValueState *state = &synchronizer->values[value->id];
    Counterpart named = snapshot_find_by_name(synchronizer->snapshot, value->name, expected);
    Counterpart match = is_match(value, expected, &named)
                            ? named
                            : snapshot_find_by_value(synchronizer->snapshot, expected);
    if (is_match(value, expected, &match)) {
        state->match = arena_copy(arena, &match, 1, sizeof match);
        counterpart_read(&match, expected->data);
    } else if (named.tensor && synchronizer->suspects.count < MAX_SUSPECTS &&
               !have_same_norm(expected, named.tensor, same_norm_tolerance)) {
        state->suspect = NEW(arena, Suspect);
        *state->suspect =
            (Suspect){value, tensor_copy(arena, expected, expected->elem), named.difference};
        PUSH(arena, synchronizer->suspects, state->suspect);
    }
}

static void replace_noisy_result(void *data, const Value *value, const Tensor *tensor)
{
    const Synchronizer *synchronizer = data;
    const ValueState *state = &synchronizer->values[value->id];
    if (state->match && tensor_get_count(state->match->tensor) == tensor_get_count(tensor)) {
        counterpart_read(state->match, tensor->data);
    } else if (state->suspect) {
        Difference noise = compare_tensors(&state->suspect->expected, tensor);
        difference_merge(&state->suspect->noise, &noise);
    }
}

static void run_reference(void *data)
{
    const SampleRun *run = data;
    evaluate_graph(run->graph, run->inputs, run->expected, &run->tolerances->evaluation);
}

Synchronizer *synchronize_reference(Arena *arena, const Pairing *pairing, SampleRun *run,
                                    EvalOptions *options)
{
    Synchronizer *synchronizer = NEW(arena, Synchronizer);
    *synchronizer = (Synchronizer){arena, snapshot_new(arena, pairing, run),
                                   NEW_ARRAY(arena, ValueState, run->graph->model->value_ids)};
    options->observer = match_result;
    options->observer_data = synchronizer;
    NfStatus status = call_protected(arena->cx, run_reference, run);
    if (status != NF_OK && status != NF_INVALID)
        rethrow(arena->cx);
    options->observer = replace_noisy_result;
    return status == NF_OK ? synchronizer : NULL;
}

/* Marks the unmatched values from which a path of unmatched values leads to `output`. */
static void mark_paths(Synchronizer *synchronizer, const Graph *graph, const Value *output)
{
    ValueState *values = synchronizer->values;
    for (uint32_t id = 0; id < graph->model->value_ids; id++)
        values[id].reaches_output = id == output->id && !values[id].match;
    FOR_NODES_REVERSED (node, graph) {
        bool reaches_output = false;
        for (int i = 0; i < node->out_count; i++)
            reaches_output |= values[node->out[i]->id].reaches_output;
        for (int i = 0; reaches_output && i < node->in_count; i++)
            if (node->in[i])
                values[node->in[i]->id].reaches_output = !values[node->in[i]->id].match;
    }
}

static bool is_explained(const Suspect *suspect)
{
    return is_within_noise(&suspect->noise, &suspect->difference,
                           get_match_tolerance(&suspect->expected));
}

const char *find_divergence(Synchronizer *synchronizer, SampleRun *run, size_t index, Arena *arena)
{
    const Value *output = graph_get_output(run->graph, index);
    mark_paths(synchronizer, run->graph, output);
    FOR_EACH (item, synchronizer->suspects) {
        const Suspect *suspect = *item;
        if (suspect->value == output || !synchronizer->values[suspect->value->id].reaches_output)
            continue;
        while (!is_explained(suspect) && measure_noise(run))
            continue;
        if (!is_explained(suspect))
            return str_format(arena, " differs because \"" STR_FMT "\"%s",
                              STR_ARG(suspect->value->name),
                              describe_difference(arena, &suspect->difference, &suspect->expected))
                .data;
    }
    return NULL;
}
