/* Deduplication of constants. */
#ifndef NETFOLD_PASSES_CLEANUP_DUPLICATES_H
#define NETFOLD_PASSES_CLEANUP_DUPLICATES_H

#include "ir/graph.h"

/* Returns a used constant from `constants` that equals `value`. If there is none, adds `value` and
 * returns it. */
Value *intern_constant(Table *constants, Value *value);

#endif
