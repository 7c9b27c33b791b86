"""The cascade's accuracy: with the default teacher, with recorded answers, and with simulated teachers."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

import graphreact_ray as gr
from benchmarks.shared import internals
from benchmarks.shared.figures import accuracy_of, calibration_error, print_row
from benchmarks.shared.graphs import NO_LLM, name_of, scratch_folder, truth_of
from benchmarks.shared.reviewer import review
from graphreact_ray.graph.format import UNLABELLED
from graphreact_ray.run.store import spent_tokens

SEEDS = range(3)
IN_DRIVER = "run.driver_nodes=200000"
KNOWN_LABELS = (30, 100)
GUIDED = "strong, with a guide"
# Each curve of `spend` has a graph, a teacher and the budgets.
CURVES = [
    ("debian", "strong", (0, 100, 200, 600, 2000)),
    ("debian", GUIDED, (0, 200)),
    ("products_sample", "strong", (0, 96, 200, 288, 959)),
    ("debian_ja", "strong", (0, 243, 730, 2434)),
    ("beauty", "strong", (0, 200, 1000, 3000)),
    ("beauty", GUIDED, (0, 200, 1000)),
    ("wordnet", "true labels", (0, 200, 2000, 20_000)),
    ("wikispeedia", "strong", (0, 500)),
    ("arxiv2023", "strong", (0, 1000)),
]
# These graphs have the answers of older models, which are replayed at these budgets.
OLDER_MODELS = {"cora": (200, 2000), "citeseer": (50, 200, 3000)}


def default_cascade(folder: Path, *graphs: gr.Graph) -> None:
    """Label every node with the default teacher and with none, beside plain similarity to the class names.

    The runs stay in FOLDER, where the benchmark `teachers` replays their answers.
    """
    for graph in graphs:
        name, truth = name_of(graph), graph.true_labels()
        baseline = (internals.most_similar_classes(graph) == truth)[truth != UNLABELLED]
        free = gr.run(graph, folder / f"{name}-0", NO_LLM)
        run = gr.run(graph, folder / name)
        print_row(
            f"`{name}`",
            f"{len(baseline):,}",
            baseline.mean(),
            accuracy_of(free),
            f"{teacher_accuracy(run, graph):.2f}",
            accuracy_of(run),
            calibration_error(run, graph),
            f"{spent_tokens(run.metrics):,}",
        )


def teacher_accuracy(run: gr.Run, graph: gr.Graph) -> float:
    """Return the share of the teacher's answers that are right, among those whose node has a true label."""
    answers = run.answers()
    truth = graph.true_labels()[np.asarray(answers["node_index"])]
    return float(np.asarray(run.space.numbers(answers["label"]) == truth)[truth != UNLABELLED].mean())


def replayed_run(graph: gr.Graph, out: Path, answers: Any, budget: int, seed: int = 0, labels: Any = None) -> gr.Run:
    """Run a cascade whose teacher gives recorded answers. Even the largest real graph then needs no Ray."""
    settings = {"evidence.answers": answers, "evidence.labels": labels, "policy.budget": budget, "select.seed": seed}
    return gr.run(graph, out, "policy.teacher=recorded", IN_DRIVER, settings)


def replay(graph: gr.Graph, answers: Any, budget: int = 200, seed: int = 0, labels: Any = None) -> tuple[float, float]:
    """Return the accuracy and the calibration error of a new run on recorded answers."""
    with scratch_folder() as folder:
        run = replayed_run(graph, folder, answers, budget, seed, labels)
        return run.metrics["accuracy"], calibration_error(run, graph)


def teachers(folder: Path, *graphs: gr.Graph) -> None:
    """Replay the default teacher's answers, beside simulated teachers and known labels. No LLM is loaded.

    FOLDER is the one that the benchmark `accuracy` wrote.
    """
    for graph in graphs:
        classes, recorded = graph.manifest.classes, str(folder / name_of(graph))
        right = truth_of(graph).reset_index()
        one_class = right.assign(label=classes[0])
        random = right.assign(label=np.random.default_rng(0).choice(classes, len(right)))
        print_row(
            f"`{name_of(graph)}`",
            *(replay(graph, recorded, budget)[0] for budget in (0, 50, 100, 200)),
            *(replay(graph, answers)[0] for answers in (one_class, random, right)),
            *(_with_known_labels(graph, recorded, count) for count in KNOWN_LABELS),
        )


