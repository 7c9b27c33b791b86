"""How a graph differs from the one that a run labelled, and whether its new nodes look unlike the old."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import bdtrc

from graphreact_ray.execution.compute import Compute
from graphreact_ray.graph.format import Graph, shard_file, unit_rows
from graphreact_ray.graph.ids import NO_NODE
from graphreact_ray.graph.lookup import Lookup, write_keys
from graphreact_ray.graph.reader import GraphReader
from graphreact_ray.graph.spread import SpreadReader
from graphreact_ray.run.stored_run import Run
from graphreact_ray.runtime.workers import Workers
from graphreact_ray.storage import Folder
from graphreact_ray.student.regression import CentredRidge

_SCRATCH = "comparing"
_SAMPLE = 3000  # At most this many old nodes are compared with at most this many new ones.
_FEWEST_OLD = 20
_FAR = 0.05  # A new node is "far" if only this share of the old nodes are as far from their nearest old neighbour.
_RISK = 0.001  # At this significance level for each test, a daily job gets a false warning once in a year or two.
# In a large sample even a tiny change is significant. These two say how large a change must be to cause a warning.
_LEAST_FAR_SHARE = 0.15
_LEAST_SEPARATION = 0.7


def describe_growth(run: Run, compute: Compute, nodes: np.ndarray, old: Graph | None, out: Folder) -> dict[str, Any]:
    """Return the figures and warnings about new nodes for `metrics.json`.

    `new_nodes` counts those of `nodes` whose id or text the `old` graph lacks. `drift` compares them with the old
    nodes.
    """
    if old is None:
        warning = (
            f"The graph that {run.folder} labelled is no longer at {run.manifest.graph}, so it is unknown whether "
            "these nodes look like its own. An audit of this run would show its accuracy."
        )
        return {"new_nodes": None, "drift": None, "warnings": [warning]}
    graph, workers = compute.graph, compute.workers
    new = _new_nodes(graph, old, workers, out / _SCRATCH)
    out.delete(_SCRATCH)
    new = new[np.isin(new, nodes, kind="table")]
    samples = [(SpreadReader(old, workers), _sample(old.manifest.nodes)), (compute.reader, _sample(new))]
    drift = workers.call(lambda: measure_drift(*(reader.vectors(some) for reader, some in samples)))
    warnings = []
    if drift and drift.is_unlike:
        warnings.append(
            f"The {len(new):,} new nodes look unlike the old ones, so their confidence may be too high: "
            f"{drift.far_share:.0%} are far from every old node, where 5% would be usual, and a classifier tells new "
            f"from old {drift.separation:.0%} of the time. Label some with `graphreact review RUN`, and measure the "
            "accuracy with `--audit`."
        )
    return {"new_nodes": len(new), "drift": drift and vars(drift), "warnings": warnings}


def _new_nodes(graph: Graph, old: Graph, workers: Workers, scratch: Folder) -> np.ndarray:
    """Return the nodes whose id or text the old graph lacks. Shards that both graphs have are not compared."""
    if graph.manifest.fingerprint == old.manifest.fingerprint:
        return np.zeros(0, np.int64)
    ours, theirs = _unshared_shards(graph, old), _unshared_shards(old, graph)
    if not theirs:
        return np.concatenate([np.arange(0), *(np.arange(*graph.bounds[shard : shard + 2]) for shard in ours)])
    list(workers.map(lambda shard: write_keys(scratch, str(shard), _keys(old, shard)), zip(theirs)))
    known = Lookup(scratch, int(np.diff(old.bounds)[theirs].sum()))
    runs = (scratch, list(map(str, theirs)), old.bounds[theirs])
    list(workers.map(known.build, ((part, *runs) for part in range(known.parts))))

    def new_in(shard: int) -> np.ndarray:
        return np.asarray(graph.bounds[shard] + np.flatnonzero(known.find(_keys(graph, shard)) == NO_NODE))

    return np.concatenate([np.arange(0), *workers.map(new_in, zip(ours), in_order=True)])


def _unshared_shards(graph: Graph, other: Graph) -> list[int]:
    shared = set(other.manifest.files.values())
    names = (graph.manifest.files.get(shard_file(shard, "keys.npy")) for shard in range(graph.manifest.shards))
    return [shard for shard, name in enumerate(names) if name not in shared]


def _keys(graph: Graph, shard: int) -> np.ndarray:
    """Return a key for each node of a shard, which stands for its id together with its text."""
    ids, texts = GraphReader(graph).shard_keys(shard)[:, :2].T
    for field in ("high", "low"):
        ids[field] ^= texts[field]
    return np.asarray(ids)


def _sample(nodes: Any) -> np.ndarray:
    return np.array(np.random.default_rng(0).permutation(nodes)[:_SAMPLE])


@dataclass(frozen=True)
class Drift:
    far_share: float  # The share of new nodes that are far from every old node. With no drift it is about `_FAR`.
    separation: float  # How often a classifier ranks a new node above an old one. With no drift it is about 0.5.
    is_unlike: bool


def measure_drift(old: np.ndarray, new: np.ndarray) -> Drift | None:
    """Compare random samples of the old and the new nodes' vectors. Return None if there are too few."""
    if len(old) < _FEWEST_OLD or not len(new):
        return None
    centre = old.mean(0)
    old = unit_rows(old - centre)
    new = unit_rows(new - centre)
    far, far_p_value = _far_share(old, new)
    separation, separation_p_value = _separation(old, new)
    are_far = far >= _LEAST_FAR_SHARE and far_p_value <= _RISK
    are_apart = separation >= _LEAST_SEPARATION and separation_p_value <= _RISK
    return Drift(far, separation, are_far or are_apart)


def _far_share(old: np.ndarray, new: np.ndarray) -> tuple[float, float]:
    among_old = old @ old.T
    np.fill_diagonal(among_old, -1)
    threshold = np.quantile(among_old.max(1), _FAR, method="lower") - 1e-4  # Equal texts differ by rounding.
    far = int(((new @ old.T).max(1) < threshold).sum())
    return far / len(new), float(bdtrc(far - 1, len(new), _FAR))


def _separation(old: np.ndarray, new: np.ndarray) -> tuple[float, float]:
    """Return the ROC AUC of leave-one-out scores that tell new from old, and its Mann-Whitney p-value."""
    from scipy.stats import mannwhitneyu

    is_new = np.arange(len(old) + len(new)) >= len(old)
    departures = (is_new - is_new.mean())[:, None]
    scores = CentredRidge(np.vstack([old, new]), penalty=1.0).left_out(departures)[:, 0]
    test = mannwhitneyu(scores[is_new], scores[~is_new], alternative="greater", method="asymptotic")
    return float(test.statistic / (len(old) * len(new))), float(test.pvalue)
