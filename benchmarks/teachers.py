"""Replays of the default teacher's answers, beside simulated teachers and known labels. No LLM is loaded.

python -m benchmarks.teachers FOLDER GRAPH...      # FOLDER is that of benchmarks.accuracy
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import graphreact_ray as gr
from benchmarks.measures import calibration_error, true_table

SEEDS = range(3)
KNOWN = (30, 100)


def replay(graph: gr.Graph, answers: Any, budget: int = 200, seed: int = 0, labels: Any = None) -> tuple[float, float]:
    """Accuracy and calibration error."""
    settings = {"evidence.answers": answers, "evidence.labels": labels, "policy.budget": budget, "select.seed": seed}
    with tempfile.TemporaryDirectory() as folder:
        run = gr.run(graph, folder, "policy.teacher=recorded", settings)
        return run.metrics["accuracy"], calibration_error(run, graph)


def gains_with_labels(graph: gr.Graph, answers: Any) -> list[str]:
    """What 200 answers add to some true labels, which stand in for a person's."""
    cells = []
    for count in KNOWN:
        samples = [true_table(graph).sample(count, random_state=seed) for seed in SEEDS]
        before, after = (
            np.mean([replay(graph, answers, budget, seed, samples[seed])[0] for seed in SEEDS]) for budget in (0, 200)
        )
        cells.append(f"{before:.3f} {after - before:+.3f}")
    return cells


def controls(out: str, *graphs: str) -> None:
    for location in graphs:
        graph = gr.Graph.open(location)
        classes = graph.manifest.classes
        recorded = f"{out}/{Path(location).name}"
        right = true_table(graph)
        random = right.assign(label=np.random.default_rng(0).choice(classes, len(right)))
        cells = [f"{replay(graph, recorded, budget)[0]:.3f}" for budget in (0, 50, 100, 200)]
        cells += [f"{replay(graph, answers)[0]:.3f}" for answers in (right.assign(label=classes[0]), random, right)]
        print(f"| `{Path(location).name}` |", " | ".join(cells + gains_with_labels(graph, recorded)), "|", flush=True)


if __name__ == "__main__":
    controls(*sys.argv[1:])
