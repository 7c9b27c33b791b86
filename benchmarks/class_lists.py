"""Proposing and changing a class list, tags, and promises of recall. True labels stand in for the person."""

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_mutual_info_score, f1_score
from sklearn.preprocessing import MultiLabelBinarizer

import graphreact_ray as gr
from benchmarks.shared import internals
from benchmarks.shared.figures import accuracy_of, print_row
from benchmarks.shared.graphs import (
    NO_LLM,
    is_right,
    labels_of,
    name_of,
    node_ids,
    rows_of,
    scratch_folder,
    text_vectors,
    truth_of,
)
from benchmarks.shared.reviewer import AUDITED, REVIEWED, review, taught_copy
from graphreact_ray.config.memory_tables import joined
from graphreact_ray.graph.format import UNLABELLED
from graphreact_ray.labels.tag_scores import tag_scores

SEEDS = range(5)
AUDITS = 200
TAG_ROUNDS = 8
RECALL = 0.8


def propose(*graphs: gr.Graph) -> None:
    """Let the default LLM propose classes, and score a run on them beside k-means, by adjusted mutual information."""
    for graph in graphs:
        truth, vectors = graph.true_labels(), text_vectors(graph)
        has_label = truth != UNLABELLED
        with scratch_folder() as folder:
            proposed = gr.classes(graph, folder / "classes.csv")
            run = gr.run(graph, folder / "run", NO_LLM, f"policy.classes={folder / 'classes.csv'}")
            clusterings = {"the run": [run.space.numbers(run.predictions()["label"])]}
        for count in {len(set(truth[has_label])), len(proposed)}:
            models = (KMeans(count, n_init=10, random_state=seed) for seed in SEEDS)
            clusterings[f"k-means of {count}"] = [model.fit_predict(vectors) for model in models]
        print(f"{name_of(graph)}, {has_label.sum():,} nodes:", "; ".join(row["label"] for row in proposed))
        for name, tries in clusterings.items():
            scores = [adjusted_mutual_info_score(truth[has_label], labels[has_label]) for labels in tries]
            print(f"  {name}: {np.mean(scores):.3f} ({min(scores):.3f} to {max(scores):.3f})", flush=True)


def reclass(debian: gr.Graph) -> None:
    """After four reviews, rename a class, merge two, split one and add one.

    The new class is OCR, whose nodes are the packages of `graphics` with "tesseract" or "ocr" in their id.
    """
    truth = truth_of(debian)
    with_ocr = truth.mask((truth == "graphics") & truth.index.str.contains("tesseract|ocr"), "OCR")
    with scratch_folder() as folder:
        run = review(gr.run(debian, folder / "run", NO_LLM), truth)
        old_labels = rows_of(run).query("source != 'person'")["label"]
        for name, moves in (("rename", {"net": "networking"}), ("merge", {"sound": "media", "video": "media"})):
            before = is_right(old_labels.replace(moves), truth.replace(moves)).mean()
            print_row(name, before, accuracy_of(gr.reclass(run, moves, folder / name)))
        print(f"F1 of the {(with_ocr == 'OCR').sum()} OCR nodes, at once and after one review:")
        for name, old in (("split", ["graphics", "graphics"]), ("addition", ["graphics", ""])):
            changed = gr.reclass(run, {"old": old, "new": ["graphics", "OCR"]}, folder / name)
            at_once = labels_of(changed)[with_ocr.index]
            reviewed = labels_of(review(changed, with_ocr, rounds=1))[with_ocr.index]
            print_row(name, *(f1_score(with_ocr == "OCR", labels == "OCR") for labels in (at_once, reviewed)))


