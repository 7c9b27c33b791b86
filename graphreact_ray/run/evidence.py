"""What the user already knows: descriptions of the classes, and annotations from tables or from an earlier run.

A run's annotations are carried to another graph by node id and class name. One holds for the text that was seen, and
says nothing of a class that has been added since.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.audit.carrying import kept_audit
from graphreact_ray.config.memory_tables import Columns
from graphreact_ray.config.schema import Config
from graphreact_ray.errors import InputError, StorageError, logger
from graphreact_ray.graph.format import NO_NODE, Graph
from graphreact_ray.graph.reader import GraphReader
from graphreact_ray.graph.versions import find_version
from graphreact_ray.labels.annotations import AUDIT, CHECKED, KNOWN, annotation_schema, by_teacher, tabulate
from graphreact_ray.labels.audit import Draw
from graphreact_ray.labels.change import Change
from graphreact_ray.labels.space import LabelSpace
from graphreact_ray.run.class_history import ClassHistory
from graphreact_ray.run.class_list import ClassList
from graphreact_ray.run.setting_tables import (
    digest_of_labels,
    graph_descriptions,
    read_answers,
    read_descriptions,
    read_known,
)
from graphreact_ray.run.store import ANNOTATIONS
from graphreact_ray.run.stored_run import Run
from graphreact_ray.storage import Folder, fingerprint
from graphreact_ray.tables.rows import listed


@dataclass(frozen=True, eq=False)
class Evidence:
    descriptions: dict[str, str]  # by class name
    labels: pa.Table  # people's annotations, in node order
    answers: pa.Table  # models', one a node from each
    warnings: list[str]
    names_teachers: bool = True  # whether the answers came with a `by`
    draw: Draw | None = None  # an earlier run's audit, if it can go on
    history: ClassHistory = field(default_factory=ClassHistory)
    kept: frozenset[str] = frozenset()  # settings that were not read, since the run holds what they gave

    def digests(self, space: LabelSpace) -> dict[str, str | None]:
        """For comparing with a run that is being resumed."""
        answers = (self.answers["node_index"].to_pylist(), list(map(space.code, self.answers["label"].to_pylist())))
        return {
            "evidence.descriptions": self.history.digest(self.descriptions),
            "evidence.labels": digest_of_labels(self.labels, space),
            "evidence.answers": fingerprint(*answers) if self.answers else None,
        }


def read_evidence(graph: Graph, space: LabelSpace, config: Config, nodes: np.ndarray, listed: ClassList) -> Evidence:
    warnings: list[str] = []
    draw = None
    descriptions = graph_descriptions(graph, space) | listed.descriptions | read_descriptions(config, space)
    if earlier := _earlier_run(config.evidence.labels, space):
        earlier.check_finished("its labels may be incomplete")
        carrier = Carrier(earlier, graph, space, warnings)
        labels, draw = carrier.labels(), carrier.draw(nodes)
    else:
        labels = read_known(config, graph, space)
    if earlier := _earlier_run(config.evidence.answers, space):
        answers, is_named = Carrier(earlier, graph, space, warnings).answers(), True
    else:
        answers, is_named = read_answers(config, graph, space)
    evidence = Evidence(descriptions, labels, answers, warnings, is_named, draw, listed.history)
    warnings += [
        f"evidence.{setting} holds no {setting} for this graph, so it changes nothing. Fill it in, or leave it out."
        for setting, table in config.evidence
        if table not in (None, "") and not getattr(evidence, setting)
    ]
    return evidence


def earlier_graph(run: Run, later: Graph) -> Graph | None:
    """The graph that a run labelled: among the versions of a later one, or where the run left it."""
    wanted = run.manifest.identity["graph"]
    with suppress(StorageError):
        return find_version(later.folder, wanted) or find_version(Folder(run.manifest.graph), wanted)
    return None


@dataclass(frozen=True)
class Carrier:
    """Gives a run's annotations as far as they hold on a graph, whose classes include the run's."""

    run: Run
    graph: Graph
    space: LabelSpace
    warnings: list[str]  # that it adds to
    old: Graph | None = None  # the run's own graph, if it has moved

    def answers(self) -> pa.Table:
        """Each teacher's last for each node, in the order of the teachers."""
        rows = self.run.store.parts().whole(ANNOTATIONS).replace_schema_metadata().sort_by("round")
        rows, changed = self._holding(pa.concat_tables([rows[:0], *by_teacher(rows).values()]), "answers")
        rows = rows.sort_by("round")
        if changed:
            logger.info("Answers left out, since their node's text has changed: %s", f"{len(changed):,}")
        return tabulate(rows.schema, rows, stop_reason="completed")

    def labels(self) -> pa.Table:
        """Those that count, so a conflict stays one. A label that the audit overruled comes too, as it was judged."""
        people = self.run.store.people()
        seed = people.audit and people.audit.seed
        purposes = {row.place: CHECKED if row.is_asked else KNOWN for row in people.open_votes}  # by place
        for node, votes in people.votes.items():
            judged = people.unaudited.get(node, []) if people.audit and node in people.audit.given else []
            purposes |= {vote.place: KNOWN for vote in judged}
            is_known = node not in people.checked and node not in people.conflicts
            for vote in votes:
                is_audit = vote.audit is not None and vote.audit == seed
                purposes[vote.place] = AUDIT if is_audit else KNOWN if is_known else CHECKED
        rows = people.rows.take(pa.array(purposes, pa.int64()))
        seeds = [seed if purpose == AUDIT else None for purpose in purposes.values()]
        rows = tabulate(rows.schema, rows, purpose=list(purposes.values()), audit=seeds, round=None, settles=None)
        rows, changed = self._holding(rows, "people's labels")
        if changed:
            self.warnings.append(
                f"People's labels are left out for nodes whose text has changed ({len(changed):,}): {listed(changed)}. "
                "Where one still holds, give it to `learn` again."
            )
        return rows

    def draw(self, nodes: np.ndarray) -> Draw | None:
        """Its audit, for a run that selects these nodes."""
        return kept_audit(self.run, self._own_graph, self.graph, self.space, nodes) if self._own_graph else None

    @cached_property
    def _own_graph(self) -> Graph | None:
        return self.old or earlier_graph(self.run, self.graph)

    def _holding(self, rows: pa.Table, what: str) -> tuple[pa.Table, list[object]]:
        """The rows with the graph's own ids and numbers, and the ids of those whose text has changed."""
        rows = Change(self.run.space, self.space, {}).translated(rows.filter(pc.field("node_id").is_valid()))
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
        if self._own_graph:
            return GraphReader(self._own_graph).digests(rows["node_index"])
        self.warnings.append(
            f"The graph that {self.run.folder} labelled is no longer at {self.run.manifest.graph}, "
            f"so its {what} are used even where a node's text has changed."
        )
        return None


def _earlier_run(source: str | Columns | None, space: LabelSpace) -> Run | None:
    """The run that a setting names, if it names one. Its classes must all be there still."""
    if not (source and isinstance(source, str) and Folder(source).is_folder()):
        return None
    run = Run.open(source)
    if run.space.multi_label != space.multi_label:
        raise InputError(
            f"{run.folder} had policy.multi_label={str(run.space.multi_label).lower()}. Set that here too."
        )
    for number, name in enumerate(run.space.classes):
        if number == run.space.other and name not in space.classes:
            raise InputError(f"{run.folder} could say that no class fits. Add policy.other={name}.")
        if name not in space.classes:
            raise InputError(
                f"{run.folder}: {name!r} is not a class here. List it, or change that run with `graphreact reclass`."
            )
    return run
