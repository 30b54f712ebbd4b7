"""Channel permutations that are folded into the adjacent weights."""

import numpy as np
import pytest
from models import convert_model, make_weights, parse_onnx

WIDTH = 16
ORDER = np.random.default_rng(0).permutation(WIDTH)
TARGETS = pytest.mark.parametrize("to", ["onnx", "tflite"])


def build_model(body, outputs="float[?,?,?,?] y", **constants):
    for seed, name in enumerate("uvw"):
        constants.setdefault(name, make_weights(WIDTH, WIDTH, 1, 1, seed=seed))
    constants.setdefault("order", ORDER)
    used = {name: value for name, value in constants.items() if f" {name}" in body}
    return parse_onnx(f"g (float[n,{WIDTH},5,6] x) => ({outputs}) {{ {body} }}", **used)


def build_shuffle_units(count):
    """Builds units that each convolve half of the channels and then interleave both halves."""
    constants = {"groups": [0, 2, WIDTH, 5, 6], "flat": [0, 2 * WIDTH, 5, 6]}
    constants["last"] = make_weights(3, 2 * WIDTH, 1, 1)
    lines = ["kept0 = Conv(x, u) taken0 = Conv(x, v)"]
    for i in range(count):
        constants[f"w{i}"] = make_weights(WIDTH, WIDTH, 1, 1, seed=i + 3) / 2
        constants[f"b{i}"] = make_weights(WIDTH, seed=i)
        lines.append(f"""
            c{i} = Conv(taken{i}, w{i}, b{i}) r{i} = Relu(c{i}) j{i} = Concat<axis=1>(kept{i}, r{i})
            g{i} = Reshape(j{i}, groups) t{i} = Transpose<perm=[0,2,1,3,4]>(g{i})
            s{i} = Reshape(t{i}, flat)""")
        if i + 1 < count:
            lines.append(f"kept{i + 1}, taken{i + 1} = Split<axis=1>(s{i})")
    return build_model(" ".join(lines) + f" y = Conv(s{count - 1}, last)", **constants)


@TARGETS
@pytest.mark.parametrize("count", [1, 2, 4])
def test_shuffle_units_keep_only_splits_and_concats(tmp_path, to, count):
    result = convert_model(tmp_path, build_shuffle_units(count), to=to)
    op_types = {name.upper() for name in result.ops}
    assert "route-channels" in result.fired
    assert not op_types & {"GATHER", "RESHAPE"}


FIRST, LAST = "a = Conv(x, u, bias)", "y = Conv(c, w)"
PER_CHANNEL = {
    "bias": make_weights(WIDTH),
    "slope": make_weights(WIDTH, 1, 1),
    "taps": make_weights(WIDTH, 1, 3, 3),
    "positive": make_weights(WIDTH, low=1, high=2),
    "some": ORDER[:5],
    "narrow": make_weights(4, 5, 1, 1),
    "pairs": make_weights(WIDTH, 2, 1, 1),
    "twice": make_weights(2 * WIDTH, 1, 1, 1),
    "from_back": ORDER - WIDTH,
    "columns": [3, 1, 5, 0, 2, 4],
    "scales": np.float32([1, 1, 2, 2]),
}

ABSORBED = {
    "by the layer before": f"{FIRST} b = PRelu(a, slope) y = Gather<axis=1>(b, order)",
    "by the layer after": f"b = Gather<axis=1>(x, order) c = PRelu(b, slope) {LAST}",
    "a selection": f"{FIRST} b = Gather<axis=1>(a, some) y = Conv(b, narrow)",
    "through windows": f"""b = Gather<axis=1>(x, order) d = Conv<group={WIDTH}>(b, taps, bias)
        e = MaxPool<kernel_shape=[2,2]>(d) c = Resize(e, , scales) {LAST}""",
    "through a norm": f"""{FIRST} r = Relu(a) b = BatchNormalization(r, bias, bias, bias, positive)
        y = Gather<axis=1>(b, order)""",
    "through a gate": f"""b = Gather<axis=1>(x, order) m = GlobalAveragePool(b) e = Conv(m, v, bias)
        s = Sigmoid(e) c = Mul(b, s) {LAST}""",
    "on both sides of a layer": """a = Gather<axis=1>(x, order) b = Conv(a, u, bias)
        y = Gather<axis=1>(b, order)""",
}

NOT_ABSORBED = {
    "no layer": "y = Gather<axis=1>(x, order)",
    "the input is added": f"{FIRST} b = Add(a, x) y = Gather<axis=1>(b, order)",
    "a sum along the channels": f"""b = Gather<axis=1>(x, order) one = Constant<value_int=1>()
        c = CumSum(b, one) {LAST}""",
    "groups": f"b = Gather<axis=1>(x, order) y = Conv<group={WIDTH // 2}>(b, pairs)",
    "a multiplier": f"b = Gather<axis=1>(x, order) y = Conv<group={WIDTH}>(b, twice)",
    "another axis": f"{FIRST} c = Gather<axis=3>(a, columns) {LAST}",
}


@TARGETS
@pytest.mark.parametrize("name", ABSORBED)
def test_channel_gather_is_absorbed(tmp_path, to, name):
    result = convert_model(tmp_path, build_model(ABSORBED[name], **PER_CHANNEL), to=to)
    assert "route-channels" in result.fired
    assert result.ops["Gather"] + result.ops["GATHER"] == 0


@pytest.mark.parametrize("name", NOT_ABSORBED)
def test_channel_gather_is_not_absorbed(tmp_path, name):
    result = convert_model(tmp_path, build_model(NOT_ABSORBED[name], **PER_CHANNEL))
    assert "route-channels" not in result.fired
    assert result.ops["Gather"] == 1


def test_graph_output_keeps_channel_order(tmp_path):
    body = f"{FIRST} y = Gather<axis=1>(a, order)"
    source = build_model(body, "float[?,?,?,?] y, float[?,?,?,?] a", **PER_CHANNEL)
    assert convert_model(tmp_path, source).ops["Gather"] == 1


def test_shared_weights_are_preserved_for_other_users(tmp_path):
    body = "a = Conv(x, u) b = Gather<axis=1>(a, order) c = Tanh(b) d = Add(c, x) y = Conv(d, u)"
    assert convert_model(tmp_path, build_model(body)).ops["Gather"] == 0


def test_pixel_shuffle_after_conv_is_one_operator(tmp_path):
    body = 'a = Conv(x, u) y = DepthToSpace<blocksize=2, mode="CRD">(a)'
    ops = convert_model(tmp_path, build_model(body), "--dim", "n=3", to="tflite").ops
    assert (ops["DEPTH_TO_SPACE"], ops["GATHER"]) == (1, 0)
