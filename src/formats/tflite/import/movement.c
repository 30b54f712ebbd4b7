/* Converters for operators that reshape, rearrange, concatenate, split and pad. */
#include "formats/tflite/import/import.h"
#include "formats/tflite/write/lower.h"
#include "ops/build_compound.h"
#include "ops/build_slices.h"

static Ints get_ints_option(Conversion *c, OptionId id)
{
    Str vector = get_vector_option(tfl_get_operator(c), id);
    size_t count = vector.size / sizeof(int32_t);
    require_rank(c->b->cx, (int64_t)count);
    int64_t *numbers = NEW_ARRAY(get_scratch(c->b), int64_t, count);
    for (size_t i = 0; i < count; i++)
        numbers[i] = flat_get_item(vector, i, sizeof(int32_t));
    return (Ints){numbers, (int)count};
}

static int get_axis_option(Conversion *c, OptionId id, int rank)
{
    return axis_resolve(c->b->cx, tfl_get_option(c, id), rank);
}

/* Older files have the shape as an option, where [0] stands for a scalar. */
Value *tfl_convert_reshape(Conversion *c)
{
    Value *sizes = c->in[1];
    if (!sizes || get_rank(sizes) != 1 || sizes->elem != ELEM_I32) {
        Ints entries = get_ints_option(c, OPTION_AXES);
        if (entries.count == 1 && entries.at[0] == 0)
            entries.count = 0;
        sizes = build_ints(c->b, entries);
    }
    return BUILD(c->b, OP_RESHAPE, c->in[0], sizes);
}

Value *tfl_convert_squeeze(Conversion *c)
{
    return squeeze_operand(c, get_ints_option(c, OPTION_AXES));
}

/* Converts one (begin, end) row per axis to all begins followed by all ends. */
static Value *build_pads_from_pairs(Builder *b, Value *pairs, int count)
{
    int64_t entries[2 * MAX_RANK], pads[2 * MAX_RANK];
    require_rank(b->cx, count);
    if (value_get_ints(pairs, entries, COUNT_OF(entries)) == 2 * count) {
        for (int i = 0; i < 2 * count; i++)
            pads[i % 2 * count + i / 2] = entries[i];
        return build_vector(b, pairs->elem, pads, 2 * (int64_t)count);
    }
    Value *rows = build_transpose(b, pairs, perm_make_swap(2, 0, 1));
    return build_reshape(b, rows, &(Shape){1, {dim_from_int(2 * (int64_t)count)}});
}

Value *tfl_convert_batch_blocks(Conversion *c)
{
    Ints window = require_ints(c->b, c->in[1], "the block's shape");
    Value *pads = build_pads_from_pairs(c->b, c->in[2], window.count);
    return BUILD_WITH(c->b, c->op, ATTRS(.window = window), c->in[0], pads);
}

Value *tfl_convert_fill(Conversion *c)
{
    return BUILD(c->b, OP_EXPAND, c->in[1], c->in[0]);
}

static bool is_shape_of(const Value *sizes, const Value *x)
{
    bool equal = sizes && sizes->symbolic_data && get_rank(sizes) == 1 &&
                 dim_is(get_dim(sizes, 0), get_rank(x));
    for (int axis = 0; equal && axis < get_rank(x); axis++)
        equal = dim_is_equal(sizes->symbolic_data[axis], get_dim(x, axis));
    return equal;
}

/* The core's expand broadcasts in both directions, and is written as BROADCAST_ARGS and
 * BROADCAST_TO. */
Value *tfl_convert_broadcast_to(Conversion *c)
{
    Value *x = c->in[0];
    const Node *both = c->in[1]->producer;
    if (get_node_builtin(both) == TFL_BROADCAST_ARGS && both->in_count == 2)
        for (int i = 0; i < 2; i++)
            if (is_shape_of(both->in[i], x) && both->in[1 - i])
                return BUILD(c->b, OP_EXPAND, x, both->in[1 - i]);
    Value *result = BUILD(c->b, OP_EXPAND, x, c->in[1]);
    return c->can_pass_through && !has_exact_target_shape(result->producer) ? tfl_pass_through(c)
                                                                            : result;
}

Value *tfl_convert_concat_or_pack(Conversion *c)
{
    int rank = get_rank(c->in[0]), count = c->node->in_count;
    OpId op = rank ? c->op : OP_STACK; /* CONCATENATION takes scalars too. */
    Attrs attrs = {.axis = get_axis_option(c, OPTION_AXIS, rank + (op == OP_STACK))};
    if (tfl_get_option(c, OPTION_ACTIVATION))
        return decline(
            c->b,
            "kernels treat a fused activation of this operator inconsistently; expected NONE");
    return build_op(c->b, op, &attrs, c->in, count);
}

