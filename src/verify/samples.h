/* Running two graphs side by side on one sample after another. */
#ifndef NETFOLD_VERIFY_SAMPLES_H
#define NETFOLD_VERIFY_SAMPLES_H

#include "verify/schedule.h"

/* The state of one output over the samples. */
typedef struct OutputState {
    OutputCheck total;
    Tensor first_value; /* In the first conclusive sample. */
    bool has_elements;  /* In any conclusive sample. */
    bool has_changed;
    OutputCheck first_inconclusive;
} OutputState;

typedef struct Check {
    ModelLocation locations[2];
    Verification *result;
    Arena *result_arena; /* Owned by the caller. */
    MismatchHandler *handler;
    void *handler_data;
    Tolerances tolerances;

    Session *session;
    LoadedModel loaded[2];

    /* The current pair of graphs. A sample is conclusive if noise decided none of its outputs. */
    size_t graph;
    Pairing pairing;
    GraphCoverage coverage[2];
    const struct Dataset *dataset;
    Schedule *schedule; /* NULL with a dataset. */
    OutputState *outputs;
    OutputHistory *histories;
    size_t drawn_count, conclusive_count;
    uint64_t first_input_hash;

    /* The current sample. */
    Arena scratch;
    Sample sample;
    SampleRun run;
    Tensor *actual;
} Check;

/* Sets the verdict of `check->result` if `verdict` is worse. The reason is formatted only for
 * UNKNOWN and DIFFERENT. */
void set_verdict(Check *check, Verdict verdict, const char *format, ...) PRINTF_LIKE(3, 4);

/* Adds the metrics and verdict of one sample to those of its output, and to the result. */
void record_output(Check *check, OutputCheck *total, const OutputCheck *found);

OutputHistory create_history(Arena *arena);

/* Compares the graphs on the user's data or on random samples, and adds their outputs to the
 * result. The verdict is at best UNKNOWN if the samples leave a part of either graph unexercised.
 */
void check_graph_pair(Check *check, const Graph *reference, const Graph *candidate);

#endif
