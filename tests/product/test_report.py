"""The HTML report, in a real browser, and the Graphviz output."""

import html
import json
import re
import shutil
from xml.etree import ElementTree

import onnx
import pytest
from models import count_operators, make_weights, parse_onnx
from support import ROOT, run_netfold, run_shell

EXAMPLE = ROOT / "examples" / "classifier.onnx"
MARKUP_NAME = '</script><b id="x">&amp; \\N "q" <!-- é'
HELPERS = """
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const texts = (selector, root) => all(selector, root).map((element) => element.textContent);
const rows = (id) => all(`#${id} tbody tr`).map((row) => texts("td", row));
"""


def run_in_browser(page, script):
    """Returns the result of `script`, run after `page` has rendered."""
    if not shutil.which("chromium"):
        pytest.skip("Chromium is not installed")
    probe = page.with_name("probe.html")
    probe.write_text(
        f"""{page.read_text()}<script>{HELPERS}
        let answer;
        try {{ answer = (() => {{ {script} }})(); }} catch (error) {{ answer = error.stack; }}
        document.documentElement.textContent = JSON.stringify(answer);</script>"""
    )
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND"]
    flags += [f"--user-data-dir={page.parent / 'profile'}", "--window-size=1400,900", "--dump-dom"]
    dom = run_shell(["chromium", *flags, probe.as_uri()])
    result = json.loads(html.unescape(re.sub("<[^>]*>", "", dom)))
    assert not isinstance(result, str), result
    return result


def read_page_data(page):
    return json.loads(re.search('json">(.*?)</script>', page.read_text(), re.DOTALL)[1])


def write_report(directory, model, *flags, to="onnx"):
    onnx.save(model, directory / "in.onnx")
    run_netfold(
        directory / "in.onnx", directory / f"out.{to}", "--report", directory / "page.html", *flags
    )
    return directory / "page.html"


def build_markup_name_model():
    model = parse_onnx("""g (float[2,3] x, bool c) => (float[3,2] y) {
        t = Transpose(x)
        y = If(c) <then_branch = a () => (float[3,2] p) { p = Sin(t) },
                   else_branch = b () => (float[3,2] q) { q = Cos(t) }> }""")
    model.graph.input[0].name = model.graph.node[0].input[0] = MARKUP_NAME
    model.graph.node[0].name = model.graph.node[1].attribute[0].g.name = MARKUP_NAME
    return model


def test_report_matches_model_files(tmp_path):
    profile = tmp_path / "npu.profile"
    profile.write_text("name npu\nops conv relu add mul pad reduce_mean matmul softmax transpose\n")
    page = write_report(tmp_path, onnx.load(EXAMPLE), "--verify", "--target", profile, to="tflite")
    rendered = run_in_browser(
        page,
        """all("table + .link").forEach((more) => more.click());
        all("#transposes .link")[0].click();
        return { total: texts("#operators .bar"), operators: rows("by-operator"),
                 rules: rows("rules"), transposes: rows("transposes"),
                 verification: rows("verification"), selected: texts(".box.selected text"),
                 first: texts(".box .type", viewers[0].element).slice(0, 2),
                 boxes: viewers.map(({ layout }) => layout.boxes.filter((box) => box.node).length),
                 fallbacks: rows("fallbacks"), partitions: texts("#partitions h2"),
                 marked: viewers[1].layout.boxes
                   .filter((box) => annotations.get(box.node?.id)?.isFallback)
                   .map((box) => box.op),
                 fetched: performance.getEntriesByType("resource").length };""",
    )
    before, after = count_operators(EXAMPLE), count_operators(tmp_path / "out.tflite")
    assert rendered["boxes"] == [before.total(), after.total()] == list(map(int, rendered["total"]))
    assert ["Softmax, SOFTMAX", "1", "1"] in rendered["operators"]
    assert rendered["first"] == ["f32[batch,3,64,64]", "f32[batch,3,66,66]"]
    assert all(summary[0] != " " for *_, summary in rendered["rules"])
    assert "solve-layout" in {row[0] for row in rendered["rules"]}
    [(_, _, order, reason)] = rendered["transposes"]
    assert order == "0,2,3,1"
    assert 'input "image" is part of the interface' in reason and "runs channels-last" in reason
    assert rendered["selected"][0] == "TRANSPOSE"
    assert rendered["verification"][0][0] == "probabilities"
    assert [row[:3] for row in rendered["fallbacks"]] == [
        ["sigmoid", "1", "the profile does not list it"]
    ]
    assert (rendered["partitions"], rendered["marked"]) == (["3 partitions"], ["LOGISTIC"])
    assert rendered["fetched"] == 0


