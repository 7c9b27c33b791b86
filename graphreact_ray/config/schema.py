"""Every setting, with its type, its default, and the marks of `roles`. `docs/configuration.md` explains them."""

import math
import sys
import unicodedata
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator
from pydantic.types import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from graphreact_ray.config.memory_tables import Columns, as_columns, as_one_column
from graphreact_ray.config.roles import Role, Trait

CASCADE = "cascade"
ENGLISH_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
GPU_EMBEDDER = "sentence-transformers/all-mpnet-base-v2"  # For English too. It is better, and too slow for CPUs.
MULTILINGUAL_EMBEDDER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
RECORDED = "recorded"
EVERY_NODE = "every_node"  # This, `APPLY` and `CASCADE` are the strategies.
APPLY = "apply"
CACHE_WRITE_RATE = 1.25  # of `price.prompt`, as OpenAI and Anthropic bill it
EVIDENCE_COLUMNS = {"descriptions": ("label", "description"), "labels": ("id", "label"), "answers": ("id", "label")}
ServerKey = Literal["llm.base_url", "llm.backend", "llm.revision", "policy.code"]  # All that have `Role.SERVER`.


def _class_table(value: Any) -> Any:
    return value if isinstance(value, str | int | float | None) else as_one_column(value, "label", "description")


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    role: ClassVar[Role] = Role.FREE
    traits: ClassVar[tuple[Trait, ...]] = ()

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class SourceConfig(Section):
    traits = (Trait.SHARED,)

    nodes: str | None = None
    edges: str | None = None
    memberships: str | None = None
    classes: str | Columns | None = None
    id: str | None = None
    title: str | None = None
    text: list[str] | None = None
    label: str | None = None
    labels: str | None = None
    split: str | None = None
    embedding: str | None = None
    src: str | None = None
    dst: str | None = None
    weight: str | None = None
    type: str | None = None
    set: str | None = None
    member: str | None = None
    encoding: str | None = None
    delimiter: str | None = Field(default=None, pattern=r'^[^"\r\n]$')
    quotes: bool | None = None
    comments: bool | None = None
    edge_layout: Literal["pairs", "indexed", "adjacency", "two_rows", "matrix"] | None = None
    edge_header: bool | None = None
    class_header: bool | None = None
    class_layout: Literal["list", "table"] | None = None
    class_total: bool | None = None
    tag_separator: Literal["bar", "comma", "semicolon"] | None = None
    drop_bad_rows: bool = False
    keep_boilerplate: bool = False
    corpus: bool = False
    folder: str | None = None
    mirror: str | None = None

    _classes_in_memory = field_validator("classes", mode="before")(_class_table)

    @field_validator("delimiter", mode="before")
    @classmethod
    def _spelled_out(cls, value: Any) -> Any:
        return "\t" if value in ("tab", "\\t") else " " if value == "space" else value

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, value: str | None) -> str | None:
        try:
            "a".encode(value or "utf-8")
        except LookupError:
            raise ValueError("use a name that Python knows, such as cp1251 or shift_jis") from None
        return value


class EmbeddingConfig(Section):
    model: str | None = None
    revision: str | None = None
    max_tokens: PositiveInt = 128
    prefix: str = ""
    precision: Literal["auto", "int8", "float16", "float32"] = "auto"
    made_supplied: bool = False
    replicas: PositiveInt | None = None
    gpus: NonNegativeFloat | None = None


class GraphConfig(Section):
    shards: PositiveInt | None = None
    placement: Literal["auto", "lasting", "gpu"] = "auto"


class IndexConfig(Section):
    shards: PositiveInt | None = None
    kind: Literal["auto", "exact", "ivf"] = "auto"
    lists: PositiveInt | None = None
    probes: Annotated[PositiveInt, Role.TEACHER] = 32
    device: Literal["auto", "cpu"] = "auto"
    gpu_share: float = Field(default=0.1, ge=0, le=0.5)
    space: Annotated[Literal["text", "encoder"], Role.TEACHER] = "text"


