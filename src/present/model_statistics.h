/* Operator counts and cost metrics of a model. */
#ifndef NETFOLD_PRESENT_MODEL_STATISTICS_H
#define NETFOLD_PRESENT_MODEL_STATISTICS_H

#include "codecs/json.h"
#include "formats/format.h"

typedef struct NameCount {
    Str name;
    int64_t count;
} NameCount;

/* Counts by name, in order of first appearance. Create one with counter_new(). */
typedef struct NameCounter {
    Table by_name;
    ARRAY(NameCount *) counts;
    int64_t total;
} NameCounter;

/* Returns an empty counter that allocates from `arena`. */
NameCounter counter_new(Arena *arena);

/* Increments the count of `name`, which it borrows. */
void counter_add(NameCounter *counter, Str name);

/* Returns the count of `name`, or 0. */
int64_t counter_get(const NameCounter *counter, Str name);

/* Returns the operator name of `node` in `format`, or "" if the format stores it as a constant.
 * `target` can be NULL for a model that was just read. */
Str get_operator_name(const Format *format, const Target *target, const Node *node);

/* Counts the operators of all graphs by get_operator_name(). */
NameCounter count_operators(Model *model, const Format *format, const Target *target);

/* The cost of one run of the main graph. */
typedef struct ModelCost {
    int64_t parameters;
    int64_t multiply_adds;
    int64_t peak_bytes; /* Peak activation memory in the current node order. */
    bool estimated;     /* A dynamic or unknown dimension was counted as 1. */
} ModelCost;

/* Returns the cost of `model`, which must be canonicalized. */
ModelCost measure_cost(Model *model);

/* Appends `counter` as an object of counts by name. */
void json_put_counts(Buffer *out, const char *key, const NameCounter *counter);

/* Appends one member per metric of `cost`. */
void json_put_cost(Buffer *out, const ModelCost *cost);

#endif
