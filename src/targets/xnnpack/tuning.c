/* The rules match f32 nodes, with images as [batch, height, width, channels]. */
#include "targets/xnnpack/tuning.h"

#include "formats/tflite/write/lower.h"
#include "ops/window.h"
#include "rewrite/match.h"
#include "rewrite/merge_guard.h"

enum { HEIGHT = 1, WIDTH = 2, CHANNELS = 3 };

static bool is_float_image(const Value *value)
{
    return value->elem == ELEM_F32 && get_rank(value) == 4 &&
           dim_is_const(get_dim(value, CHANNELS));
}

static bool is_float_layer(const Node *conv)
{
    return is_float_image(conv->in[0]) && has_constant_operands_from(conv, 1);
}

static int64_t get_static_size(const Value *value, int axis)
{
    return get_dim(value, axis).offset;
}

/* A convolution with weights in the order of CONV_2D, or of DEPTHWISE_CONV_2D if it has groups. */
static Value *build_pointwise(Builder *b, Value *x, Value *weights, Value *bias, int groups)
{
    Attrs attrs = {.layout = CHANNELS_LAST,
                   .filter = perm_make_move(4, groups > 1 ? 0 : 1, CHANNELS),
                   .groups = groups,
                   .strides = INTS(1, 1),
                   .dilations = INTS(1, 1),
                   .pads = INTS(0, 0, 0, 0)};
    return BUILD_WITH(b, OP_CONV, &attrs, x, weights, bias);
}

/* No constant folding follows, so new weights are created as constants. */
static Value *make_weight_view(Builder *b, const Value *weights, const View *view,
                               const Shape *shape)
{
    return value_from_constant(
        b->model, constant_apply_view(b->model->arena, weights->constant, view), shape);
}

/* The bias of a layer that computes several pixels at once. */
static Value *repeat_bias(Builder *b, const Node *conv, int64_t count)
{
    const Value *bias = conv->in[2];
    int64_t size = bias ? get_static_size(bias, 0) : 0;
    View view = {.rank = 2, .shape = {count, size}, .strides = {0, 1}};
    return bias ? make_weight_view(b, bias, &view, SHAPE(dim_from_int(count * size))) : NULL;
}

/* Moves the activation after `conv`, if any, onto its replacement *y, where it can be fused.
 * Returns the old value that *y then replaces. */
static Value *move_activation(Builder *b, const Node *conv, Value **y)
{
    const Node *user = get_rewritable_user(conv->out[0]);
    if (match_activation(user) == ACTIVATION_NONE || user->in[0] != conv->out[0])
        return conv->out[0];
    *y = build_with_operand(b, user, 0, *y);
    return user->out[0];
}

/* x * scale + shift = a depthwise convolution of one tap, which takes one pass and can clamp */
static Value *scale_by_convolving(Builder *b, Node *node)
{
    Value *product, *shift, *x, *scale;
    if (!match_constant_operand(node, &product, &shift) ||
        !match_constant_operand(match_single_use_producer(product, OP_MUL), &x, &scale) ||
        !is_float_image(x) || !shape_is_equal(x->shape, node->out[0]->shape) ||
        find_varying_axis(scale, 4) != CHANNELS || find_varying_axis(shift, 4) != CHANNELS ||
        !can_move_shift(b, shift, node->out[0], ROUNDED_OPERAND))
        return NULL;
    Dim one = dim_from_int(1), channels = get_dim(x, CHANNELS);
    return build_pointwise(b, x, fold_reshape(b, scale, SHAPE(one, one, one, channels)),
                           fold_reshape(b, shift, SHAPE(channels)), (int)channels.offset);
}

/* Above this tap count there is no depthwise kernel, and each channel is a separate matmul. */
enum { MAX_DEPTHWISE_TAPS = 25 };

/* Convolves with every second tap along `axis`. With an odd tap count, both halves stay
 * centered. */
