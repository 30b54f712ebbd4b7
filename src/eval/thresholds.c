#include "eval/thresholds.h"

#include <math.h>

#include "ir/loop.h"

/* A larger constant is a weight, which is not read. */
enum { MAX_BOUND_ELEMENTS = 4096, MAX_SIZE_THRESHOLDS = 256 };

/* A value is estimated as scale * source + shift, where the source is an input element or `size`.
 * Operators other than scalar arithmetic are taken to keep the magnitude of their operand. */
typedef struct Estimate {
    double scale, shift;
    Dim size; /* A constant unless the value is computed from a dynamic size. */
} Estimate;

typedef struct Analysis {
    Arena *arena;
    Thresholds result;
    Estimate *estimates; /* Indexed by value id. */
} Analysis;

static bool is_dynamic_size(Dim dim)
{
    return !dim_is_const(dim) && !dim_is_unknown(dim) && dim_is_global(dim);
}

static int64_t count_tracked_elements(const Value *value)
{
    return value && value->symbolic_data ? shape_get_count(value->shape).offset : 0;
}

static Estimate get_estimate(const Analysis *analysis, const Value *value)
{
    for (int64_t i = count_tracked_elements(value); i--;)
        if (is_dynamic_size(value->symbolic_data[i]))
            return (Estimate){1, 0, value->symbolic_data[i]};
    Estimate estimate = analysis->estimates[value->id];
    return estimate.scale != 0 && isfinite(estimate.scale) ? estimate
                                                           : (Estimate){1, 0, estimate.size};
}

/* Finds the smallest and the largest element of a small constant, or of a tracked value. */
static bool read_bounds(const Value *value, double bounds[2])
{
    if (value && count_tracked_elements(value) == 1 && dim_is_const(value->symbolic_data[0])) {
        bounds[0] = bounds[1] = (double)value->symbolic_data[0].offset;
        return true;
    }
    while (value && value->producer &&
           (is_op(value->producer, OP_CAST) || is_op(value->producer, OP_EXPAND) ||
            has_trait(value->producer, RESHAPES)))
        value = value->producer->in[0];
    int64_t count = value && value->constant ? constant_get_count(value->constant) : 0;
    if (count == 0 || count > MAX_BOUND_ELEMENTS || !elem_is_computable(value->elem))
        return false;
    bounds[0] = bounds[1] = constant_get_float(value->constant, 0);
    for (int64_t i = 1; i < count; i++) {
        bounds[0] = fmin(bounds[0], constant_get_float(value->constant, i));
        bounds[1] = fmax(bounds[1], constant_get_float(value->constant, i));
    }
    return true;
}

/* Thresholds */

static void add_size_threshold(Analysis *analysis, Dim size, double bound, SizeRelation relation)
{
    if (!is_dynamic_size(size) || !(bound >= 0 && bound < MAX_DYNAMIC_DIM - 1) ||
        analysis->result.sizes.count == MAX_SIZE_THRESHOLDS)
        return;
    SizeThreshold threshold = {size, (int64_t)bound, relation};
    FOR_EACH (known, analysis->result.sizes)
        if (dim_is_equal(known->size, size) && known->bound == threshold.bound &&
            known->relation == relation)
            return;
    PUSH(analysis->arena, analysis->result.sizes, threshold);
}

static void add_threshold(Analysis *analysis, const Node *node, int operand, double bound)
{
    const Value *value = node->in[operand];
    Estimate estimate = get_estimate(analysis, value);
    double source = (bound - estimate.shift) / estimate.scale;
    SizeRelation relation = has_trait(node, PREDICATE) ? SIZE_COMPARED : SIZE_TRUNCATED;
    for (int64_t i = 0; i < count_tracked_elements(value); i++)
        add_size_threshold(analysis, value->symbolic_data[i], bound, relation);
    add_size_threshold(analysis, estimate.size, source, relation);

    InputMask inputs = analysis->result.dependencies[value->id];
    bool is_exact = has_trait(node, PREDICATE) || is_op(node, OP_MUL);
    if (inputs && isfinite(source) && value->elem != ELEM_BOOL)
        PUSH(analysis->arena, analysis->result.values,
             (ValueThreshold){node, operand, bound, source, inputs, is_exact});
}

static void add_constant_thresholds(Analysis *analysis, const Node *node, int operand,
                                    const Value *constant)
{
    double bounds[2];
    if (!read_bounds(constant, bounds))
        return;
    add_threshold(analysis, node, operand, bounds[0]);
    if (bounds[1] != bounds[0])
        add_threshold(analysis, node, operand, bounds[1]);
}

