"""Ways of removing a model's class bias, from the scores of runs that removed none.

    graphreact run GRAPH --out RUN policy.name=direct calibration.nodes=0 select.limit=300
    python -m benchmarks.calibration RUN...

The bias is measured on 64 of the run's own nodes, and a figure is the mean of ten such samples.
"""

import sys

import numpy as np

import graphreact_ray as gr
from graphreact_ray.analysis.opening import open_student, require_graph
from graphreact_ray.graph.labels import UNLABELLED, read_labels
from graphreact_ray.runs.parts import probability_matrix


def main(*runs: str) -> None:
    for run in map(gr.Run.open, runs):
        graph = require_graph(run)
        answers = run.answers()
        nodes = np.asarray(answers["node_index"])
        scores = np.log(np.maximum(probability_matrix(answers, len(run.manifest.classes)), 1e-38))
        truth = read_labels(graph)[nodes]
        with open_student(run, graph, nodes) as stage:
            log_shares = np.log(stage.class_shares())
        accuracies = []
        for seed in range(10):
            bias = np.random.default_rng(seed).permutation(scores)[: gr.Config().calibration.nodes].mean(0)
            labels = [(scores - removed).argmax(1) for removed in (0, bias, bias - log_shares)]
            accuracies.append((labels == truth)[:, truth != UNLABELLED].mean(1))
        cells = [f"{accuracy:.3f}" for accuracy in np.mean(accuracies, 0)]
        print(f"| {graph.folder} | {(truth != UNLABELLED).sum()} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
