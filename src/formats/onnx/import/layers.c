/* Converters for convolutions, pools and resampling. */
#include "formats/onnx/import/import.h"

/* Windows */

static Ints get_ints_or_default(const Conversion *c, const char *name, int count,
                                int64_t default_value)
{
    Ints entries = onnx_get_ints(c->node, name);
    REQUIRE(c->b->cx, !entries.count || entries.count == count,
            "attribute \"%s\" has %d entries; expected %d", name, entries.count, count);
    return entries.count ? entries : ints_repeat(c->b, count, default_value);
}

Attrs onnx_get_window_attrs(const Conversion *c, const Value *x)
{
    int count = get_rank(x) - 2;
    require_operand_rank(c->b, x, "an input", 3, MAX_RANK);
    bool valid = str_is(onnx_get_string(c->node, "auto_pad", ""), "VALID");
    Attrs attrs = {.filter = perm_make_identity(get_rank(x)),
                   .groups = onnx_get_count(c->node, "group", 1)};
    attrs.padding = valid ? PADDING_EXPLICIT : (Padding)onnx_get_enum(c, "auto_pad", onnx_paddings);
    attrs.window = onnx_get_ints(c->node, "kernel_shape");
    attrs.strides = get_ints_or_default(c, "strides", count, 1);
    attrs.dilations = get_ints_or_default(c, "dilations", count, 1);
    attrs.pads = valid || attrs.padding != PADDING_EXPLICIT
                     ? ints_repeat(c->b, 2 * count, 0)
                     : get_ints_or_default(c, "pads", 2 * count, 0);
    attrs.count_pads = onnx_get_int(c->node, "count_include_pad", 0);
    attrs.ceil_mode = onnx_get_int(c->node, "ceil_mode", 0) && attrs.padding == PADDING_EXPLICIT;
    return attrs;
}

/* Returns how much a transposed convolution must crop along spatial axis `index` to reach the
 * requested size. */
static Dim get_crop_size(const Conversion *c, const Attrs *attrs, Ints output_shape, int index)
{
    Dim size = get_dim(c->in[0], 2 + index), taps = get_dim(c->in[1], 2 + index),
        one = dim_from_int(1);
    Dim stride = dim_from_int(attrs->strides.at[index]);
    Dim reach = dim_add(dim_mul(dim_sub(size, one), stride),
                        dim_mul(dim_sub(taps, one), dim_from_int(attrs->dilations.at[index])));
    Dim full = dim_add(dim_add(reach, one), dim_from_int(attrs->output_padding.at[index]));
    int skipped = output_shape.count - attrs->strides.count;
    return dim_sub(full, output_shape.count ? dim_from_int(output_shape.at[skipped + index])
                                            : dim_mul(size, stride));
}

/* Turns SAME padding and output_shape into pads. Runtimes differ where there is nothing to crop. */
static bool resolve_transposed_padding(Conversion *c, Attrs *attrs)
{
    int count = attrs->strides.count;
    Ints output_shape = onnx_get_ints(c->node, "output_shape");
    attrs->output_padding = get_ints_or_default(c, "output_padding", count, 0);
    if (!output_shape.count && attrs->padding == PADDING_EXPLICIT)
        return true;
    if (output_shape.count && output_shape.count != count && output_shape.count != count + 2)
        return false;
    int64_t *pads = NEW_ARRAY(c->b->model->arena, int64_t, 2 * count);
    int64_t *extra = NEW_ARRAY(c->b->model->arena, int64_t, count);
    for (int i = 0; i < count; i++) {
        Dim total = get_crop_size(c, attrs, output_shape, i);
        if (!dim_is_const(total) || total.offset < (output_shape.count ? -INT32_MAX : 0) ||
            attrs->output_padding.at[i] > INT32_MAX)
            return false;
        int64_t cropped = MAX(total.offset, 0), lesser = cropped / 2;
        pads[i] = attrs->padding == PADDING_SAME_UPPER ? lesser : cropped - lesser;
        pads[count + i] = cropped - pads[i];
        extra[i] = attrs->output_padding.at[i] + cropped - total.offset;
        if (total.offset < 0)
            c->flags |= ONLY_IF_REQUIRED;
    }
    attrs->padding = PADDING_EXPLICIT;
    attrs->pads = (Ints){pads, 2 * count};
    attrs->output_padding = (Ints){extra, count};
    return true;
}

Value *onnx_convert_conv(Conversion *c)
{
    Builder *b = c->b;
    Value *x = c->in[0], *weights = c->in[1], *bias = c->in[2];
    if (!value_is_typed(weights) || (bias && !value_is_typed(bias)))
        return NULL;
    /* After an unknown operator, the weights still determine the rank. */
    if (!value_is_typed(x)) {
        Shape shape = shape_from_rank(b->cx, get_rank(weights));
        refine_type(b, x, weights->elem, &shape);
    }
    REQUIRE(b->cx, get_rank(x) == get_rank(weights),
            "the input has rank %d, but the weights have rank %d", get_rank(x), get_rank(weights));
    Attrs attrs = onnx_get_window_attrs(c, x);
    if (c->op == OP_CONV_TRANSPOSE && !resolve_transposed_padding(c, &attrs))
        fail(b->cx, NF_UNSUPPORTED,
             "output_shape or auto_pad does not give constant pads for the input %s",
             describe_type(b, x));
    return BUILD_WITH(b, c->op, &attrs, x, weights, bias);
}

