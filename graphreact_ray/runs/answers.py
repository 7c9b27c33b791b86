"""What a model said about nodes. Answers are kept for good, and predictions are derived from them.

A cascade keeps each round of answers in a folder of its own, which later rounds leave alone. Under any other policy
a node's answer is its prediction, until `learn` keeps the answers apart.
"""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.runs.parts import PREDICTIONS, TRACES, Part, Parts, probability_matrix
from graphreact_ray.storage import Folder, fingerprint

CASCADE_FOLDER = "cascade"
SUMMARY = f"{CASCADE_FOLDER}/summary.json"
IS_ANSWER = (pc.field("source") == "llm") & (pc.field("status") == "ok")


@dataclass(frozen=True, eq=False)
class Answers:
    nodes: np.ndarray  # ascending
    probabilities: np.ndarray  # 0 for a class that was ruled out, or never offered

    @classmethod
    def of_rows(cls, rows: pa.Table, classes: int) -> "Answers":
        answered = rows.filter(IS_ANSWER)
        return cls(np.asarray(answered["node_index"]), probability_matrix(answered, classes))

    @property
    def digest(self) -> str:
        return fingerprint(self.nodes.tolist(), self.probabilities.argmax(1).tolist())


def round_name(number: int) -> str:
    return f"{CASCADE_FOLDER}/round-{number}"


def round_numbers(run: Folder) -> list[int]:
    found = (re.fullmatch(r"round-(\d+)", name) for name in (run / CASCADE_FOLDER).names())
    return sorted(int(match[1]) for match in found if match)


def with_round(asked: Part, parts: Parts) -> Part:
    """A node that failed in one round and was asked again in this one keeps the later row."""
    rows = Part(parts.whole(PREDICTIONS), parts.whole(TRACES))
    return asked.updated(rows.only(np.asarray(rows.predictions["node_index"])))
