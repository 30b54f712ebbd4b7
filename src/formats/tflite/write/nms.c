/* Lowering of non-maximum suppression, which compensates for the differences of LiteRT's kernel. */
#include <float.h>
#include <math.h>

#include "formats/tflite/write/lower.h"
#include "ops/formula.h"

enum { NMS_BOXES, NMS_SCORES, NMS_LIMIT, NMS_OVERLAP, NMS_MIN_SCORE };

BuiltinChoice choose_nms(const Node *node)
{
    const Value *scores = node->in[NMS_SCORES];
    bool has_one_list = dim_is(get_dim(scores, 0), 1) && dim_is(get_dim(scores, 1), 1);
    return choose_if(has_one_list && !node->attrs->centered, TFL_NON_MAX_SUPPRESSION_V4,
                     "NON_MAX_SUPPRESSION_V4 requires one batch, one class, and boxes as corners");
}

/* The kernel also suppresses at an IoU equal to its threshold, so the threshold is raised slightly.
 * The kernel may flush subnormal numbers to zero. */
static Value *build_iou_threshold(Builder *b, Value *overlap)
{
    double number;
    if (value_get_uniform(overlap, &number))
        return build_scalar(b, ELEM_F32, fmaxf(nextafterf((float)number, 1), FLT_MIN));
    return FORMULA(b, "overlap, factor, low: min(max(overlap * factor, low), 1)", overlap,
                   build_scalar(b, ELEM_F32, 1 + FLT_EPSILON), build_scalar(b, ELEM_F32, FLT_MIN));
}

/* LiteRT 2.4 selects a box repeatedly unless the box suppresses itself. So boxes that suppress
 * nothing (zero area, or a threshold of 1 or more) are replaced by distant, disjoint ones. */
static Value *isolate_degenerate_boxes(Builder *b, Value *boxes, Value *scores, Value *overlap)
{
    static const float steps[] = {0, 1, 0, 1}, first[] = {0x1p100F, 0, 0x1p101F, 0.5F};
    Value *count = BUILD_WITH(b, OP_SHAPE, ATTRS(.elem = ELEM_I32), scores);
    count = dim_is_const(get_dim(scores, 0))
                ? build_int(b, ELEM_F32, get_dim(scores, 0).offset)
                : build_cast(b, build_squeeze(b, count, AXIS(0)), ELEM_F32);
    Value *indices = build_unsqueeze(b, FORMULA(b, "n: range(0, n, 1)", count), AXIS(1));
    Value *far = FORMULA(b, "i, steps, first: i * steps + first", indices,
                         build_constant(b, ELEM_F32, SHAPE(dim_from_int(4)), steps, ELEM_F32),
                         build_constant(b, ELEM_F32, SHAPE(dim_from_int(4)), first, ELEM_F32));
    Value *const *corners = build_node(b, OP_SPLIT, ATTRS(.axis = 1), &boxes, 1, 2)->out;
    Value *is_degenerate =
        FORMULA_WITH(b, ATTRS(.axes = AXIS(1), .keep_dims = true),
                     "low, high: reduce_prod(high - low) == 0", corners[0], corners[1]);
    if (infer_bounds(overlap).high >= 1)
        is_degenerate = FORMULA(b, "flat, overlap: or(flat, greater_equal(overlap, 1))",
                                is_degenerate, overlap);
    return BUILD(b, OP_SELECT, is_degenerate, far, boxes);
}

/* The length of the kernel's result is the limit, so the limit is clamped to the number of
 * boxes. */
static Value *build_box_limit(Builder *b, Value *limit, Value *scores)
{
    int64_t number = 0;
    Dim boxes = get_dim(scores, 0);
    if (dim_is_const(boxes) && (!limit || value_get_ints(limit, &number, 1) == 1))
        return build_int(b, ELEM_I32, MIN(MAX(number, 0), boxes.offset));
    limit =
        limit ? BUILD(b, OP_MAX, limit, build_int(b, limit->elem, 0)) : build_int(b, ELEM_I64, 0);
    Value *count = BUILD_WITH(b, OP_SHAPE, ATTRS(.elem = limit->elem), scores);
    return fold_reshape(b, cast_to_i32(b, BUILD(b, OP_MIN, limit, count)), &(Shape){0});
}

/* The kernel returns padded indices and the number of valid ones. */
Value *build_nms(Builder *b, const Node *node)
{
    const Shape scalar = {0};
    Value *const *in = node->in;
    Value *boxes = build_squeeze(b, in[NMS_BOXES], AXIS(0));
    Value *scores = build_squeeze(b, in[NMS_SCORES], AXIS(0) | AXIS(1));
    Value *limit = build_box_limit(b, in[NMS_LIMIT], scores);
    Value *overlap =
        in[NMS_OVERLAP] ? fold_reshape(b, in[NMS_OVERLAP], &scalar) : build_scalar(b, ELEM_F32, 0);
    Value *threshold = build_iou_threshold(b, overlap);
    boxes = isolate_degenerate_boxes(b, boxes, scores, overlap);
    Value *min_score = in[NMS_MIN_SCORE] ? fold_reshape(b, in[NMS_MIN_SCORE], &scalar)
                                         : build_scalar(b, ELEM_F32, -INFINITY);
    PendingOperator pending = {b, node, operator_new(TFL_NON_MAX_SUPPRESSION_V4)};
    set_operands(&pending, OPERANDS(boxes, scores, limit, threshold, min_score));
    Node *kernel = emit_operator(&pending, OPERANDS(limit, limit));
    Dim length = limit->constant ? limit->symbolic_data[0] : DIM_UNKNOWN;
    value_set_type(b->model, kernel->out[0], ELEM_I32, &(Shape){1, {length}});

    Value *start = make_i32_vector(b, (int64_t[]){0}, 1),
          *step = make_i32_vector(b, (int64_t[]){1}, 1);
    Value *end = build_unsqueeze(b, kernel->out[1], AXIS(0));
    Value *selected =
        BUILD_WITH(b, OP_SLICE, ATTRS(.axes = AXIS(0)), kernel->out[0], start, end, step);
    Value *column = build_unsqueeze(b, build_cast(b, selected, ELEM_I64), AXIS(1));
    return BUILD(b, OP_MUL, column, build_ints(b, INTS(0, 0, 1)));
}
