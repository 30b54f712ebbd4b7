/* Chooses the layout of every layout node so that the remaining conversions have the minimum cost.
 *
 * The search is alpha-expansion. A move propagates a layout that occurs in some value class from
 * node to node; then a minimum cut decides which of those nodes adopt it. With two layouts the cost
 * is submodular, so a state that no move improves is a global optimum. */
#include "passes/layout/min_cut.h"
#include "passes/layout/region.h"
#include "passes/layout/reshaping.h"
#include "passes/passes.h"

/* Bounds on the search that keep its time linear, however many layouts there are. */
enum { MAX_RUNS = 6, MAX_ROUNDS = 8, MAX_VISITS_PER_ROUND = 48 };

/* No further round starts once the nodes of a large graph average VISITS_PER_NODE visits. */
enum { BASE_VISIT_BUDGET = 100000, VISITS_PER_NODE = 16 };

/* A shape node, a slice of it, and a concat. */
enum { COMPUTED_SHAPE_COST = 3 * OPERATOR_COST };

typedef struct Request {
    Endpoint *endpoint;
    TensorLayout layout;
} Request;

typedef struct Requests {
    ARRAY(Request) queue;
    size_t head;
} Requests;

/* The consumers of one layout of a value class, as vertices of the flow network. */
typedef struct ConsumerGroup {
    bool is_unconditional;
    int vertex[STATE_COUNT]; /* For the consumers of the layout in each state; 0 until needed. */
} ConsumerGroup;

typedef struct Solver {
    Region region;
    int round, move;
    int64_t visit_budget;
    ValueClasses seeds;
    LayoutNodes moved;
    /* The current move. A request is partial if its endpoint does not determine every axis. */
    LayoutNodes lnodes;
    ValueClasses classes;
    Requests exact, partial;
    FlowNetwork network;
    ARRAY(ConsumerGroup) consumers;
} Solver;

/* Propagating a layout */

static bool has_reached_visit_limit(const Solver *solver, const VisitCounter *visits)
{
    return visits->round == solver->round && visits->count >= MAX_VISITS_PER_ROUND;
}

/* Returns whether this is the current move's first visit. */
static bool record_visit(const Solver *solver, VisitCounter *visits)
{
    if (visits->last_move == solver->move)
        return false;
    int earlier = visits->round == solver->round ? visits->count : 0;
    *visits = (VisitCounter){solver->move, solver->round, earlier + 1};
    return true;
}

static void visit_value_class(Solver *solver, ValueClass *vclass, const TensorLayout *layout)
{
    if (!record_visit(solver, &vclass->visits))
        return;
    Arena *arena = solver->region.arena;
    PUSH(arena, solver->classes, vclass);
    FOR_EACH (item, vclass->endpoints) {
        Endpoint *endpoint = *item;
        if (layout_is_equal(&endpoint->layout[BEST], layout)) {
            endpoint->tried_in_round = solver->round;
        } else if (endpoint->lnode) {
            bool is_exact =
                axes_count(get_non_unit_axes(layout->shape)) >= endpoint->lnode->max_non_unit_rank;
            Requests *requests = is_exact ? &solver->exact : &solver->partial;
            PUSH(arena, requests->queue, (Request){endpoint, *layout});
        }
    }
}

static bool has_layout_changed(const Endpoint *endpoint, LayoutState from, LayoutState to)
{
    return !layout_is_equal(&endpoint->layout[from], &endpoint->layout[to]);
}

/* Builds the node's value classes, which set its layouts. Returns whether all are below the visit
 * limit. */
static bool visit_layout_node(Solver *solver, LayoutNode *lnode)
{
    bool is_new = !lnode->visits.last_move;
    if (has_reached_visit_limit(solver, &lnode->visits) || !record_visit(solver, &lnode->visits))
        return false;
    solver->visit_budget--;
    bool available = true;
    FOR_ENDPOINTS (endpoint, lnode) {
        const ValueClass *vclass = endpoint_get_class(&solver->region, endpoint);
        available &= !vclass || !has_reached_visit_limit(solver, &vclass->visits);
    }
    if (is_new) {
        evaluate_layout_node(&solver->region, lnode, ORIGINAL);
        copy_state(lnode, BEST, ORIGINAL);
        copy_state(lnode, CANDIDATE, ORIGINAL);
    }
    return available;
}

