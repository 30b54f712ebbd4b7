"""For --target onert, an operator of a TFLite source is written back only if onert runs it."""

import pytest
from models import count_operators, make_weights
from runtimes import assert_same_outputs, run_model
from support import run_netfold
from tflite_files import SAME, build_single_op_file, f32, make_ints, make_options

IMAGE, X = f32(1, 4, 5, 4), f32(2, 3, 4)

# fmt: off
DECOMPOSED = [
    ("HARD_SWISH", [X], X),
    ("PRELU", [IMAGE, make_weights(4)], IMAGE),
    ("EMBEDDING_LOOKUP", [make_ints(2, 0), f32(3, 4)], f32(2, 4)),
    ("RESIZE_NEAREST_NEIGHBOR", [IMAGE, make_ints(8, 10)], f32(1, 8, 10, 4),
        make_options("ResizeNearestNeighbor")),
    ("SPLIT_V", [X, make_ints(3, 1), make_ints(2)], [f32(2, 3, 3), f32(2, 3, 1)],
        make_options("SplitV", numSplits=2)),
    ("CONV_2D", [IMAGE, make_weights(6, 3, 3, 2), make_weights(6)], f32(1, 4, 5, 6),
        make_options("Conv2D", padding=SAME, strideH=1, strideW=1)),
]
# fmt: on


def convert_and_run(directory, case):
    """Asserts that onert computes LiteRT's outputs, and returns the operators of the result."""
    infer = pytest.importorskip("onert").infer
    file = build_single_op_file(*case)
    source, result = file.save(directory), directory / "result.circle"
    run_netfold(source, result, "--target", "onert")
    feed = file.make_feed()
    expected = run_model(source, feed)
    outputs = infer.session(str(result)).infer(list(feed.values()))
    assert_same_outputs(expected, dict(zip(expected, outputs, strict=True)))
    return count_operators(result)


@pytest.mark.parametrize("case", DECOMPOSED, ids=[case[0] for case in DECOMPOSED])
def test_unsupported_operator_is_decomposed(tmp_path, case):
    convert_and_run(tmp_path, case)


def test_supported_operator_is_written_back(tmp_path):
    assert convert_and_run(tmp_path, ("REVERSE_V2", [X, make_ints(1)], X)).total() == 1


def test_operator_without_a_decomposition_is_an_error(tmp_path):
    source = build_single_op_file("CUMSUM", [X, make_ints(1)], X).save(tmp_path)
    process = run_netfold(source, tmp_path / "result.circle", "--target", "onert", status=None)
    assert process.returncode != 0
    assert "1 node cannot be converted for onert" in process.stderr
