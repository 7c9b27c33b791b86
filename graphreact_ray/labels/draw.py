"""The record of which nodes an audit drew. It shows which of people's labels the student must not learn from.

An audit is the start of one random order. A node that is too unsure for a promise, or that joined the graph later,
keeps its place and waits. Each tested set reads the order up to its first waiting node, so its sample is uniform
however the audit was put together.
"""

from pydantic import BaseModel


class Draw(BaseModel):
    """An audit's sample: the start of a random order of the selected nodes, and the run's state when it began."""

    seed: int
    # The sample size that was first asked for. The test of a promised precision is strongest at this size.
    planned: int
    # The nodes that people had already checked, disputed or been offered. The audit's result does not cover them.
    outside: list[int]
    given: dict[int, int]  # People's labels that nobody had checked, by node. The audit judges them like the student's.
    nodes: list[int] = []  # The sample, in the order in which it was drawn.
    # Drawn nodes that have not been asked about: they joined the graph later, or were too unsure to affect a promise.
    waiting: list[int] = []
    share: float | None = None  # The share of all nodes to promise a precision for, if the audit began with one.
    earlier: int = 0  # The number of audits that earlier runs made before this one.
    # The class whose recall the audit tests, if any. The order then favours the nodes that may be of that class.
    of_class: str | None = None
