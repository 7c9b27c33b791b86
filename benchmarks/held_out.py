"""The student's main constants, chosen with one graph left out at a time, and scored on that graph.

    python -m benchmarks.held_out FOLDER GRAPH...

FOLDER is that of `benchmarks.accuracy`, whose answers are replayed.
"""

import itertools
import sys
from pathlib import Path

import numpy as np

import graphreact_ray as gr
from graphreact_ray.execution.session import Compute
from graphreact_ray.graph.format import UNLABELLED
from graphreact_ray.graph.reader import GraphReader
from graphreact_ray.students.constants import CascadeConstants, StudentConstants
from graphreact_ray.students.features import FeatureReader, find_prior, sample_nodes, smoothed_store
from graphreact_ray.students.interface import Examples, TrainingSet
from graphreact_ray.students.linear.student import LinearStudent

GRID = {"prior_odds": (0.3, 0.55, 1.1), "exponent": (1, 2), "components": (24, 64), "anchor": (2, 8)}
OPTIONS = [dict(zip(GRID, values, strict=True)) for values in itertools.product(*GRID.values())]


def accuracies(graph: gr.Graph, run: gr.Run) -> list[float]:
    """One for each option."""
    defaults = CascadeConstants()
    compute = Compute(graph)
    prior, summary = find_prior(compute, run.space, {}, defaults, run.folder)
    smoothed = smoothed_store(compute, summary["smoothing"], defaults.smoothing.hops, run.folder)
    read = FeatureReader(GraphReader(graph), smoothed, prior).read
    answers = run.answers()
    taught = Examples(read(np.asarray(answers["node_index"])), run.space.matrix(answers))
    nodes = sample_nodes(graph, defaults.prior)
    sample = read(nodes)
    truth = graph.true_labels()[nodes]
    scores = []
    for option in OPTIONS:
        student = LinearStudent(prior, CascadeConstants(student=StudentConstants.model_validate(option)))
        student.fit(TrainingSet(taught, taught.take(nodes[:0]), lambda: sample))
        predicted = student.probabilities(sample).argmax(1)
        scores.append(float((predicted == truth)[truth != UNLABELLED].mean()))
    return scores


def main(out: str, *graphs: str) -> None:
    names = [Path(location).name for location in graphs]
    runs = [gr.Run.open(f"{out}/{name}") for name in names]
    table = np.array([accuracies(gr.Graph.open(graph), run) for graph, run in zip(graphs, runs, strict=True)])
    chosen = (table.sum(0) - table).argmax(1)
    held_out = table[np.arange(len(table)), chosen]
    for name, option, accuracy in zip(names, chosen, held_out, strict=True):
        print(f"{name}: {accuracy:.3f} with {OPTIONS[option]}")
    print(
        f"mean {held_out.mean():.3f}; the options' means go from {table.mean(0).min():.3f} to {table.mean(0).max():.3f}"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
