"""Where a run's shards live: `graph.placement`."""

from dataclasses import dataclass

from graphreact_ray.config.schema import CASCADE, Config
from graphreact_ray.reasoning.policies import Policy, Service, services_for


@dataclass(frozen=True)
class Placement:
    beside_engines: bool = False
    gpu_share: float = 0.0  # of each engine's card, left for FAISS

    @classmethod
    def of(cls, config: Config, policy: Policy) -> "Placement":
        """`config.llm` must be resolved. A cascade holds its GPUs for minutes, too briefly to load shards there."""
        asked = config.graph.placement
        holds_gpus = bool(config.llm.gpus) and config.policy.name != CASCADE
        if asked == "lasting" or (asked == "auto" and not holds_gpus):
            return cls()
        searches_on_gpu = Service.INDEX in services_for(policy) and config.index.device == "auto"
        # Ray gives a fraction of a card only to an actor that has no other card.
        return cls(True, config.index.gpu_share if searches_on_gpu and config.llm.gpus == 1 else 0.0)

    def __str__(self) -> str:
        if not self.beside_engines:
            return "on the head and on machines without GPUs"
        return "on the engines' machines" + (f", with {self.gpu_share:g} of a card for FAISS" if self.gpu_share else "")


@dataclass(frozen=True)
class Hosts:
    """The engines' machines on which shards may live now. With none, they live on the lasting machines."""

    machines: tuple[str, ...] = ()
    gpu_share: float = 0.0


LASTING = Hosts()
