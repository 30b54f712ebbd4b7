/* Ops that read or write at indices: the gathers, the scatters and one_hot. */
#include <math.h>

#include "ops/data_movement.h"
#include "ops/families.h"

static void append_axes(Inference *inference, Shape *shape, const Value *from, int first, int end)
{
    for (int axis = first; axis < end; axis++)
        shape_append(inference->cx, shape, get_dim(from, axis));
}

/* Returns the `batch_dims` leading dimensions, which the input and the indices share. */
static Shape infer_batch_shape(Inference *inference, const Node *node, int max_rank)
{
    Shape shape = {.rank = node->attrs->batch_dims};
    REQUIRE(inference->cx, shape.rank >= 0 && shape.rank <= max_rank,
            "`batch_dims` must be in [0, %d], not %d", max_rank, shape.rank);
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] =
            unify_dims(inference, get_dim(node->in[0], axis), get_dim(node->in[1], axis),
                       "the batch dimensions of the input and the indices");
    return shape;
}

static inline void copy_run(Tensor *to, int64_t to_index, const Tensor *from, int64_t from_index,
                            size_t run)
{
    if (!run)
        return;
    char *destination = (char *)to->data + (size_t)to_index * run;
    const char *bytes = (const char *)from->data + (size_t)from_index * run;
    /* With a constant size, the most common copy compiles to one instruction. */
    if (run == sizeof(float))
        memcpy(destination, bytes, sizeof(float));
    else
        memcpy(destination, bytes, run);
}

/* gather */

static void infer_gather(Inference *inference, const Node *node)
{
    const Value *x = node->in[0], *indices = node->in[1];
    int axis = node->attrs->axis, batch = node->attrs->batch_dims;
    expect_axis(inference, x, axis);
    require_integers(inference, indices, "the indices");
    Shape shape = infer_batch_shape(inference, node, MIN(axis, get_rank(indices)));
    append_axes(inference, &shape, x, batch, axis);
    append_axes(inference, &shape, indices, batch, get_rank(indices));
    append_axes(inference, &shape, x, axis + 1, get_rank(x));
    inference->out[0] = (ResultType){.elem = x->elem, .shape = shape};
    track_elements(inference, node, FIRST_OPERAND);
}

static void eval_gather(Evaluation *ev, const Node *node, const Tensor *in, Tensor *out)
{
    if (tensor_get_count(out) == 0)
        return;
    int axis = node->attrs->axis, batch = node->attrs->batch_dims;
    size_t run = get_element_bytes(ev->cx, in) * (size_t)tensor_count_range(in, axis + 1, in->rank);
    int64_t rows = tensor_count_range(in, 0, axis),
            rows_per_batch = tensor_count_range(in, batch, axis);
    int64_t index_count = tensor_count_range(&in[1], batch, in[1].rank), size = in->shape[axis];
    int64_t count = tensor_get_count(&in[1]);
    int64_t *indices = heap_alloc(ev->cx, (size_t)count * sizeof *indices);
    for (int64_t i = 0; i < count; i++)
        indices[i] = resolve_index(ev->cx, tensor_get_int(&in[1], i), size, node->attrs->wraps);
    for (int64_t row = 0; row < rows; row++) {
        const int64_t *row_indices = indices + row / rows_per_batch * index_count;
        for (int64_t i = 0; i < index_count; i++) {
            if (in->data)
                copy_run(out, row * index_count + i, in, row * size + row_indices[i], run);
            else
                read_rows(ev, node->in[0], in, row_indices[i], 1,
                          (char *)out->data + (size_t)i * run);
        }
    }
    heap_free(ev->cx, indices);
}

/* The overhead of reading one row equals the cost of reading about BYTES_PER_READ bytes. */
static bool can_stream_gather(const Node *node, const Tensor *in, int operand)
{
    enum { BYTES_PER_READ = 4096 };
    return operand == 0 && node->attrs->axis == 0 &&
           tensor_get_count(&in[1]) < (int64_t)tensor_count_bytes(in) / BYTES_PER_READ;
}

/* Evenly spaced indices form a view, which avoids loading a table for a few of its rows. */
static Constant *fold_gather(Arena *arena, const Node *node, int result)
{
    const Value *x = node->in[0], *indices = node->in[1];
    int64_t index_count = constant_get_count(indices->constant);
    if (!elem_is_byte_sized(x->elem) || node->attrs->batch_dims ||
        dim_is(shape_get_count(node->out[result]->shape), 0))
        return NULL;
    int axis = node->attrs->axis;
    Tensor source = tensor_describe(x->elem, x->shape);
    int64_t first = 0, step = 0;
    for (int64_t i = 0; i < index_count; i++) {
        int64_t index = resolve_index(arena->cx, constant_get_int(indices->constant, i),
                                      source.shape[axis], node->attrs->wraps);
        if (i == 0)
            first = index;
        else if (i == 1)
            step = index - first;
        else if (index != first + i * step)
            return NULL;
    }
    View view = view_make_dense(source.rank, source.shape);
    view.offset = first * view.strides[axis];
    view.shape[axis] = index_count;
    view.strides[axis] *= step;
    return constant_apply_view(arena, x->constant, &view);
}

