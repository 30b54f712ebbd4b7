/* Converters for operators that gather, scatter and generate. */
#include <float.h>

#include "formats/tflite/import/import.h"
#include "ops/build_compound.h"
#include "ops/range.h"

static Value *build_fill_of_type(Builder *b, ElemType elem, double number, Value *sizes)
{
    return BUILD(b, OP_EXPAND, build_scalar(b, elem, number), sizes);
}

Value *tfl_convert_gather(Conversion *c)
{
    Value *x = c->in[0], *indices = c->in[1];
    int64_t batch_dims = tfl_get_option(c, OPTION_BATCH_DIMS);
    Quantization quantization =
        quantization_decode(c->b->cx, get_metadata_item(&tfl_get_operator(c)->operand_metadata, 0));
    if (count_scales(&quantization) > 1)
        fail(c->b->cx, NF_UNSUPPORTED, "the input has %zu scales; expected at most 1",
             (size_t)count_scales(&quantization));
    Attrs attrs = {.axis = axis_resolve(c->b->cx, tfl_get_option(c, OPTION_AXIS), get_rank(x)),
                   .batch_dims =
                       (int)(batch_dims < 0 ? batch_dims + get_rank(indices) : batch_dims)};
    return BUILD_WITH(c->b, OP_GATHER, &attrs, x, indices);
}

/* A quantized table may give floats. Only the rows that are looked up get dequantized. */
Value *tfl_convert_embedding(Conversion *c)
{
    Builder *b = c->b;
    Value *indices = c->in[0], *table = c->in[1];
    if (table->elem == c->node->out[0]->elem)
        return BUILD(b, OP_GATHER, table, indices);
    const Node *dequantize = match_producer(tfl_dequantize_operand(c, 1), OP_DEQUANTIZE);
    if (!dequantize)
        fail(b->cx, NF_UNSUPPORTED, "the table %s has no scale, but the result has another type",
             describe_type(b, table));
    Value *rows = BUILD(b, OP_GATHER, dequantize->in[0], indices), *scales = dequantize->in[1];
    if (get_rank(scales) && dequantize->attrs->axis == 0)
        scales = BUILD(b, OP_GATHER, scales, indices);
    return BUILD_WITH(b, OP_DEQUANTIZE, dequantize->attrs, rows, scales);
}

Value *tfl_convert_scatter(Conversion *c)
{
    Value *zeros = build_fill_of_type(c->b, c->in[1]->elem, 0, c->in[2]);
    return BUILD_WITH(c->b, OP_SCATTER_ND, ATTRS(.combine = COMBINE_ADD), zeros, c->in[0],
                      c->in[1]);
}

/* A scatter at every index of the axes up to the last that the update does not cover. The start is
 * clamped so that the update fits. */
Value *tfl_convert_update_slice(Conversion *c)
{
    Builder *b = c->b;
    Value *x = c->in[0], *update = c->in[1];
    int depth = get_rank(x);
    REQUIRE(b->cx, get_rank(update) == depth && depth < MAX_RANK,
            "expected an input and an update of one rank below %d, got %s and %s", MAX_RANK,
            describe_type(b, x), describe_type(b, update));
    while (depth && dim_is_equal(get_dim(x, depth - 1), get_dim(update, depth - 1)))
        depth--;
    if (!depth)
        return update;
    Value *block = build_shape_slice(b, update, 0, depth), *coordinates[MAX_RANK];
    for (int axis = 0; axis < depth; axis++) {
        Value *along = build_along_axis(b, build_indices(b, update, axis, ELEM_I64), axis, depth);
        coordinates[axis] = BUILD(b, OP_EXPAND, along, block);
    }
    Value *grid = build_op(b, OP_STACK, ATTRS(.axis = depth), coordinates, depth);
    Value *max_start = BUILD(b, OP_SUB, build_shape_slice(b, x, 0, depth), block);
    Value *start = build_slice(b, build_index_vector(b, c->in[2]), 0, 0, depth);
    start = BUILD(b, OP_MIN, build_with_scalar(b, OP_MAX, start, 0), max_start);
    return BUILD(b, OP_SCATTER_ND, x, BUILD(b, OP_ADD, grid, start), update);
}

