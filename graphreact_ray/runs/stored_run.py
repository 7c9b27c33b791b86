"""A stored run: what made it, and how to read it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pydantic import BaseModel, ValidationError

from graphreact_ray.config.schema import Config
from graphreact_ray.encoder.checkpoint import Checkpoint
from graphreact_ray.errors import InputError
from graphreact_ray.graph.format import Graph
from graphreact_ray.reasoning.prompts import built_in_templates, user_templates
from graphreact_ray.runs.evidence import read_evidence
from graphreact_ray.runs.parts import PREDICTIONS, TRACES, Parts, part_size
from graphreact_ray.runs.resume import check_same, identity_of
from graphreact_ray.storage import Folder, Location, fingerprint

FORMAT = 1
MANIFEST = "run.json"
METRICS = "metrics.json"
# The settings that can change a prediction. All others may differ when a run resumes.
_DECISIVE = (
    *("llm.model", "llm.context", "llm.chat_template", "prompts.node_chars", "prompts.retrieved_chars"),
    *("policy.", "domain.", "calibration.", "select.", "index.probes", "index.space"),
)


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

    @property
    def metrics(self) -> dict[str, Any]:
        if not self.folder.exists(METRICS):
            raise InputError(f"{self.folder} is not finished, so it has no metrics. Run the same command to resume it.")
        return dict(self.folder.read_json(METRICS))

    def predictions(self, columns: Sequence[str] | None = None) -> pa.Table:
        """One row a node. `probabilities` follows the order of `manifest.classes`."""
        return self.parts().whole(PREDICTIONS, columns)

    def traces(self, columns: Sequence[str] | None = None) -> pa.Table:
        """One row a step."""
        return self.parts().whole(TRACES, columns)

    def parts(self, below: str | None = None) -> Parts:
        """The run's own parts, or those of a smaller job that it keeps in a subfolder."""
        manifest = self.manifest
        folder, size = (self.folder, manifest.part_size) if below is None else (self.folder / below, part_size(0))
        return Parts(folder, manifest.fingerprint, size, pa.type_for_alias(manifest.id_type), manifest.classes)

    def save(self) -> None:
        self.folder.write_json(MANIFEST, self.manifest.model_dump())


def start_or_resume(folder: Folder, graph: Graph, config: Config, nodes: int) -> Run:
    """A resumed run keeps the built-in templates that it began with, also after an upgrade."""
    checkpoint = config.llm.checkpoint and Checkpoint.open(config.llm.checkpoint).manifest.fingerprint
    identity = identity_of(config, _DECISIVE) | {"graph": graph.manifest.fingerprint, "llm.checkpoint": checkpoint}
    identity |= read_evidence(graph, config.evidence).digests
    identity["policy.corpus"] = config.policy.corpus and Graph.open(config.policy.corpus).manifest.fingerprint
    if folder.exists(MANIFEST):
        run = Run.open(folder)
        check_same(folder, run.manifest.identity, identity)
        run.manifest.templates = built_in_templates() | run.manifest.templates
        run.manifest.graph = str(graph.folder)
    else:
        manifest = RunManifest(
            fingerprint=fingerprint(identity),
            identity=identity,
            graph=str(graph.folder),
            classes=graph.manifest.classes,
            id_type=graph.manifest.id_type,
            nodes=nodes,
            part_size=part_size(nodes),
            templates=built_in_templates() | user_templates(config.prompts.folder),
        )
        run = Run(folder, manifest)
    run.save()
    return run
