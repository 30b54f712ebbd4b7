"""The sources follow the layering and the conventions of docs/architecture.md."""

import re
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import PurePosixPath

import pytest
from support import ROOT

TABLE = (ROOT / "docs/architecture.md").read_text().split("## Directories")[1].split("\n## ")[0]
LAYERS = ["netfold", *re.findall(r"^\| `src/(\w+)/` \|", TABLE, re.MULTILINE)]
FORMATS = {path.name for path in (ROOT / "src/formats").iterdir() if path.is_dir()}
PROJECT_INCLUDE = re.compile(r'^#include "(.+/.+)"', re.MULTILINE)
SYSTEM_INCLUDE = re.compile(r"^#\s*include <(.+)\.h>", re.MULTILINE)
ISO_C_HEADERS = {
    *("assert", "ctype", "errno", "float", "inttypes", "limits", "math", "setjmp", "stdalign"),
    *("stdarg", "stdatomic", "stdbool", "stddef", "stdint", "stdio", "stdlib", "string"),
    "tgmath",
}
COMPILER_HEADERS = {"immintrin", "nmmintrin", "arm_acle", "arm_neon", "sanitizer/asan_interface"}


def read_sources(directory):
    for path in sorted((ROOT / directory).rglob("*.[ch]")):
        yield path.relative_to(ROOT / directory).as_posix(), path.read_text()


def list_includes(directory):
    sources = read_sources(directory)
    return [(name, header) for name, text in sources for header in PROJECT_INCLUDE.findall(text)]


def strip_comments(text):
    return re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)


def get_layer(name):
    return name.partition("/")[0]


def get_format(name):
    layer, inner, *_ = PurePosixPath(name).parts
    return inner if layer == "formats" and inner in FORMATS else None


def may_include(name, header):
    own, other = get_layer(name), get_layer(header)
    if own in ("formats", "targets") and other in ("passes", "backend"):
        return False
    is_own_format = own == "targets" or get_format(header) in (None, get_format(name))
    return LAYERS.index(other) <= LAYERS.index(own) and is_own_format


def test_includes_follow_the_layers():
    includes = list_includes("src")
    assert includes
    assert [pair for pair in includes if not may_include(*pair)] == []


@pytest.mark.parametrize("layer", ["pipeline", "backend"])
def test_modules_have_no_include_cycle(layer):
    sorter = TopologicalSorter()
    for pair in list_includes("src"):
        module, dependency = (name.rpartition(".")[0] for name in pair)
        if get_layer(module) == layer and module != dependency:
            sorter.add(module, dependency)
    assert list(sorter.static_order())  # It raises CycleError with the modules of a cycle.


def test_only_the_platform_layer_includes_system_headers():
    assert [
        (name, header)
        for directory in ("src", "cli", "plugins", "include")
        for name, text in read_sources(directory)
        for header in SYSTEM_INCLUDE.findall(text)
        if get_layer(name) != "platform"
        and get_layer(header) != "netfold"
        and header not in ISO_C_HEADERS | COMPILER_HEADERS
    ] == []


@pytest.mark.parametrize(
    ("client", "allowed"), [("cli", {"netfold", "platform"}), ("plugins", {"netfold"})]
)
def test_clients_use_only_the_public_headers(client, allowed):
    assert {get_layer(header) for _, header in list_includes(client)} <= allowed


def test_format_specific_code_stays_in_its_directory():
    """Only the targets, the list of formats and the texts about options may name a format."""
    patterns = {
        "onnx": r'onnx|\.data"',
        "tf": r'\btf_(?!half_pixel)|"tf[".]|\.pb\b',
        "tflite": r'\btfl_|"tfl[".]|tflite|circle|litert',
        "text": r"\btext_format\b|\.nf\b",
    }
    exempt = ("targets/", "formats/format.h", "formats/registry.c", "session/options.c")
    assert [
        (name, match)
        for name, text in read_sources("src")
        for owner, pattern in patterns.items()
        if get_format(name) != owner and not name.startswith(exempt)
        for match in re.findall(pattern, strip_comments(text), re.IGNORECASE)
    ] == []


def test_each_declared_function_is_used_outside_its_file():
    mentions = Counter()
    for directory in ("src", "cli", "tests"):
        for name, text in read_sources(directory):
            words = re.findall(r"\w+", strip_comments(text))
            mentions.update(words if name.endswith(".h") else set(words))
    declaration = re.compile(r"^(?!static|typedef)\w[^(){};\n]*?(\w+)\([^{};]*\);", re.MULTILINE)
    headers = (strip_comments(text) for name, text in read_sources("src") if name.endswith(".h"))
    declared = [function for text in headers for function in declaration.findall(text)]
    assert declared
    assert [function for function in declared if mentions[function] < 3] == []
