"""How often a promise is false, for an honest audit and for each way of spoiling one by accident.

    python -m benchmarks.audits SOURCE GRAPH [CASE...]

The predictions are real, from budget 0, and true labels stand in for the person. Each seed draws another audit, and
goes through `review`, `learn` and `export`. Only `extended` calls the test itself, as it looks twenty times.
"""

import logging
import shutil
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import graphreact_ray as gr
from benchmarks.reviewing import AUDITED, REVIEWED, ROUNDS, fill_in, labels_of, truth_of
from benchmarks.sources import Tables
from graphreact_ray.audit.statistics.precision import Design, promise
from graphreact_ray.config.memory_tables import NO_CLASS_NAME
from graphreact_ray.report.scored_run import ScoredRun

REPEATS = 200
LOOKS = range(100, 1051, 50)
Repeat = Callable[[Path, int], None]  # What the person does to a copy of the run, for one seed.


@dataclass
class Bench:
    tables: Tables
    graph: gr.Graph
    folder: Path
    truth: pd.Series

    def run(self, settings: dict[str, object] | None = None, name: str = "run") -> gr.Run:
        return gr.run(self.graph, self.folder / name, "policy.budget=0", settings or {})

    def reviewed(self) -> gr.Run:
        run = self.run()
        for _ in range(ROUNDS):
            gr.review(run, self.folder / "review.csv", REVIEWED)
            gr.learn(run, fill_in(self.folder / "review.csv", self.truth))
        return run

    def audited(self, run: Path, seed: int, truth: pd.Series | None = None) -> Path:
        file = run.with_name(f"audit-{seed}.csv")
        gr.review(run, file, AUDITED, audit=True, seed=seed)
        return fill_in(file, self.truth if truth is None else truth)

    def audit(self, run: Path, seed: int) -> None:
        gr.learn(run, self.audited(run, seed))

    def with_errors(self, count: int, errors: int) -> pd.Series:
        """Simulated old labels."""
        old = self.truth.sample(count, random_state=0)
        classes = self.graph.manifest.classes
        return pd.concat([old[:errors].map(lambda name: classes[classes.index(name) - 1]), old[errors:]])


def honest(bench: Bench) -> tuple[gr.Run, Repeat, float]:
    return bench.reviewed(), bench.audit, 0.9


def corrected_export(bench: Bench) -> tuple[gr.Run, Repeat, float]:
    def repeat(run: Path, seed: int) -> None:
        gr.learn(run, bench.audited(run, seed))
        errors = rows[rows["label"] != rows["node_id"].map(bench.truth)].sample(20, random_state=seed)
        gr.learn(run, rows.assign(label=errors["node_id"].map(bench.truth).combine_first(rows["label"])))

    gr.export(run := bench.run(), bench.folder / "labels.csv")
    rows = pd.read_csv(bench.folder / "labels.csv", dtype=str, keep_default_na=False)
    return run, repeat, 0.8


def hard_rows_left_out(bench: Bench) -> tuple[gr.Run, Repeat, float]:
    """Skipped for even seeds, and deleted for odd ones. Every fourth is followed by a fresh, honest audit."""

    def repeat(run: Path, seed: int) -> None:
        rows = pd.read_csv(bench.audited(run, seed, easy), dtype=str)
        gr.learn(run, rows.dropna(subset="label") if seed % 2 else rows)
        if seed % 4 == 3:
            bench.audit(run, REPEATS + seed)

    run = bench.run()
    easy = bench.truth[labels_of(run)[bench.truth.index] == bench.truth]
    return run, repeat, 0.8


def pilot(bench: Bench) -> tuple[gr.Run, Repeat, float]:
    def repeat(run: Path, seed: int) -> None:
        copy = Path(shutil.copytree(bench.folder / "pilot", run.with_name("pilot")))
        with suppress(gr.GraphReActError):
            gr.learn(run, bench.audited(copy, seed))

    run = bench.run()
    bench.run({"select.ids": run.to_pandas().nlargest(500, "confidence")["node_id"]}, "pilot")
    return run, repeat, 0.85


def old_labels(bench: Bench) -> tuple[gr.Run, Repeat, float]:
    return bench.run({"evidence.labels": bench.with_errors(1000, 178)}), bench.audit, 0.85


