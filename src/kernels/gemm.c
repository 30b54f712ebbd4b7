/* A tile of c stays in registers while a few rows of a are multiplied by a panel of b. If a has
 * many rows, blocks of b are first packed into dense panels that stay in the cache. */
#include "kernels/gemm.h"

#include <string.h>

#include "base/parallel.h"
#include "kernels/simd.h"
#include "kernels/tensor.h"

enum {
    TILE_ROWS = 6,
    MIN_TILE_COLUMNS = 8,
    MAX_TILE_COLUMNS = 64,
    LINE_FLOATS = 16,
    PREFETCH_ROWS = 4,
    PREFETCH_COLUMNS = 64,
    BLOCK_DEPTH = 384,
    BLOCK_COLUMNS = 256,
    /* Up to this many rows of a, packing costs more than it saves, and b is read UNPACKED_DEPTH
     * rows at a time. */
    MAX_UNPACKED_ROWS = 32,
    UNPACKED_DEPTH = 32,
    PARTS_PER_WORKER = 4,
};

static_assert(sizeof(float) * BLOCK_DEPTH * BLOCK_COLUMNS <= GEMM_SCRATCH_BYTES, "a block fits");

typedef float Float __attribute__((aligned(1)));

/* Computes a product of at most TILE_ROWS rows and of whole tiles. It has `b_rows`, and b's column
 * stride is that between panels. */
typedef struct Kernel {
    void (*multiply)(const Gemm *tiles);
    int64_t columns;
} Kernel;

#define UNROLLED _Pragma("GCC unroll 8")
#define FOR_TILE(i, j, rows, count) \
    UNROLLED for (int i = 0; i < (rows); i++) UNROLLED for (int j = 0; j < (count); j++)

/* A tile is `count` vectors of `lanes` floats wide. Subtracting zeros broadcasts. */
/* clang-format off */
#define DEFINE_KERNEL(name, target, lanes, count, multiply_add)                                    \
    target INLINE void multiply_rows_##name(const Gemm *tiles, int rows)                           \
    {                                                                                              \
        typedef float Vector __attribute__((vector_size(4 * (lanes)), aligned(1)));                \
        const Gemm p = *tiles;                                                                     \
        const Float *panel = p.b.data, *start = p.start.data;                                      \
        for (float *c = p.c, *end = c + p.n; c < end; c += (int64_t)(lanes) * (count)) {           \
            Vector sums[TILE_ROWS][count];                                                         \
            FOR_TILE(i, j, rows, count)                                                            \
                sums[i][j] = p.start.column_stride                                                 \
                                 ? ((const Vector *)(start + i * p.start.row_stride))[j]           \
                                 : start[i * p.start.row_stride] - (Vector){0};                    \
            const Float *a = p.a.data;                                                             \
            for (int64_t k = 0; k < p.k; k++, a += p.a.column_stride) {                            \
                __builtin_prefetch(panel + p.b_rows[k] + PREFETCH_COLUMNS);                        \
                const Vector *b = (const Vector *)(panel + p.b_rows[k]);                           \
                FOR_TILE(i, j, rows, count)                                                        \
                    sums[i][j] = multiply_add(a[i * p.a.row_stride] - (Vector){0}, b[j],           \
                                              sums[i][j]);                                         \
            }                                                                                      \
            FOR_TILE(i, j, rows, count)                                                            \
                ((Vector *)(c + i * p.c_stride))[j] = sums[i][j];                                  \
            start += p.start.column_stride * (lanes) * (count);                                    \
            panel += p.b.column_stride;                                                            \
        }                                                                                          \
    }                                                                                              \
    target static void multiply_##name(const Gemm *tiles)                                          \
    {                                                                                              \
        UNROLLED for (int rows = 1; rows <= TILE_ROWS; rows++)                                     \
            if (tiles->m == rows)                                                                  \
                multiply_rows_##name(tiles, rows);                                                 \
    }                                                                                              \
    static const Kernel name##_kernel = {multiply_##name, (int64_t)(lanes) * (count)};
/* clang-format on */

#if defined(__aarch64__)
#include <arm_neon.h>
#define MULTIPLY_ADD(a, b, c) vfmaq_f32(c, a, b)
DEFINE_KERNEL(baseline, , 4, 4, MULTIPLY_ADD)
#else
#define MULTIPLY_ADD(a, b, c) ((a) * (b) + (c))
DEFINE_KERNEL(baseline, , 4, 2, MULTIPLY_ADD)
#endif

#if defined(__x86_64__)
#include <immintrin.h>
DEFINE_KERNEL(avx2, __attribute__((target("avx2,fma"))), 8, 2, _mm256_fmadd_ps)
DEFINE_KERNEL(avx512, __attribute__((target("avx512f"))), 16, 4, _mm512_fmadd_ps)
#endif

/* Returns the widest kernel that the processor supports and that `columns` fills. */
static Kernel choose_kernel(int64_t columns)
{
#if defined(__x86_64__)
    if (columns > avx512_kernel.columns / 2 && __builtin_cpu_supports("avx512f"))
        return avx512_kernel;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return avx2_kernel;
#endif
    (void)columns;
    return baseline_kernel;
}

