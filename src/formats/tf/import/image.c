/* Converters for operators on images and boxes. */
#include <math.h>

#include "formats/tf/import/import.h"
#include "ops/build_compound.h"
#include "ops/build_sampling.h"
#include "ops/data_movement.h"
#include "ops/resize.h"

/* TensorFlow looks its cubic weights up in a table with this many steps between two pixels. */
enum { CUBIC_TABLE_STEPS = 1024 };

static Value *get_image_operand(Conversion *c)
{
    require_operand_rank(c->b, c->in[0], "an image", 4, 4);
    return c->in[0];
}

/* Returns whether every sample position is an entry of that table, so that its weights are
 * exact. */
static bool is_on_cubic_table(const Value *x, const Value *size, bool aligned)
{
    for (int i = 0; i < 2; i++) {
        Dim from = dim_sub(get_dim(x, i + 1), dim_from_int(aligned));
        Dim to = dim_sub(get_entry(size, i), dim_from_int(aligned)), steps;
        if (!dim_divide_exactly(dim_mul(from, dim_from_int(CUBIC_TABLE_STEPS / 2)), to, &steps))
            return false;
    }
    return true;
}

static Attrs read_resize_attrs(Conversion *c)
{
    return get_resize_attrs((Sampling)c->row->argument,
                            tf_get_bool(c->node, "align_corners", false),
                            tf_get_bool(c->node, "half_pixel_centers", false));
}

static Value *build_size_operand(Conversion *c)
{
    Value *size = build_index_vector(c->b, c->in[1]);
    REQUIRE(c->b->cx, !dim_differs(get_dim(size, 0), dim_from_int(2)),
            "expected `size` of shape [2], got %s", describe_type(c->b, size));
    return size;
}

static Value *convert_resize(Conversion *c)
{
    Builder *b = c->b;
    Value *x = get_image_operand(c), *size = build_size_operand(c);
    Attrs attrs = read_resize_attrs(c);
    bool aligned = attrs.coordinates == COORDINATES_ALIGN_CORNERS;
    bool centred = attrs.coordinates == COORDINATES_HALF_PIXEL;
    if (attrs.sampling != SAMPLING_NEAREST)
        x = build_cast(b, x, ELEM_F32);
    if (attrs.sampling == SAMPLING_CUBIC) {
        if (!is_on_cubic_table(x, size, aligned))
            fail(b->cx, NF_UNSUPPORTED,
                 "bicubic resizing of %s is not supported at this scale, where TensorFlow rounds "
                 "its weights to 1/%d pixel",
                 describe_type(b, x), CUBIC_TABLE_STEPS);
        attrs.alpha = centred ? -0.5F : -0.75F;
        attrs.exclusive = centred;
    }
    Value *batch = build_shape_slice(b, x, 0, 1), *channels = build_shape_slice(b, x, 3, 4);
    return BUILD_WITH(b, OP_RESIZE, &attrs, x, NULL,
                      build_concat(b, OPERANDS(batch, size, channels), 0));
}

/* Builds the resize from gathers where a runtime's resize could round differently. For bilinear
 * sampling this matters only if the size depends on the data: such a resize prepares the input of a
 * detector, whose crops amplify the rounding error. */
static Value *convert_resize_exactly(Conversion *c)
{
    Value *x = get_image_operand(c), *size = build_size_operand(c);
    Attrs attrs = read_resize_attrs(c);
    bool nearest = attrs.sampling == SAMPLING_NEAREST, can_use_resize = true;
    for (int i = 0; i < 2; i++)
        can_use_resize &=
            nearest ? has_same_nearest_indices(&attrs, get_dim(x, i + 1), get_entry(size, i))
                    : dim_is_global(get_entry(size, i));
    if (can_use_resize)
        return NULL;
    return build_resize_by_gather(c->b, nearest ? x : build_cast(c->b, x, ELEM_F32), size, &attrs);
}

/* CropAndResize(image, boxes, image of each box, size) */

/* The sample positions of the crops along one image axis. Each value has the shape [boxes,
 * samples]. */
typedef struct Samples {
    Value *inside;
    Value *taps[2];  /* The pixel before and after, or only the nearest. */
    Value *fraction; /* The weight of taps[1]. */
} Samples;

/* Repeats TensorFlow's arithmetic exactly, because rounding decides which samples are inside the
 * image. */
