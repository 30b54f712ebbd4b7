/* Fusion of activation functions that are decomposed into arithmetic. */
#include <math.h>

#include "ops/clamp.h"
#include "passes/fuse/fuse.h"
#include "passes/fuse/polynomial.h"
#include "passes/simplify/reductions.h"

#define SQRT_HALF 0.70710678118654752440
#define SQRT_2_OVER_PI 0.79788456080286535588
#define GELU_CUBIC 0.044715

/* Fuses op(x), which equals the polynomial `pattern` in `x` and the result of `gate`. */
static Value *fuse_gated_activation(Builder *b, const Node *gate, Value *x,
                                    const Polynomial *pattern, OpId op, const Attrs *attrs)
{
    return has_single_use(x)
               ? NULL
               : fuse_pattern_multiple(b, &(Variables){{x, gate->out[0]}}, pattern, op, attrs, x);
}

#define TIMES_GATE(number) POLYNOMIAL({number, {1, 1}})
#define TIMES_MEAN_OF_GATE_AND_ONE POLYNOMIAL({0.5, {1}}, {0.5, {1, 1}})

/* gelu(x) = x * (1 + erf(x / sqrt 2)) / 2 = x * erfc(-x / sqrt 2) / 2 */
static Value *fuse_gelu(Builder *b, Node *node)
{
    ScalarAffine affine = match_scalar_affine(node->in[0]);
    bool is_erf = is_op(node, OP_ERF);
    if (affine.offset != 0 ||
        !is_close_coefficient(affine.scale, is_erf ? SQRT_HALF : -SQRT_HALF, affine.x->elem))
        return NULL;
    return fuse_gated_activation(
        b, node, affine.x, is_erf ? TIMES_MEAN_OF_GATE_AND_ONE : TIMES_GATE(0.5), OP_GELU, NULL);
}

/* Returns the nearest value with several uses upstream of `value`, through single-use element-wise
 * nodes. */
static Value *find_shared_source(Value *value)
{
    for (int steps = 0; steps < 8 && has_single_use(value); steps++) {
        const Node *node = get_rewritable_producer(value);
        if (!node || !has_trait(node, ELEMENTWISE))
            break;
        value = node->in[node->in_count == 2 && is_constant(node->in[0]) ? 1 : 0];
    }
    return value;
}

/* gelu_tanh(x) = x * (1 + tanh(u)) / 2 = x * sigmoid(2u), u = sqrt(2/pi) * (x + 0.044715 x^3) */
static Value *fuse_gelu_tanh(Builder *b, Node *node)
{
    Value *x = find_shared_source(node->in[0]);
    bool is_tanh = is_op(node, OP_TANH);
    double scale = is_tanh ? SQRT_2_OVER_PI : 2 * SQRT_2_OVER_PI;
    if (x->use_count < 3 ||
        !is_polynomial_equal(&(Variables){{x}}, node->in[0],
                             POLYNOMIAL({scale, {1}}, {scale * GELU_CUBIC, {3}})))
        return NULL;
    return fuse_gated_activation(b, node, x, is_tanh ? TIMES_MEAN_OF_GATE_AND_ONE : TIMES_GATE(1),
                                 OP_GELU_TANH, NULL);
}

/* swish(x, alpha) = x * sigmoid(alpha * x) */
static Value *fuse_swish(Builder *b, Node *node)
{
    ScalarAffine affine = match_scalar_affine(node->in[0]);
    if (affine.offset != 0 ||
        !is_close_coefficient((float)affine.scale, affine.scale, affine.x->elem))
        return NULL;
    return fuse_gated_activation(b, node, affine.x, TIMES_GATE(1), OP_SWISH,
                                 ATTRS(.alpha = (float)affine.scale));
}

/* mish(x) = x * tanh(softplus(x)) */
static Value *fuse_mish(Builder *b, Node *node)
{
    const Node *softplus = match_single_use_producer(node->in[0], OP_SOFTPLUS);
    return softplus ? fuse_gated_activation(b, node, softplus->in[0], TIMES_GATE(1), OP_MISH, NULL)
                    : NULL;
}

