"""The label space of a multi-label run, in which a node has any number of tags and not exactly one class.

A person's tags are one label: votes, conflicts and audits compare whole sets, and so need no code of their own.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.config.memory_tables import NO_CLASS_NAME, TAG_SEPARATOR, joined
from graphreact_ray.config.schema import PolicyConfig
from graphreact_ray.errors import ConfigError
from graphreact_ray.labels.space import LEAST_PROBABILITY, LOG_FLOOR, NO_CLASS, LabelSpace
from graphreact_ray.labels.tag_scores import tag_scores
from graphreact_ray.tables.rows import tags_in

_SUREST_TAGS = 0.9999  # Confidence stays below 1, or an answer of "no tag" would be all zeros, which means no answer.
_FEWEST_EXPECTED = 0.25  # A node whose expected number of tags is below this gets none.


class TagSpace(LabelSpace):
    """A node has any number of the classes, each with its own probability.

    A label's `code` has a bit for each class.
    """

    multi_label = True
    tag_separator = TAG_SEPARATOR
    label_column = "labels"
    extra_columns = {"labels": pa.list_(pa.string())}
    suggestions = 9  # The review page has the keys 1 to 9 for them.
    can_be_read_in_groups = False
    # Recalibrating would change which tags are chosen, and an audit must not influence the labels that it measures.
    can_be_recalibrated = False

    @classmethod
    def checked(cls, classes: list[str], policy: PolicyConfig) -> "TagSpace":
        if policy.other or policy.levels:
            raise ConfigError(
                "With several labels a node, policy.other and policy.levels do not apply: a node may have no tag, and "
                "a parent can be a tag. Leave them out, or set policy.multi_label=false."
            )
        for name in (name for name in classes if TAG_SEPARATOR in name or name == NO_CLASS_NAME):
            raise ConfigError(f"A tag cannot be {NO_CLASS_NAME} or hold {TAG_SEPARATOR}. Rename {name!r}.")
        return cls(classes)

    def names_in(self, label: str) -> list[str]:
        return [] if label == NO_CLASS_NAME else label.split(TAG_SEPARATOR)

    def names_typed(self, cell: str) -> list[str]:
        return tags_in(cell)

    def label_from(self, names: list[str]) -> str:
        return self.label_of(self.code(joined(names)))

    @property
    def answer_names(self) -> list[str]:
        return list(self.number_of)

    def code(self, label: str) -> int:
        return sum(1 << number for tag in set(self.names_in(label)) if (number := self.number_of.get(tag, -1)) >= 0)

    def label_of(self, code: int) -> str:
        return joined(name for number, name in enumerate(self.classes) if code >> number & 1)

    def numbers(self, labels: pa.ChunkedArray) -> np.ndarray:
        """Return the number of each label's first tag."""
        return super().numbers(pc.list_element(pc.split_pattern(labels, TAG_SEPARATOR), 0))

    def named(self, codes: Iterable[int]) -> np.ndarray:
        size = len(self) // 8 + 1
        bits = np.frombuffer(b"".join(max(code, 0).to_bytes(size, "little") for code in codes), np.uint8)
        return np.unpackbits(bits.reshape(-1, size), 1, len(self), "little").astype(np.float32)

    def chosen(self, probabilities: np.ndarray) -> np.ndarray:
        """Mark each row's likeliest tags, as many as give it the highest expected F1. So no threshold needs tuning."""
        ranked = -np.sort(-probabilities, axis=1)
        expected = ranked.sum(1, keepdims=True)
        last = (ranked.cumsum(1) / (np.arange(1, len(self) + 1) + expected)).argmax(1)[:, None]
        return np.asarray((probabilities >= np.take_along_axis(ranked, last, 1)) & (expected >= _FEWEST_EXPECTED))

    def shares(self, probabilities: np.ndarray) -> np.ndarray:
        """Divide a weight of 1 among each row's chosen tags, or among all tags if none is chosen."""
        chosen = self.chosen(probabilities)
        chosen |= ~chosen.any(1, keepdims=True)
        return np.asarray(chosen / chosen.sum(1, keepdims=True), np.float32)

    def labels_of(self, probabilities: np.ndarray) -> pa.Array:
        chosen = self.chosen(probabilities)
        cells = pc.binary_join(self.lists(chosen.astype(int), chosen), TAG_SEPARATOR)
        return pc.if_else(probabilities.any(1), pc.if_else(chosen.any(1), cells, NO_CLASS_NAME), None)

    def decide(self, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's likeliest tag, or `NO_CLASS` where no tag is chosen, and that tag's probability."""
        labels, confidence = super().decide(probabilities)
        return np.where((labels >= 0) & (probabilities.sum(1) < _FEWEST_EXPECTED), NO_CLASS, labels), confidence

    def margins(self, probabilities: np.ndarray) -> np.ndarray:
        """Return how clear each row's choice is: 1 minus the variance of its number of tags."""
        return np.asarray(1 - (probabilities * (1 - probabilities)).sum(1))

    def normalised(self, weights: np.ndarray) -> np.ndarray:
        return np.asarray(np.minimum(weights, 1))

    def as_stated(self, named: np.ndarray, confidence: np.ndarray) -> np.ndarray:
        return super().as_stated(named, np.minimum(confidence, _SUREST_TAGS))

    def share_of_each(self, parts: Any) -> Any:
        return np.ones(np.shape(parts))

    def with_rivals(self, labels: np.ndarray, confidence: np.ndarray, rivals: np.ndarray) -> np.ndarray:
        """Give the label's tags the confidence. Tags that only the rival label has get too little to be chosen."""
        unlikely = rivals * confidence / (4 + rivals.sum(1, keepdims=True))
        return np.asarray(np.where(labels, confidence, unlikely), np.float32)

    def log_probability(self, label: str, probabilities: np.ndarray) -> float:
        is_named = self.named([self.code(label)])[0] > 0
        return float(np.log(np.where(is_named, probabilities, 1 - probabilities) + LOG_FLOOR).sum())

    def filled_in(
        self,
        annotated: np.ndarray,
        guess: np.ndarray,
        one_of: np.ndarray,
        unoffered: np.ndarray,
        is_dropped: np.ndarray,
    ) -> np.ndarray:
        """Fill in open annotations from the `guess`.

        A node that had a tag which was split has at least one of its parts.
        """
        inside = guess * one_of
        filled = np.where(
            one_of, annotated * inside / np.maximum(inside.max(1, keepdims=True), LEAST_PROBABILITY), annotated
        )
        return np.where(unoffered, np.minimum(guess, 1), filled)

    def prediction_columns(self, probabilities: np.ndarray) -> dict[str, pa.Array]:
        """In a prediction, `label` has only the likeliest tag, and `labels` lists all the chosen tags."""
        likeliest_tags = self.names(self.decide(probabilities)[0])
        return {"label": likeliest_tags, "labels": self.lists(probabilities, self.chosen(probabilities))}

    def tag_scores(self, chosen: np.ndarray, named: np.ndarray) -> dict[str, Any]:
        return tag_scores(chosen, named)
