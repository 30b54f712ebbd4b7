/* Marks the nodes that run as integer kernels. A group that the target does not support is unmarked
 * and decomposed like any other node, and the resulting nodes are matched as groups again. */
#include <math.h>

#include "eval/eval.h"
#include "passes/quantize/group_rules.h"

/* A constant bias may be float: kernels convert it to the scale of their accumulator. */
static bool has_only_quantized_operands(const Node *node)
{
    for (int i = 0; i < node->in_count; i++) {
        KernelRole role = get_kernel_role(node, i);
        if (role != ROLE_PARAMETER && !find_dequantize(node->in[i]) &&
            !(role == ROLE_BIAS && is_constant(node->in[i])))
            return false;
    }
    return true;
}

static bool match_unmarked_group(const Node *node, QuantizedGroup *group)
{
    return node->out_count == 1 && node->in_count && !node->body_count &&
           match_quantized_group(node, group) && group->quantize->quant_mode == QUANT_NONE &&
           has_only_quantized_operands(node);
}

bool has_integer_kernel(const Builder *b, const Node *node)
{
    Node candidate = *node;
    candidate.quant_mode = QUANT_INTEGER;
    return target_supports_node(b, &candidate);
}

/* quantize(f(dequantize(a), dequantize(b)...)) is what a runtime runs as one integer kernel. */
static Value *recognize_group(Builder *b, Node *node)
{
    QuantizedGroup group;
    if (!match_unmarked_group(node, &group) || (is_copy_only(node) && !op_is_variadic(node->op)))
        return NULL;
    if (!has_integer_kernel(b, node))
        return decline(b,
                       "the target has no integer kernel for this op with these types and scales");
    if (!begin_in_place_rewrite(b, node))
        return NULL;
    node->quant_mode = QUANT_INTEGER;
    if (group.clamp)
        group.clamp->quant_mode = QUANT_INTEGER;
    return signal_rewritten(b);
}

Value *fold_now(Builder *b, const Value *result)
{
    const Node *node = result->producer;
    for (int i = 0; i < node->in_count; i++)
        if (node->in[i] && !node->in[i]->constant)
            fail(b->cx, NF_UNSUPPORTED, "operand %d of %s must be constant to be folded", i,
                 node->op->name);
    Tensor *results = NEW_ARRAY(get_scratch(b), Tensor, node->out_count),
           *tensor = &results[result->index];
    evaluate_constant_node(node, results, &(EvalOptions){0});
    Constant *data =
        constant_borrow(b->model->arena, tensor->elem, tensor_get_count(tensor), tensor->data);
    return value_from_constant(b->model, data, result->shape);
}

/* quantize(f(dequantize(q))) = table[q], where the target lacks an integer kernel for f. */
static Value *tabulate_quantized(Builder *b, Node *node)
{
    enum { LEVELS = 256 };
    QuantizedGroup group;
    if (!match_unmarked_group(node, &group) || (node->in_count > 1 && !is_constant_clamp(node)) ||
        has_integer_kernel(b, node))
        return NULL;
    QuantParams input = get_quant_params(group.dequantize);
    ElemType elem = input.type;
    if (elem_info[elem].bits != 8 || get_rank(input.scales) ||
        get_rank(get_quant_params(group.quantize).scales))
        return NULL;
    int64_t levels[LEVELS];
    for (int i = 0; i < LEVELS; i++)
        levels[i] = elem_get_min(elem) + i;
    Value *table = build_vector(b, elem, levels, LEVELS);
    const Node *steps[] = {group.dequantize, node, group.clamp, group.quantize};
    for (size_t i = 0; i < COUNT_OF(steps); i++)
        if (steps[i])
            table = fold_now(b, build_with_operand(b, steps[i], 0, table));

    Value *index = build_cast(b, group.dequantize->in[0], ELEM_I32);
    if (elem_get_min(elem))
        index = BUILD(b, OP_ADD, index, build_int(b, ELEM_I32, -elem_get_min(elem)));
    add_replacement(b, group.quantize->out[0], BUILD(b, OP_GATHER, table, index));
    return signal_rewritten(b);
}

