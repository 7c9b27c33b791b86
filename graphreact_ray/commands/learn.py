"""`learn`: take people's labels into a run, and refit it with no LLM."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from graphreact_ray.config.loading import is_override, load_config
from graphreact_ray.errors import ConfigError
from graphreact_ray.labels.people import People
from graphreact_ray.labels.space import NO_ANSWER
from graphreact_ray.labels.votes import LEARNED
from graphreact_ray.pipeline.fitting import STRATEGIES, open_learner
from graphreact_ray.review.purposes import read_reviews
from graphreact_ray.run.migrations import migrate
from graphreact_ray.run.scoring import write_metrics
from graphreact_ray.run.stored_run import Run
from graphreact_ray.runtime.lease import lease
from graphreact_ray.storage import Location
from graphreact_ray.tables.reader import Reader

_SHOWN = 5


def learn(run: Location, *files: Any, graph: Location | None = None, by: str | None = None) -> dict[str, Any]:
    """Learn from tables with `id` and `label`, and return what changed. Give `graph` if it has moved.

    A table is a file, a data frame, an Arrow table, or a mapping from ids to labels. Among them may stand settings that
    say how the files are written, such as `"source.encoding=cp1251"`. `by` names the reviewer of the rows that
    name none. Without it, each file is a reviewer of its own.
    """
    given = [source for group in files for source in (group if isinstance(group, list | tuple) else [group])]
    reader = Reader(config=load_config(*filter(_is_setting, given)).source)
    sources = [source for source in given if not _is_setting(source)]
    if not sources:
        raise ConfigError("Give at least one table with the columns id and label.")
    opened = Run.open(run)
    opened.check_finished("it cannot learn yet")
    labelled = opened.graph(graph)
    with lease(opened.folder):
        store = opened.store
        store.settle_draft()
        before = store.people()
        rows, draws = read_reviews(sources, by, store, before, labelled, reader)
        nodes, old = store.selected(), _labels(opened)
        after = before
        if rows:
            store = migrate(store, labelled, nodes)
            for draw in draws:
                store.write_draw(draw)
            draft = replace(store, is_draft=True)
            after = store.people().with_rows(rows)
            draft.write_people(after)
            with open_learner(store, labelled, after) as learner:
                figures = STRATEGIES[store.manifest.strategy].label(learner, draft)
                write_metrics(draft, labelled, learner.compute.workers, figures)
            store.settle_draft()
        changes = _changes(before, after, nodes, old, _labels(opened))
    return changes | {"audit": opened.metrics.get("audit")}


def _is_setting(source: Any) -> bool:
    return isinstance(source, str) and source.startswith("source.") and is_override(source)


def _labels(run: Run) -> np.ndarray:
    return run.space.numbers(run.predictions(["label"])["label"])


def _voters(people: People) -> set[tuple[int, str]]:
    return {(node, vote.by) for node, votes in people.votes.items() for vote in votes}


def _without_label(people: People) -> set[tuple[int, str]]:
    last = {(row.node_index, row.by): row for row in people.log if row.is_answer}
    return {key for key, row in last.items() if not row.label}


def _changes(before: People, after: People, nodes: np.ndarray, old: np.ndarray, new: np.ndarray) -> dict[str, Any]:
    had = before.learned(*LEARNED)
    has = after.learned(*LEARNED)
    is_person = np.isin(nodes, list(has))
    moved = (old != new) & ~is_person
    names = dict(enumerate(after.space.classes)) | {NO_ANSWER: "failed"}
    moves = Counter(zip(old[moved].tolist(), new[moved].tolist(), strict=True)).most_common(_SHOWN)
    return {
        "new_labels": len(has.keys() - had.keys()),
        "replaced_labels": sum(has.get(node, label) != label for node, label in had.items()),
        "withdrawn_labels": len(_voters(before) - _voters(after) & _without_label(after)),
        "conflicts": len(after.conflicts),
        "teaching_labels": after.taught,
        "corrected": int(((old != new) & is_person).sum()),
        "others_changed": int(moved.sum()),
        "largest_moves": {f"{names[was]} -> {names[now]}": count for (was, now), count in moves},
    }
