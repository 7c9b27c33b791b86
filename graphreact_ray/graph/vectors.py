"""Arithmetic on the nodes' vectors."""

from collections.abc import Callable

import numpy as np

Embed = Callable[[list[str]], np.ndarray]  # a unit vector for each text


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    vectors = np.asarray(vectors, dtype=np.float32)
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30))
