/* lstm, gru and rnn, evaluated one sequence at a time. Gates and states are kept as doubles. */
#include <math.h>

#include "kernels/float_math.h"
#include "kernels/gemm.h"
#include "ops/build_recurrent.h"
#include "ops/expect.h"
#include "ops/families.h"
#include "ops/rows.h"

enum { INPUT, INPUT_WEIGHTS, STATE_WEIGHTS, BIAS, LENGTHS, STATE, CELL, OPERAND_COUNT };

static int64_t count_gates(const Node *node)
{
    if (is_op(node, OP_RNN))
        return 1;
    return is_op(node, OP_LSTM) ? 4 : 3;
}

static void infer_recurrent(Inference *inference, const Node *node)
{
    const Value *x = node->in[INPUT];
    expect_rank(inference, x, 3, "the input");
    expect_at_least(inference, node->attrs->size, 1, "`size`");
    Dim directions = dim_from_int(count_directions(node));
    Dim batch = get_dim(x, 1), size = dim_from_int(node->attrs->size);
    Dim gates = dim_from_int(count_gates(node) * size.offset);
    const Shape *state = SHAPE(directions, batch, size);
    const Shape *shapes[OPERAND_COUNT] = {x->shape,
                                          SHAPE(directions, gates, get_dim(x, 2)),
                                          SHAPE(directions, gates, size),
                                          SHAPE(directions, dim_add(gates, gates)),
                                          SHAPE(batch),
                                          state,
                                          state};
    static const char *const names[OPERAND_COUNT] = {
        "the input",   "the input weights", "the state weights",     "the bias",
        "the lengths", "the initial state", "the initial cell state"};
    for (int i = 0; i < node->in_count; i++) {
        expect_shape(inference, node->in[i], shapes[i], names[i]);
        if (i != LENGTHS)
            expect_elem(inference, node->in[i], x->elem, names[i]);
    }
    for (int i = 0; i < node->out_count; i++)
        inference->out[i] =
            (ResultType){x->elem, i ? *state : *SHAPE(get_dim(x, 0), directions, batch, size)};
}

/* One direction of a layer. Its products are taken in the operands' type. */
typedef struct Layer {
    const Node *node;
    ElemType elem;
    int64_t size, width;     /* The width of one gate, and of all gates. */
    Tensor input_projection; /* [time, batch, gates]: the input term of each gate. */
    Tensor weights, bias;    /* For the state. The weights are [size, gates]. */
    void *factor, *product, *gemm_scratch;
    double *gates, *state_projection, *state, *cell;
} Layer;

/* Computes `count` entries of `state_projection`, from index `first` on. */
static void project_state(const Layer *layer, const double *state, int64_t first, int64_t count)
{
    convert_elements(layer->factor, layer->elem, state, ELEM_F64, layer->size);
    gemm_serial(
        &(Gemm){layer->elem, 1, count, layer->size, .a = {layer->factor, 0, 1},
                .b = {tensor_get_address(&layer->weights, first), layer->width, 1},
                .c = layer->product,
                .start = {layer->bias.data ? tensor_get_address(&layer->bias, first) : NULL, 0, 1}},
        layer->gemm_scratch);
    convert_elements(layer->state_projection + first, ELEM_F64, layer->product, layer->elem, count);
}

typedef enum { SIGMOID, TANH } GateActivation;

/* x = activation(x + y) */
VECTORIZED static void activate_sum(const Layer *layer, GateActivation activation,
                                    double *restrict x, const double *restrict y, int64_t count)
{
    if (layer->elem == ELEM_F64)
        for (int64_t i = 0; i < count; i++)
            x[i] = activation == TANH ? tanh(x[i] + y[i]) : 1 / (1 + exp(-(x[i] + y[i])));
    else if (activation == TANH)
        for (int64_t i = 0; i < count; i++)
            x[i] = tanh_f32((float)(x[i] + y[i]));
    else
        for (int64_t i = 0; i < count; i++)
            x[i] = sigmoid_f32((float)(x[i] + y[i]));
}

/* The last gate is the candidate. A gru has no cell, and keeps its reset state there. */
static void run_step(const Layer *layer)
{
    int64_t size = layer->size, last = layer->width - size;
    double *gates = layer->gates, *state = layer->state, *cell = layer->cell;
    bool is_gru = is_op(layer->node, OP_GRU),
         resets_first = is_gru && !layer->node->attrs->late_reset;
    project_state(layer, state, 0, resets_first ? last : layer->width);
    activate_sum(layer, SIGMOID, gates, layer->state_projection, last);
    for (int64_t i = 0; is_gru && i < size; i++) {
        cell[i] = gates[size + i] * state[i];
        layer->state_projection[last + i] *= gates[size + i];
    }
    if (resets_first)
        project_state(layer, cell, last, size);
    double *candidate = gates + last;
    activate_sum(layer, TANH, candidate, layer->state_projection + last, size);
    if (!is_op(layer->node, OP_LSTM)) {
        const double *update = gates;
        for (int64_t i = 0; i < size; i++)
            state[i] =
                is_gru ? (1 - update[i]) * candidate[i] + update[i] * state[i] : candidate[i];
        return;
    }
    const double *input_gate = gates, *output = input_gate + size, *forget = output + size;
    for (int64_t i = 0; i < size; i++) {
        cell[i] = forget[i] * cell[i] + input_gate[i] * candidate[i];
        state[i] = 0;
    }
    activate_sum(layer, TANH, state, cell, size);
    for (int64_t i = 0; i < size; i++)
        state[i] *= output[i];
}

