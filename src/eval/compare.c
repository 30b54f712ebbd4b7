#include "eval/compare.h"

#include <math.h>
#include <string.h>

enum { EXPONENTS = 1 << 11, MANTISSA_BITS = 52 };

/* Returns the bytes of `tensor` as a vector of a computable type. */
static Tensor flatten_to_numbers(const Tensor *tensor)
{
    ElemType elem = tensor->elem;
    int64_t count = tensor_get_count(tensor);
    if (elem == ELEM_C64 || elem == ELEM_C128)
        return (Tensor){elem == ELEM_C64 ? ELEM_F32 : ELEM_F64, 1, {2 * count}, tensor->data};
    if (!elem_is_computable(elem))
        return (Tensor){ELEM_U8, 1, {(int64_t)tensor_count_bytes(tensor)}, tensor->data};
    return (Tensor){elem, 1, {count}, tensor->data};
}

int64_t read_block(void *to, ElemType elem, const Tensor *tensor, int64_t first)
{
    int64_t count = MIN(BLOCK_ELEMENTS, tensor_get_count(tensor) - first);
    convert_elements(to, elem, (const char *)tensor->data + elem_count_bytes(tensor->elem, first),
                     tensor->elem, count);
    return count;
}

double compute_typical_magnitude(const Tensor *tensor)
{
    Tensor flat = flatten_to_numbers(tensor), *numbers = &flat;
    int64_t histogram[EXPONENTS] = {0}, total = 0;
    for (int64_t first = 0; first < numbers->shape[0]; first += BLOCK_ELEMENTS) {
        uint64_t bits[BLOCK_ELEMENTS];
        for (int64_t i = read_block(bits, ELEM_F64, numbers, first); i--;)
            histogram[(bits[i] >> MANTISSA_BITS) % EXPONENTS]++;
    }
    for (int exponent = 1; exponent < EXPONENTS - 1; exponent++)
        total += histogram[exponent];
    int64_t below = 0;
    for (int exponent = 1; total && exponent < EXPONENTS - 1; exponent++)
        if (2 * (below += histogram[exponent]) >= total)
            return ldexp(1, exponent - (EXPONENTS / 2 - 1));
    return 1;
}

/* A slice is compared at its own scale if that is more than `slice_headroom` times below the
 * tensor's. No scale is less than `min_slice_scale` times the tensor's. */
static const double slice_headroom = 64, min_slice_scale = 0x1p-40;

typedef struct Comparison {
    Difference difference;
    const SliceStatistics *slices; /* Optional. */
    double typical;
    double squared_errors, squared_magnitudes; /* In units of `typical`. */
} Comparison;

static void add_error(Comparison *c, int64_t index, double expected, double actual, double error,
                      double scale)
{
    Difference *d = &c->difference;
    double relative = error / (fabs(expected) + c->typical * scale);
    bool finite = isfinite(expected) && isfinite(actual);
    if (!d->non_finite_count && (!finite || relative > d->relative)) {
        d->worst_index = index;
        d->expected = expected;
        d->actual = actual;
    }
    d->unequal_count++;
    d->non_finite_count += !finite;
    if (!finite)
        return;
    d->absolute = MAX(d->absolute, error);
    d->relative = MAX(d->relative, relative);
    d->mean_relative += relative / (double)d->count;
    c->squared_errors += (error / c->typical) * (error / c->typical);
}

static void compare_block(Comparison *c, const Tensor *expected, const Tensor *actual,
                          int64_t first)
{
    double a[BLOCK_ELEMENTS], b[BLOCK_ELEMENTS];
    int64_t integer_a[BLOCK_ELEMENTS],
        integer_b[BLOCK_ELEMENTS]; /* An f64 does not represent every 64-bit integer. */
    bool is_integer = !elem_is_float(expected->elem);
    int64_t count = read_block(a, ELEM_F64, expected, first);
    read_block(b, ELEM_F64, actual, first);
    if (is_integer) {
        read_block(integer_a, ELEM_I64, expected, first);
        read_block(integer_b, ELEM_I64, actual, first);
    }
    double scales[BLOCK_ELEMENTS];
    if (c->slices)
        slice_statistics_read_scales(c->slices, first, count, MIN_SLICE_ELEMENTS, scales);
    for (int64_t i = 0; i < count; i++) {
        double scale = c->slices ? MIN(MAX(slice_headroom * scales[i], min_slice_scale), 1) : 1;
        if (isfinite(a[i]))
            c->squared_magnitudes += (a[i] / c->typical) * (a[i] / c->typical);
        if (is_integer ? integer_a[i] != integer_b[i]
                       : a[i] != b[i] && !(isnan(a[i]) && isnan(b[i])))
            add_error(c, first + i, a[i], b[i], fmax(fabs(a[i] - b[i]), is_integer), scale);
    }
}

