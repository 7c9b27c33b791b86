"""The nodes that a run's student learned from, with their vectors. They let it go on learning on another graph."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.graph.format import Graph
from graphreact_ray.graph.ids import find_nodes
from graphreact_ray.graph.shard import NO_NODE
from graphreact_ray.graph.texts import DIGEST, digests_of_nodes
from graphreact_ray.runs.parts import NO_CLASS, probability_rows
from graphreact_ray.runtime.event_loop import block_on
from graphreact_ray.storage import Folder
from graphreact_ray.strategies.student.classifier import LinearClassifier
from graphreact_ray.strategies.student.features import FeatureReader
from graphreact_ray.strategies.student.model import Examples, Features

_FILE = "lessons.parquet"
_MOST_VECTORS = 5000  # Further rows have none, so that a long list of known labels stays a small file.
_SCHEMA = pa.schema(
    {"id": pa.string(), "by_person": pa.bool_(), "digest": DIGEST}
    | dict.fromkeys(("probabilities", "own", "smoothed"), pa.list_(pa.float32()))
)


@dataclass(frozen=True)
class Lessons:
    """A row for each of people's labels, and for some of the teacher's answers."""

    table: pa.Table = field(default_factory=_SCHEMA.empty_table)

    @classmethod
    def of(cls, reader: FeatureReader, nodes: np.ndarray, probabilities: np.ndarray, by_person: bool) -> "Lessons":
        ids = list(map(str, block_on(reader.client.ids(nodes))))
        digests = digests_of_nodes(reader.client.graph, nodes)
        places = np.random.default_rng(0).permutation(len(nodes))
        with_vectors = nodes[np.argsort(places)[:_MOST_VECTORS]]
        rows = pa.array(places, mask=places >= _MOST_VECTORS)
        vectors = [probability_rows(matrix).take(rows) for matrix in reader.vectors(with_vectors)]
        columns = [ids, [by_person] * len(nodes), digests, probability_rows(probabilities), *vectors]
        return cls(pa.table(columns, schema=_SCHEMA))

    @classmethod
    def load(cls, folder: Folder) -> "Lessons":
        return cls(folder.read_table(_FILE).cast(_SCHEMA))

    def save(self, folder: Folder) -> None:
        folder.write_table(_FILE, self.table)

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

    def nodes_in(self, graph: Graph) -> np.ndarray:
        """Each row's node, or `NO_NODE` unless the graph has its id with the same text."""
        nodes = find_nodes(graph, self.ids).copy()
        found = np.flatnonzero(nodes != NO_NODE)
        is_same = pc.equal(self.table["digest"].take(found), digests_of_nodes(graph, nodes[found]))
        nodes[found[~np.asarray(is_same)]] = NO_NODE
        return nodes

    def classes(self, count: int) -> np.ndarray:
        """Each row's likeliest, of so many."""
        probabilities = self._matrix("probabilities", count)
        return np.where(probabilities.any(1), probabilities.argmax(1), NO_CLASS)

    def examples(self, prior: LinearClassifier) -> Examples:
        """Of the rows that have vectors and a class."""
        rows = self.only(self.classes(len(prior.bias)) != NO_CLASS).only(pc.field("own").is_valid())
        own, smoothed = (rows._matrix(name, len(prior.centre)) for name in ("own", "smoothed"))
        return Examples(Features.of(prior, own, smoothed), rows._matrix("probabilities", len(prior.bias)))

    def reordered(self, order: list[int]) -> "Lessons":
        """`order` has the present number of each class."""
        rows = probability_rows(self._matrix("probabilities", len(order))[:, order])
        return Lessons(self.table.set_column(_SCHEMA.names.index("probabilities"), "probabilities", rows))

    def _matrix(self, name: str, width: int) -> np.ndarray:
        return np.asarray(pc.list_flatten(self.table[name]), dtype=np.float32).reshape(-1, width)
