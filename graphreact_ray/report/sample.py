"""The nodes that a report lists: some with their explanation, and a few more for each cell of its tables."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphreact_ray.config.memory_tables import NO_CLASS_NAME
from graphreact_ray.graph.reader import GraphReader
from graphreact_ray.labels.space import NO_ANSWER, NO_CLASS
from graphreact_ray.labels.votes import Label
from graphreact_ray.reasoning.ports import full_text
from graphreact_ray.report.drawing import draw
from graphreact_ray.report.explanations import explain_nodes
from graphreact_ray.report.figures import Confusion
from graphreact_ray.report.scored_run import ScoredRun

_RANDOM = 100
_FROM_LLM = 50
_LEAST_CERTAIN = 25
_FAILED = 10
_A_CELL = 3
_MISTAKES = 300  # At most this many of the mistakes that an audit found are listed.
_TEXT_CHARS = 300


@dataclass
class Item:
    record: np.void  # The node's record in `ScoredRun.rows`.
    label: str | None
    truth: str | None
    tags: list[str]  # Keywords by which the page filters, such as the node's cells in the confusion matrices.
    labels: list[str] = field(default_factory=list)  # All the node's labels, if a node can have several.
    id: object = None
    text: str = ""
    said: list[Label] = field(default_factory=list)  # The auditors' answers.
    details: dict[str, Any] | None = None  # The node's explanation and drawing, if it has them.


def listed_items(scored_run: ScoredRun, tables: list[Confusion]) -> list[Item]:
    """Return the nodes to list, the least certain first. The audit's entries show the run's label, not the person's."""
    rows = scored_run.rows
    shuffled = np.random.default_rng(0).permutation(len(rows))
    by_doubt = np.argsort(rows["confidence"] + 2 * (rows["predicted"] == NO_ANSWER), kind="stable")
    unsure = by_doubt[: min(_LEAST_CERTAIN, len(rows) // 4 + 1)]
    failed, by_llm = (shuffled[kind[shuffled]] for kind in (rows["failed"], rows["by_llm"]))
    explained = np.unique(np.concatenate([unsure, failed[:_FAILED], by_llm[:_FROM_LLM], shuffled[:_RANDOM]]))
    truth_tables = [table for table in tables if table.name != "audit"]
    chosen = [
        explained,
        _some_of_each(rows["predicted"], shuffled),
        *(_some_of_each(t.cells, shuffled) for t in truth_tables),
    ]
    if (tags := scored_run.tags) is not None:
        tag_rows, numbers = tags.nonzero()
        chosen.append(tag_rows[_some_of_each(numbers, np.random.default_rng(0).permutation(len(numbers)))])
    positions = np.unique(np.concatenate(chosen))
    items = _items(scored_run, rows, positions, truth_tables)
    details = dict(zip(explained.tolist(), _details(scored_run, rows[explained]), strict=True))
    for at, item in zip(positions.tolist(), items, strict=True):
        item.details = details.get(at)
        given = [item.record["predicted"]] if tags is None else tags[[at]].indices.tolist()
        item.labels = [scored_run.run.space.classes[number] for number in given] if tags is not None else []
        item.tags += [*(f"class:{number}" for number in given), *["unsure"] * (at in unsure)]
        if item.details:
            row = item.details["explanation"].row
            item.tags += ["explained", row["source"], row["status"]]
    for table in (table for table in tables if table not in truth_tables):
        items += _audited(scored_run, table, shuffled)
    return sorted(items, key=lambda item: item.record["confidence"] + 2 * (item.record["by_person"] and not item.label))


def _audited(scored_run: ScoredRun, table: Confusion, shuffled: np.ndarray) -> list[Item]:
    positions = np.union1d(scored_run.mistakes[:_MISTAKES], _some_of_each(table.cells, shuffled))
    items = _items(scored_run, scored_run.audited, positions, [table])
    for item in items:
        item.tags = [f"audit-{tag}" if tag in ("right", "wrong") else tag for tag in item.tags]
        item.said = scored_run.people.votes.get(int(item.record["node"]), [])
    return items


def _some_of_each(groups: np.ndarray, shuffled: np.ndarray) -> np.ndarray:
    """Return a few random indices into `groups` for each group number that is not negative."""
    order = shuffled[np.argsort(groups[shuffled], kind="stable")]
    numbers = groups[order]
    return np.asarray(order[(numbers >= 0) & (np.arange(len(order)) - np.searchsorted(numbers, numbers) < _A_CELL)])


def _items(scored_run: ScoredRun, rows: np.ndarray, positions: np.ndarray, tables: list[Confusion]) -> list[Item]:
    names = dict(enumerate(scored_run.run.space.classes)) | {NO_CLASS: NO_CLASS_NAME}
    if scored_run.graph:
        records = GraphReader(scored_run.graph).records(rows["node"][positions], _TEXT_CHARS).tolist()
    else:
        records = [(node_id, "", "") for node_id in scored_run.ids.take(positions).to_pylist()]
    items = []
    for at, (node_id, title, text) in zip(positions, records, strict=True):
        label, truth = (names.get(rows[name][at]) for name in ("predicted", "truth"))
        tags = [f"{table.name}:{table.cells[at]}" for table in tables]
        tags += [] if truth is None else ["right" if truth == label else "wrong"]
        items.append(Item(rows[at], label, truth, tags, id=node_id, text=full_text(title, text)))
    return items


def _details(scored_run: ScoredRun, rows: np.ndarray) -> list[dict[str, Any]]:
    graph = scored_run.graph
    names = dict(enumerate(scored_run.run.space.classes))
    reader = GraphReader(graph) if graph else None
    classes = scored_run.likely_classes
    return [
        {
            "explanation": explanation,
            "drawing": draw(explanation, reader),
            "class_of": {
                n: names.get(classes[n]) for n in (explanation.node, *(m.index for m in explanation.mentions))
            },
        }
        for explanation in explain_nodes(scored_run.run, graph, rows[["part", "node"]].tolist())
    ]
