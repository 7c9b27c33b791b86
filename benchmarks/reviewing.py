"""The review loop, through its commands and their files. True labels stand in for the person.

python -m benchmarks.reviewing loop GRAPH...                     # four reviews, an audit and a promise
python -m benchmarks.reviewing errors GRAPH [DESCRIPTIONS]       # fifty corrections of errors alone
python -m benchmarks.reviewing classes GRAPH...                  # sixty labels, all of one class
python -m benchmarks.reviewing time GRAPH                        # the whole commands, from a shell
"""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import graphreact_ray as gr
from benchmarks.measures import calibration_error, true_table, with_interval
from graphreact_ray.audit.sample import Audit
from graphreact_ray.audit.statistics.precision import Design, promise
from graphreact_ray.graph.format import UNLABELLED
from graphreact_ray.report.scored_run import ScoredRun

SEEDS = range(5)
ROUNDS = 4
REVIEWED = 25
AUDITED = 300
AUDITS = 200
CORRECTIONS = 50
ONE_CLASS = 60
PRECISION = 0.9


def fill_in(file: Path, truth: pd.Series) -> Path:
    """A node with no true label is skipped."""
    rows = pd.read_csv(file, dtype=str, keep_default_na=False)
    rows.assign(label=rows["id"].map(truth)).to_csv(file, index=False)
    return file


def truth_of(graph: gr.Graph) -> pd.Series:
    return true_table(graph).astype(str).set_index("id")["label"]


def one_loop(graph: gr.Graph, folder: Path, seed: int) -> dict[str, Any]:
    truth = truth_of(graph)
    run = gr.run(graph, folder / "run", "policy.budget=0", f"select.seed={seed}")
    figures = {"before": run.metrics["accuracy"]}
    at_random = shutil.copytree(folder / "run", folder / "random")
    gr.learn(at_random, truth.sample(ROUNDS * REVIEWED, random_state=seed))
    figures["random"] = gr.Run.open(at_random).metrics["accuracy"]
    for number in range(ROUNDS):
        gr.review(run, folder / f"{number}.csv", REVIEWED)
        gr.learn(run, fill_in(folder / f"{number}.csv", truth))
    figures |= {"after": run.metrics["accuracy"], "scored": run.metrics["scored"]}
    figures |= many_audits(ScoredRun(run, graph).rows, seed)
    gr.review(run, folder / "audit.csv", AUDITED, audit=True)
    gr.learn(run, fill_in(folder / "audit.csv", truth))
    gr.export(run, folder / "labels.parquet", PRECISION)
    rows = pd.read_parquet(folder / "labels.parquet")
    rows = rows[rows["source"] != "person"]
    return figures | {"accepted": rows["accepted"].mean(), "ece": calibration_error(run, graph)}


