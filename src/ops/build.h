/* Building typed nodes and constants.
 *
 * Each node is inferred as it is built, and the builder fails if inference does. Nothing is folded
 * here: build ordinary arithmetic on constants, and the rewriter turns it into constant
 * expressions. The data movement builders return their operand if the node would be an identity. */
#ifndef NETFOLD_OPS_BUILD_H
#define NETFOLD_OPS_BUILD_H

#include "ops/ops.h"

typedef struct Builder {
    Context *cx;
    Model *model;
    Graph *graph;
    Node *before;              /* The insertion point; NULL appends to the graph. */
    Nodes built;               /* The nodes built since `built.count` was last reset. */
    struct Rewriter *rewriter; /* The rewriter that passed it to a rule or pass, or NULL. */
} Builder;

/* Returns a builder that appends to `graph`. */
Builder builder_new(Graph *graph);

/* Builds and infers a node. Trailing optional operands may be omitted. */
Node *build_node(Builder *b, OpId op, const Attrs *attrs, Value *const *operands, int operand_count,
                 int result_count);

/* Builds an op with a fixed result count and returns its first result. */
Value *build_op(Builder *b, OpId op, const Attrs *attrs, Value *const *operands, int operand_count);

/* Expands to an array of values and its length. */
#define OPERANDS(...) (Value *const[]){__VA_ARGS__}, (int)COUNT_OF(((Value *const[]){__VA_ARGS__}))

/* BUILD(b, OP_ADD, x, y) and BUILD_WITH(b, OP_CONCAT, ATTRS(.axis = 1), x, y). The evaluation order
 * of arguments is unspecified in C and the output must not depend on the compiler, so at most one
 * argument may build nodes. */
#define BUILD(b, op, ...) build_op(b, op, NULL, OPERANDS(__VA_ARGS__))
#define BUILD_WITH(b, op, attrs, ...) build_op(b, op, attrs, OPERANDS(__VA_ARGS__))

/* Copies `node`, which has no bodies, with new `operands`, and with new `attrs` unless that is
 * NULL. The copy keeps the name and the quantization mode. */
Node *build_copy(Builder *b, const Node *node, const Attrs *attrs, Value *const *operands);

/* Returns a mutable copy of the operands of `node`, for build_copy(). */
Value **copy_operands(Builder *b, const Node *node);

/* Copies `node` with `operand` at `index`, and returns the first result. */
Value *build_with_operand(Builder *b, const Node *node, int index, Value *operand);

/* Builds a node with bodies, whose captures are the last `capture_count` operands. */
Node *build_nested(Builder *b, OpId op, Value *const *operands, int operand_count, int result_count,
                   Graph *const *bodies, int body_count, int capture_count);

/* Builds a foreign node with untyped results. Copies `foreign`, but not its strings. */
Node *build_foreign(Builder *b, Foreign foreign, Value *const *operands, int operand_count,
                    int result_count);

/* Constants. Numbers are copied and converted to `elem`. */

Value *build_scalar(Builder *b, ElemType elem, double number);
Value *build_int(Builder *b, ElemType elem, int64_t number);
Value *build_vector(Builder *b, ElemType elem, const int64_t *numbers, int64_t count);
Value *build_constant(Builder *b, ElemType elem, const Shape *shape, const void *data,
                      ElemType data_elem);
Value *build_splat(Builder *b, ElemType elem, const Shape *shape, double number);

/* Returns the minimum or maximum of `elem` as a scalar, which is infinite for floats. */
Value *build_limit(Builder *b, ElemType elem, bool is_max);

/* Returns an i64 vector, as in build_ints(b, INTS(0, -1)). */
Value *build_ints(Builder *b, Ints numbers);

/* Data movement */

Value *build_cast(Builder *b, Value *x, ElemType elem);
Value *build_transpose(Builder *b, Value *x, Perm perm);
Value *build_squeeze(Builder *b, Value *x, AxisSet axes);
Value *build_unsqueeze(Builder *b, Value *x, AxisSet axes);
Value *build_concat(Builder *b, Value *const *parts, int count, int axis);

/* Builds x[start:end] along `axis`. */
Value *build_slice(Builder *b, Value *x, int axis, int64_t start, int64_t end);

/* Adds leading axes of size 1. */
Value *build_to_rank(Builder *b, Value *x, int rank);

/* Reshapes `vector` to broadcast along `axis` of a tensor of rank `rank`. */
Value *build_along_axis(Builder *b, Value *vector, int axis, int rank);

/* Symbolic dimensions */

/* Builds an i64 vector of `dims`. Local symbols are read from the shape of `dim_source`, which may
 * be NULL. Fails with NF_UNSUPPORTED if that shape lacks one. */
Value *build_dims(Builder *b, const Dim *dims, int count, Value *dim_source);

/* Reshapes `x` to `shape`. Fails as build_dims() does, with `x` as `dim_source`. */
Value *build_reshape(Builder *b, Value *x, const Shape *shape);

#endif
