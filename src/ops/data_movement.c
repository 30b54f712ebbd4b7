#include "ops/data_movement.h"

#include <inttypes.h>

void require_integers(Inference *inference, const Value *value, const char *description)
{
    REQUIRE(inference->cx, elem_is_integer(value->elem) && elem_is_computable(value->elem),
            "%s must be integers, not %s", description, elem_get_name(value->elem));
}

int64_t count_entries(Inference *inference, const Value *vector, const char *description)
{
    if (!value_is_typed(vector))
        return -1;
    require_integers(inference, vector, description);
    REQUIRE(inference->cx, get_rank(vector) <= 1, "%s must be a vector, not of rank %d",
            description, get_rank(vector));
    Dim count = shape_get_count(vector->shape);
    return dim_is_const(count) ? count.offset : -1;
}

void require_entries(Inference *inference, const Value *vector, int64_t count,
                     const char *description)
{
    int64_t found = count_entries(inference, vector, description);
    REQUIRE(inference->cx, found < 0 || found == count,
            "%s must have %" PRId64 " entries, not %" PRId64, description, count, found);
}

Shape read_shape_operand(Inference *inference, const Value *vector)
{
    int64_t rank = count_entries(inference, vector, "the sizes");
    if (rank < 0)
        return (Shape){.rank = RANK_UNKNOWN};
    Shape shape = shape_from_rank(inference->cx, rank);
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = get_entry(vector, axis);
    return shape;
}

int64_t tensor_get_int(const Tensor *tensor, int64_t index)
{
    int64_t number;
    const char *element = (const char *)tensor->data + elem_count_bytes(tensor->elem, index);
    if (tensor->elem == ELEM_I64)
        memcpy(&number, element, sizeof number);
    else
        convert_elements(&number, ELEM_I64, element, tensor->elem, 1);
    return number;
}

Shape shape_insert_axis(Context *cx, const Shape *shape, int axis, Dim size)
{
    REQUIRE(cx, axis >= 0 && axis <= shape->rank, "axis %d is out of range for rank %d", axis,
            shape->rank + 1);
    Shape longer = *shape;
    shape_append(cx, &longer, size);
    for (int i = shape->rank; i > axis; i--)
        longer.dims[i] = shape->dims[i - 1];
    longer.dims[axis] = size;
    return longer;
}

size_t get_element_bytes(Context *cx, const Tensor *tensor)
{
    if (!elem_is_byte_sized(tensor->elem))
        fail(cx, NF_UNSUPPORTED, "cannot copy elements of type %s, which are not byte-sized",
             elem_get_name(tensor->elem));
    return elem_count_bytes(tensor->elem, 1);
}

int64_t tensor_count_range(const Tensor *tensor, int first, int end)
{
    int64_t count = 1;
    for (int axis = first; axis < end; axis++)
        count *= tensor->shape[axis];
    return count;
}

void read_rows(Evaluation *ev, const Value *constant, const Tensor *tensor, int64_t first,
               int64_t count, void *to)
{
    Arena arena = {.cx = ev->cx};
    int64_t length = tensor_count_range(tensor, 1, tensor->rank);
    View rows = {1, {count * length}, {1}, first * length};
    Constant *part = constant_apply_view(&arena, constant->constant, &rows);
    constant_read(constant_cast(&arena, part, tensor->elem), to);
    constant_release_pages(part);
    arena_release(&arena);
}

void advance_index(int64_t *index, const int64_t *shape, int rank)
{
    for (int axis = rank - 1; axis >= 0 && ++index[axis] == shape[axis]; axis--)
        index[axis] = 0;
}

int64_t resolve_index(Context *cx, int64_t index, int64_t size, bool wraps)
{
    REQUIRE(cx, index < size && index >= (wraps ? -size : 0),
            "index %" PRId64 " is out of range [%" PRId64 ", %" PRId64 ")", index,
            wraps ? -size : 0, size);
    return index < 0 ? index + size : index;
}

Tensor tensor_describe(ElemType elem, const Shape *shape)
{
    Tensor tensor = {.elem = elem, .rank = shape->rank};
    for (int axis = 0; axis < shape->rank; axis++)
        tensor.shape[axis] = shape->dims[axis].offset;
    return tensor;
}

View view_transpose(View source, Perm perm)
{
    View view = source;
    for (int axis = 0; axis < perm.rank; axis++) {
        view.shape[axis] = source.shape[perm.at[axis]];
        view.strides[axis] = source.strides[perm.at[axis]];
    }
    return view;
}

