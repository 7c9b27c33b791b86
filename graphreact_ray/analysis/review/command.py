"""`review`: choose nodes, and write what a person sees of each."""

import csv
import io
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from graphreact_ray.analysis.pages import render
from graphreact_ray.analysis.review.reader import read_reviewed, ref_of
from graphreact_ray.errors import ConfigError, InputError, StorageError, logger
from graphreact_ray.graph.format import NO_NODE, Graph
from graphreact_ray.graph.reader import GraphReader
from graphreact_ray.labels.annotations import AUDIT, REVIEW
from graphreact_ray.labels.people import People
from graphreact_ray.labels.promise import LARGEST_AUDIT, USUAL_AUDIT
from graphreact_ray.labels.space import NO_CLASS_NAME
from graphreact_ray.outputs import Output
from graphreact_ray.reasoning.ports import full_text
from graphreact_ray.reasoning.prompts import NO_FIT
from graphreact_ray.runs.store import PREDICTIONS
from graphreact_ray.runs.stored_run import Run
from graphreact_ray.selection.reviews import for_audit, for_review
from graphreact_ray.storage import Location, fingerprint
from graphreact_ray.strategies.choice import open_learner
from graphreact_ray.students.saved import stored_student
from graphreact_ray.tables.reader import Reader
from graphreact_ray.tables.spreadsheet import CSV_ENCODING, as_csv, cell

_TEACHING_NODES = 25
_TEMPLATES = Path(__file__).parent / "templates"
_COLUMNS = ("id", "text", "suggested", "label", "ref")
_TEXT_CHARS = 2000
_NEIGHBOUR_CHARS = 160
_NEIGHBOURS = 8
_LIKELIEST = 5


@dataclass
class Card:
    id: str
    ref: str
    title: str
    text: str
    likeliest: list[tuple[int, float]] = field(default_factory=list)  # class and probability; none in an audit
    neighbours: list[dict[str, Any]] = field(default_factory=list)


def review(
    run: Location,
    out: Location,
    count: int | None = None,
    audit: bool = False,
    seed: int | None = None,
    graph: Location | None = None,
) -> int:
    """Write nodes for a person to label to a `.csv` or `.html` file, and return their number.

    They are those that would teach most, or with `audit` a uniform sample. Give `graph` if it has moved.
    """
    if count is None:
        count = USUAL_AUDIT if audit else _TEACHING_NODES
    if not 0 < count <= LARGEST_AUDIT or not 0 <= (seed or 0) < 2**63:
        raise ConfigError(f"Give a --count from 1 to {LARGEST_AUDIT:,}, and no negative --seed.")
    opened = Run.open(run)
    opened.check_finished("it cannot be reviewed yet")
    output = Output.at(out, "review")
    if not output.has_ending(".csv", ".html", ".htm"):
        raise ConfigError(f"Cannot tell a format from {output.name}. End the name with .csv or .html.")
    is_table = output.has_ending(".csv")
    labelled_graph = opened.graph(graph)
    store = opened.store
    people = store.people()
    if is_table and not output.is_free:
        _release_if_learned(output, opened, people, labelled_graph)
    output.check()
    if audit:
        draw, nodes = for_audit(store, people, count, seed)
        store.write_draw(draw)
    else:
        seed = opened.manifest.identity["select.seed"] if seed is None else seed
        with open_learner(store, labelled_graph, people) as learner:
            learner = replace(learner, start=stored_student(store))
            nodes = for_review(store, people, learner.features.read, count, seed, learner.contested())
        with suppress(StorageError):  # A run that cannot be written to cannot learn the answers either.
            store.record_offer(nodes)
    if not len(nodes):
        raise InputError(f"{opened.folder} has no node left to review: each has a person's label, or awaits an audit.")
    if len(nodes) < count:
        logger.info("Only %s nodes are left to review", f"{len(nodes):,}")
    cards = cards_of(opened, labelled_graph, nodes, AUDIT if audit else REVIEW, with_neighbours=not is_table)
    if is_table:
        suggested = [opened.space.classes[card.likeliest[0][0]] if card.likeliest else "" for card in cards]
        rows = [(card.id, _text(card), best, "", card.ref) for card, best in zip(cards, suggested, strict=True)]
        output.write_text(as_csv([_COLUMNS, *rows]), CSV_ENCODING)
    else:
        _write_page(output, cards, opened, audit, store.descriptions())
    return len(nodes)


