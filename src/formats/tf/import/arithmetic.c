/* Converters for element-wise operators. */
#include <math.h>

#include "formats/tf/import/import.h"
#include "ops/window.h"

static Value *convert_relu6(Conversion *c)
{
    Value *x = c->in[0], *low = build_scalar(c->b, x->elem, 0);
    return BUILD(c->b, OP_CLIP, x, low, build_scalar(c->b, x->elem, 6));
}

static Value *convert_leaky_relu(Conversion *c)
{
    return BUILD_WITH(c->b, OP_LEAKY_RELU, ATTRS(.alpha = tf_get_float(c->node, "alpha", 0.2F)),
                      c->in[0]);
}

static Value *convert_selu(Conversion *c)
{
    return BUILD_WITH(c->b, OP_SELU,
                      ATTRS(.alpha = 1.6732632423543772F, .gamma = 1.0507009873554805F), c->in[0]);
}

/* |x| < infinity, which is also false for NaN. */
static Value *convert_is_finite(Conversion *c)
{
    return build_with_scalar(c->b, OP_LESS, BUILD(c->b, OP_ABS, c->in[0]), INFINITY);
}

static Value *convert_cast(Conversion *c)
{
    Value *x = c->in[0];
    ElemType elem = tf_get_type(c->node, "DstT", ELEM_UNKNOWN);
    if (tf_get_bool(c->node, "Truncate", false) && elem_is_float(elem) &&
        !elem_can_represent(elem, x->elem))
        fail(c->b->cx, NF_UNSUPPORTED,
             "Truncate is true for a cast from %s to %s; only rounding is supported",
             elem_get_name(x->elem), elem_get_name(elem));
    return build_cast(c->b, x, elem);
}

/* Between integers of one width, a cast keeps the bits. */
static Value *convert_bitcast(Conversion *c)
{
    Value *x = c->in[0];
    ElemType elem = tf_get_type(c->node, "type", ELEM_UNKNOWN);
    if (elem != x->elem && (!elem_is_integer(elem) || !elem_is_integer(x->elem) ||
                            elem_info[elem].bits != elem_info[x->elem].bits))
        fail(c->b->cx, NF_UNSUPPORTED,
             "cannot bitcast %s to %s; expected integer types of the same width",
             elem_get_name(x->elem), elem_get_name(elem));
    return build_cast(c->b, x, elem);
}

static Value *convert_clip(Conversion *c)
{
    Value *x = c->in[0], *low = c->in[1], *high = c->in[2];
    return BUILD(c->b, OP_MAX, BUILD(c->b, OP_MIN, x, high), low);
}

static Value *convert_filled_like(Conversion *c)
{
    return tf_fill_like(c->b, c->in[0], c->row->argument);
}

static Value *convert_bias_add(Conversion *c)
{
    Value *x = c->in[0], *bias = c->in[1];
    require_operand_rank(c->b, x, "an input", 2, MAX_RANK);
    require_operand_rank(c->b, bias, "a bias", 1, 1);
    int axis = get_channel_axis(tf_get_layout(c->node), get_rank(x));
    return BUILD(c->b, OP_ADD, x, build_along_axis(c->b, bias, axis, get_rank(x)));
}

static Value *convert_truncate_div(Conversion *c)
{
    Builder *b = c->b;
    Value *quotient = build_op(b, OP_DIV, NULL, c->in, c->node->in_count);
    if (!elem_is_float(quotient->elem))
        return quotient;
    Value *magnitude = BUILD(b, OP_FLOOR, BUILD(b, OP_ABS, quotient));
    return BUILD(b, OP_MUL, magnitude, BUILD(b, OP_SIGN, quotient));
}

static Value *build_zero_guard(Builder *b, Value *guard, Value *otherwise)
{
    return BUILD(b, OP_SELECT, build_with_scalar(b, OP_EQUAL, guard, 0),
                 build_scalar(b, otherwise->elem, 0), otherwise);
}

/* guard == 0 ? 0 : op(x, y), where the row's argument is the index of the guard operand. */
static Value *convert_no_nan(Conversion *c)
{
    return build_zero_guard(c->b, c->in[c->row->argument], convert_direct(c));
}

/* x == 0 ? 0 : x * op(y) */
static Value *convert_xlogy(Conversion *c)
{
    Value *logarithm = BUILD(c->b, c->op, c->in[1]);
    return build_zero_guard(c->b, c->in[0], BUILD(c->b, OP_MUL, c->in[0], logarithm));
}

static Value *convert_approximate_equal(Conversion *c)
{
    Value *distance = BUILD(c->b, OP_ABS, build_op(c->b, OP_SUB, NULL, c->in, c->node->in_count));
    return build_with_scalar(c->b, OP_LESS, distance, tf_get_float(c->node, "tolerance", 1e-5F));
}

