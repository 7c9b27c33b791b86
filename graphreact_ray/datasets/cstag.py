"""The CSV files of CS-TAG, where each row lists its node's neighbours."""

import re
from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.datasets.source import Source
from graphreact_ray.storage import Folder
from graphreact_ray.tables.columns import Wanted
from graphreact_ray.tables.reader import Reader
from graphreact_ray.tables.rows import TEXT, Rows

_TITLE = "; Title: "


def read_cstag(folder: Folder, name: str, reader: Reader) -> Source:
    """The classes are the values of `category`. A book's title is moved from the end of its text to the front."""

    def nodes() -> Iterator[Rows]:
        for rows in reader.rows(folder, name, Wanted(("id", "text", "label"), (), {"label": ["category"]})):
            pieces = [(text or "").rpartition(_TITLE) for text in rows.table["text"].cast(TEXT).to_pylist()]
            titles = [after if mark else "" for _, mark, after in pieces]
            texts = [before.removeprefix("Description:").strip() if mark else after for before, mark, after in pieces]
            yield replace(
                rows,
                table=pa.table({"id": rows.table["id"], "label": rows.table["label"], "title": titles, "text": texts}),
            )

    def edges() -> Iterator[Rows]:
        for rows in reader.rows(folder, name, Wanted(("id", "neighbours"))):
            lists = rows.table["neighbours"].cast(TEXT).to_pylist()
            ends = pa.array([re.findall(r"[^\s,\[\]'\"]+", text or "") for text in lists], pa.list_(TEXT))
            owners = pc.list_parent_indices(ends)
            table = pa.table({"src": rows.table["id"].take(owners), "dst": ends.flatten()})
            yield Rows(table, rows.file, pa.array(rows.numbers).take(owners).to_numpy())

    return Source(nodes(), edges(), None)
