"""What a run is going to do, and to which nodes."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow.compute as pc

from graphreact_ray.config.schema import RECORDED, Config, SelectConfig
from graphreact_ray.encoder.checkpoint import Checkpoint
from graphreact_ray.errors import ConfigError
from graphreact_ray.graph.format import Graph
from graphreact_ray.labels.annotations import teacher_name
from graphreact_ray.labels.space import LabelSpace
from graphreact_ray.reasoning.policies import Policy
from graphreact_ray.run.evidence import Evidence

if TYPE_CHECKING:  # It imports Ray, which training's examples can do without.
    from graphreact_ray.run.settings import Settings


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
    settings: "Settings | None" = None  # as they were given, for the run to keep
    chats: bool = True  # false for an encoder-decoder model, which reads little, caches nothing and writes poorly
    lists_nodes: bool = False  # whether one request can ask about a list of nodes, as at an endpoint
    checks_groups: bool = False  # whether `policy.group` is a default, which gives way if the model is misled by groups

    @property
    def reads_groups(self) -> bool:
        return bool(self.policy) and (self.config.policy.group or 1) > 1

    @property
    def teacher(self) -> str | None:
        """The name of whoever is asked, once the model is known. Recorded answers bring their own."""
        policy = self.config.policy
        if self.policy:
            return teacher_name(self.config.llm.model, policy.followed)
        return policy.teacher if policy.asks and policy.teacher != RECORDED else None

    @property
    def listed_classes(self) -> list[str]:
        """Without a `policy.other` that the graph's list lacks."""
        graph = self.graph.manifest.classes
        return [name for at, name in enumerate(self.space.classes) if at != self.space.other or name in graph]

    def with_seed(self, seed: int) -> "Plan":
        select = self.config.select.replace(seed=seed)
        nodes = select_nodes(self.graph, select, self.listed)
        evidence = replace(self.evidence, draw=None)  # It was drawn from other nodes.
        return replace(self, config=self.config.replace(select=select), nodes=nodes, evidence=evidence)


def select_nodes(graph: Graph, select: SelectConfig, listed: np.ndarray | None = None) -> np.ndarray:
    """The selected nodes in ascending order. With one seed, a smaller sample is part of a larger one.

    `listed` has the nodes that `select.ids` names.
    """
    nodes = np.arange(graph.manifest.nodes)
    if select.split is not None:
        if select.split not in graph.manifest.splits:
            known = f"Its splits are: {', '.join(graph.manifest.splits)}." if graph.manifest.splits else "It has none."
            raise ConfigError(
                f"{graph.folder} has no split {select.split!r}. {known} Use select.split=null for all nodes."
            )
        nodes = nodes[np.asarray(pc.equal(graph.column("split"), select.split).fill_null(False))]
    if listed is not None:
        nodes = np.intersect1d(nodes, listed)
        if not len(nodes):
            raise ConfigError(f"No node of select.ids is in the split {select.split!r}. Add select.split=null.")
    if select.limit is not None:
        nodes = np.sort(np.random.default_rng(select.seed).permutation(nodes)[: select.limit])
    return nodes
