"""Accuracy against spend, with real teachers' recorded answers. No LLM is loaded.

    python -m benchmarks.spend DATA GRAPHS [NAME...]

DATA has each graph's source, with `strong.parquet` or `answers.parquet`. GRAPHS has the prepared graphs.
Each curve is one run, whose budget is raised step by step.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

import graphreact_ray as gr
from benchmarks.measures import answered_rightly, calibration_error, true_table, with_interval
from benchmarks.reviewing import fill_in, truth_of
from graphreact_ray.graph.format import UNLABELLED
from graphreact_ray.student.learning import open_learner

# The graph, its teacher, and the budgets.
CURVES = [
    ("debian", "strong", (0, 100, 200, 600, 1000, 2000)),
    ("products_sample", "strong", (0, 100, 200, 288, 500, 959)),
    ("wordnet", "true labels", (0, 200, 1000, 2000, 20_000)),
    ("wordnet", "strong", (1000, 2000)),
    ("wikispeedia", "strong", (0, 500)),
    ("arxiv2023", "strong", (0, 1000)),
]
MODELS = {"cora": (200, 2000), "citeseer": (20, 50, 200, 3000)}
SEEDS = range(3)


def replayed(graph: gr.Graph, folder: str, answers: pd.DataFrame, budget: int, seed: int = 0) -> gr.Run:
    settings = {"evidence.answers": answers, "policy.budget": budget, "select.seed": seed}
    return gr.run(graph, folder, "policy.teacher=recorded", "run.driver_nodes=200000", settings)


def scikit_learn(run: gr.Run, graph: gr.Graph) -> float:
    """Logistic regression on the same answers and the same vectors. An answered node keeps its answer."""
    answers = run.answers()
    nodes, said = np.asarray(answers["node_index"]), run.space.numbers(answers["label"])
    with open_learner(run.store, graph, run.store.people()) as learner:
        vectors = learner.features.read(np.arange(graph.manifest.nodes)).vectors
    labels = LogisticRegression(C=10, max_iter=300).fit(vectors[nodes], said).predict(vectors)
    labels[nodes] = said
    truth = graph.true_labels()
    return float((labels == truth)[truth != UNLABELLED].mean())


def curve(name: str, teacher: str, graph: gr.Graph, answers: pd.DataFrame, budgets: tuple[int, ...]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for budget in budgets:
            run = replayed(graph, folder, answers, budget)
            metrics = run.metrics
            cells: list[Any] = [f"`{name}`", teacher, f"{budget:,}"]
            cells += [with_interval(metrics["accuracy"], metrics["scored"]), f"{calibration_error(run, graph):.3f}"]
            if budget:
                estimated, forecast = metrics["teachers"][0]["accuracy"], metrics["cascade"]["next"]["gain"]
                cells += [f"{scikit_learn(run, graph):.3f}", f"{answered_rightly(run, graph).mean():.2f}"]
                cells += [f"{estimated:.2f}", f"{forecast:+.3f}"]
            print("|", " | ".join(cells + [""] * (9 - len(cells))), "|", flush=True)


def reviewed(graph: gr.Graph, folder: str, answers: pd.DataFrame, seed: int) -> float:
    """After 200 answers and one review. True labels stand in for the person."""
    run = replayed(graph, f"{folder}/reviewed", answers, 200, seed)
    gr.review(run, f"{folder}/review.csv")
    gr.learn(run, fill_in(Path(folder, "review.csv"), truth_of(graph)))
    return float(run.metrics["accuracy"])


def models(name: str, graph: gr.Graph, table: pd.DataFrame) -> None:
    """Means over seeds."""
    for model, answers in table.groupby("model"):
        found = []
        for seed in SEEDS:
            with tempfile.TemporaryDirectory() as folder:
                row, worst = [], 0.0
                for budget in MODELS[name]:
                    run = replayed(graph, f"{folder}/run", answers[["id", "label"]], budget, seed)
                    row.append(run.metrics["accuracy"])
                    worst = max(worst, calibration_error(run, graph))
                estimated = run.metrics["teachers"][0]["accuracy"]
                row += [worst, answered_rightly(run, graph).mean(), estimated]
                found.append(
                    row + ([reviewed(graph, folder, answers[["id", "label"]], seed)] if name == "citeseer" else [])
                )
        print(f"| `{name}` | `{model}` |", " | ".join(f"{cell:.3f}" for cell in np.mean(found, 0)), "|", flush=True)


def main(data: str, graphs: str, *names: str) -> None:
    for name, teacher, budgets in (case for case in CURVES if not names or case[0] in names):
        graph = gr.Graph.open(f"{graphs}/{name}")
        answers = pd.read_parquet(f"{data}/{name}/strong.parquet") if teacher == "strong" else true_table(graph)
        curve(name, teacher, graph, answers, budgets)
    for name in (name for name in MODELS if not names or name in names):
        models(name, gr.Graph.open(f"{graphs}/{name}"), pd.read_parquet(f"{data}/{name}/answers.parquet"))


if __name__ == "__main__":
    main(*sys.argv[1:])
