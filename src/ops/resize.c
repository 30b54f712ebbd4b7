/* resize and grid_sample. Positions are computed in single precision, as in the runtimes: at a tie,
 * higher precision would select another nearest element. */
#include "ops/resize.h"

#include <math.h>

#include "ops/data_movement.h"
#include "ops/expect.h"
#include "ops/families.h"
#include "ops/notation.h"
#include "ops/rows.h"
#include "ops/window.h"

/* Sizes and positions stay below this, so that they convert to integers. */
static const double MAX_POSITION = 0x1p60;

static double compute_cubic_weight(double distance, double a)
{
    return distance <= 1 ? ((a + 2) * distance - (a + 3)) * distance * distance + 1
                         : ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a;
}

/* Returns the taps around `position`, whose indices may be out of range. For nearest sampling,
 * `position` must already be rounded. */
static Taps compute_taps(double position, Sampling sampling, double cubic_coefficient)
{
    position = fmin(fmax(position, -MAX_POSITION), MAX_POSITION);
    int64_t below = (int64_t)floor(position);
    double fraction = position - floor(position);
    if (sampling == SAMPLING_NEAREST)
        return (Taps){1, {below}, {1}};
    if (sampling == SAMPLING_LINEAR)
        return (Taps){2, {below, below + 1}, {1 - fraction, fraction}};
    Taps taps = {.count = 4};
    for (int tap = 0; tap < taps.count; tap++) {
        taps.index[tap] = below + tap - 1;
        taps.weight[tap] = compute_cubic_weight(fabs(tap - 1 - fraction), cubic_coefficient);
    }
    return taps;
}

/* resize */

static float compute_source_position(Coordinates coordinates, float from, float to, float scale,
                                     float i)
{
    float centered = (i + 0.5F) / scale - 0.5F;
    switch (coordinates) {
    case COORDINATES_PYTORCH_HALF_PIXEL:
        return to > 1 ? centered : 0;
    case COORDINATES_ALIGN_CORNERS:
        return to > 1 ? i * (from - 1) / (to - 1) : 0;
    case COORDINATES_ASYMMETRIC:
        return i / scale;
    case COORDINATES_TF_HALF_PIXEL:
        return (i + 0.5F) / scale;
    case COORDINATES_HALF_PIXEL_SYMMETRIC:
        return from / 2 * (1 - to / (scale * from)) + (i + 0.5F) / scale - 0.5F;
    default:
        return centered;
    }
}

/* As in ONNX Runtime, a position within 1e-6 of a tie is treated as a tie. */
static double round_position(double position, Rounding rounding)
{
    if (rounding == ROUND_FLOOR || rounding == ROUND_CEIL)
        return rounding == ROUND_CEIL ? ceil(position) : floor(position);
    return floor(position + 0.5 + (rounding == ROUND_HALF_UP ? 1e-6 : -1e-6));
}

Taps compute_resize_taps(const Attrs *attrs, int64_t from, int64_t to, float scale, int64_t index)
{
    double position =
        compute_source_position(attrs->coordinates, (float)from, (float)to, scale, (float)index);
    if (attrs->sampling == SAMPLING_NEAREST)
        position = round_position(position, attrs->rounding);
    Taps taps = compute_taps(position, attrs->sampling, attrs->alpha);
    bool excludes = attrs->exclusive && attrs->sampling == SAMPLING_CUBIC;
    double total = 0;
    for (int tap = 0; tap < taps.count; tap++) {
        int64_t inside = MIN(MAX(taps.index[tap], 0), from - 1);
        if (excludes && inside != taps.index[tap])
            taps.weight[tap] = 0;
        taps.index[tap] = inside;
        total += taps.weight[tap];
    }
    for (int tap = 0; excludes && tap < taps.count; tap++)
        taps.weight[tap] /= total;
    return taps;
}

bool get_resize_scale(const Node *resize, int axis, float *scale)
{
    const Value *scales = resize->in[1];
    if (scales) {
        *scale = scales->constant ? (float)constant_get_float(scales->constant, axis) : 0;
        return scales->constant != NULL;
    }
    Dim from = get_dim(resize->in[0], axis), to = get_dim(resize->out[0], axis), ratio;
    if (dim_is_equal(from, to))
        *scale = 1;
    else if (dim_is_const(from) && dim_is_const(to))
        *scale = (float)to.offset / (float)from.offset;
    else if (dim_divide_exactly(to, from, &ratio) && dim_is_const(ratio))
        *scale = (float)ratio.offset;
    else
        return false;
    return true;
}

AxisSet get_resized_axes(const Node *resize)
{
    AxisSet axes = 0;
    for (int axis = 0; axis < get_rank(resize->in[0]); axis++) {
        float scale;
        if (!get_resize_scale(resize, axis, &scale) || scale != 1)
            axes |= AXIS(axis);
    }
    return axes;
}

