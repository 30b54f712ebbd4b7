"""If and Loop: branch elimination, hoisting, dead results, and what must be kept."""

import numpy as np
import pytest
from models import convert_model, make_feed, make_weights, parse_onnx

ONE = np.array([1])


def make_condition_feeds(model, **sizes):
    return [{**make_feed(model, **sizes), "c": np.array(flag)} for flag in (True, False)]


def format_branches(then, otherwise, results="float[?,?] p"):
    return (
        f"<then_branch = t () => ({results}) {{ {then} }}, "
        f"else_branch = e () => ({results}) {{ {otherwise} }}>"
    )


@pytest.mark.parametrize(("width", "op"), [(1, "Sin"), (3, "Cos")])
def test_condition_on_static_dim_selects_branch(tmp_path, width, op):
    model = parse_onnx(
        f"""g (float[a,{width}] x) => (float[a,{width}] y) {{
            s = Shape(x) d = Gather(s, one) c = Equal(d, one)
            y = If(c) {format_branches("p = Sin(x)", "p = Cos(x)")} }}""",
        one=ONE,
    )
    assert convert_model(tmp_path, model).ops == {op: 1}


def test_condition_on_dynamic_dim_is_kept(tmp_path):
    model = parse_onnx(
        f"""g (float[2,a] x) => (float[2,a] y) {{
            s = Shape(x) d = Gather(s, one) c = Equal(d, one)
            y = If(c) {format_branches("p = Sin(x)", "p = Cos(x)")} }}""",
        one=ONE,
    )
    feeds = [make_feed(model, a=a) for a in (0, 1, 2)]
    assert convert_model(tmp_path, model, feeds=feeds).ops["If"] == 1


def test_constants_fold_inside_body(tmp_path):
    model = parse_onnx(
        f"""g (float[2,3] x, bool c) => (float[2,3] y) {{
            y = If(c) {format_branches("v = Exp(w) p = Add(x, v)", "p = Cos(x)")} }}""",
        w=make_weights(3),
    )
    assert convert_model(tmp_path, model, feeds=make_condition_feeds(model)).ops == {
        "If": 1,
        "Add": 1,
        "Cos": 1,
    }


def test_body_captures_dim_from_outer_scope(tmp_path):
    fill = "p = Expand(w, s)"
    model = parse_onnx(
        f"""g (float[a,b] x, float[1,1] w, bool c) => (float[?,?] y) {{
            r = Relu(x) s = Shape(r) y = If(c) {format_branches(fill, "p = Cos(w)")} }}"""
    )
    result = convert_model(tmp_path, model, feeds=make_condition_feeds(model, a=2, b=5))
    assert result.ops == {"If": 1, "Shape": 1, "Expand": 1, "Cos": 1}


def test_unused_and_common_results_are_removed(tmp_path):
    bodies = format_branches(
        "p = Sin(x) q = Exp(x) r = Identity(x)",
        "p = Cos(x) q = Tan(x) r = Identity(x)",
        "float[2,3] q, float[2,3] p, float[2,3] r",
    )
    model = parse_onnx(
        f"""g (float[2,3] x, bool c) => (float[2,3] y) {{
            unused, u, v = If(c) {bodies} y = Add(u, v) }}"""
    )
    result = convert_model(tmp_path, model, feeds=make_condition_feeds(model))
    assert result.ops == {"If": 1, "Sin": 1, "Cos": 1, "Add": 1}


def build_loop_model(step, after, result="int64[2] y"):
    return parse_onnx(
        f"""g (float[a,3] x, int64 n) => ({result}) {{
            last, same, all = Loop(n, , x, x)
                <body = b (int64 i, bool go, float[?,?] v, float[?,?] w)
                => (bool on, float[?,?] next, float[?,?] kept, float[?,?] seen) {{
                on = Identity(go) kept = Identity(w) seen = Exp(w) next = {step} }}>
            y = {after} }}"""
    )


def make_trip_count_feeds(model):
    return [{**make_feed(model, a=2), "n": np.array(count)} for count in (0, 1, 3)]


def test_shape_of_shape_invariant_loop_needs_no_loop(tmp_path):
    model = build_loop_model("Add(v, w)", "Shape(last)")
    assert convert_model(tmp_path, model, feeds=make_trip_count_feeds(model)).ops == {"Shape": 1}


