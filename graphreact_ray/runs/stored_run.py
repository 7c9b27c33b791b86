"""A stored run: what made it, and how to read it."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from pydantic import BaseModel, ValidationError

from graphreact_ray.config.schema import CASCADE
from graphreact_ray.errors import InputError
from graphreact_ray.runs.answers import IS_ANSWER, round_name, round_numbers, with_round
from graphreact_ray.runs.parts import PREDICTIONS, TRACES, Part, Parts, part_size
from graphreact_ray.storage import Folder, Location

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 1
MANIFEST = "run.json"
METRICS = "metrics.json"


class RunManifest(BaseModel):
    format: int = FORMAT
    fingerprint: str
    identity: dict[str, Any]
    graph: str
    classes: list[str]
    id_type: str
    nodes: int
    part_size: int
    templates: dict[str, str]
    seconds: float = 0.0


@dataclass(frozen=True)
class Run:
    """A run's folder. It can be read while the run is still going."""

    folder: Folder
    manifest: RunManifest

    @classmethod
    def open(cls, location: Location) -> "Run":
        folder = Folder(location)
        try:
            return cls(folder, RunManifest(**folder.read_manifest(MANIFEST, "run", FORMAT, "run")))
        except ValidationError:
            raise InputError(f"{folder}/{MANIFEST} is damaged. Restore it, or start a run in another folder.") from None

    def __repr__(self) -> str:
        facts = [f"policy {self.manifest.identity['policy.name']}", f"{self.manifest.nodes:,} nodes"]
        facts += _headline(self.metrics) if self.folder.exists(METRICS) else ["unfinished"]
        return f"<Run {self.folder}: {', '.join(facts)}>"

    @property
    def metrics(self) -> dict[str, Any]:
        if not self.folder.exists(METRICS):
            raise InputError(f"{self.folder} is not finished, so it has no metrics. Run the same command to resume it.")
        return dict(self.folder.read_json(METRICS))

    def predictions(self, columns: Sequence[str] | None = None) -> pa.Table:
        """One row a node. `probabilities` follows the order of `manifest.classes`."""
        return self.parts().whole(PREDICTIONS, columns)

    def to_pandas(self, columns: Sequence[str] | None = None) -> "pd.DataFrame":
        """The predictions as a data frame."""
        return self.predictions(columns).to_pandas()

    def traces(self, columns: Sequence[str] | None = None) -> pa.Table:
        """One row a step."""
        return self.parts().whole(TRACES, columns)

    def answers(self) -> pa.Table:
        """What the model said, for each node that it answered. A cascade's predictions may differ from it."""
        is_cascade = self.manifest.identity["policy.name"] == CASCADE
        rows = self.asked().predictions if is_cascade else self.predictions()
        table = rows.filter(IS_ANSWER).select(["node_id", "label", "confidence", "probabilities", "node_index"])
        return table.replace_schema_metadata()

    def asked(self) -> Part:
        """The rows and traces of a cascade's teacher, in node order."""
        rounds = (self.parts(round_name(number)) for number in round_numbers(self.folder))
        return functools.reduce(with_round, rounds, self.parts().tabulate([]))

    def parts(self, below: str | None = None) -> Parts:
        """The run's own parts, or those of a smaller job that it keeps in a subfolder."""
        manifest = self.manifest
        folder, size = (self.folder, manifest.part_size) if below is None else (self.folder / below, part_size(0))
        return Parts(folder, manifest.fingerprint, size, pa.type_for_alias(manifest.id_type), manifest.classes)

    def save(self) -> None:
        self.folder.write_json(MANIFEST, self.manifest.model_dump())


def _headline(metrics: dict[str, Any]) -> list[str]:
    facts = [f"{metrics['failed']:,} failed", f"{metrics['llm_calls']:,} LLM calls"]
    if metrics["accuracy"] is None:
        return [*facts, "accuracy unknown"]
    low, high = metrics["accuracy_ci"]
    return [*facts, f"accuracy {metrics['accuracy']:.3f} ({low:.3f} to {high:.3f}, on {metrics['scored']:,})"]