bool get_resize_repeats(const Node *resize, int64_t *repeats)
{
    const Attrs *attrs = resize->attrs;
    if (attrs->sampling != SAMPLING_NEAREST || attrs->coordinates != COORDINATES_ASYMMETRIC ||
        attrs->rounding != ROUND_FLOOR || !resize->in[1] || !resize->in[1]->constant)
        return false;
    for (int axis = 0; axis < get_rank(resize->in[0]); axis++) {
        double scale = constant_get_float(resize->in[1]->constant, axis);
        if (!(scale >= 1 && scale <= INT16_MAX) || scale != floor(scale))
            return false;
        repeats[axis] = (int64_t)scale;
    }
    return true;
}

/* floor(size * scale). A symbolic size needs a scale whose product is exact in single precision. */
static Dim scale_dim(Inference *inference, Dim size, float scale)
{
    enum { DENOMINATOR = 64, MAX_SCALE = 1024 };
    REQUIRE(inference->cx, scale > 0 && isfinite(scale),
            "a scale must be positive and finite, not %g", scale);
    if (scale == 1)
        return size;
    if (dim_is_const(size)) {
        float product = (float)size.offset * scale;
        REQUIRE(inference->cx, product < MAX_POSITION, "dimension %lld times scale %g exceeds 2^60",
                (long long)size.offset, scale);
        return dim_from_int((int64_t)product);
    }
    for (int64_t divisor = 1; divisor <= DENOMINATOR && scale <= MAX_SCALE; divisor *= 2) {
        float factor = scale * (float)divisor;
        if (factor == floorf(factor))
            return dim_floor_div(dim_mul(size, dim_from_int((int64_t)factor)),
                                 dim_from_int(divisor));
    }
    return DIM_UNKNOWN;
}

static void infer_resize(Inference *inference, const Node *node)
{
    const Value *x = node->in[0], *scales = node->in[1], *sizes = node->in[2];
    REQUIRE(inference->cx, !scales != !sizes, "expected either scales or sizes, got %s",
            scales ? "both" : "neither");
    REQUIRE(inference->cx, scales ? elem_is_float(scales->elem) : elem_is_integer(sizes->elem),
            "the %s, not %s", scales ? "scales must be floats" : "sizes must be integers",
            elem_get_name((scales ? scales : sizes)->elem));
    expect_shape(inference, scales, SHAPE(dim_from_int(get_rank(x))), "the scales");
    expect_shape(inference, sizes, SHAPE(dim_from_int(get_rank(x))), "the sizes");
    copy_operand_type(inference, node);
    for (int axis = 0; axis < get_rank(x); axis++) {
        Dim *size = &inference->out->shape.dims[axis];
        if (scales && scales->constant)
            *size = scale_dim(inference, *size, (float)constant_get_float(scales->constant, axis));
        else
            *size = sizes && sizes->symbolic_data ? sizes->symbolic_data[axis] : DIM_UNKNOWN;
        REQUIRE(inference->cx, dim_get_upper_bound(*size) >= 0,
                "the size of axis %d must not be negative, but is %s", axis,
                format_dim(inference->arena, *size));
        REQUIRE(inference->cx, !dim_is(get_dim(x, axis), 0) || dim_get_lower_bound(*size) <= 0,
                "cannot resize the empty axis %d to %s", axis, format_dim(inference->arena, *size));
    }
}

static void resize_row(const Row *row)
{
    const Taps *taps = row->data;
    const Number *x = row->in[0];
    for (int64_t i = 0; i < row->result_length; i++, taps++) {
        Number y = x[taps->index[0]];
        if (taps->count > 1)
            y.real *= taps->weight[0];
        for (int tap = 1; tap < taps->count; tap++)
            y.real += taps->weight[tap] * x[taps->index[tap]].real;
        row->out[0][i] = y;
    }
}

static void eval_resize(Evaluation *ev, const Node *node, const Tensor *in, Tensor *out)
{
    if (tensor_get_count(out) == 0)
        return;
    bool interpolates = node->attrs->sampling != SAMPLING_NEAREST;
    const float *scales = node->in[1] ? scratch_convert(ev, &in[1], ELEM_F32).data : NULL;
    ElemType elem = interpolates && !elem_is_float(in->elem) ? ELEM_F64 : in->elem;
    Tensor x = scratch_convert(ev, in, elem);
    for (int axis = 0; axis < x.rank; axis++) {
        int64_t from = x.shape[axis], to = out->shape[axis];
        float scale = scales ? scales[axis] : (float)to / (float)from;
        if (scale == 1 && from == to)
            continue;
        Taps *taps = NEW_ARRAY(ev->scratch, Taps, to);
        for (int64_t i = 0; i < to; i++)
            taps[i] = compute_resize_taps(node->attrs, from, to, scale, i);
        Tensor y = x;
        y.shape[axis] = to;
        y = scratch_allocate(ev, y);
        map_rows(ev, &(RowMap){node, resize_row, taps, AXIS(axis)}, &x, &y);
        x = y;
    }
    convert_elements(out->data, out->elem, x.data, x.elem, tensor_get_count(out));
}

