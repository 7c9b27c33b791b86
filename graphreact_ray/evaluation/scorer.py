"""The one scorer. A failed node counts as wrong, and a node without a true label is not scored."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.graph.format import Graph
from graphreact_ray.graph.labels import UNLABELLED, read_labels
from graphreact_ray.runner.parts import COSTS, TRACES, Parts
from graphreact_ray.runner.run_folder import Run

NO_ANSWER = -2


def wilson_interval(hits: int, total: int) -> list[float]:
    """The 95% interval of a proportion."""
    from scipy.stats import binomtest

    return [float(end) for end in binomtest(hits, total).proportion_ci(method="wilson")]


def class_numbers(labels: pa.ChunkedArray, classes: list[str]) -> np.ndarray:
    return np.asarray(pc.index_in(labels, pa.array(classes)).fill_null(NO_ANSWER))


def score(truth: np.ndarray, predicted: np.ndarray) -> dict[str, Any]:
    truth, predicted = truth[truth != UNLABELLED], predicted[truth != UNLABELLED]
    if not len(truth):
        return {"scored": 0, "accuracy": None, "accuracy_ci": None, "macro_f1": None}
    from sklearn.metrics import f1_score

    hits = int((truth == predicted).sum())
    return {
        "scored": len(truth),
        "accuracy": hits / len(truth),
        "accuracy_ci": wilson_interval(hits, len(truth)),
        "macro_f1": float(f1_score(truth, predicted, labels=np.unique(truth), average="macro", zero_division=0)),
    }


def costs(parts: Parts) -> dict[str, int]:
    def of_part(number: int) -> list[int]:
        return [pc.sum(column, min_count=0).as_py() for column in parts.table(TRACES, number, COSTS).columns]

    totals = np.sum([[0] * len(COSTS), *parts.map(of_part)], axis=0)
    return dict(zip(COSTS, totals.tolist(), strict=True))


def score_run(run: Run, graph: Graph) -> dict[str, Any]:
    """The content of `metrics.json`. The token counts include calibration, whose share is also given."""
    rows = run.predictions(["node_index", "label"])
    predicted = class_numbers(rows["label"], run.manifest.classes)
    labelling, calibration = costs(run.parts()), costs(run.parts("calibration"))
    return {
        "nodes": len(rows),
        "failed": int((predicted == NO_ANSWER).sum()),
        **score(read_labels(graph)[np.asarray(rows["node_index"])], predicted),
        **{name: labelling[name] + calibration[name] for name in COSTS},
        "seconds": round(run.manifest.seconds, 2),
        "calibration": calibration,
    }
