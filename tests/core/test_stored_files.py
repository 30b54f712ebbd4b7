"""Files of earlier versions keep their meaning. Never regenerate the files in stored/."""

from pathlib import Path

import numpy as np
import onnx
from ai_edge_litert.interpreter import Interpreter
from runtimes import run_model
from support import run_netfold

STORED = Path(__file__).with_name("stored")


def test_version_1_with_foreign_nodes_defaults_and_metadata(tmp_path):
    run_netfold(STORED / "onnx-1.nf", tmp_path / "out.onnx")
    actual = run_model(tmp_path / "out.onnx", {"x": np.array([[[1, 4], [2, 3]]], np.float32)})
    assert actual["y"].tolist() == [[[1, 3], [2, 2]]]
    np.testing.assert_allclose(actual["d"], [-5], rtol=1e-6)
    model = onnx.load(tmp_path / "out.onnx")
    assert (model.doc_string, model.metadata_props[0].value) == ("kept", "netfold")


def test_version_1_with_quantized_ports(tmp_path):
    run_netfold(STORED / "tflite-1.nf", tmp_path / "out.tflite")
    actual = run_model(tmp_path / "out.tflite", {"x": np.array([[4, 5, 6, 7]], np.int8)})
    assert actual["y"].tolist() == [[30, 2]]
    port = Interpreter(model_path=str(tmp_path / "out.tflite")).get_input_details()[0]
    assert port["quantization"] == (0.5, 3)
