"""Where a student's labels came from."""

import itertools
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.graph.derived import find_derived_store
from graphreact_ray.graph.format import Graph, VectorStore
from graphreact_ray.graph.scanning import scanning_client, scattered_vectors
from graphreact_ray.graph.versions import versions_in
from graphreact_ray.reasoning.trace import KNOWN
from graphreact_ray.runs.answers import CASCADE_FOLDER, SUMMARY
from graphreact_ray.runs.parts import class_numbers
from graphreact_ray.runs.people import People
from graphreact_ray.runs.stored_run import Run
from graphreact_ray.strategies.student import stored
from graphreact_ray.strategies.student.classifier import LinearClassifier
from graphreact_ray.strategies.student.features import FeatureReader

_ANSWERS_SEARCHED = 2000  # of each kind; every exported node is compared with them


@dataclass(frozen=True, eq=False)
class Origins:
    """The student's prior, and nodes that it was taught on."""

    features: FeatureReader
    uses_neighbours: bool
    nodes: np.ndarray
    classes: np.ndarray  # what was said of each
    by_person: np.ndarray
    directions: np.ndarray

    @classmethod
    def of(cls, run: Run, graph: Graph) -> "Origins | None":
        """There are none without a student, or once the smoothed vectors have been deleted."""
        if not run.current.exists(SUMMARY):
            return None
        weight = run.current.read_json(SUMMARY)["smoothing"]
        found = _with_smoothed(run, graph, weight)
        if found is None:
            return None
        graph, store = found
        prior = LinearClassifier.load(run.folder / CASCADE_FOLDER, stored.PRIOR)
        nodes, classes, by_person = _taught(run)
        directions = prior.directions(scattered_vectors(graph, nodes, store))
        features = FeatureReader(scanning_client(graph), store, prior)
        return cls(features, bool(weight), nodes, classes, by_person, directions)

    def nearest(self, nodes: np.ndarray, smoothed: np.ndarray, count: int) -> np.ndarray:
        """For each node, the places of the most similar other nodes that were taught, the nearest first."""
        cosines = self.features.prior.directions(smoothed) @ self.directions.T
        cosines[nodes[:, None] == self.nodes] = -2
        count = min(count, len(self.nodes))
        best = np.argpartition(-cosines, count - 1, axis=1)[:, :count] if count else np.zeros((len(nodes), 0), int)
        return np.take_along_axis(best, np.argsort(-np.take_along_axis(cosines, best, 1), axis=1), 1)


def _with_smoothed(run: Run, graph: Graph, weight: float) -> tuple[Graph, VectorStore] | None:
    """The vectors may be beside an earlier version, which differs only in its true labels or its shards."""
    if not weight:
        return graph, graph.text_space
    name = stored.smoothed_name(weight, stored.read_constants(run.folder / CASCADE_FOLDER).smoothing.hops)
    for version in itertools.chain([graph], versions_in(graph.folder)):
        if version.manifest.fingerprint == graph.manifest.fingerprint:
            store = find_derived_store(version, name, run.folder)
            if store:
                return version, store
    return None


def _taught(run: Run) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Nodes, their classes, and whether a person gave the class. A person's label hides the teacher's answer."""
    node = pc.field("node_index")
    known = run.predictions(["node_index", "label", "stop_reason"]).filter(pc.field("stop_reason") == KNOWN)
    answers = run.answers(["node_index", "label"]).filter(~node.isin(known["node_index"]))
    known = known.filter(node.isin(pa.array(People.of(run).teaching, pa.int64())) & pc.field("label").is_valid())
    rng = np.random.default_rng(0)
    tables = [table.take(np.sort(rng.permutation(len(table))[:_ANSWERS_SEARCHED])) for table in (known, answers)]
    nodes = np.concatenate([np.asarray(table["node_index"]) for table in tables])
    classes = np.concatenate([class_numbers(table["label"], run.manifest.classes) for table in tables])
    return nodes, classes, np.arange(len(nodes)) < len(tables[0])
