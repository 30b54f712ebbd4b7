/* The op table, and the part of inference that all ops share. */
#include "ops/ops.h"

#include <ctype.h>

#include "ops/families.h"

const Op core_ops[OP_COUNT] = {
#define OP(id, name, operands, results, attrs, traits, family) \
    [OP_##id] = {OP_##id, name, operands, results, attrs, traits, &family##_family},
#include "ir/ops.def"
#undef OP
};

/* The result types of a foreign node come from its format. */
const Family foreign_family = {0};

const Op *find_op(Str name)
{
    for (int id = OP_NONE + 1; id < OP_COUNT; id++)
        if (str_is(name, core_ops[id].name))
            return &core_ops[id];
    return NULL;
}

char get_operand_role(const Op *op, int index)
{
    return (char)toupper(op_get_slot_letter(op, index));
}

void tensor_allocate(Context *cx, Tensor *tensor)
{
    int64_t count = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        if (__builtin_mul_overflow(count, tensor->shape[axis], &count) || count > MAX_ELEMENT_COUNT)
            fail(cx, NF_NO_MEMORY,
                 "a tensor is too large to compute: dimension %lld of axis %d makes it exceed 2^56 "
                 "elements",
                 (long long)tensor->shape[axis], axis);
    tensor->data = heap_alloc(cx, elem_count_bytes(tensor->elem, count));
}

void free_tensors(Context *cx, Tensor *tensors, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        heap_free(cx, tensors[i].data);
        tensors[i].data = NULL;
    }
}

static void check_signature(Context *cx, const Node *node)
{
    const Op *op = node->op;
    int slots = op_count_slots(op);
    bool repeats = op->operands[slots] != '\0';
    REQUIRE(cx, repeats || node->in_count == slots, "%s takes at most %d operands, not %d",
            op->name, slots, node->in_count);
    REQUIRE(cx, node->in_count > slots || !isupper(op->operands[slots]),
            "%s needs at least %d operands, not %d", op->name, slots + 1, node->in_count);
    REQUIRE(cx, op->results == ANY_RESULTS || node->out_count == op->results,
            "%s has %d results, not %d", op->name, op->results, node->out_count);
    for (int i = 0; i < node->in_count; i++) {
        const Value *operand = node->in[i];
        REQUIRE(cx, operand || islower(op->operands[MIN(i, slots)]), "%s lacks operand %d",
                op->name, i + 1);
        if (operand && !value_is_typed(operand) && !has_trait(node, UNTYPED))
            fail(cx, NF_UNSUPPORTED, "the rank or type of operand %d is unknown", i + 1);
    }
}

static void check_result(Context *cx, const Node *node, int index, const ResultType *type)
{
    if ((type->elem == ELEM_UNKNOWN || type->shape.rank == RANK_UNKNOWN) &&
        !has_trait(node, UNTYPED))
        fail(cx, NF_UNSUPPORTED, "the rank or type of result %d is unknown", index + 1);
    require_valid_dims(cx, &type->shape);
}

void infer_results(Inference *inference, const Node *node)
{
    check_signature(inference->cx, node);
    for (int i = 0; i < node->out_count; i++)
        inference->out[i] = (ResultType){.shape.rank = RANK_UNKNOWN};
    node->op->family->infer(inference, node);
    for (int i = 0; i < node->out_count; i++)
        check_result(inference->cx, node, i, &inference->out[i]);
}

bool infer_node(Node *node)
{
    if (is_op(node, OP_FOREIGN) || is_op(node, OP_RETURN))
        return false;
    Model *model = node->graph->model;
    ResultType inline_results[3];
    Inference inference = {model->cx, model->arena, inline_results};
    if (node->out_count > (int)COUNT_OF(inline_results))
        inference.out = NEW_ARRAY(model->arena, ResultType, node->out_count);
    infer_results(&inference, node);
    node->marks &= ~MARK_STALE;

    bool changed = false;
    for (int i = 0; i < node->out_count; i++) {
        const ResultType *type = &inference.out[i];
        changed |= value_refine(model, node->out[i], type->elem, &type->shape);
        changed |= value_refine_symbolic_data(model, node->out[i], type->elements);
    }
    return changed;
}

const char *format_dim(Arena *arena, Dim dim)
{
    Str bracketed = str_from(shape_format(arena, &(Shape){1, {dim}}));
    return str_copy(arena, (Str){bracketed.data + 1, bracketed.size - 2}).data;
}

Shape broadcast_shapes(Inference *inference, const Shape *a, const Shape *b)
{
    const Shape *shorter = a->rank < b->rank ? a : b;
    Shape both = shorter == a ? *b : *a;
    if (a == b)
        return both;
    Dim *aligned = both.dims + (both.rank - shorter->rank);
    for (int axis = 0; axis < shorter->rank; axis++) {
        Dim x = aligned[axis], y = shorter->dims[axis];
        aligned[axis] = dim_broadcast(x, y);
        REQUIRE(inference->cx, !dim_is_const(x) || !dim_is_const(y) || dim_is_const(aligned[axis]),
                "shapes %s and %s do not broadcast", shape_format(inference->arena, a),
                shape_format(inference->arena, b));
    }
    return both;
}

Dim unify_dims(Inference *inference, Dim a, Dim b, const char *description)
{
    if (dim_is_equal(a, b))
        return a;
    REQUIRE(inference->cx, !dim_differs(a, b), "%s differ: %s and %s", description,
            format_dim(inference->arena, a), format_dim(inference->arena, b));
    return dim_get_specificity(b) > dim_get_specificity(a) ? b : a;
}
