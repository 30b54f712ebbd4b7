"""The onnx package's operator tests. The cases of each opset are joined into one model."""

import warnings
from collections import defaultdict

import numpy as np
import onnx
import onnx.compose
import pytest
from runtimes import run_onnx_session
from support import run_netfold

# Random ops, and expanded duplicates of other cases, which are slow and add little coverage.
EXCLUDED = ("bernoulli", "training_dropout", "_expanded")


def is_close(expected, actual):
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return False
    if expected.dtype.kind != "f":
        return np.array_equal(actual, expected)
    tolerance = 4e-3 if expected.dtype == np.float16 else 2e-4
    scale = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    return np.allclose(actual, expected, rtol=tolerance, atol=tolerance * scale, equal_nan=True)


def find_wrong_outputs(expected, path, feed):
    sessions = [run_onnx_session(path, feed, optimized) for optimized in (False, True)]
    return [
        name
        for name, reference in expected.items()
        if not all(is_close(reference, np.asarray(actual[name])) for actual in sessions)
    ]


def map_by_name(ports, values):
    return {port.name: np.asarray(value) for port, value in zip(ports, values, strict=True)}


def collect_cases(temp_path):
    """Yields (model, feed, expected) for each numeric case that ONNX Runtime computes correctly."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    for case in cases:
        inputs, outputs = case.data_sets[0]
        if any(fragment in case.name for fragment in EXCLUDED) or not all(
            isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "fiub"
            for value in [*inputs, *outputs]
        ):
            continue
        model = onnx.compose.add_prefix(case.model, f"{case.name}/")
        feed, expected = (
            map_by_name(model.graph.input, inputs),
            map_by_name(model.graph.output, outputs),
        )
        onnx.save(model, temp_path)
        try:
            if find_wrong_outputs(expected, temp_path, feed):
                continue
        except Exception:
            continue
        yield model, feed, expected


@pytest.fixture(scope="module")
def suites(tmp_path_factory):
    joined = defaultdict(lambda: (onnx.ModelProto(), {}, {}))
    for model, feed, expected in collect_cases(tmp_path_factory.mktemp("case") / "case.onnx"):
        suite = joined[str(model.opset_import)]
        model.ir_version = max(model.ir_version, suite[0].ir_version, 4)
        del suite[0].opset_import[:]
        suite[0].MergeFrom(model)
        suite[1].update(feed)
        suite[2].update(expected)
    assert sum(len(expected) for _, _, expected in joined.values()) > 1000
    return joined.values()


def optimize_model(directory, model):
    onnx.save(model, directory / "in.onnx")
    run_netfold(directory / "in.onnx", directory / "out.onnx")
    onnx.checker.check_model(directory / "out.onnx", full_check=True)
    return directory / "out.onnx"


def test_every_case_keeps_its_outputs(tmp_path, suites):
    for model, feed, expected in suites:
        assert not find_wrong_outputs(expected, optimize_model(tmp_path, model), feed)


def test_most_cases_fold_to_expected_outputs(tmp_path, suites):
    folded = total = 0
    for source, feed, expected in suites:
        model = onnx.ModelProto()
        model.CopyFrom(source)
        del model.graph.input[:]
        model.graph.initializer.extend(onnx.numpy_helper.from_array(v, n) for n, v in feed.items())
        result = optimize_model(tmp_path, model)
        assert not find_wrong_outputs(expected, result, {})
        folded += sum(tensor.name in expected for tensor in onnx.load(result).graph.initializer)
        total += len(expected)
    assert folded >= 0.8 * total
