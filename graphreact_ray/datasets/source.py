"""What every reader of a source produces."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from graphreact_ray.config.schema import SourceConfig
from graphreact_ray.tables.columns import Wanted
from graphreact_ray.tables.rows import BATCH_ROWS, Rows

_NODE_COLUMNS = ("title", "text", "label", "split", "embedding")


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


def in_batches(columns: dict[str, object], file: str) -> list[Rows]:
    table = pa.table(columns)
    batches = ((start, table.slice(start, BATCH_ROWS)) for start in range(0, len(table), BATCH_ROWS))
    return [Rows(batch, file, np.arange(len(batch)) + start + 1) for start, batch in batches]


def _named(config: SourceConfig, names: Sequence[str]) -> dict[str, list[str]]:
    """The name `-` switches a column off."""
    given = config.model_dump(include=set(names), exclude_none=True)
    return {
        name: [c for c in ([value] if isinstance(value, str) else value) if c != "-"] for name, value in given.items()
    }