/* In Select (unlike SelectV2), a condition of rank 1 applies along the first axis. */
static Value *convert_select(Conversion *c)
{
    Value *condition = c->in[0], *x = c->in[1];
    if (get_rank(condition) == 1)
        condition = build_along_axis(c->b, condition, 0, get_rank(x));
    return BUILD(c->b, OP_SELECT, condition, x, c->in[2]);
}

static const Rule rules[] = {
    IMPORT("Abs", "abs", 1, convert_direct, 0, OP_ABS),
    IMPORT("Acos", "acos", 1, convert_direct, 0, OP_ACOS),
    IMPORT("Acosh", "acosh", 1, convert_direct, 0, OP_ACOSH),
    IMPORT("Asin", "asin", 1, convert_direct, 0, OP_ASIN),
    IMPORT("Asinh", "asinh", 1, convert_direct, 0, OP_ASINH),
    IMPORT("Atan", "atan", 1, convert_direct, 0, OP_ATAN),
    IMPORT("Atanh", "atanh", 1, convert_direct, 0, OP_ATANH),
    IMPORT("Ceil", "ceil", 1, convert_direct, 0, OP_CEIL),
    IMPORT("Cos", "cos", 1, convert_direct, 0, OP_COS),
    IMPORT("Cosh", "cosh", 1, convert_direct, 0, OP_COSH),
    IMPORT("Erf", "erf", 1, convert_direct, 0, OP_ERF),
    IMPORT("Erfc", "erfc", 1, convert_direct, 0, OP_ERFC),
    IMPORT("Exp", "exp", 1, convert_direct, 0, OP_EXP),
    IMPORT("Expm1", "expm1", 1, convert_direct, 0, OP_EXPM1),
    IMPORT("Floor", "floor", 1, convert_direct, 0, OP_FLOOR),
    IMPORT("Inv", "reciprocal", 1, convert_direct, 0, OP_RECIPROCAL),
    IMPORT("Invert", "invert", 1, convert_direct, 0, OP_BIT_NOT),
    IMPORT("IsInf", "is-inf", 1, convert_direct, 0, OP_IS_INF),
    IMPORT("IsNan", "is-nan", 1, convert_direct, 0, OP_IS_NAN),
    IMPORT("Log", "log", 1, convert_direct, 0, OP_LOG),
    IMPORT("Log1p", "log1p", 1, convert_direct, 0, OP_LOG1P),
    IMPORT("LogicalNot", "logical-not", 1, convert_direct, 0, OP_NOT),
    IMPORT("Neg", "neg", 1, convert_direct, 0, OP_NEG),
    IMPORT("Reciprocal", "reciprocal", 1, convert_direct, 0, OP_RECIPROCAL),
    IMPORT("Relu", "relu", 1, convert_direct, 0, OP_RELU),
    IMPORT("Rint", "round", 1, convert_direct, 0, OP_ROUND),
    IMPORT("Round", "round", 1, convert_direct, 0, OP_ROUND),
    IMPORT("Rsqrt", "rsqrt", 1, convert_direct, 0, OP_RSQRT),
    IMPORT("Sigmoid", "sigmoid", 1, convert_direct, 0, OP_SIGMOID),
    IMPORT("Sign", "sign", 1, convert_direct, 0, OP_SIGN),
    IMPORT("Sin", "sin", 1, convert_direct, 0, OP_SIN),
    IMPORT("Sinh", "sinh", 1, convert_direct, 0, OP_SINH),
    IMPORT("Softplus", "softplus", 1, convert_direct, 0, OP_SOFTPLUS),
    IMPORT("Softsign", "softsign", 1, convert_direct, 0, OP_SOFTSIGN),
    IMPORT("Sqrt", "sqrt", 1, convert_direct, 0, OP_SQRT),
    IMPORT("Tan", "tan", 1, convert_direct, 0, OP_TAN),
    IMPORT("Tanh", "tanh", 1, convert_direct, 0, OP_TANH),
    IMPORT("Bitcast", "cast", 1, convert_bitcast, 0),
    IMPORT("Cast", "cast", 1, convert_cast, 0),
    IMPORT("Elu", "elu", 1, convert_elu, 0),
    IMPORT("IsFinite", "is-finite", 1, convert_is_finite, 0),
    IMPORT("LeakyRelu", "leaky-relu", 1, convert_leaky_relu, 0),
    IMPORT("OnesLike", "ones-like", 1, convert_filled_like, 0, .argument = 1),
    IMPORT("Relu6", "relu6", 1, convert_relu6, 0),
    IMPORT("Selu", "selu", 1, convert_selu, 0),
    IMPORT("Square", "square", 1, convert_square, 0),
    IMPORT("ZerosLike", "zeros-like", 1, convert_filled_like, 0, .argument = 0),

    IMPORT("Add", "add", 2, convert_direct, 0, OP_ADD),
    IMPORT("AddV2", "add", 2, convert_direct, 0, OP_ADD),
    IMPORT("Atan2", "atan2", 2, convert_direct, 0, OP_ATAN2),
    IMPORT("BitwiseAnd", "bitwise-and", 2, convert_direct, 0, OP_BIT_AND),
    IMPORT("BitwiseOr", "bitwise-or", 2, convert_direct, 0, OP_BIT_OR),
    IMPORT("BitwiseXor", "bitwise-xor", 2, convert_direct, 0, OP_BIT_XOR),
    IMPORT("Div", "div", 2, convert_direct, 0, OP_DIV),
    IMPORT("Equal", "equal", 2, convert_direct, 0, OP_EQUAL),
    IMPORT("FloorDiv", "floor-div", 2, convert_direct, 0, OP_FLOOR_DIV),
    IMPORT("FloorMod", "floor-mod", 2, convert_direct, 0, OP_MOD),
    IMPORT("Greater", "greater", 2, convert_direct, 0, OP_GREATER),
    IMPORT("GreaterEqual", "greater-equal", 2, convert_direct, 0, OP_GREATER_EQUAL),
    IMPORT("LeftShift", "left-shift", 2, convert_direct, 0, OP_SHIFT_LEFT),
    IMPORT("Less", "less", 2, convert_direct, 0, OP_LESS),
    IMPORT("LessEqual", "less-equal", 2, convert_direct, 0, OP_LESS_EQUAL),
    IMPORT("LogicalAnd", "logical-and", 2, convert_direct, 0, OP_AND),
    IMPORT("LogicalOr", "logical-or", 2, convert_direct, 0, OP_OR),
    IMPORT("Maximum", "maximum", 2, convert_direct, 0, OP_MAX),
    IMPORT("Minimum", "minimum", 2, convert_direct, 0, OP_MIN),
    IMPORT("Mod", "mod", 2, convert_direct, 0, OP_REM),
    IMPORT("Mul", "mul", 2, convert_direct, 0, OP_MUL),
    IMPORT("NotEqual", "not-equal", 2, convert_direct, 0, OP_NOT_EQUAL),
    IMPORT("Pow", "pow", 2, convert_direct, 0, OP_POW),
    IMPORT("RealDiv", "real-div", 2, convert_direct, 0, OP_DIV),
    IMPORT("RightShift", "right-shift", 2, convert_direct, 0, OP_SHIFT_RIGHT),
    IMPORT("SquaredDifference", "squared-difference", 2, convert_direct, 0, OP_SQUARED_DIFFERENCE),
    IMPORT("Sub", "sub", 2, convert_direct, 0, OP_SUB),
    IMPORT("TruncateMod", "mod", 2, convert_direct, 0, OP_REM),
    IMPORT("AccumulateNV2", "add-n", 1, convert_add_n, 0),
    IMPORT("AddN", "add-n", 1, convert_add_n, 0),
    IMPORT("ApproximateEqual", "approximate-equal", 2, convert_approximate_equal, 0),
    IMPORT("BiasAdd", "bias-add", 2, convert_bias_add, 0),
    IMPORT("BiasAddV1", "bias-add", 2, convert_bias_add, 0),
    IMPORT("DivNoNan", "div-no-nan", 2, convert_no_nan, 0, OP_DIV, .argument = 1),
    IMPORT("MulNoNan", "mul-no-nan", 2, convert_no_nan, 0, OP_MUL, .argument = 1),
    IMPORT("TruncateDiv", "truncate-div", 2, convert_truncate_div, 0),
    IMPORT("Xdivy", "xdivy", 2, convert_no_nan, 0, OP_DIV, .argument = 0),
    IMPORT("Xlog1py", "xlog1py", 2, convert_xlogy, 0, OP_LOG1P),
    IMPORT("Xlogy", "xlogy", 2, convert_xlogy, 0, OP_LOG),

    IMPORT("SelectV2", "select", 3, convert_direct, 0, OP_SELECT),
    IMPORT("Select", "select", 3, convert_select, 0),
    IMPORT("ClipByValue", "clip-by-value", 3, convert_clip, 0),
};

const RuleSet tf_arithmetic_rules = {"canon-tf-arithmetic", RULE_CANONICALIZE, RULES(rules)};
