"""What people said about a run's nodes. The log only grows, and a node's last label counts."""

import datetime
import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from graphreact_ray.runs import migrations
from graphreact_ray.runs.refs import ref_of
from graphreact_ray.runs.stored_run import REVIEWED, Run

logger = logging.getLogger(__name__)
IN_MEMORY = "the table"  # in place of a file's name
_SCHEMA = pa.schema(
    dict.fromkeys(("id", "label", "ref", "file"), pa.string())
    | {"time": pa.timestamp("ms", "UTC"), "node_index": pa.int64(), "audit": pa.int64(), "digest": pa.string()}
)


@dataclass(frozen=True)
class Reviewed:
    node: int
    id: str
    label: str | None  # None for a node that the person left out
    purpose: str | None  # In a table that is being read, it is what the row's `ref` says, if anything.
    file: str
    digest: str | None = None  # of the labels in that file, by which a renamed copy is known
    audit: int | None = None  # the seed of the draw that it answers
    place: str = ""
    has_ref: bool = False

    def repeats(self, earlier: "Reviewed") -> bool:
        """Whether it is the same row of the same table or round."""
        is_same_file = self.file != IN_MEMORY and (self.file == earlier.file or self.digest == earlier.digest)
        is_same_round = self.has_ref and self.purpose == earlier.purpose
        return (self.label, self.audit) == (earlier.label, earlier.audit) and (is_same_file or is_same_round)


@dataclass(frozen=True)
class Reviews:
    log: pa.Table

    @classmethod
    def read(cls, run: Run) -> "Reviews":
        folder = run.current
        stored = folder.read_table(REVIEWED) if folder.exists(REVIEWED) else _SCHEMA.empty_table()
        return cls(migrations.log(run, stored).cast(_SCHEMA))

    def write(self, run: Run) -> None:
        run.current.write_table(REVIEWED, self.log)

    def __len__(self) -> int:
        return len(self.log)

    @cached_property
    def rows(self) -> list[Reviewed]:
        names = ("node_index", "id", "label", "ref", "file", "digest", "audit")
        return [
            Reviewed(node, node_id, label, ref.partition(":")[0], *source)
            for node, node_id, label, ref, *source in zip(*(self.log[name].to_pylist() for name in names), strict=True)
        ]

    @cached_property
    def labelled(self) -> list[Reviewed]:
        return [row for row in self.rows if row.label]

    @property
    def skipped(self) -> list[int]:
        """Nodes that were left out, and have no label since."""
        return list({row.node for row in self.rows} - {row.node for row in self.labelled})

    def with_rows(self, rows: Sequence[Reviewed]) -> "Reviews":
        """Rows that say nothing new are left out, so an earlier file cannot undo a later one."""
        histories = defaultdict(list)
        for row in self.rows:
            histories[row.node].append(row)
        now = datetime.datetime.now(datetime.UTC)
        new = []
        outdated = 0
        for row in rows:
            history = histories[row.node]
            if _is_new(row, history):
                history.append(row)
                ref = ref_of(str(row.purpose), row.id)
                new.append(vars(row) | {"ref": ref, "time": now, "node_index": row.node})
            elif row.label:
                outdated += row.label != [said.label for said in history if said.label][-1]
        if outdated:
            logger.warning(
                "Rows that were learned before, and have been corrected since: %s. The corrections stand. "
                "To take one back, give the label in a new file.",
                f"{outdated:,}",
            )
        return Reviews(pa.concat_tables([self.log, pa.Table.from_pylist(new, _SCHEMA)]))


def _is_new(row: Reviewed, history: list[Reviewed]) -> bool:
    if not row.label:
        return not history
    last = next((said for said in reversed(history) if said.label), None)
    if last is None:
        return True
    if last.file == row.file and not (row.file == IN_MEMORY and row.has_ref):  # A person may change a row back.
        return (row.label, row.purpose, row.audit) != (last.label, last.purpose, last.audit)
    return not any(map(row.repeats, history))
