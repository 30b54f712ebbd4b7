/* The TFLite import table, and the steps that its rows share: they make quantized tensors and fused
 * activations explicit around each converter. */
#include "formats/tflite/import/import.h"

#include "formats/tflite/file.h"
#include "ops/expect.h"

enum { RAW = FIRST_FORMAT_FLAG };

Value *tfl_pass_through(Conversion *c)
{
    return decline(c->b, "its core ops would not be written back as the same operator");
}

Value *tfl_build_activation(Builder *b, Value *x, int64_t activation)
{
    switch (activation) {
    case ACTIVATION_NONE:
        return x;
    case ACTIVATION_RELU:
        return BUILD(b, OP_RELU, x);
    case ACTIVATION_RELU_N1_TO_1:
        return BUILD(b, OP_CLIP, x, build_int(b, x->elem, -1), build_int(b, x->elem, 1));
    case ACTIVATION_RELU6:
        return BUILD(b, OP_CLIP, x, build_int(b, x->elem, 0), build_int(b, x->elem, 6));
    case ACTIVATION_TANH:
        return BUILD(b, OP_TANH, x);
    default:
        fail(b->cx, NF_UNSUPPORTED, "fused activation %lld is not supported",
             (long long)activation);
    }
}

/* Quantized tensors */

static Quantization get_operand_quantization(const Conversion *c, int index)
{
    if (index < 0 || !c->in[index] || !elem_is_integer(c->in[index]->elem))
        return (Quantization){0};
    return quantization_decode(c->b->cx,
                               get_metadata_item(&tfl_get_operator(c)->operand_metadata, index));
}

static Quantization get_result_quantization(const Conversion *c, int index)
{
    if (!elem_is_integer(c->node->out[index]->elem))
        return (Quantization){0};
    return quantization_decode(c->b->cx,
                               get_metadata_item(&tfl_get_operator(c)->result_metadata, index));
}

/* A kernel with float results reads its weights as symmetric i8, even where old files declare
 * u8. */
Value *tfl_dequantize_operand(Conversion *c, int index)
{
    Quantization quantization = get_operand_quantization(c, index);
    Value *x = c->in[index];
    if (!count_scales(&quantization))
        return x;
    if (elem_is_float(c->node->out[0]->elem) && c->id != TFL_DEQUANTIZE) {
        x = x->elem == ELEM_U8 ? build_cast(c->b, x, ELEM_I8) : x;
        quantization.zero_points = (Str){0};
    }
    return build_dequantize(c->b, x, &quantization);
}

Value *tfl_quantize_result(Conversion *c, int index, Value *dequantized)
{
    Quantization quantization = get_result_quantization(c, index);
    if (!count_scales(&quantization) || !elem_is_float(dequantized->elem))
        return dequantized;
    return build_quantize(c->b, dequantized, c->node->out[index]->elem, &quantization);
}

/* Returns whether the data operands have the quantization parameters of the result. */
static bool keeps_scale(const Conversion *c)
{
    Quantization result = get_result_quantization(c, 0);
    for (int i = 0; i < c->node->in_count; i++) {
        Quantization operand = get_operand_quantization(c, i);
        if (builtin_get_role(tfl_get_operator(c)->builtin, i) == 'D' &&
            !quantization_is_equal(&operand, &result))
            return false;
    }
    return true;
}

static QuantMode get_quant_mode(const Conversion *c)
{
    const Builtin *builtin = tfl_get_operator(c)->builtin;
    int data = MAX(builtin_find_operand(builtin, 'D'), 0),
        weights = builtin_find_operand(builtin, 'W');
    bool rescales = builtin->id == TFL_CONCATENATION && !keeps_scale(c);
    if ((c->flags & RAW) || ((builtin->flags & ONLY_COPIES) && !rescales))
        return QUANT_NONE;
    Quantization data_params = get_operand_quantization(c, data);
    Quantization weight_params = get_operand_quantization(c, weights);
    if (count_scales(&data_params) && elem_info[c->in[data]->elem].bits <= 16)
        return QUANT_INTEGER;
    return count_scales(&weight_params) && elem_is_float(c->in[data]->elem) ? QUANT_HYBRID
                                                                            : QUANT_NONE;
}

/* Narrows an i64 bias to i32 if it fits, because only TFLite can dequantize i64. */
static Value *narrow_bias(Conversion *c, Value *bias)
{
    if (bias->elem != ELEM_I64 || !bias->constant || c->can_pass_through)
        return bias;
    for (int64_t i = 0; i < constant_get_count(bias->constant); i++) {
        int64_t number = constant_get_int(bias->constant, i);
        if (number != (int32_t)number)
            return bias;
    }
    return build_cast(c->b, bias, ELEM_I32);
}

