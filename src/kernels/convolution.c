/* A convolution is a matrix product with the im2col matrix, which has a row per channel and tap and
 * a column per window. That matrix is never materialized. A band of the operand is copied with its
 * padding into planes, one per stride phase, so that every row of the matrix is a contiguous range
 * of one plane. The few columns that cross the planes' edges are computed and discarded. */
#include "kernels/convolution.h"

#include <string.h>

#include "base/parallel.h"
#include "kernels/gemm.h"

enum {
    FIRST_SPATIAL_AXIS = 2,
    TASK_ELEMENTS = 1 << 15, /* The target size of a task's planes and sums, to fit the cache. */
    MIN_COLUMNS = 224,       /* Amortizes reading the weights. */
    MIN_GROUPS = 16,         /* Fills a cache line if the channels are last. */
    COPY_COLUMNS = 64,       /* The fixed cost of copying a row, in columns computed. */
    COPY_OUTPUTS = 8,
    TASKS_PER_WORKER = 4,
};

/* Tap t lies in plane t % period, t / period * step from its window. */
typedef struct Phases {
    int64_t period, step;
} Phases;

static Phases get_phases(const WindowAxis *window_axis)
{
    int64_t divisor = window_axis->stride;
    for (int64_t rest = window_axis->dilation, next; rest; divisor = rest, rest = next)
        next = divisor % rest;
    return (Phases){window_axis->stride / divisor, window_axis->dilation / divisor};
}

/* Returns how far the taps extend past the last window. */
static int64_t get_overhang(const WindowAxis *window_axis, Phases phases)
{
    return (window_axis->tap_count - 1) / phases.period * phases.step;
}

typedef struct ConvPlan {
    const Convolution *conv;
    int rank;                       /* The number of spatial axes. */
    size_t size;                    /* The element size in bytes. */
    int64_t inputs, outputs, depth; /* Per group: the channel counts, and the terms per sum. */
    const void *weights;            /* Dense. */
    Phases phases[MAX_RANK];

    /* A task takes one sample, and this many groups, outputs of each, and windows of axis 0. */
    int64_t groups, rows, band;
    View tasks;

    /* A task's memory. Both views are [channels, spatial axes...]. */
    int64_t plane_count;
    View plane, sums;
    int64_t *patch_rows;
    char *memory;
    size_t plane_bytes, memory_bytes;
} ConvPlan;

static char *get_element(const ConvPlan *plan, const void *data, int64_t index)
{
    return (char *)data + index * (int64_t)plan->size;
}

/* Returns the view of `count` channels of one sample, starting at channel `first`. */
static View slice_channels(const Images *images, int64_t sample, int64_t first, int64_t count)
{
    View view = images->view;
    view.offset += sample * view.strides[0] + first * view.strides[1];
    view.rank--;
    memmove(view.shape, view.shape + 1, (size_t)view.rank * sizeof *view.shape);
    memmove(view.strides, view.strides + 1, (size_t)view.rank * sizeof *view.strides);
    view.shape[0] = count;
    return view;
}

static void fill_plane(const ConvPlan *plan, char *plane, int64_t index, View x,
                       int64_t first_window)
{
    int64_t offset = 0;
    for (int axis = plan->rank; axis > 0; axis--) {
        const WindowAxis *window_axis = &plan->conv->axes[axis - 1];
        int64_t period = MIN(plan->phases[axis - 1].period, window_axis->tap_count);
        int64_t start = get_tap_position(window_axis, axis == 1 ? first_window : 0, index % period);
        int64_t skipped = count_terms_below(start, window_axis->stride, plan->plane.shape[axis], 0);
        x.shape[axis] = count_terms_below(start, window_axis->stride, plan->plane.shape[axis],
                                          window_axis->extent) -
                        skipped;
        if (x.shape[axis] == 0)
            return;
        x.offset += (start + skipped * window_axis->stride) * x.strides[axis];
        x.strides[axis] *= window_axis->stride;
        offset += skipped * plan->plane.strides[axis];
        index /= period;
    }
    view_copy_strided(get_element(plan, plane, offset), plan->plane.strides, plan->conv->x.data, &x,
                      plan->size);
}

