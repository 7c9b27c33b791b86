"""Policies: async functions that decide which actions a trajectory takes."""

from collections.abc import Awaitable, Callable

from graphreact_ray.errors import ConfigError
from graphreact_ray.reasoning.trace import Answer
from graphreact_ray.reasoning.trajectory import Trajectory
from graphreact_ray.settings import nearest

Policy = Callable[[Trajectory], Awaitable[Answer]]


async def direct(trajectory: Trajectory) -> Answer:
    """One call, on the node's own text."""
    return await trajectory.predict()


async def paper(trajectory: Trajectory) -> Answer:
    """GraphReAct: think and retrieve once, then think and refine for the remaining steps."""
    policy = trajectory.policy
    thought = await trajectory.think() if policy.think else ""
    notes = []
    if policy.topological:
        notes.append(await trajectory.topological(policy.neighbours))
    if policy.semantic:
        notes.append(await trajectory.semantic(policy.similar))
    for _ in range(policy.steps - 1):
        if policy.think:
            thought = await trajectory.think(notes, thought)
        if policy.refine:
            notes = [await trajectory.refine(notes, thought)]
    refined = policy.refine and policy.steps > 1  # Refinement has already folded the last thought into the notes.
    return await trajectory.predict(notes, "" if refined else thought)


POLICIES: dict[str, Policy] = {"paper": paper, "direct": direct}


def find_policy(name: str) -> Policy:
    if name not in POLICIES:
        raise ConfigError(
            f"Unknown policy.name={name}. Did you mean {nearest(name, POLICIES)}? "
            f"The policies are: {', '.join(POLICIES)}."
        )
    return POLICIES[name]
