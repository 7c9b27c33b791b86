"""Checking a source's rows, and turning them into one node table and one list of edges."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.datasets.source import Rows, Source
from graphreact_ray.errors import InputError
from graphreact_ray.graph.labels import UNLABELLED

_TEXT = pa.large_string()
_NODES = pa.schema({"id": _TEXT, "title": _TEXT, "text": _TEXT, "split": _TEXT, "label": pa.int32()})


@dataclass(frozen=True)
class Checked:
    nodes: pa.Table  # memory-mapped; `label` is a position in `classes`
    pairs: np.ndarray  # each undirected edge once, as low * nodes + high, ascending
    classes: list[str]
    vectors: np.ndarray | None


def check(source: Source, scratch: Path) -> Checked:
    for name, count in Counter(source.classes).items():
        if count > 1:
            raise InputError(f"The class {name!r} is listed {count} times. List each class once.")
    if len(source.classes) < 2:
        raise InputError("The class list needs at least two classes, one on each line.")
    nodes = _spool_nodes(source, scratch / "nodes.arrow")
    ids = nodes["id"].combine_chunks()
    pairs = np.concatenate([np.empty(0, np.int64), *(_pairs(rows, ids) for rows in source.edges)])
    pairs.sort()
    if source.vectors is not None and (source.vectors.ndim != 2 or len(source.vectors) != len(nodes)):
        raise InputError(f"{source.vectors_file} has shape {source.vectors.shape}. Give one row for each node.")
    return Checked(nodes, pairs[np.diff(pairs, prepend=-1) > 0], source.classes, source.vectors)


def _spool_nodes(source: Source, path: Path) -> pa.Table:
    integers, seen = True, set()
    with pa.ipc.new_file(str(path), _NODES) as writer:
        for rows in source.nodes:
            integers &= pa.types.is_signed_integer(rows.table["id"].type)
            text = {name: rows.table[name].cast(_TEXT).fill_null("") for name in _NODES.names}
            for row, node in enumerate(text["id"].to_pylist()):
                if not node or node in seen:
                    raise InputError(
                        f"{rows.place(row)}: the id {node!r} is empty or repeated. Give each node its own id."
                    )
                seen.add(node)
            labels = pc.index_in(text["label"], pa.array(source.classes, _TEXT))
            if (row := pc.index(pc.and_(labels.is_null(), pc.not_equal(text["label"], "")), True).as_py()) >= 0:
                raise InputError(
                    f"{rows.place(row)}: the label {text['label'][row]} is not a class. Add it to the list."
                )
            writer.write_table(pa.table(text | {"label": labels.fill_null(UNLABELLED)}, schema=_NODES))
    if not seen:
        raise InputError("The source has no nodes. Give at least one.")
    nodes = pa.ipc.open_file(pa.memory_map(str(path))).read_all()
    return nodes.set_column(0, "id", nodes["id"].cast(pa.int64())) if integers else nodes


def _pairs(rows: Rows, ids: pa.Array) -> np.ndarray:
    ends = []
    for name in ("src", "dst"):
        column = rows.table[name]
        known = ids if column.type == ids.type else ids.cast(_TEXT)
        found = pc.index_in(column.cast(known.type), known)
        if found.null_count:
            row = pc.index(found.is_null(), True).as_py()
            raise InputError(f"{rows.place(row)}: no node has the id {column[row]}. Add the node or remove the edge.")
        ends.append(np.asarray(found).astype(np.int64))
    return np.asarray((np.minimum(*ends) * len(ids) + np.maximum(*ends))[ends[0] != ends[1]])