static Value *convolve_alternate_taps(Builder *b, const Node *conv, int axis, int first)
{
    int64_t dilations[] = {conv->attrs->dilations.at[0], conv->attrs->dilations.at[1]};
    dilations[axis - HEIGHT] *= 2;
    Attrs attrs = *conv->attrs;
    attrs.dilations = (Ints){dilations, 2};
    attrs.padding = PADDING_SAME_UPPER;
    attrs.pads = INTS(0, 0, 0, 0);
    const Value *weights = conv->in[1];
    int64_t width = get_static_size(weights, WIDTH), channels = get_static_size(weights, CHANNELS);
    View view = {.rank = 4,
                 .shape = {1, get_static_size(weights, HEIGHT), width, channels},
                 .strides = {0, width * channels, channels, 1}};
    view.offset = first * view.strides[axis];
    view.shape[axis] = view.shape[axis] / 2 + !first;
    view.strides[axis] *= 2;
    Shape shape = shape_from_ints(b->cx, view.shape, 4);
    Value *taps = make_weight_view(b, weights, &view, &shape);
    Value *operands[] = {conv->in[0], taps, first ? NULL : conv->in[2]};
    return build_copy(b, conv, &attrs, operands)->out[0];
}

static int64_t count_split_taps(int64_t taps)
{
    return taps % 2 ? taps / 2 + 1 : taps;
}

/* depthwise(x, w) = depthwise(x, even taps) + depthwise(x, odd taps) */
static Value *split_depthwise_taps(Builder *b, Node *node)
{
    if (!is_float_layer(node) || !conv_is_depthwise(node) ||
        !ints_are_all(node->attrs->strides, 1) ||
        !dim_is(count_output_channels(node), node->attrs->groups) ||
        !window_fits_padding(node, PADDING_SAME_UPPER) || !can_change_constant(b, node->in[1]))
        return NULL;
    int64_t height = get_static_size(node->in[1], HEIGHT),
            width = get_static_size(node->in[1], WIDTH);
    if (height * width <= MAX_DEPTHWISE_TAPS ||
        count_split_taps(height) * count_split_taps(width) > MAX_DEPTHWISE_TAPS)
        return NULL;
    int axis =
        count_split_taps(height) * width <= height * count_split_taps(width) ? HEIGHT : WIDTH;
    Value *even = convolve_alternate_taps(b, node, axis, 0);
    return BUILD(b, OP_ADD, even, convolve_alternate_taps(b, node, axis, 1));
}

/* Kernels compute at least this many output channels at once. */
enum { LANES = 8 };

/* The width of the window that computes this many neighbouring pixels as the channels of one. */
static int64_t count_widened_taps(const Node *conv, int64_t pixels)
{
    return get_static_size(conv->in[1], WIDTH) + (pixels - 1) * conv->attrs->strides.at[1];
}

/* Returns the cost, in multiplications, of computing `pixels` pixels per step. */
static double estimate_conv_cost(const Node *conv, int64_t pixels)
{
    const Value *weights = conv->in[1];
    double lanes = (double)MAX(get_static_size(weights, 0), LANES);
    double taps = (double)count_widened_taps(conv, pixels);
    double steps = (double)dim_estimate(
        shape_multiply_dims(conv->out[0]->shape, axes_from_range(0, CHANNELS)));
    return steps / (double)pixels * lanes * taps * (double)get_static_size(weights, HEIGHT) *
           (double)get_static_size(weights, CHANNELS);
}

static bool is_dense_convolution(const Node *node)
{
    return is_op(node, OP_CONV) && is_float_layer(node) && node->attrs->groups == 1 &&
           !is_depthwise(node);
}

/* Returns whether `saving` multiplications are a significant share of all convolutions in
 * `graph`. */
static bool is_significant_saving(const Graph *graph, double saving)
{
    enum { MIN_SAVING = 1 << 20, MIN_SHARE_DIVISOR = 100 };
    double limit = saving < MIN_SAVING ? -1 : saving * MIN_SHARE_DIVISOR;
    for (const Node *node = graph->first; node && limit > 0; node = node->next)
        limit -= is_dense_convolution(node) ? estimate_conv_cost(node, 1) : 0;
    return limit > 0;
}

