/* The target's last passes. After them, each node is one operator and each value one tensor. */
#include "formats/tflite/write/quantized.h"

/* The maximum number of uses of a value that a rule visits. */
enum { MAX_SCANNED_USES = 64 };

/* relu(f(x)) = F(x), where F clamps its own result */
static Value *fuse_activation(Builder *b, Node *node)
{
    Activation activation = match_activation(node);
    const Node *producer = node->in[0]->producer;
    if (activation == ACTIVATION_NONE || !producer || producer->foreign ||
        !get_target(b)->can_fuse_activation(get_target(b), producer))
        return NULL;
    FOR_USES (use, node->in[0])
        if (use->node != node && !is_op(use->node, OP_SHAPE))
            return decline(b, "the operand of the activation has other users");
    PendingOperator pending = prepare_operator(b, producer);
    if (!(pending.op.builtin->flags & FUSES))
        return NULL;
    set_option(&pending.op, OPTION_ACTIVATION, activation);
    Value *clamped = emit_operator(&pending, node->out, 1)->out[0];
    add_replacement(b, node->in[0], clamped);
    return clamped;
}

/* squeeze(x[i:i+1]) = x[i], and the same for axes that are added. onert cannot add any. */
static Value *fuse_slice_squeeze(Builder *b, Node *node)
{
    const Node *slice = match_single_use_producer(node->in[0], OP_SLICE);
    if (!slice || would_interrupt_delegate(slice))
        return NULL;
    return lower_reshaped_slice(b, slice, node->out[0], get_flavor(get_target(b)) == FLAVOR_TFLITE);
}

/* Returns whether `concat`, flattened through its first operand, has exactly the first `count`
 * operands of `whole`. */
static bool is_concat_prefix(const Node *concat, const Node *whole, int count)
{
    while (concat && concat->attrs == whole->attrs && concat->in_count <= count) {
        for (int i = concat->in_count - 1; i > 0; i--)
            if (concat->in[i] != whole->in[--count])
                return false;
        if (count == 1)
            return concat->in[0] == whole->in[0];
        concat = match_producer(concat->in[0], OP_CONCAT);
    }
    return false;
}

/* concat(a, b, c, d) = concat(concat(a, b, c), d), if the inner one exists. XNNPACK limits the
 * operand count. */
static Value *extend_concat(Builder *b, Node *node)
{
    int count = node->in_count - 1, uses_left = MAX_SCANNED_USES;
    if (count < 2)
        return NULL;
    for (const Use *use = node->in [count - 1]->uses; use && uses_left--; use = use->next) {
        const Node *other = use->node;
        if (other->graph == node->graph && other->out_count == 1 &&
            is_concat_prefix(match_producer(other->out[0], OP_CONCAT), node, count))
            return build_concat(b, OPERANDS(other->out[0], node->in[count]), node->attrs->axis);
    }
    return NULL;
}

/* An operator that passes through from a corrupt file may lack any operand or result. */
static const Node *get_first_producer(const Node *node)
{
    return node->in_count && node->in[0] && node->out_count == 1 ? node->in[0]->producer : NULL;
}

static bool feeds_only_layers(const Value *value)
{
    int uses_left = MAX_SCANNED_USES;
    for (const Use *use = value->uses; use && uses_left--; use = use->next)
        if (get_node_builtin(use->node) != TFL_FULLY_CONNECTED || use->index != 0)
            return false;
    return true;
}

/* FULLY_CONNECTED(RESHAPE(x)) = FULLY_CONNECTED(x), since the kernel flattens its operand */
static Value *fuse_flatten(Builder *b, Node *node)
{
    const Node *reshape = get_first_producer(node);
    if (get_node_builtin(reshape) != TFL_RESHAPE ||
        !operator_unpack(get_scratch(b), reshape).is_lowered || get_rank(node->out[0]) != 2 ||
        get_rank(reshape->in[0]) < 2 || get_rank(reshape->in[0]) > XNNPACK_MAX_RANK ||
        !dim_is_const(get_dim(reshape->in[0], get_rank(reshape->in[0]) - 1)))
        return NULL;
    Operator op = operator_unpack(get_scratch(b), node);
    if (get_option(&op, OPTION_KEEP_DIMS) || !feeds_only_layers(node->in[0]) ||
        !begin_in_place_rewrite(b, node))
        return NULL;
    node_set_operand(node, 0, reshape->in[0]);
    return signal_rewritten(b);
}

