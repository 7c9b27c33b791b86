"""Why a node got its label, in one sentence. It is worked out from the run, never by an LLM."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.config.schema import RECORDED
from graphreact_ray.graph.format import Graph
from graphreact_ray.labels.annotations import ALONE, FLIPPED, HAS_LABEL, SAME_TEXT, aligned, among, first_answers, is_in
from graphreact_ray.labels.people import IN_CONFLICT
from graphreact_ray.labels.resolve import BY_PERSON
from graphreact_ray.reasoning.reading import GROUP
from graphreact_ray.run.store import ANNOTATIONS, TRACES
from graphreact_ray.run.stored_run import Run
from graphreact_ray.student.explanation import Explainer

_NODES_AT_ONCE = 2048
_READ = {"topological": "its neighbours", "semantic": "similar nodes", "examples": "labelled examples"}
_READ |= {GROUP: "its group of related nodes"}


class Reasons:
    def __init__(self, run: Run, graph: Graph | None) -> None:
        self._space = run.space
        self.parts = run.store.parts()
        people = run.store.people()
        self._conflicts = {
            node: _listed([f"{vote.by} says {vote.label}" for vote in votes])
            for node, votes in people.votes_on(IN_CONFLICT).items()
        }
        self._open = {vote.node_index: vote.label for vote in people.open_labels if vote.node_index not in people.votes}
        self.explainer = Explainer.of(run, graph) if graph else None

    def answers(self, part: int, nodes: np.ndarray) -> tuple[pa.Table, pa.Table]:
        """Return each node's last answer, or else its failure, and the trace steps that led to those.

        `nodes` must be in ascending order, and belong to the stored `part`.
        """
        rows = self.parts.table(ANNOTATIONS, part, ["node_index", "label", "by", "purpose", "round", "stop_reason"])
        answers = aligned(pa.concat_tables([rows.filter(~HAS_LABEL), rows.filter(HAS_LABEL)]), nodes)
        steps = self.parts.table(TRACES, part).filter(among(nodes))
        shown = pa.concat_tables([answers, first_answers(rows)]).select(["node_index", "round"])
        return answers, steps.filter(is_in(steps, shown.drop_null()))

    def of(self, rows: pa.Table, answers: pa.Table, steps: pa.Table) -> Iterator[str]:
        """Yield a sentence for each prediction in `rows`. `answers` and `steps` come from the method `answers`."""
        has_read: dict[int, dict[str, None]] = {}  # What the LLM read, for each node that it answered.
        asked = steps.filter(pc.field("action") != RECORDED)
        counts = {name: pc.list_value_length(asked[name]) for name in ("retrieved", "documents")}
        for step in pa.table({"node_index": asked["node_index"], "action": asked["action"], **counts}).to_pylist():
            read = has_read.setdefault(step["node_index"], {"its text": None})
            if step["retrieved"] or step["documents"]:
                otherwise = "documents of the corpus" if step["documents"] else "other nodes"
                read[_READ.get(step["action"], otherwise)] = None
        columns = [rows[name].to_pylist() for name in ("node_index", "label", "confidence", "stop_reason", "error")]
        columns[1] = self._space.labels_of(self._space.matrix(rows)).to_pylist()
        columns += [answers.to_pylist(), self._supports(rows)]
        for node, label, confidence, stop_reason, error, answer, support in zip(*columns, strict=True):
            teacher = "The LLM answered" if node in has_read else f"{answer['by']} answered"
            teacher = "A recorded answer says" if answer["purpose"] == RECORDED else teacher
            if stop_reason == BY_PERSON and node in self._conflicts:
                yield f"Reviewers disagree: {self._conflicts[node]}."
            elif node in self._open:
                rest = "" if stop_reason == BY_PERSON else f", and {support}"
                yield f"A person said {self._open[node]} before the classes changed{rest}."
            elif stop_reason == BY_PERSON and label and (confidence or 0) < 1:
                yield "A person gave this label, but the labels of similar nodes put it in doubt."
            elif stop_reason == BY_PERSON:
                yield "A person gave this label." if label else "A person found that no class fits."
            elif label is None:
                yield f"It has no label, since its trajectory failed: {' '.join(error.split()).rstrip('.')}."
            elif answer["label"] is None and confidence is None:
                yield "No tag is likely enough."
            elif answer["label"] is None:
                yield f"{support[0].upper()}{support[1:]}."
            elif answer["label"] != label:
                yield f"{teacher} {answer['label']}, but {support}."
            elif answer["stop_reason"] == SAME_TEXT:
                yield f"{teacher} {label} for another node with the same text."
            elif node in has_read:
                is_alone = answer["stop_reason"] in (ALONE, FLIPPED)
                sources = [source for source in has_read[node] if not (is_alone and source == _READ[GROUP])]
                yield f"{teacher} {label} after reading {_listed(sources)}."
            else:
                yield f"{teacher} {label}."

    def _supports(self, rows: pa.Table) -> Iterator[str]:
        """Return, for each row, a clause that says why the student favours its label."""
        labels = self._space.numbers(rows["label"])
        if self.explainer:
            nodes = np.asarray(rows["node_index"])
            blocks = (slice(at, at + _NODES_AT_ONCE) for at in range(0, len(nodes), _NODES_AT_ONCE))
            return (clause for block in blocks for clause in self.explainer.clauses(nodes[block], labels[block]))
        return (f"the student, a classifier over all nodes, ranks {self._space.classes[c]} first" for c in labels)


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
