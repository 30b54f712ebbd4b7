/* Ops that scan along axes: reductions, arg_max and arg_min, cumsum and top_k. */
#include <math.h>

#include "ops/expect.h"
#include "ops/families.h"
#include "ops/rows.h"

static Shape reduce_shape(const Value *x, AxisSet axes, bool keep_dims)
{
    Shape shape = *x->shape;
    FOR_AXES (axis, axes)
        shape.dims[axis] = dim_from_int(1);
    return keep_dims ? shape : shape_remove_axes(&shape, axes);
}

static void expect_index_elem(Inference *inference, ElemType elem)
{
    REQUIRE(inference->cx, elem_is_integer(elem), "`elem` must be an integer type, not %s",
            elem_get_name(elem));
}

/* Reductions */

typedef Dim DimCombiner(Dim a, Dim b);

static DimCombiner *get_dim_combiner(OpId op)
{
    switch (op) {
    case OP_REDUCE_SUM:
        return dim_add;
    case OP_REDUCE_PROD:
        return dim_mul;
    case OP_REDUCE_MIN:
    case OP_REDUCE_ALL:
        return dim_min;
    case OP_REDUCE_MAX:
    case OP_REDUCE_ANY:
        return dim_max;
    default:
        return NULL;
    }
}

/* Handles only a reduction to one element, as in shape arithmetic, and no narrow types, which would
 * wrap. */
static const Dim *reduce_symbolic_elements(Inference *inference, const Node *node)
{
    const Value *x = node->in[0];
    DimCombiner *combine = get_dim_combiner(node->op->id);
    if (!combine || !x->symbolic_data || !dim_is(shape_get_count(&inference->out->shape), 1))
        return NULL;
    int64_t count = shape_get_count(x->shape).offset;
    if (count == 0 || (x->elem != ELEM_I32 && x->elem != ELEM_I64 && x->elem != ELEM_BOOL))
        return NULL;
    Dim total = x->symbolic_data[0];
    for (int64_t i = 1; i < count; i++)
        total = combine(total, x->symbolic_data[i]);
    if (dim_get_lower_bound(total) > get_type_limit(x->elem, true).integer ||
        dim_get_upper_bound(total) < get_type_limit(x->elem, false).integer)
        return NULL;
    return arena_copy(inference->arena, &total, 1, sizeof total);
}

static void infer_reduce(Inference *inference, const Node *node)
{
    const Value *x = node->in[0];
    expect_axes(inference, x, node->attrs->axes);
    if (is_op(node, OP_REDUCE_ALL) || is_op(node, OP_REDUCE_ANY))
        expect_elem(inference, x, ELEM_BOOL, "the input");
    inference->out->elem = x->elem;
    inference->out->shape = reduce_shape(x, node->attrs->axes, node->attrs->keep_dims);
    inference->out->elements = reduce_symbolic_elements(inference, node);
}

static Number find_extreme_value(const Row *row, bool is_max)
{
    Number best = get_type_limit(row->node->out[0]->elem, !is_max);
    if (row->length > 0)
        best = row->in[0][0];
    for (int64_t i = 1; i < row->length; i++) {
        Number x = row->in[0][i];
        if (is_max ? number_is_less(row->elem, best, x) : number_is_less(row->elem, x, best))
            best = x;
        else if (row->elem == ELEM_F64 && isnan(x.real))
            return x;
    }
    return best;
}

static void reduce_to_extreme(const Row *row)
{
    *row->out[0] =
        find_extreme_value(row, is_op(row->node, OP_REDUCE_MAX) || is_op(row->node, OP_REDUCE_ANY));
}