/* The weights grow quadratically, so a higher pixel count must be clearly faster. A count that does
 * not divide the width needs a pad and a slice, which are cheap only for a single row. */
static int64_t choose_pixels_per_step(const Builder *b, const Node *conv)
{
    const Value *weights = conv->in[1], *result = conv->out[0];
    int64_t taps = get_static_size(weights, WIDTH), best = 1;
    int64_t column = (int64_t)constant_get_bytes(weights->constant) / taps;
    for (int64_t pixels = 2; pixels * get_static_size(weights, 0) <= LANES; pixels++)
        if ((get_static_size(result, WIDTH) % pixels == 0 ||
             get_static_size(result, HEIGHT) == 1) &&
            estimate_conv_cost(conv, pixels) < 0.75 * estimate_conv_cost(conv, best) &&
            fits_constant_budget(b, column * (count_widened_taps(conv, pixels) * pixels -
                                              taps * has_single_use(weights))))
            best = pixels;
    return best;
}

/* The weights of each pixel in turn, each one stride further along a longer window. */
static Value *widen_weights(Builder *b, const Node *conv, int64_t pixels)
{
    const Value *weights = conv->in[1];
    const float *taps = constant_load(weights->constant);
    int64_t depth = get_static_size(weights, CHANNELS),
            rows = get_static_size(weights, 0) * get_static_size(weights, HEIGHT);
    int64_t run = get_static_size(weights, WIDTH) * depth,
            wide_run = count_widened_taps(conv, pixels) * depth;
    float *widened = NEW_ARRAY(get_scratch(b), float, pixels *rows *wide_run);
    for (int64_t row = 0; row < pixels * rows; row++)
        memcpy(widened + row * wide_run + row / rows * conv->attrs->strides.at[1] * depth,
               taps + row % rows * run, (size_t)run * sizeof *taps);
    Shape shape = *weights->shape;
    shape.dims[0] = dim_from_int(pixels * get_static_size(weights, 0));
    shape.dims[WIDTH] = dim_from_int(count_widened_taps(conv, pixels));
    return build_constant(b, ELEM_F32, &shape, widened, ELEM_F32);
}

/* Pads the operand of `conv` explicitly, with enough for `surplus` more results per row. */
static Value *build_extended_pad(Builder *b, const Node *conv, int64_t surplus)
{
    int64_t pads[2 * MAX_RANK];
    window_get_pads(conv, pads);
    pads[3] += surplus * conv->attrs->strides.at[1];
    return BUILD(b, OP_PAD, conv->in[0],
                 build_ints(b, INTS(0, pads[0], pads[1], 0, 0, pads[2], pads[3], 0)));
}

/* A convolution to few channels = one to the channels of several pixels, at a longer stride */
static Value *widen_convolution(Builder *b, Node *node)
{
    Shape shape = *node->out[0]->shape;
    if (!is_dense_convolution(node) || node->attrs->dilations.at[1] > 1 ||
        node->attrs->strides.at[1] >= get_static_size(node->in[1], WIDTH) ||
        !shape_is_static(node->in[0]->shape) || !constant_get_count(node->in[1]->constant))
        return NULL;
    int64_t pixels = choose_pixels_per_step(b, node), width = shape.dims[WIDTH].offset;
    if (!is_significant_saving(node->graph,
                               estimate_conv_cost(node, 1) - estimate_conv_cost(node, pixels)))
        return NULL;
    Attrs attrs = *node->attrs;
    attrs.strides = INTS(attrs.strides.at[0], pixels * attrs.strides.at[1]);
    Value *x = node->in[0], *weights = widen_weights(b, node, pixels);
    int64_t surplus = (pixels - width % pixels) % pixels, no_pads[4] = {0};
    if (surplus) {
        x = build_extended_pad(b, node, surplus);
        attrs.padding = PADDING_EXPLICIT;
        attrs.pads = (Ints){no_pads, 4};
        shape.dims[WIDTH] = dim_from_int(width + surplus);
    }
    Value *y = BUILD_WITH(b, OP_CONV, &attrs, x, weights, repeat_bias(b, node, pixels));
    Value *replaced = move_activation(b, node, &y);
    y = build_reshape(b, y, &shape);
    add_replacement(b, replaced, surplus ? build_slice(b, y, WIDTH, 0, width) : y);
    return signal_rewritten(b);
}

