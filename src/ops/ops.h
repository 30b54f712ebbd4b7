/* The table of core ops, and what each family of ops implements. */
#ifndef NETFOLD_OPS_OPS_H
#define NETFOLD_OPS_OPS_H

#include "ir/graph.h"

extern const Op core_ops[OP_COUNT];

/* Returns the core op called `name`, or NULL. */
const Op *find_op(Str name);

/* Returns the role of operand `index`: 'D' (data), 'V' (per-axis vector) or 'P' (parameter). */
char get_operand_role(const Op *op, int index);

/* The inferred type of one result. It is initially unknown. */
typedef struct ResultType {
    ElemType elem;
    Shape shape;         /* DIM_UNKNOWN for a dimension known only at run time. */
    const Dim *elements; /* Optional; allocate them from the inference's arena. */
} ResultType;

typedef struct Inference {
    Context *cx;
    Arena *arena;
    ResultType *out; /* One per result. */
} Inference;

typedef struct Evaluation {
    Context *cx;
    Arena *scratch; /* Released after each node. */
    /* Runs a body. The outputs' data come from heap_alloc() and belong to the caller. */
    void (*run_body)(struct Evaluation *ev, const Graph *body, const Tensor *in, Tensor *out);
    uint64_t seed; /* The seed of the next random op. */
} Evaluation;

typedef void EvalFunction(Evaluation *ev, const Node *node, const Tensor *in, Tensor *out);

struct Family {
    /* Infers the result types from the operands' types and symbolic elements. Fails with NF_INVALID
     * if the node can never run, and with NF_UNSUPPORTED if a rank is unknown. It checks every
     * precondition of `eval` and the rules, since attributes and operands come from files. The
     * evaluator also calls it, with constant operands, so result shapes are computed only here. */
    void (*infer)(Inference *inference, const Node *node);

    /* Computes the results, which are typed and allocated unless inference left a dimension
     * unknown; the family then sets the shape and calls tensor_allocate(). Operands may be empty.
     * Unless `exact_types` is set, f16 and bf16 are widened to f32, and bool and integers other
     * than u64 to i64. Fails with NF_UNSUPPORTED for an unsupported type. */
    EvalFunction *eval;

    /* Optional. Returns a result of a node with constant operands as a lazy constant expression,
     * without reading the data, or NULL if there is none. */
    Constant *(*fold)(Arena *arena, const Node *node, int result);

    /* Optional. Returns whether `eval` reads `operand` in blocks, with read_rows(). A constant of
     * at least STREAMED_BYTES is then passed without data. */
    bool (*can_stream)(const Node *node, const Tensor *in, int operand);

    bool exact_types;
    bool reads_no_elements; /* Constant operands are then passed without data. */

    /* One bit per operand that may be unaligned if it is f32, as weights in a file are. */
    unsigned unaligned;
};

enum { STREAMED_BYTES = 1 << 20 };

/* Allocates uninitialized data for the shape of `tensor` with heap_alloc(). */
void tensor_allocate(Context *cx, Tensor *tensor);

/* Frees the heap data of `count` tensors, and sets each `data` to NULL. */
void free_tensors(Context *cx, Tensor *tensors, size_t count);

/* Checks the operands of a core node against the op table and fills `inference->out`. Does not
 * modify `node`. */
void infer_results(Inference *inference, const Node *node);

/* Infers and refines the result types, and returns whether any changed. Fails as Family.infer does.
 * Skips foreign nodes. */
bool infer_node(Node *node);

/* Fails with NF_INTERNAL, naming the node, unless every invariant of the graph holds. */
void check_model(Model *model);

/* Shared by the families */

/* Returns the text of `dim`, for messages. */
const char *format_dim(Arena *arena, Dim dim);

/* Returns the broadcast of `a` and `b`. Fails if they are provably incompatible. */
Shape broadcast_shapes(Inference *inference, const Shape *a, const Shape *b);

/* Returns the more specific of two dimensions that must be equal. Fails if they provably differ. */
Dim unify_dims(Inference *inference, Dim a, Dim b, const char *description);

#endif