/* RESHAPE(RESHAPE(x)) = RESHAPE(x). Lowering adds reshapes after the shared rules have run. */
static Value *fuse_reshapes(Builder *b, Node *node)
{
    const Node *inner = get_first_producer(node);
    if (get_node_builtin(inner) != TFL_RESHAPE ||
        !operator_unpack(get_scratch(b), inner).is_lowered ||
        operator_unpack(get_scratch(b), inner).result_metadata.count ||
        !operator_unpack(get_scratch(b), node).is_lowered || !begin_in_place_rewrite(b, node))
        return NULL;
    node_set_operand(node, 0, inner->in[0]);
    if (shape_is_equal(node->in[0]->shape, node->out[0]->shape) && !value_is_output(node->out[0]) &&
        !operator_unpack(get_scratch(b), node).result_metadata.count)
        return node->in[0];
    return signal_rewritten(b);
}

/* f(x, c[1,1,1]) = f(unsqueeze(x), c). Lowering would do it, but too late for the reshape to move.
 */
static Value *add_axes_early(Builder *b, Node *node)
{
    int index = find_operand_to_unsqueeze(node);
    if (index < 0)
        return NULL;
    return build_with_operand(b, node, index,
                              build_to_rank(b, node->in[index], get_rank(node->out[0])));
}

static Value *apply_lowering(Builder *b, Node *node, void *data)
{
    (void)data;
    return lower_to_operator(b, node);
}

/* Visits nodes in reverse order, so that the producers of a node are still core nodes when it is
 * lowered. Nodes that a lowering adds are lowered in turn. */
static void lower_operators(Builder *b, Graph *graph)
{
    Nodes worklist = {0};
    FOR_NODES (node, graph)
        PUSH(get_scratch(b), worklist, node);
    while (worklist.count) {
        Node *node = POP(worklist);
        if (!node->graph || node->foreign)
            continue;
        if (!rewrite_with_function(b, node, apply_lowering, NULL))
            fail(b->cx, NF_UNSUPPORTED, "%s: %s", node_get_label(node), node->decline_reason);
        FOR_EACH (built, b->built)
            PUSH(get_scratch(b), worklist, *built);
    }
}

static const Rule early_rules[] = {
    {"add-axes-early", "Reshape the operand whose rank a one-element operand would raise",
     add_axes_early, .traits = ELEMENTWISE},
};

static const Rule integer_rules[] = {
    {"fuse-integer-kernel", "Run a quantized group as one integer kernel", fuse_integer_kernel,
     .flags = KEEPS_QUANTIZED},
};

static const Rule fusion_rules[] = {
    {"fuse-activation",
     "Fuse an activation into the operator before it",
     fuse_activation,
     {OP_RELU, OP_CLIP},
     .flags = KEEPS_QUANTIZED},
    {"extend-concat",
     "Reuse a concatenation of all operands but the last",
     extend_concat,
     {OP_CONCAT}},
    {"fuse-slice-squeeze", "Drop and add axes of size 1 while slicing", fuse_slice_squeeze,
     .traits = RESHAPES},
};

static const Rule operator_rules[] = {
    {"fuse-reshapes", "Skip a RESHAPE that feeds another", fuse_reshapes, .foreign = "tfl.RESHAPE"},
    {"fuse-flatten", "Let FULLY_CONNECTED flatten its own operand", fuse_flatten,
     .foreign = "tfl.FULLY_CONNECTED"},
};

static const RuleSet early_set = {.kind = RULE_OPTIMIZE, RULES(early_rules)};
static const RuleSet integer_set = {.kind = RULE_LOWER, RULES(integer_rules)};
static const RuleSet fusion_set = {.kind = RULE_OPTIMIZE, RULES(fusion_rules)};
static const RuleSet operator_set = {.kind = RULE_OPTIMIZE, RULES(operator_rules)};

const Pass tflite_early_pass = {"before-legalizing",
                                "Add the reshapes that lowering needs, so that they are optimized",
                                &early_set};
const Pass tflite_empty_guard_pass = {"guard-empty-tensors",
                                      "Pad what may be empty for the kernels that would fail on it",
                                      .run = find_data_dependent_sizes, .kind = RULE_LOWER};
const Pass tflite_integer_pass = {"integer-kernels", "Fuse quantized groups", &integer_set};
const Pass tflite_fusion_pass = {"operator-fusions", "Fuse core nodes into operators", &fusion_set};
const Pass tflite_cleanup_pass = {"operator-cleanup", "Remove redundant operators", &operator_set};
const Pass tflite_lowering_pass = {"lower-operators", "Turn each node into a builtin operator",
                                   .run = lower_operators, .kind = RULE_LOWER, .is_required = true};
const Pass tflite_quantization_pass = {"settle-quantization",
                                       "Give each tensor its scale and zero point",
                                       .run = propagate_quantization, .kind = RULE_LOWER};
