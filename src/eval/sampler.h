/* Seeded random inputs that a graph accepts.
 *
 * Only running the graph shows which dimensions and integers are valid. So the sampler tries one
 * strategy after another, and returns the outputs along with the inputs. */
#ifndef NETFOLD_EVAL_SAMPLER_H
#define NETFOLD_EVAL_SAMPLER_H

#include "eval/eval.h"
#include "eval/thresholds.h"

/* The `loop_limit` under which a sample must run: about a second. */
enum { SAMPLE_LOOP_WORK = 1 << 29 };

typedef struct Sampler Sampler;

/* `fixed_shapes` is NULL, or has a shape or NULL per input. The samples keep the constant
 * dimensions of these shapes. */
Sampler *sampler_new(Arena *arena, const Graph *graph, const Shape *const *fixed_shapes,
                     uint64_t seed);

/* Returns inputs in the arena and evaluates the outputs. The second sample has the sizes of the
 * first; later ones have others if any are accepted. Fails if the graph accepts no first sample,
 * and returns NULL if it accepts no next one. Without `outputs`, inputs also count as accepted when
 * they get as far as a node that cannot be evaluated. */
Tensor *sampler_next(Sampler *sampler, Arena *arena, Tensor *outputs, EvalOptions options);

/* An input axis whose size the sampler chooses. */
typedef struct DynamicAxis {
    size_t input;
    int axis;
    size_t group; /* The index of the first axis that the sampler gives the same size. */
    Dim symbol;
} DynamicAxis;

typedef ARRAY(DynamicAxis) DynamicAxes;

/* The properties of a sample, overriding the sampler's choices. */
typedef struct SampleRequest {
    const Tensor *shapes; /* Per input, the type without data. */

    /* The elements of these inputs are from [low, high], as far as their type and use allow. */
    InputMask inputs;
    double low, high;
    bool favors_low; /* Half of the elements equal `low`. */
    bool allows_negative_indices;

    /* NULL, or per input whether to feed it although it is optional. It gets the shape of its
     * default, and other values. */
    const bool *optional_inputs;
} SampleRequest;

/* As sampler_next(), which must have returned a sample before. Returns NULL if the graph rejects
 * the requested one. */
Tensor *sampler_draw(Sampler *sampler, Arena *arena, const SampleRequest *request, Tensor *outputs,
                     EvalOptions options);

/* Returns the dynamic axes, grouped as in the first accepted sample. */
DynamicAxes sampler_get_dynamic_axes(Sampler *sampler);

/* Returns whether there are dynamic sizes to choose. */
bool sampler_is_dynamic(const Sampler *sampler);

/* Returns the work that the graph took on the last inputs that were tried. */
double sampler_get_last_work(const Sampler *sampler);

#endif
