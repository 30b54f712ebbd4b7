/* Converters for recurrent layers over sequences. A layer that the core's lstm or rnn cannot
 * express becomes a loop over its steps. */
#include "formats/tflite/import/import.h"
#include "ops/build_recurrent.h"

/* The gate order in the file. An RNN has only CANDIDATE, and a coupled LSTM has no INPUT gate. */
enum { INPUT, FORGET, CANDIDATE, OUTPUT };

static const int core_order[GATE_COUNT] = {INPUT, OUTPUT, FORGET, CANDIDATE};

#define LAYER_NORM_EPSILON 1e-8F

/* One direction of a layer. Absent operands are NULL. */
typedef struct Layer {
    Value *input_weights[GATE_COUNT], *state_weights[GATE_COUNT], *bias[GATE_COUNT];
    Value *peephole[GATE_COUNT], *norm_scale[GATE_COUNT];
    Value *projection, *projection_bias;
    Value *state, *cell; /* The initial states. */
    int64_t activation;
    float cell_clip, projection_clip;
    bool is_lstm, backward;
} Layer;

/* For evaluation of a single run, a variable is zeros. */
Value *tfl_convert_variable(Conversion *c)
{
    const Value *state = c->node->out[0];
    bool is_known = get_target(c->b)->only_evaluates && shape_is_static(state->shape);
    return is_known && state->elem == ELEM_F32 ? build_splat(c->b, ELEM_F32, state->shape, 0)
                                               : NULL;
}

/* A variable tensor starts as zeros. */
static Value *get_initial_state(Conversion *c, int index)
{
    Value *state = c->in[index];
    REQUIRE(c->b->cx, state, "operand %d is missing", index + 1);
    if (get_node_builtin(state->producer) != TFL_VARIABLE)
        return tfl_dequantize_operand(c, index);
    if (!has_single_use(state))
        fail(c->b->cx, NF_UNSUPPORTED, "state operand %d is shared with another operator",
             index + 1);
    return NULL;
}

static Layer read_lstm(Conversion *c, int first, int states, int norms)
{
    enum { STATE_WEIGHTS = 4, PEEPHOLES = 8, BIASES = 11, PROJECTION = 15 };
    Layer layer = {.projection = tfl_dequantize_operand(c, first + PROJECTION), .is_lstm = true};
    layer.projection_bias = tfl_dequantize_operand(c, first + PROJECTION + 1);
    layer.state = get_initial_state(c, states);
    layer.cell = get_initial_state(c, states + 1);
    for (int gate = c->in[first] ? INPUT : FORGET; gate < GATE_COUNT; gate++) {
        layer.input_weights[gate] = tfl_dequantize_operand(c, first + gate);
        layer.state_weights[gate] = tfl_dequantize_operand(c, first + STATE_WEIGHTS + gate);
        layer.bias[gate] = tfl_dequantize_operand(c, first + BIASES + gate);
        REQUIRE(c->b->cx,
                layer.input_weights[gate] && layer.state_weights[gate] && layer.bias[gate],
                "the weights or the bias of gate %d are missing", gate);
        if (gate != CANDIDATE)
            layer.peephole[gate] =
                tfl_dequantize_operand(c, first + PEEPHOLES + MIN(gate, CANDIDATE));
        if (norms)
            layer.norm_scale[gate] = tfl_dequantize_operand(c, norms + gate);
    }
    return layer;
}

static Layer read_rnn(Conversion *c, int first)
{
    Layer layer = {.input_weights[CANDIDATE] = tfl_dequantize_operand(c, first)};
    layer.state_weights[CANDIDATE] = tfl_dequantize_operand(c, first + 1);
    layer.bias[CANDIDATE] = tfl_dequantize_operand(c, first + 2);
    layer.state = get_initial_state(c, first + 3);
    return layer;
}

static Layer read_layer(Conversion *c, bool backward)
{
    Layer layer = c->id == TFL_UNIDIRECTIONAL_SEQUENCE_LSTM ? read_lstm(c, 1, 18, 20)
                  : c->op == OP_LSTM ? read_lstm(c, backward ? 18 : 1, backward ? 37 : 35, 0)
                                     : read_rnn(c, backward ? 5 : 1);
    layer.activation = tfl_get_option(c, OPTION_CELL_ACTIVATION);
    layer.cell_clip = tfl_get_float_option(c, OPTION_CELL_CLIP);
    layer.projection_clip = tfl_get_float_option(c, OPTION_PROJECTION_CLIP);
    layer.backward = backward;
    const Value *weights = layer.state_weights[CANDIDATE];
    if (get_rank(weights) != 2 || !shape_is_static(weights->shape))
        fail(c->b->cx, NF_UNSUPPORTED,
             "expected recurrent weights of rank 2 with a static shape, got %s",
             describe_type(c->b, weights));
    return layer;
}

static int64_t get_unit_count(const Layer *layer)
{
    return get_dim(layer->state_weights[CANDIDATE], 0).offset;
}

/* Concatenates the present parts in the core's gate order. */
static Value *concat_gates(Builder *b, Value *const *parts)
{
    Value *present[GATE_COUNT];
    int count = 0;
    for (int i = 0; i < GATE_COUNT; i++)
        if (parts[core_order[i]])
            present[count++] = parts[core_order[i]];
    return build_concat(b, present, count, 0);
}

/* The core ops */

/* From zero, the cell state grows by less than 1 per step, so it cannot reach a clip of at least
 * `steps`. */
