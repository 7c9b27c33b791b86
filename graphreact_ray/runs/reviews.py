"""What people said about a run's nodes. The log only grows, and a node's last label counts.

A label either teaches the student or audits it, and a node keeps the purpose of its first label.
"""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import quote, unquote

import numpy as np
import pyarrow as pa

from graphreact_ray.runs.stored_run import REVIEWED, Run

TEACH = "review"
AUDIT = "audit"
_DRAWN = "reviews/drawn.npy"
_SCHEMA = pa.schema(
    dict.fromkeys(("id", "label", "ref", "file"), pa.string())
    | {"time": pa.timestamp("ms", "UTC"), "node_index": pa.int64()}
)


def ref_of(purpose: str, node_id: object) -> str:
    """A row's purpose and id, in a form that no spreadsheet takes for a number, a date or a formula."""
    return f"{purpose}:{quote(str(node_id), safe='')}"


def parse_ref(ref: str) -> tuple[str | None, str | None]:
    """The purpose and the id, as far as the text names them."""
    purpose, _, node_id = ref.partition(":")
    return (purpose, unquote(node_id) or None) if purpose in (TEACH, AUDIT) else (None, None)


@dataclass(frozen=True)
class Reviewed:
    node: int
    id: str
    label: str | None  # None for a node that the person left out
    purpose: str
    file: str


@dataclass(frozen=True)
class Reviews:
    log: pa.Table
    classes: Sequence[str]

    @classmethod
    def read(cls, run: Run) -> "Reviews":
        folder = run.current
        log = folder.read_table(REVIEWED) if folder.exists(REVIEWED) else _SCHEMA.empty_table()
        return cls(log, run.manifest.classes)

    def write(self, run: Run) -> None:
        run.current.write_table(REVIEWED, self.log)

    def __len__(self) -> int:
        return len(self.log)

    @cached_property
    def latest(self) -> dict[int, Reviewed]:
        rows = self.log.drop_columns("time").to_pylist()
        return {
            row["node_index"]: Reviewed(
                row["node_index"], row["id"], row["label"], row["ref"].split(":")[0], row["file"]
            )
            for row in rows
        }

    def labels(self, purpose: str) -> dict[int, int]:
        """A class number, by node number."""
        numbers = {name: number for number, name in enumerate(self.classes)}
        rows = sorted(self.latest.items())
        return {node: numbers[row.label] for node, row in rows if row.label and row.purpose == purpose}

    def skipped(self, purpose: str) -> list[int]:
        return [node for node, row in self.latest.items() if not row.label and row.purpose == purpose]

    def with_rows(self, rows: Sequence[Reviewed]) -> "Reviews":
        """Rows that say nothing new are left out."""
        said: dict[int, Reviewed] = {}
        for row in rows:
            if row.label or row.node not in said:
                said[row.node] = row
        now = datetime.datetime.now(datetime.UTC)
        new = []
        for node, row in said.items():
            before = self.latest.get(node)
            if before and row.label in (None, before.label):
                continue
            ref = ref_of(before.purpose if before and before.label else row.purpose, row.id)
            new.append(
                {"id": row.id, "label": row.label, "ref": ref, "file": row.file, "time": now, "node_index": node}
            )
        return Reviews(pa.concat_tables([self.log, pa.Table.from_pylist(new, _SCHEMA)]), self.classes)

    def warnings(self) -> list[str]:
        skipped = len(self.skipped(AUDIT))
        if not skipped:
            return []
        return [
            f"Of the nodes in the audit, {skipped:,} were left without a label. If they were skipped for being hard, "
            "the audited accuracy and any promise are too high. The next `review --audit` offers them again."
        ]


def drawn_for_audit(run: Run) -> np.ndarray:
    return run.folder.load_array(_DRAWN) if run.folder.exists(_DRAWN) else np.zeros(0, np.int64)


def record_draw(run: Run, nodes: np.ndarray) -> None:
    run.folder.write_array(_DRAWN, np.union1d(drawn_for_audit(run), nodes))
