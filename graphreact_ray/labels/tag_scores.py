"""How well sets of tags match the true ones."""

from typing import Any

import numpy as np


def tag_scores(predicted: Any, truth: Any) -> dict[str, Any]:
    """From two matrices of ones, dense or sparse. The interval allows for a node's tags being wrong together."""
    both = predicted * truth
    hits, sizes = 2 * both.sum(1), predicted.sum(1) + truth.sum(1)
    if not sizes.sum():
        return dict.fromkeys(("micro_f1", "micro_f1_ci", "macro_f1", "precision", "recall"))
    f1 = float(hits.sum() / sizes.sum())
    margin = 1.96 * float(np.linalg.norm(hits - f1 * sizes) / sizes.sum())
    said, true, right = (np.asarray(each.sum(0)) for each in (predicted, truth, both))
    return {
        "micro_f1": f1,
        "micro_f1_ci": [max(0.0, f1 - margin), min(1.0, f1 + margin)],
        "macro_f1": float((2 * right[true > 0] / (said + true)[true > 0]).sum() / max(1, (true > 0).sum())),
        "precision": float(right.sum() / max(1, said.sum())),
        "recall": float(right.sum() / max(1, true.sum())),
    }
