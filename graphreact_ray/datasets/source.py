"""What every reader of a source produces, and the vectors that a source may supply."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from graphreact_ray.config.schema import SourceConfig
from graphreact_ray.errors import InputError
from graphreact_ray.tables.rows import Problems, Rows, Wanted

_NODE_COLUMNS = ("title", "text", "label", "split", "embedding")
_PUNCTUATION = str.maketrans("[](),;", "      ")


@dataclass(frozen=True)
class Source:
    nodes: Iterable[Rows]  # `id`, and any of `title`, `text`, `label`, `split` and `embedding`
    edges: Iterable[Rows] | Callable[[pa.Array], Iterable[Rows]]  # `src` and `dst`; a function gets the nodes' ids
    classes: Rows | None  # `name`; without it, the classes are the labels that occur
    vectors: np.ndarray | None = None  # a row for each node, in their order
    vectors_file: str = "embeddings"


def node_columns(config: SourceConfig) -> Wanted:
    return Wanted(("id",), _NODE_COLUMNS, _named(config, ("id", *_NODE_COLUMNS)))


def edge_columns(config: SourceConfig, ids: pa.Array | None = None) -> Wanted:
    """With the nodes' ids, the columns can be found in a file that does not name them."""
    return Wanted(("src", "dst"), (), _named(config, ("src", "dst")), ids)


def class_rows(names: Sequence[str], file: str) -> Rows:
    return Rows(pa.table({"name": pa.array(map(str, names), pa.string())}), file, range(1, len(names) + 1))


def _named(config: SourceConfig, names: Sequence[str]) -> dict[str, list[str]]:
    """The name `-` switches a column off."""
    given = config.model_dump(include=set(names), exclude_none=True)
    lists = {name: [value] if isinstance(value, str) else value for name, value in given.items()}
    return {name: [column for column in columns if column != "-"] for name, columns in lists.items()}


class SuppliedVectors:
    """Give each batch of nodes to `check`, say which of its rows to `keep`, and at the end call `finish`."""

    def __init__(self, source: Source, spool: Path, problems: Problems) -> None:
        self._array = source.vectors
        self._file = source.vectors_file
        self._spool = spool
        self._problems = problems
        self._batch: np.ndarray | None = None
        self._kept: list[np.ndarray] = []
        self._read = 0
        self._width = 0
        array = self._array
        if array is not None and (array.ndim != 2 or not array.shape[1] or array.dtype.kind not in "fiu"):
            raise InputError(
                f"{self._file} holds {array.dtype} in shape {array.shape}. Give each node a row of numbers."
            )

    def check(self, rows: Rows) -> np.ndarray:
        """Which rows have a vector that cannot be used."""
        start = self._read
        self._read += len(rows.table)
        bad = np.zeros(len(rows.table), dtype=bool)
        if self._array is not None:
            if self._read > len(self._array):
                return bad  # `finish` reports it, when the number of nodes is known.
            vectors = self._array[start : self._read]
            rows = Rows(rows.table, self._file, range(start + 1, self._read + 1))
        elif self._width or ("embedding" in rows.table.column_names and rows.table["embedding"].type != pa.null()):
            if start and not self._width:
                raise InputError(
                    f"{rows.place(0)}: it has an embedding, and earlier nodes have none. Give all or none."
                )
            vectors, bad = self._parse(rows)
            self._batch = vectors
        else:
            return bad
        message = "the embedding holds NaN, infinity or something that is not a number. Compute it again."
        return bad | self._problems.check("embeddings with NaN", rows, ~np.isfinite(vectors).all(1), lambda _: message)

    def keep(self, rows: np.ndarray) -> None:
        self._kept.append(rows)
        if self._batch is not None:
            self._append(self._batch[rows])

    def finish(self) -> np.ndarray | None:
        array = self._array
        if array is not None:
            if len(array) != self._read:
                raise InputError(
                    f"{self._file} has {len(array):,} rows, and there are {self._read:,} nodes. "
                    "Give one row for each node, in the same order."
                )
            if all(rows.all() for rows in self._kept):
                return array
            start = 0
            self._width = array.shape[1]
            for rows in self._kept:
                self._append(array[start : start + len(rows)][rows])
                start += len(rows)
        return np.memmap(self._spool, np.float32, "r").reshape(-1, self._width) if self._width else None

    def _append(self, vectors: np.ndarray) -> None:
        with self._spool.open("ab") as file:
            file.write(vectors.astype(np.float32).tobytes())

    def _parse(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        values = [_numbers(value) for value in rows.table["embedding"].to_numpy()]
        lengths = np.array([len(value) for value in values])
        self._width = self._width or int(np.bincount(lengths, lengths > 0).argmax()) or 1

        def message(at: int) -> str:
            return f"the embedding has {lengths[at]} numbers, and the others have {self._width}. Use one model for all."

        bad = self._problems.check("embeddings of the wrong length", rows, lengths != self._width, message)
        blank = np.zeros(self._width, np.float32)
        return np.stack([blank if wrong else value for value, wrong in zip(values, bad, strict=True)]), bad


def _numbers(value: object) -> np.ndarray:
    if isinstance(value, np.ndarray):
        return value
    words = ("" if value is None else str(value)).translate(_PUNCTUATION).split()
    try:
        return np.array(words, dtype=np.float32)
    except ValueError:
        return np.full(len(words), np.nan, np.float32)
