#include "formats/onnx/operators.h"

#include <stdlib.h>

#define AT(opset) ((uint64_t)1 << (opset))

const Operator onnx_operators[ONNX_COUNT] = {
    {.results = "--"},
#define OPERATOR(name, since, breaks, grows, results) \
    {{#name, sizeof #name - 1}, since, breaks, grows, results},
#include "formats/onnx/operators.def"
#undef OPERATOR
};

static int compare_name(const void *name, const void *row)
{
    return str_compare(*(const Str *)name, ((const Operator *)row)->name);
}

OperatorId onnx_find_operator(Str name, int opset)
{
    const Operator *row =
        bsearch(&name, onnx_operators + 1, ONNX_COUNT - 1, sizeof(Operator), compare_name);
    return row && row->since <= opset ? (OperatorId)(row - onnx_operators) : ONNX_NONE;
}

OperatorId onnx_get_foreign_operator(const Node *node)
{
    Str name = node->foreign->name;
    str_take_until(&name, '.');
    return onnx_find_operator(name, node->graph->model->opset);
}

bool onnx_operator_is_random(OperatorId id)
{
    return id == ONNX_Bernoulli || id == ONNX_Dropout || id == ONNX_Multinomial ||
           id == ONNX_RandomNormal || id == ONNX_RandomNormalLike || id == ONNX_RandomUniform ||
           id == ONNX_RandomUniformLike;
}

bool onnx_operator_is_compatible(OperatorId id, int from, int to)
{
    const Operator *row = &onnx_operators[id];
    if (from == to)
        return true;
    if (MAX(from, to) > NEWEST_OPSET || MIN(from, to) < MAX(row->since, OLDEST_OPSET))
        return false;
    uint64_t crossed = AT(MAX(from, to) + 1) - AT(MIN(from, to) + 1);
    return !(crossed &
             (to < from ? row->breaking_opsets | row->extending_opsets : row->breaking_opsets));
}

bool onnx_operator_loses_kernel(OperatorId id, int from, int to)
{
    /* The version of each operator from which ONNX Runtime 1.32 has no kernel. A function counts as
     * one, except that Bernoulli's calls RandomUniformLike, ReduceLogSumExp's overflows, and
     * Swish's is defined for opset 24 only. */
    static const uint8_t missing_since[ONNX_COUNT] = {
        [ONNX_Bernoulli] = 22,          [ONNX_DequantizeLinear] = 28,
        [ONNX_GlobalLpPool] = 22,       [ONNX_MaxRoiPool] = 22,
        [ONNX_Multinomial] = 22,        [ONNX_Optional] = 28,
        [ONNX_OptionalGetElement] = 28, [ONNX_OptionalHasElement] = 28,
        [ONNX_QuantizeLinear] = 28,     [ONNX_RandomNormal] = 22,
        [ONNX_RandomNormalLike] = 22,   [ONNX_RandomUniform] = 22,
        [ONNX_RandomUniformLike] = 22,  [ONNX_ReduceLogSumExp] = 28,
        [ONNX_RoiAlign] = 22,           [ONNX_Swish] = 25,
    };
    return from < missing_since[id] && missing_since[id] <= to && to <= NEWEST_RUNTIME_OPSET;
}

bool onnx_operator_loses_integers(OperatorId id, int from, int to)
{
    static const uint8_t removed_in[ONNX_COUNT] = {
        [ONNX_Erf] = 13,
        [ONNX_ReduceLogSum] = 28,
        [ONNX_ReduceLogSumExp] = 28,
    };
    return from < removed_in[id] && removed_in[id] <= to;
}
