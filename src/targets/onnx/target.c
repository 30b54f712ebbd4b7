#include "targets/onnx/target.h"

#include "formats/onnx/builders.h"
#include "formats/onnx/write/convert_opset.h"
#include "formats/onnx/write/quantized.h"

enum { INT4_INT16_OPSET = 21 };

ElemType onnx_select_u8_kernel(const Target *target, const Node *node)
{
    (void)target, (void)node;
    return ELEM_U8;
}

/* These are the fusions that ONNX Runtime and TensorRT apply when they load a model. */
static bool can_fuse_activation(const Target *target, const Node *node)
{
    if (node->quant_mode == QUANT_INTEGER)
        return false;
    return is_op(node, OP_CONV) || is_op(node, OP_ADD) || is_op(node, OP_BATCH_NORM) ||
           (is_op(node, OP_MATMUL) && onnx_select_operator(target->opset, node) == ONNX_Gemm);
}

static bool is_innermost(const Value *x, int axis)
{
    return dim_is(shape_multiply_dims(x->shape, axes_from_range(axis + 1, get_rank(x))), 1);
}

/* ONNX Runtime runs these with scalar loops, or between transposes that it inserts. */
static bool has_slow_kernel(const Node *node)
{
    switch (node->op->id) {
    case OP_PRELU:
    case OP_SOFTPLUS:
    case OP_REDUCE_LOG_SUM_EXP:
        return true;
    case OP_SOFTMAX:
    case OP_LOG_SOFTMAX:
    case OP_L2_NORMALIZE:
        return onnx_get_first_trailing_axis(node) < 0;
    case OP_TOP_K:
        return !is_innermost(node->in[0], node->attrs->axis);
    case OP_GATHER:
        return is_innermost(node->in[0], node->attrs->axis) &&
               dim_is_less_equal(get_dim(node->in[0], node->attrs->axis),
                                 shape_get_count(node->in[1]->shape));
    default:
        return false;
    }
}

/* On a small tensor, one slow operator is still faster than several others. */
static bool is_slow(const Target *target, const Node *node)
{
    enum { MAX_SMALL_ELEMENTS = 1024 };
    return has_slow_kernel(node) && target->quant_scheme == SCHEME_NONE &&
           node->in[0]->elem == ELEM_F32 &&
           !dim_is_less_equal(shape_get_count(node->in[0]->shape),
                              dim_from_int(MAX_SMALL_ELEMENTS));
}

/* The groups that ONNX Runtime has integer kernels for. */
static IntegerKernel get_integer_kernel(const Target *target, const Node *node)
{
    switch (onnx_select_operator(target->opset, node)) {
    case ONNX_MaxPool:
    case ONNX_Resize:
        return KERNEL_KEEPS_SCALE;
    case ONNX_Conv:
    case ONNX_MatMul:
    case ONNX_Gemm:
    case ONNX_Add:
    case ONNX_Mul:
    case ONNX_AveragePool:
    case ONNX_GlobalAveragePool:
    case ONNX_LeakyRelu:
    case ONNX_Sigmoid:
    case ONNX_Softmax:
        return KERNEL_RESCALES;
    default:
        return NO_INTEGER_KERNEL;
    }
}

static void find_int4_or_int16(Graph *graph, void *found)
{
    ElemSet types = ELEM_BIT(ELEM_I16) | ELEM_BIT(ELEM_I4);
    FOR_NODES (node, graph)
        for (int i = 0; i < node->in_count + node->out_count; i++) {
            const Value *value = i < node->in_count ? node->in[i] : node->out[i - node->in_count];
            *(bool *)found |= value && (ELEM_BIT(value->elem) & types);
        }
}

/* Integers of 4 and 16 bits are mostly quantized ones, which older opsets lack. */
static int get_default_opset(Model *model)
{
    bool found = false;
    visit_graphs(model, find_int4_or_int16, &found);
    return found ? INT4_INT16_OPSET : DEFAULT_OPSET;
}

static int choose_opset(Model *model, int requested, int source_opset)
{
    if (!requested || requested == source_opset)
        return source_opset ? source_opset : get_default_opset(model);
    if (requested < OLDEST_CHOSEN_OPSET || requested > NEWEST_OPSET)
        fail(model->cx, NF_USAGE, "the opset must be from %d to %d, not %d", OLDEST_CHOSEN_OPSET,
             NEWEST_OPSET, requested);
    if (annotation_find(model->annotations, KEY_FUNCTIONS))
        fail(model->cx, NF_UNSUPPORTED,
             "--opset cannot change the opset of a model with local functions that cannot be "
             "inlined");
    return requested;
}

