/* matmul. */
#include "base/parallel.h"
#include "kernels/gemm.h"
#include "ops/data_movement.h"
#include "ops/expect.h"
#include "ops/families.h"
#include "ops/layer.h"
#include "ops/rows.h"

static void infer_matmul(Inference *inference, const Node *node)
{
    const Attrs *attrs = node->attrs;
    Shape batches[2];
    Dim inner[2];
    for (int i = 0; i < 2; i++) {
        int rank = get_rank(node->in[i]);
        bool is_transposed = i ? attrs->transpose_b : attrs->transpose_a;
        expect_min_rank(inference, node->in[i], 1 + is_transposed,
                        i ? "the second operand" : "the first operand");
        inner[i] = get_dim(node->in[i], get_contracted_axis(node, i));
        batches[i] = shape_remove_axes(node->in[i]->shape, axes_from_range(MAX(rank - 2, 0), rank));
    }
    unify_dims(inference, inner[0], inner[1], "the contracted dimensions");
    Shape shape = broadcast_shapes(inference, &batches[0], &batches[1]);
    for (int i = 0; i < 2; i++) {
        int rank = get_rank(node->in[i]);
        if (rank > 1)
            shape_append(inference->cx, &shape, get_dim(node->in[i], get_free_axis(node, i)));
    }
    expect_elem(inference, node->in[1], node->in[0]->elem, "the second operand");
    expect_elem(inference, node->in[2], node->in[0]->elem, "the bias");
    expect_broadcastable(inference, node->in[2], &shape, "the bias");
    inference->out->elem = node->in[0]->elem;
    inference->out->shape = shape;
}

/* An operand as a batch of matrices. */
typedef struct Matrices {
    Tensor batch;
    int64_t inner, outer, inner_stride, outer_stride;
} Matrices;

static Matrices get_matrices(const Node *node, const Tensor *in, int operand)
{
    const Tensor *x = &in[operand];
    int axis = find_contracted_axis(node->attrs, operand, x->rank);
    Matrices matrices = {*x, x->shape[axis], 1};
    matrices.batch.rank = MAX(x->rank - 2, 0);
    if (x->rank > 1)
        matrices.outer = x->shape[axis == x->rank - 1 ? axis - 1 : axis + 1];
    matrices.inner_stride = axis == x->rank - 1 ? 1 : matrices.outer;
    matrices.outer_stride = axis == x->rank - 1 ? matrices.inner : 1;
    return matrices;
}

static const void *get_matrix(const Matrices *matrices, const Tensor *batch, int64_t index)
{
    View view = broadcast_tensor_view(&matrices->batch, batch);
    int64_t offset = 0;
    for (int axis = view.rank - 1; axis >= 0; index /= view.shape[axis--])
        offset += index % view.shape[axis] * view.strides[axis];
    return offset ? tensor_get_address(&matrices->batch, offset * matrices->inner * matrices->outer)
                  : matrices->batch.data;
}

typedef struct Batch {
    Matrices a, b;
    Tensor shape;
    const Tensor *bias, *out; /* The bias is a row, or the result itself. */
    int64_t rows;
    char *scratch;
} Batch;

static Gemm get_gemm(const Batch *batch, int64_t index)
{
    const Matrices *a = &batch->a, *b = &batch->b;
    void *c = tensor_get_address(batch->out, index * batch->rows * b->outer);
    return (Gemm){batch->out->elem,
                  batch->rows,
                  b->outer,
                  a->inner,
                  .a = {get_matrix(a, &batch->shape, index), a->outer_stride, a->inner_stride},
                  .b = {get_matrix(b, &batch->shape, index), b->inner_stride, b->outer_stride},
                  .c = c,
                  .c_stride = b->outer,
                  .start = batch->bias == batch->out ? (Matrix){c, b->outer, 1}
                                                     : (Matrix){batch->bias->data, 0, 1}};
}

