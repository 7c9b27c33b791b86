"""Giving every selected node a row. Tasks apply the student and commit their own parts."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.execution.compute import Compute
from graphreact_ray.graph.client import GraphClient
from graphreact_ray.reasoning.trace import KNOWN
from graphreact_ray.runs.answers import IS_ANSWER
from graphreact_ray.runs.parts import (
    PERSON,
    PREDICTIONS,
    Part,
    Parts,
    probabilities_of,
    probability_rows,
)
from graphreact_ray.runtime.event_loop import block_on
from graphreact_ray.runtime.progress import Progress
from graphreact_ray.strategies.student.confidence import Recalibration
from graphreact_ray.strategies.student.features import FeatureReader
from graphreact_ray.strategies.student.model import Student

_NODES_A_TASK = 65_536
_WRITERS = 4  # A part is stored while the next is computed.


@dataclass(frozen=True)
class Predictor:
    """Class probabilities, before any audit. With no student they are the nodes' own answers."""

    classes: int
    features: FeatureReader | None = None
    student: Student | None = None
    uses_own_answers: bool = True  # In a cascade an answer counts only through the student, which errs less often.

    def __call__(self, nodes: np.ndarray, rows: pa.Table) -> np.ndarray:
        """`rows` has the teacher's rows for some of the nodes. A node with no class gets zeros."""
        answers = None
        if self.uses_own_answers:
            answers = probabilities_of(nodes, rows.filter(IS_ANSWER), self.classes)
        if self.features and self.student:
            return self.student.probabilities(replace(self.features.read(nodes), answers=answers))
        assert answers is not None
        return answers


@dataclass(frozen=True)
class Spreader:
    client: GraphClient
    predictor: Predictor
    parts: Parts
    known: Mapping[int, int]  # every label that a person gave
    recalibration: Recalibration = field(default_factory=Recalibration)

    def spread(self, compute: Compute, nodes: np.ndarray, asked: Part | Parts) -> None:
        """`asked` holds a cascade's teacher's rows in node order, or is where every node's row is stored."""
        unfinished = list(self.parts.unfinished(nodes, retry_failed=False))
        if isinstance(asked, Part) and not self.predictor.uses_own_answers:
            asked = Part(asked.predictions.drop_columns("probabilities"), asked.traces)
        step = max(1, _NODES_A_TASK // self.parts.size)
        groups = [unfinished[at : at + step] for at in range(0, len(unfinished), step)]

        def arguments(numbers: list[int]) -> tuple["Spreader", dict[int, np.ndarray], Part | Parts]:
            members = {number: self.parts.members(number, nodes) for number in numbers}
            all_members = np.concatenate(list(members.values()))
            return self, members, asked.only(all_members) if isinstance(asked, Part) else asked

        done = len(nodes) - sum(len(self.parts.members(number, nodes)) for number in unfinished)
        with Progress("Spreading", len(nodes), done) as progress:
            for count in compute.map(_commit_parts, map(arguments, groups)):
                progress.update(progress.done + count)

    def rows(self, nodes: np.ndarray, asked: pa.Table) -> pa.Table:
        probabilities = self.predictor(nodes, asked)
        failed = np.asarray(~probabilities.any(1))
        probabilities = self.recalibration(probabilities)
        source = np.full(len(nodes), "spread", dtype=object)
        stop_reason = np.full(len(nodes), "spread", dtype=object)
        error = np.full(len(nodes), None, dtype=object)
        places = np.searchsorted(nodes, asked["node_index"])
        error[places] = asked["error"].to_pylist()
        stays = np.asarray(pc.equal(asked["status"], "ok")) | failed[places]
        source[places[stays]] = "llm"
        stop_reason[places[stays]] = asked["stop_reason"].filter(stays).to_pylist()
        for at in np.flatnonzero(np.isin(nodes, list(self.known))):
            probabilities[at] = np.arange(probabilities.shape[1]) == self.known[nodes[at]]
            source[at] = PERSON
            stop_reason[at] = KNOWN
            failed[at] = False
        has_no_label = failed | ~probabilities.any(1)
        columns = {
            "node_id": block_on(self.client.ids(nodes)),
            "label": pc.take(pa.array(self.parts.classes), pa.array(probabilities.argmax(1), mask=has_no_label)),
            "confidence": pa.array(probabilities.max(1).astype(np.float32), mask=has_no_label),
            "probabilities": probability_rows(probabilities).take(pa.array(np.arange(len(nodes)), mask=has_no_label)),
            "source": source,
            "status": np.where(failed, "failed", "ok"),
            "error": error,
            "stop_reason": stop_reason,
            "node_index": nodes,
        }
        return pa.table(columns, schema=self.parts.schemas[PREDICTIONS])


def _commit_parts(spreader: Spreader, members: dict[int, np.ndarray], asked: Part | Parts) -> int:
    parts = spreader.parts
    with ThreadPoolExecutor(_WRITERS) as writers:
        commits = []
        for number, nodes in members.items():
            if isinstance(asked, Part):
                own = asked.only(nodes)
                commits.append(
                    writers.submit(parts.commit, number, Part(spreader.rows(nodes, own.predictions), own.traces))
                )
            else:
                rows = spreader.rows(nodes, asked.table(PREDICTIONS, number))
                commits.append(writers.submit(parts.write, PREDICTIONS, number, rows))
    for commit in commits:
        commit.result()
    return sum(map(len, members.values()))