const Family gather_family = {.infer = infer_gather,
                              .eval = eval_gather,
                              .fold = fold_gather,
                              .can_stream = can_stream_gather,
                              .exact_types = true,
                              .unaligned = 1 << 0};

/* Index resolution for the `elements` and `nd` ops */

/* `count` indices into the operand, which is viewed as runs of `length` elements. */
typedef struct GatherIndices {
    int64_t count, length;
    int64_t *runs;
} GatherIndices;

static void check_element_indices(Inference *inference, const Node *node)
{
    const Value *x = node->in[0], *indices = node->in[1];
    expect_axis(inference, x, node->attrs->axis);
    require_integers(inference, indices, "the indices");
    expect_rank(inference, indices, get_rank(x), "the indices");
}

static GatherIndices resolve_element_indices(Evaluation *ev, const Node *node, const Tensor *x,
                                             const Tensor *indices)
{
    int64_t count = tensor_get_count(indices), index[MAX_RANK] = {0};
    GatherIndices resolved = {count, 1, NEW_ARRAY(ev->scratch, int64_t, count)};
    for (int64_t i = 0; i < count; i++, advance_index(index, indices->shape, indices->rank)) {
        for (int axis = 0; axis < x->rank; axis++) {
            int64_t at = axis == node->attrs->axis ? tensor_get_int(indices, i) : index[axis];
            resolved.runs[i] = resolved.runs[i] * x->shape[axis] +
                               resolve_index(ev->cx, at, x->shape[axis], node->attrs->wraps);
        }
    }
    return resolved;
}

/* Returns the shape of the slices that the index tuples select. */
static Shape infer_nd_shape(Inference *inference, const Node *node)
{
    const Value *x = node->in[0], *indices = node->in[1];
    int last = get_rank(indices) - 1, batch = node->attrs->batch_dims;
    require_integers(inference, indices, "the indices");
    expect_min_rank(inference, indices, 1, "the indices");
    Shape shape = infer_batch_shape(inference, node, MIN(last, get_rank(x)));
    Dim depth = get_dim(indices, last);
    if (!dim_is_const(depth))
        fail(inference->cx, NF_UNSUPPORTED,
             "the last dimension of the indices must be constant, not %s",
             format_dim(inference->arena, depth));
    REQUIRE(inference->cx, depth.offset <= get_rank(x) - batch,
            "the index tuples have length %lld, but the input has only %d non-batch axes",
            (long long)depth.offset, get_rank(x) - batch);
    append_axes(inference, &shape, indices, batch, last);
    append_axes(inference, &shape, x, batch + (int)depth.offset, get_rank(x));
    return shape;
}

static GatherIndices resolve_nd_indices(Evaluation *ev, const Node *node, const Tensor *x,
                                        const Tensor *indices)
{
    int last = indices->rank - 1, batch = node->attrs->batch_dims;
    int depth = (int)indices->shape[last];
    int64_t count = tensor_count_range(indices, 0, last),
            per_batch = tensor_count_range(indices, batch, last);
    GatherIndices resolved = {count, tensor_count_range(x, batch + depth, x->rank),
                              NEW_ARRAY(ev->scratch, int64_t, count)};
    for (int64_t i = 0; i < count; i++) {
        resolved.runs[i] = i / per_batch;
        for (int j = 0; j < depth; j++) {
            int64_t size = x->shape[batch + j], at = tensor_get_int(indices, i * depth + j);
            resolved.runs[i] =
                resolved.runs[i] * size + resolve_index(ev->cx, at, size, node->attrs->wraps);
        }
    }
    return resolved;
}

static GatherIndices resolve_indices(Evaluation *ev, const Node *node, const Tensor *in)
{
    bool tuples = is_op(node, OP_GATHER_ND) || is_op(node, OP_SCATTER_ND);
    return (tuples ? resolve_nd_indices : resolve_element_indices)(ev, node, &in[0], &in[1]);
}

/* gather_elements and gather_nd */

static void infer_gather_elements(Inference *inference, const Node *node)
{
    check_element_indices(inference, node);
    inference->out[0] = (ResultType){.elem = node->in[0]->elem, .shape = *node->in[1]->shape};
    track_elements(inference, node, FIRST_OPERAND);
}

static void infer_gather_nd(Inference *inference, const Node *node)
{
    inference->out[0] =
        (ResultType){.elem = node->in[0]->elem, .shape = infer_nd_shape(inference, node)};
    track_elements(inference, node, FIRST_OPERAND);
}

static void eval_gather_runs(Evaluation *ev, const Node *node, const Tensor *in, Tensor *out)
{
    GatherIndices resolved = resolve_indices(ev, node, in);
    size_t run = get_element_bytes(ev->cx, in) * (size_t)resolved.length;
    for (int64_t i = 0; i < resolved.count; i++)
        copy_run(out, i, in, resolved.runs[i], run);
}

