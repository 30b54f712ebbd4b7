/* A speculative rewrite has its own rewriter, which sees the graph as the whole model. */
#include "rewrite/speculate.h"

#include "rewrite/rewriter.h"

NfStatus call_with_isolated_graph(Graph *graph, void (*work)(void *data), void *data)
{
    Model *model = graph->model;
    __typeof__(model->graphs) graphs = model->graphs;
    model->graphs.items = &graph;
    model->graphs.count = model->graphs.capacity = 1;
    NfStatus status = call_protected(model->cx, work, data);
    model->graphs = graphs;
    return status;
}

typedef struct Speculation {
    Model *model;
    RewriteSettings settings;
    const RuleSet *rules;
} Speculation;

static void run_speculation(void *data)
{
    const Speculation *speculation = data;
    Pass rules = {"rules", .rules = speculation->rules};
    const Pass *const passes[] = {&dead_code_pass, &rules, NULL};
    run_phase(rewriter_new(speculation->model, speculation->settings),
              &(Phase){"speculate", ONCE, passes});
}

NfStatus rewrite_speculatively(Builder *b, Graph *graph, const RuleSet *rules)
{
    Speculation speculation = {b->model, b->rewriter->settings, rules};
    speculation.settings.stop_after = -1;
    speculation.settings.check = false;
    NfStatus status = call_with_isolated_graph(graph, run_speculation, &speculation);
    if (status != NF_OK && !is_recoverable_status(status))
        rethrow(b->cx);
    return status;
}

bool is_provably_invalid(Builder *b, Graph *graph)
{
    return rewrite_speculatively(b, graph, b->rewriter->settings.canonicalize_rules) == NF_INVALID;
}