INLINE Matrix offset_matrix(Matrix matrix, int64_t row, int64_t column)
{
    matrix.data =
        (const Float *)matrix.data + row * matrix.row_stride + column * matrix.column_stride;
    return matrix;
}

INLINE Gemm gemm_slice_result(Gemm full, int64_t row, int64_t rows, int64_t column, int64_t columns)
{
    Gemm part = full;
    part.m = MIN(rows, full.m - row);
    part.n = MIN(columns, full.n - column);
    part.a = offset_matrix(full.a, row, 0);
    part.b = offset_matrix(full.b, 0, column);
    part.c = (float *)full.c + row * full.c_stride + column;
    if (full.start.data)
        part.start = offset_matrix(full.start, row, column);
    return part;
}

/* Returns the product of `count` terms from index `first`, accumulated onto the earlier terms. */
INLINE Gemm gemm_slice_depth(Gemm full, int64_t first, int64_t count)
{
    static const float zero;
    Gemm part = full;
    part.k = MIN(count, full.k - first);
    part.a = offset_matrix(full.a, 0, first);
    if (full.b_rows)
        part.b_rows += first;
    else
        part.b = offset_matrix(full.b, first, 0);
    if (first > 0)
        part.start = (Matrix){full.c, full.c_stride, 1};
    else if (!full.start.data)
        part.start = (Matrix){&zero};
    return part;
}

INLINE int64_t get_row_offset(const Gemm *product, int64_t k)
{
    return product->b_rows ? product->b_rows[k] : k * product->b.row_stride;
}

/* Lays b out as dense panels of `width` columns, the last filled up with zeros. */
VECTORIZED static void pack_panels(float *panels, const Gemm *block, int64_t width)
{
    const Gemm p = *block;
    int64_t tiled_columns = p.n - p.n % width;
    memset(panels + tiled_columns * p.k, 0,
           tiled_columns < p.n ? (size_t)(width * p.k) * sizeof(float) : 0);
    for (int64_t column = 0; p.b.column_stride != 1 && column < p.n; column += width) {
        View view = {2, {p.k, MIN(width, p.n - column)}, {p.b.row_stride, p.b.column_stride}};
        view_copy_strided(panels + column * p.k, (const int64_t[]){width, 1},
                          offset_matrix(p.b, 0, column).data, &view, sizeof(float));
    }
    /* Contiguous rows are read sequentially, which maximizes memory bandwidth. */
    for (int64_t k = 0; p.b.column_stride == 1 && k < p.k; k++) {
        const Float *b = p.b.data, *row = b + get_row_offset(&p, k);
        for (int64_t i = 0; !p.b_rows && k + PREFETCH_ROWS < p.k && i < tiled_columns;
             i += LINE_FLOATS)
            __builtin_prefetch(row + PREFETCH_ROWS * p.b.row_stride + i);
        for (int64_t column = 0; column < tiled_columns; column += width)
            for (int64_t i = 0; i < width; i += MIN_TILE_COLUMNS)
                memcpy(panels + column * p.k + k * width + i, row + column + i,
                       MIN_TILE_COLUMNS * sizeof(float));
        if (tiled_columns < p.n)
            memcpy(panels + tiled_columns * p.k + k * width, row + tiled_columns,
                   (size_t)(p.n - tiled_columns) * sizeof(float));
    }
}

/* Computes a tile that extends past the edge of c in a temporary buffer. */
static void multiply_edge(Kernel kernel, const Gemm *edge)
{
    float buffer[TILE_ROWS][MAX_TILE_COLUMNS] = {0};
    size_t bytes = (size_t)edge->n * sizeof(float);
    Gemm tile = *edge;
    tile.c = buffer;
    tile.c_stride = MAX_TILE_COLUMNS;
    for (int64_t i = 0; edge->start.column_stride && i < edge->m; i++) {
        memcpy(buffer[i], offset_matrix(edge->start, i, 0).data, bytes);
        tile.start = (Matrix){buffer, MAX_TILE_COLUMNS, 1};
    }
    kernel.multiply(&tile);
    for (int64_t i = 0; i < edge->m; i++)
        memcpy((float *)edge->c + i * edge->c_stride, buffer[i], bytes);
}

/* Without `panels`, b is read in place and must consist of whole tiles. */
static void multiply_block(Kernel kernel, Gemm block, float *panels)
{
    int64_t offsets[BLOCK_DEPTH], tiled_columns = block.n & -kernel.columns;
    if (panels) {
        pack_panels(panels, &block, kernel.columns);
        block.b = (Matrix){panels, kernel.columns, block.k};
    }
    if (panels || !block.b_rows) {
        for (int64_t k = 0; k < block.k; k++)
            offsets[k] = k * block.b.row_stride;
        block.b_rows = offsets;
    }
    for (int64_t row = 0, rows; row < block.m; row += rows) {
        /* A tile with few rows is latency-bound, so the last two tiles split their rows evenly. */
        int64_t remaining_rows = block.m - row;
        rows =
            remaining_rows <= TILE_ROWS ? remaining_rows : MIN(TILE_ROWS, (remaining_rows + 1) / 2);
        Gemm tiles = gemm_slice_result(block, row, rows, 0, tiled_columns);
        tiles.b.column_stride *= kernel.columns;
        kernel.multiply(&tiles);
        if (tiled_columns < block.n) {
            tiles = gemm_slice_result(block, row, rows, tiled_columns, kernel.columns);
            multiply_edge(kernel, &tiles);
        }
    }
}

