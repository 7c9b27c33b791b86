"""Clusters of nodes, from which classes are proposed, and the nodes that stand for each."""

import numpy as np

from graphreact_ray.graph.format import unit_rows
from graphreact_ray.student.clusters import groups_of

_NEAREST = 15
_SHIFTS = 2
_COMPONENTS = 32
_NEIGHBOURS = 0.6  # The weight of the smoothed vector beside the node's own. With more, well linked nodes run together.
_BLOCK = 1000
_TYPICAL = 0.6  # Examples come from this share of a cluster, its most central nodes.


def denoised(own: np.ndarray, smoothed: np.ndarray) -> np.ndarray:
    """Return points to cluster: each node is moved to the mean of its nearest ones, then cut to principal components.

    The move empties the gaps between clusters.
    """
    points = np.hstack([unit_rows(own - own.mean(0)), _NEIGHBOURS * unit_rows(smoothed - smoothed.mean(0))])
    count = min(_NEAREST, max(1, len(points) // 20))
    blocks = (points[start : start + _BLOCK] for start in range(0, len(points), _BLOCK))
    nearest = np.vstack([np.argpartition(-block @ points.T, count - 1, axis=1)[:, :count] for block in blocks])
    for _ in range(_SHIFTS):
        points = unit_rows(np.vstack([points[block].sum(1) for block in np.array_split(nearest, 16)]))
    points -= points.mean(0)
    return unit_rows(points @ np.linalg.eigh(points.T @ points).eigenvectors[:, -_COMPONENTS:])


def distances(points: np.ndarray, clusters: list[np.ndarray]) -> np.ndarray:
    """Return the cosine distance between the means of each two clusters."""
    means = unit_rows(np.array([points[places].mean(0) for places in clusters]))
    return np.asarray(np.maximum(1 - means @ means.T, 0))


def merged(cluster_distances: np.ndarray, count: int | None) -> list[np.ndarray]:
    """Merge clusters by average linkage, and return the numbers of the clusters in each group.

    With no `count`, merging stops when no two groups have a mean distance under 1, which is a cosine above 0.
    """
    from sklearn.cluster import AgglomerativeClustering

    linkage = AgglomerativeClustering(
        count, metric="precomputed", linkage="average", distance_threshold=None if count else 1
    )
    return groups_of(linkage.fit_predict(cluster_distances))


def examples_of(vectors: np.ndarray, places: np.ndarray, count: int) -> np.ndarray:
    """Choose `count` central nodes of a cluster whose mean is nearest to the cluster's, so that they are not alike.

    The method is herding (Welling, 2009).
    """
    members = vectors[places]
    mean = members.mean(0)
    central = np.argsort(-members @ mean, kind="stable")[: max(count, round(_TYPICAL * len(members)))]
    chosen: list[int] = []
    for size in range(1, min(count, len(central)) + 1):
        gaps = ((members[central] + members[chosen].sum(0) - size * mean) ** 2).sum(1)
        chosen.append(int(central[np.where(np.isin(central, chosen), np.inf, gaps).argmin()]))
    return np.asarray(places[chosen])
