#include "ops/build.h"

#include "ops/rows.h"

Builder builder_new(Graph *graph)
{
    return (Builder){.cx = graph->model->cx, .model = graph->model, .graph = graph};
}

static Node *add_node(Builder *b, const Op *op, const Attrs *attrs, Value *const *operands,
                      int operand_count, int result_count)
{
    Node *node = node_new(b->graph, b->before, op, attrs, operands, operand_count, result_count);
    PUSH(b->model->arena, b->built, node);
    return node;
}

Node *build_node(Builder *b, OpId op, const Attrs *attrs, Value *const *operands, int operand_count,
                 int result_count)
{
    Node *node = add_node(b, &core_ops[op], attrs, operands, operand_count, result_count);
    infer_node(node);
    return node;
}

Value *build_op(Builder *b, OpId op, const Attrs *attrs, Value *const *operands, int operand_count)
{
    assert(core_ops[op].results > 0);
    return build_node(b, op, attrs, operands, operand_count, core_ops[op].results)->out[0];
}

Node *build_copy(Builder *b, const Node *node, const Attrs *attrs, Value *const *operands)
{
    assert(!node->body_count);
    Node *copy = add_node(b, node->op, attrs ? attrs : node->attrs, operands, node->in_count,
                          node->out_count);
    copy->name = node->name;
    copy->quant_mode = node->quant_mode;
    copy->foreign = node->foreign;
    copy->annotations = node->annotations;
    infer_node(copy);
    return copy;
}

Value **copy_operands(Builder *b, const Node *node)
{
    return arena_copy(b->model->arena, node->in, (size_t)node->in_count, sizeof(Value *));
}

Value *build_with_operand(Builder *b, const Node *node, int index, Value *operand)
{
    Value **operands = copy_operands(b, node);
    operands[index] = operand;
    return build_copy(b, node, NULL, operands)->out[0];
}

Node *build_nested(Builder *b, OpId op, Value *const *operands, int operand_count, int result_count,
                   Graph *const *bodies, int body_count, int capture_count)
{
    Node *node = add_node(b, &core_ops[op], NULL, operands, operand_count, result_count);
    node_set_bodies(node, bodies, body_count, capture_count);
    infer_node(node);
    return node;
}

Node *build_foreign(Builder *b, Foreign foreign, Value *const *operands, int operand_count,
                    int result_count)
{
    Node *node = add_node(b, &core_ops[OP_FOREIGN], NULL, operands, operand_count, result_count);
    node->foreign = arena_copy(b->model->arena, &foreign, 1, sizeof foreign);
    return node;
}

static void require_computable(const Builder *b, ElemType elem)
{
    if (!elem_is_computable(elem))
        fail(b->cx, NF_UNSUPPORTED, "cannot build a constant of type %s", elem_get_name(elem));
}

Value *build_constant(Builder *b, ElemType elem, const Shape *shape, const void *data,
                      ElemType data_elem)
{
    require_computable(b, elem);
    int64_t count = shape_get_count(shape).offset;
    void *copy = arena_alloc(b->model->arena, elem_count_bytes(elem, count), 1);
    if (count)
        convert_elements(copy, elem, data, data_elem, count);
    return value_from_constant(b->model, constant_borrow(b->model->arena, elem, count, copy),
                               shape);
}

static const Shape scalar_shape;

Value *build_scalar(Builder *b, ElemType elem, double number)
{
    return build_constant(b, elem, &scalar_shape, &number, ELEM_F64);
}

Value *build_int(Builder *b, ElemType elem, int64_t number)
{
    return build_constant(b, elem, &scalar_shape, &number, ELEM_I64);
}

Value *build_limit(Builder *b, ElemType elem, bool is_max)
{
    require_computable(b, elem);
    Number limit = get_type_limit(elem, is_max);
    return elem_is_float(elem) ? build_scalar(b, elem, limit.real)
                               : build_int(b, elem, limit.integer);
}

Value *build_vector(Builder *b, ElemType elem, const int64_t *numbers, int64_t count)
{
    return build_constant(b, elem, &(Shape){1, {dim_from_int(count)}}, numbers, ELEM_I64);
}

Value *build_ints(Builder *b, Ints numbers)
{
    return build_vector(b, ELEM_I64, numbers.at, numbers.count);
}

Value *build_splat(Builder *b, ElemType elem, const Shape *shape, double number)
{
    if (!shape_is_static(shape))
        fail(b->cx, NF_UNSUPPORTED, "a constant needs a static shape, not %s",
             shape_format(b->model->arena, shape));
    View repeated = {.rank = 1, .shape = {shape_get_count(shape).offset}};
    Constant *one = build_scalar(b, elem, number)->constant;
    return value_from_constant(b->model, constant_apply_view(b->model->arena, one, &repeated),
                               shape);
}

Value *build_cast(Builder *b, Value *x, ElemType elem)
{
    return x->elem == elem ? x : BUILD_WITH(b, OP_CAST, ATTRS(.elem = elem), x);
}

Value *build_transpose(Builder *b, Value *x, Perm perm)
{
    bool is_identity = perm.rank == get_rank(x) && perm_is_identity(perm);
    return is_identity ? x : BUILD_WITH(b, OP_TRANSPOSE, ATTRS(.perm = perm), x);
}

Value *build_squeeze(Builder *b, Value *x, AxisSet axes)
{
    return axes ? BUILD_WITH(b, OP_SQUEEZE, ATTRS(.axes = axes), x) : x;
}

Value *build_unsqueeze(Builder *b, Value *x, AxisSet axes)
{
    return axes ? BUILD_WITH(b, OP_UNSQUEEZE, ATTRS(.axes = axes), x) : x;
}

Value *build_concat(Builder *b, Value *const *parts, int count, int axis)
{
    return count == 1 ? parts[0] : build_op(b, OP_CONCAT, ATTRS(.axis = axis), parts, count);
}

Value *build_slice(Builder *b, Value *x, int axis, int64_t start, int64_t end)
{
    if (start == 0 &&
        (end == INT64_MAX || (end >= 0 && dim_is_less_equal(get_dim(x, axis), dim_from_int(end)))))
        return x;
    Value *starts = build_ints(b, INTS(start));
    Value *ends = build_ints(b, INTS(end));
    Value *steps = build_ints(b, INTS(1));
    return BUILD_WITH(b, OP_SLICE, ATTRS(.axes = AXIS(axis)), x, starts, ends, steps);
}

Value *build_to_rank(Builder *b, Value *x, int rank)
{
    return build_unsqueeze(b, x, axes_from_range(0, rank - get_rank(x)));
}

Value *build_along_axis(Builder *b, Value *vector, int axis, int rank)
{
    return build_unsqueeze(b, vector, axes_from_range(1, rank - axis));
}
