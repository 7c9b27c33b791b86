"""The teacher that is an LLM reading groups of nodes. `docs/method.md` explains it.

What it asks next follows from the run's annotations alone, so a command may stop and resume between any two steps.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.cascade.teachers.asking import Asker
from graphreact_ray.cascade.teachers.checking import GroupCheck
from graphreact_ray.cascade.teachers.history import TeacherHistory
from graphreact_ray.cascade.teachers.interface import Questions
from graphreact_ray.cascade.teachers.second_looks import SecondLooks
from graphreact_ray.cascade.teachers.trajectories import TrajectoryTeacher
from graphreact_ray.cascade.teachers.twins import copy_to_twins, without_twins
from graphreact_ray.errors import afterwards, logger
from graphreact_ray.execution.groups import Groups
from graphreact_ray.graph.groups import form_groups
from graphreact_ray.graph.reader import GraphReader
from graphreact_ray.labels.annotations import CHECKED_ALONE, HAS_LABEL, IN_GROUP, IS_OPEN, MENDED, latest
from graphreact_ray.run.migrations import open_store
from graphreact_ray.run.pending import blocks_of, merge_pending, pending_parts, tasks_of
from graphreact_ray.run.store import Members
from graphreact_ray.runtime.workers import Workers

_GROUPS_UNCHECKED = 48  # This many groups may be asked about before the check's result is known.
_SECOND_LOOK_LENGTH = 4  # A node with its own evidence is about so many times as long as without.


@dataclass
class GroupTeacher(TrajectoryTeacher):
    looks_again: bool = False  # whether its questions are second looks
    referee: Callable[[np.ndarray], np.ndarray] | None = None  # returns the prior's class probabilities for nodes

    def __post_init__(self) -> None:
        self._plan = self.job.plan
        self._size = self._plan.config.policy.group or 1
        self._check = GroupCheck.of(self._plan)
        self._history = TeacherHistory(self.job.parts, self.name)

    def ask(self, asker: Asker, nodes: np.ndarray, upcoming: int = 0) -> None:
        """Ask about the nodes.

        Until the model has passed the check, only a few groups go first, so that little is wasted if it fails.
        """
        first = _GROUPS_UNCHECKED * self._size
        if (
            len(nodes) > first
            and not self._plan.config.llm.batch
            and self._check.wanted(self._history.answers(), first)
        ):
            nodes = self._group_by_group(asker, nodes)
            asker.ask(self, nodes[:first], upcoming + len(nodes) - first)
            nodes = nodes[first:]
        asker.ask(self, nodes, upcoming)

    def follow_up(self, asker: Asker, allowed: np.ndarray) -> bool:
        rows = self._history.brief()
        if len(misled := self._to_ask_alone(rows, allowed)):
            logger.info(f"Asking again about the {len(misled):,} nodes that were answered in groups")
            asker.ask(self, misled)
            rows = self._history.brief()
        doubtful = self._second_looks(rows).choose(allowed)
        asker.ask(replace(self, job=replace(self.job, title="Looking again"), looks_again=True), doubtful)
        return bool(len(misled) or len(doubtful))

    def owed(self, allowed: np.ndarray) -> np.ndarray:
        rows = self._history.brief()
        second_looks = self._second_looks(rows)
        return np.asarray(
            (len(second_looks.choose(allowed)) + len(self._to_ask_alone(rows, allowed))) * second_looks.each
        )

    def submit(self, questions: Questions) -> Any:
        """With the Batch API, return a ticket that lists the groups, since a resumed round must use the same ones."""
        if not self._plan.config.llm.batch:
            return None
        groups, _ = self._groups_for(questions, self._history.answers())
        members = [group.tolist() for group in groups.split(groups.nodes)]
        return {"groups": members, "checked": sorted(groups.checked), "looks_again": self.looks_again}

    def collect(self, questions: Questions, ticket: Any) -> Iterable[pa.Table]:
        job = replace(self.job, parts=questions.parts, round=questions.round, upcoming=questions.upcoming)
        predicted_in = questions.space if job.predicts else None
        earlier = self._history.answers()
        if ticket:  # Batches have one writer, the driver, and so commit to the run's own parts.
            groups = Groups.of(ticket["groups"], ticket["checked"])
            members = questions.parts.split(groups.nodes, questions.selected)
            job = replace(job, in_batches=True, order=questions.order.tolist())
        else:
            groups, members = self._groups_for(questions, earlier)
            job = replace(job, parts=pending_parts(questions.parts), predicts=False)
        if ticket["looks_again"] if ticket else self.looks_again:
            first = self._history.in_full(groups.nodes, HAS_LABEL & (pc.field("round") < questions.round))
            groups = replace(groups, first_answers=questions.space.matrix(first))

        def keep_answers() -> None:
            merge_pending(questions.parts, questions.selected, self._workers, predicted_in)
            twins = np.setdiff1d(questions.nodes, groups.nodes)
            copy_to_twins(questions, twins, TeacherHistory(questions.parts, self.name), predicted_in)

        with afterwards(keep_answers):
            shortlists = self._shortlists(questions, groups)
            self.session.execute(replace(job, groups=groups, shortlists=shortlists), members)
        if not self._check.has_failed(earlier) and self._check.has_failed(self._history.answers()):
            logger.warning(
                f"{self._plan.config.llm.model} does not answer for a group as it does for one node, so it is now "
                f"asked about each node alone. To keep the groups, set policy.group={self._size}."
            )
        return ()

    @property
    def _workers(self) -> Workers:
        return self.session.workers(self._plan.graph.manifest.nodes)

    def _groups_for(self, questions: Questions, answers: pa.Table) -> tuple[Groups, Members]:
        """Form the round's groups, given the teacher's earlier `answers`.

        Also return the nodes of each pending part.
        """
        size = 1 if self._check.has_failed(answers) else self._size
        if self.looks_again:
            nodes, checks = questions.nodes, 0
            size = max(1, size // _SECOND_LOOK_LENGTH) if self._plan.spec.lists_nodes else 1
        else:
            nodes = without_twins(questions, answers)
            checks = self._check.wanted(answers, len(nodes))
        blocks = list(blocks_of(questions.parts.split(nodes, questions.selected)))
        numbers = self._form(blocks, size)
        members: Members = {}
        for block, (block_nodes, groups) in enumerate(zip(blocks, numbers, strict=True)):
            members |= tasks_of(block, block_nodes, groups)
        checked = np.random.default_rng(questions.round).choice(nodes, checks, replace=False)
        classes = [None] * checks
        if checks and self.referee and self._check.has_referee:
            classes = self.referee(checked).argmax(1).tolist()
        return Groups.in_blocks(blocks, numbers, dict(zip(checked.tolist(), classes, strict=True))), members

    def _form(self, blocks: list[np.ndarray], size: int) -> list[np.ndarray]:
        calls = [(GraphReader(self._plan.graph), block, size) for block in blocks]
        return list(self._workers.map(form_groups, calls, in_order=True))

    def _group_by_group(self, asker: Asker, nodes: np.ndarray) -> np.ndarray:
        """Reorder the nodes so that the first block comes first, one whole group after another, in random order."""
        block = next(blocks_of(asker.parts.split(nodes, asker.selected)))
        (groups,) = self._form([block], self._size)
        rank = np.random.default_rng(0).permutation(groups.max() + 1)[groups]
        return np.concatenate([block[np.argsort(rank, kind="stable")], np.setdiff1d(nodes, block)])

    def _second_looks(self, rows: pa.Table) -> SecondLooks:
        return SecondLooks.of(self._plan, open_store(self.job.run), rows)

    def _to_ask_alone(self, rows: pa.Table, allowed: np.ndarray) -> np.ndarray:
        """Return the nodes answered in groups, if the model has failed the check.

        Each is asked about only once more.
        """
        if not self._check.has_failed(rows.filter(HAS_LABEL)):
            return allowed[:0]
        in_groups = latest(rows).filter(pc.field("stop_reason").isin([IN_GROUP, CHECKED_ALONE, MENDED]) & ~IS_OPEN)
        return np.intersect1d(in_groups["node_index"], allowed)
