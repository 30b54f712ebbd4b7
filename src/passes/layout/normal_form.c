/* The rules that replace a chain of reshapes and transposes by a cheaper one. */
#include "ops/axis_map.h"
#include "passes/layout/chain.h"
#include "passes/layout/reshaping.h"
#include "passes/passes.h"
#include "rewrite/match.h"

/* Replaces a chain by the cheapest equivalent one, starting at the value that saves the most. */
static Value *shorten_chain(Builder *b, Node *node)
{
    Chain chain = chain_init(node->out[0]);
    Value *start = NULL;
    TransposePlan best, plan;
    int saving = 0;
    while (chain_extend(&chain)) {
        bool is_shortest = chain.length == 1 && !factored_is_identity(&chain.transform);
        if (is_shortest || !plan_transpose(b, &chain, &chain.transform, &plan))
            continue;
        /* With no saving, an earlier start still lets a shared node be erased with its last
         * user. */
        bool releases_shared =
            chain.is_shared && plan.cost < 2 * STEP_COST && chain.cost - plan.cost == saving;
        if (chain.cost - plan.cost > saving || releases_shared) {
            saving = chain.cost - plan.cost;
            start = chain.start;
            best = plan;
        }
    }
    return start ? build_transpose_plan(b, &best, start, node->out[0]->shape) : NULL;
}

/* reshape(reshape(x), s) = reshape(x, s), for shapes that are known only at run time. */
static Value *merge_reshapes(Builder *b, Node *node)
{
    const Node *inner = node->in[0]->producer;
    const Value *result = node->out[0];
    if (!inner || !has_trait(inner, RESHAPES) || inner->quant_mode != QUANT_NONE ||
        node->attrs->zero_copies || (value_is_typed(result) && shape_is_global(result->shape)))
        return NULL;
    return build_with_operand(b, node, 0, inner->in[0]);
}

/* A gather is as fast as a transpose only if it copies at least MIN_RUN_BYTES contiguous bytes. */
enum { MIN_RUN_BYTES = 64, MAX_INDEX_COUNT = 1 << 16 };

/* Returns the first axis past `after` that turns `from` into `to` when replaced by `count` axes, or
 * -1. */
static int find_replaced_axis(const Shape *from, const Shape *to, int after, int count)
{
    for (int axis = after + 1; axis < from->rank; axis++) {
        Shape retained = shape_remove_axes(from, AXIS(axis));
        Shape found = shape_remove_axes(to, axes_from_range(axis, axis + count));
        if (shape_is_equal(&retained, &found) && dim_is_const(from->dims[axis]))
            return axis;
    }
    return -1;
}

/* Builds `chain` as a gather along `axis` of its start. Returns NULL if other axes move. */
static Value *build_shuffle_gather(Builder *b, const Chain *chain, int axis, int index_rank)
{
    const Shape *from = chain->start->shape, *to = chain->end->shape;
    AxisFactors factored;
    if (!factor_axis(&chain->transform, from, axis, &factored))
        return NULL;
    for (int i = 0; i < factored.perm.rank; i++)
        if (!axes_has(factored.of_axis, i) && factored.perm.at[i] != i)
            return NULL;
    int64_t count = from->dims[axis].offset;
    int64_t run = dim_estimate(shape_multiply_dims(from, axes_from_range(axis + 1, from->rank)));
    Shape index_shape = shape_remove_axes(to, ~axes_from_range(axis, axis + index_rank));
    if (count > MAX_INDEX_COUNT ||
        run < MIN_RUN_BYTES / MAX(elem_info[chain->end->elem].bits / 8, 1) ||
        !shape_is_static(&index_shape) ||
        !fits_constant_budget(b, (int64_t)elem_count_bytes(ELEM_I32, count)))
        return NULL;

    int64_t *numbers = NEW_ARRAY(get_scratch(b), int64_t, count);
    for (int64_t i = 0; i < count; i++)
        numbers[i] = i;
    Shape factors = shape_remove_axes(&factored.factors, ~factored.of_axis);
    Value *indices = build_constant(b, ELEM_I32, &factors, numbers, ELEM_I64);
    indices = build_transpose(b, indices, perm_restrict(factored.perm, factored.of_axis));
    return BUILD_WITH(b, OP_GATHER, ATTRS(.axis = axis), chain->start,
                      build_reshape(b, indices, &index_shape));
}

/* reshape(transpose(reshape(x))) = gather(x, constant), where only one axis of x is shuffled. */
static Value *convert_shuffle_to_gather(Builder *b, Node *node)
{
    const Node *user = get_single_user(node->out[0]);
    FactoredTranspose user_transform;
    if (user && factor_node(user, &user_transform))
        return NULL;
    Chain chain = chain_init(node->out[0]);
    while (chain_extend(&chain) && !chain.is_shared) {
        int index_rank = get_rank(chain.end) - get_rank(chain.start) + 1;
        if (chain.length < 3 || index_rank < 1 || factored_is_identity(&chain.transform))
            continue;
        for (int axis = -1; (axis = find_replaced_axis(chain.start->shape, chain.end->shape, axis,
                                                       index_rank)) >= 0;) {
            Value *gathered = build_shuffle_gather(b, &chain, axis, index_rank);
            if (gathered)
                return gathered;
        }
    }
    return NULL;
}

static const Rule chain_rules[] = {
    {"merge-reshapes", "Skip a reshape that feeds one to a computed shape", merge_reshapes,
     .ops = {OP_RESHAPE}, .flags = ANY_OPERANDS},
    {"shorten-movement", "Replace a chain of reshapes and transposes by the cheapest equal one",
     shorten_chain, .ops = {OP_TRANSPOSE, OP_DEPTH_TO_SPACE, OP_SPACE_TO_DEPTH},
     .traits = RESHAPES},
};

static const Rule gather_rules[] = {
    {"gather-shuffle", "Turn a shuffle of long runs along one axis into a gather",
     convert_shuffle_to_gather, .traits = RESHAPES},
};

static const RuleSet shorten_rules = {"movement-chains", RULE_OPTIMIZE, RULES(chain_rules)};
static const RuleSet shuffle_rules = {"movement-gathers", RULE_OPTIMIZE, RULES(gather_rules)};

const RuleSet movement_rules = {"movement", RULE_OPTIMIZE,
                                .parts =
                                    (const RuleSet *const[]){&shorten_rules, &absorb_movement_rules,
                                                             &shuffle_rules, &hoist_rules, NULL}};
