/* The `onert` target: the operators of Circle that the CPU back end of onert runs. */
#include "formats/tflite/write/lower.h"
#include "targets/registry.h"

/* The operators that onert 0.1 runs, although no core op is lowered to them for Circle. */
static const bool source_only_operators[TFL_COUNT] = {
    [TFL_SELECT] = true,     [TFL_REVERSE_V2] = true, [TFL_RANK] = true,
    [TFL_ZEROS_LIKE] = true, [TFL_ROPE] = true,       [TFL_UNIDIRECTIONAL_SEQUENCE_LSTM] = true,
    [TFL_VARIABLE] = true,   [TFL_CUSTOM] = true,
};

static const char missing_operator[] = "onert's CPU back end has no such operator";

static bool has_groups(const Node *conv)
{
    const Value *x = conv->in_count >= 2 ? conv->in[0] : NULL, *weights = x ? conv->in[1] : NULL;
    return weights && get_rank(x) == 4 && get_rank(weights) == 4 &&
           dim_differs(get_dim(x, 3), get_dim(weights, 3));
}

/* Checks an operator of the source. One that fails is imported and decomposed instead. */
static const char *check_operator(const Node *node)
{
    BuiltinId id = get_node_builtin(node);
    if (id == TFL_INSTANCE_NORM ||
        !(source_only_operators[id] || onert_has_operator(&builtins[id])))
        return missing_operator;
    if (id == TFL_SPLIT_V)
        return "onert 0.1 computes SPLIT_V wrongly";
    return id == TFL_CONV_2D && has_groups(node) ? "onert's CONV_2D requires groups 1" : NULL;
}

static const char *check_node(const Target *target, const Node *node)
{
    if (node->foreign)
        return check_operator(node);
    return is_op(node, OP_INSTANCE_NORM) ? missing_operator : tflite_check_node(target, node);
}

void onert_describe_target(Target *target, Model *model)
{
    (void)model;
    target->get_unsupported_reason = check_node;
}
