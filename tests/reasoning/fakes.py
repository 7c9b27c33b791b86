import asyncio

import numpy as np

from graphreact_ray.config.loading import load_config
from graphreact_ray.reasoning.policies import POLICIES
from graphreact_ray.reasoning.ports import Node
from graphreact_ray.reasoning.prompts import Prompts, built_in_templates, user_templates
from graphreact_ray.reasoning.trajectory import Trajectory, TrajectoryContext
from tests.scripted import ScriptedEngine
from tests.support import CLASSES


class Ports:
    can_query = True

    async def query(self, node, text, count):
        return [Node(50, "asked", "Asked", "")]

    async def documents(self, node, count):
        return [Node(i, i, f"Entry {i}", "") for i in range(count)]

    async def breadth_first(self, node, count):
        return [] if node.id == "alone" else [Node(i, f"near{i}", f"Near {i}", "") for i in range(count)]

    async def similar(self, node, count):
        return [Node(20 + i, f"like{i}", f"Like {i}", "") for i in range(count)]


def follow(*settings, node=None, bias=(0, 0, 0), engine=None):
    """Run a policy on one node. Returns its answer, its steps and its requests."""
    config, engine = load_config(*settings), engine or ScriptedEngine()
    engine.requests = []
    prompts = Prompts(built_in_templates() | user_templates(config.prompts.folder), config, CLASSES)
    prompts.check()
    setting = TrajectoryContext(Ports(), Ports(), engine, prompts, config.policy, tuple(CLASSES), np.array(bias))
    trajectory = Trajectory(node or Node(9, "target", "A pea", "It is green."), setting)
    return asyncio.run(trajectory.follow(POLICIES[config.policy.name])), trajectory.steps, engine.requests
