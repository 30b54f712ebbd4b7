/* Derives the layouts of all endpoints of a LayoutNode from the layout of one. */
#include "passes/layout/region.h"
#include "passes/layout/reshaping.h"

/* Returns the frame axes of `endpoint` at full rank. */
static AxisSet get_frame_axes(const Endpoint *endpoint)
{
    return endpoint->is_result ? endpoint->lnode->map.results : endpoint->lnode->map.operands;
}

/* Returns the original shape of `endpoint`, with the leading unit axes that broadcasting
 * implies. */
static Shape get_full_rank_shape(const Endpoint *endpoint)
{
    const Shape *shape = endpoint->layout[ORIGINAL].shape;
    Shape full = {.rank = axes_count(get_frame_axes(endpoint))};
    int implied = full.rank - shape->rank;
    for (int axis = 0; axis < full.rank; axis++)
        full.dims[axis] = axis < implied ? dim_from_int(1) : shape->dims[axis - implied];
    return full;
}

/* Sets the candidate layout from the full-rank shape `full`. Leading axes that were implied by
 * broadcasting stay implied where possible. */
static void set_candidate_layout(const Region *region, Endpoint *endpoint, const Shape *full,
                                 Perm order)
{
    int rank = endpoint->layout[ORIGINAL].shape->rank;
    int implied = 0;
    if (rank < axes_count(get_frame_axes(endpoint)))
        while (implied < full->rank - rank && dim_is(full->dims[implied], 1))
            implied++;
    Shape shape = shape_remove_axes(full, axes_from_range(0, implied));
    endpoint->layout[CANDIDATE] = make_layout(region, &shape, order);
}

/* Permuting */

/* Returns the axis order of `endpoint` after its tensor of `shape` is transposed by `perm`. */
static Perm get_transposed_order(const Endpoint *endpoint, const Shape *shape, Perm perm)
{
    return perm_compose(endpoint->layout[ORIGINAL].order,
                        perm_restrict(perm, get_non_unit_axes(shape)));
}

/* Returns the transpose from the original layout of `endpoint` to `requested`, of the same rank. */
static Perm get_perm_to_layout(const Endpoint *endpoint, const TensorLayout *requested)
{
    const TensorLayout *original = &endpoint->layout[ORIGINAL];
    Perm order = perm_compose(perm_invert(original->order), requested->order);
    return perm_from_non_unit_order(original->shape, requested->shape, order);
}

/* Extends `order`, a permutation of the `known` axes, to all axes. Unknown leading axes stay first.
 * Any other unknown axis precedes the next known axis, or follows the previous one if it is in
 * `trailing` or has no next. */
static Perm complete_order(const uint8_t *order, AxisSet known, AxisSet trailing, int rank)
{
    AxisSet groups[MAX_RANK] = {0};
    Perm perm = {0};
    int previous = -1;
    for (int axis = 0; axis < rank; axis++) {
        int next = axes_find_next(known, axis);
        if (next == axis)
            previous = axis;
        if (previous < 0)
            perm.at[perm.rank++] = (uint8_t)axis;
        else
            groups[next >= rank || axes_has(trailing, axis) ? previous : next] |= AXIS(axis);
    }
    for (int i = 0; i < axes_count(known); i++)
        FOR_AXES (axis, groups[order[i]])
            perm.at[perm.rank++] = (uint8_t)axis;
    return perm;
}

static int get_nth_axis(AxisSet axes, int n)
{
    while (n--)
        axes &= axes - 1;
    return axes_find_next(axes, 0);
}

static bool has_same_original_layout(const Endpoint *a, const Endpoint *b)
{
    return get_frame_axes(a) == get_frame_axes(b) &&
           layout_is_equal(&a->layout[ORIGINAL], &b->layout[ORIGINAL]);
}

