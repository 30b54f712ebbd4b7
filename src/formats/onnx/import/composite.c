/* Converters for operators that are a short formula in core ops. */
#include "formats/onnx/import/import.h"
#include "formats/onnx/types.h"
#include "ops/formula.h"

Value *onnx_convert_gated_activation(Conversion *c)
{
    Attrs attrs = onnx_read_attrs(c);
    Value *gate =
        c->op == OP_GELU ? onnx_convert_gelu(c) : BUILD_WITH(c->b, c->op, &attrs, c->in[0]);
    return BUILD(c->b, OP_MUL, gate, c->in[1]);
}

Value *onnx_convert_hardmax(Conversion *c)
{
    Builder *b = c->b;
    Value *x = c->in[0];
    AxisSet axes = onnx_get_softmax_axes(c);
    int axis = axes_find_next(axes, 0);
    if (axes_count(axes) > 1) {
        x = BUILD_WITH(b, OP_FLATTEN, ATTRS(.axis = axis), x);
        axis = 1;
    }
    const Attrs *attrs = ATTRS(.axis = axis, .keep_dims = true, .elem = ELEM_I64);
    Value *best = BUILD_WITH(b, OP_ARG_MAX, attrs, x);
    Value *positions = build_along_axis(b, build_indices(b, x, axis, ELEM_I64), axis, get_rank(x));
    Value *marks = build_cast(b, BUILD(b, OP_EQUAL, positions, best), x->elem);
    return build_reshape(b, marks, c->in[0]->shape);
}

Value *onnx_convert_mean_variance_norm(Conversion *c)
{
    Value *x = c->in[0];
    Ints listed =
        onnx_has_attribute(c->node, "axes") ? onnx_get_ints(c->node, "axes") : INTS(0, 2, 3);
    Attrs attrs = {.keep_dims = true, .epsilon = onnx_get_float(c->node, "epsilon", 1e-9F)};
    attrs.axes = listed.count ? axes_resolve(c->b->cx, listed.at, listed.count, get_rank(x))
                              : axes_from_range(0, get_rank(x));
    Value *wide = build_cast(c->b, x, x->elem == ELEM_F64 ? ELEM_F64 : ELEM_F32);
    const char *formula = "x: d = x - reduce_mean(x); d / (sqrt(reduce_mean(d * d)) + epsilon)";
    return build_cast(c->b, FORMULA_WITH(c->b, &attrs, formula, wide), x->elem);
}

/* The p-th root of each window's sum of |x|^p. */
Value *onnx_convert_lp_pool(Conversion *c)
{
    Builder *b = c->b;
    Value *x = c->in[0], *p = build_int(b, x->elem, onnx_get_int(c->node, "p", 2));
    if (c->id == ONNX_GlobalLpPool)
        return FORMULA_WITH(b, ATTRS(.axes = axes_from_range(2, get_rank(x)), .keep_dims = true),
                            "x, p: pow(reduce_sum(pow(abs(x), p)), 1 / p)", x, p);
    Attrs attrs = onnx_get_window_attrs(c, x);
    if (attrs.ceil_mode)
        return decline(b, "ceil_mode is 1; only 0 is supported");
    attrs.count_pads = true;
    double taps = 1;
    for (int i = 0; i < attrs.window.count; i++)
        taps *= (double)attrs.window.at[i];
    return FORMULA_WITH(b, &attrs, "x, p, taps: pow(avg_pool(pow(abs(x), p)) * taps, 1 / p)", x, p,
                        build_scalar(b, x->elem, taps));
}

Value *onnx_convert_eye_like(Conversion *c)
{
    Builder *b = c->b;
    Value *x = c->in[0];
    require_operand_rank(b, x, "an input", 2, 2);
    ElemType requested = onnx_decode_elem(onnx_get_int(c->node, "dtype", 0));
    Value *rows = build_unsqueeze(b, build_indices(b, x, 0, ELEM_I64), AXIS(1));
    Value *ones =
        FORMULA(b, "row, column, k: column - k == row", rows, build_indices(b, x, 1, ELEM_I64),
                build_int(b, ELEM_I64, onnx_get_int(c->node, "k", 0)));
    return build_cast(b, ones, requested ? requested : x->elem);
}

Value *onnx_convert_compress(Conversion *c)
{
    Builder *b = c->b;
    Value *x = c->in[0];
    if (!onnx_has_attribute(c->node, "axis"))
        x = BUILD(b, OP_RESHAPE, x, build_ints(b, INTS(-1)));
    Value *chosen = build_squeeze(b, BUILD(b, OP_NON_ZERO, c->in[1]), AXIS(1));
    return BUILD_WITH(b, OP_GATHER, ATTRS(.axis = onnx_get_axis(c, 0, get_rank(x))), x, chosen);
}

/* For an odd difference, the extra element is padded or cropped at the end. */
Value *onnx_convert_center_crop_pad(Conversion *c)
{
    Builder *b = c->b;
    Value *sizes = onnx_build_shape(b, c->in[0]), *result_sizes = build_cast(b, c->in[1], ELEM_I64);
    Ints axes = onnx_get_ints(c->node, "axes");
    if (axes.count)
        result_sizes = onnx_expand_to_rank(b, result_sizes, axes, 1, sizes);
    return FORMULA(b,
                   "x, n, target: d = target - n; front = d / 2; pad(x, concat(front, d - front))",
                   c->in[0], sizes, result_sizes);
}

/* Multiplies the homogeneous coordinates of each grid point, (x, y, [z,] 1) in [-1, 1], by the
 * matrices. */
Value *onnx_convert_affine_grid(Conversion *c)
{
    enum { MAX_POINTS = 1 << 24 };
    Builder *b = c->b;
    Value *matrices = c->in[0];
    Ints sizes = onnx_get_list(c, "size", 1, 0);
    Shape full = shape_from_ints(b->cx, sizes.at, sizes.count);
    require_valid_dims(b->cx, &full);
    int rank = full.rank - 2, corners = onnx_get_int(c->node, "align_corners", 0) != 0;
    REQUIRE(b->cx, rank == 2 || rank == 3, "`size` has %d entries; expected 4 or 5", full.rank);
    Shape shape = shape_remove_axes(&full, AXIS(1));
    shape_append(b->cx, &shape, dim_from_int(rank));
    if (c->can_pass_through) {
        refine_type(b, c->node->out[0], matrices->elem, &shape);
        return NULL;
    }
    int64_t count = shape_multiply_dims(&full, axes_from_range(2, full.rank)).offset;
    if (count > MAX_POINTS)
        fail(b->cx, NF_UNSUPPORTED, "the grid has %lld points; at most %d are supported",
             (long long)count, MAX_POINTS);
    double *points = NEW_ARRAY(get_scratch(b), double, count *(rank + 1)), *next = points;
    for (int64_t point = 0; point < count; point++) {
        int64_t rest = point;
        for (int axis = full.rank - 1; axis >= 2; rest /= sizes.at[axis--]) {
            int64_t size = sizes.at[axis];
            *next++ = (double)(2 * (rest % size) + !corners) / (double)MAX(size - corners, 1) - 1;
        }
        *next++ = 1;
    }
    Shape listed = {2, {dim_from_int(count), dim_from_int(rank + 1)}};
    Value *grid = build_constant(b, matrices->elem, &listed, points, ELEM_F64);
    return build_reshape(b, BUILD_WITH(b, OP_MATMUL, ATTRS(.transpose_b = true), grid, matrices),
                         &shape);
}
