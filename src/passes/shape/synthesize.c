/* Synthesis of a list of dimensions with few operators.
 *
 * The list is divided into runs. Each run is a constant, a selection from one source, or one
 * vectorized operation on two simpler lists. Every result becomes a new source. */
#include "ir/dim_expr.h"
#include "passes/shape/dim_pool.h"

/* Only this many of the newest dimensions are tried in derive_from_known(). */
enum { MAX_REUSE_CANDIDATES = 32 };

/* dim = op(left, right). OP_SELECT represents a broadcast of two dimensions. */
typedef struct DimOperation {
    OpId op;
    Dim left, right;
} DimOperation;

static DimOperation make_division(Dim dividend, Dim divisor)
{
    bool truncates = dim_get_lower_bound(dividend) >= 0 && dim_get_lower_bound(divisor) >= 0;
    return (DimOperation){truncates ? OP_DIV : OP_FLOOR_DIV, dividend, divisor};
}

/* Returns `dim` as one operation on `known` and another available dimension, or OP_NONE. */
static DimOperation derive_from_known(const DimPool *pool, Dim dim, Dim known)
{
    Dim other = dim_sub(dim, known);
    if (dim_pool_has(pool, other))
        return (DimOperation){OP_ADD, known, other};
    other = dim_sub(known, dim);
    if (dim_pool_has(pool, other))
        return (DimOperation){OP_SUB, known, other};
    /* An intermediate sum or product may have overflowed although the final dimension fits. */
    bool is_divisible = pool->elem != ELEM_I32 || dim_pool_fits_int32(pool, known);
    if (is_divisible && other.expr && other.expr->count > 0) {
        Dim modulus = dim_from_int(dim_get_common_divisor(other.expr));
        if (dim_is_equal(dim_mod(known, modulus), dim))
            return (DimOperation){OP_MOD, known, modulus};
    }
    if (dim_divide_exactly(dim, known, &other) && dim_pool_has(pool, other))
        return (DimOperation){OP_MUL, known, other};
    if (is_divisible && dim_divide_exactly(known, dim, &other) && dim_is_const(other))
        return (DimOperation){OP_DIV, known, other};
    return (DimOperation){OP_NONE};
}

static DimOperation decompose_atom(const DimPool *pool, const Atom *atom)
{
    switch (atom->kind) {
    case ATOM_FLOOR_DIV:
        return make_division(atom->a, atom->b);
    case ATOM_MIN:
        return (DimOperation){OP_MIN, atom->a, atom->b};
    case ATOM_MAX:
        return (DimOperation){OP_MAX, atom->a, atom->b};
    case ATOM_BROADCAST: {
        bool is_nonzero = dim_get_lower_bound(atom->a) > 0 && dim_get_lower_bound(atom->b) > 0;
        return (DimOperation){is_nonzero ? OP_MAX : OP_SELECT, atom->a, atom->b};
    }
    default:
        fail(pool->b->cx, NF_UNSUPPORTED,
             "cannot compute dimension %s: it is not in the shape of any available tensor",
             shape_format(get_scratch(pool->b), &(Shape){1, {atom->as_dim}}));
    }
}

/* Returns the outermost operation of the expression `dim`. Both operands are simpler than `dim`. */
static DimOperation decompose_expression(const DimPool *pool, Dim dim)
{
    const DimExpr *expr = dim.expr;
    Dim zero = dim_from_int(0), rest = zero, subtracted = zero;
    for (int i = 0; i < expr->count; i++)
        if (expr->terms[i].coefficient < 0)
            subtracted = dim_sub(subtracted, dim_get_term(expr, i));
    if (subtracted.expr && !dim_is_unknown(subtracted))
        return (DimOperation){OP_SUB, dim_add(dim, subtracted), subtracted};
    if (dim.offset != 0)
        return (DimOperation){OP_ADD, (Dim){expr, 0}, dim_from_int(dim.offset)};

    Dim factor = dim_from_int(dim_get_common_divisor(expr));
    if (!dim_is(factor, 1) && dim_divide_exactly(dim, factor, &rest))
        return (DimOperation){OP_MUL, rest, factor};
    if (dim_get_atom(dim))
        return decompose_atom(pool, dim_get_atom(dim));
    for (int i = 0; i < expr->terms[0].degree; i++)
        if (dim_divide_exactly(dim, expr->terms[0].factors[i]->as_dim, &rest))
            return (DimOperation){OP_MUL, expr->terms[0].factors[i]->as_dim, rest};
    if (expr->count == 1)
        fail(pool->b->cx, NF_UNSUPPORTED, "cannot compute dimension %s: its expression overflows",
             shape_format(get_scratch(pool->b), &(Shape){1, {dim}}));
    return (DimOperation){OP_ADD, dim_get_term(expr, 0), dim_sub(dim, dim_get_term(expr, 0))};
}

