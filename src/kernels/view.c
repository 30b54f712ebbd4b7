/* The algebra of strided views. */
#include <stdlib.h>

#include "kernels/tensor.h"

View view_make_dense(int rank, const int64_t *shape)
{
    View view = {.rank = rank};
    /* Unsigned, since the other axes of an empty tensor may have any size. */
    uint64_t stride = 1;
    for (int axis = rank - 1; axis >= 0; axis--) {
        view.shape[axis] = shape[axis];
        view.strides[axis] = (int64_t)stride;
        stride *= (uint64_t)shape[axis];
    }
    return view;
}

View view_broadcast(int rank, const int64_t *shape, int to_rank, const int64_t *to_shape)
{
    View dense = view_make_dense(rank, shape), view = {.rank = to_rank};
    for (int axis = 0; axis < to_rank; axis++) {
        int source_axis = axis - (to_rank - rank);
        view.shape[axis] = to_shape[axis];
        view.strides[axis] =
            source_axis >= 0 && shape[source_axis] != 1 ? dense.strides[source_axis] : 0;
    }
    return view;
}

int64_t view_get_count(const View *view)
{
    uint64_t count = 1;
    for (int axis = 0; axis < view->rank; axis++)
        count *= (uint64_t)view->shape[axis];
    return (int64_t)count;
}

View view_simplify(const View *view)
{
    View simple = {.shape = {1}, .strides = {1}, .offset = view->offset};
    for (int axis = 0; axis < view->rank; axis++) {
        int64_t size = view->shape[axis], stride = view->strides[axis];
        if (size == 1)
            continue;
        if (simple.rank > 0 && simple.strides[simple.rank - 1] == size * stride)
            size *= simple.shape[--simple.rank];
        simple.shape[simple.rank] = size;
        simple.strides[simple.rank++] = stride;
    }
    simple.rank = MAX(simple.rank, 1);
    return simple;
}

bool view_is_dense(const View *view)
{
    View simple = view_simplify(view);
    return simple.rank == 1 && simple.strides[0] == 1;
}

/* An index into the inner view's result is a mixed-radix number with one digit per axis. Views
 * compose if each outer axis splits into factors that step one digit each, and no digit ever
 * carries. */
typedef struct Composition {
    const View *inner;
    View digit_weights; /* Its strides are the digits' place values. */
    int64_t lowest[MAX_RANK], highest[MAX_RANK];
    View reversed; /* The result, last axis first. */
} Composition;

static bool compose_axis(Composition *c, int64_t size, int64_t stride)
{
    while (size > 1) {
        int digit = 0;
        while (digit < c->inner->rank - 1 && c->digit_weights.strides[digit] > llabs(stride))
            digit++;
        int64_t step = stride / c->digit_weights.strides[digit], base = c->inner->shape[digit];
        int64_t factor = llabs(step) * (size - 1) < base ? size : base / llabs(step);
        if (stride % c->digit_weights.strides[digit] != 0 || factor < 2 || size % factor != 0 ||
            c->reversed.rank == MAX_RANK)
            return false;
        (step < 0 ? c->lowest : c->highest)[digit] += step * (factor - 1);
        if (c->lowest[digit] < 0 || c->highest[digit] >= base)
            return false;
        c->reversed.shape[c->reversed.rank] = factor;
        c->reversed.strides[c->reversed.rank++] = step * c->inner->strides[digit];
        size /= factor;
        stride *= factor;
    }
    return true;
}

bool view_compose(const View *inner, const View *outer, View *composed)
{
    Composition c = {.inner = inner, .digit_weights = view_make_dense(inner->rank, inner->shape)};
    View result = {.offset = inner->offset};
    for (int digit = 0; digit < inner->rank; digit++) {
        int64_t start = outer->offset / c.digit_weights.strides[digit] % inner->shape[digit];
        c.lowest[digit] = c.highest[digit] = start;
        result.offset += start * inner->strides[digit];
    }
    for (int axis = outer->rank - 1; axis >= 0; axis--) {
        if (!compose_axis(&c, outer->shape[axis], outer->strides[axis]))
            return false;
    }
    for (int axis = c.reversed.rank - 1; axis >= 0; axis--) {
        result.shape[result.rank] = c.reversed.shape[axis];
        result.strides[result.rank++] = c.reversed.strides[axis];
    }
    *composed = view_simplify(&result);
    return true;
}

View view_get_range(const View *view, int64_t first, int64_t count)
{
    View run = *view;
    for (int axis = view->rank - 1; axis >= 0; axis--) {
        int64_t size = view->shape[axis], index = first % size;
        run.shape[axis] = MAX(1, MIN(count, size - index));
        run.offset += index * view->strides[axis];
        first /= size;
        count = run.shape[axis] == size ? count / size : 0;
    }
    return run;
}