static void process_request(Solver *solver, Request request)
{
    Region *region = &solver->region;
    LayoutNode *lnode = request.endpoint->lnode;
    if (!visit_layout_node(solver, lnode))
        return;
    if (!propose_layouts(region, request.endpoint, &request.layout) ||
        !has_layout_changed(request.endpoint, BEST, CANDIDATE) ||
        !evaluate_layout_node(region, lnode, CANDIDATE)) {
        copy_state(lnode, CANDIDATE, BEST);
        return;
    }
    lnode->vertex = network_add_vertex(&solver->network);
    PUSH(region->arena, solver->lnodes, lnode);
    FOR_ENDPOINTS (endpoint, lnode)
        if (endpoint->vclass && has_layout_changed(endpoint, BEST, CANDIDATE))
            visit_value_class(solver, endpoint->vclass, &endpoint->layout[CANDIDATE]);
}

static void start_move(Solver *solver)
{
    solver->move++;
    solver->lnodes.count = solver->classes.count = 0;
}

static void propagate_layout(Solver *solver, ValueClass *seed, TensorLayout layout)
{
    Requests *exact = &solver->exact, *partial = &solver->partial;
    exact->queue.count = exact->head = partial->queue.count = partial->head = 0;
    network_reset(&solver->network);
    visit_value_class(solver, seed, &layout);
    for (;;) {
        Requests *next = exact->head < exact->queue.count ? exact : partial;
        if (next->head == next->queue.count)
            return;
        process_request(solver, next->queue.items[next->head++]);
    }
}

/* The cut: nodes on the source side adopt the candidate state; the others are unchanged. */

static ConsumerGroup *get_consumer_group(Solver *solver, const TensorLayout *layout,
                                         LayoutChange change)
{
    size_t index = intern_layout(&solver->region, layout, change);
    if (index == solver->consumers.count)
        PUSH(solver->region.arena, solver->consumers, (ConsumerGroup){0});
    return &solver->consumers.items[index];
}

/* Returns the producer's vertex if it has `layout` only in `state`; otherwise `default_vertex`. */
static int get_producer_vertex(const Endpoint *producer, LayoutState state,
                               const TensorLayout *layout, LayoutChange change, int default_vertex)
{
    return layouts_match(&producer->layout[state], layout, change) ? producer->lnode->vertex
                                                                   : default_vertex;
}

/* Adds `cost` to any cut in which `consumer` ends in `state` and `producer` does not. */
static void add_conversion_edge(FlowNetwork *network, LayoutState state, int producer, int consumer,
                                Cost cost)
{
    if (state == BEST)
        network_add_edge(network, producer, consumer, cost);
    else
        network_add_edge(network, consumer, producer, cost);
}

/* Adds the cost of the layout that a consumer has in `state`, unless the producer has it too. If
 * that requires the two to end in different states, which a cut cannot express, the cost is
 * unconditional. */
static void add_consumer_edges(Solver *solver, const ValueClass *vclass, LayoutChange change,
                               const TensorLayout *layout, LayoutState state, int vertex)
{
    FlowNetwork *network = &solver->network;
    const Endpoint *producer = vclass->endpoints.items[0];
    if (layouts_match(&producer->layout[BEST], layout, change) &&
        layouts_match(&producer->layout[CANDIDATE], layout, change))
        return;
    Cost cost = vclass->change_cost[change];
    int source =
        get_producer_vertex(producer, state, layout, change, state == BEST ? SOURCE : SINK);
    /* Several consumers share one conversion, through a vertex that represents any of them. */
    if (vclass->endpoints.count > 2) {
        int *group_vertex = &get_consumer_group(solver, layout, change)->vertex[state];
        if (!*group_vertex) {
            *group_vertex = network_add_vertex(network);
            add_conversion_edge(network, state, source, *group_vertex, cost);
        }
        source = *group_vertex;
    }
    add_conversion_edge(network, state, source, vertex, cost);
}

static void add_class_edges(Solver *solver, const ValueClass *vclass, LayoutChange change)
{
    solver->region.layouts.count = solver->consumers.count = 0;
    for (size_t i = 1; i < vclass->endpoints.count; i++) {
        const TensorLayout *layouts = vclass->endpoints.items[i]->layout;
        if (!layouts_match(&layouts[BEST], &layouts[CANDIDATE], change))
            continue;
        ConsumerGroup *consumers = get_consumer_group(solver, &layouts[BEST], change);
        if (consumers->is_unconditional)
            continue;
        consumers->is_unconditional = true;
        add_consumer_edges(solver, vclass, change, &layouts[BEST], BEST, SINK);
        add_consumer_edges(solver, vclass, change, &layouts[BEST], CANDIDATE, SOURCE);
    }
    for (size_t i = 1; i < vclass->endpoints.count; i++) {
        const Endpoint *endpoint = vclass->endpoints.items[i];
        for (LayoutState state = BEST; state <= CANDIDATE; state++)
            if (!get_consumer_group(solver, &endpoint->layout[state], change)->is_unconditional)
                add_consumer_edges(solver, vclass, change, &endpoint->layout[state], state,
                                   endpoint->lnode->vertex);
    }
}

