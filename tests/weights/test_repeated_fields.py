"""Weights in protobuf repeated fields that are long enough to be decoded in chunks."""

import numpy as np
import onnx
import pytest
from models import parse_onnx
from onnx import TensorProto, helper, numpy_helper
from support import run_netfold

ROWS, COLUMNS = 331, 307
FLOAT_TAG = bytes([TensorProto.FLOAT_DATA_FIELD_NUMBER << 3 | 5])


def encode_varint(number):
    return (
        bytes([number])
        if number < 128
        else bytes([number % 128 + 128]) + encode_varint(number >> 7)
    )


def encode_field(number, content):
    return encode_varint(number << 3 | 2) + encode_varint(len(content)) + content


def save_model(path, elem_type, encoded, op="Identity"):
    """Saves a model that applies `op` to a tensor whose encoded data is `encoded`."""
    name = TensorProto.DataType.Name(elem_type).lower()
    model = parse_onnx(f"g () => ({name}[?,?] y) {{ y = {op}(w) }}")
    tensor = TensorProto(name="w", data_type=elem_type, dims=[ROWS, COLUMNS]).SerializeToString()
    graph = model.graph.SerializeToString() + encode_field(5, tensor + encoded)
    model.ClearField("graph")
    path.write_bytes(model.SerializeToString() + encode_field(7, graph))
    return path


def check_decoding(directory, values, encoded):
    elem_type = helper.np_dtype_to_tensor_dtype(values.dtype)
    values = values.reshape(ROWS, COLUMNS)
    for op, expected in (("Identity", values), ("Transpose", values.T)):
        run_netfold(
            save_model(directory / "in.onnx", elem_type, encoded, op), directory / "out.onnx"
        )
        (stored,) = onnx.load(directory / "out.onnx").graph.initializer
        assert numpy_helper.to_array(stored).tobytes() == expected.tobytes()


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "int32", "int64", "uint64"])
def test_varints_of_every_length(tmp_path, dtype):
    rng = np.random.default_rng(0)
    numbers = rng.integers(-(2**63), 2**63, ROWS * COLUMNS) >> rng.integers(0, 64, ROWS * COLUMNS)
    if dtype == "float16":
        values = (numbers % 0x7C00).astype(np.uint16).view(dtype)
    else:
        values = numbers.astype(dtype)
    tensor = helper.make_tensor(
        "w", helper.np_dtype_to_tensor_dtype(values.dtype), values.shape, values
    )
    assert not tensor.raw_data
    tensor.ClearField("dims")
    check_decoding(tmp_path, values, tensor.SerializeToString())


@pytest.mark.parametrize("packed", [slice(0, 0), slice(0, 9), slice(50_000, 50_009)])
def test_unpacked_floats_mixed_with_packed_run(tmp_path, packed):
    values = np.random.default_rng(0).random(ROWS * COLUMNS, np.float32)
    entries = [FLOAT_TAG + value.tobytes() for value in values]
    if packed.stop:
        entries[packed] = [
            encode_field(TensorProto.FLOAT_DATA_FIELD_NUMBER, values[packed].tobytes())
        ]
    check_decoding(tmp_path, values, b"".join(entries))


@pytest.mark.parametrize("index", [0, 8187, ROWS * COLUMNS])
def test_unterminated_varint_is_rejected(tmp_path, index):
    numbers = b"\x01" * index + b"\x81" * 10 + b"\x01" * (ROWS * COLUMNS - index)
    source = save_model(tmp_path / "in.onnx", TensorProto.INT64, encode_field(7, numbers))
    assert "a varint does not end" in run_netfold(source, tmp_path / "out.onnx", status=1).stderr
