"""Every setting, with its type, its default, and the marks of `roles`.

A string describes the fields between it and the string before. `reference.py` makes the manual's tables from those.
"""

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
    """The tables' names or patterns inside SOURCE; by default `nodes.*` and `edges.*`. `-` means no edges."""
    memberships: str | None = None
    """A table such as orders, which links the nodes of each set."""
    classes: str | Columns | None = None
    """The class table; by default `classes.txt`."""
    id: str | None = None
    title: str | None = None
    """Names of columns. `-` ignores an optional one."""
    text: list[str] | None = None
    """The columns that make up a node's text, such as `brand,description`."""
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
    """Names of columns, likewise."""
    encoding: str | None = None
    delimiter: str | None = Field(default=None, pattern=r'^[^"\r\n]$')
    """Detected by default. Examples: `shift_jis`, `tab`."""
    quotes: bool | None = None
    comments: bool | None = None
    edge_layout: Literal["pairs", "indexed", "adjacency", "two_rows", "matrix"] | None = None
    edge_header: bool | None = None
    class_header: bool | None = None
    class_layout: Literal["list", "table"] | None = None
    class_total: bool | None = None
    tag_separator: Literal["bar", "comma", "semicolon"] | None = None
    """How to read an ambiguous file. `prepare` says when it needs one."""
    drop_bad_rows: bool = False
    """Drop and count bad rows."""
    keep_boilerplate: bool = False
    """Keep passages that nearly all nodes share."""
    corpus: bool = False
    """Prepare documents for `policy.corpus`."""
    folder: str | None = None
    mirror: str | None = None
    """Where a benchmark's files are kept, and another address to download them from."""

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
    """A sentence-transformers name or folder, or `static`."""
    revision: str | None = None
    """Its commit, tag or branch."""
    max_tokens: PositiveInt = 128
    """Tokens embedded for each node."""
    prefix: str = ""
    """Put before every text, such as `"query: "` for e5."""
    precision: Literal["auto", "int8", "float16", "float32"] = "auto"
    """`int8`, `float16` or `float32`; by default the fastest."""
    made_supplied: bool = False
    """The source's vectors came from `embedding.model`."""
    replicas: PositiveInt | None = None
    gpus: NonNegativeFloat | None = None
    """The number of embedding actors, and GPUs for each; by default as the work needs."""


class GraphConfig(Section):
    shards: PositiveInt | None = None
    """By default one for 625,000 nodes or 400 MB of text."""
    placement: Literal["auto", "lasting", "gpu"] = "auto"
    """Where shards live: `lasting` or `gpu`."""


class IndexConfig(Section):
    shards: PositiveInt | None = None
    """Like `graph.shards`."""
    kind: Literal["auto", "exact", "ivf"] = "auto"
    """`exact` up to 50,000 nodes, else `ivf`."""
    lists: PositiveInt | None = None
    probes: Annotated[PositiveInt, Role.TEACHER] = 32
    """An IVF index's lists, by default 2√nodes, and how many are searched."""
    device: Literal["auto", "cpu"] = "auto"
    """`cpu` keeps FAISS off the GPU."""
    gpu_share: float = Field(default=0.1, ge=0, le=0.5)
    """The share of each engine's GPU that is left for FAISS."""
    space: Annotated[Literal["text", "encoder"], Role.TEACHER] = "text"
    """`encoder` searches a checkpoint's encodings."""


