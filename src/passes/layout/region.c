/* Builds the layout nodes and value classes of a graph. */
#include "passes/layout/region.h"
#include "passes/layout/reshaping.h"

static bool is_typed_reshape(const Node *node)
{
    return has_trait(node, RESHAPES) && value_is_typed(node->in[0]) && value_is_typed(node->out[0]);
}

static bool is_global_reshape(const Node *node)
{
    return is_typed_reshape(node) && shape_is_global(node->in[0]->shape) &&
           shape_is_global(node->out[0]->shape);
}

/* A reshape that only moves axes of size 1 may be a transpose that was simplified. */
static bool permutes_axes(const Node *node)
{
    const Shape *from = node->in[0]->shape, *to = node->out[0]->shape;
    if (!is_op(node, OP_TRANSPOSE))
        return is_typed_reshape(node) && from->rank == to->rank && has_same_non_unit_dims(from, to);
    Shape permuted = shape_permute(from, node->attrs->perm);
    return shape_is_equal(&permuted, to);
}

bool is_layout_conversion(const Region *region, const Node *node)
{
    if (!is_op(node, OP_TRANSPOSE) && !has_trait(node, RESHAPES))
        return false;
    if (node->quant_mode != QUANT_NONE || is_model_constant(node->in[0]) ||
        is_inside_kernel(node->in[0]))
        return false;
    return region->problem == MOVE_RESHAPES ? is_global_reshape(node) : permutes_axes(node);
}

Value *endpoint_get_value(const Endpoint *endpoint)
{
    return endpoint->is_result ? endpoint->node->out[endpoint->index]
                               : endpoint->node->in[endpoint->index];
}

TensorLayout make_layout(const Region *region, const Shape *shape, Perm order)
{
    Value holder = {0};
    value_set_type(region->b->model, &holder, ELEM_UNKNOWN, shape);
    return (TensorLayout){holder.shape, order};
}

size_t intern_layout(Region *region, const TensorLayout *layout, LayoutChange change)
{
    for (size_t i = 0; i < region->layouts.count; i++)
        if (layouts_match(&region->layouts.items[i], layout, change))
            return i;
    PUSH(region->arena, region->layouts, *layout);
    return region->layouts.count - 1;
}

void copy_state(LayoutNode *lnode, LayoutState to, LayoutState from)
{
    lnode->arrangement[to] = lnode->arrangement[from];
    FOR_ENDPOINTS (endpoint, lnode)
        endpoint->layout[to] = endpoint->layout[from];
}

static TensorLayout get_original_layout(const Region *region, const Value *value)
{
    int ordered =
        region->problem == MOVE_TRANSPOSES ? axes_count(get_non_unit_axes(value->shape)) : 0;
    return (TensorLayout){value->shape, perm_make_identity(ordered)};
}

static void set_layout(Endpoint *endpoint, TensorLayout layout)
{
    for (int state = 0; state < STATE_COUNT; state++)
        endpoint->layout[state] = layout;
}

/* Layout nodes */

static void add_node_endpoint(const Region *region, LayoutNode *lnode, int index, bool is_result)
{
    Endpoint *endpoint = &lnode->endpoints[lnode->endpoint_count++];
    *endpoint = (Endpoint){lnode->node, index, is_result, lnode};
    const Value *value = endpoint_get_value(endpoint);
    set_layout(endpoint, get_original_layout(region, value));
    lnode->max_non_unit_rank =
        MAX(lnode->max_non_unit_rank, axes_count(get_non_unit_axes(value->shape)));
}

