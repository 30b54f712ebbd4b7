/* resize, grid_sample and roi_align as gathers. Positions and weights are built as arithmetic,
 * which folds wherever the sizes are known. */
#include "ops/resize.h"
#include "ops/window.h"
#include "passes/decompose/decompose.h"

/* The taps of each sample, along a new last axis. The indices are still floats, and may be out of
 * bounds. Nearest sampling has no weights. */
typedef struct Samples {
    Value *indices, *weights;
} Samples;

static Samples build_interpolation(Builder *b, Value *positions, Sampling sampling, float alpha)
{
    bool linear = sampling == SAMPLING_LINEAR;
    Ints steps = linear ? INTS(0, 1) : INTS(-1, 0, 1, 2);
    positions = build_unsqueeze(b, positions, AXIS(get_rank(positions)));
    Value *indices = FORMULA(b, "p, steps: floor(p) + steps", positions,
                             build_vector(b, positions->elem, steps.at, steps.count));
    const char *weights = linear ? "p, i: 1 - abs(i - p)"
                                 : "p, i: d = abs(i - p); select(d > 1,"
                                   "polynomial(d, -4, 8, -5, 1) * alpha,"
                                   "(d * (alpha + 2) - (alpha + 3)) * d * d + 1)";
    return (Samples){indices, FORMULA_WITH(b, ATTRS(.alpha = alpha), weights, positions, indices)};
}

static Value *build_in_bounds_weights(Builder *b, Value *weights, Value *indices, Value *size)
{
    return FORMULA(b, "w, i, n: select(and(i > -1, i < n), w, 0)", weights, indices, size);
}

/* resize */

#define POSITION(formula) "i, from, to, scale: " formula

static const char *const source_positions[] = {
    [COORDINATES_HALF_PIXEL] = POSITION("(i + 0.5) / scale - 0.5"),
    [COORDINATES_PYTORCH_HALF_PIXEL] = POSITION("select(to > 1, (i + 0.5) / scale - 0.5, 0)"),
    [COORDINATES_ALIGN_CORNERS] = POSITION("i * (from - 1) / max(to - 1, 1)"),
    [COORDINATES_ASYMMETRIC] = POSITION("i / scale"),
    [COORDINATES_TF_HALF_PIXEL] = POSITION("(i + 0.5) / scale"),
    [COORDINATES_HALF_PIXEL_SYMMETRIC] =
        POSITION("from / 2 * (1 - to / (scale * from)) + (i + 0.5) / scale - 0.5"),
};

/* Ties have the same tolerance as in resize_taps(). */
static const char *const roundings[] = {
    [ROUND_HALF_DOWN] = "p: below = floor(p); below + floor(p - below + 0.499999)",
    [ROUND_HALF_UP] = "p: below = floor(p); below + floor(p - below + 0.500001)",
    [ROUND_FLOOR] = "p: floor(p)",
    [ROUND_CEIL] = "p: ceil(p)",
};

static Value *build_source_positions(Builder *b, const Node *node, int axis, Value *from)
{
    Value *parameter = build_element(b, node->in[1] ? node->in[1] : node->in[2], axis);
    parameter = build_cast(b, parameter, ELEM_F32);
    Dim size = get_dim(node->out[0], axis);
    Value *to = node->in[1] ? FORMULA(b, "n, scale: floor(n * scale)", from, parameter) : parameter;
    Value *count = dim_is_global(size) ? build_dim_scalar(b, size, NULL, ELEM_I64)
                                       : build_cast(b, to, ELEM_I64);
    to = build_cast(b, count, ELEM_F32);
    Value *scale = node->in[1] ? parameter : BUILD(b, OP_DIV, to, from);
    Value *index = build_cast(b, build_iota(b, count), ELEM_F32);
    Value *positions =
        FORMULA(b, source_positions[node->attrs->coordinates], index, from, to, scale);
    if (node->attrs->coordinates != COORDINATES_TF_HALF_PIXEL)
        return positions;
    /* An axis whose scale is 1 at run time is unchanged. */
    return FORMULA(b, "p, i, scale: select(scale == 1, i, p)", positions, index, scale);
}

