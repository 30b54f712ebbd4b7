/* A common representation of relu, clip, and min or max with a uniform constant. */
#ifndef NETFOLD_OPS_CLAMP_H
#define NETFOLD_OPS_CLAMP_H

#include "ir/graph.h"

/* min(max(x, low), high), which has the shape of x. An absent bound is infinite. */
typedef struct Clamp {
    Value *x;
    double low, high;
} Clamp;

/* Returns whether `node`, which may be NULL, is a relu or a clip with constant bounds, and fills in
 * `clamp`. These are the ops that a kernel can apply to its result. The bounds are not validated.
 */
bool match_clip(const Node *node, Clamp *clamp);

/* Returns whether match_clip() accepts `node`. */
static inline bool is_constant_clamp(const Node *node)
{
    return match_clip(node, &(Clamp){0});
}

/* Like match_clip(), but also accepts min and max, and requires low <= high and that a double holds
 * both bounds exactly. Use it to compute with the bounds. */
bool match_clamp(const Node *node, Clamp *clamp);

#endif
