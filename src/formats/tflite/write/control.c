/* Lowering of loops and recurrent layers. */
#include "formats/tflite/write/lower.h"
#include "ir/loop.h"
#include "ops/build_recurrent.h"

/* Loops */

static BuiltinChoice choose_loop(const Node *node)
{
    return choose_if(loop_is_while(node), TFL_WHILE,
                     "WHILE supports only a scalar condition and loop-carried values");
}

/* LiteRT 2.4 treats a carried value as static if its first dim changes between 0 and 1. */
static bool may_miss_shape_change(const Node *loop)
{
    for (int i = 0; i < loop_count_carried(loop); i++) {
        const Value *now = get_carried_input(loop, i), *next = get_carried_next(loop, i);
        if (!shape_is_equal(now->shape, next->shape) &&
            (get_rank(now) < 1 || get_rank(next) < 1 ||
             dim_get_lower_bound(dim_add(get_dim(now, 0), get_dim(next, 0))) <= 1))
            return true;
    }
    return false;
}

/* WHILE also carries the condition and the captures, and its test only reads the condition. A dummy
 * value whose shape always changes makes the kernel track the shapes of all values. */
static Value *build_while(Builder *b, const Node *node)
{
    Graph *body = node->bodies[0], *test = graph_new(b->model);
    bool needs_dummy = may_miss_shape_change(node);
    int operand_count = node->in_count - LOOP_CONDITION, count = operand_count + needs_dummy;
    Value **initial = NEW_ARRAY(get_scratch(b), Value *, 2 * count), **carried = initial + count;
    memcpy(initial, node->in + LOOP_CONDITION, (size_t)operand_count * sizeof(Value *));
    graph_remove_input(body, LOOP_LIMIT);
    for (int i = 1 + node->out_count; i < operand_count; i++)
        graph_add_output(body, (Str){0}, graph_get_input(body, i));
    if (needs_dummy) {
        initial[operand_count] = build_splat(b, ELEM_I32, SHAPE(dim_from_int(1)), 0);
        graph_add_input(body, (Str){0}, ELEM_I32, SHAPE(DIM_UNKNOWN));
        graph_add_output(body, (Str){0}, build_splat(b, ELEM_I32, SHAPE(dim_from_int(2)), 0));
    }
    for (int i = 0; i < count; i++) {
        carried[i] = graph_get_input(body, i);
        graph_add_input(test, (Str){0}, carried[i]->elem, carried[i]->shape);
    }
    graph_add_output(test, (Str){0}, graph_get_input(test, 0));

    PendingOperator pending = {b, node, operator_new(TFL_WHILE)};
    set_operands(&pending, initial, count);
    Node *built = emit_operator(&pending, carried, count);
    node_set_bodies(built, (Graph *[]){test, body}, 2, 0);
    for (int i = 0; i < node->out_count; i++)
        add_replacement(b, node->out[i], built->out[i + 1]);
    return signal_rewritten(b);
}

/* Recurrent layers */

enum { INPUT, INPUT_WEIGHTS, STATE_WEIGHTS, BIAS, LENGTHS, STATE, CELL };

/* A kernel's operands are the input, the weights of each direction, the states of each, and some
 * that stay absent. Each group of gates has the order input, forget, cell, output. */
enum { FIRST_BIAS = 11, WEIGHT_COUNT = 17, OPERAND_COUNT = 24 };

static BuiltinChoice choose_lstm(const Node *node)
{
    BuiltinId id = count_directions(node) == 2 ? TFL_BIDIRECTIONAL_SEQUENCE_LSTM
                                               : TFL_UNIDIRECTIONAL_SEQUENCE_LSTM;
    if (node->attrs->direction == DIRECTION_BACKWARD || node->in[LENGTHS] || node->out[1]->uses ||
        node->out[2]->uses)
        return (BuiltinChoice){
            id, "the LSTM kernels support no backward direction, sequence lengths or final states"};
    if (dim_is(get_dim(node->in[INPUT], 0), 1))
        return (BuiltinChoice){
            id, "delegates run a sequence of length 1 only if the LSTM is decomposed"};
    for (int i = INPUT_WEIGHTS; i <= BIAS; i++)
        if (node->in[i] && !is_constant(node->in[i]) &&
            !(node->in[i]->producer && will_fold(node->in[i]->producer)))
            return (BuiltinChoice){id, "the LSTM kernels require constant weights"};
    return choose_if(dim_is_const(get_dim(node->in[INPUT], 1)), id,
                     "the LSTM kernels require a static batch size");
}

/* Returns block `n` of the flattened `weights`, in blocks of `shape`. */
static Value *get_weight_block(Builder *b, Value *weights, int n, const Shape *shape)
{
    int64_t size = shape_get_count(shape).offset;
    if (!weights->constant) {
        Value *flat = fold_reshape(b, weights, SHAPE(shape_get_count(weights->shape)));
        return fold_reshape(b, build_slice(b, flat, 0, n * size, (n + 1) * size), shape);
    }
    View view = {.rank = 1, .offset = n * size, .shape = {size}, .strides = {1}};
    return value_from_constant(
        b->model, constant_apply_view(b->model->arena, weights->constant, &view), shape);
}

