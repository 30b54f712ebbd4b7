/* The dimension values that are available at a point of a traversal of the model, as in
 * available-expression analysis, and the synthesis of other dimensions from them. */
#ifndef NETFOLD_PASSES_SHAPE_DIM_POOL_H
#define NETFOLD_PASSES_SHAPE_DIM_POOL_H

#include "rewrite/rule.h"

/* A list of dimensions. A scalar has one. */
typedef struct DimList {
    const Dim *at;
    int count;
    bool scalar;
} DimList;

/* A value whose elements are `dims`, or a tensor whose shape is `dims`. */
typedef struct DimSource {
    DimList dims;
    Value *value;
    Graph *graph;
    bool is_shape;
} DimSource;

/* New nodes are inserted at the builder's position, and only sources visible in its graph are
 * used. */
typedef struct DimPool {
    Builder *b;
    ElemType elem; /* Element type of all arithmetic. */
    Table by_list, by_entry;
    ARRAY(Dim) entries; /* Every dynamic dimension of a source, oldest first. */
} DimPool;

/* Returns an empty pool whose arithmetic has type `elem`. */
DimPool dim_pool_new(Builder *b, ElemType elem);

/* Registers the shape and the symbolic data of `value`, which belongs to the builder's graph. */
void dim_pool_add(DimPool *pool, Value *value);

/* Returns the source of exactly `dims`, or NULL. */
const DimSource *dim_pool_find(const DimPool *pool, DimList dims);

/* Returns the source that contains the longest prefix of `dims`, in any order, and stores the
 * `length` of that prefix. Returns NULL if no source contains the first dimension. */
const DimSource *dim_pool_find_prefix(const DimPool *pool, DimList dims, int *length);

/* Returns whether `dim` is a constant or is contained in a source. */
bool dim_pool_has(const DimPool *pool, Dim dim);

/* Returns whether an int32 holds `dim`: by its bounds, or because it is no larger than the element
 * count of a tensor in `pool`, which a target with 32-bit dimensions indexes in 32 bits. */
bool dim_pool_fits_int32(const DimPool *pool, Dim dim);

/* Returns the dimensions of `source` as a value of the builder's graph. */
Value *dim_pool_read(DimPool *pool, const DimSource *source);

/* Returns the index of `dim` in `source`, or -1. */
int find_source_index(const DimSource *source, Dim dim);

/* Builds `dims` as a vector or scalar of the pool's type. Fails with NF_UNSUPPORTED if a symbol
 * cannot be read from any tensor. */
Value *synthesize_dims(DimPool *pool, DimList dims);

/* Returns about twice the number of operators that synthesize_dims() would add. */
int estimate_synthesis_cost(const DimPool *pool, DimList dims);

#endif
