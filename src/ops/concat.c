/* Ops that join or split tensors along an axis: concat, stack, split and unstack.
 *
 * With the axes before `axis` flattened to rows, each row of the combined tensor is the
 * concatenation of the parts' rows. Evaluation needs only this, whether or not the parts have the
 * axis. */
#include "ops/data_movement.h"
#include "ops/families.h"

/* Returns the shape that all operands share, except on the axes in `free`. */
static Shape unify_operand_shapes(Inference *inference, const Node *node, AxisSet free)
{
    const Value *first = node->in[0];
    Shape shape = *first->shape;
    for (int i = 1; i < node->in_count; i++) {
        const Value *part = node->in[i];
        REQUIRE(inference->cx, part, "operand %d is missing", i + 1);
        expect_elem(inference, part, first->elem, "every operand");
        REQUIRE(inference->cx, get_rank(part) == shape.rank,
                "operand %d has rank %d, but operand 1 has rank %d", i + 1, get_rank(part),
                shape.rank);
        FOR_AXES (axis, axes_from_range(0, shape.rank) & ~free)
            shape.dims[axis] = unify_dims(inference, shape.dims[axis], get_dim(part, axis),
                                          "the operands' dimensions");
    }
    return shape;
}

static void infer_concat(Inference *inference, const Node *node)
{
    int axis = node->attrs->axis;
    expect_axis(inference, node->in[0], axis);
    Shape shape = unify_operand_shapes(inference, node, AXIS(axis));
    for (int i = 1; i < node->in_count; i++) {
        shape.dims[axis] = dim_add(shape.dims[axis], get_dim(node->in[i], axis));
        require_valid_dims(inference->cx, &shape);
    }
    inference->out[0] = (ResultType){.elem = node->in[0]->elem, .shape = shape};
    track_elements(inference, node, EVERY_OPERAND);
}

static void infer_stack(Inference *inference, const Node *node)
{
    int axis = node->attrs->axis;

    Shape part = unify_operand_shapes(inference, node, 0);
    inference->out[0].elem = node->in[0]->elem;
    inference->out[0].shape =
        shape_insert_axis(inference->cx, &part, axis, dim_from_int(node->in_count));
    track_elements(inference, node, EVERY_OPERAND);
}

static void copy_part_rows(Context *cx, const Tensor *combined, const Tensor *parts, int count,
                           int axis, bool joins)
{
    if (tensor_get_count(combined) == 0)
        return;
    size_t size = get_element_bytes(cx, combined),
           rows = (size_t)tensor_count_range(combined, 0, axis);
    size_t pitch = size * (size_t)tensor_count_range(combined, axis, combined->rank);
    char *column = combined->data;
    for (const Tensor *part = parts; part < parts + count; part++) {
        size_t run = size * (size_t)tensor_count_range(part, axis, part->rank);
        for (size_t row = 0; run && row < rows; row++) {
            char *combined_row = column + row * pitch, *part_row = (char *)part->data + row * run;
            memcpy(joins ? combined_row : part_row, joins ? part_row : combined_row, run);
        }
        column += run;
    }
}

static void eval_concat(Evaluation *ev, const Node *node, const Tensor *in, Tensor *out)
{
    copy_part_rows(ev->cx, out, in, node->in_count, node->attrs->axis, true);
}

static Constant *fold_concat(Arena *arena, const Node *node, int result)
{
    const Value *combined = node->out[result];
    if (!can_fold_to_view(combined))
        return NULL;
    Constant **parts = NEW_ARRAY(arena, Constant *, node->in_count);
    for (int i = 0; i < node->in_count; i++)
        parts[i] = node->in[i]->constant;
    Dim rows = shape_multiply_dims(combined->shape, axes_from_range(0, node->attrs->axis));
    return constant_concat(arena, parts, node->in_count, rows.offset);
}

const Family concat_family = {
    .infer = infer_concat, .eval = eval_concat, .fold = fold_concat, .exact_types = true};
const Family stack_family = {
    .infer = infer_stack, .eval = eval_concat, .fold = fold_concat, .exact_types = true};

/* Constant sizes are read directly, since there may be more of them than are tracked. */
static Dim get_split_size(const Value *sizes, int index)
{
    return sizes->constant ? dim_from_int(constant_get_int(sizes->constant, index))
                           : get_entry(sizes, index);
}

static void infer_split(Inference *inference, const Node *node)
{
    const Value *x = node->in[0], *sizes = node->in[1];
    int axis = node->attrs->axis, parts = node->out_count;
    expect_axis(inference, x, axis);
    expect_at_least(inference, parts, 1, "the result count");
    if (sizes)
        require_entries(inference, sizes, parts, "the sizes");
    Dim remaining = get_dim(x, axis), even = dim_ceil_div(remaining, dim_from_int(parts));
    for (int i = 0; i < parts; i++) {
        ResultType *part = &inference->out[i];
        Dim size = sizes ? get_split_size(sizes, i) : even;
        if (i == parts - 1)
            size = sizes ? unify_dims(inference, size, remaining,
                                      "the last split size and the remainder of the axis")
                         : remaining;
        *part = (ResultType){.elem = x->elem, .shape = *x->shape};
        part->shape.dims[axis] = size;
        require_valid_dims(inference->cx, &part->shape);
        REQUIRE(inference->cx, dim_get_upper_bound(remaining) >= 0,
                "the first %d split sizes exceed dimension %s of axis %d", i,
                format_dim(inference->arena, get_dim(x, axis)), axis);
        remaining = dim_sub(remaining, size);
    }
    track_elements(inference, node, FIRST_OPERAND);
}

static void infer_unstack(Inference *inference, const Node *node)
{
    const Value *x = node->in[0];
    int axis = node->attrs->axis;
    expect_axis(inference, x, axis);
    expect_at_least(inference, node->out_count, 1, "the result count");
    unify_dims(inference, get_dim(x, axis), dim_from_int(node->out_count),
               "the dimension of the axis and the result count");
    for (int i = 0; i < node->out_count; i++)
        inference->out[i] =
            (ResultType){.elem = x->elem, .shape = shape_remove_axes(x->shape, AXIS(axis))};
    track_elements(inference, node, FIRST_OPERAND);
}

static void eval_split(Evaluation *ev, const Node *node, const Tensor *in, Tensor *out)
{
    copy_part_rows(ev->cx, in, out, node->out_count, node->attrs->axis, false);
}

static Constant *fold_split(Arena *arena, const Node *node, int result)
{
    const Value *combined = node->in[0];
    const Shape *part = node->out[result]->shape;
    if (!can_fold_to_view(node->out[result]))
        return NULL;
    int axis = node->attrs->axis;
    Tensor source = tensor_describe(combined->elem, combined->shape);
    View view = view_make_dense(source.rank, source.shape);
    int64_t start = result;
    view.shape[axis] = 1;
    if (is_op(node, OP_SPLIT)) {
        start = 0;
        for (int i = 0; i < result; i++)
            start += get_dim(node->out[i], axis).offset;
        view.shape[axis] = part->dims[axis].offset;
    }
    view.offset = start * view.strides[axis];
    return constant_apply_view(arena, combined->constant, &view);
}

const Family split_family = {
    .infer = infer_split, .eval = eval_split, .fold = fold_split, .exact_types = true};
const Family unstack_family = {
    .infer = infer_unstack, .eval = eval_split, .fold = fold_split, .exact_types = true};
