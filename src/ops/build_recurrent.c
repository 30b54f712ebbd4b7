#include "ops/build_recurrent.h"

#include "ops/build_loop.h"
#include "ops/build_sizes.h"
#include "ops/build_slices.h"
#include "ops/formula.h"

/* The core ops' cells */

int count_directions(const Node *layer)
{
    return layer->attrs->direction == DIRECTION_BOTH ? 2 : 1;
}

bool is_backward_direction(const Node *layer, int direction)
{
    return direction == 1 || layer->attrs->direction == DIRECTION_BACKWARD;
}

static int count_states(const Cell *cell)
{
    return core_ops[cell->op].results - 1;
}

static Value *slice_rows(Builder *b, Value *x, int64_t first, int64_t end)
{
    return x ? build_slice(b, x, 0, first, end) : NULL;
}

static Value *select_direction(Builder *b, Value *operand, int direction)
{
    Value *row = slice_rows(b, operand, direction, direction + 1);
    return row ? build_squeeze(b, row, AXIS(0)) : NULL;
}

Value *build_linear(Builder *b, Value *x, Value *weights, Value *bias)
{
    return BUILD_WITH(b, OP_MATMUL, ATTRS(.transpose_b = true), x, weights, bias);
}

Value *build_initial_state(Builder *b, Value *state, Value *x, Dim size)
{
    return state ? state : build_filled(b, x->elem, &(Shape){2, {get_dim(x, 1), size}}, 0, x);
}

Cell build_cell(Builder *b, const Node *layer, int direction)
{
    enum { INPUT, INPUT_WEIGHTS, STATE_WEIGHTS, BIAS, LENGTHS, FIRST_STATE };
    Cell cell = {layer->op->id, is_backward_direction(layer, direction)};
    int64_t size = layer->attrs->size;
    int64_t rows = size * (cell.op == OP_LSTM ? GATE_COUNT : cell.op == OP_GRU ? 3 : 1);
    Value *x = layer->in[INPUT], *biases = select_direction(b, layer->in[BIAS], direction);
    Value *weights = select_direction(b, layer->in[INPUT_WEIGHTS], direction);
    cell.input_projection = build_linear(b, x, weights, slice_rows(b, biases, 0, rows));
    cell.weights = select_direction(b, layer->in[STATE_WEIGHTS], direction);
    cell.bias = slice_rows(b, biases, rows, 2 * rows);
    if (cell.op == OP_GRU && !layer->attrs->late_reset) {
        cell.candidate_weights = slice_rows(b, cell.weights, rows - size, rows);
        cell.candidate_bias = slice_rows(b, cell.bias, rows - size, rows);
        cell.weights = slice_rows(b, cell.weights, 0, rows - size);
        cell.bias = slice_rows(b, cell.bias, 0, rows - size);
    }
    for (int i = 0; i < count_states(&cell); i++) {
        Value *initial = select_direction(b, layer->in[FIRST_STATE + i], direction);
        cell.states[i] = build_initial_state(b, initial, x, dim_from_int(size));
    }
    return cell;
}

/* One step. `cell->input_projection` is that of this step, and `cell->states` are updated. */

static Value *apply_activation(Builder *b, const Cell *cell, CellPart part, Value *x)
{
    return cell->activate ? cell->activate(b, x, part, cell->data)
                          : BUILD(b, part == PART_GATE ? OP_SIGMOID : OP_TANH, x);
}

static Value *build_symmetric_clip(Builder *b, Value *x, float bound)
{
    return bound > 0 ? FORMULA_WITH(b, ATTRS(.gamma = bound), "x: clip(x, -gamma, gamma)", x) : x;
}

/* Delegates support a split only if its parts have equal sizes. */
static Value *const *split_gates(Builder *b, Value *sums, int count)
{
    return build_node(b, OP_SPLIT, ATTRS(.axis = 1), &sums, 1, count)->out;
}

