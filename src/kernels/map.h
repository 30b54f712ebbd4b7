/* Applies an element-wise loop to whole tensors, with broadcasting and on all cores. */
#ifndef NETFOLD_KERNELS_MAP_H
#define NETFOLD_KERNELS_MAP_H

#include "kernels/tensor.h"

enum { MAX_MAP_OPERANDS = 3 };

/* Computes `count` results from as many elements of each operand. */
typedef void MapLoop(void *to, const void *const *operands, int64_t count, const void *data);

/* Computes `result` with `loop`. No type may be packed, and the operands must broadcast to the
 * result. */
void map_tensors(Context *cx, MapLoop *loop, const void *data, const Tensor *operands, int count,
                 Tensor *result);

#endif
