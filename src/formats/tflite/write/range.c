/* Lowering of range, which compensates for the differences between LiteRT's kernel and the core
 * op. */
#include "ops/range.h"
#include "formats/tflite/write/lower.h"
#include "ops/formula.h"

static bool is_ordered(const Value *low, const Value *high)
{
    return low->symbolic_data && high->symbolic_data
               ? dim_is_less_equal(low->symbolic_data[0], high->symbolic_data[0])
               : infer_bounds(low).high <= infer_bounds(high).low;
}

/* As in TensorFlow, RANGE fails if the step points away from the limit. Other formats define an
 * empty result. */
static Value *clamp_limit(Builder *b, Value *start, Value *limit, Value *step)
{
    Bounds step_bounds = infer_bounds(step);
    bool ascends = step_bounds.low >= 0, descends = step_bounds.high <= 0;
    if (comes_from_tensorflow(b->model) || (ascends && is_ordered(start, limit)) ||
        (descends && is_ordered(limit, start)))
        return limit;
    OpId clamp = ascends ? OP_MAX : OP_MIN;
    if ((ascends || descends) && target_supports_op(b, clamp, NULL, OPERANDS(limit, start)))
        return BUILD(b, clamp, limit, start);
    Value *is_nonempty =
        FORMULA(b, "start, limit, step: (start < limit) == (step > 0)", start, limit, step);
    return FORMULA(b, "start, limit, mask: limit * mask + start * (1 - mask)", start, limit,
                   build_cast(b, is_nonempty, limit->elem));
}

/* The leading 12 significant bits of an f32, by Veltkamp's splitting. */
static Value *build_high_part(Builder *b, Value *x)
{
    return FORMULA(b, "x: scaled = x * 4097; scaled - (scaled - x)", x);
}

/* Builds the length that f64 arithmetic gives, in f32, since TFLite has no f64 kernels. With n the
 * integer nearest to (limit - start) / step, it is n + 1 if limit - start - n * step has the sign
 * of the step, and otherwise n. Knuth's two-sum and Dekker's product make that residual exact. */
static Value *build_f64_length(Builder *b, Value *start, Value *limit, Value *step)
{
    Value *distance = BUILD(b, OP_SUB, limit, start);
    Value *distance_error =
        FORMULA(b, "start, limit, d: s = limit - d; (limit - (d + s)) + (s - start)", start, limit,
                distance);
    Value *nearest = FORMULA(b, "d, step: round(d / step)", distance, step);
    Value *nearest_high = build_high_part(b, nearest), *step_high = build_high_part(b, step);
    Value *residual = FORMULA(b,
                              "d, n, nh, s, sh: nl = n - nh; sl = s - sh;"
                              "d - nh * sh - nh * sl - nl * sh - nl * sl",
                              distance, nearest, nearest_high, step, step_high);
    /* A smaller excess is lost in f64 too. */
    Value *has_excess =
        FORMULA(b, "r, error, step, n, roundoff: (r + error) / step > n * roundoff", residual,
                distance_error, step, nearest, build_scalar(b, ELEM_F32, 0x1p-54));
    return FORMULA(b, "n, excess: max(n + excess, 0)", nearest,
                   build_cast(b, has_excess, ELEM_F32));
}

Value *lower_range(Builder *b, const Node *node)
{
    Value *start = node->in[0], *limit = node->in[1], *step = node->in[2];
    PendingOperator pending = prepare_operator(b, node);
    if (range_has_same_length_in_f32(node->in)) {
        pending.in[1] = clamp_limit(b, start, limit, step);
        return emit_operator(&pending, node->out, 1)->out[0];
    }
    Value *length = build_f64_length(b, start, limit, step);
    pending.in[1] = build_covering_limit(b, node->in, length);
    Value *longer = emit_operator(&pending, node->out, 1)->out[0];
    value_set_type(b->model, longer, ELEM_F32, SHAPE(DIM_UNKNOWN));
    Value *result = build_prefix(b, longer, length);
    value_set_type(b->model, result, ELEM_F32, node->out[0]->shape);
    return result;
}
