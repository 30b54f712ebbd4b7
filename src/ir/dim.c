/* Dimensions as interned polynomials: symbols, sums, products and exact quotients. */
#include "base/table.h"
#include "ir/dim_expr.h"

enum { CACHE_SIZE = 1024 };

typedef struct CacheEntry {
    Dim (*compute)(AtomKind kind, Dim a, Dim b);
    AtomKind kind;
    uint32_t generation;
    Dim a, b, result;
} CacheEntry;

struct DimTable {
    Arena *arena;
    Table exprs, atoms, symbols;
    Table last_symbols; /* Maps a name to its symbol with the highest ordinal. */
    uint32_t expr_ids, atom_ids;
    CacheEntry *cache;   /* Direct-mapped, and allocated at its first use. */
    uint32_t generation; /* Entries of earlier generations are invalid. */
};

const DimExpr dim_unknown_expr = {0};

/* A polynomial under construction, its terms in order. Its constant is a term of degree 0. */
typedef struct Sum {
    DimTable *table;
    bool has_overflowed;
    int count;
    Term terms[MAX_TERMS + 1];
} Sum;

DimTable *dim_table_new(Arena *arena)
{
    DimTable *table = NEW(arena, DimTable);
    table->arena = table->exprs.arena = table->atoms.arena = table->symbols.arena = arena;
    table->last_symbols.arena = arena;
    return table;
}

bool dim_table_has_symbols(const DimTable *table)
{
    return table->atom_ids > 0;
}

/* Compares in graded order, which multiplication preserves. Polynomial division relies on that. */
static int compare_factors(const Term *a, const Term *b)
{
    if (a->degree != b->degree)
        return b->degree - a->degree;
    for (int i = 0; i < a->degree; i++)
        if (a->factors[i] != b->factors[i])
            return a->factors[i]->id < b->factors[i]->id ? -1 : 1;
    return 0;
}

static void sum_init(Sum *sum, Dim a, Dim b)
{
    sum->table = (a.expr ? a.expr : b.expr)->table;
    sum->has_overflowed = dim_is_unknown(a) || dim_is_unknown(b);
    sum->count = 0;
}

static void sum_add_term(Sum *sum, const Term *term)
{
    int index = 0;
    while (index < sum->count && compare_factors(&sum->terms[index], term) < 0)
        index++;
    Term *slot = &sum->terms[index];
    size_t rest = (size_t)(sum->count - index);
    if (rest > 0 && compare_factors(slot, term) == 0) {
        sum->has_overflowed |=
            __builtin_add_overflow(slot->coefficient, term->coefficient, &slot->coefficient);
        if (slot->coefficient == 0) {
            memmove(slot, slot + 1, (rest - 1) * sizeof *slot);
            sum->count--;
        }
    } else if (sum->count == (int)COUNT_OF(sum->terms)) {
        sum->has_overflowed = true;
    } else {
        memmove(slot + 1, slot, rest * sizeof *slot);
        *slot = *term;
        sum->count++;
    }
}

static void sum_add_term_product(Sum *sum, const Term *a, const Term *b)
{
    if (a->coefficient == 0 || b->coefficient == 0)
        return;
    Term product = {.degree = a->degree + b->degree};
    if (product.degree > MAX_DEGREE ||
        __builtin_mul_overflow(a->coefficient, b->coefficient, &product.coefficient)) {
        sum->has_overflowed = true;
        return;
    }
    for (int i = 0, j = 0; i + j < product.degree;) {
        Atom **factor = &product.factors[i + j];
        bool from_a = j == b->degree || (i < a->degree && a->factors[i]->id <= b->factors[j]->id);
        *factor = from_a ? a->factors[i++] : b->factors[j++];
    }
    sum_add_term(sum, &product);
}

