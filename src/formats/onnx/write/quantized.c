/* Workarounds for the graph optimizer and the integer kernels of ONNX Runtime 1.32. No rule here
 * changes a value that the ONNX specification defines. */
#include "formats/onnx/write/quantized.h"

#include <stdatomic.h>

#include "ops/build_quantization.h"
#include "ops/layer.h"
#include "ops/quantized.h"
#include "ops/window.h"
#include "rewrite/match.h"

enum { DATA, SCALE, ZERO_POINT };

/* Without VNNI, x86 adds two u8 x i8 products in 16 bits with saturation. The sum fits only if the
 * magnitudes of the i8 operand are at most this. */
enum { MAX_UNSATURATED_WEIGHT = 64 };

/* The number of nodes that a search for a quantize or dequantize passes. */
enum { MAX_SEARCH_DEPTH = 16 };

/* From this opset on, QuantizeLinear has the attribute `output_dtype`. */
enum { OUTPUT_DTYPE_OPSET = 21 };

/* Returns whether netfold chooses the integer types. Otherwise the source is a quantized ONNX
 * model, which keeps its types and so its results in every runtime. */
static bool chooses_integer_types(const Builder *b)
{
    return get_target(b)->get_kernel_elem != NULL;
}

/* Returns whether ONNX Runtime copies a quantize and dequantize pair across `node`. */
static bool propagates_quantization(const Node *node)
{
    return has_trait(node, RESHAPES) || is_op(node, OP_TRANSPOSE) || is_op(node, OP_SLICE) ||
           is_op(node, OP_MAX_POOL);
}

/* Returns the node that reads a dequantize on the path to the first operand of `node`, or NULL. */
static Node *find_dequantize_user(Node *node)
{
    for (int depth = 0; depth < MAX_SEARCH_DEPTH && node->in[0]->producer; depth++) {
        Node *producer = node->in[0]->producer;
        if (is_op(producer, OP_DEQUANTIZE))
            return node;
        if (!propagates_quantization(producer))
            break;
        node = producer;
    }
    return NULL;
}

/* Replaces operand `index` of `node`, in place. */
static Value *replace_operand(Builder *b, Node *node, int index, Value *operand)
{
    if (!begin_in_place_rewrite(b, node))
        return NULL;
    node_set_operand(node, index, operand);
    return signal_rewritten(b);
}

/* Saturation */

static void detect_large_weights(void *found, int worker, int64_t first, const void *run,
                                 int64_t count)
{
    (void)worker, (void)first;
    const int8_t *weights = run;
    bool is_large = false;
    for (int64_t i = 0; i < count; i++)
        is_large |= weights[i] > MAX_UNSATURATED_WEIGHT || weights[i] < -MAX_UNSATURATED_WEIGHT;
    if (is_large)
        atomic_store((atomic_bool *)found, true);
}

/* Returns whether the i8 `weights` exceed MAX_UNSATURATED_WEIGHT. Full-range weights do so within
 * their first elements, so only 7-bit weights are read completely. */
static bool has_large_weights(Builder *b, Constant *weights)
{
    enum { PREFIX_COUNT = 4096 };
    atomic_bool found = false;
    int64_t count = constant_get_count(weights), prefix_count = MIN(count, PREFIX_COUNT);
    View prefix = view_make_dense(1, &prefix_count);
    constant_scan(constant_apply_view(get_scratch(b), weights, &prefix), detect_large_weights,
                  &found);
    if (!found && count > prefix_count)
        constant_scan(weights, detect_large_weights, &found);
    return found;
}

/* The depthwise kernels widen their operands to 16 bits first, and are faster with i8 weights. */
static bool uses_depthwise_kernel(const Node *node)
{
    return is_op(node, OP_CONV) && dim_is(get_dim(node->in[1], get_filter_input_axis(node)), 1) &&
           dim_is(get_dim(node->in[1], get_filter_output_axis(node)), node->attrs->groups) &&
           node->attrs->groups > 1;
}

/* Returns whether netfold may change the type of the weights of a layer whose activations come
 * from `dequantize`. New shapes let ONNX Runtime fuse layers that it ran in floats in the source.
 * Runtimes that require i8 weights also require symmetric activations. */
static bool can_change_weight_type(const Builder *b, const Node *dequantize)
{
    return chooses_integer_types(b) ||
           (b->model->interface_changed && has_constant_parameters(dequantize) &&
            !has_zero_point(dequantize, 0));
}