static Value *build_resized_axis(Builder *b, const Node *node, Value *x, int axis)
{
    const Attrs *attrs = node->attrs;
    Value *from = build_axis_size(b, x, axis, ELEM_F32);
    Value *positions = build_source_positions(b, node, axis, from);
    Samples samples = attrs->sampling == SAMPLING_NEAREST
                          ? (Samples){FORMULA(b, roundings[attrs->rounding], positions)}
                          : build_interpolation(b, positions, attrs->sampling, attrs->alpha);
    Value *inside = build_border_indices(b, samples.indices, from, BORDER_EDGE);
    x = build_gather(b, x, build_cast(b, inside, ELEM_I32), axis);
    if (!samples.weights)
        return x;
    Value *weights = samples.weights;
    if (attrs->exclusive && attrs->sampling == SAMPLING_CUBIC)
        weights = FORMULA_WITH(b, ATTRS(.axes = AXIS(1), .keep_dims = true), "w: w / reduce_sum(w)",
                               build_in_bounds_weights(b, weights, samples.indices, from));
    weights =
        build_unsqueeze(b, build_cast(b, weights, x->elem), axes_from_range(2, get_rank(x) - axis));
    return build_sum(b, BUILD(b, OP_MUL, x, weights), AXIS(axis + 1));
}

/* resize(x) = sum(gather(x, indices) * weights), one axis at a time */
static Value *resize_by_gathering(Builder *b, Node *node)
{
    Value *x = node->in[0];
    if (node->attrs->sampling != SAMPLING_NEAREST && !elem_is_float(x->elem))
        return DECLINE(b,
                       "interpolation needs a floating-point input, not %s, because runtimes round "
                       "integer results differently",
                       elem_get_name(x->elem));
    FOR_AXES (axis, get_resized_axes(node))
        x = build_resized_axis(b, node, x, axis);
    return x;
}

/* grid_sample */

/* `coordinates` is [batch, points]; the result is [batch, points, taps], with indices inside.
 * With a border of zeros, they count from the margin that the image gets. */
static Samples build_grid_samples(Builder *b, const Attrs *attrs, Value *coordinates, Value *size)
{
    bool corners = attrs->coordinates == COORDINATES_ALIGN_CORNERS;
    Value *positions =
        FORMULA(b, corners ? "c, n: (c + 1) * ((n - 1) / 2)" : "c, n: ((c + 1) * n - 1) * 0.5",
                coordinates, size);
    Samples samples = attrs->sampling == SAMPLING_NEAREST
                          ? (Samples){build_unsqueeze(b, BUILD(b, OP_ROUND, positions), AXIS(2))}
                          : build_interpolation(b, positions, attrs->sampling, -0.75F);
    if (attrs->border == BORDER_CONSTANT)
        samples.indices = FORMULA(b, "i, n: max(min(i, n), -1) + 1", samples.indices, size);
    else if (attrs->border != BORDER_REFLECT)
        samples.indices = build_border_indices(b, samples.indices, size, BORDER_EDGE);
    samples.indices = build_cast(b, samples.indices, ELEM_I32);
    if (attrs->border == BORDER_REFLECT)
        samples.indices = build_border_indices(b, samples.indices, build_cast(b, size, ELEM_I32),
                                               corners ? BORDER_REFLECT : BORDER_SYMMETRIC);
    return samples;
}

/* Every pair of a tap of `outer` and a tap of `inner`, along the last axis. */
static Value *build_tap_pairs(Builder *b, OpId op, Value *outer, Value *inner)
{
    int rank = get_rank(outer);
    outer = build_unsqueeze(b, outer, AXIS(rank));
    inner = build_unsqueeze(b, inner, AXIS(rank - 1));
    return build_merged_axes(b, BUILD(b, op, outer, inner), rank - 1, rank + 1);
}