/* Returns whether a float value is quantized twice and then used only as floats. A requantize
 * kernel is less exact, and is faster only next to other integer kernels. */
static bool is_double_rounding(const Node *quantize, const Node *source)
{
    const Node *first = source->in[0]->producer;
    if (!first || !is_op(first, OP_QUANTIZE) || first->quant_mode == QUANT_INTEGER ||
        is_kernel_result(first->in[0]))
        return false;
    FOR_USES (use, quantize->out[0]) {
        if (!is_op(use->node, OP_DEQUANTIZE))
            return false;
        FOR_USES (float_use, use->node->out[0])
            if (float_use->node->quant_mode != QUANT_NONE)
                return false;
    }
    return true;
}

/* quantize(dequantize(q, p), p) = q. With other parameters it is a kernel that requantizes. */
static Value *fuse_requantize(Builder *b, Node *node)
{
    const Node *source = find_dequantize(node->in[0]);
    if (!source || !has_one_scale(node) || !has_one_scale(source) ||
        node->in[0]->elem != ELEM_F32 || elem_info[get_storage_elem(source)].bits > 16)
        return NULL;
    if (has_same_quantization(source, node) && isnormal(get_quant_scale(node, 0)) &&
        isfinite(get_quant_scale(node, 0) * 0x1p16F))
        return source->in[0];
    if (node->quant_mode != QUANT_NONE || is_constant(source->in[0]) ||
        is_double_rounding(node, source) || !has_integer_kernel(b, node) ||
        !begin_in_place_rewrite(b, node))
        return NULL;
    node->quant_mode = QUANT_INTEGER;
    return signal_rewritten(b);
}

/* A quantize that is marked as a separate kernel does not fold, so it is rebuilt unmarked. */
static Value *quantize_constant(Builder *b, Node *node)
{
    if (node->quant_mode != QUANT_HYBRID || !has_constant_operands_from(node, 0))
        return NULL;
    return build_op(b, OP_QUANTIZE, node->attrs, node->in, node->in_count);
}

static const Rule rules[] = {
    {"requantize", "Skip the floats between a dequantize and a quantize", fuse_requantize,
     .ops = {OP_QUANTIZE}, .flags = KEEPS_QUANTIZED},
    {"quantize-constant", "Fold a quantize whose operand has become constant", quantize_constant,
     .ops = {OP_QUANTIZE}, .flags = KEEPS_QUANTIZED},
    {"recognize-integer-kernel", "Run a node between quantized tensors on their integers",
     recognize_group},
    {"tabulate-quantized", "Look up a function of 8-bit data that has no integer kernel",
     tabulate_quantized, .traits = ELEMENTWISE},
};

static const RuleSet quantized_group_rules = {.kind = RULE_OPTIMIZE, RULES(rules)};

static Value *release_group(Builder *b, Node *node)
{
    if (node->quant_mode == QUANT_NONE || !begin_in_place_rewrite(b, node))
        return NULL;
    node->quant_mode = QUANT_NONE;
    Node *clamp = get_single_user(node->out[0]);
    if (is_constant_clamp(clamp))
        clamp->quant_mode = QUANT_NONE;
    return signal_rewritten(b);
}

static const Rule release_rules[] = {
    {"release-integer-kernel",
     "Unmark an integer kernel that the target lacks, so that it is decomposed", release_group,
     .flags = KEEPS_QUANTIZED},
};

const RuleSet release_quantized_rules = {.kind = RULE_DECOMPOSE, RULES(release_rules)};

const RuleSet quantized_rules = {
    "quantized", RULE_OPTIMIZE,
    .parts = (const RuleSet *const[]){&quantized_clamp_rules, &integer_movement_rules,
                                      &quantized_group_rules, &quantized_scaling_rules, NULL}};
