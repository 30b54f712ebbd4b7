/* slice: strided ranges of some axes. */
#include "ops/data_movement.h"
#include "ops/families.h"
#include "ops/slice_spec.h"

static void infer_slice(Inference *inference, const Node *node)
{
    const Value *x = node->in[0], *starts = node->in[1], *ends = node->in[2], *steps = node->in[3];
    AxisSet axes = node->attrs->axes;
    expect_axes(inference, x, axes);
    require_entries(inference, starts, axes_count(axes), "the starts");
    require_entries(inference, ends, axes_count(axes), "the ends");
    require_entries(inference, steps, axes_count(axes), "the steps");
    Shape shape = *x->shape;
    int i = 0;
    FOR_AXES (axis, axes) {
        AxisSlice slice = axis_slice_from_node(node, axis, i++);
        REQUIRE(inference->cx, !dim_is(slice.step, 0), "expected a non-zero step on axis %d, got 0",
                axis);
        Dim first;
        shape.dims[axis] = axis_slice_resolve(&slice, shape.dims[axis], &first);
    }
    inference->out[0] = (ResultType){.elem = x->elem, .shape = shape};
    track_elements(inference, node, FIRST_OPERAND);
}

static View make_slice_view(const Node *node, const Tensor *in, const Tensor *out)
{
    View view = view_make_dense(in->rank, in->shape);
    int i = 0;
    FOR_AXES (axis, node->attrs->axes) {
        int64_t step = tensor_get_int(&in[3], i);
        AxisSlice slice =
            axis_slice_from_ints(axis, tensor_get_int(&in[1], i), tensor_get_int(&in[2], i), step);
        Dim first;
        axis_slice_resolve(&slice, dim_from_int(in->shape[axis]), &first);
        view.offset += first.offset * view.strides[axis];
        view.shape[axis] = out->shape[axis];
        view.strides[axis] *= out->shape[axis] > 1 ? step : 1;
        i++;
    }
    return view;
}

VIEW_FAMILY(slice);
