"""Promises of precision: how often they are false, and how many labels they take.

The predictions are real, from a run with no LLM, and true labels stand in for the person.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

import graphreact_ray as gr
from benchmarks.shared import internals
from benchmarks.shared.figures import print_row
from benchmarks.shared.graphs import NO_LLM, Source, copy_run, is_right, labels_of, scratch_folder, truth_of
from benchmarks.shared.reviewer import (
    AUDITED,
    audit,
    exported,
    fill_in,
    is_false_promise,
    label_batch,
    review,
    share_accepted,
)
from graphreact_ray.config.memory_tables import NO_CLASS_NAME

REPEATS = 200
LOOKS = range(100, 1051, 50)  # The case `extended` tests its audit at each of these sizes.
GOAL_SHARE = 0.9  # An audit that stops early aims at a promise for this share of the nodes.
CHANGED_SHARE = 0.1
CHANGES = 5  # The audits that stop early take this many different changes of the graph in turn.


@dataclass(frozen=True)
class Inputs:
    """What each case starts from. `folder` is its own scratch folder."""

    source: Source
    graph: gr.Graph
    truth: pd.Series
    folder: Path

    def new_run(self, settings: dict[str, object] | None = None, name: str = "run") -> gr.Run:
        return gr.run(self.graph, self.folder / name, NO_LLM, settings or {})

    def audit_file(self, run: gr.Run, truth: pd.Series, seed: int) -> Path:
        """Return an audit's file that is filled in, and not yet learned."""
        file = self.folder / f"audit-{seed}.csv"
        gr.review(run, file, AUDITED, audit=True, seed=seed)
        return fill_in(file, truth)


@dataclass(frozen=True)
class Case:
    """A run to audit. For each seed, `person` acts on a copy of it. Without one, the audit is an honest one."""

    run: gr.Run
    truth: pd.Series
    precision: float
    person: Callable[[gr.Run, int], None] | None = None


def honest(inputs: Inputs) -> Case:
    return Case(review(inputs.new_run(), inputs.truth), inputs.truth, 0.9)


def corrected_export(inputs: Inputs) -> Case:
    """After the audit, the person corrects 20 errors in an earlier export, and the run learns the whole file."""
    run, truth = inputs.new_run(), inputs.truth
    gr.export(run, inputs.folder / "labels.csv")
    rows = pd.read_csv(inputs.folder / "labels.csv", dtype=str, keep_default_na=False)

    def person(copy: gr.Run, seed: int) -> None:
        audit(copy, truth, seed)
        errors = rows[rows["label"] != rows["node_id"].map(truth)].sample(20, random_state=seed)
        gr.learn(copy, rows.assign(label=errors["node_id"].map(truth).combine_first(rows["label"])))

    return Case(run, truth, 0.8, person)


def hard_rows_left_out(inputs: Inputs) -> Case:
    """The wrong rows are skipped for even seeds, and deleted for odd ones. An honest audit follows every fourth."""
    run, truth = inputs.new_run(), inputs.truth
    easy = truth[is_right(labels_of(run), truth)]

    def person(copy: gr.Run, seed: int) -> None:
        rows = pd.read_csv(inputs.audit_file(copy, easy, seed), dtype=str)
        gr.learn(copy, rows.dropna(subset="label") if seed % 2 else rows)
        if seed % 4 == 3:
            audit(copy, truth, REPEATS + seed)

    return Case(run, truth, 0.8, person)


def pilot(inputs: Inputs) -> Case:
    """The person gives the run the audit of a pilot run, which has only the 500 most confident nodes."""
    run = inputs.new_run()
    pilot_run = inputs.new_run({"select.ids": run.to_pandas().nlargest(500, "confidence")["node_id"]}, "pilot")

    def person(copy: gr.Run, seed: int) -> None:
        with scratch_folder() as folder, suppress(gr.GraphReActError):
            gr.learn(copy, inputs.audit_file(copy_run(pilot_run, folder / "pilot"), inputs.truth, seed))

    return Case(run, inputs.truth, 0.85, person)


def old_labels(inputs: Inputs) -> Case:
    """The run is given 1,000 labels, of which 178 name the class that comes before the true one in the list."""
    classes, old = inputs.graph.manifest.classes, inputs.truth.sample(1000, random_state=0)
    given = pd.concat([old[:178].map(lambda name: classes[classes.index(name) - 1]), old[178:]])
    return Case(inputs.new_run({"evidence.labels": given}), inputs.truth, 0.85)


def no_class(inputs: Inputs) -> Case:
    """About 12% of the nodes lose their class. The person writes `(none)` for even seeds, and skips for odd ones."""
    shares = inputs.truth.value_counts(normalize=True).sample(frac=1, random_state=0).cumsum()
    gone = list(shares.index[: (shares - 0.12).abs().argmin() + 1])
    graph = inputs.source.without_classes(gone).prepare_over(inputs.graph, inputs.folder / "graph")
    truth = inputs.truth.mask(inputs.truth.isin(gone), NO_CLASS_NAME)

    def person(copy: gr.Run, seed: int) -> None:
        audit(copy, truth[truth != NO_CLASS_NAME] if seed % 2 else truth, seed)

    return Case(replace(inputs, graph=graph).new_run(), truth, 0.8, person)


