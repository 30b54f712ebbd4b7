#include "passes/fuse/polynomial.h"

#include <math.h>
#include <string.h>

#include "passes/simplify/simplify.h"
#include "rewrite/merge_guard.h"

enum { MAX_DEPTH = 7, MAX_VISITS = 48, MAX_POWER = 4 };

typedef struct Expansion {
    const Variables *variables;
    int visits_left;
} Expansion;

bool is_close_coefficient(double one, double other, ElemType elem)
{
    double rounding = elem == ELEM_BF16  ? 0x1p-7
                      : elem == ELEM_F16 ? 0x1p-10
                      : elem == ELEM_F32 ? 0x1p-21
                                         : 0x1p-50;
    return fabs(one - other) <= rounding * fabs(other);
}

static bool has_same_powers(const Term *one, const Term *other)
{
    return memcmp(one->powers, other->powers, sizeof one->powers) == 0;
}

static bool add_term(Polynomial *sum, Term term)
{
    for (int i = 0; i < sum->count; i++) {
        Term *like_term = &sum->terms[i];
        if (!has_same_powers(like_term, &term) || like_term->weight != term.weight)
            continue;
        like_term->coefficient += term.coefficient;
        if (like_term->coefficient == 0)
            *like_term = sum->terms[--sum->count];
        return true;
    }
    if (sum->count == MAX_TERMS || !isfinite(term.coefficient))
        return false;
    if (term.coefficient != 0)
        sum->terms[sum->count++] = term;
    return true;
}

static bool add_multiple(Polynomial *sum, const Polynomial *added, const Term *factor)
{
    for (int i = 0; i < added->count; i++) {
        Term term = added->terms[i];
        if (term.weight && factor->weight)
            return false;
        term.coefficient *= factor->coefficient;
        term.weight = term.weight ? term.weight : factor->weight;
        for (int v = 0; v < MAX_VARIABLES; v++)
            term.powers[v] += factor->powers[v];
        if (!add_term(sum, term))
            return false;
    }
    return true;
}

static bool multiply_polynomials(Polynomial *product, Polynomial left, const Polynomial *right)
{
    product->count = 0;
    for (int i = 0; i < right->count; i++)
        if (!add_multiple(product, &left, &right->terms[i]))
            return false;
    return true;
}

static bool invert_monomial(Polynomial *polynomial)
{
    Term *term = &polynomial->terms[0];
    if (polynomial->count != 1 || term->weight)
        return false;
    term->coefficient = 1 / term->coefficient;
    for (int v = 0; v < MAX_VARIABLES; v++)
        term->powers[v] = -term->powers[v];
    return true;
}

static bool raise_to_power(Polynomial *power, const Polynomial *base, const Value *exponent)
{
    double times;
    if (!get_uniform_number(exponent, &times) || times < 1 || times > MAX_POWER ||
        times != floor(times))
        return false;
    *power = *base;
    for (int i = 1; i < (int)times; i++)
        if (!multiply_polynomials(power, *power, base))
            return false;
    return true;
}

static bool has_variable(const Polynomial *polynomial)
{
    for (int i = 0; i < polynomial->count; i++)
        if (!has_same_powers(&polynomial->terms[i], &(Term){0}))
            return true;
    return false;
}

/* Stores the sign of left - right under the assumed sign. Returns false unless the difference is a
 * multiple of the first variable. */
static bool get_difference_sign(const Expansion *expansion, Polynomial left,
                                const Polynomial *right, int *sign)
{
    if (!expansion->variables->sign || !add_multiple(&left, right, &(Term){.coefficient = -1}))
        return false;
    const Term *term = &left.terms[0];
    *sign = 0;
    if (left.count == 0)
        return true;
    if (left.count != 1 || term->weight || !has_same_powers(term, &(Term){.powers = {1}}))
        return false;
    *sign = (term->coefficient > 0) == (expansion->variables->sign == POSITIVE) ? 1 : -1;
    return true;
}

/* Returns whether the constant term of `polynomial`, if any, may be reassociated in `elem`. */
static bool has_safe_constant_term(const Polynomial *polynomial, ElemType elem)
{
    for (int i = 0; i < polynomial->count; i++) {
        const Term *term = &polynomial->terms[i];
        if (has_same_powers(term, &(Term){0}) &&
            !is_safe_shift(elem, term->coefficient, ROUNDED_OPERAND))
            return false;
    }
    return true;
}

/* Computes the polynomial `out` of `node` from the polynomials `in` of its operands. A comparison
 * gives 1 or 0. */
