/* The function of a foreign operator is unknown, but two models that apply the same operator to the
 * same operands get the same results. So any stub can replace it, provided that it depends on every
 * operand element and keeps rounding errors small. This one is a random linear map. */
#include "eval/evaluator.h"
#include "kernels/random.h"

uint64_t foreign_hash(const Foreign *foreign)
{
    return hash_bytes(hash_bytes(0, foreign->name.data, foreign->name.size), foreign->payload.data,
                      foreign->payload.size);
}

static void add_projection(double *sums, int64_t count, const Tensor *operand, uint64_t seed)
{
    const double *numbers = operand->data;
    int64_t size = tensor_get_count(operand), terms = size ? MAX(size, count) : 0;
    Random random = {hash_bytes(seed, operand->shape, (size_t)operand->rank * sizeof(int64_t))};
    double gain = sqrt((double)count / (double)MAX(terms, 1));
    for (int64_t i = 0; i < terms; i++)
        sums[i % count] += numbers[i % size] * gain * (2 * random_draw_uniform(&random) - 1);
}

void evaluate_stub(Evaluation *ev, const Node *node, const Tensor *in, Tensor *out)
{
    for (int result = 0; result < node->out_count; result++) {
        int64_t count = out[result].data ? tensor_get_count(&out[result]) : 0;
        double *sums = NEW_ARRAY(ev->scratch, double, count);
        uint64_t seed = hash_mix(foreign_hash(node->foreign), (uint64_t)result);
        for (int i = 0; count && i < node->in_count; i++) {
            if (!node->in[i])
                continue;
            Tensor operand = tensor_copy(ev->scratch, &in[i], ELEM_F64);
            add_projection(sums, count, &operand, hash_mix(seed, (uint64_t)i));
        }
        /* 0 and 1 are the integers most likely to be valid. */
        for (int64_t i = 0; !elem_is_float(out[result].elem) && i < count; i++)
            sums[i] = sums[i] > 0;
        convert_elements(out[result].data, out[result].elem, sums, ELEM_F64, count);
    }
}
