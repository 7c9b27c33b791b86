"""Policies: async functions that decide which actions a trajectory takes."""

import inspect
from collections.abc import Awaitable, Callable
from enum import Enum, auto

from graphreact_ray.config.schema import CASCADE, RECORDED
from graphreact_ray.errors import ConfigError
from graphreact_ray.reasoning.adaptive import adaptive
from graphreact_ray.reasoning.ports import Answer
from graphreact_ray.reasoning.trajectory import Trajectory
from graphreact_ray.registry import Registry

Policy = Callable[[Trajectory], Awaitable[Answer]]


class Service(Enum):
    INDEX = auto()
    EMBEDDER = auto()


async def direct(trajectory: Trajectory) -> Answer:
    """One call, on the node's own text."""
    return await trajectory.predict()


async def glimpse(trajectory: Trajectory) -> Answer:
    """One call, on the node's text and the first words of its neighbours and of similar nodes."""
    policy = trajectory.policy
    setting = trajectory.setting
    notes = []
    retrievals = [
        (policy.topological, "topological", setting.graph.breadth_first, policy.neighbours),
        (policy.semantic, "semantic", setting.index.similar, policy.similar),
    ]
    for is_on, action, retrieve, count in retrievals:
        if is_on:
            found = await retrieve(trajectory.node, count)
            glimpses = [node.glimpse(policy.glimpse_chars) for node in found]
            trajectory.record(action, " | ".join(glimpses), found)
            notes += glimpses
    return await trajectory.predict(list(dict.fromkeys(notes)))


async def cot(trajectory: Trajectory) -> Answer:
    """Chain of thought, with no retrieval."""
    thought = await trajectory.write("think", "reason", trajectory.policy.reasoning_tokens)
    return await trajectory.predict(thought=thought)


async def paper(trajectory: Trajectory) -> Answer:
    """GraphReAct: think and retrieve once, then think and refine for the remaining steps."""
    policy = trajectory.policy
    notes: list[str] = []
    thought = ""
    retrievals = [
        (policy.topological, trajectory.topological, policy.neighbours),
        (policy.semantic, trajectory.semantic, policy.similar),
        (bool(policy.corpus), trajectory.search, policy.documents),
    ]
    if policy.think:
        await trajectory.probe()
        thought = await trajectory.think()
    for is_on, retrieve, count in retrievals:
        if is_on:
            await trajectory.probe(notes, thought)
            notes.append(await retrieve(count))
    refined = False  # Refinement folds the last thought into the notes.
    for _ in range(policy.steps - 1):
        if policy.think:
            await trajectory.probe(notes, "" if refined else thought)
            thought = await trajectory.think(notes, thought)
        if policy.refine:
            await trajectory.probe(notes, thought)
            notes = [await trajectory.refine(notes, thought)]
            refined = True
    return await trajectory.predict(notes, "" if refined else thought)


POLICIES: Registry[Policy] = Registry(
    {policy.__name__: policy for policy in (paper, direct, cot, adaptive, glimpse)}, [CASCADE, RECORDED]
)


def services_for(policy: Policy | None) -> frozenset[Service]:
    """What its trajectories might call, beyond the graph shards. A user's policy may call anything."""
    if policy in (direct, cot):
        return frozenset()
    return frozenset({Service.INDEX} if policy in (paper, glimpse) else Service)


def register_policy(policy: Policy) -> Policy:
    """A decorator that makes `policy.name=<the function's name>` choose this function."""
    if not inspect.iscoroutinefunction(policy):
        raise ConfigError(f"A policy awaits its actions. Write `async def {policy.__name__}(trajectory)`.")
    return POLICIES.add(policy)