static Value *build_gate_bias(Builder *b, Value *biases, int gate, const Shape *shape)
{
    if (!biases)
        return build_splat(b, ELEM_F32, shape, 0);
    Value *first = get_weight_block(b, biases, gate, shape);
    Value *second = get_weight_block(b, biases, GATE_COUNT + gate, shape);
    if (!biases->constant)
        return BUILD(b, OP_ADD, first, second);
    return value_from_constant(b->model,
                               constant_apply_arithmetic(b->model->arena, ARITHMETIC_ADD,
                                                         first->constant, second->constant),
                               shape);
}

/* The kernel keeps its states in variables, which would carry over into the next call. So another
 * operator writes the initial state there each time. */
static Value *reset_variable(Builder *b, Value *initial, const Shape *shape)
{
    double number = 0;
    bool fills = !initial || value_get_uniform(initial, &number);
    Value *sizes = make_constant_shape(b, shape), *like = value_new(b->model);
    value_set_type(b->model, like, ELEM_F32, shape);
    PendingOperator reset = {b, .op = operator_new(fills ? TFL_FILL : TFL_RESHAPE)};
    reset.op.has_options = false;
    if (fills)
        set_operands(&reset, OPERANDS(sizes, build_scalar(b, ELEM_F32, number)));
    else
        set_operands(&reset, OPERANDS(initial, sizes));
    Arena *arena = b->model->arena;
    set_metadata_item(arena, &reset.op.result_metadata, 1, 0, make_variable_metadata(arena));
    return emit_operator(&reset, &like, 1)->out[0];
}

static void list_weights(Builder *b, const Node *node, int direction, Value **operands)
{
    static const int core_gates[GATE_COUNT] = {0, 2, 3, 1};
    Dim size = dim_from_int(node->attrs->size);
    for (int i = 0; i < 2 * GATE_COUNT; i++) {
        Value *weights = node->in[INPUT_WEIGHTS + i / GATE_COUNT];
        operands[i] =
            get_weight_block(b, weights, direction * GATE_COUNT + core_gates[i % GATE_COUNT],
                             SHAPE(size, get_dim(weights, 2)));
    }
    for (int i = 0; i < GATE_COUNT; i++)
        operands[FIRST_BIAS + i] = build_gate_bias(
            b, node->in[BIAS], direction * 2 * GATE_COUNT + core_gates[i], SHAPE(size));
}

static Value *build_lstm(Builder *b, const Node *node)
{
    int directions = count_directions(node);
    Value *x = node->in[INPUT], *operands[2 * OPERAND_COUNT] = {x};
    Shape state = {2, {get_dim(x, 1), dim_from_int(node->attrs->size)}};
    for (int direction = 0; direction < directions; direction++)
        list_weights(b, node, direction, operands + 1 + direction * WEIGHT_COUNT);
    for (int i = 0; i < 2 * directions; i++) {
        Value *initial = node->in[STATE + i % 2];
        if (initial && directions == 2)
            initial = get_weight_block(b, initial, i / 2, &state);
        operands[1 + directions * WEIGHT_COUNT + i] = reset_variable(b, initial, &state);
    }

    PendingOperator pending = {b, node, operator_new(choose_lstm(node).id)};
    set_operands(&pending, operands, directions * OPERAND_COUNT);
    set_option(&pending.op, OPTION_CELL_ACTIVATION, ACTIVATION_TANH);
    set_option(&pending.op, OPTION_TIME_MAJOR, true);
    set_option(&pending.op, OPTION_TIME_MAJOR_BY_DEFAULT, true);
    set_option(&pending.op, OPTION_MERGE_OUTPUTS, true);
    /* The kernel gives [time, batch, directions * size]. */
    Value *outputs = emit_operator(&pending, node->out, 1)->out[0];
    Dim width = dim_mul(dim_from_int(directions), state.dims[1]);
    value_set_type(b->model, outputs, ELEM_F32,
                   SHAPE(get_dim(node->out[0], 0), state.dims[0], width));
    if (directions == 1)
        return build_unsqueeze(b, outputs, AXIS(1));
    Perm perm = dim_is(state.dims[0], 1) ? perm_make_identity(4) : perm_make_swap(4, 1, 2);
    Shape split_shape = shape_permute(node->out[0]->shape, perm);
    outputs = BUILD(b, OP_RESHAPE, outputs, make_constant_shape(b, &split_shape));
    return build_transpose(b, outputs, perm);
}

const OpLowering control_lowerings[OP_COUNT] = {
    [OP_LOOP] = {choose_loop, .build = build_while},
    [OP_LSTM] = {choose_lstm, .build = build_lstm},
};