void eval_view(Evaluation *ev, const Node *node, const Tensor *in, Tensor *out,
               ViewFunction *get_view)
{
    if (tensor_get_count(out) == 0)
        return;
    View view = get_view(node, in, out);
    view_copy(out->data, in->data, &view, get_element_bytes(ev->cx, out));
}

Constant *fold_view(Arena *arena, const Node *node, ViewFunction *get_view)
{
    enum { MAX_VIEW_OPERANDS = 4 };
    assert(node->in_count <= MAX_VIEW_OPERANDS);
    const Value *result = node->out[0];
    if (!can_fold_to_view(result))
        return NULL;
    Tensor in[MAX_VIEW_OPERANDS], out = tensor_describe(result->elem, result->shape);
    for (int i = 0; i < node->in_count; i++) {
        in[i] = tensor_describe(node->in[i]->elem, node->in[i]->shape);
        if (i > 0)
            in[i].data = (void *)constant_load(node->in[i]->constant);
    }
    View view = get_view(node, in, &out);
    return constant_apply_view(arena, node->in[0]->constant, &view);
}

/* Tracking elements */

/* Returns the element count of `shape` if it is static and small enough to track, or else -1. */
static int64_t count_trackable(const Shape *shape)
{
    Dim count = shape_is_static(shape) ? shape_get_count(shape) : DIM_UNKNOWN;
    return dim_is_const(count) && count.offset <= MAX_SYMBOLIC_ELEMENTS ? count.offset : -1;
}

static bool is_moved(int moved, int operand)
{
    return moved == EVERY_OPERAND || ((moved >> operand) & 1);
}

static bool can_track_moved_elements(const Inference *inference, const Node *node, int moved)
{
    bool any_known = false;
    for (int i = 0; i < node->in_count; i++) {
        const Value *operand = node->in[i];
        if (!operand)
            continue;
        if (!is_moved(moved, i) && !any_known)
            return false;
        int64_t count = count_trackable(operand->shape);
        if (count < 0)
            return false;
        any_known |= operand->symbolic_data != NULL;
        for (int64_t j = 0; j < count && !is_moved(moved, i); j++)
            if (!dim_is_const(get_entry(operand, j)))
                return false;
    }
    for (int i = 0; i < node->out_count && any_known; i++)
        if (count_trackable(&inference->out[i].shape) < 0)
            return false;
    return any_known;
}

static Tensor allocate_integers(Arena *arena, const Shape *shape)
{
    Tensor tensor = tensor_describe(ELEM_I64, shape);
    tensor.data = NEW_ARRAY(arena, int64_t, tensor_get_count(&tensor));
    return tensor;
}

void track_elements(Inference *inference, const Node *node, int moved)
{
    if (elem_is_float(inference->out[0].elem) || !can_track_moved_elements(inference, node, moved))
        return;
    Arena *arena = inference->arena;
    Tensor *in = NEW_ARRAY(arena, Tensor, node->in_count + node->out_count);
    Tensor *out = in + node->in_count;
    for (int i = 0; i < node->in_count; i++) {
        if (!node->in[i])
            continue;
        in[i] = allocate_integers(arena, node->in[i]->shape);
        int64_t *numbers = in[i].data;
        for (int64_t j = tensor_get_count(&in[i]); j-- > 0;)
            numbers[j] = is_moved(moved, i) ? (i + 1) * (int64_t)MAX_SYMBOLIC_ELEMENTS + j
                                            : get_entry(node->in[i], j).offset;
    }
    for (int i = 0; i < node->out_count; i++)
        out[i] = allocate_integers(arena, &inference->out[i].shape);

    node->op->family->eval(&(Evaluation){.cx = inference->cx, .scratch = arena}, node, in, out);

    for (int i = 0; i < node->out_count; i++) {
        const int64_t *labels = out[i].data;
        Dim *elements = NEW_ARRAY(arena, Dim, tensor_get_count(&out[i]));
        for (int64_t j = tensor_get_count(&out[i]); j-- > 0;)
            if (labels[j] != 0)
                elements[j] = get_entry(node->in[labels[j] / MAX_SYMBOLIC_ELEMENTS - 1],
                                        labels[j] % MAX_SYMBOLIC_ELEMENTS);
        inference->out[i].elements = elements;
    }
}
