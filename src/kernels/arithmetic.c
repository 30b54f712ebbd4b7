/* Element-wise arithmetic. 16-bit floats are computed in f32, which has enough precision that
 * double rounding does not change the result. */
#include "kernels/arithmetic.h"

#include <tgmath.h>

#include "kernels/simd.h"

enum { BLOCK = 512 };

#define EACH(expression)                \
    for (int64_t i = 0; i < count; i++) \
        to[i] = expression;             \
    break

/* clang-format off */
#define DEFINE_LOOP(name, Number)                                                                  \
    VECTORIZED static void name(Arithmetic operation, void *result, const void *left,             \
                                const void *right, int64_t count)                                  \
    {                                                                                              \
        typedef Number Unaligned __attribute__((aligned(1)));                                      \
        Unaligned *to = result;                                                                    \
        const Unaligned *a = left, *b = right;                                                     \
        switch (operation) {                                                                       \
        case ARITHMETIC_ADD: EACH(a[i] + b[i]);                                                    \
        case ARITHMETIC_SUB: EACH(a[i] - b[i]);                                                    \
        case ARITHMETIC_MUL: EACH(a[i] * b[i]);                                                    \
        case ARITHMETIC_DIV: EACH(a[i] / b[i]);                                                    \
        case ARITHMETIC_ROUNDED_DIV: EACH(rint(a[i] / b[i]));                                      \
        }                                                                                          \
    }
/* clang-format on */

DEFINE_LOOP(arithmetic_f32, float)
DEFINE_LOOP(arithmetic_f64, double)

static void compute_16_bit_arithmetic(Arithmetic operation, ElemType elem, char *to, const char *a,
                                      const char *b, int64_t count)
{
    for (int64_t first = 0; first < count; first += BLOCK) {
        int64_t length = MIN(BLOCK, count - first);
        size_t offset = elem_count_bytes(elem, first);
        float left[BLOCK], right[BLOCK];
        convert_elements(left, ELEM_F32, a + offset, elem, length);
        convert_elements(right, ELEM_F32, b + offset, elem, length);
        arithmetic_f32(operation, left, left, right, length);
        convert_elements(to + offset, elem, left, ELEM_F32, length);
    }
}

void compute_arithmetic(Arithmetic operation, ElemType elem, void *to, const void *a, const void *b,
                        int64_t count)
{
    if (elem == ELEM_F32)
        arithmetic_f32(operation, to, a, b, count);
    else if (elem == ELEM_F64)
        arithmetic_f64(operation, to, a, b, count);
    else
        compute_16_bit_arithmetic(operation, elem, to, a, b, count);
}