/* Computes the minimum cut, and reverts the candidate state of the nodes on the sink side. */
static void solve_move(Solver *solver)
{
    FlowNetwork *network = &solver->network;
    FOR_EACH (item, solver->lnodes) {
        const LayoutNode *lnode = *item;
        Cost extra = lnode->arrangement[CANDIDATE].cost - lnode->arrangement[BEST].cost;
        network_add_edge(network, lnode->vertex, SINK, extra);
        network_add_edge(network, SOURCE, lnode->vertex, -extra);
    }
    FOR_EACH (vclass, solver->classes)
        for (LayoutChange change = 0; change < CHANGE_COUNT; change++)
            if ((*vclass)->change_cost[change])
                add_class_edges(solver, *vclass, change);
    network_find_min_cut(network);
    FOR_EACH (lnode, solver->lnodes)
        if (!is_on_source_side(network, (*lnode)->vertex))
            copy_state(*lnode, CANDIDATE, BEST);
}

/* The search */

static Cost get_move_cost(Solver *solver, LayoutState state)
{
    Cost cost = 0;
    FOR_EACH (lnode, solver->lnodes)
        cost += (*lnode)->arrangement[state].cost;
    FOR_EACH (vclass, solver->classes)
        cost += get_class_cost(&solver->region, *vclass, state);
    return cost;
}

static void add_seed(Solver *solver, ValueClass *vclass)
{
    if (vclass && !vclass->is_seed) {
        vclass->is_seed = true;
        PUSH(solver->region.arena, solver->seeds, vclass);
    }
}

static void accept_candidate(Solver *solver, LayoutNode *lnode)
{
    copy_state(lnode, BEST, CANDIDATE);
    if (!lnode->has_moved)
        PUSH(solver->region.arena, solver->moved, lnode);
    lnode->has_moved = true;
    FOR_ENDPOINTS (endpoint, lnode)
        add_seed(solver, endpoint->vclass);
}

/* Returns whether propagating `layout` from `seed` lowered the cost. */
static bool try_move(Solver *solver, ValueClass *seed, TensorLayout layout)
{
    if (has_reached_visit_limit(solver, &seed->visits))
        return false;
    start_move(solver);
    propagate_layout(solver, seed, layout);
    if (!solver->lnodes.count)
        return false;
    solve_move(solver);
    bool improved = get_move_cost(solver, CANDIDATE) < get_move_cost(solver, BEST);
    FOR_EACH (item, solver->lnodes) {
        LayoutNode *lnode = *item;
        if (improved && is_on_source_side(&solver->network, lnode->vertex))
            accept_candidate(solver, lnode);
        else
            copy_state(lnode, CANDIDATE, BEST);
    }
    return improved;
}

static bool try_class_layouts(Solver *solver, ValueClass *vclass)
{
    bool improved = false;
    if (get_class_cost(&solver->region, vclass, BEST))
        FOR_EACH (endpoint, vclass->endpoints)
            if ((*endpoint)->tried_in_round != solver->round)
                improved |= try_move(solver, vclass, (*endpoint)->layout[BEST]);
    return improved;
}

/* A target may support a bias only on a rank-2 matmul, a layout that may not occur in the graph
 * yet. */
static void try_matrix_layout(Solver *solver, const Node *matmul)
{
    Region *region = &solver->region;
    Value *result = matmul->out[0], *bias = find_unfused_bias(matmul);
    if (!bias || get_rank(result) <= 2 || get_rank(matmul->in[1]) != 2)
        return;
    Node fused = *matmul;
    fused.in = (Value *[]){matmul->in[0], matmul->in[1], bias};
    if (target_supports_node(region->b, &fused))
        return;
    int last = get_rank(result) - 1;
    Shape matrix = {
        2, {shape_multiply_dims(result->shape, axes_from_range(0, last)), get_dim(result, last)}};
    if (!shape_is_global(&matrix))
        return;
    ValueClass *vclass = get_value_class(region, result);
    if (vclass->endpoints.items[0]->lnode && !vclass->endpoints.items[0]->lnode->visits.last_move)
        try_move(solver, vclass, make_layout(region, &matrix, (Perm){0}));
}

