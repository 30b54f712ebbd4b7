/* Fusion of recurrent cells in the body of a loop.
 *
 * The argument of each gate is decomposed into input * W + state * R + bias, however the source
 * grouped its matmuls, concatenated their operands or split their results. A matched cell becomes a
 * recurrent layer before the loop, and the loop then only reads the layer's outputs. Stacked cells
 * are extracted one at a time, and the loop is removed when it has no other work. */
#include "ir/loop.h"
#include "ops/data_movement.h"
#include "passes/fuse/fuse.h"
#include "passes/simplify/axis_slice.h"

enum { MAX_GATES = 4, MAX_SUM_DEPTH = 8 };
enum { INPUT_WEIGHTS, STATE_WEIGHTS };

/* The gate order of the lstm and gru ops. */
enum { LSTM_INPUT, LSTM_OUTPUT, LSTM_FORGET, LSTM_CANDIDATE };
enum { GRU_UPDATE, GRU_RESET, GRU_CANDIDATE };

typedef struct Gate {
    Value *weights[2]; /* [size, features] and [size, size] */
    Value *bias;       /* [size] */
    Value *state;      /* The value that weights[STATE_WEIGHTS] multiplies. */
} Gate;

typedef struct Cell {
    Builder *b;
    Node *loop;
    int state, cell_state; /* Loop-carried indices. Only an lstm has a cell state. */
    int64_t hidden_size;
    Value *sequence; /* The input sequence, defined outside the loop. */
    Gate gates[MAX_GATES];
    int gate_count;
    Value *late_bias; /* The part of a gru's candidate bias that the reset gate scales. */
} Cell;

/* Returns x if `step` is gather(x, iteration), x is defined outside `loop`, and `loop` visits all
 * of x; otherwise NULL. */
static Value *match_sequence_element(const Node *loop, const Value *step)
{
    const Node *gather = match_producer(step, OP_GATHER);
    const Value *limit = loop->in[LOOP_LIMIT], *first = loop->in[LOOP_CONDITION];
    int64_t offset;
    if (!gather || gather->attrs->axis != 0 || !limit || (first && !is_number(first, 1)) ||
        !match_induction_variable(loop, gather->in[1], &offset) || offset != 0)
        return NULL;
    const Value *condition = graph_get_output(loop->bodies[0], 0);
    if (!is_number(condition, 1) && condition != graph_get_input(loop->bodies[0], LOOP_CONDITION))
        return NULL;
    Value *sequence = get_outer_value(loop->bodies[0], gather->in[0]);
    return sequence && get_rank(sequence) > 0 &&
                   dim_is_equal(get_dim(sequence, 0), get_entry(limit, 0))
               ? sequence
               : NULL;
}

/* Gates */

static void accumulate_term(Builder *b, Value **sum, Value *term)
{
    *sum = *sum ? BUILD(b, OP_ADD, *sum, term) : term;
}

/* Returns the source of the column splits and slices that produce `value`, and adds their offsets
 * to `first`. */
static Value *skip_column_slices(Value *value, int64_t *first)
{
    AxisSlice slice;
    Value *source;
    while ((source = match_axis_slice(value, &slice)) && get_rank(source) == 2 && slice.axis == 1 &&
           !slice.drops_axis && axis_slice_is_static(&slice)) {
        *first += slice.start.offset;
        value = source;
    }
    return value;
}

static bool add_bias(const Cell *cell, Gate *gate, Value *bias, int64_t first)
{
    Builder *b = cell->b;
    Dim count = shape_get_count(bias->shape);
    if ((get_rank(bias) == 2 && !dim_is(get_dim(bias, 0), 1)) ||
        !can_move_shift(b, bias, NULL, ROUNDED_OPERAND))
        return false;
    bias = build_reshape(b, bias, &(Shape){1, {count}});
    bias = count.offset == 1 ? BUILD(b, OP_EXPAND, bias, build_ints(b, INTS(cell->hidden_size)))
                             : build_slice(b, bias, 0, first, first + cell->hidden_size);
    accumulate_term(b, &gate->bias, bias);
    return true;
}

