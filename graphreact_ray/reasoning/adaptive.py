"""Policy `adaptive`: the model picks each action, and the trajectory stops as soon as the answer is clear."""

from graphreact_ray.labels.space import likeliest
from graphreact_ray.reasoning.ports import Answer, Node
from graphreact_ray.reasoning.trajectory import Trajectory

_NOTES_TO_REFINE = 6


async def adaptive(trajectory: Trajectory) -> Answer:
    """Retrieved nodes go into the notes as they are: a few titles cost less to read than to summarise."""
    policy = trajectory.policy
    notebook = _Notebook(trajectory)
    answers = [await trajectory.predict()]
    for turn in range(policy.steps):
        answer = Answer.mean(answers)
        if answer.lead >= policy.lead:
            return answer.because("confident")
        if turn and len({int(likeliest(each.probabilities)) for each in (*answers[-2:], answer)}) == 1:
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
        glimpses = [node.glimpse(trajectory.policy.glimpse_chars) for node in found]
        trajectory.record("semantic" if action == "query" else action, " | ".join(glimpses), found)
        self.notes += glimpses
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