class LLMConfig(Section):
    backend: Annotated[Literal["auto", "vllm", "transformers", "openai"], Role.SERVER] = "auto"
    """`openai` for an endpoint. Otherwise `vllm` on a GPU, and `transformers` on a CPU."""
    model: Annotated[str | None, Role.TEACHER] = None
    """The LLM: a name on the model hub, a folder, or an endpoint's model."""
    revision: Annotated[str | None, Role.SERVER, Trait.ONE_MODEL] = None
    """Its commit, tag or branch."""
    checkpoint: Annotated[str | None, Trait.ONE_MODEL, Trait.PATH] = None
    """The output of `train`."""
    dtype: Annotated[Literal["auto", "float32", "bfloat16", "float16", "int8"], Role.MANNER] = "auto"
    """`float32`, `bfloat16`, `float16`, or on a CPU `int8`."""
    context: Annotated[int, Role.TEACHER] = Field(default=16384, ge=64)
    """The most tokens in a prompt and its reply."""
    chat_template: Annotated[str | None, Role.TEACHER, Trait.ONE_MODEL] = None
    """Text with `{message}` in it, for a model that has no template."""
    min_replicas: PositiveInt = 1
    max_replicas: PositiveInt | None = None
    """The fewest and the most engines; by default as many as the GPUs hold."""
    tensor_parallel: PositiveInt = 1
    """GPUs of one machine that share a model."""
    gpus: NonNegativeFloat | None = None
    cpus: NonNegativeFloat = 1
    threads: PositiveInt | None = None
    """Each engine's resources."""
    concurrency: PositiveInt | None = None
    """Trajectories in flight for each engine: 512 on a GPU, 20,000 in batches, else 32."""
    cache_gb: PositiveFloat = 2
    """Memory for a CPU engine's cache."""
    engine_args: Annotated[dict[str, Any], Role.MANNER] = {}
    """More arguments for vLLM's `AsyncEngineArgs`."""
    request_args: Annotated[dict[str, Any], Role.MANNER] = {}
    """More fields for an endpoint, such as `llm.request_args.reasoning_effort=low`."""
    base_url: Annotated[str | None, Role.SERVER] = None
    """The endpoint's address; by default OpenAI's."""
    api_key_env: str = "OPENAI_API_KEY"
    """The variable that holds the key."""
    requests_per_minute: PositiveFloat | None = None
    tokens_per_minute: PositiveFloat | None = None
    """Rate limits, for all engines together."""
    retries: NonNegativeInt = 6
    """Back-offs in a row before a run stops."""
    top_logprobs: Annotated[PositiveInt, Role.MANNER] = 20
    """Alternatives asked for at each token."""
    batch: bool = False
    """Use OpenAI's Batch API, which is cheaper and slower."""

    @model_validator(mode="after")
    def _ordered_replicas(self) -> "LLMConfig":
        if self.max_replicas is not None and self.max_replicas < self.min_replicas:
            raise ValueError("max_replicas must be at least min_replicas")
        return self


