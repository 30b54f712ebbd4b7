"""The text form round-trips unchanged, and its errors give the line number."""

import numpy as np
import onnx
import pytest
from models import make_feed, parse_onnx
from runtimes import assert_same_outputs, run_model
from support import ROOT, run_netfold

ALL_CONSTRUCTS = r"""netfold 1 dialect=test opset=3 @test.note="a\x00\"b\\"
graph main(%x: f32[n,"two words",?], %flag: bool[], %"the k": i32[2] = i32[2] [1,2]) {
  %half: f16[2] = const [0.5,-inf]
  %packed: i4[3] = const [1,2,3]
  %"odd name": f32[n,3], _: unknown[*] = foreign test.Thing %x, _, %half, %packed effect=state payload="\x01" name="first"
  %low: f32[] = const 0.1
  %clipped = clip %"odd name", %low  // f32[n,3]
  %chosen: f32[n,3] = if %flag, %clipped captures=1 {
    graph (%clipped: f32[n,3]) {
      %a = leaky_relu %clipped alpha=0.2  // f32[n,3]
      return %a
    }
    graph (%clipped: f32[n,3]) {
      %b = softmax %clipped axes=[1]  // f32[n,3]
      return %b
    }
  }
  return %chosen
}
"""  # noqa: E501

SMALL = "graph (%x: f32[2,3]) {\n  %y = transpose %x perm=[1,0]\n  return %y\n}\n"


def reprint_text(directory, text, status=0):
    source, result = directory / "in.nf", directory / "out.nf"
    source.write_bytes(text if isinstance(text, bytes) else text.encode())
    process = run_netfold(source, result, "--stop-after", 0, status=status)
    return process.stderr if status else result.read_text()


def test_every_construct_round_trips(tmp_path):
    assert reprint_text(tmp_path, ALL_CONSTRUCTS) == ALL_CONSTRUCTS


@pytest.mark.parametrize("stop", [0, 10**6])
def test_example_model_round_trips(tmp_path, stop):
    source = ROOT / "examples" / "classifier.onnx"
    run_netfold(source, tmp_path / "first.nf", "--stop-after", stop)
    text = (tmp_path / "first.nf").read_text()
    assert reprint_text(tmp_path, text) == text
    run_netfold(tmp_path / "out.nf", tmp_path / "back.onnx")
    feed = make_feed(onnx.load(source))
    assert_same_outputs(run_model(source, feed), run_model(tmp_path / "back.onnx", feed))


def test_foreign_operators_and_float_bits_round_trip(tmp_path):
    special = np.array([np.nan, -0.0, 1e-45, 1 / 3], np.float32)
    model = parse_onnx(
        "g (float[4,4] x) => (float[] y, float[4,4] z) { y = Det(x) z = Mul(x, c) }", c=special
    )
    onnx.save(model, tmp_path / "in.onnx")
    run_netfold(tmp_path / "in.onnx", tmp_path / "m.nf")
    run_netfold(tmp_path / "m.nf", tmp_path / "out.onnx")
    result = onnx.load(tmp_path / "out.onnx")
    assert [node.op_type for node in result.graph.node] == ["Det", "Mul"]
    assert result.graph.initializer[0].raw_data == special.tobytes()


@pytest.mark.parametrize(
    "content",
    [
        SMALL.replace("\n", "\r\n"),
        "\ufeff" + SMALL,
        "\n// a comment\n\n" + SMALL.replace("\n", "  # more\n\n"),
        SMALL.rstrip().replace("  ", "\t"),
    ],
)
def test_formatting_variants_are_accepted(tmp_path, content):
    assert reprint_text(tmp_path, content) == reprint_text(tmp_path, SMALL)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SMALL.replace("transpose", "transpse"), 'line 2: there is no op "transpse"; did you mean'),
        (SMALL.replace("perm=", "prem="), 'did you mean "perm"'),
        (SMALL.replace("[1,0]", "[1,1]"), "line 2: the permutation repeats an axis"),
        (SMALL.replace("[1,0]", "[2,1,0]"), "line 2: "),
        (SMALL.replace("return %y", "return %z"), "line 3: %z is not defined"),
        (SMALL.replace("%y =", "%x ="), "%x is defined twice"),
        (SMALL[:-2], 'expected "}" before the end of the file'),
        (SMALL.encode("utf-16"), "UTF-16"),
        ("netfold 2\n" + SMALL, "later netfold"),
        ("graph () {\n%c: u8[2] = const [1,256]\nreturn %c\n}", "256 does not fit u8"),
        ("graph () {\n%c: f32[99] = const ...\nreturn %c\n}", "--elide-weights"),
    ],
)
def test_errors_name_the_cause(tmp_path, text, message):
    assert message in reprint_text(tmp_path, text, status=1)


def test_multi_chunk_weights_round_trip(tmp_path):
    w = np.random.default_rng(0).random((700, 901), np.float32)
    graph = "g (float[901,700] x) => (float[901,700] y) { t = Transpose(w) \n y = Add(x, t) }"
    onnx.save(parse_onnx(graph, w=w), tmp_path / "in.onnx")
    run_netfold(tmp_path / "in.onnx", tmp_path / "m.nf")
    run_netfold(tmp_path / "m.nf", tmp_path / "out.onnx")
    assert onnx.load(tmp_path / "out.onnx").graph.initializer[0].raw_data == w.T.tobytes()


@pytest.mark.parametrize(
    ("elem_type", "size"), [("i4", 300_001), ("u8", 300_001), ("f16", 150_001)]
)
def test_long_uppercase_hex_data_round_trips(tmp_path, elem_type, size):
    content = np.random.default_rng(0).bytes(size * int(elem_type[1:]) // 8)
    digits = content.hex() + ("07" if elem_type == "i4" else "")
    constant = f'  %w: {elem_type}[{size}] = const "{digits.upper()}"\n'
    (tmp_path / "in.nf").write_text(f"graph () {{\n{constant}  return %w\n}}\n")
    run_netfold(tmp_path / "in.nf", tmp_path / "out.nf")
    assert f'"{digits}"' in (tmp_path / "out.nf").read_text()
