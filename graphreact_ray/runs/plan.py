"""What a run is going to do."""

from dataclasses import dataclass, replace

import numpy as np

from graphreact_ray.config.schema import Config
from graphreact_ray.encoder.checkpoint import Checkpoint
from graphreact_ray.graph.format import Graph
from graphreact_ray.graph.selection import select_nodes
from graphreact_ray.labels.space import LabelSpace
from graphreact_ray.reasoning.policies import Policy
from graphreact_ray.runs.evidence import Evidence


@dataclass(frozen=True, eq=False)
class Plan:
    """The settings, with everything that they name opened and checked. Nothing below a command opens it again."""

    graph: Graph
    config: Config
    nodes: np.ndarray  # the selected ones, ascending
    space: LabelSpace
    policy: Policy | None  # what trajectories follow, if the LLM is asked
    only_chooses: bool  # whether a model that is good at choosing a class, and poor at writing, would do
    evidence: Evidence
    user_templates: dict[str, str]
    checkpoint: Checkpoint | None
    corpus: Graph | None
    listed: np.ndarray | None = None  # the nodes that `select.ids` names

    def with_seed(self, seed: int) -> "Plan":
        select = self.config.select.replace(seed=seed)
        nodes = select_nodes(self.graph, select, self.listed)
        return replace(self, config=self.config.replace(select=select), nodes=nodes)
