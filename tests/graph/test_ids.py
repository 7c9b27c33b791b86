import numpy as np
import pyarrow as pa
import pytest

from graphreact_ray.graph.ids import NO_NODE, find_ids

KNOWN = ["007", "7", "012", "=sum", "3.0", "12345678901234567", "tent"]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("7", "7"),
        ("007", "007"),
        ("7.0", None),  # Either of two ids may have become this.
        ("12", "012"),
        ("12.0", "012"),
        ("3", "3.0"),
        ("'=sum", "=sum"),
        ("12345678901234567.0", "12345678901234567"),
        ("1.23457E+16", None),
        ("Tent", None),
        ("", None),
    ],
)
def test_a_typed_id_is_matched_where_it_can_mean_only_one(typed, meant):
    def blocks():
        return [pa.array(KNOWN[:1]), pa.array(KNOWN[1:])]

    assert find_ids(blocks, [typed], are_typed=True).tolist() == [KNOWN.index(meant) if meant else NO_NODE]
    assert find_ids(blocks, [typed]).tolist() == [KNOWN.index(typed) if typed in KNOWN else NO_NODE]


@pytest.mark.parametrize("seed", range(5))
def test_the_blocks_make_no_difference(seed):
    rng = np.random.default_rng(seed)
    known = rng.permutation(300)[:200] - 50
    blocks = [pa.array(block) for block in np.split(known, np.sort(rng.integers(200, size=4)))]
    wanted = rng.integers(-50, 250, 100).tolist()
    places = {value: place for place, value in enumerate(known.tolist())}
    typed = [rng.choice([f"{value}", f"{value}.0", f"{value:05d}"]) for value in wanted]
    assert find_ids(lambda: blocks, typed, are_typed=True).tolist() == [places.get(value, NO_NODE) for value in wanted]
