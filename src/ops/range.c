/* The op range, and builders for the ranges of runtimes that round differently. */
#include "ops/range.h"

#include <math.h>
#include <stdlib.h>

#include "ops/data_movement.h"
#include "ops/families.h"
#include "ops/formula.h"

enum { START, LIMIT, STEP };

/* Returns `scalar` as a Dim. A float qualifies if it is a small integral constant or a cast of a
 * dimension. */
static Dim get_integer_value(const Value *scalar)
{
    if (!elem_is_float(scalar->elem))
        return get_entry(scalar, 0);
    if (scalar->constant) {
        double number = constant_get_float(scalar->constant, 0);
        bool is_integer = number == floor(number) && fabs(number) <= 1 << 24;
        return is_integer ? dim_from_int((int64_t)number) : DIM_UNKNOWN;
    }
    const Node *cast = scalar->producer;
    bool converted = cast && is_op(cast, OP_CAST) && elem_can_represent(scalar->elem, ELEM_F32);
    return converted ? get_entry(cast->in[0], 0) : DIM_UNKNOWN;
}

static bool is_small_integer(const Value *scalar)
{
    Dim number = get_integer_value(scalar);
    return dim_is_const(number) ? llabs(number.offset) <= 1 << 23 : !dim_is_unknown(number);
}

static double get_constant_operand(Value *const *operands, int index)
{
    return constant_get_float(operands[index]->constant, 0);
}

bool range_is_exact(Value *const *operands)
{
    if (!elem_is_float(operands[START]->elem))
        return true;
    if (!elem_can_represent(operands[START]->elem, ELEM_F32))
        return false;
    int exponent;
    if (dim_is(get_integer_value(operands[START]), 0) && operands[STEP]->constant &&
        fabs(frexp(get_constant_operand(operands, STEP), &exponent)) == 0.5)
        return true;
    return is_small_integer(operands[START]) && is_small_integer(operands[LIMIT]) &&
           is_small_integer(operands[STEP]);
}

static double compute_f64_length(Value *const *operands)
{
    double distance = get_constant_operand(operands, LIMIT) - get_constant_operand(operands, START);
    return ceil(distance / get_constant_operand(operands, STEP));
}

bool range_has_same_length_in_f32(Value *const *operands)
{
    if (range_is_exact(operands))
        return true;
    if (!operands[START]->constant || !operands[LIMIT]->constant || !operands[STEP]->constant)
        return false;
    float distance =
        (float)get_constant_operand(operands, LIMIT) - (float)get_constant_operand(operands, START);
    float quotient = distance / (float)get_constant_operand(operands, STEP);
    return ceilf(quotient) == compute_f64_length(operands);
}

static Dim count_float_range(Inference *inference, const Node *node)
{
    double count = compute_f64_length(node->in);
    REQUIRE(inference->cx, isfinite(count) && count < (double)MAX_ELEMENT_COUNT,
            "range length %g is not finite or exceeds 2^56 (start %g, limit %g, step %g)", count,
            get_constant_operand(node->in, START), get_constant_operand(node->in, LIMIT),
            get_constant_operand(node->in, STEP));
    return dim_from_int(count > 0 ? (int64_t)count : 0);
}

static void infer_range(Inference *inference, const Node *node)
{
    ElemType elem = node->in[0]->elem;
    if (!elem_is_computable(elem) || elem == ELEM_BOOL)
        fail(inference->cx, NF_UNSUPPORTED, "range needs an integer or float type, not %s",
             elem_get_name(elem));
    bool all_constant = true;
    for (int i = 0; i < node->in_count; i++) {
        expect_elem(inference, node->in[i], elem, "every operand");
        expect_one_element(inference, node->in[i], "every operand");
        all_constant &= node->in[i]->constant != NULL;
    }
    Dim start = get_integer_value(node->in[0]), step = get_integer_value(node->in[2]);
    REQUIRE(inference->cx, !dim_is(step, 0), "the step must not be 0");
    Dim count = elem_is_float(elem) && all_constant
                    ? count_float_range(inference, node)
                    : dim_max(dim_ceil_div(dim_sub(get_integer_value(node->in[1]), start), step),
                              dim_from_int(0));
    REQUIRE(inference->cx, !all_constant || dim_is_const(count),
            "the range length overflows (start %g, limit %g, step %g)",
            get_constant_operand(node->in, START), get_constant_operand(node->in, LIMIT),
            get_constant_operand(node->in, STEP));
    inference->out[0] = (ResultType){.elem = elem, .shape = {1, {count}}};
    if (elem_is_float(elem) || !dim_is_const(count) || count.offset > MAX_SYMBOLIC_ELEMENTS)
        return;
    Dim *elements = NEW_ARRAY(inference->arena, Dim, count.offset);
    for (int64_t i = 0; i < count.offset; i++)
        elements[i] = dim_add(start, dim_mul(dim_from_int(i), step));
    inference->out[0].elements = elements;
}

static void eval_range(Evaluation *ev, const Node *node, const Tensor *in, Tensor *out)
{
    (void)ev, (void)node;
#define COUNT_UP(T)                                                                \
    for (int64_t i = 0; i < out->shape[0]; i++) {                                  \
        T *numbers = out->data;                                                    \
        numbers[i] = i ? numbers[i - 1] + *(const T *)in[2].data : *(T *)in->data; \
    }
    /* Adding step by step rounds as ONNX Runtime and LiteRT do. */
    if (out->elem == ELEM_F32)
        COUNT_UP(float)
    else if (out->elem == ELEM_F64)
        COUNT_UP(double)
    else
        COUNT_UP(uint64_t)
#undef COUNT_UP
}

const Family range_family = {.infer = infer_range, .eval = eval_range};

Value *build_rounded_range_length(Builder *b, Value *const *operands)
{
    return FORMULA(b, "start, limit, step: ceil((limit - start) / step)", operands[START],
                   operands[LIMIT], operands[STEP]);
}

/* Twice the distance, so that no rounding makes the range shorter than `length`. */
Value *build_covering_limit(Builder *b, Value *const *operands, Value *length)
{
    return FORMULA(b, "start, step, n: start + (n + n) * step", operands[START], operands[STEP],
                   length);
}

Value *build_prefix(Builder *b, Value *vector, Value *length)
{
    Value *end = build_unsqueeze(b, build_cast(b, length, ELEM_I32), AXIS(0));
    Value *zero = build_vector(b, ELEM_I32, (int64_t[]){0}, 1);
    Value *one = build_vector(b, ELEM_I32, (int64_t[]){1}, 1);
    return BUILD_WITH(b, OP_SLICE, ATTRS(.axes = AXIS(0)), vector, zero, end, one);
}