static bool fits_core_op(const Layer *layer, Dim steps)
{
    bool clips = layer->cell_clip > 0 &&
                 (layer->cell || (float)dim_get_upper_bound(steps) > layer->cell_clip);
    return layer->activation == ACTIVATION_TANH &&
           (!layer->is_lstm || (layer->input_weights[INPUT] && !layer->peephole[FORGET] &&
                                !layer->norm_scale[FORGET] && !layer->projection && !clips));
}

static Value *add_direction_axis(Builder *b, Value *x)
{
    return x ? build_unsqueeze(b, x, AXIS(0)) : NULL;
}

static Value *build_fused(Builder *b, const Layer *layer, Value *x)
{
    Value *operands[7] = {x, add_direction_axis(b, concat_gates(b, layer->input_weights))};
    operands[2] = add_direction_axis(b, concat_gates(b, layer->state_weights));
    Value *biases[2] = {concat_gates(b, layer->bias)};
    biases[1] = build_splat(b, x->elem, biases[0]->shape, 0);
    operands[3] = add_direction_axis(b, build_concat(b, biases, 2, 0));
    operands[5] = add_direction_axis(b, layer->state);
    operands[6] = add_direction_axis(b, layer->cell);
    Attrs attrs = {.size = (int)get_unit_count(layer),
                   .direction = layer->backward ? DIRECTION_BACKWARD : DIRECTION_FORWARD};
    Value *y = build_op(b, layer->is_lstm ? OP_LSTM : OP_RNN, &attrs, operands, 6 + layer->is_lstm);
    return build_squeeze(b, y, AXIS(1));
}

/* The loop */

static Value *build_cell_activation(Builder *b, Value *x, CellPart part, const void *data)
{
    const Layer *layer = data;
    return part == PART_GATE ? BUILD(b, OP_SIGMOID, x)
                             : tfl_build_activation(b, x, layer->activation);
}

static Value *build_loop(Builder *b, const Layer *layer, Value *x)
{
    Cell cell = {layer->is_lstm ? OP_LSTM : OP_RNN,
                 layer->backward,
                 .activate = build_cell_activation,
                 .data = layer,
                 .coupling = layer->input_weights[INPUT] ? UNCOUPLED : DERIVED_INPUT_GATE,
                 .norm_epsilon = LAYER_NORM_EPSILON,
                 .projection = layer->projection,
                 .projection_bias = layer->projection_bias,
                 .cell_clip = layer->cell_clip,
                 .projection_clip = layer->projection_clip};
    for (int gate = 0; gate < GATE_COUNT; gate++) {
        cell.peepholes[gate] = layer->peephole[core_order[gate]];
        cell.norm_scales[gate] = layer->norm_scale[core_order[gate]];
        cell.norm_biases[gate] = cell.norm_scales[gate] ? layer->bias[core_order[gate]] : NULL;
    }
    Value *weights = concat_gates(b, layer->input_weights);
    Value *bias = layer->norm_scale[FORGET] ? NULL : concat_gates(b, layer->bias);
    cell.input_projection = build_linear(b, x, weights, bias);
    cell.weights = concat_gates(b, layer->state_weights);
    cell.states[0] = build_initial_state(b, layer->state, x, get_dim(cell.weights, 1));
    if (layer->is_lstm)
        cell.states[1] =
            build_initial_state(b, layer->cell, x, dim_from_int(get_unit_count(layer)));
    Recurrence steps = {x, NULL, target_get_dim_elem(get_target(b)), 1, {cell}};
    build_steps(b, &steps);
    return steps.cells[0].outputs;
}

static void add_state_note(Conversion *c)
{
    Model *model = c->b->model;
    if (annotation_find(model->annotations, STR("tfl.stateless")))
        return;
    annotation_add(model, &model->annotations, STR("tfl.stateless"), (Str){0});
    add_note(c->b->cx, "recurrent layers start each run from zeros, as TFLite's do after a reset");
}

Value *tfl_convert_recurrent(Conversion *c)
{
    Builder *b = c->b;
    bool both = c->id == TFL_BIDIRECTIONAL_SEQUENCE_LSTM || c->id == TFL_BIDIRECTIONAL_SEQUENCE_RNN;
    bool merges = tfl_get_option(c, OPTION_MERGE_OUTPUTS);
    bool time_major =
        tfl_get_option(c, c->id == TFL_BIDIRECTIONAL_SEQUENCE_LSTM ? OPTION_TIME_MAJOR_BY_DEFAULT
                                                                   : OPTION_TIME_MAJOR);
    const Value *auxiliary_input = both ? c->in[c->op == OP_LSTM ? 39 : 9] : NULL;
    if (auxiliary_input && get_rank(auxiliary_input) == 3)
        fail(b->cx, NF_UNSUPPORTED, "the auxiliary input %s is not supported",
             describe_type(b, auxiliary_input));
    require_operand_rank(b, c->in[0], "an input", 3, 3);
    REQUIRE(b->cx, c->node->out_count == 1 + (both && !merges), "expected %d results, got %d",
            1 + (both && !merges), c->node->out_count);
    Perm order = time_major ? perm_make_identity(3) : perm_make_swap(3, 0, 1);
    Value *x = build_transpose(b, tfl_dequantize_operand(c, 0), order), *y[2];
    bool had_variables = false;
    for (int backward = 0; backward <= both; backward++) {
        Layer layer = read_layer(c, backward);
        had_variables |= !layer.state;
        y[backward] = fits_core_op(&layer, get_dim(x, 0)) ? build_fused(b, &layer, x)
                                                          : build_loop(b, &layer, x);
    }
    if (both && merges)
        y[0] = build_concat(b, y, 2, 2);
    for (int i = 0; i < c->node->out_count; i++)
        c->out[i] = tfl_quantize_result(c, i, build_transpose(b, y[i], order));
    if (had_variables)
        add_state_note(c);
    return c->out[0];
}
