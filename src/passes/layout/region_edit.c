/* Applies a solved region's layouts to the graph. Nodes are edited in place and the conversions of
 * each class are rebuilt; the rewriter erases the old ones. */
#include "passes/layout/region.h"
#include "passes/layout/reshaping.h"

/* Converts `x` from layout `from` to layout `to`. */
static Value *build_layout_conversion(Builder *b, Value *x, const TensorLayout *from,
                                      const TensorLayout *to)
{
    if (layouts_match(from, to, CHANGE_OF_ORDER))
        return build_cheapest_reshape(b, x, to->shape);
    Perm order = perm_compose(perm_invert(from->order), to->order);
    AxisSet surplus = shape_get_unit_axes(x->shape);
    while (surplus && get_rank(x) - axes_count(surplus) < to->shape->rank)
        surplus &= surplus - 1;
    x = build_to_rank(b, build_squeeze(b, x, surplus), to->shape->rank);
    return build_transpose(b, x, perm_from_non_unit_order(x->shape, to->shape, order));
}

static void retype_results(const LayoutNode *lnode)
{
    FOR_ENDPOINTS (endpoint, lnode) {
        if (!endpoint->is_result)
            continue;
        Value *result = endpoint_get_value(endpoint);
        result->shape = endpoint->layout[BEST].shape;
        if (!layouts_match(&endpoint->layout[ORIGINAL], &endpoint->layout[BEST], CHANGE_OF_ORDER))
            result->symbolic_data = NULL;
    }
}

static void edit_value_class(Region *region, const ValueClass *vclass)
{
    Builder *b = region->b;
    const TensorLayout *produced = &vclass->endpoints.items[0]->layout[BEST];
    b->before = vclass->value->producer ? vclass->value->producer->next : b->graph->first;
    Values converted = {0};
    region->layouts.count = 0;
    FOR_EACH (item, vclass->endpoints) {
        const Endpoint *endpoint = *item;
        size_t index = intern_layout(region, &endpoint->layout[BEST], CHANGE_OF_LAYOUT);
        if (index == converted.count)
            PUSH(region->arena, converted,
                 build_layout_conversion(b, vclass->value, produced, &endpoint->layout[BEST]));
        if (!endpoint->is_result)
            node_set_operand(endpoint->node, endpoint->index, converted.items[index]);
    }
}

/* A reshape's target is an operand or an attribute, so it is built again from its result's type. */
static void rebuild_reshape(Builder *b, const Node *node)
{
    b->before = node->next;
    Value *result = build_cheapest_reshape(b, node->in[0], node->out[0]->shape);
    if (result != node->in[0]) {
        result->name = node->out[0]->name;
        result->producer->name = node->name;
        result->producer->quant_mode = node->quant_mode;
    }
    value_replace_uses(node->out[0], result);
}

static void edit_layout_node(Builder *b, const LayoutNode *lnode)
{
    Node *node = lnode->node;
    const Arrangement *best = &lnode->arrangement[BEST];
    b->before = node;
    FOR_ENDPOINTS (endpoint, lnode)
        if (!endpoint->vclass)
            node_set_operand(node, endpoint->index,
                             build_layout_conversion(b, endpoint_get_value(endpoint),
                                                     &endpoint->layout[ORIGINAL],
                                                     &endpoint->layout[BEST]));
    if (has_trait(node, RESHAPES)) {
        rebuild_reshape(b, node);
        return;
    }
    for (int i = 0; best->perm.rank && i < node->in_count; i++)
        if (node->in[i] && get_operand_role(node->op, i) == 'V')
            node_set_operand(node, i, permute_vector(b, node, node->in[i], best->perm));
    Attrs attrs = attrs_replace_axes(node, best->named);
    node->attrs = attrs_intern(&b->model->attrs, &attrs, node->op->attrs);
}

void edit_region(Region *region, const LayoutNodes *lnodes, const ValueClasses *classes)
{
    Builder *b = region->b;
    /* Classes need the new result shapes, and would overwrite the nodes' new per-axis operands. */
    FOR_EACH (lnode, *lnodes)
        retype_results(*lnode);
    FOR_EACH (vclass, *classes)
        edit_value_class(region, *vclass);
    FOR_EACH (lnode, *lnodes)
        edit_layout_node(b, *lnode);
    b->before = NULL;
    b->built.count = 0;
}