/* MATRIX_DIAG(diagonal) and MATRIX_SET_DIAG(matrices, diagonal) */
Value *tfl_convert_diagonal(Conversion *c)
{
    return c->in[1] ? build_set_diagonal(c->b, c->in[0], c->in[1])
                    : build_diagonal_matrices(c->b, c->in[0], build_int(c->b, c->in[0]->elem, 0));
}

Value *tfl_convert_one_hot(Conversion *c)
{
    Builder *b = c->b;
    int axis = axis_resolve(b->cx, tfl_get_option(c, OPTION_AXIS), get_rank(c->in[0]) + 1);
    for (int i = 1; i < 4; i++)
        c->in[i] = build_reshape(b, c->in[i], &(Shape){0});
    return BUILD_WITH(b, OP_ONE_HOT, ATTRS(.axis = axis), c->in[0], c->in[1], c->in[3], c->in[2]);
}

Value *tfl_convert_range(Conversion *c)
{
    Builder *b = c->b;
    for (int i = 0; i < 3; i++)
        c->in[i] = build_reshape(b, c->in[i], &(Shape){0});
    if (range_has_same_length_in_f32(c->in))
        return tfl_convert_direct(c);
    if (c->can_pass_through && !has_constant_operands_from(c->node, 0))
        return tfl_pass_through(c);
    Value *length = build_rounded_range_length(b, c->in);
    Value *limit = build_covering_limit(b, c->in, length);
    return build_prefix(b, BUILD(b, OP_RANGE, c->in[0], limit, c->in[2]), length);
}

Value *tfl_convert_zeros_like(Conversion *c)
{
    Value *x = c->in[0];
    if (c->can_pass_through && !shape_is_static(x->shape))
        return tfl_pass_through(c);
    return build_fill_of_type(c->b, x->elem, 0, build_shape_slice(c->b, x, 0, get_rank(x)));
}

/* The kernel suppresses at an overlap equal to the threshold too, and pads its results. */
Value *tfl_convert_nms(Conversion *c)
{
    enum { BOXES, SCORES, LIMIT, OVERLAP, MIN_SCORE, SIGMA };
    Builder *b = c->b;
    Value **in = c->in;
    bool has_scores = c->id == TFL_NON_MAX_SUPPRESSION_V5;
    REQUIRE(b->cx, c->node->out_count == 2 + has_scores, "expected %d results, got %d",
            2 + has_scores, c->node->out_count);
    if (has_scores && !is_number(in[SIGMA], 0))
        return decline(
            b, "soft suppression is not supported; expected the constant 0 for soft_nms_sigma");
    Value *limit = build_index_vector(b, in[LIMIT]);
    Value *operands[5] = {build_to_rank(b, in[BOXES], 3), NULL, limit};
    operands[SCORES] = build_to_rank(b, in[SCORES], 3);
    operands[OVERLAP] =
        build_with_scalar(b, OP_MUL, build_flat(b, in[OVERLAP]), 1 - FLT_EPSILON / 2);
    operands[MIN_SCORE] = build_flat(b, in[MIN_SCORE]);
    Value *rows = build_op(b, OP_NMS, NULL, operands, COUNT_OF(operands));
    Value *selected = BUILD_WITH(b, OP_GATHER, ATTRS(.axis = 1), rows, build_int(b, ELEM_I64, 2));
    Value *length = build_shape_slice(b, selected, 0, 1);
    c->out[1 + has_scores] = build_cast(b, build_squeeze(b, length, AXIS(0)), ELEM_I32);
    if (has_scores)
        c->out[1] = build_pad_to_length(b, BUILD(b, OP_GATHER, in[SCORES], selected), limit);
    return build_cast(b, build_pad_to_length(b, selected, limit), ELEM_I32);
}
