"""What the pool knows when it weighs another GPU machine: the pace of the work, and the time that a start takes."""

from graphreact_ray.config.schema import PolicyConfig
from graphreact_ray.reasoning.policies import Policy, direct
from graphreact_ray.runtime import sizing

# GPU seconds a node until they are measured, from the projection in docs/cluster.md.
_ONE_CALL = 0.02
_WHOLE_LOOP = 0.145
_BATCHES_TO_MEASURE = 4


class Growth:
    def __init__(self, capacity: int, start_seconds: float | None) -> None:
        """Without `start_seconds`, they are assumed until a machine has been seen to start."""
        self._capacity = capacity
        self._start_seconds = start_seconds
        self._assumed_pace = _WHOLE_LOOP
        self._engine_seconds = 0.0
        self._nodes = 0
        self.is_proven = False  # whether an engine has answered a request

    @property
    def start_seconds(self) -> float:
        return sizing.ASSUMED_START_SECONDS if self._start_seconds is None else self._start_seconds

    def begin_job(self, policy: Policy | None, config: PolicyConfig) -> None:
        self._assumed_pace = config.samples * (_ONE_CALL if policy is direct else _WHOLE_LOOP)
        self._engine_seconds = 0.0
        self._nodes = 0

    def record_start(self, seconds: float) -> None:
        if self._start_seconds is None:
            self._start_seconds = seconds

    def record_work(self, engine_seconds: float, nodes: int) -> None:
        self._engine_seconds += engine_seconds
        self._nodes += nodes

    def work_seconds(self, nodes: int) -> float:
        """On one engine."""
        is_measured = self._nodes >= _BATCHES_TO_MEASURE * self._capacity
        return nodes * (self._engine_seconds / self._nodes if is_measured else self._assumed_pace)
