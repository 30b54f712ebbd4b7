"""Every operator computes TensorFlow's outputs in ONNX Runtime and in LiteRT."""

import functools

import pytest
from runtimes import run_model
from support import get_fired_rules, run_netfold
from tf import arithmetic_cases, control_cases, image_cases, movement_cases, regression_cases
from tf.graphs import FORMATS, freeze_graph, tf

TABLES = (arithmetic_cases, image_cases, movement_cases, control_cases, regression_cases)
GROUPS = {name: group for table in TABLES for name, group in table.GROUPS.items()}

# LiteRT has no kernels to which these could be lowered.
NOT_IN_TFLITE = ("RightShift.", "SegmentProd.")


@pytest.fixture(scope="module")
def frozen(tmp_path_factory):
    return functools.cache(
        lambda group: freeze_graph(tmp_path_factory.mktemp(group), GROUPS[group])
    )


@pytest.mark.parametrize("to", FORMATS)
@pytest.mark.parametrize("group", GROUPS)
def test_outputs_match_tensorflow(frozen, group, to):
    model = frozen(group)
    if to == "tflite":
        model = model.drop_outputs(NOT_IN_TFLITE)
    bitwise = to == "onnx" and group == "binary"
    model.convert(*(["--opset", 18] if bitwise else []), to=to)


def test_op_unsupported_by_tflite_is_named_in_error(frozen):
    path = frozen("indices").path
    process = run_netfold(path, path.with_suffix(".tflite"), "--outputs", "SegmentProd.0", status=1)
    assert '"SegmentProd"' in process.stderr


@pytest.mark.parametrize("to", FORMATS)
@pytest.mark.parametrize("is_dynamic", [False, True])
def test_random_ops_keep_their_distribution(tmp_path, is_dynamic, to):
    def build_case(x):
        shape = tf.shape(x("200" if is_dynamic else 200, 100))
        return tf.random.uniform(shape, 2, 4), tf.random.normal(shape, 1, 3)

    model, result = freeze_graph(tmp_path, build_case), tmp_path / f"result.{to}"
    process = run_netfold(model.path, result, "--outputs", "y.0,y.1", "--trace")
    assert ("onnx-random" in get_fired_rules(process)) == (to == "onnx" and is_dynamic)
    outputs = run_model(result, model.feed if is_dynamic else {})
    for name, expected in model.expected.items():
        actual = outputs[name]
        assert actual.shape == expected.shape
        # Over six standard errors of the difference.
        assert actual.mean() == pytest.approx(expected.mean(), abs=0.07 * float(expected.std()))
        assert actual.std() == pytest.approx(expected.std(), rel=0.05)
