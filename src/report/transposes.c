/* Explains why each transpose remains.
 *
 * The layout solver moves transposes through every op that has an axis map, so a remaining
 * transpose lies between two anchors that fix the axis order. One traversal in each direction finds
 * the nearest anchors. */
#include "ops/axis_map.h"
#include "report/parts.h"

typedef struct AnchorSearch {
    Arena *arena;
    const Anchor **upstream, **downstream; /* Indexed by value id. */
    const TransposeExplanation **explanations;
} AnchorSearch;

static bool has_layout(const Node *node)
{
    return (node->op->attrs & ATTR_BIT(LAYOUT)) != 0;
}

static bool is_layout_agnostic(const Node *node)
{
    AxisMap map;
    return !has_layout(node) && !is_op(node, OP_TRANSPOSE) && !is_op(node, OP_MATMUL) &&
           get_axis_map(node, &map);
}

static const char *get_anchor_reason(const Node *node)
{
    if (has_layout(node))
        return node->attrs->layout == CHANNELS_LAST ? "runs channels-last" : "runs channels-first";
    if (node->foreign)
        return "is passed through unchanged";
    if (node->body_count)
        return "has nested graphs, whose layout is fixed";
    if (is_op(node, OP_MATMUL))
        return "multiplies along the last two axes";
    if (is_op(node, OP_TRANSPOSE))
        return "is another transpose, and merging the two would save nothing";
    if (has_trait(node, RESHAPES))
        return "regroups the axes in this order";
    return "works on axes at fixed positions";
}

static const Anchor *anchor_new(AnchorSearch *search, const char *location, const char *reason)
{
    return arena_copy(search->arena, &(Anchor){location, reason}, 1, sizeof(Anchor));
}

static const Anchor *make_node_anchor(AnchorSearch *search, const Node *node)
{
    return anchor_new(search, node_get_label(node), get_anchor_reason(node));
}

static const Anchor *make_port_anchor(AnchorSearch *search, const Graph *graph, const char *kind,
                                      const Port *port)
{
    Str location = str_format(search->arena, "%s \"" STR_FMT "\"", kind, STR_ARG(port->name));
    return anchor_new(search, location.data,
                      graph->owner ? "belongs to a nested graph's interface"
                                   : "is part of the interface");
}

/* Returns the anchor of the operand of highest rank, or NULL if all operands are constant. */
static const Anchor *get_inherited_anchor(const AnchorSearch *search, const Node *node)
{
    const Value *highest_rank = NULL;
    for (int i = 0; i < node->in_count; i++)
        if (is_mapped_operand(node, i) && search->upstream[node->in[i]->id] &&
            (!highest_rank || get_rank(node->in[i]) > get_rank(highest_rank)))
            highest_rank = node->in[i];
    return highest_rank ? search->upstream[highest_rank->id] : NULL;
}

static void find_upstream_anchors(AnchorSearch *search, const Graph *graph)
{
    FOR_EACH (port, graph->inputs)
        search->upstream[port->value->id] = make_port_anchor(search, graph, "input", port);
    FOR_NODES (node, graph) {
        const Anchor *anchor = is_layout_agnostic(node) ? get_inherited_anchor(search, node)
                                                        : make_node_anchor(search, node);
        for (int i = 0; i < node->out_count; i++)
            search->upstream[node->out[i]->id] = anchor;
    }
}

/* The first user of a value determines its anchor. */
static void find_downstream_anchors(AnchorSearch *search, const Graph *graph)
{
    FOR_EACH (port, graph->outputs) {
        const Value *value = graph_get_output(graph, (size_t)(port - graph->outputs.items));
        search->downstream[value->id] = make_port_anchor(search, graph, "output", port);
    }
    FOR_NODES_REVERSED (node, graph) {
        const Anchor *anchor = make_node_anchor(search, node), *inherited = NULL;
        for (int i = 0; i < node->out_count && !inherited && is_layout_agnostic(node); i++)
            inherited = search->downstream[node->out[i]->id];
        for (int i = 0; i < node->in_count; i++)
            if (node->in[i])
                search->downstream[node->in[i]->id] =
                    inherited && is_mapped_operand(node, i) ? inherited : anchor;
    }
}

static void explain_graph(Graph *graph, void *data)
{
    static const Anchor stored = {"a constant", "would make the file larger if it were folded"};
    static const Anchor unused = {"nothing", "uses the result"};
    AnchorSearch *search = data;
    find_upstream_anchors(search, graph);
    find_downstream_anchors(search, graph);
    FOR_NODES (node, graph) {
        if (!is_op(node, OP_TRANSPOSE))
            continue;
        const Anchor *upstream = search->upstream[node->in[0]->id];
        const Anchor *downstream = search->downstream[node->out[0]->id];
        TransposeExplanation explanation = {node->attrs->perm, upstream ? *upstream : stored,
                                            downstream ? *downstream : unused,
                                            node->in[0]->use_count > 1};
        search->explanations[node->id] =
            arena_copy(search->arena, &explanation, 1, sizeof explanation);
    }
}

const TransposeExplanation **explain_transposes(Model *model)
{
    Arena *arena = model->arena;
    AnchorSearch search = {arena, NEW_ARRAY(arena, const Anchor *, model->value_ids),
                           NEW_ARRAY(arena, const Anchor *, model->value_ids),
                           NEW_ARRAY(arena, const TransposeExplanation *, model->node_ids)};
    visit_graphs(model, explain_graph, &search);
    return search.explanations;
}
