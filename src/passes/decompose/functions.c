/* Element-wise functions and simple reductions in terms of others. */
#include "passes/decompose/decompose.h"

typedef enum Domain {
    BOOLS = 1 << 0,
    SIGNED = 1 << 1,
    UNSIGNED = 1 << 2,
    NARROW_FLOATS = 1 << 3, /* Floats of up to 32 bits. */
    DOUBLES = 1 << 4,
    INTEGERS = SIGNED | UNSIGNED,
    FLOATS = NARROW_FLOATS | DOUBLES,
    NUMBERS = INTEGERS | FLOATS,
    /* A condition: no operand is negative. */
    IF_NON_NEGATIVE = 1 << 5,
} Domain;

typedef struct Equation {
    OpId op;
    unsigned domain;
    const char *formula;
    OpId required_op; /* The target must support it. Prevents cycles, or selects a faster form. */
} Equation;

/* The first applicable row is used.
 *
 * Results keep their relative accuracy near zero and in the tails. log1p and softplus take the
 * logarithm of u = 1 + x and subtract the rounding error of u; the clip or relu on u prevents that
 * difference from being simplified to 0. asinh and acosh handle x above 1e18 separately, since 2x
 * may overflow, and infinity too, since some kernels return a finite quotient for it. The
 * polynomials are minimax fits with a relative error below 1e-7: of atanh(erf(x)) / x in x^2, and
 * of log(erfc(x) / t) + x^2 in t. */
