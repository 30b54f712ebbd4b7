/* Hoists ops that reduce a tensor's size above the preceding layers, which then compute less. */
#include "ops/axis_map.h"
#include "ops/window.h"
#include "passes/layout/chain.h"
#include "rewrite/match.h"

/* Returns the ratio of the operand's element count to the result's. */
static double get_reduction_factor(const Node *node)
{
    if (!value_is_typed(node->out[0]))
        return 1;
    return (double)dim_estimate(shape_get_count(node->in[0]->shape)) /
           (double)MAX(dim_estimate(shape_get_count(node->out[0]->shape)), 1);
}

/* avg_pool(conv(x)) = conv(avg_pool(x)), where the convolution works pixel by pixel */
static Value *hoist_pool_above_conv(Builder *b, Node *node)
{
    const Node *conv = match_single_use_producer(node->in[0], OP_CONV);
    if (!conv || !has_typed_operands(conv) || conv->attrs->layout != node->attrs->layout ||
        conv->attrs->groups > 1 || !ints_are_all(conv->attrs->strides, 1) ||
        !window_fits_padding(conv, PADDING_EXPLICIT) || get_reduction_factor(node) < 2)
        return NULL;
    for (int index = 0; index < get_spatial_rank(conv); index++)
        if (!dim_is(window_get_size(conv, index), 1))
            return NULL;
    if (node->attrs->count_pads && !window_fits_padding(node, PADDING_EXPLICIT))
        return decline(b, "the pool counts its padding, to which the conv would add its bias");
    return build_with_operand(b, conv, 0, build_with_operand(b, node, 0, conv->in[0]));
}

/* Row selection */

/* A residual block has two inputs, so hoisting above it adds one operator. */
enum { MAX_CONE_NODES = 48, MAX_CONE_INPUTS = 2 };

/* Row-wise nodes whose results reach only `selection`, each listed before its producers. */
typedef struct Cone {
    const Node *selection;
    AxisSet axes;
    const Node *nodes[MAX_CONE_NODES];
    int count;
} Cone;

typedef enum RowKind { ALL_ROWS, BROADCAST, MIXED_ROWS } RowKind;

/* Classifies `value`, aligned at its last axis, along the selected axes. */
static RowKind classify_rows(const Cone *cone, const Value *value)
{
    const Value *original = cone->selection->in[0];
    bool all = true, broadcast = true;
    FOR_AXES (axis, cone->axes) {
        int value_axis = axis + get_rank(value) - get_rank(original);
        all &= value_axis >= 0 && dim_is_equal(get_dim(value, value_axis), get_dim(original, axis));
        broadcast &= value_axis < 0 || dim_is(get_dim(value, value_axis), 1);
    }
    return broadcast ? BROADCAST : all ? ALL_ROWS : MIXED_ROWS;
}

static bool has_rows(const Cone *cone, const Node *node, int operand)
{
    return is_mapped_operand(node, operand) && classify_rows(cone, node->in[operand]) != BROADCAST;
}

static bool is_rowwise(const Cone *cone, const Node *node)
{
    AxisMap map;
    if (!(has_trait(node, ELEMENTWISE | REDUCES) || is_op(node, OP_MATMUL) ||
          is_op(node, OP_LAYER_NORM) || is_op(node, OP_RMS_NORM)) ||
        node->quant_mode != QUANT_NONE || !has_typed_operands(node) || !get_axis_map(node, &map) ||
        map.rank != get_rank(cone->selection->in[0]) || map.rank != get_rank(node->out[0]) ||
        (map.active & cone->axes))
        return false;
    for (int i = 0; i < node->in_count; i++)
        if (has_rows(cone, node, i) && classify_rows(cone, node->in[i]) == MIXED_ROWS)
            return false;
    return true;
}

static int find_cone_index(const Cone *cone, const Node *node)
{
    for (int i = 0; i < cone->count; i++)
        if (cone->nodes[i] == node)
            return i;
    return -1;
}

static void extend_cone(Cone *cone, const Value *value)
{
    const Node *node = value->producer;
    if (!node || cone->count == MAX_CONE_NODES || find_cone_index(cone, node) >= 0 ||
        !is_rowwise(cone, node))
        return;
    FOR_USES (use, value)
        if ((use->node != cone->selection && find_cone_index(cone, use->node) < 0) ||
            !is_mapped_operand(use->node, use->index))
            return;
    cone->nodes[cone->count++] = node;
}

/* Collects the nodes of `cone`, and returns whether one is a matmul. */
static bool find_cone(Cone *cone)
{
    bool has_matmul = false;
    extend_cone(cone, cone->selection->in[0]);
    for (int index = 0; index < cone->count; index++) {
        const Node *node = cone->nodes[index];
        has_matmul |= is_op(node, OP_MATMUL);
        for (int i = 0; i < node->in_count; i++)
            if (has_rows(cone, node, i))
                extend_cone(cone, node->in[i]);
    }
    return has_matmul;
}

/* Returns whether the selection has a scalar index, which removes the axis. */
static bool drops_axis(const Cone *cone)
{
    return get_rank(cone->selection->in[1]) == 0;
}

