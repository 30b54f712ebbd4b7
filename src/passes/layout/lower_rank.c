/* Decomposes transposes whose rank exceeds the target's maximum. */
#include "passes/decompose/decompose.h"
#include "passes/layout/chain.h"
#include "passes/layout/reshaping.h"

/* Returns the permutation that starts with the first `count` axes of `perm`, followed by the others
 * in ascending order. */
static Perm perm_take_prefix(Perm perm, int count)
{
    AxisSet rest = axes_from_range(0, perm.rank);
    for (int i = 0; i < count; i++)
        rest &= ~AXIS(perm.at[i]);
    FOR_AXES (axis, rest)
        perm.at[count++] = (uint8_t)axis;
    return perm;
}

/* transpose(x) = reshape(transpose(reshape(...))). Each transpose merges adjacent axes, and
 * positions as many result axes as the maximum rank allows. */
static Value *lower_transpose_rank(Builder *b, Node *node)
{
    int max_rank = get_target(b)->max_rank;
    Value *x = node->in[0];
    if (get_rank(x) <= max_rank)
        return NULL;
    FactoredTranspose rest = factor_transpose(x->shape, node->attrs->perm);
    const Shape *shape = node->out[0]->shape;
    /* Regrouping would move the axes of size 1 with this same transpose. */
    if (factored_is_identity(&rest) && has_same_non_unit_dims(x->shape, shape) &&
        reshape_is_computed(x->shape, shape))
        return build_unsqueeze(b, build_squeeze(b, x, shape_get_unit_axes(x->shape)),
                               shape_get_unit_axes(shape));
    while (!factored_is_identity(&rest)) {
        int count = rest.perm.rank;
        Perm first = rest.perm;
        FactoredTranspose step = rest;
        while (step.perm.rank > max_rank) {
            first = perm_take_prefix(rest.perm, --count);
            step = factor_transpose(&rest.factors, first);
        }
        if (factored_is_identity(&step))
            return DECLINE(
                b, "a transpose of rank %d cannot be split into transposes of rank %d or less",
                get_rank(node->in[0]), max_rank);
        x = build_transpose(b, build_cheapest_reshape(b, x, &step.factors), step.perm);
        Shape moved = shape_permute(&rest.factors, first);
        rest = factor_transpose(&moved, perm_compose(perm_invert(first), rest.perm));
    }
    return build_cheapest_reshape(b, x, shape);
}

static const Rule rules[] = {
    {"lower-transpose-rank",
     "Split a transpose of an unsupported rank into transposes of merged axes",
     lower_transpose_rank, .ops = {OP_TRANSPOSE}},
};

const RuleSet lower_rank_rules = {"lower-rank", RULE_DECOMPOSE, RULES(rules)};
