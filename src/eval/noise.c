#include "eval/noise.h"

#include <math.h>

#include "eval/compare.h"
#include "kernels/random.h"

/* The noise amplitude in units of the type's epsilon. The error of a sum grows with its length, but
 * 16-bit floats are summed in f32 and rounded once. */
static const double function_ulps = 4, sum_ulps = 16, narrow_ulps = 1.5;

/* The terms of a sum are taken to be at most this many times larger than the slice it lies in. */
static const double max_cancellation = 1024;

/* The usual formula of an OFFSET_FUNCTION adds or subtracts 1, so a small result has the absolute
 * error of a typical one. */
typedef enum { EXACT, FUNCTION, OFFSET_FUNCTION, SUM } Inexactness;

typedef struct Noise {
    Context *cx;
    uint64_t seed;
    double sign, min_epsilon;
    ValueObserver *observer;
    void *observer_data;
} Noise;

static Inexactness classify_inexactness(const Node *node)
{
    if (has_trait(node, MOVES_DATA | IDEMPOTENT | RANDOM) || node->body_count)
        return EXACT;
    switch (node->op->id) {
    case OP_NEG:
    case OP_MIN:
    case OP_MAX:
    case OP_CLIP:
    case OP_SELECT:
    case OP_PAD:
    case OP_TRILU:
    case OP_TOP_K:
    case OP_ONE_HOT:
    case OP_MAX_POOL:
    case OP_REDUCE_MIN:
    case OP_REDUCE_MAX:
    case OP_SPACE_TO_BATCH:
        return EXACT;
    case OP_CAST:
        return elem_can_represent(node->out[0]->elem, node->in[0]->elem) ? EXACT : FUNCTION;
    case OP_EXPM1:
    case OP_LOG1P:
    case OP_ERFC:
    case OP_SOFTPLUS:
    case OP_ELU:
    case OP_SELU:
    case OP_CELU:
    case OP_MISH:
    case OP_GELU:
    case OP_GELU_TANH:
    case OP_HARD_SIGMOID:
    case OP_HARD_SWISH:
        return OFFSET_FUNCTION;
    case OP_SOFTMAX:
    case OP_REDUCE_PROD:
    case OP_DEQUANTIZE:
    case OP_SCATTER_ND:
    case OP_SCATTER_ELEMENTS:
        return FUNCTION;
    default:
        return has_trait(node, ELEMENTWISE) ? FUNCTION : SUM;
    }
}

static void perturb_tensor(const Noise *noise, const Tensor *tensor, Inexactness inexactness,
                           uint64_t seed)
{
    double epsilon = elem_get_epsilon(tensor->elem);
    if (inexactness == EXACT || epsilon == 0)
        return;
    bool narrow = elem_info[tensor->elem].bits <= 16;
    double ulps = narrow ? narrow_ulps : inexactness == SUM ? sum_ulps : function_ulps;
    double amplitude = noise->sign * MAX(ulps * epsilon, narrow_ulps * noise->min_epsilon);
    double largest = tensor->elem == ELEM_F16 ? 0x1p15 : 0x1p127;

    /* A small sum has the absolute error of its terms, whose magnitude is estimated from the other
     * sums. */
    double typical = inexactness == FUNCTION ? 0 : compute_typical_magnitude(tensor);
    Arena scratch = {.cx = noise->cx};
    SliceStatistics *slices = slice_statistics_new(&scratch);
    if (inexactness == SUM)
        slice_statistics_add(slices, tensor, tensor);
    for (int64_t first = 0; first < tensor_get_count(tensor); first += BLOCK_ELEMENTS) {
        double numbers[BLOCK_ELEMENTS], scales[BLOCK_ELEMENTS];
        int64_t count = read_block(numbers, ELEM_F64, tensor, first);
        slice_statistics_read_scales(slices, first, count, 1, scales);
        for (int64_t i = 0; i < count; i++) {
            /* Small integers are exact and may be dimensions. Equal numbers get equal noise. */
            double size = fabs(numbers[i]);
            if (!(size < largest) || (size * epsilon < 0x1p-6 && size == (double)(int64_t)size))
                continue;
            Random random;
            memcpy(&random.state, &numbers[i], sizeof random.state);
            random.state ^= seed;
            double terms = typical * MIN(max_cancellation * scales[i], 1);
            numbers[i] += (2 * random_draw_uniform(&random) - 1) * amplitude * (size + terms);
        }
        convert_elements((char *)tensor->data + elem_count_bytes(tensor->elem, first), tensor->elem,
                         numbers, ELEM_F64, count);
    }
    arena_release(&scratch);
}

static void perturb_result(void *data, const Value *value, const Tensor *tensor)
{
    const Noise *noise = data;
    if (noise->observer)
        noise->observer(noise->observer_data, value, tensor);
    if (value->producer)
        perturb_tensor(noise, tensor, classify_inexactness(value->producer),
                       hash_mix(noise->seed, value->id));
}

void evaluate_with_noise(const Graph *graph, const Tensor *in, Tensor *out, EvalOptions options,
                         int run, double min_epsilon)
{
    Noise noise = {.cx = graph->model->cx,
                   .seed = hash_mix(options.seed + 1, (uint64_t)run / 2),
                   .sign = run % 2 ? -1 : 1,
                   .min_epsilon = min_epsilon,
                   .observer = options.observer,
                   .observer_data = options.observer_data};
    Arena scratch = {.cx = noise.cx};
    Tensor *inputs = NEW_ARRAY(&scratch, Tensor, graph->inputs.count);
    for (size_t i = 0; i < graph->inputs.count; i++) {
        inputs[i] = tensor_copy(&scratch, &in[i], in[i].elem);
        perturb_tensor(&noise, &inputs[i], FUNCTION, noise.seed);
    }
    options.observer = perturb_result;
    options.observer_data = &noise;
    evaluate_graph(graph, inputs, out, &options);
    arena_release(&scratch);
}