Difference compare_slices(const Tensor *expected, const Tensor *actual,
                          const SliceStatistics *statistics)
{
    if (!tensor_has_same_type(expected, actual))
        return (Difference){.type_mismatch = true};
    Tensor a = flatten_to_numbers(expected), b = flatten_to_numbers(actual);
    Comparison c = {{.count = a.shape[0]}, statistics};
    if (a.shape[0] == 0 || memcmp(a.data, b.data, tensor_count_bytes(&a)) == 0)
        return c.difference;
    c.typical = compute_typical_magnitude(&a);
    for (int64_t first = 0; first < a.shape[0]; first += BLOCK_ELEMENTS)
        compare_block(&c, &a, &b, first);
    c.difference.overall = sqrt(c.squared_errors / MAX(c.squared_magnitudes, 1));
    return c.difference;
}

Difference compare_tensors(const Tensor *expected, const Tensor *actual)
{
    return compare_slices(expected, actual, NULL);
}

void difference_merge(Difference *worst, const Difference *other)
{
    if (!worst->non_finite_count &&
        (other->non_finite_count || other->relative > worst->relative)) {
        worst->worst_index = other->worst_index;
        worst->expected = other->expected;
        worst->actual = other->actual;
    }
    worst->type_mismatch |= other->type_mismatch;
    worst->count = MAX(worst->count, other->count);
    worst->unequal_count = MAX(worst->unequal_count, other->unequal_count);
    worst->non_finite_count = MAX(worst->non_finite_count, other->non_finite_count);
    worst->absolute = MAX(worst->absolute, other->absolute);
    worst->relative = MAX(worst->relative, other->relative);
    worst->mean_relative = MAX(worst->mean_relative, other->mean_relative);
    worst->overall = MAX(worst->overall, other->overall);
}

double get_rounding_tolerance(ElemType elem)
{
    /* Sums of 16-bit floats are taken in f32, so their errors do not add up as those of f32 do. */
    enum { WIDE_PLACES = 256, NARROW_PLACES = 2 };
    ElemType real = flatten_to_numbers(&(Tensor){elem}).elem;
    return elem_get_epsilon(real) * (elem_info[real].bits > 16 ? WIDE_PLACES : NARROW_PLACES);
}

bool is_within_tolerance(const Difference *difference, double tolerance)
{
    return !difference->type_mismatch && !difference->non_finite_count &&
           difference->relative <= tolerance;
}

/* Slices */

/* A longer axis holds positions, not channels, and is not tracked. */
enum { MAX_SLICES_PER_AXIS = 1 << 16 };

typedef struct Slice {
    int64_t count;
    double squared_errors, squared_magnitudes;
    double magnitude; /* The largest of the expected elements. */
    double scale;     /* The largest of either tensor, relative to its sample's typical size. */
} Slice;

struct SliceStatistics {
    Arena *arena;
    ARRAY(Slice) axes[MAX_RANK];
    int rank; /* The rank of the last sample, or 0 if that was ignored. */
    int64_t shape[MAX_RANK];
};

SliceStatistics *slice_statistics_new(Arena *arena)
{
    SliceStatistics *statistics = NEW(arena, SliceStatistics);
    statistics->arena = arena;
    return statistics;
}

static void merge_slice(Slice *total, const Slice *part)
{
    total->count += part->count;
    total->squared_errors += part->squared_errors;
    total->squared_magnitudes += part->squared_magnitudes;
    total->magnitude = MAX(total->magnitude, part->magnitude);
    total->scale = MAX(total->scale, part->scale);
}

/* A run of consecutive elements that differ only in their index along the last axis. */
typedef struct SliceRun {
    int64_t length;
    Slice *columns;         /* The slice of each element along the last axis, or NULL. */
    Slice *outer[MAX_RANK]; /* The slices that contain the whole run. */
    int outer_count;
} SliceRun;

