/* Evaluating nodes and graphs on concrete tensors.
 *
 * Operands must be aligned and remain owned by the caller. Results come from heap_alloc() and the
 * caller frees them; none remain after a failure. An unsupported node fails with NF_UNSUPPORTED. */
#ifndef NETFOLD_EVAL_EVAL_H
#define NETFOLD_EVAL_EVAL_H

#include "ops/ops.h"

/* Called with each input and each computed result. `tensor` is valid only during the call. */
typedef void ValueObserver(void *data, const Value *value, const Tensor *tensor);

/* Run `index` of `count`, for progress reports. All zeros means a single run. */
typedef struct ProgressRange {
    const char *stage;
    uint64_t index, count;
} ProgressRange;

/* Evaluates a foreign node without bodies as evaluate_graph() would, or returns false. */
typedef bool ForeignEvaluator(const Node *node, const Tensor *in, Tensor *out, uint64_t seed);

typedef struct EvalOptions {
    ValueObserver *observer; /* Optional. */
    void *observer_data;
    /* For constant folding: if nonzero, fail on random ops and once the total work, in elements
     * touched, exceeds it. */
    double work_limit;
    double *work; /* Optional: the work that is done is added to it. */
    /* If nonzero, fail with NF_INVALID after this much work inside loops. Random inputs may prevent
     * a loop from terminating. */
    double loop_limit;
    uint64_t seed; /* Random ops draw the same numbers for the same seed. */
    ProgressRange progress_range;
    ForeignEvaluator *foreign; /* Optional. */
    /* For comparing models. If set, a node that cannot be evaluated but has known result types is
     * replaced by a stub that depends on its operator and operands. The first such node is stored
     * here. */
    const Node **stubbed_node;
    struct Coverage *coverage; /* Optional: records what evaluate_graph() exercises. */
} EvalOptions;

/* Evaluates `graph`, which must be sorted with its bodies, and frees each value after its last use.
 * An input of type ELEM_UNKNOWN takes the default value of its port. Fails with NF_USAGE if an
 * input does not match its port; other failures name the node. `options` may be NULL. */
void evaluate_graph(const Graph *graph, const Tensor *in, Tensor *out, const EvalOptions *options);

/* Returns a hash that is equal for foreign nodes with the same stub. */
uint64_t foreign_hash(const Foreign *foreign);

/* Runs one node whose operands are all constants, and whose bodies are sorted. */
void evaluate_constant_node(const Node *node, Tensor *out, const EvalOptions *options);

#endif
