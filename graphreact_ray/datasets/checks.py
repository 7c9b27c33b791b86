"""Checking a source's rows, and turning them into one node table, one list of edges and the classes."""

import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.datasets.source import Source, SuppliedVectors
from graphreact_ray.errors import InputError, nearest
from graphreact_ray.graph.format import UNLABELLED
from graphreact_ray.tables.files import MAX_TEXT_BYTES
from graphreact_ray.tables.rows import NEO4J_LABEL, TEXT, Problems, Rows, class_positions, positions, quoted

_NODES = pa.schema(dict.fromkeys(("id", "title", "text", "split", "label"), TEXT))
_TEXT_EDGES = pa.schema({"src": TEXT, "dst": TEXT})
_EDGES_AT_ONCE = 4_000_000  # Each look-up of ids builds a hash table of all the nodes.
MAX_CLASSES = 10_000
_BLOCK = 4_000_000


@dataclass(frozen=True)
class Checked:
    nodes: pa.Table  # memory-mapped; `label` is a position in `classes`
    pairs: np.ndarray  # each undirected edge once, as low * nodes + high, ascending
    classes: list[str]
    vectors: np.ndarray | None


def check(source: Source, scratch: Path, problems: Problems, corpus: bool = False) -> Checked:
    listed = None if source.classes is None or corpus else check_classes(source.classes, problems)
    vectors = SuppliedVectors(source, scratch / "vectors", problems)
    nodes = _spool_nodes(source, listed, vectors, scratch / "nodes.arrow", problems)
    classes = [] if corpus else listed or classes_of(nodes)
    labels = pc.index_in(nodes["label"], pa.array(classes, TEXT)).fill_null(UNLABELLED)
    ids = nodes["id"].combine_chunks()
    warn_of_twins(classes, problems)
    edges = source.edges(ids) if callable(source.edges) else source.edges
    pairs = np.concatenate([np.empty(0, np.int64), *(_pairs(rows, ids, problems) for rows in _joined(edges))])
    pairs.sort()
    is_new = np.diff(pairs, prepend=-1) > 0
    problems.skip("repeated edges", int((~is_new).sum()))
    nodes = nodes.set_column(_NODES.names.index("label"), "label", labels)
    return Checked(nodes, pairs[is_new], classes, vectors.finish())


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
            given = dict(zip(rows.table.column_names, rows.table.columns, strict=True))
            text = {name: given.get(name, pa.nulls(len(rows.table))).cast(TEXT).fill_null("") for name in _NODES.names}
            text["label"] = _as_listed(pc.utf8_normalize(text["label"], "NFC"), rows, classes, problems)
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


def _as_listed(labels: pa.ChunkedArray, rows: Rows, classes: list[str] | None, problems: Problems) -> pa.ChunkedArray:
    """The labels as the class list spells them."""
    if classes is None:
        return labels
    found = class_positions(labels, classes)
    if rows.header.get("label") == NEO4J_LABEL and (found < 0).all():
        problems.warn(f"{rows.file}: {NEO4J_LABEL} names no listed class, so it is not read as the label.")
        return pa.repeat(pa.scalar("", TEXT), len(labels))
    return pc.coalesce(pa.array(classes, TEXT).take(pa.array(found, mask=found < 0)), labels)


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
        bad[row] = not ids[row] or ids[row] in seen
        if ids[row]:
            seen.add(ids[row])
    empty = bad & (np.array(ids, object) == "")
    remedy = "Give each node an id of its own."
    problems.check("empty ids", rows, empty, lambda _: f"the id is empty. {remedy}")
    problems.check("repeated ids", rows, bad & ~empty, lambda row: f"the id {quoted(ids[row])} is repeated. {remedy}")
    return bad


def _joined(batches: Iterable[Rows]) -> Iterator[Rows]:
    for _, alike in itertools.groupby(batches, lambda rows: (rows.file, rows.table.schema.types)):
        while group := list(_first_rows(alike, _EDGES_AT_ONCE)):
            numbers = np.concatenate([rows.numbers for rows in group])
            yield Rows(pa.concat_tables(rows.table for rows in group), group[0].file, numbers)


