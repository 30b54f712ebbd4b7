/* Binary element-wise ops. */
#include <math.h>

#include "kernels/simd.h"
#include "ops/elementwise.h"

/* Integers compute as unsigned, which wraps as the runtimes do. */
#define U(x) ((uint64_t)(x))

/* C leaves INT64_MIN / -1 undefined. */
#define IS_NEGATIVE(x) ((x) < 1 && (x) != 0)
#define IS_MINUS_ONE(x) (IS_NEGATIVE(x) && U(x) == UINT64_MAX)
#define QUOTIENT(a, b) (IS_MINUS_ONE(b) ? -U(a) : U((a) / (b)))
#define REMAINDER(a, b) (IS_MINUS_ONE(b) ? 0 : (a) % (b))

/* Whether the remainder of a truncated division has the wrong sign for a floored division. */
#define HAS_WRONG_SIGN(remainder, b) ((remainder) != 0 && ((remainder) > 0) != ((b) > 0))
#define FLOORED(remainder, b) (HAS_WRONG_SIGN(remainder, b) ? (remainder) + (b) : (remainder))

static uint64_t compute_integer_power(uint64_t base, uint64_t exponent, bool is_inverse)
{
    if (is_inverse && base != 1 && base != UINT64_MAX)
        return 0;
    uint64_t power = 1;
    for (; exponent; exponent /= 2, base *= base)
        power *= exponent % 2 ? base : 1;
    return power;
}

/* X(op, the result's type, its value). a and b are of the type Number. */
/* clang-format off */
#define COMPARISONS(X)                     \
    X(EQUAL,         int64_t, a == b)      \
    X(NOT_EQUAL,     int64_t, a != b)      \
    X(LESS,          int64_t, a < b)       \
    X(LESS_EQUAL,    int64_t, a <= b)      \
    X(GREATER,       int64_t, a > b)       \
    X(GREATER_EQUAL, int64_t, a >= b)

#define FLOAT_FUNCTIONS(X)                                        \
    X(ADD,                Number, a + b)                          \
    X(ADD_N,              Number, a + b)                          \
    X(SUB,                Number, a - b)                          \
    X(MUL,                Number, a * b)                          \
    X(DIV,                Number, a / b)                          \
    X(FLOOR_DIV,          Number, F(floor)(a / b))                \
    X(MOD,                Number, FLOORED(F(fmod)(a, b), b))      \
    X(REM,                Number, F(fmod)(a, b))                  \
    X(POW,                Number, b == 2 ? a * a : F(pow)(a, b))  \
    X(MIN,                Number, a < b || isnan(a) ? a : b)      \
    X(MAX,                Number, a > b || isnan(a) ? a : b)      \
    X(ATAN2,              Number, F(atan2)(a, b))                 \
    X(SQUARED_DIFFERENCE, Number, (a - b) * (a - b))              \
    X(PRELU,              Number, a < 0 ? a * b : a)              \
    COMPARISONS(X)

#define INTEGER_FUNCTIONS(X)                                                              \
    X(ADD,                Number, U(a) + U(b))                                            \
    X(ADD_N,              Number, U(a) + U(b))                                            \
    X(SUB,                Number, U(a) - U(b))                                            \
    X(MUL,                Number, U(a) * U(b))                                            \
    X(DIV,                Number, QUOTIENT(a, b))                                         \
    X(FLOOR_DIV,          Number, QUOTIENT(a, b) - HAS_WRONG_SIGN(REMAINDER(a, b), b))    \
    X(MOD,                Number, FLOORED(REMAINDER(a, b), b))                            \
    X(REM,                Number, REMAINDER(a, b))                                        \
    X(POW,                Number, compute_integer_power(U(a), U(b), IS_NEGATIVE(b)))              \
    X(MIN,                Number, MIN(a, b))                                              \
    X(MAX,                Number, MAX(a, b))                                              \
    X(SQUARED_DIFFERENCE, Number, (U(a) - U(b)) * (U(a) - U(b)))                          \
    X(PRELU,              Number, a > 0 ? U(a) : U(a) * U(b))                             \
    X(AND,                Number, a & b)                                                  \
    X(OR,                 Number, a | b)                                                  \
    X(XOR,                Number, a ^ b)                                                  \
    X(BIT_AND,            Number, a & b)                                                  \
    X(BIT_OR,             Number, a | b)                                                  \
    X(BIT_XOR,            Number, a ^ b)                                                  \
    X(SHIFT_LEFT,         Number, U(b) < 64 ? U(a) << b : 0)                              \
    X(SHIFT_RIGHT,        Number, U(b) < 64 ? a >> b : a >> 63 >> 1)                      \
    COMPARISONS(X)
