"""The nodes that a report lists: some with their explanation, and every other that the page names."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphreact_ray.config.memory_tables import NO_CLASS_NAME
from graphreact_ray.graph.format import UNLABELLED
from graphreact_ray.graph.ids import NO_NODE
from graphreact_ray.graph.reader import GraphReader
from graphreact_ray.labels.people import IN_CONFLICT
from graphreact_ray.labels.space import NO_ANSWER, NO_CLASS
from graphreact_ray.labels.votes import Label
from graphreact_ray.reasoning.ports import full_text
from graphreact_ray.report.drawing import draw
from graphreact_ray.report.explanations import explain_nodes
from graphreact_ray.report.figures import Mistakes
from graphreact_ray.report.reviewers import answers_by_node
from graphreact_ray.report.scored_run import ScoredRun

_RANDOM = 100
_FROM_LLM = 50
_LEAST_CERTAIN = 25
_FAILED = 10
_A_ROW = 3  # nodes for each class, and for each kind of mistake
_FROM_PEOPLE = 2000  # At most this many of the nodes that people labelled are listed, the audit's mistakes first.
_TEXT_CHARS = 300


@dataclass
class Item:
    node: int
    id: object
    text: str
    record: np.void | None = None  # The node's record in `ScoredRun.rows`, if the run labelled it.
    label: str | None = None
    truth: str | None = None
    tags: list[str] = field(default_factory=list)  # Keywords by which the page filters.
    labels: list[str] = field(default_factory=list)  # All the node's labels, if a node can have several.
    said: list[Label] = field(default_factory=list)  # People's answers.
    details: dict[str, Any] | None = None  # The node's explanation and drawing, if it has them.


def listed_items(scored_run: ScoredRun, tables: list[Mistakes], named: list[int]) -> list[Item]:
    """Return the nodes to list, the least certain first. They include the `named` ones, and all that the others name.

    An audited node is shown with the run's own label, and the auditor's as the truth.
    """
    is_audited = scored_run.audited["truth"] != UNLABELLED
    rows = np.where(is_audited, scored_run.audited, scored_run.rows)
    shuffled = np.random.default_rng(0).permutation(len(rows))
    shuffled_own = shuffled[~scored_run.rows["by_person"][shuffled]]
    by_doubt = np.argsort(rows["confidence"] + 2 * (rows["predicted"] == NO_ANSWER), kind="stable")
    unsure = by_doubt[~scored_run.rows["by_person"][by_doubt]][: min(_LEAST_CERTAIN, len(rows) // 4 + 1)]
    failed, by_llm = (shuffled_own[rows[kind][shuffled_own]] for kind in ("failed", "by_llm"))
    explained = np.unique(np.concatenate([unsure, failed[:_FAILED], by_llm[:_FROM_LLM], shuffled_own[:_RANDOM]]))
    details = dict(zip(rows["node"][explained].tolist(), _details(scored_run, rows[explained]), strict=True))
    chosen = [
        explained,
        *(_some_of_each(groups, shuffled) for groups in (rows["predicted"], *(t.places for t in tables))),
    ]
    if (tags := scored_run.tags) is not None:
        tag_rows, numbers = tags.nonzero()
        chosen.append(tag_rows[_some_of_each(numbers, np.random.default_rng(0).permutation(len(numbers)))])
    said = answers_by_node(scored_run.people)
    from_people = list(dict.fromkeys([*rows["node"][scored_run.mistakes].tolist(), *reversed(said)]))[:_FROM_PEOPLE]
    mentioned = [other.index for each in details.values() for other in each["explanation"].mentions]
    nodes = np.unique([*rows["node"][np.concatenate(chosen)], *from_people, *named, *mentioned]).astype(np.int64)
    places = np.searchsorted(np.ascontiguousarray(rows["node"]), nodes).clip(max=len(rows) - 1)
    is_labelled = rows["node"][places] == nodes
    kept = (nodes != NO_NODE) & (is_labelled | (scored_run.graph is not None))
    items = _items(scored_run, nodes[kept], places[kept])
    conflicts, least_certain = scored_run.people.nodes(IN_CONFLICT), set(unsure.tolist())
    for item, at, has_row in zip(items, places[kept].tolist(), is_labelled[kept], strict=True):
        item.details, item.said = details.get(item.node), said.get(item.node, [])
        kinds = {"explained": item.details, "person": item.said, "conflict": item.node in conflicts}
        if has_row:
            _add_labels(item, scored_run, rows[at], at)
            item.tags += [f"{table.name}:{table.places[at]}" for table in tables if table.places[at] >= 0]
            kinds |= {"unsure": at in least_certain, "llm": rows["by_llm"][at], "failed": rows["failed"][at]}
            kinds["audit-wrong"] = is_audited[at] and item.truth != item.label
            kinds["wrong"] = not is_audited[at] and item.truth not in (None, item.label)
        item.tags += [kind for kind, holds in kinds.items() if holds]
    return sorted(items, key=lambda item: 2 if item.record is None or not item.label else item.record["confidence"])


def _add_labels(item: Item, scored_run: ScoredRun, record: np.void, at: int) -> None:
    classes = scored_run.run.space.classes
    item.record = record
    item.label, item.truth = (
        classes[code] if code >= 0 else NO_CLASS_NAME if code == NO_CLASS else None
        for code in (record["predicted"], record["truth"])
    )
    given = [record["predicted"]] if scored_run.tags is None else scored_run.tags[[at]].indices.tolist()
    item.tags += [f"class:{number}" for number in given]
    item.labels = [] if scored_run.tags is None else [classes[number] for number in given]


def _some_of_each(groups: np.ndarray, shuffled: np.ndarray) -> np.ndarray:
    """Return a few random indices into `groups` for each group number that is not negative."""
    order = shuffled[np.argsort(groups[shuffled], kind="stable")]
    numbers = groups[order]
    return np.asarray(order[(numbers >= 0) & (np.arange(len(order)) - np.searchsorted(numbers, numbers) < _A_ROW)])


def _items(scored_run: ScoredRun, nodes: np.ndarray, places: np.ndarray) -> list[Item]:
    """Without the graph there are no texts, and the ids come from the nodes' `places` among the predictions."""
    if scored_run.graph:
        records = GraphReader(scored_run.graph).records(nodes, _TEXT_CHARS).tolist()
    else:
        records = [(node_id, "", "") for node_id in scored_run.ids.take(places).to_pylist()]
    return [
        Item(node, node_id, full_text(title, text) + "…" * (len(text) == _TEXT_CHARS))
        for node, (node_id, title, text) in zip(nodes.tolist(), records, strict=True)
    ]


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
