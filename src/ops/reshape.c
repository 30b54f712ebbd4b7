/* Ops that keep the elements in order: reshape, squeeze, unsqueeze and flatten. */
#include <inttypes.h>

#include "ops/data_movement.h"
#include "ops/families.h"

static void set_result(Inference *inference, const Node *node, Shape shape)
{
    const Value *x = node->in[0];
    /* Symbolic elements carry over only if the element counts are provably equal. */
    bool counts_agree =
        x->symbolic_data && dim_is_equal(shape_get_count(x->shape), shape_get_count(&shape));
    inference->out[0] = (ResultType){x->elem, shape, counts_agree ? x->symbolic_data : NULL};
}

static void resolve_zero_entries(Inference *inference, const Shape *operand, Shape *shape)
{
    for (int axis = 0; axis < shape->rank; axis++) {
        if (!dim_is(shape->dims[axis], 0))
            continue;
        bool ranked = operand->rank != RANK_UNKNOWN;
        REQUIRE(inference->cx, !ranked || axis < operand->rank,
                "shape entry %d is 0, which copies an axis, but the input has rank %d", axis,
                operand->rank);
        shape->dims[axis] = ranked ? operand->dims[axis] : DIM_UNKNOWN;
    }
}

/* Returns whether the dynamic entry on `axis` gives that size even where it is 0 and so copies the
 * operand's: the copy is 0 too, or it gives an empty operand a result that is not empty. */
static bool is_literal_entry(const Shape *operand, const Shape *entries, int axis)
{
    Dim entry = entries->dims[axis];
    if (dim_differs(entry, dim_from_int(0)) || dim_is_unknown(entry))
        return true;
    if (operand->rank == RANK_UNKNOWN)
        return false;
    if (axis >= operand->rank || dim_is_zero_with(operand->dims[axis], entry))
        return true;
    for (int other = 0; other < entries->rank; other++) {
        bool is_positive =
            dim_get_lower_bound(entries->dims[other]) > 0 ||
            (other < operand->rank && dim_get_lower_bound(operand->dims[other]) > 0 &&
             dim_get_lower_bound(entries->dims[other]) == 0);
        if (other != axis && !is_positive)
            return false;
    }
    return dim_is_zero_with(shape_get_count(operand), entry);
}

static void forget_ambiguous_entries(const Shape *operand, Shape *shape)
{
    const Shape entries = *shape;
    for (int axis = 0; axis < shape->rank; axis++)
        if (!dim_is_const(entries.dims[axis]) && !is_literal_entry(operand, &entries, axis))
            shape->dims[axis] = DIM_UNKNOWN;
}

/* Returns the axis whose dimension follows from the element count: the one with -1, or else the
 * only unknown one. Returns -1 if there is none. */
static int find_inferred_axis(Inference *inference, const Shape *shape)
{
    AxisSet wildcards = 0, unknown = 0;
    for (int axis = 0; axis < shape->rank; axis++) {
        Dim size = shape->dims[axis];
        REQUIRE(inference->cx, !dim_is_const(size) || size.offset >= -1,
                "shape entry %d must be at least -1, not %" PRId64, axis, size.offset);
        wildcards |= dim_is(size, -1) ? AXIS(axis) : 0;
        unknown |= dim_is_unknown(size) ? AXIS(axis) : 0;
    }
    REQUIRE(inference->cx, axes_count(wildcards) <= 1, "the shape %s has more than one entry -1",
            shape_format(inference->arena, shape));
    if (wildcards)
        return axes_find_next(wildcards, 0);
    bool determined =
        axes_count(unknown) == 1 && dim_get_lower_bound(shape_multiply_dims(
                                        shape, axes_from_range(0, shape->rank) & ~unknown)) > 0;
    return determined ? axes_find_next(unknown, 0) : -1;
}

