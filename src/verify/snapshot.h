/* The candidate's intermediate tensors on one sample, for comparison with the reference's. */
#ifndef NETFOLD_VERIFY_SNAPSHOT_H
#define NETFOLD_VERIFY_SNAPSHOT_H

#include "verify/check.h"

typedef struct Snapshot Snapshot;

/* A tensor of the candidate, as compared with one of the reference. */
typedef struct Counterpart {
    const Tensor *tensor; /* NULL if there is none. */
    Perm perm;            /* Gives its elements the reference's order. */
    Difference difference;
} Counterpart;

/* Returns whether `value` is the result of a node outside all bodies. A snapshot holds only such
 * values. */
bool is_top_level_result(const Value *value);

/* Runs the candidate on the inputs of `run`, and keeps its results up to a memory limit. */
Snapshot *snapshot_new(Arena *arena, const Pairing *pairing, const SampleRun *run);

/* Returns the tensor called `name`, if it has the type of `expected` in some layout. */
Counterpart snapshot_find_by_name(const Snapshot *snapshot, Str name, const Tensor *expected);

/* Returns the tensor closest to `expected` among those of its element type, element count and norm,
 * whatever their names and shapes. */
Counterpart snapshot_find_by_value(const Snapshot *snapshot, const Tensor *expected);

/* Returns whether `a` and `b` have nearly the same norm, as two orders of the same elements do. */
bool have_same_norm(const Tensor *a, const Tensor *b, double tolerance);

/* Copies the elements of `counterpart` to `data`, in the reference's order. */
void counterpart_read(const Counterpart *counterpart, void *data);

#endif
