"""An S3 server on loopback that adds 25 ms to each request. It shares the machine's cores.

python -m benchmarks.object_store time SOURCE    `prepare` and a cascade, beside the same on the local disk
python -m benchmarks.object_store bytes SOURCE   what smoothing downloads, with 4 shards and with 40
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import graphreact_ray as gr
from graphreact_ray.graph.format import VectorStore
from graphreact_ray.graph.smoothing import smooth
from graphreact_ray.students.constants import SmoothingConstants
from tests.s3_server import read_requests, s3_server
from tests.scripted import ScriptedEngine

DELAY = 0.025


def times(source: str, scratch: Path, s3: Callable[[str], str]) -> None:
    def timed(place: Callable[[str], str]) -> tuple[float, float]:
        started = time.perf_counter()
        gr.prepare(source, place("graph"))
        prepared = time.perf_counter()
        gr.run(place("graph"), place("run"), "policy.budget=1000", engine=ScriptedEngine)
        return prepared - started, time.perf_counter() - prepared

    gr.run(gr.prepare(source, scratch / "warm-up"), scratch / "warm-up-run", "policy.budget=0")
    results = zip(("prepare", "cascade"), timed(lambda name: f"{scratch}/{name}"), timed(s3), strict=True)
    for step, local, remote in results:
        print(f"{step}: {remote:.1f} s on S3 against {local:.1f} s, {remote / local:.2f} times")
    print(f"{len(read_requests(scratch / 'log')):,} requests")


def downloads(source: str, scratch: Path, s3: Callable[[str], str]) -> None:
    constants = SmoothingConstants()
    for shards in (4, 40):
        graph = gr.prepare(source, s3(f"graph-{shards}"), f"graph.shards={shards}")
        os.environ["GRAPHREACT_CACHE"] = str(scratch / f"empty-{shards}")
        (scratch / "log").write_text("")
        smooth(graph, constants.max_weight, constants.hops, VectorStore(graph.data / "smoothed", graph.manifest))
        read = sum(size for _, _, size in read_requests(scratch / "log"))
        stored = 4 * graph.manifest.nodes * graph.manifest.width + 8 * (graph.manifest.nodes + graph.manifest.edges)
        print(f"{shards} shards: {read / 1e6:.1f} MB read; the vectors and edges are {stored / 1e6:.1f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, s3_server(Path(folder, "log"), DELAY) as uri:
        os.environ["GRAPHREACT_CACHE"] = f"{folder}/cache"
        {"time": times, "bytes": downloads}[sys.argv[1]](sys.argv[2], Path(folder), uri)
