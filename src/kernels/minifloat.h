/* Floats of 8 bits or fewer. They are storage types, without arithmetic. */
#ifndef NETFOLD_KERNELS_MINIFLOAT_H
#define NETFOLD_KERNELS_MINIFLOAT_H

#include "kernels/elem.h"

/* Returns whether the functions below support `elem`. */
bool elem_is_minifloat(ElemType elem);

/* Converts `count` elements of type `elem` to f32, exactly. */
void minifloat_decode(float *to, const void *from, ElemType elem, int64_t count);

/* Converts from f32. Rounds to nearest even, and saturates to the largest finite number. */
void minifloat_encode(void *to, ElemType elem, const float *from, int64_t count);

#endif