Value *onnx_convert_pool(Conversion *c)
{
    Attrs attrs = onnx_get_window_attrs(c, c->in[0]);
    Value *result = BUILD_WITH(c->b, c->op, &attrs, c->in[0]);
    /* ONNX Runtime deviates from the standard here, so the node passes through to keep its
     * behavior. */
    for (int i = 0; i < attrs.window.count && attrs.padding != PADDING_EXPLICIT; i++)
        if (attrs.dilations.at[i] > 1 || attrs.strides.at[i] > attrs.window.at[i])
            c->flags |= ONLY_IF_REQUIRED;
    return result;
}

/* Resampling */

static Value *drop_if_empty(Value *x)
{
    return x && !dim_is(shape_get_count(x->shape), 0) ? x : NULL;
}

/* Upsample, and Resize in opset 10. */
Value *onnx_convert_upsample(Conversion *c)
{
    bool bilinear = str_is(onnx_get_string(c->node, "mode", ""), "bilinear");
    Attrs attrs = {.coordinates = COORDINATES_ASYMMETRIC, .rounding = ROUND_FLOOR};
    attrs.sampling =
        bilinear ? SAMPLING_LINEAR : (Sampling)onnx_get_enum(c, "mode", onnx_samplings);
    Value *scales = c->opset < 9
                        ? onnx_read_float_vector(c->b->model, onnx_get_attribute(c->node, "scales"))
                        : c->in[1];
    Value *result = BUILD_WITH(c->b, OP_RESIZE, &attrs, c->in[0], scales);
    if (c->id == ONNX_Resize && attrs.sampling == SAMPLING_NEAREST)
        for (int axis = 0; axis < get_rank(result); axis++)
            if (!scales->constant || constant_get_float(scales->constant, axis) < 1)
                fail(c->b->cx, NF_UNSUPPORTED,
                     "the scale of axis %d may be below 1, for which opset 10 does not define the "
                     "rounding",
                     axis);
    return result;
}

/* Builds constant scales for all axes, so that the target can see which axes are resized. */
static Value *expand_scales_to_rank(Conversion *c, const Value *scales, Ints axes)
{
    int rank = get_rank(c->in[0]);
    if (!scales->constant || scales->elem != ELEM_F32 ||
        constant_get_count(scales->constant) != axes.count)
        fail(c->b->cx, NF_UNSUPPORTED, "with `axes`, expected %d constant f32 scales, got %s",
             axes.count, describe_type(c->b, scales));
    double all[MAX_RANK];
    for (int axis = 0; axis < rank; axis++)
        all[axis] = 1;
    for (int i = 0; i < axes.count; i++)
        all[axis_resolve(c->b->cx, axes.at[i], rank)] = constant_get_float(scales->constant, i);
    return build_constant(c->b, ELEM_F32, &(Shape){1, {dim_from_int(rank)}}, all, ELEM_F64);
}

Value *onnx_convert_resize(Conversion *c)
{
    Builder *b = c->b;
    if (c->opset < 11)
        return onnx_convert_upsample(c);
    Value *x = c->in[0], *sizes = drop_if_empty(c->in[3]);
    Value *scales = sizes ? NULL : drop_if_empty(c->in[2]);
    if (onnx_get_int(c->node, "antialias", 0))
        return decline(b, "antialias is 1; only 0 is supported");
    if (sizes &&
        !str_is(onnx_get_string(c->node, "keep_aspect_ratio_policy", "stretch"), "stretch"))
        return decline(b, "keep_aspect_ratio_policy is not supported; expected \"stretch\"");

    Attrs attrs = {.sampling = (Sampling)onnx_get_enum(c, "mode", onnx_samplings)};
    attrs.coordinates =
        (Coordinates)onnx_get_enum(c, "coordinate_transformation_mode", onnx_coordinates);
    if (attrs.sampling == SAMPLING_NEAREST)
        attrs.rounding = (Rounding)onnx_get_enum(c, "nearest_mode", onnx_roundings);
    if (attrs.sampling == SAMPLING_CUBIC) {
        attrs.alpha = onnx_get_float(c->node, "cubic_coeff_a", -0.75F);
        attrs.exclusive = onnx_get_int(c->node, "exclude_outside", 0);
    }
    Ints axes = onnx_get_ints(c->node, "axes");
    if (axes.count && scales)
        scales = expand_scales_to_rank(c, scales, axes);
    if (axes.count && sizes)
        sizes = onnx_expand_to_rank(b, sizes, axes, 1, onnx_build_shape(b, x));
    return BUILD_WITH(b, OP_RESIZE, &attrs, x, scales, sizes);
}

Value *onnx_convert_grid_sample(Conversion *c)
{
    const char *const *modes = c->opset < 20 ? onnx_old_samplings : onnx_samplings;
    Attrs attrs = {.border = (Border)onnx_get_enum(c, "padding_mode", onnx_grid_borders)};
    attrs.sampling = onnx_has_attribute(c->node, "mode") ? (Sampling)onnx_get_enum(c, "mode", modes)
                                                         : SAMPLING_LINEAR;
    if (onnx_get_int(c->node, "align_corners", 0))
        attrs.coordinates = COORDINATES_ALIGN_CORNERS;
    if (c->in[0]->elem != c->in[1]->elem)
        fail(c->b->cx, NF_UNSUPPORTED,
             "expected an input and a grid of one element type, got %s and %s",
             describe_type(c->b, c->in[0]), describe_type(c->b, c->in[1]));
    return BUILD_WITH(c->b, OP_GRID_SAMPLE, &attrs, c->in[0], c->in[1]);
}