def no_class(bench: Bench) -> tuple[gr.Run, Repeat, float]:
    """About 12% of the nodes lose their class. The person writes `(none)` for even seeds, and skips for odd ones."""
    shares = bench.truth.value_counts(normalize=True).sample(frac=1, random_state=0).cumsum()
    gone = list(shares.index[: (shares - 0.12).abs().argmin() + 1])
    bench.graph = bench.tables.without_classes(gone).prepare_over(str(bench.graph.folder), f"{bench.folder}/graph")
    bench.truth = bench.truth.mask(bench.truth.isin(gone), NO_CLASS_NAME)
    skipping = bench.truth[bench.truth != NO_CLASS_NAME]
    return bench.run(), lambda run, seed: gr.learn(run, bench.audited(run, seed, skipping if seed % 2 else None)), 0.8


def changed_texts(bench: Bench) -> tuple[gr.Run, Repeat, float]:
    """After a review of half the graph, those nodes swap their texts, and so their classes."""
    gr.review(run := bench.run(), bench.folder / "review.csv", len(bench.truth) // 2)
    gr.learn(run, fill_in(bench.folder / "review.csv", bench.truth))
    nodes = bench.tables.nodes.copy()
    moved = nodes.index[nodes["id"].isin(pd.read_csv(bench.folder / "review.csv", dtype=str)["id"])]
    nodes.loc[moved, ["title", "text", "label"]] = nodes.loc[np.roll(moved, 300), ["title", "text", "label"]].to_numpy()
    graph = replace(bench.tables, nodes=nodes).prepare_over(str(bench.graph.folder), f"{bench.folder}/graph")
    bench.truth = truth_of(graph)
    return gr.predict(run, graph, bench.folder / "predicted"), bench.audit, 0.8


def extended(bench: Bench) -> None:
    """At the precision that the likeliest promise to be made falls just short of."""
    rows = ScoredRun(bench.run(), bench.graph).rows
    confidence = rows["confidence"]
    is_right = rows["predicted"] == rows["truth"]
    precision = round(is_right[confidence >= np.quantile(confidence, 0.6)].mean() + 0.001, 3)
    outcomes = []
    for seed in range(REPEATS):
        order = np.random.default_rng(seed).permutation(len(rows))
        design = Design(precision, LOOKS[0])
        found = (promise(confidence, confidence[order[:n]], is_right[order[:n]], design).threshold for n in LOOKS)
        accepted = confidence >= next((threshold for threshold in found if threshold is not None), np.inf)
        outcomes.append((accepted.mean(), accepted.any() and is_right[accepted].mean() < precision))
    _show("extended", precision, outcomes)


def _repeated(bench: Bench, case: Callable[[Bench], tuple[gr.Run, Repeat, float]]) -> None:
    run, repeat, precision = case(bench)
    outcomes = []
    for seed in range(REPEATS):
        with tempfile.TemporaryDirectory() as folder:
            repeat(copy := Path(shutil.copytree(str(run.folder), f"{folder}/run")), seed)
            gr.export(copy, f"{folder}/labels.parquet", precision)
            rows = pd.read_parquet(f"{folder}/labels.parquet").astype({"node_id": str})
        accepted = rows[rows["accepted"]]
        is_right = accepted["label"] == accepted["node_id"].map(bench.truth)
        outcomes.append((rows["accepted"][rows["source"] != "person"].mean(), is_right.mean() < precision))
    _show(case.__name__, precision, outcomes)


def _show(case: str, precision: float, outcomes: list[tuple[float, bool]]) -> None:
    accepted, is_false = np.array(outcomes).T
    cells = [precision, f"{is_false.sum():.0f}", f"{accepted.mean():.0%}", f"{np.median(accepted):.0%}"]
    print(f"| {case} |", " | ".join(map(str, cells)), "|", flush=True)


@mock.patch("graphreact_ray.run.starting.part_size", lambda nodes, strategy: nodes)  # One file is far quicker.
def main(source: str, location: str, *names: str) -> None:
    logging.disable(logging.WARNING)
    graph = gr.Graph.open(location)
    for case in (honest, corrected_export, hard_rows_left_out, pilot, old_labels, no_class, changed_texts, extended):
        if not names or case.__name__ in names:
            with tempfile.TemporaryDirectory() as folder:
                bench = Bench(Tables.read(source), graph, Path(folder), truth_of(graph))
                extended(bench) if case is extended else _repeated(bench, case)


if __name__ == "__main__":
    main(*sys.argv[1:])
