/* Which parts of a graph a series of runs has exercised.
 *
 * The evaluator records each run. A run counts only once it is committed, so that one which failed,
 * or whose outputs were never compared, proves nothing. */
#ifndef NETFOLD_EVAL_COVERAGE_H
#define NETFOLD_EVAL_COVERAGE_H

#include "eval/thresholds.h"

/* Where the elements of an operand lay relative to a ValueThreshold's bound. */
enum { SEEN_BELOW = 1 << 0, SEEN_EQUAL = 1 << 1, SEEN_ABOVE = 1 << 2 };

typedef struct Coverage Coverage;

/* `thresholds` are those of `graph`, and must outlive the result. */
Coverage *coverage_new(Arena *arena, const Graph *graph, const Thresholds *thresholds);

/* For the evaluator. Starting a run discards an uncommitted one. Constant operands in `in` may lack
 * their data. */
void coverage_start_run(Coverage *coverage);
void coverage_record_node(Coverage *coverage, const Node *node, const Tensor *in,
                          const Tensor *out);
void coverage_record_body(Coverage *coverage, const Graph *body, const Tensor *in);

/* Counts the last run. */
void coverage_commit(Coverage *coverage);

/* Returns the SEEN_ flags of the value threshold with this index. */
unsigned coverage_get_sides(const Coverage *coverage, size_t threshold_index);

/* Describes the first part that no committed run exercised, or returns NULL: a branch, a loop body,
 * an operand of a `select`, or a selection of elements that was always empty. */
const char *coverage_describe_gap(const Coverage *coverage, Arena *arena);

#endif