static bool apply_polynomial_op(const Expansion *expansion, const Node *node, Polynomial *in,
                                Polynomial *out)
{
    int sign;
    *out = in[0];
    switch (node->op->id) {
    case OP_ADD:
    case OP_SUB:
        return add_multiple(out, &in[1], &(Term){.coefficient = is_op(node, OP_ADD) ? 1 : -1}) &&
               has_safe_constant_term(out, node->out[0]->elem);
    case OP_MUL:
        return multiply_polynomials(out, in[0], &in[1]);
    case OP_DIV:
        return invert_monomial(&in[1]) && multiply_polynomials(out, in[0], &in[1]);
    case OP_NEG:
        return multiply_polynomials(out, in[0], POLYNOMIAL({-1}));
    case OP_RECIPROCAL:
        return invert_monomial(out);
    case OP_POW:
        return raise_to_power(out, &in[0], node->in[1]);
    case OP_SELECT:
        *out = in[in[0].count ? 1 : 2];
        return in[0].count == 0 || !in[0].terms[0].weight;
    default:
        if (!get_difference_sign(expansion, in[0], &in[1], &sign))
            return false;
    }
    switch (node->op->id) {
    case OP_ABS:
        return multiply_polynomials(out, in[0], POLYNOMIAL({sign}));
    case OP_RELU:
    case OP_MAX:
    case OP_MIN:
        *out = in[(sign > 0) == is_op(node, OP_MIN)];
        return true;
    default:
        *out = *POLYNOMIAL({1});
        out->count = sign == 0
                         ? is_op(node, OP_LESS_EQUAL) || is_op(node, OP_GREATER_EQUAL)
                         : (sign > 0) == (is_op(node, OP_GREATER) || is_op(node, OP_GREATER_EQUAL));
        return true;
    }
}

static bool is_arithmetic(const Node *node)
{
    switch (node->op->id) {
    case OP_ADD:
    case OP_SUB:
    case OP_MUL:
    case OP_DIV:
    case OP_NEG:
    case OP_RECIPROCAL:
    case OP_POW:
        return true;
    default:
        return false;
    }
}

static bool is_sign_dependent(const Node *node)
{
    switch (node->op->id) {
    case OP_ABS:
    case OP_RELU:
    case OP_MAX:
    case OP_MIN:
    case OP_LESS:
    case OP_LESS_EQUAL:
    case OP_GREATER:
    case OP_GREATER_EQUAL:
    case OP_SELECT:
        return true;
    default:
        return false;
    }
}

/* Expands `value` into `out`, and returns whether it depends on a variable. A value that cannot be
 * expanded, or contains no variable, becomes a weight. */
static bool expand_value(Expansion *expansion, Value *value, int depth, Polynomial *out)
{
    *out = *POLYNOMIAL({1});
    for (int v = 0; v < MAX_VARIABLES; v++) {
        if (value == expansion->variables->values[v]) {
            out->terms[0].powers[v] = 1;
            out->count = v > 0 || expansion->variables->sign != ZERO;
            return true;
        }
    }
    double number;
    if (get_uniform_number(value, &number) && isfinite(number)) {
        out->terms[0].coefficient = number;
        out->count = number != 0;
        return false;
    }
    const Node *node = get_rewritable_producer(value);
    if (node && depth < MAX_DEPTH && expansion->visits_left-- > 0 &&
        (is_arithmetic(node) || (expansion->variables->sign && is_sign_dependent(node)))) {
        Polynomial in[3];
        in[1].count = 0;
        bool variable = false;
        for (int i = 0; i < node->in_count; i++)
            variable |= expand_value(expansion, node->in[i], depth + 1, &in[i]);
        if (variable && apply_polynomial_op(expansion, node, in, out))
            return true;
    }
    *out = *POLYNOMIAL({1, .weight = value});
    return false;
}

bool expand_polynomial(const Variables *variables, Value *value, Polynomial *polynomial)
{
    Expansion expansion = {variables, MAX_VISITS};
    return expand_value(&expansion, value, 0, polynomial) && has_variable(polynomial);
}

bool is_zero_polynomial(const Variables *variables, Value *value)
{
    Polynomial polynomial;
    expand_value(&(Expansion){variables, MAX_VISITS}, value, 0, &polynomial);
    return polynomial.count == 0;
}

bool find_factor(const Polynomial *polynomial, const Polynomial *pattern, ElemType elem,
                 Term *factor)
{
    if (polynomial->count != pattern->count)
        return false;
    for (int i = 0; i < pattern->count; i++) {
        const Term *expected = &pattern->terms[i], *found = NULL;
        for (int k = 0; k < polynomial->count; k++)
            if (has_same_powers(&polynomial->terms[k], expected))
                found = &polynomial->terms[k];
        if (!found)
            return false;
        if (i == 0)
            *factor = (Term){found->coefficient / expected->coefficient, .weight = found->weight};
        if (found->weight != factor->weight ||
            !is_close_coefficient(found->coefficient, factor->coefficient * expected->coefficient,
                                  elem))
            return false;
    }
    return true;
}

bool match_pattern_multiple(const Variables *variables, Value *value, const Polynomial *pattern,
                            Term *factor)
{
    Polynomial polynomial;
    return elem_is_float(value->elem) && expand_polynomial(variables, value, &polynomial) &&
           find_factor(&polynomial, pattern, value->elem, factor);
}

bool is_polynomial_equal(const Variables *variables, Value *value, const Polynomial *pattern)
{
    Term factor;
    return match_pattern_multiple(variables, value, pattern, &factor) && !factor.weight &&
           is_close_coefficient(factor.coefficient, 1, value->elem);
}

