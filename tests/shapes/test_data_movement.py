"""Each data movement op folds to what ONNX Runtime computes, lazily or element by element, and
infers the same dimensions."""

import numpy as np
import onnx
import pytest
from models import convert_model, make_feed, parse_onnx
from runtimes import run_model
from support import run_netfold

# The nodes that compute `y` from x[2,4,6,2], and their constant operands.
CASES = [
    ("y = Reshape(x, k)", {"k": [0, -1, 3]}),
    ("y = Flatten<axis=3>(x)", {}),
    ("t = Unsqueeze(x, k) y = Squeeze(t, j)", {"k": [1, -1], "j": [1]}),
    ("y = Transpose<perm=[2,0,3,1]>(x)", {}),
    ("y = DepthToSpace<blocksize=2>(x)", {}),
    ('t = Concat<axis=1>(x, x, x) y = DepthToSpace<blocksize=2, mode="CRD">(t)', {}),
    ("y = SpaceToDepth<blocksize=2>(x)", {}),
    ("t = Unsqueeze(x, j) y = Expand(t, k)", {"j": [3], "k": [1, 1, 1, 1, 2, 1]}),
    ("y = Tile(x, k)", {"k": [1, 1, 1, 2]}),
    ("t = Neg(x) y = Concat<axis=2>(x, t)", {}),
    ("p, y, q = Split<axis=2>(x, k)", {"k": [1, 3, 2]}),
    ("p, q, y = Split<axis=2, num_outputs=3>(x)", {}),
    ("y = Slice(x, s, e, a, k)", {"s": [-1, 1], "e": [-9, 9], "a": [2, 1], "k": [-2, 2]}),
    ("y = Pad(x, k)", {"k": [0, 1, -2, 0, 0, -1, 1, 1]}),
    ('y = Pad<mode="reflect">(x, k)', {"k": [0, 1, -3, 0, 0, 0, 2, 0]}),
    ('y = Pad<mode="edge">(x, k)', {"k": [0, 0, 1, 0, 0, 0, -1, 1]}),
    ('y = Pad<mode="wrap">(x, k)', {"k": [0, 0, 2, 0, 0, 0, 1, 0]}),
    ("y = Trilu(x, k)", {"k": -1}),
    ("y = Trilu<upper=0>(x, k)", {"k": -2}),
    ("y = ReverseSequence<batch_axis=0, time_axis=1>(x, k)", {"k": [3, 1]}),
    ("y = Gather<axis=2>(x, k)", {"k": [[0, -1], [3, 3]]}),
    ("y = Gather<axis=2>(x, k)", {"k": [5, 3, 1]}),
    ("y = GatherElements<axis=2>(x, k)", {"k": [[[[5, -2]], [[0, 3]]]]}),
    ("y = GatherND(x, k)", {"k": [[1, -1], [0, 2]]}),
    ("y = GatherND<batch_dims=1>(x, k)", {"k": [[[1, -1]], [[0, 2]]]}),
    ("t = GatherND(x, j) y = ScatterND(x, k, t)", {"j": [[0, 1]], "k": [[1, -1]]}),
    (
        't = GatherND(x, j) y = ScatterND<reduction="add">(x, k, t)',
        {"j": [[0, 1], [0, 2]], "k": [[1, 3], [1, 3]]},
    ),
    (
        't = GatherElements<axis=1>(x, j) y = ScatterElements<axis=2, reduction="max">(x, k, t)',
        {"j": [[[[3, 1]]]], "k": [[[[5, -2]]]]},
    ),
    ("t = Cast<to=7>(x) y = OneHot<axis=1>(t, d, k)", {"d": 1, "k": [5, 7]}),
    ("t = Relu(x) y = NonZero(t)", {}),
    ("t = Size(x) y = Range(t, k, j)", {"k": 3, "j": -7}),
]


def build_typed_model(directory, inputs, lines, constants):
    """Returns the model, with `y` declared as the type that the runtime computes."""
    model = parse_onnx(f"g ({inputs}) => (y) {{ {lines} }}", 19, **constants)
    onnx.save(model, directory / "probe.onnx")
    y = run_model(directory / "probe.onnx", make_feed(model, a=2, b=4, c=6))["y"]
    elem = onnx.helper.np_dtype_to_tensor_dtype(y.dtype)
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", elem, [None] * y.ndim))
    return model


@pytest.mark.parametrize(("lines", "constants"), CASES)
def test_op_folds_to_constant(tmp_path, lines, constants):
    x = np.random.default_rng(0).permutation(96).reshape(2, 4, 6, 2).astype(np.float32) / 16 - 4
    model = build_typed_model(tmp_path, "", lines, {"x": x, **constants})
    assert set(convert_model(tmp_path, model).ops) <= {"Identity"}


@pytest.mark.parametrize(("lines", "constants"), [c for c in CASES if "NonZero" not in c[0]])
def test_dynamic_dims_are_inferred(tmp_path, lines, constants):
    lines = lines.replace("y", "z") + " y = Shape(z)"
    model = build_typed_model(tmp_path, "float[a,b,c,2] x", lines, constants)
    result = convert_model(tmp_path, model, feeds=[make_feed(model, a=2, b=b, c=6) for b in (4, 8)])
    assert "fold-sizes" in result.fired


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("reshape %x, %k", "cannot reshape [2,3] to [5,1]"),
        ("squeeze %x axes=[1]", "cannot squeeze axis 1 of [2,3]"),
        ("expand %x, %k", "do not broadcast"),
        ("concat %x, %k axis=0", "must be f32"),
        ("gather %k, %k axis=0", "index 5 is out of range [0, 2)"),
        ("stack %x, %x axis=3", "axis 3 is out of range for rank 3"),
        ("pad %x, %k", "must have 4 entries, not 2"),
    ],
)
def test_invalid_node_is_rejected(tmp_path, node, message):
    source = tmp_path / "bad.nf"
    source.write_text(
        f"graph (%x: f32[2,3]) {{\n%k: i64[2] = const [5,1]\n%y = {node}\nreturn %y\n}}\n"
    )
    assert message in run_netfold(source, tmp_path / "out.nf", status=1).stderr