static void prepare_direction(Evaluation *ev, Layer *layer, const Tensor *in, int64_t direction)
{
    int64_t gates = layer->width, inputs = in->shape[2];
    bool has_bias = tensor_is_present(&in[BIAS]);
    gemm(ev->cx,
         &(Gemm){
             layer->elem, in->shape[0] * in->shape[1], gates, inputs, .a = {in->data, inputs, 1},
             .b = {tensor_get_address(&in[INPUT_WEIGHTS], direction * gates * inputs), 1, inputs},
             .c = layer->input_projection.data, .c_stride = gates,
             .start = {has_bias ? tensor_get_address(&in[BIAS], 2 * direction * gates) : NULL, 0,
                       1}});
    layer->bias = (Tensor){
        layer->elem,
        .data = has_bias ? tensor_get_address(&in[BIAS], (2 * direction + 1) * gates) : NULL};
    View transposed = {2, {layer->size, gates}, {1, layer->size}, direction * gates * layer->size};
    view_copy(layer->weights.data, in[STATE_WEIGHTS].data, &transposed,
              elem_count_bytes(layer->elem, 1));
}

/* `lane` indexes the sequences of both directions. The final state of an empty sequence is zero. */
static void run_sequence(Layer *layer, const Tensor *in, Tensor *out, int64_t lane, int64_t length)
{
    int64_t batch = in->shape[1], lanes = out->shape[1] * batch, size = layer->size;
    bool backward = lane >= batch || layer->node->attrs->direction == DIRECTION_BACKWARD;
    double *states[] = {layer->state, layer->cell};
    for (int i = 0; i < 2; i++) {
        memset(states[i], 0, elem_count_bytes(ELEM_F64, size));
        if (length && tensor_is_present(&in[STATE + i]))
            convert_elements(states[i], ELEM_F64, tensor_get_address(&in[STATE + i], lane * size),
                             layer->elem, size);
    }
    for (int64_t step = 0; step < length; step++) {
        int64_t time = backward ? length - 1 - step : step;
        convert_elements(layer->gates, ELEM_F64,
                         tensor_get_address(&layer->input_projection,
                                            (time * batch + lane % batch) * layer->width),
                         layer->elem, layer->width);
        run_step(layer);
        convert_elements(tensor_get_address(out, (time * lanes + lane) * size), out->elem,
                         layer->state, ELEM_F64, size);
    }
    for (int i = 0; i < 1 + is_op(layer->node, OP_LSTM); i++)
        convert_elements(tensor_get_address(&out[1 + i], lane * size), out->elem, states[i],
                         ELEM_F64, size);
}

static void eval_recurrent(Evaluation *ev, const Node *node, const Tensor *in, Tensor *out)
{
    ElemType elem = in->elem == ELEM_F32 ? ELEM_F32 : ELEM_F64;
    Tensor operands[OPERAND_COUNT] = {0};
    for (int i = 0; i < node->in_count; i++)
        operands[i] = scratch_convert(ev, &in[i], i == LENGTHS ? ELEM_I64 : elem);
    int64_t size = node->attrs->size, gates = count_gates(node) * size, batch = in->shape[1];
    Layer layer = {node,
                   elem,
                   size,
                   gates,
                   .input_projection =
                       scratch_allocate(ev, (Tensor){elem, 3, {in->shape[0], batch, gates}}),
                   .weights = scratch_allocate(ev, (Tensor){elem, 2, {size, gates}}),
                   .factor = NEW_ARRAY(ev->scratch, double, size),
                   .product = NEW_ARRAY(ev->scratch, double, gates),
                   .gates = NEW_ARRAY(ev->scratch, double, gates),
                   .state_projection = NEW_ARRAY(ev->scratch, double, gates),
                   .state = NEW_ARRAY(ev->scratch, double, size),
                   .cell = NEW_ARRAY(ev->scratch, double, size)};
    const int64_t *lengths = node->in[LENGTHS] ? operands[LENGTHS].data : NULL;
    for (int64_t i = 0; lengths && i < batch; i++)
        REQUIRE(ev->cx, lengths[i] >= 0 && lengths[i] <= in->shape[0],
                "sequence length %lld is outside [0, %lld]", (long long)lengths[i],
                (long long)in->shape[0]);
    memset(out->data, 0, elem_count_bytes(out->elem, tensor_get_count(out)));
    layer.gemm_scratch = heap_alloc(ev->cx, GEMM_SCRATCH_BYTES);
    for (int64_t lane = 0; lane < out->shape[1] * batch; lane++) {
        if (lane % batch == 0)
            prepare_direction(ev, &layer, operands, lane / batch);
        run_sequence(&layer, operands, out, lane, lengths ? lengths[lane % batch] : in->shape[0]);
    }
    heap_free(ev->cx, layer.gemm_scratch);
}

const Family recurrent_family = {infer_recurrent, eval_recurrent};
