"""A stored run, as its users read it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.config.schema import APPLY
from graphreact_ray.errors import GraphReActError, InputError, logger
from graphreact_ray.graph.format import Graph
from graphreact_ray.graph.versions import find_version
from graphreact_ray.labels.annotations import HAS_LABEL, latest
from graphreact_ray.labels.space import LabelSpace
from graphreact_ray.run.migrations import open_store
from graphreact_ray.run.spec import RunSpec
from graphreact_ray.run.store import ANNOTATIONS, METRICS, PREDICTIONS, TRACES, RunManifest, Store
from graphreact_ray.storage import Folder, Location

if TYPE_CHECKING:
    import pandas as pd
    import ray.data


_IF_MOVED = "If the graph has moved, give --graph."
_ANSWER_COLUMNS = ("node_id", "label", "confidence", "probabilities", "node_index")


@dataclass(frozen=True)
class Run:
    """A run's folder. It can be read while the run is still going."""

    folder: Folder
    manifest: RunManifest

    @classmethod
    def open(cls, location: Location) -> "Run":
        return cls(Folder(location), open_store(Folder(location)).manifest)

    def __repr__(self) -> str:
        maker = "predicted" if self.manifest.strategy == APPLY else f"policy {self.spec.config.policy.name}"
        facts = [maker, f"{self.manifest.nodes:,} nodes"]
        facts += _headline(self.metrics) if self.is_finished else ["unfinished"]
        return f"<Run {self.folder}: {', '.join(facts)}>"

    @property
    def spec(self) -> RunSpec:
        return self.manifest.spec

    @property
    def store(self) -> Store:
        """The run's files as they are now. They are opened afresh each time."""
        return open_store(self.folder)

    @cached_property
    def space(self) -> LabelSpace:
        return self.manifest.space

    @property
    def is_finished(self) -> bool:
        return self.folder.exists(METRICS)

    @property
    def metrics(self) -> dict[str, Any]:
        self.check_finished("it has no metrics")
        return dict(self.store.current.read_json(METRICS))

    def check_finished(self, consequence: str) -> None:
        if not self.is_finished:
            raise InputError(f"{self.folder} is not finished, so {consequence}. Give `run` again to resume it.")

    def graph(self, location: Location | None = None) -> Graph:
        """Return the version of the graph that the run labelled, from `location` or else from its recorded address."""
        try:
            graph = Graph.open(location or self.manifest.graph)
        except GraphReActError as error:
            raise InputError(f"{error} {_IF_MOVED}") from None
        version = find_version(graph.folder, self.spec.digests.graph)
        if version is None:
            raise InputError(f"{graph.folder} is not the graph that {self.folder} labelled. {_IF_MOVED}")
        return version

    def graph_if_there(self, location: Location | None = None) -> Graph | None:
        try:
            return self.graph(location)
        except GraphReActError as error:
            if location:
                raise
            logger.warning("Texts, neighbours and true labels are left out: %s", error)
            return None

    def predictions(self, columns: Sequence[str] | None = None) -> pa.Table:
        """One row for each node. `probabilities` follows the order of `manifest.classes`."""
        return self.store.parts().whole(PREDICTIONS, columns)

    def to_pandas(self, columns: Sequence[str] | None = None) -> "pd.DataFrame":
        """The predictions as a data frame."""
        return self.predictions(columns).to_pandas()

    def to_dataset(self, columns: Sequence[str] | None = None) -> "ray.data.Dataset":
        """The predictions as a Ray Dataset. Its tasks read the parts, so none passes through this process."""
        import ray.data

        parts = self.store.parts()

        def read(batch: pa.Table) -> pa.Table:
            return parts.table(PREDICTIONS, batch["id"][0].as_py(), columns).replace_schema_metadata()

        part_numbers = ray.data.from_items([{"id": number} for number in parts.numbers(PREDICTIONS) or [0]])
        return part_numbers.map_batches(read, batch_size=1, batch_format="pyarrow")

    def traces(self, columns: Sequence[str] | None = None) -> pa.Table:
        """One row for each step that was taken to answer for a node."""
        return self.store.parts().whole(TRACES, columns)

    def annotations(self, columns: Sequence[str] | None = None) -> pa.Table:
        """One row for each thing that a model or a person said, the oldest first."""
        store = self.store
        rows = store.parts().whole(ANNOTATIONS, columns and list(dict.fromkeys([*columns, "time"])))
        rows = pa.concat_tables([rows.replace_schema_metadata(), store.people().rows.select(rows.column_names)])
        order = pc.sort_indices(rows["time"].cast(pa.int64()).fill_null(0))
        return rows.select(columns or rows.column_names).take(order)

    def answers(self, columns: Sequence[str] = _ANSWER_COLUMNS) -> pa.Table:
        """Each node's last answer from a model. The predictions may differ from it."""
        rows = self.store.parts().whole(ANNOTATIONS, list(dict.fromkeys([*columns, "node_index", "label"])))
        return latest(rows.filter(HAS_LABEL)).select(columns).replace_schema_metadata()


def _headline(metrics: dict[str, Any]) -> list[str]:
    facts = [f"{metrics['failed']:,} failed", f"{metrics['llm_calls']:,} LLM calls"]
    audit = metrics.get("audit")
    if audit:
        facts.append(f"audited accuracy {audit['accuracy']:.3f} on {audit['nodes']:,}")
    if metrics["accuracy"] is None:
        return facts if audit else [*facts, "accuracy unknown"]
    low, high = metrics["accuracy_ci"]
    return [*facts, f"accuracy {metrics['accuracy']:.3f} ({low:.3f} to {high:.3f}, on {metrics['scored']:,})"]
