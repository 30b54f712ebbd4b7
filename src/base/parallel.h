/* Parallel loops on the processor's cores. */
#ifndef NETFOLD_BASE_PARALLEL_H
#define NETFOLD_BASE_PARALLEL_H

#include "base/context.h"

/* Returns the maximum number of workers of parallel_for(). Use it to size per-worker scratch
 * memory. */
int get_worker_count(void);

typedef void ParallelTask(void *data, size_t index, int worker);

/* Calls task(data, index, worker) for each index below count, and waits for all. Tasks must not
 * fail() or allocate, and their results must not depend on which worker runs them. */
void parallel_for(Context *cx, size_t count, ParallelTask *task, void *data);

/* Like parallel_for() if `is_worthwhile`. Otherwise worker 0 runs all tasks, which saves a few
 * microseconds. */
void parallel_for_if(Context *cx, bool is_worthwhile, size_t count, ParallelTask *task, void *data);

/* Returns ceil(dividend / divisor) for a non-negative dividend and a positive divisor. */
static inline int64_t ceil_divide(int64_t dividend, int64_t divisor)
{
    return (dividend + divisor - 1) / divisor;
}

#endif
