"""The training set that is stored beside a student, so that the student can go on learning on another graph."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.graph.format import Graph
from graphreact_ray.graph.ids import NO_NODE
from graphreact_ray.graph.keys import DIGEST
from graphreact_ray.graph.reader import GraphReader
from graphreact_ray.labels.space import as_lists, as_matrix
from graphreact_ray.storage import Folder
from graphreact_ray.student.features import FeatureReader
from graphreact_ray.student.interface import Examples, Features
from graphreact_ray.student.prior import Prior

TRAINING_SET = "lessons.parquet"
_MOST_VECTORS = 5000  # Further rows are stored without vectors, so that a long list of labels stays a small file.
_SCHEMA = pa.schema(
    {"id": pa.string(), "by_person": pa.bool_(), "digest": DIGEST}
    | dict.fromkeys(("probabilities", "own", "smoothed"), pa.list_(pa.float32()))
)


def training_rows(features: FeatureReader, nodes: np.ndarray, probabilities: np.ndarray, by_person: bool) -> pa.Table:
    places = np.random.default_rng(0).permutation(len(nodes))
    rows = pa.array(places, mask=places >= _MOST_VECTORS)
    vectors = [as_lists(matrix).take(rows) for matrix in features.vectors(nodes[np.argsort(places)[:_MOST_VECTORS]])]
    ids = list(map(str, features.reader.ids(nodes)))
    columns = [ids, [by_person] * len(nodes), features.reader.digests(nodes), as_lists(probabilities), *vectors]
    return pa.table(columns, schema=_SCHEMA)


def read_training_set(folder: Folder) -> pa.Table:
    return folder.read_table(TRAINING_SET).cast(_SCHEMA)


def peoples_nodes(training_set: pa.Table, graph: Graph) -> np.ndarray:
    """Return each row's node, or `NO_NODE` unless a person labelled it and the graph has its id with the same text."""
    nodes = np.where(training_set["by_person"], graph.find(training_set["id"].to_pylist()), NO_NODE)
    found = np.flatnonzero(nodes != NO_NODE)
    nodes[found[np.asarray(training_set["digest"].take(found)) != GraphReader(graph).digests(nodes[found])]] = NO_NODE
    return nodes


def examples_in(training_set: pa.Table, prior: Prior, by_person: bool) -> Examples:
    """Return people's rows or the teachers' as examples, leaving out those that lack vectors or a class."""
    rows = training_set.filter((pc.field("by_person") == by_person) & pc.field("own").is_valid())
    own, smoothed = (as_matrix(rows[name], len(prior.centre)) for name in ("own", "smoothed"))
    probabilities = as_matrix(rows["probabilities"], prior.width)
    return Examples(Features.of(prior, own, smoothed), probabilities).take(probabilities.sum(1) > 0)
