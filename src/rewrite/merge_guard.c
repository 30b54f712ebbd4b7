#include "rewrite/merge_guard.h"

#include <math.h>
#include <string.h>

#include "base/parallel.h"
#include "ir/constant_estimate.h"
#include "kernels/simd.h"
#include "rewrite/constant_expression.h"
#include "rewrite/error_gain.h"
#include "rewrite/match.h"
#include "rewrite/rule.h"

typedef struct TypeLimits {
    double max_shift[2];     /* Indexed by ShiftOperand. */
    double max_gain;         /* Between a removed or reordered intermediate and the result. */
    double max_growth;       /* For an activation that the source does not scale. */
    double max_factor;       /* For a merged factor or weight. */
    double underflow_error;  /* Absolute. Runtimes flush the wide types' subnormals to zero. */
    bool has_wide_exponents; /* The range is so wide that a sample of the weights is enough. */
} TypeLimits;

static const TypeLimits type_limits[ELEM_COUNT] = {
    [ELEM_F16] = {{0x1p2, 0x1p4}, 0x1p7, 1, 65504, 0x1p-25, false},
    [ELEM_BF16] = {{0x1p2, 0x1p3}, 0x1p48, 0x1p48, 0x1p80, 0x1p-126, true},
    [ELEM_F32] = {{0x1p8, 0x1p12}, 0x1p48, 0x1p48, 0x1p80, 0x1p-126, true},
    [ELEM_F64] = {{0x1p20, 0x1p24}, 0x1p256, 0x1p256, 0x1p512, 0x1p-1022, true},
};

/* With wide exponents, weights whose estimated magnitude is within this factor of 1 are not read.
 */
#define MAX_UNREAD_MAGNITUDE 0x1p32

/* An error below this fraction of a tensor's largest element is ignored. Trained float32 models
 * have dead channels with subnormal weights. */
#define NEGLIGIBLE_FRACTION 0x1p-64

/* Shifts and activation scales with more elements are not read, and so not merged. */
enum { MAX_PARAMETER_COUNT = 1 << 16 };

/* The search for a shift upstream of a scale skips this many data movement nodes. */
enum { MAX_SKIPPED_MOVES = 8 };

static double get_unit_roundoff(ElemType elem)
{
    return elem_get_epsilon(elem) / 2;
}

/* Returns the error that the largest safe shift leaves. */
static double get_tolerance(ElemType elem, ShiftOperand operand)
{
    return get_unit_roundoff(elem) * type_limits[elem].max_shift[operand];
}

/* Returns the constant that `value` evaluates to, or NULL if it is not a computable float. */
static Value *evaluate_float(Builder *b, Value *value)
{
    return elem_get_epsilon(value->elem) > 0 ? evaluate_constant_expression(b, value) : NULL;
}

/* Returns the exact range of a scale or shift, or NULL if it is too large or holds a NaN. */
static const ValueRange *measure_parameter(Builder *b, Value *value)
{
    const Value *parameter = evaluate_float(b, value);
    if (!parameter || constant_get_count(parameter->constant) > MAX_PARAMETER_COUNT)
        return NULL;
    const ValueRange *range = constant_get_range(parameter->constant);
    return range->has_nan ? NULL : range;
}

static double estimate_abs_max(Builder *b, Value *value)
{
    const Value *constant = evaluate_float(b, value);
    return constant ? constant_estimate_abs_max(constant->constant) : INFINITY;
}

/* Returns the result of `node`, an operation on constants, as float64 and without overflow or
 * underflow in its own type. Float32 is wide enough for float16 operands, and faster. */
static Value *evaluate_unrounded(Builder *b, const Node *node)
{
    ElemType wide = node->in[0]->elem == ELEM_F16 ? ELEM_F32 : ELEM_F64;
    Value *result = build_cast(b, node->in[0], wide);
    if (!is_op(node, OP_CAST))
        result = BUILD(b, node->op->id, result, build_cast(b, node->in[1], wide));
    return evaluate_constant_expression(b, build_cast(b, result, ELEM_F64));
}

