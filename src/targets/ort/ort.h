/* ONNX for ONNX Runtime: the standard's operators, and the fused ones of its own domain. */
#ifndef NETFOLD_TARGETS_ORT_ORT_H
#define NETFOLD_TARGETS_ORT_ORT_H

#include "formats/onnx/builders.h"
#include "rewrite/rule.h"

static inline ProtoWriter ort_begin_operator(Builder *b, const char *name)
{
    return onnx_begin_custom(b->model, STR(CONTRIB_DOMAIN), str_from(name));
}

/* These rules run before legalization, which then simplifies the data movement that they build. */
Value *ort_fuse_attention(Builder *b, Node *product);
Value *ort_fuse_rotary(Builder *b, Node *last);

/* Returns whether ONNX Runtime has its own operator for the core `node`, which the opset may
 * lack. */
bool ort_can_lower(const Node *node);

extern const Pass ort_layers_pass;

/* Returns `x` expanded to `shape`, which has its rank and into which it broadcasts. Returns `x`
 * itself unless they differ, and only where `x` has a dynamic size and `shape` a global one. */
Value *ort_expand_dynamic_axes(Builder *b, Value *x, const Shape *shape);

#endif
