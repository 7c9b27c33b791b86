"""Joining edges to their nodes' numbers, and sorting them into shards."""

import itertools
import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphreact_ray.datasets.numbering import Nodes
from graphreact_ray.datasets.pieces import Piece, cut, stamp
from graphreact_ray.datasets.source import Source
from graphreact_ray.datasets.work import Work
from graphreact_ray.graph.format import UNLABELLED, shard_file
from graphreact_ray.graph.keys import mixed
from graphreact_ray.graph.sorting import read_range, write_run
from graphreact_ray.graph.versions import shared_name
from graphreact_ray.storage import Folder
from graphreact_ray.tables.rows import Problems, Rows, quoted

PIECE_ROWS = 2**20
_ENDS_AT_ONCE = 8_000_000
_EDGES_A_NODE = 50  # that take as long to read as one node
_NODE_BITS = 32


@dataclass(frozen=True)
class Joined:
    """Sorted runs that hold each edge in both directions, as `src << 32 | dst`."""

    folder: Folder
    runs: list[str]
    count: int  # with repeats
    stamp: str


def join_edges(source: Source, nodes: Nodes, work: Work) -> Joined:
    tables = source.edges(nodes)
    own = stamp(tables)
    work = work.within(own)
    pieces = cut(tables, PIECE_ROWS, "Reading edges", work)
    rows = sum(piece.rows for piece in pieces)
    source.check_edges(nodes, rows)
    work.expect(rows / _EDGES_A_NODE)
    folder = work.folder / "edge-runs"
    calls = [(piece, nodes, folder, number, work.problems.blank()) for number, piece in enumerate(pieces)]
    joined = work.each("Joining edges", _join, calls)
    for each in joined:
        work.problems.add(each["problems"])
    return Joined(folder, [run for each in joined for run in each["runs"]], sum(each["count"] for each in joined), own)


def _join(piece: Piece, nodes: Nodes, folder: Folder, number: int, problems: Problems) -> dict[str, Any]:
    runs: list[str] = []
    held: list[np.ndarray] = []
    count = read = 0
    for rows in piece.read(problems):
        held.append(_both_ways(rows, nodes, problems))
        read += len(rows.table)
        if read == piece.rows or sum(map(len, held)) >= _ENDS_AT_ONCE:
            keys = np.sort(np.concatenate(held))
            runs.append(f"{number}-{len(runs)}")
            write_run(folder, runs[-1], key=keys)
            count += len(keys) // 2
            held = []
    return {"runs": runs, "count": count, "problems": problems.summary()}


def _both_ways(rows: Rows, nodes: Nodes, problems: Problems) -> np.ndarray:
    def unknown(row: int) -> str:
        header = " If this row is a header, set source.src and source.dst." if rows.numbers[row] == 1 else ""
        end = rows.table["src" if src[row] < 0 else "dst"][row].as_py()
        return f"no node has the id {quoted(end)}. Add the node or remove the edge.{header}"

    src, dst = nodes.positions(rows.table["src"]), nodes.positions(rows.table["dst"])
    bad = problems.check("edges to unknown nodes", rows, (src < 0) | (dst < 0), unknown)
    problems.skip("self-loops", int(((src == dst) & ~bad).sum()))
    src, dst = src[is_kept := (src != dst) & ~bad], dst[is_kept]
    return np.concatenate([src << _NODE_BITS | dst, dst << _NODE_BITS | src])


def write_edges(
    joined: Joined, shard: int, start: int, end: int, nodes: int, labels: Folder, shared: Folder
) -> dict[str, Any]:
    """Store a shard's CSR arrays, unless another version has. Returns their names and what `describe` adds up."""
    classes = labels.map_array("labels.npy")
    steps = max(1, math.ceil(2 * joined.count * (end - start) / nodes / _ENDS_AT_ONCE))
    degrees, indices = [], []
    sums: Counter[str] = Counter()
    for first, last in itertools.pairwise(np.linspace(start, end, steps + 1).astype(int).tolist()):
        tables = read_range(joined.folder, joined.runs, first << _NODE_BITS, (last << _NODE_BITS) - 1)
        keys = np.concatenate([np.zeros(0, np.int64), *(table["key"] for table in tables)])
        keys.sort()
        keys = keys[np.diff(keys, prepend=-1) > 0]
        degrees.append(np.diff(keys.searchsorted(np.arange(first, last + 1) << _NODE_BITS)))
        indices.append(keys.astype(np.int32))
        one, other = np.repeat(classes[first:last], degrees[-1]), classes[indices[-1]]
        both = (one != UNLABELLED) & (other != UNLABELLED)
        sums.update(ends=len(keys), labelled=int(both.sum()), alike=int((both & (one == other)).sum()))
        sums.update(digest=int(mixed(keys).sum()))  # A sum is the same however the nodes are cut.
    degree = np.concatenate(degrees)
    arrays = {"indptr.npy": np.concatenate([[0], np.cumsum(degree)]), "indices.npy": np.concatenate(indices)}
    files = {}
    for name, array in arrays.items():
        stored = files[shard_file(shard, name)] = shared_name(name, array)
        if not shared.exists(stored):
            shared.write_array(stored, array, cached=True)
    return {"files": files, "sums": sums, "degrees": np.transpose(np.unique(degree, return_counts=True)).tolist()}


def describe(shards: list[dict[str, Any]]) -> tuple[int, int, dict[str, Any]]:
    """The number of edges, their digest, and their statistics."""
    sums: Counter[str] = Counter()
    nodes: Counter[int] = Counter()  # by degree
    for shard in shards:
        sums.update(shard["sums"])
        nodes.update(dict(shard["degrees"]))
    degrees = sorted(nodes)
    median = degrees[np.cumsum([nodes[degree] for degree in degrees]).searchsorted(round((nodes.total() - 1) / 2) + 1)]
    statistics = {
        "degrees": {"least": degrees[0], "median": median, "mean": sums["ends"] / nodes.total(), "most": degrees[-1]},
        "isolated_nodes": nodes[0],
        "homophily": sums["alike"] / sums["labelled"] if sums["labelled"] else None,
    }
    return sums["ends"] // 2, sums["digest"] % 2**64, statistics
