/* Evaluating an op row by row. */
#include "ops/rows.h"

#include <math.h>

#include "base/parallel.h"
#include "ops/data_movement.h"

enum { ELEMENTS_PER_TASK = 1 << 14 };

Number get_type_limit(ElemType elem, bool is_max)
{
    if (elem_is_float(elem))
        return (Number){.real = is_max ? INFINITY : -INFINITY};
    uint64_t ones = elem == ELEM_BOOL ? 1 : UINT64_MAX >> (64 - elem_info[elem].bits);
    if (elem_info[elem].kind != KIND_SIGNED)
        return (Number){.natural = is_max ? ones : 0};
    return (Number){.natural = is_max ? ones / 2 : ~(ones / 2)};
}

int64_t tensor_count_axes(const Tensor *tensor, AxisSet axes)
{
    int64_t product = 1;
    FOR_AXES (axis, axes)
        product *= tensor->shape[axis];
    return product;
}

static void require_arithmetic(Evaluation *ev, ElemType elem)
{
    if (elem != ELEM_F32 && elem != ELEM_F64 && elem != ELEM_I64 && elem != ELEM_U64)
        fail(ev->cx, NF_UNSUPPORTED, "cannot evaluate arithmetic on %s", elem_get_name(elem));
}

Tensor scratch_allocate(Evaluation *ev, Tensor tensor)
{
    require_arithmetic(ev, tensor.elem);
    tensor.data = arena_alloc(ev->scratch, (size_t)tensor_get_count(&tensor),
                              elem_count_bytes(tensor.elem, 1));
    return tensor;
}

Tensor scratch_convert(Evaluation *ev, const Tensor *tensor, ElemType elem)
{
    Tensor result = *tensor;
    if (!tensor_is_present(tensor))
        return result;
    require_arithmetic(ev, tensor->elem);
    if (tensor->elem == elem)
        return result;
    result.elem = elem;
    result = scratch_allocate(ev, result);
    convert_elements(result.data, elem, tensor->data, tensor->elem, tensor_get_count(tensor));
    return result;
}

View broadcast_tensor_view(const Tensor *tensor, const Tensor *to)
{
    return view_broadcast(tensor->rank, tensor->shape, to->rank, to->shape);
}

/* Returns the type of transpose(broadcast(tensor, to), perm), with the data pointer of `tensor`. */
static Tensor describe_transposed(const Tensor *tensor, const Tensor *to, Perm perm)
{
    Tensor result = {.elem = tensor->elem, .rank = to->rank, .data = tensor->data};
    for (int axis = 0; axis < to->rank; axis++)
        result.shape[axis] = to->shape[perm.at[axis]];
    return result;
}

static Tensor broadcast_and_transpose(Evaluation *ev, const Tensor *tensor, const Tensor *to,
                                      Perm perm)
{
    require_arithmetic(ev, tensor->elem);
    Tensor result = describe_transposed(tensor, to, perm);
    if (perm_is_identity(perm) && tensor_get_count(tensor) == tensor_get_count(to))
        return result;
    result = scratch_allocate(ev, result);
    View view = view_transpose(broadcast_tensor_view(tensor, to), perm);
    view_copy(result.data, tensor->data, &view, elem_count_bytes(tensor->elem, 1));
    return result;
}

Tensor scratch_transpose(Evaluation *ev, const Tensor *tensor, Perm perm)
{
    return broadcast_and_transpose(ev, tensor, tensor, perm);
}

Tensor scratch_allocate_result(Evaluation *ev, const Tensor *out, Perm perm, ElemType elem)
{
    Tensor result = describe_transposed(out, out, perm);
    result.elem = elem;
    return perm_is_identity(perm) && elem == out->elem ? result : scratch_allocate(ev, result);
}

void store_transposed(Evaluation *ev, Tensor *out, Perm perm, const Tensor *result)
{
    if (result->data == out->data)
        return;
    Tensor converted = scratch_convert(ev, result, out->elem);
    View view = transpose_tensor_view(result, perm_invert(perm));
    view_copy(out->data, converted.data, &view, elem_count_bytes(out->elem, 1));
}

