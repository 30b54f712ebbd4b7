/* NumPy's .npy files: all three versions, either order of axes and of bytes. */
#ifndef NETFOLD_CODECS_NPY_H
#define NETFOLD_CODECS_NPY_H

#include "base/output.h"
#include "kernels/tensor.h"

typedef struct NpyArray {
    Tensor tensor; /* Its data points into the file and can be unaligned. */
    bool column_major, big_endian;
} NpyArray;

/* Reads the header and checks that the bytes hold all elements. Fails with NF_INVALID, or with
 * NF_UNSUPPORTED for text, objects and records. */
NpyArray npy_open(Context *cx, Str bytes);

/* Copies `count` elements from `first` on, in row-major order and the machine's byte order. */
void npy_read(const NpyArray *array, int64_t first, int64_t count, void *destination);

/* Returns whether a .npy file can store `elem`. */
bool npy_has_type(ElemType elem);

/* Resizes `output` and writes `tensor` to it. The caller commits. */
void npy_write(Context *cx, Output *output, const Tensor *tensor);

#endif
