"""Test cases for the element-wise operators and reductions. Each group becomes one graph."""

from itertools import product

import numpy as np
from tf.cases import (
    add_suffix,
    call_raw,
    make_bools,
    make_divisor,
    make_floats,
    make_integers,
    make_op_cases,
    make_positive,
    make_special_floats,
    make_with_zeros,
)
from tf.graphs import tf

UNARY = {
    **make_op_cases(
        "Abs Asinh Atan Ceil Cos Cosh Elu Erf Erfc Exp Expm1 Floor LeakyRelu Neg OnesLike Relu "
        "Rint Round Selu Sigmoid Sign Sin Sinh Softplus Softsign Square Tanh ZerosLike Identity "
        "StopGradient PreventGradient Snapshot DeepCopy GuaranteeConst L2Loss Softmax LogSoftmax",
        make_floats,
    ),
    **make_op_cases("Inv Log Log1p Reciprocal Rsqrt Sqrt", make_positive),
    **make_op_cases("Acos Asin Atanh Tan", lambda x: x(7, low=-0.9, high=0.9)),
    **make_op_cases("Acosh", lambda x: x(7, low=1.1, high=5)),
    **make_op_cases("Relu6", lambda x: x(30, low=-3, high=9)),
    **make_op_cases("IsFinite IsInf IsNan", make_special_floats),
    **make_op_cases("LogicalNot", make_bools),
    **make_op_cases("CheckNumerics CheckNumericsV2", make_floats, message="bad"),
    **add_suffix("int", make_op_cases("Abs Invert Neg Sign Square", make_integers)),
    "halves": lambda x: tf.round(x.add_input(np.arange(-3, 3, 0.5, "float32"))),
    "Cast": lambda x: [
        tf.cast(x(7, low=low, high=9, dtype=source), to)
        for source, to, low in [
            ("float32", "int32", -9),
            ("float32", "uint8", 0),
            ("int32", "float32", -9),
            ("int64", "int32", -9),
            ("uint8", "float32", 0),
            ("bool", "float32", -9),
            ("int32", "bool", -2),
        ]
    ],
    "Bitcast": lambda x: tf.bitcast(x.add_ints(9, dtype="int8"), tf.uint8),
    "EnsureShape": lambda x: tf.ensure_shape(x("2", 3), [2, 3]) + 1,
    "IdentityN": lambda x: tf.identity_n([x(2), x.add_ints(3)]),
    "Bucketize": lambda x: call_raw("Bucketize", x(3, 7), boundaries=[-1.0, 0.0, 0.5]),
    "default": lambda x: tf.compat.v1.placeholder_with_default([1.0, 2.0], [2]) * x(2),
}

BINARY = {
    **make_op_cases(
        "Add AddV2 Atan2 Div FloorDiv FloorMod Maximum Minimum Mod Mul RealDiv SquaredDifference "
        "Sub TruncateDiv TruncateMod Greater GreaterEqual Less LessEqual",
        make_floats,
        make_positive,
    ),
    **add_suffix(
        "int",
        make_op_cases(
            "AddV2 BitwiseAnd BitwiseOr BitwiseXor Div Equal FloorDiv FloorMod Greater "
            "GreaterEqual Less LessEqual Maximum Minimum Mod Mul NotEqual Sub TruncateDiv",
            make_integers,
            make_divisor,
        ),
    ),
    **make_op_cases(
        "LeftShift RightShift", *[lambda x: x.add_ints(7, low=0, high=7, dtype="uint32")] * 2
    ),
    **make_op_cases("Pow", make_positive, make_floats),
    **make_op_cases("LogicalAnd LogicalOr", make_bools, lambda x: x(5, dtype="bool")),
    **make_op_cases("DivNoNan MulNoNan", make_floats, make_with_zeros),
    **make_op_cases("Xdivy Xlogy Xlog1py", make_with_zeros, make_positive),
    **make_op_cases("ApproximateEqual", make_floats, make_floats, tolerance=1.0),
    **make_op_cases("SelectV2", make_bools, make_floats, make_positive),
    **make_op_cases("Select", lambda x: x.add_input([True, False]), make_floats, make_floats),
    "AddN": lambda x: [tf.add_n([x(2, 3) for _ in range(count)]) for count in (2, 4)],
    "ClipByValue": lambda x: call_raw("ClipByValue", make_floats(x), -0.5, 1.0),
    "BiasAdd": lambda x: [
        tf.nn.bias_add(x(2, 3), x.add_weights(3)),
        tf.nn.bias_add(x(2, 3, 4, 5), x.add_weights(5)),
        tf.nn.bias_add(x(2, 3, 4, 5), x.add_weights(3), "NCHW"),
        tf.nn.bias_add(x(2, 3, 4), x(3), "NCHW"),
    ],
    "rank-5": lambda x: x(2, 1, 3, 1, 4) * x(5, 1, 2, 1),
    "scalars": lambda x: x() * x() + 1,
}

