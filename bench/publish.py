"""Convert the --json files of `python -m bench` to Markdown tables and an SVG chart."""

import argparse
import json
import math
from dataclasses import dataclass
from html import escape
from pathlib import Path

from .report import LABELS, format_markdown_table, format_number
from .runner import SOURCE, Row
from .summary import BEST_PEER, METRICS, Ratio, compute_ratio, get_best_values, summarize_rows
from .tools import COPY

# Field, heading, and divisor for the displayed unit.
COLUMNS = (
    ("operators", "Operators", 1),
    ("transposes", "Transposes", 1),
    ("seconds", "Time, ms", 1e-3),
    ("peak_bytes", "Memory, MiB", 2**20),
    ("latency", "Latency, ms", 1e-3),
)
CHART_METRICS = ("seconds", "peak_bytes", "operators", "latency")
LABEL_WIDTH, PANEL_WIDTH, GAP, ROW_HEIGHT, TOP_MARGIN = 100, 170, 30, 26, 30
WIN_COLOR, LOSS_COLOR, TEXT_COLOR = "#2a7ab9", "#d1495b", "#444"


@dataclass(frozen=True)
class Run:
    route: str
    machine: str
    versions: dict[str, str]
    rows: list[Row]

    @staticmethod
    def load(path: Path) -> "Run":
        document = json.loads(path.read_text())
        rows = [Row(**row) for row in document["rows"]]
        return Run(document["route"], document["machine"], document["versions"], rows)

    def get_baselines(self) -> list[str]:
        """Returns the peers' names, or the source model's if there are no peers."""
        tools = dict.fromkeys(row.tool for row in self.rows)
        return [tool for tool in tools if tool not in ("netfold", COPY.name, SOURCE)] or [SOURCE]

    def get_measurements(self, metric: str) -> tuple[dict[str, float], dict[str, float]]:
        return get_best_values(self.rows, ["netfold"], metric), get_best_values(
            self.rows, self.get_baselines(), metric
        )

    def compute_ratios(self, metric: str) -> list[float]:
        netfold_values, peer_values = self.get_measurements(metric)
        return [
            compute_ratio(peer_values[name], netfold_values[name])
            for name in netfold_values
            if name in peer_values
        ]


def format_ratio(ratio: Ratio | None) -> str:
    if ratio is None:
        return "-"
    mean, worst = format_number(1 / ratio.mean), format_number(1 / ratio.worst)
    return f"{mean}x ({worst}x, `{ratio.worst_model}`)"


def format_summary_table(run: Run) -> str:
    ratios = {(ratio.against, ratio.metric): ratio for ratio in summarize_rows(run.rows)}
    metrics = [metric for metric in METRICS if any(key[1] == metric for key in ratios)]
    lines = [["Against", "Right", *(LABELS.get(name, name).capitalize() for name in metrics)]]
    for tool in dict.fromkeys(["netfold", *(against for against, _ in ratios)]):
        statuses = [row.status for row in run.rows if row.tool == tool and row.status != "-"]
        correct_count = f"{statuses.count('right')} of {len(statuses)}" if statuses else "-"
        lines.append(
            [tool, correct_count, *(format_ratio(ratios.get((tool, metric))) for metric in metrics)]
        )
    return format_markdown_table(lines)


def format_pair(netfold_value: float | None, peer_value: float | None, unit: float) -> str:
    text = " / ".join(
        format_number(None if value is None else value / unit)
        for value in (netfold_value, peer_value)
    )
    is_loss = peer_value is not None and (netfold_value is None or netfold_value > peer_value)
    return f"**{text}**" if is_loss else text


def format_model_table(run: Run) -> str:
    columns = [(heading, unit, *run.get_measurements(metric)) for metric, heading, unit in COLUMNS]
    columns = [column for column in columns if column[2]]
    copies = get_best_values(run.rows, [COPY.name], "seconds")
    lines = [["Model", *(column[0] for column in columns), "`cp`, ms"]]
    for name in dict.fromkeys(row.model for row in run.rows):
        cells = [
            format_pair(netfold_values.get(name), peer_values.get(name), unit)
            for _, unit, netfold_values, peer_values in columns
        ]
        lines.append(
            [f"`{name}`", *cells, format_number(copies[name] * 1e3 if name in copies else None)]
        )
    return format_markdown_table(lines)


