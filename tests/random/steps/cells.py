"""Recurrent cells decomposed in a loop, as Keras exports them."""

import numpy as np
from tf.graphs import tf

from ..emit.to_tensorflow import NativeOp
from ..generator import register_step
from ..graph import op, require

HIDDEN_SIZE = 3


def run_lstm_cell(sums, inputs, states, state, cell_state, gate):
    input_gate, forget_gate, candidate, output_gate = tf.split(sums, 4, 1)
    cell_state = gate(forget_gate) * cell_state + tf.sigmoid(input_gate) * tf.tanh(candidate)
    return tf.sigmoid(output_gate) * tf.tanh(cell_state), cell_state


def run_gru_cell(sums, inputs, states, state, cell_state, gate):
    (x_update, x_reset, x_new), (update, reset, new) = (tf.split(s, 3, 1) for s in (inputs, states))
    update_gate = gate(x_update + update)
    candidate = tf.tanh(x_new + tf.sigmoid(x_reset + reset) * new)
    return update_gate * state + (1 - update_gate) * candidate, cell_state


def run_simple_cell(sums, inputs, states, state, cell_state, gate):
    return tf.tanh(sums), cell_state


def run_duplicate_state_cell(sums, inputs, states, state, cell_state, gate):
    return (tf.tanh(sums + cell_state),) * 2


@register_step(formats=("tf",), weight=2)
def add_recurrent_layer(m, x):
    require(x.rank == 3 and x.shape[2])
    cell, gates = m.choose(
        [(run_lstm_cell, 4), (run_gru_cell, 3), (run_simple_cell, 1), (run_duplicate_state_cell, 1)]
    )
    input_weights, state_weights = (
        m.draw_array(size, gates * HIDDEN_SIZE) for size in (x.shape[2], HIDDEN_SIZE)
    )
    biases = [m.draw_array(gates * HIDDEN_SIZE) * m.choose([0, 1]) for _ in range(2)]
    gate, initial_value = m.choose(["sigmoid"] * 5 + ["tanh"]), np.float32(m.choose([0, 0, 0.5]))
    skipped, backwards = m.choose([0, 0, 0, 1]), m.draw_bool(0.15)

    def run_layer(sequence):
        length, batch = tf.shape(sequence)[0], tf.shape(sequence)[1]
        rows = tf.TensorArray(tf.float32, length).unstack(sequence)

        def run_iteration(time, state, cell_state, outputs):
            row = rows.read(length - 1 - time if backwards else time)
            inputs, states = row @ input_weights + biases[0], state @ state_weights + biases[1]
            state, cell_state = cell(
                inputs + states, inputs, states, state, cell_state, getattr(tf, gate)
            )
            return time + 1, state, cell_state, outputs.write(time, state)

        state = tf.fill([batch, HIDDEN_SIZE], initial_value)
        carried = 0, state, state, tf.TensorArray(tf.float32, length - skipped)
        _, state, cell_state, outputs = tf.while_loop(
            lambda t, *_: t < length - skipped, run_iteration, carried
        )
        return outputs.stack(), state, cell_state

    require(all(len(value) > skipped for value in x.values[:2]))
    results = op.native(
        x, operator=NativeOp(f"{cell.__name__} {gate} {skipped=} {backwards=}", run_layer)
    )
    return [results[index] for index in m.choose_subset(range(3))]