/* Shifts */

bool is_safe_shift(ElemType elem, double magnitude, ShiftOperand operand)
{
    return fabs(magnitude) <= type_limits[elem].max_shift[operand];
}

/* Returns whether the nodes downstream of `result` keep a new absolute `error` in it small. */
static bool is_tolerable_error(double error, const Value *result)
{
    return error == 0 ||
           error * estimate_error_gain(result) <= get_tolerance(result->elem, EXACT_OPERAND);
}

bool can_move_shift(Builder *b, Value *shift, const Value *result, ShiftOperand operand)
{
    const ValueRange *range = measure_parameter(b, shift);
    if (!range || !is_safe_shift(shift->elem, range->abs_max, operand))
        return false;
    return operand == ROUNDED_OPERAND ||
           is_tolerable_error(get_unit_roundoff(shift->elem) * range->abs_max, result);
}

bool can_distribute_shift(Builder *b, Value *products, const Value *result)
{
    return is_tolerable_error(get_unit_roundoff(products->elem) * estimate_abs_max(b, products),
                              result);
}

/* Returns the largest rounding error of `merged`, an add or a sub of finite constants. */
static double measure_sum_error(Builder *b, Value *merged)
{
    const Node *sum = merged->producer;
    Value *first = build_cast(b, sum->in[0], ELEM_F64);
    Value *second = build_cast(b, sum->in[1], ELEM_F64);
    /* (merged - first) - second recovers a term that float64 itself would absorb, and the other
     * order recovers the other term. */
    if (is_op(sum, OP_SUB))
        second = BUILD(b, OP_NEG, second);
    Value *rounded = build_cast(b, merged, ELEM_F64), *terms[] = {first, second};
    double error = 0;
    for (int i = 0; i < 2; i++) {
        Value *residual = BUILD(b, OP_SUB, BUILD(b, OP_SUB, rounded, terms[i]), terms[1 - i]);
        const ValueRange *range = measure_parameter(b, residual);
        error = fmax(error, range ? range->abs_max : INFINITY);
    }
    return error;
}

bool can_merge_shifts(Builder *b, Value *merged, Value *second, const Value *result,
                      ShiftOperand operand)
{
    ElemType elem = merged->elem;
    const ValueRange *first_range =
        measure_parameter(b, get_other_operand(merged->producer, second));
    const ValueRange *second_range = measure_parameter(b, second);
    if (!first_range || !second_range)
        return false;
    double first_max = first_range->abs_max, second_max = second_range->abs_max;
    if (!is_safe_shift(elem, fmax(first_max, second_max), ROUNDED_OPERAND))
        return false;
    if (operand == ROUNDED_OPERAND && is_safe_shift(elem, first_max / second_max, operand))
        return true;
    /* The source keeps all of `second` where x cancels `first`, as in log((1 - x) + 1e-8). */
    double error = measure_sum_error(b, merged);
    bool absorbs_second = error > get_tolerance(elem, operand) * second_max;
    if (operand == ROUNDED_OPERAND)
        return !absorbs_second || is_tolerable_error(error, result);
    return !absorbs_second && is_tolerable_error(error, result);
}

bool can_add_weights(Builder *b, Value *first, Value *second)
{
    return is_safe_shift(first->elem, estimate_abs_max(b, first), ROUNDED_OPERAND) &&
           is_safe_shift(second->elem, estimate_abs_max(b, second), ROUNDED_OPERAND);
}

/* The variance is known, so the mean is measured in standard deviations. */
bool can_separate_mean(Builder *b, const Node *batch_norm, ShiftOperand operand)
{
    const Value *mean = evaluate_float(b, batch_norm->in[3]);
    const Value *variance = evaluate_float(b, batch_norm->in[4]);
    if (!mean || !variance)
        return false;
    const double *means = constant_load(constant_cast(get_scratch(b), mean->constant, ELEM_F64));
    const double *variances =
        constant_load(constant_cast(get_scratch(b), variance->constant, ELEM_F64));
    for (int64_t i = 0; i < constant_get_count(mean->constant); i++) {
        double deviation = sqrt(variances[i] + batch_norm->attrs->epsilon);
        if (!is_safe_shift(batch_norm->out[0]->elem, means[i] / deviation, operand))
            return false;
    }
    return true;
}

