"""Fuzz the parsers, with the files from a test run as seeds."""

import argparse
import hashlib
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SUFFIXES = {
    "onnx": (".onnx",),
    "graphdef": (".pb",),
    "pbtxt": (".pbtxt",),
    "savedmodel": (),
    "tflite": (".tflite", ".circle"),
    "text": (".nf",),
    "profile": (".profile", ".txt"),
    "npy": (".npy",),
}
SAVED_FILES = ("variables/variables.index", "variables/variables.data-00000-of-00001")
MAX_INPUT_BYTES = 1 << 14
MAX_SAVED_MODEL_BYTES = 1 << 17


def encode_field(number: int, content: bytes) -> bytes:
    """Encodes a length-delimited protobuf field."""
    header, size = bytearray([number << 3 | 2]), len(content)
    while size >= 0x80:
        header.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*header, size]) + content


def split_graph_def(content: bytes) -> Iterator[tuple[str, bytes]]:
    """Yields the subgraph of each output, because the tests put many cases into one GraphDef."""
    from google.protobuf.message import DecodeError
    from tensorflow.core.framework.graph_pb2 import GraphDef

    try:
        graph = GraphDef.FromString(content)
    except DecodeError:
        return
    nodes = {node.name: node for node in graph.node}
    dependencies = {
        n.name: [name.lstrip("^").split(":")[0] for name in n.input] for n in graph.node
    }
    for result in nodes.keys() - {name for names in dependencies.values() for name in names}:
        names = [result]
        for name in names:
            names += {other for other in dependencies.get(name, []) if other not in names}
        case = GraphDef(node=[nodes[name] for name in reversed(names) if name in nodes])
        for function in [*graph.library.function] * 3:  # repeated for nested calls
            is_called = function.signature.name.encode() in case.SerializeToString()
            if is_called and function not in case.library.function:
                case.library.function.append(function)
        yield "graphdef", case.SerializeToString()
        yield "pbtxt", str(case).encode()


def collect_seeds(directory: Path) -> Iterator[tuple[str, bytes]]:
    """Yields (parser, content) for each small file in `directory`."""
    for path in directory.rglob("*"):
        if not path.is_file() or path.stat().st_size > 2 * MAX_SAVED_MODEL_BYTES:
            continue
        if path.stem == "saved_model":
            files = enumerate([path, *(path.parent / name for name in SAVED_FILES)], 1)
            yield (
                "savedmodel",
                b"".join(encode_field(n, f.read_bytes()) for n, f in files if f.exists()),
            )
        elif path.suffix == ".pb" and path.stat().st_size > MAX_INPUT_BYTES // 8:
            yield from (
                case
                for case in split_graph_def(path.read_bytes())
                if len(case[1]) <= MAX_INPUT_BYTES
            )
        elif path.stat().st_size <= MAX_INPUT_BYTES:
            for parser, suffixes in SUFFIXES.items():
                if path.suffix in suffixes:
                    yield parser, path.read_bytes()


def fuzz_parser(program: Path, directory: Path, seconds: int) -> bool:
    """Fuzzes one parser in `directory`, prints the outcome, and returns whether it found no
    fault."""
    max_length = MAX_SAVED_MODEL_BYTES if directory.name == "savedmodel" else MAX_INPUT_BYTES
    command = [
        *(str(program), f"--parser={directory.name}", f"-max_total_time={seconds}"),
        *(f"-max_len={max_length}", "-timeout=60", "-rss_limit_mb=4096", "-print_final_stats=1"),
        "corpus",
    ]
    environment = {"UBSAN_OPTIONS": "print_stacktrace=1", "NETFOLD_THREADS": "1", **os.environ}
    log = directory / "log"
    with log.open("w") as file:
        is_clean = subprocess.call(command, cwd=directory, stderr=file, env=environment) == 0
    runs = re.findall(r"number_of_executed_units: (\d+)", log.read_text(errors="replace"))
    outcome = "clean" if is_clean else f"FAILED: see {log}"
    print(f"{directory.name:<11}{runs[-1] if runs else 0:>10} runs  {outcome}", flush=True)
    return is_clean


def main() -> int:
    arguments = argparse.ArgumentParser(description=__doc__)
    add = arguments.add_argument
    add("program", type=Path, help="the fuzz target")
    add("work", type=Path, help="where corpora, logs and findings are kept")
    add("parsers", nargs="*", default=list(SUFFIXES), help=f"default: {' '.join(SUFFIXES)}")
    add("--seeds", type=Path, help="a directory to collect seeds from")
    add("--seconds", type=int, default=600, help="for each parser; 0 only collects")
    add("--jobs", type=int, default=os.cpu_count())
    options = arguments.parse_intermixed_args()

    for parser in SUFFIXES:
        (options.work / parser / "corpus").mkdir(parents=True, exist_ok=True)
    for parser, content in collect_seeds(options.seeds) if options.seeds else ():
        (options.work / parser / "corpus" / hashlib.sha1(content).hexdigest()).write_bytes(content)
    program, parsers = options.program.resolve(), options.parsers if options.seconds else []
    with ThreadPoolExecutor(options.jobs) as pool:
        outcomes = list(
            pool.map(
                lambda name: fuzz_parser(program, options.work / name, options.seconds), parsers
            )
        )
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
