"""Ways of removing a model's class bias, from the scores of runs that removed none.

    graphreact run GRAPH --out RUN policy.name=direct calibration.nodes=0 select.limit=300
    python -m benchmarks.calibration RUN...

The bias is measured on 64 of the run's own nodes, and a figure is the mean of ten such samples.
"""

import sys

import numpy as np

import graphreact_ray as gr
from graphreact_ray.graph.format import UNLABELLED
from graphreact_ray.student.learning import open_learner


def main(*runs: str) -> None:
    for run in map(gr.Run.open, runs):
        graph = run.graph()
        answers = run.answers()
        nodes = np.asarray(answers["node_index"])
        scores = np.log(np.maximum(run.space.matrix(answers), 1e-38))
        truth = graph.true_labels()[nodes]
        with open_learner(run.store, graph, run.store.people()) as learner:
            log_shares = np.log(learner.class_shares())
        accuracies = []
        for seed in range(10):
            bias = np.random.default_rng(seed).permutation(scores)[: gr.Config().calibration.nodes].mean(0)
            labels = [(scores - removed).argmax(1) for removed in (0, bias, bias - log_shares)]
            accuracies.append((labels == truth)[:, truth != UNLABELLED].mean(1))
        cells = [f"{accuracy:.3f}" for accuracy in np.mean(accuracies, 0)]
        print(f"| {graph.folder} | {(truth != UNLABELLED).sum()} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
