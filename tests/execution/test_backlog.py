from collections import Counter

import numpy as np
import pytest

from graphreact_ray.config.schema import RunConfig
from graphreact_ray.execution.job import Backlog, TaskResult


@pytest.mark.parametrize("seed", range(20))
def test_only_poisonous_nodes_are_given_up_and_attempts_are_capped(seed):
    rng = np.random.default_rng(seed)
    size = int(rng.choice([16, 100, 1024]))
    nodes = np.arange(size * 5)
    poison = set(rng.choice(nodes, 3).tolist())
    backlog = Backlog(dict(enumerate(nodes.reshape(5, size))), RunConfig())
    engines, attempts, finished, given_up = [[], []], Counter(), [], set()
    while backlog.nodes:
        held = engines[rng.integers(2)]
        while task := backlog.take(held, size):
            assert task.part not in {other.part for engine in engines for other in engine}
            held.append(task)
        dies = any(poison & set(task.nodes.tolist()) for task in held if not task.give_up)
        while held:
            task = held.pop()
            attempts.update([] if task.give_up else task.nodes.tolist())
            given_up.update(task.nodes.tolist() if task.give_up else [])
            lost = np.array([dies and (node in poison or rng.random() < 0.8) for node in task.nodes])
            finished += task.nodes[~lost].tolist()
            backlog.settle(task, TaskResult(task.nodes[lost], int((~lost).sum()), [], "died" if dies else None))
    assert sorted(finished) == nodes.tolist()
    assert given_up == poison
    assert max(attempts.values()) <= 6
