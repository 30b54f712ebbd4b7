#include "ops/build_compound.h"

#include <float.h>

#include "ops/build_sizes.h"
#include "ops/formula.h"

static Value *append_unit_axis(Builder *b, Value *x)
{
    require_rank(b->cx, get_rank(x) + 1);
    return build_unsqueeze(b, x, AXIS(get_rank(x)));
}

/* Scattering */

static Value *build_neutral_element(Builder *b, Combine combine, ElemType elem)
{
    if (combine == COMBINE_ADD || combine == COMBINE_MUL)
        return build_scalar(b, elem, combine == COMBINE_MUL);
    if (!elem_is_float(elem))
        return build_int(b, elem, combine == COMBINE_MAX ? elem_get_min(elem) : elem_get_max(elem));
    if (elem != ELEM_F32 && elem != ELEM_F64)
        fail(b->cx, NF_UNSUPPORTED,
             "segment minimum and maximum support integers, f32 and f64, not %s",
             elem_get_name(elem));
    return build_scalar(b, elem,
                        (combine == COMBINE_MAX ? -1 : 1) * (elem == ELEM_F32 ? FLT_MAX : DBL_MAX));
}

static Value *combine_segments(Builder *b, Combine combine, Value *x, Value *ids, Value *count)
{
    Value *row = build_shape_slice(b, x, get_rank(ids), get_rank(x));
    Value *shape = BUILD(b, OP_CONCAT, build_index_vector(b, count), row);
    Value *empty = BUILD(b, OP_EXPAND, build_neutral_element(b, combine, x->elem), shape);
    return BUILD_WITH(b, OP_SCATTER_ND, ATTRS(.combine = combine), empty, append_unit_axis(b, ids),
                      x);
}

/* Returns the last id plus 1, or 0 if `ids` is empty. */
static Value *count_sorted_segments(Builder *b, Value *ids)
{
    REQUIRE(b->cx, get_rank(ids) == 1, "the segment ids must have rank 1, not %d", get_rank(ids));
    Value *padded = BUILD(b, OP_CONCAT, build_vector(b, ids->elem, INTS(-1).at, 1), ids);
    return build_with_scalar(b, OP_ADD, build_slice(b, padded, 0, -1, INT64_MAX), 1);
}

Value *build_segment_reduce(Builder *b, Combine combine, Value *x, Value *ids, Value *count)
{
    if (!count)
        return combine_segments(b, combine, x, ids, count_sorted_segments(b, ids));
    /* Rows with a negative id go to an extra first segment, which is sliced off. */
    count = build_with_scalar(b, OP_ADD, count, 1);
    ids = build_with_scalar(b, OP_MAX, build_with_scalar(b, OP_ADD, ids, 1), 0);
    return build_slice(b, combine_segments(b, combine, x, ids, count), 0, 1, INT64_MAX);
}

Value *build_sparse_to_dense(Builder *b, Value *indices, Value *values, Value *sizes,
                             Value *default_value)
{
    if (get_rank(indices) < 2)
        indices = build_unsqueeze(b, indices, axes_from_range(get_rank(indices), 2));
    values = BUILD(b, OP_EXPAND, values, build_shape_slice(b, indices, 0, 1));
    default_value = BUILD(b, OP_EXPAND, build_reshape(b, default_value, &(Shape){0}), sizes);
    return BUILD(b, OP_SCATTER_ND, default_value, indices, values);
}

/* Diagonals */

/* Builds the bool identity matrix with the dimensions of `row_axis` and `column_axis` of `x`. */
static Value *build_diagonal_mask(Builder *b, Value *x, int row_axis, int column_axis)
{
    Value *rows = append_unit_axis(b, build_indices(b, x, row_axis, ELEM_I32));
    return BUILD(b, OP_EQUAL, rows, build_indices(b, x, column_axis, ELEM_I32));
}

