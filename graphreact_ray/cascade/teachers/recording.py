"""Answers that were given elsewhere: `evidence.answers`. Those that are used are copied into the run."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.cascade.teachers.interface import Questions, Teacher
from graphreact_ray.config.schema import RECORDED
from graphreact_ray.labels.annotations import aligned, among, by_teacher, tabulate


@dataclass
class Recording(Teacher):
    """A teacher that replays the recorded answers of one earlier teacher."""

    answers: pa.Table

    @property
    def name(self) -> str:
        return str(self.answers["by"][0])

    def can_answer(self, nodes: np.ndarray) -> np.ndarray:
        return nodes[np.isin(nodes, self.answers["node_index"])]

    def collect(self, questions: Questions, ticket: Any) -> Iterable[pa.Table]:
        yield tabulate(self.answers.schema, self.answers.filter(among(questions.nodes)), purpose=RECORDED)

    def differs_from(self, stored: pa.Table) -> np.ndarray:
        """Return the nodes whose recorded label or confidence differs from that of the run's `stored` answer."""
        before = aligned(stored, self.answers["node_index"])
        is_same = pc.equal(self.answers["label"], before["label"]).fill_null(False).to_numpy()
        is_same &= np.isclose(self.answers["confidence"], before["confidence"], atol=1e-4, equal_nan=True)
        return np.asarray(self.answers["node_index"])[~is_same]


def recordings(answers: pa.Table) -> list[Recording]:
    return [Recording(rows) for rows in by_teacher(answers).values()]


def named(answers: pa.Table, stored: pa.Table) -> pa.Table:
    """Fill in `by` for a table of answers that names no teacher.

    If the table repeats all of a recorded teacher's `stored` answers, it gets that teacher's name, or else a new one.
    """
    known = by_teacher(stored)
    replayed = by_teacher(stored.filter(pc.field("purpose") == RECORDED))
    columns = ["node_index", "label"]

    def is_repeated(rows: pa.Table) -> bool:
        return not rows.select(columns).join(answers.select(columns), columns, join_type="left anti")

    same = (by for by, rows in replayed.items() if is_repeated(rows))
    first = str(answers["by"][0])
    names = itertools.chain([first], (f"{first} ({number})" for number in itertools.count(2)))
    return tabulate(answers.schema, answers, by=next(same, None) or next(name for name in names if name not in known))
