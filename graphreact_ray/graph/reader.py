"""A graph's shards, which are memory-mapped, and reading batches of nodes across them: here, or through actors."""

import asyncio
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from graphreact_ray.graph.format import WEIGHTS, Graph, VectorStore, shard_file
from graphreact_ray.graph.ids import NO_NODE
from graphreact_ray.graph.keys import as_digests, id_keys, text_keys
from graphreact_ray.storage import Folder

_WINDOW = 16_384  # nodes whose pages are mapped at a time
_WEAK = 0.1  # of a node's strongest link


def shard_bytes(graph: Graph, shard: int) -> int:
    """What a shard holds in memory once all its edges and text have been read."""
    names = ["indptr.npy", "indices.npy", "nodes.arrow", *[WEIGHTS] * _has_weights(graph, shard)]
    return sum(folder.size(name) for folder, name in (graph.locate(shard_file(shard, name)) for name in names))


def _has_weights(graph: Graph, shard: int) -> bool:
    return shard_file(shard, WEIGHTS) in graph.manifest.files


class GraphShard:
    """Methods take and return numbers in the whole graph. Files open on first use, also after a restart."""

    def __init__(self, graph: Graph, shard: int) -> None:
        self._shard = shard
        self._start = int(graph.bounds[shard])
        self._graph = graph
        self._copies: dict[str, Folder] = {}
        self._mapped: dict[str, Any] = {}

    @property
    def csr(self) -> tuple[np.ndarray, np.ndarray]:
        return self._own("indptr.npy"), self._own("indices.npy")

    @property
    def weights(self) -> np.ndarray | None:
        """Each link's weight, as a share of its node's strongest. None if all are 1."""
        return self._own(WEIGHTS) if _has_weights(self._graph, self._shard) else None

    @property
    def _table(self) -> pa.Table:
        return self._own("nodes.arrow")

    def unmap(self) -> None:
        """Let go of the pages that have been read."""
        self._mapped = {}

    def load(self) -> int:
        """Open the files now, and return the number of nodes."""
        return min(len(self.csr[0]), int(self._table.num_rows))

    def neighbours(self, nodes: np.ndarray, limit: int) -> np.ndarray:
        """A row for each node: its `limit` strongest links, padded with `NO_NODE`. Equal ones go by their numbers."""
        first, degree = self._ranges(nodes)
        offsets = np.arange(limit)
        return self._gather(first[:, None] + offsets, offsets < degree[:, None])

    def sample(self, nodes: np.ndarray, limit: int, seed: int) -> np.ndarray:
        """Like `neighbours`, but evenly spaced through the links that are not weak. The seed sets the start."""
        first, degree = self._strong_ranges(nodes)
        offsets = np.arange(limit)
        degree = degree[:, None]
        start = (nodes[:, None] + 1) * 2654435761 % 2**31 * (2 * seed + 1) % 2147483629
        spaced = (start + offsets * degree // limit) % np.maximum(degree, 1)
        return self._gather(first[:, None] + np.where(degree > limit, spaced, offsets), offsets < degree)

    def linked(self, nodes: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """A row for each node: whether it has an edge to each member of its group.

        `groups` has a row of members for each group, padded with `NO_NODE`. Each of the nodes is in one.
        """
        members, width = groups.ravel(), groups.shape[1]
        order = np.argsort(members)
        owners, neighbours = self._edges(nodes)
        own, theirs = (order[np.searchsorted(members[order], each) % len(order)] for each in (nodes, neighbours))
        is_within = (members[theirs] == neighbours) & (theirs // width == own[owners] // width)
        rows = np.zeros((len(nodes), width), bool)
        rows[owners[is_within], theirs[is_within] % width] = True
        return rows

    def tally(self, nodes: np.ndarray, labels: np.ndarray, classes: int, shown: int) -> np.ndarray:
        """Count each node's neighbours by their entry in `labels`, which is negative for a node with no class.

        A node gets three rows: for all its neighbours, for those with its own class, and for those with the commonest
        other class. Each has the count and then the first `shown` of them, padded with `NO_NODE`.
        """
        owners, neighbours = self._edges(nodes)
        theirs = labels[neighbours]
        is_same = (theirs >= 0) & (theirs == labels[nodes][owners])
        is_other = (theirs >= 0) & ~is_same
        votes = np.bincount(owners[is_other] * classes + theirs[is_other], minlength=len(nodes) * classes)
        is_rival = is_other & (theirs == votes.reshape(-1, classes).argmax(1)[owners])
        rows = np.full((len(nodes), 3, 1 + shown), NO_NODE, np.int32)
        for row, chosen in enumerate((slice(None), is_same, is_rival)):
            counts = rows[:, row, 0] = np.bincount(owners[chosen], minlength=len(nodes))
            is_there = np.arange(shown) < counts[:, None]
            places = (np.cumsum(counts) - counts)[:, None] + np.arange(shown)
            rows[:, row, 1:][is_there] = neighbours[chosen][places[is_there]]
        return rows

    def records(self, nodes: np.ndarray, chars: int) -> np.ndarray:
        """A row for each node: the user's id, the title and the text, each text cut to `chars`."""
        table = self._table.take(nodes - self._start)
        texts = [pc.utf8_slice_codeunits(table[name], 0, chars) for name in ("title", "text")]
        return np.array([column.to_pylist() for column in (table["id"], *texts)], dtype=object).T

    def has_text(self, nodes: np.ndarray) -> np.ndarray:
        table = self._table.take(nodes - self._start)
        title, text = (np.asarray(pc.match_substring_regex(table[name], r"\S")) for name in ("title", "text"))
        return np.asarray(title | text, bool)

    def vectors(self, nodes: np.ndarray, store: VectorStore) -> np.ndarray:
        """A run of nodes at the end of a task's range does not make its machine fetch this whole shard."""
        folder, name, rows = store.folder, store.vectors_name(self._shard), nodes - self._start
        is_run = len(rows) > 1 and np.ptp(rows) < 2 * len(rows)
        if is_run and f"{folder}/{name}" not in self._copies and not folder.is_near(name):
            return np.asarray(folder.read_rows(name, rows.min(), rows.max() + 1)[rows - rows.min()], np.float32)
        return np.asarray(self._map(folder, name)[rows], np.float32)

    def ids(self, nodes: np.ndarray) -> np.ndarray:
        return np.asarray(self._table["id"].take(nodes - self._start))

    def digests(self, nodes: np.ndarray) -> np.ndarray:
        return as_digests(self.keys(nodes)[:, 1])

    def keys(self, nodes: np.ndarray) -> np.ndarray:
        """A row for each node: the keys of its id, of its source's text, and of its stored text if that differs."""
        if self._graph.manifest.files:
            return np.asarray(self._own("keys.npy")[nodes - self._start])
        table = self._table.take(nodes - self._start)
        return np.column_stack([id_keys(table["id"]), text_keys(table)])

    def adjacency(self) -> Any:
        """Its rows of the graph's adjacency matrix, as a SciPy array."""
        import scipy.sparse

        indptr, indices = self.csr
        shape = (len(indptr) - 1, self._graph.manifest.nodes)
        weights = np.ones(len(indices), np.float32) if self.weights is None else self.weights.astype(np.float32)
        return scipy.sparse.csr_array((weights, indices, indptr), shape)

    def _own(self, name: str) -> Any:
        return self._map(*self._graph.locate(shard_file(self._shard, name)))

    def _map(self, folder: Folder, name: str) -> Any:
        key = f"{folder}/{name}"
        mapped = self._mapped
        if key not in self._copies:
            self._copies[key] = folder.fetched(name)
        if key not in mapped:
            copy = self._copies[key]
            mapped[key] = copy.map_array(name) if name.endswith(".npy") else copy.map_table(name)
        return mapped[key]

    def _ranges(self, nodes: np.ndarray) -> tuple[Any, Any]:
        indptr = self.csr[0]
        rows = nodes - self._start
        return indptr[rows], indptr[rows + 1] - indptr[rows]

    def _strong_ranges(self, nodes: np.ndarray) -> tuple[Any, Any]:
        """Weak links come last in a node's list, so bisection finds the first of them."""
        first, degree = self._ranges(nodes)
        if (weights := self.weights) is None:
            return first, degree
        low, high = np.zeros_like(degree), degree.copy()
        while len(left := np.flatnonzero(low < high)):
            middle = (low[left] + high[left]) // 2
            is_strong = weights[first[left] + middle] >= _WEAK
            low[left], high[left] = np.where(is_strong, middle + 1, low[left]), np.where(is_strong, high[left], middle)
        return first, low

    def _edges(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each edge of the nodes that is not weak: the place of its node among them, and the neighbour."""
        first, degree = self._strong_ranges(nodes)
        owners = np.repeat(np.arange(len(nodes)), degree)
        return owners, self.csr[1][np.arange(len(owners)) + (first - np.cumsum(degree) + degree)[owners]]

    def _gather(self, positions: np.ndarray, present: np.ndarray) -> np.ndarray:
        found = np.full(positions.shape, NO_NODE, dtype=np.int32)
        found[present] = self.csr[1][positions[present]]
        return found


class GraphReader:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._shards = [GraphShard(graph, shard) for shard in range(graph.manifest.shards)]

    def __reduce__(self) -> tuple[Any, ...]:
        """Another machine fetches its own copies of the files."""
        return GraphReader, (self.graph,)

    def records(self, nodes: ArrayLike, chars: int) -> np.ndarray:
        return self.gather("records", nodes, chars)

    def ids(self, nodes: ArrayLike) -> np.ndarray:
        return self.gather("ids", nodes)

    def digests(self, nodes: ArrayLike) -> np.ndarray:
        return self.gather("digests", nodes)

    def shard_keys(self, shard: int) -> np.ndarray:
        """A row for each of its nodes, as from `GraphShard.keys`."""
        return self.gather("keys", np.arange(*self.graph.bounds[shard : shard + 2]))

    def vectors(self, nodes: ArrayLike, store: VectorStore | None = None) -> np.ndarray:
        """By default those of the nodes' texts."""
        return self.gather("vectors", nodes, store or self.graph.text_space)

    def gather(self, method: str, nodes: ArrayLike, *arguments: Any) -> np.ndarray:
        """Call a shard method that returns a row for each node, and put the rows in the order asked."""
        order = np.argsort(np.asarray(nodes), kind="stable")
        ascending = np.asarray(nodes, np.int64)[order]
        bounds = self.graph.bounds
        owners = np.searchsorted(bounds, ascending, side="right") - 1
        cuts = np.flatnonzero(np.diff(owners) | np.diff(ascending // _WINDOW)) + 1
        pieces = []
        for window, owner in zip(np.split(ascending, cuts), np.split(owners, cuts), strict=True):
            shard = self._shards[owner.max(initial=0)]
            pieces.append(getattr(shard, method)(window, *arguments))
            shard.unmap()
        return np.concatenate(pieces)[np.argsort(order)]


class Shards(Protocol):
    """Numbered objects whose methods can be awaited, such as actors."""

    def __len__(self) -> int: ...

    async def call(self, shard: int, method: str, nodes: Any, /, *arguments: Any) -> Any: ...


class GraphClient:
    def __init__(self, graph: Graph, shards: Shards | None = None) -> None:
        """Without `shards`, the files are read in this process."""
        self.graph = graph
        self._shards = shards
        self._local = GraphReader(graph)

    async def records(self, nodes: Sequence[int] | np.ndarray, chars: int) -> np.ndarray:
        return await self.gather("records", nodes, chars)

    async def vectors(self, nodes: Sequence[int] | np.ndarray, store: VectorStore) -> np.ndarray:
        return await self.gather("vectors", nodes, store)

    async def breadth_first(self, targets: Sequence[int], count: int) -> list[dict[int, int]]:
        """For each target, the first `count` other nodes of a search, each with its distance in links.

        A search takes the strongest links first. It knows at most `count` nodes until it ends, so `count`
        neighbours of any node are enough to end it. A hub therefore costs no more than any other node.
        """
        seen = [{target: 0} for target in targets]
        frontiers = {search: [target] for search, target in enumerate(targets)} if count else {}
        while frontiers:
            level = [node for frontier in frontiers.values() for node in frontier]
            rows = iter((await self.gather("neighbours", level, count)).tolist())
            expanded = frontiers
            frontiers = {}
            for search, frontier in expanded.items():
                known = seen[search]
                reached = (node for _ in frontier for node in next(rows) if node != NO_NODE and node not in known)
                new = dict.fromkeys(reached, known[frontier[0]] + 1)
                known.update(new)
                if new and len(known) <= count:
                    frontiers[search] = list(new)
        return [dict(list(known.items())[1 : count + 1]) for known in seen]

    async def gather(self, method: str, nodes: Sequence[int] | np.ndarray, *arguments: Any) -> np.ndarray:
        """Call a shard method that returns a row for each node, and put the rows in the order asked."""
        if self._shards is None:
            return self._local.gather(method, nodes, *arguments)
        nodes = np.asarray(nodes, dtype=np.int64)
        owners = np.searchsorted(self.graph.bounds, nodes, side="right") - 1
        shards = np.unique(owners).tolist() or [0]
        pieces = await asyncio.gather(*(self._shards.call(s, method, nodes[owners == s], *arguments) for s in shards))
        by_shard = np.concatenate(pieces)
        rows = np.empty_like(by_shard)
        rows[np.argsort(owners, kind="stable")] = by_shard
        return rows
