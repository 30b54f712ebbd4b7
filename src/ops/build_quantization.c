#include "ops/build_quantization.h"

#include "ops/build_sizes.h"
#include "ops/quantized.h"

bool has_quantization_arithmetic(const Node *node)
{
    ElemType elem = get_storage_elem(node);
    return elem_is_integer(elem) && elem_is_computable(elem) &&
           (is_op(node, OP_DEQUANTIZE) || elem_info[elem].bits <= 16);
}

/* Returns the scale or zero point at operand `index` as f32, shaped to broadcast against the data.
 */
static Value *build_parameter(Builder *b, const Node *node, int index)
{
    Value *x = node->in[0], *parameter = node->in[index];
    int axis = node->attrs->axis;
    if (node->attrs->size) {
        Value *blocks = BUILD(b, OP_FLOOR_DIV, build_iota(b, build_axis_size(b, x, axis, ELEM_I32)),
                              build_int(b, ELEM_I32, node->attrs->size));
        return BUILD_WITH(b, OP_GATHER, ATTRS(.axis = axis), build_cast(b, parameter, ELEM_F32),
                          blocks);
    }
    if (!parameter->constant) {
        parameter = build_cast(b, parameter, ELEM_F32);
        return get_rank(parameter) ? build_along_axis(b, parameter, axis, get_rank(x)) : parameter;
    }
    Shape shape = *parameter->shape;
    for (int i = axis + 1; get_rank(parameter) && i < get_rank(x); i++)
        shape_append(b->cx, &shape, dim_from_int(1));
    return value_from_constant(
        b->model, constant_cast(b->model->arena, parameter->constant, ELEM_F32), &shape);
}

Value *build_quantization_arithmetic(Builder *b, const Node *node)
{
    bool has_offset = node->in[2] && !(node->in[2]->constant && has_zero_point(node, 0));
    Value *x = build_cast(b, node->in[0], ELEM_F32);
    Value *scale = build_parameter(b, node, 1);
    Value *zero_point = has_offset ? build_parameter(b, node, 2) : NULL;
    if (is_op(node, OP_DEQUANTIZE)) {
        x = BUILD(b, OP_MUL, has_offset ? BUILD(b, OP_SUB, x, zero_point) : x, scale);
    } else {
        Value *low = build_int(b, ELEM_F32, elem_get_min(get_storage_elem(node)));
        Value *high = build_int(b, ELEM_F32, elem_get_max(get_storage_elem(node)));
        x = BUILD(b, OP_ROUND, BUILD(b, OP_DIV, x, scale));
        x = BUILD(b, OP_CLIP, has_offset ? BUILD(b, OP_ADD, x, zero_point) : x, low, high);
    }
    return build_cast(b, x, node->out[0]->elem);
}
