/* Reductions, searches along an axis, and non-maximum suppression. */
#include <float.h>

#include "ops/build_slices.h"
#include "ops/rows.h"
#include "passes/decompose/decompose.h"

/* Suppression is unrolled for at most this many pairs of sample and class. */
enum { MAX_SCORE_LISTS = 1024 };

/* reduce(x) over no axes = reduce(unsqueeze(x)) over the new one */
static Value *reduce_no_axes(Builder *b, Node *node)
{
    if (node->attrs->axes)
        return NULL;
    Value *x = build_unsqueeze(b, node->in[0], AXIS(0));
    return BUILD_WITH(b, node->op->id, ATTRS(.axes = AXIS(0)), x);
}

/* mean(x) = sum(x) / count */
static Value *convert_mean_to_sum(Builder *b, Node *node)
{
    Value *x = node->in[0];
    Value *sum = keep_if_supported(b, BUILD_WITH(b, OP_REDUCE_SUM, node->attrs, x));
    Dim count = shape_multiply_dims(x->shape, node->attrs->axes);
    return sum ? BUILD(b, OP_DIV, sum, build_dim_scalar(b, count, x, x->elem)) : NULL;
}

/* all(x) = min(cast(x)) > 0 and any(x) = max(cast(x)) > 0, which holds for no elements too */
static Value *reduce_bools_as_numbers(Builder *b, Node *node)
{
    const char *formula =
        is_op(node, OP_REDUCE_ALL) ? "x: reduce_min(x) > 0" : "x: reduce_max(x) > 0";
    return FORMULA_WITH(b, node->attrs, formula, build_cast(b, node->in[0], ELEM_I32));
}

/* The maximum is clipped to a finite value, to avoid inf - inf. */
static Value *expand_log_sum_exp(Builder *b, Node *node)
{
    Value *x = node->in[0];
    if (x->elem != ELEM_F32 && x->elem != ELEM_F64)
        return NULL;
    Value *result = FORMULA_WITH(
        b, ATTRS(.axes = node->attrs->axes, .keep_dims = true),
        "x, top: peak = clip(reduce_max(x), -top, top); log(reduce_sum(exp(x - peak))) + peak", x,
        build_scalar(b, x->elem, x->elem == ELEM_F32 ? FLT_MAX : DBL_MAX));
    return build_squeeze(b, result, node->attrs->keep_dims ? 0 : node->attrs->axes);
}

/* The last extreme's index is n - 1 - that of the first extreme of the reversed axis. */
static Value *find_last_extreme(Builder *b, Node *node)
{
    Attrs attrs = *node->attrs;
    if (!attrs.reverse)
        return NULL;
    attrs.reverse = false;
    Value *x = node->in[0];
    Value *reversed = build_reverse(b, x, AXIS(attrs.axis));
    Value *index = BUILD_WITH(b, node->op->id, &attrs, reversed);
    Dim last = dim_sub(get_dim(x, attrs.axis), dim_from_int(1));
    return BUILD(b, OP_SUB, build_dim_scalar(b, last, x, attrs.elem), index);
}

/* arg(x, keep_dims) = unsqueeze(arg(x)) */
static Value *restore_searched_axis(Builder *b, Node *node)
{
    Attrs attrs = *node->attrs;
    if (!attrs.keep_dims)
        return NULL;
    attrs.keep_dims = false;
    return build_unsqueeze(b, build_copy(b, node, &attrs, node->in)->out[0], AXIS(attrs.axis));
}

/* Builds an exact, strictly decreasing function of `x`. */
static Value *build_order_reversal(Builder *b, Value *x)
{
    return BUILD(b, elem_is_float(x->elem) ? OP_NEG : OP_BIT_NOT, x);
}

/* top_k along the last axis, between transposes. For the smallest elements, the order is
 * reversed. */
