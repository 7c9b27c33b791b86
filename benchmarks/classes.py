"""Class lists that are incomplete, or have levels. True labels stand in for the person.

python -m benchmarks.classes other SOURCE GRAPH FOLDER [BUDGET [FIRST_SEED [SEEDS]]]
python -m benchmarks.classes levels GRAPH SEPARATOR

FOLDER keeps the graphs and the teacher's answers, so that they are paid for once.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score

import graphreact_ray as gr
from benchmarks.reviewing import AUDITED, REVIEWED, ROUNDS, SEEDS, fill_in, truth_of
from benchmarks.sources import Tables
from graphreact_ray.audit.statistics.precision import Design, deepest_level, promise
from graphreact_ray.graph.format import UNLABELLED
from graphreact_ray.labels.recalibration import Recalibration
from graphreact_ray.labels.space import LabelSpace
from graphreact_ray.runtime.connection import connect

OTHER = "other"
PRECISION = 0.8
AUDITS = 40


def other(source: str, location: str, out: str, budget: str = "0", first_seed: str = "0", seeds: str = "5") -> None:
    whole = Tables.read(source)
    rows = []
    with connect(gr.Config().ray):
        for seed in range(int(first_seed), int(first_seed) + int(seeds)):
            removed = np.random.default_rng(seed).permutation(whole.classes)[: round(len(whole.classes) / 5)].tolist()
            graph = Path(out, f"{Path(source).name}-{seed}")
            if not graph.exists():
                whole.without_classes(removed).prepare_over(location, str(graph))
            truth = whole.nodes.astype({"id": str}).set_index("id")["label"].dropna().replace(removed, OTHER)
            asked = gr.run(graph, f"{graph}-budget-{budget}", f"policy.other={OTHER}", f"policy.budget={budget}")
            rows.append(_one_draw(graph, asked, truth, seed))
            print(seed, {name: round(float(value), 3) for name, value in rows[-1].items()}, file=sys.stderr, flush=True)
    figures = pd.DataFrame(rows)
    cells = [f"{name} {value:.3f}" for name, value in figures.mean().items()]
    reviewed = figures["reviewed"]
    print(f"| `{Path(source).name}` |", " | ".join(cells), f"| {reviewed.min():.2f}-{reviewed.max():.2f} |", flush=True)


def _one_draw(graph: Path, asked: gr.Run, truth: pd.Series, seed: int) -> dict[str, float]:
    """F1 for the nodes of the removed classes. The threshold on confidence is told their true share."""
    settings = [f"policy.other={OTHER}", "policy.budget=0"]
    answers = asked.answers().to_pandas().astype({"node_id": str}).set_index("node_id")["label"]
    with tempfile.TemporaryDirectory() as folder:
        plain = _rows(gr.run(graph, f"{folder}/plain", "policy.budget=0"), truth)
        share = (truth == OTHER).mean()
        is_unsure = plain["confidence"] <= plain["confidence"].quantile(share)
        figures = {"share": share, "confidence": f1_score(plain["truth"] == OTHER, is_unsure)}
        if len(answers):
            judged = answers.index.intersection(truth.index)
            figures["teacher"] = f1_score(truth[judged] == OTHER, answers[judged] == OTHER)
            settings = [f"policy.other={OTHER}", f"evidence.answers={asked.folder}", "policy.teacher=recorded"]
        run = gr.run(graph, f"{folder}/run", *settings)
        figures["unreviewed"] = _f1(run, truth)
        at_random = shutil.copytree(f"{folder}/run", f"{folder}/random")
        gr.learn(at_random, truth.sample(ROUNDS * REVIEWED, random_state=seed))
        figures["random"] = _f1(gr.Run.open(at_random), truth)
        _review(run, Path(folder), truth)
        return figures | {"reviewed": _f1(run, truth)}


def _review(run: gr.Run, folder: Path, truth: pd.Series) -> None:
    for number in range(ROUNDS):
        gr.review(run, folder / f"{number}.csv", REVIEWED)
        gr.learn(run, fill_in(folder / f"{number}.csv", truth))


def _rows(run: gr.Run, truth: pd.Series) -> pd.DataFrame:
    rows = run.to_pandas(["node_id", "label", "confidence", "source"])
    rows = rows.assign(truth=rows["node_id"].astype(str).map(truth))
    return rows[rows["truth"].notna() & (rows["source"] != "person")]


def _f1(run: gr.Run, truth: pd.Series) -> float:
    rows = _rows(run, truth)
    return f1_score(rows["truth"] == OTHER, rows["label"] == OTHER)


def levels(location: str, separator: str) -> None:
    """Each seed is the whole loop, exported both ways. More audits of each run then count broken promises."""
    graph = gr.Graph.open(location)
    truth = truth_of(graph)
    rows = []
    for seed in SEEDS:
        with tempfile.TemporaryDirectory() as folder:
            settings = ["policy.budget=0", f"select.seed={seed}"]
            run = gr.run(graph, f"{folder}/run", *settings)
            _review(run, Path(folder), truth)
            simulated = _many_audits(run, graph, separator, seed)
            gr.review(run, f"{folder}/audit.csv", AUDITED, audit=True)
            gr.learn(run, fill_in(Path(folder, "audit.csv"), truth))
            flat = _promised(run, truth, separator)
            gr.run(graph, run, *settings, f"policy.levels={separator}")
            accuracies = {f"level {level['level']}": level["accuracy"] for level in run.metrics["levels"]}
            with_parents = {f"{name} with": value for name, value in _promised(run, truth, separator).items()}
            rows.append(flat | with_parents | simulated | accuracies)
    print(pd.DataFrame(rows).T.assign(mean=lambda table: table.mean(axis=1)).round(3))


def _promised(run: gr.Run, truth: pd.Series, separator: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        gr.export(run, f"{folder}/labels.parquet", PRECISION)
        rows = pd.read_parquet(f"{folder}/labels.parquet")
    rows = rows.assign(truth=rows["node_id"].astype(str).map(truth)).dropna(subset="truth")
    rows = rows[rows["source"] != "person"]
    accepted = rows[rows["accepted"]]
    pairs = zip(accepted["truth"], accepted["label"], strict=True)
    right = [f"{true}{separator}".startswith(f"{label}{separator}") for true, label in pairs]
    right = pd.Series(right, accepted.index, float)
    is_class = accepted["label"].isin(run.manifest.classes)
    shares = {"accepted": len(accepted) / len(rows), "as classes": is_class.sum() / len(rows)}
    return shares | {"right": right.mean(), "classes right": right[is_class].mean()}


def _many_audits(run: gr.Run, graph: gr.Graph, separator: str, seed: int) -> dict[str, float]:
    """Recalibration can change the parents' order, so each audit has its own."""
    rows = run.predictions()
    truth = graph.true_labels()[np.asarray(rows["node_index"])]
    is_scored = (truth != UNLABELLED) & (np.asarray(rows["source"]) != "person")
    truth = truth[is_scored]
    raw = run.space.matrix(rows)[is_scored]
    every_level = LabelSpace(run.manifest.classes, separator=separator).levels
    rng = np.random.default_rng(seed)
    outcomes = []
    for _ in range(AUDITS):
        audited = rng.permutation(len(raw))[:AUDITED]
        probabilities = Recalibration.fit(raw[audited].max(1), raw[audited].argmax(1) == truth[audited])(raw)
        names, confidence = np.array([level.decide(probabilities) for level in every_level]).transpose(1, 0, 2)
        is_right = names == [level.above(truth) for level in every_level]
        outcome = {}
        for kind, used in (("without", slice(-1, None)), ("with", slice(None))):
            found = promise(confidence[used][0], confidence[used, audited], is_right[used, audited], Design(PRECISION))
            depths = deepest_level(confidence[used], found.threshold or np.inf)
            right = is_right[used][depths, np.arange(len(raw))][depths >= 0]
            outcome[f"many: accepted {kind}"] = len(right) / len(raw)
            outcome[f"many: as classes {kind}"] = (confidence[-1] >= (found.threshold or np.inf)).mean()
            outcome[f"many: broken {kind}"] = len(right) > 0 and right.mean() < PRECISION
        outcomes.append(outcome)
    return dict(pd.DataFrame(outcomes).mean())


if __name__ == "__main__":
    {"other": other, "levels": levels}[sys.argv[1]](*sys.argv[2:])
