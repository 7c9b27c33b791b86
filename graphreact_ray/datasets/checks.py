"""Checking a source's rows, and turning them into one node table and one list of edges."""

import itertools
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.datasets.source import Source
from graphreact_ray.datasets.vectors import SuppliedVectors
from graphreact_ray.errors import InputError, nearest
from graphreact_ray.graph.labels import UNLABELLED
from graphreact_ray.tables.rows import MAX_TEXT_BYTES, TEXT, Problems, Rows, quoted

MAX_CLASSES = 10_000
_NODES = pa.schema(dict.fromkeys(("id", "title", "text", "split", "label"), TEXT))
_EDGES_AT_ONCE = 4_000_000  # Each look-up of ids builds a hash table of all the nodes.


@dataclass(frozen=True)
class Checked:
    nodes: pa.Table  # memory-mapped; `label` is a position in `classes`
    pairs: np.ndarray  # each undirected edge once, as low * nodes + high, ascending
    classes: list[str]
    vectors: np.ndarray | None


def check(source: Source, scratch: Path, problems: Problems, corpus: bool = False) -> Checked:
    listed = None if source.classes is None or corpus else _check_classes(source.classes, problems)
    vectors = SuppliedVectors(source, scratch / "vectors", problems)
    nodes = _spool_nodes(source, listed, vectors, scratch / "nodes.arrow", problems)
    classes = [] if corpus else listed or _classes_of(nodes)
    labels = pc.index_in(nodes["label"], pa.array(classes, TEXT)).fill_null(UNLABELLED)
    ids = nodes["id"].combine_chunks()
    pairs = np.concatenate([np.empty(0, np.int64), *(_pairs(rows, ids, problems) for rows in _joined(source.edges))])
    pairs.sort()
    nodes = nodes.set_column(_NODES.names.index("label"), "label", labels)
    return Checked(nodes, pairs[np.diff(pairs, prepend=-1) > 0], classes, vectors.finish())


def _check_classes(rows: Rows, problems: Problems) -> list[str]:
    if len(rows.table) > MAX_CLASSES:
        raise InputError(
            f"{rows.file} lists {len(rows.table):,} classes, and the limit is {MAX_CLASSES:,}. Group them."
        )
    classes: dict[str, int] = {}
    for row, given in enumerate(rows.table["name"].to_pylist()):
        name = unicodedata.normalize("NFC", given.strip())
        if not name:
            raise InputError(f"{rows.place(row)}: the class has no name. Give it one.")
        first = classes.setdefault(name, row)
        if first != row:
            message = f"the class {quoted(name)} is also on row {rows.numbers[first]}. List each class once."
            problems.report("repeated classes", rows.place(row), message)
    if len(classes) < 2:
        raise InputError(f"{rows.file} needs at least two classes. Write one name on each line.")
    return list(classes)


def _classes_of(nodes: pa.Table) -> list[str]:
    classes = sorted(filter(None, nodes["label"].unique().to_pylist()))
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(
            f"The source has no class list, and {len(classes):,} different labels; a graph needs 2 to {MAX_CLASSES:,} "
            "classes. Add classes.txt, with one name on each line, or set source.corpus=true for a corpus to search."
        )
    return classes


def _spool_nodes(
    source: Source, classes: list[str] | None, vectors: SuppliedVectors, path: Path, problems: Problems
) -> pa.Table:
    integers = True
    has_text = False
    file = "The source"
    seen: set[str] = set()
    with pa.ipc.new_file(str(path), _NODES) as writer:
        for rows in source.nodes:
            integers = integers and pa.types.is_signed_integer(rows.table["id"].type)
            file = rows.file
            given = {
                name: rows.table[name] if name in rows.table.column_names else pa.nulls(len(rows.table))
                for name in _NODES.names
            }
            text = {name: column.cast(TEXT).fill_null("") for name, column in given.items()}
            text["label"] = pc.utf8_normalize(text["label"], "NFC")
            table = pa.table(text, schema=_NODES)
            size = np.asarray(pc.add(pc.binary_length(table["title"]), pc.binary_length(table["text"])))
            bad = _bad_content(rows, table["label"], size, classes, problems) | vectors.check(rows)
            bad |= _bad_ids(rows, table["id"].to_pylist(), bad, seen, problems)
            vectors.keep(~bad)
            has_text = has_text or bool(size.any())
            writer.write_table(table.filter(~bad) if bad.any() else table)
    if not seen:
        raise InputError(f"{file} has no nodes that can be used. Give at least one.")
    if not has_text:
        raise InputError(f"{file} has no text for any node. Call that column text, or name it with source.text=COLUMN.")
    nodes = pa.ipc.open_file(pa.memory_map(str(path))).read_all()
    return nodes.set_column(0, "id", nodes["id"].cast(pa.int64())) if integers else nodes


