"""Cutting a source's tables into pieces that any machine can read, and read again.

Parquet's row groups are such pieces already. Any other table is read once, and spooled into the work folder.
"""

import itertools
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from graphreact_ray.datasets.source import Blocks, Files, Read, Table, check_unchanged
from graphreact_ray.datasets.work import Work
from graphreact_ray.errors import StorageError
from graphreact_ray.runtime import streaming
from graphreact_ray.runtime.connection import is_on_its_own
from graphreact_ray.storage import Folder, fingerprint
from graphreact_ray.tables.files import DAMAGE, damaged
from graphreact_ray.tables.parquet import group_sizes, read_parquet
from graphreact_ray.tables.reader import PARQUET_NAME
from graphreact_ray.tables.records import rows_in_memory
from graphreact_ray.tables.rows import Problems, Rows, Wanted

_BYTES_A_NODE = 1000  # A file's size is all that is known of it at first.
_PIECE_BYTES = 2**26
_LARGEST_GROUP = 32  # in pieces; a larger row group would keep one machine busy
_NUMBER = "number"
Note = dict[str, Any]  # of a spooled piece


@dataclass(frozen=True)
class Piece:
    read: Read
    rows: int
    file: str

    def first_rows(self) -> Rows:
        return next(iter(self.read(Problems(True, is_quiet=True))))


def is_everywhere(folder: Folder, work: Work) -> bool:
    """A path may be on this machine alone."""
    return not folder.is_local or is_on_its_own(work.config.ray)


def stamp(tables: Sequence[Table]) -> str:
    """It changes with their content. Nothing tells whether what is in memory has changed."""
    files = [[folder.stamp(name) for folder, name in t.files] if isinstance(t, Files) else _unique() for t in tables]
    return fingerprint(files)


def cut(tables: Sequence[Table], size: int, stage: str, work: Work) -> list[Piece]:
    """Into pieces of about `size` rows, in order."""
    files = {number: table for number, table in enumerate(tables) if isinstance(table, Files)}
    work.expect(sum(folder.size(name) for table in files.values() for folder, name in table.files) / _BYTES_A_NODE)
    spool = work.folder / "spool"
    grouped = work.folder.map(lambda table: _row_groups(table, size, work), list(files.values()))
    pieces = {number: found for number, found in zip(files, grouped, strict=True) if found}
    whole = {number: table for number, table in files.items() if number not in pieces}
    calls = [(table.read, size, spool, work.problems.blank()) for table in whole.values()]
    here = not all(is_everywhere(folder, work) for table in whole.values() for folder, _ in table.files)
    for number, (notes, said) in zip(whole, work.each(stage, _spool_files, calls, here), strict=True):
        work.problems.add(said)
        pieces[number] = [_spooled(spool, note) for note in notes]
    for number, table in enumerate(tables):
        if isinstance(table, Blocks):
            pieces[number] = _spool_blocks(table, size, spool)
        elif not isinstance(table, Files):
            pieces[number] = [_spooled(spool, note) for note in _spool(table, size, spool)]
    return [piece for number in range(len(tables)) for piece in pieces[number]]


def _row_groups(table: Files, size: int, work: Work) -> list[Piece]:
    """None, unless it is a Parquet file with rows. Reading a damaged one whole tells what is wrong."""
    folder, name = table.files[0]
    sizes: list[int] = []
    if table.wanted and PARQUET_NAME.search(name) and is_everywhere(folder, work):
        with suppress(StorageError, pa.ArrowException), folder.reading(name) as file:
            sizes = group_sizes(pq.ParquetFile(file))
    if not table.wanted or not 0 < max(sizes, default=0) <= _LARGEST_GROUP * size:
        return []
    starts = np.cumsum([0, *sizes])
    firsts = np.unique(starts[:-1] // size, return_index=True)[1].tolist()
    runs = itertools.starmap(range, itertools.pairwise([*firsts, len(sizes)]))
    read = partial(_read_groups, folder, name, folder.stamp(name), table.wanted)
    pieces = [Piece(partial(read, run), int(starts[run.stop] - starts[run.start]), f"{folder}/{name}") for run in runs]
    return [piece for piece in pieces if piece.rows]


def _read_groups(
    folder: Folder, name: str, stamp: str, wanted: Wanted, groups: range, problems: Problems
) -> Iterator[Rows]:
    with folder.reading(name) as file:
        try:
            for rows in read_parquet(file, file.size(), f"{folder}/{name}", wanted, problems, groups):
                check_unchanged(folder, name, stamp)
                yield rows
        except DAMAGE as error:
            raise damaged(f"{folder}/{name}", error) from error


def _spool_files(read: Read, size: int, spool: Folder, problems: Problems) -> tuple[list[Note], dict[str, object]]:
    return _spool(read(problems), size, spool), problems.summary()


def _spool_blocks(table: Blocks, size: int, spool: Folder) -> list[Piece]:
    """A task does not know where its block starts, so its rows get their numbers when they are read."""
    name, wanted = table.name, table.wanted

    def write(block: pa.Table) -> list[Note]:
        columns = [column.combine_chunks() for column in block.columns]  # Ray's tensors are stored as lists.
        plain = pa.table([getattr(column, "storage", column) for column in columns], block.column_names)
        return _spool(rows_in_memory(plain, name, wanted), size, spool) if len(block) else []

    pieces: list[Piece] = []
    before = 0
    for notes in streaming.map_blocks(table.dataset, write):
        pieces += [_spooled(spool, note, before) for note in notes]
        before += sum(note["rows"] for note in notes)
    return pieces


def _spool(batches: Iterable[Rows], size: int, spool: Folder) -> list[Note]:
    notes: list[Note] = []
    for _, alike in itertools.groupby(batches, lambda rows: (rows.file, rows.table.schema, rows.header)):
        while group := list(_first(alike, size)):
            numbers = np.concatenate([rows.numbers for rows in group]).astype(np.int64)
            table = pa.concat_tables(rows.table for rows in group).append_column(_NUMBER, pa.array(numbers))
            about = {"file": group[0].file, "header": dict(group[0].header), "unread": list(group[0].unread)}
            notes.append({"name": _unique(), "rows": len(table), **about})
            spool.write_arrow(notes[-1]["name"], table, "lz4")
    return [note for note in notes if note["rows"]]


def _first(batches: Iterator[Rows], count: int) -> Iterator[Rows]:
    room = _PIECE_BYTES
    for rows in batches:
        yield rows
        count -= len(rows.table)
        room -= rows.table.nbytes
        if count <= 0 or room <= 0:
            return


def _spooled(spool: Folder, note: Note, before: int = 0) -> Piece:
    return Piece(partial(_read_spooled, spool, note, before), note["rows"], note["file"])


def _read_spooled(spool: Folder, note: Note, before: int, problems: Problems) -> Iterator[Rows]:
    table = spool.read_arrow(note["name"])
    numbers = np.asarray(table[_NUMBER]) + before
    yield Rows(table.drop_columns(_NUMBER), note["file"], numbers, note["header"], note["unread"])


def _unique() -> str:
    return uuid.uuid4().hex
