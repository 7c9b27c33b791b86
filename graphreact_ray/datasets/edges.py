"""Joining a source's edges to their nodes' numbers, as sorted runs that any shard can read its part of."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.datasets.link_kinds import KindNumbers, Link, Strengths, check_kind_count, is_sampled
from graphreact_ray.datasets.numbering import Nodes
from graphreact_ray.datasets.pieces import Piece, cut, stamp
from graphreact_ray.datasets.source import Table
from graphreact_ray.datasets.work import Work
from graphreact_ray.graph.sorting import read_range, write_run
from graphreact_ray.storage import Folder
from graphreact_ray.tables.membership_layout import check_is_no_table_of_sets
from graphreact_ray.tables.rows import TEXT, Problems, Rows, quoted
from graphreact_ray.tables.spreadsheet import NUMBER

PIECE_ROWS = 2**20
ENDS_AT_ONCE = 8_000_000
ROWS_A_NODE = 50  # Reading so many edges or memberships takes as long as reading one node.
NODE_BITS = 32
_KIND = "edges"  # of those that have no `type`
_WEIGHTS = (1e-30, 1e30)  # Sums of weights in this range fit in float32.
_THOUSANDS = r"^[1-9]\d{0,2},\d{3}$"


@dataclass(frozen=True)
class Edges:
    """The runs hold each edge in both directions, as the key `src << 32 | dst`, perhaps with `weight` and `kind`."""

    folder: Folder
    runs: dict[str, list[str]]  # each one's name, and the kinds that its numbers stand for
    rows: Counter[str]  # of each kind, with repeats
    stamp: str

    def of_nodes(self, first: int, last: int, strengths: Strengths) -> tuple[np.ndarray, np.ndarray | None]:
        """The ascending keys of the nodes from `first` up to `last`, and their weights unless those are all 1.

        An edge that is repeated has its greatest weight.
        """
        tables = read_range(self.folder, list(self.runs), first << NODE_BITS, (last << NODE_BITS) - 1)
        keys, weights = [np.zeros(0, np.int64)], []
        for table, kinds in zip(tables, self.runs.values(), strict=True):
            own, weight = np.asarray(table["key"]), _weights_in(table, [strengths[kind] for kind in kinds])
            keys.append(own if weight is None else own[weight > 0])
            weights.append(None if weight is None else weight[weight > 0])
        joined = np.concatenate(keys)
        if all(weight is None for weight in weights):
            joined.sort()
            return joined[np.diff(joined, prepend=-1) > 0], None
        filled = [np.ones(len(own), np.float32) if w is None else w for own, w in zip(keys[1:], weights, strict=True)]
        order = np.argsort(joined)
        starts = np.flatnonzero(np.diff(joined[order], prepend=-1))
        return joined[order[starts]], np.maximum.reduceat(np.concatenate(filled)[order], starts)

    def sample(self, run: str) -> Iterator[Link]:
        """Some of a run's edges of each kind."""
        table = self.folder.read_table(run)
        keys, weights = np.asarray(table["key"]), _weights_in(table, [1.0] * len(self.runs[run]))
        kinds = np.asarray(table["kind"]) if "kind" in table.column_names else np.zeros(len(keys), int)
        one, other = keys >> NODE_BITS, keys & (2**NODE_BITS - 1)
        counts = np.array([self.rows[kind] for kind in self.runs[run]])
        for at in np.flatnonzero((one < other) & is_sampled(keys, counts[kinds])):
            weight = 1.0 if weights is None else float(weights[at])
            yield Link(self.runs[run][kinds[at]], int(one[at]), int(other[at]), weight)


def _weights_in(table: pa.Table, strengths: list[float]) -> np.ndarray | None:
    weights = np.asarray(table["weight"]) if "weight" in table.column_names else None
    if set(strengths) == {1}:
        return weights
    kinds = np.asarray(table["kind"]) if "kind" in table.column_names else np.zeros(len(table), int)
    return np.array(strengths, np.float32)[kinds] * (1 if weights is None else weights)


def join_edges(tables: Sequence[Table], nodes: Nodes, work: Work) -> tuple[Edges, int]:
    """Also returns the number of rows that were read."""
    own = stamp(tables)
    work = work.within(own)
    pieces = cut(tables, PIECE_ROWS, "Reading edges", work)
    read = sum(piece.rows for piece in pieces)
    if pieces and not work.config.source.edge_layout:
        check_is_no_table_of_sets(pieces[0].first_rows(), nodes)
    work.expect(read / ROWS_A_NODE)
    folder = work.folder / "edge-runs"
    calls = [(piece, nodes, folder, number, work.problems.blank()) for number, piece in enumerate(pieces)]
    runs, rows = merge_joined(pieces, work.each("Joining edges", _join, calls), work.problems)
    return Edges(folder, runs, rows, own), read


