"""What every reader produces: batches of rows that remember where they came from."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa


@dataclass(frozen=True)
class Rows:
    """Node batches have `id`, `title`, `text`, `label` and `split`. Edge batches have `src` and `dst`."""

    table: pa.Table
    file: str
    numbers: range | np.ndarray  # each row's number in the file, from 1

    def place(self, row: int) -> str:
        return f"{self.file}, row {self.numbers[row]}"


@dataclass(frozen=True)
class Source:
    nodes: Iterable[Rows]
    edges: Iterable[Rows]
    classes: list[str]
    vectors: np.ndarray | None = None  # a row for each node, in their order
    vectors_file: str = "embeddings"