/* A kernel adds the bias to its accumulators, and ignores the bias scale in the file. */
static Value *dequantize_bias(Conversion *c, int index)
{
    const Builtin *builtin = tfl_get_operator(c)->builtin;
    Quantization data = get_operand_quantization(c, builtin_find_operand(builtin, 'D'));
    Quantization weights = get_operand_quantization(c, builtin_find_operand(builtin, 'W'));
    if (!count_scales(&data) || !count_scales(&weights) || !elem_is_integer(c->in[index]->elem))
        return tfl_dequantize_operand(c, index);
    Quantization quantization = get_bias_quantization(get_scratch(c->b), &data, &weights);
    return build_dequantize(c->b, narrow_bias(c, c->in[index]), &quantization);
}

/* Scale-preserving kernels never read the scale, so all operands use the result's parameters. */
static void dequantize_operands(Conversion *c)
{
    const Builtin *builtin = tfl_get_operator(c)->builtin;
    Quantization result = get_result_quantization(c, 0);
    bool is_scale_invariant = (builtin->flags & COPIES) == KEEPS_SCALE && count_scales(&result);
    int count = c->node->in_count;
    Value **dequantized = arena_copy(get_scratch(c->b), c->in, (size_t)count, sizeof(Value *));
    for (int i = 0; i < count; i++) {
        char role = builtin->kernels ? builtin_get_role(builtin, i) : 'D';
        if (!c->in[i] || role == 'P')
            continue;
        dequantized[i] = role == 'B'          ? dequantize_bias(c, i)
                         : is_scale_invariant ? build_dequantize(c->b, c->in[i], &result)
                                              : tfl_dequantize_operand(c, i);
    }
    memcpy(c->in, dequantized, (size_t)count * sizeof(Value *));
}

/* XNNPACK rejects per-tensor u8 weights with a nonzero quantized_dimension, so the built-in kernel
 * runs, which rounds differently. The core cannot store an axis for a single scale. */
static bool bypasses_xnnpack(const Conversion *c)
{
    int weights = builtin_find_operand(tfl_get_operator(c)->builtin, 'W');
    return weights >= 0 && c->in[weights] && c->in[weights]->elem == ELEM_U8 &&
           has_unused_axis(c->b->cx,
                           get_metadata_item(&tfl_get_operator(c)->operand_metadata, weights));
}

/* Returns whether the kernel that is written for the quantized group would give bit-exact
 * results. */
static bool round_trips(const Conversion *c)
{
    const Operator *op = tfl_get_operator(c);
    BuiltinId id = op->builtin->id;
    if (c->quant_mode == QUANT_NONE)
        return true;
    if ((id == TFL_BATCH_MATMUL && get_rank(c->in[1]) == 2) || bypasses_xnnpack(c))
        return false;
    if (c->quant_mode == QUANT_HYBRID)
        return (id != TFL_FULLY_CONNECTED && id != TFL_BATCH_MATMUL) ||
               get_option(op, OPTION_ASYMMETRIC);
    if ((id == TFL_ADD || id == TFL_SUB) && c->in[0]->elem == ELEM_I16)
        return !get_option(op, OPTION_POWER_OF_TWO_SCALES);
    if (id == TFL_CONCATENATION)
        return c->in[0]->elem == ELEM_U8;
    return !(op->builtin->flags & KEEPS_SCALE) || keeps_scale(c);
}

/* Dequantizes weights with symmetric blocks along each row. The activations stay float. */
static bool read_blocks(Conversion *c, const FlatTable *blocks)
{
    int operand_count = (int)tfl_get_operator(c)->operand_metadata.count;
    if (c->id != TFL_FULLY_CONNECTED || c->node->in_count != operand_count + 2)
        return false;
    Value *weights = c->node->in[1], *scales = c->node->in[operand_count],
          *zero_points = c->node->in[operand_count + 1];
    int64_t size = flat_get_int(blocks, BLOCKS_SIZE, 4, 0);
    if (!scales || (zero_points && !is_number(zero_points, 0)) || size < 1 ||
        get_rank(weights) != 2 || flat_locate_field(blocks, BLOCKS_SHAPE))
        return false;
    Shape shape = {2, {get_dim(weights, 0), dim_ceil_div(get_dim(weights, 1), dim_from_int(size))}};
    scales = build_reshape(c->b, build_cast(c->b, scales, ELEM_F32), &shape);
    c->in[1] =
        BUILD_WITH(c->b, OP_DEQUANTIZE, ATTRS(.axis = 1, .size = (int)size), weights, scales);
    return true;
}

/* Returns false if a Value cannot represent an operand. The converter handles variables. */
static bool read_operands(Conversion *c)
{
    Context *cx = c->b->cx;
    /* The reader appends the parameters of block-quantized weights after the operator's operands.
     */
    int count = tfl_get_operator(c)->operand_metadata.count
                    ? (int)tfl_get_operator(c)->operand_metadata.count
                    : c->node->in_count;
    for (int i = count; i < c->node->in_count; i++)
        c->in[i] = NULL;
    for (int i = 0; i < MIN(count, c->node->in_count); i++) {
        Str metadata = get_metadata_item(&tfl_get_operator(c)->operand_metadata, i);
        FlatTable tensor = flat_get_root(cx, metadata), blocks = get_blocks_table(cx, metadata);
        Value *operand = c->in[i];
        if (!operand || has_only_affine_quantization(cx, metadata))
            continue;
        if (!c->can_pass_through && i == 1 && blocks.position && read_blocks(c, &blocks))
            continue;
        if (!c->can_pass_through && operand->constant &&
            flat_locate_field(&tensor, TENSOR_SPARSITY))
            c->in[i] = tfl_densify_constant(c->b, operand, metadata);
        else if (c->can_pass_through || !flat_get_uint(&tensor, TENSOR_VARIABLE, 1))
            return false;
    }
    return true;
}

