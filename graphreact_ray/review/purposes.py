"""Turning reviewers' tables into annotations, each with a purpose: `review`, `audit` or `given`.

A row that the run did not ask for is `given`, whatever its `ref` says.
"""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa

from graphreact_ray.audit.recognising import claimed_draw, continues_audit, nearest_draw
from graphreact_ray.errors import InputError, logger
from graphreact_ray.graph.format import Graph
from graphreact_ray.labels.annotations import AUDIT, GIVEN, PERSON, REVIEW, annotate
from graphreact_ray.labels.draw import Draw
from graphreact_ray.labels.people import People
from graphreact_ray.labels.votes import STORED
from graphreact_ray.review.changes import new_rows, under_former_names, with_names
from graphreact_ray.review.downloads import later_downloads
from graphreact_ray.review.reader import ReviewedRow, read_reviewed
from graphreact_ray.run.rounds import SUSPECTS, Round, read_rounds
from graphreact_ray.run.store import Store
from graphreact_ray.tables.reader import Reader

# A table answers a round if this share of its rows was asked for. A person may add a few rows, whereas a table that
# overlaps with the round by chance falls far short.
_NEARLY_ALL = 0.9


def read_reviews(
    sources: list[Any], by: str | None, store: Store, people: People, graph: Graph, reader: Reader
) -> tuple[pa.Table, list[Draw], Counter[str]]:
    """Return the annotations that the tables add, the audit draws that they answer, and what became of their rows.

    The longest draw comes last.
    """
    rounds = read_rounds(store)
    tally: Counter[str] = Counter()

    def read(source: Any, counts: Counter[str]) -> tuple[list[ReviewedRow], Draw | None]:
        return _with_purposes(read_reviewed(source, store, graph, reader, counts), rounds, store, people)

    tables = [read(source, tally) for source in sources]
    for copy in later_downloads(sources):
        with suppress(InputError):  # It is then no download from this run's page.
            table, draw = read(copy, Counter())
            if any(row.has_time for row in table) and all(row.purpose != GIVEN for row in table):
                logger.info(f"Also reading {copy}, which a browser saved later from this run's page")
                tables.append((table, draw))
    said = with_names([table for table, _ in tables], by, people)
    rows = new_rows(said, people, tally)
    rows += new_rows(under_former_names(said, people), people, Counter())
    columns = {name: [getattr(row, name) for row in rows] for name in STORED}
    columns["kind"] = [AUDIT if row.purpose == AUDIT else PERSON for row in rows]
    columns["confidence"] = [1.0 if row.label else None for row in rows]
    draws = sorted((draw for _, draw in tables if draw), key=lambda draw: len(draw.nodes))
    return annotate(graph, people.space, columns["node_index"], **columns), draws, +tally


def _with_purposes(
    rows: list[ReviewedRow], rounds: list[Round], store: Store, people: People
) -> tuple[list[ReviewedRow], Draw | None]:
    """Return one table's rows with their real purposes, and the audit draw that some of them answer, if any."""
    claimed = {row.node_index for row in rows if row.purpose == AUDIT}
    unmarked = {row.node_index for row in rows if row.purpose is None}
    round_of = _rounds_that_asked(rows, rounds)
    first_valid_round = store.class_history().first_review
    for row in (row for row in rows if row.label and row.round and row.round < first_valid_round):
        raise InputError(
            f"{row.where} is from a review before the classes were changed, so its label may mean something else now. "
            "If the earlier run has not learned it, give it to that one, and `reclass` again. Nothing was learned."
        )
    draw = claimed_draw(claimed, store, people, rows[0].file) if claimed else nearest_draw(unmarked, people)
    drawn = set(draw.nodes) if draw else set()
    if len(unmarked & (round_of.keys() | drawn)) < _NEARLY_ALL * len(unmarked):
        unmarked = set()
    reviewed = ({row.node_index for row in rows if row.purpose == REVIEW} | unmarked) & round_of.keys()
    audited = claimed & drawn
    if draw and continues_audit(draw, audited | unmarked & drawn, people):
        settling = {node for node in reviewed if round_of[node].kind == SUSPECTS}
        audited |= unmarked & drawn - (reviewed if len(reviewed) > len(unmarked & drawn) else settling)
    batches = {
        node: review_round.number
        for review_round in rounds
        if draw and review_round.seed == draw.seed
        for node in review_round.nodes
    }
    audit_seed_of = {row.node_index: row.audit for row in people.learned if row.label and row.audit is not None}

    def with_purpose(row: ReviewedRow) -> ReviewedRow:
        node = row.node_index
        if draw and node in audited and row.purpose in (AUDIT, None):
            return replace(row, purpose=AUDIT, audit=draw.seed, round=batches.get(node))
        if node not in reviewed or row.purpose not in (REVIEW, None):
            return replace(row, purpose=GIVEN, round=None)
        review_round = round_of[node]
        # An audited node keeps the purpose `audit`, since the student must never learn from it.
        seed = audit_seed_of.get(node) if review_round.kind == SUSPECTS else None
        purpose = REVIEW if seed is None else AUDIT
        return replace(row, purpose=purpose, audit=seed, round=review_round.number, settles=review_round.settles)

    return list(map(with_purpose, rows)), draw if audited else None


def _rounds_that_asked(rows: list[ReviewedRow], rounds: list[Round]) -> dict[int, Round]:
    """Return each node's round of review: the one that its `ref` names, or else the one with most of the table."""
    nodes = {row.node_index for row in rows}
    reviews = [(review_round, nodes & review_round.offered) for review_round in rounds if review_round.kind != AUDIT]
    reviews.sort(key=lambda pair: len(pair[1]))
    named = {row.node_index: row.round for row in rows}
    found: dict[int, Round] = {}
    for review_round, asked in reviews:
        if review_round.kind != SUSPECTS or len(asked) >= _NEARLY_ALL * len(nodes):
            found |= {node: review_round for node in asked if not (named[node] and review_round.settles)}
    return found | {
        node: review_round for review_round, asked in reviews for node in asked if named[node] == review_round.number
    }