/* Pads the spatial axes with zeros. A weight of 0 is not equivalent: 0 * inf is NaN. */
static Value *build_margin(Builder *b, Value *x)
{
    Dim pads[2 * MAX_RANK];
    int rank = get_rank(x);
    for (int axis = 0; axis < rank; axis++)
        pads[axis] = pads[rank + axis] = dim_from_int(axis > 0 && axis < rank - 1);
    return build_padded(b, x, pads, NULL);
}

/* ONNX Runtime treats a non-finite coordinate as -1. Distant coordinates are clipped to a range in
 * which they sample the same border and their taps are still distinct. */
static Value *build_points(Builder *b, const Node *node)
{
    Value *grid = node->in[1];
    return FORMULA(b,
                   node->attrs->border == BORDER_REFLECT
                       ? "c: select(abs(c) < inf, c, -1)"
                       : "c: select(abs(c) < inf, clip(c, -8, 8), -1)",
                   build_merged_axes(b, grid, 1, get_rank(grid) - 1));
}

/* grid_sample(x) = sum(gather(x's pixels, indices) * weights) over all taps of a point */
static Value *sample_by_gathering(Builder *b, Node *node)
{
    Value *grid = node->in[1];
    int last = get_rank(grid) - 1;
    if (needs_layout_conversion(b, node) || !elem_is_float(node->in[0]->elem))
        return NULL;
    Perm perm = get_layout_perm(node->attrs->layout, CHANNELS_LAST, last + 1);
    Value *x = build_transpose(b, node->in[0], perm), *points = build_points(b, node);
    Value *image = node->attrs->border == BORDER_CONSTANT ? build_margin(b, x) : x;
    Samples combined = {0};
    for (int axis = 1; axis < last; axis++) {
        Value *coordinates = build_gather(b, points, build_int(b, ELEM_I64, last - 1 - axis), 2);
        Samples current = build_grid_samples(b, node->attrs, coordinates,
                                             build_axis_size(b, x, axis, grid->elem));
        if (combined.indices) {
            Value *starts =
                BUILD(b, OP_MUL, combined.indices, build_axis_size(b, image, axis, ELEM_I32));
            current.indices = build_tap_pairs(b, OP_ADD, starts, current.indices);
        }
        if (combined.weights)
            current.weights = build_tap_pairs(b, OP_MUL, combined.weights, current.weights);
        combined = current;
    }
    Value *y = BUILD_WITH(b, OP_GATHER, ATTRS(.axis = 1, .batch_dims = 1),
                          build_merged_axes(b, image, 1, last), combined.indices);
    if (combined.weights)
        y = BUILD(b, OP_MUL, y,
                  build_unsqueeze(b, build_cast(b, combined.weights, y->elem), AXIS(3)));
    Shape shape = shape_permute(node->out[0]->shape, perm);
    y = build_reshape_from_sources(b, build_sum(b, y, AXIS(2)), &shape, x, grid);
    return build_transpose(b, y, perm_invert(perm));
}

/* roi_align */

static Value *build_iota_as(Builder *b, Value *count, ElemType elem)
{
    return build_cast(b, build_iota(b, build_cast(b, count, ELEM_I32)), elem);
}

/* [boxes, rows, 1, taps] for axis 1 of the channels-last x, and [boxes, 1, columns, taps] for axis
 * 2. Every box gets as many samples as the largest; those that it does not need have no weight. */
