/* Clusters, streams and the order for memory, on random graphs against brute force. */
#include <math.h>

#include "../weights/expect.h"
#include "backend/clusters.h"
#include "backend/streams.h"

enum { MAX_VERTICES = 40, MAX_NODES = 9 };

typedef struct TestState {
    Arena arena;
    uint64_t seed;
    Engine engines[3];
} TestState;

static int draw_below(TestState *test, int bound)
{
    return (int)random_below(&test->seed, bound);
}

static ColouredGraph generate_coloured_graph(TestState *test, int count, int reach)
{
    ColouredGraph graph = {0};
    int colours = 2 + draw_below(test, 2);
    for (int to = 0; to < count; to++) {
        PUSH(&test->arena, graph.colours, &test->engines[draw_below(test, colours)]);
        for (int edges = to ? draw_below(test, 4) : 0; edges--;)
            PUSH(&test->arena, graph.edges, (Edge){to - 1 - draw_below(test, MIN(to, reach)), to});
    }
    return graph;
}

#define BIT(index) ((uint64_t)1 << (index))

/* Returns the union of `before[i]` over all i in `members`. */
static uint64_t get_ancestor_set(const uint64_t *before, uint64_t members)
{
    uint64_t all = 0;
    for (int i = 0; i < MAX_VERTICES; i++)
        all |= members & BIT(i) ? before[i] : 0;
    return all;
}

static void check_streams(TestState *test, Placement *placement, const uint64_t *needs)
{
    assign_streams(&test->arena, placement);
    uint64_t ended[MAX_VERTICES] = {0}, last_on[3 * 3] = {0};
    for (size_t i = 0; i < placement->partitions.count; i++) {
        const Partition *partition = &placement->partitions.items[i];
        EXPECT(placement->streams.items[partition->stream] == partition->engine);
        uint64_t waits = 0, previous = last_on[partition->stream];
        FOR_EACH (wait, partition->waits) {
            EXPECT(placement->partitions.items[*wait].signals);
            waits |= BIT(*wait);
        }
        uint64_t implied = previous | get_ancestor_set(ended, waits | previous);
        ended[i] = waits | implied;
        EXPECT((needs[i] & ~ended[i]) == 0); /* No event is missing, */
        EXPECT((waits & implied) == 0);      /* and none is redundant. */
        last_on[partition->stream] = BIT(i);
    }
}

static void check_clusters(TestState *test)
{
    int vertices = 1 + draw_below(test, MAX_VERTICES), cluster_ids[MAX_VERTICES];
    ColouredGraph graph = generate_coloured_graph(test, vertices, 1 + draw_below(test, 12));
    int count = find_clusters(&test->arena, &graph, cluster_ids);
    Partition partitions[MAX_VERTICES] = {0};
    for (int i = 0; i < vertices; i++) {
        Engine **engine = &partitions[cluster_ids[i]].engine;
        EXPECT(!*engine || *engine == graph.colours.items[i]);
        *engine = (Engine *)graph.colours.items[i];
    }
    uint64_t needs[MAX_VERTICES] = {0}, ancestors[MAX_VERTICES] = {0};
    FOR_EACH (edge, graph.edges) {
        int from = cluster_ids[edge->from], to = cluster_ids[edge->to];
        EXPECT(from <= to);
        needs[to] |= from < to ? BIT(from) : 0;
    }
    for (int to = 0; to < count; to++) {
        uint64_t indirect = get_ancestor_set(ancestors, needs[to]);
        ancestors[to] = needs[to] | indirect;
        for (int from = to; from--;) {
            if (!(needs[to] & BIT(from)))
                continue;
            EXPECT(partitions[from].engine != partitions[to].engine || indirect & BIT(from));
            PUSH(&test->arena, partitions[to].dependencies, from);
        }
    }
    for (size_t i = 0; i < COUNT_OF(test->engines); i++)
        test->engines[i].table.streams = 1 + draw_below(test, 3);
    check_streams(test, &(Placement){{partitions, (size_t)count}}, needs);
}

static void check_large_graph(TestState *test)
{
    enum { VERTICES = 100000 };
    ColouredGraph graph = generate_coloured_graph(test, VERTICES, 1000);
    int *cluster_ids = NEW_ARRAY(&test->arena, int, VERTICES);
    EXPECT(find_clusters(&test->arena, &graph, cluster_ids) < VERTICES);
    FOR_EACH (edge, graph.edges)
        EXPECT(cluster_ids[edge->from] <= cluster_ids[edge->to]);
}

