/* Bounds of dimensions.
 *
 * Interval arithmetic is fast, but ignores that floordiv(n,2) and n are correlated. So the newest
 * atom is also replaced by its linear bounds, until only symbols remain and can cancel. */
#include "ir/dim_expr.h"

/* The maximum number of atoms that one query eliminates. Each min, max or broadcast doubles the
 * work. */
enum { ELIMINATION_BUDGET = 24 };

/* Large enough that a dynamic axis outweighs small constant ones, and survives some halvings. */
enum { NOMINAL_DIM = 64 };

static const Interval unbounded = {INT64_MIN, INT64_MAX};

static bool is_infinite(int64_t bound)
{
    return bound == INT64_MIN || bound == INT64_MAX;
}

static int64_t add_bounds(int64_t a, int64_t b, int64_t infinity)
{
    int64_t sum;
    return is_infinite(a) || is_infinite(b) || __builtin_add_overflow(a, b, &sum) ? infinity : sum;
}

static int64_t multiply_bounds(int64_t a, int64_t b)
{
    int64_t product = 0;
    if (a && b && (is_infinite(a) || is_infinite(b) || __builtin_mul_overflow(a, b, &product)))
        return (a < 0) == (b < 0) ? INT64_MAX : INT64_MIN;
    return product;
}

static int64_t divide_bounds(int64_t a, int64_t positive)
{
    return is_infinite(a) ? a : floor_divide(a, positive);
}

static Interval combine_intervals(Interval a, Interval b, int64_t (*operation)(int64_t, int64_t))
{
    Interval result = {INT64_MAX, INT64_MIN};
    for (int i = 0; i < 4; i++) {
        int64_t corner = operation(i & 1 ? a.high : a.low, i & 2 ? b.high : b.low);
        result = (Interval){MIN(result.low, corner), MAX(result.high, corner)};
    }
    return result;
}

static Interval get_interval(Dim dim);

static Interval get_atom_interval(const Atom *atom)
{
    if (atom->kind == ATOM_SYMBOL)
        return unbounded;
    Interval a = get_interval(atom->a), b = get_interval(atom->b);
    switch (atom->kind) {
    case ATOM_FLOOR_DIV:
        return b.low < 0
                   ? unbounded
                   : combine_intervals(a, (Interval){MAX(b.low, 1), MAX(b.high, 1)}, divide_bounds);
    case ATOM_MIN:
        return (Interval){MIN(a.low, b.low), MIN(a.high, b.high)};
    case ATOM_MAX:
        return (Interval){MAX(a.low, b.low), MAX(a.high, b.high)};
    default:
        return (Interval){a.low > 0 && b.low > 0 ? MAX(a.low, b.low) : 0, MAX(a.high, b.high)};
    }
}

static Interval intersect_intervals(Interval a, Interval b)
{
    return (Interval){MAX(a.low, b.low), MIN(a.high, b.high)};
}

static Interval add_intervals(Interval a, Interval b)
{
    return (Interval){add_bounds(a.low, b.low, INT64_MIN), add_bounds(a.high, b.high, INT64_MAX)};
}

static Interval get_interval(Dim dim)
{
    if (dim_is_unknown(dim))
        return unbounded;
    Interval sum = {0, 0}, offset = {dim.offset, dim.offset};
    if (dim_is_const(dim))
        return offset;
    for (int i = 0; i < dim.expr->count; i++) {
        const Term *term = &dim.expr->terms[i];
        Interval product = {term->coefficient, term->coefficient};
        for (int j = 0; j < term->degree; j++) {
            const Atom *atom = term->factors[j];
            Interval factor =
                intersect_intervals(get_atom_interval(atom), atom->as_dim.expr->assumed);
            product = combine_intervals(product, factor, multiply_bounds);
        }
        sum = add_intervals(sum, product);
    }
    return add_intervals(intersect_intervals(sum, dim.expr->assumed), offset);
}