static int get_quantization_opset(const Model *model, int requested, int source_opset)
{
    enum { PER_CHANNEL_OPSET = 13 };
    if (requested && requested < PER_CHANNEL_OPSET)
        fail(model->cx, NF_USAGE, "--quantize needs opset %d or later, not --opset %d",
             PER_CHANNEL_OPSET, requested);
    if (onnx_operator_loses_kernel(ONNX_QuantizeLinear, 0, requested ? requested : source_opset))
        fail(model->cx, NF_USAGE,
             "ONNX Runtime 1.32 has no QuantizeLinear kernel in opset %d; give --quantize a lower "
             "--opset",
             requested ? requested : source_opset);
    if (requested || !source_opset || source_opset >= PER_CHANNEL_OPSET)
        return requested;
    add_note(model->cx, "the opset is raised to %d, which has a scale per channel",
             PER_CHANNEL_OPSET);
    return PER_CHANNEL_OPSET;
}

static int get_int16_output_opset(const Model *model, int requested, int source_opset)
{
    if (requested && requested < INT4_INT16_OPSET)
        fail(model->cx, NF_USAGE, "--output-type int16 needs opset %d or later, not --opset %d",
             INT4_INT16_OPSET, requested);
    if (requested || source_opset >= INT4_INT16_OPSET)
        return requested;
    if (source_opset)
        add_note(model->cx, "the opset is raised to %d, which quantizes to int16",
                 INT4_INT16_OPSET);
    return INT4_INT16_OPSET;
}

typedef struct OpsetUpgrade {
    int opset;
    bool is_safe;
} OpsetUpgrade;

static void check_opset_upgrade(Graph *graph, void *data)
{
    OpsetUpgrade *upgrade = data;
    FOR_NODES (node, graph)
        upgrade->is_safe &= !node->foreign || !onnx_check_opset_conversion(node, upgrade->opset);
}

void onnx_prefer_opset(Target *target, Model *model, int opset)
{
    const OnnxTarget *onnx = target->state;
    OpsetUpgrade upgrade = {opset, !annotation_find(model->annotations, KEY_FUNCTIONS)};
    if (onnx->has_requested_opset || target->opset >= opset)
        return;
    visit_graphs(model, check_opset_upgrade, &upgrade);
    if (!upgrade.is_safe)
        return;
    add_note(model->cx, "the opset is raised from %d to %d; --opset %d keeps it", target->opset,
             opset, target->opset);
    target->opset = opset;
}

void onnx_describe_target(Target *target, Model *model)
{
    static const Pass *const lowering[] = {
        &onnx_tuning_pass,   &onnx_workarounds_pass,    &onnx_quantized_lowering_pass,
        &onnx_lowering_pass, &onnx_unranked_ports_pass, NULL};
    OnnxTarget *onnx = NEW(model->arena, OnnxTarget);
    onnx->source_opset = str_is(model->dialect, "onnx") ? model->opset : 0;
    onnx->has_requested_opset = target->opset != 0;
    target->get_unsupported_reason = onnx_check_node;
    target->layout = CHANNELS_FIRST;
    target->can_fuse_activation = can_fuse_activation;
    target->is_slow = is_slow;
    /* These would break the patterns of norms and activations that ONNX Runtime fuses. */
    target_disable(target, model->arena, "square-by-multiplying");
    target_disable(target, model->arena, "fuse-gain-into-next-layer");
    /* A source in QDQ form keeps it, since accelerators look for each operator between a pair. */
    if (onnx->source_opset && target->quant_scheme == SCHEME_NONE)
        target_disable(target, model->arena, "move-into-integers");
    else
        target->get_kernel_elem = onnx_select_u8_kernel;
    /* ONNX Runtime gathers quickly, and multiplies in integers only by untransposed weights. */
    target_enable(target, model->arena, "gather-pieces");
    target_enable(target, model->arena, "untranspose-integer-weights");
    /* Only for models quantized in another format. Others keep the form that quantizers write. */
    if (!onnx->source_opset && target->quant_scheme == SCHEME_NONE)
        target_enable(target, model->arena, "float-bias");
    target->max_rank = MAX_RANK;
    target->get_integer_kernel = get_integer_kernel;
    if (target->has_int16_outputs)
        target->opset = get_int16_output_opset(model, target->opset, onnx->source_opset);
    if (target->quant_scheme != SCHEME_NONE)
        target->opset = get_quantization_opset(model, target->opset, onnx->source_opset);
    target->opset = choose_opset(model, target->opset, onnx->source_opset);
    target->lowering = lowering;
    target->make_custom_operator = onnx_make_custom_operator;
    target->state = onnx;
    for (int opset = target->opset; opset <= NEWEST_OPSET; opset++)
        onnx->opset_reasons[opset] = str_format(model->arena, "it needs opset %d", opset).data;
}
