/* Decomposing a recurrent layer into a loop over its time steps. All cells are built here: those of
 * the core ops, and the variants that formats add. */
#ifndef NETFOLD_OPS_BUILD_RECURRENT_H
#define NETFOLD_OPS_BUILD_RECURRENT_H

#include "ops/build.h"

enum { MAX_DIRECTIONS = 2, MAX_STATES = 2 };

typedef enum LstmGate { GATE_INPUT, GATE_OUTPUT, GATE_FORGET, GATE_CANDIDATE, GATE_COUNT } LstmGate;

/* Which lstm gate is 1 minus the other. With DERIVED_INPUT_GATE the weights lack the input gate. */
typedef enum Coupling { UNCOUPLED, DERIVED_FORGET_GATE, DERIVED_INPUT_GATE } Coupling;

/* The operand of an activation. The core ops use a sigmoid for gates, and otherwise tanh. */
typedef enum CellPart { PART_GATE, PART_CANDIDATE, PART_CELL_STATE } CellPart;

/* One direction of a layer. */
typedef struct Cell {
    OpId op;
    bool backward;
    Value *input_projection;                   /* The input term of all gates and steps. */
    Value *weights, *bias;                     /* For the state term. `bias` is optional. */
    Value *candidate_weights, *candidate_bias; /* Separate for a gru that resets first. */
    Value *states[MAX_STATES];                 /* The second is an lstm's cell state. */
    Value *outputs;                            /* [time, batch, size], after build_steps(). */

    /* The remaining fields are optional. Except for the activation, they apply only to an lstm. */
    Value *(*activate)(Builder *b, Value *x, CellPart part, const void *data);
    const void *data;
    Coupling coupling;
    Value *peepholes[GATE_COUNT];
    Value *norm_scales[GATE_COUNT], *norm_biases[GATE_COUNT];
    float norm_epsilon;
    Value *projection, *projection_bias;
    float cell_clip, projection_clip; /* Ignored unless positive. */
} Cell;

/* In these functions `layer` is an lstm, gru or rnn node. */
int count_directions(const Node *layer);
bool is_backward_direction(const Node *layer, int direction);
Cell build_cell(Builder *b, const Node *layer, int direction);

/* Builds x * transpose(weights) + bias. `bias` may be NULL. */
Value *build_linear(Builder *b, Value *x, Value *weights, Value *bias);

/* Returns `state`, or if that is NULL, zeros for the batch of the sequence `x`. */
Value *build_initial_state(Builder *b, Value *state, Value *x, Dim size);

/* The directions of a layer over the sequence x, which share one loop. */
typedef struct Recurrence {
    Value *x;
    Value *lengths;     /* Optional. Past its length, the state is kept and the output is zero. */
    ElemType time_elem; /* The type of the step counter. */
    int count;
    Cell cells[MAX_DIRECTIONS];
} Recurrence;

/* Builds all time steps, and stores the outputs and the final states in the cells. */
void build_steps(Builder *b, Recurrence *layer);

/* Builds result `index` in the layout of the core ops. Call it after build_steps(). */
Value *build_layer_result(Builder *b, const Recurrence *layer, int index);

#endif