class LLMConfig(Section):
    backend: Annotated[Literal["auto", "vllm", "transformers", "openai"], Role.SERVER] = "auto"
    model: Annotated[str | None, Role.TEACHER] = None
    revision: Annotated[str | None, Role.SERVER, Trait.ONE_MODEL] = None
    checkpoint: Annotated[str | None, Trait.ONE_MODEL, Trait.PATH] = None
    dtype: Annotated[Literal["auto", "float32", "bfloat16", "float16", "int8"], Role.MANNER] = "auto"
    context: Annotated[int, Role.TEACHER] = Field(default=16384, ge=64)
    chat_template: Annotated[str | None, Role.TEACHER, Trait.ONE_MODEL] = None
    min_replicas: PositiveInt = 1
    max_replicas: PositiveInt | None = None
    tensor_parallel: PositiveInt = 1
    gpus: NonNegativeFloat | None = None
    cpus: NonNegativeFloat = 1
    threads: PositiveInt | None = None
    concurrency: PositiveInt | None = None
    cache_gb: PositiveFloat = 2
    engine_args: Annotated[dict[str, Any], Role.MANNER] = {}
    request_args: Annotated[dict[str, Any], Role.MANNER] = {}
    base_url: Annotated[str | None, Role.SERVER] = None
    api_key_env: str = "OPENAI_API_KEY"
    requests_per_minute: PositiveFloat | None = None
    tokens_per_minute: PositiveFloat | None = None
    retries: NonNegativeInt = 6
    top_logprobs: Annotated[PositiveInt, Role.MANNER] = 20
    batch: bool = False

    @model_validator(mode="after")
    def _ordered_replicas(self) -> "LLMConfig":
        if self.max_replicas is not None and self.max_replicas < self.min_replicas:
            raise ValueError("max_replicas must be at least min_replicas")
        return self


