/* Finding input shapes for which a dimension of either graph reaches a given size. */
#ifndef NETFOLD_VERIFY_SIZING_H
#define NETFOLD_VERIFY_SIZING_H

#include "eval/sampler.h"
#include "verify/check.h"

/* Shapes are arrays of tensors without data, one per input of the reference. */
typedef struct Sizing {
    Arena *arena;
    const Pairing *pairing;
    DynamicAxes axes;
    const Tensor *base_shapes; /* The reference accepts these. */
} Sizing;

/* `size`, a dimension of the reference or of the candidate, is to lie in [min, max]. */
typedef struct SizeTarget {
    Dim size;
    bool is_of_candidate;
    int64_t min, max;
} SizeTarget;

/* A graph may reject the smallest shapes that reach a target, so there are several strategies. */
typedef enum SizingStrategy {
    RESIZE_ONE_GROUP,   /* Changes the size of one group of axes as little as possible. */
    RESIZE_TO_MULTIPLE, /* The same with a multiple of 32, for networks that halve an image. */
    RESIZE_ALL_GROUPS,  /* Multiplies all sizes by one factor, which keeps sums of sizes valid. */
    SIZING_STRATEGY_COUNT
} SizingStrategy;

bool shapes_meet_target(const Sizing *sizing, const Tensor *shapes, const SizeTarget *target);

/* Returns shapes that meet `target`, or NULL if `strategy` finds none. */
const Tensor *find_shapes(const Sizing *sizing, const SizeTarget *target, SizingStrategy strategy);

/* Returns the base shapes with the axes of one symbol doubled. */
const Tensor *double_symbol(const Sizing *sizing, Dim symbol);

/* Returns the element count of the largest input that has a dynamic axis. */
double count_largest_input(const Sizing *sizing, const Tensor *shapes);

/* Returns the largest ratio of an input's element count in `shapes` to that in the base shapes, or
 * infinity if an input is too large to allocate. */
double estimate_growth(const Sizing *sizing, const Tensor *shapes);

#endif
