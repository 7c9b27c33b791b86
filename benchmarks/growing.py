"""A graph that grows. SOURCE is a folder of Parquet tables, and GRAPH what `prepare` made of it.

python -m benchmarks.growing predict SOURCE GRAPH RUN  # RUN has a teacher's answers, as from benchmarks.accuracy
python -m benchmarks.growing prepare SOURCE            # the whole command, before and after 1% more nodes
python -m benchmarks.growing student SOURCE GRAPH RUN  # a saved student's accuracy and time
python -m benchmarks.growing drift GRAPH OTHER_GRAPH   # how often `predict` would warn
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import graphreact_ray as gr
from benchmarks.measures import with_interval
from benchmarks.sources import Tables
from graphreact_ray.analysis.differences import measure_drift
from graphreact_ray.graph.reader import GraphReader
from graphreact_ray.runtime.connection import connect

SEEDS = range(5)
HELD_BACK = 0.05
ADDED = 0.01
NEW_NODES = 100
DRAWS = 50
NEIGHBOURS = 10


def predict(source: str, graph: str, answers: str) -> None:
    whole = Tables.read(source)
    truth = whole.nodes.set_index("id")["label"]
    rows = []
    with tempfile.TemporaryDirectory() as folder, connect(gr.Config().ray):
        for seed in SEEDS:
            held = whole.nodes["id"].sample(frac=HELD_BACK, random_state=seed)
            smaller = whole.without(held).prepare_over(graph, f"{folder}/graph-{seed}")
            before = gr.run(
                smaller, f"{folder}/before-{seed}", "policy.teacher=recorded", f"evidence.answers={answers}"
            )
            predicted = gr.predict(before, graph, f"{folder}/predicted-{seed}")
            fresh = gr.run(graph, f"{folder}/fresh-{seed}", "policy.teacher=recorded", {"evidence.answers": before})
            right = [_labels(run)[held] == truth[held] for run in (predicted, fresh)]
            metrics = predicted.metrics
            rows.append([*map(np.mean, right), metrics["llm_calls"], len(metrics["warnings"])])
    predicted_mean, fresh_mean = np.mean(rows, 0)[:2]
    scored = len(held) * len(SEEDS)
    worst = min(row[0] - row[1] for row in rows)
    cells = [f"{scored:,}", with_interval(predicted_mean, scored), with_interval(fresh_mean, scored)]
    cells += [f"{predicted_mean - fresh_mean:+.3f}", f"{worst:+.3f}", *(f"{n:.0f}" for n in np.sum(rows, 0)[2:])]
    print(f"| `{Path(source).name}` |", " | ".join(cells), "|", flush=True)


def _labels(run: gr.Run) -> pd.Series:
    return run.to_pandas(["node_id", "label"]).set_index("node_id")["label"]


def prepare(source: str) -> None:
    whole = Tables.read(source)
    with tempfile.TemporaryDirectory() as folder:

        def seconds(tables: str, out: str) -> float:
            start = time.perf_counter()
            command = [sys.executable, "-m", "graphreact_ray", "prepare", tables, "--out", f"{folder}/{out}"]
            subprocess.run(command, check=True, capture_output=True)
            return time.perf_counter() - start

        whole.without(whole.nodes["id"].sample(frac=ADDED / (1 + ADDED), random_state=0)).write(Path(folder, "source"))
        first = seconds(f"{folder}/source", "grown")
        second = seconds(source, "grown")
        seconds(source, "fresh")
        grown, fresh = (gr.Graph.open(f"{folder}/{name}") for name in ("grown", "fresh"))
        edges = [list(Path(graph.data.path()).glob("shard-*/ind*.npy")) for graph in (grown, fresh)]
        same_edges = all(a.read_bytes() == b.read_bytes() for a, b in zip(*map(sorted, edges), strict=True))
        vectors = [_vectors(graph) for graph in (grown, fresh)]
        found = [_nearest(graph, own) for graph, own in zip((grown, fresh), vectors, strict=True)]
    print(f"first {first:.0f} s, second {second:.0f} s ({second / first:.1%}); the same edges: {same_edges}")
    print(f"largest difference in a vector: {np.abs(vectors[0] - vectors[1]).max():.1e}")
    same = (np.sort(found[0][1]) == np.sort(found[1][1])).all(1)
    print(f"nodes with the same {NEIGHBOURS} nearest: {same.sum():,} of {len(same):,}")
    print(f"largest difference in their cosines: {np.abs(found[0][0] - found[1][0]).max():.1e}")


def _vectors(graph: gr.Graph) -> np.ndarray:
    return GraphReader(graph).vectors(np.arange(graph.manifest.nodes), graph.text_space)


def _nearest(graph: gr.Graph, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    import faiss

    store = graph.text_space
    return faiss.read_index(store.folder.path(store.index_name(0))).search(vectors, NEIGHBOURS)


def student(source: str, graph: str, answers: str) -> None:
    """On held-back nodes. A text's neighbours are at most ten of those in the whole graph."""
    whole = Tables.read(source)
    held = whole.nodes.sample(min(500, len(whole.nodes) // 5), random_state=0)
    texts = whole.texts()
    edges = pd.concat([whole.edges, whole.edges.rename(columns={"src": "dst", "dst": "src"})])
    linked = edges.groupby("src")["dst"].agg(list)
    neighbours = [texts[linked.get(node, [])[:NEIGHBOURS]].tolist() for node in held["id"]]
    with tempfile.TemporaryDirectory() as folder:
        smaller = whole.without(held["id"]).prepare_over(graph, f"{folder}/graph")
        run = gr.run(smaller, f"{folder}/run", "policy.teacher=recorded", f"evidence.answers={answers}")
        labels = [_labels(gr.predict(run, graph, f"{folder}/predicted"))[held["id"]]]
        saved = gr.student(run, f"{folder}/student")
    own = texts[held["id"]].tolist()
    labels += [saved.label(own, neighbours), saved.label(own)]
    cells = [with_interval(np.mean(np.array(found) == held["label"]), len(held)) for found in labels]
    for around in (neighbours, [None] * len(own)):
        times = []
        for text, others in zip(own[:100], around, strict=False):
            start = time.perf_counter()
            saved.label([text], [others])
            times.append(time.perf_counter() - start)
        cells.append(f"{1000 * np.median(times):.0f}")
    print(f"| `{Path(source).name}` | {len(held)} |", " | ".join(cells), "|", flush=True)


def drift(location: str, other_location: str) -> None:
    """The new nodes are random ones, those of a class that the old graph lacks, or partly of another graph."""
    graph = gr.Graph.open(location)
    vectors = _vectors(graph)
    foreign = _vectors(gr.Graph.open(other_location))
    labels = graph.true_labels()
    large = np.flatnonzero(np.bincount(labels[labels >= 0]) >= NEW_NODES // 5)
    warned = np.zeros(4, int)
    for seed in range(DRAWS):
        rng = np.random.default_rng(seed)
        order = rng.permutation(len(vectors))
        new = vectors[order[:NEW_NODES]]
        old = vectors[order[NEW_NODES:][:3000]]
        strangers = rng.permutation(foreign)[:NEW_NODES]
        is_unseen = labels[order] == rng.choice(large)
        cases = [
            (old, new),
            (vectors[order[~is_unseen][:3000]], vectors[order[is_unseen][:NEW_NODES]]),
            (old, np.vstack([new[NEW_NODES // 5 :], strangers[: NEW_NODES // 5]])),
            (old, strangers),
        ]
        warned += [measure_drift(*case).is_unlike for case in cases]
    print(f"| `{Path(location).name}` |", " | ".join(map(str, warned)), "|", flush=True)


if __name__ == "__main__":
    {"predict": predict, "prepare": prepare, "student": student, "drift": drift}[sys.argv[1]](*sys.argv[2:])
