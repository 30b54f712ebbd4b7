"""The command-line options that the benchmarks share."""

import argparse
import shutil
from pathlib import Path

from .environments import ROOT


def parse_program(text: str) -> Path:
    path = shutil.which(text)
    if not path:
        raise argparse.ArgumentTypeError(f"{text} is not an executable; run make first")
    return Path(path).absolute()


def parse_positive_int(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, got {text}")
    return int(text)


def parse_names(text: str) -> list[str]:
    return [name for name in text.split(",") if name]


def create_parser(command: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(command, description=description)
    add = parser.add_argument
    default_program = str(ROOT / "build" / "netfold")
    add(
        "--netfold",
        type=parse_program,
        default=default_program,
        metavar="PATH",
        help="default: build/netfold",
    )
    add(
        "--runs",
        type=parse_positive_int,
        default=5,
        metavar="N",
        help="maximum runs per command (default: 5)",
    )
    add(
        "--timeout",
        type=parse_positive_int,
        default=600,
        metavar="SECONDS",
        help="per run (default: 600)",
    )
    add("--json", type=Path, metavar="FILE", help="also write all measurements to FILE")
    return parser


def add_model_directories(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "directories",
        nargs="*",
        type=Path,
        metavar="DIRECTORY",
        help="or a model; default: samples",
    )
