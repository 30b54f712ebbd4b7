"""Operators that onert lacks are decomposed for Circle, with onert as the oracle."""

import onnx
import pytest
from lowering.cases import Case
from lowering.test_control import ACCUMULATE, format_loop, make_recurrent_case
from models import make_weights
from runtimes import assert_same_outputs, run_model
from support import get_fired_rules, run_netfold

CASES = {
    "lstm": (
        make_recurrent_case("LSTM", "bidirectional", optional_operands="bsc", results="y, y1, y2"),
        "recur-in-steps",
    ),
    "gru": (make_recurrent_case("GRU", optional_operands="b"), "scatter-by-selecting"),
    "one step": (make_recurrent_case("LSTM", steps=1, optional_operands="s"), "recur-in-steps"),
    "loop": (
        Case(
            "float[2,3] x",
            "y, y1 = " + format_loop("m, , x", "float[2,3] v", ACCUMULATE),
            constants={"m": 3},
        ),
        "loop-as-while",
    ),
    "integer maximum": (Case("int32[9] x, int32[9] z", "y = Max(x, z)"), "select-by-multiplying"),
    "rows": (
        Case("float[2,3,4] x", "y = MatMul(x, k)", constants={"k": make_weights(4, 5)}),
        "merge-rows",
    ),
    "uneven parts": (
        Case("float[2,5] x", "y, y1 = Split<axis=1, num_outputs=2>(x)"),
        "decompose-split",
    ),
    "groups": (
        Case(
            "float[1,4,5,5] x", "y = Conv<group=2>(x, k)", constants={"k": make_weights(6, 2, 3, 3)}
        ),
        "convolve-each-group",
    ),
    "elements": (
        Case("float[2,4] x, int32[2,3] i", "y = GatherElements<axis=1>(x, i)"),
        "gather-elements-by-offset",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_onert_matches_source(tmp_path, name):
    check_in_onert(tmp_path, *CASES[name])


def test_onert_target_decomposes_instance_norm(tmp_path):
    constants = {"g": make_weights(4), "b": make_weights(4, seed=1)}
    case = Case("float[2,4,3,5] x", "y = InstanceNormalization(x, g, b)", constants=constants)
    check_in_onert(tmp_path, case, "decompose-instance-norm", "--target", "onert")


def check_in_onert(tmp_path, case, rule, *flags):
    infer = pytest.importorskip("onert").infer
    model, source, result = case.build_model(), tmp_path / "source.onnx", tmp_path / "result.circle"
    onnx.save(model, source)
    assert rule in get_fired_rules(run_netfold(source, result, "--trace", *flags))
    (feed,) = case.make_feeds(model)
    expected, session = run_model(source, feed), infer.session(str(result))
    assert_same_outputs(
        expected, dict(zip(expected, session.infer(list(feed.values())), strict=True))
    )
