#include "eval/coverage.h"

#include "eval/compare.h"
#include "ir/loop.h"

typedef enum Outcome {
    OUTCOME_THEN,
    OUTCOME_ELSE,
    OUTCOME_FIRST_ITERATION,
    OUTCOME_SECOND_ITERATION,
    OUTCOME_TRUE_OPERAND,
    OUTCOME_FALSE_OPERAND,
    OUTCOME_NONEMPTY,
    OUTCOME_COUNT
} Outcome;

static const char *const missing_outcome_texts[OUTCOME_COUNT] = {
    "never took its `then` branch",
    "never took its `else` branch",
    "never ran its body",
    "never ran a second iteration",
    "never had a true condition",
    "never had a false condition",
    "was always empty",
};

typedef struct Flags {
    uint8_t committed;
    uint8_t current; /* Includes the committed ones. */
} Flags;

typedef struct NodeCoverage {
    uint8_t required; /* A bit per Outcome. */
    Flags seen;
    uint32_t first_threshold, threshold_count;
} NodeCoverage;

struct Coverage {
    Arena *arena;
    const Thresholds *thresholds;
    Flags *sides;                       /* Per value threshold. */
    NodeCoverage *nodes;                /* Indexed by node id. */
    ARRAY(const Node *) required_nodes; /* Those with a required outcome, owners first. */
};

/* Requirements */

/* Finds the value of a scalar that is the same in every run. */
static bool read_fixed_scalar(const Value *value, int64_t *number)
{
    if (!value || !value->symbolic_data || !dim_is(shape_get_count(value->shape), 1))
        return false;
    *number = value->symbolic_data[0].offset;
    return dim_is_const(value->symbolic_data[0]);
}

static unsigned require_branches(const Node *node)
{
    int64_t condition;
    if (read_fixed_scalar(node->in[0], &condition))
        return 1u << (condition ? OUTCOME_THEN : OUTCOME_ELSE);
    return 1u << OUTCOME_THEN | 1u << OUTCOME_ELSE;
}

/* Only a second iteration reads the carried values that the body computes. */
static unsigned require_iterations(const Node *node)
{
    int64_t limit = 0, condition;
    if (!read_fixed_scalar(node->in[LOOP_LIMIT], &limit))
        limit = INT64_MAX;
    if (limit < 1 || (read_fixed_scalar(node->in[LOOP_CONDITION], &condition) && !condition))
        return 0;
    bool repeats =
        limit > 1 && loop_count_carried(node) > 0 &&
        !(read_fixed_scalar(graph_get_output(node->bodies[0], 0), &condition) && !condition);
    return 1u << OUTCOME_FIRST_ITERATION | (unsigned)repeats << OUTCOME_SECOND_ITERATION;
}

/* An operand that is computed from the inputs for this `select` alone amounts to a branch. */
static unsigned require_operands(const Coverage *coverage, const Node *node)
{
    const InputMask *dependencies = coverage->thresholds->dependencies;
    unsigned required = 0;
    for (int i = 0; i < 2 && dependencies[node->in[0]->id]; i++) {
        const Value *operand = node->in[1 + i];
        if (operand->producer && operand->use_count == 1 && dependencies[operand->id] &&
            !has_trait(operand->producer, MOVES_DATA))
            required |= 1u << (OUTCOME_TRUE_OPERAND + i);
    }
    return required;
}

static unsigned find_required_outcomes(const Coverage *coverage, const Node *node)
{
    switch (node->op->id) {
    case OP_IF:
        return require_branches(node);
    case OP_LOOP:
        return require_iterations(node);
    case OP_SELECT:
        return require_operands(coverage, node);
    case OP_NON_ZERO:
    case OP_NMS:
    case OP_FOREIGN: {
        const Value *result = node->out_count ? node->out[0] : NULL;
        bool varies = result && result->uses && coverage->thresholds->dependencies[result->id] &&
                      !shape_is_static(result->shape);
        return (unsigned)varies << OUTCOME_NONEMPTY;
    }
    default:
        return 0;
    }
}

static Outcome get_entry_outcome(const Graph *body)
{
    return is_op(body->owner, OP_LOOP)      ? OUTCOME_FIRST_ITERATION
           : body == body->owner->bodies[0] ? OUTCOME_THEN
                                            : OUTCOME_ELSE;
}

static void add_requirements(Coverage *coverage, const Graph *graph)
{
    FOR_NODES (node, graph) {
        unsigned required = find_required_outcomes(coverage, node);
        coverage->nodes[node->id].required = (uint8_t)required;
        if (required)
            PUSH(coverage->arena, coverage->required_nodes, node);
        for (int i = 0; i < node->body_count; i++)
            if (required >> get_entry_outcome(node->bodies[i]) & 1)
                add_requirements(coverage, node->bodies[i]);
    }
}

