/* Converters for slicing, reversing and rolling. */
#include "formats/tf/import/import.h"
#include "ops/build_slices.h"

static uint64_t get_mask(const Node *node, const char *name)
{
    return (uint64_t)tf_get_int(node, name, 0);
}

static Value *convert_strided_slice(Conversion *c)
{
    return build_subscript(
        c->b, c->in[0],
        (Subscript){c->in[1], c->in[2], c->in[3], get_mask(c->node, "begin_mask"),
                    get_mask(c->node, "end_mask"), get_mask(c->node, "ellipsis_mask"),
                    get_mask(c->node, "new_axis_mask"), get_mask(c->node, "shrink_axis_mask")});
}

static Value *convert_reverse_sequence(Conversion *c)
{
    int rank = get_rank(c->in[0]);
    Attrs attrs = {.axis = axis_resolve(c->b->cx, tf_get_int(c->node, "seq_dim", 0), rank),
                   .batch_dims = axis_resolve(c->b->cx, tf_get_int(c->node, "batch_dim", 0), rank)};
    return build_op(c->b, OP_REVERSE_SEQUENCE, &attrs, c->in, c->node->in_count);
}

/* The element at -shift mod n comes first. */
static Value *roll_axis(Builder *b, Value *x, int axis, Value *shift)
{
    Value *size = build_with_scalar(b, OP_MAX, build_shape_slice(b, x, axis, axis + 1), 1);
    return build_rotation(b, x, axis, BUILD(b, OP_MOD, BUILD(b, OP_NEG, shift), size));
}

static Value *convert_roll(Conversion *c)
{
    Builder *b = c->b;
    Ints axes = require_ints(b, c->in[2], "the axes");
    Value *x = c->in[0], *shifts = build_index_vector(b, c->in[1]);
    REQUIRE(b->cx, !dim_differs(get_dim(shifts, 0), dim_from_int(axes.count)),
            "expected %d shifts, one per axis, got %s", axes.count, describe_type(b, shifts));
    for (int i = 0; i < axes.count; i++)
        x = roll_axis(b, x, axis_resolve(b->cx, axes.at[i], get_rank(x)),
                      build_slice(b, shifts, 0, i, i + 1));
    return x;
}

static const Rule rules[] = {
    IMPORT("ReverseSequence", "reverse-sequence", 2, convert_reverse_sequence, 0),
    IMPORT("ReverseV2", "reverse", 2, convert_reverse, 0),
    IMPORT("Roll", "roll", 3, convert_roll, 0),
    IMPORT("Slice", "slice", 3, convert_slice_by_size, 0),
    IMPORT("StridedSlice", "strided-slice", 4, convert_strided_slice, 0),
};

const RuleSet tf_slice_rules = {"canon-tf-slices", RULE_CANONICALIZE, RULES(rules)};