def _bad_content(
    rows: Rows, labels: pa.ChunkedArray, size: np.ndarray, classes: list[str] | None, problems: Problems
) -> np.ndarray:
    def too_long(row: int) -> str:
        return f"the text has {size[row]:,} bytes, and the limit is {MAX_TEXT_BYTES:,}. Shorten it."

    def unknown(row: int) -> str:
        return (
            f"the label {quoted(labels[row])} is not in the class list, whose nearest is "
            f"{quoted(nearest(str(labels[row])[:200], classes or ()))}. Correct it, empty it, or add it to the list."
        )

    bad = problems.check("texts over the limit", rows, size > MAX_TEXT_BYTES, too_long)
    if classes is not None:
        outside = ~np.asarray(pc.is_in(labels, pa.array(["", *classes], TEXT)))
        bad = bad | problems.check("labels outside the class list", rows, outside, unknown)
    return bad


def _bad_ids(rows: Rows, ids: list[str], dropped: np.ndarray, seen: set[str], problems: Problems) -> np.ndarray:
    bad = np.zeros(len(ids), dtype=bool)
    for row in np.flatnonzero(~dropped).tolist():
        if not ids[row] or ids[row] in seen:
            kind, fault = ("repeated ids", f"{quoted(ids[row])} is repeated") if ids[row] else ("empty ids", "is empty")
            problems.report(kind, rows.place(row), f"the id {fault}. Give each node an id of its own.")
            bad[row] = True
        else:
            seen.add(ids[row])
    return bad


def _joined(batches: Iterable[Rows]) -> Iterator[Rows]:
    for _, alike in itertools.groupby(batches, lambda rows: (rows.file, rows.table.schema.types)):
        while group := list(_first_rows(alike, _EDGES_AT_ONCE)):
            numbers = np.concatenate([rows.numbers for rows in group])
            yield Rows(pa.concat_tables(rows.table for rows in group), group[0].file, numbers)


def _first_rows(batches: Iterator[Rows], count: int) -> Iterator[Rows]:
    for rows in batches:
        yield Rows(rows.table, rows.file, _array(rows.numbers))
        count -= len(rows.table)
        if count <= 0:
            return


def _array(numbers: Iterable[int]) -> np.ndarray:
    return np.arange(numbers.start, numbers.stop) if isinstance(numbers, range) else np.asarray(numbers)


def _pairs(rows: Rows, ids: pa.Array, problems: Problems) -> np.ndarray:
    def numbers(column: pa.ChunkedArray) -> np.ndarray:
        known = ids if column.type == ids.type else ids.cast(TEXT)
        return np.asarray(pc.index_in(column.cast(known.type), known).fill_null(-1)).astype(np.int64)

    def unknown(row: int) -> str:
        header = " If this row is a header, set source.src and source.dst." if row == 0 else ""
        end = rows.table["src" if src[row] < 0 else "dst"][row].as_py()
        return f"no node has the id {quoted(end)}. Add the node or remove the edge.{header}"

    src = numbers(rows.table["src"])
    dst = numbers(rows.table["dst"])
    bad = problems.check("edges to unknown nodes", rows, (src < 0) | (dst < 0), unknown)
    return np.asarray((np.minimum(src, dst) * len(ids) + np.maximum(src, dst))[(src != dst) & ~bad])