static bool add_factor(Cell *cell, Gate *gate, Value *factor, Value *weights)
{
    Value *sequence = match_sequence_element(cell->loop, factor);
    Value **known = sequence ? &cell->sequence : &gate->state;
    if (*known && *known != (sequence ? sequence : factor))
        return false;
    *known = sequence ? sequence : factor;
    accumulate_term(cell->b, &gate->weights[sequence ? INPUT_WEIGHTS : STATE_WEIGHTS], weights);
    return true;
}

static bool add_matmul(Cell *cell, Gate *gate, const Node *matmul, int64_t first)
{
    Builder *b = cell->b;
    Value *weights = matmul->in[1];
    if (matmul->attrs->transpose_a || !is_constant(weights) || get_rank(weights) != 2 ||
        get_rank(matmul->in[0]) != 2)
        return false;
    if (!matmul->attrs->transpose_b)
        weights = build_transpose(b, weights, perm_make_swap(2, 0, 1));
    weights = build_slice(b, weights, 0, first, first + cell->hidden_size);
    const Node *concat = match_producer(matmul->in[0], OP_CONCAT);
    if (!concat || concat->attrs->axis != 1)
        return add_factor(cell, gate, matmul->in[0], weights);
    int64_t start = 0;
    for (int i = 0; i < concat->in_count; i++) {
        Dim width = get_dim(concat->in[i], 1);
        if (!dim_is_const(width) ||
            !add_factor(cell, gate, concat->in[i],
                        build_slice(b, weights, 1, start, start + width.offset)))
            return false;
        start += width.offset;
    }
    return true;
}

/* Adds the terms of `sum` to `gate`, whose columns start at `first`. */
static bool add_terms(Cell *cell, Gate *gate, Value *sum, int64_t first, int depth)
{
    if (is_constant(sum))
        return get_rank(sum) <= 2 && add_bias(cell, gate, sum, first);
    if (depth == MAX_SUM_DEPTH || get_rank(sum) != 2 ||
        !dim_is_less_equal(dim_from_int(first + cell->hidden_size), get_dim(sum, 1)))
        return false;
    sum = skip_column_slices(sum, &first);
    const Node *add = match_producer(sum, OP_ADD), *matmul = match_producer(sum, OP_MATMUL);
    if (add)
        return add_terms(cell, gate, add->in[0], first, depth + 1) &&
               add_terms(cell, gate, add->in[1], first, depth + 1);
    return matmul && add_matmul(cell, gate, matmul, first) &&
           (!matmul->in[2] || add_terms(cell, gate, matmul->in[2], first, depth + 1));
}

static bool has_hidden_shape(const Cell *cell, const Value *value)
{
    return value && get_rank(value) == 2 && dim_is(get_dim(value, 1), cell->hidden_size);
}

/* Returns whether `value` is activation(input * W + state * R + bias). */
static bool match_gate(Cell *cell, int index, Value *value, OpId activation, const Value *state)
{
    int64_t first = 0;
    const Node *node = has_hidden_shape(cell, value)
                           ? match_producer(skip_column_slices(value, &first), activation)
                           : NULL;
    Gate *gate = &cell->gates[index];
    *gate = (Gate){0};
    return node && add_terms(cell, gate, node->in[0], first, 0) && gate->weights[INPUT_WEIGHTS] &&
           gate->state && (!state || gate->state == state);
}

/* Cells */

static Value *get_hidden_state(const Cell *cell)
{
    return get_carried_input(cell->loop, cell->state);
}

static bool match_sigmoid(Cell *cell, int index, Value *value)
{
    return match_gate(cell, index, value, OP_SIGMOID, get_hidden_state(cell));
}

/* tanh(...) */
static bool match_rnn(Cell *cell, Value *next)
{
    cell->gate_count = 1;
    return match_gate(cell, 0, next, OP_TANH, get_hidden_state(cell));
}

