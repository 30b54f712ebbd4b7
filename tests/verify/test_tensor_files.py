"""Tensors in .npy files, and the assignment of files to inputs."""

import io
import json

import numpy as np
import pytest
from evaluation import get_verification, save_onnx
from support import run_netfold

TYPES = {
    "bool": "?", "int8": "i1", "int16": "i2", "int32": "i4", "int64": "i8", "uint8": "u1",
    "uint16": "u2", "uint32": "u4", "uint64": "u8", "float16": "f2", "float": "f4", "double": "f8",
    "complex64": "c8", "complex128": "c16",
}  # fmt: skip


def encode_npy(array, version=None):
    np.lib.format.write_array(file := io.BytesIO(), array, version)
    return file.getvalue()


def encode_with_header(text, data=b""):
    return b"\x93NUMPY\1\0" + len(text).to_bytes(2, "little") + text.encode() + data


def save_identity_model(directory, type_="float[a,b,c]"):
    return save_onnx(
        directory / "identity.onnx", f"g ({type_} x) => ({type_} y) {{ y = Identity(x) }}"
    )


def run_identity(model, content, status=0):
    source, result = model.with_name("x.npy"), model.with_name("y.npy")
    source.write_bytes(content)
    process = run_netfold("run", model, "--data", source, "--save", result, status=status)
    return process.stderr if status else result.read_bytes()


@pytest.mark.parametrize("name", TYPES)
def test_every_type_order_and_version_round_trips(tmp_path, name):
    model = save_identity_model(tmp_path, f"{name}[a,b,c]")
    numbers = np.arange(24).reshape(2, 3, 4) * (5 + 2j if "complex" in name else 5)
    array = numbers.astype(TYPES[name])
    for version, order, byte_order in [((1, 0), "F", "<"), ((2, 0), "C", ">"), ((3, 0), "F", ">")]:
        stored = array.astype(array.dtype.newbyteorder(byte_order), order=order)
        result = np.load(io.BytesIO(run_identity(model, encode_npy(stored, version))))
        assert result.dtype == array.dtype
        np.testing.assert_array_equal(result, array)


@pytest.mark.parametrize(
    ("type_", "shape"), [("float", ()), ("float[n]", (3,)), ("float[n,2]", (0, 2))]
)
def test_scalars_vectors_and_empty_arrays(tmp_path, type_, shape):
    content = encode_npy(np.full(shape, 1.5, np.float32))
    assert run_identity(save_identity_model(tmp_path, type_), content) == content


def test_header_variants_of_other_writers(tmp_path):
    header = '{"shape":(1L,1L,2L,),"fortran_order":False,"descr":"=f4"}'
    result = run_identity(
        save_identity_model(tmp_path), encode_with_header(header, np.float32([1, 2]).tobytes())
    )
    assert np.load(io.BytesIO(result)).tolist() == [[[1, 2]]]


