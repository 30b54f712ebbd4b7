/* Inference of constraints on dynamic dimensions from the preconditions of the nodes.
 *
 * The result must be correct only for inputs that the source accepts, and every node of the main
 * graph runs. So if one of them fails on an empty batch, the batch is at least 1 everywhere. Nodes
 * in bodies may never run, so they add no constraints. */
#include "ir/dim_expr.h"
#include "ops/data_movement.h"
#include "ops/window.h"
#include "passes/passes.h"
#include "passes/simplify/affine_indices.h"

enum { MAX_USER_VISITS = 16 };

static bool assume_nonzero(Dim size)
{
    return !dim_is_const(size) && dim_assume_less_equal(dim_from_int(1), size);
}

/* A table truncated to min(length, capacity) broadcasts against `length` only if length <=
 * capacity. */
static bool assume_within_capacity(Dim length, Dim truncated)
{
    const Atom *atom = dim_get_atom(truncated);
    if (!atom || atom->kind != ATOM_MIN || !dim_is_const(atom->b))
        return false;
    Dim offset = dim_from_int(truncated.offset), capacity = dim_add(atom->b, offset);
    return dim_is_equal(dim_add(atom->a, offset), length) && dim_get_lower_bound(capacity) > 1 &&
           dim_assume_less_equal(length, capacity);
}

static bool constrain_broadcast(const Node *node)
{
    const Shape *result = node->out[0]->shape;
    bool changed = false;
    for (int i = 0; i < node->in_count; i++) {
        const Value *operand = node->in[i];
        for (int from_end = 1; operand && from_end <= MIN(get_rank(operand), result->rank);
             from_end++) {
            Dim operand_dim = get_dim(operand, get_rank(operand) - from_end);
            Dim result_dim = result->dims[result->rank - from_end];
            if (dim_is_const(operand_dim) || dim_is_equal(operand_dim, result_dim))
                continue;
            changed |= dim_get_lower_bound(operand_dim) > 1
                           ? dim_assume_equal(operand_dim, result_dim)
                           : assume_within_capacity(result_dim, operand_dim);
        }
    }
    return changed;
}

static bool constrain_matmul(const Node *node)
{
    const Value *a = node->in[0], *b = node->in[1];
    return dim_assume_equal(get_dim(a, MAX(get_rank(a) - 1 - node->attrs->transpose_a, 0)),
                            get_dim(b, MAX(get_rank(b) - 2 + node->attrs->transpose_b, 0)));
}

static bool constrain_concat(const Node *join)
{
    AxisSet axes = axes_from_range(0, get_rank(join->in[0]));
    if (is_op(join, OP_CONCAT))
        axes &= ~AXIS(join->attrs->axis);
    bool changed = false;
    for (int i = 1; i < join->in_count; i++)
        FOR_AXES (axis, axes)
            changed |= dim_assume_equal(get_dim(join->in[0], axis), get_dim(join->in[i], axis));
    return changed;
}

static bool has_wildcard(const Node *reshape)
{
    for (int axis = 0; axis < get_rank(reshape->out[0]); axis++)
        if (dim_is(get_entry(reshape->in[1], axis), -1))
            return true;
    return false;
}

/* If the element counts are equal with each broadcast dimension replaced by one of its operands,
 * then each such dimension equals that operand. */
static bool constrain_broadcast_dims(const Shape *from, const Shape *to)
{
    Shape smallest = *from;
    for (int axis = 0; axis < from->rank; axis++)
        for (int other = 0; other < to->rank; other++)
            if (dim_is_broadcast_of(from->dims[axis], to->dims[other]))
                smallest.dims[axis] = to->dims[other];
    if (!dim_is_equal(shape_get_count(&smallest), shape_get_count(to)))
        return false;
    bool changed = false;
    for (int axis = 0; axis < from->rank; axis++)
        changed |= dim_assume_equal(from->dims[axis], smallest.dims[axis]);
    return changed;
}

/* Equates the dimensions that remain after common ones cancel, if each side has one dynamic
 * dimension. A dimension that may be 0 cancels only if `ignores_zeros` is set. */
