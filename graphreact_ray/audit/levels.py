"""Accuracy at each level of the class hierarchy."""

from typing import Any

import numpy as np

from graphreact_ray.audit.sample import Audit
from graphreact_ray.run.scoring import score, true_labels
from graphreact_ray.run.store import PREDICTIONS, Store
from graphreact_ray.run.truth import Truth


def score_levels(store: Store, labels: Truth | None, audit: Audit) -> list[dict[str, Any]]:
    """Return the accuracy at each of `policy.levels`, from the top down, on the true labels and on the audit."""
    space = store.manifest.space
    if not space.parents:
        return []
    pieces = [np.zeros((len(space.levels) + 1, 0), int)]
    for _, rows in store.parts().each(PREDICTIONS, ["node_index", "stop_reason", "probabilities"]):
        decided = [at.decide(space.matrix(rows))[0] for at in space.levels]
        pieces.append(np.array([true_labels(rows, labels, decided[-1]), *decided]))
    truth, *predictions = np.hstack(pieces)
    return [
        {"level": number, "classes": len(at), **score(at.above(truth), predicted), "audit": audit.at(at).summary()}
        for number, (at, predicted) in enumerate(zip(space.levels, predictions, strict=True), 1)
    ]
