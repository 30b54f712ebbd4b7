/* Rules that fuse adjacent or parallel nodes into a matmul or a convolution. */
#include "ops/window.h"
#include "passes/fuse/fuse.h"

/* matmul(a, b) + c = matmul(a, b, c), for any c that broadcasts into the product */
static Value *fuse_summand(Builder *b, Node *node)
{
    for (int side = 0; side < 2; side++) {
        const Node *matmul = match_single_use_producer(node->in[side], OP_MATMUL);
        Value *summand = node->in[1 - side];
        if (!matmul || matmul->in[2] ||
            !shape_broadcasts_into(summand->shape, node->in[side]->shape))
            continue;
        /* A runtime may initialize its accumulator with the bias, so a large bias would absorb the
         * products. */
        if (is_constant(summand) && elem_is_float(summand->elem) &&
            !can_move_shift(b, summand, node->out[0], ROUNDED_OPERAND))
            continue;
        return build_with_operand(b, matmul, 2, summand);
    }
    return NULL;
}

/* Values with more uses are not searched for matmuls. */
enum { MAX_PROJECTIONS = 128 };

/* matmul(x, weights) + bias, where the bias is an operand, a separate add, or absent. */
typedef struct Projection {
    Value *weights, *bias, *result;
    bool is_transposed;
} Projection;

static bool is_bias(const Value *value, Dim columns)
{
    return is_constant(value) && get_rank(value) == 1 && dim_is_equal(get_dim(value, 0), columns);
}

static bool match_projection(const Builder *b, const Node *matmul, Projection *projection)
{
    if (!is_op(matmul, OP_MATMUL) || matmul->quant_mode != QUANT_NONE ||
        !is_constant(matmul->in[1]) || get_rank(matmul->in[1]) != 2 ||
        !can_change_constant(b, matmul->in[1]))
        return false;
    *projection =
        (Projection){matmul->in[1], matmul->in[2], matmul->out[0], matmul->attrs->transpose_b};
    Dim columns = get_dim(matmul->out[0], get_rank(matmul->out[0]) - 1);
    const Node *add = projection->bias ? NULL : get_rewritable_user(projection->result);
    Value *summand = add && is_op(add, OP_ADD) ? get_other_operand(add, projection->result) : NULL;
    if (is_bias(summand, columns)) {
        projection->bias = summand;
        projection->result = add->out[0];
    }
    return !projection->bias ||
           (is_bias(projection->bias, columns) && can_change_constant(b, projection->bias));
}

/* Stores the projections of the first operand of `node` that are compatible with it, ordered by
 * weight id, and returns their count. Returns 0 if two are equal, so that CSE merges them first. */
static int find_projections(const Builder *b, const Node *node, Projection *projections)
{
    int count = 0;
    FOR_USES (use, node->in[0]) {
        Projection found;
        if (use->index != 0 || !match_projection(b, use->node, &found) ||
            use->node->attrs->transpose_a != node->attrs->transpose_a)
            continue;
        for (int i = 0; i < count; i++)
            if (projections[i].weights == found.weights &&
                projections[i].is_transposed == found.is_transposed &&
                projections[i].bias == found.bias)
                return 0;
        int index = count++;
        for (; index > 0 && projections[index - 1].weights->id > found.weights->id; index--)
            projections[index] = projections[index - 1];
        projections[index] = found;
    }
    return count;
}

