"""Clusters of nodes, and the node at the centre of each."""

import numpy as np


def k_means(points: np.ndarray, count: int, seed: int, tries: int = 5) -> list[np.ndarray]:
    """Return the row numbers of each cluster's points. There are fewer clusters if too few points differ."""
    from sklearn.cluster import KMeans

    count = min(count, len(np.unique(points.round(4), axis=0)))
    return groups_of(KMeans(count, n_init=tries, random_state=seed % 2**32).fit_predict(points))


def groups_of(numbers: np.ndarray) -> list[np.ndarray]:
    return [np.flatnonzero(numbers == number) for number in np.unique(numbers)]


def centres_of(points: np.ndarray, clusters: list[np.ndarray]) -> np.ndarray:
    """Return the row number of the point that is most like the mean of each cluster."""
    return np.array([rows[(points[rows] @ points[rows].mean(0)).argmax()] for rows in clusters], int)