Coverage *coverage_new(Arena *arena, const Graph *graph, const Thresholds *thresholds)
{
    Coverage *coverage = NEW(arena, Coverage);
    *coverage = (Coverage){arena, thresholds, NEW_ARRAY(arena, Flags, thresholds->values.count),
                           NEW_ARRAY(arena, NodeCoverage, graph->model->node_ids)};
    for (size_t i = thresholds->values.count; i--;) {
        NodeCoverage *entry = &coverage->nodes[thresholds->values.items[i].node->id];
        entry->first_threshold = (uint32_t)i;
        entry->threshold_count++;
    }
    add_requirements(coverage, graph);
    return coverage;
}

/* Recording */

/* Adds to `seen` the sides of `bound` that have elements. Stops once all of `sought` are seen. */
static unsigned scan_sides(const Tensor *tensor, double bound, unsigned seen, unsigned sought)
{
    int64_t count = tensor->data && elem_is_computable(tensor->elem) ? tensor_get_count(tensor) : 0;
    for (int64_t first = 0; first < count && (sought & ~seen); first += BLOCK_ELEMENTS) {
        double numbers[BLOCK_ELEMENTS];
        int64_t below = 0, equal = 0, above = 0;
        for (int64_t i = 0, length = read_block(numbers, ELEM_F64, tensor, first); i < length;
             i++) {
            below += numbers[i] < bound;
            equal += numbers[i] == bound;
            above += numbers[i] > bound;
        }
        seen |= (below ? SEEN_BELOW : 0) | (equal ? SEEN_EQUAL : 0) | (above ? SEEN_ABOVE : 0);
    }
    return seen;
}

void coverage_record_node(Coverage *coverage, const Node *node, const Tensor *in, const Tensor *out)
{
    NodeCoverage *entry = &coverage->nodes[node->id];
    for (size_t i = 0; i < entry->threshold_count; i++) {
        const ValueThreshold *threshold =
            &coverage->thresholds->values.items[entry->first_threshold + i];
        Flags *sides = &coverage->sides[entry->first_threshold + i];
        unsigned sought = SEEN_BELOW | SEEN_ABOVE | (threshold->is_exact ? SEEN_EQUAL : 0);
        sides->current =
            (uint8_t)scan_sides(&in[threshold->operand], threshold->bound, sides->current, sought);
    }
    if (!(entry->required & ~entry->seen.current) || node->body_count)
        return;
    if (is_op(node, OP_SELECT)) {
        unsigned sides = scan_sides(&in[0], 0, 0, SEEN_EQUAL | SEEN_ABOVE);
        entry->seen.current |= (sides & SEEN_ABOVE ? 1u << OUTCOME_TRUE_OPERAND : 0) |
                               (sides & SEEN_EQUAL ? 1u << OUTCOME_FALSE_OPERAND : 0);
    } else if (tensor_get_count(&out[0]) > 0) {
        entry->seen.current |= 1u << OUTCOME_NONEMPTY;
    }
}

void coverage_record_body(Coverage *coverage, const Graph *body, const Tensor *in)
{
    Flags *seen = &coverage->nodes[body->owner->id].seen;
    seen->current |= 1u << get_entry_outcome(body);
    if (is_op(body->owner, OP_LOOP) && *(const int64_t *)in[LOOP_LIMIT].data > 0)
        seen->current |= 1u << OUTCOME_SECOND_ITERATION;
}

static void end_flags(Flags *flags, bool commits)
{
    flags->committed = flags->current = commits ? flags->current : flags->committed;
}

static void end_run(Coverage *coverage, bool commits)
{
    for (size_t i = 0; i < coverage->thresholds->values.count; i++)
        end_flags(&coverage->sides[i], commits);
    FOR_EACH (node, coverage->required_nodes)
        end_flags(&coverage->nodes[(*node)->id].seen, commits);
}

void coverage_start_run(Coverage *coverage)
{
    end_run(coverage, false);
}

void coverage_commit(Coverage *coverage)
{
    end_run(coverage, true);
}

/* Queries */

unsigned coverage_get_sides(const Coverage *coverage, size_t threshold_index)
{
    return coverage->sides[threshold_index].committed;
}

const char *coverage_describe_gap(const Coverage *coverage, Arena *arena)
{
    FOR_EACH (node, coverage->required_nodes) {
        const NodeCoverage *entry = &coverage->nodes[(*node)->id];
        for (int outcome = 0; outcome < OUTCOME_COUNT; outcome++)
            if ((entry->required & ~entry->seen.committed) >> outcome & 1)
                return str_format(arena, "%s %s", node_get_label(*node),
                                  missing_outcome_texts[outcome])
                    .data;
    }
    return NULL;
}
