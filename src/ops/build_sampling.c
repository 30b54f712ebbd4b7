#include "ops/build_sampling.h"

#include <math.h>

#include "ops/build_sizes.h"
#include "ops/formula.h"
#include "ops/resize.h"

enum { MAX_COMPARED_SIZE = 1 << 16, MAX_EXACT_FACTOR = 32 };

Attrs get_resize_attrs(Sampling sampling, bool aligns_corners, bool half_pixels)
{
    bool nearest = sampling == SAMPLING_NEAREST;
    Attrs attrs = {.sampling = sampling, .coordinates = COORDINATES_ASYMMETRIC};
    if (aligns_corners)
        attrs.coordinates = COORDINATES_ALIGN_CORNERS;
    else if (half_pixels)
        attrs.coordinates = nearest ? COORDINATES_TF_HALF_PIXEL : COORDINATES_HALF_PIXEL;
    if (nearest)
        attrs.rounding = aligns_corners ? ROUND_HALF_UP : ROUND_FLOOR;
    return attrs;
}

bool has_same_nearest_indices(const Attrs *attrs, Dim from, Dim to)
{
    bool aligned = attrs->coordinates == COORDINATES_ALIGN_CORNERS;
    Dim factor;
    if (!dim_is_const(from) || !dim_is_const(to))
        return !aligned && dim_divide_exactly(to, from, &factor) && dim_is_const(factor) &&
               factor.offset <= MAX_EXACT_FACTOR;
    if (from.offset < 1 || to.offset < 2 || to.offset > MAX_COMPARED_SIZE)
        return to.offset < 2 || from.offset < 1;
    float ratio = (float)(from.offset - aligned) / (float)(to.offset - aligned);
    float shift = attrs->coordinates == COORDINATES_TF_HALF_PIXEL ? 0.5F : 0;
    for (int64_t i = 0; i < to.offset; i++) {
        float position = ((float)i + shift) * ratio;
        Taps taps = compute_resize_taps(attrs, from.offset, to.offset,
                                        (float)to.offset / (float)from.offset, i);
        if (taps.index[0] != MIN((int64_t)(aligned ? roundf(position) : position), from.offset - 1))
            return false;
    }
    return true;
}

static Value *sample_axis(Builder *b, Value *x, int axis, Value *count, const Attrs *attrs)
{
    bool aligned = attrs->coordinates == COORDINATES_ALIGN_CORNERS;
    bool is_centered = !aligned && attrs->coordinates != COORDINATES_ASYMMETRIC;
    Value *from = build_cast(b, build_dims(b, &x->shape->dims[axis], 1, x), ELEM_F32);
    Value *to = build_cast(b, count, ELEM_F32), *last = build_with_scalar(b, OP_SUB, from, 1);
    if (aligned)
        to = build_with_scalar(b, OP_MAX, build_with_scalar(b, OP_SUB, to, 1), 1);
    Value *ratio = BUILD(b, OP_DIV, aligned ? last : from, to);
    Value *position = build_cast(b, build_iota(b, count), ELEM_F32);
    position = BUILD(b, OP_MUL,
                     is_centered ? build_with_scalar(b, OP_ADD, position, 0.5) : position, ratio);
    const Attrs *along = ATTRS(.axis = axis);
    if (attrs->sampling == SAMPLING_NEAREST) {
        position = BUILD(b, OP_MIN,
                         aligned ? build_with_scalar(b, OP_ADD, position, 0.5) : position, last);
        return BUILD_WITH(b, OP_GATHER, along, x, build_cast(b, position, ELEM_I32));
    }
    if (is_centered)
        position = build_with_scalar(b, OP_MAX, build_with_scalar(b, OP_SUB, position, 0.5), 0);
    position = BUILD(b, OP_MIN, position, last);
    Value *before = BUILD(b, OP_FLOOR, position);
    Value *low = BUILD_WITH(b, OP_GATHER, along, x, build_cast(b, before, ELEM_I32));
    Value *high =
        BUILD_WITH(b, OP_GATHER, along, x, build_cast(b, BUILD(b, OP_CEIL, position), ELEM_I32));
    Value *weight = build_along_axis(b, BUILD(b, OP_SUB, position, before), axis, get_rank(x));
    return BUILD(b, OP_ADD, low, BUILD(b, OP_MUL, BUILD(b, OP_SUB, high, low), weight));
}

Value *build_resize_by_gather(Builder *b, Value *x, Value *sizes, const Attrs *attrs)
{
    sizes = build_cast(b, sizes, ELEM_I64);
    for (int axis = 2; axis > 0; axis--) {
        Value *count = build_squeeze(b, build_slice(b, sizes, 0, axis - 1, axis), AXIS(0));
        x = sample_axis(b, x, axis, count, attrs);
    }
    return x;
}
