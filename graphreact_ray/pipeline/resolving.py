"""Giving every selected node its prediction. Tasks apply the student, resolve, and commit their own parts."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from graphreact_ray.graph.reader import GraphReader
from graphreact_ray.labels.annotations import IS_MODEL, aligned, among, tabulate
from graphreact_ray.labels.audit import Audit, Draw, Recalibration
from graphreact_ray.labels.change import are_open, meant
from graphreact_ray.labels.people import Verdict, doubtful
from graphreact_ray.labels.resolve import resolve
from graphreact_ray.labels.space import NO_ANSWER, LabelSpace, as_matrix
from graphreact_ray.run.store import ANNOTATIONS, PREDICTIONS, TRACES, Members, Parts, Store
from graphreact_ray.runtime.console import Progress
from graphreact_ray.runtime.tasks import send_with_its_module
from graphreact_ray.student.features import FeatureReader
from graphreact_ray.student.learning import Learner
from graphreact_ray.student.memory import MEMORY
from graphreact_ray.student.saved import Fitted

_NODES_IN_MEMORY = 16_384
_NODES_IN_CACHE = 1024


@dataclass(frozen=True)
class _Labeller:
    reader: GraphReader
    space: LabelSpace
    parts: Parts
    fitted: Fitted | None
    features: FeatureReader | None
    recalibration: Recalibration | None = None

    def predict(self, nodes: np.ndarray, annotations: pa.Table) -> dict[str, Any]:
        probabilities = teachers = None
        if self.fitted and self.features:
            blocks = np.array_split(nodes, 1 + len(nodes) // _NODES_IN_CACHE)
            probabilities = np.concatenate(
                [self._guess(self.fitted, self.features, block, annotations) for block in blocks]
            )
            teachers = self.fitted.manifest.teachers
        return resolve(self.space, nodes, probabilities, annotations, self.recalibration, teachers)

    def _guess(self, fitted: Fitted, reader: FeatureReader, nodes: np.ndarray, annotations: pa.Table) -> np.ndarray:
        features = reader.read(nodes)
        if fitted.manifest.uses_own_answers:
            rows = aligned(annotations.filter(IS_MODEL), nodes)
            guess = fitted.probabilities(features, self.space.classes) if are_open(rows).any() else features.prior
            features = replace(features, answers=meant(self.space, rows, guess))
        return fitted.probabilities(features, self.space.classes)

    def margins(self, nodes: np.ndarray, annotations: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        found = pa.chunked_array([self.predict(nodes, annotations)["probabilities"]])
        return nodes, self.space.margins(as_matrix(found, len(self.space)))

    def commit(self, members: Members, labels: pa.Table) -> int:
        def of_part(number: int) -> int:
            nodes = members[number]
            annotations = pa.concat_tables([self.parts.table(ANNOTATIONS, number), labels])
            columns = self.predict(nodes, annotations) | {"node_id": self.reader.ids(nodes)}
            self.parts.write(PREDICTIONS, number, tabulate(self.parts.schema(PREDICTIONS), **columns))
            return len(nodes)

        return sum(self.parts.folder.map(of_part, list(members)))


def label_all(learner: Learner, learned: tuple[Fitted, pa.Table] | None, out: Store) -> None:
    """Judge the student on the audit, store it, and write the predictions. With none, the answers stand."""
    people = learner.people
    fitted, memory = learned or (None, None)
    parts = out.parts()
    features = learner.features.here() if fitted else None
    labeller = _Labeller(GraphReader(learner.compute.graph), learner.space, parts, fitted, features)
    recalibration = fitted.manifest.recalibration if fitted else Recalibration()
    verdicts = learner.verdicts if fitted else {}
    judge = replace(labeller, features=features and learner.features)
    disputed = np.intersect1d(np.array(list(people.conflicts), int), learner.nodes)
    expected = _own_probabilities(judge, learner, disputed) if len(disputed) else ()
    if people.audit:
        recalibration, audit = _judge(judge, learner, people.audit, verdicts)
        out.write_audit(audit)
    labeller = replace(labeller, recalibration=recalibration)
    if fitted:
        fitted.manifest.recalibration = recalibration
        out.student().write_table(MEMORY, memory)
        fitted.save(out.student())
        send_with_its_module(type(fitted.student))
    if not parts.numbers(TRACES):  # The folder can always be read as a table.
        parts.write(TRACES, 0, parts.schema(TRACES).empty_table())

    members = parts.split(learner.nodes, learner.nodes)
    by_task = parts.in_groups(list(members), learner.compute.workers)
    groups = ({number: members[number] for number in numbers} for numbers in by_task)
    shipped = people.shipped(verdicts, dict(zip(disputed.tolist(), expected, strict=True)))
    calls = ((labeller, group, shipped.filter(among(np.concatenate([*group.values()])))) for group in groups)
    with Progress("Predicting", len(learner.nodes)) as progress:
        for count in learner.compute.workers.map(_Labeller.commit, calls):
            progress.update(progress.done + count)


def by_doubt(learner: Learner, fitted: Fitted, nodes: np.ndarray, answers: pa.Table) -> np.ndarray:
    """The nodes, from the smallest margin on. Ties keep their order."""
    features = learner.features.here()
    labeller = _Labeller(features.reader, learner.space, learner.store.parts(), fitted, features)
    send_with_its_module(type(fitted.student))
    blocks = np.array_split(np.sort(nodes), max(learner.compute.workers.machines, 1 + len(nodes) // _NODES_IN_MEMORY))
    calls = ((labeller, block, answers.filter(among(block))) for block in blocks if len(block))
    scored, found = map(np.concatenate, zip(*learner.compute.workers.map(_Labeller.margins, calls), strict=True))
    order = np.argsort(scored)
    return nodes[np.argsort(found[order][np.searchsorted(scored[order], nodes)], kind="stable")]


def _own_probabilities(labeller: _Labeller, learner: Learner, nodes: np.ndarray) -> np.ndarray:
    """What the run would say of the nodes if no person had settled them."""
    said = labeller.parts.all_of(ANNOTATIONS, nodes, learner.nodes)
    rows = labeller.predict(nodes, pa.concat_tables([said, learner.people.open]))
    return as_matrix(rows["probabilities"], len(labeller.space))


def _judge(
    labeller: _Labeller, learner: Learner, draw: Draw, verdicts: dict[int, Verdict]
) -> tuple[Recalibration, Audit]:
    """A node that had a given label at the draw is judged by that label."""
    space = labeller.space
    answers = learner.people.answers(draw)
    nodes = np.array(list(answers), int)
    own = Audit.of(space, answers, _own_probabilities(labeller, learner, nodes))
    is_given = np.isin(nodes, list(draw.given))
    judged = (own.predicted != NO_ANSWER) & ~is_given & ~own.is_waiting
    judged &= not space.multi_label  # Other probabilities would choose other tags, and so the audit would teach.
    recalibration = Recalibration.fit(own.confidence[judged], own.is_right[judged])
    probabilities = recalibration(own.probabilities)
    probabilities[is_given] = space.named(draw.given[node] for node in nodes[is_given].tolist())
    doubted = {node: verdict for node, verdict in verdicts.items() if draw.given.get(node) == verdict.label}
    is_doubted = np.isin(nodes, list(doubted))
    probabilities[is_doubted] = recalibration(doubtful(space, (doubted[node] for node in nodes[is_doubted].tolist())))
    return recalibration, Audit.of(space, answers, probabilities)
