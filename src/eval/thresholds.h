/* The constants at which a graph changes its behavior, traced back to its inputs.
 *
 * Random inputs rarely cross the bound of a comparison, a clip or a slice. These thresholds tell a
 * sampler which values and sizes do. They are estimates: only a run shows what was reached. */
#ifndef NETFOLD_EVAL_THRESHOLDS_H
#define NETFOLD_EVAL_THRESHOLDS_H

#include "ir/graph.h"

/* A set of graph inputs. Indices that are equal modulo 64 share a bit. */
typedef uint64_t InputMask;

static inline InputMask get_input_bit(size_t index)
{
    return (InputMask)1 << index % 64;
}

/* Operand `operand` of `node` is compared with `bound`. */
typedef struct ValueThreshold {
    const Node *node;
    int operand;
    double bound;
    double input_value; /* The input value that is estimated to give `bound`. */
    InputMask inputs;   /* The inputs whose elements the operand depends on; not empty. */
    bool is_exact;      /* An element that equals `bound` is a case of its own. */
} ValueThreshold;

typedef enum SizeRelation {
    SIZE_TRUNCATED, /* A slice or a division treats sizes above the bound differently. */
    SIZE_COMPARED,  /* A comparison tells sizes below, at and above the bound apart. */
    SIZE_INDEXES    /* The size selects rows of a table, of which there are `bound`. */
} SizeRelation;

/* `size` is an expression over the input symbols, and not a constant. */
typedef struct SizeThreshold {
    Dim size;
    int64_t bound;
    SizeRelation relation;
} SizeThreshold;

typedef struct Thresholds {
    ARRAY(ValueThreshold) values; /* Those of one node are adjacent. */
    ARRAY(SizeThreshold) sizes;   /* Without duplicates. */
    InputMask
        *dependencies; /* Indexed by value id: the inputs whose elements the value depends on. */
} Thresholds;

/* Analyzes the sorted `graph` and its bodies in one pass. `input_indices` is NULL, or gives for
 * each input the index that masks use for it, which is negative for an input to ignore. */
Thresholds find_thresholds(Arena *arena, const Graph *graph, const int *input_indices);

#endif
