/* The `ort` target: what it accepts beyond ONNX, and its passes. */
#include "targets/onnx/target.h"
#include "formats/onnx/write/quantized.h"
#include "targets/ort/ort.h"

/* The first opsets with the standard's norms, which on a CPU are much faster than ONNX
 * Runtime's. */
enum { LAYER_NORM_OPSET = 17, RMS_NORM_OPSET = 23 };

static OperatorId get_operator(const Node *node)
{
    return node && node->foreign ? onnx_get_foreign_operator(node) : ONNX_NONE;
}

static const Node *get_first_producer(const Node *node)
{
    return node && node->in_count && node->in[0] ? node->in[0]->producer : NULL;
}

/* A heuristic on the source's operators: matches the mean of the squares of an uncentered
 * tensor. */
static bool starts_rms_norm(const Node *node)
{
    const Node *square = get_first_producer(node);
    bool squares = get_operator(square) == ONNX_Pow ||
                   (get_operator(square) == ONNX_Mul && square->in_count == 2 &&
                    square->in[0] == square->in[1]);
    const Node *source = get_operator(get_first_producer(square)) == ONNX_Cast
                             ? get_first_producer(get_first_producer(square))
                             : get_first_producer(square);
    return get_operator(node) == ONNX_ReduceMean && squares && get_operator(source) != ONNX_Sub;
}

static void find_rms_norm(Graph *graph, void *found)
{
    FOR_NODES (node, graph)
        *(bool *)found |= starts_rms_norm(node);
}

static void raise_opset(Target *target, Model *model)
{
    bool has_rms_norm = false;
    if (str_is(model->dialect, "onnx"))
        visit_graphs(model, find_rms_norm, &has_rms_norm);
    if (has_rms_norm)
        onnx_prefer_opset(target, model, RMS_NORM_OPSET);
    onnx_prefer_opset(target, model, LAYER_NORM_OPSET);
}

Value *ort_expand_dynamic_axes(Builder *b, Value *x, const Shape *shape)
{
    Dim sizes[MAX_RANK];
    for (int axis = 0; axis < shape->rank; axis++) {
        bool is_equal = dim_is_equal(get_dim(x, axis), shape->dims[axis]);
        if (!is_equal && (dim_is_const(get_dim(x, axis)) || !dim_is_global(shape->dims[axis])))
            return x;
        sizes[axis] = is_equal ? dim_from_int(1) : shape->dims[axis];
    }
    if (shape_is_equal(x->shape, shape))
        return x;
    Value *expanded = BUILD(b, OP_EXPAND, x, build_dims(b, sizes, shape->rank, NULL));
    value_set_type(b->model, expanded, x->elem, shape);
    return expanded;
}

static const char *check_node(const Target *target, const Node *node)
{
    return ort_can_lower(node) ? NULL : onnx_check_node(target, node);
}

static const Rule pattern_rules[] = {
    {"ort-rotary",
     "Rotation of pairs of features becomes RotaryEmbedding",
     ort_fuse_rotary,
     {OP_ADD, OP_CONCAT}},
    {"ort-attention",
     "softmax(q * k + bias) * v becomes MultiHeadAttention",
     ort_fuse_attention,
     {OP_MATMUL}},
};

static const RuleSet patterns = {"ort-patterns", RULE_OPTIMIZE, RULES(pattern_rules)};
static const Pass patterns_pass = {"ort-patterns", .rules = &patterns};

void ort_describe_target(Target *target, Model *model)
{
    static const Pass *const fusing[] = {&patterns_pass, NULL};
    static const Pass *const lowering[] = {&ort_layers_pass,
                                           &onnx_tuning_pass,
                                           &onnx_workarounds_pass,
                                           &onnx_quantized_lowering_pass,
                                           &onnx_lowering_pass,
                                           &onnx_unranked_ports_pass,
                                           NULL};
    raise_opset(target, model);
    target->get_unsupported_reason = check_node;
    target->get_kernel_elem = onnx_select_u8_kernel;
    /* A gather from a transposed embedding table is slower than storing a copy. */
    target_disable(target, model->arena, "share-transposed-weights");
    target_enable(target, model->arena, "expand-prelu");
    target->fusing = fusing;
    target->fused_prefix = CONTRIB_PREFIX;
    target->lowering = lowering;
}
