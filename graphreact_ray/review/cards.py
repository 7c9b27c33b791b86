"""Writing the table or the page that a reviewer fills in. A card holds what the reviewer sees of one node."""

import csv
import io
from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from graphreact_ray.config.memory_tables import NO_CLASS_NAME
from graphreact_ray.errors import InputError
from graphreact_ray.graph.format import Graph
from graphreact_ray.graph.ids import NO_NODE
from graphreact_ray.graph.reader import GraphReader
from graphreact_ray.labels.annotations import AUDIT, REVIEW
from graphreact_ray.labels.people import People
from graphreact_ray.labels.space import LabelSpace
from graphreact_ray.outputs import Output
from graphreact_ray.pages.rendering import render
from graphreact_ray.reasoning.ports import full_text
from graphreact_ray.review.choosing import Choice
from graphreact_ray.review.reader import UNSURE, read_reviewed
from graphreact_ray.review.refs import ref_of
from graphreact_ray.run.guide import Guide
from graphreact_ray.run.rounds import SUSPECTS, Round
from graphreact_ray.run.stored_run import Run
from graphreact_ray.tables.reader import Reader
from graphreact_ray.tables.spreadsheet import CSV_ENCODING, as_csv, cell

_TEMPLATES = Path(__file__).parent / "templates"
_COLUMNS = ("id", "text", "suggested", "label", "ref")
_GIVEN = "given"  # This extra column shows the earlier labels, in a review of suspects.
_TEXT_CHARS = 2000
_NEIGHBOUR_CHARS = 160
_NEIGHBOURS = 8


@dataclass
class _Card:
    id: str
    cell: object  # The id as it is written in a CSV file.
    ref: str
    title: str
    text: str
    likeliest: list[tuple[int, float]] = field(default_factory=list)  # Pairs of a class and its probability.
    given: list[dict[str, Any]] = field(default_factory=list)  # The earlier labels, in a review of suspects.
    learned: list[int] = field(default_factory=list)  # The times of the answers that `learn` has had for this node.
    twins: list["_Card"] = field(default_factory=list)
    neighbours: list[dict[str, Any]] = field(default_factory=list)

    @property
    def line(self) -> str:
        return " ".join(full_text(self.title, self.text).split())


def write_table(output: Output, review_round: Round, choice: Choice, people: People, graph: Graph) -> None:
    rows: list[list[str]] = [[*_COLUMNS, _GIVEN]]
    suggestions = people.space.labels_of(choice.probabilities).fill_null("").to_pylist()
    for card, suggested in zip(_cards(GraphReader(graph), review_round, choice, people), suggestions, strict=True):
        given = " / ".join(f"{vote['by']}: {vote['label']}" for vote in card.given)
        rows.append([card.id, card.line, suggested, "", card.ref, given])
    output.write_text(as_csv(row if review_round.kind == SUSPECTS else row[:-1] for row in rows), CSV_ENCODING)


def write_page(output: Output, review_round: Round, choice: Choice, people: People, graph: Graph, run: Run) -> None:
    reader = GraphReader(graph)
    cards = _cards(reader, review_round, choice, people)
    linked = reader.gather("sample", choice.nodes, _NEIGHBOURS, 0)
    records = reader.records(linked[linked != NO_NODE], _NEIGHBOUR_CHARS)
    for at, (node_id, title, text) in zip(np.nonzero(linked != NO_NODE)[0], records, strict=True):
        cards[at].neighbours.append({"id": str(node_id), "text": full_text(title, text)[:_NEIGHBOUR_CHARS]})
    for card, twins in zip(cards, choice.twins.values(), strict=False):
        card.twins = _plain_cards(reader, twins, review_round) if twins else []
    card_of = dict(zip(choice.nodes.tolist(), cards, strict=True))
    for row in (row for row in people.learned if row.node_index in card_of):
        card_of[row.node_index].learned.append(row.time)
    data = {
        "key": review_round.key,
        "round": review_round.number,
        "file": f"{review_round.name}.csv",
        "unsure": UNSURE,
        "cards": list(map(asdict, cards)),
        **_classes(run.space, Guide.of(run.store).descriptions),
    }
    run_name = str(run.folder).rsplit("/", 1)[-1]
    output.write_text(render(_TEMPLATES, "review", data=data, round=review_round, run=run_name))


def _classes(space: LabelSpace, descriptions: dict[str, str]) -> dict[str, Any]:
    names = space.classes if space.other is not None else [*space.classes, NO_CLASS_NAME]
    no_fit = names[-1 if space.other is None else space.other]
    descriptions = {no_fit: "None of the other categories fits"} | descriptions
    classes = [{"name": name, "cell": cell(name), "description": descriptions.get(name, "")} for name in names]
    return {"classes": classes, "noFit": no_fit, "separator": space.tag_separator}


def _cards(reader: GraphReader, review_round: Round, choice: Choice, people: People) -> list[_Card]:
    cards = _plain_cards(reader, choice.nodes.tolist(), review_round)
    ranked = people.space.ranked(choice.probabilities, people.space.suggestions)
    for card, node, row, best in zip(cards, choice.nodes.tolist(), choice.probabilities, ranked, strict=True):
        card.likeliest = [(number, round(float(row[number]), 3)) for number in best[best >= 0].tolist()]
        for vote in people.votes[node] if review_round.kind == SUSPECTS else ():
            card.given.append({"by": vote.by, "label": vote.label, "second": vote.second_label, "note": vote.note})
    return cards


def _plain_cards(reader: GraphReader, nodes: list[int], review_round: Round | None) -> list[_Card]:
    purpose, number = (REVIEW, review_round.number) if review_round and review_round.kind != AUDIT else (AUDIT, None)
    return [
        _Card(str(name), cell(str(name)), ref_of(purpose, name, number), title, text + "…" * (len(text) == _TEXT_CHARS))
        for name, title, text in reader.records(nodes, _TEXT_CHARS)
    ]


def release_if_learned(output: Output, run: Run, people: People, graph: Graph) -> None:
    """Allow a filled-in table to be overwritten by the next one, if the run has learned all that the person added.

    It raises `InputError` if the table holds labels that the run has not learned.
    """
    try:
        rows = read_reviewed(output.folder / output.name, run.store, graph, Reader(), Counter())
    except InputError:
        return
    if not rows or not all(row.has_ref for row in rows):
        return
    learned = {(row.node_index, row.label, row.status) for row in people.learned}
    if any(row.is_answer and (row.node_index, row.label, row.status) not in learned for row in rows):
        raise InputError(
            f"{output} holds labels that {run.folder} has not learned. "
            "Give it to `graphreact learn` first, or give --out another file."
        )
    if _is_as_written(output, _plain_cards(GraphReader(graph), [row.node_index for row in rows], None)):
        output.release()


def _is_as_written(output: Output, cards: list[_Card]) -> bool:
    """Return whether only the labels were edited. A remark in a text cell or an added column must not be lost."""
    content = output.folder.read_bytes(output.name).decode(CSV_ENCODING, "replace")
    header, *rows = csv.reader(io.StringIO(content, newline=""))
    return set(header) <= {*_COLUMNS, _GIVEN} and all(
        len(row) <= len(header) and dict(zip(header, row, strict=False)).get("text") in (None, cell(card.line))
        for row, card in zip(rows, cards, strict=False)
    )
