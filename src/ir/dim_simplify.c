/* The non-polynomial operations on dimensions. Each simplifies as far as possible, and creates an
 * atom for the remainder. */
#include "ir/dim_expr.h"

static uint64_t compute_gcd(uint64_t a, int64_t number)
{
    uint64_t b = number < 0 ? -(uint64_t)number : (uint64_t)number;
    while (b) {
        uint64_t remainder = a % b;
        a = b;
        b = remainder;
    }
    return a;
}

int64_t dim_get_common_divisor(const DimExpr *expr)
{
    uint64_t divisor = 0;
    for (int i = 0; i < expr->count; i++)
        divisor = compute_gcd(divisor, expr->terms[i].coefficient);
    return divisor > 0 && divisor <= INT64_MAX ? (int64_t)divisor : 1;
}

static Dim negate_dim(Dim dim)
{
    return dim_sub(dim_from_int(0), dim);
}

/* Division */

/* floordiv(q*b + r, b) = q + floordiv(r, b). Leaves r in `a`, and returns q. */
static Dim extract_multiples(Dim *a, Dim b)
{
    Dim quotient = dim_from_int(dim_is_const(b) ? floor_divide(a->offset, b.offset) : 0), part;
    for (int i = 0; a->expr && i < a->expr->count; i++)
        if (dim_divide_exactly(dim_get_term(a->expr, i), b, &part))
            quotient = dim_add(quotient, part);
    *a = dim_sub(*a, dim_mul(quotient, b));
    return quotient;
}

/* floordiv(floordiv(x, d) + y, c) = floordiv(x + d*y, d*c) */
static bool merge_divisions(Dim a, Dim c, Dim *merged)
{
    for (int i = 0; i < a.expr->count; i++) {
        const Atom *inner = dim_get_atom(dim_get_term(a.expr, i));
        if (!inner || inner->kind != ATOM_FLOOR_DIV || !dim_is_const(inner->b))
            continue;
        Dim dividend = dim_add(inner->a, dim_mul(inner->b, dim_sub(a, inner->as_dim)));
        *merged = dim_floor_div(dividend, dim_mul(inner->b, c));
        return !dim_is_unknown(*merged);
    }
    return false;
}

/* The divisor is at least 2 and divides no term of the dividend. */
static Dim divide_remainder(Dim a, int64_t c)
{
    int64_t low = dim_get_lower_bound(a), high = dim_get_upper_bound(a);
    if (low != INT64_MIN && high != INT64_MAX && floor_divide(low, c) == floor_divide(high, c))
        return dim_from_int(floor_divide(low, c));
    if (a.expr->terms[0].coefficient < 0)
        return negate_dim(dim_ceil_div(negate_dim(a), dim_from_int(c)));

    Dim simpler;
    int64_t common = (int64_t)compute_gcd((uint64_t)c, dim_get_common_divisor(a.expr));
    if (common > 1 && dim_divide_exactly((Dim){a.expr, 0}, dim_from_int(common), &simpler))
        return dim_floor_div(dim_add(simpler, dim_from_int(a.offset / common)),
                             dim_from_int(c / common));
    if (merge_divisions(a, dim_from_int(c), &simpler))
        return simpler;
    return dim_from_atom(ATOM_FLOOR_DIV, a, dim_from_int(c));
}

/* floordiv(a*f, b*f) = floordiv(a, b) */
static Dim divide_by_expression(Dim a, Dim b)
{
    Dim left, right;
    const Term *leading = b.expr->terms;
    for (int i = 0; i <= leading->degree; i++) {
        Dim factor = i < leading->degree ? leading->factors[i]->as_dim
                                         : dim_from_int(dim_get_common_divisor(b.expr));
        if (!dim_is(factor, 1) && dim_divide_exactly(a, factor, &left) &&
            dim_divide_exactly(b, factor, &right))
            return dim_floor_div(left, right);
    }
    if (dim_get_lower_bound(a) >= 0 && dim_is_less_equal(dim_add(a, dim_from_int(1)), b))
        return dim_from_int(0);
    return dim_from_atom(ATOM_FLOOR_DIV, a, b);
}

Dim dim_floor_div(Dim a, Dim b)
{
    if (dim_is_unknown(a) || dim_is_unknown(b) || dim_is(b, 0))
        return DIM_UNKNOWN;
    if (dim_is_const(b) && b.offset < 0)
        return dim_floor_div(negate_dim(a), negate_dim(b));
    if (dim_is_const(a) && dim_is_const(b))
        return dim_from_int(floor_divide(a.offset, b.offset));
    Dim quotient;
    if (dim_divide_exactly(a, b, &quotient))
        return quotient;
    quotient = extract_multiples(&a, b);
    if (dim_is_unknown(a))
        return a;
    return dim_add(quotient,
                   dim_is_const(b) ? divide_remainder(a, b.offset) : divide_by_expression(a, b));
}

