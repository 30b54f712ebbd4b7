/* Recording that two dimensions are equal.
 *
 * An equality becomes the replacement of its newest atom. A replacement has only older atoms, so
 * applying replacements terminates. */
#include "ir/dim_expr.h"

/* Returns whether `dim` consists of atoms that are older than `atom`. */
static bool precedes_atom(Dim dim, const Atom *atom)
{
    for (int i = 0; dim.expr && i < dim.expr->count; i++)
        for (int k = 0; k < dim.expr->terms[i].degree; k++)
            if (dim.expr->terms[i].factors[k]->id >= atom->id)
                return false;
    return true;
}

/* An input keeps its axis names, so a symbol is replaced only by one with the same name. */
static bool can_replace_atom(const Atom *atom, Dim replacement)
{
    if (!atom->is_global || !dim_is_global(replacement) || !precedes_atom(replacement, atom) ||
        !dim_is_equal(atom->replacement, atom->as_dim))
        return false;
    if (atom->kind == ATOM_SYMBOL)
        return atom->name.size && str_is_equal(atom->name, dim_get_name(replacement));
    return atom->kind == ATOM_BROADCAST;
}

static void replace_atom(Atom *atom, Dim replacement)
{
    atom->replacement = replacement;
    dim_invalidate_cache(atom->as_dim.expr->table);
}

/* Records that each operand of the broadcast `operands` is 1 or equal to `result`. */
static void assume_broadcasts_into(Dim operands, Dim result)
{
    const Atom *nested = operands.offset == 0 ? dim_get_atom(operands) : NULL;
    if (nested && nested->kind == ATOM_BROADCAST) {
        assume_broadcasts_into(nested->a, result);
        assume_broadcasts_into(nested->b, result);
    }
    Dim broadcast = dim_broadcast(result, operands);
    Atom *atom = broadcast.offset == 0 ? dim_get_atom(broadcast) : NULL;
    if (atom && atom->kind == ATOM_BROADCAST && can_replace_atom(atom, result))
        replace_atom(atom, result);
}

/* Solves `difference` == 0 for one of its atoms. Returns whether it replaced one. */
static bool replace_newest_atom(Dim difference)
{
    for (int i = 0; difference.expr && i < difference.expr->count; i++) {
        const Term *term = &difference.expr->terms[i];
        if (term->degree != 1 || (term->coefficient != 1 && term->coefficient != -1))
            continue;
        Atom *atom = term->factors[0];
        Dim replacement = (term->coefficient > 0 ? dim_sub : dim_add)(atom->as_dim, difference);
        if (dim_is_unknown(replacement) || !can_replace_atom(atom, replacement))
            continue;
        /* The bounds of the atom would be lost with it. */
        dim_assume_less_equal(dim_from_int(dim_get_lower_bound(atom->as_dim)), replacement);
        dim_assume_less_equal(replacement, dim_from_int(dim_get_upper_bound(atom->as_dim)));
        if (atom->kind == ATOM_BROADCAST) {
            assume_broadcasts_into(atom->a, replacement);
            assume_broadcasts_into(atom->b, replacement);
        }
        replace_atom(atom, replacement);
        return true;
    }
    return false;
}

bool dim_assume_equal(Dim a, Dim b)
{
    if (dim_is_equal(a, b))
        return false;
    a = dim_simplify(a);
    b = dim_simplify(b);
    if (dim_is_equal(a, b) || dim_differs(a, b))
        return false;
    Dim difference = dim_sub(a, b);
    if (!difference.expr || dim_is_unknown(difference))
        return false;
    dim_divide_exactly(difference, dim_from_int(dim_get_common_divisor(difference.expr)),
                       &difference);
    if (replace_newest_atom(difference))
        return true;
    bool is_new = dim_assume_less_equal(a, b);
    return dim_assume_less_equal(b, a) || is_new;
}
