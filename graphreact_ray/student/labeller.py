"""Labelling nodes from a fitted student and their annotations. Each machine can do this for its own nodes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from graphreact_ray.graph.reader import GraphReader
from graphreact_ray.labels.annotations import IS_MODEL, aligned, tabulate
from graphreact_ray.labels.change import are_open, filled_in_probabilities
from graphreact_ray.labels.recalibration import Recalibration
from graphreact_ray.labels.resolve import resolve
from graphreact_ray.labels.space import LabelSpace, as_matrix
from graphreact_ray.run.store import ANNOTATIONS, PREDICTIONS, Members, Parts
from graphreact_ray.student.features import FeatureReader
from graphreact_ray.student.saved import Fitted

_NODES_IN_CACHE = 1024


@dataclass(frozen=True)
class Labeller:
    reader: GraphReader
    space: LabelSpace
    parts: Parts
    fitted: Fitted | None
    features: FeatureReader | None
    recalibration: Recalibration | None = None

    def predict(self, nodes: np.ndarray, annotations: pa.Table) -> dict[str, Any]:
        probabilities = teachers = None
        if self.fitted and self.features:
            blocks = np.array_split(nodes, 1 + len(nodes) // _NODES_IN_CACHE)
            probabilities = np.concatenate(
                [self._guess(self.fitted, self.features, block, annotations) for block in blocks]
            )
            teachers = self.fitted.manifest.teachers
        return resolve(self.space, nodes, probabilities, annotations, self.recalibration, teachers)

    def _guess(self, fitted: Fitted, reader: FeatureReader, nodes: np.ndarray, annotations: pa.Table) -> np.ndarray:
        features = reader.read(nodes)
        if fitted.manifest.uses_own_answers:
            rows = aligned(annotations.filter(IS_MODEL), nodes)
            guess = fitted.probabilities(features, self.space.classes) if are_open(rows).any() else features.prior
            features = replace(features, answers=filled_in_probabilities(self.space, rows, guess))
        return fitted.probabilities(features, self.space.classes)

    def margins(self, nodes: np.ndarray, annotations: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        """Return the nodes, and how clear each one's label is. A blank node counts as clear: no answer would help."""
        assert self.features
        found = pa.chunked_array([self.predict(nodes, annotations)["probabilities"]])
        is_blank = self.features.prior.is_blank(self.features.reader.vectors(nodes, self.features.smoothed))
        return nodes, np.where(is_blank, 1, self.space.margins(as_matrix(found, len(self.space))))

    def commit(self, members: Members, labels: pa.Table) -> int:
        def of_part(number: int) -> int:
            nodes = members[number]
            annotations = pa.concat_tables([self.parts.table(ANNOTATIONS, number), labels])
            columns = self.predict(nodes, annotations) | {"node_id": self.reader.ids(nodes)}
            self.parts.write(PREDICTIONS, number, tabulate(self.parts.schema(PREDICTIONS), **columns))
            return len(nodes)

        return sum(self.parts.folder.map(of_part, list(members)))
