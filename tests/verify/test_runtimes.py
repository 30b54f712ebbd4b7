"""Verification in the real runtimes, through the Python package."""

import numpy as np
import onnxruntime
import pytest
from models import parse_onnx
from support import get_build_setting

if get_build_setting("NETFOLD_SANITIZE"):
    pytest.skip("Python cannot load a sanitized library", allow_module_level=True)

import netfold


def test_onnx_runtime_keeps_its_default_optimizations(monkeypatch):
    levels, create_session = [], onnxruntime.InferenceSession

    def record_level(source, options, **arguments):
        levels.append(options.graph_optimization_level)
        return create_session(source, options, **arguments)

    monkeypatch.setattr(onnxruntime, "InferenceSession", record_level)
    model = parse_onnx("g (float[4] x) => (float[4] y) { y = Neg(x) }")
    netfold.verify(model, model, runtimes=True)
    assert levels == [onnxruntime.SessionOptions().graph_optimization_level] * 2


def test_output_that_is_always_empty_is_not_verified():
    model = parse_onnx("g (float[4] x) => (int64[1,?] y) { y = NonZero(x) }")
    zeros, ones = {"x": np.zeros(4, np.float32)}, {"x": np.ones(4, np.float32)}
    with pytest.raises(netfold.UnsupportedError, match="empty in every sample"):
        netfold.verify(model, model, [zeros], runtimes=True)
    assert netfold.verify(model, model, [zeros, ones], runtimes=True)["verdict"] == "same"
