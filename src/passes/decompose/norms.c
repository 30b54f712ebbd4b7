/* Softmax and the normalizations. */
#include "ops/rows.h"
#include "ops/window.h"
#include "passes/decompose/decompose.h"
#include "rewrite/merge_guard.h"

static Value *build_affine(Builder *b, Value *x, Value *scale, Value *bias)
{
    if (scale)
        x = BUILD(b, OP_MUL, x, build_cast(b, scale, x->elem));
    return bias ? BUILD(b, OP_ADD, x, build_cast(b, bias, x->elem)) : x;
}

/* Applies the optional scale and bias of `node` to `x`. */
static Value *apply_norm_affine(Builder *b, const Node *node, Value *x)
{
    return build_affine(b, x, node->in_count > 1 ? node->in[1] : NULL,
                        node->in_count > 2 ? node->in[2] : NULL);
}

/* Builds the op of `node` on `x` without scale and bias, or returns NULL if it is unsupported. */
static Value *try_norm_without_affine(Builder *b, const Node *node, Value *x, AxisSet axes)
{
    Attrs attrs = {.axes = axes, .epsilon = node->attrs->epsilon};
    return keep_if_supported(b, BUILD_WITH(b, node->op->id, &attrs, x));
}

/* f(x, axes) = transpose(f(transpose(x), last axes)), with those merged into one if need be */
static Value *normalize_last_axes(Builder *b, Node *node)
{
    int rank = get_rank(node->in[0]), first = rank - axes_count(node->attrs->axes);
    Perm perm = perm_move_to_end(rank, node->attrs->axes);
    Value *x = build_transpose(b, node->in[0], perm);
    Value *y = try_norm_without_affine(b, node, x, axes_from_range(first, rank));
    if (!y)
        y = try_norm_without_affine(b, node, build_merged_axes(b, x, first, rank), AXIS(first));
    if (!y)
        return NULL;
    y = build_reshape_from_sources(b, y, x->shape, x, NULL);
    return apply_norm_affine(b, node, build_transpose(b, y, perm_invert(perm)));
}

static const Attrs *get_keep_dims_attrs(Builder *b, const Node *node)
{
    Attrs *attrs = arena_copy(get_scratch(b), node->attrs, 1, sizeof *attrs);
    attrs->keep_dims = true;
    return attrs;
}

static Value *expand_softmax(Builder *b, Node *node)
{
    const char *formula = is_op(node, OP_SOFTMAX)
                              ? "x: e = exp(x - reduce_max(x)); e / reduce_sum(e)"
                              : "x: d = x - reduce_max(x); d - log(reduce_sum(exp(d)))";
    return FORMULA_WITH(b, get_keep_dims_attrs(b, node), formula, node->in[0]);
}

static Value *expand_l2_normalize(Builder *b, Node *node)
{
    const char *formula = node->attrs->epsilon > 0
                              ? "x: x / max(reduce_l2(x), epsilon)"
                              : "x: length = reduce_l2(x); x / select(length == 0, inf, length)";
    return FORMULA_WITH(b, get_keep_dims_attrs(b, node), formula, node->in[0]);
}

/* Computes `node` in float32. In float16 a square overflows above 255 and `epsilon` may underflow.
 */
static Value *build_norm_in_float32(Builder *b, const Node *node)
{
    Value **operands = copy_operands(b, node);
    for (int i = 0; i < node->in_count; i++)
        operands[i] = operands[i] ? build_cast(b, operands[i], ELEM_F32) : NULL;
    return build_cast(b, build_copy(b, node, NULL, operands)->out[0], node->out[0]->elem);
}

