"""Reading the tables and runs that the `evidence` settings name."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from graphreact_ray.config.memory_tables import Columns
from graphreact_ray.config.schema import Config
from graphreact_ray.errors import InputError, nearest
from graphreact_ray.graph.format import Graph
from graphreact_ray.graph.ids import read_ids
from graphreact_ray.graph.shard import NO_NODE
from graphreact_ray.runs.answers import Answers
from graphreact_ray.runs.carrying import carried_answers, carried_labels
from graphreact_ray.runs.evidence import EVIDENCE, Evidence
from graphreact_ray.runs.parts import NO_CLASS, NO_CLASS_NAME
from graphreact_ray.runs.setting_tables import read_table
from graphreact_ray.runs.stored_run import Run
from graphreact_ray.storage import Folder
from graphreact_ray.tables.matching import class_positions, positions
from graphreact_ray.tables.reader import Reader
from graphreact_ray.tables.rows import TEXT, quoted


class _Entry(NamedTuple):
    place: str
    key: str
    value: str
    confidence: str = ""


def read_evidence(graph: Graph, classes: list[str], config: Config) -> Evidence:
    """`classes` are those of the run."""
    reader = Reader(config=config.source)
    described = _entries("descriptions", config.evidence.descriptions, reader)
    names = _class_names([(entry.key, entry.place) for entry in described], classes)
    descriptions = {name: " ".join(entry.value.split()) for name, entry in zip(names, described, strict=True)}
    known = _labels(graph, classes, config, reader)
    answers, warnings = _answers(graph, classes, config.evidence.answers, reader)
    found = {"descriptions": descriptions, "labels": known.labels, "answers": answers}
    warnings += [
        f"evidence.{setting} holds no {setting} for this graph, so it changes nothing. Fill it in, or leave it out."
        for setting, table in config.evidence
        if table is not None and table != "" and not found[setting]
    ]
    return replace(known, descriptions=descriptions, answers=answers, warnings=known.warnings + warnings)


def evidence_of(run: Run, graph: Graph) -> Evidence:
    """The descriptions and known labels that a run was made with. Release 0328a70 kept only their files' names."""
    if run.folder.exists(EVIDENCE):
        return Evidence.load(run.folder)
    config = run.config()
    evidence = read_evidence(
        graph, run.manifest.classes, config.replace(evidence=config.evidence.replace(answers=None))
    )
    for key in ("evidence.descriptions", "evidence.labels"):
        if evidence.digests[key] != run.manifest.identity[key]:
            raise InputError(f"{key} has changed since {run.folder} was made. Give `run` again first.")
    return evidence


def _labels(graph: Graph, classes: list[str], config: Config, reader: Reader) -> Evidence:
    other = config.policy.other
    earlier = _earlier_run(config.evidence.labels, classes)
    if earlier:
        earlier.check_finished("its labels may be incomplete")
        return carried_labels(earlier, graph, classes, other)
    numbers = {NO_CLASS_NAME: classes.index(other) if other else NO_CLASS} | {c: at for at, c in enumerate(classes)}
    labelled = _by_node(graph, list(numbers), _entries("labels", config.evidence.labels, reader))
    return Evidence(labels={node: numbers[entry.value] for node, entry in labelled.items()})


def _answers(
    graph: Graph, classes: list[str], source: str | Columns | None, reader: Reader
) -> tuple[Answers | None, list[str]]:
    """The answers, if there are any, and warnings about them."""
    earlier = _earlier_run(source, classes)
    if earlier:
        answers, warnings = carried_answers(earlier, graph, classes)
    else:
        answers, warnings = _answers_of_table(graph, classes, _entries("answers", source, reader)), []
    return answers if len(answers.nodes) else None, warnings


def _earlier_run(source: str | Columns | None, classes: list[str]) -> Run | None:
    """The run that a setting names, if it names one. Its classes must all be there still."""
    if not (source and isinstance(source, str) and Folder(source).is_folder()):
        return None
    run = Run.open(source)
    for number, name in enumerate(run.manifest.classes):
        if number == run.other and name not in classes:
            raise InputError(f"{run.folder} could say that no class fits. Add policy.other={name}.")
        if name not in classes:
            raise _unknown_class(name, classes, str(run.folder))
    return run


def _answers_of_table(graph: Graph, classes: list[str], rows: list[_Entry]) -> Answers:
    """What an answer's confidence leaves over is shared by all classes, so its own stays the likeliest."""
    entries = dict(sorted(_by_node(graph, classes, rows).items()))
    confidences = np.array([_confidence(entry) for entry in entries.values()], np.float32)
    probabilities = np.repeat((1 - confidences[:, None]) / len(classes), len(classes), axis=1)
    probabilities[range(len(entries)), [classes.index(entry.value) for entry in entries.values()]] += confidences
    return Answers(np.array(list(entries), np.int64), probabilities)


def _confidence(entry: _Entry) -> float:
    value = math.nan
    with suppress(ValueError):
        value = float(entry.confidence.replace(",", ".") or 1)
    if not 0 <= value <= 1:
        raise InputError(
            f"{entry.place}: the confidence {quoted(entry.confidence)} is not a number from 0 to 1. "
            "Write 85% as 0.85, or leave the cell empty."
        )
    return max(value, 1e-3)


def _by_node(graph: Graph, classes: list[str], entries: list[_Entry]) -> dict[int, _Entry]:
    """Each entry is checked to name a node and a class."""
    found: dict[int, _Entry] = {}
    if not entries:
        return found
    nodes = positions(pa.array([entry.key for entry in entries], TEXT), read_ids(graph))
    names = _class_names([(entry.value, entry.place) for entry in entries], classes)
    for typed, node, name in zip(entries, nodes.tolist(), names, strict=True):
        entry = typed._replace(value=name)
        if node == NO_NODE:
            raise InputError(f"{entry.place}: no node has the id {entry.key!r}. Correct or remove the row.")
        if found.setdefault(node, entry).value != entry.value:
            raise InputError(f"{entry.place}: {entry.key!r} already has another label. Keep one row for each node.")
    return found


def _class_names(cells: list[tuple[str, str]], classes: Sequence[str]) -> list[str]:
    """For each text and its place, the class as the list spells it."""
    numbers = class_positions(pa.array([text for text, _ in cells], TEXT), classes)
    for at in np.flatnonzero(numbers < 0):
        raise _unknown_class(cells[at][0], classes, cells[at][1])
    return [classes[number] for number in numbers]


def _unknown_class(name: str, classes: Sequence[str], place: str) -> InputError:
    return InputError(f"{place}: {name!r} is not a class of the graph. Did you mean {nearest(name, classes)!r}?")


def _entries(setting: str, table: str | Columns | None, reader: Reader) -> list[_Entry]:
    """A row whose value is empty says nothing."""
    entries = []
    for rows in read_table(f"evidence.{setting}", table, reader):
        columns = [column.cast(TEXT).fill_null("").to_pylist() for column in rows.table.columns]
        entries += [_Entry(rows.place(row), *cells) for row, cells in enumerate(zip(*columns, strict=True)) if cells[1]]
    return entries
