"""The parts that must keep up with many GPUs.

python -m benchmarks.scale neighbours GRAPH        breadth-first search through actors, and in one process
python -m benchmarks.scale similar GRAPH [k=v]     sharded IVF through actors, and one bare FAISS index
python -m benchmarks.scale load GRAPH [NODES]      policy `paper` on a simulated engine that takes 1 s a call
python -m benchmarks.scale groups GRAPH [NODES]    forming every node's group, and reading some on a simulated engine
python -m benchmarks.scale learn RUN               `review`, `learn` and `export`, with true labels for the person
python -m benchmarks.scale report RUN              time, peak memory and size of a report
"""

import asyncio
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import graphreact_ray as gr
from benchmarks.memory import peak, watch_memory
from graphreact_ray.execution.served_graph import ServedGraph, ShardPorts
from graphreact_ray.execution.shards import start_graph_shards, start_index_shards
from graphreact_ray.graph.groups import form_groups
from graphreact_ray.graph.reader import GraphClient, GraphReader
from graphreact_ray.llm.protocol import Reply, Request
from graphreact_ray.retrieval.index import nearest_nodes
from graphreact_ray.run.pending import blocks_of
from graphreact_ray.runtime.connection import connect
from graphreact_ray.runtime.workers import Workers
from tests.scripted import ScriptedEngine

IN_FLIGHT = 4096
LOAD_IN_FLIGHT = 8192  # Each call takes a second, so this is also the most calls a second.
BATCH = 1024
K = 4


def rate(search: Callable[[np.ndarray], Awaitable[list]], nodes: np.ndarray, batch: int) -> tuple[float, list]:
    """Nodes a second, after one batch to warm up, and the first batch's rows. Like a worker, it drops the others."""

    async def timed() -> tuple[float, list]:
        found = await search(nodes[:batch])
        started = time.perf_counter()
        for at in range(0, len(nodes), batch):
            await search(nodes[at : at + batch])
        return len(nodes) / (time.perf_counter() - started), found

    return asyncio.run(timed())


def neighbours(location: str) -> None:
    graph = gr.Graph.open(location)
    config = gr.Config()
    nodes = np.random.default_rng(0).integers(graph.manifest.nodes, size=25 * IN_FLIGHT)
    with connect(config.ray):
        shards = start_graph_shards(graph)
        ports = ShardPorts(ServedGraph(graph, graph.text_space, None, shards), config)
        searches = {
            "one process": lambda batch: GraphClient(graph).breadth_first(batch.tolist(), K),
            f"{len(shards)} actors": lambda batch: GraphClient(graph, shards).breadth_first(batch.tolist(), K),
            "actors, with the neighbours' text": lambda batch: ports.breadth_first_batch(
                [(n, K) for n in batch.tolist()]
            ),
        }
        for name, search in searches.items():
            print(f"neighbours, {name}: {rate(search, nodes, IN_FLIGHT)[0]:,.0f} nodes/s")