Value *build_diagonal_matrices(Builder *b, Value *diagonals, Value *default_value)
{
    int last = axis_resolve(b->cx, -1, get_rank(diagonals));
    require_rank(b->cx, last + 2);
    Value *mask = build_diagonal_mask(b, diagonals, last, last);
    return BUILD(b, OP_SELECT, mask, build_unsqueeze(b, diagonals, AXIS(last)), default_value);
}

Value *build_pad_to_length(Builder *b, Value *x, Value *length)
{
    int rank = get_rank(x);
    Value *missing = BUILD(b, OP_SUB, length, build_shape_slice(b, x, rank - 1, rank));
    Value *others = build_ints(b, (Ints){(int64_t[2 * MAX_RANK]){0}, 2 * rank - 1});
    return BUILD(b, OP_PAD, x, BUILD(b, OP_CONCAT, others, missing));
}

/* A diagonal has the length of the shorter side, and is broadcast along the other. If the shorter
 * side is known only at run time, the diagonal is padded to the length of a row. */
Value *build_set_diagonal(Builder *b, Value *matrices, Value *diagonals)
{
    int rows = axis_resolve(b->cx, -2, get_rank(matrices)), columns = rows + 1;
    REQUIRE(b->cx, get_rank(diagonals) == columns, "the diagonal must have rank %d, not %d",
            columns, get_rank(diagonals));
    Dim height = get_dim(matrices, rows), width = get_dim(matrices, columns);
    Dim length = get_dim(diagonals, rows);
    bool is_tall = dim_is_equal(length, width) || dim_is_less_equal(width, height);
    bool is_wide = !is_tall && (dim_is_equal(length, height) || dim_is_less_equal(height, width));
    if (!is_tall && !is_wide)
        diagonals =
            build_pad_to_length(b, diagonals, build_shape_slice(b, matrices, columns, columns + 1));
    Value *mask = build_diagonal_mask(b, matrices, rows, columns);
    return BUILD(b, OP_SELECT, mask, build_unsqueeze(b, diagonals, AXIS(is_wide ? columns : rows)),
                 matrices);
}

/* Counts and sizes */

/* NaN falls into the last bucket. */
Value *build_bucketize(Builder *b, Value *x, const void *boundaries, size_t count)
{
    Value *column = append_unit_axis(b, elem_is_float(x->elem) ? x : build_cast(b, x, ELEM_F32));
    Value *row = build_constant(b, column->elem, &(Shape){1, {dim_from_int((int64_t)count)}},
                                boundaries, ELEM_F32);
    Value *passed = build_cast(b, BUILD(b, OP_NOT, BUILD(b, OP_LESS, column, row)), ELEM_I32);
    return BUILD_WITH(b, OP_REDUCE_SUM, ATTRS(.axes = AXIS(get_rank(x))), passed);
}

Value *build_split_sizes(Builder *b, Value *x, int axis, Value *sizes)
{
    return FORMULA_WITH(b, ATTRS(.axes = AXIS(0)),
                        "sizes, whole: select(sizes < 0, whole - reduce_sum(max(sizes, 0)), sizes)",
                        sizes, build_shape_slice(b, x, axis, axis + 1));
}

static Value *prepend_ones(Builder *b, Value *sizes, const Value *other)
{
    Dim missing = dim_sub(get_dim(other, 0), get_dim(sizes, 0));
    if (!dim_is_const(missing))
        fail(b->cx, NF_UNSUPPORTED, "the shape operands must have constant lengths, not %s and %s",
             shape_format(b->model->arena, sizes->shape),
             shape_format(b->model->arena, other->shape));
    if (missing.offset <= 0)
        return sizes;
    return BUILD(b, OP_CONCAT, build_splat(b, sizes->elem, &(Shape){1, {missing}}, 1), sizes);
}

Value *build_broadcast_shape(Builder *b, Value *first, Value *second)
{
    REQUIRE(b->cx, get_rank(first) == 1 && get_rank(second) == 1,
            "the shape operands must have rank 1, not %d and %d", get_rank(first),
            get_rank(second));
    Value *x = prepend_ones(b, first, second), *y = prepend_ones(b, second, first);
    return FORMULA(b, "x, y: select(x == 1, y, x)", x, y);
}
