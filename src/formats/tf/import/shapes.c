/* Converters for operators that query shapes, generate tensors, or rearrange them. */
#include "formats/tf/import/import.h"
#include "ops/build_compound.h"
#include "ops/data_movement.h"
#include "ops/range.h"

/* Shape, ShapeN and Size */
static Value *convert_shape_query(Conversion *c)
{
    Attrs attrs = {.elem = tf_get_type(c->node, "out_type", ELEM_I32)};
    for (int i = 0; i < c->node->out_count; i++)
        c->out[i] = BUILD_WITH(c->b, c->op, &attrs, tf_get_operand(c->node, i));
    return c->out[0];
}

/* Making tensors */

static Value *convert_fill(Conversion *c)
{
    return BUILD(c->b, OP_EXPAND, c->in[1], build_to_rank(c->b, c->in[0], 1));
}

static Value *convert_empty(Conversion *c)
{
    return BUILD(c->b, OP_EXPAND,
                 build_scalar(c->b, tf_get_type(c->node, "dtype", ELEM_UNKNOWN), 0), c->in[0]);
}

/* start + (stop - start) / (count - 1) * range(count) */
static Value *convert_lin_space(Conversion *c)
{
    Builder *b = c->b;
    Value *count = build_cast(b, c->in[2], c->in[0]->elem), *start = c->in[0];
    Value *gaps = build_with_scalar(b, OP_MAX, build_with_scalar(b, OP_SUB, count, 1), 1);
    Value *step = BUILD(b, OP_DIV, BUILD(b, OP_SUB, c->in[1], start), gaps);
    Value *zero = build_scalar(b, start->elem, 0);
    Value *ordinals = BUILD(b, OP_RANGE, zero, count, build_scalar(b, start->elem, 1));
    return BUILD(b, OP_ADD, BUILD(b, OP_MUL, ordinals, step), start);
}

/* range(start, limit, step)[i] = start + i * step */
static Value *convert_range(Conversion *c)
{
    Builder *b = c->b;
    Value *operands[3];
    for (int i = 0; i < 3; i++)
        operands[i] = build_reshape(b, c->in[i], &(Shape){0});
    if (range_is_exact(operands))
        return build_op(b, OP_RANGE, NULL, operands, 3);
    Value *length = build_cast(b, build_rounded_range_length(b, operands), ELEM_I32);
    Value *indices = build_cast(b, build_iota(b, length), operands[0]->elem);
    return FORMULA(b, "i, start, step: i * step + start", indices, operands[0], operands[2]);
}

static Value *convert_random(Conversion *c)
{
    return BUILD_WITH(c->b, c->op, ATTRS(.elem = tf_get_type(c->node, "dtype", ELEM_UNKNOWN)),
                      c->in[0]);
}

/* Regrouping and permuting axes */

static Value *convert_reshape(Conversion *c)
{
    Value *sizes = c->in[1];
    return value_is_typed(sizes) ? BUILD(c->b, OP_RESHAPE, c->in[0], build_to_rank(c->b, sizes, 1))
                                 : NULL;
}

static Value *convert_squeeze(Conversion *c)
{
    return squeeze_operand(c, tf_get_ints(c->node, "squeeze_dims"));
}

static Value *convert_invert_permutation(Conversion *c)
{
    Perm inverse = perm_invert(require_perm(c->b, c->in[0]));
    return build_constant(c->b, c->in[0]->elem, &(Shape){1, {dim_from_int(inverse.rank)}},
                          inverse.at, ELEM_U8);
}

/* Returns the entries of x that are not in y, and their indices. Models use it to compute axes, so
 * both operands are constant. */
static Value *convert_list_diff(Conversion *c)
{
    Builder *b = c->b;
    Ints x = require_ints(b, c->in[0], "`x`");
    Ints y = require_ints(b, c->in[1], "`y`");
    int64_t values[MAX_SYMBOLIC_ELEMENTS], indices[MAX_SYMBOLIC_ELEMENTS], count = 0;
    for (int i = 0; i < x.count; i++) {
        bool is_missing = true;
        for (int j = 0; j < y.count; j++)
            is_missing &= y.at[j] != x.at[i];
        values[count] = x.at[i];
        indices[count] = i;
        count += is_missing;
    }
    c->out[1] = build_vector(b, tf_get_type(c->node, "out_idx", ELEM_I32), indices, count);
    return build_vector(b, c->in[0]->elem, values, count);
}

