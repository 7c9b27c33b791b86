"""Scores, intervals and paired tests, and the rows of the Markdown tables that show them."""

import numpy as np
import pandas as pd

import graphreact_ray as gr
from benchmarks.shared.internals import scored_nodes
from graphreact_ray.run.scoring import paired_p_value, wilson_interval

CALIBRATION_BINS = 10


def print_row(*cells: object) -> None:
    """Print a row of a Markdown table. A float gets three decimals."""
    print("|", " | ".join(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def with_interval(share: float, count: int) -> str:
    """Write a share of `count` nodes with its 95% Wilson interval."""
    low, high = wilson_interval(round(share * count), count)
    return f"{share:.3f} ({low:.3f}-{high:.3f})"


def share_right(right: pd.Series) -> str:
    return with_interval(right.mean(), len(right))


def accuracy_of(run: gr.Run) -> str:
    return with_interval(run.metrics["accuracy"], run.metrics["scored"])


def paired_test(right: pd.Series, baseline_right: pd.Series) -> tuple[str, float]:
    """Return the answers gained and lost against a baseline on the same nodes, and McNemar's exact p."""
    was_right = baseline_right[right.index]
    gained, lost = int((right & ~was_right).sum()), int((was_right & ~right).sum())
    return f"+{gained} -{lost}", float(paired_p_value(gained, lost))


def calibration_error(run: gr.Run, graph: gr.Graph) -> float:
    """Return the expected calibration error, over bins of equal width."""
    rows = scored_nodes(run, graph)
    bins = np.minimum(rows["confidence"] * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
    gaps = np.bincount(bins, rows["confidence"] - (rows["predicted"] == rows["truth"]))
    return float(np.abs(gaps).sum() / len(rows))
