"""Why a node got its label, and what speaks against it. It is worked out from the run, never by an LLM."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.config.schema import RECORDED
from graphreact_ray.graph.format import Graph
from graphreact_ray.labels.annotations import ALONE, FLIPPED, HAS_LABEL, SAME_TEXT, aligned, among, first_answers, is_in
from graphreact_ray.labels.people import IN_CONFLICT
from graphreact_ray.labels.resolve import BY_PERSON
from graphreact_ray.reasoning.reading import GROUP
from graphreact_ray.report.grounds import Grounds, GroundsFinder, listed
from graphreact_ray.run.store import ANNOTATIONS, TRACES
from graphreact_ray.run.stored_run import Run
from graphreact_ray.runtime.workers import Workers
from graphreact_ray.student.explanation import Explainer, Stage, teacher_in_words

_READ = {"topological": "its neighbours", "semantic": "similar nodes", "examples": "labelled examples"}
_READ |= {GROUP: "its group of related nodes"}


class Reasons:
    def __init__(self, run: Run, graph: Graph | None) -> None:
        self._run = run
        self._space = run.space
        self.parts = run.store.parts()
        people = run.store.people()
        self._conflicts = {
            node: listed(f"{vote.by} says {vote.label}" for vote in votes)
            for node, votes in people.votes_on(IN_CONFLICT).items()
        }
        self._open = {vote.node_index: vote.label for vote in people.open_labels if vote.node_index not in people.votes}
        self._finder = GroundsFinder(run, graph) if graph else None

    @property
    def explainer(self) -> Explainer | None:
        return self._finder.explainer if self._finder else None

    def prepare_for_tasks(self, workers: Workers) -> None:
        if self._finder:
            self._finder.prepare_for_tasks(workers)

    def answers(self, part: int, nodes: np.ndarray) -> tuple[pa.Table, pa.Table]:
        """Return each node's last answer, or else its failure, and the trace steps that led to those.

        `nodes` must be in ascending order, and belong to the stored `part`.
        """
        rows = self.parts.table(ANNOTATIONS, part, ["node_index", "label", "by", "purpose", "round", "stop_reason"])
        answers = aligned(pa.concat_tables([rows.filter(~HAS_LABEL), rows.filter(HAS_LABEL)]), nodes)
        steps = self.parts.table(TRACES, part).filter(among(nodes))
        shown = pa.concat_tables([answers, first_answers(rows)]).select(["node_index", "round"])
        return answers, steps.filter(is_in(steps, shown.drop_null()))

    def of(self, rows: pa.Table, answers: pa.Table, steps: pa.Table) -> Iterator[str]:
        """Yield a reason for each prediction in `rows`. `answers` and `steps` come from the method `answers`."""
        has_read: dict[int, dict[str, None]] = {}  # What the LLM read, for each node that it answered.
        asked = steps.filter(pc.field("action") != RECORDED)
        counts = {name: pc.list_value_length(asked[name]) for name in ("retrieved", "documents")}
        for step in pa.table({"node_index": asked["node_index"], "action": asked["action"], **counts}).to_pylist():
            read = has_read.setdefault(step["node_index"], {"its text": None})
            if step["retrieved"] or step["documents"]:
                otherwise = "documents of the corpus" if step["documents"] else "other nodes"
                read[_READ.get(step["action"], otherwise)] = None
        columns = [rows[name].to_pylist() for name in ("node_index", "label", "confidence", "stop_reason", "error")]
        columns[1] = self._space.labels_of(self._space.matrix(rows)).to_pylist()
        columns += [answers.to_pylist(), self._grounds(rows, np.asarray(answers["label"].is_valid(), bool))]
        for node, label, confidence, stop_reason, error, answer, grounds in zip(*columns, strict=True):
            if stop_reason == BY_PERSON and node in self._conflicts:
                yield f"Reviewers disagree: {self._conflicts[node]}."
            elif node in self._open:
                rest = "" if stop_reason == BY_PERSON or not grounds.support else f", and {grounds.support}"
                yield f"A person said {self._open[node]} before the categories changed{rest}."
            elif stop_reason == BY_PERSON and label and (confidence or 0) < 1:
                yield "A person gave this label, but the labels of similar nodes put it in doubt."
            elif stop_reason == BY_PERSON:
                decided = "a person gave this label" if label else "a person found that no category fits"
                yield _sentences(decided, [self._said(answer)] if answer["label"] not in (None, label) else [])
            elif label is None:
                yield f"It has no label, since asking the LLM failed: {' '.join(error.split()).rstrip('.')}."
            else:
                yield _sentences(self._decided(label, answer, grounds, has_read.get(node, ())), grounds.objections)

    def _decided(self, label: str, answer: dict[str, Any], grounds: Grounds, has_read: Iterable[str]) -> str:
        """Say what decided a label that no person gave."""
        support = grounds.support or "no tag is likely enough"
        if answer["label"] is None:
            return support
        said = self._said(answer)
        if answer["label"] != label:
            return f"{said}, but {support}"
        if answer["stop_reason"] == SAME_TEXT:
            said += " for another node with the same text"
        elif has_read:
            is_alone = answer["stop_reason"] in (ALONE, FLIPPED)
            said += f" after reading {listed(each for each in has_read if not (is_alone and each == _READ[GROUP]))}"
        # The student learned from this answer too, so only the stages before any learning are causes apart from it.
        return f"{said}; {support}" if grounds.cause in (Stage.TEXT, Stage.NEIGHBOURS) else said

    def _said(self, answer: dict[str, Any]) -> str:
        verb = "says" if answer["purpose"] == RECORDED else "answered"
        return f"{teacher_in_words(self._run, answer['by'], answer['purpose'])} {verb} {answer['label']}"

    def _grounds(self, rows: pa.Table, is_answered: np.ndarray) -> Iterator[Grounds]:
        found = self._finder.of(rows, is_answered) if self._finder else (Grounds() for _ in range(len(rows)))
        for grounds, name in zip(found, rows["label"].to_pylist(), strict=True):
            if name and not grounds.support:
                grounds.support = f"the classifier ranks {name} first"
            yield grounds


def _sentences(decided: str, objections: list[str]) -> str:
    against = f" Against that, {'; '.join(objections)}." if objections else ""
    return f"{decided[0].upper()}{decided[1:]}.{against}"
