"""A node of a rank that the target does not support causes no rewrite cycle."""

import onnx
from models import convert_model, parse_onnx
from support import get_fired_rules, run_netfold


def test_loop_above_max_rank_reports_the_rank(tmp_path):
    dtype = "float[2,3,2,3,2,3,2]"
    graph = f"""g (int64 n, bool go, {dtype} x) => ({dtype} y) {{
        y = Loop(n, go, x) <body = b (int64 i, bool c, {dtype} v) => (bool d, {dtype} w) {{
            d = Identity(c)
            w = Tanh(v)
        }}>
    }}"""
    onnx.save(parse_onnx(graph), tmp_path / "in.onnx")
    process = run_netfold(tmp_path / "in.onnx", tmp_path / "out.circle", "--trace", status=1)
    assert "onert requires rank 6 or less" in process.stderr
    assert get_fired_rules(process).count("loop-as-while") == 1


def test_xor_of_a_high_rank_does_not_decompose_forever(tmp_path):
    graph = """g (bool[1,m,2,2,n] a, bool[1,m,1,2,n] b) => (bool[1,m,2,2,n] y) { y = Xor(a, b) }"""
    convert_model(tmp_path, parse_onnx(graph), "--only", "cse", to="tflite")
