"""Files that look like edges, and that no name or setting makes part of the source."""

import re

import numpy as np
import pyarrow as pa

from graphreact_ray.config.schema import SourceConfig
from graphreact_ray.datasets.source import edge_columns
from graphreact_ray.errors import InputError
from graphreact_ray.storage import Folder
from graphreact_ray.tables.matching import positions
from graphreact_ray.tables.reader import ENDINGS, Reader
from graphreact_ray.tables.rows import Problems

_EDGE_WORDS = re.compile(
    r"(?<![a-z])(edge|link|relation|rels|cites|citation|adj)|\.(graphml|gml|gexf|mtx)", re.IGNORECASE
)
_FILES_OPENED = 20
_LARGEST_OPENED = 100_000_000  # bytes; a larger file is judged by its name


def check_for_stray_edges(
    folder: Folder, unread: list[str], ids: pa.Array, problems: Problems, must_choose: bool
) -> None:
    """With `must_choose` the graph has no edges, and a file that plainly holds some stops the reading."""
    tables = [name for name in unread if re.search(f"({ENDINGS}|\\.cites)$", name, re.IGNORECASE)]
    tables.sort(key=lambda name: not _EDGE_WORDS.search(name))
    headers = {name: _header_if_edges(folder, name, ids) for name in tables[:_FILES_OPENED]}
    for name in unread:
        is_named_so = bool(_EDGE_WORDS.search(name))
        header = headers.get(name)
        remedy = f"To read it, set source.edges={name}."
        if must_choose and header is not None and (header or is_named_so):
            raise InputError(
                f"{folder}/{name} looks like edges, under another name than `edges`. {remedy} "
                "For a graph with no edges, set source.edges=-."
            )
        if header is not None or is_named_so:
            remedy = remedy if name in tables else "To read it, save it as edges.csv."
            problems.warn(f"{folder}/{name} looks like edges, and is not read. {remedy}")


def _header_if_edges(folder: Folder, name: str, ids: pa.Array) -> list[str] | None:
    """The names of its two columns, if any, provided that its first rows mostly link nodes."""
    if (folder / name).is_folder() or folder.size(name) > _LARGEST_OPENED:
        return None
    try:
        reader = Reader(Problems(True, is_quiet=True), SourceConfig(edge_header=False))
        rows = next(reader.rows(folder, name, edge_columns(reader.config, ids)), None)
    except InputError:
        return None
    if rows is None or np.mean([positions(column, ids) >= 0 for column in rows.table.columns]) <= 0.5:
        return None
    return list(rows.header.values())
