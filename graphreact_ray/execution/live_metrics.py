"""The metrics that workers publish through Ray. Prometheus sees each name after `ray_`."""

from collections import Counter as Tally
from collections.abc import Sequence

from ray.util.metrics import Counter, Gauge, Histogram

from graphreact_ray.runs.parts import COSTS, NodeResult

_SECONDS = [0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300]


class LiveMetrics:
    def __init__(self) -> None:
        self._nodes = Counter("graphreact_nodes", "Nodes finished", ("status",))
        self._costs = {name: Counter(f"graphreact_{name}", name.replace("_", " ").capitalize()) for name in COSTS}
        self._latency = Histogram("graphreact_action_seconds", "Time taken by a step", _SECONDS, ("action",))
        self.in_flight = Gauge("graphreact_trajectories_in_flight", "Trajectories in flight")

    def record(self, results: Sequence[NodeResult]) -> None:
        for status, count in Tally("failed" if result.answer is None else "ok" for result in results).items():
            self._nodes.inc(count, {"status": status})
        steps = [step for result in results for step in result.steps]
        for name, counter in self._costs.items():
            total = sum(getattr(step, name) for step in steps)
            if total:  # Ray refuses an increment of zero.
                counter.inc(total)
        for step in steps:
            self._latency.observe(step.seconds, {"action": step.action})
