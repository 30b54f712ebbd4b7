"""Checks the manual: examples run, links resolve, and generated tables are current."""

import re
import shutil
import sys

import pytest
from support import NETFOLD, ROOT, get_build_setting, run_netfold, run_shell

PAGES = sorted([*ROOT.glob("README.md"), *ROOT.glob("docs/*.md")])
BLOCK = re.compile(r"^( *)```(\w*)([^\n]*)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


def parse_blocks(page):
    for indent, language, tags, body in BLOCK.findall(page.read_text()):
        yield language, tags.split(), re.sub(f"(?m)^{indent}", "", body)


def is_runnable(language, tags):
    return language in ("sh", "python") and "skip" not in tags


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if any(is_runnable(*block[:2]) for block in parse_blocks(page))],
    ids=lambda page: page.name,
)
def test_examples_run(page, installed, tmp_path):
    """Blocks run in order in one directory. Python blocks share one namespace."""
    shutil.copy(ROOT / "examples" / "classifier.onnx", tmp_path / "model.onnx")
    for directory in [*ROOT.glob("examples"), *ROOT.glob("plugins")]:
        shutil.copytree(directory, tmp_path / directory.name)
    (tmp_path / "build").mkdir()
    (tmp_path / "build" / "netfold").symlink_to(NETFOLD)
    python = f'python() {{ \'{sys.executable}\' "$@"; }}; cc() {{ command $CC $CFLAGS "$@"; }}\n'
    env = {**installed.env, "PYTHONPATH": str(ROOT / "python")}
    names = {"__name__": "__main__"}
    for language, tags, body in parse_blocks(page):
        files = [tag.removeprefix("file=") for tag in tags if tag.startswith("file=")]
        for name in files:
            (tmp_path / name).write_text(body)
        if files or not is_runnable(language, tags):
            continue
        if get_build_setting("NETFOLD_SANITIZE") and "import netfold" in body:
            pytest.skip("Python cannot load a sanitized library")
        if language == "sh":
            run_shell(python + body, cwd=tmp_path, env=env)
            continue
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(tmp_path)
            patch.setenv("PATH", env["PATH"])
            exec(compile(body, page.name, "exec"), names)


def get_anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_resolve_to_files_and_headings():
    for page in PAGES:
        for link in re.findall(r"\]\((?!\w+:)([^)]+)", BLOCK.sub("", page.read_text())):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name} links to {link}"
            assert not anchor or anchor in get_anchors(target), f"{page.name} links to {link}"


def test_documented_rule_switches_exist(tmp_path):
    text = "".join(page.read_text() for page in PAGES)
    switches = re.findall(r"--(?:dis|en)able\s+([a-z][a-z0-9,-]*[a-z0-9])", text)
    run_netfold(
        ROOT / "examples" / "classifier.onnx", tmp_path / "out.nf", "--enable", ",".join(switches)
    )


def test_generated_parts_are_current():
    run_shell([sys.executable, ROOT / "docs" / "generate.py", NETFOLD, "--check"])