/* Returns the index of the term that is a multiple of the newest atom with linear bounds, or -1. */
static int find_term_to_eliminate(const DimExpr *expr)
{
    for (int i = expr->count - 1; i >= 0 && expr->terms[i].degree == 1; i--) {
        const Atom *atom = expr->terms[i].factors[0];
        if (atom->kind != ATOM_SYMBOL && (atom->kind != ATOM_FLOOR_DIV || dim_is_const(atom->b)))
            return i;
    }
    return -1;
}

static int64_t compute_lower_bound(Dim dim, int *budget);

/* Returns a lower bound of rest + k*floordiv(a,c), from a - (c - 1) <= c*floordiv(a,c) <= a. */
static int64_t bound_with_quotient(Dim rest, Dim k, const Atom *quotient, int *budget)
{
    int64_t c = quotient->b.offset;
    Dim bound = k.offset > 0 ? dim_sub(quotient->a, dim_from_int(c - 1)) : quotient->a;
    Dim scaled_rest = dim_mul(rest, quotient->b);
    int64_t scaled = compute_lower_bound(dim_add(scaled_rest, dim_mul(k, bound)), budget);
    return is_infinite(scaled) ? INT64_MIN : -floor_divide(-scaled, c);
}

/* Returns a lower bound of rest + k*choice, where `choice` equals one of its operands. */
static int64_t bound_with_choice(Dim rest, Dim k, const Atom *choice, int *budget)
{
    int64_t with_a = compute_lower_bound(dim_add(rest, dim_mul(k, choice->a)), budget);
    int64_t with_b = compute_lower_bound(dim_add(rest, dim_mul(k, choice->b)), budget);
    bool picks_greater = choice->kind == (k.offset > 0 ? ATOM_MAX : ATOM_MIN);
    return picks_greater ? MAX(with_a, with_b) : MIN(with_a, with_b);
}

static int64_t compute_lower_bound(Dim dim, int *budget)
{
    int64_t low = get_interval(dim).low;
    int index = dim.expr && dim.expr->count > 1 ? find_term_to_eliminate(dim.expr) : -1;
    if (index < 0 || --*budget < 0)
        return low;
    const Atom *atom = dim.expr->terms[index].factors[0];
    Dim k = dim_from_int(dim.expr->terms[index].coefficient);
    Dim rest = dim_sub(dim, dim_get_term(dim.expr, index));
    int64_t eliminated = atom->kind == ATOM_FLOOR_DIV ? bound_with_quotient(rest, k, atom, budget)
                                                      : bound_with_choice(rest, k, atom, budget);
    return MAX(low, eliminated);
}

/* Returns the lower bound of a - b as a constant. */
static Dim compute_difference_bound(AtomKind kind, Dim a, Dim b)
{
    (void)kind;
    int budget = ELIMINATION_BUDGET;
    return dim_from_int(compute_lower_bound(dim_sub(a, b), &budget));
}

static int64_t bound_difference(Dim a, Dim b)
{
    if (dim_is_unknown(a) || dim_is_unknown(b))
        return INT64_MIN;
    return dim_call_cached(compute_difference_bound, ATOM_SYMBOL, a, b).offset;
}

int64_t dim_get_lower_bound(Dim dim)
{
    return dim_is_const(dim) ? dim.offset : bound_difference(dim, dim_from_int(0));
}

int64_t dim_get_upper_bound(Dim dim)
{
    if (dim_is_const(dim))
        return dim.offset;
    int64_t negated = bound_difference(dim_from_int(0), dim);
    return negated == INT64_MIN ? INT64_MAX : -negated;
}

bool dim_fits_int32(Dim dim)
{
    int64_t limit = (int64_t)INT32_MAX + (dim_is_const(dim) ? 0 : DIM_HEADROOM);
    return dim_get_lower_bound(dim) >= -limit && dim_get_upper_bound(dim) <= limit;
}

bool dim_is_less_equal(Dim a, Dim b)
{
    if (dim_is_unknown(a) || dim_is_unknown(b))
        return false;
    if (a.expr == b.expr)
        return a.offset <= b.offset;
    if (dim_is_const(a))
        return a.offset <= dim_get_lower_bound(b);
    if (dim_is_const(b))
        return dim_get_upper_bound(a) <= b.offset;
    return bound_difference(b, a) >= 0;
}

