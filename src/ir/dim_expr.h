/* The representation of a dimension, for code that decomposes one: a polynomial whose variables are
 * atoms. An atom is a symbol or a non-polynomial operation. */
#ifndef NETFOLD_IR_DIM_EXPR_H
#define NETFOLD_IR_DIM_EXPR_H

#include "ir/dim.h"

/* Larger expressions become DIM_UNKNOWN. The weight counts the atoms of the expanded tree, and so
 * bounds every recursion over it. */
enum { MAX_TERMS = 16, MAX_DEGREE = 6, MAX_WEIGHT = 64 };

typedef enum { ATOM_SYMBOL, ATOM_FLOOR_DIV, ATOM_MIN, ATOM_MAX, ATOM_BROADCAST } AtomKind;

/* INT64_MIN and INT64_MAX stand for no bound. */
typedef struct Interval {
    int64_t low, high;
} Interval;

typedef struct Atom {
    AtomKind kind;
    uint32_t id; /* Operands are older than the atom, and have lower ids. */
    Dim a, b;    /* The operands, unless it is a symbol. */
    Str name;
    int64_t ordinal; /* Among the symbols with this name. */
    int weight;
    bool is_global;
    Dim as_dim;      /* The atom as a dimension. */
    Dim replacement; /* An older dimension that is known to be equal, or `as_dim`. */
} Atom;

typedef struct Term {
    int64_t coefficient;
    int degree;
    Atom *factors[MAX_DEGREE]; /* Oldest first; a power repeats its atom. */
} Term;

struct DimExpr {
    DimTable *table;
    uint32_t id;
    int weight;
    bool is_global;
    Interval assumed; /* Assumed in addition to the bounds that follow from the terms. */
    int count;
    const Term *terms; /* Highest degree first. None is constant or zero. */
};

/* Returns the atom if `dim` is `atom + offset`, else NULL. */
Atom *dim_get_atom(Dim dim);

/* Returns term `index` of `expr` as a dimension. */
Dim dim_get_term(const DimExpr *expr, int index);

/* Returns the greatest common divisor of the coefficients, or 1 if it overflows. */
int64_t dim_get_common_divisor(const DimExpr *expr);

/* Returns the atom with these operands, or its replacement. At least one operand must be
 * symbolic. */
Dim dim_from_atom(AtomKind kind, Dim a, Dim b);

/* Returns compute(kind, a, b), from a cache if no fact has been added since the same call. `a` or
 * `b` must be a known expression. Proofs about nested operations repeat the same questions many
 * times. */
Dim dim_call_cached(Dim (*compute)(AtomKind kind, Dim a, Dim b), AtomKind kind, Dim a, Dim b);

/* Empties that cache. Call it after changing `assumed` or `replacement`. */
void dim_invalidate_cache(DimTable *table);

/* Returns floor(a / b). `b` must not be 0, or -1 if `a` is INT64_MIN. */
static inline int64_t floor_divide(int64_t a, int64_t b)
{
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

#endif