class PolicyConfig(Section):
    role = Role.TEACHER

    name: Annotated[str, Role.RUN, Trait.SHARED] = CASCADE
    steps: PositiveInt = 4
    neighbours: NonNegativeInt = 4
    similar: NonNegativeInt = 4
    think: bool = True
    topological: bool = True
    semantic: bool = True
    refine: bool = True
    probe: bool = False
    graph_tokens: Literal["own", "swapped", "none"] = "own"
    thought_tokens: PositiveInt = 32
    summary_tokens: PositiveInt = 40
    context_tokens: PositiveInt = 48
    corpus: Annotated[str | None, Role.FREE, Trait.PATH] = None
    documents: PositiveInt = 4
    reasoning_tokens: PositiveInt = 64
    samples: PositiveInt = 1
    temperature: PositiveFloat = 0.7
    lead: float = Field(default=1.6, ge=1)
    glimpse_chars: PositiveInt = 80
    group: Annotated[PositiveInt | None, Role.MANNER] = None
    guide: Annotated[bool | None, Role.RELABEL] = None
    deeper: Annotated[float, Role.RELABEL] = Field(default=0.2, ge=0, le=1)
    budget: Annotated[NonNegativeInt | Literal["all"] | None, Role.REFIT] = None
    token_budget: Annotated[NonNegativeInt | None, Role.RELABEL, Trait.SHARED] = None
    max_cost: Annotated[NonNegativeFloat | None, Role.RELABEL, Trait.SHARED] = None
    teacher: str | None = None
    sure: float = Field(default=0.85, ge=0, le=1)
    examples: Annotated[NonNegativeInt | None, Role.RELABEL] = None
    student: Annotated[str, Role.RELABEL, Trait.SHARED] = "growing"
    rounds: Annotated[PositiveInt, Role.REFIT] = 4
    shortlist: NonNegativeInt | None = None
    other: Annotated[str | None, Role.RUN, Trait.SHARED] = None
    levels: Annotated[str | None, Role.FREE, Trait.SHARED] = Field(default=None, min_length=1)
    classes: Annotated[str | Columns | None, Role.FREE, Trait.SHARED, Trait.PATH, Trait.COPIED] = None
    multi_label: Annotated[bool | None, Role.RUN, Trait.SHARED] = None

    _classes_in_memory = field_validator("classes", mode="before")(_class_table)

    @field_validator("other")
    @classmethod
    def _as_a_class_name(cls, value: str | None) -> str | None:
        return unicodedata.normalize("NFC", value or "").strip() or None

    @property
    def followed(self) -> str:
        """The name of the teacher, or of the policy that its trajectories follow. By default it follows the model."""
        return (self.teacher or "direct") if self.name == CASCADE else self.name

    @property
    def asks(self) -> bool:
        """Whether any question may be put to the teacher."""
        return self.name != CASCADE or (self.node_budget > 0 and all(self.caps))

    @property
    def caps(self) -> tuple[float, float]:
        """On tokens and on money."""
        tokens, money = (math.inf if cap is None else cap for cap in (self.token_budget, self.max_cost))
        return tokens, money

    @property
    def is_capped(self) -> bool:
        return any(map(math.isfinite, self.caps))

    @property
    def named_caps(self) -> str:
        caps = {"policy.token_budget": self.token_budget, "policy.max_cost": self.max_cost}
        return " or ".join(f"{key}={cap}" for key, cap in caps.items() if cap is not None)

    @property
    def only_chooses(self) -> bool:
        """Whether the LLM's whole work is to choose a class for a few nodes."""
        return self.name == CASCADE and self.teacher in (None, "direct", "glimpse")

    @property
    def node_budget(self) -> int:
        """How many nodes the teacher may see in a cascade. A cap alone, or a recording, sets no limit."""
        if isinstance(self.budget, int):
            return self.budget
        return sys.maxsize if self.budget == "all" or self.is_capped or self.teacher == RECORDED else 200


class EvidenceConfig(Section):
    traits = (Trait.SHARED, Trait.PATH, Trait.COPIED)

    descriptions: str | Columns | None = None
    labels: str | Columns | None = None
    answers: str | Columns | None = None

    @field_validator("descriptions", "labels", "answers", mode="before")
    @classmethod
    def _table_in_memory(cls, value: Any, field: ValidationInfo) -> Any:
        if isinstance(value, str | int | float | None):
            return value
        return as_columns(value, *EVIDENCE_COLUMNS[str(field.field_name)])


class EstimateConfig(Section):
    nodes: PositiveInt | None = None


class PriceConfig(Section):
    traits = (Trait.ONE_MODEL,)

    prompt: NonNegativeFloat = 0
    cached: NonNegativeFloat | None = None
    generated: NonNegativeFloat = 0
    engine_hour: NonNegativeFloat = 0

    def __bool__(self) -> bool:
        return any(self.model_dump().values())

    @property
    def is_for_tokens(self) -> bool:
        return bool(self.prompt or self.cached or self.generated)

    def of(
        self, prompt_tokens: Any, cached_tokens: Any, generated_tokens: Any, cache_write_tokens: Any = 0, **_: Any
    ) -> Any:
        """The money for numbers of tokens, or for arrays of them. The prompt's include both kinds of cached ones."""
        cached = cached_tokens * (self.prompt if self.cached is None else self.cached)
        read = (prompt_tokens - cached_tokens + (CACHE_WRITE_RATE - 1) * cache_write_tokens) * self.prompt
        return (read + cached + generated_tokens * self.generated) / 1e6


class DomainConfig(Section):
    role = Role.TEACHER

    node: str = "text"
    nodes: str = "texts"
    label: str = "topic"
    answer_start: str = "This text belongs to the field of"
    relation: str = "linked to it"
    advice: Annotated[str, Role.RELABEL] = ""
    examples: list[str] = []


