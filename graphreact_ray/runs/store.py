"""A run's files, in today's format. `docs/formats.md` describes each."""

import fnmatch
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import yaml
from pydantic import BaseModel

from graphreact_ray.config.schema import CASCADE, Config
from graphreact_ray.errors import StorageError
from graphreact_ray.labels.annotations import aligned, annotation_schema
from graphreact_ray.labels.audit import Audit, Draw
from graphreact_ray.labels.people import People
from graphreact_ray.labels.space import LabelSpace, as_lists
from graphreact_ray.runs.parts import ANNOTATIONS, PREDICTIONS, TRACES, Parts
from graphreact_ray.storage import Folder

FORMAT = 2
MANIFEST = "run.json"
METRICS = "metrics.json"
CONFIG = "config.yaml"
CALIBRATION = "calibration"
STUDENT = "student"
REVIEWS = "reviews"
SIDE_PART = 16  # nodes in a part of a smaller job
PEOPLE = f"{ANNOTATIONS}/people.parquet"
AUDITED = f"{REVIEWS}/audit.parquet"
DESCRIPTIONS = "descriptions.json"
TICKET = "ticket.json"

_DRAFT = "learning"
_OFFERED = f"{REVIEWS}/offered.npy"


class RunManifest(BaseModel):
    format: int = FORMAT
    fingerprint: str
    identity: dict[str, Any]
    strategy: str = CASCADE
    graph: str
    classes: list[str]
    levels: str | None = None
    id_type: str
    nodes: int
    part_size: int
    templates: dict[str, str]
    seconds: float = 0.0
    changes: list[str] = []  # in how the LLM was asked, after it had given answers

    @property
    def space(self) -> LabelSpace:
        other = self.identity.get("policy.other")
        return LabelSpace(self.classes, other and self.classes.index(other), self.levels)


@dataclass
class Store:
    """`learn` replaces a finished run's files so that a kill leaves the old run or the new one.

    It writes them to a draft, `metrics.json` last. From then on readers use the draft, until it is copied into place.
    """

    folder: Folder
    manifest: RunManifest
    is_draft: bool = False  # whether this is the run as `learn` is about to leave it

    drafted: ClassVar[Sequence[str]] = (PEOPLE, AUDITED, METRICS)

    @property
    def current(self) -> Folder:
        """Where the files are that `learn` replaces."""
        draft = self.folder / _DRAFT
        return draft if self.is_draft or draft.exists(METRICS) else self.folder

    def settle_draft(self) -> None:
        """Put a complete draft in place, and drop any other. The caller holds the lease."""
        draft = self.folder / _DRAFT
        if draft.exists(METRICS):
            for name in filter(draft.exists, (PREDICTIONS, STUDENT)):
                self.folder.copy_folder(name, draft / name)
            for name in filter(draft.exists, self.drafted):
                self.folder.copy_file(name, draft)
            draft.delete(METRICS)
        self.folder.delete(_DRAFT)

    def clear(self) -> None:
        """For a run that holds no answer. People's labels stay."""
        failures = fnmatch.filter((self.folder / ANNOTATIONS).names(), "part-*")
        for name in (PREDICTIONS, TRACES, CALIBRATION, STUDENT, *(f"{ANNOTATIONS}/{name}" for name in failures)):
            self.folder.delete(name)

    def parts(self, below: str | None = None) -> Parts:
        """The run's own parts, or those of a smaller job that it keeps in a subfolder."""
        manifest = self.manifest
        id_type = pa.type_for_alias(manifest.id_type)
        if below:
            return Parts(self.folder / below, manifest.fingerprint, SIDE_PART, id_type)
        return Parts(self.folder, manifest.fingerprint, manifest.part_size, id_type, self.current / PREDICTIONS)

    def selected(self) -> np.ndarray:
        """The nodes that have a prediction, ascending."""
        return np.asarray(self.parts().whole(PREDICTIONS, ["node_index"])["node_index"])

    def student(self) -> Folder:
        return self.current / STUDENT

    def config(self) -> Config:
        return Config.model_validate(yaml.safe_load(self.folder.read_bytes(CONFIG)))

    def descriptions(self) -> dict[str, str]:
        """Of the classes. They are kept for `learn`, which may come after the user's file has gone."""
        return dict(self.folder.read_json(DESCRIPTIONS))

    def people(self) -> People:
        schema = annotation_schema(pa.type_for_alias(self.manifest.id_type))
        rows = self.current.read_table(PEOPLE).cast(schema) if self.current.exists(PEOPLE) else schema.empty_table()
        names = fnmatch.filter((self.folder / REVIEWS).names(), "draw-*[0-9].json")
        draws = [Draw(**self.folder.read_json(f"{REVIEWS}/{name}")) for name in names]
        return People(self.manifest.space, rows, {draw.seed: draw for draw in draws})

    def write_people(self, people: People) -> None:
        self.current.write_table(PEOPLE, people.rows)

    def write_draw(self, draw: Draw) -> None:
        self.folder.write_json(f"{REVIEWS}/draw-{draw.seed}.json", draw.model_dump())

    def audit(self, people: People) -> Audit:
        space = people.space
        if not (people.audit and self.current.exists(AUDITED)):
            return Audit.of(space, {}, space.one_hot([]))
        answers = people.answers(people.audit)
        return Audit.of(space, answers, space.matrix(aligned(self.audited(people.audit), list(answers))))

    def audited(self, draw: Draw) -> pa.Table:
        """The run's own probabilities for the audit's nodes."""
        return self.current.read_table(AUDITED, ["nodes", "probabilities"]).rename_columns({"nodes": "node_index"})

    def write_audit(self, audit: Audit) -> None:
        self.current.write_table(AUDITED, pa.table(vars(audit) | {"probabilities": as_lists(audit.probabilities)}))

    def offered(self) -> np.ndarray:
        """The nodes that have been offered for review."""
        return self.folder.load_array(_OFFERED) if self.folder.exists(_OFFERED) else np.zeros(0, np.int64)

    def record_offer(self, nodes: np.ndarray) -> None:
        self.folder.write_array(_OFFERED, np.union1d(self.offered(), nodes))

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

    def save(self) -> None:
        self.folder.write_json(MANIFEST, self.manifest.model_dump())