/* Without rsqrt, this builds the pattern that runtimes recognize and fuse again. */
static Value *expand_layer_norm(Builder *b, Node *node)
{
    if (elem_info[node->in[0]->elem].bits == 16)
        return build_norm_in_float32(b, node);
    const Attrs *attrs = get_keep_dims_attrs(b, node);
    bool subtracts_mean = is_op(node, OP_LAYER_NORM);
    Value *x = node->in[0], *scale = node->in[1], *bias = subtracts_mean ? node->in[2] : NULL;
    if (subtracts_mean)
        x = FORMULA_WITH(b, attrs, "x: x - reduce_mean(x)", x);
    if (!target_supports_op(b, OP_RSQRT, NULL, OPERANDS(build_scalar(b, x->elem, 1)))) {
        x = FORMULA_WITH(b, attrs, "x: x / sqrt(reduce_mean(pow(x, 2)) + epsilon)", x);
        return build_affine(b, x, scale, bias);
    }
    Value *factor = FORMULA_WITH(b, attrs, "x: rsqrt(reduce_mean(x * x) + epsilon)", x);
    /* A scale that is constant along the axes can go on the factor, which is far smaller than x. */
    if (scale && shape_broadcasts_into(scale->shape, factor->shape))
        return build_affine(b, x, build_affine(b, factor, scale, NULL), bias);
    return build_affine(b, BUILD(b, OP_MUL, x, factor), scale, bias);
}

/* batch_norm(x) = x * k + (bias - mean * k), where k = scale / sqrt(variance + epsilon). Where the
 * two products could cancel, it is (x - mean) * k + bias. */
static Value *expand_batch_norm(Builder *b, Node *node)
{
    Value *x = node->in[0], *vectors[5];
    if (elem_info[x->elem].bits == 16)
        return build_norm_in_float32(b, node);
    for (int i = 1; i < 5; i++)
        vectors[i] = build_cast(b, node->in[i], x->elem);
    Value *factor =
        FORMULA_WITH(b, node->attrs, "scale, variance: scale / sqrt(variance + epsilon)",
                     vectors[1], vectors[4]);
    Value *shift = vectors[2];
    if (can_separate_mean(b, node, EXACT_OPERAND))
        shift = FORMULA(b, "bias, mean, k: bias - mean * k", vectors[2], vectors[3], factor);
    else
        x = BUILD(b, OP_SUB, x, build_along_axis(b, vectors[3], node->attrs->axis, get_rank(x)));
    factor = build_along_axis(b, factor, node->attrs->axis, get_rank(x));
    return build_affine(b, x, factor, build_along_axis(b, shift, node->attrs->axis, get_rank(x)));
}

static Value *build_per_channel_operand(Builder *b, const Node *node, int operand)
{
    int rank = get_rank(node->in[0]);
    return build_along_axis(b, node->in[operand], get_channel_axis(node->attrs->layout, rank),
                            rank);
}

static Value *build_layer_norm(Builder *b, const Node *node, AxisSet axes, Value *x, Value *scale,
                               Value *bias)
{
    return BUILD_WITH(b, OP_LAYER_NORM, ATTRS(.axes = axes, .epsilon = node->attrs->epsilon), x,
                      scale, bias);
}

/* An instance norm is a layer norm over the spatial axes. */
static Value *expand_instance_norm(Builder *b, Node *node)
{
    Value *x = node->in[0];
    if (needs_layout_conversion(b, node))
        return NULL;
    Value *scale = build_per_channel_operand(b, node, 1),
          *bias = build_per_channel_operand(b, node, 2);
    return build_layer_norm(b, node, get_spatial_axes(node->attrs->layout, get_rank(x)), x, scale,
                            bias);
}

/* group_norm(x) = instance_norm(x as [batch, groups, rest]) * scale + bias */
static Value *convert_group_to_instance_norm(Builder *b, Node *node)
{
    Value *x = node->in[0];
    if (needs_layout_conversion(b, node) || node->attrs->layout != CHANNELS_FIRST)
        return NULL;
    Dim groups = dim_from_int(node->attrs->groups), members = dim_floor_div(get_dim(x, 1), groups);
    Dim rest = dim_mul(members, shape_multiply_dims(x->shape, axes_from_range(2, get_rank(x))));
    Value *ones = build_splat(b, x->elem, SHAPE(groups), 1);
    Value *zeros = build_splat(b, x->elem, SHAPE(groups), 0);
    Value *y = build_reshape(b, x, SHAPE(get_dim(x, 0), groups, rest));
    y = keep_if_supported(b, BUILD_WITH(b, OP_INSTANCE_NORM, node->attrs, y, ones, zeros));
    if (!y)
        return NULL;
    y = build_reshape_from_sources(b, y, x->shape, x, NULL);
    Value *scale = build_per_channel_operand(b, node, 1);
    return build_affine(b, y, scale, build_per_channel_operand(b, node, 2));
}

