"""Class lists that are incomplete, or have levels. True labels stand in for the person."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score

import graphreact_ray as gr
from benchmarks.shared import internals
from benchmarks.shared.figures import print_row
from benchmarks.shared.graphs import NO_LLM, Source, rows_of, scratch_folder, truth_of
from benchmarks.shared.reviewer import AUDITED, audit, exported, review, with_random_labels
from graphreact_ray.graph.format import UNLABELLED
from graphreact_ray.labels.space import LabelSpace

OTHER = "other"
WITH_OTHER = f"policy.other={OTHER}"
SEEDS = range(5)
AUDITS_A_SEED = 40
PRECISION = 0.8


def other(source: Source, graph: gr.Graph, folder: Path, budget: int = 0, first_seed: int = 0, seeds: int = 5) -> None:
    """Take a random fifth of the classes off the list, and give the F1 with which `policy.other` finds their nodes.

    FOLDER keeps the smaller graphs and the teacher's answers, so that they are paid for once.
    """
    draws = []
    for seed in range(first_seed, first_seed + seeds):
        removed = np.random.default_rng(seed).permutation(source.classes)[: round(len(source.classes) / 5)].tolist()
        smaller = folder / f"{source.name}-{seed}"
        if not smaller.exists():
            source.without_classes(removed).prepare_over(graph, smaller)
        truth = source.nodes.astype({"id": str}).set_index("id")["label"].dropna().replace(removed, OTHER)
        asked = gr.run(smaller, f"{smaller}-budget-{budget}", WITH_OTHER, f"policy.budget={budget}")
        draws.append(_one_draw(smaller, asked, truth, seed))
        print(seed, {name: round(float(value), 3) for name, value in draws[-1].items()}, file=sys.stderr, flush=True)
    figures = pd.DataFrame(draws)
    means = (f"{name} {value:.3f}" for name, value in figures.mean().items())
    print_row(f"`{source.name}`", *means, f"{figures['reviewed'].min():.2f}-{figures['reviewed'].max():.2f}")


def _one_draw(graph: Path, asked: gr.Run, truth: pd.Series, seed: int) -> dict[str, float]:
    """Return each F1 for the nodes of the removed classes. The threshold on confidence is told their true share."""
    answers = asked.answers().to_pandas().astype({"node_id": str}).set_index("node_id")["label"]
    share = (truth == OTHER).mean()
    with scratch_folder() as folder:
        plain = _scored_rows(gr.run(graph, folder / "plain", NO_LLM), truth)
        is_unsure = plain["confidence"] <= plain["confidence"].quantile(share)
        figures = {"share": share, "confidence": f1_score(plain["truth"] == OTHER, is_unsure)}
        teacher = [NO_LLM]
        if len(answers):
            judged = answers.index.intersection(truth.index)
            figures["teacher"] = f1_score(truth[judged] == OTHER, answers[judged] == OTHER)
            teacher = [f"evidence.answers={asked.folder}", "policy.teacher=recorded"]
        run = gr.run(graph, folder / "run", WITH_OTHER, *teacher)
        figures["unreviewed"] = _f1_of_other(run, truth)
        figures["random"] = _f1_of_other(with_random_labels(run, truth, seed, folder / "random"), truth)
        figures["reviewed"] = _f1_of_other(review(run, truth), truth)
    return figures


def _scored_rows(run: gr.Run, truth: pd.Series) -> pd.DataFrame:
    return rows_of(run).assign(truth=truth).dropna(subset="truth").query("source != 'person'")


def _f1_of_other(run: gr.Run, truth: pd.Series) -> float:
    rows = _scored_rows(run, truth)
    return f1_score(rows["truth"] == OTHER, rows["label"] == OTHER)


def levels(graph: gr.Graph, separator: str) -> None:
    """Run the review loop, and export at a precision of 0.8 without `policy.levels` and with it.

    SEPARATOR divides the levels in a class's name. More audits of each run then count the broken promises.
    """
    truth = truth_of(graph)
    rows = []
    for seed in SEEDS:
        with scratch_folder() as folder:
            run = review(gr.run(graph, folder, NO_LLM, f"select.seed={seed}"), truth)
            simulated = _many_audits(run, graph, separator, seed)
            audit(run, truth)
            without_levels = _one_export(run, truth, separator).add_suffix(" without")
            gr.run(graph, run, NO_LLM, f"select.seed={seed}", f"policy.levels={separator}")
            with_levels = _one_export(run, truth, separator).add_suffix(" with")
            accuracies = pd.Series({f"level {level['level']}": level["accuracy"] for level in run.metrics["levels"]})
        rows.append(pd.concat([without_levels, with_levels, simulated, accuracies]))
    print(pd.DataFrame(rows).T.assign(mean=lambda table: table.mean(axis=1)).round(3))


def _one_export(run: gr.Run, truth: pd.Series, separator: str) -> pd.Series:
    """Score the accepted labels. A label is right if it is the true class, or a parent of it."""
    rows = exported(run, truth, PRECISION).dropna(subset="truth").query("source != 'person'")
    accepted = rows[rows["accepted"]]
    pairs = zip(accepted["truth"], accepted["label"], strict=True)
    right = [f"{true}{separator}".startswith(f"{label}{separator}") for true, label in pairs]
    right = pd.Series(right, accepted.index, float)
    is_class = accepted["label"].isin(run.manifest.classes)
    shares = {"accepted": len(accepted) / len(rows), "as classes": is_class.sum() / len(rows)}
    return pd.Series(shares | {"right": right.mean(), "classes right": right[is_class].mean()})


def _many_audits(run: gr.Run, graph: gr.Graph, separator: str, seed: int) -> pd.Series:
    """Recalibration can change the order of the parents, so each audit recalibrates for itself."""
    rows = run.predictions()
    truth = graph.true_labels()[np.asarray(rows["node_index"])]
    is_scored = (truth != UNLABELLED) & (np.asarray(rows["source"]) != "person")
    truth, raw = truth[is_scored], run.space.matrix(rows)[is_scored]
    every_level = LabelSpace(run.manifest.classes, separator=separator).levels
    rng = np.random.default_rng(seed)
    outcomes = []
    for _ in range(AUDITS_A_SEED):
        audited = rng.permutation(len(raw))[:AUDITED]
        probabilities = internals.recalibrated(raw, truth, audited)
        labels, confidence = np.array([level.decide(probabilities) for level in every_level]).transpose(1, 0, 2)
        right = labels == [level.above(truth) for level in every_level]
        outcome = {}
        for kind, used in (("without", slice(-1, None)), ("with", slice(None))):
            depths = internals.promised_levels(confidence[used], right[used], audited, PRECISION)
            accepted_right = right[used][depths, np.arange(len(raw))][depths >= 0]
            outcome[f"many: accepted {kind}"] = len(accepted_right) / len(raw)
            outcome[f"many: broken {kind}"] = len(accepted_right) > 0 and accepted_right.mean() < PRECISION
        outcomes.append(outcome)
    return pd.DataFrame(outcomes).mean()
