/* Rules that turn a `while` with counters into a counted loop, and that remove redundant
 * loop-carried values. */
#include "passes/control/loops.h"

#include "ir/loop.h"
#include "ops/data_movement.h"
#include "rewrite/match.h"

enum { MAX_CONJUNCTS = 8 };

/* A scalar condition as the terms that must all hold. */
typedef struct Conjunction {
    Value *terms[MAX_CONJUNCTS];
    int count;
} Conjunction;

static Conjunction split_conjunction(Value *condition)
{
    Conjunction conjunction = {{condition}, condition && !is_number(condition, 1)};
    for (int i = 0; i < conjunction.count && conjunction.count < MAX_CONJUNCTS;) {
        const Node *both = match_producer(conjunction.terms[i], OP_AND);
        if (!both) {
            i++;
            continue;
        }
        conjunction.terms[i] = both->in[0];
        conjunction.terms[conjunction.count++] = both->in[1];
    }
    return conjunction;
}

static Value *build_without_term(Builder *b, const Conjunction *conjunction, int dropped)
{
    Value *rest = NULL;
    for (int i = 0; i < conjunction->count; i++)
        if (i != dropped)
            rest = rest ? BUILD(b, OP_AND, rest, conjunction->terms[i]) : conjunction->terms[i];
    return rest ? rest : build_int(b, ELEM_BOOL, true);
}

/* low < high + slack, on integer scalars */
typedef struct Comparison {
    Value *low, *high;
    int slack;
} Comparison;

static bool match_comparison(const Value *term, Comparison *found)
{
    const Node *node = term->producer;
    if (!node || get_rank(term) != 0)
        return false;
    bool less = is_op(node, OP_LESS) || is_op(node, OP_LESS_EQUAL);
    if (!less && !is_op(node, OP_GREATER) && !is_op(node, OP_GREATER_EQUAL))
        return false;
    *found = (Comparison){node->in[!less], node->in[less],
                          is_op(node, OP_LESS_EQUAL) || is_op(node, OP_GREATER_EQUAL)};
    return found->low->elem == ELEM_I32 || found->low->elem == ELEM_I64;
}

static bool is_same_scalar(const Value *x, const Value *y)
{
    return x == y || dim_is_equal(get_entry(x, 0), get_entry(y, 0));
}

/* Returns the index of the term that tests bound + extra > 0, or -1. */
static int find_positivity_test(const Conjunction *conjunction, const Value *bound, int64_t extra)
{
    Comparison test;
    for (int i = 0; i < conjunction->count; i++)
        if (match_comparison(conjunction->terms[i], &test) && is_same_scalar(test.high, bound) &&
            dim_is(get_entry(test.low, 0), test.slack - extra))
            return i;
    return -1;
}

/* Only the initial condition controls the first iteration, so the limit is at least 1 unless that
 * condition makes the same test. */
static void set_trip_limit(Builder *b, Node *loop, Value *bound, int64_t extra)
{
    Value *limit = build_cast(b, bound, ELEM_I64);
    if (extra)
        limit = BUILD(b, OP_ADD, limit, build_int(b, ELEM_I64, extra));
    Conjunction first = split_conjunction(loop->in[LOOP_CONDITION]);
    int same_test = find_positivity_test(&first, bound, extra);
    if (same_test >= 0)
        node_set_operand(loop, LOOP_CONDITION, build_without_term(b, &first, same_test));
    else
        limit = BUILD(b, OP_MAX, limit, build_int(b, ELEM_I64, 1));
    Value *earlier = loop->in[LOOP_LIMIT];
    if (earlier && !is_same_scalar(earlier, limit))
        limit = BUILD(b, OP_MIN, build_cast(b, earlier, ELEM_I64), limit);
    node_set_operand(loop, LOOP_LIMIT, limit);
}

static bool match_counter_test(const Node *loop, const Value *term, Comparison *test,
                               int64_t *offset)
{
    return match_comparison(term, test) && match_induction_variable(loop, test->low, offset) &&
           get_outer_value(loop->bodies[0], test->high);
}

/* A target without trip counts would convert the limit back to a counter test. */
static bool is_limit_profitable(Builder *b, Node *loop, const Conjunction *conjunction)
{
    int tests = 0;
    Comparison test;
    int64_t offset;
    for (int i = 0; i < conjunction->count; i++)
        tests += match_counter_test(loop, conjunction->terms[i], &test, &offset);
    if (tests != 1 || loop->in[LOOP_LIMIT] || loop->out_count > loop_count_carried(loop))
        return tests > 0;
    node_set_operand(loop, LOOP_LIMIT, build_int(b, ELEM_I64, 1));
    bool is_supported = target_supports_node(b, loop);
    node_set_operand(loop, LOOP_LIMIT, NULL);
    return is_supported;
}

