"""Show how CPU time scales for each graph structure: growth.py [NODES [CASE...]]"""

import resource
import sys
import tempfile
from pathlib import Path

from large_graphs import CASES
from support import run_netfold

GROWTH_FACTOR = 10


def get_child_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_commands(directory, case, nodes):
    generate, source, commands = CASES[case]
    Path(directory, source).write_text(generate(nodes))
    for command in commands:
        start = get_child_cpu_seconds()
        run_netfold(*command.split(), cwd=directory)
        yield command, get_child_cpu_seconds() - start


def main(nodes=10_000, *cases):
    for case in cases or CASES:
        with tempfile.TemporaryDirectory() as directory:
            small, large = (
                dict(time_commands(directory, case, n * int(nodes))) for n in (1, GROWTH_FACTOR)
            )
        for command, seconds in large.items():
            print(f"{case:14} {seconds:6.2f} s {seconds / small[command]:5.1f}x  {command}")


if __name__ == "__main__":
    main(*sys.argv[1:])
