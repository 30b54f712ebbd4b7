/* Finds the operator order with the lowest peak memory.
 *
 * The live values depend only on the set of executed nodes. A depth-first search over these sets,
 * which memoizes dead ends, decides whether an order fits a limit; bisection of the limit gives the
 * optimum. Backtracking starts where the limit is reached, so long graphs are cheap. The problem is
 * NP-hard: when the work budget is exhausted, the best order so far is used. */
#include <math.h>

#include "backend/memory.h"

enum { BASE_BUDGET = 400000, BUDGET_PER_NODE = 16, MAX_MEMO_BITS = 14 };

typedef struct Task Task;

struct Task {
    Node *node;
    ARRAY(Task *) successors; /* One entry per dependency edge. */
    int pending_count;
    double result_bytes, used_bytes; /* All results, and those that have uses. */
    uint64_t key;                    /* A set of tasks is hashed as the XOR of its keys. */
    Task *prev, *next;               /* Links of the ready list. */
};

/* One position in the order under construction. */
typedef struct Step {
    Task *task;
    double live; /* The live bytes before the task. */
    bool forced; /* No other task is worth trying here. */
} Step;

typedef struct DeadEnd {
    uint64_t key;
    double limit; /* No order from this set fits this limit. */
} DeadEnd;

typedef struct Search {
    size_t count;
    Task *tasks, ready;
    Step *steps;
    double *bytes;  /* Indexed by value id; 0 unless it is an activation. */
    int *uses_left; /* Indexed by value id. */
    double initial; /* Live before the first step. */
    uint64_t done;
    DeadEnd *dead_ends;
    size_t memo_mask;
    int64_t budget;
} Search;

static void link_task(Task *task, Task *prev, Task *next)
{
    task->prev = prev;
    task->next = next;
    prev->next = next->prev = task;
}

static void unlink_task(const Task *task)
{
    task->prev->next = task->next;
    task->next->prev = task->prev;
}

/* Consumes one use of each operand of `node` and returns the freed bytes. */
static double consume_operands(Search *search, const Node *node)
{
    double freed = 0;
    for (int i = 0; i < node->in_count; i++)
        if (node->in[i] && --search->uses_left[node->in[i]->id] == 0)
            freed += search->bytes[node->in[i]->id];
    search->budget -= 1 + node->in_count;
    return freed;
}

static void restore_operands(Search *search, const Node *node)
{
    for (int i = 0; i < node->in_count; i++)
        if (node->in[i])
            search->uses_left[node->in[i]->id]++;
}

/* Returns the change in live bytes. Newly ready tasks are tried first, so that a branch is
 * completed before another starts. */
static double run_task(Search *search, Task *task)
{
    unlink_task(task);
    for (size_t i = task->successors.count; i--;)
        if (--task->successors.items[i]->pending_count == 0)
            link_task(task->successors.items[i], &search->ready, search->ready.next);
    search->done ^= task->key;
    return task->used_bytes - consume_operands(search, task->node);
}

static void undo_task(Search *search, Task *task)
{
    restore_operands(search, task->node);
    search->done ^= task->key;
    FOR_EACH (successor, task->successors)
        if ((*successor)->pending_count++ == 0)
            unlink_task(*successor);
    link_task(task, task->prev, task->next);
}

/* A task that fits and does not increase the live bytes is always an optimal choice. */
static Task *find_non_increasing_task(Search *search, double available)
{
    enum { MAX_CANDIDATES = 32 };
    Task *task = search->ready.next;
    for (int visited = 0; task != &search->ready && visited < MAX_CANDIDATES; visited++) {
        double freed = consume_operands(search, task->node);
        restore_operands(search, task->node);
        if (task->result_bytes <= available && task->used_bytes <= freed)
            return task;
        task = task->next;
    }
    return NULL;
}

/* Returns the next task to try at `step`, or NULL. */
static Task *choose_task(Search *search, Step *step, double limit)
{
    DeadEnd *known = &search->dead_ends[search->done & search->memo_mask];
    double available = limit - step->live;
    if (!step->task) {
        if (known->key == search->done && known->limit >= limit)
            return NULL;
        bool has_choice = search->ready.next != search->ready.prev;
        Task *non_increasing = has_choice ? find_non_increasing_task(search, available) : NULL;
        step->forced = non_increasing != NULL;
        if (non_increasing)
            return non_increasing;
    }
    Task *task = step->task ? step->task->next : search->ready.next;
    for (; !step->forced && task != &search->ready; task = task->next, search->budget--)
        if (task->result_bytes <= available)
            return task;
    *known = (DeadEnd){search->done, limit};
    return NULL;
}

/* Returns whether an order within `limit` was found before the budget fell to `reserve`. */
static bool find_order(Search *search, double limit, int64_t reserve, Nodes *order)
{
    size_t depth = 0;
    search->steps[0] = (Step){.live = search->initial};
    while (depth < search->count && search->budget > reserve) {
        Step *step = &search->steps[depth];
        step->task = choose_task(search, step, limit);
        if (step->task)
            search->steps[++depth] = (Step){.live = step->live + run_task(search, step->task)};
        else if (depth)
            undo_task(search, search->steps[--depth].task);
        else
            break;
    }
    bool found = depth == search->count;
    while (depth--) {
        undo_task(search, search->steps[depth].task);
        if (found)
            order->items[depth] = search->steps[depth].task->node;
    }
    return found;
}

