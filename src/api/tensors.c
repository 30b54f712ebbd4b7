#include "api/tensors.h"

#include "ir/shape.h"

enum { DATA_ALIGNMENT = 16 };

static NamedTensor import_tensor(Arena *arena, const NfTensor *tensor)
{
    Str name = str_copy(arena, str_from(tensor->name ? tensor->name : ""));
    Tensor view = {.rank = tensor->rank, .data = (void *)tensor->data};
    for (ElemType elem = 0; tensor->type && elem < ELEM_COUNT; elem++)
        if (elem_info[elem].bits >= 8 && strcmp(tensor->type, elem_get_name(elem)) == 0)
            view.elem = elem;
    if (view.elem == ELEM_UNKNOWN)
        fail(arena->cx, NF_USAGE,
             "tensor \"%s\": unknown element type \"%s\"; expected a name such as f32, i64 or bool",
             name.data, tensor->type ? tensor->type : "");
    if (view.rank < 0 || view.rank > MAX_RANK)
        fail(arena->cx, NF_USAGE, "tensor \"%s\": rank %d is outside [0, %d]", name.data, view.rank,
             MAX_RANK);
    if (view.rank && !tensor->shape)
        fail(arena->cx, NF_USAGE, "tensor \"%s\": `shape` is NULL, but the rank is %d", name.data,
             view.rank);
    int64_t element_count = 1;
    for (int axis = 0; axis < view.rank; axis++) {
        int64_t size = view.shape[axis] = tensor->shape[axis];
        if (size < 0 || __builtin_mul_overflow(element_count, MAX(size, 1), &element_count) ||
            element_count > MAX_ELEMENT_COUNT)
            fail(arena->cx, NF_USAGE,
                 "tensor \"%s\": dimension %lld of axis %d is negative or overflows the element "
                 "count",
                 name.data, (long long)size, axis);
    }
    if (!view.data && tensor_get_count(&view))
        fail(arena->cx, NF_USAGE, "tensor \"%s\": `data` is NULL, but the tensor is not empty",
             name.data);
    return (NamedTensor){name, tensor_copy(arena, &view, view.elem)};
}

void import_tensors(Arena *arena, NfTensors tensors, NamedTensors *list)
{
    NamedTensors extended = *list;
    for (size_t i = 0; i < tensors.count; i++)
        PUSH(arena, extended, import_tensor(arena, &tensors.items[i]));
    *list = extended;
}

static size_t get_padded_size(size_t size)
{
    return (size / DATA_ALIGNMENT + 1) * DATA_ALIGNMENT;
}

/* Copies `data` to `*next` and advances it. At least one zero byte follows the copy. */
static void *append_padded(char **next, const void *data, size_t size)
{
    char *start = *next;
    *next += get_padded_size(size);
    memset(start + size, 0, get_padded_size(size) - size);
    return size ? memcpy(start, data, size) : start;
}

NfTensors export_tensors(Session *session, NamedTensors named)
{
    const NamedTensor *tensors = named.items;
    size_t count = named.count;
    size_t size = get_padded_size(count * sizeof(NfTensor));
    FOR_EACH (entry, named)
        size += get_padded_size(entry->name.size) + get_padded_size(sizeof entry->tensor.shape) +
                get_padded_size(tensor_count_bytes(&entry->tensor));
    NfTensor *items = (NfTensor *)buffer_extend(session->result, size);
    char *next = (char *)items + get_padded_size(count * sizeof(NfTensor));
    for (size_t i = 0; i < count; i++) {
        const Tensor *tensor = &tensors[i].tensor;
        items[i] = (NfTensor){.type = elem_get_name(tensor->elem), .rank = tensor->rank};
        items[i].name = append_padded(&next, tensors[i].name.data, tensors[i].name.size);
        items[i].shape = append_padded(&next, tensor->shape, sizeof tensor->shape);
        items[i].data = append_padded(&next, tensor->data, tensor_count_bytes(tensor));
    }
    return (NfTensors){items, count};
}
