/* Filling one input tensor with random values. Internal to the sampler. */
#ifndef NETFOLD_EVAL_SAMPLE_VALUES_H
#define NETFOLD_EVAL_SAMPLE_VALUES_H

#include "eval/sampler.h"
#include "kernels/random.h"

/* What an integer input is used for. */
typedef struct InputRole {
    const Value *indexed; /* The tensor with the shortest axis that it indexes, or NULL. */
    int axis;
    int64_t limit; /* The size of that axis, or INT64_MAX. */
    bool is_quantized;
    const Value *expected; /* A constant that it is tested for, or NULL. */
} InputRole;

typedef struct SampleRange {
    double low, high;
    bool is_integer;
    bool favors_high;
    bool favors_low;
} SampleRange;

/* Follows the uses of an integer `input` through the nodes that keep its values. */
InputRole find_input_role(const Value *input);

/* Narrows the range of `request` to what `input` can hold. `usual` gives the bounds of an index. */
SampleRange get_requested_range(const SampleRequest *request, const Tensor *input,
                                const InputRole *role, SampleRange usual);

void fill_from_range(Tensor *input, SampleRange range, Random random);

/* Fills `input` with its float default, each nonzero element scaled by a factor from [0.5, 1.5].
 * That keeps the sign and magnitude that the graph may rely on. Zeros become values from [0, 1]. */
void perturb_default(Tensor *input, Constant *default_value, Arena *arena, Random random);

#endif
