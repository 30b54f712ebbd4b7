/* Inference and evaluation shared by the element-wise families. */
#ifndef NETFOLD_OPS_ELEMENTWISE_H
#define NETFOLD_OPS_ELEMENTWISE_H

#include "kernels/map.h"
#include "ops/families.h"

/* Computes one symbolic result element from the corresponding operand elements, which may be
 * DIM_UNKNOWN. */
typedef Dim ElementRule(const Node *node, const Dim *operands);

/* Sets the result to type `elem` and the broadcast shape of the operands. Tracks the symbolic
 * elements of small integer tensors with `rule`, which may be NULL. */
void infer_elementwise(Inference *inference, const Node *node, ElemType elem, ElementRule *rule);

/* Fails unless the operands from `first` on have one element type, and returns it. */
ElemType require_common_elem(Inference *inference, const Node *node, int first);

/* Returns 1 if `is_true`, 0 if `is_false`, and otherwise DIM_UNKNOWN. */
static inline Dim dim_make_bool(bool is_true, bool is_false)
{
    return is_true || is_false ? dim_from_int(is_true) : DIM_UNKNOWN;
}

/* Returns the view that broadcasts the static `shape` to `into`. */
View broadcast_shape_view(const Shape *shape, const Shape *into);

/* The version of a function in math.h for a loop's type Number: F(sqrt)(x). */
#define F(function) _Generic((Number)0, float : function##f, default : function)

/* An op's loops for each type that evaluation widens to. Any may be NULL. */
typedef struct Loops {
    MapLoop *f32, *f64, *i64, *u64;
} Loops;

/* Runs the loop for the first operand's type with the node as its data. Fails if there is none. */
void run_loops(Evaluation *ev, const Node *node, Loops loops, const Tensor *in, int count,
               Tensor *out);

#endif
