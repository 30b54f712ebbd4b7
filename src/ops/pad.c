/* Ops that shift, mirror or zero parts of a tensor: pad, trilu and reverse_sequence. */
#include <inttypes.h>

#include "ops/data_movement.h"
#include "ops/families.h"
#include "ops/rows.h"

static void infer_pad(Inference *inference, const Node *node)
{
    const Value *x = node->in[0], *pads = node->in[1], *fill = node->in[2];
    Shape shape = *x->shape;
    require_entries(inference, pads, 2 * (int64_t)shape.rank, "the pads");
    expect_elem(inference, fill, x->elem, "the fill value");
    expect_shape(inference, fill, &(Shape){0}, "the fill value");
    for (int i = 0; i < 2 * shape.rank; i++) {
        Dim pad = get_entry(pads, i), *size = &shape.dims[i % shape.rank];
        REQUIRE(inference->cx,
                !dim_is_const(pad) ||
                    (pad.offset < MAX_ELEMENT_COUNT && pad.offset > -MAX_ELEMENT_COUNT),
                "pad %" PRId64 " of axis %d is outside (-2^56, 2^56)", pad.offset, i % shape.rank);
        *size = dim_add(*size, pad);
    }
    require_valid_dims(inference->cx, &shape);
    inference->out[0] = (ResultType){.elem = x->elem, .shape = shape};
    track_elements(inference, node, FIRST_OPERAND | 1 << 2);
}

static int64_t wrap_position(int64_t position, int64_t period)
{
    return (position % period + period) % period;
}

int64_t get_border_index(Border border, int64_t position, int64_t size)
{
    if (position >= 0 && position < size)
        return position;
    switch (border) {
    case BORDER_EDGE:
        return position < 0 ? 0 : size - 1;
    case BORDER_WRAP:
        return wrap_position(position, size);
    case BORDER_REFLECT:
        position = wrap_position(position, MAX(2 * size - 2, 1));
        return position < size ? position : 2 * size - 2 - position;
    case BORDER_SYMMETRIC:
        position = wrap_position(position, 2 * size);
        return position < size ? position : 2 * size - 1 - position;
    default:
        return -1;
    }
}

/* Returns, for each result index on `axis`, the operand index or -1 for the fill value. Negative
 * pads crop first. */
static const int64_t *map_padded_indices(Evaluation *ev, Border border, const Tensor *in,
                                         const Tensor *out, int axis)
{
    int64_t pad_begin = tensor_get_int(&in[1], axis),
            pad_end = tensor_get_int(&in[1], in->rank + axis);
    int64_t cropped_size = in->shape[axis] + MIN(pad_begin, 0) + MIN(pad_end, 0);
    REQUIRE(ev->cx, cropped_size > 0 || border == BORDER_CONSTANT,
            "axis %d is empty after cropping, so `border` must be constant", axis);
    int64_t *sources = NEW_ARRAY(ev->scratch, int64_t, out->shape[axis]);
    for (int64_t i = 0; i < out->shape[axis]; i++) {
        int64_t source = get_border_index(border, i - MAX(pad_begin, 0), cropped_size);
        sources[i] = source < 0 ? -1 : source - MIN(pad_begin, 0);
    }
    return sources;
}

/* Writes one row of `width` elements. `columns` maps each to an index of `row`, or to -1 for
 * `fill`. Each contiguous run is copied or filled at once. */
static void pad_row(char *to, const char *row, const int64_t *columns, int64_t width,
                    const void *fill, size_t size)
{
    for (int64_t start = 0, end; start < width; start = end) {
        bool fills = columns[start] < 0;
        end = start + 1;
        while (end < width && (fills ? columns[end] < 0 : columns[end] == columns[end - 1] + 1))
            end++;
        if (fills)
            view_copy(to + (size_t)start * size, fill, &(View){1, {end - start}}, size);
        else
            memcpy(to + (size_t)start * size, row + (size_t)columns[start] * size,
                   (size_t)(end - start) * size);
    }
}

