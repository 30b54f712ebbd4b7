"""Neither the pass count nor the stack depth grows with the graph size, on any route."""

import resource

import pytest
from large_graphs import CASES
from support import get_build_setting, run_netfold

SANITIZED = bool(get_build_setting("NETFOLD_SANITIZE"))
# Any recursion over this many nodes overflows the stack.
NODE_COUNT = 2_000 if SANITIZED else 12_000
STACK_BYTES = 1 << 20 if SANITIZED else 1 << 18


def limit_stack():
    resource.setrlimit(resource.RLIMIT_STACK, (STACK_BYTES, STACK_BYTES))


@pytest.mark.parametrize("case", CASES)
def test_pass_count_does_not_grow_with_graph(tmp_path, case):
    generate, source, commands = CASES[case]

    def count_passes(command):
        process = run_netfold(*command.split(), "--trace", cwd=tmp_path, preexec_fn=limit_stack)
        return process.stderr.count("\npass ")

    counts = []
    for nodes in (NODE_COUNT // 8, NODE_COUNT):
        (tmp_path / source).write_text(generate(nodes))
        counts.append([count_passes(command) for command in commands])
    for command, small, large in zip(commands, *counts, strict=True):
        assert 0 < large <= small, command