/* sum += dim * factor */
static void sum_add(Sum *sum, Dim dim, const Term *factor)
{
    for (int i = 0; dim.expr && i < dim.expr->count; i++)
        sum_add_term_product(sum, &dim.expr->terms[i], factor);
    sum_add_term_product(sum, &(Term){.coefficient = dim.offset}, factor);
}

static bool are_exprs_equal(const void *item, const void *key)
{
    const DimExpr *a = item, *b = key;
    if (a->count != b->count)
        return false;
    for (int i = 0; i < a->count; i++)
        if (a->terms[i].coefficient != b->terms[i].coefficient ||
            compare_factors(&a->terms[i], &b->terms[i]) != 0)
            return false;
    return true;
}

static Dim intern_terms(DimTable *table, const Term *terms, int count, int64_t offset)
{
    DimExpr key = {.table = table, .is_global = true, .count = count, .terms = terms};
    uint64_t hash = 0;
    for (const Term *term = terms; term < terms + count; term++) {
        hash = hash_mix(hash, (uint64_t)term->coefficient);
        for (int i = 0; i < term->degree; i++) {
            hash = hash_mix(hash, term->factors[i]->id);
            key.weight += term->factors[i]->weight;
            key.is_global &= term->factors[i]->is_global;
        }
    }
    if (count > MAX_TERMS || key.weight > MAX_WEIGHT)
        return DIM_UNKNOWN;
    DimExpr *expr = table_find(&table->exprs, hash, are_exprs_equal, &key);
    if (!expr) {
        key.id = table->expr_ids++;
        key.assumed = (Interval){INT64_MIN, INT64_MAX};
        key.terms = arena_copy(table->arena, terms, (size_t)count, sizeof *terms);
        expr = arena_copy(table->arena, &key, 1, sizeof key);
        table_add(&table->exprs, hash, expr);
    }
    return (Dim){expr, offset};
}

static Dim sum_finish(const Sum *sum)
{
    if (sum->has_overflowed)
        return DIM_UNKNOWN;
    int count = sum->count;
    int64_t offset = 0;
    if (count > 0 && sum->terms[count - 1].degree == 0)
        offset = sum->terms[--count].coefficient;
    return count ? intern_terms(sum->table, sum->terms, count, offset) : dim_from_int(offset);
}

static Atom *atom_new(DimTable *table, const Atom *description)
{
    Atom *atom = arena_copy(table->arena, description, 1, sizeof *atom);
    atom->id = table->atom_ids++;
    atom->as_dim =
        intern_terms(table, &(Term){.coefficient = 1, .degree = 1, .factors = {atom}}, 1, 0);
    atom->replacement = atom->as_dim;
    return atom;
}

static Atom *symbol_new(DimTable *table, Str name, bool global)
{
    Atom *symbol = atom_new(table, &(Atom){.name = name, .weight = 1, .is_global = global});
    ((DimExpr *)symbol->as_dim.expr)->assumed = (Interval){0, MAX_DYNAMIC_DIM};
    return symbol;
}

static bool are_symbols_equal(const void *item, const void *key)
{
    const Atom *a = item, *b = key;
    return a->ordinal == b->ordinal && str_is_equal(a->name, b->name);
}

Dim dim_intern_symbol(DimTable *table, Str name, int64_t ordinal)
{
    if (name.size == 0)
        return symbol_new(table, name, true)->as_dim;
    uint64_t hash = hash_bytes((uint64_t)ordinal, name.data, name.size);
    Atom *symbol = table_find(&table->symbols, hash, are_symbols_equal,
                              &(Atom){.name = name, .ordinal = ordinal});
    if (symbol)
        return symbol->as_dim;
    symbol = symbol_new(table, str_copy(table->arena, name), true);
    symbol->ordinal = ordinal;
    table_add(&table->symbols, hash, symbol);
    void **last = map_get_slot(&table->last_symbols, symbol->name);
    if (!*last || ((const Atom *)*last)->ordinal < ordinal)
        *last = symbol;
    return symbol->as_dim;
}