/* A loop that continues while iteration + k < n has the limit n - k + 1. */
static Value *limit_iterations(Builder *b, Node *loop)
{
    Graph *body = loop->bodies[0];
    Conjunction conjunction = split_conjunction(graph_get_output(body, 0));
    if (get_rank(graph_get_output(body, 0)) != 0 || !is_limit_profitable(b, loop, &conjunction))
        return NULL;
    for (int i = 0; i < conjunction.count; i++) {
        Comparison test;
        int64_t offset;
        if (!match_counter_test(loop, conjunction.terms[i], &test, &offset))
            continue;
        Value *bound = get_outer_value(body, test.high);
        int64_t extra = test.slack + 1 - offset;
        bool may_overflow = extra > 0 && test.high->elem == ELEM_I64 &&
                            dim_get_upper_bound(get_entry(test.high, 0)) > INT64_MAX - extra;
        if (!value_is_typed(bound) || may_overflow || !begin_in_place_rewrite(b, loop))
            continue;
        Builder inside = builder_new(body);
        node_set_operand(body->sink, 0, build_without_term(&inside, &conjunction, i));
        set_trip_limit(b, loop, bound, extra);
        return signal_rewritten(b);
    }
    return NULL;
}

/* A loop-carried value that starts at k and is incremented by 1 is iteration + k. Gather indices
 * need no cast. */
static Value *replace_counter_by_iteration(Builder *b, Node *loop)
{
    Graph *body = loop->bodies[0];
    for (int i = 0; i < loop_count_carried(loop) && loop->in[LOOP_LIMIT]; i++) {
        Value *counter = get_carried_input(loop, i), *number = graph_get_input(body, LOOP_LIMIT);
        int64_t offset;
        if (loop->out[i]->uses || !match_induction_variable(loop, counter, &offset) ||
            get_rank(number) != 0 || !begin_in_place_rewrite(b, loop))
            continue;
        Builder inside = builder_new(body);
        if (offset)
            number = BUILD(&inside, OP_ADD, number, build_int(b, ELEM_I64, offset));
        Value *same_type = build_cast(&inside, number, counter->elem);
        while (counter->uses) {
            const Use *use = counter->uses;
            bool indexes = is_op(use->node, OP_GATHER) && use->index == 1;
            node_set_operand(use->node, use->index, indexes ? number : same_type);
        }
        remove_result(loop, i);
        return signal_rewritten(b);
    }
    return NULL;
}

static bool has_first_iteration(const Node *loop)
{
    const Value *limit = loop->in[LOOP_LIMIT], *first = loop->in[LOOP_CONDITION];
    return (!limit || dim_get_lower_bound(get_entry(limit, 0)) > 0) &&
           (!first || is_number(first, 1));
}

static bool is_same_initial_value(const Value *x, const Value *y)
{
    if (x->shape != y->shape)
        return false;
    const Node *fills[2] = {match_producer(x, OP_EXPAND), match_producer(y, OP_EXPAND)};
    if (fills[0] && fills[1]) {
        x = fills[0]->in[0];
        y = fills[1]->in[0];
    }
    return x == y || (is_constant(x) && is_constant(y) && x->shape == y->shape &&
                      constant_is_equal(x->constant, y->constant));
}

/* Returns whether carried value `copy` equals carried value `original` at each of its uses. */
static bool is_duplicate_carried(const Node *loop, int copy, int original)
{
    return copy != original && get_carried_next(loop, copy) == get_carried_next(loop, original) &&
           (is_same_initial_value(get_carried_initial(loop, copy),
                                  get_carried_initial(loop, original)) ||
            (!get_carried_input(loop, copy)->uses && has_first_iteration(loop)));
}

static Value *merge_carried(Builder *b, Node *loop)
{
    for (int i = 0; i < loop_count_carried(loop); i++)
        FOR_USES (use, get_carried_next(loop, i)) {
            int other = use->index - 1;
            if (use->node != loop->bodies[0]->sink || other < 0 ||
                other >= loop_count_carried(loop) || !is_duplicate_carried(loop, i, other) ||
                !begin_in_place_rewrite(b, loop))
                continue;
            value_replace_uses(get_carried_input(loop, i), get_carried_input(loop, other));
            value_replace_uses(loop->out[i], loop->out[other]);
            remove_result(loop, i);
            return signal_rewritten(b);
        }
    return NULL;
}

static const Rule rules[] = {
    {"limit-iterations",
     "Replace a loop's counter test by a trip count",
     limit_iterations,
     {OP_LOOP},
     .flags = ANY_OPERANDS},
    {"count-by-iteration",
     "Replace a loop-carried counter by the iteration number",
     replace_counter_by_iteration,
     {OP_LOOP},
     .flags = ANY_OPERANDS},
    {"merge-carried",
     "Merge duplicate loop-carried values",
     merge_carried,
     {OP_LOOP},
     .flags = ANY_OPERANDS},
};

const RuleSet loop_rules = {"loops", RULE_OPTIMIZE, RULES(rules)};
