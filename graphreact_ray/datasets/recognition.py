"""Recognising a version in graph format 1, whose fingerprint was computed in another way, by its content.

Its runs then go on with the graph, as they do after any `prepare` that changes nothing.
"""

import numpy as np

from graphreact_ray.datasets.work import Work
from graphreact_ray.graph.format import Graph, embedding_differences
from graphreact_ray.graph.keys import mixed
from graphreact_ray.graph.reader import GraphReader, GraphShard

_SAME = {"nodes", "edges", "classes", "index_kind", "index_lists", "supplied", "embedder_precision", "text_layout"}
_BLOCK = 65_536


def recognise(graph: Graph, edge_digest: int, earlier: list[Graph], work: Work) -> None:
    """Give the graph that version's fingerprint. If all else is the same too, it is that version."""
    ours = graph.manifest
    for old in earlier:
        theirs = old.manifest
        if theirs.files or theirs.model_dump(include=_SAME) != ours.model_dump(include=_SAME):
            continue
        if embedding_differences(theirs.embedding, ours.embedding) or old.column("split") != graph.column("split"):
            continue
        calls = [(graph, old, shard) for shard in range(theirs.shards)]
        digests = work.within(theirs.data).each("Comparing versions", _edge_digest_if_same, calls)
        if None not in digests and sum(digests) % 2**64 == edge_digest:
            ours.fingerprint = theirs.fingerprint
            asked = zip(
                (work.config.graph.shards, work.config.index.shards), (theirs.shards, theirs.index_shards), strict=True
            )
            has_same_labels = old.column("label") == graph.column("label") and not (ours.descriptions or ours.examples)
            if has_same_labels and all(count in (None, has) for count, has in asked):
                ours.data = theirs.data
                return


def _edge_digest_if_same(graph: Graph, old: Graph, shard: int) -> int | None:
    start, end = old.bounds[shard : shard + 2]
    readers = GraphReader(graph), GraphReader(old)
    indptr, indices = GraphShard(old, shard).csr
    digest = 0
    for at in range(start, end, _BLOCK):
        nodes = np.arange(at, min(at + _BLOCK, end))
        ours, theirs = (reader.gather("keys", nodes) for reader in readers)
        if not np.array_equal(ours, theirs):
            return None
        if old.manifest.supplied:
            ours, theirs = (reader.vectors(nodes) for reader in readers)
            if ours.shape != theirs.shape or not np.allclose(ours, theirs, 0, 1e-6):
                return None
        offsets = indptr[at - start : at - start + len(nodes) + 1]
        digest += int(mixed(np.repeat(nodes, np.diff(offsets)) << 32 | indices[offsets[0] : offsets[-1]]).sum())
    return digest
