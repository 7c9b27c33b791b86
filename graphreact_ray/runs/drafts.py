"""Replacing a finished run's predictions, so that a kill leaves the old run or the new one.

The new files are written to a folder of their own, `metrics.json` last. From then on readers use that folder, until
all of it has been copied into place.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from graphreact_ray.runs.answers import SUMMARY
from graphreact_ray.runs.audit import AUDITED
from graphreact_ray.runs.parts import PREDICTIONS
from graphreact_ray.runs.stored_run import DRAFT, METRICS, REVIEWED, STUDENT, Run


@contextmanager
def drafting(run: Run) -> Iterator[Run]:
    """Yield the run to write to. The caller holds the lease."""
    settle_draft(run)
    yield replace(run, is_draft=True)
    settle_draft(run)


def settle_draft(run: Run) -> None:
    """Put a complete draft in place, and drop any other."""
    draft = run.folder / DRAFT
    if draft.exists(METRICS):
        for name in filter(draft.exists, (PREDICTIONS, STUDENT)):
            run.folder.copy_folder(name, draft / name)
        for name in filter(draft.exists, (REVIEWED, AUDITED, SUMMARY, METRICS)):
            run.folder.copy_file(name, draft)
        draft.delete(METRICS)
    run.folder.delete(DRAFT)
