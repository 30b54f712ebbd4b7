"""Each simplification, with cases where it applies and where it must not."""

import numpy as np
from models import make_weights
from onnx import TensorProto
from rules.cases import make_case, make_rule_test, op

IMAGE = (1, 4, 6, 5)
ONES = np.ones((3, 4), np.float32)


def cast_through(x, *types):
    for name in types:
        x = op.Cast(x, to=getattr(TensorProto, name))
    return x


def build_conv(x, seed=0):
    return op.Conv(x, make_weights(3, 4, 1, 1, seed=seed))


def build_pool(x):
    return op.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])


def expose_operand(function, x):
    """Returns `function(x)`, and `x` as a second output."""
    return function(x), x


test_no_ops = make_rule_test(
    make_case("identity", lambda x: op.Sin(op.Identity(x)), "Sin"),
    make_case("neutral", lambda x: op.Sin(((0.0 + x) * ONES / 1.0 - 0.0) ** 1.0), "Sin"),
    make_case("neutral-broadcasts", lambda x: op.Sin(x * ONES), None, (1, 4)),
    make_case(
        "neutral-may-broadcast", lambda x: x * ONES[:1, :1].repeat(2, 1)[..., None], None, ("n",)
    ),
    make_case(
        "expanded-neutral",
        lambda x, y: x * op.Expand(1.0, op.Shape(y)),
        "Shape Expand",
        (4,),
        ("n", 4),
    ),
    make_case("almost-neutral", lambda x: op.Sin(x + 1e-9) * 1.000004, None),
    make_case("zero-minus-x", lambda x: 0.0 - x, None),
    make_case("float-times-zero", lambda x: op.Log(x) * 0.0, None),
    make_case("idempotent", lambda x: op.Floor(op.Floor(x)), "Floor"),
    make_case("involution", lambda x: op.Sin(op.Neg(op.Neg(x))), "Sin"),
    make_case("same-operands", lambda x: op.Sin(op.Max(x, x)), "Sin"),
    make_case("rounded-already", lambda x: op.Ceil(op.Round(x)), "Round"),
    make_case("lossless-casts", lambda x: op.Sin(cast_through(x, "DOUBLE", "FLOAT")), "Sin"),
    make_case("shortened-casts", lambda x: cast_through(x, "DOUBLE", "INT32"), "Cast"),
    make_case("lossy-half", lambda x: cast_through(x, "FLOAT16", "FLOAT"), None),
    make_case("lossy-integer", lambda x: cast_through(x, "INT32", "FLOAT"), None),
    make_case("zero-pad", lambda x: op.Sin(op.Pad(x, [0] * 6)), "Sin"),
    make_case("pad-that-shifts", lambda x: op.Pad(x, [0, 0, 1, 0, 0, -1]), None),
    make_case("unit-tile", lambda x: op.Sin(op.Tile(x, [1, 1, 1])), "Sin"),
    make_case("unit-expand", lambda x: op.Sin(op.Expand(x, [1, 4])), "Sin", ("n", 4)),
    make_case("unit-resize", lambda x: op.Sin(op.Resize(x, None, [1.0] * 4)), "Sin", IMAGE),
    make_case(
        "resize-keeps-size",
        lambda x: op.Resize(x, None, [1, 1, 1.1, 1.1], mode="linear"),
        None,
        IMAGE,
    ),
    make_case("unit-pool", lambda x: op.Sin(op.MaxPool(x, kernel_shape=[1, 1])), "Sin", IMAGE),
    make_case(
        "strided-pool", lambda x: op.MaxPool(x, kernel_shape=[1, 1], strides=[2, 1]), None, IMAGE
    ),
    make_case("single-concat", lambda x: op.Sin(op.Concat(x, axis=1)), "Sin"),
    make_case("single-split", lambda x: op.Sin(op.Split(x, axis=1)), "Sin"),
)

