/* Matrix multiplication. Each sum runs over k in order, so the result depends neither on the number
 * of threads nor on the tiling. */
#ifndef NETFOLD_KERNELS_GEMM_H
#define NETFOLD_KERNELS_GEMM_H

#include "kernels/elem.h"

/* Element (i, j) is element i*row_stride + j*column_stride of the data, which may be unaligned if
 * it is f32. Swap the strides to transpose. */
typedef struct Matrix {
    const void *data;
    int64_t row_stride, column_stride;
} Matrix;

/* c[m, n] = start[m, n] + a[m, k] * b[k, n], in f32, f64, i64 or u64. Any size may be 0. */
typedef struct Gemm {
    ElemType elem;
    int64_t m, n, k;
    Matrix a, b;
    void *c;
    int64_t c_stride; /* Between rows. */
    Matrix start;     /* Zeros if its data is NULL. Its column stride is 0 or 1. It may alias c. */
    const int64_t
        *b_rows; /* Optional: the offset of each row of b. The rows are then contiguous. */
} Gemm;

/* Computes `product`, on all cores if it is large enough. */
void gemm(Context *cx, const Gemm *product);

/* With fewer multiplications, one thread is faster than several. */
enum { MIN_PARALLEL_PRODUCTS = 1 << 19 };

/* A multiple of this many columns is fastest. */
enum { GEMM_COLUMNS = 16 };

enum { GEMM_SCRATCH_BYTES = 384 << 10 };

/* Computes `product` on the calling thread, for tasks of parallel_for(). `scratch` is
 * GEMM_SCRATCH_BYTES from heap_alloc(). */
void gemm_serial(const Gemm *product, void *scratch);

#endif
