"""A checkpoint: safetensors weights, an optional PEFT adapter, and a record of what they were trained with."""

from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel
from safetensors import safe_open

from graphreact_ray.config.schema import LLMConfig
from graphreact_ray.errors import ConfigError, InputError
from graphreact_ray.graph.format import Graph, describe_vectors
from graphreact_ray.models import model_identity
from graphreact_ray.storage import Folder, Location, cache_folder

FORMAT = 1
MANIFEST = "checkpoint.json"
ENCODER = "encoder.safetensors"
PROJECTOR = "projector.safetensors"
ADAPTER = "adapter"
_ADAPTER_WEIGHTS = "adapter_model.safetensors"
ADAPTER_FILES = (_ADAPTER_WEIGHTS, "adapter_config.json")


class EncoderShape(BaseModel):
    widths: list[int]  # of the input, then of each layer's output
    fanouts: list[int]  # neighbours sampled at each hop, from the target outwards


class CheckpointManifest(BaseModel):
    format: int = FORMAT
    fingerprint: str
    base_model: str
    base_revision: str | None = None
    embedder: str | None
    encoder: EncoderShape
    graph_tokens: int
    lora_rank: int
    trained_classes: list[list[str]]
    best_step: int
    validation_loss: float


def read_weights(folder: Folder, name: str) -> dict[str, np.ndarray]:
    weights = folder.read_tensors(name)
    if not all(np.isfinite(array).all() for array in weights.values()):
        raise InputError(f"{folder}/{name} holds values that are not finite. Train with a lower train.learning_rate.")
    return weights


@dataclass(frozen=True)
class Checkpoint:
    folder: Folder
    manifest: CheckpointManifest

    @classmethod
    def open(cls, location: Location) -> "Checkpoint":
        folder = Folder(location)
        return cls(folder, folder.read_manifest(MANIFEST, CheckpointManifest, "train"))

    def __repr__(self) -> str:
        trained = self.manifest
        return (
            f"<Checkpoint {self.folder}: {trained.graph_tokens} graph tokens for {trained.base_model!r}, "
            f"validation loss {trained.validation_loss:.3f}>"
        )

    def check(self, graph: Graph, llm: LLMConfig) -> None:
        """Refuse damaged weights, and a model or a graph whose vectors they would misread."""
        trained = self.manifest
        if llm.model is not None and model_identity(llm.model) != trained.base_model:
            raise ConfigError(
                f"{self.folder} was trained for {trained.base_model}, not {llm.model}. "
                "Leave llm.model out, or train a checkpoint for that model."
            )
        if (graph.manifest.embedder, graph.manifest.width) != (trained.embedder, trained.encoder.widths[0]):
            raise ConfigError(
                f"{self.folder} was trained on {describe_vectors(trained.embedder, trained.encoder.widths[0])}, and "
                f"{graph.folder} has {graph.manifest.vector_kind}. "
                "Prepare the graph with the same embedding.model."
            )
        self.projector()
        if trained.lora_rank:
            read_weights(self.folder / ADAPTER, _ADAPTER_WEIGHTS)

    def projector(self) -> "Projector":
        weights = read_weights(self.folder, PROJECTOR)
        width = self.manifest.encoder.widths[-1]
        rows = self.manifest.graph_tokens * width
        if {name: array.shape for name, array in weights.items()} != {"weight": (rows, width), "bias": (rows,)}:
            raise InputError(f"{self.folder}/{PROJECTOR} does not belong to this checkpoint. Copy it again.")
        return Projector(weights["weight"], weights["bias"])

    def adapter(self) -> str | None:
        """A local folder with the adapter. It holds only the two safe files, whatever else lies beside them."""
        if not self.manifest.lora_rank:
            return None
        local = Folder(cache_folder()) / f"adapter-{self.manifest.fingerprint}"
        for name in ADAPTER_FILES:
            local.copy_file(name, self.folder / ADAPTER)
        return local.path()

    def adapted_layers(self) -> list[str]:
        """The kinds of layer that the adapter changes, such as `q_proj`."""
        with safe_open((self.folder / ADAPTER).fetch(_ADAPTER_WEIGHTS), "numpy") as file:
            names = file.keys()
        return sorted({name.split(".lora_")[0].rpartition(".")[2] for name in names})


@dataclass(frozen=True)
class Projector:
    weight: np.ndarray
    bias: np.ndarray

    def __call__(self, vector: np.ndarray) -> np.ndarray:
        """A node's graph tokens, one a row, from the encoder's output."""
        return np.asarray((self.weight @ vector + self.bias).reshape(-1, len(vector)), dtype=np.float32)
