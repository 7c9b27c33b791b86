"""Sorting more than a machine holds. Each task spills a sorted run, and each of the next reads a range of them all."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from graphreact_ray.storage import Folder

_GROUPS = 64  # in a run; a range is read in whole groups
_LEAST_GROUP_ROWS = 8192


def write_run(folder: Folder, name: str, **columns: np.ndarray) -> None:
    """The column `key` ascends."""
    table = pa.table(columns)
    rows = max(_LEAST_GROUP_ROWS, len(table) // _GROUPS)
    packing = {"key": "DELTA_BINARY_PACKED"}
    with folder.writing(name) as path:
        pq.write_table(table, path, rows, compression="none", use_dictionary=False, column_encoding=packing)


def read_range(folder: Folder, runs: Sequence[str], first: int, last: int) -> Iterator[pa.Table]:
    """From each run, the rows with keys from `first` to `last`."""

    def read(name: str) -> pa.Table:
        with folder.reading(name) as source:
            file = pq.ParquetFile(source, pre_buffer=True)
            spans = enumerate(file.metadata.row_group(at).column(0).statistics for at in range(file.num_row_groups))
            groups = [at for at, span in spans if span and span.min <= last and span.max >= first]
            table = file.read_row_groups(groups, use_threads=False)
        keys = np.asarray(table["key"])
        return table[keys.searchsorted(keys.dtype.type(first)) : keys.searchsorted(keys.dtype.type(last), "right")]

    return folder.map(read, runs)