static void reduce_integers(const Row *row)
{
    OpId op = row->node->op->id;
    Number total = {.natural = op == OP_REDUCE_PROD};
    for (int64_t i = 0; i < row->length; i++) {
        uint64_t x = row->in[0][i].natural;
        if (op == OP_REDUCE_L1 && row->elem == ELEM_I64 && row->in[0][i].integer < 0)
            x = -x;
        if (op == OP_REDUCE_PROD)
            total.natural *= x;
        else
            total.natural += op == OP_REDUCE_SUM_SQUARE ? x * x : x;
    }
    if (op == OP_REDUCE_MEAN && row->length > 0 && row->elem == ELEM_I64)
        total.integer /= row->length;
    else if (op == OP_REDUCE_MEAN && row->length > 0)
        total.natural /= (uint64_t)row->length;
    *row->out[0] = total;
}

static double compute_log_sum_exp(const Row *row)
{
    double maximum = row->length ? find_extreme_value(row, true).real : -INFINITY, total = 0;
    if (!isfinite(maximum))
        return maximum;
    for (int64_t i = 0; i < row->length; i++)
        total += exp(row->in[0][i].real - maximum);
    return log(total) + maximum;
}

static double compute_float_reduction(const Row *row, OpId op)
{
    if (op == OP_REDUCE_LOG_SUM_EXP)
        return compute_log_sum_exp(row);
    bool squares = op == OP_REDUCE_L2 || op == OP_REDUCE_SUM_SQUARE;
    double total = op == OP_REDUCE_PROD;
    for (int64_t i = 0; i < row->length; i++) {
        double x = op == OP_REDUCE_L1 ? fabs(row->in[0][i].real) : row->in[0][i].real;
        total = op == OP_REDUCE_PROD ? total * x : total + (squares ? x * x : x);
    }
    if (op == OP_REDUCE_MEAN)
        return total / (double)row->length;
    if (op == OP_REDUCE_L2)
        return sqrt(total);
    return op == OP_REDUCE_LOG_SUM ? log(total) : total;
}

static void reduce_floats(const Row *row)
{
    row->out[0]->real = compute_float_reduction(row, row->node->op->id);
}

static void eval_reduce(Evaluation *ev, const Node *node, const Tensor *in, Tensor *out)
{
    OpId op = node->op->id;
    RowMap map = {node, reduce_integers, .axes = node->attrs->axes};
    map.uses_f64 = op == OP_REDUCE_L2 || op == OP_REDUCE_LOG_SUM || op == OP_REDUCE_LOG_SUM_EXP;
    if (get_dim_combiner(op) == dim_min || get_dim_combiner(op) == dim_max)
        map.apply = reduce_to_extreme;
    else if (map.uses_f64 || elem_is_float(in->elem))
        map.apply = reduce_floats;
    map_rows(ev, &map, in, out);
}

const Family reduce_family = {infer_reduce, eval_reduce};

/* arg_max and arg_min */

static void infer_arg_extreme(Inference *inference, const Node *node)
{
    const Attrs *attrs = node->attrs;
    expect_axis(inference, node->in[0], attrs->axis);
    expect_index_elem(inference, attrs->elem);
    inference->out->elem = attrs->elem;
    inference->out->shape = reduce_shape(node->in[0], AXIS(attrs->axis), attrs->keep_dims);
}

static void find_extreme_index(const Row *row)
{
    const Number *x = row->in[0];
    bool is_max = is_op(row->node, OP_ARG_MAX), last = row->node->attrs->reverse;
    int64_t best = last ? row->length - 1 : 0;
    for (int64_t step = 1; step < row->length; step++) {
        int64_t i = last ? row->length - 1 - step : step;
        if (number_is_less(row->elem, x[is_max ? best : i], x[is_max ? i : best]))
            best = i;
    }
    *row->out[0] =
        row->elem == ELEM_F64 ? (Number){.real = (double)best} : (Number){.integer = best};
}

static void eval_arg_extreme(Evaluation *ev, const Node *node, const Tensor *in, Tensor *out)
{
    REQUIRE(ev->cx, in->shape[node->attrs->axis] > 0 || tensor_get_count(out) == 0,
            "axis %d of %s is empty, so it has no minimum or maximum", node->attrs->axis,
            tensor_format_type(ev->scratch, in));
    map_rows(ev, &(RowMap){node, find_extreme_index, .axes = AXIS(node->attrs->axis)}, in, out);
}

