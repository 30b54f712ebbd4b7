#include "passes/quantize/weights.h"

#include "base/parallel.h"
#include "kernels/statistics.h"
#include "ops/data_movement.h"
#include "ops/window.h"
#include "rewrite/match.h"

enum { SCAN_CHUNK_ELEMENTS = 1 << 20 };

Constant *get_f32_constant(const Value *value)
{
    if (!value || value->elem != ELEM_F32)
        return NULL;
    const Node *cast = match_producer(value, OP_CAST);
    if (!cast)
        return value->constant;
    const Value *stored = cast->in[0];
    bool is_half = stored->elem == ELEM_F16 || stored->elem == ELEM_BF16;
    return is_half && stored->constant
               ? constant_cast(cast->graph->model->arena, stored->constant, ELEM_F32)
               : NULL;
}

static bool find_weight_axes(const Node *node, int index, Weights *weights)
{

    switch (node->op->id) {
    case OP_CONV:
    case OP_CONV_TRANSPOSE:
        weights->row_axis = get_filter_output_axis(node);
        weights->input_axis = get_filter_input_axis(node);
        return index == 1;
    case OP_MATMUL:
        weights->row_axis = get_free_axis(node, index);
        weights->input_axis = get_contracted_axis(node, index);
        return index <= 1;
    case OP_LSTM:
    case OP_GRU:
    case OP_RNN:
        weights->row_axis = 1;
        weights->input_axis = 2;
        return index == 1 || index == 2;
    case OP_TRANSPOSE: {
        /* Tied weights are stored once, and transposed for one of their users. */
        const Use *use = node->out[0]->uses;
        if (!use || !is_conv_or_matmul(use->node) ||
            !find_weight_axes(use->node, use->index, weights))
            return false;
        weights->row_axis = node->attrs->perm.at[weights->row_axis];
        weights->input_axis = node->attrs->perm.at[weights->input_axis];
        return true;
    }
    case OP_GATHER:
        return index == 0 && node->attrs->axis == 0;
    default:
        return is_op(node, OP_EINSUM);
    }
}

bool find_weights(const Node *node, int index, Weights *weights)
{
    const Value *operand = node->in[index];
    if (!operand || get_rank(operand) < 2 || node->quant_mode != QUANT_NONE)
        return false;
    *weights = (Weights){.shape = operand->shape, .input_axis = 1};
    if (!find_weight_axes(node, index, weights))
        return false;
    weights->floats = get_f32_constant(operand);
    return weights->floats && constant_get_count(weights->floats) > 0;
}

bool find_per_channel_weights(const Node *node, Weights *weights)
{
    return is_conv_or_matmul(node) && find_weights(node, 1, weights) &&
           (!is_op(node, OP_MATMUL) || weights->shape->rank == 2);
}

static View get_dense_view(const Shape *shape)
{
    Tensor tensor = tensor_describe(ELEM_F32, shape);
    return view_make_dense(tensor.rank, tensor.shape);
}

static View get_row_major_view(const Weights *weights)
{
    View dense = get_dense_view(weights->shape), view = {.rank = 2};
    for (int axis = 0; axis < dense.rank; axis++) {
        int index = axis == weights->row_axis ? 0 : axis == weights->input_axis ? 1 : view.rank++;
        view.shape[index] = dense.shape[axis];
        view.strides[index] = dense.strides[axis];
    }
    return view;
}

void scan_rows(Context *cx, const Weights *weights, RowVisitor *visit, void *data)
{
    View view = get_row_major_view(weights);
    int64_t rows = view.shape[0], length = view_get_count(&view) / rows;
    int64_t step = MIN(rows, MAX(1, SCAN_CHUNK_ELEMENTS / length));
    float *values = heap_alloc(cx, elem_count_bytes(ELEM_F32, step * length));
    for (int64_t first = 0; first < rows; first += step) {
        Arena arena = {.cx = cx};
        view.shape[0] = MIN(step, rows - first);
        view.offset = first * view.strides[0];
        constant_read(constant_apply_view(&arena, weights->floats, &view), values);
        arena_release(&arena);
        for (int64_t row = 0; row < view.shape[0]; row++)
            visit(data, first + row, values + row * length, length);
    }
    constant_release_pages(weights->floats);
    heap_free(cx, values);
}

typedef struct AbsMaxScan {
    int64_t rows, stride; /* stride counts the consecutive elements of one row. */
    float *worker_maxima; /* `rows` maxima per worker. */
} AbsMaxScan;

void update_slice_abs_max(float *maxima, int64_t slice_count, int64_t stride, const float *values,
                          int64_t first, int64_t count)
{
    for (int64_t done = 0, length; done < count; done += length) {
        int64_t slice = (first + done) / stride % slice_count;
        if (stride == 1) {
            length = MIN(count - done, slice_count - slice);
            update_abs_max(maxima + slice, values + done, length);
        } else {
            length = MIN(count - done, stride - (first + done) % stride);
            update_abs_max(maxima + slice, &(float){find_abs_max(values + done, length)}, 1);
        }
    }
}

static void scan_chunk_abs_max(void *data, int worker, int64_t first, const void *chunk,
                               int64_t count)
{
    const AbsMaxScan *scan = data;
    update_slice_abs_max(scan->worker_maxima + worker * scan->rows, scan->rows, scan->stride, chunk,
                         first, count);
}

float *compute_row_abs_max(Builder *b, const Weights *weights)
{
    Arena arena = {.cx = b->cx};
    int64_t rows = get_row_count(weights);
    AbsMaxScan scan = {rows, get_dense_view(weights->shape).strides[weights->row_axis],
                       NEW_ARRAY(&arena, float, rows *get_worker_count())};
    constant_scan(weights->floats, scan_chunk_abs_max, &scan);
    float *maxima = NEW_ARRAY(get_scratch(b), float, rows);
    for (int worker = 0; worker < get_worker_count(); worker++)
        update_abs_max(maxima, scan.worker_maxima + worker * rows, rows);
    arena_release(&arena);
    return maxima;
}

float get_symmetric_scale(float abs_max)
{
    /* The product of two scales must be a normal number. */
    return MAX(abs_max / 127, 0x1p-40F);
}

Value *build_int8_weights(Builder *b, const Weights *weights, const Value *scales)
{
    Arena *arena = b->model->arena;
    View broadcast = get_dense_view(weights->shape);
    for (int axis = 0; axis < broadcast.rank; axis++)
        broadcast.strides[axis] = axis == weights->row_axis;
    Constant *steps =
        constant_apply_arithmetic(arena, ARITHMETIC_ROUNDED_DIV, weights->floats,
                                  constant_apply_view(arena, scales->constant, &broadcast));
    return value_from_constant(b->model, constant_cast(arena, steps, ELEM_I8), weights->shape);
}

Value *build_f32_vector(Builder *b, const float *numbers, int64_t count)
{
    Shape shape = shape_from_ints(b->cx, &count, 1);
    return build_constant(b, ELEM_F32, &shape, numbers, ELEM_F32);
}
