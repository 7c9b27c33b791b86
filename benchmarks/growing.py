"""A graph that grows. SOURCE is a folder of Parquet tables, and GRAPH what `prepare` made of it.

python -m benchmarks.growing predict SOURCE GRAPH RUN  # RUN has a teacher's answers, as from benchmarks.accuracy
python -m benchmarks.growing student SOURCE GRAPH RUN  # a saved student's accuracy and time
python -m benchmarks.growing drift GRAPH OTHER_GRAPH   # how often `predict` would warn
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import graphreact_ray as gr
from benchmarks.measures import with_interval
from benchmarks.sources import Tables
from graphreact_ray.graph.reader import GraphReader
from graphreact_ray.pipeline.deriving.drift import measure_drift
from graphreact_ray.runtime.connection import connect

SEEDS = range(5)
HELD_BACK = 0.05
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


def _vectors(graph: gr.Graph) -> np.ndarray:
    return GraphReader(graph).vectors(np.arange(graph.manifest.nodes))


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
    {"predict": predict, "student": student, "drift": drift}[sys.argv[1]](*sys.argv[2:])
