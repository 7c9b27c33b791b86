"""Settings: `schema` declares them, `layers` reads each source of them, and `loading` merges and checks them."""

from graphreact_ray.config.schema import Config as Config
from graphreact_ray.config.schema import LLMConfig as LLMConfig
