/* Converters for the operators that move, index and generate data. */
#include "formats/onnx/import/import.h"
#include "formats/onnx/read/tensors.h"
#include "formats/onnx/types.h"
#include "rewrite/match.h"

static const Shape scalar_shape;

/* In inference Dropout is the identity. From opset 12 its mask is defined as all true. */
Value *onnx_convert_dropout(Conversion *c)
{
    Builder *b = c->b;
    if (c->in[2] && !is_number(c->in[2], 0) && !is_number(c->in[1], 0))
        return decline(b, "expected the constant 0 for training_mode or ratio");
    if (c->opset >= 12 && is_result_used(c, 1))
        c->out[1] = BUILD(b, OP_EXPAND, build_int(b, ELEM_BOOL, 1), onnx_build_shape(b, c->in[0]));
    return c->in[0];
}

/* Shapes */

Value *onnx_convert_reshape(Conversion *c)
{
    if (!value_is_typed(c->in[1]) || get_rank(c->in[1]) != 1)
        fail(c->b->cx, NF_UNSUPPORTED, "expected `shape` of rank 1, got %s",
             describe_type(c->b, c->in[1]));
    bool zero_copies = !onnx_get_int(c->node, "allowzero", 0);
    return BUILD_WITH(c->b, OP_RESHAPE, ATTRS(.zero_copies = zero_copies), c->in[0], c->in[1]);
}

Value *onnx_convert_squeeze(Conversion *c)
{
    Ints axes = onnx_get_list(c, "axes", 1, 13);
    if (!axes.count && (c->in[1] || onnx_has_attribute(c->node, "axes")))
        return decline(c->b, "`axes` is empty, which runtimes interpret differently");
    return squeeze_operand(c, axes);
}

Value *onnx_convert_unsqueeze(Conversion *c)
{
    Ints entries = onnx_get_list(c, "axes", 1, 13);
    int rank = shape_from_rank(c->b->cx, (int64_t)get_rank(c->in[0]) + entries.count).rank;
    AxisSet axes = axes_resolve(c->b->cx, entries.at, entries.count, rank);
    REQUIRE(c->b->cx, axes_count(axes) == entries.count,
            "`axes` has %d entries, but only %d distinct axes", entries.count, axes_count(axes));
    return build_unsqueeze(c->b, c->in[0], axes);
}

Value *onnx_convert_flatten(Conversion *c)
{
    int rank = get_rank(c->in[0]);
    int axis = onnx_get_int(c->node, "axis", 1) == rank ? rank : onnx_get_axis(c, 1, rank);
    return BUILD_WITH(c->b, OP_FLATTEN, ATTRS(.axis = axis), c->in[0]);
}

Value *onnx_convert_transpose(Conversion *c)
{
    Ints entries = onnx_get_ints(c->node, "perm");
    Perm reversed = {(uint8_t)get_rank(c->in[0])};
    for (int axis = 0; axis < reversed.rank; axis++)
        reversed.at[axis] = (uint8_t)(reversed.rank - 1 - axis);
    return build_transpose(c->b, c->in[0],
                           entries.count ? perm_resolve(c->b->cx, entries.at, entries.count)
                                         : reversed);
}

/* Reorders the channels from (row, column, channel) to (channel, row, column). */
static Value *make_channel_major(Builder *b, Value *x, int size)
{
    Dim block = dim_mul(dim_from_int(size), dim_from_int(size));
    Shape split_shape = {
        5,
        {get_dim(x, 0), block, dim_floor_div(get_dim(x, 1), block), get_dim(x, 2), get_dim(x, 3)}};
    Value *swapped = build_transpose(b, build_reshape(b, x, &split_shape), perm_make_swap(5, 1, 2));
    return build_reshape(b, swapped, x->shape);
}

Value *onnx_convert_depth_blocks(Conversion *c)
{
    Attrs attrs = onnx_read_attrs(c);
    Value *result = BUILD_WITH(c->b, c->op, &attrs, c->in[0]);
    return c->op == OP_SPACE_TO_DEPTH && attrs.channel_major
               ? make_channel_major(c->b, result, attrs.size)
               : result;
}

/* Parts */