/* A transposed convolution whose windows do not overlap = depth_to_space(1x1 convolution) */
static Value *upsample_by_blocks(Builder *b, Node *node)
{
    int64_t size = node->attrs->strides.at[0];
    Value *x = node->in[0], *weights = node->in[1];
    if (!is_float_layer(node) || size == 1 || !ints_are_all(node->attrs->strides, size) ||
        !can_change_constant(b, weights))
        return NULL;
    for (int axis = HEIGHT; axis <= WIDTH; axis++) {
        Dim pad_begin, pad_end;
        window_get_symbolic_pads(node, axis - HEIGHT, &pad_begin, &pad_end);
        if (get_static_size(weights, axis) != size || !dim_is(pad_begin, 0) ||
            !dim_is_equal(get_dim(node->out[0], axis),
                          dim_mul(get_dim(x, axis), dim_from_int(size))))
            return NULL;
    }
    int64_t outputs = get_static_size(weights, 0), inputs = get_static_size(weights, CHANNELS);
    View view = {.rank = 3,
                 .shape = {size * size, outputs, inputs},
                 .strides = {inputs, size * size * inputs, 1}};
    Dim one = dim_from_int(1);
    weights = make_weight_view(
        b, weights, &view,
        SHAPE(dim_from_int(size * size * outputs), one, one, dim_from_int(inputs)));
    Value *y = build_pointwise(b, x, weights, repeat_bias(b, node, size * size), 1);
    Value *replaced = move_activation(b, node, &y);
    const Attrs *blocks = ATTRS(.layout = CHANNELS_LAST, .size = (int)size);
    add_replacement(b, replaced, BUILD_WITH(b, OP_DEPTH_TO_SPACE, blocks, y));
    return signal_rewritten(b);
}

/* Copying operators make a call for each run along the last axis. */
static bool has_many_short_runs(const Value *x, int64_t max_length)
{
    enum { MIN_RUNS = 1 << 12 };
    int last = get_rank(x) - 1;
    return x->elem == ELEM_F32 && last > 0 && shape_is_static(x->shape) &&
           get_static_size(x, last) > 0 && get_static_size(x, last) <= max_length &&
           shape_multiply_dims(x->shape, axes_from_range(0, last)).offset >= MIN_RUNS;
}

/* Planes are joined one after another, and then interleaved by a transpose. */
static Value *interleave_planes(Builder *b, Node *node)
{
    int rank = get_rank(node->out[0]);
    if (node->attrs->axis != rank - 1 || node->in_count < 4 || !dim_is(get_dim(node->out[0], 0), 1))
        return NULL;
    for (int i = 0; i < node->in_count; i++)
        if (!has_many_short_runs(node->in[i], 1))
            return NULL;
    return build_transpose(b, build_concat(b, node->in, node->in_count, 0),
                           perm_make_swap(rank, 0, rank - 1));
}

