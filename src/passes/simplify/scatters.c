/* Rules for scatters that assign to a slice, as exporters write `x[:, a:b] = y`. */
#include "passes/simplify/affine_indices.h"
#include "passes/simplify/axis_slice.h"
#include "passes/simplify/simplify.h"

enum { MAX_ASSIGNMENTS = 16 };

/* x[start:end] = updates along one axis, or all of x if the axis is NO_AXIS. */
typedef struct Assignment {
    Value *updates;
    int axis;
    int64_t start, end;
} Assignment;

static bool match_assignment(const Node *scatter, Assignment *assignment)
{
    SliceSpec spec;
    if (!scatter || scatter->attrs->combine != COMBINE_REPLACE ||
        !match_slice_coordinates(scatter->in[0], scatter->in[1], &spec))
        return false;
    *assignment = (Assignment){.updates = scatter->in[2], .axis = NO_AXIS};
    FOR_AXES (axis, spec.axes) {
        const AxisSlice *slice = &spec.at[axis];
        if (axis_slice_is_full(slice, scatter->in[0]))
            continue;
        Dim size = get_dim(scatter->in[0], axis);
        if (assignment->axis != NO_AXIS || !dim_is_const(size) || !axis_slice_is_static(slice) ||
            slice->end.offset > size.offset)
            return false;
        *assignment = (Assignment){scatter->in[2], axis, slice->start.offset, slice->end.offset};
    }
    return true;
}

static Value *reshape_updates(Builder *b, const Assignment *assignment, const Value *base)
{
    Shape shape = *base->shape;
    if (assignment->axis != NO_AXIS)
        shape.dims[assignment->axis] = dim_from_int(assignment->end - assignment->start);
    return build_reshape(b, assignment->updates, &shape);
}

/* Assignments to disjoint ranges of one axis of `base`, in ascending order. */
typedef struct AssignmentChain {
    Value *base;
    int count;
    Assignment assignments[MAX_ASSIGNMENTS];
} AssignmentChain;

static bool insert_assignment(AssignmentChain *chain, const Assignment *added)
{
    int index = 0;
    for (int i = 0; i < chain->count; i++) {
        const Assignment *other = &chain->assignments[i];
        if (other->axis != added->axis || (added->start < other->end && other->start < added->end))
            return false;
        index += other->start < added->start;
    }
    for (int i = chain->count++; i > index; i--)
        chain->assignments[i] = chain->assignments[i - 1];
    chain->assignments[index] = *added;
    return true;
}

/* Appends base[start:end] to `parts` unless it is empty. */
static void append_gap(Builder *b, Values *parts, const AssignmentChain *chain, int64_t start,
                       int64_t end)
{
    if (start < end)
        PUSH(get_scratch(b), *parts,
             build_slice(b, chain->base, chain->assignments[0].axis, start, end));
}

/* x[a:b] = y; x[b:c] = z gives concat(x[:a], y, z, x[c:]) */
static Value *convert_scatter_to_concat(Builder *b, Node *node)
{
    Assignment assignment;
    if (!match_assignment(node, &assignment))
        return NULL;
    if (assignment.axis == NO_AXIS)
        return reshape_updates(b, &assignment, node->in[0]);
    AssignmentChain chain = {.base = node->out[0]};
    while (chain.count < MAX_ASSIGNMENTS && insert_assignment(&chain, &assignment)) {
        chain.base = chain.base->producer->in[0];
        if (!match_assignment(match_single_use_producer(chain.base, OP_SCATTER_ND), &assignment))
            break;
    }

    int axis = chain.assignments[0].axis;
    Values parts = {0};
    int64_t offset = 0;
    for (int i = 0; i < chain.count; i++) {
        append_gap(b, &parts, &chain, offset, chain.assignments[i].start);
        PUSH(get_scratch(b), parts, reshape_updates(b, &chain.assignments[i], chain.base));
        offset = chain.assignments[i].end;
    }
    append_gap(b, &parts, &chain, offset, get_dim(chain.base, axis).offset);
    int gaps = (int)parts.count - chain.count;
    if (gaps >= chain.count && is_constant(node->in[1]) && !is_constant(chain.base) &&
        target_supports_node(b, node))
        return decline(b, "the slices and the concat would have more nodes than the scatters");
    return build_concat(b, parts.items, (int)parts.count, axis);
}

/* A slice of a scatter reads the scatter's input if it is disjoint from the assigned range, and the
 * updates if it equals that range. */
static Value *fold_slice_of_scatter(Builder *b, Node *node)
{
    const Node *scatter = match_producer(node->in[0], OP_SCATTER_ND);
    Assignment assignment;
    AxisSlice slice;
    if (!scatter || !match_axis_slice(node->out[0], &slice) || !axis_slice_is_static(&slice) ||
        !match_assignment(scatter, &assignment) || assignment.axis != slice.axis)
        return NULL;
    if (slice.end.offset <= assignment.start || assignment.end <= slice.start.offset)
        return build_with_operand(b, node, 0, scatter->in[0]);
    if (slice.start.offset == assignment.start && slice.end.offset == assignment.end)
        return build_reshape(b, assignment.updates, node->out[0]->shape);
    return NULL;
}

static const Rule rules[] = {
    {"scatter-as-concat", "Replace assignments to slices by a concat", convert_scatter_to_concat,
     .ops = {OP_SCATTER_ND}},
    {"slice-of-scatter", "Read a slice of a scatter from the scatter's input or updates",
     fold_slice_of_scatter, .ops = {OP_SLICE, OP_GATHER}},
};

const RuleSet simplify_scatter_rules = {.name = "simplify-scatters", RULES(rules)};