static Value *build_selection(Builder *b, const Cone *cone, Value *x)
{
    return build_with_operand(b, cone->selection, 0,
                              build_to_rank(b, x, get_rank(cone->selection->in[0])));
}

/* Adapts `x`, which is broadcast over all rows, to the rank of the selected rows. */
static Value *adapt_broadcast_operand(Builder *b, const Cone *cone, Value *x)
{
    int axis = cone->selection->attrs->axis + get_rank(x) - get_rank(cone->selection->in[0]);
    return drops_axis(cone) && axis >= 0 ? build_squeeze(b, x, AXIS(axis)) : x;
}

static Value *build_cone_node(Builder *b, const Cone *cone, const Node *node,
                              Value *const *operands)
{
    AxisMap map;
    get_axis_map(node, &map);
    AxisSet named = map.active, before = axes_from_range(0, cone->selection->attrs->axis);
    if (drops_axis(cone))
        named = (named & before) | (named & ~before) >> 1;
    Attrs attrs = attrs_replace_axes(node, named);
    return build_copy(b, node, &attrs, operands)->out[0];
}

/* The non-constant inputs of the cone, to which the selection moves. */
typedef struct ConeInputs {
    Value *original[MAX_CONE_INPUTS], *selected[MAX_CONE_INPUTS];
    int count, limit;
} ConeInputs;

/* Returns the selected rows of `x`, or NULL if that exceeds the limit of `inputs`. */
static Value *select_input_rows(Builder *b, const Cone *cone, ConeInputs *inputs, Value *x)
{
    if (is_constant(x) && has_constant_operands_from(cone->selection, 1))
        return build_selection(b, cone, x);
    for (int i = 0; i < inputs->count; i++)
        if (inputs->original[i] == x)
            return inputs->selected[i];
    if (inputs->count == inputs->limit)
        return NULL;
    inputs->original[inputs->count] = x;
    return inputs->selected[inputs->count++] = build_selection(b, cone, x);
}

/* Returns the replacement for operand `index` of `node`, or NULL if that exceeds the limit of
 * `inputs`. `results` holds the rebuilt producers, in the order of `cone`. */
static Value *build_cone_operand(Builder *b, const Cone *cone, ConeInputs *inputs,
                                 Value *const *results, const Node *node, int index)
{
    Value *x = node->in[index];
    int producer_index = find_cone_index(cone, x->producer);
    if (producer_index >= 0)
        return results[producer_index];
    return has_rows(cone, node, index) ? select_input_rows(b, cone, inputs, x)
                                       : adapt_broadcast_operand(b, cone, x);
}

/* Returns whether `selection` may be empty although its operand is never empty along `axes`. */
static bool may_become_empty(const Node *selection, AxisSet axes)
{
    const Shape *rows =
        is_op(selection, OP_GATHER) ? selection->in[1]->shape : selection->out[0]->shape;
    Dim selected_count =
        is_op(selection, OP_GATHER) ? shape_get_count(rows) : shape_multiply_dims(rows, axes);
    return dim_get_lower_bound(selected_count) < 1 &&
           dim_get_lower_bound(shape_multiply_dims(selection->in[0]->shape, axes)) > 0;
}

/* f(x)[rows] = f(x[rows]), as where a classifier reads one token of the last block's result */
static Value *hoist_row_selection(Builder *b, Node *node)
{
    Cone cone = {node, is_op(node, OP_GATHER) ? AXIS(node->attrs->axis) : node->attrs->axes};
    if (!has_single_use(node->in[0]) || node->attrs->batch_dims || get_rank(node->in[1]) > 1 ||
        get_rank(node->out[0]) < 2 || classify_rows(&cone, node->in[0]) != ALL_ROWS ||
        get_reduction_factor(node) <= 1 || !find_cone(&cone))
        return NULL;
    /* XNNPACK's batch matmul in LiteRT 2.4 fails on an empty operand. */
    if (may_become_empty(node, cone.axes))
        return decline(b,
                       "the selection may be empty, which would give the matmul an empty operand");
    ConeInputs inputs = {.limit = get_reduction_factor(node) < 2 ? 1 : MAX_CONE_INPUTS};
    Value *results[MAX_CONE_NODES] = {0};
    for (int index = cone.count - 1; index >= 0; index--) {
        const Node *step = cone.nodes[index];
        Value **in = copy_operands(b, step);
        for (int i = 0; i < step->in_count; i++)
            if (is_mapped_operand(step, i) &&
                !(in[i] = build_cone_operand(b, &cone, &inputs, results, step, i)))
                return decline(b, "the selection would be duplicated for too many inputs");
        results[index] = build_cone_node(b, &cone, step, in);
    }
    return results[0];
}

static const Rule rules[] = {
    {"pool-before-conv", "Average before a 1x1 convolution instead of after it",
     hoist_pool_above_conv, .ops = {OP_AVG_POOL}},
    {"pick-rows-early", "Compute only those rows of a matmul that a slice or gather reads",
     hoist_row_selection, .ops = {OP_SLICE, OP_GATHER}},
};

const RuleSet hoist_rules = {"shrink-early", RULE_OPTIMIZE, RULES(rules)};
