/* Assigns the metadata of every tensor. In the graph, quantization belongs to the operators that
 * read and write integers; in the file it belongs to the tensors. So it is propagated through the
 * operators that only copy, and a tensor is duplicated where two operators disagree. */
#include "formats/tflite/write/quantized.h"

typedef struct Propagation {
    Builder *b;
    Str *metadata; /* Indexed by value id, for the values that were there at the start. */
    uint32_t value_count;
} Propagation;

/* Returns whether `op` was lowered from data movement on integers, and so accepts any
 * quantization. */
static bool is_scale_preserving(const Operator *op, const Node *node)
{
    bool copies_elements = (op->builtin->flags & ONLY_COPIES) || op->builtin->id == TFL_MAX_POOL_2D;
    if (!op->is_lowered || !copies_elements || op->result_metadata.count)
        return false;
    ElemType elem = node->out[0]->elem;
    return elem == ELEM_U8 || elem == ELEM_I8 || elem == ELEM_I16;
}

static bool is_data(const Operator *op, const Node *node, int index)
{
    return node->in[index] && builtin_get_role(op->builtin, index) == 'D';
}

static Str *get_metadata(const Propagation *propagation, const Value *value)
{
    assert(value->id < propagation->value_count);
    return &propagation->metadata[value->id];
}

static bool is_per_tensor(Context *cx, Str metadata)
{
    Quantization quantization = quantization_decode(cx, metadata);
    return count_scales(&quantization) == 1 && has_only_affine_quantization(cx, metadata);
}

/* Returns the first per-tensor metadata among the results and data operands of `node`. */
static Str find_common_metadata(const Propagation *propagation, const Operator *op,
                                const Node *node)
{
    for (int i = 0; i < node->out_count; i++)
        if (is_per_tensor(propagation->b->cx, *get_metadata(propagation, node->out[i])))
            return *get_metadata(propagation, node->out[i]);
    for (int i = 0; i < node->in_count; i++)
        if (is_data(op, node, i) &&
            is_per_tensor(propagation->b->cx, *get_metadata(propagation, node->in[i])))
            return *get_metadata(propagation, node->in[i]);
    return (Str){0};
}

/* Sets the metadata of the results of `node`, and returns its operator with that of the
 * operands. */
static Operator assign_result_metadata(Propagation *propagation, const Node *node)
{
    Arena *arena = get_scratch(propagation->b);
    Operator op = operator_unpack(arena, node);
    bool preserves_scale = is_scale_preserving(&op, node);
    Str common = preserves_scale ? find_common_metadata(propagation, &op, node) : (Str){0};
    for (int i = 0; i < node->out_count; i++) {
        Str metadata = preserves_scale ? common : get_metadata_item(&op.result_metadata, i);
        if (metadata.size)
            *get_metadata(propagation, node->out[i]) = metadata;
    }
    for (int i = 0; preserves_scale && i < node->in_count; i++)
        if (is_data(&op, node, i))
            set_metadata_item(arena, &op.operand_metadata, node->in_count, i, common);
    return op;
}

/* Assigns `metadata` to a non-constant `value` that has none yet. `value` may be NULL. */
static void set_default_metadata(Propagation *propagation, const Value *value, Str metadata)
{
    if (value && !value->constant && !get_metadata(propagation, value)->size)
        *get_metadata(propagation, value) = metadata;
}

static bool has_equal_quantization(Context *cx, Str a, Str b)
{
    Quantization first = quantization_decode(cx, a), second = quantization_decode(cx, b);
    return quantization_is_equal(&first, &second);
}