/* Returns whether `value` may become the second operand of a u8 x i8 matrix multiplication, and
 * may be given another type. */
static bool feeds_saturating_kernel(const Builder *b, const Value *value, int depth)
{
    FOR_USES (use, value) {
        Node *user = use->node;
        bool is_weights =
            is_conv_or_matmul(user) && use->index == 1 && !uses_depthwise_kernel(user);
        const Node *reader = is_weights ? find_dequantize_user(user) : NULL;
        if (reader && can_change_weight_type(b, reader->in[0]->producer))
            return true;
        if (propagates_quantization(user) && depth < MAX_SEARCH_DEPTH &&
            feeds_saturating_kernel(b, user->out[0], depth + 1))
            return true;
    }
    return false;
}

/* Returns the i8 `constant` plus 128 as u8, without loading it. */
static Value *shift_to_unsigned(Builder *b, const Value *constant)
{
    Arena *arena = b->model->arena;
    Constant *sum = constant_apply_arithmetic(
        arena, ARITHMETIC_ADD, constant_cast(arena, constant->constant, ELEM_F32),
        build_splat(b, ELEM_F32, constant->shape, -INT8_MIN)->constant);
    Value *shifted =
        value_from_constant(b->model, constant_cast(arena, sum, ELEM_U8), constant->shape);
    shifted->name = constant->name;
    return shifted;
}

/* Returns whether `constant` is an operand of several nodes that may be quantized operators. A
 * lookup in the same table does not count. */
static bool has_several_quantized_users(const Value *constant)
{
    int user_count = 0;
    for (const Use *use = constant->uses; use && user_count < 2; use = use->next)
        user_count += is_op(use->node, OP_DEQUANTIZE) || use->node->foreign;
    return user_count > 1;
}

/* Returns whether several operators read the constant that `dequantize` converts. */
static bool has_shared_weights(const Node *dequantize)
{
    return dequantize->in[DATA]->constant &&
           (dequantize->out[0]->use_count > 1 || has_several_quantized_users(dequantize->in[DATA]));
}

/* Builds the equivalent of the i8 `dequantize` for u8 data. `data` is its operand plus 128, or NULL
 * to compute that at run time. */
static Value *build_unsigned_dequantize(Builder *b, const Node *dequantize, Value *data)
{
    Value *scale = dequantize->in[SCALE], *zero_point = dequantize->in[ZERO_POINT];
    zero_point = zero_point ? shift_to_unsigned(b, zero_point)
                            : build_splat(b, ELEM_U8, scale->shape, -INT8_MIN);
    if (!data)
        data = BUILD_WITH(b, OP_QUANTIZE, ATTRS(.axis = dequantize->attrs->axis, .elem = ELEM_U8),
                          dequantize->out[0], scale, zero_point);
    return build_copy(b, dequantize, NULL, (Value *[]){data, scale, zero_point})->out[0];
}

/* dequantize(q: i8, scale, zero) = dequantize(q + 128: u8, scale, zero + 128). The u8 x u8 kernels
 * are exact on every CPU, and unlike i8 weights, u8 weights may be shared. */
static Value *use_unsigned_weights(Builder *b, Node *node)
{
    Value *data = node->in[DATA];
    if (data->elem != ELEM_I8 || !has_constant_parameters(node) ||
        !((chooses_integer_types(b) && has_shared_weights(node)) ||
          feeds_saturating_kernel(b, node->out[0], 0)))
        return NULL;
    if (!data->constant)
        return build_unsigned_dequantize(b, node, NULL);
    if (!has_large_weights(b, data->constant))
        return NULL;
    /* All readers change together, so that the file holds the weights once. */
    Value *shifted = shift_to_unsigned(b, data);
    Nodes readers = {0};
    FOR_USES (use, data)
        if (use->index == DATA && is_op(use->node, OP_DEQUANTIZE) &&
            use->node->graph == node->graph && use->node != node &&
            has_constant_parameters(use->node))
            PUSH(get_scratch(b), readers, use->node);
    FOR_EACH (reader, readers)
        add_replacement(b, (*reader)->out[0], build_unsigned_dequantize(b, *reader, shifted));
    return build_unsigned_dequantize(b, node, shifted);
}

/* Returns whether the result of `node` reaches a quantize through nodes that ONNX Runtime fuses
 * into `node` or moves the quantize across. */