def merge_joined(
    pieces: Sequence[Piece], results: Iterable[dict[str, Any]], problems: Problems
) -> tuple[dict[str, list[str]], Counter[str]]:
    """Add up what joining each piece gave: the runs with their kinds, and the rows of each kind."""
    runs: dict[str, list[str]] = {}
    rows: Counter[str] = Counter()
    for piece, joined in zip(pieces, results, strict=True):
        problems.add(joined["problems"])
        runs |= joined["runs"]
        rows.update(joined["rows"])
        check_kind_count(len(rows), piece.file)
    return runs, rows


def _join(piece: Piece, nodes: Nodes, folder: Folder, number: int, problems: Problems) -> dict[str, Any]:
    runs: dict[str, list[str]] = {}
    kinds = KindNumbers(_KIND)
    held: list[tuple[np.ndarray, ...]] = []
    read = 0
    for rows in piece.read(problems):
        src, dst, weights, is_kept = _checked(rows, nodes, problems)
        held.append((src[is_kept], dst[is_kept], weights[is_kept], kinds.of(rows, is_kept)))
        read += len(rows.table)
        if read == piece.rows or 2 * sum(len(each[0]) for each in held) >= ENDS_AT_ONCE:
            if any(len(each[0]) for each in held):
                runs[name := f"{number}-{len(runs)}"] = list(kinds.rows)
                _write_run(folder, name, *map(np.concatenate, zip(*held, strict=True)))
            held = []
    return {"runs": runs, "rows": kinds.rows, "problems": problems.summary()}


def _write_run(
    folder: Folder, name: str, src: np.ndarray, dst: np.ndarray, weights: np.ndarray, kinds: np.ndarray
) -> None:
    keys = np.concatenate([src << NODE_BITS | dst, dst << NODE_BITS | src])
    columns = ({"weight": weights} if (weights != 1).any() else {}) | ({"kind": kinds} if kinds.any() else {})
    if not columns:  # Sorting keys alone is several times as fast.
        return write_run(folder, name, key=np.sort(keys))
    order = np.argsort(keys)
    return write_run(folder, name, key=keys[order], **{n: column[order % len(src)] for n, column in columns.items()})


def _checked(rows: Rows, nodes: Nodes, problems: Problems) -> tuple[np.ndarray, ...]:
    """Each row's two nodes and its weight, and whether it is a link."""

    def unknown(row: int) -> str:
        header = " If this row is a header, set source.src and source.dst." if rows.numbers[row] == 1 else ""
        end = rows.table["src" if src[row] < 0 else "dst"][row].as_py()
        return f"no node has the id {quoted(end)}. Add the node or remove the edge.{header}"

    def no_weight(row: int) -> str:
        return (
            f"the weight {quoted(rows.table['weight'][row].as_py())} is not a plain number of 0 or more. Write it like "
            "1250 or 0.5, or leave the column out with source.weight=-."
        )

    src, dst = nodes.positions(rows.table["src"]), nodes.positions(rows.table["dst"])
    weights = _weights_of(rows)
    bad = problems.check("edges to unknown nodes", rows, (src < 0) | (dst < 0), unknown)
    bad = bad | problems.check("bad weights", rows, ~bad & ~(np.isfinite(weights) & (weights >= 0)), no_weight)
    problems.skip("self-loops", int(((src == dst) & ~bad).sum()))
    is_link = (src != dst) & ~bad
    problems.skip("edges of weight 0", int((is_link & (weights == 0)).sum()))
    return src, dst, weights.clip(*_WEIGHTS).astype(np.float32), is_link & (weights != 0)


def _weights_of(rows: Rows) -> np.ndarray:
    """An empty cell is 1, and one that holds no number is NaN. `1,250` could be either of two."""
    if "weight" not in rows.table.column_names or pa.types.is_null((cells := rows.table["weight"]).type):
        return np.ones(len(rows.table))
    if cells.type == TEXT:
        is_number = pc.and_not(pc.match_substring_regex(cells, NUMBER), pc.match_substring_regex(cells, _THOUSANDS))
        numbers = pc.replace_substring(pc.utf8_ltrim(cells, "+"), ",", ".")
        cells = pc.if_else(pc.equal(cells, ""), "1", pc.if_else(is_number, numbers, "nan"))
    return np.asarray(cells.cast(pa.float64(), safe=False).fill_null(1))
