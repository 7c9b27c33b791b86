"""Asking a teacher, in rounds. No node is asked about twice, unless its trajectory failed."""

import logging
from collections.abc import Iterable

import numpy as np
import pyarrow.compute as pc

from graphreact_ray.config.schema import RECORDED
from graphreact_ray.errors import BudgetSpent
from graphreact_ray.runs.answers import round_name, round_numbers, with_round
from graphreact_ray.runs.parts import spent_tokens
from graphreact_ray.runs.plan import Plan
from graphreact_ray.runs.stored_run import Run
from graphreact_ray.strategies.cascade.budget import round_size
from graphreact_ray.strategies.cascade.teachers import Teacher
from graphreact_ray.strategies.student.constants import RoundConstants

logger = logging.getLogger(__name__)


class Asking:
    """Nodes are asked about in one random order. So a run that was interrupted, or whose budget was raised, asks
    what a new run would, and its answers are a fair sample on which to judge the teacher.
    """

    def __init__(self, plan: Plan, run: Run, known: Iterable[int]) -> None:
        self._config = plan.config
        self._run = run
        # Not the stream that `select.limit` draws from.
        shuffled = np.random.default_rng([plan.config.select.seed, 1]).permutation(plan.nodes)
        self._order = shuffled[~np.isin(shuffled, list(known))]
        self.asked = run.asked()

    def take_all(self, teacher: Teacher) -> None:
        """For answers that cost nothing."""
        self._round(teacher, self._fresh(teacher))

    def retry_failed(self, teacher: Teacher) -> None:
        failed = self.asked.predictions.filter(pc.field("status") == "failed")["node_index"]
        self._round(teacher, teacher.can_answer(np.asarray(failed)))

    def spend_budget(self, teacher: Teacher, constants: RoundConstants) -> None:
        policy = self._config.policy
        while True:
            fresh = self._fresh(teacher)
            costs = self._costs()
            size = round_size(policy, len(fresh) + len(costs), costs, constants)
            if size <= 0:
                return
            is_last = size == len(fresh) or len(costs) + size >= policy.node_budget
            if not self._round(teacher, fresh[:size], upcoming=0 if is_last else size):
                return

    def _fresh(self, teacher: Teacher) -> np.ndarray:
        return teacher.can_answer(self._order[~np.isin(self._order, self.asked.predictions["node_index"])])

    def _round(self, teacher: Teacher, nodes: np.ndarray, upcoming: int = 0) -> bool:
        """Returns whether the token budget had room for all of it."""
        if not len(nodes):
            return True
        subfolder = round_name(max(round_numbers(self._run.folder), default=0) + 1)
        try:
            teacher.answer(np.sort(nodes), subfolder, upcoming)
        except BudgetSpent:
            logger.info("policy.token_budget has no room for another question")
            return False
        finally:
            self.asked = with_round(self.asked, self._run.parts(subfolder))
        return True

    def _costs(self) -> np.ndarray:
        """The tokens spent on each node that counts towards the budget. Beside an LLM, recorded answers do not."""
        traces = self.asked.traces
        nodes = np.asarray(self.asked.predictions["node_index"])
        counts = {name: np.asarray(traces[name]) for name in traces.column_names if name.endswith("_tokens")}
        costs = np.bincount(np.searchsorted(nodes, traces["node_index"]), spent_tokens(counts), len(nodes))
        if self._config.policy.teacher == RECORDED:
            return costs
        return costs[~np.isin(nodes, traces.filter(pc.field("action") == RECORDED)["node_index"])]