static void search_layouts(Solver *solver, const Graph *graph)
{
    Region *region = &solver->region;
    solver->round = 1;
    solver->visit_budget = BASE_VISIT_BUDGET + VISITS_PER_NODE * (int64_t)graph->node_count;
    FOR_NODES (node, graph) {
        if (region->problem == MOVE_RESHAPES && is_op(node, OP_MATMUL))
            try_matrix_layout(solver, node);
        if (!is_layout_conversion(region, node))
            continue;
        const Node *producer = node->in[0]->producer;
        if (!producer || !is_layout_conversion(region, producer))
            add_seed(solver, get_value_class(region, node->in[0]));
    }
    for (bool improved = true;
         improved && solver->round < MAX_ROUNDS && solver->visit_budget > 0;) {
        solver->round++;
        improved = false;
        for (size_t i = 0; i < solver->seeds.count; i++)
            improved |= try_class_layouts(solver, solver->seeds.items[i]);
    }
}

/* Applying the result */

/* Sets the current move to the connected component of changed nodes that contains `first`. */
static void collect_connected_changes(Solver *solver, LayoutNode *first)
{
    Arena *arena = solver->region.arena;
    start_move(solver);
    first->has_moved = false;
    PUSH(arena, solver->lnodes, first);
    for (size_t i = 0; i < solver->lnodes.count; i++) {
        FOR_ENDPOINTS (endpoint, solver->lnodes.items[i]) {
            if (!endpoint->vclass || !record_visit(solver, &endpoint->vclass->visits))
                continue;
            PUSH(arena, solver->classes, endpoint->vclass);
            FOR_EACH (other, endpoint->vclass->endpoints) {
                LayoutNode *lnode = (*other)->lnode;
                if (lnode && lnode->has_moved) {
                    lnode->has_moved = false;
                    PUSH(arena, solver->lnodes, lnode);
                }
            }
        }
    }
}

/* Equal shapes are computed once, so this cost belongs to no single value class. */
static Cost get_computed_shape_cost(Solver *solver, LayoutState state)
{
    Region *region = &solver->region;
    region->layouts.count = 0;
    FOR_EACH (vclass, solver->classes) {
        const Shape *produced = (*vclass)->endpoints.items[0]->layout[state].shape;
        FOR_EACH (endpoint, (*vclass)->endpoints) {
            const Shape *consumed = (*endpoint)->layout[state].shape;
            if (region->problem == MOVE_RESHAPES && reshape_is_computed(produced, consumed))
                intern_layout(region, &(TensorLayout){consumed}, CHANGE_OF_LAYOUT);
        }
    }
    return (Cost)region->layouts.count * COMPUTED_SHAPE_COST;
}

static void solve_layout_problem(Builder *b, const Graph *graph, LayoutProblem problem)
{
    Arena *arena = get_scratch(b);
    Solver solver = {{b, arena, problem, {arena}, {arena}}, .network = {arena}};
    search_layouts(&solver, graph);
    LayoutNodes lnodes = {0};
    ValueClasses classes = {0};
    FOR_EACH (lnode, solver.moved) {
        if (!(*lnode)->has_moved)
            continue;
        collect_connected_changes(&solver, *lnode);
        Cost before = get_move_cost(&solver, ORIGINAL) + get_computed_shape_cost(&solver, ORIGINAL);
        Cost after = get_move_cost(&solver, BEST) + get_computed_shape_cost(&solver, BEST);
        if (after >= before || !begin_in_place_rewrite(b, (*lnode)->node))
            continue;
        FOR_EACH (changed, solver.lnodes)
            PUSH(arena, lnodes, *changed);
        FOR_EACH (changed, solver.classes)
            PUSH(arena, classes, *changed);
    }
    edit_region(&solver.region, &lnodes, &classes);
}

static void move_transposes(Builder *b, Graph *graph)
{
    solve_layout_problem(b, graph, MOVE_TRANSPOSES);
}

static void move_reshapes(Builder *b, Graph *graph)
{
    solve_layout_problem(b, graph, MOVE_RESHAPES);
}

const Pass solve_layout_pass = {
    "solve-layout", "Choose every node's order of axes so that transposes move the least data",
    .run = move_transposes, .search_budget = MAX_RUNS};

const Pass move_reshapes_pass = {
    "move-reshapes", "Choose every node's grouping of axes so that the fewest operators are left",
    .run = move_reshapes, .search_budget = MAX_RUNS};