def tags(graph: gr.Graph) -> None:
    """Give the micro-F1 of tags with no labels, 200 random ones and 200 reviewed ones, and then audit many times.

    The baseline is one-against-rest logistic regression on the same text vectors.
    """
    truth, vectors = _true_tags(graph), text_vectors(graph)
    every_tag = MultiLabelBinarizer(classes=range(len(graph.manifest.classes)))
    has_tag = every_tag.fit_transform(graph.column("tag").to_pylist()).astype(bool)
    with scratch_folder() as folder:
        run = gr.run(graph, folder / "run", NO_LLM)
        _print_micro_f1("no labels", run.metrics)
        for seed in SEEDS:
            seen, rest = np.split(np.random.default_rng(seed).permutation(len(truth)), [TAG_ROUNDS * REVIEWED])
            said = _one_against_rest(vectors[seen], has_tag[seen], vectors[rest])
            _print_micro_f1(f"logistic regression, seed {seed}", tag_scores(said, has_tag[rest]))
            taught = taught_copy(run, truth.iloc[seen], folder / f"random-{seed}")
            _print_micro_f1("  the run, with the same labels", taught.metrics)
        _print_micro_f1(f"{TAG_ROUNDS} reviews", review(run, truth, TAG_ROUNDS).metrics)
        _many_tag_audits(run, has_tag)


def tags_from_teacher(graph: gr.Graph) -> None:
    """Give the micro-F1 of tags with the default teacher, before and after eight reviews."""
    with scratch_folder() as folder:
        run = gr.run(graph, folder)
        _print_micro_f1(f"{run.metrics['llm_calls']} calls, {run.metrics['seconds']:.0f} s", run.metrics)
        _print_micro_f1(f"and {TAG_ROUNDS} reviews", review(run, _true_tags(graph), TAG_ROUNDS).metrics)


def _true_tags(graph: gr.Graph) -> pd.Series:
    """Return each node's tags as a person writes them in one cell."""
    cells = [joined(graph.manifest.classes[tag] for tag in own) for own in graph.column("tag").to_pylist()]
    return pd.Series(cells, node_ids(graph))


def _print_micro_f1(name: str, scores: dict) -> None:
    low, high = scores["micro_f1_ci"]
    print(f"{name}: {scores['micro_f1']:.3f} ({low:.3f}-{high:.3f})", flush=True)


def _one_against_rest(vectors: np.ndarray, has_tag: np.ndarray, new_vectors: np.ndarray) -> np.ndarray:
    """Predict each tag of the new nodes. A tag that no known node has is never given."""
    said = np.zeros((len(new_vectors), has_tag.shape[1]), bool)
    for tag in np.flatnonzero(has_tag.any(0)):
        said[:, tag] = LogisticRegression(class_weight="balanced").fit(vectors, has_tag[:, tag]).predict(new_vectors)
    return said


def _many_tag_audits(run: gr.Run, has_tag: np.ndarray) -> None:
    probabilities = run.space.matrix(run.predictions())
    is_open = (run.to_pandas()["source"] != "person").to_numpy()
    confidence, has_tag = (probabilities * run.space.chosen(probabilities))[is_open], has_tag[is_open]
    for precision in (0.7, 0.8, 0.9):
        shares, broken = [], 0
        for seed in range(AUDITS):
            audited = np.random.default_rng(seed).permutation(len(confidence))[:AUDITED]
            accepted = confidence >= internals.tag_threshold(confidence, has_tag, audited, precision)
            shares.append(accepted.sum() / (confidence > 0).sum())
            broken += accepted.any() and has_tag[accepted].mean() < precision
        print(f"{AUDITS} audits at {precision}: {np.mean(shares):.0%} of the tags accepted, {broken} promises false")


def recall(graph: gr.Graph, *classes: str) -> None:
    """Learn two reviews, and then draw 200 audits of each class for a recall of 0.8."""
    with scratch_folder() as folder:
        run = review(gr.run(graph, folder, NO_LLM), truth_of(graph), rounds=2)
        rankings = {name: internals.recall_ranking(run, graph, name) for name in classes}
    for name, (nodes, scores) in rankings.items():
        is_member = graph.true_labels() == graph.manifest.classes.index(name)
        total, members = is_member.sum(), is_member[nodes]
        known = total - members.sum()  # The reviews found these members, so every set has them.
        sets = np.array([internals.recall_set(scores, members, known, RECALL, AUDITED, seed) for seed in range(AUDITS)])
        sizes, recalls = sets.sum(1) + known, ((sets & members).sum(1) + known) / total
        small = np.mean(sizes <= 3 * total)
        print_row(f"`{name}`", total, f"{np.median(sizes):,.0f}", f"{small:.0%}", recalls.mean(), sum(recalls < RECALL))