Value *onnx_convert_concat(Conversion *c)
{
    int axis = onnx_get_axis(c, 0, get_rank(c->in[0]));
    /* ONNX Runtime lets an empty operand have any shape of the right rank. */
    for (int i = 0; i < c->node->in_count; i++) {
        const Value *part = c->node->in[i];
        if (part && get_rank(part) > 1 && dim_is(shape_get_count(part->shape), 0) &&
            get_rank(part) == get_rank(c->in[0]))
            for (int other = 0; other < get_rank(part); other++)
                if (other != axis && dim_differs(get_dim(part, other), get_dim(c->in[0], other)))
                    fail(c->b->cx, NF_UNSUPPORTED,
                         "the empty operand %s differs from %s on axis %d",
                         describe_type(c->b, part), describe_type(c->b, c->in[0]), other);
    }
    return build_concat(c->b, c->node->in, c->node->in_count, axis);
}

Value *onnx_convert_split(Conversion *c)
{
    const Attrs *attrs = ATTRS(.axis = onnx_get_axis(c, 0, get_rank(c->in[0])));
    Value *sizes = onnx_get_list_value(c, "split", 1, 13);
    if (sizes && dim_is(shape_get_count(sizes->shape), 0))
        sizes = NULL;
    return use_node_results(
        c, build_node(c->b, OP_SPLIT, attrs, OPERANDS(c->in[0], sizes), c->node->out_count));
}

/* Returns the sliced axes, in the order of the entries of `starts`. */
static Ints get_sliced_axes(Conversion *c, const Value *starts)
{
    Ints entries = onnx_get_list(c, "axes", 3, 10);
    if (entries.count)
        return entries;
    Dim count = shape_get_count(starts->shape);
    if (!dim_is_const(count))
        fail(c->b->cx, NF_UNSUPPORTED, "expected `starts` of a static length, got %s",
             describe_type(c->b, starts));
    REQUIRE(c->b->cx, count.offset <= get_rank(c->in[0]),
            "`starts` has %lld entries, but the input has rank %d", (long long)count.offset,
            get_rank(c->in[0]));
    int64_t *axes = NEW_ARRAY(get_scratch(c->b), int64_t, count.offset);
    for (int64_t axis = 0; axis < count.offset; axis++)
        axes[axis] = axis;
    return (Ints){axes, (int)count.offset};
}

Value *onnx_convert_slice(Conversion *c)
{
    Builder *b = c->b;
    Value *x = c->in[0], *starts = onnx_get_list_value(c, "starts", 1, 10);
    Value *ends = onnx_get_list_value(c, "ends", 2, 10);
    REQUIRE(b->cx, starts && ends, "`%s` is missing", starts ? "ends" : "starts");
    Ints entries = get_sliced_axes(c, starts);
    AxisSet axes = axes_resolve(b->cx, entries.at, entries.count, get_rank(x));
    REQUIRE(b->cx, axes_count(axes) == entries.count,
            "`axes` has %d entries, but only %d distinct axes", entries.count, axes_count(axes));
    if (!axes)
        return x;

    int64_t order[MAX_RANK], ones[MAX_RANK];
    bool ascending = true;
    for (int i = 0; i < entries.count; i++) {
        int position =
            axes_count(axes & axes_from_range(0, axis_resolve(b->cx, entries.at[i], get_rank(x))));
        order[position] = i;
        ones[i] = 1;
        ascending &= position == i;
    }
    Value *operands[] = {x, starts, ends,
                         c->in[4] ? c->in[4] : build_vector(b, starts->elem, ones, entries.count)};
    for (int i = 1; i < 4 && !ascending; i++)
        operands[i] = BUILD(b, OP_GATHER, operands[i], build_ints(b, (Ints){order, entries.count}));
    return build_op(b, OP_SLICE, ATTRS(.axes = axes), operands, 4);
}

Value *onnx_convert_pad(Conversion *c)
{
    Builder *b = c->b;
    Value *x = c->in[0], *pads = onnx_get_list_value(c, "pads", 1, 11), *fill = NULL;
    REQUIRE(b->cx, pads, "`pads` is missing");
    Border border = onnx_read_attrs(c).border;
    if (border == BORDER_CONSTANT && c->opset < 11 && onnx_get_float(c->node, "value", 0) != 0)
        fill = build_scalar(b, x->elem, onnx_get_float(c->node, "value", 0));
    else if (border == BORDER_CONSTANT && c->in[2] && !dim_is(shape_get_count(c->in[2]->shape), 0))
        fill = onnx_to_scalar(b, c->in[2]);
    if (c->in[3]) {
        Value *zeros = build_splat(b, pads->elem, &(Shape){1, {dim_from_int(get_rank(x))}}, 0);
        pads = onnx_expand_to_rank(b, pads, onnx_get_list(c, "axes", 3, 0), 2, zeros);
    }
    return BUILD_WITH(b, OP_PAD, ATTRS(.border = border), x, pads, fill);
}

