"""A source folder with `nodes.parquet`, `edges.parquet`, `classes.txt` and optionally `embeddings.npy`."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from graphreact_ray.datasets.source import Rows, Source
from graphreact_ray.errors import InputError
from graphreact_ray.storage import Folder


def read_folder(folder: Folder) -> Source:
    for name in ("nodes.parquet", "edges.parquet", "classes.txt"):
        if not folder.exists(name):
            raise InputError(f"{folder} has no {name}. A source needs nodes.parquet, edges.parquet and classes.txt.")
    classes = [
        line.strip() for line in folder.read_bytes("classes.txt").decode("utf-8-sig").splitlines() if line.strip()
    ]
    vectors = folder.map_array("embeddings.npy") if folder.exists("embeddings.npy") else None
    nodes = _batches(folder, "nodes.parquet", ["id"], ["title", "text", "label", "split"], 65_536)
    edges = _batches(folder, "edges.parquet", ["src", "dst"], [], 4_000_000)
    return Source(nodes, edges, classes, vectors, f"{folder}/embeddings.npy")


def _batches(folder: Folder, name: str, required: list[str], optional: list[str], size: int) -> Iterator[Rows]:
    try:
        file, first = pq.ParquetFile(folder.fetch(name)), 1
        if missing := [column for column in required if column not in file.schema_arrow.names]:
            raise InputError(
                f"{folder}/{name} has no column {missing[0]!r}. Add it, or rename the column that holds it."
            )
        for batch in file.iter_batches(size):
            columns = {c: batch[c] if c in batch.schema.names else pa.nulls(len(batch)) for c in required + optional}
            yield Rows(pa.table(columns), f"{folder}/{name}", range(first, first + len(batch)))
            first += len(batch)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{folder}/{name} is not a whole Parquet file ({error}). Export or copy it again.") from error
