"""Conditionals, loops and lists. Each is built with both v1 and v2 control flow."""

import numpy as np
from tf.graphs import tf


def make_int_input(x, value):
    return x.add_input(np.int32(value))


def build_conditional(x):
    a, b = x(2, 3), x(3)
    return [
        tf.cond(x.add_input(condition), lambda: (a + b, tf.tanh(b)), lambda: (a * 2, b))
        for condition in (True, False)
    ]


def build_nested_conditionals(x):
    a, n = x("2", 3), make_int_input(x, 3)
    return tf.cond(
        n > 1, lambda: tf.cond(n > 5, lambda: a + 1, lambda: a[:1] * a[1:]), lambda: tf.exp(a)
    )


def build_switch_case(x):
    a = x(3)
    branches = [lambda: a + 1, lambda: a * 3, lambda: -a]
    return [tf.switch_case(make_int_input(x, index), branches) for index in (0, 1, 7)]


def build_counted_loop(x):
    w = x.add_weights(3, 3)
    return [
        tf.while_loop(lambda i, _, n=n: i < n, lambda i, h: (i + 1, tf.tanh(h @ w)), (2, x("2", 3)))
        for n in (5, 2, make_int_input(x, 6), make_int_input(x, -1))
    ]


def build_other_counters(x):
    def get_last_state(condition, run_step, start=0):
        return tf.while_loop(
            condition, lambda i, h: (i + run_step, h + tf.cast(i, "float")), (start, x(2))
        )[1]

    n = make_int_input(x, 4)
    return [
        get_last_state(lambda i, _: i <= n, 1),
        get_last_state(lambda i, _: i < n, 3),
        get_last_state(lambda i, _: i > 0, -1, n),
        get_last_state(lambda i, _: n > i, 1, 1),
    ]


def build_until_large(x):
    return tf.while_loop(
        lambda h: tf.reduce_sum(h) < 50,
        lambda h: (h * 1.5,),
        (x.add_positive(3),),
        maximum_iterations=make_int_input(x, 99),
    )


def build_growing_state(x):
    return tf.while_loop(
        lambda i, _: i < 3,
        lambda i, h: (i + 1, tf.concat([h, h * 2], 0)),
        (0, x(1, 3)),
        (tf.TensorShape([]), tf.TensorShape([None, 3])),
    )[1]


def build_swapped_state(x):
    return tf.while_loop(lambda i, *_: i < 3, lambda i, a, b: (i + 1, b, a + b), (0, x(2), x(2)))


def build_conditional_in_loop(x):
    def run_step(i, h):
        return i + 1, tf.cond(tf.equal(i % 2, 0), lambda: h + 1, lambda: h * h)

    return tf.while_loop(lambda i, _: i < 4, run_step, (0, x(3)))[1]


def build_mapped(x):
    return tf.map_fn(lambda row: tf.nn.softmax(row) * 2, x("4", "3", 2))


def build_scanned(x):
    return [
        tf.scan(lambda total, row: total * 0.5 + row, x("5", 3), reverse=reverse)
        for reverse in (False, True)
    ]


def build_nested_maps(x):
    return tf.map_fn(lambda rows: tf.map_fn(tf.cumsum, rows), x(2, "3", 4))


def fill_array(array, count, write):
    return tf.while_loop(lambda i, _: i < count, lambda i, a: (i + 1, write(i, a)), (0, array))[1]


def build_partly_filled(x):
    rows = x(4, 3)
    return fill_array(
        tf.TensorArray("float", 5, element_shape=[3]), 3, lambda i, a: a.write(i, rows[i])
    ).stack()


def build_filled_backwards(x):
    rows = x(4, "3")
    return fill_array(
        tf.TensorArray("float", 4), 4, lambda i, a: a.write(3 - i, rows[i] * 2)
    ).stack()


def build_read_while_filled(x):
    array = tf.TensorArray("float", 5, clear_after_read=False).write(0, x("3"))
    return fill_array(array, 4, lambda i, a: a.write(i + 1, tf.sin(a.read(i)))).stack()


