/* quantize and dequantize, per tensor, per axis or per block. */
#include <math.h>

#include "kernels/minifloat.h"
#include "kernels/simd.h"
#include "ops/elementwise.h"
#include "ops/expect.h"

static void check_parameter(Inference *inference, const Node *node, const Value *parameter)
{
    const Value *x = node->in[0];
    int axis = node->attrs->axis, block = node->attrs->size;
    if (get_rank(parameter) == 0)
        return;
    expect_axis(inference, x, axis);
    expect_at_least(inference, block, 0, "the block size");
    expect_rank(inference, parameter, block ? get_rank(x) : 1,
                block ? "a per-block scale or zero point" : "a per-axis scale or zero point");
    for (int parameter_axis = 0; parameter_axis < get_rank(parameter); parameter_axis++) {
        Dim size = get_dim(x, block ? parameter_axis : axis);
        if (block && parameter_axis == axis)
            size = dim_ceil_div(size, dim_from_int(block));
        unify_dims(inference, get_dim(parameter, parameter_axis), size,
                   "the dimensions of the scale or zero point and the input");
    }
}

static void infer_quantization(Inference *inference, const Node *node)
{
    const Value *x = node->in[0], *scale = node->in[1], *zero_point = node->in[2];
    bool quantizes = is_op(node, OP_QUANTIZE);
    ElemType stored = quantizes ? node->attrs->elem : x->elem;
    REQUIRE(inference->cx, elem_is_integer(stored) || elem_is_float(stored),
            "the quantized type must be an integer or a float type, not %s", elem_get_name(stored));
    check_parameter(inference, node, scale);
    if (zero_point) {
        expect_elem(inference, zero_point, stored, "the zero point");
        check_parameter(inference, node, zero_point);
    }
    *inference->out = (ResultType){quantizes ? stored : scale->elem, *x->shape};
}

/* Returns `parameter` in a shape that broadcasts to `x`. */
static Tensor broadcast_parameter(Evaluation *ev, const Node *node, const Tensor *x,
                                  Tensor parameter)
{
    int axis = node->attrs->axis;
    int64_t block = node->attrs->size;
    if (parameter.rank == 0)
        return parameter;
    if (block == 0) {
        parameter.rank = x->rank - axis;
        for (int parameter_axis = 1; parameter_axis < parameter.rank; parameter_axis++)
            parameter.shape[parameter_axis] = 1;
        return parameter;
    }

    int64_t inner = view_make_dense(x->rank, x->shape).strides[axis], length = x->shape[axis];
    size_t row_bytes = elem_count_bytes(parameter.elem, inner);
    Tensor full = *x;
    full.elem = parameter.elem;
    full.data = arena_alloc(ev->scratch, elem_count_bytes(full.elem, tensor_get_count(x)), 1);
    for (int64_t row = 0, rows = tensor_get_count(x) / inner; row < rows; row++) {
        int64_t source = row / length * parameter.shape[axis] + row % length / block;
        memcpy((char *)full.data + (size_t)row * row_bytes,
               (const char *)parameter.data + (size_t)source * row_bytes, row_bytes);
    }
    return full;
}

/* 8-bit operands keep their type, and other integers are widened to i64. `Real` represents either,
 * and `Wide` wraps. */
#define DEFINE_LOOPS(name, Stored, Real, Wide, Signed)                                           \
    VECTORIZED static void quantize_##name(void *result, const void *const *in, int64_t count,   \
                                           const void *node)                                     \
    {                                                                                            \
        const float *x = in[0], *scale = in[1];                                                  \
        const Stored *zero_point = in[2];                                                        \
        ElemType elem = ((const Node *)node)->attrs->elem;                                       \
        Real low = (Real)elem_get_min(elem), high = (Real)elem_get_max(elem);                    \
        for (int64_t i = 0; i < count; i++) {                                                    \
            Real q = (Real)rintf(x[i] / scale[i]) + (Real)zero_point[i];                         \
            q = q > low ? q : low;                                                               \
            ((Stored *)result)[i] = (Stored)(Signed)(q < high ? q : high);                       \
        }                                                                                        \
    }                                                                                            \
    VECTORIZED static void dequantize_##name(void *result, const void *const *in, int64_t count, \
                                             const void *node)                                   \
    {                                                                                            \
        (void)node;                                                                              \
        const Stored *q = in[0], *zero_point = in[2];                                            \
        const float *scale = in[1];                                                              \
        for (int64_t i = 0; i < count; i++)                                                      \
            ((float *)result)[i] = (float)(Signed)((Wide)q[i] - (Wide)zero_point[i]) * scale[i]; \
    }

DEFINE_LOOPS(i8, int8_t, float, int32_t, int32_t)
DEFINE_LOOPS(u8, uint8_t, float, int32_t, int32_t)
DEFINE_LOOPS(i64, int64_t, double, uint64_t, int64_t)

/* The evaluator rounds the result to its type, and has widened a stored operand. */
static void convert_minifloats(void *result, const void *const *in, int64_t count, const void *node)
{
    const float *x = in[0], *scale = in[1], *zero_point = in[2];
    bool quantizes = is_op(node, OP_QUANTIZE);
    for (int64_t i = 0; i < count; i++)
        ((float *)result)[i] =
            quantizes ? x[i] / scale[i] + zero_point[i] : (x[i] - zero_point[i]) * scale[i];
}

static void eval_quantization(Evaluation *ev, const Node *node, const Tensor *in, Tensor *out)
{
    static MapLoop *const loops[ELEM_COUNT][2] = {[ELEM_I8] = {dequantize_i8, quantize_i8},
                                                  [ELEM_U8] = {dequantize_u8, quantize_u8},
                                                  [ELEM_I64] = {dequantize_i64, quantize_i64}};
    bool quantizes = is_op(node, OP_QUANTIZE);
    const Tensor *dequantized = quantizes ? in : out, *stored = quantizes ? out : in;
    bool is_minifloat = elem_is_minifloat(quantizes ? node->attrs->elem : node->in[0]->elem);
    MapLoop *loop = is_minifloat ? convert_minifloats : loops[stored->elem][quantizes];
    if (dequantized->elem != ELEM_F32 || in[1].elem != ELEM_F32 || !loop ||
        (quantizes && node->attrs->elem == ELEM_I64))
        fail(ev->cx, NF_UNSUPPORTED, "cannot evaluate %s from %s to %s", node->op->name,
             elem_get_name(node->in[0]->elem), elem_get_name(node->out[0]->elem));
    if (tensor_get_count(out) == 0)
        return;
    Tensor zero_point =
        node->in[2] ? in[2] : (Tensor){stored->elem, .data = NEW(ev->scratch, int64_t)};
    Tensor operands[] = {in[0], broadcast_parameter(ev, node, in, in[1]),
                         broadcast_parameter(ev, node, in, zero_point)};
    map_tensors(ev->cx, loop, node, operands, 3, out);
}

const Family quantize_family = {infer_quantization, eval_quantization};
const Family dequantize_family = {infer_quantization, eval_quantization};
