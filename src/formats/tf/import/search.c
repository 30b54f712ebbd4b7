/* Converters for counting, searching and sampling operators. No target has them, so they compare
 * all pairs of elements. */
#include "formats/tf/import/import.h"
#include "ops/build_compound.h"

static Value *build_axis_sum(Builder *b, Value *x, ElemType elem, int axis)
{
    return BUILD_WITH(b, OP_REDUCE_SUM, ATTRS(.axes = AXIS(axis)), build_cast(b, x, elem));
}

/* (sorted rows, rows of values): counts the sorted elements that are < (LowerBound) or <=
 * (UpperBound) each value. */
static Value *convert_bound(Conversion *c)
{
    Builder *b = c->b;
    Value *values = c->in[1], *sorted = c->in[0];
    require_operand_rank(b, sorted, "sorted inputs", 2, 2);
    require_operand_rank(b, values, "values", 2, 2);
    sorted = build_unsqueeze(b, sorted, AXIS(1));
    Value *before = BUILD(b, c->op, sorted, build_unsqueeze(b, values, AXIS(2)));
    return build_axis_sum(b, before, tf_get_type(c->node, "out_type", ELEM_I32), 2);
}

static Value *convert_bucketize(Conversion *c)
{
    Builder *b = c->b;
    ARRAY(float) boundaries = {0};
    Str list =
        tf_find_attr_field(b->cx, c->node->foreign->payload, "boundaries", AttrValue_list).bytes;
    for (ProtoField run; proto_next_numbered(b->cx, &list, ListValue_f, &run);)
        for (size_t at = 0; at + sizeof(float) <= run.bytes.size; at += sizeof(float)) {
            float boundary;
            memcpy(&boundary, run.bytes.data + at, sizeof boundary);
            PUSH(get_scratch(b), boundaries, boundary);
        }
    return build_bucketize(b, c->in[0], boundaries.items, boundaries.count);
}

/* (bins, bin count, weights), along the last axis. Without weights each counts 1. */
static Value *convert_bincount(Conversion *c)
{
    Builder *b = c->b;
    Value *weights = c->in[2], *bins = c->in[0];
    bool weighted = !dim_is(shape_get_count(weights->shape), 0);
    if (weighted && !shape_is_equal(weights->shape, bins->shape))
        fail(b->cx, NF_UNSUPPORTED, "expected empty weights or the shape of the input %s, got %s",
             describe_type(b, bins), describe_type(b, weights));
    if (tf_node_is(c->node, "Bincount") || get_rank(bins) == 0)
        bins = build_flat(b, bins);
    int last = get_rank(bins) - 1;
    require_rank(b->cx, last + 2);
    Value *off = build_scalar(b, weights->elem, 0), *on = build_scalar(b, weights->elem, 1);
    Value *one_hot = BUILD_WITH(b, OP_ONE_HOT, ATTRS(.axis = last + 1), bins, c->in[1], off, on);
    if (tf_get_bool(c->node, "binary_output", false))
        return build_with_scalar(b, OP_MIN, build_axis_sum(b, one_hot, one_hot->elem, last), 1);
    if (weighted)
        one_hot = BUILD(b, OP_MUL, one_hot,
                        build_unsqueeze(b, build_reshape(b, weights, bins->shape), AXIS(last + 1)));
    return build_axis_sum(b, one_hot, one_hot->elem, last);
}

/* An element is new if no earlier element equals it. Its output index is the count of new elements
 * before it. */
static Value *convert_unique(Conversion *c)
{
    Builder *b = c->b;
    Value *x = c->in[0];
    require_operand_rank(b, x, "an input", 1, 1);
    Value *indices = build_indices(b, x, 0, ELEM_I32);
    Value *equal = BUILD(b, OP_EQUAL, build_unsqueeze(b, x, AXIS(1)), x);
    Value *candidates = BUILD(b, OP_SELECT, equal, indices, build_unsqueeze(b, indices, AXIS(1)));
    Value *first = BUILD_WITH(b, OP_REDUCE_MIN, ATTRS(.axes = AXIS(1)), candidates);
    Value *is_new = BUILD(b, OP_EQUAL, first, indices);
    Value *numbers =
        BUILD_WITH(b, OP_CUMSUM, ATTRS(.exclusive = true), build_cast(b, is_new, ELEM_I32));
    c->out[1] = build_cast(b, BUILD(b, OP_GATHER, numbers, first),
                           tf_get_type(c->node, "out_idx", ELEM_I32));
    return BUILD(b, OP_GATHER, x, build_squeeze(b, BUILD(b, OP_NON_ZERO, is_new), AXIS(1)));
}

/* (logits, count): the largest of logit - log(-log(uniform)) has the softmax's distribution. */
static Value *convert_multinomial(Conversion *c)
{
    Builder *b = c->b;
    Value *count = build_index_vector(b, c->in[1]), *logits = c->in[0];
    Value *batch = build_shape_slice(b, logits, 0, 1),
          *classes = build_shape_slice(b, logits, 1, 2);
    Value *noise = BUILD_WITH(b, OP_RANDOM_UNIFORM, ATTRS(.elem = logits->elem),
                              BUILD(b, OP_CONCAT, batch, count, classes));
    noise = BUILD(b, OP_LOG, BUILD(b, OP_NEG, BUILD(b, OP_LOG, noise)));
    return BUILD_WITH(b, OP_ARG_MAX,
                      ATTRS(.axis = 2, .elem = tf_get_type(c->node, "output_dtype", ELEM_I64)),
                      BUILD(b, OP_SUB, build_unsqueeze(b, logits, AXIS(1)), noise));
}

static const Rule rules[] = {
    IMPORT("Bincount", "bincount", 3, convert_bincount, 0),
    IMPORT("Bucketize", "bucketize", 1, convert_bucketize, 0),
    IMPORT("DenseBincount", "bincount", 3, convert_bincount, 0),
    IMPORT("LowerBound", "search-sorted", 2, convert_bound, 0, OP_LESS),
    IMPORT("Multinomial", "multinomial", 2, convert_multinomial, 0),
    IMPORT("Unique", "unique", 1, convert_unique, 0, .results = "y idx"),
    IMPORT("UpperBound", "search-sorted", 2, convert_bound, 0, OP_LESS_EQUAL),
};

const RuleSet tf_search_rules = {"canon-tf-searches", RULE_CANONICALIZE, RULES(rules)};