test_arithmetic = make_rule_test(
    make_case("sums", lambda x: 2.0 - (make_weights(4) + (x - make_weights(3, 4))), "Sub"),
    make_case("differences", lambda x: x - 1.5 - make_weights(4), "Sub"),
    make_case("products", lambda x: make_weights(4) * (x * 3.0) / 7.0, "Mul"),
    make_case("quotients", lambda x: x / 3.0 / make_weights(4, low=1, high=2), "Div"),
    make_case("divisor", lambda x: 2.0 / (3.0 / x), "Mul"),
    make_case("constants-would-grow", lambda x: x * make_weights(3, 1) * make_weights(4), None),
    make_case("inner-is-used", lambda x: expose_operand(lambda y: y * 3.0, x * 2.0), None),
    make_case("rounding-trick", lambda x: x + 12582912.0 - 12582912.0, None),
    make_case("would-overflow", lambda x: x * 1e-30 * 1e-30 * 1e30, None),
    make_case(
        "half-precision-mask",
        lambda x: x + np.float16(-16) + np.float16(-65504),
        None,
        dtype=np.float16,
    ),
    make_case("sum-of-two", lambda x, y: op.Sum(x, y), "Add"),
    make_case("sum-of-three", lambda x, y: op.Sum(x, y, x), None),
    make_case("constant-first", lambda x: (2.0 + x, x + 2.0), "Add Identity"),
    make_case("constant-first-in-a-difference", lambda x: (2.0 - x, x - 2.0), None),
    make_case(
        "reciprocal-is-used", lambda x, y: expose_operand(lambda r: x * r, op.Reciprocal(y)), None
    ),
    make_case("cube", lambda x: x**3.0, "POW", to="tflite"),
    make_case("integer-sums", lambda x: (x + 3) - 5, "Add", dtype=np.int64),
    make_case("integer-division", lambda x: (x + 4) / 3 * 3, None, dtype=np.int64),
    make_case("add-negated", lambda x, y: -x + y, "Sub"),
    make_case("subtract-negated", lambda x, y: x - -y, "Add"),
    make_case("negated-factor", lambda x: -x * make_weights(4), "Mul"),
    make_case("negated-difference", lambda x, y: -(x - y), "Sub"),
    make_case("even-function", lambda x: op.Cos(-op.Abs(x)), "Cos"),
    make_case("odd-function", lambda x: op.Sin(-x), None),
    make_case("square-root", lambda x: op.Exp(x) ** 0.5, "Exp Sqrt"),
    make_case("other-power", lambda x: op.Exp(x) ** 0.6, None),
    make_case("times-reciprocal", lambda x, y: (1.0 / y) * x, "Div"),
    make_case("square", lambda x: x**2.0, "SQUARE", to="tflite"),
)

test_clamps = make_rule_test(
    make_case("min-max", lambda x: op.Min(op.Max(x, -0.5), 1.0), "Clip"),
    make_case("max-zero", lambda x: op.Max(0.0, x), "Relu"),
    make_case("relu-clip", lambda x: op.Clip(op.Relu(x), None, 1.5), "Clip"),
    make_case("negative-range", lambda x: op.Relu(op.Clip(x, -3.0, -1.0)), "Clip"),
    make_case("disjoint-ranges", lambda x: op.Clip(op.Clip(x, 1.0, 2.0), -2.0, -1.0), "Clip"),
    make_case("bound-broadcasts", lambda x: op.Relu(op.Min(x, ONES)), None, (1, 4)),
    make_case("redundant", lambda x: op.Abs(op.Relu(op.Sigmoid(x))), "Sigmoid"),
    make_case("not-redundant", lambda x: op.Relu(op.Tanh(x)), None),
    make_case("through-pool", lambda x: op.Relu(build_pool(op.Relu(x))), "MaxPool Relu", IMAGE),
    make_case(
        "not-through-average",
        lambda x: op.Clip(op.AveragePool(op.Relu(x), kernel_shape=[2, 2]), 0.1, 1.0),
        None,
        IMAGE,
    ),
    make_case(
        "up-into-the-convolution",
        lambda x: op.Relu(build_pool(build_conv(x))),
        "CONV_2D MAX_POOL_2D TRANSPOSE*2",
        IMAGE,
        to="tflite",
    ),
    make_case(
        "up-through-a-pool",
        lambda x: op.Relu(build_pool(op.Relu(build_conv(x)))),
        "Conv Relu MaxPool",
        IMAGE,
    ),
    make_case("relu-is-used", lambda x: expose_operand(build_pool, op.Relu(x)), None, IMAGE),
    make_case(
        "through-concat", lambda x, y: op.Concat(op.Relu(x), op.Relu(y), axis=1), "Concat Relu"
    ),
    make_case("one-part-twice", lambda x: op.Concat(*[op.Relu(x)] * 2, axis=1), None),
    make_case("other-functions", lambda x, y: op.Concat(op.Relu(x), op.Tanh(y), axis=1), None),
    make_case(
        "free-where-it-is",
        lambda x: op.Concat(op.Relu(build_conv(x)), op.Relu(build_conv(x, seed=1)), axis=1),
        None,
        IMAGE,
    ),
)

