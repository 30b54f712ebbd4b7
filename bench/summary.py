"""Ratios of netfold's measurements to the other tools', over the models where both are correct."""

import statistics
from dataclasses import dataclass

from .runner import SOURCE, Row
from .tools import COPY

METRICS = ("operators", "transposes", "size", "seconds", "peak_bytes", "latency")
BEST_PEER = "best peer"


@dataclass(frozen=True)
class Ratio:
    """netfold's measurement divided by another tool's. Below 1, netfold is better."""

    against: str
    metric: str
    models: int
    mean: float
    worst: float
    worst_model: str


def get_best_values(rows: list[Row], tools: list[str], metric: str) -> dict[str, float]:
    """Returns, per model, the minimum of `metric` over the valid results of `tools`."""
    minima: dict[str, float] = {}
    for row in rows:
        value = getattr(row, metric)
        if row.tool in tools and row.status not in ("wrong", "failed") and value is not None:
            minima[row.model] = min(value, minima.get(row.model, value))
    return minima


def compute_ratio(netfold_value: float, peer_value: float) -> float:
    """Adds 1 to both values if either is zero, because a geometric mean needs positive ratios."""
    return (
        netfold_value / peer_value
        if netfold_value and peer_value
        else (netfold_value + 1) / (peer_value + 1)
    )


def summarize_rows(rows: list[Row]) -> list[Ratio]:
    others = list(dict.fromkeys(row.tool for row in rows if row.tool != "netfold"))
    groups = {tool: [tool] for tool in others}
    if len(peers := [tool for tool in others if tool not in (SOURCE, COPY.name)]) > 1:
        groups[BEST_PEER] = peers
    ratios = []
    for against, tools in groups.items():
        for metric in METRICS:
            netfold_values, peer_values = (
                get_best_values(rows, ["netfold"], metric),
                get_best_values(rows, tools, metric),
            )
            model_ratios = {
                name: compute_ratio(netfold_values[name], peer_values[name])
                for name in netfold_values
                if name in peer_values
            }
            if model_ratios:
                worst = max(model_ratios, key=model_ratios.__getitem__)
                mean = statistics.geometric_mean(model_ratios.values())
                ratios.append(
                    Ratio(against, metric, len(model_ratios), mean, model_ratios[worst], worst)
                )
    return ratios
