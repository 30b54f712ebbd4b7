/* Dimensions as integer expressions over symbols.
 *
 * Expressions are normalized and interned, so equal pointers mean provably equal values. Every
 * predicate returns true only if it can prove its claim: false means unknown. */
#ifndef NETFOLD_IR_DIM_H
#define NETFOLD_IR_DIM_H

#include "base/str.h"

typedef struct DimExpr DimExpr;
typedef struct DimTable DimTable;

/* expr + offset. Without an expression it is the constant `offset`. */
typedef struct Dim {
    const DimExpr *expr;
    int64_t offset;
} Dim;

DimTable *dim_table_new(Arena *arena);

/* Returns whether the model has had any dynamic dimension. */
bool dim_table_has_symbols(const DimTable *table);

/* The assumed maximum of a dynamic dimension. Files use this number for "to the end", and cast
 * dimensions to 32 bits. */
enum { MAX_DYNAMIC_DIM = INT32_MAX };

/* Kernels add padding in 32 bits, so a supported dimension is this far below that maximum. */
enum { DIM_HEADROOM = 1 << 20 };

/* Returns a new symbol for a dimension of a model input. Every symbol is at least 0. `name` is only
 * a label, and may be empty. */
Dim dim_new_input_symbol(DimTable *table, Str name);

/* Symbols with the same name are numbered from 1, so that the text form can tell them apart.
 * Returns the symbol with `name` and `ordinal`, creating it on first use. */
Dim dim_intern_symbol(DimTable *table, Str name, int64_t ordinal);

/* Returns the ordinal of a lone named symbol, or 0 for any other dimension. */
int64_t dim_get_ordinal(Dim dim);

/* Returns a new symbol for a dimension that is known only at run time. */
Dim dim_new_local_symbol(DimTable *table);

/* An unknown dimension. Arithmetic returns it on overflow and propagates it. It equals nothing. */
extern const DimExpr dim_unknown_expr;
#define DIM_UNKNOWN ((Dim){&dim_unknown_expr, 0})

static inline Dim dim_from_int(int64_t number)
{
    return (Dim){NULL, number};
}

static inline bool dim_is_const(Dim dim)
{
    return !dim.expr;
}

/* Returns whether `dim` is the constant `number`. */
static inline bool dim_is(Dim dim, int64_t number)
{
    return !dim.expr && dim.offset == number;
}

static inline bool dim_is_unknown(Dim dim)
{
    return dim.expr == &dim_unknown_expr;
}

static inline bool dim_is_equal(Dim a, Dim b)
{
    return a.expr == b.expr && a.offset == b.offset && !dim_is_unknown(a);
}

/* Returns whether `dim` consists only of constants and input symbols. */
bool dim_is_global(Dim dim);

/* Returns whether `dim` is a single symbol. */
bool dim_is_symbol(Dim dim);

/* Returns whether `symbol` is a single local symbol and `dim` consists of older symbols. If the two
 * are equal, `dim` is the better representative, because it relates the dimension to others. */
bool dim_refines(Dim dim, Dim symbol);

/* Returns the name of `dim` if it is a single named symbol, else an empty string. */
Str dim_get_name(Dim dim);

/* Arithmetic. The results are normalized, and DIM_UNKNOWN if they overflow or are too large. */
Dim dim_add(Dim a, Dim b);
Dim dim_sub(Dim a, Dim b);
Dim dim_mul(Dim a, Dim b);

/* A symbolic divisor is assumed non-zero; the constant 0 gives DIM_UNKNOWN. dim_mod() has the
 * divisor's sign, and is represented as a - b*floordiv(a,b) so that it cancels against
 * divisions. */
Dim dim_floor_div(Dim a, Dim b);
Dim dim_ceil_div(Dim a, Dim b);
Dim dim_mod(Dim a, Dim b);
Dim dim_min(Dim a, Dim b);
Dim dim_max(Dim a, Dim b);

/* Returns the result of broadcasting `a` and `b`. Unequal constants other than 1 give
 * DIM_UNKNOWN. */
Dim dim_broadcast(Dim a, Dim b);

/* Returns whether `dim` is a broadcast of `operand` with other sizes. It is then 0, or at least
 * `operand`. */
bool dim_is_broadcast_of(Dim dim, Dim operand);

/* Stores the polynomial q with q * b = a in `quotient`. Returns false if there is none. */
bool dim_divide_exactly(Dim a, Dim b, Dim *quotient);

/* Return the bounds of `dim`, or INT64_MIN and INT64_MAX if it is unbounded. */
int64_t dim_get_lower_bound(Dim dim);
int64_t dim_get_upper_bound(Dim dim);

/* Return whether a <= b, and whether a != b, for all values of the symbols. */
bool dim_is_less_equal(Dim a, Dim b);
bool dim_differs(Dim a, Dim b);

/* Assumes a <= b throughout the model from now on. Returns whether the constraint is new. Existing
 * expressions stay valid, and dim_simplify() applies the constraint to them. */
bool dim_assume_less_equal(Dim a, Dim b);
Dim dim_simplify(Dim dim);

/* Records a == b in the same way. Beyond the bounds, dim_simplify() then merges input symbols that
 * share a name, and drops a broadcast that has no effect. */
bool dim_assume_equal(Dim a, Dim b);

/* Returns whether `a` is provably 0 whenever `b` is. */
bool dim_is_zero_with(Dim a, Dim b);

/* Returns whether the bounds of `dim` prove that an int32 holds it. */
bool dim_fits_int32(Dim dim);

/* Replaces each symbol by the result of `get_value`, and simplifies. If every result is a constant,
 * this evaluates the expression without allocating. */
Dim dim_substitute(Dim dim, Dim (*get_value)(Dim symbol, void *data), void *data);

/* Returns a typical value of `dim`, for cost models. */
int64_t dim_estimate(Dim dim);

/* Prints `dim` as in the text form: `2*n+1`, `floordiv(h+1,2)`, `min(a,b)`, `max(a,b)`,
 * `broadcast(a,b)`. A name that is not an identifier is quoted. An unnamed symbol and DIM_UNKNOWN
 * are `?`. */
void dim_print(Buffer *out, Dim dim);

#endif
