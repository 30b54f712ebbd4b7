#include "pipeline/evaluation.h"

#include <stdio.h>

#include "pipeline/canonicalize.h"

enum { MESSAGE_BYTES = 512 };

static void find_foreign(Graph *graph, void *found)
{
    FOR_NODES (node, graph)
        *(bool *)found |= node->foreign != NULL;
}

/* A variable is a foreign node without operands, which a stateful node reads and updates. */
static void find_state(Graph *graph, void *found)
{
    FOR_NODES (node, graph) {
        if (!node->foreign || node->foreign->effect != EFFECT_STATE || !node->out_count ||
            !node->out[0]->uses)
            continue;
        for (int i = 0; i < node->in_count; i++) {
            const Node *producer = node->in[i] ? node->in[i]->producer : NULL;
            *(bool *)found |= producer && producer->foreign && producer->in_count == 0;
        }
    }
}

static LoadedModel load_canonical(Session *session, ModelLocation location, Options options)
{
    Session *quiet = NEW(&session->arena, Session);
    *quiet = (Session){
        session->cx, {.cx = session->cx}, arena_copy(&session->arena, &options, 1, sizeof options)};
    LoadedModel loaded = load_model(quiet, location);
    visit_graphs(loaded.model, find_state, &loaded.has_state);
    run_stages_with_label(compilation_new(quiet, loaded.model, NULL), canonicalize_model,
                          loaded.label);
    return loaded;
}

LoadedModel load_for_evaluation(Session *session, ModelLocation location, Options options)
{
    options.stop_after = (OptionalNumber){true, 0};
    LoadedModel loaded = load_canonical(session, location, options);
    bool has_foreign = false;
    visit_graphs(loaded.model, find_foreign, &has_foreign);

    /* Some operators can be imported only after an operand is folded to a constant. */
    options.stop_after.is_set = false;
    return has_foreign ? load_canonical(session, location, options) : loaded;
}

/* The evaluation of one foreign node as a separate model with constant operands. */
typedef struct SingleNodeRun {
    const Node *node;
    const Tensor *in;
    Tensor *out;
    uint64_t seed;
    Session session;
} SingleNodeRun;

static Model *build_single_node_model(SingleNodeRun *run)
{
    const Node *node = run->node;
    Arena *arena = &run->session.arena;
    Model *model = model_new(arena);
    model->dialect = node->graph->model->dialect;
    model->opset = node->graph->model->opset;
    model->annotations = node->graph->model->annotations;
    Graph *graph = graph_new(model);
    PUSH(arena, model->graphs, graph);

    Value **operands = NEW_ARRAY(arena, Value *, node->in_count);
    for (int i = 0; i < node->in_count; i++) {
        const Tensor *in = &run->in[i];
        if (!node->in[i])
            continue;
        Shape shape = shape_from_ints(model->cx, in->shape, in->rank);
        operands[i] = value_from_constant(
            model, constant_borrow(arena, in->elem, tensor_get_count(in), in->data), &shape);
        operands[i]->annotations = node->in[i]->annotations;
    }
    Node *copy =
        node_new(graph, NULL, node->op, node->attrs, operands, node->in_count, node->out_count);
    copy->foreign = node->foreign;
    copy->annotations = node->annotations;
    for (int i = 0; i < node->out_count; i++) {
        /* A node without operands is a state variable. With two users, one would miss the other's
         * update. */
        const Value *old = node->out[i];
        bool is_state = !node->in_count && old->use_count == 1 && shape_is_static(old->shape);
        value_set_type(model, copy->out[i], old->elem, is_state ? old->shape : NULL);
        copy->out[i]->annotations = node->out[i]->annotations;
        copy->out[i]->is_omitted = node->out[i]->is_omitted;
        if (node->out[i]->uses)
            graph_add_output(graph, STR(""), copy->out[i]);
    }
    return model;
}

static void evaluate_single_node(void *data)
{
    SingleNodeRun *run = data;
    Model *model = build_single_node_model(run);
    const Graph *graph = model->graphs.items[0];
    if (!graph->outputs.count)
        fail(model->cx, NF_UNSUPPORTED, "the node has no used result, only a side effect");
    Compilation *compilation = compilation_new(&run->session, model, NULL);
    compilation->target.only_evaluates = true;
    canonicalize_model(compilation);
    Tensor *results = NEW_ARRAY(model->arena, Tensor, graph->outputs.count);
    evaluate_graph(graph, NULL, results, &(EvalOptions){.seed = run->seed});
    for (int i = 0; i < run->node->out_count; i++) {
        run->out[i] = run->node->out[i]->uses ? *results++ : (Tensor){0};
        heap_adopt(run->node->graph->model->cx, run->out[i].data);
    }
}

static bool evaluate_foreign(const Node *node, const Tensor *in, Tensor *out, uint64_t seed)
{
    static const Options unoptimized = {.stop_after = {true, 0}};
    Context *outer = node->graph->model->cx, *cx = context_new();
    if (!cx)
        fail(outer, NF_NO_MEMORY, "out of memory");
    NfStatus status =
        call_protected(cx, evaluate_single_node,
                       &(SingleNodeRun){node, in, out, seed, {cx, {.cx = cx}, &unoptimized}});
    char message[MESSAGE_BYTES];
    snprintf(message, sizeof message, "%s", get_error_message(cx));
    context_free(cx);
    if (status != NF_OK && status != NF_UNSUPPORTED)
        fail(outer, status, "%s", message);
    return status == NF_OK;
}

EvalOptions get_evaluation_options(const Options *options)
{
    return (EvalOptions){.seed = (uint64_t)options->seed.value, .foreign = evaluate_foreign};
}