static Value *build_gate(Builder *b, const Cell *cell, Value *const *sums, LstmGate gate)
{
    Value *sum = sums[gate - (cell->coupling == DERIVED_INPUT_GATE)];
    if (cell->peepholes[gate])
        sum = FORMULA(b, "sum, c, p: sum + c * p", sum, cell->states[1], cell->peepholes[gate]);
    if (cell->norm_scales[gate])
        sum = BUILD_WITH(b, OP_LAYER_NORM, ATTRS(.axes = AXIS(1), .epsilon = cell->norm_epsilon),
                         sum, cell->norm_scales[gate], cell->norm_biases[gate]);
    return apply_activation(b, cell, gate == GATE_CANDIDATE ? PART_CANDIDATE : PART_GATE, sum);
}

static Value *build_lstm_step(Builder *b, Cell *cell, Value *all_sums)
{
    Value *const *sums =
        split_gates(b, all_sums, GATE_COUNT - (cell->coupling == DERIVED_INPUT_GATE));
    Value *input_gate =
        cell->coupling == DERIVED_FORGET_GATE ? build_gate(b, cell, sums, GATE_INPUT) : NULL;
    Value *forget =
        input_gate ? FORMULA(b, "g: 1 - g", input_gate) : build_gate(b, cell, sums, GATE_FORGET);
    Value *retained = BUILD(b, OP_MUL, forget, cell->states[1]);
    if (!input_gate)
        input_gate = cell->coupling == DERIVED_INPUT_GATE ? FORMULA(b, "g: 1 - g", forget)
                                                          : build_gate(b, cell, sums, GATE_INPUT);
    Value *added = BUILD(b, OP_MUL, input_gate, build_gate(b, cell, sums, GATE_CANDIDATE));
    cell->states[1] = build_symmetric_clip(b, BUILD(b, OP_ADD, retained, added), cell->cell_clip);
    Value *output = build_gate(b, cell, sums, GATE_OUTPUT);
    Value *state =
        BUILD(b, OP_MUL, output, apply_activation(b, cell, PART_CELL_STATE, cell->states[1]));
    if (!cell->projection)
        return state;
    state = build_linear(b, state, cell->projection, cell->projection_bias);
    return build_symmetric_clip(b, state, cell->projection_clip);
}

static Value *build_gru_step(Builder *b, const Cell *cell, Value *state_projection)
{
    enum { UPDATE, RESET, CANDIDATE, GATES };
    bool resets_first = cell->candidate_weights != NULL;
    Value *const *input_projection = split_gates(b, cell->input_projection, GATES);
    Value *const *state_parts = split_gates(b, state_projection, GATES - resets_first);
    Value *reset = apply_activation(b, cell, PART_GATE,
                                    BUILD(b, OP_ADD, input_projection[RESET], state_parts[RESET]));
    Value *gated_state =
        BUILD(b, OP_MUL, reset, resets_first ? cell->states[0] : state_parts[CANDIDATE]);
    if (resets_first)
        gated_state = build_linear(b, gated_state, cell->candidate_weights, cell->candidate_bias);
    Value *candidate = apply_activation(b, cell, PART_CANDIDATE,
                                        BUILD(b, OP_ADD, input_projection[CANDIDATE], gated_state));
    Value *update = apply_activation(
        b, cell, PART_GATE, BUILD(b, OP_ADD, input_projection[UPDATE], state_parts[UPDATE]));
    return FORMULA(b, "state, new, z: new + z * (state - new)", cell->states[0], candidate, update);
}

static Value *build_next_state(Builder *b, Cell *cell)
{
    Value *state_projection = build_linear(b, cell->states[0], cell->weights, cell->bias);
    if (cell->op == OP_GRU)
        return build_gru_step(b, cell, state_projection);
    Value *sums = BUILD(b, OP_ADD, cell->input_projection, state_projection);
    return cell->op == OP_LSTM ? build_lstm_step(b, cell, sums)
                               : apply_activation(b, cell, PART_CANDIDATE, sums);
}

