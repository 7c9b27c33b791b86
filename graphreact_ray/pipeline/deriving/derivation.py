"""`Derivation`: the one way in which a run takes over what an earlier run knows.

Annotations are matched by node id and class name. An annotation holds only for the text that its annotator saw, and
says nothing of a class that was added since. `run` takes the annotations as evidence. `predict` and `reclass` call
`start` to make a whole new run from them.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.audit.carrying import kept_audit
from graphreact_ray.config.schema import Config
from graphreact_ray.errors import StorageError, logger
from graphreact_ray.graph.format import Graph
from graphreact_ray.graph.ids import NO_NODE
from graphreact_ray.graph.reader import GraphReader
from graphreact_ray.graph.versions import find_version
from graphreact_ray.labels.annotations import AUDIT, CHECKED, KNOWN, annotation_schema, by_teacher, tabulate
from graphreact_ray.labels.change import ClassChange
from graphreact_ray.labels.draw import Draw
from graphreact_ray.labels.people import IN_CONFLICT, IS_CHECKED
from graphreact_ray.labels.space import LabelSpace
from graphreact_ray.pipeline.deriving.history import copy_history
from graphreact_ray.run.migrations import migrate, stored_in
from graphreact_ray.run.plan import Plan
from graphreact_ray.run.spec import RunSpec
from graphreact_ray.run.starting import new_run, record_inputs
from graphreact_ray.run.store import ANNOTATIONS, Store
from graphreact_ray.run.stored_run import Run
from graphreact_ray.runtime.workers import Workers
from graphreact_ray.storage import Folder, Location
from graphreact_ray.tables.rows import listed


@dataclass(frozen=True)
class Derivation:
    """An earlier run, as seen on a graph and with classes that may both differ from its own."""

    earlier: Run
    graph: Graph
    change: ClassChange
    moved_to: Location | None = None  # The new place of the earlier run's graph, if that has moved.
    warnings: list[str] = field(default_factory=list)  # The methods add warnings here, as when they leave labels out.

    @classmethod
    def onto(cls, earlier: Run, graph: Graph, space: LabelSpace, moved_to: Location | None = None) -> "Derivation":
        """Derive onto a graph and a class list that includes the earlier run's classes."""
        return cls(earlier, graph, ClassChange(earlier.space, space, {}), moved_to)

    @cached_property
    def old_graph(self) -> Graph | None:
        """The graph that the earlier run labelled: a version of the new graph, or where that run left it."""
        if self.moved_to:
            return self.earlier.graph(self.moved_to)
        wanted = self.earlier.spec.digests.graph
        with suppress(StorageError):
            return find_version(self.graph.folder, wanted) or find_version(Folder(self.earlier.manifest.graph), wanted)
        return None

    def spec(self, config: Config, **digests: str | None) -> RunSpec:
        """Return the new run's spec.

        It has the earlier run's digests, except for the graph's and those that are given.
        """
        new_digests = self.earlier.spec.digests.replace(graph=self.graph.manifest.fingerprint, **digests)
        return RunSpec(config, new_digests, unknown=self.earlier.spec.unknown)

    def start(
        self, folder: Folder, plan: Plan, strategy: str, origin: str, copy_workers: Workers | None = None
    ) -> Store:
        """Begin the new run with the plan's evidence, or begin it again after a kill.

        If `copy_workers` gives workers, they also copy all that the earlier run has paid for, and that run's ledger.
        """
        store = new_run(folder, plan, strategy, origin)
        if copy_workers:  # `run.json` is written after the copy, so that no command mistakes a partial copy for a run.
            store.write_classes(plan.evidence.descriptions, plan.evidence.history)
            copy_history(self.earlier.store, store, self.change, copy_workers)
        elif begun := stored_in(folder):
            store = migrate(begun, plan.graph, plan.nodes)
        record_inputs(store, plan)
        return store

    def answers(self) -> pa.Table:
        """Return each teacher's last answer for each node whose text is unchanged, in the order of their rounds."""
        rows = self.earlier.store.parts().whole(ANNOTATIONS).replace_schema_metadata().sort_by("round")
        rows, changed = self._still_valid(pa.concat_tables([rows[:0], *by_teacher(rows).values()]), "answers")
        rows = rows.sort_by("round")
        if changed:
            logger.info("Answers left out, since their node's text has changed: %s", f"{len(changed):,}")
        return tabulate(rows.schema, rows, stop_reason="completed")

    def labels(self) -> pa.Table:
        """Return all of people's labels that still count, so that a conflict between reviewers stays a conflict.

        A label that the audit overruled is included too, because it is the label that the audit judged.
        """
        people = self.earlier.store.people()
        seed = people.audit and people.audit.seed
        # Each label's purpose in the new run, by its row number.
        purposes = {row.place: CHECKED if row.is_asked else KNOWN for row in people.open_labels}
        asked_or_disputed = people.nodes(IS_CHECKED | IN_CONFLICT)
        for node, votes in people.votes.items():
            judged = people.votes_before_audit.get(node, []) if people.audit and node in people.audit.given else []
            purposes |= {vote.place: KNOWN for vote in judged}
            is_known = node not in asked_or_disputed
            for vote in votes:
                is_audit = vote.audit is not None and vote.audit == seed
                purposes[vote.place] = AUDIT if is_audit else KNOWN if is_known else CHECKED
        rows = people.rows.take(pa.array(purposes, pa.int64()))
        seeds = [seed if purpose == AUDIT else None for purpose in purposes.values()]
        rows = tabulate(rows.schema, rows, purpose=list(purposes.values()), audit=seeds, round=None, settles=None)
        rows, changed = self._still_valid(rows, "people's labels")
        if changed:
            self.warnings.append(
                f"People's labels are left out for nodes whose text has changed ({len(changed):,}): {listed(changed)}. "
                "Where one still holds, give it to `learn` again."
            )
        return rows

    def draw(self, nodes: np.ndarray) -> Draw | None:
        """Return the earlier run's audit, if a run that selects these nodes can continue it."""
        if not self.old_graph:
            return None
        return kept_audit(self.earlier, self.old_graph, self.graph, self.change.new, nodes)

    def _still_valid(self, rows: pa.Table, what: str) -> tuple[pa.Table, list[object]]:
        """Return the rows whose text is unchanged, renumbered for the new graph, and the ids of the changed nodes."""
        rows = self.change.translated(rows.filter(pc.field("node_id").is_valid()))
        nodes = self.graph.find(rows["node_id"].to_pylist())
        order = np.argsort(nodes, kind="stable")[(nodes == NO_NODE).sum() :]
        rows, nodes = rows.take(order), nodes[order]
        digests = GraphReader(self.graph).digests(nodes)
        seen = self._texts_seen(rows, what)
        holds = np.ones(len(rows), bool) if seen is None else seen == digests
        schema = annotation_schema(self.graph.id_type)
        rows = tabulate(schema, rows, node_id=self.graph.ids(nodes), node_index=nodes, digest=digests)
        return rows.filter(holds), rows["node_id"].filter(~holds).unique().to_pylist()

    def _texts_seen(self, rows: pa.Table, what: str) -> np.ndarray | None:
        if not rows["digest"].null_count:
            return np.asarray(rows["digest"])
        if self.old_graph:
            return GraphReader(self.old_graph).digests(rows["node_index"])
        self.warnings.append(
            f"The graph that {self.earlier.folder} labelled is no longer at {self.earlier.manifest.graph}, "
            f"so its {what} are used even where a node's text has changed."
        )
        return None
