"""Where answers wait while a round of groups is under way.

A group's members belong to many of the run's parts, and a part takes one writer at a time. So each task commits its
groups to a part of its own in `pending/`. Those are merged into the run's when the round ends, however it ends, or
else when the next command begins.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from graphreact_ray.labels.space import LabelSpace
from graphreact_ray.run.store import ANNOTATIONS, PENDING, TRACES, Members, Parts
from graphreact_ray.runtime.workers import Workers

_BLOCK = 2**18  # nodes that one process cuts into groups, and later merges
_TASKS_A_BLOCK = 1000  # at most. A pending part's number tells its block.
_GROUPS_A_TASK = 16  # at least


def pending_parts(parts: Parts) -> Parts:
    return replace(parts, folder=parts.folder / PENDING, predictions_in=None)


def blocks_of(members: Members) -> Iterator[np.ndarray]:
    """The nodes, ascending, in runs of whole parts. So no two blocks are merged into the same part."""
    pieces = [members[number] for number in sorted(members)]
    ends = np.cumsum([len(piece) for piece in pieces])
    blocks = -(-ends[-1] // _BLOCK) if pieces else 0
    for _, places in itertools.groupby(range(len(pieces)), lambda place: (ends[place] - 1) * blocks // ends[-1]):
        yield np.concatenate([pieces[place] for place in places])


def tasks_of(block: int, nodes: np.ndarray, groups: np.ndarray) -> Members:
    """The nodes of each pending part, for a block's nodes and the numbers of their groups, which count from 0."""
    owners = groups // max(_GROUPS_A_TASK, groups.max() // _TASKS_A_BLOCK + 1)
    order = np.argsort(owners, kind="stable")
    numbers, starts = np.unique(owners[order], return_index=True)
    return dict(zip((block * _TASKS_A_BLOCK + numbers).tolist(), np.split(nodes[order], starts[1:]), strict=True))


def merge_pending(parts: Parts, selected: np.ndarray, workers: Workers, predicted_in: LabelSpace | None = None) -> None:
    """It can be repeated, since a part takes a node's annotation of a round only once."""
    if numbers := sorted(pending_parts(parts).numbers(ANNOTATIONS)):
        by_block = itertools.groupby(numbers, lambda number: number // _TASKS_A_BLOCK)
        shared = workers.shared(selected)
        list(workers.map(_merge, [(parts, list(own), shared, predicted_in) for _, own in by_block]))
    parts.folder.delete(PENDING)


def _merge(parts: Parts, numbers: list[int], selected: np.ndarray, predicted_in: LabelSpace | None) -> None:
    pending = pending_parts(parts)

    def read(kind: str) -> pa.Table:
        return pa.concat_tables(pending.folder.map(lambda number: pending.table(kind, number), numbers))

    parts.add_all(read(ANNOTATIONS), read(TRACES), selected, predicted_in)
