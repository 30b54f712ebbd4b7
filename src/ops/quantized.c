#include "ops/quantized.h"

#include <math.h>

#include "ops/layer.h"
#include "ops/ops.h"

bool quant_is_constant(QuantParams params)
{
    const Constant *scales = params.scales->constant;
    return scales && constant_get_count(scales) > 0 && !params.block_size &&
           elem_is_computable(params.scales->elem) && elem_is_integer(params.type) &&
           (!params.zero_points || params.zero_points->constant);
}

bool quant_is_per_tensor(QuantParams params)
{
    return quant_is_constant(params) && constant_get_count(params.scales->constant) == 1;
}

float quant_get_scale(QuantParams params, int64_t index)
{
    Constant *scales = params.scales->constant;
    return (float)constant_get_float(scales, MIN(index, constant_get_count(scales) - 1));
}

int64_t quant_get_zero_point(QuantParams params, int64_t index)
{
    Constant *zero_points = params.zero_points ? params.zero_points->constant : NULL;
    if (!zero_points)
        return 0;
    index = MIN(index, constant_get_count(zero_points) - 1);
    ElemType elem = constant_get_elem(zero_points);
    if (!elem_is_packed(elem))
        return constant_get_int(zero_points, index);
    int8_t number;
    unpack_elements(&number, constant_load(zero_points), elem, index, 1);
    return number;
}

int64_t quantize_number(QuantParams params, double number)
{
    int64_t low = elem_get_min(params.type), high = elem_get_max(params.type);
    double level =
        rintf((float)number / quant_get_scale(params, 0)) + (double)quant_get_zero_point(params, 0);
    return level >= (double)high ? high : level > (double)low ? (int64_t)level : low;
}

bool has_constant_parameters(const Node *node)
{
    return quant_is_constant(get_quant_params(node));
}

bool has_one_scale(const Node *node)
{
    return quant_is_per_tensor(get_quant_params(node));
}

ElemType get_storage_elem(const Node *node)
{
    return get_quant_params(node).type;
}

float get_quant_scale(const Node *node, int64_t index)
{
    return quant_get_scale(get_quant_params(node), index);
}

int64_t get_zero_point(const Node *node, int64_t index)
{
    return quant_get_zero_point(get_quant_params(node), index);
}

bool has_zero_point(const Node *node, int64_t zero_point)
{
    QuantParams params = get_quant_params(node);
    Constant *zero_points = params.zero_points ? params.zero_points->constant : NULL;
    return (!zero_points || constant_is_uniform(zero_points)) &&
           quant_get_zero_point(params, 0) == zero_point;
}

bool has_same_quantization(const Node *a, const Node *b)
{
    QuantParams p = get_quant_params(a), q = get_quant_params(b);
    return quant_is_per_tensor(p) && quant_is_per_tensor(q) && p.type == q.type &&
           p.scales->elem == q.scales->elem && quant_get_scale(p, 0) == quant_get_scale(q, 0) &&
           quant_get_zero_point(p, 0) == quant_get_zero_point(q, 0);
}

Node *find_dequantize(const Value *value)
{
    Node *node = value ? value->producer : NULL;
    return node && is_op(node, OP_DEQUANTIZE) && has_constant_parameters(node) ? node : NULL;
}

static Node *get_single_data_user(const Value *value)
{
    return value->use_count == 1 && value->uses->index == 0 ? value->uses->node : NULL;
}

Node *find_quantize(const Value *value)
{
    Node *node = get_single_data_user(value);
    return node && is_op(node, OP_QUANTIZE) && has_one_scale(node) ? node : NULL;
}

bool match_quantized_group(const Node *kernel, QuantizedGroup *group)
{
    Node *user = get_single_data_user(kernel->out[0]);
    group->dequantize = find_dequantize(kernel->in[0]);
    group->clamp = is_constant_clamp(user) ? user : NULL;
    group->quantize = find_quantize((group->clamp ? user : kernel)->out[0]);
    return group->dequantize && group->quantize;
}

bool is_kernel_result(const Value *value)
{
    const Node *kernel = value->producer;
    if (is_constant_clamp(kernel) && kernel->quant_mode == QUANT_NONE)
        kernel = kernel->in[0]->producer;
    return kernel && kernel->quant_mode == QUANT_INTEGER && elem_is_float(value->elem);
}

KernelRole get_kernel_role(const Node *node, int index)
{
    if (!node->in[index] || !elem_is_float(node->in[index]->elem))
        return ROLE_PARAMETER;
    if (is_conv_or_matmul(node))
        return index == 0 ? ROLE_DATA : index == 1 ? ROLE_WEIGHTS : ROLE_BIAS;
    return index == 0 || op_is_variadic(node->op) || get_operand_role(node->op, index) == 'D'
               ? ROLE_DATA
               : ROLE_PARAMETER;
}

bool is_copy_only(const Node *node)
{
    return has_trait(node, MOVES_DATA) || is_op(node, OP_PAD) ||
           (is_op(node, OP_RESIZE) && node->attrs->sampling == SAMPLING_NEAREST);
}
