"""From a job to its trajectories, and from those to rows of the run. Workers and batches share this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields

import numpy as np
import pyarrow as pa

from graphreact_ray.config.schema import CASCADE
from graphreact_ray.errors import ConfigError, EngineLost, InputError, RequestError, RunError, StorageError
from graphreact_ray.execution.job import Job
from graphreact_ray.execution.served_graph import ShardPorts
from graphreact_ray.labels.annotations import ASKED, MODEL, answer_columns, just_now, latest, offer, tabulate
from graphreact_ray.labels.resolve import resolve
from graphreact_ray.llm.protocol import Engine
from graphreact_ray.reasoning.ports import Answer, Node, Step
from graphreact_ray.reasoning.prompts import Prompts
from graphreact_ray.reasoning.trajectory import Trajectory, TrajectoryContext
from graphreact_ray.runs.store import ANNOTATIONS, PREDICTIONS, TRACES

_ENDS_THE_JOB = (ConfigError, InputError, RunError, StorageError)
_STEP = [field.name for field in fields(Step)]


@dataclass(frozen=True, slots=True)
class NodeResult:
    node: Node
    steps: list[Step]
    answer: Answer | None
    error: str | None = None


async def context_of(job: Job, ports: ShardPorts, engine: Engine) -> TrajectoryContext:
    config = job.plan.config
    classes = tuple(job.plan.space.classes)
    # The paper's policy and its baselines keep their wording, and so does a checkpoint, which was tuned on it.
    specific = config.policy.name in (CASCADE, "graphreact") and not job.plan.checkpoint
    prompts = Prompts(job.templates, config, classes, job.plan.evidence.descriptions, specific)
    asked = (config.policy, classes, job.bias, job.shortlists, job.measures_bias)
    examples = (await ports.shared_examples(), job.examples.own)
    return TrajectoryContext(ports, ports, engine, prompts, *asked, *examples, job.plan.chats)


async def follow(trajectory: Trajectory, job: Job) -> NodeResult:
    try:
        return NodeResult(trajectory.node, trajectory.steps, await trajectory.follow(job.policy))
    except (EngineLost, *_ENDS_THE_JOB):
        raise
    except Exception as error:
        reason = str(error) if isinstance(error, RequestError) else f"{type(error).__name__}: {error}"
        return NodeResult(trajectory.node, trajectory.steps, None, reason)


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
    columns |= {"by": job.plan.teacher, "kind": MODEL, "purpose": ASKED, "round": job.round, "node_index": nodes}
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
