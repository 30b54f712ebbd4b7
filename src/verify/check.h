/* Comparing a candidate with a reference, one sample at a time. */
#ifndef NETFOLD_VERIFY_CHECK_H
#define NETFOLD_VERIFY_CHECK_H

#include "eval/eval.h"
#include "verify/verification.h"

/* The error bounds from the user's options. */
typedef struct Tolerances {
    double tolerance; /* On the relative error; negative to accept what rounding explains. */
    double max_overall_error;             /* After a lossy conversion; otherwise 0. */
    bool is_quantized;                    /* The conversion uses --quantize. */
    bool integer_inputs, integer_outputs; /* The candidate may have these in place of floats. */
    EvalOptions evaluation;               /* For every run of either model. */
} Tolerances;

/* Returns the tolerances for the options. Fails with NF_USAGE if --tolerance is invalid. */
Tolerances get_tolerances(Session *session);

/* Two graphs whose ports are matched. */
typedef struct Pairing {
    const Graph *reference, *candidate;
    int *inputs;  /* Per candidate input: the reference's index, or -1 if it has none. */
    int *outputs; /* Per reference output: the candidate's index. */
} Pairing;

/* Matches the ports by name, or by position if no name is shared. Fails with NF_MISMATCH. */
Pairing pair_graphs(Arena *arena, const Graph *reference, const Graph *candidate);

/* Runs the candidate. Both `inputs` and the returned outputs are in the reference's order. */
Tensor *evaluate_candidate(Arena *arena, const Pairing *pairing, const Tolerances *tolerances,
                           const Tensor *inputs);

/* Returns whether `a` and `b` have the same foreign operators, so that stubs can replace them. */
bool have_same_foreign_operators(Arena *arena, Model *a, Model *b);

/* The statistics of one output over the samples so far. */
typedef struct OutputHistory {
    SliceStatistics *slices;

    /* After a lossy conversion. */
    SliceStatistics *noise_slices;
    int64_t label_count, wrong_label_count;
} OutputHistory;

/* The largest change of an output in the noisy runs so far. */
typedef struct OutputNoise {
    Difference by_tensor, by_slice;
} OutputNoise;

/* One sample, with the outputs of the reference. */
typedef struct SampleRun {
    const Graph *graph; /* NULL for outputs that were computed elsewhere. */
    const Tolerances *tolerances;
    const Tensor *inputs;
    Tensor *expected;
    OutputHistory *histories; /* Per output. Its `slices` include this sample. */
    OutputNoise *noise;       /* Per output. */
    int noisy_runs;
} SampleRun;

/* A difference may be this many times what noise causes. */
enum { NOISE_MARGIN = 4 };

/* Runs the reference with noise once more, and updates `run->noise`. Returns false instead if
 * there is no graph or the limit of runs is reached. */
bool measure_noise(SampleRun *run);

/* Returns whether `difference` is within `tolerance`, or within NOISE_MARGIN times `noise`. */
bool is_within_noise(const Difference *noise, const Difference *difference, double tolerance);

/* Returns the node that computes the elements of `value`, skipping those that only move data. */
const Node *find_computing_node(const Value *value);

/* Compares output `index` of the candidate, and measures noise only as needed. The `reason` of the
 * result is in `arena`. */
OutputCheck compare_output(Arena *arena, SampleRun *run, size_t index, const Tensor *actual);

/* The part of compare_output() for a lossy conversion. Sets all of `check` but its `difference`. */
void compare_lossy_output(Arena *arena, SampleRun *run, size_t index, OutputCheck *check);

/* Compares all outputs. If only large noise explains a difference, it also compares the
 * intermediate tensors. */
OutputCheck *compare_outputs(Arena *arena, const Pairing *pairing, SampleRun *run,
                             const Tensor *actual);

/* Describes the worst element of `difference`, as `[0,5] is 1.5, not 2`. */
const char *describe_difference(Arena *arena, const Difference *difference, const Tensor *expected);

/* Returns the name of the earliest tensor that both graphs have and that differs by more than
 * rounding, or NULL. */
const char *find_first_difference(Arena *arena, const Pairing *pairing, const SampleRun *run,
                                  const Difference *at_output);

/* Called with the sample on which the models differ. `run` is valid only during the call. */
typedef void MismatchHandler(void *data, SampleRun *run, size_t graph, Verification *verification);

/* Fills in the verification, with text in the session's arena. The options that change the
 * interface apply to the reference. `handler` may be NULL. */
void check_models(Session *session, ModelLocation reference, ModelLocation candidate,
                  Verification *verification, MismatchHandler *handler, void *data);

#endif
