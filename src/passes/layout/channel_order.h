/* The order of a layer's channels can change at no cost, by permuting weights. */
#ifndef NETFOLD_PASSES_LAYOUT_CHANNEL_ORDER_H
#define NETFOLD_PASSES_LAYOUT_CHANNEL_ORDER_H

#include "rewrite/rule.h"

/* A transpose of the factors of one axis, or else a gather by `indices`. */
typedef struct AxisReorder {
    Shape factors;
    Perm perm;
    Value *indices;
} AxisReorder;

/* Returns whether `value` is NULL or a modifiable constant, optionally behind a cast or
 * dequantize. */
bool can_reorder(const Builder *b, const Value *value);

/* Returns `weights` permuted along `axis`, or unchanged if they are NULL or broadcast along it. */
Value *reorder_weights(Builder *b, Value *weights, int axis, const AxisReorder *reorder);

/* The channel axes of a layer that connects every input channel to every output channel. */
typedef struct ChannelAxes {
    int input, output, weights_input, weights_output;
} ChannelAxes;

/* Returns whether `node`, which may be NULL, is such a layer with reorderable weights. */
bool match_dense_layer(const Builder *b, const Node *node, ChannelAxes *channels);

/* Operand `index` of `node`, whose `axis` is indexed by channel. */
typedef struct WeightSlot {
    Node *node;
    int index, axis;
} WeightSlot;

typedef ARRAY(WeightSlot) WeightSlots;
typedef bool ChannelSelectionPredicate(const Node *node, int axis);

/* Collects the weights that depend on the order of `axis` in `start`, through channelwise producers
 * and users up to dense layers. Returns false if any other node depends on that order, except
 * adjacent nodes that satisfy `is_selection`, which the caller must rebuild. */
bool find_channel_slots(Builder *b, Value *start, int axis, ChannelSelectionPredicate *is_selection,
                        WeightSlots *slots);

/* Applies `reorder` to all `slots` in place. The caller must have begun an in-place rewrite. */
void reorder_slots(Builder *b, const WeightSlots *slots, const AxisReorder *reorder);

#endif
