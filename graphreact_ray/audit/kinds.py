"""The next nodes of an audit: as many as were asked for, or as few as may settle a promise."""

import math

import numpy as np

from graphreact_ray.audit.drawing import audit_with, extended, lacking
from graphreact_ray.audit.precision import acceptance_of
from graphreact_ray.audit.recall import USUAL_RECALL, ClassAudit, class_named
from graphreact_ray.audit.statistics.precision import LARGEST_AUDIT, USUAL_AUDIT, usual_size
from graphreact_ray.errors import logger
from graphreact_ray.graph.format import Graph
from graphreact_ray.labels.audit import UNANSWERED, WAITING, Draw
from graphreact_ray.labels.people import People
from graphreact_ray.run.stored_run import Run

USUAL_SHARE = 0.9
_FIRST_BATCH = 0.4  # of the usual size. Few promises are settled sooner.
_LATER_BATCH = 0.1  # of that size, or of the audit if it is larger. Labels past the end are wasted.


def uniform(run: Run, people: People, count: int | None, seed: int | None) -> tuple[Draw, np.ndarray]:
    """By default the nodes that it is waiting for, if there are any."""
    draw = audit_with(run.store, people, seed, count or USUAL_AUDIT)
    missing = lacking(people, draw)
    return extended(run.store, people, draw, count or (len(missing) if WAITING in missing.values() else USUAL_AUDIT))


def of_class(
    run: Run, graph: Graph, people: People, count: int | None, seed: int | None, name: str, recall: float | None
) -> tuple[Draw, np.ndarray]:
    """With a `recall`, by default as many nodes as that promise is expected to take."""
    audit = ClassAudit.of(run, people, class_named(run, name), seed, graph)
    promise = audit.promise(recall or USUAL_RECALL)
    needed = promise.labels - len(audit.answers)
    count = count or (min(needed, LARGEST_AUDIT) if recall and needed > 0 else USUAL_AUDIT)
    if needed > count:
        logger.warning(
            "%s", f"{count:,} labels are probably too few. {audit.shortfall(promise, recall or USUAL_RECALL)}"
        )
    nodes = audit.extended(count)
    return audit.draw, nodes


def for_promise(
    run: Run, people: People, count: int | None, seed: int | None, precision: float, share: float | None
) -> tuple[Draw, np.ndarray]:
    """No nodes once the promise is settled, either way."""
    size = usual_size(precision)
    draw = audit_with(run.store, people, seed, size, share or USUAL_SHARE)
    share = share or draw.share or USUAL_SHARE
    acceptance = acceptance_of(run, precision, share, draw)
    promise, needless = acceptance.promise, acceptance.needless
    wanted = f"{100 * precision:g}% precision for {100 * share:g}% of the {acceptance.unit}"
    export = f"graphreact export {run.folder} --out labels.csv --precision {precision:g}"
    if promise.more_labels == 0 or acceptance.share >= share:
        logger.info(f"The audit is complete: it promises {wanted}. Now: {export}")
        return draw, np.zeros(0, np.int64)
    missing = lacking(people, draw)
    skipped = sum(state == UNANSWERED for state in missing.values())
    if promise.is_refuted or acceptance.left == len(needless):
        logger.warning(
            f"This audit cannot promise {wanted}, and more labels are unlikely to change that. It promises that for "
            f"{acceptance.share:.0%}: {export}. For more, improve the run with `graphreact review`, or start a fresh "
            "audit with --seed and a smaller --share."
            + f" Its {skipped:,} nodes with no label count as errors; without --precision, they come first."
            * bool(skipped)
        )
        return draw, np.zeros(0, np.int64)
    waiting = len(np.setdiff1d(list(missing), needless))
    batch = math.ceil(_LATER_BATCH * max(size, len(acceptance.audit.asked))) + skipped
    batch = waiting if waiting > skipped else batch if len(acceptance.audit) else math.ceil(_FIRST_BATCH * size)
    logger.info(f"It is still open whether the run has {wanted}. Learn these, and give this command again.")
    return extended(run.store, people, draw, count or batch, needless)
