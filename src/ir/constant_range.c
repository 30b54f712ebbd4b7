/* The value range of a constant. It is cached, because rules query it in every sweep. */
#include <math.h>

#include "ir/constant_estimate.h"
#include "ir/constant_expr.h"

#define EMPTY_RANGE ((ValueRange){.min = INFINITY, .max = -INFINITY, .nonzero_abs_min = INFINITY})

static void include_number(ValueRange *range, double number)
{
    double magnitude = fabs(number);
    if (isnan(number)) {
        range->has_nan = true;
        return;
    }
    range->min = MIN(range->min, number);
    range->max = MAX(range->max, number);
    range->abs_max = MAX(range->abs_max, magnitude);
    if (magnitude == 0)
        range->has_zero = true;
    else
        range->nonzero_abs_min = MIN(range->nonzero_abs_min, magnitude);
}

const ValueRange *constant_get_range(Constant *constant)
{
    if (constant->range)
        return constant->range;
    ValueRange range = EMPTY_RANGE;
    const char *data = constant_load(constant);
    double numbers[256];
    for (int64_t done = 0; done < constant->count; done += (int64_t)COUNT_OF(numbers)) {
        int64_t run = MIN(constant->count - done, (int64_t)COUNT_OF(numbers));
        convert_elements(numbers, ELEM_F64, data + elem_count_bytes(constant->elem, done),
                         constant->elem, run);
        for (int64_t i = 0; i < run; i++)
            include_number(&range, numbers[i]);
    }
    return constant->range = arena_copy(constant->arena, &range, 1, sizeof range);
}

enum {
    MAX_READ_COUNT = 1 << 12, /* Larger constants are sampled. */
    MAX_READ_BROADCAST_COUNT =
        1 << 16, /* The limit for the source of a broadcast, such as a scale. */
    SAMPLE_COUNT = 4,
};

/* Returns the exact range if `constant` is small or broadcasts a small constant, and else NULL. */
static const ValueRange *read_range_if_small(Constant *constant)
{
    if (constant->range || constant->count <= MAX_READ_COUNT)
        return constant_get_range(constant);
    Constant *source = constant->kind == CONSTANT_VIEW ? constant->parts[0] : NULL;
    return source && source->count < constant->count && source->count <= MAX_READ_BROADCAST_COUNT
               ? constant_get_range(source)
               : NULL;
}

/* Returns the range of a few elements, spaced by the golden ratio to avoid regular patterns. */
static ValueRange sample_range(const Constant *constant)
{
    ValueRange range = EMPTY_RANGE;
    for (int i = 1; i <= SAMPLE_COUNT; i++) {
        char element[sizeof(double)];
        double number, position = fmod(i * 0.6180339887, 1) * (double)constant->count;
        constant_evaluate_element(constant, (int64_t)position, element, true);
        convert_elements(&number, ELEM_F64, element, elem_get_unpacked(constant->elem), 1);
        include_number(&range, number);
    }
    return range;
}

double constant_estimate_abs_min(Constant *constant)
{
    const ValueRange *exact = read_range_if_small(constant);
    ValueRange range = exact ? *exact : sample_range(constant);
    return range.has_zero ? 0 : range.nonzero_abs_min;
}

static double estimate_arithmetic_abs_max(const Constant *expr)
{
    double left = constant_estimate_abs_max(expr->parts[0]);
    if (expr->operation == ARITHMETIC_DIV)
        return left / constant_estimate_abs_min(expr->parts[1]);
    double right = constant_estimate_abs_max(expr->parts[1]);
    return expr->operation == ARITHMETIC_MUL ? left * right : left + right;
}

double constant_estimate_abs_max(Constant *constant)
{
    const ValueRange *exact = read_range_if_small(constant);
    if (exact || constant->part_count == 0) {
        ValueRange range = exact ? *exact : sample_range(constant);
        return range.has_nan ? INFINITY : range.abs_max;
    }
    if (constant->kind == CONSTANT_ARITHMETIC)
        return estimate_arithmetic_abs_max(constant);
    double abs_max = 0;
    for (int i = 0; i < constant->part_count; i++)
        abs_max = fmax(abs_max, constant_estimate_abs_max(constant->parts[i]));
    return abs_max;
}
