"""What a run has spent. Each teacher's tokens and engines count at the prices that held when it was asked."""

from collections import defaultdict

import numpy as np
import pyarrow as pa

from graphreact_ray.config.schema import PriceConfig
from graphreact_ray.run.store import ANNOTATIONS, BILLED, CALIBRATION, SPENT, TRACES, Entry, Parts, Store, spent_tokens
from graphreact_ray.storage import fingerprint


def open_account(store: Store, by: str, price: PriceConfig) -> None:
    """Record in the ledger that the next rounds are asked of the teacher `by`, at this price.

    If no price is given, the teacher keeps its last one. Its first price also applies to its earlier, unpriced rounds.
    """
    entries = store.ledger()
    teacher_entries = [entry for entry in entries if entry.by == by]
    price = price or (teacher_entries[-1].price if teacher_entries else price)
    for entry in teacher_entries:
        entry.price = entry.price or price
    if not entries or (entries[-1].by, entries[-1].price) != (by, price):
        entries.append(Entry(by=by, round=store.parts().next_round(), price=price))
    store.write_ledger(entries)


def add_engine_time(store: Store, seconds: float) -> list[Entry]:
    """Add the seconds to the ledger's last entry, and return the ledger."""
    entries = store.ledger()
    if seconds:
        entries[-1].engine_seconds += seconds
        store.write_ledger(entries)
    return entries


def add_guide_cost(store: Store, side_job: Parts) -> None:
    """Enter what a side job for the guide has cost, since its traces are not kept. A repeat changes nothing."""
    entries = store.ledger()
    key = fingerprint(side_job.whole(ANNOTATIONS, ["time"])["time"].cast(pa.int64()).to_pylist())
    if not any(key in entry.guide for entry in entries):
        entries[-1].guide[key] = side_job.costs(BILLED)
        store.write_ledger(entries)


def guide_costs(entries: list[Entry]) -> dict[str, int]:
    """Return the calls and tokens that writing and revising the guide have taken."""
    return {name: sum(counts[name] for entry in entries for counts in entry.guide.values()) for name in BILLED}


def _spent_on_guide(entry: Entry) -> np.ndarray:
    counts = guide_costs([entry])
    return np.array([spent_tokens(counts), entry.price.of(**counts)], float)


def engine_cost(entries: list[Entry]) -> float:
    return sum(entry.engine_seconds * entry.price.engine_hour / 3600 for entry in entries)


def _priced(steps: pa.Table, entries: list[Entry]) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each step of a trace, the index of its ledger entry and a row of [tokens, money]."""
    counts = {name: np.asarray(steps[name].fill_null(0)) for name in BILLED}
    places = np.searchsorted([entry.round for entry in entries[1:]], steps["round"], side="right")
    money = np.zeros(len(steps))
    for place, entry in enumerate(entries):
        money += (places == place) * entry.price.of(**counts)
    return places, np.column_stack([spent_tokens(counts), money])


def _spent_by(store: Store) -> dict[str, np.ndarray]:
    """Return [tokens, money for those tokens] for each teacher. Calibration counts towards the first teacher."""
    entries = store.ledger()
    spent: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))
    for entry in entries:
        spent[entry.by] += _spent_on_guide(entry)
    for below, known in ((None, entries), (CALIBRATION, entries[:1])):
        for _, steps in store.parts(below).each(TRACES, [*BILLED, "round"]):
            places, amounts = _priced(steps, known)
            for place, entry in enumerate(known):
                spent[entry.by] += amounts[places == place].sum(0)
    return spent


def spent_on_tokens(store: Store) -> np.ndarray:
    """Return [tokens, money] for all requests, including those whose answers were never stored."""
    return np.maximum(_spent_in_traces(store), _spent_on_record(store))


def lost(store: Store) -> np.ndarray:
    """Return [tokens, money] for the requests that left no trace, such as those under way when a command was killed."""
    return (
        np.maximum(0, _spent_on_record(store) - _spent_in_traces(store)).round(9)
        if store.folder.exists(SPENT)
        else np.zeros(2)
    )


def _spent_in_traces(store: Store) -> np.ndarray:
    return np.sum([np.zeros(2), *_spent_by(store).values()], axis=0)


def _spent_on_record(store: Store) -> np.ndarray:
    """Return [tokens, money] from `spent.json`, which also counts what was set aside for requests under way."""
    noted = store.folder.read_json(SPENT) if store.folder.exists(SPENT) else {}
    return np.array([noted.get("tokens", 0), noted.get("cost", 0)], float)


def costs_by_node(store: Store, by: str, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the [tokens, money] that one teacher has spent on each of the nodes, and the whole run's total.

    The nodes must be in ascending order.
    """
    entries = store.ledger()
    steps = store.parts().whole(TRACES, ["node_index", "round", *BILLED])
    places, amounts = _priced(steps, entries)
    is_counted = np.array([entry.by == by for entry in entries])[places] & np.isin(steps["node_index"], nodes)
    costs = np.zeros((len(nodes), 2))
    np.add.at(costs, np.searchsorted(nodes, np.asarray(steps["node_index"])[is_counted]), amounts[is_counted])
    total = sum(map(_spent_on_guide, entries), amounts.sum(0))
    return costs, np.maximum(total, _spent_on_record(store)) + np.array([0, engine_cost(entries)])


def costs_by_round(store: Store, rounds: np.ndarray) -> np.ndarray:
    """Return the total [tokens, money] of the given rounds."""
    steps = store.parts().whole(TRACES, ["round", *BILLED])
    return np.asarray(_priced(steps, store.ledger())[1][np.isin(steps["round"], rounds)].sum(0))


def bills(store: Store) -> dict[str, tuple[int, float | None]]:
    """Return each teacher's tokens and its cost with engine time. The cost is None if its tokens have no price."""
    spent, entries = _spent_by(store), store.ledger()
    found: dict[str, tuple[int, float | None]] = {}
    for by in dict.fromkeys(entry.by for entry in entries):
        teacher_entries = [entry for entry in entries if entry.by == by]
        tokens, money = spent[by].tolist()
        found[by] = (
            int(tokens),
            money + engine_cost(teacher_entries) if teacher_entries[-1].price or not tokens else None,
        )
    return found