static bool constrain_remaining_dims(const Shape *from, const Shape *to, bool ignores_zeros)
{
    AxisSet from_axes = axes_from_range(0, from->rank), to_axes = axes_from_range(0, to->rank);
    int dynamic_count = 0;
    for (int axis = 0; axis < from->rank; axis++) {
        FOR_AXES (other, to_axes) {
            if (dim_is_equal(from->dims[axis], to->dims[other]) &&
                (ignores_zeros || dim_get_lower_bound(from->dims[axis]) > 0)) {
                from_axes &= ~AXIS(axis);
                to_axes &= ~AXIS(other);
                break;
            }
        }
        dynamic_count += axes_has(from_axes, axis) && !dim_is_const(from->dims[axis]);
    }
    FOR_AXES (axis, to_axes)
        dynamic_count += !dim_is_const(to->dims[axis]);
    Dim from_count = shape_multiply_dims(from, from_axes),
        to_count = shape_multiply_dims(to, to_axes);
    return dynamic_count == 2 && !dim_is_const(from_count) && !dim_is_const(to_count) &&
           dim_assume_equal(from_count, to_count);
}

/* Returns whether element-wise nodes downstream of `value` broadcast its axis `from_end` (1 is the
 * last axis) against `size`. */
static bool is_broadcast_against(const Value *value, int from_end, Dim size, int *visits_left)
{
    FOR_USES (use, value) {
        const Node *user = use->node;
        if (--*visits_left < 0)
            return false;
        if (!has_trait(user, ELEMENTWISE))
            continue;
        for (int i = 0; i < user->in_count; i++) {
            const Value *other = user->in[i];
            if (other && other != value && get_rank(other) >= from_end &&
                dim_is_equal(get_dim(other, get_rank(other) - from_end), size))
                return true;
        }
        if (is_broadcast_against(user->out[0], from_end, size, visits_left))
            return true;
    }
    return false;
}

/* With zero_copies, an entry cannot be 0 if the operand lacks that axis, or if the copied dimension
 * would then be broadcast against 0. */
static bool constrain_copied_zeros(const Node *reshape)
{
    const Value *x = reshape->in[0], *result = reshape->out[0];
    bool changed = false;
    for (int axis = 0; axis < get_rank(result); axis++) {
        Dim entry = get_entry(reshape->in[1], axis);
        if (dim_is_const(entry) || dim_get_lower_bound(entry) != 0)
            continue;
        if (axis >= get_rank(x) ||
            (dim_get_lower_bound(get_dim(x, axis)) > 1 &&
             is_broadcast_against(result, get_rank(result) - axis, entry, &(int){MAX_USER_VISITS})))
            changed |= assume_nonzero(entry);
    }
    return changed;
}

/* A reshape preserves the element count. That constrains the dimensions only if the count is
 * non-zero or the target has a -1, which is resolved from the non-zero dimensions. */
static bool constrain_reshape(const Node *reshape)
{
    const Shape *from = reshape->in[0]->shape, *to = reshape->out[0]->shape;
    if (from->rank == RANK_UNKNOWN || to->rank == RANK_UNKNOWN || shape_is_static(from))
        return false;
    bool changed = reshape->attrs->zero_copies && constrain_copied_zeros(reshape);
    bool ignores_zeros = dim_get_lower_bound(shape_get_count(to)) > 0 || has_wildcard(reshape);
    changed |= ignores_zeros && constrain_broadcast_dims(from, to);
    return constrain_remaining_dims(from, to, ignores_zeros) || changed;
}

static bool constrain_gather(const Node *gather)
{
    Dim size = get_dim(gather->in[0], gather->attrs->axis);
    bool changed = assume_nonzero(size);
    AffineIndices affine;
    if (gather->in[1]->producer && match_affine_indices(gather->in[1], &affine))
        changed |=
            dim_assume_less_equal(dim_add(affine_indices_get_max(&affine), dim_from_int(1)), size);
    return changed;
}

static bool constrain_gather_nd(const Node *gather)
{
    SliceSpec spec;
    bool changed = false;
    if (gather->in[1]->producer && !gather->attrs->batch_dims &&
        match_slice_coordinates(gather->in[0], gather->in[1], &spec))
        FOR_AXES (axis, spec.axes)
            changed |= dim_assume_less_equal(spec.at[axis].end, get_dim(gather->in[0], axis));
    return changed;
}

/* Adds the constraints that only some runtimes enforce: no copied 0 together with a -1, a window
 * that fits, and indices in range even if the result is empty. */
static bool constrain_strictly(const Node *node)
{
    const Shape *result = node->out[0]->shape;
    AxisSet nonzero_axes =
        is_op(node, OP_CONV) ? get_spatial_axes(node->attrs->layout, result->rank) : 0;
    if (is_op(node, OP_RESHAPE) && node->attrs->zero_copies)
        for (int axis = 0; axis < result->rank; axis++)
            if (dim_is(get_entry(node->in[1], axis), -1))
                nonzero_axes = axes_from_range(0, result->rank) & ~AXIS(axis);
    bool changed = false;
    FOR_AXES (axis, nonzero_axes)
        changed |= assume_nonzero(result->dims[axis]);
    if (is_op(node, OP_GATHER) && dim_get_lower_bound(shape_get_count(node->in[1]->shape)) > 0)
        changed |= constrain_gather(node);
    if (is_op(node, OP_GATHER_ND) && dim_get_lower_bound(shape_get_count(result)) > 0)
        changed |= constrain_gather_nd(node);
    return changed;
}

