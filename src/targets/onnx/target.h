/* The `onnx` target: the standard's operators, in the forms that ONNX Runtime runs. */
#ifndef NETFOLD_TARGETS_ONNX_TARGET_H
#define NETFOLD_TARGETS_ONNX_TARGET_H

#include "formats/onnx/write/target.h"
#include "targets/registry.h"

/* Returns ELEM_U8, since on x86 ONNX Runtime fuses signed groups only if no tensor has two
 * users. */
ElemType onnx_select_u8_kernel(const Target *target, const Node *node);

/* Raises the opset to `opset`, unless the user set one or a foreign node cannot be converted. */
void onnx_prefer_opset(Target *target, Model *model, int opset);

#endif
