/* Weight-only compression: weights are stored as f16 or int8, and the model computes in f32. */
#include <math.h>

#include "kernels/statistics.h"
#include "passes/quantize/quantize.h"
#include "passes/quantize/weights.h"
#include "rewrite/match.h"

/* Smaller constants do not save enough bytes to justify an extra cast or dequantize. */
enum { MIN_WEIGHT_ELEMENTS = 512 };

/* If the maximum magnitude is outside this range, f16 overflows or all elements are subnormal. */
#define F16_MAX 65504.0F
#define F16_MIN_NORMAL 0x1p-14F

typedef struct CompressedWeights {
    Value *widened;           /* For f16 storage. */
    Value *integers, *scales; /* For int8 storage. */
    int row_axis;
    bool is_visited;
} CompressedWeights;

typedef struct WeightUse {
    int index;
    Weights weights;
    CompressedWeights *compressed; /* Shared by all users of the weights in this graph. */
} WeightUse;

/* f(w) = f(cast(cast(w, f16), f32)) */
static void compress_to_f16(Builder *b, Node *node, const WeightUse *use)
{
    const Value *original = node->in[use->index];
    CompressedWeights *compressed = use->compressed;
    if (!compressed->is_visited && original->constant) {
        float abs_max =
            find_abs_max(compute_row_abs_max(b, &use->weights), get_row_count(&use->weights));
        if (abs_max <= F16_MAX && (abs_max >= F16_MIN_NORMAL || abs_max == 0)) {
            Constant *f16_data = constant_cast(b->model->arena, original->constant, ELEM_F16);
            Value *stored = value_from_constant(b->model, f16_data, original->shape);
            stored->name = original->name;
            compressed->widened = build_cast(b, stored, ELEM_F32);
        }
    }
    if (compressed->widened && begin_in_place_rewrite(b, node))
        node_set_operand(node, use->index, compressed->widened);
}

static void quantize_rows(Builder *b, const Value *original, const WeightUse *use)
{
    int64_t rows = get_row_count(&use->weights);
    float *scales = compute_row_abs_max(b, &use->weights);
    *use->compressed = (CompressedWeights){.row_axis = use->weights.row_axis};
    if (!isfinite(find_abs_max(scales, rows)))
        return;
    for (int64_t row = 0; row < rows; row++)
        scales[row] = get_symmetric_scale(scales[row]);
    use->compressed->scales = build_f32_vector(b, scales, rows);
    use->compressed->integers = build_int8_weights(b, &use->weights, use->compressed->scales);
    use->compressed->integers->name = original->name;
}

/* gather(q * scales, i) = gather(q, i) * gather(scales, i), which converts only the selected
 * rows */
static Value *build_quantized_gather(Builder *b, const Node *gather, const CompressedWeights *table)
{
    Value *rows = build_cast(b, build_with_operand(b, gather, 0, table->integers), ELEM_F32);
    Value *column = build_along_axis(b, table->scales, 0, get_rank(table->integers));
    return BUILD(b, OP_MUL, rows, build_with_operand(b, gather, 0, column));
}

/* f(w) = f(dequantize(round(w / scales), scales)) */
static void compress_to_int8(Builder *b, Node *node, const WeightUse *use)
{
    const CompressedWeights *compressed = use->compressed;
    if (!compressed->is_visited || compressed->row_axis != use->weights.row_axis)
        quantize_rows(b, node->in[use->index], use);
    if (!compressed->integers || !begin_in_place_rewrite(b, node))
        return;
    if (is_op(node, OP_GATHER)) {
        value_replace_uses(node->out[0], build_quantized_gather(b, node, compressed));
        return;
    }
    Value *dequantized = build_per_axis_dequantize(b, compressed->integers, compressed->scales,
                                                   compressed->row_axis);
    if (!target_supports_node(b, dequantized->producer))
        return;
    node_set_operand(node, use->index, dequantized);
    if (use->index == 1 && is_conv_or_matmul(node))
        node->quant_mode = QUANT_HYBRID;
}

static void compress_weights(Builder *b, Graph *graph,
                             void (*compress)(Builder *, Node *, const WeightUse *))
{
    Table compressed = {.arena = get_scratch(b)};
    FOR_NODES (node, graph) {
        b->before = node;
        for (WeightUse use = {0}; use.index < node->in_count; use.index++) {
            if (!find_weights(node, use.index, &use.weights) ||
                constant_get_count(use.weights.floats) < MIN_WEIGHT_ELEMENTS)
                continue;
            const uint32_t *id = &node->in[use.index]->id;
            void **slot = map_get_slot(&compressed, (Str){(const char *)id, sizeof *id});
            use.compressed = *slot = *slot ? *slot : NEW(compressed.arena, CompressedWeights);
            compress(b, node, &use);
            use.compressed->is_visited = true;
        }
    }
}

static void convert_weights_to_f16(Builder *b, Graph *graph)
{
    compress_weights(b, graph, compress_to_f16);
}

static void quantize_weights(Builder *b, Graph *graph)
{
    compress_weights(b, graph, compress_to_int8);
}

const Pass halve_weights_pass = {"halve-weights", "With --fp16, store weights as float16",
                                 .run = convert_weights_to_f16, .kind = RULE_LOWER};

const Pass quantize_weights_pass = {"quantize-weights", "With --quantize, store weights as int8",
                                    .run = quantize_weights, .kind = RULE_LOWER};
