"""Reading back what one teacher has been asked in a run."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.labels.annotations import ASKED, HAS_LABEL, OPEN_COLUMNS, aligned, among, annotated_by
from graphreact_ray.run.store import ANNOTATIONS, Parts

_COLUMNS = ["node_index", "label", "confidence", "stop_reason", "round", "by", "purpose", *OPEN_COLUMNS]


@dataclass(frozen=True)
class TeacherHistory:
    parts: Parts
    teacher: str

    def brief(self) -> pa.Table:
        """Return all the teacher's annotations, failures included, with only the small columns."""
        return self.parts.whole(ANNOTATIONS, _COLUMNS).filter(self._is_by_teacher)

    def answers(self) -> pa.Table:
        return self.brief().filter(HAS_LABEL)

    def in_full(self, nodes: np.ndarray, where: pc.Expression) -> pa.Table:
        """Return, for each node, all columns of the teacher's last annotation that matches `where`."""
        wanted = self._is_by_teacher & among(nodes) & where
        found = (rows.filter(wanted) for _, rows in self.parts.each(ANNOTATIONS))
        return aligned(pa.concat_tables([self.parts.schema(ANNOTATIONS).empty_table(), *found]), nodes)

    @property
    def _is_by_teacher(self) -> pc.Expression:
        return annotated_by(self.teacher) & (pc.field("purpose") == ASKED)