def _release_if_learned(output: Output, run: Run, people: People, graph: Graph) -> None:
    """A filled-in review may make way for the next, once the run has all that the person added to it."""
    try:
        rows = read_reviewed(output.folder / output.name, run.store, graph, Reader())
    except InputError:
        return
    if not rows or not all(row.has_ref for row in rows):
        return
    learned = {(row.node_index, row.label) for row in people.log}
    if any(row.label and (row.node_index, row.label) not in learned for row in rows):
        raise InputError(
            f"{output} holds labels that {run.folder} has not learned. "
            "Give it to `graphreact learn` first, or give --out another file."
        )
    if _is_as_written(output, cards_of(run, graph, np.array([row.node_index for row in rows]), AUDIT, False)):
        output.release()


def _is_as_written(output: Output, cards: list[Card]) -> bool:
    """But for its labels. A note in a cell or in a column of its own would be lost."""
    content = output.folder.read_bytes(output.name).decode(CSV_ENCODING, "replace")
    header, *rows = csv.reader(io.StringIO(content, newline=""))
    return set(header) <= set(_COLUMNS) and all(
        len(row) <= len(header) and dict(zip(header, row, strict=False)).get("text") in (None, cell(_text(card)))
        for row, card in zip(rows, cards, strict=False)
    )


def _text(card: Card) -> str:
    return " ".join(full_text(card.title, card.text).split())


def _write_page(output: Output, cards: list[Card], run: Run, is_audit: bool, descriptions: dict[str, str]) -> None:
    classes = run.space.classes if run.space.other is not None else [*run.space.classes, NO_CLASS_NAME]
    no_fit = len(classes) - 1 if run.space.other is None else run.space.other
    descriptions = {classes[no_fit]: NO_FIT} | descriptions
    stem = output.name.rsplit(".", 1)[0]
    data = {
        "key": fingerprint(run.manifest.identity["graph"], run.manifest.classes, [card.ref for card in cards]),
        "file": f"{stem}.csv",
        "classes": [{"name": c, "cell": cell(c), "description": descriptions.get(c, "")} for c in classes],
        "noFit": no_fit,
        "cards": [vars(card) | {"cell": cell(card.id)} for card in cards],
    }
    output.write_text(render(_TEMPLATES, "review", data=data, title=stem, is_audit=is_audit))


def cards_of(run: Run, graph: Graph, nodes: np.ndarray, purpose: str, with_neighbours: bool) -> list[Card]:
    """An audit's cards hold nothing that the run predicted, since a suggestion would sway the person."""
    reader = GraphReader(graph)
    cards = [
        Card(str(node_id), ref_of(purpose, node_id), title, text + ("…" if len(text) == _TEXT_CHARS else ""))
        for node_id, title, text in reader.records(nodes, _TEXT_CHARS)
    ]
    if purpose != AUDIT:
        store = run.store
        probabilities = run.space.matrix(store.parts().rows_of(PREDICTIONS, nodes, store.selected()))
        for card, row, best in zip(cards, probabilities, run.space.ranked(probabilities, _LIKELIEST), strict=True):
            card.likeliest = [(number, round(float(row[number]), 3)) for number in best[best >= 0].tolist()]
    if with_neighbours:
        linked = reader.gather("sample", nodes, _NEIGHBOURS, 0)
        records = reader.records(linked[linked != NO_NODE], _NEIGHBOUR_CHARS)
        for at, (node_id, title, text) in zip(np.nonzero(linked != NO_NODE)[0], records, strict=True):
            cards[at].neighbours.append({"id": str(node_id), "text": full_text(title, text)[:_NEIGHBOUR_CHARS]})
    return cards
