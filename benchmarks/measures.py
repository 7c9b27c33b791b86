"""How a run did against the true labels."""

import numpy as np
import pandas as pd

import graphreact_ray as gr
from graphreact_ray.graph.format import UNLABELLED
from graphreact_ray.report.scored_run import ScoredRun
from graphreact_ray.run.scoring import wilson_interval

BINS = 10


def calibration_error(run: gr.Run, graph: gr.Graph) -> float:
    """The expected calibration error, over bins of equal width."""
    rows = ScoredRun(run, graph).rows
    rows = rows[rows["truth"] != UNLABELLED]
    bins = np.minimum(rows["confidence"] * BINS, BINS - 1).astype(int)
    gaps = np.bincount(bins, rows["confidence"] - (rows["predicted"] == rows["truth"]))
    return float(np.abs(gaps).sum() / len(rows))


def answered_rightly(run: gr.Run, graph: gr.Graph) -> np.ndarray:
    """For each of the teacher's answers whose node has a true label."""
    answers = run.answers()
    truth = graph.true_labels()[np.asarray(answers["node_index"])]
    return np.asarray(run.space.numbers(answers["label"]) == truth)[truth != UNLABELLED]


def true_table(graph: gr.Graph) -> pd.DataFrame:
    truth = graph.true_labels()
    table = pd.DataFrame({"id": graph.column("id").to_pylist(), "label": np.array(graph.manifest.classes)[truth]})
    return table[truth != UNLABELLED]


def with_interval(accuracy: float, nodes: int) -> str:
    low, high = wilson_interval(round(accuracy * nodes), nodes)
    return f"{accuracy:.3f} ({low:.3f}-{high:.3f})"