/* clang-format on */

#define CASE(op, Result, value)                      \
    case OP_##op:                                    \
        for (int64_t i = 0; i < count; i++) {        \
            Number a = left[i], b = right[i];        \
            ((Result *)result)[i] = (Result)(value); \
        }                                            \
        break;

#define DEFINE_LOOP(name, Type, FUNCTIONS)                                          \
    VECTORIZED static void name(void *result, const void *const *in, int64_t count, \
                                const void *node)                                   \
    {                                                                               \
        typedef Type Number;                                                        \
        const Number *left = in[0], *right = in[1];                                 \
        switch (((const Node *)node)->op->id) {                                     \
            FUNCTIONS(CASE)                                                         \
        default:                                                                    \
            break;                                                                  \
        }                                                                           \
    }

DEFINE_LOOP(map_binary_f32, float, FLOAT_FUNCTIONS)
DEFINE_LOOP(map_binary_f64, double, FLOAT_FUNCTIONS)
DEFINE_LOOP(map_binary_i64, int64_t, INTEGER_FUNCTIONS)
DEFINE_LOOP(map_binary_u64, uint64_t, INTEGER_FUNCTIONS)

#define FLOAT_ROW(op, Result, value) [OP_##op].f32 = map_binary_f32, [OP_##op].f64 = map_binary_f64,
#define INTEGER_ROW(op, Result, value) \
    [OP_##op].i64 = map_binary_i64, [OP_##op].u64 = map_binary_u64,

static const Loops loops[OP_COUNT] = {FLOAT_FUNCTIONS(FLOAT_ROW) INTEGER_FUNCTIONS(INTEGER_ROW)};

static Dim divide_truncating(Dim a, Dim b)
{
    const Dim zero = dim_from_int(0);
    Dim quotient;
    if (dim_is(b, 0))
        return DIM_UNKNOWN;
    if (dim_divide_exactly(a, b, &quotient))
        return quotient;
    bool a_positive = dim_is_less_equal(zero, a), b_positive = dim_is_less_equal(zero, b);
    if ((!a_positive && !dim_is_less_equal(a, zero)) ||
        (!b_positive && !dim_is_less_equal(b, zero)))
        return DIM_UNKNOWN;
    return a_positive == b_positive ? dim_floor_div(a, b) : dim_ceil_div(a, b);
}

static Dim infer_less_equal(Dim a, Dim b)
{
    return dim_make_bool(dim_is_less_equal(a, b),
                         dim_is_less_equal(dim_add(b, dim_from_int(1)), a));
}

static Dim negate_truth(Dim truth)
{
    return dim_sub(dim_from_int(1), truth);
}

static Dim infer_binary_element(const Node *node, const Dim *operands)
{
    Dim a = operands[0], b = operands[1];
    /* clang-format off */
    switch (node->op->id) {
    case OP_ADD:           return dim_add(a, b);
    case OP_SUB:           return dim_sub(a, b);
    case OP_MUL:           return dim_mul(a, b);
    case OP_DIV:           return divide_truncating(a, b);
    case OP_FLOOR_DIV:     return dim_floor_div(a, b);
    case OP_MOD:           return dim_mod(a, b);
    case OP_REM:           return dim_sub(a, dim_mul(b, divide_truncating(a, b)));
    case OP_POW:           return dim_is(b, 2) ? dim_mul(a, a) : DIM_UNKNOWN;
    case OP_MIN:           return dim_min(a, b);
    case OP_MAX:           return dim_max(a, b);
    case OP_EQUAL:         return dim_make_bool(dim_is_equal(a, b), dim_differs(a, b));
    case OP_NOT_EQUAL:
    case OP_XOR:           return dim_make_bool(dim_differs(a, b), dim_is_equal(a, b));
    case OP_LESS:          return negate_truth(infer_less_equal(b, a));
    case OP_LESS_EQUAL:    return infer_less_equal(a, b);
    case OP_GREATER:       return negate_truth(infer_less_equal(a, b));
    case OP_GREATER_EQUAL: return infer_less_equal(b, a);
    case OP_AND:           return dim_make_bool(dim_is(a, 1) && dim_is(b, 1), dim_is(a, 0) || dim_is(b, 0));
    case OP_OR:            return dim_make_bool(dim_is(a, 1) || dim_is(b, 1), dim_is(a, 0) && dim_is(b, 0));
    default:               return DIM_UNKNOWN;
    }
    /* clang-format on */
}

static void infer_binary(Inference *inference, const Node *node)
{
    const Value *x = node->in[0];
    ElemType elem = is_op(node, OP_POW) ? x->elem : require_common_elem(inference, node, 0);
    bool is_logic = is_op(node, OP_AND) || is_op(node, OP_OR) || is_op(node, OP_XOR);
    REQUIRE(inference->cx, !is_logic || elem == ELEM_BOOL, "%s takes bool, not %s", node->op->name,
            elem_get_name(elem));
    infer_elementwise(inference, node, has_trait(node, PREDICATE) ? ELEM_BOOL : elem,
                      node->in_count == 2 ? infer_binary_element : NULL);
    if (!is_op(node, OP_PRELU))
        return;
    Shape *shape = &inference->out->shape;
    bool is_enlarged = shape->rank > get_rank(x);
    for (int axis = 0; !is_enlarged && axis < shape->rank; axis++)
        is_enlarged = dim_differs(shape->dims[axis], get_dim(x, axis));
    REQUIRE(inference->cx, !is_enlarged,
            "the slope of shape %s does not broadcast into the input of shape %s",
            shape_format(inference->arena, node->in[1]->shape),
            shape_format(inference->arena, x->shape));
    *shape = *x->shape;
}

static void require_nonzero(Evaluation *ev, const Tensor *divisor)
{
    const int64_t *numbers = divisor->data;
    for (int64_t i = 0, count = tensor_get_count(divisor); i < count; i++)
        REQUIRE(ev->cx, numbers[i] != 0,
                "integer division by zero: element %lld of the divisor is 0", (long long)i);
}

static void eval_mixed_power(Evaluation *ev, const Node *node, const Tensor *in, Tensor *out)
{
    Tensor wide[] = {tensor_copy(ev->scratch, &in[0], ELEM_F64),
                     tensor_copy(ev->scratch, &in[1], ELEM_F64)};
    Tensor power = *out;
    power.elem = ELEM_F64;
    power.data = NEW_ARRAY(ev->scratch, double, tensor_get_count(out));
    run_loops(ev, node, loops[OP_POW], wide, 2, &power);
    convert_elements(out->data, out->elem, power.data, ELEM_F64, tensor_get_count(out));
}

static void eval_binary(Evaluation *ev, const Node *node, const Tensor *in, Tensor *out)
{
    OpId op = node->op->id;
    if (node->in_count == 1) {
        convert_elements(out->data, out->elem, in->data, in->elem, tensor_get_count(out));
        return;
    }
    if (in[0].elem != in[1].elem) {
        eval_mixed_power(ev, node, in, out);
        return;
    }
    bool divides = op == OP_DIV || op == OP_FLOOR_DIV || op == OP_MOD || op == OP_REM;
    if (divides && elem_is_integer(in->elem) && tensor_get_count(out) > 0)
        require_nonzero(ev, &in[1]);
    run_loops(ev, node, loops[op], in, 2, out);
    for (int i = 2; i < node->in_count; i++)
        run_loops(ev, node, loops[op], (Tensor[]){*out, in[i]}, 2, out);
}

static Constant *fold_binary(Arena *arena, const Node *node, int result)
{
    static const OpId ops[] = {[ARITHMETIC_ADD] = OP_ADD,
                               [ARITHMETIC_SUB] = OP_SUB,
                               [ARITHMETIC_MUL] = OP_MUL,
                               [ARITHMETIC_DIV] = OP_DIV};
    const Value *out = node->out[result];
    if (!elem_is_float(out->elem) || !elem_is_computable(out->elem))
        return NULL;
    for (Arithmetic operation = 0; operation < COUNT_OF(ops); operation++) {
        if (!is_op(node, ops[operation]))
            continue;
        Constant *operands[2];
        for (int i = 0; i < 2; i++) {
            View view = broadcast_shape_view(node->in[i]->shape, out->shape);
            operands[i] = constant_apply_view(arena, node->in[i]->constant, &view);
        }
        return constant_apply_arithmetic(arena, operation, operands[0], operands[1]);
    }
    return NULL;
}

const Family binary_family = {infer_binary, eval_binary, fold_binary};