def _with_known_labels(graph: gr.Graph, answers: str, count: int) -> str:
    """Give the accuracy from true labels, which stand in for a person's, and what 200 answers add to it."""
    samples = {seed: truth_of(graph).sample(count, random_state=seed) for seed in SEEDS}
    before, after = (
        np.mean([replay(graph, answers, budget, seed, labels)[0] for seed, labels in samples.items()])
        for budget in (0, 200)
    )
    return f"{before:.3f} {after - before:+.3f}"


def spend(data: Path, graphs: Path, *names: str) -> None:
    """Measure accuracy against the number of questions, with real teachers' recorded answers. No LLM is loaded.

    DATA has each graph's source, with guide.csv, and strong.parquet or answers.parquet. GRAPHS has the prepared
    graphs, and NAMES chooses among them. Each curve is one run, whose budget is raised step by step.
    """
    for name, teacher, budgets in CURVES:
        if not names or name in names:
            graph = gr.Graph.open(graphs / name)
            answers = pd.read_parquet(data / name / "strong.parquet") if "strong" in teacher else truth_of(graph)
            _curve(graph, teacher, answers, budgets, str(data / name / "guide.csv") if teacher == GUIDED else None)
    for name in OLDER_MODELS:
        if not names or name in names:
            graph = gr.Graph.open(graphs / name)
            for model, answers in pd.read_parquet(data / name / "answers.parquet").groupby("model"):
                figures = [_older_model(name, graph, answers[["id", "label"]], seed) for seed in SEEDS]
                print_row(f"`{name}`", f"`{model}`", *np.mean(figures, 0))


def _curve(graph: gr.Graph, teacher: str, answers: Any, budgets: tuple[int, ...], guide: str | None) -> None:
    with scratch_folder() as folder:
        gr.run(graph, folder, NO_LLM, IN_DRIVER, {"evidence.descriptions": guide})
        for budget in budgets:
            run = replayed_run(graph, folder, answers, budget)
            cells = [f"`{name_of(graph)}`", teacher, f"{budget:,}", accuracy_of(run), calibration_error(run, graph)]
            if budget:
                cells += [_scikit_learn_accuracy(run, graph), f"{teacher_accuracy(run, graph):.2f}"]
                estimate, forecast = run.metrics["teachers"][0]["accuracy"], run.metrics["cascade"]["next"]["gain"]
                print_row(*cells, f"{estimate:.2f}", f"{forecast:+.3f}")
            else:
                print_row(*cells, "", "", "", "")


def _scikit_learn_accuracy(run: gr.Run, graph: gr.Graph) -> float:
    """Fit logistic regression to the same answers and the same vectors. An answered node keeps its answer."""
    answers, vectors, truth = run.answers(), internals.student_vectors(run, graph), graph.true_labels()
    nodes, said = np.asarray(answers["node_index"]), run.space.numbers(answers["label"])
    labels = LogisticRegression(C=10, max_iter=300).fit(vectors[nodes], said).predict(vectors)
    labels[nodes] = said
    return float((labels == truth)[truth != UNLABELLED].mean())


def _older_model(name: str, graph: gr.Graph, answers: pd.DataFrame, seed: int) -> list[float]:
    """Return one seed's figures for a row. On `citeseer`, the last is the accuracy after 200 answers and a review."""
    accuracies, errors = [], []
    with scratch_folder() as folder:
        for budget in OLDER_MODELS[name]:
            run = replayed_run(graph, folder / "run", answers, budget, seed)
            accuracies.append(run.metrics["accuracy"])
            errors.append(calibration_error(run, graph))
        figures = [*accuracies, max(errors), teacher_accuracy(run, graph), run.metrics["teachers"][0]["accuracy"]]
        if name == "citeseer":
            run = replayed_run(graph, folder / "reviewed", answers, 200, seed)
            figures.append(review(run, truth_of(graph), rounds=1).metrics["accuracy"])
    return figures