static void add_dependency(Arena *arena, Task *earlier, Task *later)
{
    PUSH(arena, earlier->successors, later);
    later->pending_count++;
}

static void add_activation(Search *search, const Value *value)
{
    search->bytes[value->id] = estimate_value_bytes(value);
    search->uses_left[value->id] = value->use_count;
}

static void prepare_search(Search *search, Arena *arena, const Model *model,
                           const Schedule *schedule)
{
    size_t count = schedule->nodes.count;
    size_t memo_size = (size_t)1 << MIN(count, MAX_MEMO_BITS);
    *search = (Search){count,
                       NEW_ARRAY(arena, Task, count),
                       {.prev = &search->ready, .next = &search->ready},
                       NEW_ARRAY(arena, Step, count + 1),
                       NEW_ARRAY(arena, double, model->value_ids),
                       NEW_ARRAY(arena, int, model->value_ids),
                       .done = UINT64_MAX,
                       .dead_ends = NEW_ARRAY(arena, DeadEnd, memo_size),
                       .memo_mask = memo_size - 1,
                       .budget = BASE_BUDGET + BUDGET_PER_NODE * (int64_t)count};
    FOR_EACH (input, schedule->inputs) {
        add_activation(search, *input);
        search->initial += (*input)->uses ? estimate_value_bytes(*input) : 0;
    }
    Task **tasks_by_node = NEW_ARRAY(arena, Task *, model->node_ids), *stateful = NULL;
    for (size_t position = 0; position < count; position++) {
        Node *node = schedule->nodes.items[position];
        Task *task = tasks_by_node[node->id] = &search->tasks[position];
        *task = (Task){node, .key = hash_mix(hash_mix(count, position + 1), position)};
        for (int i = 0; i < node->out_count; i++) {
            add_activation(search, node->out[i]);
            task->result_bytes += estimate_value_bytes(node->out[i]);
            task->used_bytes += node->out[i]->uses ? estimate_value_bytes(node->out[i]) : 0;
        }
        for (int i = 0; i < node->in_count; i++)
            if (node->in[i] && node->in[i]->producer)
                add_dependency(arena, tasks_by_node[node->in[i]->producer->id], task);
        if (node_changes_state(node)) {
            if (stateful)
                add_dependency(arena, stateful, task);
            stateful = task;
        }
        if (!task->pending_count)
            link_task(task, search->ready.prev, &search->ready);
    }
}

/* In any order a node's results and operands are live together. Only two operands are counted. */
static double get_peak_lower_bound(const Schedule *schedule)
{
    double lower_bound = 0;
    FOR_EACH (item, schedule->nodes) {
        const Node *node = *item;
        double bytes = 0;
        for (int i = 0; i < node->out_count; i++)
            bytes += estimate_value_bytes(node->out[i]);
        for (int i = 0; i < MIN(node->in_count, 2); i++)
            if (node->in[i] && !node->in[i]->constant && (!i || node->in[1] != node->in[0]))
                bytes += estimate_value_bytes(node->in[i]);
        lower_bound = MAX(lower_bound, bytes);
    }
    return lower_bound;
}

static void order_for_memory(Builder *b, Graph *graph)
{
    /* Bodies are skipped: there can be many, and the tables are as large as the model. */
    if (graph->owner)
        return;
    Arena *arena = get_scratch(b);
    Schedule schedule = get_graph_schedule(arena, graph);
    LivenessScratch liveness = liveness_scratch_new(arena, b->model);
    double before = measure_peak_bytes(&liveness, &schedule), best = before,
           lower_bound = get_peak_lower_bound(&schedule);
    if (best - lower_bound < 1 || best > 0x1p52 || !schedule.nodes.count)
        return;

    Search search;
    prepare_search(&search, arena, b->model, &schedule);
    /* Every second limit is just below the best peak, which is often optimal and then ends the
     * search. */
    for (bool bisects = false; best - lower_bound >= 1 && search.budget > 0; bisects = !bisects) {
        double limit = bisects ? floor((lower_bound + best - 1) / 2) : best - 1;
        bool found = find_order(&search, limit, search.budget / 4, &schedule.nodes);
        double peak = found ? measure_peak_bytes(&liveness, &schedule) : INFINITY;
        /* Unused inputs can cause a peak that no order changes. */
        if (peak > limit)
            lower_bound = limit + 1;
        best = MIN(best, peak);
    }
    if (best < before && begin_in_place_rewrite(b, graph->sink))
        FOR_EACH (node, schedule.nodes)
            node_move(*node, graph, NULL);
}

const Pass order_for_memory_pass = {"order-for-memory",
                                    "Order the operators for the lowest peak of activation memory",
                                    .run = order_for_memory};
