"""Where a cascade's labels came from."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.graph.client import GraphClient
from graphreact_ray.graph.derived import find_derived_store
from graphreact_ray.graph.format import Graph, VectorStore
from graphreact_ray.graph.scanning import scattered_vectors
from graphreact_ray.graph.shard import NO_NODE
from graphreact_ray.runs.answers import CASCADE_FOLDER
from graphreact_ray.runs.parts import NO_ANSWER
from graphreact_ray.runs.stored_run import Run
from graphreact_ray.runtime.event_loop import block_on
from graphreact_ray.storage import Folder
from graphreact_ray.strategies.interface import Origin
from graphreact_ray.strategies.student import stored
from graphreact_ray.strategies.student.classifier import LinearClassifier

_NEIGHBOURS_SHOWN = 6
_ANSWERS_SHOWN = 3
_ANSWERS_SEARCHED = 20_000


def find_origins(run: Run, graph: Graph, nodes: Sequence[int]) -> dict[int, Origin]:
    """There are none before the student is fitted, or once the smoothed vectors have been deleted."""
    folder = run.folder / CASCADE_FOLDER
    if not (folder.exists(stored.ANSWERS) and folder.exists(stored.SUMMARY)):
        return {}
    weight = folder.read_json(stored.SUMMARY)["smoothing"]
    store = _smoothed_store(run, graph, weight)
    if store is None:
        return {}
    classes = run.manifest.classes
    prior = LinearClassifier.load(folder, stored.PRIOR)
    answered, answers = _some_answers(folder)
    vectors = scattered_vectors(graph, np.array(nodes), store)
    cosines = prior.directions(vectors) @ prior.directions(scattered_vectors(graph, answered, store)).T
    neighbours = block_on(GraphClient(graph).gather("neighbours", nodes, _NEIGHBOURS_SHOWN if weight else 0))
    origins = {}
    for node, guess, cosine, linked in zip(nodes, prior.probabilities(vectors), cosines, neighbours, strict=True):
        nearest = [at for at in np.argsort(-cosine)[: _ANSWERS_SHOWN + 1] if answered[at] != node]
        origins[node] = Origin(
            prior=classes[guess.argmax()],
            prior_confidence=float(guess.max()),
            neighbours=linked[linked != NO_NODE].tolist(),
            similar_answers={int(answered[at]): classes[answers[at]] for at in nearest[:_ANSWERS_SHOWN]},
        )
    return origins


def _smoothed_store(run: Run, graph: Graph, weight: float) -> VectorStore | None:
    if not weight:
        return graph.text_space
    hops = stored.read_constants(run.folder / CASCADE_FOLDER).smoothing.hops
    return find_derived_store(graph, stored.smoothed_name(weight, hops), run.folder)


def _some_answers(folder: Folder) -> tuple[np.ndarray, np.ndarray]:
    """Nodes that the teacher answered for, and its class for each."""
    table = folder.read_table(stored.ANSWERS).filter(pc.field("answer") != NO_ANSWER)
    chosen = np.sort(np.random.default_rng(0).permutation(len(table))[:_ANSWERS_SEARCHED])
    table = table.take(pa.array(chosen))
    return np.asarray(table["node_index"]), np.asarray(table["answer"])
