"""A checkpoint: safetensors weights, an optional PEFT adapter, and a record of what they were trained with."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file

from graphreact_ray.config.schema import LLMConfig
from graphreact_ray.errors import ConfigError, InputError
from graphreact_ray.graph.format import Graph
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


def read_weights(path: Path) -> dict[str, np.ndarray]:
    try:
        weights = load_file(path)
    except (SafetensorError, OSError) as error:
        raise InputError(f"{path} is damaged ({error}). Copy the checkpoint again.") from error
    if not all(np.isfinite(array).all() for array in weights.values()):
        raise InputError(f"{path} holds values that are not finite. Train again with a lower train.learning_rate.")
    return weights


def model_identity(name: str) -> str:
    """A hub name as it is, and a folder by its absolute path."""
    return str(Path(name).resolve()) if Path(name).is_dir() else name


@dataclass(frozen=True)
class Checkpoint:
    folder: Folder
    manifest: CheckpointManifest

    @classmethod
    def open(cls, location: Location) -> "Checkpoint":
        folder = Folder(location)
        try:
            return cls(folder, CheckpointManifest(**folder.read_manifest(MANIFEST, "checkpoint", FORMAT, "train")))
        except ValidationError:
            raise InputError(f"{folder}/{MANIFEST} is damaged. Copy the checkpoint again.") from None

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
                f"{graph.folder} has {describe_vectors(graph.manifest.embedder, graph.manifest.width)}. "
                "Prepare the graph with the same embedding.model."
            )
        self.projector()
        if trained.lora_rank:
            read_weights((self.folder / ADAPTER).fetch(_ADAPTER_WEIGHTS))

    def projector(self) -> "Projector":
        weights = read_weights(self.folder.fetch(PROJECTOR))
        width = self.manifest.encoder.widths[-1]
        rows = self.manifest.graph_tokens * width
        if {name: array.shape for name, array in weights.items()} != {"weight": (rows, width), "bias": (rows,)}:
            raise InputError(
                f"{self.folder}/{PROJECTOR} does not belong to this checkpoint. Copy the checkpoint again."
            )
        return Projector(weights["weight"], weights["bias"])

    def adapter(self) -> str | None:
        """A local folder with the adapter. It holds only the two safe files, whatever else lies beside them."""
        if not self.manifest.lora_rank:
            return None
        local = Folder(cache_folder()) / f"adapter-{self.manifest.fingerprint}"
        for name in ADAPTER_FILES:
            with local.writing(name) as path:
                path.write_bytes((self.folder / ADAPTER).read_bytes(name))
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


def describe_vectors(embedder: str | None, width: int) -> str:
    return f"vectors from {embedder}" if embedder else f"supplied vectors of width {width}"
