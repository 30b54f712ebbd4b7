"""A source is a file, a directory or a ZIP archive, and each format probes it."""

import shutil
import zipfile

import pytest
from support import ROOT, run_netfold

EXAMPLE = ROOT / "examples" / "classifier.onnx"


@pytest.mark.parametrize("name", ["model", "model.onnx", "model.tflite", "model.nf"])
def test_directory_that_no_format_accepts_is_rejected(tmp_path, name):
    directory = tmp_path / name
    directory.mkdir()
    shutil.copy(EXAMPLE, directory)
    assert "the directory is not a SavedModel" in run_netfold("info", directory, status=1).stderr


@pytest.mark.parametrize(
    ("name", "entry"),
    [("model.pt", "model/data.pkl"), ("model.keras", "config.json"), ("model.pb", "node")],
)
def test_zip_archive_is_rejected_with_export_advice(tmp_path, name, entry):
    with zipfile.ZipFile(tmp_path / name, "w") as archive:
        archive.writestr(entry, "{}")
    assert "export the model to ONNX" in run_netfold("info", tmp_path / name, status=1).stderr


@pytest.mark.parametrize("name", ["model", "model.pb", "model.tflite", "model.dot"])
def test_content_overrides_a_wrong_extension(tmp_path, name):
    shutil.copy(EXAMPLE, tmp_path / name)
    assert ": ONNX, opset" in run_netfold("info", tmp_path / name).stdout
