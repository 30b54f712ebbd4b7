/* Checks the invariants of graph.h, and that each type agrees with inference. */
#include "ops/ops.h"

typedef struct Checker {
    Model *model;
    const Graph **defining_graphs; /* Indexed by value id. */
    int *use_counts;               /* Indexed by value id: the uses visited so far. */
    Values values;
    Arena *arena;
    Node *node; /* The current node. */
} Checker;

static void check_invariant(const Checker *checker, bool holds, const char *message)
{
    if (!holds)
        fail(checker->model->cx, NF_INTERNAL, "invalid graph at %s: %s",
             node_get_label(checker->node), message);
}

static void define_value(Checker *checker, const Graph *graph, Value *value)
{
    check_invariant(checker, !checker->defining_graphs[value->id], "a value is defined twice");
    check_invariant(checker, !is_model_constant(value), "a computed value is a constant");
    checker->defining_graphs[value->id] = graph;
    PUSH(checker->arena, checker->values, value);
}

static void check_operands(Checker *checker, const Graph *graph, const Node *node)
{
    for (int i = 0; i < node->in_count; i++) {
        Value *operand = node->in[i];
        if (!operand)
            continue;
        const Use *use = &node->uses[i];
        check_invariant(checker, use->node == node && use->index == i && *use->link == use,
                        "an operand is missing from its use list");
        bool first_use = checker->use_counts[operand->id]++ == 0;
        if (!is_model_constant(operand))
            check_invariant(checker, checker->defining_graphs[operand->id] == graph,
                            "an operand is not defined in this graph");
        else if (first_use)
            PUSH(checker->arena, checker->values, operand);
        if (operand->constant)
            check_invariant(
                checker,
                operand->elem == constant_get_elem(operand->constant) &&
                    dim_is(shape_get_count(operand->shape), constant_get_count(operand->constant)),
                "the data of a constant does not match its type");
    }
}

/* A body may contain unreachable invalid code, so only top-level nodes must pass inference. */
static void check_types(void *data)
{
    Checker *checker = data;
    Node *node = checker->node;
    if (node->body_count || node->foreign || node->graph->owner)
        return;
    Inference inference = {checker->model->cx, checker->arena,
                           NEW_ARRAY(checker->arena, ResultType, node->out_count)};
    infer_results(&inference, node);
    for (int i = 0; i < node->out_count; i++)
        check_invariant(
            checker,
            !value_contradicts(node->out[i], inference.out[i].elem, &inference.out[i].shape),
            "a result's type is not the inferred one");
}

static void check_node(Checker *checker, const Graph *graph, Node *node)
{
    checker->node = node;
    check_invariant(checker, node->graph == graph, "the node belongs to another graph");
    check_invariant(checker, is_op(node, OP_FOREIGN) == (node->foreign != NULL),
                    "only foreign nodes, and all of them, have a description");
    check_operands(checker, graph, node);
    for (int i = 0; i < node->out_count; i++) {
        check_invariant(checker, node->out[i]->producer == node && node->out[i]->index == i,
                        "the producer or index of a result is wrong");
        define_value(checker, graph, node->out[i]);
    }
    for (int i = 0; i < node->body_count; i++) {
        const Graph *body = node->bodies[i];
        check_invariant(checker, body->owner == node, "the owner of a body is wrong");
        check_invariant(checker,
                        node->capture_count <= MIN((int)body->inputs.count, node->in_count),
                        "a capture lacks its operand or its input");
    }
    if (call_protected(checker->model->cx, check_types, checker) != NF_OK)
        check_invariant(checker, false, get_error_message(checker->model->cx));
}

static void check_graph(Graph *graph, void *data)
{
    Checker *checker = data;
    graph_sort(graph);
    checker->node = graph->sink;
    FOR_EACH (port, graph->inputs) {
        check_invariant(checker,
                        !port->value->producer && port->value->index == port - graph->inputs.items,
                        "the index of an input is wrong");
        define_value(checker, graph, port->value);
    }
    size_t count = 0;
    FOR_NODES (node, graph) {
        check_node(checker, graph, node);
        count++;
    }
    checker->node = graph->sink;
    check_operands(checker, graph, graph->sink);
    check_invariant(checker, count == graph->node_count, "the node count is wrong");
    check_invariant(checker, graph->outputs.count == (size_t)graph->sink->in_count,
                    "the port count differs from the output count");
}

void check_model(Model *model)
{
    Arena scratch = {.cx = model->cx};
    Checker checker = {.model = model,
                       .defining_graphs = NEW_ARRAY(&scratch, const Graph *, model->value_ids),
                       .use_counts = NEW_ARRAY(&scratch, int, model->value_ids),
                       .arena = &scratch};
    visit_graphs(model, check_graph, &checker);
    FOR_EACH (value, checker.values)
        check_invariant(&checker, checker.use_counts[(*value)->id] == (*value)->use_count,
                        "a value is used outside the graph");
    arena_release(&scratch);
}
