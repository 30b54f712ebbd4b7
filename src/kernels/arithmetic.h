/* Element-wise addition, subtraction, multiplication and division of float arrays. */
#ifndef NETFOLD_KERNELS_ARITHMETIC_H
#define NETFOLD_KERNELS_ARITHMETIC_H

#include "kernels/elem.h"

typedef enum {
    ARITHMETIC_ADD,
    ARITHMETIC_SUB,
    ARITHMETIC_MUL,
    ARITHMETIC_DIV,
    ARITHMETIC_ROUNDED_DIV /* Rounded to the nearest integer, ties to even. */
} Arithmetic;

/* Computes to[i] = a[i] `operation` b[i] for a computable float type. `to` may alias an operand,
 * and all pointers may be unaligned. */
void compute_arithmetic(Arithmetic operation, ElemType elem, void *to, const void *a, const void *b,
                        int64_t count);

#endif