static void eval_pad(Evaluation *ev, const Node *node, const Tensor *in, Tensor *out)
{
    static const char zero[16];
    int64_t count = tensor_get_count(out), index[MAX_RANK] = {0};
    if (count == 0)
        return;
    size_t size = get_element_bytes(ev->cx, out);
    const void *fill = tensor_is_present(&in[2]) ? in[2].data : zero;
    const int64_t *sources[MAX_RANK] = {(const int64_t[]){0}};
    for (int axis = 0; axis < out->rank; axis++)
        sources[axis] = map_padded_indices(ev, node->attrs->border, in, out, axis);

    int last = MAX(out->rank - 1, 0);
    int64_t width = out->rank ? out->shape[last] : 1, pitch = out->rank ? in->shape[last] : 1;
    for (int64_t i = 0; i < count; i += width, advance_index(index, out->shape, last)) {
        int64_t row = 0;
        for (int axis = 0; axis < last && row >= 0; axis++) {
            int64_t source = sources[axis][index[axis]];
            row = source < 0 ? -1 : row * in->shape[axis] + source;
        }
        if (row < 0)
            view_copy(tensor_get_address(out, i), fill, &(View){1, {width}}, size);
        else
            pad_row(tensor_get_address(out, i), tensor_get_address(in, row * pitch), sources[last],
                    width, fill, size);
    }
}

const Family pad_family = {.infer = infer_pad, .eval = eval_pad, .exact_types = true};

static void infer_trilu(Inference *inference, const Node *node)
{
    const Value *x = node->in[0];
    expect_min_rank(inference, x, 2, "the input");
    if (node->in[1])
        require_entries(inference, node->in[1], 1, "the diagonal");
    copy_operand_type(inference, node);
}

static void eval_trilu(Evaluation *ev, const Node *node, const Tensor *in, Tensor *out)
{
    if (tensor_get_count(out) == 0)
        return;
    size_t size = get_element_bytes(ev->cx, out);
    int64_t rows = in->shape[in->rank - 2], columns = in->shape[in->rank - 1];
    int64_t diagonal = in[1].elem == ELEM_UNKNOWN ? 0 : tensor_get_int(&in[1], 0);
    diagonal = MAX(MIN(diagonal, columns), -rows);
    bool upper = node->attrs->upper;
    memcpy(out->data, in->data, (size_t)tensor_get_count(out) * size);
    for (int64_t row = 0; row < tensor_count_range(in, 0, in->rank - 1); row++) {
        int64_t edge = MAX(MIN(row % rows + diagonal + !upper, columns), 0);
        int64_t first = row * columns + (upper ? 0 : edge), count = upper ? edge : columns - edge;
        memset((char *)out->data + (size_t)first * size, 0, (size_t)count * size);
    }
}

const Family trilu_family = {.infer = infer_trilu, .eval = eval_trilu, .exact_types = true};

static void infer_reverse_sequence(Inference *inference, const Node *node)
{
    const Value *x = node->in[0], *lengths = node->in[1];
    int batch_axis = node->attrs->batch_dims;
    expect_axis(inference, x, node->attrs->axis);
    expect_axis(inference, x, batch_axis);
    REQUIRE(inference->cx, batch_axis != node->attrs->axis,
            "the batch axis and the time axis must differ, but both are %d", batch_axis);
    count_entries(inference, lengths, "the lengths");
    unify_dims(inference, get_dim(x, batch_axis), shape_get_count(lengths->shape),
               "the batch dimension and the number of lengths");
    copy_operand_type(inference, node);
}

static void eval_reverse_sequence(Evaluation *ev, const Node *node, const Tensor *in, Tensor *out)
{
    int axis = node->attrs->axis;
    size_t size = get_element_bytes(ev->cx, out);
    int64_t count = tensor_get_count(out), stride = tensor_count_range(in, axis + 1, in->rank);
    int64_t index[MAX_RANK] = {0};
    for (int64_t i = 0; i < count; i++, advance_index(index, out->shape, out->rank)) {
        int64_t length = tensor_get_int(&in[1], index[node->attrs->batch_dims]);
        REQUIRE(ev->cx, length >= 0 && length <= in->shape[axis],
                "sequence length %" PRId64 " is outside [0, %" PRId64 "] on axis %d", length,
                in->shape[axis], axis);
        int64_t from = index[axis] < length ? i + (length - 1 - 2 * index[axis]) * stride : i;
        memcpy((char *)out->data + (size_t)i * size, (const char *)in->data + (size_t)from * size,
               size);
    }
}

const Family reverse_sequence_family = {
    .infer = infer_reverse_sequence, .eval = eval_reverse_sequence, .exact_types = true};
