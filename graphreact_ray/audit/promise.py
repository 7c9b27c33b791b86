"""What a user wants promised, and the one interface that every kind of promise has."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa

from graphreact_ray.errors import ConfigError
from graphreact_ray.graph.format import Graph
from graphreact_ray.labels.draw import Draw
from graphreact_ray.labels.space import LabelSpace
from graphreact_ray.run.stored_run import Run


@dataclass(frozen=True)
class Terms:
    """The options of `export` and `review` that ask for a promise."""

    precision: float | None = None
    share: float | None = None  # The share of all labels for which that precision is wanted.
    class_name: str | None = None
    recall: float | None = None

    def check_for_export(self) -> None:
        if (self.class_name is None) != (self.recall is None) or None not in (self.recall, self.precision):
            raise ConfigError("Give --class and --recall together, and without --precision.")
        self._check_shares()

    def check_for_review(self, is_audit: bool) -> None:
        has_precision, has_class = self.precision is not None, self.class_name is not None
        if (has_precision and not is_audit) or (self.share is not None and not has_precision):
            raise ConfigError("--precision goes with --audit, and --share with both.")
        if (has_class and (has_precision or not is_audit)) or (self.recall is not None and not has_class):
            raise ConfigError("--class goes with --audit and without --precision, and --recall with both.")
        self._check_shares()

    def _check_shares(self) -> None:
        for flag, value in {"--precision": self.precision, "--share": self.share, "--recall": self.recall}.items():
            if not (value is None or 0 < value < 1 or (flag == "--share" and value == 1)):
                raise ConfigError(f"{flag} cannot be {value:g}. Give a share between 0 and 1, such as 0.9.")


class Marked(NamedTuple):
    """Some of a run's predictions, and which of them a promise accepts."""

    rows: pa.Table
    is_accepted: np.ndarray
    at_parents: int = 0  # How many of the accepted rows name a parent in place of their own class.


class Promise(ABC):
    """A statement about a run's labels that an audit certifies with a stated confidence. `kinds.py` lists the kinds."""

    extra_columns: ClassVar[dict[str, pa.DataType]] = {}  # The columns that `mark` adds to the rows.

    @staticmethod
    @abstractmethod
    def fits(terms: Terms, space: LabelSpace) -> bool:
        """Return whether the terms ask for this kind of promise."""

    @classmethod
    @abstractmethod
    def of(cls, run: Run, terms: Terms) -> Self:
        """Return the promise that the run's audits support so far."""

    @classmethod
    @abstractmethod
    def next_nodes(
        cls, run: Run, graph: Graph, terms: Terms, count: int | None, seed: int | None
    ) -> tuple[Draw, np.ndarray] | None:
        """Return the draw and the nodes for an auditor to label next, or None once more labels would change nothing."""

    @abstractmethod
    def mark(self, rows: pa.Table) -> Marked:
        """Mark which of these predictions the promise accepts. This may run on any machine of the cluster."""

    @abstractmethod
    def log(self, accepted: int, at_parents: int, nodes: int) -> None:
        """Tell the user what is promised, or how to get it, from the totals of an export."""