Dim dim_ceil_div(Dim a, Dim b)
{
    if (dim_get_lower_bound(b) >= 0)
        return dim_floor_div(dim_add(a, dim_sub(b, dim_from_int(1))), b);
    return negate_dim(dim_floor_div(negate_dim(a), b));
}

Dim dim_mod(Dim a, Dim b)
{
    return dim_sub(a, dim_mul(b, dim_floor_div(a, b)));
}

/* Substitution */

static Dim make_choice(AtomKind kind, Dim a, Dim b);

static Dim apply_atom_op(AtomKind kind, Dim a, Dim b)
{
    return kind == ATOM_FLOOR_DIV   ? dim_floor_div(a, b)
           : kind == ATOM_BROADCAST ? dim_broadcast(a, b)
                                    : make_choice(kind, a, b);
}

/* Evaluates the polynomial `dim` with the atom values that `get_value` returns. */
static Dim evaluate_terms(Dim dim, Dim (*get_value)(const Atom *atom, void *data), void *data)
{
    if (dim_is_const(dim) || dim_is_unknown(dim))
        return dim;
    Dim sum = dim_from_int(dim.offset);
    for (const Term *term = dim.expr->terms; term < dim.expr->terms + dim.expr->count; term++) {
        Dim product = dim_from_int(term->coefficient);
        for (int i = 0; i < term->degree; i++)
            product = dim_mul(product, get_value(term->factors[i], data));
        sum = dim_add(sum, product);
    }
    return sum;
}

/* Either `get_value` replaces every symbol, or `value` replaces the atom `fixed`. */
typedef struct Substitution {
    Dim (*get_value)(Dim symbol, void *data);
    void *data;
    const Atom *fixed;
    Dim value;
} Substitution;

static Dim substitute_atom(const Atom *atom, void *data)
{
    const Substitution *substitution = data;
    if (atom == substitution->fixed)
        return substitution->value;
    if (atom->kind == ATOM_SYMBOL)
        return substitution->get_value ? substitution->get_value(atom->as_dim, substitution->data)
                                       : atom->as_dim;
    Dim a = evaluate_terms(atom->a, substitute_atom, data),
        b = evaluate_terms(atom->b, substitute_atom, data);
    return dim_is_equal(a, atom->a) && dim_is_equal(b, atom->b) ? atom->as_dim
                                                                : apply_atom_op(atom->kind, a, b);
}

Dim dim_substitute(Dim dim, Dim (*get_value)(Dim symbol, void *data), void *data)
{
    return evaluate_terms(dim, substitute_atom,
                          &(Substitution){.get_value = get_value, .data = data});
}

bool dim_is_zero_with(Dim a, Dim b)
{
    Dim quotient;
    if (dim_divide_exactly(a, b, &quotient))
        return true;
    if (!b.expr || b.expr->count != 1 || b.offset != 0)
        return false;
    for (int i = 0; i < b.expr->terms->degree; i++) {
        Substitution zero = {.fixed = b.expr->terms->factors[i], .value = dim_from_int(0)};
        if (dim_get_lower_bound(zero.fixed->as_dim) < 1 &&
            !dim_is(evaluate_terms(a, substitute_atom, &zero), 0))
            return false;
    }
    return true;
}

/* An input symbol remains even if it has only one possible value, because the model's inputs still
 * declare it. */
static Dim simplify_atom(const Atom *atom, void *data)
{
    (void)data;
    if (!dim_is_equal(atom->replacement, atom->as_dim))
        return dim_simplify(atom->replacement);
    Interval assumed = atom->as_dim.expr->assumed;
    if (assumed.low == assumed.high && !(atom->kind == ATOM_SYMBOL && atom->is_global))
        return dim_from_int(assumed.low);
    if (atom->kind == ATOM_SYMBOL)
        return atom->as_dim;
    Dim a = dim_simplify(atom->a);
    return apply_atom_op(atom->kind, a, dim_simplify(atom->b));
}

Dim dim_simplify(Dim dim)
{
    Dim simpler = evaluate_terms(dim, simplify_atom, NULL);
    return dim_is_unknown(simpler) ? dim : simpler;
}

/* Min, max and broadcast. All three are associative, commutative and idempotent, so a nest of one
 * of them is a set of operands, from which those that cannot matter are dropped. */

typedef struct Choices {
    AtomKind kind;
    int count;
    Dim dims[2 * MAX_WEIGHT + 2]; /* Expressions by age, then the constant. */
} Choices;

