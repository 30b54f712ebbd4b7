/* Keeping empty tensors away from the kernels that fail on them in LiteRT 2.4.
 *
 * Any dynamic size may be 0. An operator that has an equally fast replacement is rejected wherever
 * its operand may be empty. The others are guarded where the size depends on data, as the number of
 * detections does: their operands are padded by one element, which is sliced off the result. */
#include <math.h>

#include "formats/tflite/write/lower.h"
#include "ops/slice_spec.h"

/* An annotation of the model: some size depends on the elements of a tensor. */
#define DATA_DEPENDENT_KEY STR("tfl.data_dependent")

static bool may_be_zero(Dim size)
{
    return dim_get_lower_bound(size) < 1;
}

static bool may_be_empty(const Value *value)
{
    for (int axis = 0; axis < get_rank(value); axis++)
        if (may_be_zero(get_dim(value, axis)))
            return true;
    return false;
}

/* The axes whose size is 0, or may be 0 and does not follow from the sizes of the model's inputs.
 */
static AxisSet find_unknown_axes(const Value *value)
{
    AxisSet axes = 0;
    for (int axis = 0; axis < get_rank(value); axis++)
        if (dim_is(get_dim(value, axis), 0) ||
            (!dim_is_global(get_dim(value, axis)) && may_be_zero(get_dim(value, axis))))
            axes |= AXIS(axis);
    return axes;
}

const char *check_empty_operand(const Node *node, BuiltinId id)
{
    if (id == TFL_UNPACK || id == TFL_DEPTH_TO_SPACE || id == TFL_SPACE_TO_DEPTH)
        return may_be_empty(node->in[0]) ? "the kernel fails if its operand is empty" : NULL;
    /* XNNPACK lacks LOG_SOFTMAX, and runs its formula. */
    if (id == TFL_LOG_SOFTMAX && has_possibly_empty_softmax_axis(NULL, node))
        return "the kernel crashes if its last axis is empty";
    /* No integer is neutral in a softmax, so a guard could not pad it. */
    if (id == TFL_SOFTMAX && node->quant_mode != QUANT_NONE &&
        (find_unknown_axes(node->in[0]) & node->attrs->axes))
        return "the integer kernel fails if its last axis is empty";
    return NULL;
}

bool has_possibly_empty_softmax_axis(const Target *target, const Node *node)
{
    (void)target;
    return (is_op(node, OP_SOFTMAX) || is_op(node, OP_LOG_SOFTMAX)) &&
           may_be_zero(shape_multiply_dims(node->in[0]->shape, node->attrs->axes));
}

/* Finding data-dependent sizes */

static bool has_unknown_elements(const Value *operand)
{
    return !operand->constant &&
           (!operand->symbolic_data || dim_is_unknown(operand->symbolic_data[0]));
}

static bool computes_size_from_data(const Node *node)
{
    if (is_op(node, OP_NON_ZERO) || is_op(node, OP_NMS))
        return true;
    /* An empty tensor of fixed shape needs the same guards. */
    if (node->out_count && elem_is_float(node->out[0]->elem) && value_is_typed(node->out[0]) &&
        dim_is(shape_get_count(node->out[0]->shape), 0))
        return true;
    if (!is_op(node, OP_RANGE) && !is_op(node, OP_SLICE) && !is_op(node, OP_TOP_K))
        return false;
    for (int i = is_op(node, OP_RANGE) ? 0 : 1; i < node->in_count; i++)
        if (find_unknown_axes(node->out[0]) && has_unknown_elements(node->in[i]))
            return true;
    return false;
}

static bool has_data_dependent_sizes(const Model *model)
{
    return annotation_find(model->annotations, DATA_DEPENDENT_KEY) != NULL;
}

/* A model from TFLite or Circle has these operators already, and gains no guards. */
void find_data_dependent_sizes(Builder *b, Graph *graph)
{
    if (str_is(b->model->dialect, "tfl"))
        return;
    FOR_NODES (node, graph)
        if (computes_size_from_data(node) && !has_data_dependent_sizes(b->model))
            annotation_add(b->model, &b->model->annotations, DATA_DEPENDENT_KEY, (Str){0});
}