static Value *build_sample_positions(Builder *b, Value *boxes, int index, Value *last,
                                     int64_t count)
{
    Value *from = build_slice(b, boxes, 1, index, index + 1);
    Value *to = build_slice(b, boxes, 1, index + 2, index + 3);
    if (count == 1)
        return BUILD(b, OP_MUL, build_with_scalar(b, OP_MUL, BUILD(b, OP_ADD, from, to), 0.5),
                     last);
    Value *length = BUILD(b, OP_MUL, BUILD(b, OP_SUB, to, from), last);
    Value *step = build_with_scalar(b, OP_DIV, length, (double)(count - 1));
    Value *zero = build_scalar(b, ELEM_F32, 0), *one = build_scalar(b, ELEM_F32, 1);
    Value *ordinals = BUILD(b, OP_RANGE, zero, build_scalar(b, ELEM_F32, (double)count), one);
    Value *offsets = BUILD(b, OP_MUL, step, ordinals);
    return BUILD(b, OP_ADD, BUILD(b, OP_MUL, from, last), offsets);
}

static Samples build_axis_samples(Conversion *c, int index, int64_t count, bool nearest)
{
    Builder *b = c->b;
    Value *size = build_axis_size(b, c->in[0], index + 1, ELEM_I64);
    Value *last = build_cast(b, build_with_scalar(b, OP_SUB, size, 1), ELEM_F32);
    Value *at = build_sample_positions(b, c->in[1], index, last, count);
    Value *clamped = BUILD(b, OP_MIN, build_with_scalar(b, OP_MAX, at, 0), last);
    Value *before =
        BUILD(b, OP_FLOOR, nearest ? build_with_scalar(b, OP_ADD, clamped, 0.5) : clamped);
    Samples samples = {BUILD(b, OP_EQUAL, clamped, at)};
    samples.taps[0] = build_cast(b, before, ELEM_I32);
    samples.taps[1] = build_cast(b, BUILD(b, OP_CEIL, clamped), ELEM_I32);
    samples.fraction = BUILD(b, OP_SUB, clamped, before);
    return samples;
}

/* a + (z - a) * fraction, the fraction being along `axis` of [boxes, rows, columns, channels] */
static Value *build_lerp(Builder *b, Value *const ends[2], Value *fraction, int axis)
{
    Value *weight = build_unsqueeze(b, fraction, AXIS(3 - axis) | AXIS(3));
    return BUILD(b, OP_ADD, ends[0], BUILD(b, OP_MUL, BUILD(b, OP_SUB, ends[1], ends[0]), weight));
}

/* Gathers the pixels at `rows` and `columns` of each box's image from the flattened batch. */
static Value *gather_pixels(Conversion *c, Value *rows, Value *columns)
{
    Builder *b = c->b;
    Value *x = build_cast(b, c->in[0], ELEM_F32);
    Value *height = build_cast(b, build_shape_slice(b, x, 1, 2), ELEM_I32);
    Value *width = build_cast(b, build_shape_slice(b, x, 2, 3), ELEM_I32);
    Value *top = BUILD(b, OP_MUL, build_unsqueeze(b, c->in[2], AXIS(1)), height);
    Value *starts =
        build_unsqueeze(b, BUILD(b, OP_MUL, BUILD(b, OP_ADD, top, rows), width), AXIS(2));
    Value *indices = BUILD(b, OP_ADD, starts, build_unsqueeze(b, columns, AXIS(1)));
    return BUILD(b, OP_GATHER, BUILD_WITH(b, OP_FLATTEN, ATTRS(.axis = 3), x), indices);
}

