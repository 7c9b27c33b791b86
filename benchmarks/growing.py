"""A graph that grows: `predict`, a saved student, and the warning about drift."""

from pathlib import Path

import numpy as np
import pandas as pd

import graphreact_ray as gr
from benchmarks.shared.figures import print_row, with_interval
from benchmarks.shared.graphs import Source, labels_of, name_of, scratch_folder, text_vectors
from benchmarks.shared.usage import timed
from graphreact_ray.pipeline.deriving.drift import measure_drift

SEEDS = range(5)
HELD_BACK_SHARE = 0.05
NEIGHBOURS = 10
TIMED_TEXTS = 100
DRAWS = 50
NEW_NODES = 100
OLD_NODES = 3000


def predict(source: Source, graph: gr.Graph, run: str) -> None:
    """Hold back 5% of the nodes, and score them after `predict` and after a fresh run with the same answers.

    GRAPH is what `prepare` made of SOURCE. RUN has a teacher's answers, as the benchmark `accuracy` leaves them.
    """
    trials = []
    for seed in SEEDS:
        held = source.nodes.sample(frac=HELD_BACK_SHARE, random_state=seed)
        with scratch_folder() as folder:
            before = _run_without(held, source, graph, run, folder)
            predicted = gr.predict(before, graph, folder / "predicted")
            fresh = gr.run(graph, folder / "fresh", "policy.teacher=recorded", {"evidence.answers": before})
            trial = {"predict": _accuracy_on(held, predicted), "fresh": _accuracy_on(held, fresh)}
            trial |= {"calls": predicted.metrics["llm_calls"], "warnings": len(predicted.metrics["warnings"])}
        trials.append(trial)
    rows, scored = pd.DataFrame(trials), len(held) * len(SEEDS)
    differences = rows["predict"] - rows["fresh"]
    print_row(
        f"`{source.name}`",
        f"{scored:,}",
        with_interval(rows["predict"].mean(), scored),
        with_interval(rows["fresh"].mean(), scored),
        f"{differences.mean():+.3f}",
        f"{differences.min():+.3f}",
        rows["calls"].sum(),
        rows["warnings"].sum(),
    )


def student(source: Source, graph: gr.Graph, run: str) -> None:
    """Score and time a saved student on nodes that its run did not have, with up to ten neighbours' texts and without.

    GRAPH is what `prepare` made of SOURCE. RUN has a teacher's answers, as the benchmark `accuracy` leaves them.
    """
    held = source.nodes.sample(min(500, len(source.nodes) // 5), random_state=0)
    with scratch_folder() as folder:
        before = _run_without(held, source, graph, run, folder)
        accuracies = [_accuracy_on(held, gr.predict(before, graph, folder / "predicted"))]
        saved = gr.student(before, folder / "student")
    texts, ids = source.texts(), held["id"].astype(str)
    edges = pd.concat([source.edges, source.edges.rename(columns={"src": "dst", "dst": "src"})]).astype(str)
    linked = edges.groupby("src")["dst"].agg(list)
    own = texts[ids].tolist()
    neighbours = [texts[linked.get(node, [])[:NEIGHBOURS]].tolist() for node in ids]
    milliseconds = []
    for around in (neighbours, [None] * len(own)):
        accuracies.append(np.mean(np.array(saved.label(own, around)) == held["label"]))
        seconds = [timed(saved.label, [own[at]], [around[at]])[1] for at in range(min(TIMED_TEXTS, len(own)))]
        milliseconds.append(f"{1000 * np.median(seconds):.0f}")
    print_row(f"`{source.name}`", len(held), *(with_interval(each, len(held)) for each in accuracies), *milliseconds)


def _run_without(held: pd.DataFrame, source: Source, graph: gr.Graph, answers: str, folder: Path) -> gr.Run:
    """Run a cascade with recorded answers on the graph as it was before the held-back nodes came."""
    smaller = source.without(held["id"]).prepare_over(graph, folder / "graph")
    return gr.run(smaller, folder / "before", "policy.teacher=recorded", f"evidence.answers={answers}")


def _accuracy_on(held: pd.DataFrame, run: gr.Run) -> float:
    return (held["id"].astype(str).map(labels_of(run)) == held["label"]).mean()


def drift(graph: gr.Graph, other_graph: gr.Graph) -> None:
    """Count the warnings that `predict` would give in 50 draws of up to 100 new nodes.

    The new nodes are random ones, those of a class that the old graph lacks, a fifth from OTHER_GRAPH, or all from it.
    """
    vectors, other_vectors, labels = text_vectors(graph), text_vectors(other_graph), graph.true_labels()
    fifth = NEW_NODES // 5
    large_classes = np.flatnonzero(np.bincount(labels[labels >= 0]) >= fifth)
    warned = np.zeros(4, int)
    for seed in range(DRAWS):
        rng = np.random.default_rng(seed)
        order = rng.permutation(len(vectors))
        new, old = vectors[order[:NEW_NODES]], vectors[order[NEW_NODES:][:OLD_NODES]]
        foreign = rng.permutation(other_vectors)[:NEW_NODES]
        is_unseen = labels[order] == rng.choice(large_classes)
        cases = [
            (old, new),
            (vectors[order[~is_unseen][:OLD_NODES]], vectors[order[is_unseen][:NEW_NODES]]),
            (old, np.vstack([new[fifth:], foreign[:fifth]])),
            (old, foreign),
        ]
        warned += [measure_drift(*case).is_unlike for case in cases]
    print_row(f"`{name_of(graph)}`", *warned)
