"""The teacher that is an LLM reading groups of nodes. `docs/method.md` explains it.

What it asks next follows from the run's annotations alone, so a command may stop and resume between any two steps.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.errors import afterwards, logger
from graphreact_ray.execution.job import Groups
from graphreact_ray.graph.groups import first_twins, form_groups
from graphreact_ray.graph.reader import GraphReader
from graphreact_ray.labels import annotations as said
from graphreact_ray.labels.annotations import HAS_LABEL, IS_OPEN, aligned, among, latest, said_by, tabulate
from graphreact_ray.runs.migrations import open_store
from graphreact_ray.runs.pending import blocks_of, merge_pending, pending_parts, tasks_of
from graphreact_ray.runs.store import ANNOTATIONS, BILLED, TRACES, Members, Parts
from graphreact_ray.teachers.asking import Asking
from graphreact_ray.teachers.checking import Check
from graphreact_ray.teachers.interface import Questions
from graphreact_ray.teachers.rationing import Ration
from graphreact_ray.teachers.trajectories import Trajectories

_GROUPS_UNCHECKED = 48  # that may be asked about before the checks have been seen
_SECOND_LOOK_LENGTH = 4  # A node with its own evidence is about so many times as long as without.
_COLUMNS = ["node_index", "label", "confidence", "stop_reason", "round", "by", "purpose", *said.OPENING]
_STOP_REASON = pc.field("stop_reason")
_FROM_A_GROUP = _STOP_REASON.isin([said.IN_GROUP, said.CHECKED_ALONE])


@dataclass
class Readings(Trajectories):
    looks_again: bool = False  # whether its questions are second looks

    def ask(self, asking: Asking, nodes: np.ndarray, upcoming: int = 0) -> None:
        """Until the checks have shown that the model keeps a group's members apart, little is spent on groups."""
        first = _GROUPS_UNCHECKED * self._size
        if (
            len(nodes) > first
            and self._check.wanted(self._answers(asking.parts), len(nodes))
            and not self._is_in_batches
        ):
            nodes = self._by_group(asking, nodes)
            asking.ask(self, nodes[:first], upcoming + len(nodes) - first)
            nodes = nodes[first:]
        asking.ask(self, nodes, upcoming)

    def follow_up(self, asking: Asking, allowed: np.ndarray) -> bool:
        """Ask again about some of the `allowed` nodes. Returns whether there were any."""
        rows = self._answers(asking.parts)
        if len(again := self._to_ask_alone(rows, allowed)):
            logger.warning(
                f"{self.job.plan.config.llm.model} does not answer for a group as it does for one node, so each node "
                f"is asked about alone, {len(again):,} of them again. Set policy.group to choose for yourself."
            )
            asking.ask(self, again)
            rows = self._answers(asking.parts)
        doubtful = self._ration(rows).choose(allowed)
        asking.ask(replace(self, job=replace(self.job, title="Looking again"), looks_again=True), doubtful)
        return bool(len(again) or len(doubtful))

    def owed(self, asking: Asking, allowed: np.ndarray) -> np.ndarray:
        """About the tokens and the money that `follow_up` would take now."""
        rows = self._answers(asking.parts)
        ration = self._ration(rows)
        return np.asarray((len(ration.choose(allowed)) + len(self._to_ask_alone(rows, allowed))) * ration.each)

    def submit(self, questions: Questions) -> Any:
        """A round of batches must be taken up again with the very same groups."""
        if not self._is_in_batches:
            return None
        groups, _ = self._plan(questions)
        members = [group.tolist() for group in groups.split(groups.nodes)]
        return {"groups": members, "checked": sorted(groups.checked), "looks_again": self.looks_again}

    def collect(self, questions: Questions, ticket: Any) -> Iterable[pa.Table]:
        job = replace(self.job, parts=questions.parts, round=questions.round, upcoming=questions.upcoming)
        predicted_in = questions.space if job.predicts else None
        if ticket:
            groups = Groups.of(ticket["groups"], ticket["checked"])
            members = questions.parts.split(groups.nodes, questions.selected)
            job = replace(job, in_batches=True, order=questions.order.tolist())
        else:
            groups, members = self._plan(questions)
            job = replace(job, parts=pending_parts(questions.parts), predicts=False)
        if ticket["looks_again"] if ticket else self.looks_again:
            first = self._whole_rows(questions.parts, groups.nodes, HAS_LABEL & (pc.field("round") < questions.round))
            groups = replace(groups, first_answers=questions.space.matrix(aligned(first, groups.nodes)))

        def keep_answers() -> None:
            workers = self.session.workers(questions.graph.manifest.nodes)
            merge_pending(questions.parts, questions.selected, workers, predicted_in)
            self._copy_to_twins(questions, np.setdiff1d(questions.nodes, groups.nodes))

        with afterwards(keep_answers):
            shortlists = groups.shared(self._shortlists(questions))
            self.session.execute(replace(job, groups=groups, shortlists=shortlists), members)
        return ()

    @property
    def _size(self) -> int:
        return self.job.plan.config.policy.group or 1

    @property
    def _check(self) -> Check:
        return Check.of(self.job.plan)

    @property
    def _is_in_batches(self) -> bool:
        return self.job.plan.config.llm.batch

    def _ration(self, rows: pa.Table) -> Ration:
        return Ration.of(self.job.plan, open_store(self.job.run), rows)

    def _plan(self, questions: Questions) -> tuple[Groups, Members]:
        """The groups of the nodes that have no twin to answer for them, and the nodes of each pending part."""
        rows = self._answers(questions.parts)
        size = 1 if self._check.has_failed(rows) else self._size
        nodes = questions.nodes
        if self.looks_again:
            size = max(1, size // _SECOND_LOOK_LENGTH) if self.job.plan.lists_nodes else 1
        else:
            sources = latest(rows).filter(~IS_OPEN & (_STOP_REASON != said.SAME_TEXT))["node_index"]
            nodes = nodes[self._twins(np.setdiff1d(sources, nodes), nodes) == nodes]
        blocks = list(blocks_of(questions.parts.split(nodes, questions.selected)))
        numbers = self._form(blocks, size)
        members: Members = {}
        for block, (own, groups) in enumerate(zip(blocks, numbers, strict=True)):
            members |= tasks_of(block, own, groups)
        checks = 0 if self.looks_again else self._check.wanted(rows, len(nodes))
        checked = np.random.default_rng(questions.round).choice(nodes, checks, replace=False)
        return Groups.in_blocks(blocks, numbers, checked.tolist()), members

    def _form(self, blocks: list[np.ndarray], size: int) -> list[np.ndarray]:
        graph = self.job.plan.graph
        calls = [(GraphReader(graph), block, size) for block in blocks]
        return list(self.session.workers(graph.manifest.nodes).map(form_groups, calls, in_order=True))

    def _by_group(self, asking: Asking, nodes: np.ndarray) -> np.ndarray:
        """The nodes, with whole groups of the first block in front, in random order."""
        block = next(blocks_of(asking.parts.split(nodes, asking.selected)))
        (groups,) = self._form([block], self._size)
        rank = np.random.default_rng(0).permutation(groups.max() + 1)[groups]
        return np.concatenate([block[np.argsort(rank, kind="stable")], np.setdiff1d(nodes, block)])

    def _twins(self, sources: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        """For each of the nodes, the one that answers for it: one of the `sources` if it can be."""
        return first_twins(GraphReader(self.job.plan.graph), np.concatenate([sources, nodes]))[len(sources) :]

    def _copy_to_twins(self, questions: Questions, twins: np.ndarray) -> None:
        """Earlier twins also follow an answer that this round has replaced."""
        parts, turn = questions.parts, questions.round
        rows = latest(self._rows(parts).filter(HAS_LABEL | (pc.field("round") == turn)))
        is_copy = _STOP_REASON == said.SAME_TEXT
        followers = np.union1d(twins, rows.filter(is_copy & ~IS_OPEN)["node_index"])
        if not len(followers):
            return
        is_waiting = among(questions.nodes) & (pc.field("round") < turn)
        sources = rows.filter(~is_copy & ~IS_OPEN & ~is_waiting)
        found = self._twins(np.asarray(sources["node_index"]), followers)
        is_new = np.isin(found, sources.filter(pc.field("round") == turn)["node_index"])
        takes = np.isin(found, sources["node_index"]) & (is_new | np.isin(followers, twins))
        followers, found = followers[takes], found[takes]
        answers = aligned(self._whole_rows(parts, found, HAS_LABEL | (pc.field("round") == turn)), found)
        ids = GraphReader(questions.graph).ids(followers)
        reasons = np.where(np.asarray(answers["label"].is_valid()), said.SAME_TEXT, "failed")
        copies = tabulate(answers.schema, answers, node_id=ids, node_index=followers, round=turn, stop_reason=reasons)
        step = {"step": 1, "action": said.SAME_TEXT, "output": copies["label"].fill_null("")}
        step |= {"retrieved": [[node] for node in answers["node_id"].to_pylist()], "documents": [[]] * len(copies)}
        steps = tabulate(parts.schema(TRACES), copies, **step, **dict.fromkeys([*BILLED, "seconds"], 0))
        parts.add_all(copies, steps, questions.selected, questions.space if self.job.predicts else None)

    def _to_ask_alone(self, rows: pa.Table, allowed: np.ndarray) -> np.ndarray:
        """Each is asked only once more, even if that fails."""
        if not self._check.has_failed(rows):
            return allowed[:0]
        last = latest(self._rows(self.job.parts))
        return np.intersect1d(last.filter(_FROM_A_GROUP & ~IS_OPEN)["node_index"], allowed)

    def _answers(self, parts: Parts) -> pa.Table:
        return self._rows(parts).filter(HAS_LABEL)

    def _rows(self, parts: Parts) -> pa.Table:
        return parts.whole(ANNOTATIONS, _COLUMNS).filter(self._is_own)

    def _whole_rows(self, parts: Parts, nodes: np.ndarray, where: pc.Expression) -> pa.Table:
        wanted = self._is_own & among(nodes) & where
        found = (rows.filter(wanted) for _, rows in parts.each(ANNOTATIONS))
        return pa.concat_tables([parts.schema(ANNOTATIONS).empty_table(), *found])

    @property
    def _is_own(self) -> pc.Expression:
        return said_by(self.name) & (pc.field("purpose") == said.ASKED)