static Value *convert_crop_and_resize(Conversion *c)
{
    Builder *b = c->b;
    get_image_operand(c);
    Ints size = require_ints(b, c->in[3], "crop_size");
    REQUIRE(b->cx,
            size.count == 2 && size.at[0] > 0 && size.at[1] > 0 && get_rank(c->in[1]) == 2 &&
                get_rank(c->in[2]) == 1,
            "expected boxes of rank 2, box indices of rank 1 and 2 positive crop sizes, got %s, %s "
            "and %s",
            describe_type(b, c->in[1]), describe_type(b, c->in[2]), describe_type(b, c->in[3]));
    bool nearest = str_is(tf_get_string(c->node, "method"), "nearest");
    Samples rows = build_axis_samples(c, 0, size.at[0], nearest);
    Samples columns = build_axis_samples(c, 1, size.at[1], nearest);
    Value *lines[2], *corners[2];
    for (int i = 0; i < 2 && !nearest; i++) {
        for (int j = 0; j < 2; j++)
            corners[j] = gather_pixels(c, rows.taps[i], columns.taps[j]);
        lines[i] = build_lerp(b, corners, columns.fraction, 2);
    }
    Value *crops = nearest ? gather_pixels(c, rows.taps[0], columns.taps[0])
                           : build_lerp(b, lines, rows.fraction, 1);
    Value *inside = build_unsqueeze(b, rows.inside, AXIS(2) | AXIS(3));
    inside = BUILD(b, OP_AND, inside, build_unsqueeze(b, columns.inside, AXIS(1) | AXIS(3)));
    return BUILD(b, OP_SELECT, inside, crops,
                 build_scalar(b, ELEM_F32, tf_get_float(c->node, "extrapolation_value", 0)));
}

/* NonMaxSuppression(boxes, scores, max_output_size, iou_threshold?, score_threshold?, sigma?) */

static Value *pad_to_limit(Conversion *c, Value *selected)
{
    if (!tf_get_bool(c->node, "pad_to_max_output_size", false))
        return selected;
    return build_pad_to_length(c->b, selected, build_index_vector(c->b, c->in[2]));
}

static Value *convert_nms(Conversion *c)
{
    Builder *b = c->b;
    Value *limit = build_index_vector(b, c->in[2]), *scores = c->in[1];
    if (c->in[5] && !is_number(c->in[5], 0))
        return decline(
            b, "soft suppression is not supported; expected the constant 0 for soft_nms_sigma");
    Value *overlap = c->in[3]
                         ? c->in[3]
                         : build_scalar(b, ELEM_F32, tf_get_float(c->node, "iou_threshold", 0.5F));
    Value *boxes = build_unsqueeze(b, c->in[0], AXIS(0));
    Value *rows = BUILD(b, OP_NMS, boxes, build_unsqueeze(b, scores, AXIS(0) | AXIS(1)), limit,
                        overlap, c->in[4]);
    Value *selected = tf_build_element(b, rows, 1, 2);
    if (c->node->out_count > 1)
        c->out[c->node->out_count - 1] = BUILD_WITH(b, OP_SIZE, ATTRS(.elem = ELEM_I32), selected);
    if (c->node->out_count > 2)
        c->out[1] = pad_to_limit(c, BUILD(b, OP_GATHER, scores, selected));
    return pad_to_limit(c, build_cast(b, selected, ELEM_I32));
}

static const Rule rules[] = {
    IMPORT_RULE(
        NULL, 0, TF_PREFIX "ResizeNearestNeighbor", "exact-nearest",
        "Gather the pixels explicitly where a resize could select other pixels than TensorFlow", 2,
        convert_resize_exactly, 0, .argument = SAMPLING_NEAREST),
    IMPORT_RULE(NULL, 0, TF_PREFIX "ResizeBilinear", "exact-bilinear",
                "Interpolate with TensorFlow's rounding where the data decide the size", 2,
                convert_resize_exactly, 0, .argument = SAMPLING_LINEAR),
    IMPORT("ResizeBicubic", "resize", 2, convert_resize, 0, .argument = SAMPLING_CUBIC),
    IMPORT("ResizeBilinear", "resize", 2, convert_resize, 0, .argument = SAMPLING_LINEAR),
    IMPORT("ResizeNearestNeighbor", "resize", 2, convert_resize, 0, .argument = SAMPLING_NEAREST),
    IMPORT("CropAndResize", "crop-and-resize", 4, convert_crop_and_resize, 0),
    IMPORT("NonMaxSuppression", "non-max-suppression", 3, convert_nms, 0),
    IMPORT("NonMaxSuppressionV2", "non-max-suppression", 3, convert_nms, 0),
    IMPORT("NonMaxSuppressionV3", "non-max-suppression", 3, convert_nms, 0),
    IMPORT("NonMaxSuppressionV4", "non-max-suppression", 3, convert_nms, 0,
           .results = "selected_indices valid_outputs"),
    IMPORT("NonMaxSuppressionV5", "non-max-suppression", 3, convert_nms, 0,
           .results = "selected_indices selected_scores valid_outputs"),
};

const RuleSet tf_image_rules = {"canon-tf-images", RULE_CANONICALIZE, RULES(rules)};
