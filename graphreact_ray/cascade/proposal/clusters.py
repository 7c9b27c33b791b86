"""Clusters of nodes, from which classes are proposed, and the nodes that stand for each."""

import numpy as np

from graphreact_ray.graph.format import unit_rows

_NEAREST = 15
_SHIFTS = 2
_COMPONENTS = 32
_NEIGHBOURS = 0.6  # the weight of the smoothed vector beside the own one; with more, well linked nodes run together
_BLOCK = 1000
_TYPICAL = 0.6  # of a cluster: examples come from its more central nodes


def denoised(own: np.ndarray, smoothed: np.ndarray) -> np.ndarray:
    """Each vector moves to the mean of its nearest ones, which empties the gaps between clusters, and is shortened."""
    points = np.hstack([unit_rows(own - own.mean(0)), _NEIGHBOURS * unit_rows(smoothed - smoothed.mean(0))])
    count = min(_NEAREST, max(1, len(points) // 20))
    blocks = (points[start : start + _BLOCK] for start in range(0, len(points), _BLOCK))
    nearest = np.vstack([np.argpartition(-block @ points.T, count - 1, axis=1)[:, :count] for block in blocks])
    for _ in range(_SHIFTS):
        points = unit_rows(np.vstack([points[block].sum(1) for block in np.array_split(nearest, 16)]))
    points -= points.mean(0)
    return unit_rows(points @ np.linalg.eigh(points.T @ points).eigenvectors[:, -_COMPONENTS:])


def k_means(points: np.ndarray, count: int, seed: int) -> list[np.ndarray]:
    """The places of each cluster's points. There are fewer clusters if there are too few different points."""
    from sklearn.cluster import KMeans

    count = min(count, len(np.unique(points.round(4), axis=0)))
    return groups_of(KMeans(count, n_init=5, random_state=seed % 2**32).fit_predict(points))


def groups_of(numbers: np.ndarray) -> list[np.ndarray]:
    return [np.flatnonzero(numbers == number) for number in np.unique(numbers)]


def distances(points: np.ndarray, clusters: list[np.ndarray]) -> np.ndarray:
    """One less the cosine between each two clusters' means."""
    means = unit_rows(np.array([points[places].mean(0) for places in clusters]))
    return np.asarray(np.maximum(1 - means @ means.T, 0))


def merged(apart: np.ndarray, count: int | None) -> list[np.ndarray]:
    """The numbers of the clusters in each group, by average linkage. With no `count`, a group's cosines are above 0."""
    from sklearn.cluster import AgglomerativeClustering

    linkage = AgglomerativeClustering(
        count, metric="precomputed", linkage="average", distance_threshold=None if count else 1
    )
    return groups_of(linkage.fit_predict(apart))


def examples_of(vectors: np.ndarray, places: np.ndarray, count: int) -> np.ndarray:
    """Central ones whose mean is nearest to that of all, so they are not alike (herding; Welling, 2009)."""
    own = vectors[places]
    mean = own.mean(0)
    central = np.argsort(-own @ mean, kind="stable")[: max(count, round(_TYPICAL * len(own)))]
    chosen: list[int] = []
    for size in range(1, min(count, len(central)) + 1):
        gaps = ((own[central] + own[chosen].sum(0) - size * mean) ** 2).sum(1)
        chosen.append(int(central[np.where(np.isin(central, chosen), np.inf, gaps).argmin()]))
    return np.asarray(places[chosen])