/* Returns the number of columns from the first window to the last, including discarded ones. */
static int64_t count_columns(const View *sums)
{
    int64_t last = 0;
    for (int axis = 1; axis < sums->rank; axis++)
        last += (sums->shape[axis] - 1) * sums->strides[axis];
    return ceil_divide(last + 1, GEMM_COLUMNS) * GEMM_COLUMNS;
}

static void run_task(void *data, size_t task, int worker)
{
    const ConvPlan *plan = data;
    const Convolution *conv = plan->conv;
    int64_t coordinates[4];
    for (int i = 0; i < 4; i++)
        coordinates[i] = (int64_t)task / plan->tasks.strides[i] % plan->tasks.shape[i];
    int64_t sample = coordinates[0], window = coordinates[1] * plan->band;
    int64_t group = coordinates[2] * plan->groups, groups = MIN(plan->groups, conv->groups - group);
    int64_t row = coordinates[3] * plan->rows, rows = MIN(plan->rows, plan->outputs - row);

    char *scratch = plan->memory + (size_t)worker * plan->memory_bytes;
    char *planes = scratch + GEMM_SCRATCH_BYTES, *sums = planes + plan->plane_bytes;
    View x = slice_channels(&conv->x, sample, group * plan->inputs, groups * plan->inputs);
    memset(planes, 0, plan->plane_bytes);
    for (int64_t i = 0; i < plan->plane_count; i++)
        fill_plane(plan, get_element(plan, planes, i * view_get_count(&plan->plane)), i, x, window);

    View valid_sums = plan->sums;
    valid_sums.shape[0] = groups * rows;
    valid_sums.shape[1] = MIN(plan->band, conv->axes[0].window_count - window);
    Gemm product = {conv->elem,
                    rows,
                    count_columns(&valid_sums),
                    plan->depth,
                    .c_stride = valid_sums.strides[0],
                    .b_rows = plan->patch_rows};
    for (int64_t i = 0; i < groups; i++) {
        int64_t output = (group + i) * plan->outputs + row;
        product.a =
            (Matrix){get_element(plan, plan->weights, output * plan->depth), plan->depth, 1};
        product.b =
            (Matrix){get_element(plan, planes, i * plan->inputs * plan->plane.strides[0]), 0, 1};
        product.c = get_element(plan, sums, i * rows * product.c_stride);
        product.start = (Matrix){conv->bias ? get_element(plan, conv->bias, output) : NULL, 1};
        gemm_serial(&product, scratch);
    }
    View y = slice_channels(&conv->y, sample, group * plan->outputs + row, 0);
    view_copy_strided(get_element(plan, conv->y.data, y.offset + window * y.strides[1]), y.strides,
                      sums, &valid_sums, plan->size);
}

/* With a large overhang, each tap gets its own plane, because a shared plane would be mostly
 * discarded. */
static int64_t choose_phases(ConvPlan *plan, int axis, int64_t windows)
{
    const WindowAxis *window_axis = &plan->conv->axes[axis];
    Phases *phases = &plan->phases[axis];
    *phases = get_phases(window_axis);
    int64_t reach = get_overhang(window_axis, *phases);
    if (reach / window_axis->tap_count >= windows ||
        (axis > 0 && reach > (windows + COPY_COLUMNS) / plan->outputs))
        phases->period = window_axis->tap_count;
    plan->plane_count *= MIN(phases->period, window_axis->tap_count);
    return windows + get_overhang(window_axis, *phases);
}

static int64_t choose_balanced_part(int64_t size, int64_t max_part)
{
    return ceil_divide(size, ceil_divide(size, MAX(max_part, 1)));
}

