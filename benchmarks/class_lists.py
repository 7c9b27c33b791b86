"""Finding and changing a class list, tags, and recall. True labels stand in for the reviewer.

python -m benchmarks.class_lists propose GRAPH...        # a run on the proposed list, beside k-means
python -m benchmarks.class_lists reclass DEBIAN          # a rename, a merge, a split and an addition
python -m benchmarks.class_lists tags GRAPH              # eight reviews and a promise, beside logistic regression
python -m benchmarks.class_lists teacher GRAPH           # tags from the default teacher
python -m benchmarks.class_lists recall GRAPH CLASS...   # two reviews, and then many audits of a class
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_mutual_info_score, f1_score

import graphreact_ray as gr
from benchmarks.measures import with_interval
from benchmarks.reviewing import AUDITED, AUDITS, REVIEWED, fill_in, truth_of
from graphreact_ray.audit.recall import ClassAudit
from graphreact_ray.audit.statistics.precision import Design
from graphreact_ray.audit.statistics.recall import drawn, recall_promise
from graphreact_ray.audit.statistics.tags import tag_promise
from graphreact_ray.config.memory_tables import joined
from graphreact_ray.graph.reader import GraphReader
from graphreact_ray.labels.tag_scores import tag_scores
from graphreact_ray.run.truth import Truth

SEEDS = range(5)
NO_LLM = "policy.budget=0"
RECALL = 0.8
PRECISION = 0.8


def reviewed(run: gr.Run, truth: pd.Series, folder: Path, rounds: int, **options: object) -> None:
    for _ in range(rounds):
        file = Path(tempfile.mkdtemp(dir=folder), "review.csv")
        gr.review(run, file, **options)
        gr.learn(run, fill_in(file, truth))


def vectors_of(graph: gr.Graph) -> np.ndarray:
    return GraphReader(graph).vectors(np.arange(graph.manifest.nodes))


def propose(folder: Path, *graphs: str) -> None:
    for graph in map(gr.Graph.open, graphs):
        work, truth, vectors = Path(tempfile.mkdtemp(dir=folder)), graph.true_labels(), vectors_of(graph)
        rows = gr.classes(graph, work / "classes.csv")
        run = gr.run(graph, work / "run", NO_LLM, f"policy.classes={work / 'classes.csv'}")
        found = {"the run": [run.space.numbers(run.predictions()["label"])]}
        for count in {len(set(truth[truth >= 0])), len(rows)}:
            found[f"k-means of {count}"] = [
                KMeans(count, n_init=10, random_state=s).fit_predict(vectors) for s in SEEDS
            ]
        print(f"{graph.folder}, {(truth >= 0).sum():,} nodes:", "; ".join(row["label"] for row in rows))
        for name, tries in found.items():
            scores = [adjusted_mutual_info_score(truth[truth >= 0], labels[truth >= 0]) for labels in tries]
            print(f"  {name}: {np.mean(scores):.3f} ({min(scores):.3f} to {max(scores):.3f})", flush=True)


def reclass(folder: Path, location: str) -> None:
    """The tesseract packages of `graphics` are OCR."""
    graph = gr.Graph.open(location)
    truth = truth_of(graph)
    with_ocr = truth.mask((truth == "graphics") & truth.index.str.contains("tesseract|ocr"), "OCR")
    recorded = ("policy.teacher=recorded", "policy.budget=200", {"evidence.answers": truth})
    for start, settings in (("four reviews", [NO_LLM]), ("200 true answers and four reviews", recorded)):
        work = Path(tempfile.mkdtemp(dir=folder))
        run = gr.run(graph, work / "run", *settings)
        reviewed(run, truth, work, 4)
        print(f"After {start}, with {(with_ocr == 'OCR').sum()} OCR nodes")
        for name, moves in (("rename", {"net": "networking"}), ("merge", {"sound": "media", "video": "media"})):
            after = gr.reclass(run, moves, work / name).metrics
            before = run.to_pandas().query("source != 'person'").set_index("node_id")["label"].replace(moves)
            right = (before == truth.replace(moves)[before.index]).mean()
            print(f"  {name}: {right:.3f} before, {with_interval(after['accuracy'], after['scored'])} after")
        for name, old in (("split", ["graphics", "graphics"]), ("addition", ["graphics", ""])):
            changed = gr.reclass(run, {"old": old, "new": ["graphics", "OCR"]}, work / name)
            for rounds in (0, 1):
                reviewed(changed, with_ocr, work, rounds, count=REVIEWED)
                labels = changed.to_pandas().set_index("node_id")["label"][with_ocr.index]
                found = f1_score(with_ocr == "OCR", labels == "OCR")
                print(f"  {name}, {rounds} reviews: F1 of OCR {found:.3f}, accuracy {(labels == with_ocr).mean():.3f}")


def true_tags(graph: gr.Graph) -> pd.Series:
    cells = [joined(graph.manifest.classes[tag] for tag in tags) for tags in graph.column("tag").to_pylist()]
    return pd.Series(cells, list(map(str, graph.column("id").to_pylist())))


def micro_f1(name: str, scores: dict) -> None:
    print("{}: {:.3f} ({:.3f}-{:.3f})".format(name, scores["micro_f1"], *scores["micro_f1_ci"]), flush=True)


def tags(folder: Path, location: str) -> None:
    graph = gr.Graph.open(location)
    truth, vectors = true_tags(graph), vectors_of(graph)
    run = gr.run(graph, folder / "run", NO_LLM)
    micro_f1("no labels", run.metrics)
    true = Truth(graph, run.store).tags[0].toarray() > 0
    for seed in SEEDS:
        seen, rest = np.split(np.random.default_rng(seed).permutation(len(true)), [8 * REVIEWED])
        fits = (y.any() and LogisticRegression(class_weight="balanced").fit(vectors[seen], y) for y in true[seen].T)
        said = np.column_stack([fit.predict(vectors[rest]) if fit else np.zeros(len(rest), bool) for fit in fits])
        micro_f1(f"logistic regression, seed {seed}", tag_scores(said, true[rest]))
        at_random = shutil.copytree(folder / "run", folder / f"random-{seed}")
        gr.learn(at_random, truth.iloc[seen])
        micro_f1("  the run, with the same labels", gr.Run.open(at_random).metrics)
    for rounds in (4, 8):
        reviewed(run, truth, folder, 4)
        micro_f1(f"{rounds} reviews", run.metrics)
    many_tag_audits(run, true)
    reviewed(run, truth, folder, 1, audit=True)
    gr.export(run, folder / "tags.parquet", PRECISION)
    rows = pd.read_parquet(folder / "tags.parquet").query("accepted and source != 'person'").explode("labels")
    right = [tag in truth[name].split("|") for name, tag in zip(rows["node_id"], rows["labels"], strict=True)]
    print(f"one export at {PRECISION}: {len(right):,} tags besides people's, {np.mean(right):.3f} right")


def many_tag_audits(run: gr.Run, true: np.ndarray) -> None:
    probabilities = run.space.matrix(run.predictions())
    is_open = (run.to_pandas()["source"] != "person").to_numpy()
    given, true = (probabilities * run.space.chosen(probabilities))[is_open], true[is_open]
    for precision in (0.7, 0.8, 0.9):
        shares, broken = [], 0
        for seed in range(AUDITS):
            some = np.random.default_rng(seed).permutation(len(given))[:AUDITED]
            sample = (given[some], true[some], Design(precision), np.zeros(AUDITED, bool))
            accepted = given >= (tag_promise(np.nonzero(given)[0], given[given > 0], *sample).threshold or 2)
            shares.append(accepted.sum() / (given > 0).sum())
            broken += accepted.any() and true[accepted].mean() < precision
        print(f"{AUDITS} audits at {precision}: {np.mean(shares):.0%} of the tags accepted, {broken} promises false")


def teacher(folder: Path, location: str) -> None:
    graph = gr.Graph.open(location)
    run = gr.run(graph, folder / "run")
    micro_f1(f"{run.metrics['llm_calls']} calls, {run.metrics['seconds']:.0f} s", run.metrics)
    reviewed(run, true_tags(graph), folder, 8)
    micro_f1("and 8 reviews", run.metrics)


def recall(folder: Path, location: str, *names: str) -> None:
    graph = gr.Graph.open(location)
    truth = truth_of(graph)
    run = gr.run(graph, folder / "run", NO_LLM)
    reviewed(run, truth, folder, 2)
    for name in names:
        is_member = graph.true_labels() == graph.manifest.classes.index(name)
        scored = ClassAudit.of(run, run.store.people(), name, graph=graph).scored
        scores, members = np.asarray(scored["score"]), is_member[np.asarray(scored["node_index"])]
        known = is_member.sum() - members.sum()
        sizes, found = [], []
        for seed in range(AUDITS):
            some = drawn(scores, seed)[:AUDITED]
            size = recall_promise(scores, some, members[some] * 1.0, known, RECALL, Design(RECALL).risk).size
            inside = np.arange(len(scores)) < size
            inside[some] = members[some]
            sizes.append(inside.sum() + known)
            found.append((members[inside].sum() + known) / is_member.sum())
        small = np.mean(np.array(sizes) <= 3 * is_member.sum())
        print(
            f"{name}, {is_member.sum()} nodes, {AUDITS} audits: a median set of {np.median(sizes):.0f}, {small:.0%} at "
            f"most three times the class, mean recall {np.mean(found):.3f}, {(np.array(found) < RECALL).sum()} false"
        )
        copy = gr.Run.open(shutil.copytree(folder / "run", Path(tempfile.mkdtemp(dir=folder), "run")))
        reviewed(copy, truth, folder, 1, audit=True, class_name=name)
        gr.export(copy, folder / "set.parquet", class_name=name, recall=RECALL)
        accepted = pd.read_parquet(folder / "set.parquet")["accepted"].to_numpy()
        print(f"  one export: {accepted.sum()} nodes, recall {accepted[is_member].mean():.3f}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        {each.__name__: each for each in (propose, reclass, tags, teacher, recall)}[sys.argv[1]](
            Path(scratch), *sys.argv[2:]
        )