/* softplus(x) = log(1 + exp(x)) */
static Value *fuse_softplus(Builder *b, Node *node)
{
    ScalarAffine affine = match_scalar_affine(node->in[0]);
    const Node *exp = match_single_use_producer(affine.x, OP_EXP);
    if (!exp || affine.scale != 1 || affine.offset != (is_op(node, OP_LOG) ? 1 : 0))
        return NULL;
    return replace_pattern(b, node->out[0], BUILD(b, OP_SOFTPLUS, exp->in[0]), &(Term){1});
}

/* sigmoid(x) = 1 / (1 + exp(-x)) */
static Value *fuse_sigmoid(Builder *b, Node *node)
{
    const Node *sum = get_rewritable_user(node->out[0]);
    const Node *quotient = sum ? get_rewritable_user(sum->out[0]) : NULL;
    if (!quotient || !is_op(sum, OP_ADD) || !is_number(get_other_operand(sum, node->out[0]), 1))
        return NULL;
    ScalarAffine affine = match_scalar_affine(node->in[0]);
    Term factor;
    if (affine.scale != -1 || affine.offset != 0 ||
        !match_pattern_multiple(&(Variables){{sum->out[0]}}, quotient->out[0],
                                POLYNOMIAL({1, {-1}}), &factor))
        return NULL;
    return replace_pattern(b, quotient->out[0], BUILD(b, OP_SIGMOID, affine.x), &factor);
}

/* height * hard_sigmoid(affine.x, affine.scale, affine.offset) */
typedef struct ClampedAffine {
    ScalarAffine affine;
    double height;
} ClampedAffine;

static bool match_clamped_affine(const Node *node, ClampedAffine *clamped)
{
    if (is_op(node, OP_HARD_SIGMOID)) {
        *clamped = (ClampedAffine){{node->in[0], node->attrs->alpha, node->attrs->beta}, 1};
        return true;
    }
    Clamp clamp;
    if (!match_clamp(node, &clamp) || clamp.low != 0 || !isfinite(clamp.high) || clamp.high == 0 ||
        !elem_is_float(clamp.x->elem))
        return false;
    *clamped = (ClampedAffine){match_scalar_affine(clamp.x), clamp.high};
    clamped->affine.scale /= clamp.high;
    clamped->affine.offset /= clamp.high;
    return true;
}

/* hard_swish(x) = x * clip(x + 3, 0, 6) / 6 */
static Value *fuse_hard_swish(Builder *b, Node *node)
{
    ClampedAffine clamped;
    if (!match_clamped_affine(node, &clamped))
        return NULL;
    ElemType elem = clamped.affine.x->elem;
    if (!is_close_coefficient(clamped.affine.scale, 1.0 / 6, elem) ||
        !is_close_coefficient(clamped.affine.offset, 0.5, elem))
        return NULL;
    return fuse_gated_activation(b, node, clamped.affine.x, TIMES_GATE(1 / clamped.height),
                                 OP_HARD_SWISH, NULL);
}

/* hard_sigmoid(x, a, c) = clip(a*x + c, 0, 1) = clip(h*a*x + h*c, 0, h) / h */
static Value *fuse_hard_sigmoid(Builder *b, Node *node)
{
    ClampedAffine clamped;
    if (!match_clamped_affine(node, &clamped) || clamped.affine.x->elem == ELEM_F64)
        return NULL;
    Value *root = node->out[0];
    Term factor = {clamped.height};
    PatternRoots roots = find_pattern_roots(root, false);
    int saved_node_count = clamped.affine.node_count - (clamped.height != 1);
    Term scaled;
    if (clamped.height != 1 && roots.count > 0 &&
        match_pattern_multiple(&(Variables){{root}}, roots.values[0],
                               POLYNOMIAL({1 / clamped.height, {1}}), &scaled) &&
        !scaled.weight) {
        root = roots.values[0];
        factor = scaled;
        saved_node_count =
            clamped.affine.node_count + is_close_coefficient(factor.coefficient, 1, root->elem);
    }
    if (saved_node_count < 1)
        return NULL;
    require_safe_merge(b, is_representable(root->elem, clamped.affine.scale) &&
                              is_safe_shift(root->elem, clamped.affine.offset, EXACT_OPERAND));
    const Attrs *attrs =
        ATTRS(.alpha = (float)clamped.affine.scale, .beta = (float)clamped.affine.offset);
    return replace_pattern(b, root, BUILD_WITH(b, OP_HARD_SIGMOID, attrs, clamped.affine.x),
                           &factor);
}

