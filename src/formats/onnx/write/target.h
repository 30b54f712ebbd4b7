/* What the writer offers to the ONNX targets: the check of a node, its operator, and the passes. */
#ifndef NETFOLD_FORMATS_ONNX_WRITE_TARGET_H
#define NETFOLD_FORMATS_ONNX_WRITE_TARGET_H

#include "formats/onnx/op_mapping.h"
#include "rewrite/rule.h"

/* The Target.state of an ONNX target. */
typedef struct OnnxTarget {
    int source_opset; /* 0 if the source has another format. */
    bool has_requested_opset;
    ElemSet source_kernels[OP_COUNT];
    const char *opset_reasons[NEWEST_OPSET + 1];
} OnnxTarget;

/* Returns why `node` cannot be written as one operator of the target's opset, or NULL if it can. */
const char *onnx_check_node(const Target *target, const Node *node);

/* Records that the source uses the op of `node` on its type. The result may then do so too, even if
 * ONNX Runtime's CPU provider has no such kernel. */
void onnx_record_source_kernel(const Target *target, const Node *node);

/* Returns the operator that the core `node` is written as in `opset`. */
OperatorId onnx_select_operator(int opset, const Node *node);

/* Returns the axis from which the `axes` of `node` extend to the last, or -1 if they have a gap.
 * Axes of size 1 are ignored. */
int onnx_get_first_trailing_axis(const Node *node);

/* Returns the axes that `resize` provably leaves unchanged. */
AxisSet onnx_get_unresized_axes(const Node *resize);

/* Returns whether the target shape may contain a 0 that Reshape would replace by the operand's
 * dim. */
bool onnx_needs_allowzero(const Node *reshape);

extern const Pass onnx_tuning_pass, onnx_workarounds_pass, onnx_lowering_pass,
    onnx_unranked_ports_pass;

#endif
