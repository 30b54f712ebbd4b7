/* Builders of foreign nodes, for operators that have no core op. */
#ifndef NETFOLD_FORMATS_ONNX_BUILDERS_H
#define NETFOLD_FORMATS_ONNX_BUILDERS_H

#include "formats/onnx/fields.h"
#include "formats/onnx/operators.h"
#include "ops/build.h"

/* Each starts the payload of a node, to which the caller adds the attributes. */
ProtoWriter onnx_begin_operator(Builder *b, OperatorId id);
ProtoWriter onnx_begin_custom(Model *model, Str domain, Str name);

/* Returns the operator for a plug-in's op, with `options` in the string attribute of that name. */
Foreign onnx_make_custom_operator(Model *model, Str domain, Str name, Str options);

/* Builds a node with `result_count` untyped results. Trailing NULL operands are omitted. */
Node *onnx_build_results(Builder *b, ProtoWriter *payload, Value *const *operands, int count,
                         int result_count);

/* Builds a node with one result of type `elem` and `shape`, and returns that result. */
Value *onnx_build_operator(Builder *b, ProtoWriter *payload, ElemType elem, const Shape *shape,
                           Value *const *operands, int count);

#endif
