"""`learn`: take people's labels into a run, and refit it with no LLM."""

from dataclasses import replace
from typing import Any

import numpy as np

from graphreact_ray.config.loading import is_override, load_config
from graphreact_ray.errors import ConfigError
from graphreact_ray.pipeline.fitting import fit_or_load
from graphreact_ray.pipeline.metrics import strategy_figures, write_metrics
from graphreact_ray.pipeline.resolving import resolve_all
from graphreact_ray.review.outcome import what_changed
from graphreact_ray.review.purposes import read_reviews
from graphreact_ray.run.migrations import migrate
from graphreact_ray.run.stored_run import Run
from graphreact_ray.runtime.lease import lease
from graphreact_ray.storage import Location
from graphreact_ray.student.learning import open_learner
from graphreact_ray.tables.reader import Reader


def learn(run: Location, *files: Any, graph: Location | None = None, by: str | None = None) -> dict[str, Any]:
    """Learn from tables with `id` and `label`, and return what changed. Give `graph` if it has moved.

    A table is a file, a data frame, an Arrow table, or a mapping from ids to labels. `files` may also hold settings
    that say how the files are written, such as `"source.encoding=cp1251"`. `by` names the reviewer of the rows that
    name none. Without it, each file counts as a separate reviewer.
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
        rows, draws, tally = read_reviews(sources, by, store, before, labelled, reader)
        nodes, old = store.selected(), _labels(opened)
        after = before
        if rows:
            store = migrate(store, labelled, nodes)
            for draw in draws:
                store.write_draw(draw)
            # Writing to a draft means that a kill leaves either the old run or the new one, never a mixture.
            draft = replace(store, is_draft=True)
            after = store.people().with_rows(rows)
            draft.write_people(after)
            with open_learner(store, labelled, after) as learner:
                learned = fit_or_load(learner)
                resolve_all(learner, learned, draft)
                write_metrics(draft, learner.compute, strategy_figures(learned, draft))
            store.settle_draft()
        changes = what_changed(before, after, nodes, old, _labels(opened))
    return {"rows": dict(tally.most_common())} | changes | {"audit": opened.metrics.get("audit")}


def _is_setting(source: Any) -> bool:
    return isinstance(source, str) and source.startswith("source.") and is_override(source)


def _labels(run: Run) -> np.ndarray:
    return run.space.numbers(run.predictions(["label"])["label"])
