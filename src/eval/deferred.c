/* Compressed weights are widened by a cast or dequantize. Its result stays a lazy constant
 * expression, so a user that streams its weights never materializes them. The values equal those of
 * evaluating the node. */
#include "eval/evaluator.h"
#include "ops/data_movement.h"

/* Returns `parameter` broadcast to the data of the dequantize `node`, or NULL if no view expresses
 * that. */
static Constant *broadcast_parameter_expr(Arena *arena, const Node *node, const Value *parameter)
{
    Tensor x = tensor_describe(ELEM_F32, node->in[0]->shape);
    Tensor source = tensor_describe(parameter->elem, parameter->shape);
    View dense = view_make_dense(source.rank, source.shape), view = {0};
    int64_t block = source.rank ? node->attrs->size : 0;
    for (int axis = 0; axis < x.rank; axis++) {
        bool is_along = source.rank && axis == node->attrs->axis;
        view.shape[view.rank] = block ? source.shape[axis] : x.shape[axis];
        view.strides[view.rank++] = block ? dense.strides[axis] : is_along;
        if (block && is_along && (x.shape[axis] % block || x.rank == MAX_RANK))
            return NULL;
        if (block && is_along)
            view.shape[view.rank++] = block;
    }
    return constant_apply_view(arena, constant_cast(arena, parameter->constant, ELEM_F32), &view);
}

static Constant *defer_dequantize(Arena *arena, const Node *node)
{
    const Value *x = node->in[0], *zero_point = node->in[2];
    ElemType elem = node->out[0]->elem;
    if (!elem_is_integer(x->elem) || elem_info[x->elem].bits > 16 || elem == ELEM_F64 ||
        !elem_is_computable(elem))
        return NULL;
    Constant *scales = broadcast_parameter_expr(arena, node, node->in[1]);
    Constant *steps = constant_cast(arena, x->constant, ELEM_F32);
    if (zero_point && !(constant_is_uniform(zero_point->constant) &&
                        !constant_get_int(zero_point->constant, 0))) {
        Constant *zeros = broadcast_parameter_expr(arena, node, zero_point);
        steps = zeros ? constant_apply_arithmetic(arena, ARITHMETIC_SUB, steps, zeros) : NULL;
    }
    return steps && scales
               ? constant_cast(
                     arena, constant_apply_arithmetic(arena, ARITHMETIC_MUL, steps, scales), elem)
               : NULL;
}

Value *defer_result(Arena *arena, const Node *node)
{
    if (!is_op(node, OP_CAST) && !is_op(node, OP_DEQUANTIZE))
        return NULL;
    for (int i = 0; i < node->in_count; i++)
        if (node->in[i] && !node->in[i]->constant)
            return NULL;
    const Value *x = node->in[0];
    ElemType elem = node->out[0]->elem;
    if (!elem_is_float(elem) ||
        elem_count_bytes(elem, constant_get_count(x->constant)) < STREAMED_BYTES)
        return NULL;
    Constant *expr = is_op(node, OP_CAST) ? node->op->family->fold(arena, node, 0)
                                          : defer_dequantize(arena, node);
    Value result = {elem,
                    node->out[0]->id,
                    x->shape,
                    .constant = expr,
                    .name = node->out[0]->name,
                    .annotations = node->out[0]->annotations};
    return expr ? arena_copy(arena, &result, 1, sizeof result) : NULL;
}
