/* Inference of unspecified ranks of loop-carried values by induction. A body cannot be typed until
 * its inputs are, and they have the initial ranks only if the body preserves those. */
#include "ir/copy.h"
#include "ir/loop.h"
#include "passes/control/loops.h"
#include "rewrite/speculate.h"

/* Each nesting level rewrites all inner levels speculatively, so the depth is limited. */
enum { MAX_SPECULATION_DEPTH = 4 };

static int get_nesting_depth(const Node *node)
{
    int deepest = 0;
    for (int i = 0; i < node->body_count; i++) {
        graph_sort(node->bodies[i]);
        FOR_NODES (inner, node->bodies[i]) {
            int depth = 1 + get_nesting_depth(inner);
            deepest = MAX(deepest, depth);
        }
    }
    return deepest;
}

static bool has_unknown_rank(const Node *loop, int index)
{
    return get_rank(get_carried_input(loop, index)) == RANK_UNKNOWN &&
           value_is_typed(get_carried_initial(loop, index));
}

/* Returns a copy of the body in which each unranked input has the rank of its initial value, and
 * whose outputs are the next carried values. */
static Graph *copy_with_initial_ranks(Builder *b, const Node *loop)
{
    const Graph *body = loop->bodies[0];
    Arena arena = {.cx = b->cx};
    ValueMap copies = NEW_ARRAY(&arena, Value *, b->model->value_ids);
    Graph *copy = graph_new(b->model);
    for (int i = 0; i < (int)body->inputs.count; i++) {
        const Value *input = graph_get_input(body, i), *outer = get_captured_value(body, (size_t)i);
        int carried = find_carried_index(loop, input);
        const Value *type_source = outer ? outer : input;
        Shape shape = *type_source->shape;
        if (carried >= 0 && has_unknown_rank(loop, carried)) {
            type_source = get_carried_initial(loop, carried);
            shape = shape_from_rank(b->cx, get_rank(type_source));
        }
        copies[input->id] = graph_add_input(copy, (Str){0}, type_source->elem, &shape);
    }
    FOR_NODES (node, body)
        node_copy(copy, node, copies);
    for (int i = 0; i < loop_count_carried(loop); i++) {
        Value *next = get_carried_next(loop, i);
        graph_add_output(copy, (Str){0}, copies[next->id] ? copies[next->id] : next);
    }
    arena_release(&arena);
    return copy;
}

Value *infer_carried_ranks(Builder *b, Node *loop)
{
    int unranked_count = 0;
    for (int i = 0; i < loop_count_carried(loop); i++)
        unranked_count += has_unknown_rank(loop, i);
    if (unranked_count == 0 || get_nesting_depth(loop) > MAX_SPECULATION_DEPTH)
        return NULL;
    Graph *copy = copy_with_initial_ranks(b, loop);
    bool is_preserved = !is_provably_invalid(b, copy);
    for (int i = 0; is_preserved && i < loop_count_carried(loop); i++)
        is_preserved = !has_unknown_rank(loop, i) || get_rank(graph_get_output(copy, (size_t)i)) ==
                                                         get_rank(get_carried_initial(loop, i));
    graph_clear(copy);
    if (!is_preserved || !begin_in_place_rewrite(b, loop))
        return NULL;
    for (int i = 0; i < loop_count_carried(loop); i++) {
        if (!has_unknown_rank(loop, i))
            continue;
        const Value *initial = get_carried_initial(loop, i);
        Shape shape = shape_from_rank(b->cx, get_rank(initial));
        value_refine(b->model, get_carried_input(loop, i), initial->elem, &shape);
    }
    return signal_rewritten(b);
}
