#include "present/model_statistics.h"

#include <inttypes.h>

#include "backend/memory.h"

NameCounter counter_new(Arena *arena)
{
    return (NameCounter){.by_name.arena = arena};
}

void counter_add(NameCounter *counter, Str name)
{
    Arena *arena = counter->by_name.arena;
    void **slot = map_get_slot(&counter->by_name, name);
    if (!*slot) {
        *slot = arena_copy(arena, &(NameCount){name}, 1, sizeof(NameCount));
        PUSH(arena, counter->counts, *slot);
    }
    ((NameCount *)*slot)->count++;
    counter->total++;
}

int64_t counter_get(const NameCounter *counter, Str name)
{
    const NameCount *found = map_get(&counter->by_name, name);
    return found ? found->count : 0;
}

typedef struct OperatorCount {
    NameCounter counter;
    const Format *format;
    const Target *target;
} OperatorCount;

Str get_operator_name(const Format *format, const Target *target, const Node *node)
{
    if (format->operator_name)
        return format->operator_name(target, node);
    Str name = node_get_op_name(node);
    if (node->foreign && format->dialect)
        str_take_until(&name, '.');
    return name;
}

static void count_graph_operators(Graph *graph, void *data)
{
    OperatorCount *count = data;
    FOR_NODES (node, graph) {
        Str name = get_operator_name(count->format, count->target, node);
        if (name.size)
            counter_add(&count->counter, name);
    }
}

NameCounter count_operators(Model *model, const Format *format, const Target *target)
{
    OperatorCount count = {counter_new(model->arena), format, target};
    visit_graphs(model, count_graph_operators, &count);
    return count.counter;
}

typedef struct CostAccumulator {
    double parameters, multiply_adds;
    bool estimated;
    bool *counted; /* Indexed by value id. */
} CostAccumulator;

static double estimate_dim(CostAccumulator *cost, Dim dim)
{
    cost->estimated |= !dim_is_const(dim);
    return dim_is_const(dim) ? (double)dim.offset : 1;
}

static double estimate_count(CostAccumulator *cost, const Value *value)
{
    cost->estimated |= !shape_is_static(value->shape);
    return estimate_element_count(value);
}

static double estimate_channels(CostAccumulator *cost, const Node *node, const Value *value)
{
    int axis = node->attrs->layout == CHANNELS_LAST ? get_rank(value) - 1 : 1;
    return MAX(estimate_dim(cost, get_dim(value, axis)), 1);
}

static double count_multiply_adds(CostAccumulator *cost, const Node *node)
{
    Value *const *in = node->in;
    switch (node->op->id) {
    case OP_CONV:
        return estimate_count(cost, node->out[0]) / estimate_channels(cost, node, node->out[0]) *
               estimate_count(cost, in[1]);
    case OP_CONV_TRANSPOSE:
        return estimate_count(cost, in[0]) / estimate_channels(cost, node, in[0]) *
               estimate_count(cost, in[1]);
    case OP_MATMUL:
        return estimate_count(cost, node->out[0]) *
               estimate_dim(cost, get_dim(in[0], get_rank(in[0]) - 1 - node->attrs->transpose_a));
    case OP_LSTM:
    case OP_GRU:
    case OP_RNN:
        return estimate_dim(cost, get_dim(in[0], 0)) * estimate_dim(cost, get_dim(in[0], 1)) *
               (estimate_count(cost, in[1]) + estimate_count(cost, in[2]));
    default:
        return 0;
    }
}

/* Small integer tensors are shapes and indices. */
static bool is_parameter(const Value *value)
{
    return value && value->constant && !value->symbolic_data;
}

static void accumulate_graph_cost(Graph *graph, void *data)
{
    CostAccumulator *cost = data;
    FOR_EACH (port, graph->inputs)
        cost->parameters +=
            port->default_value ? (double)constant_get_count(port->default_value->constant) : 0;
    FOR_NODES (node, graph) {
        cost->multiply_adds += count_multiply_adds(cost, node);
        for (int i = 0; i < node->in_count; i++) {
            if (!is_parameter(node->in[i]) || cost->counted[node->in[i]->id])
                continue;
            cost->counted[node->in[i]->id] = true;
            cost->parameters += (double)constant_get_count(node->in[i]->constant);
        }
    }
}

ModelCost measure_cost(Model *model)
{
    Arena scratch = {.cx = model->cx};
    CostAccumulator cost = {.counted = NEW_ARRAY(&scratch, bool, model->value_ids)};
    visit_graphs(model, accumulate_graph_cost, &cost);
    Schedule schedule = get_graph_schedule(&scratch, model->graphs.items[0]);
    LivenessScratch liveness = liveness_scratch_new(&scratch, model);
    double peak = measure_peak_bytes(&liveness, &schedule);
    FOR_EACH (input, schedule.inputs)
        cost.estimated |= !shape_is_static((*input)->shape);
    FOR_EACH (node, schedule.nodes)
        for (int i = 0; i < (*node)->out_count; i++)
            cost.estimated |=
                !(*node)->out[i]->is_omitted && !shape_is_static((*node)->out[i]->shape);
    arena_release(&scratch);
    return (ModelCost){saturate_to_int64(cost.parameters), saturate_to_int64(cost.multiply_adds),
                       saturate_to_int64(peak), cost.estimated};
}

void json_put_counts(Buffer *out, const char *key, const NameCounter *counter)
{
    json_open(out, key, "{");
    FOR_EACH (entry, counter->counts) {
        json_put_name(out, (*entry)->name);
        buffer_printf(out, "%" PRId64, (*entry)->count);
    }
    buffer_append(out, STR("}"));
}

void json_put_cost(Buffer *out, const ModelCost *cost)
{
    json_put_int(out, "parameters", cost->parameters);
    json_put_int(out, "macs", cost->multiply_adds);
    json_put_int(out, "peak_activation_bytes", cost->peak_bytes);
    json_put_bool(out, "estimated", cost->estimated);
}
