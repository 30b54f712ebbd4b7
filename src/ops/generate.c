/* Ops that generate tensors: shape, size, non_zero and the random ops. */
#include <math.h>

#include "kernels/random.h"
#include "ops/data_movement.h"
#include "ops/families.h"
#include "ops/rows.h"

static void set_dims_result(Inference *inference, const Node *node, Shape shape, const Dim *sizes)
{
    ElemType elem = node->attrs->elem;
    REQUIRE(inference->cx, elem == ELEM_I32 || elem == ELEM_I64,
            "`elem` must be i32 or i64, not %s", elem_get_name(elem));
    inference->out[0] = (ResultType){elem, shape, sizes};
}

static void infer_shape(Inference *inference, const Node *node)
{
    const Shape *operand = node->in[0]->shape;
    bool ranked = operand->rank != RANK_UNKNOWN;
    set_dims_result(inference, node,
                    (Shape){1, {ranked ? dim_from_int(operand->rank) : DIM_UNKNOWN}},
                    ranked ? operand->dims : NULL);
}

static void eval_shape(Evaluation *ev, const Node *node, const Tensor *in, Tensor *out)
{
    (void)ev, (void)node;
    convert_elements(out->data, out->elem, in->shape, ELEM_I64, in->rank);
}

const Family shape_family = {
    .infer = infer_shape, .eval = eval_shape, .exact_types = true, .reads_no_elements = true};

static void infer_size(Inference *inference, const Node *node)
{
    Dim *count = NEW(inference->arena, Dim);
    *count = shape_get_count(node->in[0]->shape);
    set_dims_result(inference, node, (Shape){0}, count);
}

static void eval_size(Evaluation *ev, const Node *node, const Tensor *in, Tensor *out)
{
    (void)ev, (void)node;
    convert_elements(out->data, out->elem, &(int64_t){tensor_get_count(in)}, ELEM_I64, 1);
}

const Family size_family = {
    .infer = infer_size, .eval = eval_size, .exact_types = true, .reads_no_elements = true};

/* non_zero */

static void infer_non_zero(Inference *inference, const Node *node)
{
    inference->out[0] = (ResultType){
        .elem = ELEM_I64, .shape = {2, {DIM_UNKNOWN, dim_from_int(get_rank(node->in[0]))}}};
}

static void eval_non_zero(Evaluation *ev, const Node *node, const Tensor *in, Tensor *out)
{
    (void)node;
    if (!elem_is_computable(in->elem))
        fail(ev->cx, NF_UNSUPPORTED, "cannot evaluate non_zero on %s", elem_get_name(in->elem));
    int64_t count = tensor_get_count(in), index[MAX_RANK] = {0};
    uint8_t *set = NEW_ARRAY(ev->scratch, uint8_t, count);
    convert_elements(set, ELEM_BOOL, in->data, in->elem, count);
    out->rank = 2;
    out->shape[0] = 0;
    out->shape[1] = in->rank;
    for (int64_t i = 0; i < count; i++)
        out->shape[0] += set[i] != 0;
    tensor_allocate(ev->cx, out);

    int64_t *next = out->data;
    for (int64_t i = 0; i < count; i++, advance_index(index, in->shape, in->rank))
        for (int axis = 0; set[i] && axis < in->rank; axis++)
            *next++ = index[axis];
}

const Family non_zero_family = {
    .infer = infer_non_zero, .eval = eval_non_zero, .exact_types = true};

/* random */

static void infer_random(Inference *inference, const Node *node)
{
    ElemType elem = node->attrs->elem;
    REQUIRE(inference->cx, elem_is_float(elem), "`elem` must be a float type, not %s",
            elem_get_name(elem));
    inference->out[0] =
        (ResultType){.elem = elem, .shape = read_shape_operand(inference, node->in[0])};
}

static void eval_random(Evaluation *ev, const Node *node, const Tensor *in, Tensor *out)
{
    (void)in;
    Random random = {hash_mix(ev->seed++, node->op->id)};
    /* A multiple of the type's epsilon cannot round up to 1. */
    double step = elem_get_epsilon(node->out[0]->elem);
    for (int64_t i = 0, count = tensor_get_count(out); i < count; i++) {
        double number = is_op(node, OP_RANDOM_NORMAL)
                            ? random_draw_normal(&random)
                            : floor(random_draw_uniform(&random) / step) * step;
        convert_elements(tensor_get_address(out, i), out->elem, &number, ELEM_F64, 1);
    }
}

const Family random_family = {.infer = infer_random, .eval = eval_random};