bool dim_differs(Dim a, Dim b)
{
    if (a.expr == b.expr)
        return a.offset != b.offset;
    Dim difference = dim_sub(a, b);
    if (dim_is_unknown(difference))
        return false;
    /* 2*n is never 1. */
    int64_t divisor = dim_get_common_divisor(difference.expr);
    return difference.offset % divisor != 0 || dim_get_lower_bound(difference) > 0 ||
           dim_get_upper_bound(difference) < 0;
}

/* Derives constraints on the factors and operands of `term` from term >= `minimum`. */
static void propagate_lower_bound(const Term *term, int64_t minimum)
{
    const Atom *atom = term->factors[0];
    Dim zero = dim_from_int(0), one = dim_from_int(1);
    bool from_below = term->coefficient > 0;
    Dim bound = dim_from_int(from_below ? minimum : -minimum);
    if (term->degree > 1) {
        for (int i = 0; i < term->degree && minimum > 0; i++)
            if (dim_is_less_equal(zero, term->factors[i]->as_dim))
                dim_assume_less_equal(one, term->factors[i]->as_dim);
    } else if (atom->kind == ATOM_FLOOR_DIV && dim_is_const(atom->b)) {
        if (from_below)
            dim_assume_less_equal(dim_mul(bound, atom->b), atom->a);
        else
            dim_assume_less_equal(atom->a, dim_sub(dim_mul(dim_add(bound, one), atom->b), one));
    } else if (atom->kind != ATOM_SYMBOL && atom->kind != ATOM_FLOOR_DIV) {
        for (int i = 0; i < 2; i++) {
            Dim operand = i ? atom->b : atom->a, other = i ? atom->a : atom->b;
            bool other_violates_bound = from_below ? dim_get_upper_bound(other) < bound.offset
                                                   : dim_get_lower_bound(other) > bound.offset;
            if (other_violates_bound || atom->kind == (from_below ? ATOM_MIN : ATOM_MAX))
                dim_assume_less_equal(from_below ? bound : operand, from_below ? operand : bound);
            else if (atom->kind == ATOM_BROADCAST && minimum > 0)
                dim_assume_less_equal(one, operand);
        }
    }
}

bool dim_assume_less_equal(Dim a, Dim b)
{
    Dim slack = dim_sub(b, a), primitive;
    if (dim_is_const(slack) || dim_is_unknown(slack) || is_infinite(slack.offset) ||
        dim_get_lower_bound(slack) >= 0 || dim_get_upper_bound(slack) < 0)
        return false;
    int64_t divisor = dim_get_common_divisor(slack.expr);
    if (!dim_divide_exactly((Dim){slack.expr, 0}, dim_from_int(divisor), &primitive))
        return false;
    Dim negated = dim_sub(dim_from_int(0), primitive);
    int64_t minimum = -floor_divide(slack.offset, divisor);
    if (dim_is_unknown(negated) || primitive.expr->assumed.low >= minimum)
        return false;
    ((DimExpr *)primitive.expr)->assumed.low = minimum;
    ((DimExpr *)negated.expr)->assumed.high = -minimum;
    dim_invalidate_cache(primitive.expr->table);
    if (primitive.expr->count == 1)
        propagate_lower_bound(primitive.expr->terms, minimum);
    return true;
}

static Dim get_nominal_value(Dim symbol, void *data)
{
    (void)data;
    Interval bounds = symbol.expr->assumed;
    return dim_from_int(MIN(MAX(NOMINAL_DIM, bounds.low), bounds.high));
}

int64_t dim_estimate(Dim dim)
{
    if (dim_is_const(dim))
        return dim.offset;
    /* The estimate of a dynamic dimension is at least 2, even if it is 0 at the nominal point. */
    Dim value = dim_substitute(dim, get_nominal_value, NULL);
    return dim_is_const(value) ? MAX(value.offset, 2) : NOMINAL_DIM;
}
