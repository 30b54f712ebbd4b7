#include "verify/sizing.h"

#include <math.h>

enum { MAX_INPUT_ELEMENTS = 1 << 26, SIZE_MULTIPLE = 32 };

/* As a Resizing's `group`: every axis but the first of each input, and every axis. */
static const size_t inner_groups = SIZE_MAX - 1, all_groups = SIZE_MAX;

typedef struct SizeLookup {
    const Graph *graph;
    const int *input_indices; /* NULL for the reference. */
    const Tensor *shapes;
} SizeLookup;

static Dim look_up_size(Dim symbol, void *data)
{
    const SizeLookup *lookup = data;
    FOR_EACH (port, lookup->graph->inputs) {
        const Value *input = port->value;
        int index = lookup->input_indices ? lookup->input_indices[input->index] : input->index;
        for (int axis = 0; index >= 0 && axis < MIN(get_rank(input), lookup->shapes[index].rank);
             axis++)
            if (dim_is_equal(get_dim(input, axis), symbol))
                return dim_from_int(lookup->shapes[index].shape[axis]);
    }
    return DIM_UNKNOWN;
}

/* Returns INT64_MIN if the shapes do not determine the size. */
static int64_t evaluate_size(const Sizing *sizing, const Tensor *shapes, const SizeTarget *target)
{
    const Pairing *pairing = sizing->pairing;
    SizeLookup lookup = target->is_of_candidate
                            ? (SizeLookup){pairing->candidate, pairing->inputs, shapes}
                            : (SizeLookup){pairing->reference, NULL, shapes};
    Dim size = dim_substitute(target->size, look_up_size, &lookup);
    return dim_is_const(size) ? size.offset : INT64_MIN;
}

bool shapes_meet_target(const Sizing *sizing, const Tensor *shapes, const SizeTarget *target)
{
    int64_t size = evaluate_size(sizing, shapes, target);
    return size >= target->min && size <= target->max;
}

static Tensor *copy_base_shapes(const Sizing *sizing)
{
    return arena_copy(sizing->arena, sizing->base_shapes, sizing->pairing->reference->inputs.count,
                      sizeof(Tensor));
}

/* The axes of `group` get the size `unit * count`. With `inner_groups` or `all_groups`, the unit of
 * each axis is its base size. */
typedef struct Resizing {
    size_t group;
    int64_t unit;
} Resizing;

static void resize_axes(const Sizing *sizing, Resizing resizing, int64_t count, Tensor *shapes)
{
    FOR_EACH (axis, sizing->axes) {
        int64_t size = sizing->base_shapes[axis->input].shape[axis->axis];
        bool is_inner = sizing->axes.items[axis->group].axis > 0;
        if (resizing.group == all_groups || (resizing.group == inner_groups && is_inner))
            size *= count;
        else if (resizing.group == axis->group)
            size = resizing.unit * count;
        shapes[axis->input].shape[axis->axis] = size;
    }
}

/* Bisects for the smallest count that meets `target`, taking the size to grow with the count. */
static bool search_count(const Sizing *sizing, const SizeTarget *target, Resizing resizing,
                         Tensor *shapes)
{
    int64_t low = target->max > 0 ? 1 : 0, high = low;
    for (;; high = 2 * high + 1) {
        if (high > MAX_DYNAMIC_DIM)
            return false;
        resize_axes(sizing, resizing, high, shapes);
        if (evaluate_size(sizing, shapes, target) >= target->min)
            break;
    }
    while (low < high) {
        int64_t middle = low + (high - low) / 2;
        resize_axes(sizing, resizing, middle, shapes);
        if (evaluate_size(sizing, shapes, target) >= target->min)
            high = middle;
        else
            low = middle + 1;
    }
    resize_axes(sizing, resizing, low, shapes);
    return shapes_meet_target(sizing, shapes, target);
}

const Tensor *find_shapes(const Sizing *sizing, const SizeTarget *target, SizingStrategy strategy)
{
    Tensor *shapes = copy_base_shapes(sizing);
    if (strategy == RESIZE_ALL_GROUPS)
        return search_count(sizing, target, (Resizing){inner_groups}, shapes) ||
                       search_count(sizing, target, (Resizing){all_groups}, shapes)
                   ? shapes
                   : NULL;
    int64_t unit = strategy == RESIZE_TO_MULTIPLE ? SIZE_MULTIPLE : 1;
    for (size_t group = sizing->axes.count; group--;)
        if (sizing->axes.items[group].group == group &&
            search_count(sizing, target, (Resizing){group, unit}, shapes))
            return shapes;
    return NULL;
}

const Tensor *double_symbol(const Sizing *sizing, Dim symbol)
{
    Tensor *shapes = copy_base_shapes(sizing);
    FOR_EACH (axis, sizing->axes)
        if (dim_is_equal(axis->symbol, symbol))
            shapes[axis->input].shape[axis->axis] *= 2;
    return shapes;
}

static double count_elements(const Tensor *tensor)
{
    double count = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        count *= (double)tensor->shape[axis];
    return count;
}

double count_largest_input(const Sizing *sizing, const Tensor *shapes)
{
    double count = 0;
    FOR_EACH (axis, sizing->axes)
        count = MAX(count, count_elements(&shapes[axis->input]));
    return count;
}

double estimate_growth(const Sizing *sizing, const Tensor *shapes)
{
    double growth = 1;
    FOR_EACH (axis, sizing->axes) {
        double count = count_elements(&shapes[axis->input]);
        double base_count = MAX(count_elements(&sizing->base_shapes[axis->input]), 1);
        growth = count > MAX(MAX_INPUT_ELEMENTS, base_count) ? INFINITY
                                                             : MAX(growth, count / base_count);
    }
    return growth;
}
