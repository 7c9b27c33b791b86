"""From people's tables to annotations. A row that the run did not ask for is given, whatever its `ref` says."""

from collections import defaultdict
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from graphreact_ray.analysis.review.reader import IN_MEMORY, Reviewed, read_reviewed
from graphreact_ray.errors import InputError, logger
from graphreact_ray.graph.format import Graph
from graphreact_ray.labels.annotations import AUDIT, GIVEN, PERSON, REVIEW, annotate
from graphreact_ray.labels.audit import UNANSWERED, Draw
from graphreact_ray.labels.people import Label, People, reach
from graphreact_ray.runs.store import Store
from graphreact_ray.selection.reviews import for_audit
from graphreact_ray.tables.reader import Reader
from graphreact_ray.tables.rows import quoted

_SHOWN = 5
_NEARLY_ALL = 0.9  # A person may add a few rows. A table that meets the questions by chance falls far short.
_MOST = 0.75  # of another run's audit. That run may have passed over nodes that it had reviewed.


def read_reviews(
    sources: list[Any], store: Store, people: People, graph: Graph, reader: Reader
) -> tuple[pa.Table, list[Draw]]:
    """The annotations that the tables add, and the draws that they answer, the longest last."""
    tables = [_with_purposes(read_reviewed(source, store, graph, reader), store, people) for source in sources]
    rows = [row for table, _ in tables for row in table]
    _check_agreement(rows)
    rows = _news(rows, people)
    columns = {field.name: [getattr(row, field.name) for row in rows] for field in fields(Label)}
    columns["kind"] = [AUDIT if row.purpose == AUDIT else PERSON for row in rows]
    columns["by"] = [Path(str(row.file)).name for row in rows]
    columns["confidence"] = [1.0 if row.label else None for row in rows]
    draws = sorted((draw for _, draw in tables if draw), key=lambda draw: len(draw.nodes))
    return annotate(graph, people.space, columns["node_index"], **columns), draws


def _with_purposes(rows: list[Reviewed], store: Store, people: People) -> tuple[list[Reviewed], Draw | None]:
    """The rows of one table, and the draw that some of them answer."""
    offered = set(store.offered().tolist())
    claimed = {row.node_index for row in rows if row.purpose == AUDIT}
    plain = {row.node_index for row in rows if row.purpose is None}
    draw = _audit_of(claimed, store, people, rows[0].file) if claimed else _nearest_draw(plain, people)
    drawn = set(draw.nodes) if draw else set()
    if len(plain & (offered | drawn)) < _NEARLY_ALL * len(plain):
        plain = set()
    reviewed = ({row.node_index for row in rows if row.purpose == REVIEW} | plain) & offered
    audited = claimed & drawn
    if draw and _goes_on(draw, audited | plain & drawn, people):
        audited |= plain & drawn - (reviewed if len(reviewed) > len(plain & drawn) else set())

    def settled(row: Reviewed) -> Reviewed:
        if draw and row.node_index in audited and row.purpose in (AUDIT, None):
            return replace(row, purpose=AUDIT, audit=draw.seed)
        return replace(row, purpose=REVIEW if row.node_index in reviewed and row.purpose in (REVIEW, None) else GIVEN)

    return list(map(settled, rows)), draw if audited else None


def _nearest_draw(nodes: set[int], people: People) -> Draw | None:
    draws = people.draws.values()
    return max(draws, key=lambda draw: (len(nodes & set(draw.nodes)), draw is people.audit), default=None)


def _audit_of(nodes: set[int], store: Store, people: People, file: str | None) -> Draw:
    """A run with the same graph and selection draws the same order, so this run may draw that audit now."""
    draw = _nearest_draw(nodes, people)
    if draw and nodes <= set(draw.nodes):
        return draw
    own, _ = for_audit(store, people, round(len(nodes) / _MOST))
    for found in filter(None, (own, draw)):
        if len(nodes & set(found.nodes)) >= _MOST * len(nodes):
            before = people.draws.get(found.seed)
            length = max(reach(found.nodes, nodes), len(before.nodes) if before else 0)
            planned = before.planned if before else len(nodes)
            return found.model_copy(update={"planned": planned, "nodes": found.nodes[:length]})
    raise InputError(
        f"{file} is an audit that {store.folder} did not draw, so it is no fair sample of this run's nodes. Draw "
        "one with `graphreact review --audit`. To teach with these labels instead, remove the column `ref`. "
        "Nothing was learned."
    )


def _goes_on(draw: Draw, nodes: set[int], people: People) -> bool:
    """Whether rows with no `ref` work through the audit, and are not stray corrections that happen to be in it."""
    before = people.answers(draw)
    answered = nodes | {node for node, label in before.items() if label != UNANSWERED}
    return reach(people.sample(draw), nodes) <= max(len(before), 2 * len(answered))


def _check_agreement(rows: list[Reviewed]) -> None:
    firsts: dict[int, Reviewed] = {}
    conflicts = [
        f"{quoted(row.id)} is {quoted(first.label)} in {first.place}, and {quoted(row.label)} in {row.place}"
        for row in rows
        if row.label and (first := firsts.setdefault(row.node_index, row)).label != row.label
    ]
    if conflicts:
        raise InputError(
            f"Labels disagree ({len(conflicts):,}): {'; '.join(conflicts[:_SHOWN])}. Keep one for each node, or give "
            "the files to `learn` one at a time, the one that should count last. Nothing was learned."
        )


def _news(rows: list[Reviewed], people: People) -> list[Reviewed]:
    """Rows that say nothing new are left out, so an earlier file cannot undo a later one."""
    histories = defaultdict(list)
    for said in people.log:
        histories[said.node_index].append(said)
    new = []
    outdated = 0
    for row in rows:
        history = histories[row.node_index]
        if _is_new(row, history):
            history.append(row)
            new.append(row)
        elif row.label:
            outdated += row.label != [said.label for said in history if said.label][-1]
    if outdated:
        logger.warning(
            f"Rows that were learned before, and have been corrected since: {outdated:,}. The corrections stand. "
            "To take one back, give the label in a new file."
        )
    return new


def _is_new(row: Reviewed, history: list[Label]) -> bool:
    if not row.label:
        return not history
    last = next((said for said in reversed(history) if said.label), None)
    if last is None:
        return True
    if last.file == row.file and not (row.file == IN_MEMORY and row.has_ref):  # A person may change a row back.
        return (row.label, row.purpose, row.audit) != (last.label, last.purpose, last.audit)
    return not any(_repeats(row, earlier) for earlier in history)


def _repeats(row: Reviewed, earlier: Label) -> bool:
    """Whether it is the same row of the same table or round."""
    is_same_file = row.file != IN_MEMORY and (row.file == earlier.file or row.file_digest == earlier.file_digest)
    is_same_round = row.has_ref and row.purpose == earlier.purpose
    return (row.label, row.audit) == (earlier.label, earlier.audit) and (is_same_file or is_same_round)