test_logic = make_rule_test(
    make_case("not-less", lambda x, y: op.Not(op.Less(x, y)), "GreaterOrEqual", dtype=np.int64),
    make_case("not-less-with-nan", lambda x, y: op.Not(op.Less(op.Log(x), y)), None),
    make_case("equals-true", lambda x, y: op.Equal(op.Less(x, y), True), "Less"),
    make_case(
        "mask-equals-zero", lambda x: op.Equal(cast_through(x, "INT64"), 0), "Not", dtype=bool
    ),
    make_case("de-morgan", lambda x, y: op.And(op.Not(x), op.Not(y)), "Or Not", dtype=bool),
    make_case(
        "overruled", lambda x, y: op.Or(op.And(op.Not(x), False), op.Not(y)), "Not", dtype=bool
    ),
    make_case("known-condition", lambda x, y: op.Sin(op.Where(False, x, y)), "Sin"),
    make_case("condition-broadcasts", lambda x: op.Where(ONES > 0, x, 2.0), "Expand", (1, 4)),
    make_case(
        "inverted-condition", lambda x, y: op.Where(op.Not(op.Less(x, y)), x, 3.0), "Less Where"
    ),
    make_case(
        "repeated-condition",
        lambda x, y: op.Where(p := op.Less(x, y), op.Where(p, x, 2.0), y),
        "Less Where",
    ),
    make_case("one-or-zero", lambda x: op.Where(x, 1.0, 0.0), "Cast", dtype=bool),
    make_case(
        "mask-is-used",
        lambda x: expose_operand(lambda m: m * 3.0, cast_through(x, "FLOAT")),
        None,
        dtype=bool,
    ),
    make_case("mask", lambda x: (1.0 - cast_through(x, "FLOAT")) * -1e9, "Where", dtype=bool),
)

test_broadcasts = make_rule_test(
    make_case("redundant", lambda x, y: x + op.Expand(y, [2, 3, 4]), "Add", (2, 3, 4), (3, 1)),
    make_case("redundant-tile", lambda x, y: x * op.Tile(y, [1, 4]), "Mul", (2, 3, 4), (3, 1)),
    make_case("real-tile", lambda x, y: x * op.Tile(y, [1, 2]), None, (2, 3, 4), (3, 2)),
    make_case("needed", lambda x, y: x + op.Expand(y, [2, 3, 4]), None, (3, 4), (3, 1)),
    make_case("sunk", lambda x, y: x + op.Sin(op.Expand(y, [3, 4])), "Sin Add", (3, 4), (3, 1)),
    make_case("expands", lambda x: op.Expand(op.Expand(x, [3, 4]), [2, 3, 4]), "Expand", (3, 1)),
    make_case("smaller-expand", lambda x: op.Expand(op.Expand(x, [3, 4]), [2, 1, 1]), None, (3, 1)),
    make_case(
        "expand-is-used", lambda x: expose_operand(op.Sin, op.Expand(x, [3, 4])), None, (3, 1)
    ),
    make_case("new-unit-axis", lambda x: op.Expand(x, [1, 3, 4]), "Unsqueeze", (3, 4)),
    make_case("new-wide-axis", lambda x: op.Expand(x, [2, 3, 4]), None, (3, 4)),
    make_case("tiles", lambda x: op.Tile(op.Tile(x, [1, 2, 3]), [2, 2, 1]), "Tile"),
    make_case("pads", lambda x: op.Pad(op.Pad(x, [0, 1, 2, 0, 0, 1]), [1, 1, 0, 0, 2, 0]), "Pad"),
    make_case("two-fills", lambda x: op.Pad(op.Pad(x, [0, 1, 2, 0, 0, 1], 1.0), [1] * 6), None),
    make_case(
        "two-mirrors",
        lambda x: op.Pad(op.Pad(x, p := [0, 0, 2, 0, 0, 0], mode="reflect"), p, mode="reflect"),
        None,
    ),
)


def build_concat(x, y):
    return op.Concat(op.Sin(x), op.Cos(y), axis=1)


def split_twice(x, axis):
    first, second = op.Split(x, axis=2, results=2)
    return first, *op.Split(second, axis=axis, results=2)