/* forget * cell_state + input * candidate, where the first term is operand `side` of `sum` */
static bool match_cell_state(Cell *cell, const Node *sum, int side)
{
    const Node *forget_term = match_single_use_producer(sum->in[side], OP_MUL);
    const Node *input_term = match_producer(sum->in[!side], OP_MUL);
    for (int i = 0; i < 2 && forget_term && input_term; i++) {
        cell->cell_state = find_carried_index(cell->loop, forget_term->in[i]);
        if (cell->cell_state < 0 || get_carried_next(cell->loop, cell->cell_state) != sum->out[0] ||
            !has_single_use(forget_term->in[i]) ||
            !match_sigmoid(cell, LSTM_FORGET, forget_term->in[!i]))
            continue;
        for (int j = 0; j < 2; j++)
            if (match_sigmoid(cell, LSTM_INPUT, input_term->in[j]) &&
                match_gate(cell, LSTM_CANDIDATE, input_term->in[!j], OP_TANH,
                           get_hidden_state(cell)))
                return true;
    }
    return false;
}

/* output * tanh(next cell_state) */
static bool match_lstm(Cell *cell, Value *next)
{
    const Node *product = match_producer(next, OP_MUL);
    cell->gate_count = 4;
    for (int i = 0; i < 2 && product; i++) {
        const Node *tanh_node = match_single_use_producer(product->in[i], OP_TANH);
        const Node *sum = tanh_node ? match_producer(tanh_node->in[0], OP_ADD) : NULL;
        if (sum && sum->out[0]->use_count == 2 &&
            match_sigmoid(cell, LSTM_OUTPUT, product->in[!i]) &&
            (match_cell_state(cell, sum, 0) || match_cell_state(cell, sum, 1)))
            return true;
    }
    cell->cell_state = -1;
    return false;
}

/* tanh(input * W + bias + reset * (state * R + late bias)) */
static bool match_late_reset(Cell *cell, const Value *candidate)
{
    const Node *tanh_node = match_producer(candidate, OP_TANH);
    const Node *sum = tanh_node ? match_producer(tanh_node->in[0], OP_ADD) : NULL;
    for (int order = 0; order < 4 && sum; order++) {
        const Node *scaled = match_producer(sum->in[order / 2], OP_MUL);
        Gate early = {0}, late = {0};
        if (!scaled || !match_sigmoid(cell, GRU_RESET, scaled->in[order % 2]) ||
            !add_terms(cell, &early, sum->in[!(order / 2)], 0, 0) ||
            !add_terms(cell, &late, scaled->in[!(order % 2)], 0, 0) ||
            !early.weights[INPUT_WEIGHTS] || early.state || late.weights[INPUT_WEIGHTS] ||
            late.state != get_hidden_state(cell))
            continue;
        early.weights[STATE_WEIGHTS] = late.weights[STATE_WEIGHTS];
        cell->gates[GRU_CANDIDATE] = early;
        cell->late_bias = late.bias
                              ? late.bias
                              : build_splat(cell->b, candidate->elem,
                                            &(Shape){1, {dim_from_int(cell->hidden_size)}}, 0);
        return true;
    }
    return false;
}

/* tanh(input * W + (reset * state) * R + bias) */
static bool match_early_reset(Cell *cell, Value *candidate)
{
    if (!match_gate(cell, GRU_CANDIDATE, candidate, OP_TANH, NULL))
        return false;
    const Node *scaled = match_producer(cell->gates[GRU_CANDIDATE].state, OP_MUL);
    return match_sigmoid(cell, GRU_RESET, get_other_operand(scaled, get_hidden_state(cell)));
}

/* update * state + (1 - update) * candidate */
typedef struct Interpolation {
    Value *update, *state, *candidate;
    bool has_single_uses; /* Its terms have no other users. */
} Interpolation;

