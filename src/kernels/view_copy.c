/* Copying strided views. Axes are merged, and the last one or two are copied as a plane: by rows
 * where the source has them, and else in tiles that read and write whole cache lines. */
#include <stdlib.h>

#include "kernels/simd.h"
#include "kernels/tensor.h"

/* Strides are in bytes. */
typedef struct Axis {
    int64_t size, from, to;
} Axis;

enum { VECTOR_BYTES = 16, TILE_BYTES = 256, CACHE_LINE = 64 };

typedef uint8_t Bytes __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t Halves __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t Words __attribute__((vector_size(VECTOR_BYTES)));

#ifdef __clang__
#define SHUFFLE(Type, a, b, ...) (Bytes) __builtin_shufflevector((Type)(a), (Type)(b), __VA_ARGS__)
#else
#define SHUFFLE(Type, a, b, ...) \
    (Bytes) __builtin_shuffle((Type)(a), (Type)(b), (Type){__VA_ARGS__})
#endif

/* pair = a[0], b[0], a[1], b[1], ... */
INLINE void interleave_vectors(Bytes *pair, Bytes a, Bytes b, int size)
{
    if (size == 4) {
        pair[0] = SHUFFLE(Words, a, b, 0, 4, 1, 5);
        pair[1] = SHUFFLE(Words, a, b, 2, 6, 3, 7);
    } else if (size == 2) {
        pair[0] = SHUFFLE(Halves, a, b, 0, 8, 1, 9, 2, 10, 3, 11);
        pair[1] = SHUFFLE(Halves, a, b, 4, 12, 5, 13, 6, 14, 7, 15);
    } else {
        pair[0] = SHUFFLE(Bytes, a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
        pair[1] =
            SHUFFLE(Bytes, a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
    }
}

#define UNROLLED _Pragma("GCC unroll 16")

/* Transposes a square of one vector per side, by log2(side) perfect shuffles. */
INLINE void transpose_square(char *to, const char *from, const int64_t *offsets, int size)
{
    const int side = VECTOR_BYTES / size, rounds = __builtin_ctz((unsigned)side);
    Bytes rows[2][VECTOR_BYTES];
    UNROLLED for (int i = 0; i < side; i++) memcpy(&rows[0][i], from + offsets[i], VECTOR_BYTES);
    UNROLLED for (int round = 0; round < rounds; round++)
    {
        const Bytes *old = rows[round % 2];
        UNROLLED for (int i = 0; i < side / 2; i++)
            interleave_vectors(&rows[!(round % 2)][i + i], old[i], old[i + side / 2], size);
    }
    UNROLLED for (int i = 0; i < side; i++)
        memcpy(to + (ptrdiff_t)i * TILE_BYTES, &rows[rounds % 2][i], VECTOR_BYTES);
}

/* Two axes that are one in the result, such as a filter's inputs and taps. */
typedef struct Columns {
    Axis outer, inner;
} Columns;

/* A tile's columns start at `offsets` in the source, and are contiguous there. Both sides are at
 * least one vector long, and the last square of each overlaps the previous one. The tile is
 * gathered in a buffer, because rows whose distance is a power of two evict each other from the
 * cache. */
INLINE void transpose_tile(char *to, const char *from, Axis rows, const int64_t *offsets,
                           int64_t columns, int size)
{
    const int64_t side = VECTOR_BYTES / size;
    char tile[TILE_BYTES * TILE_BYTES];
    /* The hardware prefetcher does not detect such short ranges. */
    for (int64_t column = 0; column < columns; column++) {
        for (int64_t offset = 0; offset < rows.size * size + CACHE_LINE; offset += CACHE_LINE)
            __builtin_prefetch(from + offsets[column] + MIN(offset, rows.size * size - 1), 0, 2);
    }
    for (int64_t j = 0; j < columns; j += side) {
        int64_t column = MIN(j, columns - side);
        for (int64_t i = 0; i < rows.size; i += side) {
            int64_t row = MIN(i, rows.size - side);
            transpose_square(tile + row * TILE_BYTES + column * size, from + row * size,
                             offsets + column, size);
        }
    }
    for (int64_t row = 0; row < rows.size; row++)
        memcpy(to + row * rows.to, tile + row * TILE_BYTES, (size_t)(columns * size));
}

/* Returns `index`, moved back if necessary so that the tile has at least one vector of elements. */
INLINE int64_t get_tile_start(int64_t index, int64_t count, int size)
{
    return MIN(index, count - VECTOR_BYTES / size);
}

INLINE void transpose_tiles(char *to, const char *from, Axis rows, const Columns *columns, int size)
{
    const int64_t side = TILE_BYTES / size, count = columns->outer.size * columns->inner.size;
    for (int64_t j = 0; j < count; j += side) {
        int64_t column = get_tile_start(j, count, size), width = MIN(side, count - column);
        int64_t outer = column / columns->inner.size, inner = column % columns->inner.size;
        int64_t offsets[TILE_BYTES];
        for (int64_t k = 0; k < width; k++) {
            offsets[k] = outer * columns->outer.from + inner * columns->inner.from;
            if (++inner == columns->inner.size) {
                inner = 0;
                outer++;
            }
        }
        for (int64_t i = 0; i < rows.size; i += side) {
            int64_t row = get_tile_start(i, rows.size, size);
            Axis tile_rows = {MIN(side, rows.size - row), rows.from, rows.to};
            transpose_tile(to + row * rows.to + column * size, from + row * size, tile_rows,
                           offsets, width, size);
        }
    }
}

VECTORIZED static void transpose_plane(char *to, const char *from, Axis rows,
                                       const Columns *columns, int64_t size)
{
    if (size == 1)
        transpose_tiles(to, from, rows, columns, 1);
    else if (size == 2)
        transpose_tiles(to, from, rows, columns, 2);
    else
        transpose_tiles(to, from, rows, columns, 4);
}

INLINE void gather_plane(char *restrict to, const char *restrict from, Axis rows, Axis columns,
                         size_t size)
{
    for (int64_t row = 0; row < rows.size; row++, to += rows.to, from += rows.from) {
        for (int64_t column = 0; column < columns.size; column++)
            memcpy(to + column * columns.to, from + column * columns.from, size);
    }
}

INLINE void gather_tiles(char *to, const char *from, Axis rows, Axis columns, int size)
{
    const int64_t side = TILE_BYTES / size;
    for (int64_t column = 0; column < columns.size; column += side) {
        for (int64_t row = 0; row < rows.size; row += side) {
            Axis tile_rows = rows, tile_columns = columns;
            tile_rows.size = MIN(side, rows.size - row);
            tile_columns.size = MIN(side, columns.size - column);
            gather_plane(to + row * rows.to + column * columns.to,
                         from + row * rows.from + column * columns.from, tile_rows, tile_columns,
                         (size_t)size);
        }
    }
}

/* Each row repeats one element. */
INLINE void fill_rows(char *to, const char *from, Axis rows, int64_t count, int size)
{
    for (int64_t row = 0; row < rows.size; row++, to += rows.to, from += rows.from) {
        uint64_t element;
        memcpy(&element, from, (size_t)size);
        for (int64_t column = 0; column < count; column++)
            memcpy(to + column * size, &element, (size_t)size);
    }
}

INLINE void copy_fixed_size_plane(char *to, const char *from, Axis rows, Axis columns, int size)
{
    if (columns.from == 0 && columns.to == size)
        fill_rows(to, from, rows, columns.size, size);
    else if (columns.from == 2 * size && columns.to == size) /* With known steps it vectorizes. */
        gather_plane(to, from, rows, (Axis){columns.size, 2 * (int64_t)size, size}, (size_t)size);
    else
        gather_tiles(to, from, rows, columns, size);
}

VECTORIZED static void copy_plane(char *to, const char *from, Axis rows, Axis columns, int64_t size)
{
    if (size == 1)
        copy_fixed_size_plane(to, from, rows, columns, 1);
    else if (size == 2)
        copy_fixed_size_plane(to, from, rows, columns, 2);
    else if (size == 4)
        copy_fixed_size_plane(to, from, rows, columns, 4);
    else if (size == 8)
        copy_fixed_size_plane(to, from, rows, columns, 8);
    else
        gather_plane(to, from, rows, columns, (size_t)size);
}

/* Lists the axes that are longer than 1, from the result's densest on, and returns their number. */
static int sort_axes(Axis *axes, const View *view, const int64_t *to_strides, int64_t size)
{
    int count = 0;
    for (int axis = view->rank - 1; axis >= 0; axis--) {
        if (view->shape[axis] == 1)
            continue;
        int index = count++;
        for (; index > 0 && axes[index - 1].to > to_strides[axis] * size; index--)
            axes[index] = axes[index - 1];
        axes[index] =
            (Axis){view->shape[axis], view->strides[axis] * size, to_strides[axis] * size};
    }
    return count;
}

/* Like sort_axes(), with adjacent axes merged. A range that is contiguous on both sides becomes one
 * larger element. */
static int merge_axes(Axis *axes, const View *view, const int64_t *to_strides, int64_t *size)
{
    int count = 0;
    for (int i = 0, sorted = sort_axes(axes, view, to_strides, *size); i < sorted; i++) {
        Axis next = axes[i];
        Axis *last = count > 0 ? &axes[count - 1] : NULL;
        if (!last && next.from == *size && next.to == *size)
            *size *= next.size;
        else if (last && next.from == last->from * last->size && next.to == last->to * last->size)
            last->size *= next.size;
        else
            axes[count++] = next;
    }
    while (count < 2)
        axes[count++] = (Axis){.size = 1};
    return count;
}

/* Returns whether the plane of the first two axes can be copied by transposing vectors. If so, and
 * the third axis continues the first in the result, moves that axis from `axes` into `columns`. */
static bool find_columns(Axis *axes, int count, int64_t size, Columns *columns)
{
    if ((size != 1 && size != 2 && size != 4) || axes[0].to != size || axes[0].from == 0 ||
        axes[1].from != size || axes[1].size * size < VECTOR_BYTES)
        return false;
    bool continues = count > 2 && axes[2].to == axes[0].size * size;
    *columns = (Columns){continues ? axes[2] : (Axis){.size = 1}, axes[0]};
    if (columns->outer.size * columns->inner.size * size < VECTOR_BYTES)
        return false;
    if (continues)
        axes[2].size = 1;
    return true;
}

void view_copy_strided(void *to, const int64_t *to_strides, const void *source, const View *view,
                       size_t elem_size)
{
    if (view_get_count(view) == 0)
        return;
    Axis axes[MAX_RANK];
    int64_t size = (int64_t)elem_size;
    int count = merge_axes(axes, view, to_strides, &size);

    /* The plane's rows are the axis along which the source is densest. */
    for (int i = 2; i < count; i++) {
        if (axes[i].from != 0 && llabs(axes[i].from) < MIN(llabs(axes[1].from), CACHE_LINE)) {
            Axis denser = axes[i];
            axes[i] = axes[1];
            axes[1] = denser;
        }
    }

    Columns columns;
    bool transposes = find_columns(axes, count, size, &columns);
    int64_t index[MAX_RANK] = {0}, to_offset = 0, from_offset = view->offset * (int64_t)elem_size;
    for (int i = 0; i < count;) {
        char *plane = (char *)to + to_offset;
        if (transposes)
            transpose_plane(plane, (const char *)source + from_offset, axes[1], &columns, size);
        else
            copy_plane(plane, (const char *)source + from_offset, axes[1], axes[0], size);
        for (i = 2; i < count; i++) {
            int64_t step = ++index[i] < axes[i].size ? 1 : 1 - axes[i].size;
            to_offset += step * axes[i].to;
            from_offset += step * axes[i].from;
            if (step == 1)
                break;
            index[i] = 0;
        }
    }
}

void view_copy(void *to, const void *source, const View *view, size_t elem_size)
{
    View dense = view_make_dense(view->rank, view->shape);
    view_copy_strided(to, dense.strides, source, view, elem_size);
}

void view_copy_range(void *to, const void *source, const View *view, int64_t first, int64_t count,
                     size_t elem_size)
{
    for (int64_t done = 0; done < count;) {
        View run = view_get_range(view, first + done, count - done);
        view_copy((char *)to + (size_t)done * elem_size, source, &run, elem_size);
        done += view_get_count(&run);
    }
}
