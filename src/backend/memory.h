/* Estimates activation memory. A value is live from its producer to its last user, an input from
 * the start and an output to the end; no operator works in place. Dynamic dimensions count as 1.
 * Byte counts are doubles, because a file's shapes can overflow an integer. */
#ifndef NETFOLD_BACKEND_MEMORY_H
#define NETFOLD_BACKEND_MEMORY_H

#include "rewrite/rule.h"

/* Nodes in execution order, with their non-constant inputs and their outputs. */
typedef struct Schedule {
    Nodes nodes;
    Values inputs, outputs;
} Schedule;

/* Returns the schedule of `graph` in its current node order. */
Schedule get_graph_schedule(Arena *arena, const Graph *graph);

/* These return the element count and the size in bytes of `value`. */
double estimate_element_count(const Value *value);
double estimate_value_bytes(const Value *value);

/* Converts a non-negative `number`; returns INT64_MAX from 2^62 on. */
int64_t saturate_to_int64(double number);

/* Reusable scratch memory, so that a measurement is linear in the size of its schedule. */
typedef struct LivenessScratch {
    int *counts; /* Indexed by value id; zero between measurements. */
} LivenessScratch;

/* Returns scratch memory for the values that `model` has now. */
LivenessScratch liveness_scratch_new(Arena *arena, const Model *model);

/* Returns the maximum total size of the activations that are live at the same time. */
double measure_peak_bytes(LivenessScratch *liveness, const Schedule *schedule);

/* Returns the total size of the distinct constants that `schedule` uses. */
double measure_weight_bytes(LivenessScratch *liveness, const Schedule *schedule);

/* Reorders a graph's nodes if that lowers the peak. */
extern const Pass order_for_memory_pass;

#endif
