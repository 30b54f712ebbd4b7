/* Rules that rewrite unsupported nodes in simpler core ops, and their shared builders.
 *
 * No rule depends on a specific target. It either moves towards a simpler form on every target, or
 * builds an alternative and keeps it only if the target supports it. So no two rules undo each
 * other. */
#ifndef NETFOLD_PASSES_DECOMPOSE_DECOMPOSE_H
#define NETFOLD_PASSES_DECOMPOSE_DECOMPOSE_H

#include "ops/bounds.h"
#include "ops/build_sizes.h"
#include "ops/expect.h"
#include "ops/formula.h"
#include "passes/passes.h"
#include "rewrite/match.h"

extern const RuleSet decompose_type_rules, decompose_function_rules, decompose_reduction_rules,
    decompose_norm_rules, decompose_matmul_rules, decompose_conv_rules, decompose_pool_rules,
    decompose_resize_rules, decompose_sampling_rules, decompose_movement_rules,
    decompose_index_rules, decompose_rank_rules, decompose_recurrent_rules, decompose_integer_rules,
    decompose_quantization_rules, decompose_shift_rules, half_weight_rules,
    decompose_small_runtime_rules;

/* Calls decline() with a formatted reason. */
#define DECLINE(b, ...) decline(b, str_format((b)->model->arena, __VA_ARGS__).data)

/* Formats the shape of `value` for a message. */
const char *format_value_shape(Builder *b, const Value *value);

/* Returns `value` if the target supports its producer, otherwise NULL. */
Value *keep_if_supported(Builder *b, Value *value);

/* Returns whether `node` still has to be converted to the target's layout, before it is
 * decomposed. */
bool needs_layout_conversion(const Builder *b, const Node *node);

/* Tensors */

/* Builds element `index` of `vector`, as a scalar. */
Value *build_element(Builder *b, Value *vector, int index);

/* Builds the indices 0, 1, ... along `axis` of `x`, shaped to broadcast against `x`. */
Value *build_positions(Builder *b, Value *x, int axis, ElemType elem);

/* Builds x[start:end:step] along `axis`. */
Value *build_strided_slice(Builder *b, Value *x, int axis, int64_t start, int64_t end,
                           int64_t step);

/* Builds the gather of `indices` from `axis` of `x`. */
Value *build_gather(Builder *b, Value *x, Value *indices, int axis);

/* Sums `x` over `axes` and removes them. Returns `x` if `axes` is empty. */
Value *build_sum(Builder *b, Value *x, AxisSet axes);

/* Pads `x` with `fill`, or with zeros if it is NULL. Negative `pads` crop. Local symbols are read
 * from the shape of `x`. */
Value *build_padded(Builder *b, Value *x, const Dim *pads, Value *fill);

/* Maps `indices` into an axis of `size` according to `border`, which must not be
 * BORDER_CONSTANT. */
Value *build_border_indices(Builder *b, Value *indices, Value *size, Border border);

/* Merges the axes [first, end) of `x` into one. An empty range inserts a unit axis. */
Value *build_merged_axes(Builder *b, Value *x, int first, int end);

/* Reshapes `x`, reading each local symbol of `shape` from `other` if it has that dim, otherwise
 * from `source`. `other` may be NULL. */
Value *build_reshape_from_sources(Builder *b, Value *x, const Shape *shape, Value *source,
                                  Value *other);

/* Windows */

/* Applies the padding of the conv or pool `node` to `x`, which has the shape of its operand. */
Value *build_window_padding(Builder *b, const Node *node, Value *x, Value *fill);

/* Returns the attributes of `node` without any padding. */
Attrs get_unpadded_attrs(Builder *b, const Node *node);

#endif
