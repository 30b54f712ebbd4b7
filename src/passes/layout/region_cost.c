/* The cost model for value classes and layout nodes. */
#include "ops/layer.h"
#include "ops/quantized.h"
#include "passes/layout/region.h"
#include "passes/layout/reshaping.h"
#include "rewrite/match.h"

/* The bounds keep the sum over any graph within 64 bits. */
enum { BYTE_COST = 256 * OPERATOR_COST, MAX_COSTED_BYTES = 1 << 30 };
#define PROHIBITIVE_COST ((Cost)4 * BYTE_COST * MAX_COSTED_BYTES)

/* A dequantized value with more users is assumed to feed an integer kernel. */
enum { MAX_USERS_CHECKED = 16 };

static Cost get_copy_cost(const Value *value)
{
    int64_t bytes = MAX(elem_info[value->elem].bits / 8, 1);
    for (int axis = 0; axis < get_rank(value); axis++) {
        int64_t size = dim_estimate(get_dim(value, axis));
        bytes = MIN(bytes * MIN(MAX(size, 1), MAX_COSTED_BYTES), MAX_COSTED_BYTES);
    }
    return bytes * BYTE_COST;
}

bool is_inside_kernel(const Value *value)
{
    const Node *producer = value->producer;
    if (!producer)
        return false;
    if (is_op(producer, OP_DEQUANTIZE)) {
        if (value->use_count > MAX_USERS_CHECKED)
            return true;
        FOR_USES (use, value)
            if (use->node->quant_mode != QUANT_NONE)
                return true;
        return false;
    }
    return is_kernel_result(value);
}

static bool can_transpose_type(Region *region, ElemType elem)
{
    if (!(region->queried_elems & ELEM_BIT(elem))) {
        Builder *b = region->b;
        Value *matrix = value_new(b->model);
        value_set_type(b->model, matrix, elem, &(Shape){2, {dim_from_int(2), dim_from_int(3)}});
        region->queried_elems |= ELEM_BIT(elem);
        if (target_supports_op(b, OP_TRANSPOSE, ATTRS(.perm = perm_make_swap(2, 0, 1)),
                               OPERANDS(matrix)))
            region->transposable_elems |= ELEM_BIT(elem);
    }
    return region->transposable_elems & ELEM_BIT(elem);
}

static Value *get_added_constant(const Node *node)
{
    Value *other, *constant;
    return is_op(node, OP_ADD) && match_constant_operand(node, &other, &constant) ? constant : NULL;
}

Value *find_unfused_bias(const Node *node)
{
    if (!is_op(node, OP_MATMUL) || node->in[2] || node->quant_mode != QUANT_NONE)
        return NULL;
    const Node *user = get_single_user(node->out[0]);
    Value *bias = user ? get_added_constant(user) : NULL;
    return bias && get_rank(bias) == 1 ? bias : NULL;
}

/* Returns whether the producer and the only consumer fuse if no conversion separates them. */
static bool can_fuse_endpoints(const Region *region, const ValueClass *vclass)
{
    const Node *producer = vclass->value->producer;
    if (!producer || vclass->endpoints.count != 2)
        return false;
    const Node *user = vclass->endpoints.items[1]->node;
    if (is_conv_or_matmul(producer))
        return is_constant_clamp(user) || is_op(user, OP_BATCH_NORM) || get_added_constant(user);
    return is_constant_clamp(user) && !producer->foreign &&
           target_can_fuse_activation(get_target(region->b), producer);
}

void set_change_costs(Region *region, ValueClass *vclass)
{
    const Value *value = vclass->value;
    vclass->change_cost[CHANGE_OF_ORDER] =
        region->problem == MOVE_TRANSPOSES ? get_copy_cost(value) : 0;
    /* A type that the target cannot transpose can still be reshaped. */
    if (!can_transpose_type(region, value->elem))
        vclass->change_cost[CHANGE_OF_ORDER] = PROHIBITIVE_COST;
    if (is_inside_kernel(value))
        vclass->change_cost[CHANGE_OF_LAYOUT] = PROHIBITIVE_COST;
    else
        vclass->change_cost[CHANGE_OF_LAYOUT] =
            (can_fuse_endpoints(region, vclass) ? 2 : 1) * (Cost)OPERATOR_COST;
}

Cost get_class_cost(Region *region, const ValueClass *vclass, LayoutState state)
{
    Cost cost = 0;
    for (LayoutChange change = 0; change < CHANGE_COUNT; change++) {
        region->layouts.count = 0;
        FOR_EACH (endpoint, vclass->endpoints)
            intern_layout(region, &(*endpoint)->layout[state], change);
        cost += vclass->change_cost[change] * (Cost)(region->layouts.count - 1);
    }
    return cost;
}

/* A detached copy of a layout node in one state, for legality and cost queries. */
typedef struct QueryNode {
    Node node;
    Attrs attrs;
} QueryNode;