class PolicyConfig(Section):
    role = Role.TEACHER

    name: Annotated[str, Role.RUN, Trait.SHARED] = CASCADE
    """A cascade asks about some nodes. Other policies, such as `graphreact` and `paper`, ask about all."""
    steps: PositiveInt = 4
    neighbours: NonNegativeInt = 4
    similar: NonNegativeInt = 4
    """The paper's K, N and M."""
    think: bool = True
    topological: bool = True
    semantic: bool = True
    refine: bool = True
    """False switches that action off."""
    probe: bool = False
    """`paper` also predicts before each step, for the report."""
    graph_tokens: Literal["own", "swapped", "none"] = "own"
    """`swapped` or `none`, for ablations."""
    thought_tokens: PositiveInt = 32
    summary_tokens: PositiveInt = 40
    context_tokens: PositiveInt = 48
    """The longest output of each kind."""
    corpus: Annotated[str | None, Role.FREE, Trait.PATH] = None
    documents: PositiveInt = 4
    """A prepared corpus, and how many entries a search reads."""
    reasoning_tokens: PositiveInt = 64
    """The longest chain of thought."""
    samples: PositiveInt = 1
    temperature: PositiveFloat = 0.7
    """Trajectories that are averaged for each node, and their temperature if there are several."""
    lead: float = Field(default=1.6, ge=1)
    """The odds at which `adaptive` stops."""
    glimpse_chars: PositiveInt = 80
    """Characters shown of a retrieved node, where no summary is written."""
    group: Annotated[PositiveInt | None, Role.MANNER] = None
    """The most nodes read together: 32 at an endpoint and on vLLM, else 1."""
    guide: Annotated[bool | None, Role.RELABEL] = None
    """Whether the LLM writes and revises the guide; by default at an endpoint."""
    deeper: Annotated[float, Role.RELABEL] = Field(default=0.2, ge=0, le=1)
    """The share of the spending for second looks."""
    budget: Annotated[NonNegativeInt | Literal["all"] | None, Role.REFIT] = None
    """Nodes that the LLM is asked about: a number, or `all`. By default 200, or what a cap allows."""
    token_budget: Annotated[NonNegativeInt | None, Role.RELABEL, Trait.SHARED] = None
    """A cap on the run's tokens."""
    max_cost: Annotated[NonNegativeFloat | None, Role.RELABEL, Trait.SHARED] = None
    """A cap on the run's cost, in dollars. It needs prices."""
    teacher: str | None = None
    """The policy that a cascade asks with, or `recorded`. By default `graphreact`, and on transformers `direct`."""
    sure: float = Field(default=0.85, ge=0, le=1)
    """The confidence at which `graphreact` stops."""
    examples: Annotated[NonNegativeInt | None, Role.RELABEL] = None
    """People's labels that a prompt shows: 32, or 4 for Flan-T5."""
    student: Annotated[str, Role.RELABEL, Trait.SHARED] = "growing"
    """`linear` never adds the network."""
    rounds: Annotated[PositiveInt, Role.REFIT] = 4
    """The fewest rounds in which a cap is spent."""
    shortlist: NonNegativeInt | None = None
    """Classes offered for each node; 0 is all. By default all that fit, or 10 for Flan-T5."""
    other: Annotated[str | None, Role.RUN, Trait.SHARED] = None
    """A label for the nodes that fit no class."""
    levels: Annotated[str | None, Role.FREE, Trait.SHARED] = Field(default=None, min_length=1)
    """The separator in layered class names, such as `>`."""
    classes: Annotated[str | Columns | None, Role.FREE, Trait.SHARED, Trait.PATH, Trait.COPIED] = None
    """A class table, in place of the graph's."""
    multi_label: Annotated[bool | None, Role.RUN, Trait.SHARED] = None
    """Whether a node may have several classes; by default if the source has `labels`."""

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
    """A table that describes the classes, with `label`, `description` and `examples`."""
    labels: str | Columns | None = None
    """Labels that you already have: a table with `id` and `label`, or a run."""
    answers: str | Columns | None = None
    """A model's earlier answers, in the same forms."""

    @field_validator("descriptions", "labels", "answers", mode="before")
    @classmethod
    def _table_in_memory(cls, value: Any, field: ValidationInfo) -> Any:
        if isinstance(value, str | int | float | None):
            return value
        return as_columns(value, *EVIDENCE_COLUMNS[str(field.field_name)])


class EstimateConfig(Section):
    nodes: PositiveInt | None = None
    """Nodes that `estimate` tries."""


class PriceConfig(Section):
    traits = (Trait.ONE_MODEL,)

    prompt: NonNegativeFloat = 0
    """Dollars for a million prompt tokens."""
    cached: NonNegativeFloat | None = None
    """The same for cached ones; by default `price.prompt`."""
    generated: NonNegativeFloat = 0
    """Dollars for a million generated tokens."""
    engine_hour: NonNegativeFloat = 0
    """Dollars for an hour of one engine."""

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
    """What prompts call things."""
    answer_start: str = "This text belongs to the field of"
    """The words before the class."""
    relation: str = "linked to it"
    """How prompts describe neighbours."""
    advice: Annotated[str, Role.RELABEL] = ""
    """A line of your own for the LLM's instructions."""
    examples: list[str] = []
    """Example summaries, for `paper`."""


class PromptsConfig(Section):
    role = Role.TEACHER

    folder: Annotated[str | None, Role.FREE, Trait.PATH] = None
    """Templates that replace the built-in ones."""
    node_chars: PositiveInt = 600
    retrieved_chars: PositiveInt = 160
    member_chars: PositiveInt = 360  # The start of a text settles most nodes, and a second look shows more.
    """Characters shown of the node, of a retrieved one, and of a group's member at an endpoint."""

    @model_validator(mode="before")
    @classmethod
    def _members_follow_nodes(cls, values: Any) -> Any:
        is_given = isinstance(values, dict) and "node_chars" in values
        return {"member_chars": values["node_chars"]} | values if is_given else values


class CalibrationConfig(Section):
    role = Role.TEACHER

    nodes: NonNegativeInt = 64
    """The sample that measures the LLM's class bias; under 8 is none."""
    strength: float | None = Field(default=None, ge=0, le=1)
    """The share of the bias that is removed: 1, or 0 at an endpoint."""
    shares: Literal["prior", "equal"] = "prior"
    """`equal` takes the classes to be of one size."""
    policy: Literal["direct", "same"] = "direct"
    """`same` measures it on whole trajectories."""