/* Returns whether `root` equals x for x >= 0 and slope * x for x < 0, and stores `slope`. */
static bool find_negative_slope(Value *x, Value *root, Term *slope)
{
    const Polynomial *identity = POLYNOMIAL({1, {1}});
    return is_polynomial_equal(&(Variables){{x}, .sign = POSITIVE}, root, identity) &&
           match_pattern_multiple(&(Variables){{x}, .sign = NEGATIVE}, root, identity, slope) &&
           is_zero_polynomial(&(Variables){{x}, .sign = ZERO}, root);
}

/* prelu(x, a) = x * a + relu(x) * (1 - a), if the target runs that faster: runtimes keep each of
 * these ops in the blocked layout of a convolution. Requires 0 < a < 1; otherwise the two terms
 * cancel, and an infinity becomes NaN. */
static Value *decompose_slow_prelu(Builder *b, const Node *prelu, const Term *slope)
{
    double limits[] = {0x1p-24 / slope->coefficient, (1 - 0x1p-20) / slope->coefficient};
    if (!target_is_slow(get_target(b), prelu) ||
        !is_constant_in_range(slope->weight, MIN(limits[0], limits[1]), MAX(limits[0], limits[1])))
        return NULL;
    Value *x = prelu->in[0], *slopes = prelu->in[1];
    Value *scaled = BUILD(b, OP_MUL, x, slopes);
    Value *complement = BUILD(b, OP_SUB, build_scalar(b, x->elem, 1), slopes);
    return BUILD(b, OP_ADD, scaled, BUILD(b, OP_MUL, BUILD(b, OP_RELU, x), complement));
}

static Value *expand_prelu(Builder *b, Node *node)
{
    return decompose_slow_prelu(b, node, &(Term){1, .weight = node->in[1]});
}

static Value *build_rectifier(Builder *b, Value *x, const Term *slope)
{
    if (!slope->weight && slope->coefficient == -1)
        return BUILD(b, OP_ABS, x);
    /* leaky_relu's slope has single precision. */
    if (!slope->weight && x->elem != ELEM_F64 && is_representable(ELEM_F32, slope->coefficient))
        return BUILD_WITH(b, OP_LEAKY_RELU, ATTRS(.alpha = (float)slope->coefficient), x);
    Value *slopes = slope->weight ? slope->weight : build_scalar(b, x->elem, 1);
    if (!shape_broadcasts_into(slopes->shape, x->shape))
        return NULL;
    Value *prelu = BUILD(b, OP_PRELU, x, build_multiple(b, slopes, &(Term){slope->coefficient}));
    Value *decomposed = decompose_slow_prelu(b, prelu->producer, slope);
    return decomposed ? decomposed : prelu;
}

/* prelu(x, a) is any formula that gives x where x > 0 and a * x where x < 0, such as
 * relu(x) - a * relu(-x), relu(x) + a * (x - |x|) / 2, max(x, a * x) or select(x > 0, x, a * x). */
static Value *fuse_rectifier(Builder *b, Node *node)
{
    Value *x = match_scalar_affine(node->in[is_constant(node->in[0]) && node->in_count == 2]).x;
    if (has_single_use(x) || !elem_is_float(x->elem))
        return NULL;
    PatternRoots roots = find_pattern_roots(node->out[0], false);
    for (int i = -1; i < roots.count; i++) {
        Value *root = i < 0 ? node->out[0] : roots.values[i];
        Term slope;
        bool is_single_op = i < 0 && node->in_count == 1;
        if (!is_single_op && root->elem == x->elem && find_negative_slope(x, root, &slope))
            return replace_pattern(b, root, build_rectifier(b, x, &slope), &(Term){1});
    }
    return NULL;
}

