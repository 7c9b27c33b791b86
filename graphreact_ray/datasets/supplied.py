"""The vectors that a source may supply: in an array beside its nodes, or in a column of them."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from graphreact_ray.datasets.source import check_unchanged
from graphreact_ray.errors import InputError
from graphreact_ray.storage import Folder
from graphreact_ray.tables.rows import Problems, Rows

EMBEDDINGS = "embeddings.npy"
_PUNCTUATION = str.maketrans("[](),;", "      ")
_BLOCK = 65_536


@dataclass(frozen=True)
class VectorFile:
    folder: Folder
    shown: str  # in messages
    stamp: str
    shape: tuple[int, ...]
    dtype: np.dtype

    @classmethod
    def of(cls, given: np.ndarray | Folder, nodes: int, copy_in: Folder | None) -> "VectorFile":
        """With `copy_in`, it is stored there for other machines. `nodes` counts bad rows too."""
        shown = f"{given}/{EMBEDDINGS}" if isinstance(given, Folder) else "the embeddings"
        found = cls._in(given, shown) if isinstance(given, Folder) else given
        if len(found.shape) != 2 or not found.shape[1] or found.dtype.kind not in "fiu":
            raise InputError(f"{shown} holds {found.dtype} in shape {found.shape}. Give each node a row of numbers.")
        if found.shape[0] != nodes:
            raise InputError(
                f"{shown} has {found.shape[0]:,} rows, and there are {nodes:,} nodes. "
                "Give one row for each node, in the same order."
            )
        if not copy_in:
            assert isinstance(found, VectorFile)
            return found
        if not copy_in.exists(EMBEDDINGS):
            blocks = (found[at : at + _BLOCK] for at in range(0, nodes, _BLOCK))
            copy_in.write_rows(EMBEDDINGS, (nodes, found.shape[1]), blocks)
        return cls._in(copy_in, shown)

    @classmethod
    def _in(cls, folder: Folder, shown: str) -> "VectorFile":
        return cls(folder, shown, folder.stamp(EMBEDDINGS), *folder.array_layout(EMBEDDINGS)[:2])

    def __getitem__(self, rows: slice) -> np.ndarray:
        check_unchanged(self.folder, EMBEDDINGS, self.stamp)
        return self.folder.read_rows(EMBEDDINGS, rows.start, rows.stop)


@dataclass
class SuppliedVectors:
    """Those of consecutive batches of nodes."""

    file: VectorFile | None
    start: int  # the next batch's first row in the file
    width: int | None  # 0 if there are none; None until the first batch has shown it

    def read(self, rows: Rows, problems: Problems) -> tuple[np.ndarray, np.ndarray]:
        """The vectors, and which cannot be used."""
        count = len(rows.table)
        bad = np.zeros(count, bool)
        has_column = "embedding" in rows.table.column_names and rows.table["embedding"].type != pa.null()
        if self.file:
            vectors = np.asarray(self.file[self.start : self.start + count], np.float32, order="C")
            rows = Rows(rows.table, self.file.shown, range(self.start + 1, self.start + count + 1))
        elif has_column and self.width == 0:
            raise InputError(f"{rows.place(0)}: it has an embedding, and earlier nodes have none. Give all or none.")
        elif has_column or self.width:
            vectors, bad = self._parse(rows, problems)
        else:
            vectors = np.zeros((count, 0), np.float32)
        self.start += count
        self.width = vectors.shape[1]
        message = "the embedding holds NaN, infinity or something that is not a number. Compute it again."
        is_finite = np.asarray(np.isfinite(vectors).all(1))
        return vectors, bad | problems.check("embeddings with NaN", rows, ~is_finite, lambda _: message)

    def _parse(self, rows: Rows, problems: Problems) -> tuple[np.ndarray, np.ndarray]:
        values = [_numbers(value) for value in rows.table["embedding"].to_numpy()]
        lengths = np.array([len(value) for value in values])
        width = self.width or int(np.bincount(lengths, lengths > 0).argmax()) or 1

        def message(at: int) -> str:
            return f"the embedding has {lengths[at]} numbers, and the others have {width}. Use one model for all."

        bad = problems.check("embeddings of the wrong length", rows, lengths != width, message)
        blank = np.zeros(width, np.float32)
        return np.stack([blank if wrong else value for value, wrong in zip(values, bad, strict=True)]), bad


def _numbers(value: object) -> np.ndarray:
    if isinstance(value, np.ndarray):
        return value
    words = ("" if value is None else str(value)).translate(_PUNCTUATION).split()
    try:
        return np.array(words, dtype=np.float32)
    except ValueError:
        return np.full(len(words), np.nan, np.float32)
