"""Runs and validates the partitions that --split writes."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

from runtimes import run_model


def read_plan(directory):
    return json.loads((directory / "plan.json").read_text())


def run_partition(directory, partition, tensors):
    feed = {port["name"]: tensors[port["name"]] for port in partition["inputs"]}
    tensors.update(run_model(directory / partition["file"], feed))


def run_in_order(directory, feed):
    plan, tensors = read_plan(directory), dict(feed)
    for partition in plan["partitions"]:
        run_partition(directory, partition, tensors)
    return {port["name"]: tensors[port["name"]] for port in plan["outputs"]}


def run_on_streams(directory, feed):
    """Runs one thread per stream, synchronized only by the plan's events."""
    plan, tensors = read_plan(directory), dict(feed)
    events = {
        partition["id"]: threading.Event()
        for partition in plan["partitions"]
        if partition["signals"]
    }

    def run_stream(stream):
        for partition in plan["partitions"]:
            if partition["stream"] == stream:
                assert all(events[other].wait(60) for other in partition["waits"])
                run_partition(directory, partition, tensors)
                if partition["signals"]:
                    events[partition["id"]].set()

    with ThreadPoolExecutor(len(plan["streams"])) as pool:
        list(pool.map(run_stream, range(len(plan["streams"]))))
    return {port["name"]: tensors[port["name"]] for port in plan["outputs"]}


def assert_valid_plan(plan):
    """Asserts that stream order and events make every partition's inputs ready before it starts."""
    producers = dict.fromkeys(port["name"] for port in plan["inputs"])
    predecessors, last_on_stream = [], {}
    for index, partition in enumerate(plan["partitions"]):
        assert partition["id"] == index
        assert plan["streams"][partition["stream"]] == partition["engine"]
        direct = partition["waits"] + last_on_stream.get(partition["stream"], [])
        predecessors.append(set(direct).union(*(predecessors[other] for other in direct)))
        sources = {producers[port["name"]] for port in partition["inputs"]} - {None}
        assert sources == set(partition["needs"]) <= predecessors[index]
        assert all(plan["partitions"][other]["signals"] for other in partition["waits"])
        producers.update(dict.fromkeys((port["name"] for port in partition["outputs"]), index))
        last_on_stream[partition["stream"]] = [index]
    assert all(port["name"] in producers for port in plan["outputs"])