def build_grown(x):
    rows = x(6, 3)
    array = tf.TensorArray("float", 0, dynamic_size=True)
    array = fill_array(array, make_int_input(x, 4), lambda i, a: a.write(i, rows[i]))
    return array.stack(), array.size()


def build_joined(x):
    rows = x(6, 3)
    array = tf.TensorArray(
        "float", 0, dynamic_size=True, infer_shape=False, element_shape=[None, 3]
    )
    return fill_array(array, make_int_input(x, 3), lambda i, a: a.write(i, rows[: i + 1])).concat()


def build_list_without_loop(x):
    array = tf.TensorArray("float", 4, clear_after_read=False).unstack(x(4, 2, 3))
    scattered = tf.TensorArray("float", 3).scatter([2, 0, 1], x(3, 2))
    return array.read(make_int_input(x, 2)), array.gather([3, 1]), array.concat(), scattered.stack()


def scan_cell(x, run_step, states):
    """Scans a TensorFlow 1 cell, which has one matmul for the concatenated input and state."""
    sequence = x("5", 2, 3)
    return tf.scan(run_step, sequence, tuple(x(2, 4) for _ in range(states)))[0]


def make_dense(x, rows, columns):
    weights, bias = x.add_weights(rows, columns), x.add_weights(columns)
    return lambda *parts: tf.nn.bias_add(tf.concat(parts, 1) @ weights, bias)


def build_joined_lstm(x, activation=None):
    gates = make_dense(x, 7, 16)

    def run_step(state, row):
        input_gate, candidate, forget, output = tf.split(gates(row, state[0]), 4, 1)
        cell_state = state[1] * tf.sigmoid(forget + 1) + tf.sigmoid(input_gate) * tf.tanh(candidate)
        return (activation or tf.tanh)(cell_state) * tf.sigmoid(output), cell_state

    return scan_cell(x, run_step, 2)


def build_other_lstm(x):
    return build_joined_lstm(x, tf.nn.relu)


def build_stacked_grus(x):
    def make_cell(features):
        gates, candidate = make_dense(x, features + 4, 8), make_dense(x, features + 4, 4)

        def apply_cell(row, state):
            reset, update = tf.split(tf.sigmoid(gates(row, state)), 2, 1)
            return update * state + (1 - update) * tf.tanh(candidate(row, reset * state))

        return apply_cell

    lower, upper = make_cell(3), make_cell(4)

    def run_step(states, row):
        middle = lower(row, states[1])
        return upper(middle, states[0]), middle

    return scan_cell(x, run_step, 2)


CASES = {
    case.__name__.removeprefix("build_"): case
    for case in [
        build_conditional,
        build_nested_conditionals,
        build_switch_case,
        build_counted_loop,
        build_other_counters,
        build_until_large,
        build_growing_state,
        build_swapped_state,
        build_conditional_in_loop,
        build_mapped,
        build_scanned,
        build_nested_maps,
        build_partly_filled,
        build_filled_backwards,
        build_read_while_filled,
        build_grown,
        build_joined,
        build_list_without_loop,
        build_joined_lstm,
        build_other_lstm,
        build_stacked_grus,
    ]
}


def use_control_flow_version(version, case):
    def build_case(x):
        (
            tf.compat.v1.disable_control_flow_v2
            if version == 1
            else tf.compat.v1.enable_control_flow_v2
        )()
        try:
            return case(x)
        finally:
            tf.compat.v1.enable_control_flow_v2()

    return build_case


def build_stack_operations(x):
    ops = tf.raw_ops
    stack = ops.EmptyTensorList(element_shape=[2], max_num_elements=-1, element_dtype="float")
    for _ in range(3):
        stack = ops.TensorListPushBack(input_handle=stack, tensor=x(2))
    stack, top = ops.TensorListPopBack(input_handle=stack, element_shape=[2], element_dtype="float")
    longer = ops.TensorListResize(input_handle=stack, size=4)
    return top, ops.TensorListStack(input_handle=longer, element_shape=[2], element_dtype="float")


GROUPS = {
    f"control-{version}": {
        name: use_control_flow_version(version, case) for name, case in CASES.items()
    }
    for version in (1, 2)
}
GROUPS["control-2"]["stack_operations"] = build_stack_operations
