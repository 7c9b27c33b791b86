"""Checking and numbering a source's nodes. Each piece is scanned for its facts, and its texts stay where they are."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from graphreact_ray.datasets.checks import check_nodes, classes_of, first_old_category, has_tags, warn_of_twins
from graphreact_ray.datasets.pieces import Piece, cut, is_everywhere
from graphreact_ray.datasets.source import Source
from graphreact_ray.datasets.supplied import SuppliedVectors, VectorFile
from graphreact_ray.datasets.texts import choose_layout, sampled_cells, sampled_prose, shown_texts, text_columns
from graphreact_ray.datasets.work import Work
from graphreact_ray.errors import InputError, logger
from graphreact_ray.graph.ids import NO_NODE
from graphreact_ray.graph.keys import DIGEST, KEY, id_keys, text_keys
from graphreact_ray.graph.lookup import Lookup, write_keys
from graphreact_ray.graph.text_layout import TextLayout
from graphreact_ray.storage import Folder
from graphreact_ray.tables.class_table import MAX_CLASSES, ClassTable, check_classes
from graphreact_ray.tables.rows import Problems, Rows, distinct_labels, forgiving, listed

PIECE_ROWS = 65_536
_SAMPLE = 400


@dataclass(frozen=True)
class Nodes:
    """A source's good rows, numbered from 0. It is small, and any machine can read through it."""

    folder: Folder
    ids: Lookup
    pieces: list[Piece]
    names: list[str]  # of each piece's facts, and of its run of ids
    starts: list[int]  # each piece's first node, and then the number of nodes
    file: VectorFile | None
    width: int  # of supplied vectors, or 0
    id_type: pa.DataType
    are_numbered: bool  # whether each node's id is its number
    classes: list[str]
    class_table: ClassTable  # the descriptions and examples that came with the classes
    multi_label: bool
    text_bytes: int
    sample: list[str]  # the starts of some texts
    layout: TextLayout
    has_hint: bool  # whether the column of labels holds old categories, which are then part of the text
    id_column: str

    def __len__(self) -> int:
        return self.starts[-1]

    def facts(self, start: int, end: int) -> Iterator[pa.Table]:
        """`id`, `split`, `labels`, `bytes`, `id_key`, `text_key` and a digest of the `vector`, in blocks."""
        return (facts for _, facts in self._overlaps(start, end))

    def texts(self, start: int, end: int) -> Iterator[pa.Table]:
        for piece, facts in self._overlaps(start, end):
            for rows, kept in self._batches(piece, facts):
                yield shown_texts(rows, self.layout, self.has_hint).take(kept)

    def vectors(self, start: int, end: int) -> Iterator[np.ndarray]:
        for piece, facts in self._overlaps(start, end):
            before = sum(each.rows for each in self.pieces[:piece])
            if self.file:  # The nodes' own file need not be read.
                for block in np.array_split(before + np.asarray(facts["row"]), 1 + len(facts) // PIECE_ROWS):
                    yield self.file[block[0] : block[-1] + 1][block - block[0]]
                continue
            for rows, kept in self._batches(piece, facts):
                yield SuppliedVectors(None, 0, self.width).read(rows, Problems(True))[0][kept]

    def positions(self, values: pa.Array | pa.ChunkedArray) -> np.ndarray:
        if self.are_numbered and pa.types.is_signed_integer(values.type):
            nodes = np.asarray(values.fill_null(NO_NODE), np.int64)
            return np.where((nodes >= 0) & (nodes < len(self)), nodes, NO_NODE)
        return forgiving(values, lambda ids: self.ids.find(id_keys(ids)))

    def in_order(self) -> list[str]:
        return [name for facts in self.facts(0, len(self)) for name in facts["id"].to_pylist()]

    def _overlaps(self, start: int, end: int) -> Iterator[tuple[int, pa.Table]]:
        for piece, (first, last) in enumerate(itertools.pairwise(self.starts)):
            if max(start, first) < min(end, last):
                yield piece, (self.folder / "facts").read_arrow(self.names[piece])[max(0, start - first) : end - first]

    def _batches(self, piece: int, facts: pa.Table) -> Iterator[tuple[Rows, np.ndarray]]:
        wanted = np.asarray(facts["row"])
        at = 0
        for rows in self.pieces[piece].read(Problems(True, is_quiet=True)):
            if len(kept := wanted[(at <= wanted) & (wanted < at + len(rows.table))] - at):
                yield rows, kept
            at += len(rows.table)
            if at > wanted[-1]:
                return


def keys_in(facts: pa.Table, name: str) -> np.ndarray:
    keys = facts[name].combine_chunks()
    return np.frombuffer(keys.buffers()[1] or b"", KEY, len(keys), keys.offset * KEY.itemsize)


def number_nodes(source: Source, work: Work, boilerplate: Sequence[str]) -> Nodes:
    """`boilerplate` is that of the graph's last version."""
    corpus = work.config.source.corpus
    class_table = None if source.classes is None or corpus else check_classes(source.classes, work.problems)
    classes = class_table.names if class_table else None
    may_be_hint = work.config.source.label is None
    separator = "bar" if corpus else work.config.source.tag_separator  # A corpus has no labels to ask about.
    pieces = cut(source.nodes, PIECE_ROWS, "Reading nodes", work)
    firsts = np.cumsum([0, *(piece.rows for piece in pieces)]).tolist()
    work.expect(firsts[-1])
    file = None
    if (given := source.vectors) is not None:
        is_reachable = isinstance(given, Folder) and is_everywhere(given, work)
        file = VectorFile.of(given, firsts[-1], None if is_reachable else work.folder)
    scans: dict[int, dict[str, Any]] = {}

    def scan(stage: str, repeats: dict[int, list[int]], width: int | None) -> None:
        calls = []
        for number, nodes in repeats.items():
            vectors = SuppliedVectors(file, firsts[number], width)
            checks = (classes, separator, may_be_hint, work.problems.blank())
            scanner = _Scanner(pieces[number], vectors, *checks, work.folder)
            earlier = scans[number]["name"] if nodes else None
            calls.append((scanner, f"{stage}-{number}".replace(" ", "-"), earlier, nodes, firsts[-1]))
        scans.update(zip(repeats, work.each(stage, _Scanner.scan, calls), strict=True))

    scan("Checking nodes", {number: [] for number in range(len(pieces))}, None)
    width = next((each["width"] for each in scans.values() if each["width"] is not None), 0)
    scan("Checking vectors", {number: [] for number, each in scans.items() if each["width"] != width}, width)
    ids, repeats = _build_ids("Numbering nodes", scans, work)
    if repeats:
        scan("Checking repeats", repeats, width)  # It names the row, or drops it.
        ids, _ = _build_ids("Renumbering nodes", scans, work)
    return _gathered(ids, pieces, list(scans.values()), file, width, class_table, boilerplate, work)


def _starts(scans: list[dict[str, Any]]) -> list[int]:
    return list(np.cumsum([0, *(each["nodes"] for each in scans)]).tolist())


def _build_ids(stage: str, scans: dict[int, dict[str, Any]], work: Work) -> tuple[Lookup, dict[int, list[int]]]:
    """Also returns the nodes that repeat an id, by piece and counted from its first."""
    starts = _starts(list(scans.values()))
    lookup = Lookup(work.folder / f"ids-{starts[-1]}", starts[-1])
    runs = (work.folder / "id-runs", [each["name"] for each in scans.values()], starts[:-1])
    calls = [(lookup, part, *runs) for part in range(lookup.parts if scans else 0)]
    repeats = np.sort(np.concatenate([[], *work.each(stage, Lookup.build, calls)])).astype(int)
    by_piece = np.split(repeats, repeats.searchsorted(starts[1:-1]))
    return lookup, {piece: (nodes - starts[piece]).tolist() for piece, nodes in enumerate(by_piece) if len(nodes)}


def _gathered(
    ids: Lookup,
    pieces: list[Piece],
    scans: list[dict[str, Any]],
    file: VectorFile | None,
    width: int,
    class_table: ClassTable | None,
    boilerplate: Sequence[str],
    work: Work,
) -> Nodes:
    for each in scans:
        work.problems.add(each["problems"])
    starts = _starts(scans)
    text_bytes = sum(each["bytes"] for each in scans)
    name = pieces[-1].file if pieces else "The source"
    if not starts[-1]:
        raise InputError(f"{name} has no nodes that can be used. Give at least one.")
    if not text_bytes:
        raise InputError(f"{name} has no text for any node. Call that column text, or name it with source.text=COLUMN.")
    labels = distinct_labels([label for each in scans for label in each["labels"]])
    classes = [] if work.config.source.corpus else class_table.names if class_table else classes_of(labels)
    warn_of_twins(classes, work.problems)
    if not (classes or work.config.source.corpus):
        work.problems.warn("There is no class list. `graphreact classes` proposes one, for a run's policy.classes.")
    multi_label = any(each["has_tags"] for each in scans)
    id_type = pa.int64() if all(each["integers"] for each in scans) else pa.string()
    are_numbered = [each["counts_from"] for each in scans] == starts[:-1]
    old_category = next((each["old_category"] for each in scans if each["old_category"]), None)
    layout, sample = _layout(scans, old_category, boilerplate, work)
    names = [each["name"] for each in scans]
    facts = (id_type, are_numbered, classes, class_table or ClassTable([], {}, {}), multi_label, text_bytes)
    about_texts = (sample, layout, bool(old_category), scans[0]["id_column"])
    return Nodes(work.folder, ids, pieces, names, starts, file, width, *facts, *about_texts)


def _layout(
    scans: list[dict[str, Any]], old_category: str | None, boilerplate: Sequence[str], work: Work
) -> tuple[TextLayout, list[str]]:
    """Also returns the starts of some texts."""
    config = work.config.source
    fields = max((each["fields"] for each in scans), key=len)
    if old_category:
        work.problems.warn(old_category)
    if (unread := scans[0]["unread"]) and not config.text:
        logger.info("Columns that are not read: %s. To add some to the text, name all in source.text.", listed(unread))
    shown = [scans[0]["label_column"]] * bool(old_category) + fields
    sample = [cells for each in scans for cells in each["sample"]]
    known = None if config.keep_boilerplate else boilerplate
    layout = choose_layout(shown if len(shown) > 1 else [], sample, known, work.problems)
    return layout, sampled_prose(sample, layout)


@dataclass(frozen=True)
class _Scanner:
    piece: Piece
    vectors: SuppliedVectors
    classes: list[str] | None
    tag_separator: str | None
    may_be_hint: bool  # whether no setting says that a column holds true labels
    problems: Problems
    folder: Folder

    def scan(self, name: str, earlier: str | None, repeats: list[int], total: int) -> dict[str, Any]:
        """`repeats` are places in the facts of an `earlier` scan. `total` counts the rows of all pieces."""
        is_repeat = np.zeros(self.piece.rows, bool)
        if earlier:
            is_repeat[(self.folder / "facts").read_arrow(earlier)["row"].take(repeats)] = True
        rng = np.random.default_rng(0)
        tables: list[pa.Table] = []
        sample: list[dict[str, str]] = []
        fields: list[str] = []
        old_category = None
        integers = True
        is_tagged = False
        at = 0
        for rows in self.piece.read(self.problems):
            count = len(rows.table)
            integers = integers and pa.types.is_signed_integer(rows.table["id"].type)
            is_tagged = is_tagged or has_tags(rows)
            mismatch = first_old_category(rows, self.classes) if self.may_be_hint else None
            old_category = old_category or mismatch
            classes = None if mismatch else self.classes
            table, bad = check_nodes(rows, classes, self.tag_separator, is_repeat[at : at + count], self.problems)
            vectors, is_unusable = self.vectors.read(rows, self.problems)
            tables.append(_facts(table, vectors, at).filter(~(bad | is_unusable)))
            sample += sampled_cells(rows, rng.permutation(count)[: -(-_SAMPLE * count // total)].tolist())
            fields = max(fields, list(text_columns(rows, False)), key=len)
            at += count
        facts = pa.concat_tables(tables)
        (self.folder / "facts").write_arrow(name, facts, "zstd")
        write_keys(self.folder / "id-runs", name, keys_in(facts, "id_key"))
        labels = [] if self.classes else distinct_labels(pc.list_flatten(facts["labels"]).unique().to_pylist())
        del labels[MAX_CLASSES + 1 :]
        found = {"name": name, "nodes": len(facts), "bytes": int(np.sum(facts["bytes"].to_numpy())), "labels": labels}
        found |= {"integers": integers, "width": self.vectors.width, "sample": sample, "has_tags": is_tagged}
        found |= {"fields": fields, "old_category": old_category, "unread": list(rows.unread)}
        found |= {f"{column}_column": rows.header.get(column, column) for column in ("id", "label")}
        ids = np.asarray(facts["id"].cast(pa.int64())) if integers and len(facts) else np.array([NO_NODE])
        found["counts_from"] = int(ids[0]) if (np.diff(ids) == 1).all() else None
        return found | {"problems": self.problems.summary()}


def _facts(table: pa.Table, vectors: np.ndarray, first: int) -> pa.Table:
    count = len(table)
    columns = {name: table[name] for name in ("id", "split", "labels", "bytes")}
    for name, keys in (("id_key", id_keys(table["id"])), ("text_key", text_keys(table))):
        columns[name] = pa.Array.from_buffers(DIGEST, count, [None, pa.py_buffer(keys.tobytes())])
    digests = np.fromiter(map(xxh3_64_intdigest, vectors), np.uint64) if vectors.size else np.zeros(count, np.uint64)
    return pa.table(columns | {"vector": digests, "row": np.arange(first, first + count, dtype=np.int32)})
