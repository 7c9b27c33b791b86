"""A stored run: what made it, and how to read it."""

import functools
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import yaml
from pydantic import BaseModel, ValidationError

from graphreact_ray.config.schema import CASCADE, Config
from graphreact_ray.errors import InputError, StorageError
from graphreact_ray.runs.answers import IS_ANSWER, round_name, round_numbers, with_round
from graphreact_ray.runs.parts import PREDICTIONS, TRACES, Part, Parts, part_size
from graphreact_ray.storage import Folder, Location

if TYPE_CHECKING:
    import pandas as pd
    import ray.data

FORMAT = 1
MANIFEST = "run.json"
METRICS = "metrics.json"
CONFIG = "config.yaml"
DRAFT = "learning"
REVIEWED = "reviews/labels.parquet"
ANSWERS = "answers"
STUDENT = "student"
INHERITED = "predicted_from"  # in the identity of a run that `predict` made
_ANSWER_COLUMNS = ("node_id", "label", "confidence", "probabilities", "node_index")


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
    changes: list[str] = []  # in how the LLM was asked, after it had given answers


@dataclass(frozen=True)
class Run:
    """A run's folder. It can be read while the run is still going."""

    folder: Folder
    manifest: RunManifest
    is_draft: bool = False  # whether this is the run as `learn` is about to leave it

    @classmethod
    def open(cls, location: Location) -> "Run":
        folder = Folder(location)
        try:
            return cls(folder, RunManifest(**folder.read_manifest(MANIFEST, "run", FORMAT, "run")))
        except ValidationError:
            raise InputError(f"{folder}/{MANIFEST} is damaged. Restore it, or start a run in another folder.") from None

    def __repr__(self) -> str:
        maker = "predicted" if self.is_predicted else f"policy {self.manifest.identity['policy.name']}"
        facts = [maker, f"{self.manifest.nodes:,} nodes"]
        facts += _headline(self.metrics) if self.folder.exists(METRICS) else ["unfinished"]
        return f"<Run {self.folder}: {', '.join(facts)}>"

    @property
    def current(self) -> Folder:
        """Where the files are that `learn` replaces. A draft counts from the moment that it is complete."""
        draft = self.folder / DRAFT
        return draft if self.is_draft or draft.exists(METRICS) else self.folder

    @property
    def is_cascade(self) -> bool:
        return bool(self.manifest.identity["policy.name"] == CASCADE)

    @property
    def is_predicted(self) -> bool:
        """Whether `predict` made it, with another run's student."""
        return INHERITED in self.manifest.identity

    @property
    def other(self) -> int | None:
        """The number of the class for nodes that fit no other, if the run has one."""
        name = self.manifest.identity.get("policy.other")
        return None if name is None else self.manifest.classes.index(name)

    @property
    def metrics(self) -> dict[str, Any]:
        self.check_finished("it has no metrics")
        return dict(self.current.read_json(METRICS))

    def config(self) -> Config:
        """The settings of the last `run`."""
        return Config.model_validate(yaml.safe_load(self.folder.read_bytes(CONFIG)))

    def check_finished(self, consequence: str) -> None:
        if not self.folder.exists(METRICS):
            raise InputError(f"{self.folder} is not finished, so {consequence}. Give `run` again to resume it.")

    def predictions(self, columns: Sequence[str] | None = None) -> pa.Table:
        """One row a node. `probabilities` follows the order of `manifest.classes`."""
        return self.parts().whole(PREDICTIONS, columns)

    def to_pandas(self, columns: Sequence[str] | None = None) -> "pd.DataFrame":
        """The predictions as a data frame."""
        return self.predictions(columns).to_pandas()

    def to_dataset(self, columns: Sequence[str] | None = None) -> "ray.data.Dataset":
        """The predictions as a Ray Dataset. Its tasks read the parts, so none passes through this process."""
        import ray.data

        parts = self.parts()
        numbers = list(parts.map(lambda number: number)) or [0]

        def read(batch: pa.Table) -> pa.Table:
            return parts.table(PREDICTIONS, batch["id"][0].as_py(), columns).replace_schema_metadata()

        part_numbers = ray.data.from_items([{"id": number} for number in numbers])
        return part_numbers.map_batches(read, batch_size=1, batch_format="pyarrow")

    def traces(self, columns: Sequence[str] | None = None) -> pa.Table:
        """One row a step."""
        return self.parts().whole(TRACES, columns)

    def answers(self, columns: Sequence[str] = _ANSWER_COLUMNS) -> pa.Table:
        """What the model said, for each node that it answered. The predictions may differ from it."""
        if self.is_cascade:
            rows = self.asked().predictions
        else:
            rows = self.answer_parts().whole(PREDICTIONS, list(dict.fromkeys([*columns, "source", "status"])))
        return rows.filter(IS_ANSWER).select(columns).replace_schema_metadata()

    def asked(self) -> Part:
        """The rows and traces of a cascade's teacher, in node order."""
        rounds = (self.parts(round_name(number)) for number in round_numbers(self.folder))
        return functools.reduce(with_round, rounds, self.parts().tabulate([]))

    def parts(self, below: str | None = None) -> Parts:
        """The run's own parts, or those of a smaller job that it keeps in a subfolder."""
        manifest = self.manifest
        id_type = pa.type_for_alias(manifest.id_type)
        if below is not None:
            return Parts(self.folder / below, manifest.fingerprint, part_size(0), id_type, manifest.classes)
        predictions = self.current / PREDICTIONS
        return Parts(self.folder, manifest.fingerprint, manifest.part_size, id_type, manifest.classes, predictions)

    def answer_parts(self) -> Parts:
        """The trajectories' own rows, where every node has one. They are the predictions until the first `learn`."""
        if self.current.exists(REVIEWED):
            return replace(self.parts(), predictions_in=self.folder / ANSWERS)
        return self.parts()

    def save(self) -> None:
        self.folder.write_json(MANIFEST, self.manifest.model_dump())

    @contextmanager
    def timed(self) -> Iterator[None]:
        """Add the block's time to the run's, however the block ends."""
        started = time.monotonic()
        try:
            yield
        finally:
            self.manifest.seconds += time.monotonic() - started
            with suppress(StorageError):
                self.save()


def _headline(metrics: dict[str, Any]) -> list[str]:
    facts = [f"{metrics['failed']:,} failed", f"{metrics['llm_calls']:,} LLM calls"]
    audit = metrics.get("audit")
    if audit:
        facts.append(f"audited accuracy {audit['accuracy']:.3f} on {audit['nodes']:,}")
    if metrics["accuracy"] is None:
        return facts if audit else [*facts, "accuracy unknown"]
    low, high = metrics["accuracy_ci"]
    return [*facts, f"accuracy {metrics['accuracy']:.3f} ({low:.3f} to {high:.3f}, on {metrics['scored']:,})"]
