/* The evaluator's internal interface. */
#ifndef NETFOLD_EVAL_EVALUATOR_H
#define NETFOLD_EVAL_EVALUATOR_H

#include "eval/eval.h"

typedef struct Evaluator {
    Evaluation base; /* Must be first: run_body() casts it to Evaluator. */
    EvalOptions options;
    double work;      /* Done so far. */
    double loop_work; /* The part of `work` that was done inside loops. */
    int loop_depth;
    size_t weight_bytes; /* The bytes of the constants read so far. */
    int64_t body_run_count;
    uint64_t done, total; /* The progress last reported. */
    Arena arena;
    Table slots;    /* The tensors of the live values. */
    Table bindings; /* The sizes of the input symbols. */
} Evaluator;

/* Adds `work` before it is done. Fails if the total exceeds `work_limit` or `loop_limit`. */
void charge_work(Evaluator *evaluator, double work);

/* Evaluates `node`. A constant operand in `in` may lack its data, which is then read on demand. */
void evaluate_node(Evaluator *evaluator, const Node *node, const Tensor *in, Tensor *out);

/* Returns a lazy constant for a large cast or dequantize of weights, or NULL if `node` must be
 * evaluated. */
Value *defer_result(Arena *arena, const Node *node);

/* As Family.eval, for any foreign node. */
void evaluate_stub(Evaluation *ev, const Node *node, const Tensor *in, Tensor *out);

/* Substitutes the input dimensions of this run into `size`. The result is constant if they
 * determine it. */
Dim resolve_dim(Evaluator *evaluator, Dim size);

/* Returns the estimated cost of `node`, in elements touched. */
double estimate_node_work(const Node *node, const Tensor *in, const Tensor *out);

#endif