/* `position` is a slice bound or an index on an axis of size `length`. */
static void add_position_threshold(Analysis *analysis, Dim length, Dim position)
{
    if (dim_is_const(position))
        add_size_threshold(analysis, length, fabs((double)position.offset), SIZE_TRUNCATED);
    else if (dim_is_const(length))
        add_size_threshold(analysis, position, (double)length.offset, SIZE_INDEXES);
}

static void add_slice_thresholds(Analysis *analysis, const Node *node)
{
    int index = 0;
    FOR_AXES (axis, node->attrs->axes) {
        for (int operand = 1; operand < node->in_count; operand++)
            if (index < count_tracked_elements(node->in[operand]))
                add_position_threshold(analysis, get_dim(node->in[0], axis),
                                       node->in[operand]->symbolic_data[index]);
        index++;
    }
}

static void add_index_thresholds(Analysis *analysis, const Node *node, int axis)
{
    Dim length = get_dim(node->in[0], axis), size = get_estimate(analysis, node->in[1]).size;
    double bounds[2];
    if (read_bounds(node->in[1], bounds))
        add_size_threshold(analysis, length, fmax(fabs(bounds[0]), fabs(bounds[1])),
                           SIZE_TRUNCATED);
    else if (!dim_is_const(size))
        add_position_threshold(analysis, length, size);
}

static void add_window_thresholds(Analysis *analysis, const Node *node)
{
    int64_t extent = 0;
    for (int i = 0; i < node->attrs->window.count; i++)
        extent = MAX(extent, node->attrs->window.at[i]);
    for (int axis = 1; axis < get_rank(node->in[0]); axis++)
        add_size_threshold(analysis, get_dim(node->in[0], axis), (double)extent, SIZE_TRUNCATED);
}

/* A large factor makes a mask of its operand, as in (mask - 1) * 1e9: only 0 keeps other terms. */
static void add_mask_thresholds(Analysis *analysis, const Node *node)
{
    static const double min_mask_factor = 1e4;
    double bounds[2];
    for (int operand = 0; operand < 2; operand++)
        if (elem_is_float(node->in[operand]->elem) && read_bounds(node->in[1 - operand], bounds) &&
            fabs(bounds[0]) >= min_mask_factor)
            add_threshold(analysis, node, operand, 0);
}

static void add_trilu_thresholds(Analysis *analysis, const Node *node)
{
    const Value *x = node->in[0];
    double bounds[2];
    if (!read_bounds(node->in[1], bounds))
        return;
    for (int axis = get_rank(x) - 2; axis < get_rank(x); axis++)
        add_size_threshold(analysis, get_dim(x, axis), fabs(bounds[0]) + 1, SIZE_TRUNCATED);
}

/* Handles the ops that compare elements with a bound. */
static void add_element_thresholds(Analysis *analysis, const Node *node)
{
    switch (node->op->id) {
    case OP_EQUAL:
    case OP_NOT_EQUAL:
    case OP_LESS:
    case OP_LESS_EQUAL:
    case OP_GREATER:
    case OP_GREATER_EQUAL:
    case OP_MIN:
    case OP_MAX:
        add_constant_thresholds(analysis, node, 1, node->in[0]);
        add_constant_thresholds(analysis, node, 0, node->in[1]);
        break;
    case OP_CLIP:
        add_constant_thresholds(analysis, node, 0, node->in[2]);
        add_constant_thresholds(analysis, node, 0, node->in[1]);
        break;
    case OP_DIV:
    case OP_FLOOR_DIV:
    case OP_MOD:
    case OP_REM:
        if (!is_op(node, OP_DIV) || elem_is_integer(node->in[0]->elem))
            add_constant_thresholds(analysis, node, 0, node->in[1]);
        break;
    case OP_MUL:
        add_mask_thresholds(analysis, node);
        break;
    case OP_RELU:
    case OP_LEAKY_RELU:
    case OP_PRELU:
    case OP_ABS:
    case OP_SIGN:
        add_threshold(analysis, node, 0, 0);
        break;
    case OP_THRESHOLDED_RELU:
    case OP_SHRINK:
        add_threshold(analysis, node, 0, node->attrs->alpha);
        break;
    default:
        break;
    }
}