static Value *convert_depth_blocks(Conversion *c)
{
    Attrs attrs = {.layout = tf_get_layout(c->node),
                   .size = tf_check_size(c->b, tf_get_int(c->node, "block_size", 0), "block_size")};
    return BUILD_WITH(c->b, c->op, &attrs, c->in[0]);
}

/* Padding */

/* TensorFlow has one (begin, end) row per axis. The core has all begins, then all ends. */
static Value *build_pads_from_pairs(Builder *b, Value *pairs)
{
    require_operand_rank(b, pairs, "paddings", 2, 2);
    return build_index_vector(b, build_transpose(b, pairs, perm_make_swap(2, 0, 1)));
}

Value *tf_build_pad(Conversion *c, Value *fill)
{
    Str mode = tf_get_string(c->node, "mode");
    Border border = !mode.size                ? BORDER_CONSTANT
                    : str_is(mode, "REFLECT") ? BORDER_REFLECT
                                              : BORDER_SYMMETRIC;
    Value *pads = build_pads_from_pairs(c->b, c->in[1]);
    return BUILD_WITH(c->b, OP_PAD, ATTRS(.border = border), c->in[0], pads, fill);
}

static Value *convert_pad(Conversion *c)
{
    return tf_build_pad(c, c->in[2]);
}

/* (x, block, pads), or in the first version (x, pads) with square blocks. */
static Value *convert_batch_blocks(Conversion *c)
{
    int64_t side = tf_get_int(c->node, "block_size", 0);
    Attrs attrs = {.window = side ? INTS(side, side) : require_ints(c->b, c->in[1], "block_shape")};
    Value *pads = build_pads_from_pairs(c->b, tf_get_operand(c->node, side ? 1 : 2));
    return BUILD_WITH(c->b, c->op, &attrs, c->in[0], pads);
}

/* Joining and splitting */

/* The axis is the last operand, or in the first version the first. */
static Value *convert_concat(Conversion *c)
{
    int first = c->row->argument, count = c->node->in_count - 1;
    int axis = require_axis(c->b, tf_get_operand(c->node, first ? 0 : count),
                            get_rank(tf_get_operand(c->node, first)));
    return build_concat(c->b, c->in + first, count, axis);
}

static Value *convert_pack(Conversion *c)
{
    int axis = axis_resolve(c->b->cx, tf_get_int(c->node, "axis", 0), get_rank(c->in[0]) + 1);
    if (c->node->in_count == 1)
        return build_unsqueeze(c->b, c->in[0], AXIS(axis));
    return build_op(c->b, OP_STACK, ATTRS(.axis = axis), c->in, c->node->in_count);
}

static Value *convert_unpack(Conversion *c)
{
    Value *x = c->in[0];
    Attrs attrs = {.axis = axis_resolve(c->b->cx, tf_get_int(c->node, "axis", 0), get_rank(x))};
    return use_node_results(c, build_node(c->b, OP_UNSTACK, &attrs, &x, 1, c->node->out_count));
}

static Value *convert_split(Conversion *c)
{
    Builder *b = c->b;
    Value *x = c->in[1];
    Attrs attrs = {.axis = require_axis(b, c->in[0], get_rank(x))};
    /* TensorFlow only splits evenly. Explicit sizes keep the dims of dynamic parts equal. */
    Value *total = build_shape_slice(b, x, attrs.axis, attrs.axis + 1);
    Value *sizes =
        is_constant(total)
            ? NULL
            : BUILD(b, OP_EXPAND, build_with_scalar(b, OP_DIV, total, c->node->out_count),
                    build_ints(b, INTS(c->node->out_count)));
    return use_node_results(
        c, build_node(b, OP_SPLIT, &attrs, OPERANDS(x, sizes), c->node->out_count));
}

