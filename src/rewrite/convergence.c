/* Detects rules that do not converge.
 *
 * A phase has one work budget, which rewrites and pass runs both spend. An ordinary phase ends
 * within a small fraction of it, and pays only for the counter. Beyond that fraction, fingerprints
 * of the model are compared by Brent's algorithm to find a cycle. Rules that never repeat a state,
 * such as those that grow the graph, exhaust the budget. */
#include "rewrite/rewriter.h"

/* The budget counts rewrites. It is far above what real models need. */
enum { BASE_BUDGET = 200000, BUDGET_PER_NODE = 100, PASS_RUNS_PER_BUDGET = 2000 };

/* Fingerprints are taken after this fraction of the budget is spent. */
enum { UNMONITORED_FRACTION = 16 };

typedef struct Fingerprint {
    uint64_t hash;
    int64_t node_count;
    Table values; /* Maps a value's id to its 1-based ordinal in the traversal. */
    uint64_t value_count;
} Fingerprint;

/* Rewrites create new ids and local symbols, so neither is part of the fingerprint. */
static void add_value(Fingerprint *fingerprint, const Value *value)
{
    void **slot = value ? map_get_id_slot(&fingerprint->values, value->id) : NULL;
    if (slot && !*slot) {
        uint64_t ordinal = ++fingerprint->value_count;
        *slot = arena_copy(fingerprint->values.arena, &ordinal, 1, sizeof ordinal);
        uint64_t hash = hash_mix(fingerprint->hash,
                                 value->constant ? constant_hash(value->constant) : value->elem);
        for (int axis = 0; axis < get_rank(value); axis++) {
            Dim dim = get_dim(value, axis);
            hash = hash_bytes(hash, &dim, dim_is_global(dim) ? sizeof dim : 0);
        }
        fingerprint->hash = hash;
    }
    fingerprint->hash = hash_mix(fingerprint->hash, slot ? *(const uint64_t *)*slot : 0);
}

static void add_node(Fingerprint *fingerprint, const Node *node)
{
    const uint64_t fields[] = {node->op->id, (uintptr_t)node->attrs, node->quant_mode,
                               node->marks >> DEPTH_SHIFT};
    Str name = node_get_op_name(node), payload = node->foreign ? node->foreign->payload : name;
    fingerprint->hash = hash_bytes(fingerprint->hash, fields, sizeof fields);
    fingerprint->hash = hash_bytes(fingerprint->hash, name.data, name.size);
    fingerprint->hash = hash_bytes(fingerprint->hash, payload.data, payload.size);
    for (int i = 0; i < node->in_count + node->out_count; i++)
        add_value(fingerprint, i < node->in_count ? node->in[i] : node->out[i - node->in_count]);
    fingerprint->node_count++;
}

static void add_graph(Graph *graph, void *fingerprint)
{
    FOR_NODES (node, graph)
        add_node(fingerprint, node);
    add_node(fingerprint, graph->sink);
}

/* Returns whether the model and the rewriter are in the saved state. A sample is linear in the node
 * count, so the next one is due after as much work. */
static bool sample_state(Rewriter *rewriter)
{
    CycleDetector *detector = &rewriter->detector;
    Arena arena = {.cx = rewriter->builder.cx};
    Fingerprint fingerprint = {hash_mix((uintptr_t)rewriter->pass, rewriter->search_run_count),
                               .values.arena = &arena};
    visit_graphs(rewriter->builder.model, add_graph, &fingerprint);
    arena_release(&arena);
    detector->next_sample = detector->work + fingerprint.node_count;
    if (detector->rule_names.count && fingerprint.hash == detector->saved_hash)
        return true;
    detector->sample_count++;
    if ((detector->sample_count & (detector->sample_count - 1)) == 0) {
        detector->saved_hash = fingerprint.hash;
        detector->rule_names.count = 0;
    }
    return false;
}

void reset_cycle_detector(Rewriter *rewriter)
{
    int64_t budget = BASE_BUDGET + BUDGET_PER_NODE * (int64_t)rewriter->builder.model->node_ids;
    rewriter->detector =
        (CycleDetector){.budget = budget, .next_sample = budget / UNMONITORED_FRACTION};
}

static void report_nonconvergence(Rewriter *rewriter, const char *symptom)
{
    Context *cx = rewriter->builder.cx;
    Buffer names = {.cx = cx};
    FOR_EACH (name, rewriter->detector.rule_names)
        buffer_printf(&names, "%s%s", names.size ? ", " : "", *name);
    const char *list = names.size ? names.data : "type inference";
    if (rewriter->has_diverged || rewriter->settings.check)
        fail(cx, NF_INTERNAL, "the rules do not converge (%s): %s", symptom, list);
    add_note(cx, "optimization stopped early, because the rules do not converge (%s): %s", symptom,
             list);
    rewriter->has_diverged = true;
    reset_cycle_detector(rewriter);
}

static void charge_work(Rewriter *rewriter, int64_t work)
{
    rewriter->detector.work += work;
    if (rewriter->detector.work > rewriter->detector.budget)
        report_nonconvergence(rewriter, "the work budget is exhausted");
}

void charge_rewrite(Rewriter *rewriter, const char *name)
{
    CycleDetector *detector = &rewriter->detector;
    bool is_new_name = detector->sample_count > 0;
    FOR_EACH (known, detector->rule_names)
        is_new_name &= strcmp(*known, name) != 0;
    if (is_new_name)
        PUSH(rewriter->builder.model->arena, detector->rule_names, name);
    charge_work(rewriter, 1);
}

void charge_pass_run(Rewriter *rewriter)
{
    charge_work(rewriter, rewriter->detector.budget / PASS_RUNS_PER_BUDGET);
}

void detect_cycle(Rewriter *rewriter)
{
    if (rewriter->detector.work >= rewriter->detector.next_sample && sample_state(rewriter))
        report_nonconvergence(rewriter, "the graph returned to an earlier state");
}
