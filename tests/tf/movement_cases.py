"""Test cases for data movement, search and quantization operators. Each group becomes one graph."""

import importlib

import numpy as np
from tf.cases import (
    call_raw,
    make_bools,
    make_floats,
    make_op_cases,
)
from tf.graphs import attach_reference, tf

SHAPES = {
    "measures": lambda x: [
        tf.shape(y := x("2", 3, "5")),
        tf.shape(y, tf.int64),
        tf.size(y),
        call_raw("Rank", y),
        *tf.shape_n([y, x("4")]),
    ],
    "BroadcastArgs": lambda x: tf.broadcast_dynamic_shape(
        tf.shape(x("2", 1, 4)), tf.shape(x("3", 1))
    ),
    "BroadcastTo": lambda x: tf.broadcast_to(x(3, 1), [2, 3, 4]),
    "Range": lambda x: [
        tf.range(x.add_input(np.int32(2)), 11, 3),
        tf.range(0.5, x.add_input(np.float32(3)), 0.75),
    ],
    "LinSpace": lambda x: call_raw("LinSpace", x(), x(), 5),
    "Tile": lambda x: tf.tile(make_floats(x), [2, 1, 3]),
    "Fill": lambda x: [
        tf.fill(tf.shape(x("2", "3")), x()),
        call_raw("Empty", tf.shape(x("2")), tf.float32, True),
    ],
    "Reshape": lambda x: [
        tf.reshape(make_floats(x), [-1, 2]),
        tf.reshape(x(1, 1), []),
        tf.reshape(x(), [1]),
        tf.reshape(y := x("2", 3, 4), [tf.shape(y)[0], -1]),
        tf.reshape(x(2, 6), x.add_input(np.int32([3, 4]))),
    ],
    "Squeeze": lambda x: [tf.squeeze(x(1, 3, 1, 2)), tf.squeeze(x(1, 3, 1), [-1])],
    "ExpandDims": lambda x: [tf.expand_dims(make_floats(x), axis) for axis in (0, 2, -1)],
    "Transpose": lambda x: [
        tf.transpose(make_floats(x)),
        tf.transpose(x(2, 3, 4, 5, 6, 2), [5, 0, 3, 1, 4, 2]),
        tf.transpose(make_floats(x), tf.math.invert_permutation([1, 2, 0])),
        tf.reduce_sum(make_floats(x), call_raw("ListDiff", [0, 1, 2], [1])[0]),
    ],
    "Pad": lambda x: [
        *(
            tf.pad(make_floats(x), [[0, 1], [2, 0], [1, 3]], mode)
            for mode in ["CONSTANT", "REFLECT", "SYMMETRIC"]
        ),
        tf.pad(make_floats(x), [[0, 1], [2, 0], [1, 3]], constant_values=1.5),
        tf.pad(x(2, 3), x.add_input(np.int32([[1, 0], [2, 3]]))),
    ],
    "Concat": lambda x: [
        tf.concat([x(2, 3), x(2, 1), x(2, 4)], -1),
        tf.concat([x("2", 3), x.add_weights(1, 3)], tf.constant(0, tf.int64)),
        call_raw("Concat", 1, [x.add_ints(2, 3), x.add_ints(2, 1)]),
    ],
    "Pack": lambda x: (
        [tf.stack([x(2, 3), x(2, 3)], axis) for axis in (0, -1)] + [call_raw("Pack", [x(2)])]
    ),
    "Unpack": lambda x: tf.unstack(make_floats(x), axis=-2),
    "Split": lambda x: [
        *tf.split(x(2, 6), 3, -1),
        *tf.split(x("4", 3), 2),
        *tf.split(x(2, "6"), [1, -1, 2], 1),
    ],
}

SLICES = {
    **{
        f"index-{number}": lambda x, index=index: [x(4, 5, 6)[index], x("4", "5", "6")[index]]
        for number, index in enumerate(
            [
                np.s_[1],
                np.s_[-1],
                np.s_[1:3, :, -4:],
                np.s_[..., 2],
                np.s_[None, 1:, ..., None],
                np.s_[::-1],
                np.s_[:, 3:0:-2, ::2],
                np.s_[1, None, -2, 1:99],
                np.s_[2, 3, 4],
                np.s_[:, -99:2],
                np.s_[..., 99:-99:-1],
                np.s_[-2::-1, ..., :-2],
            ]
        )
    },
    "computed": lambda x: [
        x(4, 5)[x.add_input(np.int32(-2))],
        x(4, 5)[:, x.add_input(np.int32(1)) : x.add_input(np.int32(4))],
        tf.slice(x(4, 5), x.add_input(np.int32([1, 2])), [2, -1]),
        tf.slice(x(4, 5), [1, 1], x.add_input(np.int32([-1, 2]))),
    ],
    "Slice": lambda x: tf.slice(make_floats(x), [0, 1, 2], [-1, 2, 2]),
    "ReverseV2": lambda x: tf.reverse(make_floats(x), [0, -1]),
    "ReverseSequence": lambda x: [
        tf.reverse_sequence(make_floats(x), x.add_input([2, 3]), 1, 0),
        tf.reverse_sequence(make_floats(x), x.add_input([2, 5, 1]), 2, 1),
    ],
    "Roll": lambda x: tf.roll(make_floats(x), [1, -2], [1, 2]),
}


def make_coordinates(x):
    return x.add_input(np.int32([[0, 2], [1, 0], [1, 2]]))


def make_segment_ids(x):
    return x.add_input(np.int32([0, 0, 1, 3, 3]))


