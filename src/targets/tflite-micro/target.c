/* TFLite Micro: its reference kernels, with every size fixed before the model runs. */
#include "formats/tflite/write/quantized.h"
#include "targets/registry.h"

enum { MAX_CONCAT_OPERANDS = 10 };

typedef struct Kernel {
    ElemSet types; /* The supported data types. A quantized tensor has its integer type. */
    int max_rank;  /* 0 if LiteRT's is the limit. */
} Kernel;

#define F32 ELEM_BIT(ELEM_F32)
#define I8 ELEM_BIT(ELEM_I8)
#define I16 ELEM_BIT(ELEM_I16)
#define I32 ELEM_BIT(ELEM_I32)
#define I64 ELEM_BIT(ELEM_I64)
#define BOOL ELEM_BIT(ELEM_BOOL)
#define STANDARD (F32 | I8 | I16)
#define ANY (~(ElemSet)0)

/* SPACE_TO_BATCH_ND is left out because its kernel gives wrong results where it pads. */
/* clang-format off */
static const Kernel kernels[TFL_COUNT] = {
    [TFL_NEG] = {F32}, [TFL_FLOOR] = {F32}, [TFL_CEIL] = {F32}, [TFL_ROUND] = {F32},
    [TFL_SQRT] = {F32}, [TFL_EXP] = {F32}, [TFL_LOG] = {F32}, [TFL_SIN] = {F32}, [TFL_COS] = {F32},
    [TFL_SQUARE] = {F32}, [TFL_ELU] = {F32 | I8}, [TFL_HARD_SWISH] = {F32 | I8},
    [TFL_ABS] = {STANDARD}, [TFL_RSQRT] = {STANDARD}, [TFL_TANH] = {STANDARD}, [TFL_LOGISTIC] = {STANDARD},
    [TFL_RELU] = {STANDARD}, [TFL_RELU6] = {STANDARD}, [TFL_LEAKY_RELU] = {STANDARD},
    [TFL_LOGICAL_NOT] = {BOOL}, [TFL_CAST] = {STANDARD | I32 | BOOL},
    [TFL_QUANTIZE] = {STANDARD | ELEM_BIT(ELEM_U8)}, [TFL_DEQUANTIZE] = {I8 | I16 | ELEM_BIT(ELEM_U8)},

    [TFL_ADD] = {STANDARD | I32, 6}, [TFL_SUB] = {STANDARD | I32, 6}, [TFL_MUL] = {STANDARD | I32, 6},
    [TFL_DIV] = {F32 | I32, 6}, [TFL_FLOOR_DIV] = {F32, 6}, [TFL_FLOOR_MOD] = {F32, 6},
    [TFL_MINIMUM] = {STANDARD | I32 | I64, 6}, [TFL_MAXIMUM] = {STANDARD | I32 | I64, 6},
    [TFL_SQUARED_DIFFERENCE] = {F32 | I8 | I32, 6}, [TFL_PRELU] = {F32 | I8, 4},
    [TFL_EQUAL] = {F32 | I8 | I32 | I64 | BOOL, 6}, [TFL_NOT_EQUAL] = {F32 | I8 | I32 | I64 | BOOL, 6},
    [TFL_LESS] = {F32 | I8 | I32 | I64, 6}, [TFL_LESS_EQUAL] = {F32 | I8 | I32 | I64, 6},
    [TFL_GREATER] = {F32 | I8 | I32 | I64, 6}, [TFL_GREATER_EQUAL] = {F32 | I8 | I32 | I64, 6},
    [TFL_LOGICAL_AND] = {BOOL, 6}, [TFL_LOGICAL_OR] = {BOOL, 6},
    [TFL_ADD_N] = {F32}, [TFL_SELECT_V2] = {STANDARD, 6},

    [TFL_SUM] = {STANDARD, 6}, [TFL_MEAN] = {STANDARD, 6}, [TFL_REDUCE_ALL] = {BOOL, 6},
    [TFL_REDUCE_MIN] = {F32 | I8, 6}, [TFL_REDUCE_MAX] = {F32 | I8, 6},
    [TFL_ARG_MAX] = {F32 | I8}, [TFL_ARG_MIN] = {F32 | I8}, [TFL_CUMSUM] = {F32},
    [TFL_SOFTMAX] = {STANDARD}, [TFL_LOG_SOFTMAX] = {F32 | I8}, [TFL_L2_NORMALIZATION] = {F32 | I8},

    [TFL_FULLY_CONNECTED] = {STANDARD}, [TFL_BATCH_MATMUL] = {STANDARD}, [TFL_CONV_2D] = {STANDARD},
    [TFL_DEPTHWISE_CONV_2D] = {STANDARD}, [TFL_TRANSPOSE_CONV] = {STANDARD},
    [TFL_MAX_POOL_2D] = {STANDARD}, [TFL_AVERAGE_POOL_2D] = {STANDARD}, [TFL_L2_POOL_2D] = {F32},
    [TFL_RESIZE_BILINEAR] = {F32 | I8}, [TFL_RESIZE_NEAREST_NEIGHBOR] = {STANDARD},

    [TFL_RESHAPE] = {ANY}, [TFL_SQUEEZE] = {ANY}, [TFL_EXPAND_DIMS] = {STANDARD},
    [TFL_TRANSPOSE] = {STANDARD, 5}, [TFL_DEPTH_TO_SPACE] = {F32 | I8}, [TFL_SPACE_TO_DEPTH] = {F32 | I8},
    [TFL_BATCH_TO_SPACE_ND] = {F32 | I8}, [TFL_BROADCAST_TO] = {ANY, 5}, [TFL_FILL] = {F32 | I8 | I32},
    [TFL_CONCATENATION] = {STANDARD | I32 | I64 | BOOL, 6}, [TFL_PACK] = {STANDARD | I32 | I64, 6},
    [TFL_SPLIT] = {STANDARD | I32, 6}, [TFL_SPLIT_V] = {STANDARD | I32, 6}, [TFL_UNPACK] = {F32 | I8 | I32, 6},
    [TFL_SLICE] = {STANDARD | I32 | BOOL, 5}, [TFL_STRIDED_SLICE] = {STANDARD | I32 | BOOL, 4},
    [TFL_PAD] = {STANDARD | I32, 5}, [TFL_PADV2] = {STANDARD | I32, 5}, [TFL_MIRROR_PAD] = {F32 | I8, 5},
    [TFL_GATHER] = {F32 | I8}, [TFL_GATHER_ND] = {F32 | I8}, [TFL_SHAPE] = {ANY},

    /* These come only from a TFLite source, or have no data of their own. */
    [TFL_REVERSE_V2] = {ANY}, [TFL_DYNAMIC_UPDATE_SLICE] = {ANY}, [TFL_EMBEDDING_LOOKUP] = {ANY},
    [TFL_ZEROS_LIKE] = {ANY}, [TFL_BROADCAST_ARGS] = {ANY}, [TFL_SVDF] = {STANDARD},
    [TFL_UNIDIRECTIONAL_SEQUENCE_LSTM] = {STANDARD}, [TFL_IF] = {ANY}, [TFL_WHILE] = {ANY},
    [TFL_CALL_ONCE] = {ANY}, [TFL_VAR_HANDLE] = {ANY}, [TFL_READ_VARIABLE] = {ANY},
    [TFL_ASSIGN_VARIABLE] = {ANY}, [TFL_VARIABLE] = {ANY}, [TFL_CUSTOM] = {ANY},
};
/* clang-format on */

