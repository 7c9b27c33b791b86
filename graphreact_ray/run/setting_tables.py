"""Reading the tables of `evidence.*` and `select.ids`. Each setting names a file, or holds the table itself."""

import itertools
import operator
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.config.schema import EVIDENCE_COLUMNS, Config
from graphreact_ray.errors import InputError, nearest
from graphreact_ray.graph.format import Graph
from graphreact_ray.graph.ids import NO_NODE
from graphreact_ray.labels.annotations import KNOWN, MODEL, PERSON, annotate, answer_columns
from graphreact_ray.labels.space import LabelSpace
from graphreact_ray.storage import Folder, fingerprint
from graphreact_ray.tables.class_layout import CLASS_COLUMNS
from graphreact_ray.tables.class_table import ClassTable, examples_in, read_class_rows
from graphreact_ray.tables.reader import Reader
from graphreact_ray.tables.rows import TEXT, Rows, Wanted, class_positions, quoted, respelled
from graphreact_ray.tables.spreadsheet import number_in

_MOST_TEACHERS = 50
_WANTED = {
    "evidence.descriptions": CLASS_COLUMNS,
    "evidence.labels": Wanted(EVIDENCE_COLUMNS["labels"], ("by",)),
    "evidence.answers": Wanted(EVIDENCE_COLUMNS["answers"], ("confidence", "by")),
    "select.ids": Wanted(("id",)),
}


def read_descriptions(config: Config, space: LabelSpace) -> ClassTable:
    """Return `evidence.descriptions` by the run's class names.

    If any row has a description or examples, rows with neither are ignored.
    """
    if not (table := config.evidence.descriptions):
        return ClassTable([], {}, {})
    rows = read_class_rows(table, "evidence.descriptions", Reader(config=config.source), space.classes)
    is_filled = np.array([bool(description or examples) for _, description, examples in rows.texts()], bool)
    if is_filled.any():
        rows = Rows(rows.table.filter(is_filled), rows.file, np.asarray(rows.numbers)[is_filled])
    names = _class_names(rows, space.classes)
    descriptions, examples = (
        {name: cell for name, cell in zip(names, rows.table[column].to_pylist(), strict=True) if cell}
        for column in ("description", "examples")
    )
    return ClassTable(names, descriptions, {name: examples_in(cell) for name, cell in examples.items()})


def graph_descriptions(graph: Graph, space: LabelSpace) -> ClassTable:
    """Return the descriptions and examples that `prepare` was given, for the classes that the run has too."""
    manifest = graph.manifest
    spellings = zip(manifest.classes, respelled(manifest.classes, space.classes), strict=True)
    ours = {theirs: name for theirs, name in spellings if name in space.classes}
    descriptions = {ours[name]: text for name, text in manifest.descriptions.items() if name in ours}
    examples = {ours[name]: texts for name, texts in manifest.examples.items() if name in ours}
    return ClassTable(list(ours.values()), descriptions, examples)


def read_known(config: Config, graph: Graph, space: LabelSpace) -> pa.Table:
    """Return `evidence.labels` as annotations."""
    found = _by_node(config, "evidence.labels", graph, space, list(space.number_of))
    default_by = _default_by(config, "evidence.labels")
    columns = {"label": [name for name, _ in found.values()], "by": [name or default_by for _, name in found]}
    return annotate(graph, space, [node for node, _ in found], **columns, confidence=1.0, kind=PERSON, purpose=KNOWN)


def read_answers(config: Config, graph: Graph, space: LabelSpace) -> tuple[pa.Table, bool]:
    """Return `evidence.answers` as annotations, and whether any row of the table names its teacher."""
    found = _by_node(config, "evidence.answers", graph, space, space.answer_names)
    confidence = np.array([stated for _, stated in found.values()], np.float32)[:, None]
    named = space.named(space.code(name) for name, _ in found.values())
    answers = answer_columns(space, space.as_stated(named, confidence))
    default_by = _default_by(config, "evidence.answers")
    by = [name or default_by for _, name in found]
    rows = annotate(graph, space, [node for node, _ in found], **answers, by=by, kind=MODEL, stop_reason="completed")
    return rows, any(name for _, name in found)


def digest_of_labels(rows: pa.Table, space: LabelSpace) -> str | None:
    labels = dict(zip(rows["node_index"].to_pylist(), map(space.code, rows["label"].to_pylist()), strict=True))
    return fingerprint(labels) if labels else None


def without_unread_columns(config: Config) -> Config:
    """Drop the unused columns of in-memory tables. These tables are stored, and the user's other data must not be."""
    for key, wanted in _WANTED.items():
        section, setting = key.split(".")
        table = getattr(getattr(config, section), setting)
        if isinstance(table, dict) and table:
            header = list(table)
            read = {name: table[header[at[0]]] for name, at in wanted.match(header, key).items() if at}
            config = config.replace(**{section: getattr(config, section).replace(**{setting: read})})
    return config