static void build_step(Builder *b, Cell *cell, Value *time, Value *lengths)
{
    Value *previous[MAX_STATES] = {cell->states[0], cell->states[1]};
    cell->outputs = cell->states[0] = build_next_state(b, cell);
    if (!lengths)
        return;
    Value *running = BUILD(b, OP_LESS, build_cast(b, time, lengths->elem), lengths);
    cell->outputs = FORMULA(b, "y, running: select(running, y, 0)", cell->outputs, running);
    for (int i = 0; i < count_states(cell); i++)
        cell->states[i] = BUILD(b, OP_SELECT, running, cell->states[i], previous[i]);
}

/* All steps */

static void capture_step(LoopBuilder *body, Cell *cell, Value *time)
{
    cell->input_projection =
        BUILD(&body->body, OP_GATHER, loop_capture(body, cell->input_projection), time);
    Value **tensors[] = {&cell->weights,        &cell->bias,       &cell->candidate_weights,
                         &cell->candidate_bias, &cell->projection, &cell->projection_bias};
    for (size_t i = 0; i < COUNT_OF(tensors); i++)
        *tensors[i] = loop_capture(body, *tensors[i]);
    for (int gate = 0; gate < GATE_COUNT; gate++) {
        cell->peepholes[gate] = loop_capture(body, cell->peepholes[gate]);
        cell->norm_scales[gate] = loop_capture(body, cell->norm_scales[gate]);
        cell->norm_biases[gate] = loop_capture(body, cell->norm_biases[gate]);
    }
}

static void build_step_loop(Builder *b, Recurrence *layer)
{
    Cell *cells = layer->cells, *end = cells + layer->count;
    Value *count = build_axis_size(b, layer->x, 0, ELEM_I64);
    LoopBuilder body = loop_begin(b, count);
    for (Cell *cell = cells; cell < end; cell++)
        for (int i = 0; i < count_states(cell); i++)
            cell->states[i] = loop_carry(&body, cell->states[i]);

    Value *lengths = loop_capture(&body, layer->lengths);
    for (Cell *cell = cells; cell < end; cell++) {
        Value *time = build_cast(&body.body, body.iteration, layer->time_elem);
        if (cell->backward) {
            Value *last = FORMULA(b, "n: n - 1", build_cast(b, count, layer->time_elem));
            time = BUILD(&body.body, OP_SUB, loop_capture(&body, last), time);
        }
        capture_step(&body, cell, time);
        build_step(&body.body, cell, time, lengths);
        for (int i = 0; i < count_states(cell); i++)
            loop_yield(&body, cell->states[i]);
    }
    for (Cell *cell = cells; cell < end; cell++)
        loop_yield(&body, cell->outputs);

    Value *const *results = loop_end(b, &body)->out;
    for (Cell *cell = cells; cell < end; cell++)
        for (int i = 0; i < count_states(cell); i++)
            cell->states[i] = *results++;
    for (Cell *cell = cells; cell < end; cell++, results++)
        cell->outputs = cell->backward ? build_reverse(b, *results, AXIS(0)) : *results;
}

void build_steps(Builder *b, Recurrence *layer)
{
    if (layer->lengths)
        layer->lengths = build_unsqueeze(b, layer->lengths, AXIS(1));
    if (!dim_is(get_dim(layer->x, 0), 1)) {
        build_step_loop(b, layer);
        return;
    }
    for (Cell *cell = layer->cells; cell < layer->cells + layer->count; cell++) {
        cell->input_projection = build_squeeze(b, cell->input_projection, AXIS(0));
        build_step(b, cell, build_int(b, ELEM_I32, 0), layer->lengths);
        cell->outputs = build_unsqueeze(b, cell->outputs, AXIS(0));
    }
}

/* The final state of an empty sequence is zero, not the initial state. */
Value *build_layer_result(Builder *b, const Recurrence *layer, int index)
{
    Value *parts[MAX_DIRECTIONS] = {0};
    int axis = index == 0;
    for (int i = 0; i < layer->count; i++) {
        const Cell *cell = &layer->cells[i];
        parts[i] = build_unsqueeze(b, index ? cell->states[index - 1] : cell->outputs, AXIS(axis));
    }
    Value *all = build_concat(b, parts, layer->count, axis);
    return index && layer->lengths
               ? FORMULA(b, "state, n: select(n > 0, state, 0)", all, layer->lengths)
               : all;
}
