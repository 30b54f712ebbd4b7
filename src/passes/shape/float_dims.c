/* While the bounds prove that every numerator fits the mantissa, sums and products of multiples of
 * a small power of two are exact, and a quotient rounds to the same integer as the exact one. */
#include "passes/shape/float_dims.h"

#include <float.h>
#include <math.h>

enum { MAX_DENOMINATOR = 64, MAX_NUMERATOR = 1 << 16, MAX_VISITS = 128 };

typedef struct Fraction {
    Dim numerator;
    int64_t denominator;
} Fraction;

typedef struct Search {
    int visits_left;
    bool assumes_exact;
} Search;

static Fraction make_unknown_fraction(void)
{
    return (Fraction){DIM_UNKNOWN, 1};
}

static bool is_exact(Fraction x)
{
    return !dim_is_unknown(x.numerator) && MAX_DENOMINATOR % x.denominator == 0;
}

static Fraction convert_to_fraction(double number)
{
    for (int64_t denominator = 1; denominator <= MAX_DENOMINATOR; denominator *= 2) {
        double numerator = number * (double)denominator;
        if (numerator == floor(numerator) && fabs(numerator) <= MAX_NUMERATOR)
            return (Fraction){dim_from_int((int64_t)numerator), denominator};
    }
    return make_unknown_fraction();
}

static Fraction combine_fractions(OpId op, Fraction x, Fraction y)
{
    if (!is_exact(x) || !is_exact(y))
        return make_unknown_fraction();
    Dim left = dim_mul(x.numerator, dim_from_int(y.denominator));
    Dim right = dim_mul(y.numerator, dim_from_int(x.denominator));
    int64_t common = x.denominator * y.denominator;
    if (op == OP_ADD || op == OP_SUB)
        return (Fraction){(op == OP_ADD ? dim_add : dim_sub)(left, right), common};
    if (op == OP_MIN || op == OP_MAX)
        return (Fraction){(op == OP_MIN ? dim_min : dim_max)(left, right), common};
    if (op == OP_MUL && (dim_is_const(x.numerator) || dim_is_const(y.numerator)))
        return (Fraction){dim_mul(x.numerator, y.numerator), common};
    if (op == OP_DIV && dim_is_const(right) && right.offset > 0)
        return (Fraction){left, right.offset};
    return make_unknown_fraction();
}

static Fraction evaluate_fraction(const Value *value, int64_t index, Search *search);

/* Evaluates an operand that has one element, or as many as the result of `node`. */
static Fraction evaluate_operand(const Node *node, int operand, int64_t index, Search *search)
{
    const Value *x = node->in[operand];
    if (dim_is(shape_get_count(x->shape), 1))
        return evaluate_fraction(x, 0, search);
    bool aligned = dim_is_equal(shape_get_count(x->shape), shape_get_count(node->out[0]->shape));
    return aligned ? evaluate_fraction(x, index, search) : make_unknown_fraction();
}

static Fraction evaluate_concat_element(const Node *concat, int64_t index, Search *search)
{
    for (int i = 0; concat->attrs->axis == 0 && i < concat->in_count; i++) {
        Dim count = shape_get_count(concat->in[i]->shape);
        if (!dim_is_const(count))
            break;
        if (index < count.offset)
            return evaluate_fraction(concat->in[i], index, search);
        index -= count.offset;
    }
    return make_unknown_fraction();
}

static Fraction evaluate_result_element(const Node *node, int64_t index, Search *search)
{
    Fraction x = evaluate_operand(node, 0, index, search), zero = {dim_from_int(0), 1};
    if (has_trait(node, RESHAPES) || dim_is_unknown(x.numerator))
        return x;
    switch (node->op->id) {
    case OP_CAST:
        return x;
    case OP_FLOOR:
        return (Fraction){dim_floor_div(x.numerator, dim_from_int(x.denominator)), 1};
    case OP_CEIL:
        return (Fraction){dim_ceil_div(x.numerator, dim_from_int(x.denominator)), 1};
    case OP_NEG:
        return combine_fractions(OP_SUB, zero, x);
    case OP_RELU:
        return combine_fractions(OP_MAX, x, zero);
    case OP_CLIP:
        for (int bound = 1; bound <= 2; bound++)
            if (node->in[bound])
                x = combine_fractions(bound == 1 ? OP_MAX : OP_MIN, x,
                                      evaluate_operand(node, bound, index, search));
        return x;
    default:
        if (node->in_count != 2)
            return make_unknown_fraction();
        return combine_fractions(node->op->id, x, evaluate_operand(node, 1, index, search));
    }
}

bool is_exact_in_float(Dim size, ElemType elem)
{
    /* Reserves one bit, so that a quotient cannot round up to the next integer. */
    int64_t limit = INT64_C(1) << (elem == ELEM_F64 ? DBL_MANT_DIG - 1 : FLT_MANT_DIG - 1);
    return dim_get_lower_bound(size) >= -limit && dim_get_upper_bound(size) <= limit;
}

static Fraction compute_fraction(const Value *value, int64_t index, Search *search)
{
    if (value->constant)
        return convert_to_fraction(constant_get_float(value->constant, index));
    const Node *node = value->producer;
    if (node && is_op(node, OP_CONCAT))
        return evaluate_concat_element(node, index, search);
    return node && has_trait(node, ELEMENTWISE | RESHAPES)
               ? evaluate_result_element(node, index, search)
               : make_unknown_fraction();
}

static Fraction evaluate_fraction(const Value *value, int64_t index, Search *search)
{
    if (value->symbolic_data)
        return (Fraction){value->symbolic_data[index], 1};
    if ((value->elem != ELEM_F32 && value->elem != ELEM_F64) || --search->visits_left < 0)
        return make_unknown_fraction();
    Fraction x = compute_fraction(value, index, search);
    return search->assumes_exact || is_exact_in_float(x.numerator, value->elem)
               ? x
               : make_unknown_fraction();
}

Dim get_truncated_dim(const Value *value, int64_t index, bool assumes_exact)
{
    Fraction x = evaluate_fraction(value, index, &(Search){MAX_VISITS, assumes_exact});
    /* Truncation equals floor only for non-negative numbers. */
    if (x.denominator > 1 && dim_get_lower_bound(x.numerator) < 0)
        return DIM_UNKNOWN;
    return dim_floor_div(x.numerator, dim_from_int(x.denominator));
}