static void divide_work(ConvPlan *plan, int64_t workers)
{
    const Convolution *conv = plan->conv;
    int64_t shape[MAX_RANK], pitch = 1, windows = conv->axes[0].window_count;
    plan->plane_count = 1;
    for (int axis = 1; axis < plan->rank; axis++)
        pitch *= shape[1 + axis] = choose_phases(plan, axis, conv->axes[axis].window_count);
    int64_t per_column = plan->inputs * plan->plane_count + plan->outputs;
    int64_t columns = TASK_ELEMENTS / per_column / MIN(conv->groups, MIN_GROUPS);
    plan->band = choose_balanced_part(windows, ceil_divide(MAX(columns, MIN_COLUMNS), pitch));
    shape[1] = choose_phases(plan, 0, plan->band);
    plan->groups = MAX(TASK_ELEMENTS / per_column / pitch / shape[1] / MIN_GROUPS, 1);
    plan->groups = MIN(conv->groups, plan->outputs > 1 ? plan->groups : plan->groups * MIN_GROUPS);
    shape[0] = plan->groups * plan->inputs;
    plan->plane = view_make_dense(1 + plan->rank, shape);

    int64_t tasks[] = {conv->y.view.shape[0], ceil_divide(windows, plan->band),
                       ceil_divide(conv->groups, plan->groups), 1};
    if (workers > 1 && conv->groups == 1 && tasks[0] * tasks[1] < TASKS_PER_WORKER * workers &&
        tasks[0] * tasks[1] % workers)
        tasks[3] = workers;
    plan->rows = ceil_divide(plan->outputs, tasks[3]);
    tasks[3] = ceil_divide(plan->outputs, plan->rows);
    plan->tasks = view_make_dense(COUNT_OF(tasks), tasks);

    plan->sums = plan->plane;
    for (int axis = 0; axis < plan->rank; axis++)
        plan->sums.shape[1 + axis] = axis ? conv->axes[axis].window_count : plan->band;
    plan->sums.strides[0] = count_columns(&plan->sums);
}

static void locate_patch_rows(ConvPlan *plan, Arena *scratch)
{
    int64_t taps = plan->inputs ? plan->depth / plan->inputs : 0;
    plan->patch_rows = NEW_ARRAY(scratch, int64_t, plan->depth);
    for (int64_t tap = 0; tap < taps; tap++) {
        int64_t offset = 0, plane_stride = view_get_count(&plan->plane), rest = tap;
        for (int axis = plan->rank; axis--; rest /= plan->conv->axes[axis].tap_count) {
            int64_t count = plan->conv->axes[axis].tap_count, axis_tap = rest % count;
            Phases phases = plan->phases[axis];
            offset += axis_tap % phases.period * plane_stride +
                      axis_tap / phases.period * phases.step * plan->plane.strides[1 + axis];
            plane_stride *= MIN(phases.period, count);
        }
        for (int64_t input = 0; input < plan->inputs; input++)
            plan->patch_rows[input * taps + tap] = offset + input * plan->plane.strides[0];
    }
}

static size_t round_to_cache_lines(const ConvPlan *plan, double elements)
{
    enum { LINE = 64 };
    return ((size_t)MIN(elements * (double)plan->size, 0x1p52) + LINE) / LINE * LINE;
}