/* One size may be -1, which means the remainder. */
static Value *convert_split_v(Conversion *c)
{
    Builder *b = c->b;
    Value *x = c->in[0], *sizes = build_index_vector(b, c->in[1]);
    Attrs attrs = {.axis = require_axis(b, c->in[2], get_rank(x))};
    bool complete = sizes->symbolic_data && dim_is(get_dim(sizes, 0), c->node->out_count);
    for (int i = 0; complete && i < c->node->out_count; i++)
        complete = dim_get_lower_bound(sizes->symbolic_data[i]) >= 0;
    if (!complete)
        sizes = build_split_sizes(b, x, attrs.axis, sizes);
    return use_node_results(
        c, build_node(b, OP_SPLIT, &attrs, OPERANDS(x, sizes), c->node->out_count));
}

static const Rule rules[] = {
    IMPORT("Rank", "rank", 1, convert_rank, 0),
    IMPORT("Shape", "shape", 1, convert_shape_query, 0, OP_SHAPE),
    IMPORT("ShapeN", "shape", 1, convert_shape_query, 0, OP_SHAPE, .results = "*N"),
    IMPORT("Size", "size", 1, convert_shape_query, 0, OP_SIZE),
    IMPORT("BroadcastArgs", "broadcast-args", 2, convert_broadcast_args, 0),

    IMPORT("BroadcastTo", "broadcast-to", 2, convert_direct, 0, OP_EXPAND),
    IMPORT("Tile", "tile", 2, convert_direct, 0, OP_TILE),
    IMPORT("Empty", "fill", 1, convert_empty, 0),
    IMPORT("Fill", "fill", 2, convert_fill, 0),
    IMPORT("LinSpace", "lin-space", 3, convert_lin_space, 0),
    IMPORT("Range", "range", 3, convert_range, 0),
    IMPORT("RandomStandardNormal", "random", 1, convert_random, 0, OP_RANDOM_NORMAL),
    IMPORT("RandomUniform", "random", 1, convert_random, 0, OP_RANDOM_UNIFORM),

    IMPORT("DepthToSpace", "depth-to-space", 1, convert_depth_blocks, 0, OP_DEPTH_TO_SPACE),
    IMPORT("ExpandDims", "expand-dims", 2, convert_expand_dims, 0),
    IMPORT("InvertPermutation", "invert-permutation", 1, convert_invert_permutation, 0),
    IMPORT("ListDiff", "list-diff", 2, convert_list_diff, 0, .results = "out idx"),
    IMPORT("Reshape", "reshape", 2, convert_reshape, ANY_OPERANDS),
    IMPORT("SpaceToDepth", "space-to-depth", 1, convert_depth_blocks, 0, OP_SPACE_TO_DEPTH),
    IMPORT("Squeeze", "squeeze", 1, convert_squeeze, 0),
    IMPORT("Transpose", "transpose", 2, convert_transpose, 0),

    IMPORT("MirrorPad", "pad", 2, convert_pad, 0),
    IMPORT("Pad", "pad", 2, convert_pad, 0),
    IMPORT("PadV2", "pad", 2, convert_pad, 0),
    IMPORT("BatchToSpace", "batch-to-space", 2, convert_batch_blocks, 0, OP_BATCH_TO_SPACE),
    IMPORT("BatchToSpaceND", "batch-to-space", 2, convert_batch_blocks, 0, OP_BATCH_TO_SPACE),
    IMPORT("SpaceToBatch", "space-to-batch", 2, convert_batch_blocks, 0, OP_SPACE_TO_BATCH),
    IMPORT("SpaceToBatchND", "space-to-batch", 2, convert_batch_blocks, 0, OP_SPACE_TO_BATCH),

    IMPORT("Concat", "concat", 2, convert_concat, 0, .argument = 1),
    IMPORT("ConcatV2", "concat", 2, convert_concat, 0, .argument = 0),
    IMPORT("Pack", "pack", 1, convert_pack, 0),
    IMPORT("Split", "split", 2, convert_split, 0, .results = "*num_split"),
    IMPORT("SplitV", "split", 3, convert_split_v, 0, .results = "*num_split"),
    IMPORT("Unpack", "unpack", 1, convert_unpack, 0, .results = "*num"),
};

const RuleSet tf_shape_rules = {"canon-tf-shapes", RULE_CANONICALIZE, RULES(rules)};
