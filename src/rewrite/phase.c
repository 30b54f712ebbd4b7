#include "rewrite/rewriter.h"

Rewriter *rewriter_new(Model *model, RewriteSettings settings)
{
    Rewriter *rewriter = NEW(model->arena, Rewriter);
    rewriter->builder = builder_new(model->graphs.items[0]);
    rewriter->builder.rewriter = rewriter;
    rewriter->settings = settings;
    rewriter->scratch.cx = model->cx;
    rewriter->sorted_at = -1;
    return rewriter;
}

void rewriter_add_listener(Rewriter *rewriter, Listener *listener, void *data)
{
    PUSH(rewriter->builder.model->arena, rewriter->subscribers, (Subscriber){listener, data});
}

void rewriter_set_target(Rewriter *rewriter, const Target *target)
{
    rewriter->settings.target = target;
}

void emit_event(const Rewriter *rewriter, Event event)
{
    FOR_EACH (subscriber, rewriter->subscribers)
        subscriber->listener(subscriber->data, &event);
}

static void sort_graph(Graph *graph, void *data)
{
    (void)data;
    graph_sort(graph);
}

static void sort_graphs(Rewriter *rewriter)
{
    if (rewriter->sorted_at != rewriter->change_count)
        visit_graphs(rewriter->builder.model, sort_graph, NULL);
    rewriter->sorted_at = rewriter->change_count;
}

/* Erasing a node never affects later nodes, so the traversal runs backwards. */
static void erase_dead_nodes(Graph *graph, void *data)
{
    for (Node *node = graph->last, *successor = NULL; node;
         node = successor ? successor->prev : graph->last) {
        if (node_is_dead(node))
            erase_if_dead(data, node);
        else
            successor = node;
    }
}

static void remove_dead_code(Builder *b, Graph *graph)
{
    FOR_NODES_REVERSED (node, graph)
        if (node_is_dead(node) && begin_in_place_rewrite(b, node))
            return;
}

const Pass dead_code_pass = {"dce", "Remove the nodes that no output depends on",
                             .run = remove_dead_code, .kind = RULE_LOWER};

typedef struct Step {
    Rewriter *rewriter;
    const Pass *pass;
    RuleIndex *index;
    int change_count; /* The number of runs that changed the model. */
} Step;

static void run_function_pass(Graph *graph, void *data)
{
    const Step *step = data;
    Builder *b = &step->rewriter->builder;
    b->graph = graph;
    b->before = NULL;
    b->built.count = 0;
    step->rewriter->transaction =
        (RewriteTransaction){.name = step->pass->name, .kind = step->pass->kind};
    if (graph->owner)
        graph_sort(graph);
    step->pass->run(b, graph);
}

static void check_model_callback(void *model)
{
    check_model(model);
}

static bool run_step(Step *step)
{
    Rewriter *rewriter = step->rewriter;
    Model *model = rewriter->builder.model;
    const Pass *pass = rewriter->pass = step->pass;
    int64_t before = rewriter->change_count;
    check_cancellation(model->cx);
    emit_event(rewriter, (Event){EVENT_PASS_BEGIN, pass->name});
    sort_graphs(rewriter);
    if (step->index) {
        rewriter->has_worklist = true;
        for (size_t i = 0; i < model->graphs.count; i++)
            apply_rules(rewriter, step->index, model->graphs.items[i]);
        rewriter->has_worklist = false;
    } else if (pass->kind != RULE_OPTIMIZE || can_optimize(rewriter)) {
        visit_graphs(model, run_function_pass, step);
    }
    if (rewriter->may_have_dead_nodes) {
        sort_graphs(rewriter);
        visit_graphs(model, erase_dead_nodes, rewriter);
        rewriter->may_have_dead_nodes = false;
    }
    arena_release(&rewriter->scratch);

    bool changed = rewriter->change_count != before;
    if (changed && rewriter->settings.check &&
        call_protected(model->cx, check_model_callback, model) != NF_OK)
        rethrow_with_context(model->cx, "after the pass %s", pass->name);
    emit_event(rewriter, (Event){EVENT_PASS_END, pass->name, .changed = changed});
    return changed;
}

static void run_steps(Rewriter *rewriter, Strategy strategy, Step *steps, size_t count)
{
    size_t index = 0, unchanged_count = 0;
    while (strategy == SATURATE ? unchanged_count < count : index < count) {
        Step *step = &steps[index % count];
        bool is_budget_spent =
            step->pass->search_budget && step->change_count == step->pass->search_budget;
        bool changed = !is_budget_spent && run_step(step);
        step->change_count += changed;
        unchanged_count = changed ? 0 : unchanged_count + 1;
        index = changed && strategy == RESTART ? 0 : index + 1;
        rewriter->search_run_count += changed && step->pass->search_budget;
        charge_pass_run(rewriter);
        if (changed)
            detect_cycle(rewriter);
    }
}

bool run_phase(Rewriter *rewriter, const Phase *phase)
{
    Arena arena = {.cx = rewriter->builder.cx};
    const RuleSwitches *switches = rewriter->settings.switches;
    ARRAY(Step) steps = {0};
    for (const Pass *const *pass = phase->passes; pass && *pass; pass++) {
        bool is_enabled = is_pass_enabled(switches, *pass);
        if (!is_enabled && (*pass)->is_required)
            fail(arena.cx, NF_USAGE, "the pass %s cannot be disabled: the output format needs it",
                 (*pass)->name);
        if (!is_enabled)
            continue;
        RuleIndex *index = (*pass)->rules ? rule_index_new(&arena, switches, (*pass)->rules) : NULL;
        PUSH(&arena, steps, (Step){rewriter, *pass, index});
    }

    /* The graph may have been edited since the last phase. */
    rewriter->sorted_at = -1;
    rewriter->is_probing = phase->strategy == PROBE;
    int64_t before = rewriter->change_count;
    reset_cycle_detector(rewriter);
    emit_event(rewriter, (Event){EVENT_PHASE_BEGIN, phase->name});
    run_steps(rewriter, phase->strategy, steps.items, steps.count);
    sort_graphs(rewriter);
    bool changed = rewriter->change_count != before;
    emit_event(rewriter, (Event){EVENT_PHASE_END, phase->name, .changed = changed});
    arena_release(&arena);
    return changed;
}
