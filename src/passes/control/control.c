/* Rules that inline bodies, and that minimize the values which cross the boundary of a body. */
#include "ir/copy.h"
#include "ir/loop.h"
#include "passes/control/loops.h"
#include "passes/passes.h"
#include "rewrite/match.h"

/* if(true, a, b) = a, and if(false, a, b) = b */
static Value *inline_branch(Builder *b, Node *node)
{
    const Dim *condition = node->in[0]->symbolic_data;
    if (!condition || !dim_is_const(*condition) || !begin_in_place_rewrite(b, node))
        return NULL;
    Graph *taken = node->bodies[condition->offset ? 0 : 1];
    /* Sort first: the body is not a valid graph after its captures are replaced. */
    graph_sort(taken);
    for (size_t i = 0; i < taken->inputs.count; i++)
        value_replace_uses(graph_get_input(taken, (int)i), get_captured_value(taken, i));
    while (taken->first)
        node_move(taken->first, node->graph, node);
    for (int i = 0; i < node->out_count; i++) {
        Value *result = graph_get_output(taken, (size_t)i);
        /* The file may have recorded the other branch's shape. */
        if (value_contradicts(node->out[i], result->elem, result->shape))
            value_set_type(b->model, node->out[i], result->elem, result->shape);
        add_replacement(b, node->out[i], result);
    }
    for (int i = 0; i < node->body_count; i++)
        graph_clear(node->bodies[i]);
    return signal_rewritten(b);
}

/* if(c, x, x) = x, for each result */
static Value *hoist_common_results(Builder *b, Node *node)
{
    bool found = false;
    for (int i = 0; i < node->out_count; i++) {
        Value *either[2];
        for (int side = 0; side < 2; side++)
            either[side] = get_outer_value(node->bodies[side],
                                           graph_get_output(node->bodies[side], (size_t)i));
        if (node->out[i]->uses && either[0] && either[0] == either[1]) {
            add_replacement(b, node->out[i], either[0]);
            found = true;
        }
    }
    return found ? signal_rewritten(b) : NULL;
}

/* Captures */

static Value *get_capture_input(const Node *node, int body, int operand)
{
    const Graph *graph = node->bodies[body];
    return graph_get_input(graph, (int)graph->inputs.count - (node->in_count - operand));
}

static bool is_capture_used(const Node *node, int operand)
{
    for (int body = 0; body < node->body_count; body++)
        if (get_capture_input(node, body, operand)->uses)
            return true;
    return false;
}

static int find_first_capture(const Node *node, int operand)
{
    int first = node->in_count - node->capture_count;
    if (node->in[operand]->use_count == 1)
        return operand;
    while (node->in[first] != node->in[operand])
        first++;
    return first;
}

/* Removes captures that are constant, unused or duplicates. */
static Value *prune_captures(Builder *b, Node *node)
{
    bool has_begun = false;
    for (int i = node->in_count - 1; i >= node->in_count - node->capture_count; i--) {
        Value *outer = node->in[i];
        int first = is_model_constant(outer) ? i : find_first_capture(node, i);
        if (!is_model_constant(outer) && first == i && is_capture_used(node, i))
            continue;
        if (!has_begun && !begin_in_place_rewrite(b, node))
            return NULL;
        has_begun = true;
        for (int body = 0; body < node->body_count; body++) {
            Value *inner = get_capture_input(node, body, i);
            value_replace_uses(inner, first == i ? outer : get_capture_input(node, body, first));
            graph_remove_input(node->bodies[body], (size_t)inner->index);
        }
        node_remove_operand(node, i);
        node->capture_count--;
    }
    return has_begun ? signal_rewritten(b) : NULL;
}

/* Results */

/* A loop-carried value that the body does not change equals its initial value. */
static Value *capture_invariants(Builder *b, Node *loop)
{
    Graph *body = loop->bodies[0];
    for (int i = 0; i < loop_count_carried(loop); i++) {
        Value *inner = get_carried_input(loop, i), *initial = get_carried_initial(loop, i);
        if (get_carried_next(loop, i) != inner || !begin_in_place_rewrite(b, loop))
            continue;
        value_replace_uses(inner, graph_capture(body, initial));
        add_replacement(b, loop->out[i], initial);
        return signal_rewritten(b);
    }
    return NULL;
}

static bool is_unused_result(const Node *node, int index)
{
    bool carried = is_op(node, OP_LOOP) && index < loop_count_carried(node);
    return !node->out[index]->uses && !(carried && get_carried_input(node, index)->uses);
}

static Value *prune_results(Builder *b, Node *node)
{
    int unused_count = 0;
    for (int i = 0; i < node->out_count; i++)
        unused_count += is_unused_result(node, i);
    /* Formats require at least one result, even for a node that is kept for its side effects. */
    if (unused_count == 0 || unused_count == node->out_count || !begin_in_place_rewrite(b, node))
        return NULL;
    for (int i = node->out_count - 1; i >= 0; i--)
        if (is_unused_result(node, i))
            remove_result(node, i);
    return signal_rewritten(b);
}

static const Rule rules[] = {
    {"inline-branch",
     "Replace an if whose condition is known by that branch",
     inline_branch,
     {OP_IF},
     .flags = ANY_OPERANDS},
    {"hoist-common-results",
     "Move a result that is equal in both branches out of an if",
     hoist_common_results,
     {OP_IF},
     .flags = ANY_OPERANDS},
    {"capture-invariants",
     "Stop carrying a value that a loop never changes",
     capture_invariants,
     {OP_LOOP},
     .flags = ANY_OPERANDS},
    {"prune-results",
     "Drop the results of an if or a loop that nothing uses",
     prune_results,
     {OP_IF, OP_LOOP},
     .flags = ANY_OPERANDS},
    {"prune-captures",
     "Remove constant, unused and duplicate captures",
     prune_captures,
     {OP_IF, OP_LOOP, OP_FOREIGN},
     .flags = ANY_OPERANDS},
    {"induce-ranks", "Infer the ranks of loop-carried values that the file does not specify",
     infer_carried_ranks, .ops = {OP_LOOP}, .flags = ANY_OPERANDS},
};

const RuleSet control_rules = {"control", RULE_OPTIMIZE, RULES(rules),
                               .parts = (const RuleSet *const[]){&loop_rules, NULL}};
