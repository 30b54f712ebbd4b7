/* Building dimensions that are not constant.
 *
 * Expressions over the model's input symbols become symbolic constants, which a late pass lowers to
 * arithmetic. A local symbol has a value only once some tensor exists, so it is read from the shape
 * of one. */
#include "ir/dim_expr.h"
#include "ops/build.h"

typedef struct DimBuilder {
    Builder *b;
    Value *dim_source, *source_shape; /* `source_shape` is built on first use. */
} DimBuilder;

static Value *build_symbolic_vector(Builder *b, const Dim *dims, int count)
{
    return value_from_dims(b->model, ELEM_I64, &(Shape){1, {dim_from_int(count)}}, dims);
}

static Value *read_axes(DimBuilder *builder, int first, int count)
{
    if (!builder->source_shape)
        builder->source_shape =
            BUILD_WITH(builder->b, OP_SHAPE, ATTRS(.elem = ELEM_I64), builder->dim_source);
    return build_slice(builder->b, builder->source_shape, 0, first, first + count);
}

static Value *build_dim(DimBuilder *builder, Dim size);

static Value *combine_dims(DimBuilder *builder, OpId op, Value *left, Dim right)
{
    if (dim_is(right, op == OP_ADD ? 0 : 1) && op != OP_MIN && op != OP_MAX)
        return left;
    return BUILD(builder->b, op, left, build_dim(builder, right));
}

/* Builds `size` with one operation from an axis of `dim_source`, or returns NULL. */
static Value *derive_dim(DimBuilder *builder, Dim size)
{
    for (int step = 0; step < 3; step++) {
        for (int axis = 0; builder->dim_source && axis < get_rank(builder->dim_source); axis++) {
            Dim known = get_dim(builder->dim_source, axis), rest = dim_sub(size, known);
            if (dim_is_global(known))
                continue;
            if (step == 0 && dim_is_global(rest))
                return combine_dims(builder, OP_ADD, read_axes(builder, axis, 1), rest);
            if (step == 1 && dim_divide_exactly(size, known, &rest))
                return combine_dims(builder, OP_MUL, read_axes(builder, axis, 1), rest);
            if (step == 2 && dim_divide_exactly(known, size, &rest) && dim_is_global(rest) &&
                dim_get_lower_bound(rest) > 0)
                return combine_dims(builder, OP_DIV, read_axes(builder, axis, 1), rest);
        }
    }
    return NULL;
}

static Value *build_atom(DimBuilder *builder, const Atom *atom)
{
    if (atom->kind == ATOM_SYMBOL || atom->kind == ATOM_BROADCAST)
        fail(builder->b->cx, NF_UNSUPPORTED,
             "dimension %s is known only when the model runs, and no available tensor has it",
             format_dim(builder->b->model->arena, atom->as_dim));
    OpId op = atom->kind == ATOM_MIN ? OP_MIN : OP_MAX;
    if (atom->kind == ATOM_FLOOR_DIV)
        op = dim_get_lower_bound(atom->a) >= 0 && dim_get_lower_bound(atom->b) >= 0 ? OP_DIV
                                                                                    : OP_FLOOR_DIV;
    return combine_dims(builder, op, build_dim(builder, atom->a), atom->b);
}

/* Returns a vector of one element. */
static Value *build_dim(DimBuilder *builder, Dim size)
{
    if (dim_is_unknown(size))
        fail(builder->b->cx, NF_UNSUPPORTED,
             "a dimension is unknown, or its expression is too complex to represent");
    if (dim_is_global(size))
        return build_symbolic_vector(builder->b, &size, 1);
    Value *derived = derive_dim(builder, size);
    if (derived)
        return derived;
    Dim term = dim_get_term(size.expr, 0), rest = dim_from_int(1);
    if (!dim_is_equal(term, size))
        return combine_dims(builder, OP_ADD, build_dim(builder, term), dim_sub(size, term));
    const Atom *factor = size.expr->terms[0].factors[0];
    if (dim_is_equal(factor->as_dim, size))
        return build_atom(builder, factor);
    dim_divide_exactly(size, factor->as_dim, &rest);
    return combine_dims(builder, OP_MUL, build_dim(builder, factor->as_dim), rest);
}

/* Builds the longest prefix of `dims` that one operator can produce, and sets `length` to its
 * length. */
static Value *build_run(DimBuilder *builder, const Dim *dims, int count, int *length)
{
    *length = 0;
    while (*length < count && dim_is_global(dims[*length]))
        ++*length;
    if (*length > 0 || count == 0)
        return build_symbolic_vector(builder->b, dims, *length);
    const Value *dim_source = builder->dim_source;
    for (int first = 0; dim_source && first < get_rank(dim_source); first++) {
        while (*length < MIN(count, get_rank(dim_source) - first) &&
               dim_is_equal(dims[*length], get_dim(dim_source, first + *length)))
            ++*length;
        if (*length > 0)
            return read_axes(builder, first, *length);
    }
    *length = 1;
    return build_dim(builder, dims[0]);
}

Value *build_dims(Builder *b, const Dim *dims, int count, Value *dim_source)
{
    DimBuilder builder = {b, dim_source, NULL};
    Values runs = {0};
    int done = 0;
    do {
        int length;
        Value *run = build_run(&builder, dims + done, count - done, &length);
        if (length == count)
            return run;
        PUSH(b->model->arena, runs, run);
        done += length;
    } while (done < count);
    return build_concat(b, runs.items, (int)runs.count, 0);
}

Value *build_reshape(Builder *b, Value *x, const Shape *shape)
{
    if (shape_is_equal(x->shape, shape))
        return x;
    AxisSet local = 0;
    for (int axis = 0; axis < shape->rank; axis++)
        local |= dim_is_global(shape->dims[axis]) ? 0 : AXIS(axis);

    Shape operand_shape = *shape;
    if (local) {
        AxisSet removed = shape_find_extra_unit_axes(x->shape, shape),
                added = shape_find_extra_unit_axes(shape, x->shape);
        if (removed || added)
            return removed ? build_squeeze(b, x, removed) : build_unsqueeze(b, x, added);
        /* -1 is ambiguous if the other sizes can be 0. */
        int inferred_axis = axes_find_next(local, 0);
        if (dim_get_lower_bound(shape_multiply_dims(shape, axes_from_range(0, shape->rank) &
                                                               ~AXIS(inferred_axis))) > 0)
            operand_shape.dims[inferred_axis] = dim_from_int(-1);
    }
    return BUILD(b, OP_RESHAPE, x, build_dims(b, operand_shape.dims, operand_shape.rank, x));
}