static const char *check_tensors(const Node *node, int max_rank)
{
    for (int i = 0; i < node->in_count + node->out_count; i++) {
        const Value *value = i < node->in_count ? node->in[i] : node->out[i - node->in_count];
        if (!value || value->elem == ELEM_OPAQUE || value->is_omitted)
            continue;
        if (!shape_is_static(value->shape))
            return "TFLite Micro needs fixed sizes";
        if (max_rank && get_rank(value) > max_rank)
            return "the rank exceeds the maximum rank of TFLite Micro's kernel";
    }
    return NULL;
}

/* Checks `node`, which is the builtin `id` or a core node that is lowered to it. */
static const char *check_kernel(const Node *node, BuiltinId id, ElemType elem)
{
    const Kernel *kernel = &kernels[id];
    if (!kernel->types)
        return "TFLite Micro has no such kernel";
    if (!(kernel->types & ELEM_BIT(elem)))
        return "TFLite Micro has no kernel for this element type";
    ElemType result = node->out_count ? node->out[0]->elem : ELEM_UNKNOWN;
    if (id == TFL_QUANTIZE && elem == ELEM_F32 && result == ELEM_U8)
        return "TFLite Micro has no uint8 kernels; take the float model and --quantize int8";
    if ((id == TFL_CAST && !(kernel->types & ELEM_BIT(result))) ||
        ((id == TFL_ARG_MAX || id == TFL_ARG_MIN) && result != ELEM_I32))
        return "TFLite Micro does not support the result's element type";
    if ((id == TFL_GATHER || id == TFL_GATHER_ND) && node->in[1]->elem != ELEM_I32 &&
        (node->foreign || !is_constant(node->in[1])))
        return "TFLite Micro requires i32 indices";
    if (id == TFL_CONCATENATION && node->in_count > MAX_CONCAT_OPERANDS)
        return "TFLite Micro's CONCATENATION supports at most 10 operands";
    return check_tensors(node, kernel->max_rank);
}

