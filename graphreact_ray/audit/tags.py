"""Promising a precision in a run that gives each node several labels, which are called tags."""

import numpy as np
import pyarrow as pa

from graphreact_ray.audit.precision import PrecisionPromise
from graphreact_ray.audit.promise import Marked, Terms
from graphreact_ray.audit.sample import Audit
from graphreact_ray.audit.statistics.precision import Design, Outcome
from graphreact_ray.audit.statistics.tags import tag_promise
from graphreact_ray.labels.annotations import tabulate
from graphreact_ray.labels.space import LabelSpace
from graphreact_ray.labels.tag_space import TagSpace
from graphreact_ray.run.store import PREDICTIONS


class TagPromise(PrecisionPromise):
    """A promise of precision that counts tags: its population has an entry for each tag of each node."""

    unit = "tags"
    extra_columns = {"unsure_labels": pa.list_(pa.string())}

    @staticmethod
    def fits(terms: Terms, space: LabelSpace) -> bool:
        return terms.precision is not None and isinstance(space, TagSpace)

    def mark(self, rows: pa.Table) -> Marked:
        """Mark the accepted rows. Their promised tags stay in `labels`, and the others move to `unsure_labels`."""
        probabilities = self._run.space.matrix(rows)
        given = self._given(probabilities)
        is_checked = np.isin(rows["node_index"], self._checked)
        is_covered = self._is_among(rows, self._uncovered, invert=True)
        promised = (given >= self._threshold) & is_covered[:, None]
        unsure = (given > 0) & ~promised & promised.any(1, keepdims=True)
        rows = tabulate(rows.schema, rows, labels=self._run.space.lists(probabilities, (given > 0) & ~unsure))
        rows = rows.append_column("unsure_labels", self._run.space.lists(probabilities, unsure))
        return Marked(rows, is_checked | promised.any(1))

    def _given(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the probabilities with zeros for the tags that the run does not give to a node."""
        return np.asarray(probabilities * self._run.space.chosen(probabilities))

    def _covered(self) -> list[np.ndarray]:
        found = []
        for _, rows in self._run.store.parts().each(PREDICTIONS, ["node_index", "probabilities"]):
            given = self._given(self._run.space.matrix(rows))
            found.append((np.asarray(rows["node_index"])[np.nonzero(given)[0]], given[given > 0]))
        nodes, confidence = map(np.concatenate, zip(*found, strict=True))
        self._total = len(nodes)
        is_covered = np.isin(nodes, self._uncovered, invert=True)
        return [nodes[is_covered], confidence[is_covered], nodes[np.isin(nodes, self._checked)]]

    def _count(self, audit: Audit) -> int:
        return int(self._run.space.chosen(audit.probabilities).sum())

    def _promised(self, judged: Audit, design: Design, wanted: float) -> Outcome:
        self._goal = None
        given = self._given(judged.probabilities)
        asked = given[~judged.is_waiting]
        tag_nodes = np.append(self._nodes, judged.asked.nodes[np.nonzero(asked)[0]])
        population = np.append(self._confidence, asked[asked > 0])
        return tag_promise(tag_nodes, population, given, judged.named > 0, design, judged.is_waiting, wanted)

    def _counted(self, accepted: int, nodes: int) -> str:
        return f"{self._accepted:,} of {self._total:,} tags ({self.share:.0%}), on {accepted:,} of {nodes:,} nodes"

    def _audited(self, audit: Audit, threshold: float) -> tuple[np.ndarray, np.ndarray]:
        inside = self._given(audit.probabilities) >= max(threshold, 1e-9)
        return np.nonzero(inside)[1], audit.named[inside] > 0
