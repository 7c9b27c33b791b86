import numpy as np
import pyarrow as pa
import pytest

from graphreact_ray.graph import lookup, sorting
from graphreact_ray.graph.keys import KEY, id_keys
from graphreact_ray.storage import Folder


@pytest.mark.parametrize("seed", range(12))
def test_a_lookup_is_a_dictionary_of_first_places(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(lookup, "_KEYS_A_PART", 40)
    monkeypatch.setattr(sorting, "_LEAST_GROUP_ROWS", 5)
    rng = np.random.default_rng(seed)
    pool = np.zeros(300, KEY)  # Many differ only in their low bits, and some lie at the very ends.
    pool["high"] = rng.choice(np.append(rng.integers(2**64, size=90, dtype="u8"), np.array([0, 2**64 - 1], "u8")), 300)
    pool["low"] = rng.choice([0, 1, 2**32 - 1], 300)
    runs = [pool[rng.integers(300, size=rng.integers(60))] for _ in range(4)]
    for name, keys in enumerate(runs):
        lookup.write_keys(Folder(tmp_path), str(name), keys)
    every = np.concatenate(runs).tolist()
    table = lookup.Lookup(Folder(tmp_path), len(every))
    starts = np.cumsum([0, *map(len, runs[:-1])])
    repeats = [node for part in range(table.parts) for node in table.build(part, table.folder, list("0123"), starts)]
    assert sorted(repeats) == [node for node, key in enumerate(every) if every.index(key) < node]
    assert table.find(pool).tolist() == [every.index(key) if key in every else -1 for key in pool.tolist()]


def test_an_id_has_one_key_as_a_number_and_as_text_and_no_other_has_it():
    numbers = [0, 7, -7, 10**18 - 1, 10**18, 2**63 - 1]
    keys = id_keys(pa.array([*map(str, numbers), "007", "7.0", "+7", "", "\u0667"])).tolist()
    assert id_keys(pa.array(numbers)).tolist() == keys[: len(numbers)]
    assert len(set(keys)) == len(keys)