Value *build_multiple(Builder *b, Value *x, const Term *factor)
{
    if (factor->weight)
        x = BUILD(b, OP_MUL, x, factor->weight);
    if (is_close_coefficient(factor->coefficient, 1, x->elem))
        return x;
    Value *product = BUILD(b, OP_MUL, x, build_scalar(b, x->elem, factor->coefficient));
    require_safe_merge(b, is_representable(x->elem, factor->coefficient) &&
                              (!factor->weight || is_safe_gain(x->elem, factor->coefficient)) &&
                              (!is_constant(x) || can_merge_factors(b, product)));
    return product;
}

/* Returns whether `shift`, which the source adds before it applies `affine`, may be merged into its
 * offset. */
static bool can_extend_offset(const ScalarAffine *affine, double shift)
{
    ElemType elem = affine->x->elem;
    if (affine->offset == 0 && fabs(affine->scale) == 1)
        return is_safe_shift(elem, shift, ROUNDED_OPERAND);
    double scaled = affine->scale * shift;
    return is_safe_shift(elem, shift, EXACT_OPERAND) &&
           is_safe_shift(elem, scaled, EXACT_OPERAND) &&
           (affine->offset == 0 || is_safe_shift(elem, scaled / affine->offset, ROUNDED_OPERAND));
}

static bool extend_scale(ScalarAffine *affine, double factor)
{
    if (!is_representable(affine->x->elem, affine->scale * factor))
        return false;
    affine->scale *= factor;
    return true;
}

/* Composes `affine` with sign * x + shift. */
static bool extend_offset(ScalarAffine *affine, double sign, double shift)
{
    if (!can_extend_offset(affine, shift))
        return false;
    affine->offset += affine->scale * shift;
    affine->scale *= sign;
    return true;
}

/* Composes `affine` with the binary `node`, whose operand `side` is the variable. */
static bool extend_by_binary(ScalarAffine *affine, const Node *node, int side)
{
    double number;
    if (!get_uniform_number(node->in[1 - side], &number) || !isfinite(number) ||
        !filter_same_type(node, node->in[side]))
        return false;
    if (is_op(node, OP_ADD))
        return extend_offset(affine, 1, number);
    if (is_op(node, OP_SUB))
        return side == 0 ? extend_offset(affine, 1, -number) : extend_offset(affine, -1, number);
    if (is_op(node, OP_MUL))
        return extend_scale(affine, number);
    return is_op(node, OP_DIV) && side == 0 && number != 0 && extend_scale(affine, 1 / number);
}

/* Merges the producer of `affine->x` into `affine`, if it is arithmetic with a uniform constant. */
static bool extend_scalar_affine(ScalarAffine *affine)
{
    const Node *node = get_rewritable_producer(affine->x);
    if (!node || !has_single_use(affine->x) || !is_arithmetic(node))
        return false;
    int side = node->in_count == 2 && is_constant(node->in[0]) ? 1 : 0;
    bool is_extended = node->in_count == 2 ? extend_by_binary(affine, node, side)
                                           : is_op(node, OP_NEG) && extend_offset(affine, -1, 0);
    if (is_extended)
        affine->x = node->in[side];
    return is_extended;
}

ScalarAffine match_scalar_affine(Value *value)
{
    ScalarAffine affine = {.x = value, .scale = 1};
    while (elem_get_epsilon(value->elem) > 0 && affine.node_count < MAX_DEPTH &&
           extend_scalar_affine(&affine))
        affine.node_count++;
    return affine;
}

PatternRoots find_pattern_roots(const Value *start, bool allows_fork)
{
    PatternRoots roots = {0};
    for (const Value *value = start; roots.count < (int)COUNT_OF(roots.values);) {
        if (value->use_count != 1 && !(allows_fork && value->use_count == 2))
            break;
        allows_fork = allows_fork && value->use_count == 1;
        const Node *user = value->uses->node;
        if (user->quant_mode != QUANT_NONE || !(is_arithmetic(user) || is_op(user, OP_SELECT)))
            break;
        value = roots.values[roots.count++] = user->out[0];
    }
    return roots;
}

Value *fuse_pattern_multiple(Builder *b, const Variables *variables, const Polynomial *pattern,
                             OpId op, const Attrs *attrs, Value *x)
{
    PatternRoots roots = find_pattern_roots(variables->values[1], false);
    Term factor;
    for (int i = 0; i < roots.count; i++)
        if (match_pattern_multiple(variables, roots.values[i], pattern, &factor))
            return replace_pattern(b, roots.values[i], BUILD_WITH(b, op, attrs, x), &factor);
    return NULL;
}

Value *replace_pattern(Builder *b, Value *root, Value *fused, const Term *factor)
{
    if (fused && target_is_slow(get_target(b), fused->producer))
        return decline(b, "the target runs the decomposed form faster than the fused op");
    Value *result =
        fused ? filter_same_type(root->producer, build_multiple(b, fused, factor)) : NULL;
    if (!result)
        return NULL;
    add_replacement(b, root, result);
    return signal_rewritten(b);
}
