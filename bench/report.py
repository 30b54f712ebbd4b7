"""Formats and prints result tables."""

from collections import Counter

from .runner import Row
from .summary import Ratio

# Field, heading, divisor for the displayed unit, and number of decimals.
COLUMNS = (
    ("operators", "operators", 1, 0),
    ("transposes", "transposes", 1, 0),
    ("size", "size KiB", 2**10, 0),
    ("seconds", "time ms", 1e-3, 1),
    ("peak_bytes", "peak MiB", 2**20, 1),
    ("latency", "latency ms", 1e-3, 3),
    ("pieces", "pieces", 1, 0),
)
LABELS = {"seconds": "time", "peak_bytes": "memory"}


def format_number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.3g}"


def format_markdown_table(lines: list[list[str]]) -> str:
    header, *body = (f"| {' | '.join(line)} |" for line in lines)
    return "\n".join([header, "|" + " --- |" * len(lines[0]), *body])


def print_table(lines: list[list[str]], text_columns: int) -> None:
    """Left-aligns the first `text_columns` columns and right-aligns the others."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = [
            cell.ljust(width) if index < text_columns else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(line, widths, strict=True))
        ]
        print("  ".join(cells).rstrip(), flush=True)


def print_model(rows: list[Row]) -> None:
    columns = [c for c in COLUMNS if any(getattr(row, c[0]) is not None for row in rows)]
    lines = [[rows[0].model, "result", *(heading for _, heading, _, _ in columns)]]
    for row in rows:
        line = [f"  {row.tool}", row.status]
        for field, _, unit, decimals in columns:
            value = getattr(row, field)
            line.append("-" if value is None else f"{value / unit:.{decimals}f}")
        lines.append(line)
    print_table(lines, text_columns=2)
    for row in rows:
        if row.reason:
            print(f"  {row.tool}: {row.reason[:300]}")
    print(flush=True)


def print_summary(rows: list[Row], ratios: list[Ratio]) -> None:
    checked_counts = Counter(row.tool for row in rows if row.status != "-")
    correct_counts = Counter(row.tool for row in rows if row.status == "right")
    print(
        "right: "
        + ", ".join(
            f"{tool} {correct_counts[tool]}/{checked_counts[tool]}" for tool in checked_counts
        )
    )
    if not ratios:
        return
    lines = [["netfold over", "in", "worst on", "worst", "geometric mean", "1/mean", "models"]]
    for ratio in ratios:
        label = LABELS.get(ratio.metric, ratio.metric)
        numbers = [f"{value:.4g}" for value in (ratio.worst, ratio.mean, 1 / ratio.mean)]
        lines.append([ratio.against, label, ratio.worst_model, *numbers, str(ratio.models)])
    print()
    print_table(lines, text_columns=3)
