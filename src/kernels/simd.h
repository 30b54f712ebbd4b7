/* Plain loops that the compiler vectorizes once per instruction set. */
#ifndef NETFOLD_KERNELS_SIMD_H
#define NETFOLD_KERNELS_SIMD_H

#include <stdint.h>
#include <string.h>

/* For static functions. The dynamic loader selects the version, which requires glibc and happens
 * before a sanitizer is initialized. Floating-point contraction is off, so all versions give the
 * same bits. */
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && \
    !defined(__SANITIZE_THREAD__) && !defined(__SANITIZE_ADDRESS__)
#define VECTORIZED __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define VECTORIZED
#endif

/* For the functions that vectorized loops call. */
#define INLINE static inline __attribute__((always_inline))

INLINE uint32_t float_to_bits(float number)
{
    uint32_t bits;
    memcpy(&bits, &number, sizeof bits);
    return bits;
}

INLINE float float_from_bits(uint32_t bits)
{
    float number;
    memcpy(&number, &bits, sizeof number);
    return number;
}

#endif
