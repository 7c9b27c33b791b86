"""What the user already knows when a run starts: descriptions of the classes, and annotations."""

from dataclasses import dataclass, field, replace

import pyarrow as pa

from graphreact_ray.labels.annotations import (
    AUDIT,
    CHECKED,
    OPEN_COLUMNS,
    PERSON,
    WITHDRAWN,
    just_now,
    tabulate,
)
from graphreact_ray.labels.draw import Draw
from graphreact_ray.labels.people import People
from graphreact_ray.labels.space import LabelSpace
from graphreact_ray.labels.votes import labels_in, rows_at
from graphreact_ray.run.class_history import ClassHistory
from graphreact_ray.run.setting_tables import (
    digest_of_labels,
)
from graphreact_ray.storage import fingerprint


@dataclass(frozen=True, eq=False)
class Evidence:
    descriptions: dict[str, str]  # The keys are class names.
    labels: pa.Table  # People's annotations, in node order.
    answers: pa.Table  # Models' annotations, with at most one for each node and teacher.
    warnings: list[str]
    names_teachers: bool = True  # Whether the answers name their teachers in a column `by`.
    draw: Draw | None = None  # An earlier run's audit, if this run can continue it.
    history: ClassHistory = field(default_factory=ClassHistory)
    # The settings whose files were not read, because the run already holds their content.
    kept: frozenset[str] = frozenset()

    def digests(self, space: LabelSpace) -> dict[str, str | None]:
        """Return the digests of this evidence, by the names of their fields in `Digests`."""
        answers = (self.answers["node_index"].to_pylist(), list(map(space.code, self.answers["label"].to_pylist())))
        return {
            "descriptions": self.history.digest(self.descriptions),
            "labels": digest_of_labels(self.labels, space),
            "answers": fingerprint(*answers) if self.answers else None,
        }


def with_evidence(people: People, rows: pa.Table) -> People:
    """Return people's annotations, with `rows` in place of all earlier `evidence.labels`.

    A label that is new or different is added, and one that is gone is marked as withdrawn. Labels from an earlier run's
    audit stay audit labels if this run has that audit's draw. Otherwise they count like a review's.
    """
    drawn = {(seed, node) for seed, draw in people.draws.items() for node in draw.nodes}
    audited = {(row.audit, row.node_index, row.by) for row in people.learned}
    given = labels_in(rows)
    measuring = [row for row in given if (row.audit, row.node_index) in drawn]
    before = {(row.node_index, row.by): row for row in people.history if not row.is_learned}
    now = {
        (row.node_index, row.by): replace(row, purpose=CHECKED) if row.purpose == AUDIT else row
        for row in given
        if (row.audit, row.node_index) not in drawn
    }
    held = {(key, row.label, row.purpose) for key, row in before.items()}
    new = [row for key, row in now.items() if (key, row.label, row.purpose) not in held]
    gone = people.rows_of(row for key, row in before.items() if row.label and key not in now)
    withdrawn = {"label": None, "confidence": None, "status": WITHDRAWN} | just_now(people.space)
    withdrawn |= dict.fromkeys(("probabilities", *OPEN_COLUMNS))
    added = [
        tabulate(rows.schema, rows_at(rows, new), purpose=[row.purpose for row in new], kind=PERSON, audit=None),
        tabulate(rows.schema, gone, **withdrawn),
        rows_at(rows, (row for row in measuring if (row.audit, row.node_index, row.by) not in audited)),
    ]
    return people.with_rows(pa.concat_tables(added))
