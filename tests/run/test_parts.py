from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from graphreact_ray.labels.annotations import tabulate
from graphreact_ray.run.store import ANNOTATIONS, TRACES, Parts
from graphreact_ray.storage import Folder


def rows(parts, nodes, turn=1):
    columns = {"node_id": [f"n{node}" for node in nodes], "node_index": nodes, "round": turn}
    return tabulate(parts.schema(ANNOTATIONS), label="a", **columns), tabulate(parts.schema(TRACES), step=1, **columns)


def pairs(table):
    return sorted(zip(table["node_index"].to_pylist(), table["round"].to_pylist(), strict=True))


@pytest.mark.parametrize("seed", range(10))
def test_repeats_and_torn_commits_only_add_and_never_give_a_node_two_rows_in_a_round(tmp_path, seed):
    rng, nodes = np.random.default_rng(seed), np.arange(0, 60, 3)
    parts = Parts(Folder(tmp_path), "run", 6, pa.string())
    members = parts.split(nodes, nodes)
    before = []
    for _ in range(30):
        number = int(rng.integers(4))
        annotations, traces = rows(parts, members[number][rng.random(len(members[number])) < 0.4], int(rng.integers(2)))
        if rng.random() < 0.3:  # The writer dies between the two files.
            held = parts.table(ANNOTATIONS, number)
            parts.add(number, annotations, traces)
            parts.write(ANNOTATIONS, number, held)
        else:
            parts.add(number, annotations, traces)
            seen = pairs(pq.read_table(tmp_path / "annotations"))
            assert len(seen) == len(set(seen))
            assert set(before) <= set(seen)
            before = seen
    for turn in range(2):
        for number, lacking in parts.lacking(members, turn).items():
            parts.add(number, *rows(parts, lacking, turn))
        assert parts.lacking(members, turn) == {}
    assert (
        pairs(parts.whole(ANNOTATIONS)) == pairs(parts.whole(TRACES)) == [(n, turn) for n in nodes for turn in (0, 1)]
    )


@pytest.mark.parametrize("stray", ["part-000001.parquet.bak", "part-000001 (1).parquet", "part-1.parquet", "part-x"])
def test_a_stray_file_or_another_runs_is_never_counted(tmp_path, stray):
    parts = Parts(Folder(tmp_path), "run", 2, pa.string())
    parts.add(1, *rows(parts, [2, 3]))
    other = replace(parts, stamp="another run")
    other.add(0, *rows(other, [0, 1]))
    (tmp_path / "annotations" / stray).write_bytes((tmp_path / "annotations/part-000001.parquet").read_bytes())
    assert parts.whole(ANNOTATIONS)["node_index"].to_pylist() == [2, 3]
    assert list(parts.lacking(parts.split(np.arange(4), np.arange(4)), 1)) == [0]
