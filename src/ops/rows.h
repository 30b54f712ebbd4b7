/* Evaluating an op row by row, in the widest type of its kind.
 *
 * A row is all elements that differ only along some axes. Reductions, norms, pools and resizes are
 * functions from a row to a row; gathering, converting and threading are done here. */
#ifndef NETFOLD_OPS_ROWS_H
#define NETFOLD_OPS_ROWS_H

#include "ops/ops.h"

enum { MAX_ROW_OPERANDS = 3, MAX_ROW_RESULTS = 2 };

typedef union Number {
    double real;
    int64_t integer;
    uint64_t natural;
} Number;

typedef struct Row {
    ElemType elem; /* The active member of each Number: f64, i64 or u64. */
    int64_t index; /* The row index, in row-major order of the other axes. */
    int64_t length, result_length;
    const Number *in[MAX_ROW_OPERANDS]; /* NULL for an absent operand. */
    Number *out[MAX_ROW_RESULTS];       /* A second result holds integers. */
    Number *scratch;                    /* Capacity for `length` numbers. */
    const Node *node;
    const void *data;
} Row;

typedef struct RowMap {
    const Node *node;
    void (*apply)(const Row *row); /* Runs on worker threads. */
    const void *data;
    AxisSet axes;
    int operand_count, result_count; /* 0 means 1. */
    bool uses_f64;                   /* Integers are also converted to f64. */
} RowMap;

/* Calls `map->apply` on each row. Other operands are broadcast to the first. A result has either
 * the rank of that operand or one element per row. */
void map_rows(Evaluation *ev, const RowMap *map, const Tensor *in, Tensor *out);

static inline bool number_is_less(ElemType elem, Number a, Number b)
{
    return elem == ELEM_F64 ? a.real < b.real
                            : (elem == ELEM_I64 ? a.integer < b.integer : a.natural < b.natural);
}

/* Returns the minimum or maximum of `elem`, which is infinite for floats. */
Number get_type_limit(ElemType elem, bool is_max);

/* Temporary tensors. They live in the scratch arena, or share the operand's data. */

static inline bool tensor_is_present(const Tensor *tensor)
{
    return tensor->elem != ELEM_UNKNOWN;
}

/* Returns `tensor` with new zeroed data. Fails unless its type is f32, f64, i64 or u64. */
Tensor scratch_allocate(Evaluation *ev, Tensor tensor);

/* Returns `tensor` converted to `elem`. An absent tensor is returned unchanged. */
Tensor scratch_convert(Evaluation *ev, const Tensor *tensor, ElemType elem);

Tensor scratch_transpose(Evaluation *ev, const Tensor *tensor, Perm perm);

/* Returns a buffer in which to compute transpose(out, perm) as `elem`; store_transposed() then
 * fills `out`. */
Tensor scratch_allocate_result(Evaluation *ev, const Tensor *out, Perm perm, ElemType elem);
void store_transposed(Evaluation *ev, Tensor *out, Perm perm, const Tensor *result);

/* Returns the view that broadcasts `tensor` to the shape of `to`. */
View broadcast_tensor_view(const Tensor *tensor, const Tensor *to);

/* Returns the permutation that moves `axes` to the end, and keeps the order within both groups. */
Perm perm_move_to_end(int rank, AxisSet axes);

/* Returns the product of the dimensions of `axes`. */
int64_t tensor_count_axes(const Tensor *tensor, AxisSet axes);

static inline void *tensor_get_address(const Tensor *tensor, int64_t index)
{
    return (char *)tensor->data + elem_count_bytes(tensor->elem, index);
}

#endif