def many_audits(rows: np.ndarray, seed: int) -> dict[str, int]:
    """How many promises and intervals fail. Recalibration keeps the nodes' order, so it can be left out."""
    rows = rows[rows["truth"] != UNLABELLED]
    confidence = rows["confidence"]
    is_right = rows["predicted"] == rows["truth"]
    rng = np.random.default_rng(seed)
    broken = 0
    missed = 0
    for _ in range(AUDITS // len(SEEDS)):
        audited = rng.permutation(len(rows))[:AUDITED]
        threshold = promise(confidence, confidence[audited], is_right[audited], Design(PRECISION)).threshold
        broken += threshold is not None and is_right[confidence >= threshold].mean() < PRECISION
        columns = (rows[name][audited] for name in ("node", "truth", "predicted", "confidence"))
        low, high = Audit(*columns, *np.zeros((2, AUDITED, 0))).summary()["accuracy_ci"]
        missed += not low <= is_right.mean() <= high
    return {"broken": broken, "missed": missed}


def loop(*graphs: str) -> None:
    for location in graphs:
        with tempfile.TemporaryDirectory() as folder:
            graph = gr.Graph.open(location)
            runs = pd.DataFrame(one_loop(graph, Path(folder, str(seed)), seed) for seed in SEEDS)
        mean = runs.mean()
        cells = [f"{mean['before']:.3f}", f"{mean['random']:.3f}", with_interval(mean["after"], int(mean["scored"]))]
        cells += [f"{runs['after'].min():.3f}", f"{runs['accepted'].median():.0%}", f"{mean['ece']:.3f}"]
        cells += [f"{runs['ece'].max():.3f}", str(runs["broken"].sum()), str(runs["missed"].sum())]
        print(f"| `{Path(location).name}` |", " | ".join(cells), "|", flush=True)


def errors(location: str, descriptions: str | None = None) -> None:
    """The change in accuracy on the other nodes, for errors at random, the surest ones and the least sure."""
    graph = gr.Graph.open(location)
    truth = truth_of(graph)

    def rows_of(run: gr.Run) -> pd.DataFrame:
        rows = run.to_pandas(["node_id", "label", "confidence"]).astype({"node_id": str}).set_index("node_id")
        return rows.loc[truth.index].assign(is_right=lambda rows: rows["label"] == truth)

    with tempfile.TemporaryDirectory() as folder:
        before = rows_of(gr.run(graph, f"{folder}/run", "policy.budget=0", {"evidence.descriptions": descriptions}))
        wrong = before[~before["is_right"]].sort_values("confidence")
        samples = [wrong.sample(CORRECTIONS, random_state=seed) for seed in SEEDS]
        changes = []
        for number, corrected in enumerate([*samples, wrong.tail(CORRECTIONS), wrong.head(CORRECTIONS)]):
            copy = shutil.copytree(f"{folder}/run", f"{folder}/{number}")
            gr.learn(copy, truth[corrected.index])
            gained = rows_of(gr.Run.open(copy))["is_right"].astype(int) - before["is_right"]
            changes.append(gained.drop(corrected.index).mean())
    cells = [f"{change:+.3f}" for change in (np.mean(changes[:-2]), min(changes[:-2]), *changes[-2:])]
    print(f"| `{Path(location).name}` | {before['is_right'].mean():.3f} |", " | ".join(cells), "|")


def classes(*graphs: str) -> None:
    """The change in accuracy on the other nodes, for each class that is large enough."""
    for location in graphs:
        graph = gr.Graph.open(location)
        truth = truth_of(graph)
        changes = []
        with tempfile.TemporaryDirectory() as folder:
            before = labels_of(gr.run(graph, f"{folder}/run", "policy.budget=0"))[truth.index] == truth
            for number, (_, of_class) in enumerate(truth.groupby(truth)):
                if len(of_class) > ONE_CLASS:
                    copy = shutil.copytree(f"{folder}/run", f"{folder}/{number}")
                    gr.learn(copy, given := of_class.sample(ONE_CLASS, random_state=1))
                    after = labels_of(gr.Run.open(copy))[truth.index] == truth
                    changes.append((after.astype(int) - before).drop(given.index).mean())
        print(f"| `{Path(location).name}` | {len(changes)} | {np.mean(changes):+.3f} | {min(changes):+.3f} |")


def labels_of(run: gr.Run) -> pd.Series:
    return run.to_pandas(["node_id", "label"]).astype({"node_id": str}).set_index("node_id")["label"]


def times(location: str) -> None:
    """Beside `run` on a graph whose prior is stored, which is mostly Python's imports."""
    graph = gr.Graph.open(location)
    seconds: dict[str, list[float]] = {"run": [], "review": [], "learn": []}

    def timed(*words: object) -> None:
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "graphreact_ray", *map(str, words)], check=True, capture_output=True)
        seconds[str(words[0])].append(time.perf_counter() - start)

    for _ in SEEDS:
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "review.csv")
            timed("run", location, "--out", f"{folder}/run", "policy.budget=0")
            timed("review", f"{folder}/run", "--out", file)
            timed("learn", f"{folder}/run", fill_in(file, truth_of(graph)))
    print({command: round(float(np.median(taken)), 1) for command, taken in seconds.items()})


if __name__ == "__main__":
    {"loop": loop, "errors": errors, "classes": classes, "time": times}[sys.argv[1]](*sys.argv[2:])  # type: ignore[operator]
