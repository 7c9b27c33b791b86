"""A graph's true labels, translated to a run's classes. Names match in any case, and through renames and merges."""

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.graph.format import UNLABELLED, Graph
from graphreact_ray.labels.space import NO_CLASS, sparse_rows
from graphreact_ray.labels.tag_scores import tag_scores
from graphreact_ray.labels.tag_space import TagSpace
from graphreact_ray.run.store import PREDICTIONS, Store
from graphreact_ray.runtime.workers import Workers


class Truth:
    def __init__(self, graph: Graph, store: Store) -> None:
        self._graph = graph
        self._store = store
        self._space = store.manifest.space
        now = store.class_history().classes_now(graph.manifest.classes, self._space)
        numbers = {name: number for number, name in enumerate(self._space.classes)}
        found = [numbers.get(name or "", UNLABELLED) for name in now.values()]
        self._numbers = np.array([*found, UNLABELLED], np.int32)

    @cached_property
    def labels(self) -> np.ndarray:
        """Each node's true class number.

        It is `UNLABELLED` unless the node has one class, and the run has that class.
        """
        return np.asarray(self._numbers[self._graph.true_labels()])

    def against(self, nodes: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """Return the true class that each node's prediction is scored against."""
        return np.asarray(self.labels[nodes])

    def tag_scores(self, decisions: np.ndarray, workers: Workers) -> dict[str, Any]:
        """Return the metrics that only a run of tags has, such as micro F1. `decisions` come from `Store.decisions`."""
        return {}


class TagTruth(Truth):
    """The true labels for a run of tags, in which a node may have several."""

    @property
    def is_known(self) -> np.ndarray:
        """For each of the run's classes, whether the graph has it."""
        return np.isin(np.arange(len(self._space)), self._numbers)

    @cached_property
    def tags(self) -> tuple[Any, np.ndarray]:
        """The true tags as a sparse matrix with a row for each node, and whether each node is labelled."""
        if self._graph.manifest.multi_label:
            lists = self._graph.column("tag")
        else:
            labels = self._graph.true_labels()
            lists = pa.ListArray.from_arrays(
                np.arange(len(labels) + 1, dtype=np.int32), labels, mask=pa.array(labels < 0)
            )
        numbers = self._numbers[np.asarray(pc.list_flatten(lists))]
        return sparse_rows(lists, numbers, len(self._space)), np.asarray(lists.is_valid(), bool) & self.is_known.any()

    def against(self, nodes: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """Return the predicted tag where it is one of the node's true tags, and otherwise the first true tag."""
        if not len(nodes):
            return super().against(nodes, predicted)
        tags, is_labelled = self.tags[0][nodes], self.tags[1][nodes]
        is_hit = (predicted >= 0) & (tags[np.arange(len(nodes)), np.maximum(predicted, 0)] > 0)
        first = np.where(np.diff(tags.indptr) > 0, np.append(tags.indices, 0)[tags.indptr[:-1]], NO_CLASS)
        is_scored = is_labelled & ((predicted < 0) | self.is_known[np.maximum(predicted, 0)])
        return np.where(is_scored, np.where(is_hit, predicted, first), UNLABELLED)

    def tag_scores(self, decisions: np.ndarray, workers: Workers) -> dict[str, Any]:
        return tag_scores(*self.scored(predicted_tags(self._store, workers), decisions))

    def scored(self, tags: Any, rows: np.ndarray) -> tuple[Any, Any]:
        """Return the predicted and the true tags of the nodes that are scored.

        Tags that the graph lacks are left out.
        """
        true, is_labelled = self.tags
        scored = np.flatnonzero(is_labelled[rows["node"]] & ~rows["by_person"])
        return tags[scored].multiply(self.is_known).tocsr(), true[rows["node"][scored]]


def truth_of(graph: Graph, store: Store) -> Truth:
    return (TagTruth if isinstance(store.manifest.space, TagSpace) else Truth)(graph, store)


def predicted_tags(store: Store, workers: Workers) -> Any:
    """Return the predicted tags as a sparse matrix, with a row for each prediction."""
    import scipy.sparse

    parts, space = store.parts(), store.manifest.space
    found = parts.mapped(
        PREDICTIONS, lambda number: space.sparse(parts.table(PREDICTIONS, number, ["labels"])[0]), workers
    )
    return scipy.sparse.vstack(list(found), "csr")