typedef struct RowJob {
    const RowMap *map;
    Row row; /* The fields that are the same for all rows. */
    Tensor in[MAX_ROW_OPERANDS], out[MAX_ROW_RESULTS];
    int64_t row_count, rows_per_task, scratch_per_worker;
    Number *scratch;
} RowJob;

static void run_row(const RowJob *job, int64_t index, Number *scratch)
{
    Row row = job->row;
    row.index = index;
    for (int i = 0; i < MAX_ROW_OPERANDS; i++, scratch += row.length) {
        const Tensor *in = &job->in[i];
        if (tensor_is_present(in)) {
            convert_elements(scratch, row.elem, tensor_get_address(in, index * row.length),
                             in->elem, row.length);
            row.in[i] = scratch;
        }
    }
    for (int i = 0; i < MAX_ROW_RESULTS; i++, scratch += row.result_length)
        row.out[i] = scratch;
    row.scratch = scratch;
    job->map->apply(&row);
    for (int i = 0; i < MAX_ROW_RESULTS && tensor_is_present(&job->out[i]); i++)
        convert_elements(tensor_get_address(&job->out[i], index * row.result_length),
                         job->out[i].elem, row.out[i], i ? ELEM_I64 : row.elem, row.result_length);
}

static void run_rows(void *data, size_t task, int worker)
{
    const RowJob *job = data;
    int64_t first = (int64_t)task * job->rows_per_task;
    for (int64_t index = first; index < MIN(first + job->rows_per_task, job->row_count); index++)
        run_row(job, index, job->scratch + worker * job->scratch_per_worker);
}

static void run_job(Evaluation *ev, RowJob *job)
{
    int64_t length = job->row.length, result_length = job->row.result_length;
    job->rows_per_task = MAX(1, ELEMENTS_PER_TASK / MAX(length, result_length));
    size_t tasks = (size_t)ceil_divide(job->row_count, job->rows_per_task);
    job->scratch_per_worker = (MAX_ROW_OPERANDS + 1) * length + MAX_ROW_RESULTS * result_length;
    job->scratch = NEW_ARRAY(ev->scratch, Number,
                             job->scratch_per_worker * (tasks > 1 ? get_worker_count() : 1));
    parallel_for(ev->cx, tasks, run_rows, job);
}

void map_rows(Evaluation *ev, const RowMap *map, const Tensor *in, Tensor *out)
{
    if (tensor_get_count(out) == 0)
        return;
    AxisSet others = axes_from_range(0, in->rank) & ~map->axes;
    Perm perm = perm_move_to_end(in->rank, map->axes);
    RowJob job = {.map = map, .row_count = tensor_count_axes(in, others)};
    job.row = (Row){.elem = map->uses_f64 || elem_is_float(in->elem) ? ELEM_F64 : in->elem,
                    .length = tensor_count_axes(in, map->axes),
                    .result_length = tensor_get_count(out) / job.row_count,
                    .node = map->node,
                    .data = map->data};
    for (int i = 0; i < MAX(map->operand_count, 1); i++)
        if (tensor_is_present(&in[i]))
            job.in[i] = broadcast_and_transpose(ev, &in[i], in, perm);

    Perm result_perm = job.row.result_length == 1 ? perm_make_identity(out->rank) : perm;
    int result_count = MAX(map->result_count, 1);
    for (int i = 0; i < result_count; i++)
        job.out[i] = scratch_allocate_result(ev, &out[i], result_perm, out[i].elem);
    run_job(ev, &job);
    for (int i = 0; i < result_count; i++)
        store_transposed(ev, &out[i], result_perm, &job.out[i]);
}

Perm perm_move_to_end(int rank, AxisSet axes)
{
    Perm perm = {0};
    FOR_AXES (axis, axes_from_range(0, rank) & ~axes)
        perm.at[perm.rank++] = (uint8_t)axis;
    FOR_AXES (axis, axes)
        perm.at[perm.rank++] = (uint8_t)axis;
    return perm;
}