/* matmul(x, u), matmul(x, v), matmul(x, w) = split(matmul(x, concat(u, v, w))) */
static Value *merge_projections(Builder *b, Node *node)
{
    Value *x = node->in[0];
    Projection projections[MAX_PROJECTIONS];
    if (x->use_count < 3 || x->use_count > MAX_PROJECTIONS ||
        !match_projection(b, node, projections))
        return NULL;
    int count = find_projections(b, node, projections), axis = get_rank(node->out[0]) - 1;
    if (count < 3)
        return NULL;
    Value *weights[MAX_PROJECTIONS], *biases[MAX_PROJECTIONS];
    int64_t sizes[MAX_PROJECTIONS];
    bool has_bias = false;
    for (int i = 0; i < count; i++) {
        Shape vector = {1, {get_dim(projections[i].result, axis)}};
        sizes[i] = vector.dims[0].offset;
        weights[i] = projections[i].weights;
        if (projections[i].is_transposed != node->attrs->transpose_b)
            weights[i] = build_transpose(b, weights[i], perm_make_swap(2, 0, 1));
        biases[i] = projections[i].bias ? projections[i].bias : build_splat(b, x->elem, &vector, 0);
        has_bias = has_bias || projections[i].bias;
    }
    Value *merged = build_concat(b, weights, count, node->attrs->transpose_b ? 0 : 1);
    merged = build_copy(b, node, NULL, (Value *const[]){x, merged, NULL})->out[0];
    if (has_bias)
        merged = BUILD(b, OP_ADD, merged, build_concat(b, biases, count, 0));
    Value *operands[] = {merged, build_ints(b, (Ints){sizes, count})};
    const Node *split = build_node(b, OP_SPLIT, ATTRS(.axis = axis), operands, 2, count);
    for (int i = 0; i < count; i++)
        add_replacement(b, projections[i].result, split->out[i]);
    return signal_rewritten(b);
}

/* Returns the only non-constant input of the element-wise expression that computes `value`. Returns
 * NULL if there are several, or if the expression has more than `*nodes_left` nodes. */
static Value *find_elementwise_source(Value *value, int *nodes_left)
{
    const Node *node = get_rewritable_producer(value);
    if (!node || !has_trait(node, ELEMENTWISE))
        return value;
    if (--*nodes_left < 0)
        return NULL;
    Value *source = NULL;
    for (int i = 0; i < node->in_count; i++) {
        if (!node->in[i] || is_constant(node->in[i]))
            continue;
        Value *found = find_elementwise_source(node->in[i], nodes_left);
        if (!found || (source && found != source))
            return NULL;
        source = found;
    }
    return source;
}

/* A matmul over the channels of an image, followed by a transpose to the target's layout, is a 1x1
 * convolution in that layout. The bias can then be fused, and the transpose moves upstream. */
static Value *convert_matmul_to_conv(Builder *b, Node *node)
{
    Perm perm = node->attrs->perm;
    Layout layout = get_target(b)->layout;
    if (perm.rank != 4 || !perm_is_equal(perm, get_layout_perm(CHANNELS_LAST, layout, 4)) ||
        !has_single_use(node->in[0]))
        return NULL;
    const Node *matmul =
        match_single_use_producer(find_elementwise_source(node->in[0], &(int){24}), OP_MATMUL);
    if (!matmul || matmul->in[2] || matmul->attrs->transpose_a || get_rank(matmul->in[0]) != 4 ||
        get_rank(matmul->in[1]) != 2 || !can_change_constant(b, matmul->in[1]))
        return NULL;
    /* Unlike a matmul, a convolution rejects an empty image. */
    if (dim_get_lower_bound(get_dim(matmul->in[0], 1)) < 1 ||
        dim_get_lower_bound(get_dim(matmul->in[0], 2)) < 1)
        return NULL;
    Value *weights = matmul->in[1];
    if (!matmul->attrs->transpose_b)
        weights = build_transpose(b, weights, perm_make_swap(2, 0, 1));
    weights = build_unsqueeze(b, weights, axes_from_range(2, 4));
    const Attrs *attrs =
        ATTRS(.layout = layout, .filter = perm_make_identity(4), .groups = 1, .strides = INTS(1, 1),
              .dilations = INTS(1, 1), .pads = INTS(0, 0, 0, 0));
    Value *conv = BUILD_WITH(b, OP_CONV, attrs, build_transpose(b, matmul->in[0], perm), weights);
    add_replacement(b, matmul->out[0], build_transpose(b, conv, perm_invert(perm)));
    return signal_rewritten(b);
}

/* Returns whether the window of `larger` contains that of `smaller`, and stores the `weight_pads`
 * that align them. */
