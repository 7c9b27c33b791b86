from graphreact_ray.reasoning.ports import Node
from tests.reasoning.fakes import follow


def test_a_sure_answer_takes_one_call():
    answer, steps, _ = follow("policy.name=graphreact")
    assert (answer.stop_reason, [step.action for step in steps]) == ("confident", ["predict"])


def test_the_evidence_stays_and_the_first_guess_does_not_count():
    unclear = Node(9, "target", "A pea", "It is green or blue.")
    answer, steps, requests = follow("policy.name=graphreact", node=unclear)
    assert [step.action for step in steps] == ["predict", "think", "topological", "semantic", "refine", "predict"]
    last = requests[-1].prompt.text
    assert all(words in last for words in ("Near 0", "Like 0", steps[-2].output))
    assert steps[1].output not in last
    assert answer.probabilities.argmax() == ("red", "green", "blue").index(steps[-1].output)
