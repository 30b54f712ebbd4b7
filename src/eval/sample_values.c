#include "eval/sample_values.h"

enum { MAX_TRACED_VALUES = 256 };

/* Roles */

static void record_indexed_axis(InputRole *role, const Value *indexed, int axis)
{
    Dim size = get_dim(indexed, axis);
    if (dim_is_const(size))
        role->limit = MIN(role->limit, size.offset);
    else
        *role = (InputRole){indexed, axis, role->limit, role->is_quantized, role->expected};
}

/* Updates `role` for `use`. Returns whether the node's results contain the operand's values. */
static bool record_use(InputRole *role, const Use *use)
{
    const Node *node = use->node;
    int64_t number;
    switch (node->op->id) {
    case OP_GATHER:
    case OP_GATHER_ELEMENTS:
    case OP_SCATTER_ELEMENTS:
        if (use->index == 1)
            record_indexed_axis(role, node->in[0], node->attrs->axis);
        return use->index != 1;
    case OP_GATHER_ND:
    case OP_SCATTER_ND:
        if (use->index == 1) {
            Dim count = get_dim(node->in[1], get_rank(node->in[1]) - 1);
            for (int i = 0; dim_is_const(count) && i < count.offset; i++)
                record_indexed_axis(role, node->in[0], node->attrs->batch_dims + i);
        }
        return use->index != 1;
    case OP_ONE_HOT:
        if (use->index == 0 && value_get_ints(node->in[1], &number, 1) == 1)
            role->limit = MIN(role->limit, number);
        return false;
    case OP_EQUAL:
    case OP_NOT_EQUAL:
        if (value_get_ints(node->in[1 - use->index], &number, 1) == 1)
            role->expected = node->in[1 - use->index];
        return false;
    case OP_DEQUANTIZE:
        role->is_quantized |= use->index == 0;
        return false;
    default:
        return is_op(node, OP_CAST) || is_op(node, OP_PAD) || is_op(node, OP_SELECT) ||
               (has_trait(node, MOVES_DATA) && (use->index == 0 || op_is_variadic(node->op)));
    }
}

InputRole find_input_role(const Value *input)
{
    InputRole role = {.limit = INT64_MAX};
    const Value *found[MAX_TRACED_VALUES] = {input};
    for (size_t next = 0, count = 1; next < count; next++)
        FOR_USES (use, found[next]) {
            if (!record_use(&role, use))
                continue;
            for (int i = 0; i < use->node->out_count && count < MAX_TRACED_VALUES; i++)
                found[count++] = use->node->out[i];
        }
    return role;
}

/* Values */

SampleRange get_requested_range(const SampleRequest *request, const Tensor *input,
                                const InputRole *role, SampleRange usual)
{
    static const double max_half = 65504;
    SampleRange range = {request->low, request->high, usual.is_integer,
                         .favors_low = request->favors_low};
    double min = -INFINITY, max = INFINITY;
    if (input->elem == ELEM_F16) {
        min = -max_half;
        max = max_half;
    } else if (range.is_integer) {
        bool is_index = role->indexed || role->limit < INT64_MAX;
        double min_index = request->allows_negative_indices ? -usual.high - 1 : usual.low;
        min = is_index ? min_index : (double)elem_get_min(input->elem);
        max = is_index ? usual.high : (double)elem_get_max(input->elem);
        range.low = ceil(range.low);
        range.high = MAX(floor(range.high), range.low);
    }
    range.low = MIN(MAX(range.low, min), max);
    range.high = MIN(MAX(range.high, min), max);
    return range;
}

void perturb_default(Tensor *input, Constant *default_value, Arena *arena, Random random)
{
    constant_read(default_value, input->data);
    Tensor wide = tensor_copy(arena, input, ELEM_F64);
    for (double *x = wide.data, *end = x + tensor_get_count(&wide); x < end; x++)
        *x = *x != 0 ? *x * (0.5 + random_draw_uniform(&random)) : random_draw_uniform(&random);
    convert_elements(input->data, input->elem, wide.data, ELEM_F64, tensor_get_count(input));
}

void fill_from_range(Tensor *input, SampleRange range, Random random)
{
    enum { BLOCK = 512 };
    double numbers[BLOCK], span = range.high - range.low + range.is_integer;
    for (int64_t first = 0, count = tensor_get_count(input); first < count; first += BLOCK) {
        int64_t length = MIN(BLOCK, count - first);
        for (int64_t i = 0; i < length; i++) {
            double unit = random_draw_uniform(&random);
            unit = range.favors_low ? MAX(2 * unit - 1, 0) : unit;
            double number = range.low + span * (range.favors_high ? sqrt(unit) : unit);
            numbers[i] = range.is_integer ? MIN(floor(number), range.high) : number;
        }
        convert_elements((char *)input->data + elem_count_bytes(input->elem, first), input->elem,
                         numbers, ELEM_F64, length);
    }
}