def changed_texts(inputs: Inputs) -> Case:
    """After a review of half the graph, those nodes swap their texts, and so their classes."""
    run, nodes, columns = inputs.new_run(), inputs.source.nodes.copy(), ["title", "text", "label"]
    moved = nodes.index[nodes["id"].isin(label_batch(run, inputs.truth, len(inputs.truth) // 2))]
    nodes.loc[moved, columns] = nodes.loc[np.roll(moved, 300), columns].to_numpy()
    graph = replace(inputs.source, nodes=nodes).prepare_over(inputs.graph, inputs.folder / "graph")
    return Case(gr.predict(run, graph, inputs.folder / "predicted"), truth_of(graph), 0.8)


CASES = (honest, corrected_export, hard_rows_left_out, pilot, old_labels, no_class, changed_texts)


def false_promises(source: Source, graph: gr.Graph, *cases: str) -> None:
    """Count the false promises of an honest audit, and of each way of spoiling one by accident.

    Each seed draws another audit, and goes through `review`, `learn` and `export`. Only the case `extended` calls the
    test itself, as it looks twenty times. CASES chooses among honest, corrected_export, hard_rows_left_out, pilot,
    old_labels, no_class, changed_texts and extended.
    """
    logging.disable(logging.WARNING)
    for case in (*CASES, extended):
        if not cases or case.__name__ in cases:
            with scratch_folder() as folder, internals.runs_in_one_part():
                inputs = Inputs(source, graph, truth_of(graph), folder)
                precision, outcomes = extended(inputs) if case is extended else _audit_copies(case(inputs))
            accepted, is_false = np.array(outcomes).T
            shares = (f"{share:.0%}" for share in (accepted.mean(), np.median(accepted)))
            print_row(case.__name__, str(precision), int(is_false.sum()), *shares)


def _audit_copies(case: Case) -> tuple[float, list[tuple[float, bool]]]:
    """Return the precision, and for each seed the share that is accepted and whether the promise is false."""
    outcomes = []
    for seed in range(REPEATS):
        with scratch_folder() as folder:
            copy = copy_run(case.run, folder / "run")
            if case.person:
                case.person(copy, seed)
            else:
                audit(copy, case.truth, seed)
            rows = exported(copy, case.truth, case.precision)
        outcomes.append((share_accepted(rows), is_false_promise(rows, case.precision)))
    return case.precision, outcomes


def extended(inputs: Inputs) -> tuple[float, list[tuple[float, bool]]]:
    """The audit grows until a look passes, at a precision that the most confident 40% of the labels just miss."""
    rows = internals.scored_nodes(inputs.new_run(), inputs.graph)
    confidence, right = rows["confidence"], rows["predicted"] == rows["truth"]
    precision = round(right[confidence >= np.quantile(confidence, 0.6)].mean() + 0.001, 3)
    outcomes = []
    for seed in range(REPEATS):
        order = np.random.default_rng(seed).permutation(len(rows))
        for size in LOOKS:
            accepted = confidence >= internals.precision_threshold(confidence, right, order[:size], precision, LOOKS[0])
            if accepted.any():
                break
        outcomes.append((accepted.mean(), accepted.any() and right[accepted].mean() < precision))
    return precision, outcomes


def early_stopping(source: Source, graph: gr.Graph, audits: int = 100, precision: float = 0.9) -> None:
    """Count the audited labels that settle a promise, before and after a simulated change.

    After four reviews, each seed audits in batches until `review` writes no more. Then a tenth of the nodes change, and
    the audit goes on in a run from `predict`. Half of those nodes are new, and half had only the start of their text.
    """
    logging.disable(logging.WARNING)
    truth, seeds = truth_of(graph), range(2000, 2000 + audits)
    with scratch_folder() as folder, internals.runs_in_one_part():
        run = review(gr.run(graph, folder / "run", NO_LLM), truth)
        outcomes = [_settle(copy_run(run, folder / f"first-{seed}"), truth, precision, seed) for seed in seeds]
        _print_settled("a first audit", outcomes)
        outcomes = []
        for change in range(CHANGES):
            old_graph = _before_the_change(source, change).prepare_over(graph, folder / f"graph-{change}")
            old_truth = truth_of(old_graph)
            run = review(gr.run(old_graph, folder / f"run-{change}", NO_LLM), old_truth)
            for seed in seeds[change::CHANGES]:
                old_run = copy_run(run, folder / f"old-{seed}")
                _settle(old_run, old_truth, precision, seed)
                outcomes.append(_settle(gr.predict(old_run, graph, folder / f"new-{seed}"), truth, precision, None))
        _print_settled("more, after the change", outcomes)


def _settle(run: gr.Run, truth: pd.Series, precision: float, seed: int | None) -> dict[str, float]:
    """Audit in batches until `review` writes no more, and export."""
    batches = []
    while ids := label_batch(run, truth, None, audit=True, seed=seed, precision=precision, share=GOAL_SHARE):
        batches.append(len(ids))
    rows = exported(run, truth, precision)
    return {
        "labels": sum(batches),
        "batches": len(batches),
        "promised": rows["accepted"].mean() >= GOAL_SHARE,
        "false": is_false_promise(rows, precision),
    }


def _before_the_change(source: Source, seed: int) -> Source:
    changed = source.nodes.sample(frac=CHANGED_SHARE, random_state=seed)
    new, edited = changed[::2], changed[1::2]
    nodes = source.nodes.copy()
    nodes.loc[edited.index, "text"] = [text[: len(text) // 2] for text in edited["text"]]
    return replace(source, nodes=nodes).without(new["id"])


def _print_settled(title: str, outcomes: list[dict[str, float]]) -> None:
    rows = pd.DataFrame(outcomes)
    labels = rows["labels"]
    print_row(
        title,
        len(rows),
        f"{labels.mean():.0f} ± {1.96 * labels.sem():.0f}",
        f"{labels.median():.0f}",
        f"{np.quantile(labels, 0.9):.0f}",
        f"{rows['batches'].mean():.1f}",
        rows["promised"].sum(),
        rows["false"].sum(),
    )
