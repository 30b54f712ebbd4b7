/* Converts a resize to a supported one: on other axes, or in another mode that reads the same
 * elements. If there is none, sampling.c decomposes it into gathers. */
#include <math.h>

#include "ops/resize.h"
#include "passes/decompose/decompose.h"

/* Modes are compared element by element up to this size. */
enum { MAX_COMPARED = 1 << 16 };

static double get_tap_weight(const Taps *taps, int64_t index)
{
    double weight = 0;
    for (int tap = 0; tap < taps->count; tap++)
        weight += taps->index[tap] == index ? taps->weight[tap] : 0;
    return weight;
}

/* Returns whether both modes have equal weights. The scale of `other` is `to` / `from`. */
static bool has_same_taps(const Attrs *original, const Attrs *other, int64_t from, int64_t to,
                          float scale)
{
    for (int64_t i = 0; i < to && to <= MAX_COMPARED; i++) {
        Taps taps = compute_resize_taps(original, from, to, scale, i);
        Taps other_taps = compute_resize_taps(other, from, to, (float)to / (float)from, i);
        for (int tap = 0; tap < taps.count; tap++)
            if (fabs(get_tap_weight(&taps, taps.index[tap]) -
                     get_tap_weight(&other_taps, taps.index[tap])) > 1e-6)
                return false;
    }
    return to <= MAX_COMPARED;
}

/* With an integer scale the taps are periodic unless the corners are aligned, so a few sizes
 * suffice. */
static bool is_equivalent_on_axis(const Node *node, const Attrs *other, int axis)
{
    const Attrs *original = node->attrs;
    Dim from = get_dim(node->in[0], axis), to = get_dim(node->out[0], axis);
    float scale;
    if (!get_resize_scale(node, axis, &scale))
        return !node->in[1] && original->coordinates == other->coordinates &&
               original->rounding == other->rounding;
    if (dim_is_const(from) && dim_is_const(to))
        return has_same_taps(original, other, from.offset, to.offset, scale);
    if (scale != floorf(scale) || scale > MAX_COMPARED ||
        (original->coordinates == COORDINATES_ALIGN_CORNERS) !=
            (other->coordinates == COORDINATES_ALIGN_CORNERS))
        return false;
    for (int64_t size = 1; size <= MAX_TAPS + 1; size++)
        if (!has_same_taps(original, other, size, size * (int64_t)scale, scale))
            return false;
    return true;
}

static bool is_equivalent_mode(const Node *node, const Attrs *other)
{
    FOR_AXES (axis, get_resized_axes(node))
        if (!is_equivalent_on_axis(node, other, axis))
            return false;
    return true;
}

/* How to view the operand as a rank-4 image. */
typedef struct Image {
    Perm perm;
    int first, end; /* The resized axes after the transpose: one or two. */
    Layout layout;
} Image;

/* Axis 1 is treated as the channel axis if it is not resized. */
static Image plan_image(AxisSet axes, int rank, Layout layout)
{
    Image image = {perm_make_identity(rank), .layout = layout};
    if (!(axes & axes_from_range(0, 2)))
        image.perm = perm_make_move(rank, 1, rank - 1);
    axes = perm_map_axes(image.perm, axes);
    if (rank == 4 && !(axes & ~axes_from_range(1, 3)))
        axes = axes_from_range(1, 3);
    image.first = axes_find_next(axes, 0);
    image.end = image.first + axes_count(axes);
    if (axes != axes_from_range(image.first, image.end) || axes_count(axes) > 2)
        image.end = image.first;
    return image;
}

static Shape get_image_shape(const Image *image, const Shape *shape)
{
    Shape moved = shape_permute(shape, image->perm);
    Dim height = image->end - image->first == 2 ? moved.dims[image->first] : dim_from_int(1);
    return *SHAPE(shape_multiply_dims(&moved, axes_from_range(0, image->first)), height,
                  moved.dims[image->end - 1],
                  shape_multiply_dims(&moved, axes_from_range(image->end, moved.rank)));
}

/* Builds the result's dims as an image: from its type if they are known, otherwise from the
 * operands. */
static Value *build_image_sizes(Builder *b, const Node *node, const Image *image, Value *x)
{
    Shape shape = get_image_shape(image, node->out[0]->shape);
    Value *sizes[4];
    for (int axis = 0; axis < 4; axis++) {
        bool resized = axis == 2 || (axis == 1 && image->end - image->first == 2);
        int source = resized ? image->perm.at[image->end - 3 + axis] : 0;
        if (!resized)
            sizes[axis] = build_dims(b, &x->shape->dims[axis], 1, x);
        else if (node->in[2] && !dim_is_global(shape.dims[axis]))
            sizes[axis] =
                build_cast(b, build_slice(b, node->in[2], 0, source, source + 1), ELEM_I64);
        else
            sizes[axis] = build_dims(b, &shape.dims[axis], 1, node->in[0]);
    }
    if (image->layout == CHANNELS_FIRST)
        return build_concat(b, OPERANDS(sizes[0], sizes[3], sizes[1], sizes[2]), 0);
    return build_concat(b, sizes, 4, 0);
}