static Value *simplify_top_k(Builder *b, Node *node)
{
    int rank = get_rank(node->in[0]);
    Perm perm = perm_make_move(rank, node->attrs->axis, rank - 1);
    bool reverse = node->attrs->reverse;
    Value *x = build_transpose(b, node->in[0], perm);
    x = reverse ? build_order_reversal(b, x) : x;
    for (ElemType elem = ELEM_I32; elem <= ELEM_I64; elem++) {
        Node *top_k =
            build_copy(b, node, ATTRS(.axis = rank - 1, .elem = elem), (Value *[]){x, node->in[1]});
        if (!target_supports_node(b, top_k))
            continue;
        Value *values = reverse ? build_order_reversal(b, top_k->out[0]) : top_k->out[0];
        Value *indices = build_transpose(b, top_k->out[1], perm_invert(perm));
        add_replacement(b, node->out[1], build_cast(b, indices, node->attrs->elem));
        return build_transpose(b, values, perm_invert(perm));
    }
    return NULL;
}

/* corners = centre -/+ size / 2 */
static Value *convert_boxes_to_corners(Builder *b, Node *node)
{
    if (!node->attrs->centered)
        return NULL;
    Value *centres = build_slice(b, node->in[0], 2, 0, 2);
    Value *halves = FORMULA(b, "size: size * 0.5", build_slice(b, node->in[0], 2, 2, 4));
    Value *low = BUILD(b, OP_SUB, centres, halves), *high = BUILD(b, OP_ADD, centres, halves);
    Value **operands = copy_operands(b, node);
    operands[0] = build_concat(b, OPERANDS(low, high), 2);
    return build_copy(b, node, ATTRS(.centered = false), operands)->out[0];
}

/* Runs one nms per sample and class, and restores both indices in the result rows. */
static Value *split_nms_by_class(Builder *b, Node *node)
{
    Dim lists = shape_multiply_dims(node->in[1]->shape, axes_from_range(0, 2));
    if (dim_is(lists, 1))
        return NULL;
    if (!dim_is_const(lists) || lists.offset == 0 || lists.offset > MAX_SCORE_LISTS)
        return DECLINE(b,
                       "the batch and class dims of `scores` must be fixed, with a product in [1, "
                       "%d]; its shape is %s",
                       MAX_SCORE_LISTS, format_value_shape(b, node->in[1]));
    int64_t classes = get_dim(node->in[1], 1).offset;
    Value **operands = copy_operands(b, node);
    Value **rows = NEW_ARRAY(get_scratch(b), Value *, lists.offset);
    for (int64_t list = 0; list < lists.offset; list++) {
        int64_t sample = list / classes, class = list % classes;
        operands[0] = build_slice(b, node->in[0], 0, sample, sample + 1);
        Value *scores = build_slice(b, node->in[1], 0, sample, sample + 1);
        operands[1] = build_slice(b, scores, 1, class, class + 1);
        Value *selected = build_copy(b, node, NULL, operands)->out[0];
        rows[list] = BUILD(b, OP_ADD, selected, build_ints(b, INTS(sample, class, 0)));
    }
    return build_concat(b, rows, (int)lists.offset, 0);
}

static const Rule rules[] = {
    {"reduce-no-axes", "Reduce along a new axis in place of none", reduce_no_axes,
     .traits = REDUCES},
    {"decompose-mean", "Divide a sum by its count", convert_mean_to_sum, .ops = {OP_REDUCE_MEAN}},
    {"decompose-all-any", "Reduce bools as numbers", reduce_bools_as_numbers,
     .ops = {OP_REDUCE_ALL, OP_REDUCE_ANY}},
    {"decompose-log-sum-exp", "Sum exponentials after subtracting the maximum", expand_log_sum_exp,
     .ops = {OP_REDUCE_LOG_SUM_EXP}},
    {"find-last-extreme", "Search a reversed axis for the last extreme", find_last_extreme,
     .ops = {OP_ARG_MAX, OP_ARG_MIN}},
    {"restore-searched-axis", "Put back the axis that arg_max or arg_min drops",
     restore_searched_axis, .ops = {OP_ARG_MAX, OP_ARG_MIN}},
    {"decompose-top-k", "Select the largest along the last axis", simplify_top_k,
     .ops = {OP_TOP_K}},
    {"suppress-by-corners", "Convert boxes from centre and size to corners",
     convert_boxes_to_corners, .ops = {OP_NMS}},
    {"suppress-each-class", "Suppress one sample and class at a time", split_nms_by_class,
     .ops = {OP_NMS}},
};

const RuleSet decompose_reduction_rules = {"decompose-reductions", RULE_DECOMPOSE, RULES(rules)};
