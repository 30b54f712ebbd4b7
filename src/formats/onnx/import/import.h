/* Converts ONNX operators to core ops. No later stage depends on the opset.
 *
 * A converter always builds the equivalent core ops. A node that can pass through stays foreign if
 * the target rejects those ops or would get more operators. They then only supply its result
 * types. */
#ifndef NETFOLD_FORMATS_ONNX_IMPORT_IMPORT_H
#define NETFOLD_FORMATS_ONNX_IMPORT_IMPORT_H

#include "formats/import.h"
#include "formats/onnx/fields.h"
#include "formats/onnx/op_mapping.h"
#include "ops/build_sizes.h"

extern const RuleSet onnx_canonicalize_rules;

/* The flags of a row, in addition to those of formats/import.h. */
enum {
    /* Converts even to several ops, because they lower to one operator again or enable larger
     * savings. */
    PREFERRED = FIRST_FORMAT_FLAG,
    /* Converts only a node that cannot pass through. A converter may set it for one node. */
    ONLY_IF_REQUIRED = FIRST_FORMAT_FLAG << 1,
};

#define IMPORT(name, rule, operand_count, convert, ...) Converter convert;
#define CONTRIB IMPORT
#include "formats/onnx/import/operators.def"
#undef IMPORT
#undef CONTRIB

/* Infers the result types of a node that stays foreign. It is the last rule, and returns NULL. */
Value *onnx_infer_foreign_types(Builder *b, Node *node);

/* Helpers for converters */

/* Returns the attributes that the op's mapping lists. Indices are i64, and may be negative. */
Attrs onnx_read_attrs(const Conversion *c);

/* Returns the attribute `axis`, resolved against `rank`. */
int onnx_get_axis(const Conversion *c, int64_t default_value, int rank);

/* Returns the index of the string attribute `name` in `words`. Fails with NF_UNSUPPORTED if it is
 * not listed. */
int onnx_get_enum(const Conversion *c, const char *name, const char *const *words);

/* Returns a list that is the attribute `name` before opset `operand_since`, and operand `slot` from
 * then on. It is empty if absent. Fails with NF_UNSUPPORTED if it is not constant. */
Ints onnx_get_list(const Conversion *c, const char *name, int slot, int operand_since);

/* Returns the same list as a value, or NULL if it is absent. */
Value *onnx_get_list_value(const Conversion *c, const char *name, int slot, int operand_since);

/* Reshapes a tensor of one element to rank 0. Returns NULL if `x` is NULL. */
Value *onnx_to_scalar(Builder *b, Value *x);

/* These build x + summand and x * factor. They return `x` if `summand` is NULL or `factor` is 1. */
Value *onnx_build_add(Builder *b, Value *x, Value *summand);
Value *onnx_build_scale(Builder *b, Value *x, float factor);

/* Builds the shape of `x` as an i64 vector. */
Value *onnx_build_shape(Builder *b, Value *x);

/* Returns dim `axis` of `x`. Fails with NF_UNSUPPORTED if it is dynamic. */
int64_t onnx_get_static_dim(const Conversion *c, const Value *x, int axis);

/* Returns the single element of integer operand `slot`. Fails with NF_UNSUPPORTED if it is not
 * constant. */
int64_t onnx_get_constant_int(const Conversion *c, int slot, const char *name);

/* Expands `entries`, which has `blocks` groups of one entry per listed axis, to groups of one entry
 * per tensor axis. `defaults` has one entry per axis, for the unlisted axes. */
Value *onnx_expand_to_rank(Builder *b, Value *entries, Ints axes, int blocks, Value *defaults);

/* Returns the axes that a Softmax, LogSoftmax or Hardmax spans. */
AxisSet onnx_get_softmax_axes(const Conversion *c);

/* Returns the attributes of a convolution or a pool over `x`. */
Attrs onnx_get_window_attrs(const Conversion *c, const Value *x);

/* Returns the activation `name`, ignoring case, and sets its default parameters. Fails with
 * NF_UNSUPPORTED unless it is a unary element-wise op. */
OpId onnx_find_activation(const Conversion *c, Str name, Attrs *attrs);

#endif
