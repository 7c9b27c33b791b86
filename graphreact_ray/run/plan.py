"""What a run works on: its spec, together with the inputs that the spec names, opened and checked."""

from dataclasses import dataclass, field, replace
from typing import Any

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
from graphreact_ray.run.spec import RunSpec


@dataclass(frozen=True, eq=False)
class Inputs:
    """Everything that the settings name. A command opens it once, and the code that it calls uses these objects."""

    graph: Graph
    nodes: np.ndarray  # The selected nodes, ascending.
    space: LabelSpace
    evidence: Evidence
    user_templates: dict[str, str] = field(default_factory=dict)
    checkpoint: Checkpoint | None = None
    corpus: Graph | None = None
    listed: np.ndarray | None = None  # The nodes that `select.ids` names.

    @property
    def listed_classes(self) -> list[str]:
        """The run's classes. `policy.other` is left out, unless the graph's class list has it too."""
        graph = self.graph.manifest.classes
        return [name for at, name in enumerate(self.space.classes) if at != self.space.other or name in graph]


@dataclass(frozen=True, eq=False, kw_only=True)
class Plan(Inputs):
    spec: RunSpec
    policy: Policy | None = None  # The policy by which the LLM is asked, or None if no LLM is asked.

    @property
    def config(self) -> Config:
        return self.spec.config

    @property
    def reads_groups(self) -> bool:
        return bool(self.policy) and (self.config.policy.group or 1) > 1

    @property
    def teacher(self) -> str | None:
        """The name of the teacher that is asked, or None if none is. Recorded answers carry their teachers' names."""
        policy = self.config.policy
        if self.policy:
            return teacher_name(self.config.llm.model, policy.followed)
        return policy.teacher if policy.asks and policy.teacher != RECORDED else None

    def for_side_job(self, section: str, **settings: Any) -> "Plan":
        """Return a copy with a few other settings, for work such as a sample or the calibration. It is never stored."""
        config = self.config.replace(**{section: getattr(self.config, section).replace(**settings)})
        return replace(self, spec=replace(self.spec, config=config))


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
