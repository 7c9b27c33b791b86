"""What becomes of finished trajectories: annotations, traces, and the metrics that Prometheus sees after `ray_`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields

import numpy as np
import pyarrow as pa
from ray.util import metrics

from graphreact_ray.execution.job import Job
from graphreact_ray.labels.annotations import ASKED, MODEL, answer_columns, just_now, latest, offer, tabulate
from graphreact_ray.labels.resolve import resolve
from graphreact_ray.reasoning.ports import Answer, Node, Step
from graphreact_ray.runs.parts import ANNOTATIONS, COSTS, PREDICTIONS, TRACES

_SECONDS = [0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300]
_STEP = [field.name for field in fields(Step)]


@dataclass(frozen=True, slots=True)
class NodeResult:
    node: Node
    steps: list[Step]
    answer: Answer | None
    error: str | None = None


def commit_results(job: Job, part: int, results: Sequence[NodeResult], digests: Mapping[int, bytes]) -> None:
    space = job.plan.space
    parts = job.parts
    nodes = [result.node.index for result in results]
    probabilities = [result.answer.probabilities if result.answer else np.zeros(len(space)) for result in results]
    columns = just_now(space) | answer_columns(space, np.array(probabilities))
    if job.shortlists:
        columns["classes"] = [offer(space.classes[number] for number in job.shortlists[node]) for node in nodes]
    columns |= {"node_id": [result.node.id for result in results], "digest": [digests[node] for node in nodes]}
    columns["stop_reason"] = [result.answer.stop_reason if result.answer else "failed" for result in results]
    columns["error"] = [result.error for result in results]
    columns |= {"by": job.by, "kind": MODEL, "purpose": ASKED, "round": job.round, "node_index": nodes}
    steps = [
        {"node_id": result.node.id, "node_index": result.node.index, "round": job.round, "step": number}
        | {name: getattr(step, name) for name in _STEP}
        for result in results
        for number, step in enumerate(result.steps, 1)
    ]
    traces = pa.Table.from_pylist(steps, parts.schema(TRACES))
    annotations = parts.add(part, tabulate(parts.schema(ANNOTATIONS), **columns), traces)
    if job.predicts:
        answers = latest(annotations)
        resolved = resolve(space, np.asarray(answers["node_index"]), None, answers)
        parts.write(PREDICTIONS, part, tabulate(parts.schema(PREDICTIONS), node_id=answers["node_id"], **resolved))


class LiveMetrics:
    def __init__(self) -> None:
        self._nodes = metrics.Counter("graphreact_nodes", "Nodes finished", ("status",))
        self._costs = {
            name: metrics.Counter(f"graphreact_{name}", name.replace("_", " ").capitalize()) for name in COSTS
        }
        self._latency = metrics.Histogram("graphreact_action_seconds", "Time taken by a step", _SECONDS, ("action",))
        self.in_flight = metrics.Gauge("graphreact_trajectories_in_flight", "Trajectories in flight")

    def record(self, results: Sequence[NodeResult]) -> None:
        for status, count in Counter("failed" if result.answer is None else "ok" for result in results).items():
            self._nodes.inc(count, {"status": status})
        steps = [step for result in results for step in result.steps]
        for name, counter in self._costs.items():
            total = sum(getattr(step, name) for step in steps)
            if total:  # Ray refuses an increment of zero.
                counter.inc(total)
        for step in steps:
            self._latency.observe(step.seconds, {"action": step.action})
