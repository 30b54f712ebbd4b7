/* Operand checks for inference. Each fails with NF_INVALID; `description` names the operand in the
 * message. */
#ifndef NETFOLD_OPS_EXPECT_H
#define NETFOLD_OPS_EXPECT_H

#include "ops/ops.h"

void expect_axis(Inference *inference, const Value *x, int axis);
void expect_axes(Inference *inference, const Value *x, AxisSet axes);
void expect_rank(Inference *inference, const Value *x, int rank, const char *description);
void expect_min_rank(Inference *inference, const Value *x, int rank, const char *description);

/* Requires that `number`, usually an attribute, is at least `min`. */
void expect_at_least(Inference *inference, int64_t number, int64_t min, const char *description);

/* Requires that `groups` is positive, and divides `dim` if that is constant. */
void expect_groups(Inference *inference, Dim dim, int groups, const char *description);

/* Requires a batch axis, a channel axis and at least one spatial axis. */
void expect_image(Inference *inference, const Value *x);

/* These three accept an absent operand. */
void expect_elem(Inference *inference, const Value *x, ElemType elem, const char *description);
void expect_one_element(Inference *inference, const Value *x, const char *description);
void expect_shape(Inference *inference, const Value *x, const Shape *shape,
                  const char *description);

/* Requires that the optional `x` broadcasts to `shape` without enlarging it. */
void expect_broadcastable(Inference *inference, const Value *x, const Shape *shape,
                          const char *description);

/* Copies the element type and shape of the first operand to the first result. */
void copy_operand_type(Inference *inference, const Node *node);

#define SHAPE(...) (&(const Shape){(int)COUNT_OF(((const Dim[]){__VA_ARGS__})), {__VA_ARGS__}})

#endif
