"""Giving every selected node a row. Tasks apply the student and commit their own parts."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.execution.compute import Compute
from graphreact_ray.reasoning.trace import KNOWN
from graphreact_ray.runs.parts import PREDICTIONS, Part, Parts, probability_rows
from graphreact_ray.runtime.event_loop import block_on
from graphreact_ray.runtime.progress import Progress
from graphreact_ray.strategies.student.features import FeatureReader
from graphreact_ray.strategies.student.model import Student

_NODES_A_TASK = 65_536
_WRITERS = 4  # A part is stored while the next is computed.


@dataclass(frozen=True)
class Spreader:
    features: FeatureReader
    student: Student
    parts: Parts
    known: Mapping[int, int]

    def spread(self, compute: Compute, nodes: np.ndarray, asked: Part) -> None:
        """`asked` holds the teacher's rows in node order."""
        unfinished = list(self.parts.unfinished(nodes, retry_failed=False))
        asked = Part(asked.predictions.drop_columns("probabilities"), asked.traces)
        step = max(1, _NODES_A_TASK // self.parts.size)
        groups = [unfinished[at : at + step] for at in range(0, len(unfinished), step)]

        def arguments(numbers: list[int]) -> tuple["Spreader", dict[int, np.ndarray], Part]:
            members = {number: self.parts.members(number, nodes) for number in numbers}
            return self, members, asked.only(np.concatenate(list(members.values())))

        done = len(nodes) - sum(len(self.parts.members(number, nodes)) for number in unfinished)
        with Progress("Spreading", len(nodes), done) as progress:
            for count in compute.map(_commit_parts, map(arguments, groups)):
                progress.update(progress.done + count)

    def part(self, nodes: np.ndarray, asked: Part) -> Part:
        """A node's own answer counts only through the student, which is right more often than its teacher."""
        probabilities = self.student.probabilities(self.features.read(nodes))
        source = np.full(len(nodes), "spread", dtype=object)
        stop_reason = np.full(len(nodes), "spread", dtype=object)
        error = np.full(len(nodes), None, dtype=object)
        for row in asked.predictions.to_pylist():
            at = np.searchsorted(nodes, row["node_index"])
            error[at] = row["error"]
            if row["status"] == "ok":
                source[at] = "llm"
                stop_reason[at] = row["stop_reason"]
        for at in np.flatnonzero(np.isin(nodes, list(self.known))):
            probabilities[at] = np.arange(probabilities.shape[1]) == self.known[nodes[at]]
            stop_reason[at] = KNOWN
        columns = {
            "node_id": block_on(self.features.client.ids(nodes)),
            "label": pc.take(pa.array(self.parts.classes), probabilities.argmax(1)),
            "confidence": probabilities.max(1),
            "probabilities": probability_rows(probabilities),
            "source": source,
            "status": ["ok"] * len(nodes),
            "error": error,
            "stop_reason": stop_reason,
            "node_index": nodes,
        }
        return Part(pa.table(columns, schema=self.parts.schemas[PREDICTIONS]), asked.traces)


def _commit_parts(spreader: Spreader, members: dict[int, np.ndarray], asked: Part) -> int:
    with ThreadPoolExecutor(_WRITERS) as writers:
        commits = [
            writers.submit(spreader.parts.commit, number, spreader.part(nodes, asked.only(nodes)))
            for number, nodes in members.items()
        ]
    for commit in commits:
        commit.result()
    return sum(map(len, members.values()))