/* Handles the ops whose behavior depends on the length of an axis. */
static void add_axis_thresholds(Analysis *analysis, const Node *node)
{
    switch (node->op->id) {
    case OP_SLICE:
        add_slice_thresholds(analysis, node);
        break;
    case OP_GATHER:
    case OP_TOP_K:
        add_index_thresholds(analysis, node, node->attrs->axis);
        break;
    case OP_TRILU:
        add_trilu_thresholds(analysis, node);
        break;
    case OP_MAX_POOL:
    case OP_AVG_POOL:
        add_window_thresholds(analysis, node);
        break;
    default:
        break;
    }
}

/* Propagation */

static Estimate apply_arithmetic(const Node *node, int operand, Estimate x)
{
    double bounds[2];
    if (is_op(node, OP_NEG))
        return (Estimate){-x.scale, -x.shift, x.size};
    if (node->in_count != 2 || !has_trait(node, ELEMENTWISE) ||
        !read_bounds(node->in[1 - operand], bounds))
        return x;
    double c = fabs(bounds[0]) > fabs(bounds[1]) ? bounds[0] : bounds[1];
    switch (node->op->id) {
    case OP_ADD:
        return (Estimate){x.scale, x.shift + c, x.size};
    case OP_SUB:
        return operand ? (Estimate){-x.scale, c - x.shift, x.size}
                       : (Estimate){x.scale, x.shift - c, x.size};
    case OP_MUL:
        return (Estimate){x.scale * c, x.shift * c, x.size};
    case OP_DIV:
        return operand ? x : (Estimate){x.scale / c, x.shift / c, x.size};
    default:
        return x;
    }
}

/* A layer with weights resets the estimate: its results are assumed to have the scale of the
 * inputs. */
static Estimate estimate_results(const Analysis *analysis, const Node *node)
{
    if (!has_trait(node, ELEMENTWISE | MOVES_DATA | REDUCES) && !is_op(node, OP_RANGE))
        return (Estimate){0};
    for (int i = 0; i < node->in_count; i++) {
        if (!node->in[i])
            continue;
        Estimate estimate = get_estimate(analysis, node->in[i]);
        if (analysis->result.dependencies[node->in[i]->id] || !dim_is_const(estimate.size))
            return apply_arithmetic(node, i, estimate);
    }
    return (Estimate){0};
}

static void analyze_graph(Analysis *analysis, const Graph *graph);

/* The inputs of a body correspond to the last operands of its node. */
static void analyze_body(Analysis *analysis, const Node *node, const Graph *body,
                         InputMask node_inputs)
{
    InputMask *dependencies = analysis->result.dependencies;
    int operand = node->in_count - (int)body->inputs.count;
    FOR_EACH (port, body->inputs) {
        const Value *outer = operand >= 0 ? node->in[operand] : NULL;
        bool is_capture = operand++ >= node->in_count - node->capture_count;
        if (outer)
            analysis->estimates[port->value->id] = get_estimate(analysis, outer);
        dependencies[port->value->id] = outer && is_capture ? dependencies[outer->id] : node_inputs;
    }
    analyze_graph(analysis, body);
}

static void analyze_graph(Analysis *analysis, const Graph *graph)
{
    InputMask *dependencies = analysis->result.dependencies;
    FOR_NODES (node, graph) {
        InputMask inputs = 0;
        for (int i = 0; i < node->in_count && !is_op(node, OP_SHAPE) && !is_op(node, OP_SIZE); i++)
            inputs |= node->in[i] ? dependencies[node->in[i]->id] : 0;
        add_element_thresholds(analysis, node);
        add_axis_thresholds(analysis, node);
        for (int i = 0; i < node->body_count; i++)
            analyze_body(analysis, node, node->bodies[i], inputs);
        Estimate estimate = estimate_results(analysis, node);
        for (int i = 0; i < node->out_count; i++) {
            dependencies[node->out[i]->id] = inputs;
            analysis->estimates[node->out[i]->id] = estimate;
        }
    }
}

Thresholds find_thresholds(Arena *arena, const Graph *graph, const int *input_indices)
{
    size_t value_count = graph->model->value_ids;
    Analysis analysis = {arena,
                         {.dependencies = NEW_ARRAY(arena, InputMask, value_count)},
                         NEW_ARRAY(arena, Estimate, value_count)};
    for (size_t i = 0; i < graph->inputs.count; i++)
        if (!input_indices || input_indices[i] >= 0)
            analysis.result.dependencies[graph->inputs.items[i].value->id] =
                get_input_bit(input_indices ? (size_t)input_indices[i] : i);
    analyze_graph(&analysis, graph);
    return analysis.result;
}
