/* Pseudo-random numbers: a counter passed through SplitMix64's mixing function. */
#ifndef NETFOLD_KERNELS_RANDOM_H
#define NETFOLD_KERNELS_RANDOM_H

#include <math.h>
#include <stdint.h>

typedef struct Random {
    uint64_t state; /* Any number is a seed. */
} Random;

static inline uint64_t random_draw_bits(Random *random)
{
    uint64_t bits = random->state += 0x9e3779b97f4a7c15u;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9u;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebu;
    return bits ^ bits >> 31;
}

/* Returns a uniform number in [0, 1). */
static inline double random_draw_uniform(Random *random)
{
    return (double)(int64_t)(random_draw_bits(random) >> 11) * 0x1p-53;
}

static inline double random_draw_normal(Random *random)
{
    double radius = sqrt(-2 * log(1 - random_draw_uniform(random)));
    return radius * cos(2 * M_PI * random_draw_uniform(random));
}

#endif
