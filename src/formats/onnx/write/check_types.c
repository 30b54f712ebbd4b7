/* Checks element types against the opset and against ONNX Runtime's kernels. */
#include "formats/onnx/data_types.h"
#include "formats/onnx/write/convert_opset.h"
#include "formats/onnx/write/encoder.h"

const char onnx_unsupported_type_reason[] = "ONNX has no such operator for this type";

static ElemType get_kernel_type(const Node *node)
{
    const Value *data = node->in[is_op(node, OP_SELECT) ? 1 : 0];
    return data ? data->elem : ELEM_UNKNOWN;
}

ElemSet onnx_get_kernel_types(const Target *target, OpId op)
{
    const OnnxTarget *onnx = target->state;
    const OpMapping *mapping = &onnx_op_mappings[op];
    return mapping->types | onnx->source_kernels[op] |
           (target->opset >= mapping->later_opset ? mapping->later_types : 0);
}

/* Returns whether the source's opset has the node's operator for its type, but not the target's. */
static bool loses_type(const Target *target, const Node *node)
{
    const OnnxTarget *onnx = target->state;
    return onnx->source_opset && elem_is_integer(get_kernel_type(node)) &&
           onnx_operator_loses_integers(onnx_op_mappings[node->op->id].id, onnx->source_opset,
                                        target->opset);
}

static const char *check_operand_type(const Target *target, const Node *node)
{
    const OpMapping *mapping = &onnx_op_mappings[node->op->id];
    ElemType elem = get_kernel_type(node);
    if (is_one_of(elem, onnx_get_kernel_types(target, node->op->id)))
        return NULL;
    if (loses_type(target, node))
        return onnx_removed_type_reason;
    return pick_reason(
        check_opset(target, is_one_of(elem, mapping->later_types), mapping->later_opset),
        onnx_unsupported_type_reason);
}

/* Returns the first opset in which an op that takes every type takes `elem`. An opaque value may be
 * a sequence, or an optional where the opset has those. */
static int get_passthrough_opset(const Target *target, const Node *node, ElemType elem)
{
    bool is_control_flow = node->body_count > 0;
    if (elem == ELEM_OPAQUE && target->opset >= OPTIONAL_OPSET)
        return 16;
    if (elem == ELEM_OPAQUE)
        return is_control_flow ? 13 : 14;
    if (elem == ELEM_BF16 && is_control_flow)
        return 16;
    return onnx_get_data_type_opset(onnx_encode_elem(elem));
}

/* For the ops that take every type of their opset: identity, if, loop, reshape, shape and size. */
static const char *check_passthrough_types(const Target *target, const Node *node)
{
    const OnnxTarget *onnx = target->state;
    if (onnx->source_opset && target->opset >= onnx->source_opset)
        return NULL;
    int opset = node->body_count ? 1 : get_passthrough_opset(target, node, get_kernel_type(node));
    for (int i = 0; i < node->out_count; i++)
        opset = MAX(opset, get_passthrough_opset(target, node, node->out[i]->elem));
    return check_opset(target, true, opset);
}

const char *onnx_check_types(const Target *target, const Node *node)
{
    if (onnx_op_mappings[node->op->id].types == ~(ElemSet)0)
        return check_passthrough_types(target, node);
    return check_operand_type(target, node);
}

void onnx_record_source_kernel(const Target *target, const Node *node)
{
    /* Targets of other formats do not pass ONNX nodes through. */
    if (!target->keeps_foreign || !target->state)
        return;
    OnnxTarget *onnx = target->state;
    ElemType elem = get_kernel_type(node);
    /* Newer opsets add types, but most operators have always supported these. */
    bool is_old = (elem == ELEM_F64 || elem == ELEM_F32) && !is_op(node, OP_MOD) &&
                  !is_one_of(elem, onnx_op_mappings[node->op->id].later_types);
    if (loses_type(target, node))
        return;
    if (onnx->source_opset && (target->opset >= onnx->source_opset || is_old))
        onnx->source_kernels[node->op->id] |= ELEM_BIT(elem);
}
