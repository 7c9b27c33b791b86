"""Every setting, with its type and default. `docs/configuration.md` explains them."""

from typing import Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    def replace(self, **changes: Any) -> Any:
        return self.model_copy(update=changes)


class EmbeddingConfig(Section):
    model: str = "sentence-transformers/all-MiniLM-L6-v2"
    max_tokens: PositiveInt = 128
    made_supplied: bool = False
    replicas: PositiveInt | None = None
    gpus: NonNegativeFloat | None = None


class GraphConfig(Section):
    shards: PositiveInt | None = None


class IndexConfig(Section):
    shards: PositiveInt | None = None
    kind: Literal["auto", "exact", "ivf"] = "auto"
    lists: PositiveInt | None = None
    probes: PositiveInt = 32
    device: Literal["auto", "cpu"] = "auto"
    space: Literal["text", "encoder"] = "text"


class LLMConfig(Section):
    backend: Literal["auto", "vllm", "transformers"] = "auto"
    model: str | None = None
    checkpoint: str | None = None
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    context: int = Field(default=4096, ge=64)
    chat_template: str | None = None
    min_replicas: PositiveInt = 1
    max_replicas: PositiveInt | None = None
    tensor_parallel: PositiveInt = 1
    gpus: NonNegativeFloat | None = None
    cpus: NonNegativeFloat = 1
    threads: PositiveInt | None = None
    concurrency: PositiveInt | None = None
    cache_gb: PositiveFloat = 2
    engine_args: dict[str, Any] = {}

    @model_validator(mode="after")
    def _ordered_replicas(self) -> "LLMConfig":
        if self.max_replicas is not None and self.max_replicas < self.min_replicas:
            raise ValueError("max_replicas must be at least min_replicas")
        return self


class PolicyConfig(Section):
    name: str = "paper"
    steps: PositiveInt = 4
    neighbours: NonNegativeInt = 4
    similar: NonNegativeInt = 4
    think: bool = True
    topological: bool = True
    semantic: bool = True
    refine: bool = True
    graph_tokens: Literal["own", "swapped", "none"] = "own"
    thought_tokens: PositiveInt = 32
    summary_tokens: PositiveInt = 40
    context_tokens: PositiveInt = 48


class DomainConfig(Section):
    node: str = "text"
    nodes: str = "texts"
    label: str = "topic"
    answer_start: str = "This text belongs to the field of"
    relation: str = "linked to it"
    advice: str = ""
    examples: list[str] = []


class PromptsConfig(Section):
    folder: str | None = None
    node_chars: PositiveInt = 600
    retrieved_chars: PositiveInt = 160


class CalibrationConfig(Section):
    nodes: NonNegativeInt = 64
    strength: float | None = Field(default=None, ge=0, le=1)
    policy: Literal["direct", "same"] = "direct"


class SelectConfig(Section):
    split: str | None = None
    limit: PositiveInt | None = None
    seed: NonNegativeInt = 0


class RunConfig(Section):
    retry_failed: bool = False
    commit_seconds: PositiveFloat = 10
    max_attempts: PositiveInt = 3
    max_failure_rate: float = Field(default=0.5, ge=0, le=1)
    stall_seconds: PositiveFloat = 600
    resource_seconds: PositiveFloat = 1800


class TrainConfig(Section):
    workers: PositiveInt | None = None
    seed: NonNegativeInt = 0
    checkpoint_steps: PositiveInt = 20
    fanouts: list[PositiveInt] = Field(default=[25, 10, 5], min_length=1)
    encoder_width: PositiveInt = 256
    encoder_steps: PositiveInt = 50
    encoder_batch: PositiveInt = 512
    encoder_learning_rate: PositiveFloat = 0.002
    split: str | None = "train"
    validation_split: str | None = None
    validation_nodes: PositiveInt = 64
    graph_tokens: PositiveInt = 5
    steps: PositiveInt = 60
    group: PositiveInt = 8
    groups_a_step: PositiveInt = 2
    extra_classes: PositiveInt = 24
    learning_rate: PositiveFloat = 0.02
    warm_start: bool = True
    lora_rank: int = Field(default=0, ge=0, le=256)
    lora_learning_rate: PositiveFloat = 0.001
    reword: float = Field(default=0, ge=0, le=1)
    drop_tokens: float = Field(default=0, ge=0, lt=1)
    gradient_checkpointing: bool | None = None


class RayConfig(Section):
    address: str | None = None
    dashboard: bool = False


class Config(Section):
    """All settings. Build one with `load_config`."""

    embedding: EmbeddingConfig = EmbeddingConfig()
    graph: GraphConfig = GraphConfig()
    index: IndexConfig = IndexConfig()
    llm: LLMConfig = LLMConfig()
    policy: PolicyConfig = PolicyConfig()
    domain: DomainConfig = DomainConfig()
    prompts: PromptsConfig = PromptsConfig()
    calibration: CalibrationConfig = CalibrationConfig()
    select: SelectConfig = SelectConfig()
    run: RunConfig = RunConfig()
    train: TrainConfig = TrainConfig()
    ray: RayConfig = RayConfig()
