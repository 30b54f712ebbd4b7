/* Concrete tensors, and strided views of them. */
#ifndef NETFOLD_KERNELS_TENSOR_H
#define NETFOLD_KERNELS_TENSOR_H

#include "base/arena.h"
#include "kernels/elem.h"

enum { MAX_RANK = 16 };

/* Dense and row-major. An absent operand has the element type ELEM_UNKNOWN. */
typedef struct Tensor {
    ElemType elem;
    int rank;
    int64_t shape[MAX_RANK];
    void *data;
} Tensor;

static inline int64_t tensor_get_count(const Tensor *tensor)
{
    int64_t count = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        count *= tensor->shape[axis];
    return count;
}

static inline size_t tensor_count_bytes(const Tensor *tensor)
{
    return elem_count_bytes(tensor->elem, tensor_get_count(tensor));
}

/* Returns whether the element types and shapes are equal. */
bool tensor_has_same_type(const Tensor *a, const Tensor *b);

/* Returns text such as `f32[1,3,8]`, for messages. */
const char *tensor_format_type(Arena *arena, const Tensor *tensor);

/* Returns a copy of `tensor` in `arena`, converted to `elem`. */
Tensor tensor_copy(Arena *arena, const Tensor *tensor, ElemType elem);

/* Element (i, j, ...) of a view is element offset + i*strides[0] + j*strides[1] + ... of its
 * source. Transposing, slicing, reversing and broadcasting are all views. */
typedef struct View {
    int rank;
    int64_t shape[MAX_RANK];
    int64_t strides[MAX_RANK];
    int64_t offset;
} View;

/* Returns the identity view of a dense row-major tensor. */
View view_make_dense(int rank, const int64_t *shape);

/* Returns the view that broadcasts a dense tensor of `shape` to `to_shape`. */
View view_broadcast(int rank, const int64_t *shape, int to_rank, const int64_t *to_shape);

int64_t view_get_count(const View *view);

/* Returns whether the elements are contiguous in the source. The view must not be empty. */
bool view_is_dense(const View *view);

/* Returns an equivalent view with the fewest axes, but at least one. The view must not be empty. */
View view_simplify(const View *view);

/* Stores the single view that equals `outer` applied to the dense result of `inner`. Returns false
 * if there is none. Both views must be simplified, and so is the result. */
bool view_compose(const View *inner, const View *outer, View *composed);

/* Returns the longest range of at most `count` elements from index `first` that is itself a
 * view. */
View view_get_range(const View *view, int64_t first, int64_t count);

/* Gathers the view's elements into dense memory. The source may be unaligned. */
void view_copy(void *to, const void *source, const View *view, size_t elem_size);

/* Like view_copy(), for `count` elements from index `first`. */
void view_copy_range(void *to, const void *source, const View *view, int64_t first, int64_t count,
                     size_t elem_size);

/* Like view_copy(), into memory with `to_strides`, which are positive and count elements. */
void view_copy_strided(void *to, const int64_t *to_strides, const void *source, const View *view,
                       size_t elem_size);

#endif
