/* Decompositions for small runtimes and accelerators: long concats, tiles, gathers, f16 weights. */
#include "passes/decompose/decompose.h"

/* concat(a..., b...) = concat(concat(a...), concat(b...)) */
static Value *split_concat_in_halves(Builder *b, Node *node)
{
    int half = node->in_count / 2, axis = node->attrs->axis;
    if (node->in_count <= 2 || !target_supports_op(b, OP_CONCAT, node->attrs, node->in, 2))
        return NULL;
    Value *first_half = build_concat(b, node->in, half, axis);
    Value *second_half = build_concat(b, node->in + half, node->in_count - half, axis);
    return BUILD_WITH(b, OP_CONCAT, node->attrs, first_half, second_half);
}

/* tile(x, n) = concat(x, x, ...), one axis after another */
static Value *convert_tile_to_concat(Builder *b, Node *node)
{
    enum { MAX_COPIES = 1024 };
    int64_t repeats[MAX_RANK];
    Value *x = node->in[0];
    if (value_get_ints(node->in[1], repeats, MAX_RANK) != get_rank(x) || !get_rank(x) ||
        !target_supports_op(b, OP_CONCAT, ATTRS(.axis = 0), OPERANDS(x, x)))
        return NULL;
    for (int axis = 0; axis < get_rank(x); axis++) {
        if (repeats[axis] < 1 || repeats[axis] > MAX_COPIES)
            return DECLINE(b, "`repeats` is %lld on axis %d, outside [1, %d]",
                           (long long)repeats[axis], axis, MAX_COPIES);
        Value **copies = NEW_ARRAY(get_scratch(b), Value *, repeats[axis]);
        for (int i = 0; i < repeats[axis]; i++)
            copies[i] = x;
        x = build_concat(b, copies, (int)repeats[axis], axis);
    }
    return x;
}

/* gather(x, i) = reshape(x[i:i+1]) */
static Value *gather_by_slicing(Builder *b, Node *node)
{
    int64_t index;
    if (node->attrs->batch_dims || value_get_ints(node->in[1], &index, 1) != 1 ||
        index == INT64_MAX)
        return NULL;
    int64_t end = index == -1 ? INT64_MAX : index + 1;
    Value *slice =
        keep_if_supported(b, build_strided_slice(b, node->in[0], node->attrs->axis, index, end, 1));
    return slice ? build_reshape(b, slice, node->out[0]->shape) : NULL;
}

/* Constant folding keeps half-precision weights, but this target cannot cast them at run time. */
static Value *store_weights_as_f32(Builder *b, Node *node)
{
    const Value *weights = node->in[0];
    if (!is_constant(weights) || !elem_is_float(weights->elem) ||
        !elem_is_computable(weights->elem) || node->attrs->elem != ELEM_F32)
        return NULL;
    return value_from_constant(
        b->model, constant_cast(b->model->arena, weights->constant, ELEM_F32), weights->shape);
}

static const Rule rules[] = {
    {"concat-in-halves", "Join a long list of tensors in several steps", split_concat_in_halves,
     .ops = {OP_CONCAT}},
    {"tile-by-joining", "Repeat a tensor by concatenating it", convert_tile_to_concat,
     .ops = {OP_TILE}},
    {"gather-by-slicing", "Replace a gather of one constant index by a slice", gather_by_slicing,
     .ops = {OP_GATHER}},
    {"store-weights-wide", "Store weights as f32 if the target cannot widen them",
     store_weights_as_f32, .ops = {OP_CAST}, .flags = OFF_BY_DEFAULT},
};

const RuleSet decompose_small_runtime_rules = {"decompose-for-small-runtimes", RULE_DECOMPOSE,
                                               RULES(rules)};
