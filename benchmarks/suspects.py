"""Finding wrong labels among given ones. The errors are a simulation, on real graphs."""

import logging
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import diags_array, vstack
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

import graphreact_ray as gr
from benchmarks.shared.figures import print_row, with_interval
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
from graphreact_ray.graph.reader import GraphShard

SEEDS = range(100, 110)
GIVEN = 1000
KEPT_BACK = 200
CHANGED_SHARE = 0.15
LONGER = 4 / 3  # The longer list has this many places for each error.


def suspects(*graphs: gr.Graph) -> None:
    """Change 15% of 1,000 true labels, or of all but 200, and count the errors that `review --suspects` lists first.

    The rival is cleanlab, which is no dependency: `pip install cleanlab`. It ranks by cross-validated logistic
    regression on a node's vector and its means at one and two hops. It gets whichever of three strengths of
    regularisation finds the most errors in that draw.
    """
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")  # Some classes have fewer labels than there are folds.
    for graph in graphs:
        features = _two_hop_features(graph)
        for kind in ("any", "plausible"):
            with scratch_folder() as folder:
                rows = pd.DataFrame(_trial(graph, features, folder / str(seed), kind, seed) for seed in SEEDS)
            mean = rows.mean()
            print_row(
                f"`{name_of(graph)}`",
                kind,
                f"{mean['errors']:.0f}",
                with_interval(mean["first"], int(rows["errors"].sum())),
                *mean[["rival first", "longer", "rival longer", "learned", "clean"]],
            )


def _trial(graph: gr.Graph, features: pd.DataFrame, folder: Path, kind: str, seed: int) -> dict[str, float]:
    truth = truth_of(graph)
    run = gr.run(graph, folder / "run", NO_LLM)
    given = _with_errors(run, truth, kind, seed)
    wrong, others = given.index[given != truth[given.index]], truth.drop(given.index)
    gr.learn(run, given)
    gr.review(run, folder / "suspects.csv", len(given), suspects=True)
    own_order = pd.read_csv(folder / "suspects.csv", dtype=str)["id"]
    rival_orders = _cleanlab_orders(features.loc[given.index].to_numpy(), given)
    figures = {"errors": len(wrong), "learned": is_right(labels_of(run), others).mean()}
    for name, length in {"first": len(wrong), "longer": round(LONGER * len(wrong))}.items():
        figures[name] = wrong.isin(own_order[:length]).mean()
        figures[f"rival {name}"] = max(wrong.isin(order[:length]).mean() for order in rival_orders)
    clean = gr.run(graph, folder / "clean", NO_LLM, {"evidence.labels": truth[given.index]})
    return figures | {"clean": is_right(labels_of(clean), others).mean()}


def _with_errors(run: gr.Run, truth: pd.Series, kind: str, seed: int) -> pd.Series:
    """A `plausible` error goes to the wrong class that the run, with no labels, finds likeliest."""
    rng = np.random.default_rng(seed)
    given = truth.sample(min(GIVEN, len(truth) - KEPT_BACK), random_state=seed)
    classes, probabilities = np.array(run.space.classes), rows_of(run)["probabilities"]
    for node in given.index[: round(CHANGED_SHARE * len(given))]:
        scores = probabilities[node] if kind == "plausible" else rng.random(len(classes))
        given[node] = classes[np.where(classes == truth[node], -1, scores).argmax()]
    return given.sample(frac=1, random_state=seed)


def _two_hop_features(graph: gr.Graph) -> pd.DataFrame:
    edges = vstack([GraphShard(graph, shard).adjacency() for shard in range(graph.manifest.shards)], dtype=float)
    neighbour_mean = diags_array(1 / np.maximum(edges.sum(1), 1)) @ edges
    own = text_vectors(graph)
    one_hop = neighbour_mean @ own
    return pd.DataFrame(np.hstack([own, one_hop, neighbour_mean @ one_hop]), node_ids(graph))


def _cleanlab_orders(features: np.ndarray, given: pd.Series) -> list[pd.Index]:
    """Return the ids, the most suspect first, for each strength of regularisation."""
    from cleanlab.rank import get_label_quality_scores

    labels = pd.factorize(given)[0]
    models = (LogisticRegression(C=strength, max_iter=300) for strength in (1, 10, 100))
    found = (cross_val_predict(model, features, labels, cv=5, method="predict_proba") for model in models)
    return [given.index[get_label_quality_scores(labels, probabilities).argsort()] for probabilities in found]