/* Factors */

bool is_representable(ElemType elem, double number)
{
    double stored, rounded;
    convert_elements(&stored, elem, &number, ELEM_F64, 1);
    convert_elements(&rounded, ELEM_F64, &stored, elem, 1);
    return fabs(rounded - number) <= elem_get_epsilon(elem) * fabs(number);
}

bool is_safe_gain(ElemType elem, double factor)
{
    double max_gain = type_limits[elem].max_gain;
    return fabs(factor) <= max_gain && fabs(factor) >= 1 / max_gain;
}

static bool has_safe_gains(ElemType elem, const ValueRange *range)
{
    return range && (range->abs_max == 0 || (is_safe_gain(elem, range->abs_max) &&
                                             is_safe_gain(elem, range->nonzero_abs_min)));
}

/* Returns the constant operand of an add, sub, mul or div, or NULL. */
static Value *get_constant_operand(const Node *node)
{
    return is_constant(node->in[1]) ? node->in[1] : is_constant(node->in[0]) ? node->in[0] : NULL;
}

bool can_move_scale(Builder *b, const Node *scaling)
{
    Value *factor = get_constant_operand(scaling);
    const Node *sum = get_rewritable_producer(get_other_operand(scaling, factor));
    for (int i = 0; i < MAX_SKIPPED_MOVES && sum && has_trait(sum, MOVES_DATA); i++)
        sum = get_rewritable_producer(sum->in[0]);
    if (!sum || !(is_op(sum, OP_ADD) || is_op(sum, OP_SUB)) || !get_constant_operand(sum))
        return true;
    double shift = estimate_abs_max(b, get_constant_operand(sum));
    double gain = is_op(scaling, OP_DIV) ? 1 / constant_estimate_abs_min(factor->constant)
                                         : constant_estimate_abs_max(factor->constant);
    return shift == 0 || !is_safe_shift(factor->elem, shift, EXACT_OPERAND) ||
           is_safe_shift(factor->elem, shift * gain, EXACT_OPERAND);
}

bool can_remove_intermediate(Builder *b, const Node *scaling)
{
    Value *factor = get_constant_operand(scaling);
    double number;
    int exponent;
    bool is_exact = value_get_uniform(factor, &number) && fabs(frexp(number, &exponent)) == 0.5;
    return has_safe_gains(factor->elem, measure_parameter(b, factor)) &&
           can_move_scale(b, scaling) && (is_exact || !reaches_discontinuity(scaling->out[0]));
}

bool can_scale_activation(Builder *b, Value *factor)
{
    const ValueRange *range = measure_parameter(b, factor);
    return has_safe_gains(factor->elem, range) &&
           range->abs_max <= type_limits[factor->elem].max_growth;
}

/* A scan of unrounded merged factors as a matrix. The margin of a row or a column is the error that
 * its elements may have together, less the error that underflow may give them. */
typedef struct UnderflowScan {
    int64_t row_count, column_count;
    double tolerance, underflow_error;
    double *totals; /* For each worker: the largest magnitude, row margins and column margins. */
} UnderflowScan;

static int64_t count_totals(const UnderflowScan *scan)
{
    return 1 + scan->row_count + scan->column_count;
}

/* Adds the margins of `count` elements of one row to their columns, and returns their sum. Raises
 * `abs_max` to their largest magnitude. Both reductions use lanes so that they vectorize. */