/* Makes operand `index` a tensor with `metadata`. Copies of a constant share their data. */
static void enforce_metadata(Propagation *propagation, Node *node, int index, Str metadata)
{
    Builder *b = propagation->b;
    Value *operand = node->in[index];
    if (!operand || !metadata.size ||
        (!operand->constant &&
         has_equal_quantization(b->cx, *get_metadata(propagation, operand), metadata)))
        return;
    b->before = is_op(node, OP_RETURN) ? NULL : node;
    Value *view = operand->constant
                      ? value_from_constant(b->model, operand->constant, operand->shape)
                      : lower_copy(b, operand);
    view->name = operand->name;
    annotation_add(b->model, &view->annotations, TENSOR_METADATA_KEY, metadata);
    node_set_operand(node, index, view);
}

/* PAD fills with the zero point, and delegates prefer it to PADV2. */
static void simplify_pad(Builder *b, Node *node, Operator *op)
{
    Quantization data = quantization_decode(b->cx, get_metadata_item(&op->operand_metadata, 0));
    if (op->builtin->id != TFL_PADV2 || !op->is_lowered || count_scales(&data) != 1 ||
        !is_number(node->in[2], (double)get_channel_zero_point(&data, 0)))
        return;
    op->builtin = &builtins[TFL_PAD];
    op->operand_metadata.count--;
    node_remove_operand(node, 2);
    Foreign foreign = operator_pack(b->model->arena, op);
    node->foreign = arena_copy(b->model->arena, &foreign, 1, sizeof foreign);
}

static void annotate_value(const Propagation *propagation, Value *value)
{
    Str metadata = *get_metadata(propagation, value);
    if (metadata.size)
        annotation_add(propagation->b->model, &value->annotations, TENSOR_METADATA_KEY, metadata);
}

static bool has_tensor_metadata(Builder *b, const Graph *graph)
{
    FOR_EACH (port, graph->inputs)
        if (find_tensor_metadata(port->annotations).size)
            return true;
    FOR_EACH (port, graph->outputs)
        if (find_tensor_metadata(port->annotations).size)
            return true;
    FOR_NODES (node, graph) {
        Operator op = operator_unpack(get_scratch(b), node);
        if (op.operand_metadata.count || op.result_metadata.count)
            return true;
    }
    return false;
}

/* Propagates metadata forward. A value that receives none gets the metadata that its users
 * expect. */
static void propagate_metadata(Propagation *propagation, Graph *graph)
{
    FOR_EACH (port, graph->inputs)
        set_default_metadata(propagation, port->value, find_tensor_metadata(port->annotations));
    FOR_NODES (node, graph)
        assign_result_metadata(propagation, node);
    for (size_t i = 0; i < graph->outputs.count; i++)
        set_default_metadata(propagation, graph_get_output(graph, i),
                             find_tensor_metadata(graph->outputs.items[i].annotations));
    FOR_NODES_REVERSED (node, graph) {
        Operator op = assign_result_metadata(propagation, node);
        for (int i = 0; i < node->in_count; i++)
            set_default_metadata(propagation, node->in[i],
                                 get_metadata_item(&op.operand_metadata, i));
    }
}

void propagate_quantization(Builder *b, Graph *graph)
{
    if (!has_tensor_metadata(b, graph) || !begin_in_place_rewrite(b, graph->sink))
        return;
    Propagation propagation = {b, NEW_ARRAY(get_scratch(b), Str, b->model->value_ids),
                               b->model->value_ids};
    propagate_metadata(&propagation, graph);
    FOR_NODES (node, graph) {
        Operator op = assign_result_metadata(&propagation, node);
        simplify_pad(b, node, &op);
        for (int i = 0; i < node->in_count; i++)
            enforce_metadata(&propagation, node, i, get_metadata_item(&op.operand_metadata, i));
        for (int i = 0; i < node->out_count; i++)
            annotate_value(&propagation, node->out[i]);
    }
    FOR_EACH (port, graph->inputs)
        annotate_value(&propagation, port->value);
    for (size_t i = 0; i < graph->outputs.count; i++)
        enforce_metadata(&propagation, graph->sink, (int)i,
                         find_tensor_metadata(graph->outputs.items[i].annotations));
}
