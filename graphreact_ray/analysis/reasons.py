"""One sentence for each node, on what decided its label. It is worked out from the run, and never written by an LLM."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.config.schema import RECORDED
from graphreact_ray.graph.format import Graph
from graphreact_ray.labels.annotations import aligned, among
from graphreact_ray.labels.resolve import BY_PERSON
from graphreact_ray.runs.parts import ANNOTATIONS, TRACES
from graphreact_ray.runs.stored_run import Run
from graphreact_ray.students.explanation import Explainer

_READ = {"topological": "its neighbours", "semantic": "similar nodes"}


class Reasons:
    def __init__(self, run: Run, graph: Graph | None) -> None:
        self._space = run.space
        self.parts = run.store.parts()
        self.explainer = Explainer.of(run, graph) if graph else None

    def answers(self, part: int, nodes: np.ndarray) -> tuple[pa.Table, pa.Table]:
        """For each of some ascending nodes of a part its last annotation, or nulls; and the steps that led to those."""
        answers = aligned(self.parts.table(ANNOTATIONS, part, ["node_index", "label", "by", "purpose", "round"]), nodes)
        steps = self.parts.table(TRACES, part).filter(among(nodes))
        return answers, steps.filter(
            pc.equal(steps["round"], answers["round"].take(np.searchsorted(nodes, steps["node_index"])))
        )

    def of(self, rows: pa.Table, answers: pa.Table, steps: pa.Table) -> Iterator[str]:
        """For some predictions, with their `answers`."""
        has_read: dict[int, dict[str, None]] = {}  # by node that the LLM answered
        for step in (
            steps.filter(pc.field("action") != RECORDED)
            .select(["node_index", "action", "retrieved", "documents"])
            .to_pylist()
        ):
            read = has_read.setdefault(step["node_index"], {"its text": None})
            if step["retrieved"] or step["documents"]:
                read[_READ.get(step["action"], "documents of the corpus" if step["documents"] else "other nodes")] = (
                    None
                )
        columns = [rows[name].to_pylist() for name in ("node_index", "label", "stop_reason", "error")]
        for node, label, stop_reason, error, said, support in zip(
            *columns, answers.to_pylist(), self._supports(rows), strict=True
        ):
            teacher = "The LLM answered" if node in has_read else f"{said['by']} answered"
            teacher = "A recorded answer says" if said["purpose"] == RECORDED else teacher
            if stop_reason == BY_PERSON:
                yield "A person gave this label." if label else "A person found that no class fits."
            elif label is None:
                yield f"It has no label, since its trajectory failed: {' '.join(error.split()).rstrip('.')}."
            elif said["label"] is None:
                yield f"{support[0].upper()}{support[1:]}."
            elif said["label"] != label:
                yield f"{teacher} {said['label']}, but {support}."
            elif node in has_read:
                yield f"{teacher} {label} after reading {_listed(list(has_read[node]))}."
            else:
                yield f"{teacher} {label}."

    def _supports(self, rows: pa.Table) -> Iterator[str]:
        labels = self._space.numbers(rows["label"])
        if self.explainer:
            return self.explainer.clauses(np.asarray(rows["node_index"]), labels)
        return (f"the student, a classifier over all nodes, ranks {self._space.classes[c]} first" for c in labels)


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