void convolve(Arena *scratch, const Convolution *conv)
{
    const View *weights = &conv->weights.view;
    ConvPlan plan = {conv,
                     weights->rank - FIRST_SPATIAL_AXIS,
                     elem_count_bytes(conv->elem, 1),
                     weights->shape[1],
                     weights->shape[0] / conv->groups,
                     view_get_count(weights) / weights->shape[0]};
    plan.weights = get_element(&plan, conv->weights.data, weights->offset);
    void *copy = NULL;
    if (plan.depth > 0 && !view_is_dense(weights)) {
        plan.weights = copy =
            heap_alloc(scratch->cx, elem_count_bytes(conv->elem, view_get_count(weights)));
        view_copy(copy, conv->weights.data, weights, plan.size);
    }
    /* Copying a window in and out takes about as long as a few outputs' products do. */
    double windows = (double)view_get_count(&conv->y.view) / (double)plan.outputs;
    double work = windows * (double)plan.depth * (double)(plan.outputs + COPY_OUTPUTS);
    int64_t workers = work < MIN_PARALLEL_PRODUCTS ? 1 : get_worker_count();
    divide_work(&plan, workers);

    double planes = (double)plan.plane_count * (double)view_get_count(&plan.plane);
    double sums = (double)plan.groups * (double)plan.rows * (double)plan.sums.strides[0];
    plan.plane_bytes = round_to_cache_lines(&plan, planes + GEMM_COLUMNS);
    plan.memory_bytes = GEMM_SCRATCH_BYTES + plan.plane_bytes + round_to_cache_lines(&plan, sums);
    plan.memory = heap_alloc(scratch->cx, (size_t)workers * plan.memory_bytes);
    locate_patch_rows(&plan, scratch);
    parallel_for_if(scratch->cx, workers > 1, (size_t)view_get_count(&plan.tasks), run_task, &plan);
    heap_free(scratch->cx, plan.memory);
    heap_free(scratch->cx, copy);
}

/* Along one axis, the results phase, phase + stride, ... are an ordinary convolution with a strided
 * subset of the taps, reversed. If the subset is empty, they equal the bias. */
static void restrict_to_phase(Convolution *conv, int axis, int64_t phase)
{
    const WindowAxis original = conv->axes[axis - FIRST_SPATIAL_AXIS];
    View *y = &conv->y.view, *weights = &conv->weights.view;
    y->shape[axis] = ceil_divide(original.extent - phase, original.stride);
    y->offset += phase * y->strides[axis];
    y->strides[axis] *= original.stride;

    Phases phases = get_phases(&original);
    int64_t last = original.tap_count - 1;
    while (last >= 0 && (get_tap_position(&original, 0, last) - phase) % original.stride)
        last--;
    if (last < 0)
        weights->shape[1] = last = 0;
    weights->shape[axis] = last / phases.period + 1;
    weights->offset += last * weights->strides[axis];
    weights->strides[axis] *= -phases.period;
    conv->axes[axis - FIRST_SPATIAL_AXIS] = (WindowAxis){
        original.window_count, y->shape[axis],
        weights->shape[axis],  .stride = 1,
        phases.step,           (get_tap_position(&original, 0, last) - phase) / original.stride};
}

static void convolve_phases(Arena *scratch, const Convolution *conv, int axis)
{
    if (axis == conv->y.view.rank) {
        convolve(scratch, conv);
        return;
    }
    const WindowAxis *window_axis = &conv->axes[axis - FIRST_SPATIAL_AXIS];
    for (int64_t phase = 0; phase < MIN(window_axis->stride, window_axis->extent); phase++) {
        Convolution part = *conv;
        restrict_to_phase(&part, axis, phase);
        convolve_phases(scratch, &part, axis + 1);
    }
}

void convolve_transposed(Arena *scratch, const Convolution *conv)
{
    /* Each group's weights exchange their two channel axes. */
    Convolution forward = *conv;
    View group = conv->weights.view;
    group.shape[0] = conv->weights.view.shape[1];
    group.shape[1] = conv->weights.view.shape[0] / conv->groups;
    group.strides[0] = conv->weights.view.strides[1];
    group.strides[1] = conv->weights.view.strides[0];
    size_t bytes = elem_count_bytes(conv->elem, view_get_count(&group));
    char *weights = heap_alloc(scratch->cx, (size_t)conv->groups * bytes);
    for (int64_t i = 0; i < conv->groups; i++, group.offset += group.shape[1] * group.strides[1])
        view_copy(weights + (size_t)i * bytes, conv->weights.data, &group,
                  elem_count_bytes(conv->elem, 1));
    group.shape[0] *= conv->groups;
    forward.weights = (Images){weights, view_make_dense(group.rank, group.shape)};
    convolve_phases(scratch, &forward, FIRST_SPATIAL_AXIS);
    heap_free(scratch->cx, weights);
}
