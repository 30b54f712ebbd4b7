#include "rewrite/constant_expression.h"

#include "eval/eval.h"
#include "rewrite/match.h"

/* Evaluates `node`, whose operands are constants and which has one result. */
static Constant *evaluate_single_result(Builder *b, const Node *node)
{
    Arena *arena = b->model->arena;
    const Family *family = node->op->family;
    Constant *expr = family->fold ? family->fold(arena, node, 0) : NULL;
    if (expr)
        return expr;
    Tensor result;
    evaluate_constant_node(node, &result, NULL);
    for (int i = 0; i < node->in_count; i++)
        if (node->in[i])
            constant_release_pages(node->in[i]->constant);
    return constant_borrow(arena, result.elem, tensor_get_count(&result), result.data);
}

static Value *evaluate_recursively(Builder *b, Value *value)
{
    if (!value || is_constant(value))
        return value;
    if (value->producer->out_count != 1 || !shape_is_static(value->shape))
        return NULL;
    Node node = *value->producer;
    node.in = copy_operands(b, value->producer);
    for (int i = 0; i < node.in_count; i++) {
        if (node.in[i] && !(node.in[i] = evaluate_recursively(b, node.in[i])))
            return NULL;
    }
    return value_from_constant(b->model, evaluate_single_result(b, &node), value->shape);
}

Value *evaluate_constant_expression(Builder *b, Value *value)
{
    bool is_foldable = is_constant(value) || (value->producer && will_fold(value->producer));
    return is_foldable ? evaluate_recursively(b, value) : NULL;
}
