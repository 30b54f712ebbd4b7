"""Regenerates the parts of the manual that come from the program. `make docs` runs it."""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from textwrap import fill

MARKER = "<!-- `make docs` writes the rest of this page. -->\n"
TITLES = {"onnx": "ONNX", "tflite": "TFLite", "circle": "Circle", "tf": "TensorFlow"}


def run_program(program: str, *arguments: str) -> str:
    return subprocess.check_output([program, *arguments], text=True)


def format_table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [heading, ["---"] * len(heading), *rows]
    return "".join(
        "| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |\n" for line in lines
    )


def generate_command(program: str) -> str:
    return run_program(program, "generate", "markdown")


def generate_passes(program: str) -> str:
    entries = json.loads(run_program(program, "passes", "--json"))
    targets = [key for key in entries[0] if key not in ("name", "group", "summary")]
    groups: dict[str, list[list[str]]] = {}
    for entry in entries:
        enabled_targets = [target for target in targets if entry[target] == "on"]
        target_list = "all" if enabled_targets == targets else ", ".join(enabled_targets) or "none"
        summary = entry["summary"].replace("*", "\\*").replace("<", "\\<")
        groups.setdefault(entry["group"], []).append([f"`{entry['name']}`", summary, target_list])
    return "".join(
        f"\n## {f'`{group}`' if group else 'In no group'}\n\n"
        + format_table(["Name", "What it does", "On for"], rows)
        for group, rows in groups.items()
    )


def generate_operators(program: str) -> str:
    return "".join(
        f"\n## {TITLES.get(name, name)}, {verb} ({len(names)})\n\n"
        + fill(", ".join(f"`{op}`" for op in names), 100)
        + "\n"
        for name, lists in json.loads(run_program(program, "ops", "--json")).items()
        for verb, names in lists.items()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the netfold command")
    parser.add_argument("--check", action="store_true", help="only fail if a page is out of date")
    arguments = parser.parse_args()
    for generate in (generate_command, generate_passes, generate_operators):
        page = Path(__file__).with_name(f"{generate.__name__.removeprefix('generate_')}.md")
        old = page.read_text()
        new = old[: old.index(MARKER)] + MARKER + generate(arguments.program)
        if new != old and arguments.check:
            sys.exit(f"docs/{page.name} is out of date; run `make docs`")
        if new != old:
            page.write_text(new)


if __name__ == "__main__":
    main()
