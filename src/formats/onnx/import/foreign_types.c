/* Infers the result types of nodes that stay foreign, so that their users can be optimized: first
 * from the operator table, then from the parts of the recorded types that cannot be stale. */
#include "formats/onnx/import/import.h"
#include "formats/onnx/types.h"

static ElemType get_operand_elem(const Node *node, int index)
{
    return onnx_get_operand(node, index) ? node->in[index]->elem : ELEM_UNKNOWN;
}

static ElemType decode_elem_code(const Node *node, char code)
{
    static const char letters[] = "bfiluso";
    static const ElemType named[] = {ELEM_BOOL, ELEM_F32,    ELEM_I32,   ELEM_I64,
                                     ELEM_U8,   ELEM_STRING, ELEM_OPAQUE};
    if (code >= '0' && code <= '9')
        return get_operand_elem(node, code - '0');
    if (code == 't') {
        int64_t data_type = onnx_get_int(node, "to", onnx_get_int(node, "dtype", 0));
        return data_type ? onnx_decode_elem(data_type) : get_operand_elem(node, 0);
    }
    const char *letter = strchr(letters, code);
    return letter ? named[letter - letters] : ELEM_UNKNOWN;
}

static Shape broadcast_operands(Builder *b, const Node *node)
{
    Shape shape = {0};
    Inference inference = {b->cx, get_scratch(b)};
    for (int i = 0; i < node->in_count; i++) {
        if (!node->in[i] || get_rank(node->in[i]) == RANK_UNKNOWN)
            return (Shape){RANK_UNKNOWN};
        shape = broadcast_shapes(&inference, &shape, node->in[i]->shape);
    }
    return shape;
}

static Shape decode_shape_code(Builder *b, const Node *node, char code)
{
    const Value *x = onnx_get_operand(node, 0);
    if (code >= '0' && code <= '9')
        return shape_from_rank(b->cx, code - '0');
    if (code == '-' || !x || get_rank(x) == RANK_UNKNOWN)
        return (Shape){RANK_UNKNOWN};
    if (code == '*')
        return broadcast_operands(b, node);
    Shape shape = *x->shape;
    int preserved_count = code == '=' ? shape.rank : code == 'c' ? 2 : code == 'n' ? 1 : 0;
    for (int axis = preserved_count; axis < shape.rank; axis++)
        shape.dims[axis] = DIM_UNKNOWN;
    return shape;
}

static void infer_from_table(Builder *b, Node *node, const char *codes)
{
    for (int i = 0; i < node->out_count; i++) {
        Shape shape = decode_shape_code(b, node, codes[1]);
        refine_type(b, node->out[i], decode_elem_code(node, codes[0]), &shape);
        codes += codes[2] ? 2 : 0;
    }
}

static Shape erase_dims(Builder *b, const Shape *shape)
{
    return shape->rank == RANK_UNKNOWN ? *shape : shape_from_rank(b->cx, shape->rank);
}

/* A Scan's states keep their shapes, and its body sees the other operands without one axis. */
static void infer_scan_types(Builder *b, Node *node)
{
    const Graph *body = node->bodies[0];
    int operand_count = node->in_count - node->capture_count;
    int states = operand_count - onnx_get_count(node, "num_scan_inputs", 0);
    if (states < 0 || body->inputs.count != (size_t)node->in_count)
        return;
    Ints axes = onnx_get_ints(node, "scan_input_axes");
    for (int i = 0; i < operand_count; i++) {
        const Value *x = node->in[i];
        if (!x || !value_is_typed(x))
            continue;
        Shape shape = *x->shape;
        if (i >= states) {
            int64_t axis = i - states < axes.count ? axes.at[i - states] : 0;
            shape = shape_remove_axes(&shape, AXIS(axis_resolve(b->cx, axis, shape.rank)));
        } else if (i < node->out_count) {
            refine_type(b, node->out[i], x->elem, x->shape);
        }
        refine_type(b, body->inputs.items[i].value, x->elem, &shape);
    }
    for (int i = states; i < MIN(node->out_count, (int)body->outputs.count); i++) {
        const Value *step = graph_get_output(body, (size_t)i);
        if (value_is_typed(step)) {
            Shape stacked = shape_from_rank(b->cx, get_rank(step) + 1);
            refine_type(b, node->out[i], step->elem, &stacked);
        }
    }
}

/* Exporters record the dims of one example run, which may depend on the data. So only the element
 * type and the rank are used. */
static void apply_recorded_types(Builder *b, Node *node)
{
    for (int i = 0; i < node->out_count; i++) {
        Value *result = node->out[i];
        DeclaredType type =
            onnx_read_type(b->cx, get_annotation_bytes(result->annotations, KEY_TYPE), NULL);
        type.shape = erase_dims(b, &type.shape);
        refine_type(b, result, type.elem, &type.shape);
    }
}

Value *onnx_infer_foreign_types(Builder *b, Node *node)
{
    if (!str_starts_with(node->foreign->name, "onnx."))
        return NULL;
    OperatorId id = b->model->opset <= NEWEST_OPSET ? onnx_get_foreign_operator(node) : ONNX_NONE;
    if (id == ONNX_Scan && b->model->opset >= 9 && node->body_count == 1)
        infer_scan_types(b, node);
    infer_from_table(b, node, onnx_operators[id].results);
    apply_recorded_types(b, node);
    return NULL;
}
