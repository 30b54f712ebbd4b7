/* Constructs constants. A view is pushed through casts and arithmetic and composed with inner
 * views. So an expression is element-wise work on views of data, and steps that cancel are never
 * computed. */
#include "ir/constant_expr.h"

enum { MAX_EXPR_STEPS = 48 };

static Constant *new_data_constant(Arena *arena, ElemType elem, int64_t count,
                                   const Mapping *mapping, const void *data)
{
    static const max_align_t empty;
    Constant *constant = NEW(arena, Constant);
    constant->kind = CONSTANT_DATA;
    constant->elem = elem;
    constant->count = count;
    constant->arena = arena;
    constant->data = count > 0 && data ? data : (const void *)&empty;
    constant->mapping = mapping;
    return constant;
}

Constant *constant_borrow(Arena *arena, ElemType elem, int64_t count, const void *data)
{
    return new_data_constant(arena, elem, count, NULL, data);
}

Constant *constant_from_mapping(Arena *arena, ElemType elem, int64_t count, const Mapping *mapping,
                                const void *data)
{
    Str bytes = {data, elem_count_bytes(elem, count)};
    mapping = count > 0 ? select_backing_store(arena, mapping, &bytes) : NULL;
    return new_data_constant(arena, elem, count, mapping, bytes.data);
}

Constant *constant_from_decoder(Arena *arena, ElemType elem, int64_t count, const Decoder *decoder)
{
    Constant *constant = NEW(arena, Constant);
    *constant = (Constant){CONSTANT_DECODED, elem, count, arena, .decoder = decoder};
    return constant;
}

/* Returns `constant` as an operand for another step. An expression with too many steps is evaluated
 * first. */
static Constant *limit_depth(Arena *arena, Constant *constant)
{
    if (constant->kind == CONSTANT_DATA ||
        (!constant->data && constant->step_count < MAX_EXPR_STEPS))
        return constant;
    return constant_borrow(arena, constant->elem, constant->count, constant_load(constant));
}

static Constant *new_expr(Arena *arena, ConstantExprKind kind, ElemType elem, int64_t count,
                          Constant *const *parts, int part_count)
{
    Constant *expr = NEW(arena, Constant);
    *expr = (Constant){kind, elem, count, arena, .part_count = part_count};
    expr->parts = NEW_ARRAY(arena, Constant *, part_count);
    for (int i = 0; i < part_count; i++) {
        Constant *part = expr->parts[i] = limit_depth(arena, parts[i]);
        expr->step_count = kind == CONSTANT_CONCAT ? MAX(expr->step_count, part->step_count)
                                                   : expr->step_count + part->step_count;
        expr->scratch = MAX(expr->scratch, part->scratch);
    }
    expr->step_count++;
    if (kind == CONSTANT_CAST || kind == CONSTANT_ARITHMETIC)
        expr->scratch += (int)get_unpacked_bytes(parts[0], 1);
    return expr;
}

/* Applies `view` to each operand of an element-wise expression. */
static Constant *push_view_into_operands(Arena *arena, const Constant *source, const View *view)
{
    Constant *first = constant_apply_view(arena, source->parts[0], view);
    if (source->kind == CONSTANT_CAST)
        return constant_cast(arena, first, source->elem);
    Constant *second = constant_apply_view(arena, source->parts[1], view);
    return constant_apply_arithmetic(arena, source->operation, first, second);
}

Constant *constant_apply_view(Arena *arena, Constant *source, const View *view)
{
    int64_t count = view_get_count(view);
    if (count == 0)
        return constant_borrow(arena, source->elem, 0, NULL);
    View simple = view_simplify(view), composed;
    bool is_contiguous = simple.rank == 1 && simple.strides[0] == 1;
    if (is_contiguous && count == source->count)
        return source;
    if (is_contiguous && source->kind == CONSTANT_DATA && !elem_is_packed(source->elem))
        return new_data_constant(arena, source->elem, count, source->mapping,
                                 source->data + elem_count_bytes(source->elem, simple.offset));
    if (source->kind == CONSTANT_VIEW && view_compose(source->view, &simple, &composed))
        return constant_apply_view(arena, source->parts[0], &composed);
    /* A broadcast stays outermost, where it does not multiply the work. */
    bool is_elementwise = source->kind == CONSTANT_CAST || source->kind == CONSTANT_ARITHMETIC;
    if (is_elementwise && !source->data && count <= source->count)
        return push_view_into_operands(arena, source, &simple);

    Constant *expr = new_expr(arena, CONSTANT_VIEW, source->elem, count, &source, 1);
    expr->view = arena_copy(arena, &simple, 1, sizeof simple);
    return expr;
}

Constant *constant_cast(Arena *arena, Constant *source, ElemType elem)
{
    if (source->elem == elem)
        return source;
    assert(elem_is_computable(source->elem) && elem_is_computable(elem));
    if (source->count == 0)
        return constant_borrow(arena, elem, 0, NULL);
    if (source->kind == CONSTANT_CAST && source->parts[0]->elem == elem &&
        elem_can_represent(source->elem, elem))
        return source->parts[0];
    return new_expr(arena, CONSTANT_CAST, elem, source->count, &source, 1);
}

Constant *constant_apply_arithmetic(Arena *arena, Arithmetic operation, Constant *a, Constant *b)
{
    assert(a->elem == b->elem && a->count == b->count);
    assert(elem_is_float(a->elem) && elem_is_computable(a->elem));
    if (a->count == 0)
        return a;
    Constant *expr =
        new_expr(arena, CONSTANT_ARITHMETIC, a->elem, a->count, (Constant *const[]){a, b}, 2);
    expr->operation = operation;
    return expr;
}

Constant *constant_concat(Arena *arena, Constant *const *parts, int count, int64_t rows)
{
    Constant **nonempty_parts = NEW_ARRAY(arena, Constant *, count);
    int64_t *starts = NEW_ARRAY(arena, int64_t, count + 1);
    int nonempty_count = 0;
    for (int i = 0; i < count; i++) {
        if (parts[i]->count == 0)
            continue;
        assert(parts[i]->elem == parts[0]->elem && parts[i]->count % rows == 0);
        starts[nonempty_count + 1] = starts[nonempty_count] + parts[i]->count / rows;
        nonempty_parts[nonempty_count++] = parts[i];
    }
    if (nonempty_count <= 1)
        return nonempty_count == 1 ? nonempty_parts[0] : parts[0];
    Constant *expr = new_expr(arena, CONSTANT_CONCAT, parts[0]->elem, starts[nonempty_count] * rows,
                              nonempty_parts, nonempty_count);
    expr->starts = starts;
    expr->scratch += rows > 1 ? (int)get_unpacked_bytes(expr, 1) : 0;
    return expr;
}

ElemType constant_get_elem(const Constant *constant)
{
    return constant->elem;
}

int64_t constant_get_count(const Constant *constant)
{
    return constant->count;
}

size_t constant_get_bytes(const Constant *constant)
{
    return elem_count_bytes(constant->elem, constant->count);
}