/* clang-format off */
static const Equation equations[] = {
    {OP_NEG,        NUMBERS,  "x: x * -1"},
    {OP_ABS,        UNSIGNED, "x: x"},
    {OP_ABS,        SIGNED,   "x: max(x, -x)"},
    {OP_SIGN,       UNSIGNED, "x: min(x, 1)"},
    {OP_SIGN,       SIGNED,   "x: clip(x, -1, 1)"},
    {OP_SIGN,       FLOATS,   "x: select(x > 0, 1, select(x < 0, -1, x))", OP_LESS},
    {OP_FLOOR,      INTEGERS, "x: x"},
    {OP_CEIL,       INTEGERS, "x: x"},
    {OP_ROUND,      INTEGERS, "x: x"},
    {OP_RECIPROCAL, FLOATS,   "x: 1 / x"},
    {OP_RSQRT,      FLOATS,   "x: reciprocal(sqrt(x))"},

    {OP_EXPM1, FLOATS,  "x: tanh(x * 0.5) * (exp(x) + 1)"},
    {OP_LOG1P, FLOATS,  "x: u = clip(x + 1, 0.5, 2); log(x + 1) - (u - 1 - clip(x, -0.5, 1)) / u"},
    {OP_TAN,   FLOATS,  "x: sin(x) / cos(x)"},
    {OP_ASIN,  FLOATS,  "x: atan2(x, sqrt((1 - x) * (1 + x)))", OP_ATAN2},
    {OP_ACOS,  FLOATS,  "x: atan2(sqrt((1 - x) * (1 + x)), x)", OP_ATAN2},
    {OP_ATAN,  FLOATS,  "x: atan2(x, 1)", OP_ATAN2},
    {OP_ATAN2, FLOATS,  "y, x: angle = atan(select(y == 0, y, y / x));"
                        "select(x + 1 / x < 0, angle + select(y + 1 / y < 0, -pi, pi), angle)", OP_ATAN},
    {OP_SINH,  FLOATS,  "x: tanh(x) * cosh(x)"},
    {OP_COSH,  FLOATS,  "x: root = exp(abs(x) * 0.5); root * 0.5 * root + 0.5 / (root * root)"},
    {OP_ASINH, FLOATS,  "x: a = min(abs(x), 1e18); r = 1 / a;"
                        "y = log1p(a + a / (r + sqrt(r * r + 1))) + log(max(abs(x) / 1e18, 1));"
                        "select(abs(x) == inf, x, sign(x) * y)"},
    {OP_ACOSH, FLOATS,  "x: t = select(x > 1e18, 1e18, x - 1);"
                        "select(x == inf, x, log1p(t + sqrt(t) * sqrt(t + 2)) + log(max(x / 1e18, 1)))"},
    {OP_ATANH, FLOATS,  "x: (log1p(x) - log1p(-x)) * 0.5"},
    {OP_ERF,   NARROW_FLOATS, "x: tanh(x * polynomial(x * x, 1.12837927, 0.102769056, -0.000191830926,"
                        "-0.000619784559, 0.0000876372918, -0.00000566847009, 0.000000141851922))"},
    {OP_ERFC,  NARROW_FLOATS, "x: t = 2 / (abs(x) + 2);"
                        "tail = t * exp(polynomial(t, -1.26544144, 0.99849263, 0.387898839,"
                        "0.0283609259, 0.0201860574, -0.116771382, -0.651264785, 1.12241076,"
                        "-0.66606616, 0.14219461) - x * x);"
                        "select(x < 0, 2 - tail, tail)"},

    {OP_SOFTPLUS,         FLOATS,  "x: e = exp(min(x, 40)); u = relu(e + 1);"
                                   "max(log(u) - (u - 1 - e) / u, x)"},
    {OP_SOFTSIGN,         FLOATS,  "x: x / (abs(x) + 1)"},
    {OP_RELU,             NUMBERS, "x: max(x, 0)"},
    {OP_LEAKY_RELU,       FLOATS,  "x: relu(x) + min(x, 0) * alpha"},
    {OP_PRELU,            NUMBERS, "x, slope: relu(x) + min(x, 0) * slope"},
    {OP_THRESHOLDED_RELU, FLOATS,  "x: select(x > alpha, x, 0)"},
    {OP_ELU,              FLOATS,  "x: leaky_relu(elu(x, 1), alpha)", OP_ELU},
    {OP_ELU,              FLOATS,  "x: relu(x) + expm1(min(x, 0)) * alpha"},
    {OP_SELU,             FLOATS,  "x: elu(x, alpha) * gamma"},
    {OP_CELU,             FLOATS,  "x: select(x < 0, expm1(x / alpha) * alpha, x)"},
    {OP_SHRINK,           FLOATS,  "x: select(x < -alpha, x + beta, select(x > alpha, x - beta, 0))"},
    /* Targets without this op can often fuse a clip to [0, 6] into the add. */
    {OP_HARD_SIGMOID,     FLOATS,  "x: clip(x * (alpha * 6) + beta * 6, 0, 6) * (1 / 6)"},
    {OP_HARD_SWISH,       FLOATS,  "x: x * hard_sigmoid(x, 1 / 6, 0.5)"},
    {OP_SWISH,            FLOATS,  "x: x * sigmoid(x * alpha)"},
    {OP_MISH,             FLOATS,  "x: x * tanh(softplus(x))", OP_SOFTPLUS},
    {OP_MISH,             FLOATS,  "x: e = exp(min(x, 40)); n = e * (e + 2); x * (n / (n + 2))"},
    {OP_GELU,             FLOATS,  "x: x * (erf(x / 1.4142135623730951) + 1) * 0.5"},
    {OP_GELU_TANH,        FLOATS,  "x: x * (tanh(x * polynomial(x * x, 0.7978845608028654,"
                                   "0.7978845608028654 * 0.044715)) + 1) * 0.5"},

    {OP_IS_NAN,        FLOATS,   "x: x != x"},
    {OP_IS_INF,        FLOATS,   "x: abs(x) == inf"},
    {OP_XOR,           BOOLS,    "x, y: x != y", OP_NOT_EQUAL},
    {OP_NOT_EQUAL,     BOOLS,    "x, y: xor(x, y)", OP_XOR},
    {OP_NOT_EQUAL,     NUMBERS,  "x, y: not(x == y)"},
    {OP_LESS_EQUAL,    INTEGERS, "x, y: not(x > y)"},
    {OP_LESS_EQUAL,    FLOATS,   "x, y: or(x < y, x == y)"},
    {OP_GREATER_EQUAL, INTEGERS, "x, y: not(x < y)"},
    {OP_GREATER_EQUAL, FLOATS,   "x, y: or(x > y, x == y)"},
    {OP_MIN,           INTEGERS, "x, y: select(x < y, x, y)"},
    {OP_MAX,           INTEGERS, "x, y: select(x > y, x, y)"},

    {OP_SQUARED_DIFFERENCE, NUMBERS, "x, y: d = x - y; d * d"},
    {OP_FLOOR_DIV, FLOATS,                "x, y: floor(x / y)"},
    {OP_FLOOR_DIV, INTEGERS | IF_NON_NEGATIVE, "x, y: x / y", OP_DIV},
    {OP_FLOOR_DIV, SIGNED,                "x, y: q = x / y; select(x - q * y == mod(x, y), q, q - 1)", OP_DIV},
    {OP_MOD,       NUMBERS | IF_NON_NEGATIVE,  "x, y: rem(x, y)", OP_REM},
    {OP_MOD,       SIGNED | FLOATS,       "x, y: r = rem(x, y); select(sign(r) * sign(y) < 0, r + y, r)", OP_REM},
    {OP_REM,       NUMBERS | IF_NON_NEGATIVE,  "x, y: mod(x, y)", OP_MOD},
    {OP_REM,       FLOATS,                "x, y: mod(abs(x), abs(y)) * sign(x)", OP_MOD},
    {OP_REM,       SIGNED,                "x, y: m = mod(x, y); select(and(m != 0, xor(x < 0, y < 0)), m - y, m)", OP_MOD},

    /* x + y = (x ^ y) + 2 * (x & y), in halves so that the top bit is not lost. */
    {OP_BIT_AND,    INTEGERS, "x, y: shift_right(x, 1) + shift_right(y, 1) - shift_right(bit_xor(x, y), 1)"
                              "+ mod(x, 2) * mod(y, 2)", OP_BIT_XOR},
    {OP_BIT_OR,     INTEGERS, "x, y: bit_xor(bit_xor(x, y), bit_and(x, y))", OP_BIT_XOR},
    {OP_BIT_NOT,    INTEGERS, "x: -1 - x"},

    {OP_REDUCE_L1,         NUMBERS, "x: reduce_sum(abs(x))"},
    {OP_REDUCE_SUM_SQUARE, NUMBERS, "x: reduce_sum(x * x)"},
    {OP_REDUCE_L2,         FLOATS,  "x: sqrt(reduce_sum(x * x))"},
    {OP_REDUCE_LOG_SUM,    FLOATS,  "x: log(reduce_sum(x))"},
    {OP_REDUCE_MIN,        BOOLS,   "x: reduce_all(x)"},
    {OP_REDUCE_MAX,        BOOLS,   "x: reduce_any(x)"},
};
/* clang-format on */