def split_and_reshape(x, second_shape):
    first, second = op.Split(x, axis=2, results=2)
    return op.Reshape(first, [2, 3, 1, 2]), op.Reshape(second, second_shape)


def split_heads(x):
    parts = op.Transpose(op.Reshape(x, [0, 5, 3, 2, 4]), perm=[2, 0, 3, 1, 4])
    return tuple(op.Gather(parts, index) for index in range(3))


test_slices = make_rule_test(
    make_case("full", lambda x: op.Sin(x[0:, :99]), "Sin", ("n", 3)),
    make_case("full-reversed", lambda x: x[:, ::-1], None),
    make_case("maybe-full", lambda x: x[:5], None, ("n", 3)),
    make_case("other-axes", lambda x: x[1:][:, :, ::2], "Slice"),
    make_case("same-axis", lambda x: x[1::2][::-1][1:3], "Slice", (11, 2)),
    make_case("down-to-first", lambda x: x[:5][::-2], "Slice", (11, 2)),
    make_case("dynamic", lambda x: x[1:-1][1:-2], "Slice", ("n", 2)),
    make_case("dynamic-from-the-end", lambda x: x[-3:][:2], None, ("n", 2)),
    make_case("whole-part", lambda x, y: build_concat(x, y)[:, 3:], "Cos"),
    make_case("within-part", lambda x, y: build_concat(x, y)[:, 4:5], "Cos Slice"),
    make_case("whole-parts", lambda x, y: op.Concat(x, y, op.Sin(x), axis=1)[:, :6], "Concat"),
    make_case("across-parts", lambda x, y: build_concat(x, y)[:, 2:5], None),
    make_case(
        "split-of-concat",
        lambda x, y: tuple(op.Split(build_concat(x, y), axis=1, results=2)),
        "Sin Cos",
    ),
    make_case("undoes-pad", lambda x: op.Sin(op.Pad(x, [0, 2, 0, 0, 1, 0])[:, 2:5]), "Sin"),
    make_case("keeps-padding", lambda x: op.Pad(x, [0, 2, 0, 0, 1, 0])[:, 1:4], None),
    make_case("gather-range", lambda x: op.Gather(x, [-3, -1], axis=2), "Slice"),
    make_case("gather-unordered", lambda x: op.Gather(x, [0, 1, 3], axis=2), None),
    make_case("gather-wraps-around", lambda x: op.Gather(x, [-1, 0, 1], axis=2), None),
    make_case("one-index", lambda x: op.Squeeze(x[:, 1:2], [1]), "Gather"),
    make_case("siblings", lambda x: (x[:, :, 3:], x[:, :, :1], x[:, :, 1:3]), "Split"),
    make_case("siblings-overlap", lambda x: (x[:, :, :3], x[:, :, 2:]), None),
    make_case("siblings-leave-a-gap", lambda x: (x[:, :, :1], x[:, :, 2:]), None),
    make_case("attention-heads", split_heads, "Reshape Transpose Split", ("n", 5, 24)),
    make_case("unstack", lambda x: (op.Gather(x, 1), op.Gather(x, 0)), "UNPACK", to="tflite"),
    make_case("one-index-kept", lambda x: op.Reshape(x[:, 1:2], [8]), None),
    make_case(
        "unstack-with-a-gap", lambda x: (op.Gather(x, 2, axis=1), op.Gather(x, 0, axis=1)), None
    ),
    make_case("split-of-split", lambda x: split_twice(x, 2), "Split"),
    make_case("split-across-split", lambda x: split_twice(x, 0), None),
    make_case("parts-in-heads", lambda x: split_and_reshape(x, [2, 3, 1, 2]), "Reshape Split"),
    make_case("parts-in-unlike-heads", lambda x: split_and_reshape(x, [2, 6]), None),
    make_case("one-part-used", lambda x: op.Split(x, [1, 3], axis=2, results=2)[1], "Slice"),
)


def build_stack(*parts, axis):
    return op.Concat(*(op.Unsqueeze(part, [axis]) for part in parts), axis=axis)


def assign_slice(x, start, end, updates):
    """x[:, start:end] = updates, for x of [2, 3, 4]."""
    indices = np.stack(np.meshgrid(range(2), range(start, end), indexing="ij"), axis=-1)
    return op.ScatterND(x, indices, updates)


