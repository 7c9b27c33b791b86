"""Policies: async functions that decide which actions a trajectory takes."""

import inspect
from collections.abc import Awaitable, Callable
from enum import Enum, auto

from graphreact_ray.config.schema import CASCADE, RECORDED, PolicyConfig
from graphreact_ray.errors import ConfigError
from graphreact_ray.reasoning.ports import Answer, Node
from graphreact_ray.reasoning.trajectory import Trajectory
from graphreact_ray.registry import Registry

_NOTES_TO_REFINE = 6
_USUAL_TAG_CALLS = 4  # for three tags, and then "none"
Policy = Callable[[Trajectory], Awaitable[Answer]]


async def adaptive(trajectory: Trajectory) -> Answer:
    """Retrieved nodes go into the notes as they are: a few titles cost less to read than to summarise."""
    policy = trajectory.policy
    notebook = _Notebook(trajectory)
    answers = [await trajectory.predict()]
    for turn in range(policy.steps):
        answer = Answer.mean(answers)
        if answer.lead >= policy.lead:
            return answer.because("confident")
        if turn and len({each.label for each in (*answers[-2:], answer)}) == 1:
            return answer.because("settled")
        if turn == policy.steps - 1:
            break
        while True:
            actions = notebook.actions()
            if not actions:
                return answer.because("no_actions_left")
            action = await trajectory.decide([*actions, "answer"] if turn else actions, notebook.notes)
            if action == "answer":
                return answer.because("chose_to_answer")
            if await notebook.take(action):
                break
        answers.append(await trajectory.predict(notebook.notes))
    return answer.because("step_limit")


class _Notebook:
    """The notes so far, and the actions that could still add to them."""

    def __init__(self, trajectory: Trajectory) -> None:
        self._trajectory = trajectory
        policy = trajectory.policy
        self.notes: list[str] = []
        self._seen = {trajectory.node.index}
        self._fetched = {"topological": 0, "semantic": 0}
        allowed = {"topological": policy.topological, "semantic": policy.semantic}
        allowed |= {"query": policy.semantic and trajectory.setting.index.can_query, "search": bool(policy.corpus)}
        self._open = [action for action, is_allowed in allowed.items() if is_allowed]

    def actions(self) -> list[str]:
        can_refine = self._trajectory.policy.refine and len(self.notes) >= _NOTES_TO_REFINE
        return [*self._open, "refine"] if can_refine else list(self._open)

    async def take(self, action: str) -> bool:
        """Take an action, and say whether the notes changed."""
        trajectory = self._trajectory
        if action == "refine":
            self.notes = [await trajectory.refine(self.notes, "")]
            return True
        found = await self._retrieve(action)
        if action != "search":
            found = [node for node in found if node.index not in self._seen]
            self._seen |= {node.index for node in found}
        if not found or action not in self._fetched:
            self._open.remove(action)
        shown = [node.glimpse(trajectory.policy.glimpse_chars) for node in found]
        trajectory.record("semantic" if action == "query" else action, " | ".join(shown), found)
        self.notes += shown
        return bool(found)

    async def _retrieve(self, action: str) -> list[Node]:
        trajectory = self._trajectory
        node = trajectory.node
        setting = trajectory.setting
        policy = trajectory.policy
        if action == "search":
            return await setting.index.documents(node, policy.documents)
        if action == "query":
            query = await trajectory.write("think", "query", policy.thought_tokens // 2, notes=self.notes)
            return await setting.index.query(node, query, policy.similar)
        self._fetched[action] += policy.neighbours if action == "topological" else policy.similar
        search = setting.graph.breadth_first if action == "topological" else setting.index.similar
        return await search(node, self._fetched[action])


class Service(Enum):
    INDEX = auto()
    EMBEDDER = auto()


async def direct(trajectory: Trajectory) -> Answer:
    """One call, on the node's own text."""
    return await trajectory.predict()


async def glimpse(trajectory: Trajectory) -> Answer:
    """One call, on the node's text and the first words of its neighbours and of similar nodes."""
    return await trajectory.predict(await glimpses(trajectory))


async def graphreact(trajectory: Trajectory) -> Answer:
    """Answer at once if sure. Otherwise think, retrieve, refine, and answer afresh."""
    first = await trajectory.predict()
    return first.because("confident") if first.is_sure(trajectory.policy.sure) else await reconsider(trajectory)


async def reconsider(trajectory: Trajectory) -> Answer:
    """What `graphreact` does after an unsure answer.

    No prompt shows that answer, and the thought names no class, so a guess cannot anchor the rest. The retrieved nodes
    stay beside their refinement, which therefore cannot write them out.
    """
    policy = trajectory.policy
    thought = await trajectory.write("think", "describe", policy.thought_tokens) if policy.think else ""
    notes = await glimpses(trajectory)
    if notes and policy.refine:
        thought = await trajectory.write("refine", "weigh", policy.summary_tokens, notes=notes, thought=thought)
    return await trajectory.predict(notes, thought)


async def glimpses(trajectory: Trajectory) -> list[str]:
    """The first words of its neighbours and of similar nodes."""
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
            shown = [node.glimpse(policy.glimpse_chars) for node in found]
            trajectory.record(action, " | ".join(shown), found)
            notes += shown
    return list(dict.fromkeys(notes))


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


_BUILT_IN = (graphreact, paper, direct, cot, adaptive, glimpse)
POLICIES: Registry[Policy] = Registry({policy.__name__: policy for policy in _BUILT_IN}, [CASCADE, RECORDED])


def services_for(policy: Policy | None) -> frozenset[Service]:
    """What its trajectories might call, beyond the graph shards. A user's policy may call anything."""
    if policy in (direct, cot):
        return frozenset()
    return frozenset({Service.INDEX} if policy in (graphreact, paper, glimpse) else Service)


def most_calls(policy: Policy | None, config: PolicyConfig) -> int:
    """The LLM calls of a long trajectory. A user's policy is taken to be as long as the paper's."""
    known: dict[Policy | None, int] = {direct: 1, glimpse: 1, cot: 2, graphreact: 4}
    return known.get(policy, 2 + 2 * config.steps) * config.samples * (_USUAL_TAG_CALLS if config.multi_label else 1)


def register_policy(policy: Policy) -> Policy:
    """A decorator that makes `policy.name=<the function's name>` choose this function."""
    if not inspect.iscoroutinefunction(policy):
        raise ConfigError(f"A policy awaits its actions. Write `async def {policy.__name__}(trajectory)`.")
    return POLICIES.add(policy)
