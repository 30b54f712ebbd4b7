/* Decomposes nodes so that an accelerator supports them. This is profitable only if it supports all
 * resulting nodes; otherwise the CPU runs the original node. So the rules run speculatively on
 * unconnected copies in one scratch graph, and only the successful decompositions are applied. */
#include "backend/offload.h"

#include "ir/copy.h"
#include "rewrite/speculate.h"

typedef struct AcceleratedTarget {
    Target target;
    const Target *cpu;
    const Backends *backends;
} AcceleratedTarget;

static const Target *get_cpu_target(const Target *target)
{
    return ((const AcceleratedTarget *)target)->cpu;
}

static const char *check_accelerator_support(const Target *target, const Node *node)
{
    const Backends *backends = ((const AcceleratedTarget *)target)->backends;
    const char *reason =
        get_cpu_target(target)->get_unsupported_reason(get_cpu_target(target), node);
    return reason || select_engine(backends, node) != backends->cpu ? reason
                                                                    : "no accelerator supports it";
}

const Target *create_accelerated_target(const Backends *backends, const Target *target)
{
    AcceleratedTarget *accelerated = NEW(backends->model->arena, AcceleratedTarget);
    *accelerated = (AcceleratedTarget){*target, target, backends};
    accelerated->target.get_unsupported_reason = check_accelerator_support;
    FOR_EACH (engine, backends->accelerators)
        accelerated->target.max_rank = MIN(accelerated->target.max_rank, (*engine)->table.max_rank);
    return &accelerated->target;
}

typedef struct OffloadCandidate {
    Node *node;
    size_t first_output;
    Nodes decomposition; /* In reverse order. */
    bool is_rejected;
} OffloadCandidate;

typedef struct Offloader {
    Builder *b;
    Graph *graph;
    ARRAY(OffloadCandidate) candidates;
    Values originals; /* The source value of each input of `graph`. */
    Value **built;    /* Indexed by value id: the copy in the main graph. */
} Offloader;

static bool is_offload_candidate(const Builder *b, const Node *node)
{
    return !node->foreign && !node->body_count && node->quant_mode == QUANT_NONE &&
           !is_op(node, OP_QUANTIZE) && !is_op(node, OP_DEQUANTIZE) &&
           !target_supports_node(b, node);
}

static void add_candidate(Offloader *offloader, Node *node, ValueMap copies)
{
    Arena *arena = get_scratch(offloader->b);
    Graph *graph = offloader->graph;
    PUSH(arena, offloader->candidates, (OffloadCandidate){node, graph->outputs.count});
    Node *copy = node_copy(graph, node, copies);
    for (int i = 0; i < node->in_count; i++)
        if (node->in[i] && copies[node->in[i]->id]) {
            PUSH(arena, offloader->originals, node->in[i]);
            copies[node->in[i]->id] = NULL;
        }
    for (int i = 0; i < node->out_count; i++) {
        graph_add_output(graph, STR(""), copy->out[i]);
        copies[node->out[i]->id] = NULL;
    }
}

/* A reshape at the boundary can still cancel with a neighbour, and is otherwise free on the CPU. */
static bool is_boundary_reshape(const Node *node)
{
    return has_trait(node, RESHAPES) && (!node->in[0]->producer || value_is_output(node->out[0]));
}

/* Assigns each node of the scratch graph to the candidate whose results depend on it, and checks
 * its support. */
static void check_candidates(Offloader *offloader)
{
    Builder *b = offloader->b;
    OffloadCandidate **candidates_by_node =
        NEW_ARRAY(get_scratch(b), OffloadCandidate *, b->model->node_ids);
    FOR_EACH (candidate, offloader->candidates)
        for (int i = 0; i < candidate->node->out_count; i++) {
            const Node *last =
                graph_get_output(offloader->graph, candidate->first_output + (size_t)i)->producer;
            if (last)
                candidates_by_node[last->id] = candidate;
        }
    FOR_NODES_REVERSED (part, offloader->graph) {
        OffloadCandidate *candidate = candidates_by_node[part->id];
        if (!candidate)
            continue;
        PUSH(get_scratch(b), candidate->decomposition, part);
        bool is_free = is_boundary_reshape(part) && !has_trait(candidate->node, RESHAPES);
        candidate->is_rejected |=
            part->body_count || (!part->foreign && !target_supports_node(b, part) && !is_free);
        for (int i = 0; i < part->in_count; i++)
            if (part->in[i] && part->in[i]->producer)
                candidates_by_node[part->in[i]->producer->id] = candidate;
    }
}

static Value *map_to_main_graph(const Offloader *offloader, Value *value)
{
    if (!value || is_model_constant(value))
        return value;
    return value->producer ? offloader->built[value->id] : offloader->originals.items[value->index];
}

typedef struct Transfer {
    Offloader *offloader;
    const OffloadCandidate *candidate;
} Transfer;

static Value *build_decomposition(Builder *b, Node *node, void *data)
{
    Offloader *offloader = ((Transfer *)data)->offloader;
    const OffloadCandidate *candidate = ((Transfer *)data)->candidate;
    for (size_t position = candidate->decomposition.count; position--;) {
        const Node *part = candidate->decomposition.items[position];
        Value **operands = NEW_ARRAY(get_scratch(b), Value *, part->in_count);
        for (int i = 0; i < part->in_count; i++)
            operands[i] = map_to_main_graph(offloader, part->in[i]);
        Node *copy = build_copy(b, part, NULL, operands);
        const char *reason =
            copy->foreign ? NULL
                          : get_cpu_target(get_target(b))
                                ->get_unsupported_reason(get_cpu_target(get_target(b)), copy);
        if (reason)
            return decline(b, reason);
        for (int i = 0; i < part->out_count; i++) {
            value_refine(b->model, copy->out[i], part->out[i]->elem, part->out[i]->shape);
            offloader->built[part->out[i]->id] = copy->out[i];
        }
    }
    for (int i = 0; i < node->out_count; i++) {
        Value *result = graph_get_output(offloader->graph, candidate->first_output + (size_t)i);
        add_replacement(b, node->out[i], map_to_main_graph(offloader, result));
    }
    return signal_rewritten(b);
}

static void offload_nodes(Builder *b, Graph *graph)
{
    if (graph->owner)
        return;
    Offloader offloader = {b, graph_new(b->model)};
    ValueMap copies = NEW_ARRAY(get_scratch(b), Value *, b->model->value_ids);
    FOR_NODES (node, graph)
        if (is_offload_candidate(b, node))
            add_candidate(&offloader, node, copies);
    if (offloader.candidates.count &&
        rewrite_speculatively(b, offloader.graph, get_pass_data(b)) == NF_OK) {
        check_candidates(&offloader);
        offloader.built = NEW_ARRAY(get_scratch(b), Value *, b->model->value_ids);
        /* Reverse order, so that the operands of the remaining candidates are not replaced. */
        for (size_t i = offloader.candidates.count; i--;) {
            const OffloadCandidate *candidate = &offloader.candidates.items[i];
            if (!candidate->is_rejected)
                rewrite_with_function(b, candidate->node, build_decomposition,
                                      &(Transfer){&offloader, candidate});
        }
    }
    graph_clear(offloader.graph);
}

const Pass offload_pass = {"offload",
                           "Decompose a node if an accelerator supports all resulting nodes",
                           .run = offload_nodes, .kind = RULE_DECOMPOSE};
