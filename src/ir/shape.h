/* Shapes of symbolic dimensions. */
#ifndef NETFOLD_IR_SHAPE_H
#define NETFOLD_IR_SHAPE_H

#include "ir/axes.h"
#include "ir/dim.h"

enum { RANK_UNKNOWN = -1 };

typedef struct Shape {
    int rank;
    Dim dims[MAX_RANK];
} Shape;

/* The maximum element count of a tensor, so that no size in bits overflows. */
#define MAX_ELEMENT_COUNT (INT64_C(1) << 56)

/* Returns 3 for a constant, 2 for a global expression, 1 for a local one and 0 for DIM_UNKNOWN. */
int dim_get_specificity(Dim dim);

/* Fails with NF_INVALID if a constant dimension is negative, or their product exceeds
 * MAX_ELEMENT_COUNT. */
void require_valid_dims(Context *cx, const Shape *shape);

/* Both fail with NF_UNSUPPORTED if the rank would exceed MAX_RANK. */
Shape shape_from_ints(Context *cx, const int64_t *sizes, int64_t rank);
void shape_append(Context *cx, Shape *shape, Dim dim);

/* Returns a shape whose dimensions are all DIM_UNKNOWN. */
Shape shape_from_rank(Context *cx, int64_t rank);

/* Returns whether the rank is known and every dimension is a constant. */
bool shape_is_static(const Shape *shape);

/* Returns whether the rank is known and every dimension satisfies dim_is_global(). */
bool shape_is_global(const Shape *shape);

/* Returns whether the shapes are provably equal. */
bool shape_is_equal(const Shape *a, const Shape *b);

/* Return the product of the dimensions of `axes`, and the number of elements. */
Dim shape_multiply_dims(const Shape *shape, AxisSet axes);
Dim shape_get_count(const Shape *shape);

/* Returns the axes whose dimension is provably 1. */
AxisSet shape_get_unit_axes(const Shape *shape);

/* Returns the unit axes whose removal turns `longer` into `shorter`, or the empty set. */
AxisSet shape_find_extra_unit_axes(const Shape *longer, const Shape *shorter);

/* Return `shape` transposed by `perm`, and `shape` without `axes`. */
Shape shape_permute(const Shape *shape, Perm perm);
Shape shape_remove_axes(const Shape *shape, AxisSet axes);

/* Returns whether broadcasting `small` and `large` provably gives `large`. */
bool shape_broadcasts_into(const Shape *small, const Shape *large);

/* Prints `[n,3,8]`, or `[*]` for an unknown rank. */
void shape_print(Buffer *out, const Shape *shape);

/* Returns the same text, for messages. */
const char *shape_format(Arena *arena, const Shape *shape);

#endif