static const char *check_operator(const Node *node)
{
    BuiltinId id = get_node_builtin(node);
    int data = builtins[id].operands ? MAX(builtin_find_operand(&builtins[id], 'D'), 0) : 0;
    const Value *x = data < node->in_count ? node->in[data] : NULL;
    int weights = builtins[id].operands ? builtin_find_operand(&builtins[id], 'W') : -1;
    if (x && x->elem == ELEM_F32 && weights >= 0 && weights < node->in_count && node->in[weights] &&
        node->in[weights]->elem != ELEM_F32)
        return "TFLite Micro has no kernels for float data with integer weights";
    return check_kernel(node, id, x ? x->elem : ELEM_UNKNOWN);
}

/* Returns whether `dequantize` needs no operator, as part of integer kernels or as a bias. */
static bool is_fused_dequantize(const Node *dequantize)
{
    if (is_constant(dequantize->in[0]) && elem_info[dequantize->in[0]->elem].bits >= 32)
        return true;
    FOR_USES (use, dequantize->out[0])
        if (use->node->quant_mode != QUANT_INTEGER)
            return false;
    return true;
}

static const char *check_node(const Target *target, const Node *node)
{
    (void)target;
    if (node->foreign)
        return check_operator(node);
    BuiltinChoice choice = choose_builtin(node, FLAVOR_TFLITE);
    /* No other form of a loop would have fixed sizes, so that is checked once it is lowered. */
    if (choice.reason || node->body_count)
        return choice.reason;
    if (is_op(node, OP_DEQUANTIZE) && is_fused_dequantize(node))
        return NULL;
    if ((is_op(node, OP_DEQUANTIZE) || is_op(node, OP_QUANTIZE)) && !has_one_scale(node))
        return "TFLite Micro's QUANTIZE and DEQUANTIZE require a per-tensor scale";
    if (node->quant_mode == QUANT_HYBRID)
        return "TFLite Micro has no kernels for float data with integer weights";
    /* Strides and pads are read before the model runs. */
    for (int i = 0; choice.id != TFL_SLICE && i < node->in_count; i++)
        if (node->in[i] && get_operand_role(node->op, i) == 'V' && !is_constant(node->in[i]))
            return "TFLite Micro requires constant bounds, pads and shapes";

    const Value *data = is_op(node, OP_SELECT) || !node->in[0] ? node->out[0] : node->in[0];
    if (node->quant_mode != QUANT_INTEGER || is_op(node, OP_QUANTIZE))
        return check_kernel(node, choice.id, data->elem);
    /* Without a dequantize it is the clamp that a kernel applies itself. */
    return find_dequantize(data) ? check_kernel(node, choice.id, get_kernel_elem(node, choice.id))
                                 : NULL;
}

static IntegerKernel get_integer_kernel(const Target *target, const Node *node)
{
    const Target *litert = target->state;
    BuiltinId id = choose_builtin(node, FLAVOR_TFLITE).id;
    return kernels[id].types & I8 ? target_get_integer_kernel(litert, node) : NO_INTEGER_KERNEL;
}

/* Some nodes are lowered to several operators, of which check_node() has seen only the main one. */
static void check_operators(Builder *b, Graph *graph)
{
    FOR_NODES (node, graph) {
        const char *reason = check_operator(node);
        if (reason)
            fail(b->cx, NF_UNSUPPORTED, "%s: %s", node_get_label(node), reason);
    }
}

static const Pass check_pass = {"micro-kernels", "Refuse any operator that TFLite Micro lacks",
                                .run = check_operators, .kind = RULE_LOWER};

void micro_describe_target(Target *target, Model *model)
{
    ARRAY(const Pass *) passes = {0};
    for (const Pass *const *pass = target->finishing; *pass; pass++)
        PUSH(model->arena, passes, *pass);
    PUSH(model->arena, passes, &check_pass);
    PUSH(model->arena, passes, NULL);
    target->state = arena_copy(model->arena, target, 1, sizeof *target);
    target->finishing = passes.items;
    target->get_unsupported_reason = check_node;
    target->get_integer_kernel = get_integer_kernel;
    target->max_rank = kernels[TFL_TRANSPOSE].max_rank;
    target->needs_static_shapes = true;
    /* Its STRIDED_SLICE has a lower maximum rank than its SLICE, and adds no axes. Merging parallel
     * layers raises the peak memory. */
    target_disable(target, model->arena, "fuse-slice-squeeze");
    target_disable(target, model->arena, "merge-projections");
    target_disable(target, model->arena, "tune-for-xnnpack");
    target_enable(target, model->arena, "store-weights-wide");
}
