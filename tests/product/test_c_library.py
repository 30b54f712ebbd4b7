"""The installed C library, tested from programs that link it."""

import re

import pytest
from support import ROOT, run_netfold, run_shell

EXAMPLE = ROOT / "examples" / "classifier.onnx"


@pytest.mark.parametrize(("library", "table"), [("libnetfold.so", "-D"), ("libnetfold.a", "-g")])
def test_exactly_the_public_functions_are_exported(installed, library, table):
    headers = "".join(path.read_text() for path in installed.prefix.glob("include/netfold/*.h"))
    declared = set(re.findall(r"^NF_API [^(;]*?(\w+)\(", headers, re.MULTILINE))
    symbols = run_shell(["nm", table, "--defined-only", installed.lib / library])
    exported = set(re.findall(r"^\w+ \w (?!__odr_asan|__st\w+_asan)(\S+)$", symbols, re.MULTILINE))
    assert "nf_convert" in declared
    assert exported == declared


def test_the_example_builds_with_cmake_and_with_pkg_config(installed, tmp_path):
    source = ROOT / "examples" / "c"
    run_shell(
        f"""cmake -S '{source}' -B . && cmake --build .
        $CC $CFLAGS -std=c99 -Wall -Wextra -Werror '{source}/convert.c' -o configured \\
            $(pkg-config --cflags --libs netfold)""",
        cwd=tmp_path,
        env=installed.env,
    )
    expected = run_netfold(EXAMPLE, tmp_path / "command.tflite", "--dim", "batch=2").stdout
    for program in ("convert", "convert_static", "configured"):
        result = tmp_path / f"{program}.tflite"
        output = run_shell(
            [tmp_path / program, EXAMPLE, result, "dim", "batch=2"], env=installed.env
        )
        assert output == expected
        assert result.read_bytes() == (tmp_path / "command.tflite").read_bytes()
    assert "libnetfold" not in run_shell(["readelf", "-d", tmp_path / "convert_static"])


def test_pkg_config_version_matches_command(installed):
    version = run_shell("pkg-config --modversion netfold", env=installed.env)
    assert run_shell("netfold --version", env=installed.env) == f"netfold {version}"