Dim dim_new_input_symbol(DimTable *table, Str name)
{
    const Atom *last = name.size ? map_get(&table->last_symbols, name) : NULL;
    return dim_intern_symbol(table, name, last ? last->ordinal + 1 : 1);
}

int64_t dim_get_ordinal(Dim dim)
{
    return dim_is_symbol(dim) ? dim_get_atom(dim)->ordinal : 0;
}

Dim dim_new_local_symbol(DimTable *table)
{
    return symbol_new(table, (Str){0}, false)->as_dim;
}

static bool are_atoms_equal(const void *item, const void *key)
{
    const Atom *a = item, *b = key;
    return a->kind == b->kind && dim_is_equal(a->a, b->a) && dim_is_equal(a->b, b->b);
}

static uint64_t hash_operation(AtomKind kind, Dim a, Dim b)
{
    uint64_t hash = kind;
    for (int i = 0; i < 2; i++) {
        Dim operand = i ? b : a;
        hash = hash_mix(hash, operand.expr ? operand.expr->id + 1 : 0);
        hash = hash_mix(hash, (uint64_t)operand.offset);
    }
    return hash;
}

Dim dim_call_cached(Dim (*compute)(AtomKind kind, Dim a, Dim b), AtomKind kind, Dim a, Dim b)
{
    DimTable *table = (a.expr ? a.expr : b.expr)->table;
    if (!table->cache)
        table->cache = NEW_ARRAY(table->arena, CacheEntry, CACHE_SIZE);
    CacheEntry *entry = &table->cache[hash_operation(kind, a, b) % CACHE_SIZE];
    if (entry->compute != compute || entry->kind != kind ||
        entry->generation != table->generation || !dim_is_equal(entry->a, a) ||
        !dim_is_equal(entry->b, b)) {
        Dim result = compute(kind, a, b);
        *entry = (CacheEntry){compute, kind, table->generation, a, b, result};
    }
    return entry->result;
}

void dim_invalidate_cache(DimTable *table)
{
    table->generation++;
}

Dim dim_from_atom(AtomKind kind, Dim a, Dim b)
{
    if (dim_is_unknown(a) || dim_is_unknown(b))
        return DIM_UNKNOWN;
    Atom key = {.kind = kind, .a = a, .b = b, .weight = 1};
    key.is_global = dim_is_global(a) && dim_is_global(b);
    key.weight += (a.expr ? a.expr->weight : 0) + (b.expr ? b.expr->weight : 0);
    uint64_t hash = hash_operation(kind, a, b);
    DimTable *table = (a.expr ? a.expr : b.expr)->table;
    Atom *atom = table_find(&table->atoms, hash, are_atoms_equal, &key);
    if (!atom) {
        atom = atom_new(table, &key);
        table_add(&table->atoms, hash, atom);
    }
    return dim_is_equal(atom->replacement, atom->as_dim) ? atom->as_dim
                                                         : dim_simplify(atom->as_dim);
}

Atom *dim_get_atom(Dim dim)
{
    if (!dim.expr || dim.expr->count != 1)
        return NULL;
    const Term *term = dim.expr->terms;
    return term->coefficient == 1 && term->degree == 1 ? term->factors[0] : NULL;
}

Dim dim_get_term(const DimExpr *expr, int index)
{
    return intern_terms(expr->table, &expr->terms[index], 1, 0);
}

bool dim_is_global(Dim dim)
{
    return !dim.expr || dim.expr->is_global;
}

bool dim_is_symbol(Dim dim)
{
    const Atom *atom = dim_get_atom(dim);
    return atom && atom->kind == ATOM_SYMBOL && dim.offset == 0;
}

static bool is_older_than(Dim dim, uint32_t id)
{
    for (int i = 0; dim.expr && i < dim.expr->count; i++) {
        const Term *term = &dim.expr->terms[i];
        for (int k = 0; k < term->degree; k++) {
            const Atom *atom = term->factors[k];
            if (atom->id >= id && (atom->kind == ATOM_SYMBOL || !is_older_than(atom->a, id) ||
                                   !is_older_than(atom->b, id)))
                return false;
        }
    }
    return true;
}