VECTORIZED static double accumulate_row(UnderflowScan scan, const double *restrict elements,
                                        double *restrict column_margins, int64_t count,
                                        double *abs_max)
{
    enum { LANE_COUNT = 64 };
    double sums[LANE_COUNT] = {0}, maxima[LANE_COUNT] = {0}, row_margin = 0;
    for (int64_t start = 0; start < count; start += LANE_COUNT) {
        int64_t length = MIN(count - start, LANE_COUNT);
        for (int64_t lane = 0; lane < length; lane++) {
            double magnitude = fabs(elements[start + lane]);
            double margin = scan.tolerance * magnitude - MIN(magnitude, scan.underflow_error);
            column_margins[start + lane] += margin;
            sums[lane] += margin;
            maxima[lane] = MAX(maxima[lane], magnitude);
        }
    }
    for (int64_t lane = 0; lane < MIN(count, LANE_COUNT); lane++) {
        row_margin += sums[lane];
        *abs_max = MAX(*abs_max, maxima[lane]);
    }
    return row_margin;
}

static void accumulate_margins(void *data, int worker, int64_t first, const void *run,
                               int64_t count)
{
    const UnderflowScan *scan = data;
    double *totals = scan->totals + worker * count_totals(scan);
    double *row_margins = totals + 1, *column_margins = row_margins + scan->row_count;
    for (int64_t start = 0, length; start < count; start += length) {
        int64_t row = (first + start) / scan->column_count;
        int64_t column = (first + start) % scan->column_count;
        length = MIN(count - start, scan->column_count - column);
        row_margins[row] += accumulate_row(*scan, (const double *)run + start,
                                           column_margins + column, length, &totals[0]);
    }
}

/* Returns whether `elem` holds `exact`, a non-empty float64 constant. A NaN makes a margin NaN. */
static bool can_represent_constant(Builder *b, const Value *exact, ElemType elem)
{
    int rank = get_rank(exact), row_axis = 0;
    while (row_axis < rank && dim_is(get_dim(exact, row_axis), 1))
        row_axis++;
    UnderflowScan scan = {.row_count = row_axis < rank ? get_dim(exact, row_axis).offset : 1,
                          .tolerance = get_tolerance(elem, EXACT_OPERAND),
                          .underflow_error = type_limits[elem].underflow_error};
    scan.column_count = constant_get_count(exact->constant) / scan.row_count;
    int64_t total_count = count_totals(&scan);
    size_t size = (size_t)(get_worker_count() * total_count) * sizeof(double);
    scan.totals = memset(heap_alloc(b->cx, size), 0, size);
    constant_scan(exact->constant, accumulate_margins, &scan);

    double abs_max = 0;
    for (int worker = 0; worker < get_worker_count(); worker++)
        abs_max = MAX(abs_max, scan.totals[worker * total_count]);
    bool fits = abs_max <= type_limits[elem].max_factor;
    for (int64_t i = 1; fits && i < total_count; i++) {
        double margin = 0;
        for (int worker = 0; worker < get_worker_count(); worker++)
            margin += scan.totals[worker * total_count + i];
        fits = margin >= -NEGLIGIBLE_FRACTION * abs_max;
    }
    heap_free(b->cx, scan.totals);
    /* In float64 itself, a zero may be the result of underflow. */
    return fits && (elem != ELEM_F64 || abs_max > 0);
}

bool can_merge_factors(Builder *b, Value *merged)
{
    ElemType elem = merged->elem;
    if (elem_get_epsilon(elem) == 0 || !merged->producer)
        return false;
    if (dim_is(shape_get_count(merged->shape), 0))
        return true;
    if (type_limits[elem].has_wide_exponents) {
        double estimate = estimate_abs_max(b, merged);
        if (estimate >= 1 / MAX_UNREAD_MAGNITUDE && estimate <= MAX_UNREAD_MAGNITUDE)
            return true;
    }
    const Value *exact = evaluate_unrounded(b, merged->producer);
    return exact && can_represent_constant(b, exact, elem);
}

void require_safe_merge(Builder *b, bool is_safe)
{
    if (!is_safe)
        fail(b->cx, NF_UNSUPPORTED,
             "the merged constants would overflow, underflow or lose precision");
}