Value *onnx_convert_trilu(Conversion *c)
{
    Attrs attrs = onnx_read_attrs(c);
    return BUILD_WITH(c->b, OP_TRILU, &attrs, c->in[0], onnx_to_scalar(c->b, c->in[1]));
}

/* Indices */

Value *onnx_convert_one_hot(Conversion *c)
{
    Builder *b = c->b;
    Value *indices = c->in[0], *pair = c->in[2];
    const Attrs *attrs = ATTRS(.axis = onnx_get_axis(c, -1, get_rank(indices) + 1), .wraps = true);
    if (!elem_is_integer(indices->elem))
        indices = build_cast(b, indices, ELEM_I64);
    Value *depth = onnx_to_scalar(b, c->in[1]);
    if (depth->constant && elem_is_computable(depth->elem))
        depth = build_int(b, ELEM_I64, constant_get_int(depth->constant, 0));
    depth = build_cast(b, depth, ELEM_I64);
    Value *off = BUILD(b, OP_GATHER, pair, build_int(b, ELEM_I64, 0));
    Value *on = BUILD(b, OP_GATHER, pair, build_int(b, ELEM_I64, 1));
    return BUILD_WITH(b, OP_ONE_HOT, attrs, indices, depth, off, on);
}

Value *onnx_convert_non_zero(Conversion *c)
{
    if (get_rank(c->in[0]) == 0)
        return decline(c->b, "the input is a scalar, for which runtimes return different shapes");
    return build_transpose(c->b, BUILD(c->b, OP_NON_ZERO, c->in[0]), perm_make_swap(2, 0, 1));
}

/* Generators */

Value *onnx_convert_shape(Conversion *c)
{
    Value *sizes = BUILD_WITH(c->b, OP_SHAPE, ATTRS(.elem = ELEM_I64), c->in[0]);
    return build_slice(c->b, sizes, 0, onnx_get_int(c->node, "start", 0),
                       onnx_get_int(c->node, "end", INT64_MAX));
}

Value *onnx_convert_size(Conversion *c)
{
    return BUILD_WITH(c->b, OP_SIZE, ATTRS(.elem = ELEM_I64), c->in[0]);
}

Value *onnx_convert_constant_of_shape(Conversion *c)
{
    Builder *b = c->b;
    Str tensor = proto_get_bytes(b->cx, onnx_get_attribute(c->node, "value"), ATTRIBUTE_T);
    const Value *fill = tensor.size ? onnx_read_tensor(&(Storage){b->model}, tensor).value
                                    : build_scalar(b, ELEM_F32, 0);
    if (!fill || !elem_is_computable(fill->elem) || constant_get_count(fill->constant) != 1)
        fail(b->cx, NF_UNSUPPORTED,
             "expected one boolean, integer or float element in `value`, got %s",
             describe_type(b, fill));
    return BUILD(b, OP_EXPAND, value_from_constant(b->model, fill->constant, &scalar_shape),
                 c->in[0]);
}

Value *onnx_convert_range(Conversion *c)
{
    for (int i = 0; i < 3; i++)
        c->in[i] = onnx_to_scalar(c->b, c->in[i]);
    return build_op(c->b, OP_RANGE, NULL, c->in, 3);
}

/* offset + scale * random(shape) */
Value *onnx_convert_random(Conversion *c)
{
    Builder *b = c->b;
    Value *like = c->in[0];
    ElemType elem = onnx_decode_elem(onnx_get_int(c->node, "dtype", 0));
    if (!elem)
        elem = like ? like->elem : ELEM_F32;
    bool uniform = c->op == OP_RANDOM_UNIFORM;
    double offset = onnx_get_float(c->node, uniform ? "low" : "mean", 0);
    double scale = onnx_get_float(c->node, uniform ? "high" : "scale", 1) - (uniform ? offset : 0);
    Value *sizes =
        like ? onnx_build_shape(b, like) : build_ints(b, onnx_get_ints(c->node, "shape"));
    Value *samples = BUILD_WITH(b, c->op, ATTRS(.elem = elem), sizes);
    if (scale != 1)
        samples = BUILD(b, OP_MUL, samples, build_scalar(b, elem, scale));
    return offset == 0 ? samples : BUILD(b, OP_ADD, samples, build_scalar(b, elem, offset));
}
