/* Axis maps, from the ops' traits, operand roles and attributes. */
#include "ops/axis_map.h"

static bool has_attr(const Node *node, AttrSet attr)
{
    return (node->op->attrs & attr) != 0;
}

static bool is_quantization(const Node *node)
{
    return is_op(node, OP_QUANTIZE) || is_op(node, OP_DEQUANTIZE);
}

/* A gather from a vector is element-wise in its indices. */
static bool is_lookup(const Node *node)
{
    return is_op(node, OP_GATHER) && get_rank(node->in[0]) == 1 && get_rank(node->in[1]) > 1;
}

bool is_mapped_operand(const Node *node, int index)
{
    const Value *operand = node->in[index];
    if (!operand)
        return false;
    if (is_lookup(node))
        return index == 1;
    if (is_op(node, OP_MATMUL))
        return index != 1 || get_rank(operand) > 2;
    if (is_quantization(node) && node->attrs->size)
        return get_rank(operand) == get_rank(node->in[0]);
    return get_operand_role(node->op, index) == 'D';
}

AxisSet get_mapped_axes(const AxisMap *map, const Value *operand)
{
    AxisSet axes = map->operands;
    while (axes_count(axes) > get_rank(operand))
        axes &= axes - 1;
    return axes;
}

static AxisSet get_active_axes(const Node *node)
{
    if (has_attr(node, ATTR_BIT(AXES)))
        return node->attrs->axes;
    bool per_tensor = is_quantization(node) && get_rank(node->in[1]) == 0;
    return has_attr(node, ATTR_BIT(AXIS)) && !per_tensor && !is_lookup(node)
               ? AXIS(node->attrs->axis)
               : 0;
}

/* A matmul with a rank-2 second operand is independent per row; otherwise only the batch axes can
 * be permuted. */
static bool map_matmul_axes(const Node *node, AxisMap *map)
{
    if (get_rank(node->in[0]) < 2 || get_rank(node->in[1]) < 2)
        return false;
    int rank = get_rank(node->out[0]);
    bool by_rows = get_rank(node->in[1]) == 2 && !node->attrs->transpose_a;
    AxisSet all = axes_from_range(0, rank);
    AxisSet fixed = axes_from_range(rank - (by_rows ? 1 : 2), rank);
    *map = (AxisMap){rank, all, all, .active = fixed, .anchored = fixed};
    return true;
}

static bool can_permute_vectors(const Node *node, const AxisMap *map)
{
    int block = has_attr(node, ATTR_BIT(AXES)) ? axes_count(map->active) : map->rank;
    for (int i = 0; i < node->in_count; i++) {
        const Value *vector = node->in[i];
        if (!vector || get_operand_role(node->op, i) != 'V')
            continue;
        if (!block || get_rank(vector) != 1 || !dim_is_const(get_dim(vector, 0)))
            return false;
        int64_t length = get_dim(vector, 0).offset;
        if (length == 0 || length % block || length > MAX_SYMBOLIC_ELEMENTS)
            return false;
    }
    return true;
}

bool get_axis_map(const Node *node, AxisMap *map)
{
    if (!has_trait(node, MOVABLE) && !is_op(node, OP_MATMUL))
        return false;
    if (node->attrs->batch_dims || !node->out_count || !value_is_typed(node->out[0]))
        return false;
    if (is_op(node, OP_MATMUL))
        return map_matmul_axes(node, map);

    int operand_rank = 0;
    for (int i = 0; i < node->in_count; i++)
        if (is_mapped_operand(node, i))
            operand_rank = MAX(operand_rank, get_rank(node->in[i]));
    int added = get_rank(node->out[0]) - operand_rank;
    int rank = operand_rank + MAX(added, 0);
    AxisSet all = axes_from_range(0, rank);
    *map = (AxisMap){rank, all, all, .active = get_active_axes(node)};

    if (added < 0) {
        map->results &= ~map->active;
    } else if (added > 0 && is_op(node, OP_GATHER)) {
        map->contiguous = axes_from_range(node->attrs->axis, node->attrs->axis + added + 1);
        map->operands &= ~map->contiguous | map->active;
        map->active = map->contiguous;
    } else if (added > 0) {
        map->operands &= ~map->active;
    }
    return axes_count(map->results) == get_rank(node->out[0]) && can_permute_vectors(node, map);
}

bool axis_map_allows(const AxisMap *map, Perm perm)
{
    Perm inverse = perm_invert(perm);
    FOR_AXES (axis, map->anchored)
        if (inverse.at[axis] != axis)
            return false;
    FOR_AXES (axis, map->contiguous & (map->contiguous >> 1))
        if (inverse.at[axis + 1] != inverse.at[axis] + 1)
            return false;
    return true;
}

Attrs attrs_replace_axes(const Node *node, AxisSet axes)
{
    Attrs attrs = *node->attrs;
    if (has_attr(node, ATTR_BIT(AXES)))
        attrs.axes = axes;
    else if (has_attr(node, ATTR_BIT(AXIS)) && axes)
        attrs.axis = axes_find_next(axes, 0);
    return attrs;
}

Perm perm_restrict(Perm perm, AxisSet axes)
{
    Perm restricted = {0};
    for (int i = 0; i < perm.rank; i++)
        if (axes_has(axes, perm.at[i]))
            restricted.at[restricted.rank++] =
                (uint8_t)axes_count(axes & axes_from_range(0, perm.at[i]));
    return restricted;
}

Value *permute_vector(Builder *b, const Node *node, Value *vector, Perm perm)
{
    Perm block = has_attr(node, ATTR_BIT(AXES)) ? perm_restrict(perm, node->attrs->axes) : perm;
    if (perm_is_identity(block))
        return vector;
    int length = (int)get_dim(vector, 0).offset;
    int64_t sources[MAX_SYMBOLIC_ELEMENTS];
    for (int i = 0; i < length; i++)
        sources[i] = i - i % block.rank + block.at[i % block.rank];

    if (!is_model_constant(vector))
        return BUILD(b, OP_GATHER, vector, build_vector(b, ELEM_I64, sources, length));
    if (vector->symbolic_data) {
        Dim elements[MAX_SYMBOLIC_ELEMENTS];
        for (int i = 0; i < length; i++)
            elements[i] = vector->symbolic_data[sources[i]];
        return value_from_dims(b->model, vector->elem, vector->shape, elements);
    }
    double numbers[MAX_SYMBOLIC_ELEMENTS];
    for (int i = 0; i < length; i++)
        numbers[i] = constant_get_float(vector->constant, sources[i]);
    return build_constant(b, vector->elem, vector->shape, numbers, ELEM_F64);
}
