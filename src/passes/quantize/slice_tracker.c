#include "passes/quantize/slice_tracker.h"

#include <math.h>

#include "eval/compare.h"
#include "kernels/statistics.h"
#include "ops/layer.h"
#include "ops/quantized.h"
#include "ops/window.h"
#include "passes/quantize/weights.h"
#include "rewrite/match.h"

/* With fewer steps, rounding changes the elements of a slice by more than 10% on average. */
enum { MIN_SLICE_STEPS = 4 };

/* A channel that is this much smaller than its tensor has been pruned by training. */
#define PRUNED_CHANNEL_RATIO 0x1p-20F

typedef struct TrackedValue {
    AxisSet axes;                   /* Along which the slices are measured. */
    float *slice_abs_max[MAX_RANK]; /* For each of `axes`, by index. */
    float abs_max;
    int64_t element_count; /* Over all samples. */
    SmallestSlice smallest;
} TrackedValue;

struct SliceTracker {
    Arena *arena;
    const Graph *graph;
    TrackedValue **values; /* Indexed by value id. NULL if the value is not tracked. */
    uint32_t value_count;
};

static TrackedValue *get_tracked(const SliceTracker *tracker, const Value *value)
{
    return value && value->id < tracker->value_count ? tracker->values[value->id] : NULL;
}

static bool is_constant_scaling(const Node *node)
{
    return (is_op(node, OP_MUL) || is_op(node, OP_DIV)) && is_constant(node->in[1]);
}

/* Returns whether a slice that is erased in an operand of `node` is erased in its result too. */
static bool preserves_magnitudes(const Node *node)
{
    return is_copy_only(node) || is_constant_clamp(node) || is_constant_scaling(node) ||
           is_op(node, OP_LEAKY_RELU) || is_op(node, OP_MAX_POOL) || is_op(node, OP_AVG_POOL) ||
           is_op(node, OP_RESIZE);
}

/* Returns whether `node` may drop slices of its operand. */
static bool selects_elements(const Node *node)
{
    return has_trait(node, MOVES_DATA) && !has_trait(node, RESHAPES) &&
           !is_op(node, OP_TRANSPOSE) && !op_is_variadic(node->op);
}

/* Returns the axis along which `node` has separate weights for each index, as a set of at most one.
 */
static AxisSet get_channel_axes(const Node *node)
{
    int rank = get_rank(node->out[0]);
    if (is_op(node, OP_MATMUL))
        return get_rank(node->in[1]) > 1 && !is_constant(node->in[0]) ? AXIS(rank - 1)
               : rank > 1                                             ? AXIS(rank - 2)
                                                                      : 0;
    if (is_conv_or_matmul(node))
        return AXIS(get_channel_axis(node->attrs->layout, rank));
    if (is_op(node, OP_BATCH_NORM))
        return AXIS(node->attrs->axis);
    bool is_affine = is_constant_scaling(node) || is_op(node, OP_ADD) || is_op(node, OP_SUB);
    if (!is_affine || !is_constant(node->in[1]))
        return 0;
    int constant_rank = get_rank(node->in[1]);
    AxisSet axes = axes_from_range(0, constant_rank) & ~shape_get_unit_axes(node->in[1]->shape);
    return axes_count(axes) == 1 ? axes << (rank - constant_rank) : 0;
}

static void track_value(SliceTracker *tracker, const Value *value)
{
    if (!value || value->elem != ELEM_F32 || !value_is_typed(value) || value->constant ||
        get_tracked(tracker, value))
        return;
    TrackedValue *tracked = tracker->values[value->id] = NEW(tracker->arena, TrackedValue);
    const Node *producer = value->producer;
    AxisSet axes = !producer                    ? 0
                   : selects_elements(producer) ? axes_from_range(0, get_rank(value))
                                                : get_channel_axes(producer);
    for (int axis = 0; axis < get_rank(value); axis++) {
        if (!axes_has(axes, axis) || !dim_is_const(get_dim(value, axis)))
            continue;
        tracked->axes |= AXIS(axis);
        tracked->slice_abs_max[axis] =
            NEW_ARRAY(tracker->arena, float, get_dim(value, axis).offset);
    }
}

SliceTracker *slice_tracker_new(Arena *arena, const Graph *graph)
{
    uint32_t value_count = graph->model->value_ids;
    SliceTracker *tracker = NEW(arena, SliceTracker);
    *tracker =
        (SliceTracker){arena, graph, NEW_ARRAY(arena, TrackedValue *, value_count), value_count};
    for (size_t i = 0; i < graph->outputs.count; i++)
        track_value(tracker, graph_get_output(graph, i));
    FOR_NODES_REVERSED (node, graph) {
        bool has_tracked_result = false;
        for (int i = 0; i < node->out_count; i++)
            has_tracked_result |= get_tracked(tracker, node->out[i]) != NULL;
        if (has_tracked_result && preserves_magnitudes(node))
            for (int i = 0; i < count_copied_operands(node); i++)
                track_value(tracker, node->in[i]);
    }
    return tracker;
}