const Family resize_family = {infer_resize, eval_resize};

/* grid_sample */

static void infer_grid_sample(Inference *inference, const Node *node)
{
    const Value *x = node->in[0], *grid = node->in[1];
    const Attrs *attrs = node->attrs;
    int rank = get_rank(x);
    expect_image(inference, x);
    expect_rank(inference, grid, rank, "the grid");
    unify_dims(inference, get_dim(grid, rank - 1), dim_from_int(rank - 2),
               "the last dimension of the grid and the spatial rank");
    REQUIRE(inference->cx,
            attrs->coordinates == COORDINATES_HALF_PIXEL ||
                attrs->coordinates == COORDINATES_ALIGN_CORNERS,
            "`coordinates` must be half_pixel or align_corners, not " STR_FMT,
            STR_ARG(get_choice(attr_info[ATTR_COORDINATES].enum_names, (int)attrs->coordinates)));
    REQUIRE(inference->cx, attrs->border != BORDER_SYMMETRIC && attrs->border != BORDER_WRAP,
            "`border` must be constant, reflect or edge, not %s",
            attrs->border == BORDER_WRAP ? "wrap" : "symmetric");
    copy_operand_type(inference, node);
    Dim *dims = inference->out->shape.dims;
    dims[0] = unify_dims(inference, dims[0], get_dim(grid, 0),
                         "the batch dimensions of the input and the grid");
    for (int index = 0; index < rank - 2; index++)
        dims[get_spatial_axis(attrs->layout, index)] = get_dim(grid, 1 + index);
}

/* Returns the in-range index that `index` reads, or -1 for zero padding. */
static int64_t apply_grid_border(const Attrs *attrs, int64_t index, int64_t size)
{
    bool repeats_edge =
        attrs->border == BORDER_REFLECT && attrs->coordinates != COORDINATES_ALIGN_CORNERS;
    return size ? get_border_index(repeats_edge ? BORDER_SYMMETRIC : attrs->border, index, size)
                : -1;
}

static Taps compute_grid_taps(const Attrs *attrs, float coordinate, int64_t size)
{
    float position = attrs->coordinates == COORDINATES_ALIGN_CORNERS
                         ? (coordinate + 1) / 2 * (float)(size - 1)
                         : ((coordinate + 1) * (float)size - 1) / 2;
    if (attrs->sampling == SAMPLING_NEAREST)
        position = nearbyintf(position);
    Taps taps = compute_taps(position, attrs->sampling, -0.75);
    for (int tap = 0; tap < taps.count; tap++)
        taps.index[tap] = apply_grid_border(attrs, taps.index[tap], size);
    return taps;
}

/* Adds to `pixel` the taps along `axis` and all later ones of the channels-last image. */
static void add_taps(double *pixel, const Tensor *image, const Taps *taps, int axis, int64_t offset,
                     double weight)
{
    int64_t size = image->shape[axis];
    if (axis == image->rank - 1) {
        const double *source = tensor_get_address(image, offset * size);
        for (int64_t channel = 0; channel < size; channel++)
            pixel[channel] += weight * source[channel];
        return;
    }
    for (int tap = 0; tap < taps[axis].count; tap++)
        if (taps[axis].index[tap] >= 0)
            add_taps(pixel, image, taps, axis + 1, offset * size + taps[axis].index[tap],
                     weight * taps[axis].weight[tap]);
}

static void eval_grid_sample(Evaluation *ev, const Node *node, const Tensor *in, Tensor *out)
{
    int last = in->rank - 1;
    Perm perm = get_layout_perm(node->attrs->layout, CHANNELS_LAST, in->rank);
    Tensor floats = scratch_convert(ev, in, ELEM_F64), image = scratch_transpose(ev, &floats, perm);
    Tensor result = scratch_allocate_result(ev, out, perm, ELEM_F64);
    const float *coordinate = scratch_convert(ev, &in[1], ELEM_F32).data;
    int64_t points = tensor_count_axes(&result, axes_from_range(1, last));
    memset(result.data, 0, elem_count_bytes(ELEM_F64, tensor_get_count(&result)));
    for (int64_t point = 0; point < points * result.shape[0]; point++) {
        Taps taps[MAX_RANK];
        for (int axis = last - 1; axis > 0; axis--)
            taps[axis] = compute_grid_taps(node->attrs, *coordinate++, image.shape[axis]);
        add_taps(tensor_get_address(&result, point * result.shape[last]), &image, taps, 1,
                 point / points, 1);
    }
    store_transposed(ev, out, perm, &result);
}

const Family grid_sample_family = {infer_grid_sample, eval_grid_sample};