static bool permute_frame(const Region *region, const Endpoint *from, Perm endpoint_perm)
{
    LayoutNode *lnode = from->lnode;
    const AxisMap *map = &lnode->map;
    AxisSet known = from->is_result ? map->results : get_mapped_axes(map, endpoint_get_value(from));
    uint8_t order[MAX_RANK] = {0};
    for (int i = 0; i < endpoint_perm.rank; i++)
        order[i] = (uint8_t)get_nth_axis(known, endpoint_perm.at[i]);
    Perm perm = complete_order(order, known, map->contiguous, map->rank);
    if (!axis_map_allows(map, perm))
        return false;

    lnode->arrangement[CANDIDATE] = (Arrangement){perm_map_axes(perm, map->active), perm};
    FOR_ENDPOINTS (endpoint, lnode) {
        if (endpoint > lnode->endpoints && has_same_original_layout(endpoint, endpoint - 1)) {
            endpoint->layout[CANDIDATE] = endpoint[-1].layout[CANDIDATE];
            continue;
        }
        Shape full = get_full_rank_shape(endpoint);
        Perm local = perm_restrict(perm, get_frame_axes(endpoint));
        Shape permuted = shape_permute(&full, local);
        set_candidate_layout(region, endpoint, &permuted,
                             get_transposed_order(endpoint, &full, local));
    }
    return true;
}

/* A transpose commutes with a reshape if it keeps each run of axes adjacent and in order. */
static bool permute_runs(const Region *region, const Endpoint *from, const TensorLayout *requested)
{
    LayoutNode *lnode = from->lnode;
    Endpoint *requester = &lnode->endpoints[from->is_result],
             *opposite = &lnode->endpoints[!from->is_result];
    const Shape *shape = requester->layout[ORIGINAL].shape,
                *opposite_shape = opposite->layout[ORIGINAL].shape;
    AxisRuns runs;
    if (!match_axis_runs(shape, opposite_shape, &runs))
        return false;
    uint8_t order[MAX_RANK] = {0};
    int count = 0;
    AxisSet rest_of_run = 0;
    Perm perm = get_perm_to_layout(requester, requested);
    for (int i = 0; i < perm.rank; i++) {
        int axis = perm.at[i];
        if (dim_is(shape->dims[axis], 1))
            continue;
        for (int run = 0; !rest_of_run && run < runs.count; run++) {
            if (!axes_has(runs.from[run], axis))
                continue;
            rest_of_run = runs.from[run];
            FOR_AXES (opposite_axis, runs.to[run])
                order[count++] = (uint8_t)opposite_axis;
        }
        if (axes_find_next(rest_of_run, 0) != axis)
            return false;
        rest_of_run &= rest_of_run - 1;
    }
    Perm opposite_perm =
        complete_order(order, get_non_unit_axes(opposite_shape), 0, opposite_shape->rank);
    Shape permuted = shape_permute(opposite_shape, opposite_perm);
    requester->layout[CANDIDATE] = *requested;
    opposite->layout[CANDIDATE] = make_layout(
        region, &permuted, get_transposed_order(opposite, opposite_shape, opposite_perm));
    return true;
}

/* Regrouping */

/* Returns the original shape of `endpoint` over all frame axes, with 1 for those it lacks. */
static Shape get_frame_shape(const Endpoint *endpoint)
{
    Shape full = get_full_rank_shape(endpoint), shape = {.rank = endpoint->lnode->map.rank};
    for (int axis = 0, local = 0; axis < shape.rank; axis++)
        shape.dims[axis] =
            axes_has(get_frame_axes(endpoint), axis) ? full.dims[local++] : dim_from_int(1);
    return shape;
}

static bool has_per_axis_operands(const Node *node)
{
    return strchr(node->op->operands, 'V') || strchr(node->op->operands, 'v');
}

static bool is_one_to_one(const AxisRuns *runs, int run)
{
    return axes_count(runs->from[run]) == 1 && axes_count(runs->to[run]) == 1;
}