INDICES = {
    "Gather": lambda x: [
        call_raw("Gather", make_floats(x), x.add_ints(4, low=0, high=2)),
        tf.gather(make_floats(x), x.add_ints(2, 4, low=0, high=3, dtype="int64"), axis=1),
        tf.gather(make_floats(x), 3, axis=-1),
        tf.gather(make_floats(x), x.add_ints(2, 4, low=0, high=3), batch_dims=1),
        tf.gather(make_floats(x), x.add_ints(2, 4, low=0, high=5), axis=2, batch_dims=1),
        tf.gather(x.add_weights(9, 4), x.add_ints("2", "3", low=0)),
    ],
    "GatherNd": lambda x: [
        tf.gather_nd(make_floats(x), make_coordinates(x)),
        tf.gather_nd(make_floats(x), x.add_ints(2, 4, 1, low=0, high=3), 1),
    ],
    "OneHot": lambda x: [
        tf.one_hot(x.add_input([0, -1, 3, 7]), 4),
        tf.one_hot(x.add_ints(2, 3, low=0), 9, 5, -1, 1),
    ],
    "Where": lambda x: [
        tf.where(make_bools(x)),
        tf.boolean_mask(x(5, 2), x.add_input([True, False, True, True, False])),
    ],
    "ScatterNd": lambda x: tf.scatter_nd(x.add_input(np.int32([[1], [3], [1]])), x(3, 2), [5, 2]),
    "SparseToDense": lambda x: call_raw("SparseToDense", make_coordinates(x), [2, 4], x(3), 0.5),
    **make_op_cases(
        "TensorScatterAdd TensorScatterMax TensorScatterMin TensorScatterSub TensorScatterUpdate",
        make_floats,
        make_coordinates,
        lambda x: x(3, 5),
    ),
    **make_op_cases("SegmentSum SegmentProd", lambda x: x(5, 2), make_segment_ids),
    **make_op_cases(
        "UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd UnsortedSegmentSum",
        lambda x: x(5, 2),
        lambda x: x.add_input(np.int32([2, 0, -1, 2, 1])),
        lambda x: 3,
    ),
    "diagonals": lambda x: [
        tf.linalg.diag(x(2, 3)),
        tf.linalg.diag_part(make_floats(x)),
        tf.linalg.set_diag(make_floats(x), x(2, 3)),
        tf.linalg.band_part(make_floats(x), 1, -1),
        tf.linalg.band_part(make_floats(x), 0, 2),
        call_raw("MatrixDiag", x(3)),
        call_raw("MatrixDiagPart", x(4, 2)),
        call_raw("MatrixSetDiag", x(4, 2), x(2)),
    ],
}


def update_slice(x):
    """Only XLA runs this operator. The second start index is too large, so it is clamped."""
    cache, block = x(4, 5), x(2, 3)
    xla = importlib.import_module("tensorflow.compiler.tf2xla.python.xla")
    rows = tf.concat([cache[1:3, :2], block], 1)
    return attach_reference(
        xla.dynamic_update_slice(cache, block, x.add_input(np.int32([1, 4]))),
        tf.concat([cache[:1], rows, cache[3:]], 0),
    )


SEARCHES = {
    "Unique": lambda x: tf.unique(x.add_ints("12", low=0, high=6)),
    "searchsorted": lambda x: [
        tf.searchsorted(x.add_input(np.int32([[1, 3, 3, 6]])), x.add_ints(1, 9, low=0), side)
        for side in ["left", "right"]
    ],
    "bincount": lambda x: [
        call_raw("Bincount", x.add_ints(2, 7, low=0), 6, x(2, 7)),
        call_raw("DenseBincount", x.add_ints("2", 7, low=0), 6, tf.zeros([0])),
        call_raw("DenseBincount", x.add_ints(7, low=0), 6, tf.zeros([0]), binary_output=True),
    ],
    "Multinomial": lambda x: tf.random.categorical(
        x.add_input(np.float32([[0, 99, 0], [99, 0, 0]])), 4
    ),
    "update_slice": update_slice,
    "RFFT": lambda x: [
        part(tf.signal.rfft(x(2, n), [16]))
        for part, n in [(tf.math.real, 16), (tf.math.imag, 11), (tf.abs, 20)]
    ],
    "stft": lambda x: tf.abs(tf.signal.stft(x("2", "100"), 24, 10, 32)),
}

QUANTIZATION = {
    "args": lambda x: [
        tf.quantization.fake_quant_with_min_max_args(x(40), low, high, bits, narrow)
        for low, high, bits, narrow in [
            (-1, 1.5, 8, False),
            (0.3, 1, 8, True),
            (-1, 1, 4, False),
            (-1.3, 1, 12, True),
        ]
    ],
    "vars": lambda x: tf.quantization.fake_quant_with_min_max_vars(x(40), -0.7, 1.1),
    "channels": lambda x: [
        tf.quantization.fake_quant_with_min_max_vars_per_channel(
            y, [-1, -0.5, 0], [1, 0.7, 0.4], narrow_range=True
        )
        * x(3)
        for y in (x(9, 3), x.add_weights(9, 3))
    ],
    "scaled": lambda x: [
        tf.quantization.quantize_and_dequantize_v2(
            x(40), low, 1.5, signed, 8, True, narrow_range=narrow
        )
        for low, signed, narrow in [
            (-1.0, True, False),
            (-1.8, True, True),
            (-1.8, True, False),
            (0.0, False, False),
        ]
    ],
}

GROUPS = {
    "shapes": SHAPES,
    "slices": SLICES,
    "indices": INDICES,
    "searches": SEARCHES,
    "quantization": QUANTIZATION,
}
