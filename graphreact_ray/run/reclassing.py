"""Copying all that a run has paid for into a new run with other classes."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.config.loading import dump_config
from graphreact_ray.config.schema import APPLY, CASCADE, Config, EvidenceConfig
from graphreact_ray.labels.annotations import AUDIT, IS_OPEN, OPENING, PERSON, REVIEW, tabulate
from graphreact_ray.labels.change import Change
from graphreact_ray.labels.people import People
from graphreact_ray.labels.space import as_lists
from graphreact_ray.run.class_history import ClassHistory, LeftOpen, Sense
from graphreact_ray.run.rounds import CLOSED, read_rounds, write_round
from graphreact_ray.run.settings import StoredSettings
from graphreact_ray.run.store import (
    ANNOTATIONS,
    CALIBRATION,
    CONFIG,
    DESCRIPTIONS,
    FORMAT,
    PREDICTED_FROM,
    RECLASSED_FROM,
    SPENT,
    TRACES,
    Parts,
    Store,
    scores_file,
)
from graphreact_ray.runtime.workers import Workers
from graphreact_ray.storage import Folder, fingerprint

_OPEN = ["node_index", *OPENING]
_MOST_OPEN = 10_000  # nodes of each kind
_BEARS = 0.25  # the probability of the changed classes from which a node is open
_FEWEST_OPEN = 50  # A new class may be likely nowhere yet.


@dataclass(frozen=True)
class Reclassing:
    old: Store
    change: Change
    described: dict[str, str]  # by the changes

    @property
    def descriptions(self) -> dict[str, str]:
        """A merged class has those of its parts, and a part of a split one has none but its own."""
        before = self.old.descriptions()
        texts = {
            new: [before[name] for name in self._sources(new) if name in before] for new in self.change.new.classes
        }
        return {name: "; ".join(own) for name, own in texts.items() if own} | self.described

    def history(self, graph_classes: list[str]) -> ClassHistory:
        change, before = self.change, self.old.class_history()
        known = dict(zip(change.old.classes, before.senses_of(change.old, self.old.descriptions()), strict=True))
        senses = {}
        for name in change.new.classes:
            own = [sense for source in self._sources(name) for sense in known[source]]
            if name in change.unsettled or (len(own) == 1 and name in self.described):  # The new wording counts.
                own = [Sense(name=name, examples=[] if name in change.unsettled else own[0].examples)]
            elif own and any(name in change.after([source]) for source in change.unsettled):
                own.append(Sense(name=name, description=self.described.get(name, "")))
            if own and (len(own) > 1 or own[0].name != name or own[0].examples):
                senses[name] = own
        true_classes = {name: self._whole(now) for name, now in before.classes_now(graph_classes, change.old).items()}
        update = {"senses": senses, "true_classes": true_classes, "is_reclassed": True}
        if not change.keeps_meanings:
            first_review = max((each.number for each in read_rounds(self.old)), default=0) + 1
            update |= {"meanings": before.meanings + 1, "first_review": first_review}
        return before.model_copy(update=update)

    def copy(self, folder: Folder, origin: str, history: ClassHistory, config: Config, workers: Workers) -> Store:
        """`run.json` comes last, so that no command takes a part of the copy for a run."""
        space, descriptions = self.change.new, self.descriptions
        other = None if space.other is None else space.classes[space.other]
        policy = config.policy.replace(other=other, classes={"label": list(space.classes)})
        identity = {key: value for key, value in self.old.manifest.identity.items() if key != PREDICTED_FROM}
        identity |= {"policy.other": other, "policy.classes": fingerprint(space.classes), RECLASSED_FROM: origin}
        identity["evidence.descriptions"] = history.digest(descriptions)
        strategy = self.old.manifest.strategy
        if strategy == APPLY:  # Its answers cover only some nodes, and it now fits a student of its own.
            strategy, identity["policy.name"], policy = CASCADE, CASCADE, policy.replace(name=CASCADE)
        update = {"format": FORMAT, "identity": identity, "fingerprint": fingerprint(identity), "strategy": strategy}
        new = Store(folder, self.old.manifest.model_copy(update=update | {"classes": space.classes}))
        new.write_class_history(history)
        for below in (None, CALIBRATION):
            self._copy_parts(self.old.parts(below), new.parts(below), workers)
        self._copy_people(new)
        new.write_ledger(self.old.ledger())
        if self.old.folder.exists(SPENT):
            folder.copy_file(SPENT, self.old.folder)
        StoredSettings.of(self.old).reclassed(policy).save(folder)
        folder.write_json(DESCRIPTIONS, descriptions)
        folder.write_text(CONFIG, dump_config(config.replace(policy=policy, evidence=EvidenceConfig())))
        new.save()
        return new

    def left_open(self, new: Store, workers: Workers) -> LeftOpen:
        """From the predictions before and after. What an earlier change left open stays so."""
        change, before = self.change, self.old.class_history().left_open
        if change.keeps_meanings:
            return before
        gone = [*change.unsettled, *change.dropped]
        nodes, was = self.old.probabilities_of(gone, workers)
        mass = np.maximum(was, new.probabilities_of(change.added, workers)[1])
        is_open = mass >= min(_BEARS, max(np.sort(mass)[-_FEWEST_OPEN:][0], 1e-9))
        people = new.people()
        said = pa.concat_tables([new.parts().whole(ANNOTATIONS, _OPEN).filter(IS_OPEN), people.open.select(_OPEN)])
        is_open |= np.isin(
            nodes, [*said.filter(pc.field("one_of").is_valid())["node_index"].to_pylist(), *before.nodes]
        )
        is_open &= ~np.isin(nodes, list(people.labels))
        order = np.random.default_rng(0).permutation(nodes[is_open])
        is_annotated = np.isin(order, said["node_index"])
        return LeftOpen(
            annotated=order[is_annotated][:_MOST_OPEN].tolist(),
            others=order[~is_annotated][:_MOST_OPEN].tolist(),
            classes=len({*change.after(gone), *change.added}) + len(change.dropped),
            round=new.parts().next_round(),
        )

    def _sources(self, name: str) -> list[str]:
        """The old classes that have gone into a class whole, or that it is still named for."""
        change = self.change
        kept = (old for old in change.old.classes if old not in change.dropped)
        return [old for old in kept if name in (parts := change.after([old])) and (len(parts) == 1 or old == name)]

    def _whole(self, name: str | None) -> str | None:
        parts = self.change.after([name] if name else [])
        return parts[0] if len(parts) == 1 else None

    def _copy_parts(self, old: Parts, new: Parts, workers: Workers) -> None:
        change = self.change

        def copy(number: int) -> None:
            new.write(TRACES, number, old.table(TRACES, number))
            new.write(ANNOTATIONS, number, change.translated(old.table(ANNOTATIONS, number)))

        list(old.mapped(ANNOTATIONS, copy, workers))

    def _copy_people(self, new: Store) -> None:
        """An auditor who had other classes to choose from does not count, so those labels become a review's."""
        change, people = self.change, self.old.people()
        rows = _with_shared_doubt(change, people)
        rounds = read_rounds(self.old)
        if change.keeps_meanings:
            for draw in people.draws.values():
                labels = (change.renamed(change.old.label_of(code)) for code in draw.given.values())
                given = dict(zip(draw.given, map(change.new.code, labels), strict=True))
                new.write_draw(draw.model_copy(update={"given": given, "of_class": self._whole(draw.of_class)}))
                if draw.of_class:
                    new.folder.copy_file(scores_file(draw), self.old.folder)
        else:
            purposes = pc.replace_substring(rows["purpose"], AUDIT, REVIEW)
            rows = tabulate(rows.schema, rows, purpose=purposes, kind=PERSON, audit=None)
            rounds = [
                each.model_copy(update={"nodes": [], "twins": [], "seed": None, "kind": CLOSED}) for each in rounds
            ]
        for each in rounds:
            write_round(new, each)
        new.write_people(replace(people, rows=rows))


def _with_shared_doubt(change: Change, people: People) -> pa.Table:
    """Where reviewers disagreed and a label is now open, none of them settles the node, and each class may be meant."""
    rows = change.translated(people.rows)
    one_of, probabilities = rows["one_of"].to_pylist(), change.new.matrix(rows)
    for votes in people.conflicts.values():
        places = [vote.place for vote in votes]
        if any(one_of[at] is not None for at in places) or change.added:
            names = change.after(name for vote in votes for name in change.old.names_in(str(vote.label)))
            names = tuple(name for name in names if name in change.new.classes)
            named = np.isin(change.new.classes, names)
            for at in places:
                one_of[at], probabilities[at] = names, named / (1 if change.new.multi_label else max(1, len(names)))
    return tabulate(rows.schema, rows, one_of=one_of, probabilities=as_lists(probabilities))