/* Equal dimensions cancel first, which avoids products that are too complex for a Dim. */
static Dim compute_inferred_dim(const Shape *operand, const Shape *shape, int inferred_axis)
{
    if (operand->rank == RANK_UNKNOWN)
        return DIM_UNKNOWN;
    AxisSet numerator = axes_from_range(0, operand->rank);
    AxisSet denominator = axes_from_range(0, shape->rank) & ~AXIS(inferred_axis);
    FOR_AXES (axis, denominator) {
        FOR_AXES (source_axis, numerator) {
            if (dim_is_equal(operand->dims[source_axis], shape->dims[axis])) {
                numerator &= ~AXIS(source_axis);
                denominator &= ~AXIS(axis);
                break;
            }
        }
    }
    return dim_floor_div(shape_multiply_dims(operand, numerator),
                         shape_multiply_dims(shape, denominator));
}

static void infer_reshape(Inference *inference, const Node *node)
{
    const Shape *operand = node->in[0]->shape;
    Shape shape = read_shape_operand(inference, node->in[1]);
    if (node->attrs->zero_copies) {
        forget_ambiguous_entries(operand, &shape);
        resolve_zero_entries(inference, operand, &shape);
    }
    int inferred_axis = find_inferred_axis(inference, &shape);
    if (inferred_axis >= 0)
        shape.dims[inferred_axis] = compute_inferred_dim(operand, &shape, inferred_axis);
    Dim count = shape_get_count(operand), new_count = shape_get_count(&shape);
    REQUIRE(inference->cx,
            !dim_is_const(count) || !dim_is_const(new_count) || dim_is_equal(count, new_count),
            "cannot reshape %s to %s", shape_format(inference->arena, operand),
            shape_format(inference->arena, &shape));
    set_result(inference, node, shape);
}

static void infer_squeeze(Inference *inference, const Node *node)
{
    const Shape *operand = node->in[0]->shape;
    expect_axes(inference, node->in[0], node->attrs->axes);
    FOR_AXES (axis, node->attrs->axes)
        REQUIRE(inference->cx, !dim_differs(operand->dims[axis], dim_from_int(1)),
                "cannot squeeze axis %d of %s", axis, shape_format(inference->arena, operand));
    set_result(inference, node, shape_remove_axes(operand, node->attrs->axes));
}

static void infer_unsqueeze(Inference *inference, const Node *node)
{
    const Shape *operand = node->in[0]->shape;
    AxisSet axes = node->attrs->axes;
    Shape shape = shape_from_rank(inference->cx, operand->rank + axes_count(axes));
    REQUIRE(inference->cx, axes >> shape.rank == 0, "new axis %d is out of range for rank %d",
            axes_find_next(axes, shape.rank), shape.rank);
    for (int axis = 0, source_axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = axes_has(axes, axis) ? dim_from_int(1) : operand->dims[source_axis++];
    set_result(inference, node, shape);
}

static void infer_flatten(Inference *inference, const Node *node)
{
    const Shape *operand = node->in[0]->shape;
    int axis = node->attrs->axis;
    if (axis != operand->rank)
        expect_axis(inference, node->in[0], axis);
    Dim rows = shape_multiply_dims(operand, axes_from_range(0, axis));
    Dim columns = shape_multiply_dims(operand, axes_from_range(axis, operand->rank));
    set_result(inference, node, (Shape){2, {rows, columns}});
}

static void eval_copy(Evaluation *ev, const Node *node, const Tensor *in, Tensor *out)
{
    (void)node;
    if (elem_info[in->elem].bits == 0)
        fail(ev->cx, NF_UNSUPPORTED, "cannot copy elements of type %s, which have no fixed size",
             elem_get_name(in->elem));
    REQUIRE(ev->cx, out->data && tensor_get_count(out) == tensor_get_count(in),
            "cannot infer the shape entry -1 for an input of type %s",
            tensor_format_type(ev->scratch, in));
    if (tensor_get_count(in) > 0)
        memcpy(out->data, in->data, elem_count_bytes(in->elem, tensor_get_count(in)));
}

static Constant *fold_reshape(Arena *arena, const Node *node, int result)
{
    (void)arena;
    return shape_is_static(node->out[result]->shape) ? node->in[0]->constant : NULL;
}

#define RESHAPE_FAMILY(name)       \
    const Family name##_family = { \
        .infer = infer_##name, .eval = eval_copy, .fold = fold_reshape, .exact_types = true}

RESHAPE_FAMILY(reshape);
RESHAPE_FAMILY(squeeze);
RESHAPE_FAMILY(unsqueeze);
RESHAPE_FAMILY(flatten);
