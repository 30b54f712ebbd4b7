/* Unary element-wise ops. */
#include <math.h>

#include "kernels/float_math.h"
#include "ops/elementwise.h"

#define EXP(x) _Generic(x, float : exp_f32, default : exp)(x)
#define ERF(x) _Generic(x, float : erf_f32, default : erf)(x)
#define TANH(x) _Generic(x, float : tanh_f32, default : tanh)(x)
#define SIGMOID(x) _Generic(x, float : sigmoid_f32, default : sigmoid_f64)(x)
#define SOFTPLUS(x) ((x) > 0 ? (x) + F(log1p)(EXP(-(x))) : F(log1p)(EXP(x)))
#define UNIT_CLIP(x) ((x) < 0 ? 0 : (x) > 1 ? 1 : (x))

static double sigmoid_f64(double x)
{
    return exp(fmin(x, 0.0)) / (1 + exp(-fabs(x)));
}

/* X(op, the result's type, its value). x and the attributes are of the type Number. */
/* clang-format off */
#define FLOAT_FUNCTIONS(X)                                                                     \
    X(NEG,              Number,  -x)                                                           \
    X(ABS,              Number,  F(fabs)(x))                                                   \
    X(SIGN,             Number,  x > 0 ? 1 : x < 0 ? -1 : x)                                   \
    X(FLOOR,            Number,  F(floor)(x))                                                  \
    X(CEIL,             Number,  F(ceil)(x))                                                   \
    X(ROUND,            Number,  F(rint)(x))                                                   \
    X(RECIPROCAL,       Number,  1 / x)                                                        \
    X(SQRT,             Number,  F(sqrt)(x))                                                   \
    X(RSQRT,            Number,  1 / F(sqrt)(x))                                               \
    X(EXP,              Number,  EXP(x))                                                       \
    X(EXPM1,            Number,  F(expm1)(x))                                                  \
    X(LOG,              Number,  F(log)(x))                                                    \
    X(LOG1P,            Number,  F(log1p)(x))                                                  \
    X(SIN,              Number,  F(sin)(x))                                                    \
    X(COS,              Number,  F(cos)(x))                                                    \
    X(TAN,              Number,  F(tan)(x))                                                    \
    X(ASIN,             Number,  F(asin)(x))                                                   \
    X(ACOS,             Number,  F(acos)(x))                                                   \
    X(ATAN,             Number,  F(atan)(x))                                                   \
    X(SINH,             Number,  F(sinh)(x))                                                   \
    X(COSH,             Number,  F(cosh)(x))                                                   \
    X(TANH,             Number,  TANH(x))                                                      \
    X(ASINH,            Number,  F(asinh)(x))                                                  \
    X(ACOSH,            Number,  F(acosh)(x))                                                  \
    X(ATANH,            Number,  F(atanh)(x))                                                  \
    X(ERF,              Number,  ERF(x))                                                       \
    X(ERFC,             Number,  F(erfc)(x))                                                   \
    X(SIGMOID,          Number,  SIGMOID(x))                                                   \
    X(SOFTPLUS,         Number,  SOFTPLUS(x))                                                  \
    X(SOFTSIGN,         Number,  x / (1 + F(fabs)(x)))                                         \
    X(RELU,             Number,  x < 0 ? 0 : x)                                                \
    X(LEAKY_RELU,       Number,  x < 0 ? alpha * x : x)                                        \
    X(THRESHOLDED_RELU, Number,  x > alpha ? x : 0)                                            \
    X(ELU,              Number,  x < 0 ? alpha * F(expm1)(x) : x)                              \
    X(SELU,             Number,  gamma * (x < 0 ? alpha * F(expm1)(x) : x))                    \
    X(CELU,             Number,  x < 0 ? alpha * F(expm1)(x / alpha) : x)                      \
    X(SHRINK,           Number,  x < -alpha ? x + beta : x > alpha ? x - beta : 0)             \
    X(HARD_SIGMOID,     Number,  UNIT_CLIP(alpha * x + beta))                                  \
    X(HARD_SWISH,       Number,  x * UNIT_CLIP(x / 6 + 0.5f))                                  \
    X(SWISH,            Number,  x * SIGMOID(alpha * x))                                       \
    X(MISH,             Number,  x * TANH(SOFTPLUS(x)))                                        \
    X(GELU,             Number,  x / 2 * (1 + ERF(x * (Number)M_SQRT1_2)))                     \
    X(GELU_TANH,        Number,  x * SIGMOID((Number)(M_SQRT2 * M_2_SQRTPI) *                  \
                                             (x + (Number)0.044715 * x * x * x)))              \
    X(IS_NAN,           int64_t, isnan(x) != 0)                                                \
    X(IS_INF,           int64_t, isinf(x) != 0)

