"""Checking that a model answers in a group as it does for each node alone, by asking about a few nodes both ways.

A strong model hardly ever changes a sure answer, so at an endpoint two such changes fail it. A summary changes many of
a small model's answers, for better or for worse, so there the prior is the referee. That rule was chosen on three
graphs, with one model of 2B parameters.
"""

from collections import Counter
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.labels.annotations import ALONE, CHECKED_ALONE, FLIPPED, IN_GROUP, MENDED
from graphreact_ray.run.plan import Plan

BOTH_WAYS = [CHECKED_ALONE, FLIPPED, MENDED]  # the stop reasons of a node that was checked


@dataclass(frozen=True)
class GroupCheck:
    nodes: int  # how many are asked about both ways; 0 if the user has set `policy.group`
    flips: int  # The model fails once groups have spoiled this many more answers than they have mended.
    spacing: int  # At most one in so many of a round's nodes is checked.
    has_referee: bool  # whether the prior decides which of two different answers is the better
    group: int

    @classmethod
    def of(cls, plan: Plan) -> "GroupCheck":
        """Return the check that suits the plan's backend.

        At an endpoint, a question about one node is expensive, and a model that reads lists well hardly ever changes a
        confident answer, so few nodes are checked. A group's summary changes many of a local model's answers, for
        better or for worse, so there the prior is the referee.
        """
        nodes, flips, spacing = (16, 2, 6) if plan.spec.lists_nodes else (100, 3, 1)
        return cls(
            nodes * plan.spec.checks_groups, flips, spacing, not plan.spec.lists_nodes, plan.config.policy.group or 1
        )

    def among(self, nodes: int) -> int:
        return min(self.nodes, nodes // self.spacing)

    def wanted(self, answers: pa.Table, nodes: int) -> int:
        """Return how many of a round's `nodes` to check, given the teacher's earlier `answers`."""
        reasons = _stop_reasons(answers)
        left = max(0, self.nodes - sum(reasons[reason] for reason in BOTH_WAYS))
        return 0 if self.has_failed(answers) else min(left, self.among(nodes))

    def has_failed(self, answers: pa.Table) -> bool:
        """Whether groups spoil the model's answers, or most members get no answer in their groups."""
        reasons = _stop_reasons(answers)
        is_mute = reasons[ALONE] > max(2 * self.group, reasons[IN_GROUP] + reasons[CHECKED_ALONE])
        return bool(self.nodes) and (reasons[FLIPPED] - reasons[MENDED] >= self.flips or is_mute)


def _stop_reasons(answers: pa.Table) -> Counter[str]:
    return Counter({each["values"]: each["counts"] for each in pc.value_counts(answers["stop_reason"]).to_pylist()})
