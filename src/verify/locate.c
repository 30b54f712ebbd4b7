/* Finding the first tensor that differs, among those that have the same name in both graphs. */
#include "verify/snapshot.h"

/* The factor by which an error may grow before the output. Smaller differences are treated as
 * rounding. */
static const double max_error_growth = 100;

typedef struct Search {
    const Snapshot *snapshot;
    double threshold;
    Str found;
} Search;

static void compare_tensor(void *data, const Value *value, const Tensor *expected)
{
    Search *search = data;
    if (search->found.size || !is_top_level_result(value))
        return;
    Counterpart counterpart = snapshot_find_by_name(search->snapshot, value->name, expected);
    if (!is_within_tolerance(&counterpart.difference,
                             MAX(search->threshold, get_rounding_tolerance(expected->elem))))
        search->found = value->name;
}

const char *find_first_difference(Arena *arena, const Pairing *pairing, const SampleRun *run,
                                  const Difference *at_output)
{
    const Graph *graph = pairing->reference;
    Arena scratch = {.cx = arena->cx};
    Search search = {snapshot_new(&scratch, pairing, run),
                     MIN(at_output->mean_relative, 1) / max_error_growth};
    EvalOptions options = run->tolerances->evaluation;
    options.observer = compare_tensor;
    options.observer_data = &search;
    Tensor *outputs = NEW_ARRAY(&scratch, Tensor, graph->outputs.count);
    evaluate_graph(graph, run->inputs, outputs, &options);
    free_tensors(arena->cx, outputs, graph->outputs.count);
    arena_release(&scratch);
    return search.found.size ? str_copy(arena, search.found).data : NULL;
}
