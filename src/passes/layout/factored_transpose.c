/* Operations on factored transposes. Dims may be symbolic: if a divisor is 0 at run time, the
 * tensor is empty and all transposes of it are equal. */
#include "passes/layout/factored_transpose.h"
#include "ops/axis_map.h"
#include "ops/pixel_blocks.h"
#include "ops/window.h"
#include "passes/layout/reshaping.h"

bool factored_is_equal(const FactoredTranspose *a, const FactoredTranspose *b)
{
    return perm_is_equal(a->perm, b->perm) && shape_is_equal(&a->factors, &b->factors);
}

FactoredTranspose factor_transpose(const Shape *shape, Perm perm)
{
    Shape squeezed = shape_remove_axes(shape, shape_get_unit_axes(shape));
    Perm order = perm_restrict(perm, get_non_unit_axes(shape));
    FactoredTranspose transform = {0};
    if (perm_is_identity(order))
        return transform;

    Perm position = perm_invert(order);
    AxisSet run_starts = 0;
    for (int axis = 0; axis < squeezed.rank; axis++) {
        Shape *factors = &transform.factors;
        if (axis && position.at[axis] == position.at[axis - 1] + 1) {
            Dim *last = &factors->dims[factors->rank - 1];
            *last = dim_mul(*last, squeezed.dims[axis]);
        } else {
            run_starts |= AXIS(axis);
            factors->dims[factors->rank++] = squeezed.dims[axis];
        }
    }
    transform.perm = perm_restrict(order, run_starts);
    return transform;
}

FactoredTranspose factored_invert(const FactoredTranspose *transform)
{
    return (FactoredTranspose){shape_permute(&transform->factors, transform->perm),
                               perm_invert(transform->perm)};
}

/* The coarsest common factorization of two shapes, and the factors of each axis. */
typedef struct Refinement {
    Shape factors;
    AxisSet parts[2][MAX_RANK];
} Refinement;

/* Removes the next common factor from `rest`, the remainders of the two current axes. */
static bool take_factor(Dim *rest, Dim *factor)
{
    for (int side = 0; side < 2; side++) {
        Dim quotient;
        if (!dim_is(rest[side], 0) && dim_divide_exactly(rest[!side], rest[side], &quotient)) {
            *factor = rest[side];
            rest[side] = dim_from_int(1);
            rest[!side] = quotient;
            return true;
        }
    }
    return false;
}

static bool refine_shapes(const Shape *a, const Shape *b, Refinement *refined)
{
    const Shape *shapes[2] = {a, b};
    Dim rest[2] = {dim_from_int(1), dim_from_int(1)};
    int next_axis[2] = {0, 0};
    *refined = (Refinement){0};
    for (;;) {
        for (int side = 0; side < 2; side++)
            while (dim_is(rest[side], 1) && next_axis[side] < shapes[side]->rank)
                rest[side] = shapes[side]->dims[next_axis[side]++];
        if (dim_is(rest[0], 1) || dim_is(rest[1], 1))
            return dim_is_equal(rest[0], rest[1]);
        int index = refined->factors.rank++;
        if (index == MAX_RANK || !take_factor(rest, &refined->factors.dims[index]))
            return false;
        for (int side = 0; side < 2; side++)
            refined->parts[side][next_axis[side] - 1] |= AXIS(index);
    }
}

/* Returns `perm` expressed on the factors `parts` of each axis. */
static Perm refine_perm(Perm perm, const AxisSet *parts)
{
    Perm refined = {0};
    for (int i = 0; i < perm.rank; i++)
        FOR_AXES (part, parts[perm.at[i]])
            refined.at[refined.rank++] = (uint8_t)part;
    return refined;
}

bool factored_compose(const FactoredTranspose *first, const FactoredTranspose *second,
                      FactoredTranspose *composed)
{
    if (factored_is_identity(first) || factored_is_identity(second)) {
        *composed = factored_is_identity(first) ? *second : *first;
        return true;
    }
    FactoredTranspose inverse = factored_invert(first);
    Refinement middle;
    if (!refine_shapes(&inverse.factors, &second->factors, &middle))
        return false;
    Perm to_start = refine_perm(inverse.perm, middle.parts[0]);
    Perm to_end = refine_perm(second->perm, middle.parts[1]);
    Shape start = shape_permute(&middle.factors, to_start);
    *composed = factor_transpose(&start, perm_compose(perm_invert(to_start), to_end));
    return true;
}

bool factor_depth_to_space(const Shape *depth_shape, const Attrs *attrs,
                           FactoredTranspose *transform, Shape *space_shape)
{
    Dim size = dim_from_int(attrs->size);
    *space_shape = *depth_shape;
    Dim *channels = &space_shape->dims[get_channel_axis(attrs->layout, 4)];
    if (!dim_divide_exactly(*channels, dim_mul(size, size), channels))
        return false;
    FOR_AXES (axis, get_spatial_axes(attrs->layout, 4))
        space_shape->dims[axis] = dim_mul(depth_shape->dims[axis], size);
    PixelBlocks blocks = factor_pixel_blocks(attrs, depth_shape);
    *transform = factor_transpose(&blocks.factors, blocks.to_space);
    return true;
}

bool factor_node(const Node *node, FactoredTranspose *transform)
{
    if (!has_trait(node, MOVES_DATA) || !node->out_count || !value_is_typed(node->in[0]) ||
        !value_is_typed(node->out[0]))
        return false;
    const Shape *operand = node->in[0]->shape, *result = node->out[0]->shape;
    Shape space_shape;
    switch (node->op->id) {
    case OP_TRANSPOSE:
        *transform = factor_transpose(operand, node->attrs->perm);
        return true;
    case OP_DEPTH_TO_SPACE:
        return factor_depth_to_space(operand, node->attrs, transform, &space_shape);
    case OP_SPACE_TO_DEPTH:
        if (!factor_depth_to_space(result, node->attrs, transform, &space_shape))
            return false;
        *transform = factored_invert(transform);
        return true;
    default:
        *transform = (FactoredTranspose){0};
        return has_trait(node, RESHAPES);
    }
}

bool factor_axis(const FactoredTranspose *transform, const Shape *operand, int axis,
                 AxisFactors *found)
{
    Shape around = {3,
                    {shape_multiply_dims(operand, axes_from_range(0, axis)), operand->dims[axis],
                     shape_multiply_dims(operand, axes_from_range(axis + 1, operand->rank))}};
    Refinement refined;
    if (factored_is_identity(transform) || !refine_shapes(&transform->factors, &around, &refined))
        return false;
    *found = (AxisFactors){refined.factors, refine_perm(transform->perm, refined.parts[0]),
                           refined.parts[1][1]};
    return true;
}
