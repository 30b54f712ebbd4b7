/* A vertex's level is the most changes of colour on a path to it. The connected parts of one level
 * cannot form a cycle, and take linear time. The edges left between clusters of one colour are then
 * contracted one by one, keeping a topological order that bounds each search for a second path
 * (after Pearce and Kelly). */
#include "backend/clusters.h"

#include <stdlib.h>

enum { BASE_BUDGET = 1 << 22, BUDGET_PER_EDGE = 64 };
enum { FORWARD, BACKWARD };

typedef struct Cluster Cluster;

typedef struct Link {
    Cluster *to;
    struct Link *next;
} Link;

struct Cluster {
    Cluster *parent; /* NULL unless it was merged. */
    int level, position, size;
    int64_t visit;
    Link *first[2],
        *last[2]; /* Indexed by direction. A link can point to a merged cluster or to this one. */
};

typedef ARRAY(Cluster *) Clusters;

typedef struct Merger {
    Arena *arena;
    Clusters found[2], stack;
    ARRAY(int) positions;
    int64_t visit, budget;
} Merger;

static Cluster *find_root(Cluster *cluster)
{
    for (; cluster->parent; cluster = cluster->parent)
        if (cluster->parent->parent)
            cluster->parent = cluster->parent->parent;
    return cluster;
}

static void append_links(Cluster *cluster, int direction, Link *first, Link *last)
{
    if (!first)
        return;
    *(cluster->first[direction] ? &cluster->last[direction]->next : &cluster->first[direction]) =
        first;
    cluster->last[direction] = last;
}

static void add_link(Arena *arena, Cluster *from, int direction, Cluster *to)
{
    Link *link = arena_copy(arena, &(Link){to}, 1, sizeof(Link));
    append_links(from, direction, link, link);
}

static Cluster *merge_clusters(Cluster *a, Cluster *b)
{
    Cluster *root = a->size >= b->size ? a : b, *child = root == a ? b : a;
    if (a == b)
        return a;
    child->parent = root;
    root->size += child->size;
    for (int direction = FORWARD; direction <= BACKWARD; direction++)
        append_links(root, direction, child->first[direction], child->last[direction]);
    return root;
}

/* Collects the clusters reachable from `start` that precede `end` in the order. Returns false if
 * one of them has an edge to `end`. */
static bool collect_reachable(Merger *merger, Cluster *start, const Cluster *end, int direction)
{
    merger->found[direction].count = merger->stack.count = 0;
    merger->visit++;
    PUSH(merger->arena, merger->stack, start);
    while (merger->stack.count) {
        Cluster *current = POP(merger->stack);
        for (const Link *link = current->first[direction]; link; link = link->next) {
            Cluster *next = find_root(link->to);
            merger->budget--;
            if (next == end && current != start)
                return false;
            bool between = direction == FORWARD ? next->position < end->position
                                                : next->position > end->position;
            if (!between || next == start || next->visit == merger->visit)
                continue;
            next->visit = merger->visit;
            PUSH(merger->arena, merger->found[direction], next);
            PUSH(merger->arena, merger->stack, next);
        }
    }
    return true;
}

static int compare_ints(const void *a, const void *b)
{
    return *(const int *)a - *(const int *)b;
}

static int compare_by_position(const void *a, const void *b)
{
    return (*(Cluster *const *)a)->position - (*(Cluster *const *)b)->position;
}

static int compare_by_level(const void *a, const void *b)
{
    const Cluster *first = *(Cluster *const *)a, *second = *(Cluster *const *)b;
    return first->level != second->level ? first->level - second->level : compare_by_position(a, b);
}

/* Reassigns the positions in this order: the predecessors of `to`, the merged cluster, the
 * successors of `from`. */
static void merge_and_reorder(Merger *merger, Cluster *from, Cluster *to)
{
    merger->positions.count = 0;
    PUSH(merger->arena, merger->positions, from->position);
    PUSH(merger->arena, merger->positions, to->position);
    for (Clusters *found = merger->found; found < merger->found + 2; found++) {
        if (found->count)
            qsort(found->items, found->count, sizeof(Cluster *), compare_by_position);
        FOR_EACH (cluster, *found)
            PUSH(merger->arena, merger->positions, (*cluster)->position);
    }
    qsort(merger->positions.items, merger->positions.count, sizeof(int), compare_ints);
    const int *position = merger->positions.items;
    FOR_EACH (cluster, merger->found[BACKWARD])
        (*cluster)->position = *position++;
    merge_clusters(from, to)->position = *position;
    position += 2;
    FOR_EACH (cluster, merger->found[FORWARD])
        (*cluster)->position = *position++;
}

static bool contract_edge(Merger *merger, Cluster *from, Cluster *to)
{
    if (from == to || merger->budget < 0 || !collect_reachable(merger, from, to, FORWARD))
        return false;
    if (merger->found[FORWARD].count) {
        collect_reachable(merger, to, from, BACKWARD);
        merge_and_reorder(merger, from, to);
    } else {
        int position = to->position;
        merge_clusters(from, to)->position = position;
    }
    return true;
}

/* Numbers the clusters in `order` and returns their count. */
static int renumber_clusters(Arena *arena, Cluster *all, size_t count,
                             int (*order)(const void *, const void *))
{
    Clusters roots = {0};
    for (size_t i = 0; i < count; i++)
        if (!all[i].parent)
            PUSH(arena, roots, &all[i]);
    if (roots.count)
        qsort(roots.items, roots.count, sizeof(Cluster *), order);
    for (size_t i = 0; i < roots.count; i++)
        roots.items[i]->position = (int)i;
    return (int)roots.count;
}

static bool is_monochrome_edge(const ColouredGraph *graph, const Edge *edge)
{
    return graph->colours.items[edge->from] == graph->colours.items[edge->to];
}

int find_clusters(Arena *arena, const ColouredGraph *graph, int *cluster_ids)
{
    size_t count = graph->colours.count;
    Cluster *all = NEW_ARRAY(arena, Cluster, count);
    for (size_t i = 0; i < count; i++)
        all[i] = (Cluster){.position = (int)i, .size = 1};
    FOR_EACH (edge, graph->edges)
        all[edge->to].level =
            MAX(all[edge->to].level, all[edge->from].level + !is_monochrome_edge(graph, edge));
    FOR_EACH (edge, graph->edges)
        if (all[edge->from].level == all[edge->to].level)
            merge_clusters(find_root(&all[edge->from]), find_root(&all[edge->to]));
    renumber_clusters(arena, all, count, compare_by_level);
    FOR_EACH (edge, graph->edges) {
        Cluster *from = find_root(&all[edge->from]), *to = find_root(&all[edge->to]);
        if (from != to) {
            add_link(arena, from, FORWARD, to);
            add_link(arena, to, BACKWARD, from);
        }
    }

    /* Repeats, because a merge can remove the second path that blocked another merge. */
    Merger merger = {arena, .budget = BASE_BUDGET + BUDGET_PER_EDGE * (int64_t)graph->edges.count};
    for (bool merged = true; merged; merger.budget -= (int64_t)graph->edges.count) {
        merged = false;
        FOR_EACH (edge, graph->edges)
            if (is_monochrome_edge(graph, edge))
                merged |=
                    contract_edge(&merger, find_root(&all[edge->from]), find_root(&all[edge->to]));
    }
    int clusters = renumber_clusters(arena, all, count, compare_by_position);
    for (size_t i = 0; i < count; i++)
        cluster_ids[i] = find_root(&all[i])->position;
    return clusters;
}
