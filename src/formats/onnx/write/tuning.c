/* Late rewrites that the shared rules would undo. Their results are smaller or faster only because
 * of the optimizations that runtimes apply at load time. */
#include <math.h>

#include "formats/onnx/write/target.h"
#include "rewrite/match.h"

/* Returns the transpose that is the only user of `value`, or NULL. */
static const Node *get_transpose_user(const Value *value)
{
    const Node *user = get_single_user(value);
    return user ? match_producer(user->out[0], OP_TRANSPOSE) : NULL;
}

/* Returns the permutation that remains after a runtime fuses a swap of the last two axes into a
 * matmul. */
static Perm get_residual_perm(const Node *transpose)
{
    Perm perm = transpose->attrs->perm;
    const Node *user = get_single_user(transpose->out[0]);
    int last = perm.rank - 1;
    bool is_flag = user && match_producer(user->out[0], OP_MATMUL) && last > 0 &&
                   perm.at[last - 1] == last && transpose->out[0]->elem == ELEM_F32;
    return is_flag ? perm_compose(perm, perm_make_swap(perm.rank, last - 1, last)) : perm;
}

/* transpose(split(x)[i], p) = split(transpose(x, p))[i], as for queries, keys and values */
static Value *transpose_before_splitting(Builder *b, Node *split)
{
    Perm perm = {0};
    int saved = -1;
    for (int i = 0; i < split->out_count; i++) {
        const Node *transpose = get_transpose_user(split->out[i]);
        if (!transpose || (i > 0 && !perm_is_equal(get_residual_perm(transpose), perm)))
            return NULL;
        perm = get_residual_perm(transpose);
        saved += perm_is_equal(transpose->attrs->perm, perm);
    }
    if (saved < 1)
        return NULL;
    Perm inverse = perm_invert(perm);
    Attrs attrs = *split->attrs;
    attrs.axis = inverse.at[attrs.axis];
    Value *operands[] = {build_transpose(b, split->in[0], perm), split->in[1]};
    const Node *parts = build_copy(b, split, &attrs, operands);
    for (int i = 0; i < split->out_count; i++) {
        const Node *transpose = get_transpose_user(split->out[i]);
        add_replacement(
            b, transpose->out[0],
            build_transpose(b, parts->out[i], perm_compose(inverse, transpose->attrs->perm)));
    }
    return signal_rewritten(b);
}

/* ONNX Runtime requantizes a float bias. Up to this magnitude, that restores the same integer. */
enum { MAX_EXACT_BIAS = 1 << 21 };

/* layer(x, w, dequantize(bias)) = layer(x, w, bias * scale) */
static Value *store_bias_as_floats(Builder *b, Node *layer)
{
    const Node *bias = match_producer(layer->in[2], OP_DEQUANTIZE);
    if (layer->quant_mode != QUANT_INTEGER || !bias || !has_constant_operands_from(bias, 0) ||
        bias->in[0]->elem != ELEM_I32 || bias->out[0]->elem != ELEM_F32 ||
        get_rank(bias->in[0]) != 1 || bias->attrs->size ||
        (bias->in[2] && !is_number(bias->in[2], 0)))
        return NULL;
    Constant *steps = bias->in[0]->constant, *scales = bias->in[1]->constant;
    double *numbers = NEW_ARRAY(get_scratch(b), double, constant_get_count(steps));
    for (int64_t i = 0; i < constant_get_count(steps); i++) {
        double step = constant_get_float(steps, i);
        double scale = constant_get_float(scales, constant_get_count(scales) > 1 ? i : 0);
        if (fabs(step) > MAX_EXACT_BIAS || !isnormal((float)scale))
            return decline(b, "the bias exceeds 2^21 or its scale is not a normal float");
        numbers[i] = step * scale;
    }
    return build_with_operand(b, layer, 2,
                              build_constant(b, ELEM_F32, bias->out[0]->shape, numbers, ELEM_F64));
}

static const Rule rules[] = {
    {"transpose-before-splitting", "Transpose a value once instead of each of its parts",
     transpose_before_splitting, .ops = {OP_SPLIT}},
    {"float-bias", "Store the bias of an integer kernel as floats", store_bias_as_floats,
     .ops = {OP_CONV, OP_MATMUL}, .flags = KEEPS_QUANTIZED | OFF_BY_DEFAULT},
};

static const RuleSet tuning_rules = {"onnx-tuning", RULE_OPTIMIZE, RULES(rules)};

const Pass onnx_tuning_pass = {"onnx-tuning", .rules = &tuning_rules};