def listed_nodes(graph: Graph, config: Config) -> np.ndarray | None:
    """The nodes of `select.ids`, ascending. An id may be repeated."""
    table = config.select.ids
    if table is None:
        return None
    found = [_nodes(rows, graph) for rows in _filled(config, "select.ids", "id")]
    if not sum(map(len, found)):
        name = Folder(table) if isinstance(table, str) else "select.ids"
        raise InputError(f"{name} lists no node. Give at least one id, or leave select.ids out to label every node.")
    return np.unique(np.concatenate(found))


def _default_by(config: Config, key: str) -> str:
    """Return the `by` of rows that name no annotator: the name of the file, or else of the setting."""
    table = operator.attrgetter(key)(config)
    return Folder.of_file(table)[1] if table and isinstance(table, str) else key


def _filled(config: Config, key: str, column: str) -> Iterator[Rows]:
    """Yield the rows of a setting's table as text, without those whose `column` is empty."""
    table = operator.attrgetter(key)(config)
    for rows in Reader(config=config.source).given(table, key, _WANTED[key]) if table else ():
        text = pa.table([cells.cast(TEXT).fill_null("") for cells in rows.table.columns], rows.table.column_names)
        is_filled = np.asarray(pc.not_equal(text[column], ""), bool)
        yield Rows(text.filter(is_filled), rows.file, np.asarray(rows.numbers)[is_filled])


def _by_node(
    config: Config, key: str, graph: Graph, space: LabelSpace, names: list[str]
) -> dict[tuple[int, str], tuple[str, float]]:
    """Return the label and the confidence for each pair of a node and its annotator (`by`), in node order."""
    found: dict[tuple[int, str], tuple[str, float]] = {}
    teachers = set()
    for rows in _filled(config, key, "label"):
        nodes = _nodes(rows, graph).tolist()
        annotators = rows.table["by"].to_pylist() if "by" in rows.table.column_names else [""] * len(nodes)
        labels = _labels(rows, space, names)
        for at, (node, by, name) in enumerate(zip(nodes, annotators, labels, strict=True)):
            teachers.add(by := by.strip())
            if len(teachers) > _MOST_TEACHERS and key == "evidence.answers":
                raise InputError(f"{rows.place(at)}: `by` names over {_MOST_TEACHERS} teachers. Give some one name.")
            if found.setdefault((node, by), (name, _confidence(rows, at)))[0] != name:
                typed = quoted(rows.table["id"][at])
                raise InputError(
                    f"{rows.place(at)}: {typed} already has another label. Keep one row for each node, or say who gave "
                    "each in a column `by`."
                )
    return dict(sorted(found.items()))


def _nodes(rows: Rows, graph: Graph) -> np.ndarray:
    nodes = graph.find(rows.table["id"].to_pylist(), are_typed=True)
    for at in np.flatnonzero(nodes == NO_NODE).tolist():
        typed = quoted(rows.table["id"][at])
        raise InputError(f"{rows.place(at)}: no node has the id {typed}. Correct or remove the row.")
    return nodes


def _class_names(rows: Rows, names: list[str]) -> list[str]:
    """Return the rows' labels, spelled as in `names`. An unknown label is an error."""
    numbers = class_positions(pc.utf8_normalize(rows.table["label"], "NFC"), names)
    for at in np.flatnonzero(numbers < 0).tolist():
        name = rows.table["label"][at].as_py()
        hint = f"Did you mean {nearest(name, names)!r}?"
        raise InputError(f"{rows.place(at)}: {name!r} is not a class of the run. {hint}")
    return [names[number] for number in numbers]


def _labels(rows: Rows, space: LabelSpace, names: list[str]) -> list[str]:
    """Return each row's label. In a run of tags, a cell may hold several of the `names`."""
    cells = list(map(space.names_typed, rows.table["label"].to_pylist()))
    sizes = list(map(len, cells))
    typed = pa.table({"label": pa.array(itertools.chain.from_iterable(cells), TEXT)})
    spelled = iter(_class_names(Rows(typed, rows.file, np.repeat(rows.numbers, sizes)), names))
    return [space.label_from(list(itertools.islice(spelled, size))) for size in sizes]


def _confidence(rows: Rows, at: int) -> float:
    text = rows.table["confidence"][at].as_py() if "confidence" in rows.table.column_names else ""
    value = number_in(text or "1")
    if value is None or not 0 <= value <= 1:
        raise InputError(
            f"{rows.place(at)}: the confidence {quoted(text)} is not a number from 0 to 1. "
            "Write 85% as 0.85, or leave the cell empty."
        )
    return max(value, 1e-3)
