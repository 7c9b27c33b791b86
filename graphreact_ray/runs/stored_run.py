"""A stored run: what made it, and how to read it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from pydantic import BaseModel, ValidationError

from graphreact_ray.errors import InputError
from graphreact_ray.reasoning.prompts import built_in_templates
from graphreact_ray.runs.parts import PREDICTIONS, TRACES, Parts, part_size
from graphreact_ray.runs.plan import Plan
from graphreact_ray.runs.resume import check_same, identity_of
from graphreact_ray.storage import Folder, Location, fingerprint

if TYPE_CHECKING:
    import pandas as pd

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

    def parts(self, below: str | None = None) -> Parts:
        """The run's own parts, or those of a smaller job that it keeps in a subfolder."""
        manifest = self.manifest
        folder, size = (self.folder, manifest.part_size) if below is None else (self.folder / below, part_size(0))
        return Parts(folder, manifest.fingerprint, size, pa.type_for_alias(manifest.id_type), manifest.classes)

    def save(self) -> None:
        self.folder.write_json(MANIFEST, self.manifest.model_dump())


def start_or_resume(folder: Folder, plan: Plan) -> Run:
    """A resumed run keeps the built-in templates that it began with, also after an upgrade."""
    identity = _identity(plan)
    graph = plan.graph
    if folder.exists(MANIFEST):
        run = Run.open(folder)
        # The default model depends on the machine, and decides nothing in a run that never asks it.
        before = {key: value for key, value in run.manifest.identity.items() if plan.asks_llm or key != "llm.model"}
        check_same(folder, before, identity)
        run.manifest.templates = built_in_templates() | run.manifest.templates
        run.manifest.graph = str(graph.folder)
    else:
        manifest = RunManifest(
            fingerprint=fingerprint(identity),
            identity=identity,
            graph=str(graph.folder),
            classes=graph.manifest.classes,
            id_type=graph.manifest.id_type,
            nodes=len(plan.nodes),
            part_size=part_size(len(plan.nodes)),
            templates=built_in_templates() | plan.user_templates,
        )
        run = Run(folder, manifest)
    run.save()
    return run


def _headline(metrics: dict[str, Any]) -> list[str]:
    facts = [f"{metrics['failed']:,} failed", f"{metrics['llm_calls']:,} LLM calls"]
    if metrics["accuracy"] is None:
        return [*facts, "accuracy unknown"]
    low, high = metrics["accuracy_ci"]
    return [*facts, f"accuracy {metrics['accuracy']:.3f} ({low:.3f} to {high:.3f}, on {metrics['scored']:,})"]


def _identity(plan: Plan) -> dict[str, Any]:
    """What a resume must match. Inputs count by their content, so they may move."""
    return {
        **identity_of(plan.config, _DECISIVE, plan.user_templates),
        "graph": plan.graph.manifest.fingerprint,
        "llm.checkpoint": plan.checkpoint and plan.checkpoint.manifest.fingerprint,
        **plan.evidence.digests,
        "policy.corpus": plan.corpus and plan.corpus.manifest.fingerprint,
    }