def test_growing_loop_variable_has_dynamic_shape(tmp_path):
    model = build_loop_model("Concat<axis=0>(v, w)", "Shape(last)")
    result = convert_model(tmp_path, model, feeds=make_trip_count_feeds(model))
    assert result.ops["Loop"] == 1
    assert "Exp" not in result.ops
    assert "capture-invariants" in result.fired


def test_constant_loop_is_folded(tmp_path):
    model = parse_onnx(
        """g (float[3,2] x) => (float[3,2] y) {
            last, all = Loop(n, , w) <body = b (int64 i, bool go, float[2] v)
                => (bool on, float[2] next, float[2] seen) {
                on = Identity(go) next = Add(v, v) seen = Neg(v) }>
            s = Add(all, last) y = Mul(x, s) }""",
        n=np.array(3),
        w=make_weights(2),
    )
    assert convert_model(tmp_path, model).ops == {"Mul": 1}


@pytest.mark.parametrize(
    ("after", "is_removed"), [("Concat<axis=0>(u, w)", True), ("Relu(u)", False)]
)
def test_branch_with_invalid_users_is_removed(tmp_path, after, is_removed):
    model = parse_onnx(
        f"""g (float[2,3,a] x) => (float y) {{
            s = Shape<start=2>(x) c = Equal(s, one)
            u = If(c) {format_branches("p = Squeeze(x, last)", "p = Identity(x)", "float[] p")}
            v = {after} y = ReduceSum<keepdims=0>(v) }}""",
        one=ONE,
        last=np.array([2]),
        w=make_weights(4, 3),
    )
    feeds = [make_feed(model, a=a) for a in ([1] if is_removed else [1, 2])]
    assert ("If" not in convert_model(tmp_path, model, feeds=feeds).ops) == is_removed


def test_branch_is_inlined_into_branch_under_canonicalization(tmp_path):
    inner = format_branches("q = Sin(s)", "q = Cos(s)", "float[?,?] q")
    outer = format_branches(f"s = Exp(x) p = If(yes) {inner}", "p = Tan(x)")
    model = parse_onnx(
        f"g (float[2,3] x, bool c) => (float[2,3] y) {{ y = If(c) {outer} }}", yes=np.array(True)
    )
    result = convert_model(tmp_path, model, feeds=make_condition_feeds(model))
    assert result.ops == {"If": 1, "Exp": 1, "Sin": 1, "Tan": 1}


def test_loop_with_random_op_is_not_folded(tmp_path):
    model = parse_onnx(
        """g (float[2] x) => (float[2] y) {
            last = Loop(n, , w) <body = b (int64 i, bool go, float[2] v)
                => (bool on, float[2] next) {
                on = Identity(go) r = RandomUniform<shape=[2]>() next = Add(v, r) }>
            y = Mul(x, last) }""",
        n=np.array(3),
        w=make_weights(2),
    )
    assert convert_model(tmp_path, model, feeds=[]).ops["RandomUniform"] == 1


@pytest.mark.parametrize(
    ("step", "is_rank_invariant"), [("Neg(u)", True), ("Unsqueeze(u, first)", False)]
)
def test_undeclared_loop_ranks_are_inferred_by_induction(tmp_path, step, is_rank_invariant):
    model = parse_onnx(
        f"""g (float[3] x, int64 n) => (int64 y) {{
            last = Loop(n, , x) <body = b (int64 i, bool go, float[] v)
                => (bool on, float[] next) {{
                on = Identity(go)
                next = Loop(i, , v) <body = c (int64 j, bool g, float[] u)
                    => (bool h, float[] t) {{ h = Identity(g) t = {step} }}> }}>
            s = Shape(last) y = Size(s) }}""",
        first=np.array([0]),
    )
    assert (
        "Loop" not in convert_model(tmp_path, model, feeds=make_trip_count_feeds(model)).ops
    ) == is_rank_invariant


@pytest.mark.parametrize(("rows", "is_removed"), [(4, True), (3, False)])
def test_invalid_branch_is_removed(tmp_path, rows, is_removed):
    bodies = format_branches("p = Sin(x)", "r = Reshape(x, s) p = MatMul(r, w)")
    model = parse_onnx(
        f"""g (float[2,3] x, bool c) => (float[?,?] y) {{ s = Shape(x) y = If(c) {bodies} }}""",
        w=make_weights(rows, 3),
    )
    feeds = make_condition_feeds(model)[: 1 if is_removed else 2]
    assert ("If" not in convert_model(tmp_path, model, feeds=feeds).ops) == is_removed
