"""Link from memberships: the nodes of one set, such as the products of an order, are linked to each other.

A set of n gives each of its pairs the weight 1 / (n - 1), so that it counts once for each member, and a pair's weights
add up (Newman, 2001). A large set is cut at random into parts, and only the members of one part are linked.

Pairs are never stored. The rows are sorted by set, and each shard then multiplies its nodes' sets by their members.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from graphreact_ray.datasets.edges import NODE_BITS, PIECE_ROWS, ROWS_A_NODE, merge_joined
from graphreact_ray.datasets.link_kinds import KindNumbers, Link, Strengths, is_sampled
from graphreact_ray.datasets.numbering import Nodes
from graphreact_ray.datasets.pieces import Piece, cut, stamp
from graphreact_ray.datasets.source import Table
from graphreact_ray.datasets.work import Work
from graphreact_ray.graph.keys import id_keys, mixed
from graphreact_ray.graph.sorting import read_range, write_run
from graphreact_ray.storage import Folder
from graphreact_ray.tables.membership_layout import holds_sets_second
from graphreact_ray.tables.rows import TEXT, Problems, Rows, quoted

LARGEST_PART = 32
_KIND = "memberships"  # of those that have no `type`
_ROWS_A_BLOCK = 2_000_000


class _Block(NamedTuple):
    """The sets in one range of keys. All but `members` have an entry for each part."""

    members: np.ndarray
    starts: np.ndarray  # where each part begins in `members`, and then where the last ends
    weights: np.ndarray
    kinds: np.ndarray


@dataclass(frozen=True)
class Sets:
    folder: Folder
    blocks: int
    kinds: list[str]  # The large sets of a kind are a kind of their own, since they often say less.
    rows: Counter[str]  # of each kind
    ends: int  # twice the number of pairs, with repeats
    stamp: str

    def block(self, number: int) -> _Block:
        return _Block(*(self.folder.map_array(f"{name}-{number}.npy") for name in _Block._fields))

    def sample(self, number: int) -> Iterator[Link]:
        """Some of a block's links of each kind. A link has the weight of all those of its first member."""
        block = self.block(number)
        sizes = np.diff(block.starts)
        parts = np.repeat(np.arange(len(sizes)), sizes)
        # Each member is paired with another at random, since those that are stored together have close numbers.
        steps = 1 + mixed(block.members).astype(np.uint32) % (sizes[parts] - 1)
        one = block.members.astype(np.int64)
        other = one[block.starts[parts] + (np.arange(len(one)) - block.starts[parts] + steps) % sizes[parts]]
        counts = np.array([max(1, self.rows[kind]) for kind in self.kinds])[block.kinds[parts]]
        for at in np.flatnonzero(is_sampled(one << NODE_BITS | other, counts)):
            weight = float(block.weights[parts[at]] * (sizes[parts[at]] - 1))
            yield Link(self.kinds[block.kinds[parts[at]]], int(one[at]), int(other[at]), weight)


