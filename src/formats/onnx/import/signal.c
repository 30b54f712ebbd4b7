/* Converters for window functions and Fourier transforms. A transform of a fixed length is a
 * product with a matrix. Signals end in an axis of size 1 if real, 2 if complex. */
#include <math.h>

#include "formats/onnx/import/import.h"
#include "formats/onnx/types.h"
#include "ops/formula.h"

/* Longer transforms would add too large a matrix. */
enum { MAX_TRANSFORM_LENGTH = 4096 };

Value *onnx_convert_cosine_window(Conversion *c)
{
    Builder *b = c->b;
    Value *size = build_cast(b, onnx_to_scalar(b, c->in[0]), ELEM_F32);
    const Attrs *period = ATTRS(.gamma = onnx_get_int(c->node, "periodic", 1) ? 0 : 1);
    Value *angles = FORMULA_WITH(b, period, "n: range(0, n, 1) * (2 * pi / (n - gamma))", size);
    Attrs terms = {.alpha = 0.5F, .beta = 0.5F};
    if (c->id == ONNX_BlackmanWindow)
        terms = (Attrs){.alpha = 0.42F, .beta = 0.5F, .gamma = 0.08F};
    if (c->id == ONNX_HammingWindow) {
        terms.alpha = c->opset < 29 ? OLD_HAMMING_ALPHA : onnx_get_float(c->node, "alpha", 0.54F);
        terms.beta = c->opset < 29 ? OLD_HAMMING_BETA : onnx_get_float(c->node, "beta", 0.46F);
    }
    Value *window =
        FORMULA_WITH(b, &terms, "t: alpha - beta * cos(t) + gamma * cos(2 * t)", angles);
    return build_cast(b, window, onnx_decode_elem(onnx_get_int(c->node, "output_datatype", 1)));
}

typedef struct Transform {
    int64_t length;
    int64_t inputs, input_parts; /* Inputs past the length are ignored; missing ones are zero. */
    bool inverse, one_sided;
} Transform;

static bool has_real_output(const Transform *t)
{
    return t->inverse && t->one_sided;
}

static int64_t get_output_count(const Transform *t)
{
    return t->one_sided && !t->inverse ? t->length / 2 + 1 : t->length;
}

/* In a one-sided spectrum, each inner bin also represents its complex conjugate. */
static double get_input_weight(const Transform *t, int64_t input)
{
    if (input >= (has_real_output(t) ? t->length / 2 + 1 : t->length))
        return 0;
    double times = has_real_output(t) && input > 0 && 2 * input != t->length ? 2 : 1;
    return t->inverse ? times / (double)t->length : 1;
}

/* [inputs, input parts, outputs, output parts] */
static Value *build_basis(Builder *b, const Transform *t, ElemType elem)
{
    REQUIRE(b->cx, t->length > 0 && (t->input_parts == 1 || t->input_parts == 2),
            "expected a positive length and a last dim of 1 or 2, got %lld and %lld",
            (long long)t->length, (long long)t->input_parts);
    if (MAX(t->length, t->inputs) > MAX_TRANSFORM_LENGTH)
        fail(b->cx, NF_UNSUPPORTED, "the transform length is %lld; at most %d is supported",
             (long long)MAX(t->length, t->inputs), MAX_TRANSFORM_LENGTH);
    int64_t outputs = get_output_count(t), parts = has_real_output(t) ? 1 : 2;
    Shape shape = shape_from_ints(b->cx, (int64_t[]){t->inputs, t->input_parts, outputs, parts}, 4);
    double *all = heap_alloc(b->cx, (size_t)shape_get_count(&shape).offset * sizeof(double)),
           *next = all;
    double step = (t->inverse ? 2 : -2) * M_PI / (double)t->length;
    for (int64_t row = 0; row < t->inputs * t->input_parts; row++) {
        int64_t input = row / t->input_parts;
        bool imaginary = row % t->input_parts;
        double weight = get_input_weight(t, input);
        for (int64_t output = 0; output < outputs; output++) {
            double angle = step * (double)(input * output % t->length);
            *next++ = weight * (imaginary ? -sin(angle) : cos(angle));
            if (parts == 2)
                *next++ = weight * (imaginary ? cos(angle) : sin(angle));
        }
    }
    Value *basis = build_constant(b, elem, &shape, all, ELEM_F64);
    heap_free(b->cx, all);
    return basis;
}

