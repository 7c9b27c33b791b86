"""The record of the nodes that `review` has shown to people. Each round has a unique number and a unique name."""

import fnmatch
import itertools
import secrets
import time

from pydantic import BaseModel

from graphreact_ray.labels.annotations import AUDIT
from graphreact_ray.labels.people import People
from graphreact_ray.run.store import REVIEWS, Store

SUSPECTS = "suspects"  # A round that re-checks labels which look wrong. `REVIEW` and `AUDIT` are other kinds.
CLOSED = "closed"  # A round from before a change of the classes. It keeps only its number and name.


class Round(BaseModel):
    number: int
    kind: str
    ordinal: int  # Its position among the rounds of the same kind, from 1.
    name: str  # The name of the file that its review page saves.
    key: str  # The key under which a browser stores the reviewer's progress. All rounds of one audit share it.
    seed: int | None = None  # For an audit, the seed of its draw.
    settles: int | None = None  # In a round of suspects, people see the labels given up to this time, in milliseconds.
    nodes: list[int] = []
    twins: list[int] = []  # Very similar nodes, which are shown beside those in `nodes`.

    @property
    def offered(self) -> set[int]:
        return {*self.nodes, *self.twins}


def read_rounds(store: Store) -> list[Round]:
    names = fnmatch.filter((store.folder / REVIEWS).names(), "round-*[0-9].json")
    rounds = (Round(**store.folder.read_json(f"{REVIEWS}/{name}")) for name in names)
    return sorted(rounds, key=lambda each: each.number)


def write_round(store: Store, review_round: Round) -> None:
    store.folder.write_json(f"{REVIEWS}/round-{review_round.number}.json", review_round.model_dump())


def next_round(rounds: list[Round], people: People, kind: str, stem: str, seed: int | None = None) -> Round:
    """Return the round that `review` should write now.

    The last round of this kind is reused until some of its labels have been given to `learn`, so that writing its page
    again loses none of the reviewer's progress.
    """
    newest = max((row.time for row in people.history), default=0)
    same_kind = [each for each in rounds if each.kind == kind]
    last = next((each for each in reversed(same_kind) if each.seed == seed), None)
    if last and not any(row.round == last.number for row in people.learned) and newest <= (last.settles or newest):
        review_round = last
    else:
        review_round = Round(
            number=max((each.number for each in rounds), default=0) + 1,
            kind=kind,
            ordinal=len(same_kind) + 1,
            name=stem,
            key=last.key if last and kind == AUDIT else secrets.token_hex(8),
            seed=seed,
            settles=max(newest, time.time_ns() // 10**6) if kind == SUSPECTS else None,
        )
    taken = {each.name for each in rounds if each is not review_round}
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(max(2, review_round.ordinal))))
    return review_round.model_copy(update={"name": next(name for name in names if name not in taken)})


def awaited(rounds: list[Round], people: People) -> set[int]:
    """Return the nodes of the last review (not audit) that `learn` has not received yet."""
    for review_round in (each for each in reversed(rounds) if each.kind != AUDIT):
        return set(review_round.nodes) - {row.node_index for row in people.learned if row.round == review_round.number}
    return set()
