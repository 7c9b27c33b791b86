"""Nodes a second with graph evidence, on vLLM: groups against `glimpse` and `paper` as Ray Data pipelines.

    .venv-vllm/bin/python -m benchmarks.group_speed GRAPH [key=value ...]

The pipelines are the arm `shared` of `benchmarks.throughput`. Each arm starts with an empty cache on a warm engine.
"""

import asyncio
import logging
import sys
import tempfile

from benchmarks.groups import SIZE, some_groups
from benchmarks.throughput import Command, MeasuredEngine, ask, measured_run, requests_by_node, staged
from graphreact_ray import Graph, load_config
from graphreact_ray.execution.session import open_session
from graphreact_ray.storage import Folder

# How many groups' nodes each arm takes. Eight groups are under way at once, so a steady pace takes several times that.
ARMS = {
    "groups": (24, {"policy.name": "direct", "policy.group": SIZE}),
    "glimpse": (8, {"policy.name": "glimpse", "select.limit": 128}),
    "paper": (8, {"policy.name": "paper", "select.limit": 32}),
    "groups and second looks": (8, {"policy.name": "graphreact", "policy.group": SIZE}),
}


def main(location: str, *settings: str) -> None:
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    graph = Graph.open(location)
    print("| arm | nodes | nodes a second | computed tokens a node | generated |")
    for name, (groups, own) in ARMS.items():
        ids = some_groups(graph, groups)
        config = load_config({"llm.backend": "vllm", "calibration.nodes": 0, "select.ids": ids}, own, *settings)
        with open_session(config, MeasuredEngine) as session, tempfile.TemporaryDirectory() as scratch:
            engine, (seconds, *counts) = measured_run(session, graph, config, Folder(scratch))
            if name in ("glimpse", "paper"):
                requests = asyncio.run(requests_by_node(session, graph, config, *ask(engine, Command("recorded"))))
                ask(engine, Command("empty_cache"))
                seconds = staged(engine, requests, session.pool.capacity, share_cache=True)
                (counts,) = ask(engine, Command("take_counts"))
        nodes = config.select.limit or len(ids)
        prompt, cached, generated = (count / nodes for count in counts)
        print(f"| {name} | {nodes} | {nodes / seconds:.2f} | {prompt - cached:.0f} | {generated:.0f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