class SetsOfShard:
    """The parts that each of a shard's nodes is in."""

    def __init__(self, sets: Sets, start: int, end: int, strengths: Strengths) -> None:
        self._sets = sets
        self._strengths = np.array([strengths.get(kind, 0) for kind in sets.kinds], np.float32)
        self._own: list[np.ndarray] = []  # for each block, ascending keys `node << 32 | part`
        self.ends = np.zeros(end - start)  # of each node, with repeats
        for block in map(sets.block, range(sets.blocks)):
            places = np.flatnonzero((start <= block.members) & (block.members < end))
            parts = block.starts.searchsorted(places, "right") - 1
            is_kept = self._strengths[block.kinds[parts]] > 0
            nodes, parts = block.members[places[is_kept]].astype(np.int64), parts[is_kept]
            self._own.append(np.sort(nodes << NODE_BITS | parts))
            self.ends += np.bincount(nodes - start, block.starts[parts + 1] - block.starts[parts], end - start)

    def links(self, first: int, last: int, nodes: int) -> Any:
        """The rows from `first` up to `last` of the matrix of weights, with its diagonal."""
        from scipy.sparse import csr_array

        owners, weights, sizes, members = [], [], [], []
        for number, own in enumerate(self._own):
            block = self._sets.block(number)  # It is mapped afresh, so that the pages that were read leave memory.
            keys = own[own.searchsorted(first << NODE_BITS) : own.searchsorted(last << NODE_BITS)]
            parts = keys & (2**NODE_BITS - 1)
            starts = block.starts[parts]
            sizes.append(block.starts[parts + 1] - starts)
            offsets = np.repeat(starts - sizes[-1].cumsum(dtype=np.int32) + sizes[-1], sizes[-1])
            members.append(block.members[offsets + np.arange(len(offsets), dtype=np.int32)])
            owners.append((keys >> NODE_BITS).astype(np.int32) - first)
            weights.append(block.weights[parts] * self._strengths[block.kinds[parts]])
        rows, linked = np.concatenate(owners), np.concatenate(members)
        indptr = np.append(0, np.concatenate(sizes)).cumsum(dtype=np.int32)
        columns = np.arange(len(rows), dtype=np.int32)
        parts_of_nodes = csr_array((np.concatenate(weights), (rows, columns)), (last - first, len(rows)))
        return parts_of_nodes @ csr_array((np.ones(len(linked), np.float32), linked, indptr), (len(rows), nodes))


def gather_sets(tables: Sequence[Table], nodes: Nodes, work: Work) -> Sets:
    own = stamp(tables)
    work = work.within("memberships", own)
    pieces = cut(tables, PIECE_ROWS, "Reading memberships", work)
    work.expect(sum(piece.rows for piece in pieces) / ROWS_A_NODE)
    is_named = bool(work.config.source.set or work.config.source.member)
    firsts = {piece.file: piece for piece in reversed(pieces)}
    swapped = {file: not is_named and holds_sets_second(piece.first_rows(), nodes) for file, piece in firsts.items()}
    folder = work.folder / "sets"
    calls = [(each, swapped[each.file], nodes, folder, at, work.problems.blank()) for at, each in enumerate(pieces)]
    runs, read = merge_joined(pieces, work.each("Joining memberships", _join, calls), work.problems)
    types, blocks = sorted(read), math.ceil(read.total() / _ROWS_A_BLOCK)
    found = work.each("Forming sets", _write_block, [(folder, runs, types, at, blocks) for at in range(blocks)])
    kinds = [name for kind in types for name in (kind, f"{kind} in sets of over {LARGEST_PART}")]
    rows = sum((Counter(dict(zip(kinds, each["rows"], strict=True))) for each in found), Counter[str]())
    work.problems.skip("memberships that are repeated or alone in their set", read.total() - rows.total())
    if read and not rows:
        work.problems.warn(f"No set of {pieces[0].file} has two nodes. Name the column of sets with source.set=COLUMN.")
    return Sets(folder, blocks, kinds, rows, sum(each["ends"] for each in found), own)


def _join(
    piece: Piece, is_swapped: bool, nodes: Nodes, folder: Folder, number: int, problems: Problems
) -> dict[str, Any]:
    """Write the piece as a run that is sorted by the keys of its sets."""
    kinds = KindNumbers(_KIND)
    held = []
    for rows in piece.read(problems):
        keys, members, is_kept = _checked(rows, is_swapped, nodes, problems)
        held.append((keys[is_kept], members[is_kept].astype(np.int32), kinds.of(rows, is_kept)))
    runs = {}
    if kinds.rows:
        keys, members, numbers = map(np.concatenate, zip(*held, strict=True))
        keys ^= mixed(id_keys(pa.array(list(kinds.rows), TEXT))["high"])[numbers]  # Order 7 is not session 7.
        order = np.argsort(keys)
        runs[f"run-{number}"] = list(kinds.rows)
        write_run(folder, f"run-{number}", key=keys[order], node=members[order], kind=numbers[order])
    return {"runs": runs, "rows": kinds.rows, "problems": problems.summary()}


