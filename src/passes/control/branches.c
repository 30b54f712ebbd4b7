/* Resolves an `if` when the graph is invalid in one of its branches, or after it.
 *
 * Exporters write "squeeze this axis if it is 1" as an `if` whose branches have results of
 * different ranks, which leaves all downstream values untyped. Usually only one rank is valid. So
 * the downstream nodes are rewritten speculatively with each branch's types. If exactly one branch
 * fails, no input that the source accepts takes it. */
#include "ir/copy.h"
#include "passes/passes.h"
#include "rewrite/speculate.h"

/* Each speculation takes time proportional to the model size. */
enum { MAX_SPECULATIONS_PER_GRAPH = 32 };

static bool has_different_ranks(const Node *branch)
{
    for (size_t i = 0; i < (size_t)branch->out_count; i++) {
        const Value *a = graph_get_output(branch->bodies[0], i),
                    *b = graph_get_output(branch->bodies[1], i);
        if (branch->out[i]->uses && value_is_typed(a) && value_is_typed(b) &&
            get_rank(a) != get_rank(b))
            return true;
    }
    return false;
}

/* Returns whether an operand of `node` is a result of `branch` or of a copied node. */
static bool is_affected(const Node *node, const Node *branch, ValueMap copies)
{
    for (int i = 0; i < node->in_count; i++) {
        const Value *operand = node->in[i], *copy = operand ? copies[operand->id] : NULL;
        if (copy && (copy->producer || operand->producer == branch))
            return true;
    }
    return false;
}

static void copy_with_outputs(Graph *graph, const Node *node, ValueMap copies)
{
    const Node *copy = node_copy(graph, node, copies);
    for (int i = 0; i < node->out_count; i++)
        if (node->out[i]->uses)
            graph_add_output(graph, (Str){0}, copy->out[i]);
}

static bool is_invalid_graph(Builder *b, Graph *copy)
{
    bool fails = is_provably_invalid(b, copy);
    graph_clear(copy);
    return fails;
}

static bool is_invalid_after_branch(Builder *b, const Node *branch, const Graph *body)
{
    Arena arena = {.cx = b->cx};
    ValueMap copies = NEW_ARRAY(&arena, Value *, b->model->value_ids);
    Graph *rest = graph_new(b->model);
    for (int i = 0; i < branch->out_count; i++) {
        const Value *result = graph_get_output(body, (size_t)i);
        copies[branch->out[i]->id] = graph_add_input(rest, (Str){0}, result->elem, result->shape);
    }
    for (const Node *node = branch->next; node; node = node->next)
        if (is_affected(node, branch, copies))
            copy_with_outputs(rest, node, copies);
    arena_release(&arena);
    return is_invalid_graph(b, rest);
}

static bool has_declined_node(const Graph *body)
{
    FOR_NODES (node, body)
        if (node->decline_reason)
            return true;
    return false;
}

/* An invalid node inside a body raises no error, but its rule has recorded a decline reason. */
static bool is_invalid_body(Builder *b, const Graph *body)
{
    if (!has_declined_node(body))
        return false;
    Arena arena = {.cx = b->cx};
    ValueMap copies = NEW_ARRAY(&arena, Value *, b->model->value_ids);
    Graph *copy = graph_new(b->model);
    FOR_NODES (node, body)
        copy_with_outputs(copy, node, copies);
    arena_release(&arena);
    return is_invalid_graph(b, copy);
}

static bool is_unreachable_branch(Builder *b, const Node *branch, int side)
{
    return is_invalid_body(b, branch->bodies[side]) ||
           (has_different_ranks(branch) &&
            is_invalid_after_branch(b, branch, branch->bodies[side]));
}

static void prune_branches(Builder *b, Graph *graph)
{
    if (!b->model->has_bodies)
        return;
    int speculation_count = 0;
    FOR_NODES (node, graph) {
        if (!is_op(node, OP_IF) || node->in[0]->constant ||
            !(has_different_ranks(node) || has_declined_node(node->bodies[0]) ||
              has_declined_node(node->bodies[1])))
            continue;
        if (++speculation_count > MAX_SPECULATIONS_PER_GRAPH)
            return;
        bool then_fails = is_unreachable_branch(b, node, 0);
        bool else_fails = is_unreachable_branch(b, node, 1);
        if (then_fails != else_fails && begin_in_place_rewrite(b, node))
            node_set_operand(node, 0, build_int(b, ELEM_BOOL, else_fails));
    }
}

const Pass prune_branches_pass = {
    "prune-branches", "Resolve an if when the graph is invalid in or after one of its branches",
    .run = prune_branches, .kind = RULE_OPTIMIZE};
