"""The nodes that a run has put before people: those drawn for audits, and those offered for review."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from graphreact_ray.runs import migrations
from graphreact_ray.runs.stored_run import Run

_FOLDER = "reviews"
_OFFERED = f"{_FOLDER}/offered.npy"
_NAME = re.compile(r"draw-(\d+)\.json")
_STREAM = 2  # of random numbers; `select.limit` and a cascade's questions have their own


@dataclass(frozen=True)
class Draw:
    """One audit: the start of a random order of the selected nodes, and how things stood when it began."""

    seed: int
    planned: int  # the size first asked for, at which the test of a promise is strongest
    outside: list[int]  # nodes that a person had checked already; it does not speak for them
    given: dict[int, int]  # labels that nobody had checked; they are judged like the student's
    nodes: list[int] = field(default_factory=list)  # in the order drawn

    def extended(self, run: Run, count: int, passed_over: Collection[int]) -> "Draw":
        """With up to `count` more nodes."""
        selected = np.asarray(run.predictions(["node_index"])["node_index"])
        graph = int(run.manifest.identity["graph"], 16)
        order = np.random.default_rng([self.seed, _STREAM, graph]).permutation(selected)
        more = order[~np.isin(order, [*self.nodes, *self.outside, *passed_over])][: max(0, count)]
        return replace(self, nodes=self.nodes + more.tolist())

    def save(self, run: Run) -> None:
        run.folder.write_json(self._name, vars(self))

    def is_stored(self, run: Run) -> bool:
        return run.folder.exists(self._name)

    @property
    def _name(self) -> str:
        return f"{_FOLDER}/draw-{self.seed}.json"


def read_draws(run: Run, log: pa.Table, known: Collection[int]) -> dict[int, Draw]:
    """By seed. `log` has people's labels, and `known` the nodes of `evidence.labels`."""
    folder = run.folder / _FOLDER
    stored = [*migrations.draws(run, log, known), *map(folder.read_json, filter(_NAME.fullmatch, folder.names()))]
    return {
        draw["seed"]: Draw(**draw | {"given": {int(node): label for node, label in draw["given"].items()}})
        for draw in stored
    }


def offered_for_review(run: Run) -> np.ndarray:
    return run.folder.load_array(_OFFERED) if run.folder.exists(_OFFERED) else np.zeros(0, np.int64)


def record_offer(run: Run, nodes: np.ndarray) -> None:
    run.folder.write_array(_OFFERED, np.union1d(offered_for_review(run), nodes))
