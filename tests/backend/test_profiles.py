"""Target profiles: their keys, accepted file encodings, and errors."""

import json

import onnx
import pytest
from models import make_weights, parse_onnx
from support import run_netfold

MODEL = """g (float[1,4,8,8] x, int32[n] i) => (float[1,4,8,8] y, int32[n] j) {
    dense = Conv<pads=[1,1,1,1]>(x, w)  clamped = Relu(dense)
    y = Conv<group=4>(clamped, d)  j = Add(i, i) }"""

PROFILE = """# A chip
version 1
name chip
types f32
ops relu, add
op conv groups=1 dilations=[1,1]
"""


@pytest.fixture
def compile_with_profile(tmp_path):
    onnx.save(
        parse_onnx(MODEL, w=make_weights(4, 4, 3, 3), d=make_weights(4, 1, 1, 1)),
        tmp_path / "in.onnx",
    )

    def compile_with_profile(text, to="onnx", status=0):
        path = tmp_path / "chip.txt"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        flags = ["--target", path, "--json", "--disable", "offload"]
        process = run_netfold(tmp_path / "in.onnx", tmp_path / f"out.{to}", *flags, status=status)
        if status:
            assert not (tmp_path / f"out.{to}").exists()
            return process.stderr
        rows = json.loads(process.stdout)["placement"]["fallbacks"]
        return {name: row["reason"] for row in rows for name in row["nodes"]}

    return compile_with_profile


FALLBACKS = {"y": "the profile has other values for `groups`", "j": "the profile lacks i32"}


@pytest.mark.parametrize(
    "content",
    [
        PROFILE,
        PROFILE.upper(),
        PROFILE.replace("\n", "\r\n"),
        PROFILE.replace("\n", "\r"),
        "\ufeff" + PROFILE,
        "\n\n" + PROFILE.replace("\n", " \t\n\n"),
        PROFILE.strip(),
        PROFILE.replace("version 1\n", "").replace("name", "name:").replace("types", "types ="),
    ],
)
def test_profile_accepts_formatting_variants(compile_with_profile, content):
    assert compile_with_profile(content) == FALLBACKS


def test_lines_for_one_op_are_alternatives(compile_with_profile):
    assert compile_with_profile(PROFILE + "op conv groups=4\nop add types=[i32, i64]") == {}


def test_ranks_and_shapes_can_be_limited(compile_with_profile):
    assert compile_with_profile("shapes static\nops conv relu add") == {"j": "a shape is dynamic"}
    rank_reason = "the rank of a tensor exceeds `max_rank`"
    assert compile_with_profile("ops conv add\nop relu max_rank=3") == {"clamped": rank_reason}
    assert set(compile_with_profile("max_rank 3\nops conv relu add")) == {"dense", "clamped", "y"}


def test_layout_is_applied_if_format_allows(compile_with_profile, tmp_path):
    text = "layout NHWC\nops conv relu add transpose"
    assert compile_with_profile(text, to="nf") == {}
    assert (tmp_path / "out.nf").read_text().count("layout=channels_last") == 2
    assert "write .tflite" in compile_with_profile(text, status=2)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("ops relu sigmiod", 'no op "sigmiod"; did you mean "sigmoid"?'),
        ("tpyes f32", 'did you mean "types"?'),
        ("types f322", 'did you mean "f32"?'),
        ("layout channel_last", 'did you mean "channels_last"?'),
        ("op conv group=1", 'did you mean "groups"?'),
        ("op conv padding=same_uper", 'did you mean "same_upper"?'),
        ("max_rank four", "expected an integer"),
        ("cost 1 2", "expected the end of the line"),
        ("version 2", "reads profiles up to version 1"),
    ],
)
def test_typo_error_has_line_number_and_suggestion(compile_with_profile, line, message):
    error = compile_with_profile(f"name chip\r\n\r\n# comment\r\n{line}\r\nops add\r\n", status=1)
    assert "chip.txt: line 4: " in error
    assert message in error


def test_invalid_profile_files_are_diagnosed(compile_with_profile, tmp_path):
    assert "lists no ops" in compile_with_profile("", status=1)
    assert "UTF-16" in compile_with_profile(PROFILE.encode("utf-16"), status=1)
    files = [tmp_path / "in.onnx", tmp_path / "out.onnx"]
    assert "No such file" in run_netfold(*files, "--target", "absent.txt", status=1).stderr
    assert 'did you mean "onnx"?' in run_netfold(*files, "--target", "onxx", status=2).stderr