REDUCTIONS = {
    **{
        f"{op}-{index}": lambda x, op=op, axes=axes, keep=keep: call_raw(
            op,
            x(2, 3, 4, dtype="bool") if op in ("All", "Any") else x(2, 3, 4),
            tf.constant(axes, tf.int32),
            keep_dims=keep,
        )
        for op in ["All", "Any", "EuclideanNorm", "Max", "Mean", "Min", "Prod", "Sum"]
        for index, (axes, keep) in enumerate([(1, False), ([-1, 0], True), ([0, 1, 2], False)])
    },
    "no-axes": lambda x: tf.reduce_mean(make_floats(x), tf.constant([], tf.int32)),
    "int": lambda x: [
        f(make_integers(x), 1) for f in (tf.reduce_sum, tf.reduce_mean, tf.reduce_max)
    ],
    "arg": lambda x: [tf.argmax(make_floats(x), 1), tf.argmin(make_floats(x), -1, tf.int32)],
    "Cumsum": lambda x: [
        tf.cumsum(make_floats(x), 1, *flags) for flags in product([False, True], repeat=2)
    ],
    "TopKV2": lambda x: [*tf.math.top_k(make_floats(x), 2), tf.argsort(x(7)), tf.sort(x(3, 4), 0)],
    "LRN": lambda x: tf.nn.lrn(x(1, 2, 3, 7), 2, 1.5, 0.3, 0.75),
    "moments": lambda x: tf.nn.moments(x(2, 3, 4, 5), [1, 2]),
    "l2": lambda x: tf.math.l2_normalize(make_floats(x), -1),
    "logsumexp": lambda x: tf.reduce_logsumexp(make_floats(x), 1),
    **{
        f"{op}-{layout}-{training}": lambda x, op=op, layout=layout, training=training: call_raw(
            op,
            x(2, 3, 4, 5),
            *[x.add_weights(3 if layout == "NCHW" else 5, low=0.5) for _ in range(4)],
            data_format=layout,
            is_training=training,
        )[0]
        for op, layout, training in [
            ("FusedBatchNorm", "NHWC", False),
            ("FusedBatchNormV2", "NHWC", True),
            ("FusedBatchNormV3", "NCHW", False),
            ("FusedBatchNormV3", "NCHW", True),
        ]
    },
    **{
        f"MatMul-{a}-{b}": lambda x, a=a, b=b: (
            [
                tf.matmul(x(*[2, 3][:: -1 if a else 1]), right(*[3, 4][:: -1 if b else 1]), a, b)
                for right in (x, x.add_weights)
            ]
            + [
                tf.matmul(
                    x(5, 1, *[2, 3][:: -1 if a else 1]), x(6, *[3, 4][:: -1 if b else 1]), a, b
                )
            ]
        )
        for a, b in product([False, True], repeat=2)
    },
    "Einsum": lambda x: [
        tf.einsum("abc,cde->abde", x(2, 3, 4), x.add_weights(4, 5, 6)),
        tf.einsum("aecd,abcd->acbe", x(2, 3, 4, 5), x(2, 6, 4, 5)),
        tf.einsum("...ij,jk->...ik", x(2, 3, 4), x(4, 5)),
        tf.einsum("ij,j->i", x(2, 3), x(3)),
        tf.einsum("ijk->ki", make_floats(x)),
    ],
    "tensordot": lambda x: tf.tensordot(x("2", 3, 4), x.add_weights(4, 5), 1),
}


GROUPS = {"unary": UNARY, "binary": BINARY, "reductions": REDUCTIONS}
