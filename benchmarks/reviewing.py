"""The review loop, through its commands and their files. True labels stand in for the person."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

import graphreact_ray as gr
from benchmarks.shared import internals
from benchmarks.shared.figures import calibration_error, print_row, with_interval
from benchmarks.shared.graphs import NO_LLM, is_right, labels_of, name_of, rows_of, scratch_folder, truth_of
from benchmarks.shared.reviewer import (
    AUDITED,
    audit,
    exported,
    fill_in,
    review,
    share_accepted,
    taught_copy,
    with_random_labels,
)
from benchmarks.shared.usage import command_seconds, graphreact_command

SEEDS = range(5)
AUDITS = 200  # The seeds share this many simulated audits.
CORRECTIONS = 50
ONE_CLASS = 60
PRECISION = 0.9


def loop(*graphs: gr.Graph) -> None:
    """Start with no LLM, learn four rounds of 25 reviewed nodes, audit 300 and export at a precision of 0.9."""
    for graph in graphs:
        with scratch_folder() as folder:
            seeds = pd.DataFrame(one_loop(graph, folder / str(seed), seed) for seed in SEEDS)
        mean = seeds.mean()
        print_row(
            f"`{name_of(graph)}`",
            mean["before"],
            mean["random"],
            with_interval(mean["after"], int(mean["scored"])),
            seeds["after"].min(),
            f"{seeds['accepted'].median():.0%}",
            mean["ece"],
            seeds["ece"].max(),
            seeds["broken"].sum(),
            seeds["missed"].sum(),
        )


def one_loop(graph: gr.Graph, folder: Path, seed: int) -> dict[str, float]:
    truth = truth_of(graph)
    run = gr.run(graph, folder / "run", NO_LLM, f"select.seed={seed}")
    figures = {"before": run.metrics["accuracy"]}
    figures["random"] = with_random_labels(run, truth, seed, folder / "random").metrics["accuracy"]
    review(run, truth)
    figures |= {"after": run.metrics["accuracy"], "scored": run.metrics["scored"]}
    figures |= _many_audits(internals.scored_nodes(run, graph), seed)
    audit(run, truth)
    figures["accepted"] = share_accepted(exported(run, truth, PRECISION))
    return figures | {"ece": calibration_error(run, graph)}


def _many_audits(rows: np.ndarray, seed: int) -> dict[str, int]:
    """Count the promises and the intervals that fail. Recalibration keeps the nodes' order, so it is left out."""
    confidence, right = rows["confidence"], rows["predicted"] == rows["truth"]
    rng = np.random.default_rng(seed)
    broken = missed = 0
    for _ in range(AUDITS // len(SEEDS)):
        audited = rng.permutation(len(rows))[:AUDITED]
        accepted = confidence >= internals.precision_threshold(confidence, right, audited, PRECISION)
        broken += accepted.any() and right[accepted].mean() < PRECISION
        low, high = internals.accuracy_interval(rows, audited)
        missed += not low <= right.mean() <= high
    return {"broken": broken, "missed": missed}


def errors(graph: gr.Graph, descriptions: str = "") -> None:
    """Learn 50 corrections of errors alone: random ones, the surest and the least sure.

    Each figure is the change in accuracy on the other nodes. DESCRIPTIONS is a file that describes the classes.
    """
    truth = truth_of(graph)
    with scratch_folder() as folder:
        run = gr.run(graph, folder, NO_LLM, {"evidence.descriptions": descriptions or None})
        rows = rows_of(run).loc[truth.index]
        right = is_right(rows["label"], truth)
        wrong = truth[rows[~right].sort_values("confidence").index]
        random = [_gain(run, truth, wrong.sample(CORRECTIONS, random_state=seed)) for seed in SEEDS]
        surest, least_sure = _gain(run, truth, wrong.tail(CORRECTIONS)), _gain(run, truth, wrong.head(CORRECTIONS))
    gains = (np.mean(random), min(random), surest, least_sure)
    print_row(f"`{name_of(graph)}`", right.mean(), *(f"{gain:+.3f}" for gain in gains))


def one_class(*graphs: gr.Graph) -> None:
    """Learn 60 right labels that are all of one class, for each class with more nodes than that.

    Each figure is the change in accuracy on the other nodes.
    """
    for graph in graphs:
        truth = truth_of(graph)
        large_classes = [members for _, members in truth.groupby(truth) if len(members) > ONE_CLASS]
        with scratch_folder() as folder:
            run = gr.run(graph, folder, NO_LLM)
            gains = [_gain(run, truth, members.sample(ONE_CLASS, random_state=1)) for members in large_classes]
        print_row(f"`{name_of(graph)}`", len(gains), f"{np.mean(gains):+.3f}", f"{min(gains):+.3f}")


def _gain(run: gr.Run, truth: pd.Series, given: pd.Series) -> float:
    """Return what learning the given labels adds to the accuracy on the other nodes. The run itself is not changed."""
    others = truth.drop(given.index)
    with scratch_folder() as folder:
        after = labels_of(taught_copy(run, given, folder / "run"))
    return is_right(after, others).mean() - is_right(labels_of(run), others).mean()


def wall_time(graph: gr.Graph) -> None:
    """Time the whole commands `review` and `learn`, beside a `run` whose prior is stored, as medians of five."""
    seconds = defaultdict(list)

    def time_command(command: str, *words: object) -> None:
        seconds[command].append(command_seconds(graphreact_command(command, *words)))

    for _ in SEEDS:
        with scratch_folder() as folder:
            run, file = folder / "run", folder / "review.csv"
            time_command("run", graph.folder, "--out", run, NO_LLM)
            time_command("review", run, "--out", file)
            time_command("learn", run, fill_in(file, truth_of(graph)))
    for command, taken in seconds.items():
        print(f"{command}: {np.median(taken):.1f} s")