/* Merges a short last axis into the previous one. Skips a pad that a convolution will fuse. */
static Value *pad_longer_runs(Builder *b, Node *node)
{
    Value *x = node->in[0];
    int last = get_rank(x) - 1;
    const Node *user = get_single_user(node->out[0]);
    int64_t pads[2 * MAX_RANK], merged[2 * MAX_RANK];
    if (node->attrs->border != BORDER_CONSTANT || !has_many_short_runs(x, 4) ||
        (user && is_op(user, OP_CONV)) || value_get_ints(node->in[1], pads, 2 * MAX_RANK) < 0 ||
        pads[last] || pads[2 * last + 1])
        return NULL;
    for (int i = 0; i < 2 * last; i++)
        merged[i] = pads[i + i / last] * (i % last == last - 1 ? get_static_size(x, last) : 1);
    Shape rows = shape_remove_axes(x->shape, AXIS(last));
    rows.dims[last - 1] = dim_mul(rows.dims[last - 1], get_dim(x, last));
    Value *y = BUILD(b, OP_PAD, build_reshape(b, x, &rows), build_ints(b, (Ints){merged, 2 * last}),
                     node->in[2]);
    return build_reshape(b, y, node->out[0]->shape);
}

/* GATHER copies single elements along the last axis. A shuffle of groups is a transpose too. */
static Value *shuffle_by_transposing(Builder *b, Node *node)
{
    Value *x = node->in[0], *indices = node->in[1];
    int last = get_rank(x) - 1;
    if (x->elem != ELEM_F32 || node->attrs->axis != last || node->attrs->batch_dims ||
        !is_constant(indices) || get_rank(indices) != 1 || get_static_size(indices, 0) < 2 ||
        !shape_is_equal(x->shape, node->out[0]->shape) || !make_constant_shape(b, x->shape))
        return NULL;
    int64_t count = get_static_size(indices, 0), members = constant_get_int(indices->constant, 1);
    if (members < 2 || count % members)
        return NULL;
    int64_t groups = count / members;
    for (int64_t i = 0; i < count; i++)
        if (constant_get_int(indices->constant, i) != i % groups * members + i / groups)
            return NULL;
    Value *y = BUILD(b, OP_RESHAPE, x, build_ints(b, INTS(-1, groups, members)));
    return BUILD(b, OP_RESHAPE, build_transpose(b, y, perm_make_swap(3, 1, 2)),
                 make_constant_shape(b, x->shape));
}

/* MIRROR_PAD computes the source index of each element, whereas a gather copies whole pixels. */
static Value *mirror_by_gathering(Builder *b, Node *node)
{
    enum { MIN_ELEMENTS = 1 << 15, MIN_RUN_LENGTH = 3, MAX_AXIS_SIZE = 1 << 12 };
    Value *x = node->in[0];
    int rank = get_rank(x), symmetric = node->attrs->border == BORDER_SYMMETRIC;
    int64_t pads[2 * MAX_RANK];
    if (node->attrs->border == BORDER_CONSTANT || x->elem != ELEM_F32 ||
        !shape_is_static(x->shape) || shape_get_count(x->shape).offset < MIN_ELEMENTS ||
        value_get_ints(node->in[1], pads, 2 * MAX_RANK) < 0)
        return NULL;
    for (int axis = rank - 1; axis >= 0; axis--) {
        int64_t size = get_static_size(x, axis), count = get_static_size(node->out[0], axis);
        if (count == size)
            continue;
        if (count > MAX_AXIS_SIZE || !fits_constant_budget(b, count * (int64_t)sizeof(int32_t)) ||
            shape_multiply_dims(x->shape, axes_from_range(axis + 1, rank)).offset < MIN_RUN_LENGTH)
            return NULL;
        int64_t *indices = NEW_ARRAY(get_scratch(b), int64_t, count);
        for (int64_t i = 0; i < count; i++) {
            int64_t at = i - pads[axis];
            indices[i] = at < 0 ? -at - symmetric : MIN(at, 2 * (size - 1) - at + symmetric);
        }
        x = BUILD_WITH(b, OP_GATHER, ATTRS(.axis = axis), x,
                       make_i32_vector(b, indices, (int)count));
    }
    return x;
}