static Value *flatten_at_axis(Builder *b, Value *x, int axis)
{
    return BUILD_WITH(b, OP_FLATTEN, ATTRS(.axis = axis), x);
}

Value *onnx_convert_dft(Conversion *c)
{
    Builder *b = c->b;
    Value *x = c->in[0];
    int rank = get_rank(x);
    int axis = c->opset < 20
                   ? onnx_get_axis(c, 1, rank)
                   : axis_resolve(b->cx, c->in[2] ? onnx_get_constant_int(c, 2, "axis") : -2, rank);
    REQUIRE(b->cx, axis < rank - 1,
            "axis %d is the last axis, which holds the real and imaginary parts", axis);
    Transform t = {0, onnx_get_static_dim(c, x, axis), onnx_get_static_dim(c, x, rank - 1),
                   onnx_get_int(c->node, "inverse", 0), onnx_get_int(c->node, "onesided", 0)};
    t.length = c->in[1]              ? onnx_get_constant_int(c, 1, "dft_length")
               : has_real_output(&t) ? 2 * (t.inputs - 1)
                                     : t.inputs;
    REQUIRE(b->cx, t.length > 0 && t.length <= MAX_DYNAMIC_DIM, "dft_length %lld is out of range",
            (long long)t.length);
    Shape shape = *x->shape;
    shape.dims[axis] = dim_from_int(get_output_count(&t));
    shape.dims[rank - 1] = dim_from_int(has_real_output(&t) ? 1 : 2);
    if (c->can_pass_through) {
        refine_type(b, c->node->out[0], x->elem, &shape);
        return NULL;
    }
    Perm move = perm_make_move(rank, axis, rank - 2);
    shape = shape_permute(&shape, move);
    Value *rows = flatten_at_axis(b, build_transpose(b, x, move), rank - 2);
    Value *product = BUILD(b, OP_MATMUL, rows, flatten_at_axis(b, build_basis(b, &t, x->elem), 2));
    return build_transpose(b, build_reshape(b, product, &shape), perm_invert(move));
}

/* A strided convolution with the windowed basis. */
Value *onnx_convert_stft(Conversion *c)
{
    Builder *b = c->b;
    Value *x = c->in[0], *window = c->in[2];
    if (c->can_pass_through)
        return NULL;
    REQUIRE(b->cx, (get_rank(x) == 2 || get_rank(x) == 3) && (window || c->in[3]),
            "expected a signal of rank 2 or 3, and a window or frame_length; got %s, %s and %s",
            describe_type(b, x), describe_type(b, window), describe_type(b, c->in[3]));
    if (get_rank(x) == 2)
        x = build_unsqueeze(b, x, AXIS(2));
    int64_t length =
        window ? onnx_get_static_dim(c, window, 0) : onnx_get_constant_int(c, 3, "frame_length");
    Transform t = {length, length, onnx_get_static_dim(c, x, 2), false,
                   onnx_get_int(c->node, "onesided", 1)};
    Value *basis = build_basis(b, &t, x->elem);
    if (window)
        basis = BUILD(b, OP_MUL, basis, build_along_axis(b, window, 0, 4));
    Value *taps = BUILD(b, OP_RESHAPE, basis, build_ints(b, INTS(length, t.input_parts, -1)));
    Attrs attrs = {.layout = CHANNELS_LAST,
                   .filter = perm_make_swap(3, 0, 2),
                   .groups = 1,
                   .strides = INTS(onnx_get_constant_int(c, 1, "frame_step")),
                   .dilations = INTS(1),
                   .pads = INTS(0, 0)};
    Value *frames = BUILD_WITH(b, OP_CONV, &attrs, x, taps);
    Shape shape = {4,
                   {get_dim(frames, 0), get_dim(frames, 1), dim_from_int(get_output_count(&t)),
                    dim_from_int(2)}};
    return build_reshape(b, frames, &shape);
}
