"""The command in a terminal: help, color, completion and Ctrl-C."""

import os
import pty
import re
import signal
import subprocess
from contextlib import suppress

import onnx
import pytest
from support import NETFOLD, ROOT, run_netfold, run_shell

EXAMPLE = ROOT / "examples" / "classifier.onnx"
OPTIONS = re.findall(r'OPTION\(\w+,\s+"([\w-]+)"', (ROOT / "src/session/options.def").read_text())


def run_in_terminal(*arguments, **env):
    reader, writer = pty.openpty()
    arguments = [NETFOLD, *arguments]
    with subprocess.Popen(arguments, stdout=writer, stderr=writer, env={"TERM": "xterm", **env}):
        os.close(writer)
        output = b""
        with suppress(OSError):
            while chunk := os.read(reader, 65536):
                output += chunk
    os.close(reader)
    return output.decode()


@pytest.mark.parametrize("arguments", [["--help"], ["info", "missing.onnx"], ["info", EXAMPLE]])
def test_color_is_used_only_on_capable_terminal(arguments):
    colored = run_in_terminal(*arguments)
    assert "\033[" in colored
    plain = re.sub(r"\033\[\d+m", "", colored)
    assert run_in_terminal(*arguments, NO_COLOR="1") == plain
    assert run_in_terminal(*arguments, TERM="dumb") == plain
    piped = subprocess.run([NETFOLD, *arguments], capture_output=True, env={"TERM": "xterm"})
    assert b"\033" not in piped.stdout + piped.stderr


def test_every_option_is_in_the_help_the_man_page_and_the_completions(installed):
    share = installed.prefix / "share"
    texts = [
        run_netfold("--help").stdout,
        (share / "man/man1/netfold.1").read_text().replace("\\-", "-").replace("\\fR", " "),
        (share / "bash-completion/completions/netfold").read_text(),
        (share / "zsh/site-functions/_netfold").read_text(),
        (share / "fish/vendor_completions.d/netfold.fish").read_text().replace(" -l ", " --"),
    ]
    assert len(OPTIONS) > 20
    for text in texts:
        assert set(OPTIONS) <= set(re.findall(r"--([\w-]+)", text))


def test_help_on_a_topic_a_command_or_an_option():
    topic = run_netfold("help", "interface").stdout
    assert "--channels-last" in topic and "Examples" in topic and "--stop-after" not in topic
    assert run_netfold("help", "dim").stdout == topic
    assert "netfold diff A B" in run_netfold("info", "--help").stdout
    assert max(len(line) for line in run_netfold("-h").stdout.splitlines()) <= 80


@pytest.mark.parametrize(
    ("arguments", "nearest"),
    [
        (["inof", EXAMPLE], "info"),
        (["pases"], "passes"),
        (["--verison"], "version"),
        (["help", "interfcae"], "interface"),
        (["generate", "bsh"], "bash"),
        (["info", EXAMPLE, "--jsno"], "json"),
        ([EXAMPLE, "out.onnx", "--enable", "solve-layot"], "solve-layout"),
        ([EXAMPLE, "out.onnx", "--outputs", "probabilites"], "probabilities"),
        ([EXAMPLE, "out.onnx", "--channels-last", "imgae"], "image"),
    ],
)
def test_typo_gets_nearest_name_suggestion(tmp_path, arguments, nearest):
    assert f'did you mean "{nearest}"' in run_netfold(*arguments, status=2, cwd=tmp_path).stderr


def test_model_name_may_resemble_a_command(tmp_path):
    (tmp_path / "inof").write_bytes(EXAMPLE.read_bytes())
    run_netfold("inof", "out.onnx", cwd=tmp_path)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("netfold inf", "info"),
        ("netfold mod", "model.onnx"),
        ("netfold help interf", "interface"),
        ("netfold a b --stop", "--stop-after"),
        ("netfold a b --target circ", "circle"),
        ("netfold a b --disable cse,solve-l", "cse,solve-layout"),
    ],
)
def test_bash_completes(installed, tmp_path, line, expected):
    (tmp_path / "model.onnx").touch()
    text = line.split()
    script = f"""source <(netfold generate bash); set +e; COMP_CWORD={len(text) - 1}
        _netfold netfold {text[-1]} {text[-2]}; echo "${{COMPREPLY[*]}}" """
    assert run_shell(script, env=installed.env, cwd=tmp_path).split() == [expected]


def test_stdout_write_failure_is_an_error():
    with open("/dev/full", "w") as full:
        process = subprocess.run([NETFOLD, "info", EXAMPLE], stdout=full, stderr=subprocess.PIPE)
    assert process.returncode == 1
    assert b"standard output" in process.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signal_leaves_directory_unchanged(tmp_path, long_model, number):
    source, result = tmp_path / "in.onnx", tmp_path / "out.onnx"
    onnx.save(long_model, source)
    result.write_text("old")
    # The trace fills the pipe, so the conversion cannot finish before the signal is sent.
    with subprocess.Popen(
        [NETFOLD, source, result, "--trace", "--report", tmp_path / "out.html"],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as process:
        process.stderr.readline()
        process.send_signal(number)
        assert b"phase lower" not in process.stderr.read()
    assert process.returncode == -number
    assert result.read_text() == "old"
    assert set(tmp_path.iterdir()) == {source, result}
