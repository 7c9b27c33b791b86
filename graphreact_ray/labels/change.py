"""A change of the class list, and what the annotations from before it mean afterwards.

After a class is split into parts, an old annotation says only that its node is `one_of` those parts. It says nothing
about a class that was added later: that class was `unoffered`, so the annotator had to name another. Such an annotation
is "open", and the student's guess fills in what it does not say.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from graphreact_ray.config.memory_tables import NO_CLASS_NAME, joined
from graphreact_ray.labels.annotations import MODEL, OPEN_COLUMNS, tabulate
from graphreact_ray.labels.space import LEAST_PROBABILITY, LabelSpace, as_lists
from graphreact_ray.labels.tag_space import TagSpace

Names = tuple[str, ...]


@dataclass(frozen=True, eq=False)
class ClassChange:
    old: LabelSpace
    new: LabelSpace
    # The new classes that each old class becomes: one, several or none. A class that is not listed stays as it is.
    moves: dict[str, list[str]]
    dropped: Sequence[str] = ()  # If the run has a `policy.other`, the dropped classes become that class.
    described: dict[str, str] = field(default_factory=dict)  # The new descriptions, by class.

    def after(self, names: Iterable[str]) -> Names:
        return tuple(dict.fromkeys(new for name in names for new in self.moves.get(name, [name])))

    @cached_property
    def added(self) -> Names:
        """The added classes. A new `policy.other` does not count, since annotators could always say "no class fits"."""
        known = set(self.after(self.old.classes))
        return tuple(name for at, name in enumerate(self.new.classes) if name not in known and at != self.new.other)

    @property
    def unsettled(self) -> list[str]:
        """The old classes that are split or dropped."""
        return [name for name, parts in self.moves.items() if len(parts) != 1]

    @property
    def keeps_meanings(self) -> bool:
        """Whether the change only renames and merges classes, so that every annotation still decides its label."""
        return not (self.added or self.unsettled or self.dropped)

    def whole(self, name: str | None) -> str | None:
        """Return the one class that an old class has become, or None if it was split or dropped."""
        parts = self.after([name] if name else [])
        return parts[0] if len(parts) == 1 else None

    def sources(self, name: str) -> list[str]:
        """Return the old classes that went whole into this new class, and a split class whose name it keeps."""
        kept = (old for old in self.old.classes if old not in self.dropped)
        return [old for old in kept if name in (parts := self.after([old])) and (len(parts) == 1 or old == name)]

    def renamed(self, label: str) -> str:
        """Apply the renames and merges to a label. A class that is split or dropped keeps its old name."""
        names = (parts[0] if len(parts := self.after([name])) == 1 else name for name in self.old.names_in(label))
        ordered = sorted(dict.fromkeys(names), key=lambda name: self.new.number_of.get(name, -1))
        return joined(ordered)

    def translated(self, rows: pa.Table) -> pa.Table:
        """Rewrite annotations in terms of the new classes. The column `classes` still has those that were offered."""
        if self.old.classes == self.new.classes and not self.moves:
            return rows
        meaning = cache(self._meaning)
        old_values = zip(*(rows[name].to_pylist() for name in ("label", *OPEN_COLUMNS)), strict=True)
        found = [
            meaning(label, *(None if names is None else tuple(names) for names in rest)) for label, *rest in old_values
        ]
        columns: dict[str, Any] = {name: [row[at] for row in found] for at, name in enumerate(("label", *OPEN_COLUMNS))}
        columns["second_label"] = [name and self.renamed(name) for name in rows["second_label"].to_pylist()]
        moved = tabulate(rows.schema, rows, **columns)
        is_model = np.asarray(rows["kind"]) == MODEL
        before = self.old.matrix(rows)
        is_plain = ~is_model & ~are_open(rows)
        before[is_plain] = self.old.named(self.old.code(label or "") for label in np.asarray(rows["label"])[is_plain])
        has_any = before.any(1) & (is_model | are_open(moved))
        return tabulate(rows.schema, moved, probabilities=as_lists(self._in_new_classes(before) * has_any[:, None]))

    def _meaning(self, label: str | None, one_of: Names | None, unoffered: Names | None) -> tuple[Any, ...]:
        """Return one annotation's `label`, `one_of` and `unoffered` after the change."""
        if label is None:
            return None, None, None
        offered = set(self.after(name for name in self.old.classes if name not in (unoffered or ())))
        unoffered = (*(name for name in self.after(unoffered or ()) if name not in offered), *self.added) or None
        if isinstance(self.old, TagSpace):
            return self._meaning_of_tags(label, one_of, unoffered)
        other = None if self.old.other is None else self.old.classes[self.old.other]
        label = other if other and label == NO_CLASS_NAME else label
        parts = self.after([label] if one_of is None else one_of)
        if label == other and unoffered:  # The annotator said only that no old class fits, so a new one may.
            parts, unoffered = (*parts, *unoffered), None
        return (parts[0], None, unoffered) if len(parts) == 1 else (label, parts, unoffered)

    def _meaning_of_tags(self, label: str, one_of: Names | None, unoffered: Names | None) -> tuple[Any, ...]:
        tags = self.old.names_in(label)
        parts = self.after([*(one_of or ()), *(name for name in tags if name in self.unsettled)])
        if len(parts) > 1:
            return self.renamed(label), parts, unoffered
        kept = (name for name in tags if name in self.old.classes and name not in (one_of or ()))
        return self.new.label_from([*parts, *self.after(kept)]), None, unoffered

    def _in_new_classes(self, probabilities: np.ndarray) -> np.ndarray:
        """Move probabilities to the new classes.

        The parts of a split class share its probability, but each part of a split tag gets all of it.
        """
        import scipy.sparse

        parts = [[self.new.number_of[new] for new in self.after([name])] for name in self.old.classes]
        rows = np.repeat(np.arange(len(parts)), list(map(len, parts)))
        shares = self.new.share_of_each(np.bincount(rows)[rows])
        places = (rows, [number for each in parts for number in each])
        moved = probabilities @ scipy.sparse.csr_array((shares, places), (len(self.old), len(self.new)))
        moved[~moved.any(1)] = LEAST_PROBABILITY
        return self.new.normalised(moved)


def are_open(rows: pa.Table) -> np.ndarray:
    return np.logical_or(*(np.asarray(rows[name].is_valid(), bool) for name in OPEN_COLUMNS))


def filled_in_probabilities(space: LabelSpace, rows: pa.Table, guess: np.ndarray) -> np.ndarray:
    """Return the annotations' probabilities. Where one is open, its row of `guess` fills in what it does not say."""
    probabilities = space.matrix(rows)
    is_open = are_open(rows)
    if not is_open.any():
        return probabilities
    rows = rows.filter(is_open)
    one_of, unoffered = (space.sparse(rows[name]).toarray() > 0 for name in OPEN_COLUMNS)
    is_dropped = np.asarray(rows["one_of"].is_valid(), bool) & ~one_of.any(1)
    probabilities[is_open] = space.filled_in(
        probabilities[is_open], guess[is_open] + LEAST_PROBABILITY, one_of, unoffered, is_dropped
    )
    return probabilities
