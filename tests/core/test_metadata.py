"""Metadata is converted where the output format can hold it, and the summary lists the rest."""

import json
import zipfile

import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from models import parse_onnx
from support import run_netfold

CLASS_NAMES = {"names": "{0: 'cat', 1: 'chien écossais'}", "stride": "32"}


def convert_for_notes(source, result):
    """Returns the notes of the summary."""
    return json.loads(run_netfold(source, result, "--json").stdout)["notes"]


def read_tflite_metadata(path):
    model = schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0)
    return {m.name.decode(): bytes(model.buffers[m.buffer].data) for m in model.metadata or []}


def read_onnx_metadata(path):
    return {entry.key: entry.value for entry in onnx.load(path).metadata_props}


@pytest.fixture
def source(tmp_path):
    model = parse_onnx("g (float[2] x) => (float[2] y) { y = Relu(x) }")
    onnx.helper.set_model_props(model, CLASS_NAMES)
    onnx.save(model, tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


@pytest.mark.parametrize("suffix", [".tflite", ".circle"])
def test_class_names_round_trip(source, suffix):
    intermediate, round_trip = source.with_suffix(suffix), source.with_name("back.onnx")
    assert (
        convert_for_notes(source, intermediate) == convert_for_notes(intermediate, round_trip) == []
    )
    assert read_onnx_metadata(round_trip) == CLASS_NAMES


def test_runtime_reserved_key_is_dropped(source):
    model = onnx.load(source)
    model.doc_string = "Finds pets."
    model.metadata_props.add(key="OfflineMemoryAllocation", value="yes")
    onnx.save(model, source)
    result = source.with_suffix(".tflite")
    [note] = convert_for_notes(source, result)
    assert '"OfflineMemoryAllocation"' in note
    metadata = read_tflite_metadata(result)
    assert (metadata["stride"], metadata["doc_string"]) == (b"32", b"Finds pets.")
    assert "OfflineMemoryAllocation" not in metadata


def test_label_files_are_converted_or_reported(source):
    labelled, result = source.with_suffix(".tflite"), source.with_name("back.onnx")
    convert_for_notes(source, labelled)
    with zipfile.ZipFile(labelled, "a") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
        archive.writestr("anchors.bin", b"\xff\x00")
        archive.writestr("packed.txt", "cat\ndog\n", zipfile.ZIP_DEFLATED)
    notes = convert_for_notes(labelled, result)
    assert [note.split('"')[1] for note in notes] == ["anchors.bin", "packed.txt"]
    assert read_onnx_metadata(result) == CLASS_NAMES | {"labels.txt": "cat\ndog\n"}