static DimOperation select_operation(const DimPool *pool, Dim dim)
{
    DimOperation operation =
        dim_is_symbol(dim) ? (DimOperation){OP_NONE} : decompose_expression(pool, dim);
    if (operation.op && dim_pool_has(pool, operation.left) && dim_pool_has(pool, operation.right))
        return operation;
    size_t count = pool->entries.count;
    for (size_t i = count; i > count - MIN(count, MAX_REUSE_CANDIDATES); i--) {
        Dim known = pool->entries.items[i - 1];
        DimOperation found = dim_pool_has(pool, known) ? derive_from_known(pool, dim, known)
                                                       : (DimOperation){OP_NONE};
        if (found.op)
            return found;
    }
    return operation.op ? operation : decompose_expression(pool, dim);
}

/* Runs */

typedef struct Run {
    DimList dims;
    const DimSource *source; /* Contains all of `dims`, or is NULL. */
    bool is_exact_match;     /* The source is exactly `dims`. */
    OpId op;                 /* Without a source: the operation, or OP_NONE for constants. */
    Dim left[MAX_SYMBOLIC_ELEMENTS], right[MAX_SYMBOLIC_ELEMENTS];
} Run;

static DimList take_prefix(DimList dims, int count)
{
    return (DimList){dims.at, count, dims.scalar};
}

static DimList drop_prefix(DimList dims, int count)
{
    return (DimList){dims.at + count, dims.count - count, dims.scalar};
}

static int count_constants(DimList dims)
{
    int count = 0;
    while (count < dims.count && dim_is_const(dims.at[count]))
        count++;
    return count;
}

/* Prefers an exactly matching source, unless a selection covers more dynamic dimensions. */
static bool find_run(const DimPool *pool, DimList dims, bool is_first, Run *run)
{
    int length;
    run->source = dim_pool_find_prefix(pool, dims, &length);
    run->is_exact_match = false;
    if (!run->source)
        return false;
    int needed = length;
    while (dim_is_const(dims.at[needed - 1]))
        needed--;
    bool covers_all = length == dims.count;
    for (int count = length; count >= needed; count--) {
        const DimSource *exact = dim_pool_find(pool, take_prefix(dims, count));
        if (exact && (!exact->is_shape || count == dims.count || run->source->is_shape)) {
            *run = (Run){take_prefix(dims, count), exact, true};
            return true;
        }
    }
    run->dims = take_prefix(dims, covers_all ? length : needed);
    /* Leading constants add no node to a concat. */
    return (covers_all && is_first) || !dim_is_const(dims.at[0]);
}

static void find_longest_run(const DimPool *pool, DimList dims, bool is_first, Run *run)
{
    if (find_run(pool, dims, is_first, run))
        return;
    run->source = NULL;
    run->op = OP_NONE;
    int count = count_constants(dims);
    for (bool computed = count == 0; computed && count < dims.count; count++) {
        if (dim_pool_has(pool, dims.at[count]))
            break;
        DimOperation operation = select_operation(pool, dims.at[count]);
        if (count > 0 && operation.op != run->op)
            break;
        run->op = operation.op;
        run->left[count] = operation.left;
        run->right[count] = operation.right;
    }
    run->dims = take_prefix(dims, count);
}

static DimList get_operand_dims(const Run *run, const Dim *entries)
{
    return (DimList){entries, run->dims.count, run->dims.scalar};
}

static bool is_one_run(const DimPool *pool, DimList dims)
{
    Run run;
    find_longest_run(pool, dims, true, &run);
    return run.dims.count == dims.count;
}

/* Vectorizing two dimensions saves less than the concats of both operands cost. */
static void find_next_run(const DimPool *pool, DimList dims, bool is_first, Run *run)
{
    find_longest_run(pool, dims, is_first, run);
    if (!run->source && run->op && run->dims.count == 2 &&
        !is_one_run(pool, get_operand_dims(run, run->left)) &&
        !is_one_run(pool, get_operand_dims(run, run->right)))
        run->dims.count = 1;
}

int estimate_synthesis_cost(const DimPool *pool, DimList dims)
{
    int cost = 0, runs = 0;
    for (Run run; dims.count > 0; dims = drop_prefix(dims, run.dims.count), runs++) {
        find_next_run(pool, dims, runs == 0, &run);
        if (run.source)
            cost += 1 + (run.source->is_shape ? 2 : 0) + (run.is_exact_match ? 0 : 2);
        else if (run.op)
            cost += 2 + estimate_synthesis_cost(pool, get_operand_dims(&run, run.left)) +
                    estimate_synthesis_cost(pool, get_operand_dims(&run, run.right));
    }
    return cost + (runs > 1 ? 2 : 0);
}

/* Returns the distinct entries of `dims`, constants first. They form fewer runs, and a gather
 * restores the original list. */