/* Builds the first supported mode that is equivalent to that of `node`, starting with that mode. */
static Value *try_each_mode(Builder *b, const Node *node, Value *x, Value *sizes)
{
    enum { KINDS = COORDINATES_HALF_PIXEL_SYMMETRIC + 1, ROUNDINGS = ROUND_CEIL + 1 };
    int roundings = node->attrs->sampling == SAMPLING_NEAREST ? ROUNDINGS : 1;
    for (int mode = 0; mode < KINDS * roundings; mode++) {
        Attrs attrs = *node->attrs;
        attrs.coordinates = (Coordinates)((attrs.coordinates + mode / roundings) % KINDS);
        attrs.rounding = (Rounding)((attrs.rounding + mode % roundings) % ROUNDINGS);
        if (target_supports_op(b, OP_RESIZE, &attrs, OPERANDS(x, NULL, sizes)) &&
            is_equivalent_mode(node, &attrs))
            return BUILD_WITH(b, OP_RESIZE, &attrs, x, NULL, sizes);
    }
    return NULL;
}

/* resize(x) = resize'(x as an image in the target's layout), rearranged back */
static Value *resize_as_image(Builder *b, Node *node)
{
    AxisSet axes = get_resized_axes(node);
    if (!axes)
        return node->in[0];
    Image image = plan_image(axes, get_rank(node->in[0]), get_target(b)->layout);
    if (image.first == image.end)
        return NULL;
    Value *moved = build_transpose(b, node->in[0], image.perm);
    Shape flat = get_image_shape(&image, node->in[0]->shape);
    Value *x = build_reshape(b, moved, &flat), *sizes = build_image_sizes(b, node, &image, x);
    Perm to_target = perm_make_move(4, 3, image.layout == CHANNELS_FIRST ? 1 : 3);
    Value *y = try_each_mode(b, node, build_transpose(b, x, to_target), sizes);
    if (!y)
        return NULL;
    y = build_transpose(b, y, perm_invert(to_target));
    if (x != moved) {
        Shape shape = *moved->shape;
        for (int axis = image.first; axis < image.end; axis++)
            shape.dims[axis] = get_dim(y, 3 - image.end + axis);
        y = build_reshape_from_sources(b, y, &shape, moved, NULL);
    }
    return build_transpose(b, y, perm_invert(image.perm));
}

/* pytorch_half_pixel is half_pixel on an operand sliced to one element where the result dim is
 * 1. */
static Value *resize_from_half_pixels(Builder *b, Node *node)
{
    Attrs attrs = *node->attrs;
    Value *x = node->in[0];
    if (attrs.coordinates != COORDINATES_PYTORCH_HALF_PIXEL || !node->in[2] ||
        attrs.sampling == SAMPLING_CUBIC || shape_is_static(node->out[0]->shape))
        return NULL;
    attrs.coordinates = COORDINATES_HALF_PIXEL;
    attrs.axes = get_resized_axes(node);
    int64_t axes[MAX_RANK];
    int count = 0;
    FOR_AXES (axis, attrs.axes)
        if (dim_get_lower_bound(get_dim(node->out[0], axis)) > 1 ||
            dim_is_less_equal(get_dim(x, axis), get_dim(node->out[0], axis)))
            attrs.axes &= ~AXIS(axis);
        else
            axes[count++] = axis;
    if (count) {
        Value *sizes = build_gather(b, node->in[2], build_ints(b, (Ints){axes, count}), 0);
        Value *ends = FORMULA(b, "size: select(size > 1, 2147483647, 1)", sizes);
        Value *starts = build_vector(b, ends->elem, ints_repeat(b, count, 0).at, count);
        Value *steps = build_vector(b, ends->elem, ints_repeat(b, count, 1).at, count);
        x = BUILD_WITH(b, OP_SLICE, &attrs, x, starts, ends, steps);
    }
    return BUILD_WITH(b, OP_RESIZE, &attrs, x, NULL, node->in[2]);
}

static const Rule rules[] = {
    {"resize-as-image", "Resize the axes of an image, in a mode that the target has",
     resize_as_image, .ops = {OP_RESIZE}},
    {"resize-from-half-pixels", "Handle a result of size 1 outside the resize",
     resize_from_half_pixels, .ops = {OP_RESIZE}},
};

const RuleSet decompose_resize_rules = {"decompose-resizes", RULE_DECOMPOSE, RULES(rules)};