class PromptsConfig(Section):
    role = Role.TEACHER

    folder: Annotated[str | None, Role.FREE, Trait.PATH] = None
    node_chars: PositiveInt = 600
    retrieved_chars: PositiveInt = 160
    member_chars: PositiveInt = 360  # The start of a text settles most nodes, and a second look shows more.

    @model_validator(mode="before")
    @classmethod
    def _members_follow_nodes(cls, values: Any) -> Any:
        is_given = isinstance(values, dict) and "node_chars" in values
        return {"member_chars": values["node_chars"]} | values if is_given else values


class CalibrationConfig(Section):
    role = Role.TEACHER

    nodes: NonNegativeInt = 64
    strength: float | None = Field(default=None, ge=0, le=1)
    shares: Literal["prior", "equal"] = "prior"
    policy: Literal["direct", "same"] = "direct"


class SelectConfig(Section):
    role = Role.RUN
    traits = (Trait.SHARED,)

    split: str | None = None
    ids: Annotated[str | Columns | None, Role.FREE, Trait.PATH] = None
    limit: PositiveInt | None = None
    seed: NonNegativeInt = 0

    @field_validator("ids", mode="before")
    @classmethod
    def _table_in_memory(cls, value: Any) -> Any:
        return value if isinstance(value, str | int | float | None) else as_one_column(value, "id", "value")


class RunConfig(Section):
    traits = (Trait.SHARED,)

    retry_failed: Annotated[bool, Trait.ONE_COMMAND] = False
    allow_change: Annotated[list[ServerKey], Trait.ONE_COMMAND] = []
    commit_seconds: PositiveFloat = 10
    max_attempts: PositiveInt = 3
    max_failure_rate: float = Field(default=0.5, ge=0, le=1)
    stall_seconds: PositiveFloat = 600
    resource_seconds: PositiveFloat = 1800
    start_seconds: NonNegativeFloat | None = None
    driver_nodes: NonNegativeInt = 100_000


class SweepConfig(Section):
    experiments: list[str] | None = None
    seeds: list[NonNegativeInt] = Field(default=[0, 1, 2], min_length=1)
    variants: dict[str, dict[str, Any]] = {}
    presets: dict[str, str] = {}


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
    steps: NonNegativeInt = 60
    group: PositiveInt = 8
    groups_a_step: PositiveInt = 2
    extra_classes: PositiveInt = 24
    learning_rate: PositiveFloat = 0.02
    warm_start: Literal["classes", "words", "random"] = "words"
    lora_rank: int = Field(default=0, ge=0, le=256)
    lora_learning_rate: PositiveFloat = 0.001
    reword: float = Field(default=0, ge=0, le=1)
    drop_tokens: float = Field(default=0, ge=0, lt=1)
    gradient_checkpointing: bool | None = None


class RayConfig(Section):
    traits = (Trait.SHARED,)

    address: str | None = None
    dashboard: bool = False


class Config(Section):
    """All settings. Build one with `load_config`."""

    source: SourceConfig = SourceConfig()
    embedding: EmbeddingConfig = EmbeddingConfig()
    graph: GraphConfig = GraphConfig()
    index: IndexConfig = IndexConfig()
    llm: LLMConfig = LLMConfig()
    policy: PolicyConfig = PolicyConfig()
    evidence: EvidenceConfig = EvidenceConfig()
    domain: DomainConfig = DomainConfig()
    prompts: PromptsConfig = PromptsConfig()
    calibration: CalibrationConfig = CalibrationConfig()
    select: SelectConfig = SelectConfig()
    run: RunConfig = RunConfig()
    estimate: EstimateConfig = EstimateConfig()
    price: PriceConfig = PriceConfig()
    sweep: SweepConfig = SweepConfig()
    train: TrainConfig = TrainConfig()
    ray: RayConfig = RayConfig()