/* Returns the LayoutNode of `node`, creating it on demand, or NULL if its layouts are fixed. */
static LayoutNode *get_layout_node(Region *region, Node *node)
{
    void **slot = map_get_id_slot(&region->lnodes, node->id);
    if (*slot)
        return *slot;
    AxisMap map = {0};
    bool reshapes = is_global_reshape(node) && !is_layout_conversion(region, node);
    if (!reshapes && !get_axis_map(node, &map))
        return NULL;

    LayoutNode *lnode = *slot = NEW(region->arena, LayoutNode);
    *lnode = (LayoutNode){node, map,
                          NEW_ARRAY(region->arena, Endpoint, node->in_count + node->out_count)};
    for (int i = 0; i < node->in_count; i++)
        if (reshapes ? i == 0 : is_mapped_operand(node, i))
            add_node_endpoint(region, lnode, i, false);
    for (int i = 0; i < node->out_count; i++)
        add_node_endpoint(region, lnode, i, true);
    for (int state = 0; state < STATE_COUNT; state++)
        lnode->arrangement[state].named = map.active;
    return lnode;
}

/* Returns the endpoint of operand `index`, or NULL if its layout is fixed. */
static Endpoint *get_operand_endpoint(const LayoutNode *lnode, int index)
{
    int last = lnode->endpoint_count - lnode->node->out_count - 1;
    for (int i = MIN(index, last); i >= 0 && lnode->endpoints[i].index >= index; i--)
        if (lnode->endpoints[i].index == index)
            return &lnode->endpoints[i];
    return NULL;
}

/* Value classes */

static void attach_endpoint(Region *region, ValueClass *vclass, Endpoint location,
                            TensorLayout layout)
{
    const LayoutNode *lnode = location.node ? get_layout_node(region, location.node) : NULL;
    Endpoint *endpoint = NULL;
    if (lnode && location.is_result)
        endpoint =
            &lnode->endpoints[lnode->endpoint_count - location.node->out_count + location.index];
    else if (lnode)
        endpoint = get_operand_endpoint(lnode, location.index);
    if (!endpoint)
        endpoint = arena_copy(region->arena, &location, 1, sizeof location);
    endpoint->vclass = vclass;
    set_layout(endpoint, layout);
    PUSH(region->arena, vclass->endpoints, endpoint);
}

static TensorLayout apply_conversion(const Node *conversion, TensorLayout layout)
{
    if (is_op(conversion, OP_TRANSPOSE))
        layout.order = perm_compose(
            layout.order, perm_restrict(conversion->attrs->perm, get_non_unit_axes(layout.shape)));
    layout.shape = conversion->out[0]->shape;
    return layout;
}

static void attach_users(Region *region, ValueClass *vclass)
{
    typedef struct Branch {
        const Value *value;
        TensorLayout layout;
    } Branch;
    ARRAY(Branch) pending = {0};
    for (Branch branch = {vclass->value, vclass->endpoints.items[0]->layout[ORIGINAL]};;
         branch = POP(pending)) {
        FOR_USES (use, branch.value) {
            Node *user = use->node;
            if (use->index == 0 && is_layout_conversion(region, user))
                PUSH(region->arena, pending,
                     (Branch){user->out[0], apply_conversion(user, branch.layout)});
            else
                attach_endpoint(region, vclass, (Endpoint){user, use->index}, branch.layout);
        }
        if (!pending.count)
            return;
    }
}

ValueClass *get_value_class(Region *region, Value *value)
{
    while (value->producer && is_layout_conversion(region, value->producer))
        value = value->producer->in[0];
    void **slot = map_get_id_slot(&region->classes, value->id);
    if (*slot)
        return *slot;
    ValueClass *vclass = *slot = NEW(region->arena, ValueClass);
    vclass->value = value;
    attach_endpoint(region, vclass, (Endpoint){value->producer, value->index, true},
                    get_original_layout(region, value));
    attach_users(region, vclass);
    set_change_costs(region, vclass);
    return vclass;
}

ValueClass *endpoint_get_class(Region *region, Endpoint *endpoint)
{
    if (!endpoint->vclass && !is_model_constant(endpoint_get_value(endpoint)))
        get_value_class(region, endpoint_get_value(endpoint));
    return endpoint->vclass;
}
