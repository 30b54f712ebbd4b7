/* Functions of an f32 without branches or calls, so that loops over them vectorize. Each is within
 * 3 units in the last place, and keeps infinities and NaN. The polynomials are Chebyshev fits. */
#ifndef NETFOLD_KERNELS_FLOAT_MATH_H
#define NETFOLD_KERNELS_FLOAT_MATH_H

#include <math.h>

#include "kernels/simd.h"

/* The coefficients start with the constant. */
#define POLYNOMIAL(x, ...)                               \
    evaluate_polynomial(x, (const float[]){__VA_ARGS__}, \
                        sizeof((const float[]){__VA_ARGS__}) / sizeof(float))

INLINE float evaluate_polynomial(float x, const float *coefficients, int count)
{
    float sum = coefficients[count - 1];
#pragma GCC unroll 8
    for (int i = count - 2; i >= 0; i--)
        sum = sum * x + coefficients[i];
    return sum;
}

/* e^x = 2^n * e^r, where |r| <= ln(2) / 2. */
INLINE float exp_f32(float x)
{
    x = x < -104.0f ? -104.0f : x;
    x = x > 89.0f ? 89.0f : x;
    /* The sum's last place is 1, so its low bits are n. */
    const float shift = 0x1.8p23f;
    float shifted = x * 1.44269504f + shift, n = shifted - shift;
    float r = x - n * 0.693359375f + n * 2.12194440e-4f;
    float tail = POLYNOMIAL(r, 0.5f, 0.166666672f, 0.0416664667f, 0.00833331048f, 0.00139336498f,
                            0.000198910639f);
    /* 2^n in two factors, since it may lie outside the normal range. */
    uint32_t exponents = float_to_bits(shifted) - float_to_bits(shift) + 2 * 127,
             half = exponents / 2;
    return (1 + (r + r * r * tail)) * float_from_bits(half << 23) *
           float_from_bits((exponents - half) << 23);
}

INLINE float sigmoid_f32(float x)
{
    float small = exp_f32(-fabsf(x));
    return (x < 0 ? small : 1) / (1 + small);
}

INLINE float tanh_f32(float x)
{
    float magnitude = fabsf(x), square = x * x;
    float near = magnitude + magnitude * square *
                                 POLYNOMIAL(square, -0.333333284f, 0.133327693f, -0.0538509078f,
                                            0.0209971797f, -0.00609671418f);
    float far = 1 - 2 / (exp_f32(2 * magnitude) + 1);
    return copysignf(magnitude < 0.625f ? near : far, x);
}

INLINE float erf_f32(float x)
{
    float magnitude = fabsf(x) > 4 ? 4 : fabsf(x);
    float near =
        magnitude + magnitude * POLYNOMIAL(magnitude * magnitude, 0.128379166f, -0.37612626f,
                                           0.112835944f, -0.0268542115f, 0.00518908724f,
                                           -0.00080168643f, 7.87587487e-05f);
    float log_erfc =
        POLYNOMIAL(magnitude - 1, -1.8496058f, -2.63895345f, -0.843204141f, -0.0413113348f,
                   0.0097325379f, -0.00180944882f, 0.000224030489f, -1.32723617e-05f);
    return copysignf(magnitude < 1 ? near : 1 - exp_f32(log_erfc), x);
}

#endif
