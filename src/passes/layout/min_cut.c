/* Dinic's algorithm, without recursion: paths may be as long as the graph. */
#include "passes/layout/min_cut.h"

enum { NONE = -1 };

struct CutVertex {
    int first_edge, current_edge;
    int distance; /* From the source in the residual graph, or NONE. */
};

/* Edges come in pairs: the reverse of edge e is e ^ 1. */
struct CutEdge {
    int to, next;
    int64_t capacity;
};

void network_reset(FlowNetwork *network)
{
    network->vertices.count = network->edges.count = 0;
    network_add_vertex(network);
    network_add_vertex(network);
}

int network_add_vertex(FlowNetwork *network)
{
    PUSH(network->arena, network->vertices, (CutVertex){.first_edge = NONE});
    return (int)network->vertices.count - 1;
}

static void add_half_edge(FlowNetwork *network, int from, int to, int64_t capacity)
{
    CutVertex *vertex = &network->vertices.items[from];
    PUSH(network->arena, network->edges, (CutEdge){to, vertex->first_edge, capacity});
    vertex->first_edge = (int)network->edges.count - 1;
}

void network_add_edge(FlowNetwork *network, int from, int to, int64_t cost)
{
    if (cost <= 0 || from == to || from == SINK || to == SOURCE)
        return;
    add_half_edge(network, from, to, cost);
    add_half_edge(network, to, from, 0);
}

/* Returns whether the sink can be reached. */
static bool measure_distances(FlowNetwork *network)
{
    CutVertex *vertices = network->vertices.items;
    const CutEdge *edges = network->edges.items;
    FOR_EACH (vertex, network->vertices) {
        vertex->distance = NONE;
        vertex->current_edge = vertex->first_edge;
    }
    vertices[SOURCE].distance = 0;
    network->path.count = 0;
    PUSH(network->arena, network->path, SOURCE);
    bool reached = false;
    for (size_t i = 0; i < network->path.count; i++) {
        const CutVertex *from = &vertices[network->path.items[i]];
        for (int e = from->first_edge; e != NONE; e = edges[e].next) {
            int to = edges[e].to;
            if (!edges[e].capacity || vertices[to].distance != NONE)
                continue;
            reached |= to == SINK;
            if (to != SINK) {
                vertices[to].distance = from->distance + 1;
                PUSH(network->arena, network->path, to);
            }
        }
    }
    return reached;
}

/* Saturates the bottleneck edge of the path, and truncates the path before that edge. */
static void augment_path(FlowNetwork *network)
{
    CutEdge *edges = network->edges.items;
    const int *path = network->path.items;
    size_t bottleneck = 0;
    for (size_t i = 1; i < network->path.count; i++)
        if (edges[path[i]].capacity < edges[path[bottleneck]].capacity)
            bottleneck = i;
    int64_t flow = edges[path[bottleneck]].capacity;
    FOR_EACH (e, network->path) {
        edges[*e].capacity -= flow;
        edges[*e ^ 1].capacity += flow;
    }
    network->path.count = bottleneck;
}

/* An edge to the sink is admissible at any distance, so one phase finds paths of all lengths. */
static bool is_admissible(const FlowNetwork *network, const CutVertex *from, const CutEdge *edge)
{
    return edge->capacity &&
           (edge->to == SINK || network->vertices.items[edge->to].distance == from->distance + 1);
}

static void push_blocking_flow(FlowNetwork *network)
{
    const CutEdge *edges = network->edges.items;
    network->path.count = 0;
    for (;;) {
        size_t length = network->path.count;
        int current = length ? edges[network->path.items[length - 1]].to : SOURCE;
        if (current == SINK) {
            augment_path(network);
            continue;
        }
        CutVertex *vertex = &network->vertices.items[current];
        while (vertex->current_edge != NONE &&
               !is_admissible(network, vertex, &edges[vertex->current_edge]))
            vertex->current_edge = edges[vertex->current_edge].next;
        if (vertex->current_edge != NONE) {
            PUSH(network->arena, network->path, vertex->current_edge);
        } else if (length) {
            vertex->distance = NONE;
            network->path.count--;
        } else {
            return;
        }
    }
}

void network_find_min_cut(FlowNetwork *network)
{
    while (measure_distances(network))
        push_blocking_flow(network);
}

bool is_on_source_side(const FlowNetwork *network, int vertex)
{
    return network->vertices.items[vertex].distance != NONE;
}