/* Returns whether broadcast(a, b) = a, which holds if b is 1 whenever a is. */
static bool can_broadcast_absorb(Dim a, Dim b)
{
    Dim one = dim_from_int(1);
    if (dim_is_equal(a, b) || dim_differs(a, one) ||
        (dim_is_less_equal(one, b) && dim_is_less_equal(b, a)))
        return true;
    Substitution unit = {.fixed = dim_get_atom(a), .value = dim_sub(one, dim_from_int(a.offset))};
    return unit.fixed && dim_is(evaluate_terms(b, substitute_atom, &unit), 1);
}

static bool can_absorb(AtomKind kind, Dim a, Dim b)
{
    return kind == ATOM_MIN   ? dim_is_less_equal(a, b)
           : kind == ATOM_MAX ? dim_is_less_equal(b, a)
                              : can_broadcast_absorb(a, b);
}

static bool is_ordered_before(Dim a, Dim b)
{
    if (a.expr == b.expr)
        return a.offset < b.offset;
    return a.expr && (!b.expr || a.expr->id < b.expr->id);
}

static void add_choice(Choices *choices, Dim dim)
{
    const Atom *nested = dim_get_atom(dim);
    if (nested && nested->kind == choices->kind &&
        (dim.offset == 0 || nested->kind != ATOM_BROADCAST)) {
        add_choice(choices, dim_add(nested->a, dim_from_int(dim.offset)));
        add_choice(choices, dim_add(nested->b, dim_from_int(dim.offset)));
        return;
    }
    for (int i = 0; i < choices->count; i++)
        if (can_absorb(choices->kind, choices->dims[i], dim))
            return;
    int count = 0;
    for (int i = 0; i < choices->count; i++)
        if (!can_absorb(choices->kind, dim, choices->dims[i]))
            choices->dims[count++] = choices->dims[i];
    choices->count = count + 1;
    for (; count > 0 && is_ordered_before(dim, choices->dims[count - 1]); count--)
        choices->dims[count] = choices->dims[count - 1];
    choices->dims[count] = dim;
}

static Dim compute_choice(AtomKind kind, Dim a, Dim b)
{
    if (can_absorb(kind, a, b))
        return a;
    if (can_absorb(kind, b, a))
        return b;
    Choices choices = {.kind = kind};
    add_choice(&choices, a);
    add_choice(&choices, b);

    /* min(x + k, y) = min(x, y - k) + k */
    Dim shift = dim_from_int(kind == ATOM_BROADCAST ? 0 : choices.dims[0].offset);
    Dim result = dim_sub(choices.dims[0], shift);
    for (int i = 1; i < choices.count; i++)
        result = dim_from_atom(kind, result, dim_sub(choices.dims[i], shift));
    return dim_add(result, shift);
}

static Dim make_choice(AtomKind kind, Dim a, Dim b)
{
    if (dim_is_unknown(a) || dim_is_unknown(b))
        return DIM_UNKNOWN;
    return a.expr || b.expr ? dim_call_cached(compute_choice, kind, a, b)
                            : compute_choice(kind, a, b);
}

Dim dim_min(Dim a, Dim b)
{
    return make_choice(ATOM_MIN, a, b);
}

Dim dim_max(Dim a, Dim b)
{
    return make_choice(ATOM_MAX, a, b);
}

Dim dim_broadcast(Dim a, Dim b)
{
    if (dim_is_equal(a, b) || dim_is(b, 1))
        return a;
    if (dim_is(a, 1))
        return b;
    if (dim_is_const(a))
        return dim_is_const(b) ? DIM_UNKNOWN : a;
    return dim_is_const(b) ? b : make_choice(ATOM_BROADCAST, a, b);
}

static const Atom *match_broadcast(Dim dim)
{
    const Atom *atom = dim.offset == 0 ? dim_get_atom(dim) : NULL;
    return atom && atom->kind == ATOM_BROADCAST ? atom : NULL;
}

/* Returns whether each operand of the broadcast `part` is an operand of the broadcast `dim`. */
static bool has_broadcast_operands(Dim dim, Dim part)
{
    const Atom *inner = match_broadcast(part), *outer = match_broadcast(dim);
    if (inner)
        return has_broadcast_operands(dim, inner->a) && has_broadcast_operands(dim, inner->b);
    return outer ? has_broadcast_operands(outer->a, part) || has_broadcast_operands(outer->b, part)
                 : dim_is_equal(dim, part);
}

bool dim_is_broadcast_of(Dim dim, Dim operand)
{
    if (dim_is_equal(dim, operand))
        return false;
    /* A symbol may have replaced the broadcast. One that is never 1 would absorb any operand. */
    if (dim_is_symbol(dim) && dim_is_symbol(operand))
        return !dim_differs(dim, dim_from_int(1)) && dim_is_equal(dim_broadcast(dim, operand), dim);
    return has_broadcast_operands(dim, operand);
}