def test_names_are_escaped_in_report(tmp_path):
    rendered = run_in_browser(
        write_report(tmp_path, build_markup_name_model()),
        """all("#transposes .link")[0].click();
        const details = viewers[1].details.textContent;
        viewers[1].showGraph(viewers[1].graphs[1]);
        return { details, markup: all("#x").length, why: rows("transposes")[0][3],
                 graphs: texts("option", viewers[1].element),
                 body: texts(".box text", viewers[1].element) };""",
    )
    assert rendered["markup"] == 0
    assert MARKUP_NAME in rendered["details"] and MARKUP_NAME in rendered["why"]
    assert len(rendered["graphs"]) == 3 and MARKUP_NAME in rendered["graphs"][1]
    assert "Sin" in rendered["body"]


def test_large_graph_renders_only_visible_nodes(tmp_path, long_model):
    rendered = run_in_browser(
        write_report(tmp_path, long_model),
        """const viewer = viewers[1];
        viewer.search.value = "b1500";
        viewer.search.dispatchEvent(new Event("input"));
        const frame = viewer.view.getBoundingClientRect();
        const found = all(".box.selected rect")[0].getBoundingClientRect();
        const overlap = (row) =>
          row.some((b, i) => i && b.x - b.width / 2 < row[i - 1].x + row[i - 1].width / 2);
        const inView = found.top > frame.top && found.bottom < frame.bottom &&
                       found.left > frame.left && found.right < frame.right;
        const fits = (box) => all("text", box).every(
          (text) => text.getBBox().width <= box.querySelector("rect").getBBox().width);
        return { inView, height: found.height, drawn: all(".box").length,
                 overlaps: viewer.layout.rows.some(overlap), fit: all(".box").every(fits),
                 jumps: texts(".box.jump text", viewer.element) };""",
    )
    assert rendered["inView"] and rendered["fit"] and not rendered["overlaps"]
    assert rendered["height"] > 30
    assert rendered["drawn"] < 200
    assert "↑ x0" in rendered["jumps"]


def test_each_transpose_lists_its_layout_constraints(tmp_path):
    model = parse_onnx(
        """g (float[2,3,8,8] x) => (float[2,256] y) { c = Conv<pads=[1,1,1,1]>(x, w) s = Sin(c)
        t = Transpose<perm=[0,2,3,1]>(s) u = Cos(t) y = Flatten(u) }""",
        w=make_weights(4, 3, 3, 3),
    )
    [transpose] = read_page_data(write_report(tmp_path, model))["transposes"]
    assert transpose["above"] == {"place": 'conv "c"', "reason": "runs channels-first"}
    assert transpose["below"]["reason"] == "regroups the axes in this order"


def test_report_does_not_change_other_outputs(tmp_path):
    baseline = run_netfold(EXAMPLE, "plain.tflite", cwd=tmp_path).stdout
    assert run_netfold(EXAMPLE, "out.tflite", "--report", "a.html", cwd=tmp_path).stdout == baseline
    assert not run_netfold(
        EXAMPLE, "out.tflite", "--report", "b.HTML", "--quiet", cwd=tmp_path
    ).stdout
    assert (tmp_path / "out.tflite").read_bytes() == (tmp_path / "plain.tflite").read_bytes()
    assert (tmp_path / "a.html").read_bytes() == (tmp_path / "b.HTML").read_bytes()


@pytest.mark.parametrize(
    ("page", "status", "message"),
    [("out.onnx", 2, "must end in .html"), ("missing/page.html", 1, "No such file")],
)
def test_unwritable_report_fails_conversion(tmp_path, page, status, message):
    process = run_netfold(EXAMPLE, "out.onnx", "--report", page, status=status, cwd=tmp_path)
    assert message in process.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_names_are_escaped_in_graphviz(tmp_path):
    onnx.save(build_markup_name_model(), tmp_path / "in.onnx")
    run_netfold(tmp_path / "in.onnx", tmp_path / "out.dot")
    svg = ElementTree.fromstring(run_shell(["dot", "-Tsvg", tmp_path / "out.dot"]))
    texts = [element.text.strip() for element in svg.findall(".//{*}text")]
    assert texts.count(MARKUP_NAME) == 3
    assert {"transpose", "sin", "cos", "f32[3,2]"} <= set(texts)
