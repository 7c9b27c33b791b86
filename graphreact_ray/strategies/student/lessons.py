"""The nodes that a run's student learned from, with their vectors. They let it go on learning on another graph."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.graph.texts import DIGEST, digests_of_nodes
from graphreact_ray.runs.parts import probability_rows
from graphreact_ray.runtime.event_loop import block_on
from graphreact_ray.storage import Folder
from graphreact_ray.strategies.student.classifier import LinearClassifier
from graphreact_ray.strategies.student.features import FeatureReader
from graphreact_ray.strategies.student.model import Examples, Features

_FILE = "lessons.parquet"
_SCHEMA = pa.schema(
    {"id": pa.string(), "by_person": pa.bool_(), "digest": DIGEST}
    | dict.fromkeys(("probabilities", "own", "smoothed"), pa.list_(pa.float32()))
)


@dataclass(frozen=True)
class Lessons:
    """A row for each of people's labels, and for some of the teacher's answers."""

    table: pa.Table

    @classmethod
    def of(cls, reader: FeatureReader, nodes: np.ndarray, probabilities: np.ndarray, by_person: bool) -> "Lessons":
        ids = list(map(str, block_on(reader.client.ids(nodes))))
        digests = digests_of_nodes(reader.client.graph, nodes)
        matrices = map(probability_rows, (probabilities, *reader.vectors(nodes)))
        return cls(pa.table([ids, [by_person] * len(nodes), digests, *matrices], schema=_SCHEMA))

    @classmethod
    def load(cls, folder: Folder) -> "Lessons":
        return cls(folder.read_table(_FILE).cast(_SCHEMA))

    def save(self, folder: Folder) -> None:
        folder.write_table(_FILE, self.table)

    def __len__(self) -> int:
        return len(self.table)

    def __add__(self, more: "Lessons") -> "Lessons":
        return Lessons(pa.concat_tables([self.table, more.table]))

    def only(self, rows: np.ndarray | pc.Expression) -> "Lessons":
        return Lessons(self.table.filter(rows))

    @property
    def of_people(self) -> "Lessons":
        return self.only(pc.field("by_person"))

    @property
    def of_teacher(self) -> "Lessons":
        return self.only(~pc.field("by_person"))

    @property
    def ids(self) -> list[str]:
        return list(self.table["id"].to_pylist())

    def examples(self, prior: LinearClassifier) -> Examples:
        own, smoothed = (self._matrix(name, len(prior.centre)) for name in ("own", "smoothed"))
        return Examples(Features.of(prior, own, smoothed), self._matrix("probabilities", len(prior.bias)))

    def reordered(self, order: list[int]) -> "Lessons":
        """`order` has the present number of each class."""
        rows = probability_rows(self._matrix("probabilities", len(order))[:, order])
        return Lessons(self.table.set_column(_SCHEMA.names.index("probabilities"), "probabilities", rows))

    def _matrix(self, name: str, width: int) -> np.ndarray:
        return np.asarray(pc.list_flatten(self.table[name]), dtype=np.float32).reshape(-1, width)