static Value *build_split_op(Conversion *c, OpId op, int axis, Value *x, Value *sizes)
{
    return use_node_results(c, build_node(c->b, op, ATTRS(.axis = axis), (Value *[]){x, sizes},
                                          sizes ? 2 : 1, c->node->out_count));
}

Value *tfl_convert_split(Conversion *c)
{
    return build_split_op(c, OP_SPLIT, require_axis(c->b, c->in[0], get_rank(c->in[1])), c->in[1],
                          NULL);
}

Value *tfl_convert_split_v(Conversion *c)
{
    Value *x = c->in[0], *sizes = c->in[1];
    int axis = require_axis(c->b, c->in[2], get_rank(x));
    bool has_inferred_size = !sizes->constant || !elem_is_integer(sizes->elem);
    for (int64_t i = 0; !has_inferred_size && i < constant_get_count(sizes->constant); i++)
        has_inferred_size = constant_get_int(sizes->constant, i) < 0;
    if (has_inferred_size && c->can_pass_through &&
        !(sizes->constant && dim_is_const(get_dim(x, axis))))
        return tfl_pass_through(c);
    if (has_inferred_size)
        sizes = build_split_sizes(c->b, x, axis, build_index_vector(c->b, sizes));
    return build_split_op(c, OP_SPLIT, axis, x, sizes);
}

Value *tfl_convert_unpack(Conversion *c)
{
    return build_split_op(c, OP_UNSTACK, get_axis_option(c, OPTION_AXIS, get_rank(c->in[0])),
                          c->in[0], NULL);
}

/* A slice with computed bounds passes through, because converting the bounds would add
 * operators. */
Value *tfl_convert_slice(Conversion *c)
{
    if (c->can_pass_through && !has_constant_operands_from(c->node, 1))
        return tfl_pass_through(c);
    return build_slice_by_size(c->b, c->in[0], c->in[1], c->in[2]);
}

Value *tfl_convert_strided_slice(Conversion *c)
{
    const Operator *op = tfl_get_operator(c);
    bool is_relative = get_option(op, OPTION_OFFSET);
    if (c->can_pass_through && (!has_constant_operands_from(c->node, 1) ||
                                (is_relative && !shape_is_static(c->in[0]->shape))))
        return tfl_pass_through(c);
    return build_subscript(c->b, c->in[0],
                           (Subscript){c->in[1], c->in[2], c->in[3],
                                       .no_start = (uint32_t)get_option(op, OPTION_BEGIN_MASK),
                                       .no_end = (uint32_t)get_option(op, OPTION_END_MASK),
                                       .ellipsis = (uint32_t)get_option(op, OPTION_ELLIPSIS_MASK),
                                       .new_axis = (uint32_t)get_option(op, OPTION_NEW_AXIS_MASK),
                                       .single = (uint32_t)get_option(op, OPTION_SHRINK_MASK),
                                       .masks_single_index = true,
                                       .has_relative_ends = is_relative});
}

Value *tfl_convert_reverse_sequence(Conversion *c)
{
    int rank = get_rank(c->in[0]);
    Attrs attrs = {.axis = get_axis_option(c, OPTION_AXIS, rank),
                   .batch_dims = get_axis_option(c, OPTION_BATCH_DIMS, rank)};
    return build_op(c->b, OP_REVERSE_SEQUENCE, &attrs, c->in, 2);
}

/* Without a fill, quantized data is padded with its zero point. */
Value *tfl_convert_pad(Conversion *c)
{
    Builder *b = c->b;
    Value *x = c->in[0], *fill = c->in[2];
    if (c->can_pass_through && !c->in[1]->constant)
        return tfl_pass_through(c);
    Value *pads = build_pads_from_pairs(b, c->in[1], get_rank(x));
    if (c->id == TFL_MIRROR_PAD) {
        Border border = tfl_get_option(c, OPTION_SYMMETRIC) ? BORDER_SYMMETRIC : BORDER_REFLECT;
        return BUILD_WITH(b, OP_PAD, ATTRS(.border = border), x, pads);
    }
    Quantization result =
        quantization_decode(b->cx, get_metadata_item(&tfl_get_operator(c)->result_metadata, 0));
    if (fill)
        fill = build_reshape(b, fill, &(Shape){0});
    else if (elem_is_integer(x->elem) && get_channel_zero_point(&result, 0))
        fill = build_int(b, x->elem, get_channel_zero_point(&result, 0));
    return BUILD(b, OP_PAD, x, pads, fill);
}