static bool constrain_node(const Node *node, bool strict)
{
    if (node->foreign || node->out_count == 0)
        return false;
    bool changed = false;
    const Shape *result = node->out[0]->shape;
    for (int axis = 0; axis < result->rank; axis++)
        if (!dim_is_const(result->dims[axis]) && !dim_is_symbol(result->dims[axis]))
            changed |= dim_assume_less_equal(dim_from_int(0), result->dims[axis]);
    if (has_trait(node, ELEMENTWISE))
        changed |= constrain_broadcast(node);
    if (is_op(node, OP_MATMUL))
        changed |= constrain_matmul(node);
    if (is_op(node, OP_CONCAT) || is_op(node, OP_STACK))
        changed |= constrain_concat(node);
    if (is_op(node, OP_RESHAPE))
        changed |= constrain_reshape(node);
    if (is_op(node, OP_SQUEEZE))
        FOR_AXES (axis, node->attrs->axes)
            changed |= dim_assume_equal(get_dim(node->in[0], axis), dim_from_int(1));
    return (strict && constrain_strictly(node)) || changed;
}

/* Propagation of the constraints */

static bool simplify_dims(Dim *dims, int64_t count)
{
    bool changed = false;
    for (int64_t i = 0; i < count; i++) {
        Dim simpler = dim_simplify(dims[i]);
        changed |= !dim_is_unknown(simpler) && !dim_is_equal(simpler, dims[i]);
        dims[i] = simpler;
    }
    return changed;
}

/* Simplifies the dimensions of `value`. Returns its replacement if it is a symbolic constant, and
 * otherwise `value`. */
static Value *simplify_value(Model *model, Value *value)
{
    Shape shape = *value->shape;
    if (simplify_dims(shape.dims, shape.rank))
        value_set_type(model, value, value->elem, &shape);
    if (!value->symbolic_data)
        return value;
    Dim elements[MAX_SYMBOLIC_ELEMENTS];
    int64_t count = shape_get_count(&shape).offset;
    memcpy(elements, value->symbolic_data, (size_t)count * sizeof(Dim));
    if (!simplify_dims(elements, count))
        return value;
    if (value->is_symbolic)
        return value_from_dims(model, value->elem, value->shape, elements);
    value->symbolic_data = arena_copy(model->arena, elements, (size_t)count, sizeof(Dim));
    return value;
}

static void reinfer_node(void *node)
{
    infer_node(node);
}

static void simplify_node(Model *model, Node *node)
{
    for (int i = 0; i < node->in_count; i++)
        if (node->in[i] && node->in[i]->is_symbolic)
            value_replace_uses(node->in[i], simplify_value(model, node->in[i]));
    for (int i = 0; i < node->out_count; i++)
        simplify_value(model, node->out[i]);
    /* If inference now fails, the node keeps its types and fails at run time, as in the source. */
    if (call_protected(model->cx, reinfer_node, node) == NF_NO_MEMORY)
        rethrow(model->cx);
}

static void simplify_graph(Graph *graph, void *data)
{
    (void)data;
    FOR_EACH (port, graph->inputs)
        simplify_value(graph->model, port->value);
    FOR_NODES (node, graph)
        simplify_node(graph->model, node);
    simplify_node(graph->model, graph->sink);
}

static void infer_dim_constraints(Builder *b, Graph *graph)
{
    /* Separately invoked graphs may use one symbol name for different values. */
    if (graph->owner || b->model->graphs.count > 1 || !dim_table_has_symbols(b->model->dims))
        return;
    bool strict = *(const bool *)get_pass_data(b);
    Node *first_constraining_node = NULL;
    FOR_NODES (node, graph)
        if (constrain_node(node, strict) && !first_constraining_node)
            first_constraining_node = node;
    if (first_constraining_node && begin_in_place_rewrite(b, first_constraining_node))
        visit_graphs(b->model, simplify_graph, NULL);
}

const Pass infer_dim_constraints_pass = {
    "learn-sizes", "Infer bounds on dynamic dimensions from the preconditions of the nodes",
    .run = infer_dim_constraints, .kind = RULE_OPTIMIZE};
