"""Convert truncated and bit-flipped copies of models. Each must succeed or fail with one
message."""

import argparse
import os
import random
import resource
import shutil
import subprocess
import sys
import tempfile
import zlib
from collections import Counter
from pathlib import Path

SUFFIXES = {".onnx", ".pb", ".pbtxt", ".tflite", ".circle", ".nf"}
RESULTS = ("result.onnx", "result.tflite", "result.circle", "result.nf")
MEMORY_BYTES, CPU_SECONDS = 4 << 30, 10
BLOCK_SIZE = 256


def find_metadata_blocks(content: bytes) -> list[int]:
    """Returns the offsets of the blocks that compress well, which hold metadata, not weights."""
    starts = range(0, len(content), BLOCK_SIZE)
    sizes = {
        offset: len(zlib.compress(content[offset : offset + BLOCK_SIZE], 1)) for offset in starts
    }
    return [
        offset for offset in starts if BLOCK_SIZE * 0.15 < sizes[offset] < BLOCK_SIZE * 0.65
    ] or list(starts)


def corrupt_content(content: bytes, blocks: list[int], rng: random.Random) -> bytes:
    offsets = [
        min(rng.choice(blocks) + rng.randrange(BLOCK_SIZE), len(content) - 1)
        for _ in range(rng.choice([1, 1, 1, 2, 4]))
    ]
    if rng.random() < 0.15:
        return content[: offsets[0]]
    copy = bytearray(content)
    for offset in offsets:
        copy[offset] ^= 1 << rng.randrange(8)
    return bytes(copy)


def run_conversion(program: Path, source: Path, result: Path, limit_memory: bool = True) -> str:
    """Returns "converted", "refused" or a fault description. `result.parent` must be empty."""

    def set_limits() -> None:
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
        if limit_memory:
            resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))

    command = [program, source, result, "--quiet"]
    process = subprocess.run(
        command, capture_output=True, preexec_fn=set_limits, timeout=CPU_SECONDS * 30
    )
    remaining_files, message = os.listdir(result.parent), process.stderr.decode(errors="replace")
    result.unlink(missing_ok=True)
    if process.returncode == 0 and remaining_files == [result.name]:
        return "converted"
    is_clear = message.startswith("netfold: ") and "out of memory" not in message
    if process.returncode == 1 and is_clear and not remaining_files:
        return "refused"
    return f"status {process.returncode}, files {remaining_files}: {message[:500]}"


def main() -> int:
    arguments = argparse.ArgumentParser(description=__doc__)
    add = arguments.add_argument
    add("program", type=Path)
    add("models", type=Path, help="a directory of model files and SavedModels")
    add("findings", type=Path, help="a directory for the copies that cause a fault")
    add("--count", type=int, default=1000)
    add("--seed", type=int, default=0)
    options = arguments.parse_args()
    files = [p for p in sorted(options.models.rglob("*")) if p.suffix in {*SUFFIXES, ".index"}]
    rng, counts = random.Random(options.seed), Counter[str]()
    for index, file in enumerate(files):
        model, content = file.relative_to(options.models), file.read_bytes()
        original, blocks = options.models / model.parts[0], find_metadata_blocks(content)
        with tempfile.TemporaryDirectory() as work, tempfile.TemporaryDirectory() as out:
            source = Path(work, original.name)
            if original.is_dir():
                shutil.copytree(original, source, copy_function=shutil.copyfile)
            for number in range(index, options.count, len(files)):
                Path(work, model).write_bytes(corrupt_content(content, blocks, rng))
                result = Path(out, rng.choice(RESULTS))
                outcome = run_conversion(options.program, source, result)
                if outcome not in ("converted", "refused"):
                    shutil.copytree(work, options.findings / f"{options.seed}-{number}")
                    print(f"{number}: {model} to {result.suffix}: {outcome}", flush=True)
                    outcome = "wrong"
                counts[outcome] += 1
    print(dict(counts))
    return int(counts["wrong"] > 0)


if __name__ == "__main__":
    sys.exit(main())