static Samples build_bin_samples(Builder *b, const Node *node, Value *x, int axis)
{
    const Attrs *attrs = node->attrs;
    Value *boxes = build_unsqueeze(b, node->in[1], AXIS(1));
    boxes = FORMULA_WITH(b, attrs, attrs->centered ? "r: r * alpha - 0.5" : "r: r * alpha", boxes);
    Value *start = build_slice(b, boxes, 2, 2 - axis, 3 - axis);
    Value *end = build_slice(b, boxes, 2, 4 - axis, 5 - axis);
    Value *bins = build_scalar(b, x->elem, axis == 1 ? attrs->height : attrs->width);
    Value *bin = FORMULA(b, attrs->centered ? "a, z, n: (z - a) / n" : "a, z, n: max(z - a, 1) / n",
                         start, end, bins);
    Value *count = build_scalar(b, x->elem, attrs->size), *max_count = count;
    if (!attrs->size) {
        count = BUILD(b, OP_CEIL, bin);
        max_count = FORMULA_WITH(b, ATTRS(.axes = axes_from_range(0, 3)),
                                 "n: max(reduce_max(n), 1)", count);
    }
    Value *bin_index = build_unsqueeze(b, build_iota_as(b, bins, x->elem), AXIS(1));
    Value *sample_index = build_iota_as(b, max_count, x->elem),
          *size = build_axis_size(b, x, axis, x->elem);
    Value *positions = FORMULA(b, "a, bin, i, k, n: a + i * bin + (k + 0.5) * bin / max(n, 1)",
                               start, bin, bin_index, sample_index, count);
    Value *sample_weight =
        FORMULA(b, "p, size, k, n: select(or(p < -1, p > size), 0, clip(n - k, 0, 1) / max(n, 1))",
                positions, size, sample_index, count);
    Samples samples = build_interpolation(b, build_border_indices(b, positions, size, BORDER_EDGE),
                                          SAMPLING_LINEAR, 0);
    Value *indices =
        build_cast(b, build_border_indices(b, samples.indices, size, BORDER_EDGE), ELEM_I32);
    Value *weights = BUILD(b, OP_MUL, samples.weights, build_unsqueeze(b, sample_weight, AXIS(3)));
    indices = build_unsqueeze(b, build_merged_axes(b, indices, 2, 4), AXIS(3 - axis));
    return (Samples){indices,
                     build_unsqueeze(b, build_merged_axes(b, weights, 2, 4), AXIS(3 - axis))};
}

/* roi_align(x) = sum(gather(all pixels, indices) * weights) over all taps of a bin */
static Value *align_by_gathering(Builder *b, Node *node)
{
    if (needs_layout_conversion(b, node))
        return NULL;
    Perm perm = get_layout_perm(node->attrs->layout, CHANNELS_LAST, 4);
    Value *x = build_transpose(b, node->in[0], perm);
    Samples rows = build_bin_samples(b, node, x, 1), columns = build_bin_samples(b, node, x, 2);
    Value *images = build_along_axis(b, build_cast(b, node->in[2], ELEM_I32), 0, 4);
    Value *height = build_axis_size(b, x, 1, ELEM_I32), *width = build_axis_size(b, x, 2, ELEM_I32);
    Value *starts =
        FORMULA(b, "i, h, row, w: (i * h + row) * w", images, height, rows.indices, width);
    Value *indices = build_tap_pairs(b, OP_ADD, starts, columns.indices);
    Value *weights = build_tap_pairs(b, OP_MUL, rows.weights, columns.weights);
    Value *y = build_gather(b, build_merged_axes(b, x, 0, 3), indices, 0);
    y = BUILD(b, OP_MUL, y, build_unsqueeze(b, weights, AXIS(4)));
    return build_transpose(b, build_sum(b, y, AXIS(3)), perm_invert(perm));
}

static const Rule rules[] = {
    {"resize-by-gathering", "Gather and weigh the elements that a resize reads",
     resize_by_gathering, .ops = {OP_RESIZE}},
    {"sample-by-gathering", "Gather and weigh the pixels around a grid's points",
     sample_by_gathering, .ops = {OP_GRID_SAMPLE}},
    {"align-by-gathering", "Gather and weigh the pixels in each bin of a box", align_by_gathering,
     .ops = {OP_ROI_ALIGN}},
};

const RuleSet decompose_sampling_rules = {"decompose-sampling", RULE_DECOMPOSE, RULES(rules)};