class SelectConfig(Section):
    role = Role.RUN
    traits = (Trait.SHARED,)

    split: str | None = None
    ids: Annotated[str | Columns | None, Role.FREE, Trait.PATH] = None
    """Label only this split, or the ids in this table."""
    limit: PositiveInt | None = None
    """Label only a random sample of this size."""
    seed: NonNegativeInt = 0
    """Seeds samples, questions and audits."""

    @field_validator("ids", mode="before")
    @classmethod
    def _table_in_memory(cls, value: Any) -> Any:
        return value if isinstance(value, str | int | float | None) else as_one_column(value, "id", "value")


class RunConfig(Section):
    traits = (Trait.SHARED,)

    retry_failed: Annotated[bool, Trait.ONE_COMMAND] = False
    """Ask again about the nodes that failed."""
    allow_change: Annotated[list[ServerKey], Trait.ONE_COMMAND] = []
    """What a resume may change: `llm.base_url`, `llm.backend`, `llm.revision`, `policy.code`."""
    commit_seconds: PositiveFloat = 10
    """The longest that an answer waits to be stored."""
    max_attempts: PositiveInt = 3
    """Crashes before a node fails."""
    max_failure_rate: float = Field(default=0.5, ge=0, le=1)
    """The share of failures that ends a job."""
    stall_seconds: PositiveFloat = 600
    resource_seconds: PositiveFloat = 1800
    """End a job that makes no progress, or gets no machine, for this long."""
    start_seconds: NonNegativeFloat | None = None
    """A machine's time to start; 300 until it is measured."""
    driver_nodes: NonNegativeInt = 100_000
    """On a graph of up to this size, Ray starts only where it is needed, as for a local LLM. 0 always uses it."""


class SweepConfig(Section):
    experiments: list[str] | None = None
    seeds: list[NonNegativeInt] = Field(default=[0, 1, 2], min_length=1)
    """What a sweep runs; by default `main,ablation`."""
    variants: dict[str, dict[str, Any]] = {}
    """More rows, each a name with its settings."""
    presets: dict[str, str] = {}
    """A preset for each graph, as in `sweep.presets.cora=citations`."""


class TrainConfig(Section):
    workers: PositiveInt | None = None
    """Data-parallel workers; by default one for each GPU."""
    seed: NonNegativeInt = 0
    """Seeds the weights and the data's order."""
    checkpoint_steps: PositiveInt = 20
    """Steps between checkpoints."""
    fanouts: list[PositiveInt] = Field(default=[25, 10, 5], min_length=1)
    """Neighbours sampled at each hop."""
    encoder_width: PositiveInt = 256
    encoder_steps: PositiveInt = 50
    encoder_batch: PositiveInt = 512
    encoder_learning_rate: PositiveFloat = 0.002
    """The encoder's stage."""
    split: str | None = "train"
    validation_split: str | None = None
    validation_nodes: PositiveInt = 64
    """The labelled nodes to tune on, and to validate on."""
    graph_tokens: PositiveInt = 5
    """Tokens for each node."""
    steps: NonNegativeInt = 60
    """Steps of the projector's stage."""
    group: PositiveInt = 8
    groups_a_step: PositiveInt = 2
    """Examples in one forward pass, and passes in one step."""
    extra_classes: PositiveInt = 24
    """The most wrong classes in a prompt."""
    learning_rate: PositiveFloat = 0.02
    """The projector's learning rate."""
    warm_start: Literal["classes", "words", "random"] = "words"
    """`classes` or `random`."""
    lora_rank: int = Field(default=0, ge=0, le=256)
    lora_learning_rate: PositiveFloat = 0.001
    """LoRA on every linear layer; rank 0 is none."""
    reword: float = Field(default=0, ge=0, le=1)
    drop_tokens: float = Field(default=0, ge=0, lt=1)
    """The shares of examples with reworded classes, and without graph tokens."""
    gradient_checkpointing: bool | None = None
    """Trades time for memory; by default on a GPU."""


class RayConfig(Section):
    traits = (Trait.SHARED,)

    address: str | None = None
    """The cluster to join; by default `RAY_ADDRESS`, or a private local Ray."""
    dashboard: bool = False
    """Start the local Ray's dashboard."""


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