static bool reaches_quantize(const Node *node)
{
    for (int depth = 0; depth < MAX_SEARCH_DEPTH && (node = get_single_user(node->out[0])); depth++)
        if (!propagates_quantization(node) && !is_constant_clamp(node) && !is_op(node, OP_ADD))
            return is_op(node, OP_QUANTIZE);
    return false;
}

/* Between a dequantize and a quantize, ONNX Runtime rounds a layer's float weights to i8 with one
 * scale. It leaves them exact if the dequantize is written in arithmetic. */
static Value *protect_float_weights(Builder *b, Node *node)
{
    const Node *cast = match_producer(node->in[1], OP_CAST);
    if (!chooses_integer_types(b) || !is_constant(cast ? cast->in[0] : node->in[1]))
        return NULL;
    Node *user = reaches_quantize(node) ? find_dequantize_user(node) : NULL;
    if (!user || !has_quantization_arithmetic(user->in[0]->producer))
        return NULL;
    add_replacement(b, user->in[0], build_quantization_arithmetic(b, user->in[0]->producer));
    return signal_rewritten(b);
}

/* ONNX Runtime merges two consecutive quantize and dequantize pairs into one pair with another
 * scale, which changes the result. So the first dequantize is written in arithmetic. */
static Value *separate_quantize_pairs(Builder *b, Node *node)
{
    const Node *first = node->in[DATA]->producer;
    const Node *second = find_quantize(node->out[0]);
    if (!first || !is_op(first, OP_QUANTIZE) || !second || !has_quantization_arithmetic(node) ||
        !has_constant_parameters(node) || get_storage_elem(second) != get_storage_elem(first) ||
        has_same_quantization(node, second))
        return NULL;
    const Node *user = get_single_user(second->out[0]);
    return user && is_op(user, OP_DEQUANTIZE) ? build_quantization_arithmetic(b, node) : NULL;
}

/* Load failures */

static bool is_only_quantized(const Value *value)
{
    FOR_USES (use, value)
        if (!is_op(use->node, OP_QUANTIZE))
            return false;
    return true;
}

/* Returns whether ONNX Runtime inserts a quantize behind a user of `value`. It also reshapes the
 * operand of a matmul of rank 3 or more, in order to fuse the bias. */
static bool gets_inserted_quantize(const Value *value)
{
    FOR_USES (use, value) {
        const Node *user = use->node;
        bool is_reshaped = is_op(user, OP_MATMUL) && use->index == 0 && get_rank(value) != 2;
        if ((is_reshaped || propagates_quantization(user)) && !is_only_quantized(user->out[0]))
            return true;
    }
    return false;
}

/* An inserted quantize gets `output_dtype` INT8. On x86 its zero point then becomes u8, and the
 * model does not load. A dequantize without a zero point is not affected. */
static Value *remove_signed_zero_point(Builder *b, Node *node)
{
    if (get_target(b)->opset < OUTPUT_DTYPE_OPSET || node->in[DATA]->elem != ELEM_I8 ||
        node->in[DATA]->constant || !node->in[ZERO_POINT] || !has_constant_parameters(node) ||
        !has_one_scale(node) || !gets_inserted_quantize(node->out[0]))
        return NULL;
    return has_zero_point(node, 0) ? build_with_operand(b, node, ZERO_POINT, NULL)
                                   : build_quantization_arithmetic(b, node);
}

static Value *copy_constant(Builder *b, const Value *constant)
{
    Value *copy = value_from_constant(b->model, constant->constant, constant->shape);
    copy->name = constant->name;
    return copy;
}

static bool is_used_outside(const Value *constant, const Graph *graph)
{
    FOR_USES (use, constant)
        if (use->node->graph != graph)
            return true;
    return false;
}

static bool feeds_matmul(const Value *value)
{
    FOR_USES (use, value)
        if (is_op(use->node, OP_MATMUL) && use->index == 1)
            return true;
    return false;
}

/* The fusion of a dequantize and a matmul into MatMulNBits fails unless the constants are
 * initializers of the same graph. Weights too large to copy are converted in arithmetic, which ONNX
 * Runtime folds as it loads the model. */