static bool match_interpolation(const Node *sum, Interpolation *mix)
{
    for (int order = 0; order < 4 && sum; order++) {
        const Node *state_term = match_producer(sum->in[order / 2], OP_MUL);
        const Node *candidate_term = match_producer(sum->in[!(order / 2)], OP_MUL);
        const Node *complement =
            candidate_term ? match_producer(candidate_term->in[order % 2], OP_SUB) : NULL;
        if (!complement || !is_number(complement->in[0], 1) ||
            !get_other_operand(state_term, complement->in[1]))
            continue;
        *mix = (Interpolation){complement->in[1], get_other_operand(state_term, complement->in[1]),
                               candidate_term->in[!(order % 2)],
                               has_single_use(sum->in[0]) && has_single_use(sum->in[1]) &&
                                   has_single_use(complement->out[0])};
        return true;
    }
    return false;
}

static bool match_gru(Cell *cell, Value *next)
{
    Interpolation mix;
    cell->gate_count = 3;
    return match_interpolation(match_producer(next, OP_ADD), &mix) &&
           mix.state == get_hidden_state(cell) && has_hidden_shape(cell, mix.candidate) &&
           match_sigmoid(cell, GRU_UPDATE, mix.update) &&
           (match_early_reset(cell, mix.candidate) || match_late_reset(cell, mix.candidate));
}

/* update * state + (1 - update) * candidate = candidate + update * (state - candidate), for a cell
 * that is not fused. The cancellation error is small only because |candidate| <= 1. */
static Value *simplify_interpolation(Builder *b, Node *sum)
{
    Interpolation mix;
    if (!match_interpolation(sum, &mix) || !mix.has_single_uses ||
        !match_producer(mix.candidate, OP_TANH) || mix.candidate->shape != sum->out[0]->shape)
        return NULL;
    Value *change = BUILD(b, OP_SUB, mix.state, mix.candidate);
    return BUILD(b, OP_ADD, mix.candidate, BUILD(b, OP_MUL, mix.update, change));
}

/* Layers */

static Value *concat_gate_rows(Builder *b, Value *const *parts, int count)
{
    return build_unsqueeze(b, build_concat(b, parts, count, 0), AXIS(0));
}

static Value *build_layer_weights(const Cell *cell, int source)
{
    Value *parts[MAX_GATES];
    for (int i = 0; i < cell->gate_count; i++)
        parts[i] = cell->gates[i].weights[source];
    return concat_gate_rows(cell->b, parts, cell->gate_count);
}

static Value *build_layer_bias(const Cell *cell)
{
    Value *parts[2 * MAX_GATES];
    Value *zeros = build_splat(cell->b, cell->sequence->elem,
                               &(Shape){1, {dim_from_int(cell->hidden_size)}}, 0);
    for (int i = 0; i < cell->gate_count; i++) {
        parts[i] = cell->gates[i].bias ? cell->gates[i].bias : zeros;
        parts[cell->gate_count + i] =
            i == GRU_CANDIDATE && cell->late_bias ? cell->late_bias : zeros;
    }
    return concat_gate_rows(cell->b, parts, 2 * cell->gate_count);
}

static Value *build_initial_state(const Cell *cell, int carried)
{
    Value *initial = carried < 0 ? NULL : get_carried_initial(cell->loop, carried);
    const Node *filled = match_producer(initial, OP_EXPAND);
    if (!initial || is_number(filled ? filled->in[0] : initial, 0))
        return NULL;
    return build_unsqueeze(cell->b, initial, AXIS(0));
}

static Node *build_layer(const Cell *cell, OpId op)
{
    Shape state = {2, {get_dim(cell->sequence, 1), dim_from_int(cell->hidden_size)}};
    if (!shape_is_equal(get_carried_initial(cell->loop, cell->state)->shape, &state) ||
        (cell->cell_state >= 0 &&
         !shape_is_equal(get_carried_initial(cell->loop, cell->cell_state)->shape, &state)))
        return NULL;
    Value *operands[7] = {cell->sequence};
    operands[1] = build_layer_weights(cell, INPUT_WEIGHTS);
    operands[2] = build_layer_weights(cell, STATE_WEIGHTS);
    operands[3] = build_layer_bias(cell);
    operands[5] = build_initial_state(cell, cell->state);
    operands[6] = build_initial_state(cell, cell->cell_state);
    Attrs attrs = {.size = (int)cell->hidden_size, .late_reset = cell->late_bias != NULL};
    return build_node(cell->b, op, &attrs, operands, op_count_slots(&core_ops[op]),
                      core_ops[op].results);
}