static void init_query_node(Region *region, const LayoutNode *lnode, LayoutState state,
                            QueryNode *query)
{
    const Node *node = lnode->node;
    const Arrangement *arrangement = &lnode->arrangement[state];
    query->node = *node;
    query->attrs = attrs_replace_axes(node, arrangement->named);
    query->node.attrs = &query->attrs;
    region->query_slots.count = region->query_values.count = 0;
    for (int i = 0; i < node->in_count + node->out_count; i++)
        PUSH(region->arena, region->query_slots,
             i < node->in_count ? node->in[i] : node->out[i - node->in_count]);
    query->node.in = region->query_slots.items;
    query->node.out = query->node.in + node->in_count;
    FOR_ENDPOINTS (endpoint, lnode)
        PUSH(region->arena, region->query_values, *endpoint_get_value(endpoint));
    FOR_ENDPOINTS (endpoint, lnode) {
        Value *value = &region->query_values.items[endpoint - lnode->endpoints];
        value->shape = endpoint->layout[state].shape;
        (endpoint->is_result ? query->node.out : query->node.in)[endpoint->index] = value;
    }
    for (int i = 0; arrangement->perm.rank && i < node->in_count; i++)
        if (node->in[i] && get_operand_role(node->op, i) == 'V' && is_model_constant(node->in[i]))
            query->node.in[i] = permute_vector(region->b, node, node->in[i], arrangement->perm);
}

/* Runtimes wrap a softmax along an inner axis in two transposes, and run a gather along the last
 * axis one element at a time. */
static Cost get_axis_penalty(const Node *node)
{
    const Value *result = node->out[0];
    if (is_op(node, OP_SOFTMAX) || is_op(node, OP_LOG_SOFTMAX)) {
        AxisSet axes = node->attrs->axes;
        AxisSet inner =
            get_non_unit_axes(result->shape) & ~axes & ~axes_from_range(0, axes_find_next(axes, 0));
        return inner ? 2 * get_copy_cost(result) : 0;
    }
    bool by_element = is_op(node, OP_GATHER) && node->attrs->axis == get_rank(node->in[0]) - 1;
    return by_element && get_rank(node->in[1]) ? get_copy_cost(result) : 0;
}

/* Converting a constant is free, unless it needs a copy that exceeds the constant budget. */
static Cost get_operand_cost(const Region *region, const LayoutNode *lnode, LayoutState state)
{
    const Node *node = lnode->node;
    Cost cost = 0;
    FOR_ENDPOINTS (endpoint, lnode) {
        const Value *value = endpoint_get_value(endpoint);
        if (value->constant &&
            !layouts_match(&endpoint->layout[state], &endpoint->layout[ORIGINAL],
                           CHANGE_OF_ORDER) &&
            (elem_info[value->elem].bits < 8 || !can_change_constant(region->b, value)))
            cost += get_copy_cost(value) + OPERATOR_COST;
    }
    for (int i = 0; !perm_is_identity(lnode->arrangement[state].perm) && i < node->in_count; i++)
        if (node->in[i] && get_operand_role(node->op, i) == 'V' && !is_model_constant(node->in[i]))
            cost += OPERATOR_COST;
    return cost;
}

/* Not every target can reshape to computed dims that may be 0. */
static bool can_restore_shape(Region *region, const Endpoint *endpoint, LayoutState state)
{
    Builder *b = region->b;
    const Shape *from = endpoint->layout[state].shape, *to = endpoint->layout[ORIGINAL].shape;
    if (has_same_non_unit_dims(from, to) || !shape_is_global(to) || !reshape_is_computed(from, to))
        return true;
    Value *x = value_new(b->model);
    value_set_type(b->model, x, endpoint_get_value(endpoint)->elem, from);
    return target_supports_op(b, OP_RESHAPE, NULL,
                              OPERANDS(x, build_dims(b, to->dims, to->rank, NULL)));
}

bool evaluate_layout_node(Region *region, LayoutNode *lnode, LayoutState state)
{
    FOR_ENDPOINTS (endpoint, lnode)
        if (region->problem != MOVE_TRANSPOSES && !can_restore_shape(region, endpoint, state))
            return false;
    Cost *cost = &lnode->arrangement[state].cost;
    *cost = get_operand_cost(region, lnode, state);
    QueryNode query;
    init_query_node(region, lnode, state, &query);
    bool is_supported = target_supports_node(region->b, &query.node);
    if (region->problem == MOVE_TRANSPOSES)
        *cost += get_axis_penalty(&query.node);
    /* A slow kernel costs more than the two transposes that avoid it. */
    const Target *target = get_target(region->b);
    if (target_is_slow(target, &query.node) && !target_is_slow(target, lnode->node))
        *cost += 3 * get_copy_cost(lnode->node->in[0]);
    Value *bias = find_unfused_bias(lnode->node);
    if (bias) {
        query.node.in[2] = bias;
        *cost += target_supports_node(region->b, &query.node) ? 0 : OPERATOR_COST;
    }
    return is_supported;
}
