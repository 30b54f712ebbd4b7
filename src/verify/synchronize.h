/* Comparing two graphs layer by layer, where their outputs are too noisy to compare.
 *
 * In a chain of quantized layers one rounding error changes a step, which changes many in the next
 * layer, until noise hides any fault. So the reference runs again, and each of its results that the
 * candidate also has, up to the rounding of one layer, is replaced by the candidate's. Rounding
 * errors then do not accumulate, and a difference that remains is a fault. */
#ifndef NETFOLD_VERIFY_SYNCHRONIZE_H
#define NETFOLD_VERIFY_SYNCHRONIZE_H

#include "verify/check.h"

typedef struct Synchronizer Synchronizer;

/* Evaluates `run->expected` in that way; the caller frees their data. Sets the observer of
 * `options`, which are those of `run`, so that noisy runs make the same replacements. Returns
 * NULL if the reference fails on the replaced values. */
Synchronizer *synchronize_reference(Arena *arena, const Pairing *pairing, SampleRun *run,
                                    EvalOptions *options);

/* Looks for a tensor that has the same name in both graphs, differs by more than noise explains,
 * and reaches output `index` through tensors that all differ. Returns a description in `arena`, as
 * an OutputCheck's `reason`, or NULL. */
const char *find_divergence(Synchronizer *synchronizer, SampleRun *run, size_t index, Arena *arena);

#endif