void slice_tracker_add(SliceTracker *tracker, const Value *value, const Tensor *tensor)
{
    TrackedValue *tracked = get_tracked(tracker, value);
    if (!tracked)
        return;
    const float *elements = tensor->data;
    int64_t count = tensor_get_count(tensor);
    tracked->element_count += count;
    tracked->abs_max = fmaxf(tracked->abs_max, find_abs_max(elements, count));
    View dense = view_make_dense(tensor->rank, tensor->shape);
    for (int axis = 0; axis < tensor->rank; axis++)
        if (axes_has(tracked->axes, axis))
            update_slice_abs_max(tracked->slice_abs_max[axis], tensor->shape[axis],
                                 dense.strides[axis], elements, 0, count);
}

/* Returns an estimate of the maximum magnitude of a slice, which is `observed` in `element_count`
 * elements. A few elements may be small by chance, so the estimate doubles for each missing one. */
static float estimate_abs_max(float observed, int64_t element_count)
{
    if (!(observed > 0) || element_count < 2)
        return INFINITY;
    return ldexpf(observed, (int)MAX(MIN_SLICE_ELEMENTS - element_count, 0));
}

/* Returns the smallest maximum magnitude among the measured slices of `value`, and of all of it. */
static float measure_smallest_slice(const TrackedValue *tracked, const Value *value)
{
    float smallest = estimate_abs_max(tracked->abs_max, tracked->element_count);
    for (int axis = 0; axis < get_rank(value); axis++) {
        int64_t size = axes_has(tracked->axes, axis) ? get_dim(value, axis).offset : 0;
        for (int64_t i = 0; i < size; i++) {
            float observed = tracked->slice_abs_max[axis][i];
            if (observed > PRUNED_CHANNEL_RATIO * tracked->abs_max)
                smallest =
                    fminf(smallest, estimate_abs_max(observed, tracked->element_count / size));
        }
    }
    return smallest;
}

static SmallestSlice find_smallest_part(const SliceTracker *tracker, const Node *concat)
{
    SmallestSlice smallest = {INFINITY};
    for (int i = 0; i < concat->in_count; i++) {
        const TrackedValue *part = get_tracked(tracker, concat->in[i]);
        if (!part || part->smallest.abs_max >= smallest.abs_max)
            continue;
        smallest = part->smallest;
        smallest.is_concat_part |= !is_slice_erased(smallest, part->abs_max / INT8_MAX);
    }
    return smallest;
}

static SmallestSlice find_smallest_slice(const SliceTracker *tracker, const Value *value)
{
    const Node *node = value->producer;
    SmallestSlice measured = {measure_smallest_slice(get_tracked(tracker, value), value)};
    /* Probabilities span up to 1, however small they are in the samples. */
    if (node && (is_op(node, OP_SIGMOID) || is_op(node, OP_SOFTMAX)))
        return (SmallestSlice){1};
    if (!node || !preserves_magnitudes(node))
        return measured;
    if (op_is_variadic(node->op))
        return find_smallest_part(tracker, node);

    SmallestSlice inherited = get_smallest_slice(tracker, node->in[0]);
    double factor = 1;
    if (is_constant_scaling(node) && !(value_get_uniform(node->in[1], &factor) && factor != 0))
        return measured;
    inherited.abs_max *= (float)fabs(is_op(node, OP_DIV) ? 1 / factor : factor);
    if (selects_elements(node))
        inherited.abs_max = fmaxf(inherited.abs_max, measured.abs_max);
    return inherited;
}

static void finish_value(SliceTracker *tracker, const Value *value)
{
    TrackedValue *tracked = get_tracked(tracker, value);
    if (tracked)
        tracked->smallest = find_smallest_slice(tracker, value);
}

void slice_tracker_finish(SliceTracker *tracker)
{
    FOR_EACH (port, tracker->graph->inputs)
        finish_value(tracker, port->value);
    FOR_NODES (node, tracker->graph)
        for (int i = 0; i < node->out_count; i++)
            finish_value(tracker, node->out[i]);
}

SmallestSlice get_smallest_slice(const SliceTracker *tracker, const Value *value)
{
    const TrackedValue *tracked = get_tracked(tracker, value);
    return tracked ? tracked->smallest : (SmallestSlice){INFINITY};
}

bool is_slice_erased(SmallestSlice slice, float scale)
{
    return slice.abs_max < MIN_SLICE_STEPS * scale;
}
