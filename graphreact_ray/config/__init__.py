"""Settings: `schema` declares them, `layers` reads each source of them, and `loading` merges and checks them."""

from graphreact_ray.config.schema import CalibrationConfig as CalibrationConfig
from graphreact_ray.config.schema import Config as Config
from graphreact_ray.config.schema import DomainConfig as DomainConfig
from graphreact_ray.config.schema import EmbeddingConfig as EmbeddingConfig
from graphreact_ray.config.schema import EstimateConfig as EstimateConfig
from graphreact_ray.config.schema import EvidenceConfig as EvidenceConfig
from graphreact_ray.config.schema import GraphConfig as GraphConfig
from graphreact_ray.config.schema import IndexConfig as IndexConfig
from graphreact_ray.config.schema import LLMConfig as LLMConfig
from graphreact_ray.config.schema import PolicyConfig as PolicyConfig
from graphreact_ray.config.schema import PriceConfig as PriceConfig
from graphreact_ray.config.schema import PromptsConfig as PromptsConfig
from graphreact_ray.config.schema import RayConfig as RayConfig
from graphreact_ray.config.schema import RunConfig as RunConfig
from graphreact_ray.config.schema import SelectConfig as SelectConfig
from graphreact_ray.config.schema import SourceConfig as SourceConfig
from graphreact_ray.config.schema import SweepConfig as SweepConfig
from graphreact_ray.config.schema import TrainConfig as TrainConfig
