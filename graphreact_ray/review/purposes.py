"""From people's tables to annotations. A row that the run did not ask for is given, whatever its `ref` says."""

from dataclasses import replace
from typing import Any

import pyarrow as pa

from graphreact_ray.audit.recognising import claimed_draw, continues_audit, nearest_draw
from graphreact_ray.errors import InputError
from graphreact_ray.graph.format import Graph
from graphreact_ray.labels.annotations import AUDIT, GIVEN, PERSON, REVIEW, annotate
from graphreact_ray.labels.draw import Draw
from graphreact_ray.labels.people import People
from graphreact_ray.labels.votes import STORED
from graphreact_ray.review.changes import new_rows, with_names
from graphreact_ray.review.reader import ReviewedRow, read_reviewed
from graphreact_ray.run.rounds import SUSPECTS, Round, read_rounds
from graphreact_ray.run.store import Store
from graphreact_ray.tables.reader import Reader

_NEARLY_ALL = 0.9  # A person may add a few rows. A table that meets the questions by chance falls far short.


def read_reviews(
    sources: list[Any], by: str | None, store: Store, people: People, graph: Graph, reader: Reader
) -> tuple[pa.Table, list[Draw]]:
    """The annotations that the tables add, and the draws that they answer, the longest last."""
    rounds = read_rounds(store)
    tables = [_with_purposes(read_reviewed(source, store, graph, reader), rounds, store, people) for source in sources]
    rows = new_rows(with_names([table for table, _ in tables], by, people), people)
    columns = {name: [getattr(row, name) for row in rows] for name in STORED}
    columns["kind"] = [AUDIT if row.purpose == AUDIT else PERSON for row in rows]
    columns["confidence"] = [1.0 if row.label else None for row in rows]
    draws = sorted((draw for _, draw in tables if draw), key=lambda draw: len(draw.nodes))
    return annotate(graph, people.space, columns["node_index"], **columns), draws


def _with_purposes(
    rows: list[ReviewedRow], rounds: list[Round], store: Store, people: People
) -> tuple[list[ReviewedRow], Draw | None]:
    """The rows of one table, and the draw that some of them answer."""
    claimed = {row.node_index for row in rows if row.purpose == AUDIT}
    plain = {row.node_index for row in rows if row.purpose is None}
    asker = _rounds_that_asked(rows, rounds)
    first = store.class_history().first_review
    for row in (row for row in rows if row.label and row.round and row.round < first):
        raise InputError(
            f"{row.where} is from a review before the classes were changed, so its label may mean something else now. "
            "If the earlier run has not learned it, give it to that one, and `reclass` again. Nothing was learned."
        )
    draw = claimed_draw(claimed, store, people, rows[0].file) if claimed else nearest_draw(plain, people)
    drawn = set(draw.nodes) if draw else set()
    if len(plain & (asker.keys() | drawn)) < _NEARLY_ALL * len(plain):
        plain = set()
    reviewed = ({row.node_index for row in rows if row.purpose == REVIEW} | plain) & asker.keys()
    audited = claimed & drawn
    if draw and continues_audit(draw, audited | plain & drawn, people):
        settling = {node for node in reviewed if asker[node].kind == SUSPECTS}
        audited |= plain & drawn - (reviewed if len(reviewed) > len(plain & drawn) else settling)
    batches = {node: turn.number for turn in rounds if draw and turn.seed == draw.seed for node in turn.nodes}
    measured = {row.node_index: row.audit for row in people.learned if row.label and row.audit is not None}

    def settled(row: ReviewedRow) -> ReviewedRow:
        node = row.node_index
        if draw and node in audited and row.purpose in (AUDIT, None):
            return replace(row, purpose=AUDIT, audit=draw.seed, round=batches.get(node))
        if node not in reviewed or row.purpose not in (REVIEW, None):
            return replace(row, purpose=GIVEN, round=None)
        turn = asker[node]
        seed = measured.get(node) if turn.kind == SUSPECTS else None  # An audit's node must not come to teach.
        purpose = REVIEW if seed is None else AUDIT
        return replace(row, purpose=purpose, audit=seed, round=turn.number, settles=turn.settles)

    return list(map(settled, rows)), draw if audited else None


def _rounds_that_asked(rows: list[ReviewedRow], rounds: list[Round]) -> dict[int, Round]:
    """By node: the review that its `ref` names, or else the one that has most of the table."""
    nodes = {row.node_index for row in rows}
    reviews = [(turn, nodes & turn.offered) for turn in rounds if turn.kind != AUDIT]
    reviews.sort(key=lambda pair: len(pair[1]))
    named = {row.node_index: row.round for row in rows}
    found: dict[int, Round] = {}
    for turn, asked in reviews:
        if turn.kind != SUSPECTS or len(asked) >= _NEARLY_ALL * len(nodes):
            found |= {node: turn for node in asked if not (named[node] and turn.settles)}
    return found | {node: turn for turn, asked in reviews for node in asked if named[node] == turn.number}