def _checked(rows: Rows, is_swapped: bool, nodes: Nodes, problems: Problems) -> tuple[np.ndarray, ...]:
    """Each row's key of its set and its node, and whether it has both."""

    def unknown(row: int) -> str:
        return (
            f"no node has the id {quoted(rows.table[member][row].as_py())}. Add the node, or remove the row. If "
            f"{quoted(rows.header[member])} is not the column of nodes, name that with source.member=COLUMN."
        )

    def empty(row: int) -> str:
        return f"{quoted(rows.header[of_set])} is empty. Say which set the node is in, or remove the row."

    of_set, member = ("member", "set") if is_swapped else ("set", "member")
    members = nodes.positions(rows.table[member])
    names = rows.table[of_set].combine_chunks().dictionary_encode(null_encoding="encode")
    keys = id_keys(names.dictionary)["high"][np.asarray(names.indices)]
    bad = problems.check("memberships of unknown nodes", rows, members < 0, unknown)
    is_empty = keys == id_keys(pa.array([""]))["high"][0]
    return keys, members, ~bad & ~problems.check("memberships with no set", rows, is_empty & ~bad, empty)


def _write_block(
    folder: Folder, runs: dict[str, list[str]], types: list[str], number: int, blocks: int
) -> dict[str, Any]:
    """Returns the rows of each kind, and the ends of their links."""
    tables = list(read_range(folder, list(runs), number * 2**64 // blocks, (number + 1) * 2**64 // blocks - 1))
    keys, members = (np.concatenate([table[name] for table in tables]) for name in ("key", "node"))
    own_types = (np.searchsorted(types, names).astype(np.int16) for names in runs.values())
    kinds = np.concatenate([own[np.asarray(table["kind"])] for own, table in zip(own_types, tables, strict=True)])
    order = np.argsort(keys)
    keys = keys[order]
    is_first = np.append(True, keys[1:] != keys[:-1])[: len(keys)]
    pairs = np.sort((is_first.cumsum() - 1) << NODE_BITS | members[order])
    pairs = pairs[np.diff(pairs, prepend=-1) > 0]
    block = _in_parts(pairs >> NODE_BITS, pairs.astype(np.int32), keys[is_first], kinds[order[is_first]])
    for name, array in block._asdict().items():
        folder.write_array(f"{name}-{number}.npy", array, cached=True)
    sizes = np.diff(block.starts).astype(np.int64)
    rows = np.bincount(block.kinds, sizes, 2 * len(types)).astype(int).tolist()
    return {"rows": rows, "ends": int(sizes @ (sizes - 1))}


def _in_parts(sets: np.ndarray, members: np.ndarray, keys: np.ndarray, types: np.ndarray) -> _Block:
    """`sets` has each member's set, and ascends. `keys` and `types` have an entry for each set."""
    sizes = np.bincount(sets, minlength=len(keys))
    is_large = sizes > LARGEST_PART
    large = np.flatnonzero(is_large[sets])
    members[large] = members[large[np.lexsort((mixed(keys[sets[large]] + members[large].astype("u8")), sets[large]))]]
    counts = np.where(sizes > 1, -(-sizes // LARGEST_PART), 0)
    owners = np.repeat(np.arange(len(sizes)), counts)  # each part's set
    places = np.arange(len(owners)) - (counts.cumsum() - counts)[owners]
    part_sizes = (sizes[owners] + places) // counts[owners]
    weights = (1 / (sizes[owners] - 1)).astype(np.float32)
    kinds = (2 * types + is_large)[owners].astype(np.int16)
    return _Block(members[sizes[sets] > 1], np.append(0, part_sizes).cumsum().astype(np.int32), weights, kinds)
