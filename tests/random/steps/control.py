"""Branches and loops, whose bodies are random graphs too."""

import copy

from ..generator import register_step
from ..graph import Body, make_constant, op, require


def generate_body(m, *tensors):
    """Applies a few steps to the last of `tensors`. Returns a tensor of its type and shape."""
    inner = copy.copy(m)
    inner.tensors, inner.nesting = list(tensors), m.nesting + 1
    x = tensors[-1]
    for _ in range(m.choose([2, 4, 8])):
        inner.tensors += inner.try_step(m.steps, y := x)
        last = inner.tensors[-1]
        if last.kind == "f" and [v.shape for v in last.values] == [v.shape for v in y.values]:
            x = last
    return x if x.node or m.format != "tflite" else op.neg(x)


@register_step(weight=2)
def add_branch(m, x):
    require(m.nesting < 2 and x.rank)
    total = op.reduce(x, reduction="sum", axes=list(range(x.rank)), keep_dims=False)
    size = m.get_dim(x, m.choose_axis(x))
    conditions = [
        op.greater(total, 0.3),
        op.less(size, 4),
        op.equal(size, 1),
        make_constant(m.draw_bool()),
    ]
    operands, bodies = [m.choose_similar(x), x], []
    has_passthrough = m.draw_bool(0.3) and m.format != "tflite"
    for _ in range(2):
        inputs = [item.make_parameter() for item in operands]
        bodies.append(Body(inputs, [generate_body(m, *inputs), *inputs[:has_passthrough]]))
    results = op.branch(m.choose(conditions), *operands, then=bodies[0], otherwise=bodies[1])
    return results[m.choose([0, 1]) :] if has_passthrough else results


@register_step(weight=2)
def add_loop(m, x):
    require(m.nesting < 2 and x.rank)
    other, collects = m.choose_similar(x), m.format != "tflite" and m.draw_bool()
    index, carried, invariant = (
        m.make_indices(0).make_parameter(),
        x.make_parameter(),
        other.make_parameter(),
    )
    count = m.choose([m.make_indices(m.choose([0, 1, 2, 3])), m.get_dim(x, 0)])
    start = carried + op.cast(index, to=m.float_type) * 0.25 if m.draw_bool() else carried
    if m.draw_bool(0.3):
        count, start = m.get_dim(x, 0), start + op.gather(invariant, index, axis=0)
    body = Body([index, carried, invariant], [op.tanh(generate_body(m, invariant, start) * 0.25)])
    results = op.loop(count, x, other, body=body, collects=collects)
    return results[m.choose([0, 1]) :] if collects else results