static Domain get_domain(ElemType elem)
{
    switch (elem_info[elem].kind) {
    case KIND_BOOL:
        return BOOLS;
    case KIND_SIGNED:
        return SIGNED;
    case KIND_UNSIGNED:
        return UNSIGNED;
    default:
        return elem == ELEM_F64 ? DOUBLES : NARROW_FLOATS;
    }
}

static bool is_equation_applicable(Builder *b, const Node *node, const Equation *equation)
{
    Value *x = node->in[0];
    if (!is_op(node, equation->op) || !elem_is_computable(x->elem) ||
        !(equation->domain & get_domain(x->elem)))
        return false;
    for (int i = 0; (equation->domain & IF_NON_NEGATIVE) && i < node->in_count; i++)
        if (infer_bounds(node->in[i]).low < 0)
            return false;
    if (equation->required_op == OP_NONE)
        return true;
    Value *one = build_int(b, x->elem, 1), *operands[] = {one, one};
    int count = (int)strlen(core_ops[equation->required_op].operands);
    /* xor and != decompose into each other, and a target may reject both for the operands' rank. */
    if (equation->domain == BOOLS && count == node->in_count)
        return target_supports_op(b, equation->required_op, NULL, node->in, count);
    return target_supports_op(b, equation->required_op, ATTRS(.alpha = 1), operands, count) &&
           !(equation->required_op == node->op->id && node->attrs->alpha == 1);
}

static Value *expand_function(Builder *b, Node *node)
{
    for (size_t i = 0; i < COUNT_OF(equations); i++)
        if (is_equation_applicable(b, node, &equations[i]))
            return build_formula(b, node->attrs, equations[i].formula, node->in, node->in_count);
    return NULL;
}

/* celu(x) = alpha * elu(x / alpha) for a positive alpha */
static Value *convert_celu_to_elu(Builder *b, Node *node)
{
    if (!(node->attrs->alpha > 0))
        return NULL;
    return FORMULA_WITH(b, node->attrs, "x: elu(x / alpha, 1) * alpha", node->in[0]);
}

/* clip(x, low, high) = min(max(x, low), high) */
static Value *expand_clip(Builder *b, Node *node)
{
    Value *x = node->in[0];
    if (node->in[1])
        x = BUILD(b, OP_MAX, x, node->in[1]);
    return node->in[2] ? BUILD(b, OP_MIN, x, node->in[2]) : x;
}

/* add_n(a, b, c) = (a + b) + c */
static Value *expand_add_n(Builder *b, Node *node)
{
    Value *sum = node->in[0];
    for (int i = 1; i < node->in_count; i++)
        sum = BUILD(b, OP_ADD, sum, node->in[i]);
    return sum;
}

static const Rule rules[] = {
    {"decompose-function", "Write a function that the target lacks in terms of others",
     convert_celu_to_elu, .ops = {OP_CELU}},
    {"decompose-function", "Write a function that the target lacks in terms of others",
     expand_function, .traits = ELEMENTWISE | REDUCES},
    {"decompose-clip", "Write a clip as a maximum and a minimum", expand_clip, .ops = {OP_CLIP}},
    {"decompose-add-n", "Add many operands two at a time", expand_add_n, .ops = {OP_ADD_N}},
};

const RuleSet decompose_function_rules = {"decompose-functions", RULE_DECOMPOSE, RULES(rules)};
