"""Finding wrong labels among given ones. The errors are a simulation, on real graphs.

    python -m benchmarks.suspects GRAPH...

Of 1,000 true labels, or of all but 200 on a smaller graph, 15% are changed. The rival is cleanlab, which is no
dependency: `pip install cleanlab`. It ranks by cross-validated logistic regression on a node's vector and its means at
one and two hops, and gets whichever of three strengths of regularisation finds the most errors in that draw.
"""

import logging
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from cleanlab.rank import get_label_quality_scores
from scipy.sparse import diags_array, vstack
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

import graphreact_ray as gr
from benchmarks.measures import with_interval
from benchmarks.reviewing import labels_of, truth_of
from graphreact_ray.graph.reader import GraphReader, GraphShard

SEEDS = range(100, 110)
GIVEN = 1000
KEPT_BACK = 200
CHANGED = 0.15
LONGER = 4 / 3  # the second length of the list, for each error


def with_errors(run: gr.Run, truth: pd.Series, is_plausible: bool, seed: int) -> pd.Series:
    """A plausible class is the wrong one that the run, with no labels, finds likeliest."""
    rng = np.random.default_rng(seed)
    given = truth.sample(min(GIVEN, len(truth) - KEPT_BACK), random_state=seed)
    classes = np.array(run.space.classes)
    chances = run.to_pandas().astype({"node_id": str}).set_index("node_id")["probabilities"]
    for node in given.index[: round(CHANGED * len(given))]:
        scores = chances[node] if is_plausible else rng.random(len(classes))
        given[node] = classes[np.where(classes == truth[node], -1, scores).argmax()]
    return given.sample(frac=1, random_state=seed)


def two_hop_features(graph: gr.Graph) -> np.ndarray:
    nodes = graph.manifest.nodes
    edges = vstack([GraphShard(graph, shard).adjacency() for shard in range(graph.manifest.shards)], dtype=float)
    mean = diags_array(1 / np.maximum(edges.sum(1), 1)) @ edges
    own = GraphReader(graph).vectors(np.arange(nodes))
    return np.hstack([own, near := mean @ own, mean @ near])


def cleanlab_orders(features: np.ndarray, given: pd.Series) -> list[pd.Index]:
    labels = pd.factorize(given)[0]
    models = (LogisticRegression(C=strength, max_iter=300) for strength in (1, 10, 100))
    found = (cross_val_predict(model, features, labels, cv=5, method="predict_proba") for model in models)
    return [given.index[get_label_quality_scores(labels, probabilities).argsort()] for probabilities in found]


def trial(graph: gr.Graph, features: pd.DataFrame, folder: Path, is_plausible: bool, seed: int) -> dict[str, float]:
    truth = truth_of(graph)
    run = gr.run(graph, folder / "run", "policy.budget=0")
    given = with_errors(run, truth, is_plausible, seed)
    wrong = given.index[given != truth[given.index]]

    def on_the_rest(run: gr.Run) -> float:
        return float((labels_of(run)[truth.index] == truth).drop(given.index).mean())

    gr.learn(run, given)
    gr.review(run, folder / "suspects.csv", len(given), suspects=True)
    own = pd.read_csv(folder / "suspects.csv", dtype=str)["id"]
    rivals = cleanlab_orders(features.loc[given.index].to_numpy(), given)
    figures = {"errors": len(wrong), "learned": on_the_rest(run)}
    for name, length in {"first": len(wrong), "longer": round(LONGER * len(wrong))}.items():
        figures[name] = wrong.isin(own[:length]).mean()
        figures[f"rival {name}"] = max(wrong.isin(order[:length]).mean() for order in rivals)
    clean = gr.run(graph, folder / "clean", "policy.budget=0", {"evidence.labels": truth[given.index]})
    return figures | {"clean": on_the_rest(clean)}


def main(*graphs: str) -> None:
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")  # Some classes have fewer labels than there are folds.
    for location in graphs:
        graph = gr.Graph.open(location)
        features = pd.DataFrame(two_hop_features(graph), list(map(str, graph.column("id").to_pylist())))
        for is_plausible in (False, True):
            with tempfile.TemporaryDirectory() as folder:
                rows = pd.DataFrame(trial(graph, features, Path(folder, str(s)), is_plausible, s) for s in SEEDS)
            mean = rows.mean()
            cells = [f"{mean['errors']:.0f}", with_interval(mean["first"], int(rows["errors"].sum()))]
            cells += [f"{mean[name]:.3f}" for name in ("rival first", "longer", "rival longer", "learned", "clean")]
            kind = "plausible" if is_plausible else "any"
            print(f"| `{Path(location).name}` | {kind} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