static Value *localize_weights(Builder *b, Node *node)
{
    if (!node->graph->owner || !has_constant_operands_from(node, 0) || !feeds_matmul(node->out[0]))
        return NULL;
    for (int i = 0; i < node->in_count; i++) {
        const Value *operand = node->in[i];
        if (!operand || !operand->constant || !is_used_outside(operand, node->graph))
            continue;
        if (i == DATA && has_quantization_arithmetic(node) && !node->attrs->size &&
            (chooses_integer_types(b) || !can_change_constant(b, operand)))
            return build_quantization_arithmetic(b, node);
        return replace_operand(b, node, i, copy_constant(b, operand));
    }
    return NULL;
}

/* With `session.x64quantprecision`, each operator converts its own i8 weights and zero point to u8.
 * That fails for an initializer that another operator has converted, and for a missing zero point
 * per channel. Weights that the source shares exceed the constant budget, and stay shared. */
static Value *unshare_signed_constants(Builder *b, Node *node)
{
    bool is_dequantize = is_op(node, OP_DEQUANTIZE);
    const Value *data = is_dequantize ? node->in[DATA] : NULL;
    if (is_dequantize ? !data->constant || data->elem != ELEM_I8 : node->body_count > 0)
        return NULL;
    if (is_dequantize && !node->in[ZERO_POINT] && get_rank(node->in[SCALE]) > 0 &&
        node->in[SCALE]->constant)
        return replace_operand(b, node, ZERO_POINT,
                               build_splat(b, ELEM_I8, node->in[SCALE]->shape, 0));
    for (int i = 0; i < node->in_count; i++) {
        const Value *operand = node->in[i];
        if (operand && operand->constant && operand->elem == ELEM_I8 &&
            (get_rank(operand) <= 1
                 ? operand->use_count > 1
                 : has_several_quantized_users(operand) && can_change_constant(b, operand)))
            return replace_operand(b, node, i, copy_constant(b, operand));
    }
    return NULL;
}

/* ONNX Runtime gives each user of a dequantize its own copy, and those would share the weights. */
static Value *unshare_dequantize(Builder *b, Node *node)
{
    const Value *data = node->in[DATA];
    if (!data->constant || data->elem != ELEM_I8 || node->out[0]->use_count < 2 ||
        value_is_output(node->out[0]) ||
        !fits_constant_budget(b, (int64_t)constant_get_bytes(data->constant)) ||
        !has_large_weights(b, data->constant))
        return NULL;
    const Use *use = node->out[0]->uses;
    return replace_operand(b, use->node, use->index,
                           build_with_operand(b, node, DATA, copy_constant(b, data)));
}

#define UNSHARE "unshare-signed-weights", "Give each operator its own int8 weights and zero point"

static const Rule rules[] = {
    {"localize-quantized-weights",
     "Copy an outer graph's quantized weights into the body whose MatMul uses them",
     localize_weights, .ops = {OP_DEQUANTIZE}, .flags = KEEPS_QUANTIZED},
    {"unsigned-weights", "Store int8 weights as uint8 where x86 kernels would saturate",
     use_unsigned_weights, .ops = {OP_DEQUANTIZE}, .flags = KEEPS_QUANTIZED},
    {UNSHARE, unshare_dequantize, .ops = {OP_DEQUANTIZE}, .flags = KEEPS_QUANTIZED},
    {UNSHARE, unshare_signed_constants, .ops = {OP_DEQUANTIZE, OP_FOREIGN},
     .flags = KEEPS_QUANTIZED | ANY_OPERANDS},
    {"remove-signed-zero-point", "Dequantize int8 data in a form that loads at opset 21 and later",
     remove_signed_zero_point, .ops = {OP_DEQUANTIZE}, .flags = KEEPS_QUANTIZED},
    {"separate-quantize-pairs", "Keep ONNX Runtime from merging two consecutive roundings",
     separate_quantize_pairs, .ops = {OP_DEQUANTIZE}, .flags = KEEPS_QUANTIZED},
    {"protect-float-weights", "Keep ONNX Runtime from quantizing a float layer between integers",
     protect_float_weights, .ops = {OP_CONV, OP_CONV_TRANSPOSE, OP_MATMUL}},
};

static const RuleSet quantized_lowering_rules = {"onnx-quantized", RULE_LOWER, RULES(rules)};

const Pass onnx_quantized_lowering_pass = {
    "onnx-quantized", "Write quantized operators in the forms that ONNX Runtime runs exactly",
    &quantized_lowering_rules, .kind = RULE_LOWER};