const Family gather_elements_family = {
    .infer = infer_gather_elements, .eval = eval_gather_runs, .exact_types = true};
const Family gather_nd_family = {
    .infer = infer_gather_nd, .eval = eval_gather_runs, .exact_types = true};

/* scatter_elements and scatter_nd */

static void infer_scatter(Inference *inference, const Node *node, const Shape *selected)
{
    const Value *x = node->in[0], *updates = node->in[2];
    expect_elem(inference, updates, x->elem, "the updates");
    expect_shape(inference, updates, selected, "the updates");
    copy_operand_type(inference, node);
    if (node->attrs->combine == COMBINE_REPLACE)
        track_elements(inference, node, FIRST_OPERAND | 1 << 2);
}

static void infer_scatter_elements(Inference *inference, const Node *node)
{
    check_element_indices(inference, node);
    infer_scatter(inference, node, node->in[1]->shape);
}

static void infer_scatter_nd(Inference *inference, const Node *node)
{
    Shape selected = infer_nd_shape(inference, node);
    infer_scatter(inference, node, &selected);
}

static double combine_floats(Combine combine, double a, double b)
{
    if (combine == COMBINE_ADD || combine == COMBINE_MUL)
        return combine == COMBINE_ADD ? a + b : a * b;
    return isnan(b) || (combine == COMBINE_MIN ? b < a : b > a) ? b : a;
}

static uint64_t combine_integers(Combine combine, uint64_t a, uint64_t b, bool is_signed)
{
    if (combine == COMBINE_ADD || combine == COMBINE_MUL)
        return combine == COMBINE_ADD ? a + b : a * b;
    bool less = is_signed ? (int64_t)b < (int64_t)a : b < a;
    return less == (combine == COMBINE_MIN) ? b : a;
}

static void combine_element(Combine combine, ElemType elem, void *into, const void *update)
{
    union {
        double real;
        uint64_t integer;
    } a, b;
    ElemType wide = elem_is_float(elem) ? ELEM_F64 : ELEM_U64;
    convert_elements(&a, wide, into, elem, 1);
    convert_elements(&b, wide, update, elem, 1);
    if (wide == ELEM_F64)
        a.real = combine_floats(combine, a.real, b.real);
    else
        a.integer = combine_integers(combine, a.integer, b.integer, elem != ELEM_U64);
    convert_elements(into, elem, &a, wide, 1);
}

static void eval_scatter(Evaluation *ev, const Node *node, const Tensor *in, Tensor *out)
{
    Combine combine = node->attrs->combine;
    if (combine != COMBINE_REPLACE && !elem_is_computable(in->elem))
        fail(ev->cx, NF_UNSUPPORTED, "cannot evaluate a scatter with `combine` on %s",
             elem_get_name(in->elem));
    GatherIndices resolved = resolve_indices(ev, node, in);
    size_t size = get_element_bytes(ev->cx, in), run = size * (size_t)resolved.length;
    copy_run(out, 0, in, 0, size * (size_t)tensor_get_count(in));
    for (int64_t i = 0; i < resolved.count; i++) {
        if (combine == COMBINE_REPLACE)
            copy_run(out, resolved.runs[i], &in[2], i, run);
        for (size_t at = 0; combine != COMBINE_REPLACE && at < run; at += size)
            combine_element(combine, in->elem,
                            (char *)out->data + (size_t)resolved.runs[i] * run + at,
                            (const char *)in[2].data + (size_t)i * run + at);
    }
}

const Family scatter_elements_family = {
    .infer = infer_scatter_elements, .eval = eval_scatter, .exact_types = true};
const Family scatter_nd_family = {
    .infer = infer_scatter_nd, .eval = eval_scatter, .exact_types = true};

/* one_hot */

static void infer_one_hot(Inference *inference, const Node *node)
{
    const Value *indices = node->in[0], *depth = node->in[1], *off = node->in[2], *on = node->in[3];
    require_integers(inference, indices, "the indices");
    require_entries(inference, depth, 1, "the depth");

    expect_elem(inference, on, off->elem, "the on value");
    expect_one_element(inference, off, "the off value");
    expect_one_element(inference, on, "the on value");
    inference->out[0].elem = on->elem;
    inference->out[0].shape =
        shape_insert_axis(inference->cx, indices->shape, node->attrs->axis, get_entry(depth, 0));
}

static void eval_one_hot(Evaluation *ev, const Node *node, const Tensor *in, Tensor *out)
{
    int axis = node->attrs->axis;
    size_t size = get_element_bytes(ev->cx, out);
    int64_t count = tensor_get_count(out), depth = out->shape[axis];
    int64_t inner = tensor_count_range(out, axis + 1, out->rank);
    for (int64_t i = 0; i < count; i++) {
        int64_t index = tensor_get_int(in, i / (depth * inner) * inner + i % inner);
        if (index < 0 && node->attrs->wraps)
            index += depth;
        copy_run(out, i, &in[index == i / inner % depth ? 3 : 2], 0, size);
    }
}

const Family one_hot_family = {.infer = infer_one_hot, .eval = eval_one_hot, .exact_types = true};
