/* Matches a chain of data-movement nodes, and plans the cheapest equivalent chain. */
#include "passes/layout/chain.h"
#include "ops/window.h"
#include "passes/layout/reshaping.h"

/* Longer chains are shortened in several rewrites. */
enum { MAX_CHAIN_LENGTH = 8 };

static int get_reshape_cost(const Shape *from, const Shape *to)
{
    return reshape_is_computed(from, to) ? 2 * STEP_COST + 1 : STEP_COST;
}

static int get_node_cost(const Node *node, const FactoredTranspose *transform)
{
    if (has_trait(node, RESHAPES))
        return get_reshape_cost(node->in[0]->shape, node->out[0]->shape);
    int axes = is_op(node, OP_TRANSPOSE) ? get_rank(node->in[0]) : 0;
    return STEP_COST + (factored_is_identity(transform) ? 0 : COPY_COST) + axes;
}

bool chain_extend(Chain *chain)
{
    const Node *node = chain->start->producer;
    FactoredTranspose step, composed;
    if (!node || node->quant_mode != QUANT_NONE || chain->length == MAX_CHAIN_LENGTH ||
        !factor_node(node, &step) || !factored_compose(&step, &chain->transform, &composed))
        return false;
    chain->is_shared |= chain->length && chain->start->use_count > 1;
    chain->cost += chain->is_shared ? 0 : get_node_cost(node, &step);
    chain->start = node->in[0];
    chain->transform = composed;
    chain->length++;
    return true;
}

typedef struct Planner {
    Builder *b;
    const Shape *from, *to;
    ElemType elem;
    const FactoredTranspose *transform;
    TransposePlan *best;
} Planner;

static int get_optional_reshape_cost(const Shape *from, const Shape *to)
{
    return shape_is_equal(from, to) ? 0 : get_reshape_cost(from, to);
}

static void consider_candidate(Planner *planner, OpId op, const Attrs *attrs, const Shape *before,
                               const Shape *after)
{
    Builder *b = planner->b;
    int cost = get_optional_reshape_cost(planner->from, before) + STEP_COST + COPY_COST +
               (op == OP_TRANSPOSE ? before->rank : 0) +
               get_optional_reshape_cost(after, planner->to);
    if ((planner->best->op && cost >= planner->best->cost) ||
        before->rank > get_target(b)->max_rank)
        return;
    if (op != OP_TRANSPOSE) {
        Value *operand = value_new(b->model);
        value_set_type(b->model, operand, planner->elem, before);
        if (!target_supports_op(b, op, attrs, OPERANDS(operand)))
            return;
    }
    *planner->best = (TransposePlan){op, *attrs, *before, cost};
}

static void consider_transpose(Planner *planner, const Shape *before, Perm perm)
{
    Shape after = shape_permute(before, perm);
    consider_candidate(planner, OP_TRANSPOSE, ATTRS(.perm = perm), before, &after);
}

/* Expresses `transform` as a transpose of `shape`, if each factor is a run of its axes. Unit axes
 * move to their positions in `target_shape` if that yields `target_shape`; otherwise they do not
 * move. */
static bool express_as_transpose(const FactoredTranspose *transform, const Shape *shape,
                                 const Shape *target_shape, Perm *perm)
{
    AxisRuns runs;
    if (!match_axis_runs(&transform->factors, shape, &runs) || runs.count != transform->perm.rank)
        return false;
    AxisSet non_unit = get_non_unit_axes(shape);
    Perm order = {0};
    for (int i = 0; i < runs.count; i++)
        FOR_AXES (axis, runs.to[transform->perm.at[i]])
            order.at[order.rank++] = (uint8_t)axes_count(non_unit & axes_from_range(0, axis));
    *perm = perm_from_non_unit_order(shape, shape, order);
    Shape result = shape_permute(shape, *perm);
    if (target_shape->rank == shape->rank && has_same_non_unit_dims(&result, target_shape))
        *perm = perm_from_non_unit_order(shape, target_shape, order);
    return true;
}

static void consider_transposes(Planner *planner)
{
    const FactoredTranspose *transform = planner->transform;
    FactoredTranspose inverse = factored_invert(transform);
    Perm perm;
    if (express_as_transpose(transform, planner->from, planner->to, &perm))
        consider_transpose(planner, planner->from, perm);
    if (express_as_transpose(&inverse, planner->to, planner->from, &perm)) {
        Shape before = shape_permute(planner->to, perm);
        consider_transpose(planner, &before, perm_invert(perm));
    }
    consider_transpose(planner, &transform->factors, transform->perm);
}

static void consider_block_ops(Planner *planner, const Shape *depth_shape, Attrs attrs)
{
    for (int channel_major = 0; channel_major < 2; channel_major++) {
        attrs.channel_major = channel_major;
        FactoredTranspose transform;
        Shape space_shape;
        if (!factor_depth_to_space(depth_shape, &attrs, &transform, &space_shape))
            return;
        FactoredTranspose inverse = factored_invert(&transform);
        if (factored_is_equal(&transform, planner->transform))
            consider_candidate(planner, OP_DEPTH_TO_SPACE, &attrs, depth_shape, &space_shape);
        if (!channel_major && factored_is_equal(&inverse, planner->transform))
            consider_candidate(planner, OP_SPACE_TO_DEPTH, &attrs, &space_shape, depth_shape);
    }
}

/* Considers depth_to_space and space_to_depth with `shape` as the operand or the result. */
static void consider_block_size(Planner *planner, const Shape *shape, int size)
{
    Attrs attrs = {.layout = get_target(planner->b)->layout, .size = size};
    consider_block_ops(planner, shape, attrs);
    Shape depth_shape = *shape;
    FOR_AXES (axis, get_spatial_axes(attrs.layout, 4))
        if (!dim_divide_exactly(shape->dims[axis], dim_from_int(size), &depth_shape.dims[axis]))
            return;
    Dim *channels = &depth_shape.dims[get_channel_axis(attrs.layout, 4)];
    *channels = dim_mul(*channels, dim_from_int((int64_t)size * size));
    consider_block_ops(planner, &depth_shape, attrs);
}

bool plan_transpose(Builder *b, const Chain *chain, const FactoredTranspose *transform,
                    TransposePlan *plan)
{
    const Shape *from = chain->start->shape, *to = chain->end->shape;
    *plan = (TransposePlan){OP_NONE, .cost = get_optional_reshape_cost(from, to)};
    if (factored_is_identity(transform))
        return true;
    Planner planner = {b, from, to, chain->start->elem, transform, plan};
    consider_transposes(&planner);
    if (plan->op && plan->cost < 2 * STEP_COST)
        return true;
    /* The block size is one of the factors. */
    for (int i = 0; transform->perm.rank > 2 && i < transform->perm.rank; i++) {
        Dim size = transform->factors.dims[i];
        if (!dim_is_const(size) || size.offset < 2 || size.offset > INT16_MAX)
            continue;
        if (from->rank == 4)
            consider_block_size(&planner, from, (int)size.offset);
        if (to->rank == 4)
            consider_block_size(&planner, to, (int)size.offset);
    }
    return plan->op != OP_NONE;
}

Value *build_transpose_plan(Builder *b, const TransposePlan *plan, Value *x, const Shape *result)
{
    if (plan->op)
        x = BUILD_WITH(b, plan->op, &plan->attrs,
                       build_cheapest_reshape(b, x, &plan->operand_shape));
    return build_cheapest_reshape(b, x, result);
}