/* A layer norm of x as [batch, pixels, groups, members] or [batch, groups, members, pixels]. */
static Value *convert_group_to_layer_norm(Builder *b, Node *node)
{
    if (needs_layout_conversion(b, node))
        return NULL;
    Value *x = node->in[0];
    Layout layout = node->attrs->layout;
    int rank = get_rank(x), group_axis = layout == CHANNELS_FIRST ? 1 : 2;
    Dim groups = dim_from_int(node->attrs->groups), one = dim_from_int(1);
    Dim members = dim_floor_div(get_dim(x, get_channel_axis(layout, rank)), groups);
    Dim pixels = shape_multiply_dims(x->shape, get_spatial_axes(layout, rank));
    Shape split = layout == CHANNELS_FIRST ? *SHAPE(get_dim(x, 0), groups, members, pixels)
                                           : *SHAPE(get_dim(x, 0), pixels, groups, members);
    Shape vector = {4 - group_axis, {groups, members, one}};
    Value *y = build_reshape(b, x, &split);
    Value *scale = build_reshape_from_sources(b, node->in[1], &vector, x, NULL);
    Value *bias = build_reshape_from_sources(b, node->in[2], &vector, x, NULL);
    y = build_layer_norm(b, node, axes_from_range(1, 4) & ~AXIS(group_axis), y, scale, bias);
    return build_reshape_from_sources(b, y, x->shape, x, NULL);
}

/* The sum over neighbouring channels is an average pool of x^2 as a one-channel image. */
static Value *expand_lrn(Builder *b, Node *node)
{
    if (needs_layout_conversion(b, node))
        return NULL;
    Value *x = node->in[0];
    Layout layout = node->attrs->layout;
    int rank = get_rank(x), axis = get_channel_axis(layout, rank), size = node->attrs->size;
    Value *image = build_merged_axes(b, BUILD(b, OP_MUL, x, x), axis + 1, rank);
    image =
        build_unsqueeze(b, build_merged_axes(b, image, 0, axis), AXIS(get_channel_axis(layout, 4)));
    Attrs pool = {.layout = layout,
                  .window = INTS(size, 1),
                  .strides = INTS(1, 1),
                  .dilations = INTS(1, 1),
                  .pads = INTS((size - 1) / 2, 0, size / 2, 0),
                  .count_pads = true};
    Value *mean =
        build_reshape_from_sources(b, BUILD_WITH(b, OP_AVG_POOL, &pool, image), x->shape, x, NULL);
    return FORMULA_WITH(b, node->attrs, "x, mean, n: x / pow(mean * (n * alpha) + gamma, beta)", x,
                        mean, build_int(b, x->elem, size));
}

static const Rule rules[] = {
    {"normalize-last-axes", "Normalize along the last axes, between transposes",
     normalize_last_axes,
     .ops = {OP_SOFTMAX, OP_LOG_SOFTMAX, OP_LAYER_NORM, OP_RMS_NORM, OP_L2_NORMALIZE}},
    {"decompose-softmax", "Write softmax in arithmetic", expand_softmax,
     .ops = {OP_SOFTMAX, OP_LOG_SOFTMAX}},
    {"decompose-l2-normalize", "Divide by the L2 norm", expand_l2_normalize,
     .ops = {OP_L2_NORMALIZE}},
    {"decompose-layer-norm", "Write layer and RMS norms in arithmetic", expand_layer_norm,
     .ops = {OP_LAYER_NORM, OP_RMS_NORM}},
    {"decompose-batch-norm", "Write a batch norm as a product and a sum", expand_batch_norm,
     .ops = {OP_BATCH_NORM}},
    {"decompose-instance-norm", "Write an instance norm as a layer norm", expand_instance_norm,
     .ops = {OP_INSTANCE_NORM}},
    {"group-norm-as-instance-norm", "Write a group norm as an instance norm of the groups",
     convert_group_to_instance_norm, .ops = {OP_GROUP_NORM}},
    {"decompose-group-norm", "Write a group norm as a layer norm", convert_group_to_layer_norm,
     .ops = {OP_GROUP_NORM}},
    {"decompose-lrn", "Sum over neighbouring channels with a pool", expand_lrn, .ops = {OP_LRN}},
};

const RuleSet decompose_norm_rules = {"decompose-norms", RULE_DECOMPOSE, RULES(rules)};