VALID_NPY = encode_npy(np.zeros((2, 3, 4), np.float32))
HEADER_TEMPLATE = "{'descr': '<f4', 'fortran_order': False, 'shape': %s}"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not a .npy file"),
        (b"1.0, 2.0\n", "not a .npy file"),
        (b"PK\3\4", "unzip it"),
        (VALID_NPY[:9], "truncated"),
        (VALID_NPY[:40], "truncated"),
        (VALID_NPY[:-1], "95 of 96 bytes"),
        (VALID_NPY[:6] + b"\4" + VALID_NPY[7:], "version 4"),
        (encode_npy(np.array(["text"])), '"<U4"'),
        (encode_npy(np.array([None])), '"|O"'),
        (encode_npy(np.zeros(2, [("a", "f4")])), "structured dtype"),
        (encode_with_header(HEADER_TEMPLATE % "(-1, 2, 2)"), "expected a size"),
        (
            encode_with_header(HEADER_TEMPLATE % "(4611686018427387904, 4, 1)"),
            "byte count overflows",
        ),
        (encode_with_header(HEADER_TEMPLATE % str((1,) * 17)), "more than 16 axes"),
        (encode_with_header("{'descr': '<f4'}"), "lacks"),
        (encode_with_header("{'descr': '<f4', 'shape': (1,"), "damaged"),
        (encode_npy(np.zeros(5, np.float32)), 'is f32[5], but the input "x" is f32[a,b,c]'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_file_error_has_name_and_cause(tmp_path, content, cause):
    message = run_identity(save_identity_model(tmp_path), content, status=1)
    assert "x.npy" in message
    assert cause in message
    assert not (tmp_path / "y.npy").exists()


def test_numbers_are_converted_unless_that_changes_an_integer(tmp_path):
    floats = run_identity(save_identity_model(tmp_path, "float[2]"), encode_npy(np.array([0.1, 2])))
    assert floats == encode_npy(np.float32([0.1, 2]))
    model = save_identity_model(tmp_path, "uint8[2]")
    assert run_identity(model, encode_npy(np.array([0, 255]))) == encode_npy(np.uint8([0, 255]))
    assert "has the value 256" in run_identity(model, encode_npy(np.array([0, 256])), status=1)
    assert "has the value 0.5" in run_identity(model, encode_npy(np.array([0.5, 1])), status=1)


@pytest.fixture
def difference(tmp_path):
    text = """g (float[1,2] a, float[1,2] "in/b:0") => (float[1,2] "out/y") {
        "out/y" = Sub(a, "in/b:0")
    }"""
    return save_onnx(tmp_path / "difference.onnx", text)


def save_arrays(directory, **arrays):
    directory.mkdir(parents=True)
    for name, array in arrays.items():
        np.save(directory / name, np.float32(array))
    return directory


def test_directory_is_one_sample_and_outputs_use_same_naming(tmp_path, difference):
    directory = save_arrays(tmp_path / "sample", a=[[5, 7]], in_b_0=[1, 2])
    process = run_netfold(
        "run", difference, "--data", directory, "--save", tmp_path / "out", "--json"
    )
    assert np.load(tmp_path / "out" / "out_y.npy").tolist() == [[4, 5]]
    assert json.loads(process.stdout)["outputs"][0]["mean"] == 4.5


def test_samples_are_counted_across_files(tmp_path, difference):
    def count_samples(model, *sources):
        flags = [argument for source in sources for argument in ("--data", source)]
        return get_verification("verify", model, model, *flags)["samples"]

    for index in range(3):
        save_arrays(tmp_path / "nested" / str(index), a=[[index, 0]], in_b_0=[[1, 2]])
    assert count_samples(difference, tmp_path / "nested") == 3
    files = save_arrays(
        tmp_path / "files", one=[[1, 2]], rows=np.ones((4, 2)), stack=np.ones((2, 1, 2))
    )
    assert count_samples(difference, f"a={files}", f"in/b={files / 'one.npy'}") == 7
    assert count_samples(save_identity_model(tmp_path, "float[1,2]"), files) == 7


def test_data_that_mismatches_interface_is_rejected(tmp_path, difference):
    files = save_arrays(tmp_path / "files", two=np.ones((2, 2)), three=np.ones((3, 2)))

    def get_error(*sources, status=2):
        flags = [argument for source in sources for argument in ("--data", source)]
        return run_netfold("run", difference, *flags, status=status).stderr

    two, three = files / "two.npy", files / "three.npy"
    assert "needs NAME=" in get_error(two)
    assert 'no input "c"; the inputs are "a", "in/b:0"' in get_error(f"c={two}")
    assert 'no data for the input "in/b:0"' in get_error(f"a={two}")
    assert "has 2 samples, but another has 3" in get_error(f"a={two}", f"in/b={three}")
    assert "run takes one sample" in get_error(f"a={two}", f"in/b={two}")
    assert "no NAME.npy for any input" in get_error(files, status=1)
    assert "cannot read" in get_error("a=missing.npy", status=1)
