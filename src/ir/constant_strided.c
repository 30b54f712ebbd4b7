/* Reads strided views of a file without mapping its pages.
 *
 * The view is bisected until a part fits the buffer. A part that is dense in the source is read
 * whole. A chunk of a transpose needs a narrow strip of every row, and only these strips are
 * read. */
#include <stdlib.h>

#include "ir/constant_expr.h"

enum {
    MIN_SPARSITY = 4, /* A view is sparse if it spans this many times its element count. */
    MIN_STRIP_BYTES = 256,
    BUFFER_BYTES = 1 << 18,
};

typedef struct StridedReader {
    const Constant *source;
    int64_t size; /* The element size in bytes. */
    View result;
    int strip_axis; /* The contiguous axis of the source if strips are read, else -1. */
} StridedReader;

static int64_t get_axis_extent(const View *view, int axis)
{
    return (view->shape[axis] - 1) * view->strides[axis];
}

/* Returns the number of source elements from the view's lowest offset to its highest. */
static int64_t get_view_span(const View *view)
{
    int64_t count = 1;
    for (int axis = 0; axis < view->rank; axis++)
        count += llabs(get_axis_extent(view, axis));
    return count;
}

bool view_is_compact(const View *view)
{
    return get_view_span(view) <= 2 * view_get_count(view);
}

/* These two are not inlined, so that their buffers are not part of the recursion. */
__attribute__((noinline)) static void copy_span(const StridedReader *reader, char *to, View view)
{
    char bytes[BUFFER_BYTES];
    int64_t lowest = view.offset;
    for (int axis = 0; axis < view.rank; axis++)
        lowest += MIN(get_axis_extent(&view, axis), 0);
    read_unmapped(reader->source->mapping, bytes, reader->source->data + lowest * reader->size,
                  (size_t)(get_view_span(&view) * reader->size));
    view.offset -= lowest;
    view_copy_strided(to, reader->result.strides, bytes, &view, (size_t)reader->size);
}

__attribute__((noinline)) static void copy_strips(const StridedReader *reader, char *to,
                                                  const View *view)
{
    char strips[BUFFER_BYTES];
    int64_t length = view->shape[reader->strip_axis];
    View starts = *view;
    starts.shape[reader->strip_axis] = 1;
    for (int64_t i = 0, count = view_get_count(&starts); i < count; i++)
        read_unmapped(reader->source->mapping, strips + i * length * reader->size,
                      reader->source->data + view_get_range(&starts, i, 1).offset * reader->size,
                      (size_t)(length * reader->size));

    View read = view_make_dense(starts.rank, starts.shape);
    for (int axis = 0; axis < read.rank; axis++) {
        read.shape[axis] = view->shape[axis];
        read.strides[axis] = axis == reader->strip_axis ? 1 : read.strides[axis] * length;
    }
    view_copy_strided(to, reader->result.strides, strips, &read, (size_t)reader->size);
}

static int choose_split_axis(const StridedReader *reader, const View *view)
{
    int widest = reader->strip_axis;
    if (widest >= 0 && view->shape[widest] * reader->size > MAX_STRIP_BYTES)
        return widest;
    widest = -1;
    for (int axis = 0; axis < view->rank; axis++) {
        if (axis != reader->strip_axis && view->shape[axis] > 1 &&
            (widest < 0 ||
             llabs(get_axis_extent(view, axis)) > llabs(get_axis_extent(view, widest))))
            widest = axis;
    }
    return widest;
}

static void read_part(const StridedReader *reader, char *to, View view)
{
    if (reader->strip_axis >= 0 && view_get_count(&view) * reader->size <= BUFFER_BYTES) {
        copy_strips(reader, to, &view);
    } else if (reader->strip_axis < 0 && get_view_span(&view) * reader->size <= BUFFER_BYTES) {
        copy_span(reader, to, view);
    } else {
        int axis = choose_split_axis(reader, &view);
        int64_t length = view.shape[axis], half = length / 2;
        view.shape[axis] = half;
        read_part(reader, to, view);
        view.shape[axis] = length - half;
        view.offset += half * view.strides[axis];
        read_part(reader, to + half * reader->result.strides[axis] * reader->size, view);
    }
}

void read_strided_view(char *to, const Constant *source, const View *view)
{
    StridedReader reader = {source, (int64_t)elem_count_bytes(source->elem, 1),
                            view_make_dense(view->rank, view->shape), .strip_axis = -1};
    bool is_sparse = source->mapping->file != NO_FILE &&
                     get_view_span(view) / MIN_SPARSITY >= view_get_count(view);
    for (int axis = 0; is_sparse && axis < view->rank; axis++) {
        if (view->strides[axis] == 1 && view->shape[axis] * reader.size >= MIN_STRIP_BYTES)
            reader.strip_axis = axis;
    }
    read_part(&reader, to, *view);
}
