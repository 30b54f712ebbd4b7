#include "backend/memory.h"

Schedule get_graph_schedule(Arena *arena, const Graph *graph)
{
    Schedule schedule = {0};
    FOR_NODES (node, graph)
        PUSH(arena, schedule.nodes, node);
    FOR_EACH (port, graph->inputs)
        if (!port->default_value)
            PUSH(arena, schedule.inputs, port->value);
    for (size_t i = 0; i < graph->outputs.count; i++)
        PUSH(arena, schedule.outputs, graph_get_output(graph, i));
    return schedule;
}

double estimate_element_count(const Value *value)
{
    double count = 1;
    for (int axis = 0; axis < get_rank(value); axis++)
        count *= dim_is_const(get_dim(value, axis)) ? (double)get_dim(value, axis).offset : 1;
    return count;
}

double estimate_value_bytes(const Value *value)
{
    return estimate_element_count(value) * elem_info[value->elem].bits / 8;
}

int64_t saturate_to_int64(double number)
{
    return number < 0x1p62 ? (int64_t)number : INT64_MAX;
}

LivenessScratch liveness_scratch_new(Arena *arena, const Model *model)
{
    return (LivenessScratch){NEW_ARRAY(arena, int, model->value_ids)};
}

/* In a backward traversal a value becomes live at the first use visited. Returns the added
 * bytes. */
static double count_use(LivenessScratch *liveness, const Value *value)
{
    return liveness->counts[value->id]++ == 1 ? estimate_value_bytes(value) : 0;
}

static void set_counts(LivenessScratch *liveness, const Schedule *schedule, int count)
{
    FOR_EACH (input, schedule->inputs)
        liveness->counts[(*input)->id] = count;
    FOR_EACH (node, schedule->nodes)
        for (int i = 0; i < (*node)->out_count; i++)
            liveness->counts[(*node)->out[i]->id] = count;
}

double measure_peak_bytes(LivenessScratch *liveness, const Schedule *schedule)
{
    /* A count is 0 for a value that is not an activation, and 1 for an activation not yet
     * visited. */
    set_counts(liveness, schedule, 1);
    double live = 0, peak = 0;
    FOR_EACH (output, schedule->outputs)
        live += liveness->counts[(*output)->id] ? count_use(liveness, *output) : 0;
    for (size_t position = schedule->nodes.count; position--;) {
        const Node *node = schedule->nodes.items[position];
        for (int i = 0; i < node->out_count; i++)
            live += count_use(liveness, node->out[i]);
        for (int i = 0; i < node->in_count; i++)
            live += node->in[i] && liveness->counts[node->in[i]->id]
                        ? count_use(liveness, node->in[i])
                        : 0;
        peak = MAX(peak, live);
        for (int i = 0; i < node->out_count; i++)
            live -= estimate_value_bytes(node->out[i]);
    }
    FOR_EACH (input, schedule->inputs)
        live += count_use(liveness, *input);
    set_counts(liveness, schedule, 0);
    return MAX(peak, live);
}

double measure_weight_bytes(LivenessScratch *liveness, const Schedule *schedule)
{
    double bytes = 0;
    /* A constant is added when its count leaves zero. The second iteration resets the counts. */
    for (int step = 1; step >= -1; step -= 2)
        FOR_EACH (node, schedule->nodes)
            for (int i = 0; i < (*node)->in_count; i++) {
                const Value *value = (*node)->in[i];
                if (!value || !value->constant)
                    continue;
                bytes += liveness->counts[value->id] ? 0 : estimate_value_bytes(value);
                liveness->counts[value->id] += step;
            }
    return bytes;
}