static void multiply_batch_entry(void *data, size_t index, int worker)
{
    const Batch *batch = data;
    Gemm product = get_gemm(batch, (int64_t)index);
    gemm_serial(&product, batch->scratch + (size_t)worker * GEMM_SCRATCH_BYTES);
}

static bool can_stream_matmul(const Node *node, const Tensor *in, int operand)
{
    return operand == 1 && in[1].rank == 2 && in[0].elem == ELEM_F32 && !node->attrs->transpose_a;
}

/* Each block of weight rows yields some columns of the result, or some terms of each sum. */
static void multiply_streamed(Evaluation *ev, const Node *node, const Tensor *weights, Gemm full)
{
    enum { SLAB_ELEMENTS = 1 << 19, SLAB_ROWS = 64, RESIDENT_SLABS = 8 };
    Tensor slab = *weights;
    slab.shape[0] = ceil_divide(SLAB_ELEMENTS, SLAB_ROWS * slab.shape[1]) * SLAB_ROWS;
    tensor_allocate(ev->cx, &slab);
    Constant *constant = node->in[1]->constant;
    const char *in_place =
        node->in[1]->elem == ELEM_F32 ? constant_get_direct_data(constant, false) : NULL;
    for (int64_t first = 0; first < weights->shape[0]; first += slab.shape[0]) {
        int64_t rows = MIN(slab.shape[0], weights->shape[0] - first);
        if (!in_place)
            read_rows(ev, node->in[1], weights, first, rows, slab.data);
        Gemm part = full;
        part.b.data =
            in_place ? in_place + elem_count_bytes(ELEM_F32, first * weights->shape[1]) : slab.data;
        if (node->attrs->transpose_b) {
            part.n = rows;
            part.c = (float *)full.c + first;
            part.start.data = full.start.data ? (const float *)full.start.data + first : NULL;
        } else {
            part.k = rows;
            part.a.data = (const float *)full.a.data + first;
            part.start = first ? (Matrix){full.c, full.c_stride, 1} : full.start;
        }
        gemm(ev->cx, &part);
        if (in_place && first / slab.shape[0] % RESIDENT_SLABS == RESIDENT_SLABS - 1)
            constant_release_pages(constant);
    }
    heap_free(ev->cx, slab.data);
}

static void eval_matmul(Evaluation *ev, const Node *node, const Tensor *in, Tensor *out)
{
    if (tensor_get_count(out) == 0)
        return;
    const Tensor *bias = &in[2];
    Batch batch = {get_matrices(node, in, 0), get_matrices(node, in, 1), *out, bias, out};
    batch.shape.rank = MAX(batch.a.batch.rank, batch.b.batch.rank);
    batch.rows = batch.a.outer;
    int64_t count = tensor_get_count(&batch.shape);
    if (tensor_get_count(&batch.b.batch) == 1 && !node->attrs->transpose_a) {
        batch.rows *= count;
        count = 1;
    }
    if (node->in[2] && (bias->rank != 1 || bias->shape[0] != batch.b.outer)) {
        View view = broadcast_tensor_view(bias, out);
        view_copy(out->data, bias->data, &view, elem_count_bytes(out->elem, 1));
        batch.bias = out;
    }
    if (!in[1].data) {
        multiply_streamed(ev, node, &in[1], get_gemm(&batch, 0));
        return;
    }
    if (count < get_worker_count() ||
        (double)tensor_get_count(out) * (double)batch.a.inner < MIN_PARALLEL_PRODUCTS) {
        for (int64_t i = 0; i < count; i++) {
            Gemm product = get_gemm(&batch, i);
            gemm(ev->cx, &product);
        }
        return;
    }
    batch.scratch = heap_alloc(ev->cx, (size_t)get_worker_count() * GEMM_SCRATCH_BYTES);
    parallel_for(ev->cx, (size_t)count, multiply_batch_entry, &batch);
    heap_free(ev->cx, batch.scratch);
}

const Family matmul_family = {infer_matmul, eval_matmul, .can_stream = can_stream_matmul,
                              .unaligned = 1 << 0 | 1 << 1};