def similar(location: str, *settings: str) -> None:
    import faiss

    graph = gr.Graph.open(location)
    config = gr.load_config(*settings)
    store = graph.text_space
    client = GraphClient(graph)
    if graph.manifest.index_kind != "ivf":
        raise SystemExit("Prepare the graph with index.kind=ivf.")
    nodes = np.random.default_rng(0).permutation(graph.manifest.nodes)[: 4 * BATCH]
    queries = asyncio.run(client.vectors(nodes, store))
    exact = faiss.ResultHeap(BATCH // 2, K + 1, keep_max=True)
    for shard, start in enumerate(graph.bounds[:-1]):
        scores, found = faiss.knn(queries[: BATCH // 2], store.vectors(shard), K + 1, faiss.METRIC_INNER_PRODUCT)
        exact.add_result(scores, found + start)
    exact.finalize()
    bare, *others = (
        faiss.read_index(str(store.folder.fetch(store.index_name(i)))) for i in range(graph.manifest.index_shards)
    )
    for other in others:
        bare.merge_from(other, 0)
    bare.nprobe = config.index.probes

    async def search_bare(rows: np.ndarray) -> list:
        return bare.search(queries[rows], K + 1)[1].tolist()

    def measure(name: str, search: Callable[[np.ndarray], Awaitable[list]]) -> None:
        speed, found = max((rate(search, np.arange(len(nodes)), BATCH) for _ in range(2)), key=lambda pair: pair[0])
        hits = [len({*truth} & {*row} - {node}) for node, truth, row in zip(nodes, exact.I, found, strict=False)]
        print(f"similar, {name}: {speed:,.0f} queries/s, recall@{K} {np.minimum(hits, K).mean() / K:.3f}")

    measure("bare FAISS", search_bare)
    with connect(config.ray):
        shards = start_index_shards(store, config.index)
        measure(f"{len(shards)} actors", lambda rows: nearest_nodes(shards, queries[rows], K, nodes[rows]))


class CountingEngine(ScriptedEngine):
    """Keeps a note of the most requests that it has held at once."""

    def __init__(self, config: object, notes: Path) -> None:
        super().__init__(delay=1.0)
        self.notes = notes
        self.calls = 0
        self.in_flight = 0
        self.most = 0

    async def answer(self, request: Request) -> Reply:
        self.calls = self.calls + 1
        self.in_flight = self.in_flight + 1
        self.most = max(self.most, self.in_flight)
        if self.calls % 1000 == 0:
            self.notes.write_text(str(self.most))
        try:
            return await super().answer(request)
        finally:
            self.in_flight -= 1


def learn(run: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(scratch, name) for name in ("review.csv", "audit.csv")]
        _timed("review", "review", run, "--out", files[0], "--count", 100)
        _timed("review --audit", "review", run, "--out", files[1], "--audit")
        graph = gr.Graph.open(gr.Run.open(run).manifest.graph)
        for file in files:
            rows = pd.read_csv(file)
            truth = graph.true_labels()[graph.find(rows["id"].astype(str).tolist())]
            rows.assign(label=np.array(graph.manifest.classes)[truth]).to_csv(file, index=False)
        _timed("learn", "learn", run, *files)
        _timed("export", "export", run, "--out", f"{scratch}/labels.parquet", "--precision", 0.9)


def _timed(title: str, *words: object) -> None:
    """The memory includes this process's own."""
    started = time.perf_counter()
    with watch_memory() as samples:
        subprocess.run([sys.executable, "-m", "graphreact_ray", *map(str, words)], check=True, capture_output=True)
    print(f"{title}: {time.perf_counter() - started:.0f} s, {peak(samples)}", flush=True)


def report(run: str) -> None:
    started = time.perf_counter()
    with tempfile.TemporaryDirectory() as scratch, watch_memory() as samples:
        gr.report(run, page := Path(scratch) / "report.html")
        size = page.stat().st_size / 1e6
    print(f"report: {time.perf_counter() - started:.0f} s, {peak(samples)}, {size:.1f} MB")


def load(graph: str, nodes: str = "49152") -> None:
    settings = (
        "policy.name=paper",
        f"select.limit={nodes}",
        f"llm.concurrency={LOAD_IN_FLIGHT}",
        "calibration.nodes=0",
    )
    with tempfile.TemporaryDirectory() as scratch, watch_memory() as samples:
        notes = Path(scratch) / "most"
        metrics = gr.run(graph, f"{scratch}/run", *settings, engine=partial(CountingEngine, notes=notes)).metrics
        print(
            f"load: {metrics['llm_calls'] / metrics['seconds']:,.0f} calls/s, {notes.read_text()} at once in the engine"
        )
    quarters = np.array_split([sample for sample in samples if sample["worker"]], 4)
    for who in ("driver", "worker"):
        print(f"load, {who}: peak MB by quarter", [round(1000 * max(s[who] for s in quarter)) for quarter in quarters])


def groups(location: str, read: str = "560000") -> None:
    graph = gr.Graph.open(location)
    reader, nodes = GraphReader(graph), np.arange(graph.manifest.nodes)
    blocks = list(blocks_of(dict(enumerate(np.array_split(nodes, 64)))))
    with connect(gr.Config().ray), tempfile.TemporaryDirectory() as scratch:
        started = time.perf_counter()
        numbers = list(Workers(True).map(form_groups, [(reader, block, 32) for block in blocks], in_order=True))
        seconds = time.perf_counter() - started
        some = (blocks[0][numbers[0] == number] for number in range(0, numbers[0].max(), 20))
        linked = np.concatenate([reader.gather("linked", group, group).any(1) for group in some]).mean()
        print(f"groups: formed in {seconds:.0f} s, and {linked:.0%} of the nodes have a link in theirs", flush=True)
        settings = ("policy.name=direct", "policy.group=32", "llm.concurrency=512", "calibration.nodes=0")
        with watch_memory() as samples:
            metrics = gr.run(graph, scratch, *settings, f"select.limit={read}", engine=ScriptedEngine).metrics
        driver = max(sample["driver"] for sample in samples)
        print(
            f"groups: {metrics['nodes'] / metrics['seconds']:,.0f} nodes/s, {peak(samples)}, the driver {driver:.1f} GB"
        )


if __name__ == "__main__":
    commands = (neighbours, similar, load, groups, learn, report)
    {command.__name__: command for command in commands}[sys.argv[1]](*sys.argv[2:])
