"""What `review` has put before people. Each round has a number and a name of its own."""

import fnmatch
import itertools
import secrets
import time

from pydantic import BaseModel

from graphreact_ray.labels.annotations import AUDIT
from graphreact_ray.labels.people import People
from graphreact_ray.run.store import REVIEWS, Store

SUSPECTS = "suspects"  # a kind of round, beside `REVIEW` and `AUDIT`
CLOSED = "closed"  # and that of one from before a change of the classes, which keeps only its number and name


class Round(BaseModel):
    number: int
    kind: str
    ordinal: int  # among the rounds of its kind
    name: str  # of the file that its page saves
    key: str  # under which a browser keeps the progress; the rounds of one audit share it
    seed: int | None = None  # of an audit's draw
    settles: int | None = None  # for suspects: people are shown the labels that were given by this time
    nodes: list[int] = []
    twins: list[int] = []  # near-twins that are shown beside those

    @property
    def offered(self) -> set[int]:
        return {*self.nodes, *self.twins}


def read_rounds(store: Store) -> list[Round]:
    names = fnmatch.filter((store.folder / REVIEWS).names(), "round-*[0-9].json")
    rounds = (Round(**store.folder.read_json(f"{REVIEWS}/{name}")) for name in names)
    return sorted(rounds, key=lambda each: each.number)


def write_round(store: Store, turn: Round) -> None:
    store.folder.write_json(f"{REVIEWS}/round-{turn.number}.json", turn.model_dump())


def next_round(rounds: list[Round], people: People, kind: str, stem: str, seed: int | None = None) -> Round:
    """The last of its kind goes on until some of it has been learned, so a page that is written again loses nothing."""
    newest = max((row.time for row in people.history), default=0)
    alike = [each for each in rounds if each.kind == kind]
    last = next((each for each in reversed(alike) if each.seed == seed), None)
    if last and not any(row.round == last.number for row in people.learned) and newest <= (last.settles or newest):
        turn = last
    else:
        turn = Round(
            number=max((each.number for each in rounds), default=0) + 1,
            kind=kind,
            ordinal=len(alike) + 1,
            name=stem,
            key=last.key if last and kind == AUDIT else secrets.token_hex(8),
            seed=seed,
            settles=max(newest, time.time_ns() // 10**6) if kind == SUSPECTS else None,
        )
    taken = {each.name for each in rounds if each is not turn}
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(max(2, turn.ordinal))))
    return turn.model_copy(update={"name": next(name for name in names if name not in taken)})


def awaited(rounds: list[Round], people: People) -> set[int]:
    """The nodes of the last review that have not come back."""
    for turn in (each for each in reversed(rounds) if each.kind != AUDIT):
        return set(turn.nodes) - {row.node_index for row in people.learned if row.round == turn.number}
    return set()