static void multiply_blocks(Kernel kernel, const Gemm *product, int64_t depth, float *panels)
{
    for (int64_t k = 0; k < MAX(product->k, 1); k += depth)
        for (int64_t column = 0; column < product->n; column += BLOCK_COLUMNS)
            multiply_block(kernel,
                           gemm_slice_result(gemm_slice_depth(*product, k, depth), 0, product->m,
                                             column, BLOCK_COLUMNS),
                           panels);
}

#define DEFINE_PLAIN_PRODUCT(name, T)                                                           \
    static void name(const Gemm *p)                                                             \
    {                                                                                           \
        const T *a = p->a.data, *b = p->b.data, *start = p->start.data;                         \
        for (int64_t i = 0; i < p->m; i++) {                                                    \
            __typeof__(T) *c = (T *)p->c + i * p->c_stride;                                     \
            for (int64_t j = 0; j < p->n; j++)                                                  \
                c[j] = start ? start[i * p->start.row_stride + j * p->start.column_stride] : 0; \
            for (int64_t k = 0; k < p->k; k++) {                                                \
                T factor = a[i * p->a.row_stride + k * p->a.column_stride];                     \
                for (int64_t j = 0, n = p->n, row = get_row_offset(p, k); j < n; j++)           \
                    c[j] += factor * b[row + j * p->b.column_stride];                           \
            }                                                                                   \
        }                                                                                       \
    }

DEFINE_PLAIN_PRODUCT(multiply_doubles, double)
DEFINE_PLAIN_PRODUCT(multiply_integers, uint64_t)

void gemm_serial(const Gemm *product, void *scratch)
{
    if (product->elem != ELEM_F32) {
        (product->elem == ELEM_F64 ? multiply_doubles : multiply_integers)(product);
        return;
    }
    Kernel kernel = choose_kernel(product->n);
    bool packs = product->m > MAX_UNPACKED_ROWS || product->b.column_stride != 1;
    Gemm part =
        gemm_slice_result(*product, 0, product->m, 0, packs ? 0 : product->n & -kernel.columns);
    multiply_blocks(kernel, &part, product->b_rows ? BLOCK_DEPTH : UNPACKED_DEPTH, NULL);
    if (part.n == product->n)
        return;
    part = gemm_slice_result(*product, 0, product->m, part.n, product->n);
    multiply_blocks(kernel, &part, BLOCK_DEPTH, scratch);
}

/* The partition of a product into parallel tasks. */
typedef struct Tiling {
    const Gemm *product;
    int64_t rows, columns; /* The dimensions of one part. */
    int64_t column_parts;
    char *scratch;
} Tiling;

static void multiply_part(void *data, size_t index, int worker)
{
    const Tiling *tiling = data;
    int64_t row = (int64_t)index / tiling->column_parts * tiling->rows;
    int64_t column = (int64_t)index % tiling->column_parts * tiling->columns;
    Gemm part = gemm_slice_result(*tiling->product, row, tiling->rows, column, tiling->columns);
    gemm_serial(&part, tiling->scratch + (size_t)worker * GEMM_SCRATCH_BYTES);
}

void gemm(Context *cx, const Gemm *product)
{
    if (product->m == 0 || product->n == 0)
        return;
    double products = (double)product->m * (double)product->n * (double)product->k;
    int64_t workers =
        products < MIN_PARALLEL_PRODUCTS || product->elem != ELEM_F32 ? 1 : get_worker_count();
    Tiling tiling = {product, .scratch = heap_alloc(cx, (size_t)workers * GEMM_SCRATCH_BYTES)};
    if (workers == 1) {
        gemm_serial(product, tiling.scratch);
    } else {
        /* Parts that share columns each read them, so the longer side is split first. */
        int64_t parts = product->m > product->n ? 1 : PARTS_PER_WORKER * workers;
        int64_t min_columns =
            product->n < BLOCK_COLUMNS * workers ? MAX_TILE_COLUMNS : BLOCK_COLUMNS;
        tiling.columns = ceil_divide(product->n, parts * min_columns) * min_columns;
        tiling.column_parts = ceil_divide(product->n, tiling.columns);
        parts = tiling.column_parts < workers ? PARTS_PER_WORKER * workers : 1;
        tiling.rows = ceil_divide(product->m, parts * TILE_ROWS) * TILE_ROWS;
        parallel_for(cx, (size_t)(tiling.column_parts * ceil_divide(product->m, tiling.rows)),
                     multiply_part, &tiling);
    }
    heap_free(cx, tiling.scratch);
}