static DimList get_distinct_dims(DimList dims, Dim *distinct)
{
    DimSource found = {{distinct}};
    for (int dynamic = 0; dynamic < 2; dynamic++)
        for (int i = 0; i < dims.count; i++)
            if (dim_is_const(dims.at[i]) != dynamic && find_source_index(&found, dims.at[i]) < 0)
                distinct[found.dims.count++] = dims.at[i];
    return found.dims;
}

static bool is_gather_cheaper(const DimPool *pool, DimList dims, DimList distinct)
{
    enum { GATHER_COST = 8 };
    return distinct.count < dims.count && estimate_synthesis_cost(pool, distinct) + GATHER_COST <
                                              estimate_synthesis_cost(pool, dims);
}

/* Building */

static Shape get_list_shape(DimList dims)
{
    return dims.scalar ? (Shape){0} : (Shape){1, {dim_from_int(dims.count)}};
}

static Value *select_dims(DimPool *pool, const DimSource *source, DimList dims)
{
    Builder *b = pool->b;
    Value *all = dim_pool_read(pool, source);
    if (source->dims.scalar)
        all = build_unsqueeze(b, all, AXIS(0));
    int64_t indices[MAX_SYMBOLIC_ELEMENTS];
    bool adjacent = !dims.scalar;
    for (int i = 0; i < dims.count; i++) {
        indices[i] = find_source_index(source, dims.at[i]);
        adjacent &= indices[i] == indices[0] + i;
    }
    if (adjacent)
        return build_slice(b, all, 0, indices[0], indices[0] + dims.count);
    Shape shape = get_list_shape(dims);
    return BUILD(b, OP_GATHER, all, build_constant(b, pool->elem, &shape, indices, ELEM_I64));
}

static Value *build_operation(Builder *b, OpId op, Value *left, Value *right)
{
    if (op == OP_SELECT) {
        Value *is_one = BUILD(b, OP_EQUAL, left, build_int(b, left->elem, 1));
        return BUILD(b, OP_SELECT, is_one, right, left);
    }
    if ((op != OP_MIN && op != OP_MAX) || target_supports_op(b, op, NULL, OPERANDS(left, right)))
        return BUILD(b, op, left, right);
    Value *takes_left = BUILD(b, op == OP_MIN ? OP_LESS : OP_GREATER, left, right);
    return BUILD(b, OP_SELECT, takes_left, left, right);
}

/* Registers `value` as holding `dims`, because inference may not derive the same expressions. */
static Value *register_result(DimPool *pool, Value *value, DimList dims)
{
    if (value->producer && value->producer->graph == pool->b->graph) {
        value->symbolic_data =
            arena_copy(pool->b->model->arena, dims.at, (size_t)dims.count, sizeof(Dim));
        dim_pool_add(pool, value);
    }
    return value;
}

static Value *build_run(DimPool *pool, const Run *run)
{
    if (run->source && run->is_exact_match)
        return dim_pool_read(pool, run->source);
    if (run->source)
        return register_result(pool, select_dims(pool, run->source, run->dims), run->dims);
    if (!run->op) {
        Shape shape = get_list_shape(run->dims);
        Dim fitted[MAX_SYMBOLIC_ELEMENTS];
        /* Only a slice bound that denotes the end of an axis can exceed the type's range. */
        for (int i = 0; i < run->dims.count; i++)
            fitted[i] = dim_from_int(MIN(MAX(run->dims.at[i].offset, elem_get_min(pool->elem)),
                                         elem_get_max(pool->elem)));
        return value_from_dims(pool->b->model, pool->elem, &shape, fitted);
    }
    Value *left = synthesize_dims(pool, get_operand_dims(run, run->left));
    Value *right = synthesize_dims(pool, get_operand_dims(run, run->right));
    return register_result(pool, build_operation(pool->b, run->op, left, right), run->dims);
}

Value *synthesize_dims(DimPool *pool, DimList dims)
{
    Dim buffer[MAX_SYMBOLIC_ELEMENTS];
    DimList distinct = get_distinct_dims(dims, buffer);
    if (is_gather_cheaper(pool, dims, distinct)) {
        DimSource all = {distinct, synthesize_dims(pool, distinct), pool->b->graph};
        return register_result(pool, select_dims(pool, &all, dims), dims);
    }
    Value *parts[MAX_SYMBOLIC_ELEMENTS];
    int count = 0;
    DimList rest = dims;
    do {
        Run run;
        find_next_run(pool, rest, count == 0, &run);
        parts[count++] = build_run(pool, &run);
        rest = drop_prefix(rest, run.dims.count);
    } while (rest.count > 0);
    return count == 1 ? parts[0]
                      : register_result(pool, build_concat(pool->b, parts, count, 0), dims);
}