static Graph *generate_network(TestState *test, int count)
{
    Model *model = model_new(&test->arena);
    Graph *graph = graph_new(model);
    PUSH(model->arena, model->graphs, graph);
    Builder b = builder_new(graph);
    Values values = {0};
    for (int inputs = 1 + draw_below(test, 2); inputs--;)
        PUSH(b.model->arena, values,
             graph_add_input(graph, STR(""), ELEM_U8, &(Shape){1, {dim_from_int(9)}}));
    while (count--) {
        Value *operands[3];
        for (size_t i = 0; i < COUNT_OF(operands); i++)
            operands[i] = values.items[draw_below(test, (int)values.count)];
        Foreign foreign = {STR("test.Op"),
                           .effect = draw_below(test, 6) ? EFFECT_NONE : EFFECT_STATE};
        Node *node =
            build_foreign(&b, foreign, operands, 1 + draw_below(test, 3), 1 + !draw_below(test, 5));
        for (int i = 0; i < node->out_count; i++) {
            value_set_type(model, node->out[i], ELEM_U8,
                           &(Shape){1, {dim_from_int(1 + draw_below(test, 99))}});
            PUSH(b.model->arena, values, node->out[i]);
        }
    }
    FOR_NODES (node, graph)
        if (node_is_dead(node))
            graph_add_output(graph, STR(""), node->out[0]);
    return graph;
}

/* Stateful nodes must run in creation order, which is the order of their ids. */
static bool may_run(const Schedule *schedule, size_t done, const Node *node)
{
    for (size_t at = done; at < schedule->nodes.count; at++) {
        const Node *later = schedule->nodes.items[at];
        if (node_changes_state(node) && node_changes_state(later) && later->id < node->id)
            return false;
        for (int i = 0; i < node->in_count; i++)
            if (node->in[i]->producer == later)
                return false;
    }
    return true;
}

static double find_optimal_peak(LivenessScratch *liveness, Schedule *schedule, size_t done)
{
    Node **nodes = schedule->nodes.items;
    double best = done == schedule->nodes.count ? measure_peak_bytes(liveness, schedule) : INFINITY;
    for (size_t at = done; at < schedule->nodes.count; at++) {
        Node *node = nodes[at];
        if (!may_run(schedule, done, node))
            continue;
        nodes[at] = nodes[done];
        nodes[done] = node;
        best = fmin(best, find_optimal_peak(liveness, schedule, done + 1));
        nodes[done] = nodes[at];
        nodes[at] = node;
    }
    return best;
}

/* Returns whether the peak fell. */
static bool check_order(TestState *test, int count)
{
    Graph *graph = generate_network(test, count);
    LivenessScratch liveness = liveness_scratch_new(&test->arena, graph->model);
    Schedule schedule = get_graph_schedule(&test->arena, graph);
    double before = measure_peak_bytes(&liveness, &schedule);
    Rewriter *driver = rewriter_new(
        graph->model, (RewriteSettings){&(Target){.name = "any"},
                                        &(RuleSwitches){.is_exclusive = false}, -1, true});
    run_phase(driver, &(Phase){"order", ONCE, (const Pass *[]){&order_for_memory_pass, NULL}});

    schedule = get_graph_schedule(&test->arena, graph);
    double after = measure_peak_bytes(&liveness, &schedule);
    EXPECT(after <= before);
    for (size_t at = 0; at < schedule.nodes.count; at++)
        EXPECT(may_run(&schedule, at, schedule.nodes.items[at]));
    EXPECT(count > MAX_NODES || after == find_optimal_peak(&liveness, &schedule, 0));
    return after < before;
}

static void check_all(void *cx)
{
    TestState test = {
        {.cx = cx}, 1, {{.table.name = "a"}, {.table.name = "b"}, {.table.name = "c"}}};
    int improved = 0;
    for (int round = 0; round < 5000; round++) {
        check_clusters(&test);
        if (round % 5 == 0)
            improved += check_order(&test, 1 + draw_below(&test, MAX_NODES));
        arena_release(&test.arena);
    }
    EXPECT(improved > 200);
    EXPECT(check_order(&test, 60));
    EXPECT(check_order(&test, 1000));
    check_large_graph(&test);
}

int main(void)
{
    return run_tests(check_all);
}
