/* Dimensions as text. */
#include <inttypes.h>

#include "base/escape.h"
#include "ir/dim_expr.h"

static bool is_identifier(Str name)
{
    for (size_t i = 0; i < name.size; i++) {
        char c = name.data[i];
        bool letter = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
        if (!letter && !(i > 0 && c >= '0' && c <= '9'))
            return false;
    }
    return true;
}

static void print_atom(Buffer *out, const Atom *atom)
{
    static const char *const functions[] = {[ATOM_FLOOR_DIV] = "floordiv",
                                            [ATOM_MIN] = "min",
                                            [ATOM_MAX] = "max",
                                            [ATOM_BROADCAST] = "broadcast"};
    if (atom->kind != ATOM_SYMBOL) {
        buffer_printf(out, "%s(", functions[atom->kind]);
        dim_print(out, atom->a);
        buffer_append(out, STR(","));
        dim_print(out, atom->b);
        buffer_append(out, STR(")"));
    } else if (is_identifier(atom->name)) {
        buffer_append(out, atom->name.size ? atom->name : STR("?"));
    } else {
        append_quoted(out, atom->name);
    }
}

static void print_term(Buffer *out, const Term *term, bool first)
{
    if (!first && term->coefficient > 0)
        buffer_append(out, STR("+"));
    if (term->coefficient == -1)
        buffer_append(out, STR("-"));
    else if (term->coefficient != 1)
        buffer_printf(out, "%" PRId64 "*", term->coefficient);
    for (int i = 0; i < term->degree; i++) {
        if (i > 0)
            buffer_append(out, STR("*"));
        print_atom(out, term->factors[i]);
    }
}

void dim_print(Buffer *out, Dim dim)
{
    if (dim_is_const(dim)) {
        buffer_printf(out, "%" PRId64, dim.offset);
    } else if (dim_is_unknown(dim)) {
        buffer_append(out, STR("?"));
    } else {
        for (int i = 0; i < dim.expr->count; i++)
            print_term(out, &dim.expr->terms[i], i == 0);
        if (dim.offset != 0)
            buffer_printf(out, "%+" PRId64, dim.offset);
    }
}
