"""One sentence for each node, on what decided its label. It is worked out from the run, and never written by an LLM."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.config.schema import RECORDED
from graphreact_ray.graph.format import Graph
from graphreact_ray.reasoning.trace import KNOWN
from graphreact_ray.runs.parts import NO_ANSWER, TRACES, class_numbers
from graphreact_ray.runs.stored_run import Run
from graphreact_ray.runtime.event_loop import block_on
from graphreact_ray.strategies.student.origins import Origins

_NEAREST = 5
_BLANK = 1.05  # A prior whose best class has less than this times even odds has said nothing.
_READ = {"topological": "its neighbours", "semantic": "similar nodes"}


class Reasons:
    def __init__(self, run: Run, graph: Graph | None) -> None:
        self._run = run
        self._classes = run.manifest.classes
        self.origins = Origins.of(run, graph) if graph else None
        self._answers = _by_node(run.answers(["node_index", "label"]), self._classes)

    def answer_for(self, node: int) -> str | None:
        """What the teacher said of a node."""
        number = self._answers[node] if node < len(self._answers) else NO_ANSWER
        return None if number == NO_ANSWER else self._classes[number]

    def of(self, part: int, rows: pa.Table) -> list[str]:
        """For some or all of a part's predictions."""
        is_recorded, has_read = self._asked(part)
        sentences = []
        columns = [rows[name].to_pylist() for name in ("node_index", "label", "stop_reason", "error")]
        for node, label, stop_reason, error, support in zip(*columns, self._supports(rows), strict=True):
            answer = self.answer_for(node)
            teacher = "A recorded answer says" if node in is_recorded else "The LLM answered"
            if stop_reason == KNOWN:
                sentence = "A person gave this label" if label else "A person found that no class fits"
            elif label is None:
                sentence = f"It has no label, since its trajectory failed: {' '.join(error.split()).rstrip('.')}"
            elif answer is None:
                sentence = support[0].upper() + support[1:]
            elif answer != label:
                sentence = f"{teacher} {answer}, but {support}"
            elif node in is_recorded:
                sentence = f"{teacher} {label}"
            else:
                sentence = f"{teacher} {label} after reading {_listed(['its text', *has_read[node]])}"
            sentences.append(f"{sentence}.")
        return sentences

    @cached_property
    def _labels(self) -> np.ndarray:
        assert self.origins
        size = self.origins.features.client.graph.manifest.nodes
        return _by_node(self._run.predictions(["node_index", "label"]), self._classes, size)

    @cached_property
    def _taught_ids(self) -> list[object]:
        assert self.origins
        return list(block_on(self.origins.features.client.ids(self.origins.nodes)).tolist())

    def _asked(self, part: int) -> tuple[set[int], dict[int, dict[str, None]]]:
        """The nodes whose answer is a recording, and what else the LLM read for each node."""
        steps = self._run.parts().table(TRACES, part, ["node_index", "action", "retrieved", "documents"])
        recorded = set(steps.filter(pc.field("action") == RECORDED)["node_index"].to_pylist())
        has_read: dict[int, dict[str, None]] = defaultdict(dict)
        for column, otherwise in (("retrieved", "other nodes"), ("documents", "documents of the corpus")):
            found = steps.filter(pc.list_value_length(pc.field(column)) > 0)
            for node, action in zip(found["node_index"].to_pylist(), found["action"].to_pylist(), strict=True):
                has_read[node][_READ.get(action, otherwise)] = None
        return recorded, has_read

    def _supports(self, rows: pa.Table) -> Iterator[str]:
        """Why the student would give each row its label, as a clause."""
        labels = class_numbers(rows["label"], self._classes)
        origins = self.origins
        if not origins:
            yield from (f"the student, a classifier over all nodes, ranks {self._classes[c]} first" for c in labels)
            return
        nodes = np.asarray(rows["node_index"])
        client = origins.features.client
        prior = origins.features.prior
        smoothed = block_on(client.vectors(nodes, origins.features.smoothed))
        odds = prior.probabilities(smoothed)
        guesses = np.where(odds.max(1) * len(self._classes) >= _BLANK, odds.argmax(1), NO_ANSWER)
        alone = prior.scores(block_on(client.vectors(nodes, client.graph.text_space))).argmax(1)
        alike = block_on(client.gather("alike", nodes, self._labels))
        moved = guesses != labels
        nearest = iter(origins.nearest(nodes[moved], smoothed[moved], _NEAREST).tolist())
        for node, label, guess, own, (same, degree) in zip(nodes, labels, guesses, alone, alike.tolist(), strict=True):
            if guess != label:
                clause = self._taught(node, label, guess, next(nearest))
            elif own == label:
                clause = f"its text resembles the class {self._classes[label]}"
            elif degree:
                clause = f"its neighbours' texts turn it from {self._classes[own]} to {self._classes[label]}"
            else:
                clause = f"the class {self._classes[label]} fits it best, with no neighbours to go by"
            yield clause + (_neighbours(same, degree) if origins.uses_neighbours and same else "")

    def _taught(self, node: int, label: int, guess: int, nearest: list[int]) -> str:
        """For a label that the class names alone would not have given."""
        origins = self.origins
        assert origins
        name = self._classes[label]
        agreeing = [at for at in nearest if origins.classes[at] == label and origins.nodes[at] != node]
        if agreeing:
            who = "a person" if origins.by_person[agreeing[0]] else "the teacher"
            return f"it resembles node {self._taught_ids[agreeing[0]]}, which {who} called {name}"
        if label == self._run.other:
            return f"it resembles no class enough, so it is {name}"
        if nearest:
            before = "" if guess == NO_ANSWER else f" from {self._classes[guess]}"
            return f"the answers for other nodes, taken together, turn it{before} to {name}"
        if self._run.is_predicted:
            return f"what the student learned on the earlier graph makes it {name}"
        if guess == NO_ANSWER:
            return f"the class names say nothing about it, so {name} is the student's guess"
        return f"the student ranks {name} above {self._classes[guess]}, which the class names suggest"


def _neighbours(same: int, degree: int) -> str:
    if degree == 1:
        return ", and its one neighbour has that label"
    return f", and {same:,} of its {degree:,} neighbours {'has' if same == 1 else 'have'} that label"


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def _by_node(rows: pa.Table, classes: list[str], size: int = 0) -> np.ndarray:
    nodes = np.asarray(rows["node_index"])
    numbers = np.full(max(size, nodes.max(initial=-1) + 1), NO_ANSWER, np.int32)
    numbers[nodes] = class_numbers(rows["label"], classes)
    return numbers
