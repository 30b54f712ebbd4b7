"""Tests a small seeded set of random graphs. soak.py tests many more."""

import pytest
from hypothesis import HealthCheck, given, note, settings

from .generator import EMITTERS
from .graph_run import GraphRun
from .reproducers import make_reproducer_strategy

GRAPH_COUNTS = {"onnx": 30, "tflite": 15, "tf": 10}


@pytest.mark.parametrize("source", EMITTERS)
def test_every_route_preserves_outputs(tmp_path_factory, source):
    checked = []

    @settings(
        max_examples=GRAPH_COUNTS[source],
        derandomize=True,
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    @given(make_reproducer_strategy(source))
    def check_graph(reproducer):
        graph_run = GraphRun(reproducer, tmp_path_factory.mktemp(source))
        note(f"{reproducer}\n{graph_run.graph}")
        checked.extend(graph_run.run().checked)

    check_graph()
    for target in ("onnx", "tflite"):
        assert checked.count(f"{source}: {target}") > GRAPH_COUNTS[source] / 2