static void replace_cell_by_layer(const Cell *cell, const Node *layer)
{
    Builder *b = cell->b, inside = builder_new(cell->loop->bodies[0]);
    Value *outputs = graph_capture(inside.graph, build_squeeze(b, layer->out[0], AXIS(1)));
    Value *output = BUILD(&inside, OP_GATHER, outputs, graph_get_input(inside.graph, LOOP_LIMIT));
    value_replace_uses(get_carried_next(cell->loop, cell->state), output);
    value_replace_uses(cell->loop->out[cell->state], build_squeeze(b, layer->out[1], AXIS(0)));
    if (cell->cell_state < 0)
        return;
    value_replace_uses(cell->loop->out[cell->cell_state], build_squeeze(b, layer->out[2], AXIS(0)));
    set_carried_next(cell->loop, cell->cell_state, get_carried_input(cell->loop, cell->cell_state));
}

static Value *fuse_cell(Builder *b, Node *loop)
{
    for (int i = 0; i < loop_count_carried(loop); i++) {
        Value *next = get_carried_next(loop, i);
        if (get_rank(next) != 2 || !elem_is_float(next->elem) || !dim_is_const(get_dim(next, 1)) ||
            next->shape != get_carried_input(loop, i)->shape ||
            get_dim(next, 1).offset > INT32_MAX / 8)
            continue;
        Cell cell = {b, loop, i, -1, get_dim(next, 1).offset};
        OpId op = match_rnn(&cell, next)    ? OP_RNN
                  : match_lstm(&cell, next) ? OP_LSTM
                  : match_gru(&cell, next)  ? OP_GRU
                                            : OP_NONE;
        const Node *layer = op == OP_NONE ? NULL : build_layer(&cell, op);
        if (layer && target_supports_node(b, layer) && begin_in_place_rewrite(b, loop)) {
            replace_cell_by_layer(&cell, layer);
            return signal_rewritten(b);
        }
    }
    return NULL;
}

/* A scan output of the elements of a sequence is that sequence, and the final carried value is its
 * last element. */
static Value *skip_copying_loop(Builder *b, Node *loop)
{
    bool found = false;
    for (int i = 0; i < loop->out_count; i++) {
        Value *sequence =
            loop->out[i]->uses ? match_sequence_element(loop, get_carried_next(loop, i)) : NULL;
        if (!sequence)
            continue;
        if (i < loop_count_carried(loop)) {
            if (get_carried_initial(loop, i)->shape != get_carried_next(loop, i)->shape)
                continue;
            Value *first = build_unsqueeze(b, get_carried_initial(loop, i), AXIS(0));
            if (dim_get_lower_bound(get_dim(sequence, 0)) == 0)
                sequence = BUILD(b, OP_CONCAT, first, sequence);
            sequence = build_squeeze(b, build_slice(b, sequence, 0, -1, INT64_MAX), AXIS(0));
        }
        add_replacement(b, loop->out[i], sequence);
        found = true;
    }
    return found ? signal_rewritten(b) : NULL;
}

static const Rule rules[] = {
    {"fuse-recurrent", "Recognize an LSTM, GRU or simple cell in a loop", fuse_cell, {OP_LOOP}},
    {"shorten-blend",
     "Interpolate a GRU's state and candidate with one multiplication",
     simplify_interpolation,
     {OP_ADD}},
    {"skip-copying-loop",
     "Replace loop results that only copy a sequence by that sequence",
     skip_copying_loop,
     {OP_LOOP}},
};

const RuleSet fuse_cell_rules = {"fuse-cells", RULE_OPTIMIZE, RULES(rules)};