/* An axis named by the op cannot be split or merged, unless the op accepts a set of axes. */
static bool regroup_named_axes(LayoutNode *lnode, const AxisRuns *runs, int rank)
{
    const AxisMap *map = &lnode->map;
    bool accepts_axis_set =
        (lnode->node->op->attrs & ATTR_BIT(AXES)) && !has_per_axis_operands(lnode->node);
    AxisSet named = 0, found = 0;
    for (int run = 0; run < runs->count; run++) {
        AxisSet from = runs->from[run], to = runs->to[run];
        if (!(from & map->active))
            continue;
        if (!is_one_to_one(runs, run) && (!accepts_axis_set || (from & ~map->active)))
            return false;
        if ((from & map->anchored) &&
            map->rank - axes_find_next(from, 0) != rank - axes_find_next(to, 0))
            return false;
        found |= from;
        named |= to;
    }
    lnode->arrangement[CANDIDATE] = (Arrangement){named};
    return found == map->active;
}

/* On a run that is split or merged, a tensor must have either the frame's dims or only unit
 * dims. */
static bool regroup_endpoint(const Region *region, Endpoint *endpoint, const AxisRuns *runs,
                             const Shape *frame, const Shape *requested)
{
    Shape local = get_frame_shape(endpoint), shape = *requested;
    AxisSet rest = get_non_unit_axes(&local), missing = 0;
    for (int run = 0; run < runs->count; run++) {
        AxisSet from = runs->from[run], to = runs->to[run];
        if (!(from & get_frame_axes(endpoint))) {
            missing |= to;
        } else if (is_one_to_one(runs, run)) {
            shape.dims[axes_find_next(to, 0)] = local.dims[axes_find_next(from, 0)];
        } else if (!(from & rest)) {
            FOR_AXES (axis, to)
                shape.dims[axis] = dim_from_int(1);
        } else {
            FOR_AXES (axis, from)
                if (!dim_is_equal(local.dims[axis], frame->dims[axis]))
                    return false;
        }
        rest &= ~from;
    }
    shape = shape_remove_axes(&shape, missing);
    set_candidate_layout(region, endpoint, &shape, endpoint->layout[ORIGINAL].order);
    return !rest && shape_is_global(&shape);
}

static bool regroup_frame(const Region *region, const Endpoint *from, const Shape *requested)
{
    LayoutNode *lnode = from->lnode;
    const Node *node = lnode->node;
    bool lists_every_axis = has_per_axis_operands(node) && !(node->op->attrs & ATTR_BIT(AXES));
    if (lists_every_axis || lnode->map.contiguous || (lnode->map.anchored && requested->rank < 2))
        return false;
    Shape frame = get_frame_shape(from);
    AxisRuns runs;
    if (!match_axis_runs(&frame, requested, &runs) ||
        !regroup_named_axes(lnode, &runs, requested->rank))
        return false;
    FOR_ENDPOINTS (endpoint, lnode)
        if (!regroup_endpoint(region, endpoint, &runs, &frame, requested))
            return false;
    return true;
}

bool propose_layouts(Region *region, const Endpoint *endpoint, const TensorLayout *requested)
{
    LayoutNode *lnode = endpoint->lnode;
    const TensorLayout *original = &endpoint->layout[ORIGINAL];
    bool reshapes = has_trait(lnode->node, RESHAPES);
    if (region->problem == MOVE_TRANSPOSES && original->shape->rank == requested->shape->rank)
        return reshapes ? permute_runs(region, endpoint, requested)
                        : permute_frame(region, endpoint, get_perm_to_layout(endpoint, requested));
    if (!layouts_match(original, requested, CHANGE_OF_ORDER))
        return false;
    if (!reshapes)
        return regroup_frame(region, endpoint, requested->shape);
    lnode->endpoints[endpoint->is_result].layout[CANDIDATE] = *requested;
    return true;
}
