import itertools

import numpy as np
import pytest

from graphreact_ray.llm.protocol import Choose, Reply
from graphreact_ray.reasoning.ports import Node
from tests.reasoning.fakes import follow
from tests.scripted import ScriptedEngine


class Decider(ScriptedEngine):
    """Takes the given actions in turn, and leans to each class in turn until a prompt holds `clue`."""

    def __init__(self, actions, clue="no clue", leanings="red green"):
        super().__init__()
        self.actions, self.clue = iter(actions.split()), clue
        self.leanings = itertools.cycle(leanings.split())

    async def answer(self, request):
        if not isinstance(request, Choose):
            return await super().answer(request)
        if "red" in request.choices and self.clue not in request.prompt.text:
            return Reply(scores=0.1 * (np.array(request.choices) == next(self.leanings)))
        choice = "blue" if "red" in request.choices else next(self.actions)
        return Reply(scores=9.0 * (np.array(request.choices) == choice))


@pytest.mark.parametrize(
    ("engine", "actions", "reason"),
    [
        (Decider("", "pea"), "predict", "confident"),
        (Decider("similar", "Like 0"), "predict think semantic predict", "confident"),
        (Decider("similar", leanings="green"), "predict think semantic predict", "settled"),
        (Decider("query answer"), "predict think think semantic predict think", "chose_to_answer"),
        (
            Decider("neighbours neighbours refine"),
            "predict think topological predict think topological predict think refine predict",
            "step_limit",
        ),
    ],
)
def test_the_model_picks_the_actions_and_the_stop_has_a_reason(engine, actions, reason):
    answer, steps, _ = follow("policy.name=adaptive", engine=engine)
    assert ([step.action for step in steps], answer.stop_reason) == (actions.split(), reason)
    retrieved = [node for step in steps for node in step.retrieved]
    assert len(set(retrieved)) == len(retrieved)


def test_a_node_with_nothing_to_retrieve_stops():
    answer, _, _ = follow(
        "policy.name=adaptive", "policy.semantic=false", node=Node(0, "alone", "", ""), engine=Decider("")
    )
    assert answer.stop_reason == "no_actions_left"