/* Guards */

/* An operand that is broadcast along an axis of the result is not padded there. */
static void guard_batch_axis(const PendingOperator *pending, const Value *result, int axis,
                             EmptyGuard *guard)
{
    AxisSet operand_axes[2] = {0};
    for (int i = 0; i < 2; i++) {
        int operand_axis = axis - (get_rank(result) - get_rank(pending->in[i]));
        if (operand_axis < 0 || dim_is(get_dim(pending->in[i], operand_axis), 1))
            continue;
        if (!dim_is_equal(get_dim(pending->in[i], operand_axis), get_dim(result, axis)))
            return;
        operand_axes[i] = AXIS(operand_axis);
    }
    /* The kernel fails only if it broadcasts. */
    if (operand_axes[0] && operand_axes[1])
        return;
    guard->result_axes |= AXIS(axis);
    for (int i = 0; i < 2; i++)
        guard->operand_axes[i] |= operand_axes[i];
}

static EmptyGuard plan_matmul_guard(const PendingOperator *pending, const Value *result)
{
    EmptyGuard guard = {0};
    int rank = get_rank(result), inner_axes[2];
    bool is_inner_unknown = false, is_inner_positive = false;
    for (int i = 0; i < 2; i++) {
        const Value *operand = pending->in[i];
        bool is_transposed = get_option(&pending->op, i ? OPTION_TRANSPOSE_B : OPTION_TRANSPOSE_A);
        bool is_outer_last = i != is_transposed;
        int outer_axis = get_rank(operand) - 2 + is_outer_last;
        inner_axes[i] = get_rank(operand) - 1 - is_outer_last;
        is_inner_unknown |= axes_has(find_unknown_axes(operand), inner_axes[i]);
        is_inner_positive |= !may_be_zero(get_dim(operand, inner_axes[i]));
        if (axes_has(find_unknown_axes(operand), outer_axis)) {
            guard.operand_axes[i] |= AXIS(outer_axis);
            guard.result_axes |= AXIS(rank - 2 + i);
        }
    }
    for (int i = 0; i < 2 && is_inner_unknown && !is_inner_positive; i++)
        guard.operand_axes[i] |= AXIS(inner_axes[i]);
    FOR_AXES (axis, find_unknown_axes(result) & axes_from_range(0, rank - 2))
        guard_batch_axis(pending, result, axis, &guard);
    return guard;
}

/* The kernel fails if the slices that it gathers are empty. */
static EmptyGuard plan_gather_nd_guard(const PendingOperator *pending, const Value *result)
{
    const Value *data = pending->in[0];
    EmptyGuard guard = {0};
    int first_result_axis = get_rank(pending->in[1]) - 1, shift = get_rank(result) - get_rank(data);
    FOR_AXES (axis, find_unknown_axes(data)) {
        if (axis + shift < first_result_axis)
            continue;
        guard.operand_axes[0] |= AXIS(axis);
        guard.result_axes |= AXIS(axis + shift);
    }
    return guard;
}

/* The kernel fails to reflect along an empty axis, even by 0 elements. */
static AxisSet find_unpadded_axes(const Value *x, const Value *result)
{
    AxisSet axes = 0;
    for (int axis = 0; axis < get_rank(x); axis++)
        axes |= dim_is_equal(get_dim(x, axis), get_dim(result, axis)) ? AXIS(axis) : 0;
    return axes;
}

/* Guards those of the first operand's `axes` that need it. The result has the same axes. */
static EmptyGuard plan_axis_guard(const PendingOperator *pending, AxisSet axes)
{
    axes &= find_unknown_axes(pending->in[0]);
    return (EmptyGuard){{axes}, axes};
}

/* The kernel fails on an empty axis even if its result is empty too. The padding is never the first
 * extreme of an axis that has elements. */
