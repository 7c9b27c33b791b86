"""Asking the LLM something that is not about one node, such as to describe a class.

Each request takes the place of a node's trajectory in a side job. So it has the run's backend and caps, and a reply
that has been stored is not bought again.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow.compute as pc

from graphreact_ray.errors import BudgetSpent
from graphreact_ray.execution.job import Job
from graphreact_ray.execution.session import Session
from graphreact_ray.labels.annotations import FAILED_TEMPORARILY, aligned
from graphreact_ray.llm.protocol import Request
from graphreact_ray.reasoning.examples import Examples
from graphreact_ray.reasoning.ports import Answer
from graphreact_ray.reasoning.trajectory import Trajectory
from graphreact_ray.run.store import ANNOTATIONS, TRACES


@dataclass(frozen=True)
class Outcome:
    """What came of one request. If a cap left no room for it, it has neither probabilities nor an error."""

    text: str
    probabilities: list[float] | None  # of the choices, for a request that offers the job's classes
    error: str | None
    may_be_repeated: bool  # whether it was not sent, or failed for a passing reason


def ask_aside(session: Session, job: Job, requests: Sequence[Request]) -> list[Outcome]:
    """Send the requests as the job's round. There must be no more of them than the graph has nodes."""
    plan = job.plan.for_side_job("policy", samples=1)
    job = replace(job, plan=plan, policy=partial(_send, requests), examples=Examples(), unit="requests")
    nodes = np.arange(len(requests))
    with suppress(BudgetSpent):
        session.execute(job, job.parts.split(nodes, np.arange(plan.graph.manifest.nodes)))
    rows, steps = (job.parts.whole(kind).filter(pc.field("round") == job.round) for kind in (ANNOTATIONS, TRACES))
    is_final = np.isin(nodes, rows.filter(~FAILED_TEMPORARILY)["node_index"])
    found = zip(aligned(steps, nodes)["output"].to_pylist(), aligned(rows, nodes).to_pylist(), is_final, strict=True)
    return [
        Outcome(text if row["probabilities"] else "", row["probabilities"], row["error"], not final)
        for text, row, final in found
    ]


async def _send(requests: Sequence[Request], trajectory: Trajectory) -> Answer:
    reply = await trajectory.ask(requests[trajectory.node.index])
    trajectory.record("aside", reply.text.strip(), reply=reply)
    classes = len(trajectory.setting.classes)
    return Answer(np.full(classes, 1 / classes) if reply.scores is None else np.exp(reply.scores))