/* SOFTMAX makes several calls for each row. softmax(a, b) = sigmoid(a - b, b - a) */
static Value *replace_binary_softmax(Builder *b, Node *node)
{
    Value *x = node->in[0];
    if (!has_many_short_runs(x, 2) || get_static_size(x, get_rank(x) - 1) != 2)
        return NULL;
    Value *signs = build_constant(b, ELEM_F32, SHAPE(dim_from_int(2), dim_from_int(2)),
                                  (float[]){1, -1, -1, 1}, ELEM_F32);
    return BUILD(b, OP_SIGMOID, BUILD_WITH(b, OP_MATMUL, ATTRS(.transpose_b = true), x, signs));
}

/* reshape(stack(x...)) = reshape(concat(x...)). XNNPACK lacks PACK. */
static Value *replace_stack_with_concat(Builder *b, Node *node)
{
    const Node *stack = match_single_use_producer(node->in[0], OP_STACK);
    Value *sizes = stack ? make_constant_shape(b, node->out[0]->shape) : NULL;
    if (!sizes || stack->out[0]->elem != ELEM_F32 || stack->attrs->axis == get_rank(stack->in[0]))
        return NULL;
    Value *joined = build_concat(b, stack->in, stack->in_count, stack->attrs->axis);
    bool is_whole = shape_is_equal(joined->shape, node->out[0]->shape);
    return is_whole ? joined : BUILD(b, OP_RESHAPE, joined, sizes);
}

static const Rule fewer_operator_rules[] = {
    {"stack-by-joining", "Concatenate instead of stacking where a reshape follows",
     replace_stack_with_concat, .traits = RESHAPES},
};

static const Rule more_operator_rules[] = {
    {"upsample-by-blocks",
     "Write a transposed convolution without overlap as a 1x1 one and depth-to-space",
     upsample_by_blocks,
     {OP_CONV_TRANSPOSE}},
    {"pad-longer-runs", "Merge a short last axis into the one before while padding",
     pad_longer_runs, .ops = {OP_PAD}},
    {"interleave-planes", "Join single channels along the first axis, and transpose them",
     interleave_planes, .ops = {OP_CONCAT}},
    {"mirror-by-gathering", "Gather the mirrored border of an image, one axis after the other",
     mirror_by_gathering, .ops = {OP_PAD}},
    {"softmax-of-pairs", "Write a softmax of two classes as a sigmoid of their differences",
     replace_binary_softmax, .ops = {OP_SOFTMAX}},
    {"shuffle-by-transposing", "Shuffle the last axis with a transpose instead of a gather",
     shuffle_by_transposing, .ops = {OP_GATHER}},
};

/* These forms multiply neighbouring pixels by zero weights, which propagates an infinity or NaN.
 * The zeros are their own, or XNNPACK's padding of a depthwise window. */
static const Rule finite_rules[] = {
    {"scale-by-convolving", "Scale and shift channels with one depthwise convolution",
     scale_by_convolving, .ops = {OP_ADD}, .flags = OFF_BY_DEFAULT},
    {"split-depthwise-taps", "Write a large depthwise window as the sum of smaller ones",
     split_depthwise_taps, .ops = {OP_CONV}, .flags = OFF_BY_DEFAULT},
    {"widen-convolution", "Compute several pixels at once where a convolution has few channels",
     widen_convolution, .ops = {OP_CONV}, .flags = OFF_BY_DEFAULT},
};

static const RuleSet finite_set = {"xnnpack-finite-data", RULE_OPTIMIZE, RULES(finite_rules)};
static const RuleSet fewer_operator_set = {"xnnpack-fewer-operators", RULE_OPTIMIZE,
                                           RULES(fewer_operator_rules)};
static const RuleSet more_operator_set = {"xnnpack-more-operators", RULE_OPTIMIZE,
                                          RULES(more_operator_rules)};

static const RuleSet xnnpack_set = {
    "tune-for-xnnpack",
    .parts = (const RuleSet *const[]){&fewer_operator_set, &more_operator_set, NULL}};

static const RuleSet tuning_set = {.parts =
                                       (const RuleSet *const[]){&xnnpack_set, &finite_set, NULL}};

const Pass xnnpack_tuning_pass = {"operator-tuning", "Select the operators that run fastest",
                                  &tuning_set};