static SliceRun locate_run(const SliceStatistics *statistics, int64_t first, int64_t max_length)
{
    SliceRun run = {.length = max_length};
    for (int axis = statistics->rank; axis--; first /= statistics->shape[axis]) {
        int64_t size = statistics->shape[axis], index = first % size;
        Slice *slice = size <= MAX_SLICES_PER_AXIS ? &statistics->axes[axis].items[index] : NULL;
        if (axis == statistics->rank - 1) {
            run.length = MIN(max_length, size - index);
            run.columns = slice;
        } else if (slice) {
            run.outer[run.outer_count++] = slice;
        }
    }
    return run;
}

static void add_run(const SliceRun *run, const double *expected, const double *actual,
                    double typical)
{
    Slice total = {0};
    for (int64_t i = 0; i < run->length; i++) {
        double error = actual[i] - expected[i], size = fabs(expected[i]);
        if (!isfinite(error))
            continue;
        Slice element = {1, error * error, size * size, size, MAX(size, fabs(actual[i])) / typical};
        merge_slice(&total, &element);
        if (run->columns)
            merge_slice(&run->columns[i], &element);
    }
    for (int i = 0; i < run->outer_count; i++)
        merge_slice(run->outer[i], &total);
}

void slice_statistics_add(SliceStatistics *statistics, const Tensor *expected, const Tensor *actual)
{
    statistics->rank = 0;
    if (!tensor_has_same_type(expected, actual) || !elem_is_computable(expected->elem))
        return;
    statistics->rank = expected->rank;
    for (int axis = 0; axis < expected->rank; axis++) {
        int64_t size = statistics->shape[axis] = expected->shape[axis];
        while (size <= MAX_SLICES_PER_AXIS && (int64_t)statistics->axes[axis].count < size)
            PUSH(statistics->arena, statistics->axes[axis], (Slice){0});
    }
    double typical = compute_typical_magnitude(expected);
    for (int64_t first = 0; first < tensor_get_count(expected); first += BLOCK_ELEMENTS) {
        double a[BLOCK_ELEMENTS], b[BLOCK_ELEMENTS];
        int64_t count = read_block(a, ELEM_F64, expected, first);
        read_block(b, ELEM_F64, actual, first);
        for (int64_t offset = 0; offset < count;) {
            SliceRun run = locate_run(statistics, first + offset, count - offset);
            add_run(&run, a + offset, b + offset, typical);
            offset += run.length;
        }
    }
}

static double get_slice_error(const SliceStatistics *statistics, int axis, size_t index)
{
    if (!statistics || index >= statistics->axes[axis].count)
        return 0;
    const Slice *slice = &statistics->axes[axis].items[index];
    return slice->squared_errors > 0 ? sqrt(slice->squared_errors / slice->squared_magnitudes) : 0;
}

SliceError slice_statistics_find_excess(const SliceStatistics *statistics, double min_magnitude,
                                        const SliceStatistics *baseline, double margin)
{
    SliceError worst = {0};
    for (int axis = 0; axis < MAX_RANK; axis++)
        for (size_t i = 0; i < statistics->axes[axis].count; i++) {
            const Slice *slice = &statistics->axes[axis].items[i];
            if (slice->count < MIN_SLICE_ELEMENTS || slice->magnitude <= min_magnitude)
                continue;
            double error = get_slice_error(statistics, axis, i);
            if (error > worst.error && error > margin * get_slice_error(baseline, axis, i))
                worst = (SliceError){error, slice->magnitude, axis, (int64_t)i};
        }
    return worst;
}

SliceError slice_statistics_find_worst(const SliceStatistics *statistics, double min_magnitude)
{
    return slice_statistics_find_excess(statistics, min_magnitude, NULL, 0);
}

static double get_scale(const Slice *slice, int64_t min_count)
{
    return slice->count >= min_count ? slice->scale : INFINITY;
}

void slice_statistics_read_scales(const SliceStatistics *statistics, int64_t first, int64_t count,
                                  int64_t min_count, double *scales)
{
    for (int64_t offset = 0; offset < count;) {
        SliceRun run = locate_run(statistics, first + offset, count - offset);
        double outer = INFINITY;
        for (int i = 0; i < run.outer_count; i++)
            outer = MIN(outer, get_scale(run.outer[i], min_count));
        for (int64_t i = 0; i < run.length; i++)
            scales[offset++] =
                run.columns ? MIN(outer, get_scale(&run.columns[i], min_count)) : outer;
    }
}