bool dim_refines(Dim dim, Dim symbol)
{
    return dim_is_symbol(symbol) && !dim_is_global(symbol) && !dim_is_unknown(dim) &&
           is_older_than(dim, dim_get_atom(symbol)->id);
}

Str dim_get_name(Dim dim)
{
    return dim_is_symbol(dim) ? dim_get_atom(dim)->name : (Str){0};
}

/* a + sign * b */
static Dim add_signed(Dim a, Dim b, int sign)
{
    if (dim_is_const(b)) {
        bool overflowed = sign > 0 ? __builtin_add_overflow(a.offset, b.offset, &a.offset)
                                   : __builtin_sub_overflow(a.offset, b.offset, &a.offset);
        return overflowed || dim_is_unknown(a) ? DIM_UNKNOWN : a;
    }
    Sum sum;
    sum_init(&sum, a, b);
    sum_add(&sum, a, &(Term){.coefficient = 1});
    sum_add(&sum, b, &(Term){.coefficient = sign});
    return sum_finish(&sum);
}

Dim dim_add(Dim a, Dim b)
{
    return dim_is_const(a) ? add_signed(b, a, 1) : add_signed(a, b, 1);
}

Dim dim_sub(Dim a, Dim b)
{
    return add_signed(a, b, -1);
}

Dim dim_mul(Dim a, Dim b)
{
    if (dim_is(a, 0) || dim_is(b, 1))
        return a;
    if (dim_is(b, 0) || dim_is(a, 1))
        return b;
    if (dim_is_const(a) && dim_is_const(b))
        return __builtin_mul_overflow(a.offset, b.offset, &a.offset) ? DIM_UNKNOWN : a;
    Sum sum;
    sum_init(&sum, a, b);
    for (int i = 0; b.expr && i < b.expr->count; i++)
        sum_add(&sum, a, &b.expr->terms[i]);
    sum_add(&sum, a, &(Term){.coefficient = b.offset});
    return sum_finish(&sum);
}

static bool divide_term(const Term *a, const Term *b, Term *quotient)
{
    if (a->coefficient == INT64_MIN || a->coefficient % b->coefficient != 0)
        return false;
    *quotient = (Term){.coefficient = a->coefficient / b->coefficient};
    int matched = 0;
    for (int i = 0; i < a->degree; i++) {
        if (matched < b->degree && a->factors[i] == b->factors[matched])
            matched++;
        else
            quotient->factors[quotient->degree++] = a->factors[i];
    }
    return matched == b->degree;
}

bool dim_divide_exactly(Dim a, Dim b, Dim *quotient)
{
    if (dim_is(b, 0) || dim_is_unknown(a) || dim_is_unknown(b))
        return false;
    Term step, leading = b.expr ? b.expr->terms[0] : (Term){.coefficient = b.offset};
    if (dim_is_const(a)) {
        if (a.offset != 0 && !divide_term(&(Term){.coefficient = a.offset}, &leading, &step))
            return false;
        *quotient = dim_from_int(a.offset ? step.coefficient : 0);
        return true;
    }
    Sum remainder, result;
    sum_init(&remainder, a, b);
    sum_init(&result, a, b);
    sum_add(&remainder, a, &(Term){.coefficient = 1});
    while (remainder.count > 0) {
        if (!divide_term(&remainder.terms[0], &leading, &step))
            return false;
        sum_add_term(&result, &step);
        step.coefficient = -step.coefficient;
        sum_add(&remainder, b, &step);
        if (remainder.has_overflowed || result.has_overflowed)
            return false;
    }
    Dim found = sum_finish(&result);
    if (dim_is_unknown(found))
        return false;
    *quotient = found;
    return true;
}