static bool match_nested_window(const Node *smaller, const Node *larger, int64_t *weight_pads)
{
    int64_t smaller_pads[2 * MAX_RANK], larger_pads[2 * MAX_RANK];
    if (!window_get_pads(smaller, smaller_pads) || !window_get_pads(larger, larger_pads))
        return false;
    int rank = get_rank(larger->in[1]);
    for (int i = 0; i < get_spatial_rank(larger); i++) {
        int axis = perm_invert(larger->attrs->filter).at[2 + i];
        int64_t excess = window_get_size(larger, i).offset - window_get_size(smaller, i).offset;
        weight_pads[axis] = larger_pads[i] - smaller_pads[i];
        weight_pads[rank + axis] = excess - weight_pads[axis];
        if (weight_pads[axis] < 0 || weight_pads[axis] > excess ||
            smaller->attrs->strides.at[i] != larger->attrs->strides.at[i])
            return false;
    }
    return true;
}

static const Node *match_conv_branch(const Builder *b, const Value *value)
{
    const Node *conv = match_single_use_producer(value, OP_CONV);
    return conv && value->elem == ELEM_F32 && ints_are_all(conv->attrs->dilations, 1) &&
                   has_constant_operands_from(conv, 1) && can_change_constant(b, conv->in[1])
               ? conv
               : NULL;
}

/* conv(x, v) + conv(x, w) = conv(x, v + pad(w)), for networks that train with parallel branches */
static Value *merge_parallel_convs(Builder *b, Node *node)
{
    const Node *convs[] = {match_conv_branch(b, node->in[0]), match_conv_branch(b, node->in[1])};
    if (!convs[0] || !convs[1] || convs[0]->in[0] != convs[1]->in[0] ||
        !shape_is_equal(node->in[0]->shape, node->in[1]->shape) ||
        convs[0]->attrs->groups != convs[1]->attrs->groups ||
        convs[0]->attrs->layout != convs[1]->attrs->layout ||
        !perm_is_equal(convs[0]->attrs->filter, convs[1]->attrs->filter))
        return NULL;
    for (int side = 0; side < 2; side++) {
        const Node *larger = convs[side], *smaller = convs[1 - side];
        int64_t weight_pads[2 * MAX_RANK] = {0};
        if (!match_nested_window(smaller, larger, weight_pads))
            continue;
        require_safe_merge(b, can_add_weights(b, larger->in[1], smaller->in[1]));
        for (int i = 0; i < 2; i++)
            require_safe_merge(b,
                               !convs[i]->in[2] || can_move_shift(b, convs[i]->in[2], node->out[0],
                                                                  ROUNDED_OPERAND));
        Value *padded = BUILD(b, OP_PAD, smaller->in[1],
                              build_ints(b, (Ints){weight_pads, 2 * get_rank(larger->in[1])}));
        Value *operands[] = {larger->in[0], BUILD(b, OP_ADD, larger->in[1], padded), larger->in[2]};
        if (smaller->in[2])
            operands[2] =
                larger->in[2] ? BUILD(b, OP_ADD, larger->in[2], smaller->in[2]) : smaller->in[2];
        return build_copy(b, larger, NULL, operands)->out[0];
    }
    return decline(b, "neither convolution window contains the other with equal strides");
}

static const Rule rules[] = {
    {"merge-branches", "Turn a sum of convolutions of one value into one", merge_parallel_convs,
     .ops = {OP_ADD}},
    {"product-as-conv", "Turn a matmul over an image's channels into a 1x1 convolution",
     convert_matmul_to_conv, .ops = {OP_TRANSPOSE}},
    {"merge-projections", "Turn three or more matmuls of one value into one and a split",
     merge_projections, .ops = {OP_MATMUL}},
    {"fuse-matmul-add", "Fuse an add into the bias of a matmul", fuse_summand, .ops = {OP_ADD}},
};

const RuleSet fuse_product_rules = {.name = "fuse-products", RULES(rules)};