def _first_rows(batches: Iterator[Rows], count: int) -> Iterator[Rows]:
    for rows in batches:
        yield rows
        count -= len(rows.table)
        if count <= 0:
            return


def _pairs(rows: Rows, ids: pa.Array, problems: Problems) -> np.ndarray:
    def unknown(row: int) -> str:
        header = " If this row is a header, set source.src and source.dst." if rows.numbers[row] == 1 else ""
        end = rows.table["src" if src[row] < 0 else "dst"][row].as_py()
        return f"no node has the id {quoted(end)}. Add the node or remove the edge.{header}"

    ends = rows.table if rows.table["src"].type == rows.table["dst"].type else rows.table.cast(_TEXT_EDGES)
    src, dst = np.split(positions(pa.chunked_array(ends["src"].chunks + ends["dst"].chunks, ends["src"].type), ids), 2)
    bad = problems.check("edges to unknown nodes", rows, (src < 0) | (dst < 0), unknown)
    problems.skip("self-loops", int(((src == dst) & ~bad).sum()))
    return np.asarray((np.minimum(src, dst) * len(ids) + np.maximum(src, dst))[(src != dst) & ~bad])


def check_classes(rows: Rows, problems: Problems) -> list[str]:
    if len(rows.table) > MAX_CLASSES:
        raise InputError(f"{rows.file} lists {len(rows.table):,} classes; the limit is {MAX_CLASSES:,}. Group them.")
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


def classes_of(nodes: pa.Table) -> list[str]:
    classes = sorted(filter(None, nodes["label"].unique().to_pylist()))
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(
            f"The source has no class list, and {len(classes):,} different labels; a graph needs 2 to {MAX_CLASSES:,} "
            "classes. Add classes.txt, with one name on each line, or set source.corpus=true for a corpus to search."
        )
    return classes


def warn_of_twins(classes: Sequence[str], problems: Problems) -> None:
    first_spellings: dict[str, str] = {}
    twins = []
    for name in classes:
        first = first_spellings.setdefault(re.sub(r"[\s_]+", "", name.casefold()), name)
        if first != name:
            twins.append(f"{quoted(first)} and {quoted(name)}")
    if twins:
        problems.warn(
            f"Some classes differ only in case or spacing, and are kept apart: {'; '.join(twins[:10])}. "
            "If they mean the same, spell them alike."
        )


def describe(checked: Checked) -> dict[str, Any]:
    nodes = checked.nodes
    labels = np.asarray(checked.nodes["label"])
    degrees = np.zeros(len(nodes), np.int64)
    alike = 0
    labelled_edges = 0
    for start in range(0, len(checked.pairs), _BLOCK):
        low, high = np.divmod(checked.pairs[start : start + _BLOCK], len(nodes))
        degrees += np.bincount(low, minlength=len(nodes)) + np.bincount(high, minlength=len(nodes))
        one = labels[low]
        other = labels[high]
        both = (one != UNLABELLED) & (other != UNLABELLED)
        alike += int((both & (one == other)).sum())
        labelled_edges += int(both.sum())
    counts = np.bincount(labels[labels != UNLABELLED], minlength=len(checked.classes)).tolist()
    sizes = np.asarray(pc.add(pc.binary_length(nodes["title"]), pc.binary_length(nodes["text"])))
    least, median, most = np.percentile(degrees, [0, 50, 100], method="nearest").tolist()
    return {
        "degrees": {"least": least, "median": median, "mean": float(degrees.mean()), "most": most},
        "isolated_nodes": int((degrees == 0).sum()),
        "empty_texts": int((sizes == 0).sum()),
        "class_counts": dict(zip(checked.classes, counts, strict=True)) if any(counts) else None,
        "homophily": alike / labelled_edges if labelled_edges else None,
    }
