/* Recurrent layers as layers that only run forwards, or as a loop over their steps. */
#include "ops/build_recurrent.h"
#include "ops/build_slices.h"
#include "passes/decompose/decompose.h"

enum { INPUT, INPUT_WEIGHTS, STATE_WEIGHTS, BIAS, LENGTHS };

static Value *build_directed_sequence(Builder *b, const Node *node, int direction, Value *sequence)
{
    return is_backward_direction(node, direction) ? build_reverse(b, sequence, AXIS(0)) : sequence;
}

/* Returns the slice of `operand` for `direction`, or NULL if `operand` is NULL. */
static Value *slice_direction(Builder *b, Value *operand, int direction)
{
    return operand ? build_slice(b, operand, 0, direction, direction + 1) : NULL;
}

/* Each direction is a forward layer on the sequence in that order, and its final state is its last
 * output. An LSTM's final cell state cannot be recovered that way. */
static Value *convert_to_forward_layers(Builder *b, Node *node)
{
    bool uses_cell_state = is_op(node, OP_LSTM) && node->out[2]->uses;
    if (node->in[LENGTHS] || uses_cell_state ||
        (node->attrs->direction == DIRECTION_FORWARD && !node->out[1]->uses))
        return NULL;
    Attrs attrs = *node->attrs;
    attrs.direction = DIRECTION_FORWARD;
    Value **operands = copy_operands(b, node), *outputs[MAX_DIRECTIONS], *states[MAX_DIRECTIONS];
    for (int direction = 0; direction < count_directions(node); direction++) {
        operands[INPUT] = build_directed_sequence(b, node, direction, node->in[INPUT]);
        for (int i = INPUT_WEIGHTS; i < node->in_count; i++)
            operands[i] = slice_direction(b, node->in[i], direction);
        Value *y = keep_if_supported(b, build_copy(b, node, &attrs, operands)->out[0]);
        if (!y)
            return NULL;
        states[direction] = build_squeeze(b, build_slice(b, y, 0, -1, INT64_MAX), AXIS(1));
        outputs[direction] = build_directed_sequence(b, node, direction, y);
    }
    add_replacement(b, node->out[1], build_concat(b, states, count_directions(node), 0));
    return build_concat(b, outputs, count_directions(node), 1);
}

static Value *convert_to_step_loop(Builder *b, Node *node)
{
    if (!dim_is_const(get_dim(node->in[STATE_WEIGHTS], 1)))
        return DECLINE(b, "dim 1 of the recurrent weights must be constant; their shape is %s",
                       format_value_shape(b, node->in[STATE_WEIGHTS]));
    Recurrence layer = {node->in[INPUT], node->in[LENGTHS], target_get_dim_elem(get_target(b))};
    for (; layer.count < count_directions(node); layer.count++)
        layer.cells[layer.count] = build_cell(b, node, layer.count);
    build_steps(b, &layer);
    for (int i = 0; i < node->out_count; i++)
        if (node->out[i]->uses)
            add_replacement(b, node->out[i], build_layer_result(b, &layer, i));
    return signal_rewritten(b);
}

static const Rule rules[] = {
    {"recur-forwards", "Run each direction of a recurrent layer as a forward layer",
     convert_to_forward_layers, .ops = {OP_LSTM, OP_GRU, OP_RNN}},
    {"recur-in-steps", "Write a recurrent layer as a loop over its steps", convert_to_step_loop,
     .ops = {OP_LSTM, OP_GRU, OP_RNN}},
};

const RuleSet decompose_recurrent_rules = {"decompose-recurrent", RULE_DECOMPOSE, RULES(rules)};
