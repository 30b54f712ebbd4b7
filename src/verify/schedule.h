/* Choosing the random samples for a pair of graphs.
 *
 * General samples come first. Further ones aim at what those left out: optional inputs, unequal
 * sizes of axes that share a name, and the other side of each threshold in either graph. A sample
 * that aims at a likely difference gets a larger work budget than one that is merely thorough. */
#ifndef NETFOLD_VERIFY_SCHEDULE_H
#define NETFOLD_VERIFY_SCHEDULE_H

#include "eval/coverage.h"
#include "eval/sampler.h"
#include "verify/check.h"

/* The thresholds and coverage of one graph. Input masks refer to the reference's inputs. */
typedef struct GraphCoverage {
    Thresholds thresholds;
    Coverage *coverage;
} GraphCoverage;

typedef struct Sample {
    const Tensor *inputs;       /* In the reference's order; NULL if there is no further sample. */
    bool contradicts_dim_names; /* Two axes that share a name have unequal sizes. */
    bool has_extreme_values;    /* The values aim at a threshold. */
} Sample;

typedef struct Schedule Schedule;

/* `coverage` has an entry for the reference and one for the candidate. All arguments must outlive
 * the result. */
Schedule *schedule_new(Arena *arena, const Pairing *pairing, const Tolerances *tolerances,
                       const GraphCoverage *coverage);

/* Returns the next sample that the reference accepts, in `arena`, and evaluates `outputs` for it.
 * Fails as sampler_next() does. `has_unexercised_output` makes the schedule try harder. */
Sample schedule_next(Schedule *schedule, Arena *arena, Tensor *outputs, EvalOptions options,
                     bool has_unexercised_output);

/* Records that `sample` was compared conclusively. */
void schedule_commit(Schedule *schedule, const Sample *sample);

/* Returns the number of distinct choices of dynamic sizes that were committed; 0 if none exist. */
size_t schedule_count_sizes(const Schedule *schedule);

/* Describes an optional input that was never fed, or a size threshold of only one graph that was
 * too expensive to cross. Returns NULL if there is neither. */
const char *schedule_describe_gap(const Schedule *schedule, Arena *arena);

#endif