static EmptyGuard plan_arg_extreme_guard(const PendingOperator *pending, const Value *result)
{
    const Node *node = pending->node;
    const Value *x = pending->in[0];
    bool is_needed = elem_is_float(x->elem) && may_be_zero(get_dim(x, node->attrs->axis)) &&
                     may_be_empty(result) && !str_is(pending->b->model->dialect, "tfl");
    return (EmptyGuard){{is_needed ? AXIS(node->attrs->axis) : 0},
                        .fill = is_op(node, OP_ARG_MAX) ? -INFINITY : INFINITY};
}

static EmptyGuard plan_guard(const PendingOperator *pending, const Value *result)
{
    EmptyGuard guard;
    switch (pending->op.builtin->id) {
    case TFL_BATCH_MATMUL:
        return plan_matmul_guard(pending, result);
    case TFL_GATHER_ND:
        return plan_gather_nd_guard(pending, result);
    case TFL_MAX_POOL_2D:
    case TFL_AVERAGE_POOL_2D:
        return plan_axis_guard(pending, AXIS(0) | AXIS(3));
    case TFL_CONV_2D:
    case TFL_DEPTHWISE_CONV_2D:
        /* With an empty batch, XNNPACK does not compute the image size of the result. */
        return plan_axis_guard(pending, AXIS(0));
    case TFL_MIRROR_PAD:
        return plan_axis_guard(pending, find_unpadded_axes(pending->in[0], result));
    case TFL_SOFTMAX:
        guard = plan_axis_guard(pending, AXIS(get_rank(result) - 1));
        guard.fill = -INFINITY;
        return guard;
    case TFL_REVERSE_SEQUENCE:
        guard = plan_axis_guard(pending, AXIS(get_option(&pending->op, OPTION_BATCH_DIMS)));
        guard.operand_axes[1] = guard.result_axes ? AXIS(0) : 0;
        return guard;
    default:
        return (EmptyGuard){0};
    }
}

static Value *pad_operand(const PendingOperator *pending, int index, const EmptyGuard *guard)
{
    Builder *b = pending->b;
    Value *x = pending->in[index];
    int64_t pads[2 * MAX_RANK] = {0};
    FOR_AXES (axis, guard->operand_axes[index])
        pads[get_rank(x) + axis] = 1;
    Quantization quantization =
        quantization_decode(b->cx, get_metadata_item(&pending->op.operand_metadata, index));
    Value *fill =
        build_scalar(b, x->elem, guard->fill + (double)get_channel_zero_point(&quantization, 0));
    return BUILD(b, OP_PAD, x, build_ints(b, (Ints){pads, 2 * get_rank(x)}), fill);
}

EmptyGuard pad_empty_operands(PendingOperator *pending, const Value *result)
{
    BuiltinId id = pending->op.builtin->id;
    EmptyGuard guard = {0};
    if (id == TFL_ARG_MAX || id == TFL_ARG_MIN)
        guard = plan_arg_extreme_guard(pending, result);
    else if (has_data_dependent_sizes(pending->b->model))
        guard = plan_guard(pending, result);
    for (int i = 0; i < 2; i++)
        if (guard.operand_axes[i])
            pending->in[i] = pad_operand(pending, i, &guard);
    return guard;
}

Node *slice_guarded_result(Builder *b, Node *node, const EmptyGuard *guard)
{
    if (!guard->result_axes)
        return node;
    Value *padded = node->out[0];
    Shape shape = *padded->shape, padded_shape = shape;
    SliceSpec spec = {0};
    FOR_AXES (axis, guard->result_axes) {
        padded_shape.dims[axis] = dim_add(shape.dims[axis], dim_from_int(1));
        slice_spec_set(&spec, axis_slice_from_ints(axis, 0, -1, 1));
    }
    value_set_type(b->model, padded, padded->elem, &padded_shape);
    Value *result = slice_spec_build(b, padded, &spec);
    value_set_type(b->model, result, padded->elem, &shape);
    return result->producer;
}
