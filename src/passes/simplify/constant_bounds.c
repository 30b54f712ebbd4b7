/* Bounds on the elements of small constants. */
#include "passes/simplify/simplify.h"

/* Larger constants are treated as weights, and their elements are not read. */
enum { MAX_INSPECTED = 1 << 16 };

/* Returns the range of `value`, or NULL if it is not a small constant or contains a NaN. */
static const ValueRange *get_small_constant_range(const Value *value)
{
    if (!is_constant(value) || !elem_is_computable(value->elem) ||
        constant_get_count(value->constant) > MAX_INSPECTED)
        return NULL;
    const ValueRange *range = constant_get_range(value->constant);
    return range->has_nan ? NULL : range;
}

bool is_constant_in_range(const Value *constant, double low, double high)
{
    const ValueRange *range = get_small_constant_range(constant);
    return range && low <= range->min && range->max <= high;
}

bool is_positive_constant(const Value *constant)
{
    const ValueRange *range = get_small_constant_range(constant);
    return range && range->min > 0;
}