test_concats = make_rule_test(
    make_case(
        "nested",
        lambda x, y: op.Concat(y, op.Concat(op.Concat(x, y, axis=1), x, axis=1), axis=1),
        "Concat",
    ),
    make_case(
        "nested-across", lambda x, y: op.Concat(c := op.Concat(x, y, axis=1), c, axis=0), None
    ),
    make_case(
        "inner-is-used",
        lambda x, y: expose_operand(lambda c: op.Concat(c, x, axis=1), build_concat(x, y)),
        None,
    ),
    make_case("empty-part", lambda x: op.Sin(op.Concat(x, make_weights(2, 0, 4), axis=1)), "Sin"),
    make_case(
        "rejoined", lambda x: op.Sin(op.Concat(*op.Split(x, axis=2, results=2), axis=2)), "Sin"
    ),
    make_case(
        "partly-rejoined", lambda x, y: op.Concat(x[:, :1], x[:, 1:2], y, axis=1), "Slice Concat"
    ),
    make_case("swapped", lambda x: op.Concat(x[:, 1:], x[:, :1], axis=1), "Split Concat"),
    make_case(
        "scaled-parts",
        lambda x, y: op.Concat(x * 2.0, y * make_weights(3, 1), axis=1),
        "Concat Mul",
    ),
    make_case("scaled-across", lambda x, y: op.Concat(x * 2.0, y * make_weights(4), axis=1), None),
    make_case("scaled-and-shifted", lambda x, y: op.Concat(x * 2.0, y + 2.0, axis=1), None),
    make_case("stacked", lambda x, y, z: build_stack(x, y, z, axis=1), "Concat Reshape"),
    make_case("stacked-last", lambda x, y: build_stack(x, y, axis=3), None),
    make_case("packed", lambda x, y: build_stack(x, y, axis=1), "PACK", to="tflite"),
    make_case(
        "assigned-in-full",
        lambda x, y, z: assign_slice(assign_slice(x, 1, 3, y), 0, 1, z),
        "Concat",
        *[(2, 3, 4), (2, 2, 4), (2, 1, 4)],
    ),
    make_case(
        "assigned-in-part", lambda x, y: assign_slice(x, 1, 2, y), None, (2, 3, 4), (2, 1, 4)
    ),
    make_case(
        "read-past", lambda x, y: assign_slice(x, 1, 2, y)[:, 2:], "Slice", (2, 3, 4), (2, 1, 4)
    ),
    make_case(
        "read-across", lambda x, y: assign_slice(x, 1, 2, y)[:, 1:], None, (2, 3, 4), (2, 1, 4)
    ),
    make_case("scatter-permutes", lambda x, y: op.ScatterND(x, [[1], [0]], y), None),
)


def build_mean(x, *axes, keep=1):
    return op.ReduceMean(x, axes=axes, keepdims=keep)


test_reductions = make_rule_test(
    make_case("unit-axis", lambda x: op.Sin(build_mean(x, 1)), "Sin", (2, 1, 4)),
    make_case("unit-axis-of-norm", lambda x: op.ReduceL2(x, axes=[1]), None, (2, 1, 4)),
    make_case("twice", lambda x: build_mean(build_mean(x, 0, keep=0), 1, keep=0), "ReduceMean"),
    make_case("two-kinds", lambda x: op.ReduceMax(build_mean(x, 0), axes=[1]), None),
    make_case("kept-and-dropped", lambda x: build_mean(build_mean(x, 0), 2, keep=0), None),
    make_case("unsqueezed", lambda x: op.Unsqueeze(build_mean(x, 1, keep=0), [1]), "ReduceMean"),
    make_case("unsqueezed-elsewhere", lambda x: op.Unsqueeze(build_mean(x, 1, keep=0), [0]), None),
    make_case(
        "flattened", lambda x: op.Flatten(op.GlobalAveragePool(x)), "ReduceMean", ("n", 3, 4, 5)
    ),
    make_case("arg-max", lambda x: op.Squeeze(op.ArgMax(x, axis=1), [1]), "ArgMax"),
    make_case("length", lambda x: op.Sqrt(op.ReduceSum(x * x, [1])), "ReduceL2"),
    make_case("log-sum-exp", lambda x: op.Log(op.ReduceSum(op.Exp(x), [1])), "ReduceLogSumExp"),
    make_case("sum-by-count", lambda x: op.ReduceSum(x, [1]) * (1 / 3), "ReduceMean"),
    make_case("sum-by-other", lambda x: op.ReduceSum(x, [1]) / 4.0, None),
)
