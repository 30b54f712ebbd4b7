/* The geometry of convolutions and pools: where their axes are, and what their padding means.
 *
 * `index` counts spatial axes from 0. The node's operands must have passed inference. */
#ifndef NETFOLD_OPS_WINDOW_H
#define NETFOLD_OPS_WINDOW_H

#include "ir/graph.h"

/* Layouts */

static inline int get_channel_axis(Layout layout, int rank)
{
    return layout == CHANNELS_FIRST ? 1 : rank - 1;
}

static inline int get_spatial_axis(Layout layout, int index)
{
    return (layout == CHANNELS_FIRST ? 2 : 1) + index;
}

static inline AxisSet get_spatial_axes(Layout layout, int rank)
{
    return axes_from_range(get_spatial_axis(layout, 0), get_spatial_axis(layout, rank - 2));
}

/* Returns the permutation that converts layout `from` to layout `to`. */
Perm get_layout_perm(Layout from, Layout to, int rank);

static inline int get_spatial_rank(const Node *node)
{
    return get_rank(node->in[0]) - 2;
}

/* The weights of conv and conv_transpose, as `filter` orders them. Of the two channel axes, conv's
 * input axis and conv_transpose's output axis hold only one group's channels. */

int get_filter_output_axis(const Node *conv);
int get_filter_input_axis(const Node *conv);

/* These count the channels of all groups. */
Dim count_input_channels(const Node *conv);
Dim count_output_channels(const Node *conv);

/* Returns whether there are several groups, each with one input channel. */
bool conv_is_depthwise(const Node *conv);

/* Windows of conv, conv_transpose and the pools */

/* Returns the number of taps. */
Dim window_get_size(const Node *node, int index);

/* Returns the dilated window size, (taps - 1) * dilation + 1. */
Dim window_get_extent(const Node *node, int index);

/* Returns the output dimension for the input dimension `size`. */
Dim window_get_output_dim(const Node *node, int index, Dim size);

/* Computes the padding of one spatial axis, for any padding mode. */
void window_get_symbolic_pads(const Node *node, int index, Dim *pad_begin, Dim *pad_end);

/* Writes the padding of all axes to `pads`, which has capacity 2 * MAX_RANK, in the order of the
 * `pads` attribute. Returns false if SAME padding depends on an unknown dimension. A conv_transpose
 * whose SAME output extends past its windows gets a negative end pad. */
bool window_get_pads(const Node *node, int64_t *pads);

/* As window_get_pads(), but adds the padding of the node `pad`. Returns false unless `pad` has a
 * constant border and constant, non-negative pads on spatial axes only. */
bool window_merge_pads(const Node *node, const Node *pad, int64_t *pads);

/* Returns whether `node` provably has the same result with mode `padding` and with `pads`,
 * `output_padding` and `ceil_mode` cleared. PADDING_EXPLICIT therefore tests for VALID padding. */
bool window_fits_padding(const Node *node, Padding padding);

#endif
