"""Which of people's labels prompts show."""

import itertools
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from graphreact_ray.labels.people import IN_CONFLICT, LABEL_BEFORE_AUDIT, TEACHES, People

_FOR_CHAT = 32
_WITHOUT_CACHE = 4
_CONTEXT_EACH = 128  # tokens, so that examples take about a third of a small context at most
_MOST_OWN = 4  # These differ from node to node, so no cache serves them.
_MOST_SEARCHED = 10_000


@dataclass(frozen=True)
class Examples:
    labels: dict[int, str] = field(default_factory=dict)  # by node; a retrieved node is shown with its label
    shared: list[int] = field(default_factory=list)
    own: int = 0  # how many of the most similar follow the shared ones

    @classmethod
    def of(cls, people: People, count: int | None, chats: bool, context: int) -> "Examples":
        """The shared ones take the classes in turn. An audit's labels are never shown, nor disputed ones."""
        if count is None:
            count = min(_FOR_CHAT if chats else _WITHOUT_CACHE, context // _CONTEXT_EACH)
        teaching = people.labels(TEACHES & ~IN_CONFLICT, LABEL_BEFORE_AUDIT) if count else {}
        nodes = np.random.default_rng(0).permutation(list(teaching)).tolist()
        labels = {node: people.space.label_of(teaching[node]) for node in nodes}
        by_class = defaultdict(list)
        for node, label in labels.items():
            by_class[label].append(node)
        in_turn = (node for turn in itertools.zip_longest(*by_class.values()) for node in turn if node is not None)
        own = min(_MOST_OWN, count // 2, len(labels) // 4)
        return cls(labels, list(itertools.islice(in_turn, count - own)), own)

    @property
    def searched(self) -> np.ndarray:
        """The nodes among which the most similar are sought."""
        return np.fromiter(itertools.islice(self.labels, _MOST_SEARCHED), np.int64)
