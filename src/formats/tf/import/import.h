/* Converts TensorFlow operators to core ops.
 *
 * The payload of a node is its NodeDef. A file may omit an attribute that has its default value, so
 * each accessor takes the default. A helper that fails with NF_UNSUPPORTED makes the rule
 * decline. */
#ifndef NETFOLD_FORMATS_TF_IMPORT_IMPORT_H
#define NETFOLD_FORMATS_TF_IMPORT_IMPORT_H

#include "formats/import.h"
#include "formats/tf/read/schema.h"
#include "ops/build_sizes.h"
#include "ops/formula.h"
#include "rewrite/match.h"

#define TF_PREFIX "tf."

extern const RuleSet tf_canonicalize_rules;
extern const RuleSet tf_arithmetic_rules, tf_reduction_rules, tf_window_rules, tf_image_rules,
    tf_shape_rules, tf_slice_rules, tf_index_rules, tf_list_rules, tf_loop_rules, tf_quantize_rules,
    tf_search_rules, tf_signal_rules;

/* One row of the import table. The optional arguments initialize the ImportRow from `op` on.
 * IMPORT("Conv2D", "conv2d", 2, convert_conv, 0) belongs to the rule `canon-conv2d`. */
#define IMPORT(op, rule, ...)                                                                    \
    IMPORT_RULE(NULL, 0, TF_PREFIX op, "canon-" rule, "Convert TensorFlow's " op " to core ops", \
                __VA_ARGS__)

/* Returns whether `node`, which may be NULL, is the TensorFlow operator `op`. */
bool tf_node_is(const Node *node, const char *op);

/* Operands */

/* Returns operand `index`. Fails with NF_INVALID if it is missing. */
Value *tf_get_operand(const Node *node, int index);

/* Returns the single element of operand `index`. Fails with NF_UNSUPPORTED if that is not an
 * integer constant. `label` names it in error messages. */
int64_t tf_get_constant_int(Builder *b, const Node *node, int index, const char *label);

/* Attributes */

/* These return the attribute `name`. An absent string or list is empty. tf_get_type() fails with
 * NF_UNSUPPORTED unless the type is computable. */
int64_t tf_get_int(const Node *node, const char *name, int64_t default_value);
float tf_get_float(const Node *node, const char *name, float default_value);
bool tf_get_bool(const Node *node, const char *name, bool default_value);
ElemType tf_get_type(const Node *node, const char *name, ElemType default_value);
Str tf_get_string(const Node *node, const char *name);
Ints tf_get_ints(const Node *node, const char *name);

/* Returns `number` as an int. Fails with NF_INVALID if it is negative or too large for a core
 * attribute. */
int tf_check_size(Builder *b, int64_t number, const char *label);

/* Returns the layout that the attribute `data_format` specifies. */
Layout tf_get_layout(const Node *node);

/* Building */

/* Pads operand 0 by operand 1, according to the attribute `mode`. `fill` may be NULL. */
Value *tf_build_pad(Conversion *c, Value *fill);

/* Builds x[index] along `axis`, and removes that axis. */
Value *tf_build_element(Builder *b, Value *x, int axis, int64_t index);

/* Builds a tensor with the shape and type of `x`, filled with `number`. */
Value *tf_fill_like(Builder *b, Value *x, double number);

#endif
