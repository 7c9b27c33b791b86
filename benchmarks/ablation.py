"""What each part of the student is worth, on graphs that had no say in keeping it."""

from typing import Any

import numpy as np
import pandas as pd

import graphreact_ray as gr
from benchmarks.shared.figures import print_row
from benchmarks.shared.graphs import name_of
from benchmarks.shared.internals import refitted_accuracy

WORTH_KEEPING = 0.005  # A part is kept if it gains this much on average,
LARGE_LOSS = 0.03  # or if any run loses this much without it.
# Each part has the constants that turn it off.
OF_THE_PRIOR: dict[str, dict[str, Any]] = {
    "word matches": {"prior": {"word_weight": 0}},
    "the examples' vectors": {"prior": {"example_weight": 0}},
    "self-training": {"prior": {"self_training_rounds": 0}},
    "smoothing": {"smoothing": {"max_weight": 0}},
}
OF_THE_ANSWERS: dict[str, dict[str, Any]] = {
    "answers stand": {"weighing": {"answer_weights": (0.05, 0.05)}},
    "a poor teacher's do not": {"weighing": {"answer_weights": (0.92, 0.92)}},
    "evidence from edges": {"weighing": {"confirmed_shares": (1, 1.0001)}},
    "stated doubt": {"weighing": {"stated_doubt": 0}},
    "evidence from class bias": {"weighing": {"swayed_slope": 0}},
    "umbrella classes": {"weighing": {"umbrella": 1}},
    "following a proven teacher": {"weighing": {"proven": 1000}},
    "more weight for descriptions": {"student": {"described_odds": 0}},
    "clusters": {"student": {"cluster_rounds": 0}},
    "the network's stretch": {"network": {"stretch": 0}},
    "the network": {"network": {"fewest": 10**9}},
}


def ablation(*runs: gr.Run) -> None:
    """Fit each cascade's student again to the same answers, with one part turned off at a time.

    The prior's parts are tried on the runs with no answers, and the other parts on the rest. The last two cells leave
    one graph out at a time: they count how often the other graphs keep the part, and give what that choice gains on
    the graph that was left out.
    """
    gains = []
    for run in runs:
        graph = run.graph()
        whole = refitted_accuracy(run, graph, {})
        for part, constants in (OF_THE_ANSWERS if run.answers() else OF_THE_PRIOR).items():
            gains.append((part, name_of(graph), whole - refitted_accuracy(run, graph, constants)))
    for part, rows in pd.DataFrame(gains, columns=["part", "graph", "gain"]).groupby("part", sort=False):
        by_graph = rows.groupby("graph")["gain"].mean()
        is_kept = np.array([_is_kept(rows[rows["graph"] != left_out]) for left_out in by_graph.index])
        figures = (f"{figure:+.3f}" for figure in (by_graph.mean(), rows["gain"].max(), rows["gain"].min()))
        print_row(part, *figures, f"{is_kept.sum()} of {len(is_kept)}", f"{(by_graph * is_kept).mean():+.3f}")


def _is_kept(rows: pd.DataFrame) -> bool:
    return bool(rows.groupby("graph")["gain"].mean().mean() >= WORTH_KEEPING or rows["gain"].max() >= LARGE_LOSS)