/* Negating as unsigned wraps, as the runtimes do. */
#define INTEGER_FUNCTIONS(X)                                  \
    X(NEG,     Number, -(uint64_t)x)                          \
    X(ABS,     Number, x > 0 ? (uint64_t)x : -(uint64_t)x)    \
    X(SIGN,    Number, x > 0 ? 1 : -(x != 0))                 \
    X(RELU,    Number, x > 0 ? x : 0)                         \
    X(NOT,     Number, !x)                                    \
    X(BIT_NOT, Number, ~x)
/* clang-format on */

#define CASE(op, Result, value)                      \
    case OP_##op:                                    \
        for (int64_t i = 0; i < count; i++) {        \
            Number x = operand[i];                   \
            ((Result *)result)[i] = (Result)(value); \
        }                                            \
        break;

#define DEFINE_LOOP(name, Type, FUNCTIONS, parameters)                              \
    VECTORIZED static void name(void *result, const void *const *in, int64_t count, \
                                const void *data)                                   \
    {                                                                               \
        typedef Type Number;                                                        \
        const Node *node = data;                                                    \
        const Number *operand = in[0];                                              \
        parameters;                                                                 \
        switch (node->op->id) {                                                     \
            FUNCTIONS(CASE)                                                         \
        default:                                                                    \
            break;                                                                  \
        }                                                                           \
    }

#define ATTRIBUTES                     \
    Number alpha = node->attrs->alpha; \
    Number beta = node->attrs->beta;   \
    Number gamma = node->attrs->gamma

DEFINE_LOOP(map_unary_f32, float, FLOAT_FUNCTIONS, ATTRIBUTES)
DEFINE_LOOP(map_unary_f64, double, FLOAT_FUNCTIONS, ATTRIBUTES)
DEFINE_LOOP(map_unary_i64, int64_t, INTEGER_FUNCTIONS, )
DEFINE_LOOP(map_unary_u64, uint64_t, INTEGER_FUNCTIONS, )

#define FLOAT_ROW(op, Result, value) [OP_##op].f32 = map_unary_f32, [OP_##op].f64 = map_unary_f64,
#define INTEGER_ROW(op, Result, value) [OP_##op].i64 = map_unary_i64, [OP_##op].u64 = map_unary_u64,

static const Loops loops[OP_COUNT] = {FLOAT_FUNCTIONS(FLOAT_ROW) INTEGER_FUNCTIONS(INTEGER_ROW)};

static Dim infer_unary_element(const Node *node, const Dim *x)
{
    const Dim zero = dim_from_int(0);
    switch (node->op->id) {
    case OP_NEG:
        return dim_sub(zero, *x);
    case OP_ABS:
        return dim_max(*x, dim_sub(zero, *x));
    case OP_RELU:
        return dim_max(*x, zero);
    case OP_NOT:
        return dim_sub(dim_from_int(1), *x);
    default:
        return DIM_UNKNOWN;
    }
}

static void infer_unary(Inference *inference, const Node *node)
{
    ElemType elem = node->in[0]->elem;
    REQUIRE(inference->cx, is_op(node, OP_NOT) == (elem == ELEM_BOOL), "%s takes %s, not %s",
            node->op->name, elem == ELEM_BOOL ? "numbers" : "bool", elem_get_name(elem));
    infer_elementwise(inference, node, has_trait(node, PREDICATE) ? ELEM_BOOL : elem,
                      infer_unary_element);
}

static void eval_unary(Evaluation *ev, const Node *node, const Tensor *in, Tensor *out)
{
    run_loops(ev, node, loops[node->op->id], in, 1, out);
}

const Family unary_family = {infer_unary, eval_unary};
