"""Temporary storage for the answers of a round in which the LLM reads nodes in groups.

A group's members belong to many of the run's parts (files), and a part can have only one writer at a time. So each task
writes its groups to a separate part in `pending/`. These are merged into the run's parts when the round ends, even by
an error. After a kill, they are merged when the next command begins.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from graphreact_ray.labels.space import LabelSpace
from graphreact_ray.run.store import ANNOTATIONS, PENDING, TRACES, Members, Parts
from graphreact_ray.runtime.workers import Workers

_BLOCK = 2**18  # About this many nodes form a block, which one process cuts into groups and later merges.
_MAX_TASKS_PER_BLOCK = 1000  # Dividing a pending part's number by this gives the number of its block.
_MIN_GROUPS_PER_TASK = 16


def pending_parts(parts: Parts) -> Parts:
    return replace(parts, folder=parts.folder / PENDING, predictions_in=None)


def blocks_of(members: Members) -> Iterator[np.ndarray]:
    """Yield the nodes in ascending blocks. A block holds whole parts, so no two blocks are merged into one part."""
    pieces = [members[number] for number in sorted(members)]
    ends = np.cumsum([len(piece) for piece in pieces])
    blocks = -(-ends[-1] // _BLOCK) if pieces else 0
    for _, places in itertools.groupby(range(len(pieces)), lambda place: (ends[place] - 1) * blocks // ends[-1]):
        yield np.concatenate([pieces[place] for place in places])


def tasks_of(block: int, nodes: np.ndarray, groups: np.ndarray) -> Members:
    """Divide a block's nodes among tasks, keeping each group whole, and return them by pending part number.

    `groups` has the number of each node's group, counted from 0.
    """
    owners = groups // max(_MIN_GROUPS_PER_TASK, groups.max() // _MAX_TASKS_PER_BLOCK + 1)
    order = np.argsort(owners, kind="stable")
    numbers, starts = np.unique(owners[order], return_index=True)
    return dict(zip((block * _MAX_TASKS_PER_BLOCK + numbers).tolist(), np.split(nodes[order], starts[1:]), strict=True))


def merge_pending(parts: Parts, selected: np.ndarray, workers: Workers, predicted_in: LabelSpace | None = None) -> None:
    """Move the pending rows into the run's parts.

    This is safe to repeat, since a part skips the rows that it already has.
    """
    if numbers := sorted(pending_parts(parts).numbers(ANNOTATIONS)):
        by_block = itertools.groupby(numbers, lambda number: number // _MAX_TASKS_PER_BLOCK)
        shared = workers.shared(selected)
        list(workers.map(_merge, [(parts, list(in_block), shared, predicted_in) for _, in_block in by_block]))
    parts.folder.delete(PENDING)


def _merge(parts: Parts, numbers: list[int], selected: np.ndarray, predicted_in: LabelSpace | None) -> None:
    pending = pending_parts(parts)

    def read(kind: str) -> pa.Table:
        return pa.concat_tables(pending.folder.map(lambda number: pending.table(kind, number), numbers))

    parts.add_all(read(ANNOTATIONS), read(TRACES), selected, predicted_in)
