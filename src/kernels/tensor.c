/* Comparing, formatting and copying tensors. */
#include "kernels/tensor.h"

#include "base/str.h"

bool tensor_has_same_type(const Tensor *a, const Tensor *b)
{
    return a->elem == b->elem && a->rank == b->rank &&
           memcmp(a->shape, b->shape, (size_t)a->rank * sizeof *a->shape) == 0;
}

const char *tensor_format_type(Arena *arena, const Tensor *tensor)
{
    Str text = str_format(arena, "%s[", elem_get_name(tensor->elem));
    for (int axis = 0; axis < tensor->rank; axis++)
        text = str_format(arena, "%s%s%lld", text.data, axis ? "," : "",
                          (long long)tensor->shape[axis]);
    return str_format(arena, "%s]", text.data).data;
}

Tensor tensor_copy(Arena *arena, const Tensor *tensor, ElemType elem)
{
    Tensor copy = *tensor;
    copy.elem = elem;
    copy.data = arena_alloc(arena, tensor_count_bytes(&copy), 1);
    convert_elements(copy.data, elem, tensor->data, tensor->elem, tensor_get_count(tensor));
    return copy;
}
