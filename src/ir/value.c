/* Values: their types, and what is known of their contents. */
#include "ir/graph.h"

static bool are_shapes_equal(const void *item, const void *key)
{
    return shape_is_equal(item, key);
}

static const Shape *intern_shape(Model *model, const Shape *shape)
{
    if (!shape || shape->rank == RANK_UNKNOWN)
        return model->unranked;
    size_t size = (size_t)shape->rank * sizeof(Dim);
    uint64_t hash = hash_bytes(0, shape->dims, size);
    const Shape *known = table_find(&model->shapes, hash, are_shapes_equal, shape);
    if (known)
        return known;

    Shape *copy = NEW(model->arena, Shape);
    copy->rank = shape->rank;
    for (int axis = 0; axis < shape->rank; axis++)
        copy->dims[axis] = dim_is_unknown(shape->dims[axis]) ? dim_new_local_symbol(model->dims)
                                                             : shape->dims[axis];
    table_add(&model->shapes, hash_bytes(0, copy->dims, size), copy);
    return copy;
}

Value *value_new(Model *model)
{
    Value *value = NEW(model->arena, Value);
    value->id = model->value_ids++;
    value->shape = model->unranked;
    return value;
}

void value_set_type(Model *model, Value *value, ElemType elem, const Shape *shape)
{
    value->elem = elem;
    value->shape = intern_shape(model, shape);
}

/* Returns the element count of `value` if its elements can be tracked symbolically, else 0. */
static int64_t count_tracked_elements(const Value *value)
{
    if (!elem_is_computable(value->elem) || elem_is_float(value->elem) ||
        !shape_is_static(value->shape))
        return 0;
    Dim count = shape_get_count(value->shape);
    return dim_is_const(count) && count.offset <= MAX_SYMBOLIC_ELEMENTS ? count.offset : 0;
}

const Dim *value_read_symbolic_data(Arena *arena, const Value *value)
{
    static const Dim none;
    Constant *constant = value->constant;
    if (elem_is_integer(value->elem) && constant_get_count(constant) == 0)
        return &none;
    int64_t count =
        constant_get_count(constant) <= MAX_SYMBOLIC_ELEMENTS ? count_tracked_elements(value) : 0;
    if (!count)
        return NULL;
    int64_t numbers[MAX_SYMBOLIC_ELEMENTS];
    convert_elements(numbers, ELEM_I64, constant_load(constant), value->elem, count);
    Dim *elements = NEW_ARRAY(arena, Dim, count);
    for (int64_t i = 0; i < count; i++)
        elements[i] =
            value->elem == ELEM_U64 && numbers[i] < 0 ? DIM_UNKNOWN : dim_from_int(numbers[i]);
    return elements;
}

Value *value_from_constant(Model *model, Constant *constant, const Shape *shape)
{
    Value *value = value_new(model);
    value_set_type(model, value, constant_get_elem(constant), shape);
    value->constant = constant;
    value->symbolic_data = value_read_symbolic_data(model->arena, value);
    return value;
}

Value *value_from_dims(Model *model, ElemType elem, const Shape *shape, const Dim *elements)
{
    int64_t count = shape_get_count(shape).offset;
    int64_t *numbers = NEW_ARRAY(model->arena, int64_t, count);
    for (int64_t i = 0; i < count; i++) {
        numbers[i] = elements[i].offset;
        if (!dim_is_const(elements[i])) {
            Value *value = value_new(model);
            value_set_type(model, value, elem, shape);
            value->symbolic_data = arena_copy(model->arena, elements, (size_t)count, sizeof(Dim));
            value->is_symbolic = true;
            return value;
        }
    }
    void *data = arena_alloc(model->arena, elem_count_bytes(elem, count), 1);
    convert_elements(data, elem, numbers, ELEM_I64, count);
    return value_from_constant(model, constant_borrow(model->arena, elem, count, data), shape);
}

static bool refine_dims(Dim *known, const Dim *inferred, int64_t count)
{
    bool changed = false;
    for (int64_t i = 0; i < count; i++) {
        if (dim_get_specificity(inferred[i]) > dim_get_specificity(known[i]) ||
            dim_refines(inferred[i], known[i])) {
            known[i] = inferred[i];
            changed = true;
        }
    }
    return changed;
}

bool value_refine(Model *model, Value *value, ElemType elem, const Shape *shape)
{
    bool sets_elem = value->elem == ELEM_UNKNOWN && elem != ELEM_UNKNOWN;
    if (sets_elem)
        value->elem = elem;
    if (!shape || shape == value->shape || shape->rank == RANK_UNKNOWN)
        return sets_elem;
    if (get_rank(value) == RANK_UNKNOWN) {
        value->shape = intern_shape(model, shape);
        return true;
    }
    Shape refined = *value->shape;
    if (shape->rank != refined.rank || !refine_dims(refined.dims, shape->dims, refined.rank))
        return sets_elem;
    value->shape = intern_shape(model, &refined);
    return true;
}

bool value_refine_symbolic_data(Model *model, Value *value, const Dim *elements)
{
    int64_t count = elements ? count_tracked_elements(value) : 0;
    Dim refined[MAX_SYMBOLIC_ELEMENTS];
    for (int64_t i = 0; i < count; i++)
        refined[i] = value->symbolic_data ? value->symbolic_data[i] : DIM_UNKNOWN;
    if (!count || !refine_dims(refined, elements, count))
        return false;
    value->symbolic_data = arena_copy(model->arena, refined, (size_t)count, sizeof(Dim));
    return true;
}

bool value_contradicts(const Value *value, ElemType elem, const Shape *shape)
{
    if (value->elem != elem && value->elem != ELEM_UNKNOWN && elem != ELEM_UNKNOWN)
        return true;
    if (value->shape == shape || get_rank(value) == RANK_UNKNOWN || shape->rank == RANK_UNKNOWN)
        return false;
    if (get_rank(value) != shape->rank)
        return true;
    for (int axis = 0; axis < shape->rank; axis++)
        if (dim_differs(get_dim(value, axis), shape->dims[axis]))
            return true;
    return false;
}

bool value_is_output(const Value *value)
{
    FOR_USES (use, value)
        if (is_op(use->node, OP_RETURN))
            return true;
    return false;
}

int value_get_ints(const Value *value, int64_t *numbers, int capacity)
{
    if (!value || !value->constant || !elem_is_integer(value->elem) ||
        !elem_is_computable(value->elem) || constant_get_count(value->constant) > capacity)
        return -1;
    int64_t count = constant_get_count(value->constant);
    if (count)
        convert_elements(numbers, ELEM_I64, constant_load(value->constant), value->elem, count);
    return (int)count;
}

bool value_get_uniform(const Value *value, double *number)
{
    if (!value || !value->constant || !elem_is_computable(value->elem) ||
        !constant_is_uniform(value->constant))
        return false;
    *number = constant_get_float(value->constant, 0);
    return true;
}
