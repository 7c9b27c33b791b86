"""Copying all that a run has paid for into a run with other classes: its answers, traces, ledger and reviews."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.labels.annotations import AUDIT, PERSON, REVIEW, tabulate
from graphreact_ray.labels.change import ClassChange
from graphreact_ray.labels.people import IN_CONFLICT, People
from graphreact_ray.labels.space import as_lists
from graphreact_ray.run.rounds import CLOSED, read_rounds, write_round
from graphreact_ray.run.settings import StoredSettings
from graphreact_ray.run.store import ANNOTATIONS, CALIBRATION, SPENT, TRACES, Parts, Store, scores_file
from graphreact_ray.runtime.workers import Workers


def copy_history(old: Store, new: Store, change: ClassChange, workers: Workers) -> None:
    """Copy the old run's history into the new run. Both must have the same graph and selection.

    The new run's manifest is changed too, but not saved.
    """
    for name in ("part_size", "templates", "seconds", "changes", "teachers"):
        setattr(new.manifest, name, getattr(old.manifest, name))
    for below in (None, CALIBRATION):
        _copy_parts(old.parts(below), new.parts(below), change, workers)
    _copy_people(old, new, change)
    new.write_ledger(old.ledger())
    if old.folder.exists(SPENT):
        new.folder.copy_file(SPENT, old.folder)
    StoredSettings.of(old).reclassed(new.spec.config.policy).save(new.folder)


def _copy_parts(old: Parts, new: Parts, change: ClassChange, workers: Workers) -> None:
    def copy(number: int) -> None:
        new.write(TRACES, number, old.table(TRACES, number))
        new.write(ANNOTATIONS, number, change.translated(old.table(ANNOTATIONS, number)))

    list(old.mapped(ANNOTATIONS, copy, workers))


def _copy_people(old: Store, new: Store, change: ClassChange) -> None:
    """Copy people's labels, audits and review rounds.

    After a split, an addition or a drop, an audit no longer counts, since its reviewers chose from other classes. Its
    labels then become a review's.
    """
    people = old.people()
    rows = _with_shared_doubt(change, people)
    rounds = read_rounds(old)
    if change.keeps_meanings:
        for draw in people.draws.values():
            labels = (change.renamed(change.old.label_of(code)) for code in draw.given.values())
            given = dict(zip(draw.given, map(change.new.code, labels), strict=True))
            new.write_draw(draw.model_copy(update={"given": given, "of_class": change.whole(draw.of_class)}))
            if draw.of_class:
                new.folder.copy_file(scores_file(draw), old.folder)
    else:
        purposes = pc.replace_substring(rows["purpose"], AUDIT, REVIEW)
        rows = tabulate(rows.schema, rows, purpose=purposes, kind=PERSON, audit=None)
        rounds = [each.model_copy(update={"nodes": [], "twins": [], "seed": None, "kind": CLOSED}) for each in rounds]
    for each in rounds:
        write_round(new, each)
    new.write_people(replace(people, rows=rows))


def _with_shared_doubt(change: ClassChange, people: People) -> pa.Table:
    """Return people's annotations in the new classes.

    If reviewers disagreed on a node and the change makes one of their labels ambiguous, none of them decides the node.
    Each of their labels may then mean any class that one of them named.
    """
    rows = change.translated(people.rows)
    one_of, probabilities = rows["one_of"].to_pylist(), change.new.matrix(rows)
    for votes in people.votes_on(IN_CONFLICT).values():
        places = [vote.place for vote in votes]
        if any(one_of[at] is not None for at in places) or change.added:
            names = change.after(name for vote in votes for name in change.old.names_in(str(vote.label)))
            names = tuple(name for name in names if name in change.new.classes)
            named = np.isin(change.new.classes, names)
            for at in places:
                one_of[at], probabilities[at] = names, named * change.new.share_of_each(len(names))
    return tabulate(rows.schema, rows, one_of=one_of, probabilities=as_lists(probabilities))