def format_section(run: Run) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in run.versions.items())
    baseline = BEST_PEER if len(run.get_baselines()) > 1 else run.get_baselines()[0]
    parts = (
        f"### {run.route}",
        f"{run.machine}; {versions}.",
        "The peer's value divided by netfold's: geometric mean (worst). Below 1x netfold loses.",
        format_summary_table(run),
        f"netfold / {baseline}, with losses in bold. A wrong or failed result has no values.",
        format_model_table(run),
    )
    return "\n\n".join(parts)


def draw_text(x: float, y: float, label: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(label)}</text>'


def choose_ticks(decades: float) -> list[float]:
    if decades < 0.7:
        return [0.25, 0.5, 0.75, 1, 1.5, 2, 3]
    return [(10.0 if decades > 1.6 else 2.0) ** power for power in range(-4, 7)]


def draw_panel(runs: list[Run], metric: str, left: float) -> list[str]:
    """Draws a dot per model on a logarithmic axis, and a bar at each route's geometric mean."""
    logs = [[math.log10(ratio) for ratio in run.compute_ratios(metric)] for run in runs]
    all_values = [0.0, *(value for values in logs for value in values)]
    low, high, bottom = (
        min(all_values) - 0.1,
        max(all_values) + 0.1,
        TOP_MARGIN + ROW_HEIGHT * len(runs),
    )

    def to_x(value: float) -> float:
        return left + PANEL_WIDTH * (value - low) / (high - low)

    parts = [
        draw_text(left + PANEL_WIDTH / 2, TOP_MARGIN - 10, LABELS.get(metric, metric).capitalize())
    ]
    for tick in choose_ticks(high - low):
        if low <= math.log10(tick) <= high:
            x, color = to_x(math.log10(tick)), TEXT_COLOR if tick == 1 else "#ddd"
            parts.append(f'<path d="M{x:.1f} {TOP_MARGIN}V{bottom}" stroke="{color}"/>')
            parts.append(draw_text(x, bottom + 14, f"{tick:g}x"))
    for index, values in enumerate(logs):
        y = TOP_MARGIN + ROW_HEIGHT * (index + 0.5)
        for value in values:
            style = f'r="3.5" opacity=".5" fill="{WIN_COLOR if value >= 0 else LOSS_COLOR}"'
            parts.append(f'<circle cx="{to_x(value):.1f}" cy="{y}" {style}/>')
        if values:
            x = to_x(sum(values) / len(values))
            parts.append(f'<path d="M{x:.1f} {y - 9}v18" stroke="#000" stroke-width="2"/>')
    return parts


def draw_chart(runs: list[Run]) -> str:
    width = LABEL_WIDTH + (PANEL_WIDTH + GAP) * len(CHART_METRICS)
    height = TOP_MARGIN + ROW_HEIGHT * len(runs) + 46
    legend = "The best peer's value / netfold's. A dot per model, red where netfold loses; "
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}"'
        f' fill="{TEXT_COLOR}" font-family="sans-serif" font-size="12">',
        f'<rect width="{width}" height="{height}" fill="#fff"/>',
        draw_text(width / 2, height - 10, legend + "the bar is the geometric mean."),
    ]
    for index, run in enumerate(runs):
        parts.append(
            draw_text(
                LABEL_WIDTH - 12, TOP_MARGIN + ROW_HEIGHT * (index + 0.5) + 4, run.route, "end"
            )
        )
    for index, metric in enumerate(CHART_METRICS):
        parts += draw_panel(runs, metric, LABEL_WIDTH + (PANEL_WIDTH + GAP) * index)
    return "\n".join([*parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.publish", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="also draw the chart")
    options = parser.parse_args()
    runs = [Run.load(path) for path in options.files]
    print("\n\n".join(map(format_section, runs)))
    if options.chart:
        options.chart.write_text(
            draw_chart([run for run in runs if run.get_baselines() != [SOURCE]])
        )


if __name__ == "__main__":
    main()
