"""`learn`: take people's labels into a run, and refit it with no LLM."""

import logging
from collections import Counter
from typing import Any

import numpy as np

from graphreact_ray.analysis.opening import open_student, require_graph
from graphreact_ray.config.layers import is_override
from graphreact_ray.config.loading import load_config
from graphreact_ray.errors import ConfigError, InputError
from graphreact_ray.graph.format import Graph
from graphreact_ray.runs.carrying import record_texts
from graphreact_ray.runs.drafts import drafting, settle_draft
from graphreact_ray.runs.parts import NO_ANSWER, class_numbers
from graphreact_ray.runs.people import People
from graphreact_ray.runs.purposes import with_purposes
from graphreact_ray.runs.refs import AUDIT, GIVEN, REVIEW
from graphreact_ray.runs.review_reader import read_reviewed
from graphreact_ray.runs.reviews import Reviewed, Reviews
from graphreact_ray.runs.scoring import score_run
from graphreact_ray.runs.stored_run import METRICS, Run
from graphreact_ray.runtime.lease import lease
from graphreact_ray.storage import Location
from graphreact_ray.strategies.choice import refit
from graphreact_ray.tables.reader import Reader
from graphreact_ray.tables.rows import quoted

logger = logging.getLogger(__name__)
_SHOWN = 5


def learn(run: Location, *files: Any, graph: Location | None = None) -> dict[str, Any]:
    """Learn from tables with `id` and `label`, and return what changed. Give `graph` if it has moved.

    A table is a file, a data frame, an Arrow table, or a mapping from ids to labels. Among them may stand settings that
    say how the files are written, such as `"source.encoding=cp1251"`.
    """
    given = [source for group in files for source in (group if isinstance(group, list | tuple) else [group])]
    reader = Reader(config=load_config(*filter(_is_setting, given)).source)
    sources = [source for source in given if not _is_setting(source)]
    if not sources:
        raise ConfigError("Give at least one table with the columns id and label.")
    opened = Run.open(run)
    opened.check_finished("it cannot learn yet")
    labelled_graph = require_graph(opened, graph)
    with lease(opened.folder):
        settle_draft(opened)
        before = People.of(opened)
        nodes, old_labels = _labels(opened)
        reviews = _with_sources(before, sources, labelled_graph, reader)
        if len(reviews) > len(before.reviews):
            before.settle_draws()
            with drafting(opened) as draft, open_student(draft, labelled_graph, nodes) as stage:
                reviews.write(draft)
                of_strategy = refit(stage)
                record_texts(draft, labelled_graph)
                draft.current.write_json(METRICS, score_run(draft, labelled_graph, of_strategy))
        changes = _changes(before, People.of(opened), nodes, old_labels, _labels(opened)[1])
    metrics = opened.metrics
    for warning in metrics.get("warnings", []):
        logger.warning("%s", warning)
    return changes | {"audit": metrics.get("audit")}


def _is_setting(source: Any) -> bool:
    return isinstance(source, str) and source.startswith("source.") and is_override(source)


def _with_sources(people: People, sources: list[Any], graph: Graph, reader: Reader) -> Reviews:
    tables = [with_purposes(read_reviewed(source, people.run, graph, reader), people) for source in sources]
    rows = [row for table, _ in tables for row in table]
    _check_agreement(rows)
    for draw in sorted((draw for _, draw in tables if draw), key=lambda draw: len(draw.nodes)):
        if draw != people.draws.get(draw.seed):
            draw.save(people.run)
    return people.reviews.with_rows(rows)


def _check_agreement(rows: list[Reviewed]) -> None:
    firsts: dict[int, Reviewed] = {}
    conflicts = [
        f"{quoted(row.id)} is {quoted(first.label)} in {first.place}, and {quoted(row.label)} in {row.place}"
        for row in rows
        if row.label and (first := firsts.setdefault(row.node, row)).label != row.label
    ]
    if conflicts:
        raise InputError(
            f"Labels disagree ({len(conflicts):,}): {'; '.join(conflicts[:_SHOWN])}. Keep one for each node, or give "
            "the files to `learn` one at a time, the one that should count last. Nothing was learned."
        )


def _labels(run: Run) -> tuple[np.ndarray, np.ndarray]:
    rows = run.predictions(["node_index", "label"])
    return np.asarray(rows["node_index"]), class_numbers(rows["label"], run.manifest.classes)


def _changes(before: People, after: People, nodes: np.ndarray, old: np.ndarray, new: np.ndarray) -> dict[str, Any]:
    had = before.learned(REVIEW, AUDIT, GIVEN)
    has = after.learned(REVIEW, AUDIT, GIVEN)
    is_person = np.isin(nodes, list(has))
    moved = (old != new) & ~is_person
    names = dict(enumerate(after.run.manifest.classes)) | {NO_ANSWER: "failed"}
    moves = Counter(zip(old[moved].tolist(), new[moved].tolist(), strict=True)).most_common(_SHOWN)
    return {
        "new_labels": len(has.keys() - had.keys()),
        "replaced_labels": sum(has[node] != label for node, label in had.items()),
        "teaching_labels": len(after.teaching.keys() & after.learned(REVIEW, GIVEN).keys()),
        "corrected": int(((old != new) & is_person).sum()),
        "others_changed": int(moved.sum()),
        "largest_moves": {f"{names[was]} -> {names[now]}": count for (was, now), count in moves},
    }