/* Kernels read a bias as a vector, whatever its shape. */
static void flatten_bias(Conversion *c)
{
    int index = tfl_get_operator(c)->builtin->kernels
                    ? builtin_find_operand(tfl_get_operator(c)->builtin, 'B')
                    : -1;
    Value *bias = index >= 0 ? c->in[index] : NULL;
    if (!bias || get_rank(bias) == 1)
        return;
    const Shape *flat = SHAPE(shape_get_count(bias->shape));
    c->in[index] = bias->constant ? value_from_constant(c->b->model, bias->constant, flat)
                                  : build_reshape(c->b, bias, flat);
}

static bool has_representable_results(const Conversion *c)
{
    FOR_EACH (metadata, tfl_get_operator(c)->result_metadata)
        if (!has_only_affine_quantization(c->b->cx, *metadata))
            return false;
    return true;
}

static Value *finish_kernel(Conversion *c, Value *result)
{
    int64_t activation = tfl_get_option(c, OPTION_ACTIVATION);
    if (activation > ACTIVATION_RELU6)
        fail(c->b->cx, NF_UNSUPPORTED,
             "kernels treat the fused activation %lld inconsistently; expected NONE, RELU, "
             "RELU_N1_TO_1 or RELU6",
             (long long)activation);
    if (c->quant_mode != QUANT_NONE && result->producer)
        result->producer->quant_mode = c->quant_mode;
    result = tfl_build_activation(c->b, result, activation);
    if (c->quant_mode != QUANT_INTEGER)
        return result;
    result->producer->quant_mode = c->quant_mode;
    return tfl_quantize_result(c, 0, result);
}

static void check_result_types(const Conversion *c)
{
    for (int i = 0; i < c->node->out_count; i++) {
        const Value *declared = c->node->out[i];
        if (c->out[i] && !declared->is_omitted && c->out[i]->elem != declared->elem)
            fail(c->b->cx, NF_UNSUPPORTED, "result %d is declared as %s, but its operands imply %s",
                 i + 1, elem_get_name(declared->elem), elem_get_name(c->out[i]->elem));
    }
}

static Value *convert_decoded_operator(Conversion *c)
{
    if (!read_operands(c))
        return decline(c->b, "an operand is a variable, a string or in a custom encoding");
    flatten_bias(c);
    c->quant_mode = get_quant_mode(c);
    if (c->can_pass_through && !(has_representable_results(c) && round_trips(c)))
        return tfl_pass_through(c);
    if (c->quant_mode != QUANT_NONE)
        dequantize_operands(c);

    Value *first = c->row->convert(c);
    c->out[0] = first ? finish_kernel(c, first) : NULL;
    if (c->out[0])
        check_result_types(c);
    return c->out[0];
}

static Value *convert_operator(Conversion *c)
{
    Operator op = operator_unpack(get_scratch(c->b), c->node);
    c->op = c->op ? c->op : op.builtin->direct_op;
    c->decoded = &op;
    Value *result = op.is_lowered ? NULL : convert_decoded_operator(c);
    c->decoded = NULL;
    return result;
}

static const Importer importer = {.wrap_converter = convert_operator};

static const Rule rules[] = {
#define IMPORT(name, ...)                                            \
    IMPORT_RULE(&importer, TFL_##name, "tfl." #name, "canon-tflite", \
                "Convert TFLite's and Circle's operators to core ops", __VA_ARGS__),
#include "formats/tflite/import/operators.def"
#undef IMPORT
};

/* DEQUANTIZE(f16 weights) = the same weights in f32. TFLite widens them as it loads the model. */
static Value *widen_half_weights(Builder *b, Node *node)
{
    Value *x = node->in_count == 1 && node->out_count == 1 ? node->in[0] : NULL;
    if (get_target(b)->keeps_foreign || !is_constant(x) || x->elem != ELEM_F16)
        return NULL;
    Operator op = operator_unpack(get_scratch(b), node);
    if (get_metadata_item(&op.operand_metadata, 0).size)
        return NULL;
    return value_from_constant(b->model, constant_cast(b->model->arena, x->constant, ELEM_F32),
                               x->shape);
}

static const Rule option_rules[] = {
    {"widen-half-weights", "Store TFLite's float16 weights as float32 in other formats",
     widen_half_weights, .foreign = "tfl.DEQUANTIZE"},
};

static const RuleSet operator_rules = {.kind = RULE_CANONICALIZE, RULES(rules)};

const RuleSet tflite_canonicalize = {"canonicalize-tflite", RULE_CANONICALIZE, RULES(option_rules),
                                     .parts = (const RuleSet *const[]){&operator_rules, NULL}};