const Family arg_extreme_family = {infer_arg_extreme, eval_arg_extreme};

/* cumsum */

static void infer_cumsum(Inference *inference, const Node *node)
{
    expect_axis(inference, node->in[0], node->attrs->axis);
    copy_operand_type(inference, node);
}

static void accumulate_row(const Row *row)
{
    const Attrs *attrs = row->node->attrs;
    Number total = {0};
    for (int64_t step = 0; step < row->length; step++) {
        int64_t i = attrs->reverse ? row->length - 1 - step : step;
        Number before = total;
        if (row->elem == ELEM_F64)
            total.real += row->in[0][i].real;
        else
            total.natural += row->in[0][i].natural;
        row->out[0][i] = attrs->exclusive ? before : total;
    }
}

static void eval_cumsum(Evaluation *ev, const Node *node, const Tensor *in, Tensor *out)
{
    map_rows(ev, &(RowMap){node, accumulate_row, .axes = AXIS(node->attrs->axis)}, in, out);
}

const Family cumsum_family = {infer_cumsum, eval_cumsum};

/* top_k */

static void infer_top_k(Inference *inference, const Node *node)
{
    const Value *x = node->in[0], *k = node->in[1];
    int axis = node->attrs->axis;
    expect_axis(inference, x, axis);
    expect_index_elem(inference, node->attrs->elem);
    expect_one_element(inference, k, "k");
    REQUIRE(inference->cx, elem_is_integer(k->elem), "k must be an integer, not %s",
            elem_get_name(k->elem));
    Dim count = k->symbolic_data ? k->symbolic_data[0] : DIM_UNKNOWN;
    REQUIRE(inference->cx,
            dim_get_upper_bound(count) >= 0 &&
                dim_get_lower_bound(count) <= dim_get_upper_bound(get_dim(x, axis)),
            "k must be in [0, %s] on axis %d, not %s",
            format_dim(inference->arena, get_dim(x, axis)), axis,
            format_dim(inference->arena, count));
    copy_operand_type(inference, node);
    inference->out[0].shape.dims[axis] = count;
    inference->out[1].shape = inference->out[0].shape;
    inference->out[1].elem = node->attrs->elem;
}

static bool has_higher_rank(const Row *row, int64_t a, int64_t b)
{
    const Number *x = row->in[0];
    bool less = number_is_less(row->elem, x[a], x[b]),
         greater = number_is_less(row->elem, x[b], x[a]);
    if (less == greater)
        return a < b;
    return row->node->attrs->reverse ? less : greater;
}

/* Restores the heap of indices in `row->scratch`, whose root has the highest rank. */
static void sift_down(const Row *row, int64_t parent, int64_t count)
{
    Number *heap = row->scratch;
    for (int64_t child; (child = 2 * parent + 1) < count; parent = child) {
        if (child + 1 < count && has_higher_rank(row, heap[child + 1].integer, heap[child].integer))
            child++;
        if (!has_higher_rank(row, heap[child].integer, heap[parent].integer))
            return;
        Number displaced = heap[parent];
        heap[parent] = heap[child];
        heap[child] = displaced;
    }
}

static void select_top_k(const Row *row)
{
    Number *heap = row->scratch;
    int64_t count = row->length;
    for (int64_t i = 0; i < count; i++)
        heap[i].integer = i;
    for (int64_t i = count / 2; i-- > 0;)
        sift_down(row, i, count);
    for (int64_t i = 0; i < row->result_length; i++) {
        row->out[0][i] = row->in[0][heap->integer];
        row->out[1][i] = heap[0];
        heap[0] = heap[--count];
        sift_down(row, 0, count);
    }
}

static void eval_top_k(Evaluation *ev, const Node *node, const Tensor *in, Tensor *out)
{
    RowMap map = {node, select_top_k, .axes = AXIS(node->attrs->axis), .result_count = 2};
    map_rows(ev, &map, in, out);
}

const Family top_k_family = {infer_top_k, eval_top_k};