/* prelu(x, a) = leaky_relu(x, a) if a is uniform */
static Value *fuse_uniform_slope(Builder *b, Node *node)
{
    double slope;
    if (!elem_is_float(node->in[0]->elem) || node->in[0]->elem == ELEM_F64 ||
        !get_uniform_number(node->in[1], &slope))
        return NULL;
    return build_rectifier(b, node->in[0], &(Term){slope});
}

/* 1 / sqrt(x) = rsqrt(x), and y / sqrt(x) = y * rsqrt(x) if x is broadcast */
static Value *fuse_rsqrt(Builder *b, Node *node)
{
    bool divides = is_op(node, OP_DIV);
    const Node *sqrt_node = match_single_use_producer(node->in[divides], OP_SQRT);
    if (!sqrt_node)
        return NULL;
    Value *x = sqrt_node->in[0];
    if ((!divides || is_number(node->in[0], 1)) && filter_same_type(node, x))
        return BUILD(b, OP_RSQRT, x);
    return filter_same_type(node, x) ? NULL : BUILD(b, OP_MUL, node->in[0], BUILD(b, OP_RSQRT, x));
}

/* (x - y)^2 = squared_difference(x, y) */
static Value *fuse_squared_difference(Builder *b, Node *node)
{
    const Value *difference = match_square(node->out[0]);
    const Node *sub = match_producer(difference, OP_SUB);
    if (!sub || difference->use_count != (is_op(node, OP_MUL) ? 2 : 1))
        return NULL;
    return BUILD(b, OP_SQUARED_DIFFERENCE, sub->in[0], sub->in[1]);
}

#define PRELU "fuse-prelu", "Recognize prelu and leaky_relu"

static const Rule rules[] = {
    {"fuse-gelu", "Recognize the exact GELU", fuse_gelu, .ops = {OP_ERF, OP_ERFC}},
    {"fuse-gelu-tanh", "Recognize the tanh GELU", fuse_gelu_tanh, .ops = {OP_TANH, OP_SIGMOID}},
    {"fuse-swish", "Recognize swish", fuse_swish, .ops = {OP_SIGMOID}},
    {"fuse-mish", "Recognize mish", fuse_mish, .ops = {OP_TANH}},
    {"fuse-softplus", "Recognize softplus", fuse_softplus, .ops = {OP_LOG, OP_LOG1P}},
    {"fuse-sigmoid", "Recognize sigmoid", fuse_sigmoid, .ops = {OP_EXP}},
    {"fuse-hard-swish", "Recognize hard swish", fuse_hard_swish, .ops = {OP_CLIP, OP_HARD_SIGMOID}},
    {"fuse-hard-sigmoid", "Recognize hard sigmoid", fuse_hard_sigmoid, .ops = {OP_CLIP}},
    {PRELU, fuse_rectifier, .ops = {OP_RELU, OP_ABS, OP_MIN, OP_MAX}},
    {PRELU, fuse_rectifier, .ops = {OP_LESS, OP_LESS_EQUAL, OP_GREATER, OP_GREATER_EQUAL}},
    {PRELU, fuse_uniform_slope, .ops = {OP_PRELU}},
    {"expand-prelu", "Decompose a prelu where that is faster", expand_prelu, .ops = {OP_PRELU},
     .flags = OFF_BY_DEFAULT},
    {"fuse-rsqrt", "Recognize rsqrt", fuse_rsqrt, .ops = {OP_RECIPROCAL, OP_DIV}},
    {"fuse-squared-difference", "Recognize squared_difference", fuse_squared_difference,
     .ops = {OP_MUL, OP_POW}},
};

/* On a target without erfc, a gelu that is decomposed again has far fewer nodes than the polynomial
 * approximation of erfc. */
static const Rule erfc_rules[] = {
    {"fuse-gelu", "Recognize the exact GELU", fuse_gelu, .ops = {OP_ERFC}},
};

static const RuleSet erfc_rule_set = {"fuse-activations", RULE_DECOMPOSE, RULES(erfc_rules)};

const RuleSet fuse_activation_rules = {.name = "fuse-activations",
                                       RULES(rules),
                                       .parts = (const RuleSet *const[]){&erfc_rule_set, NULL}};
