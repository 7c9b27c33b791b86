from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from graphreact_ray.reasoning.ports import Node
from graphreact_ray.reasoning.trace import Answer, Step
from graphreact_ray.runs.parts import TRACES, NodeResult, Parts
from graphreact_ray.storage import Folder


def results(nodes):
    return [
        NodeResult(Node(n, f"n{n}", "", ""), [Step("predict", "a")], Answer(np.array([0.7, 0.3])))
        for n in nodes.tolist()
    ]


@pytest.mark.parametrize("seed", range(10))
def test_rival_writers_and_torn_commits_never_give_a_node_two_rows(tmp_path, seed):
    rng, nodes = np.random.default_rng(seed), np.arange(0, 60, 3)
    parts = Parts(Folder(tmp_path), "run", 6, pa.string(), ["a", "b"])
    stale = {}
    for _ in range(30):
        number = int(rng.integers(4))
        view = stale.get(number) if number in stale and rng.random() < 0.4 else parts.read(number)
        own = nodes[number * 6 : number * 6 + 6]
        part = view.updated(parts.tabulate(results(own[rng.random(len(own)) < 0.4])))
        stale[number] = view
        if rng.random() < 0.3:  # The writer dies between the two files.
            (parts.folder / TRACES).write_table(f"part-{number:06d}.parquet", part.traces)
        else:
            (parts if rng.random() < 0.9 else replace(parts, stamp="another run")).commit(number, part)
            seen = pq.read_table(tmp_path / "predictions")["node_id"].to_pylist()
            assert len(seen) == len(set(seen))
    for number, lacking in parts.unfinished(nodes, False).items():
        parts.commit(number, parts.read(number).updated(parts.tabulate(results(lacking))))
    assert parts.unfinished(nodes, False) == {}
    assert parts.whole("predictions")["node_index"].to_pylist() == nodes.tolist()
    assert parts.whole("traces")["node_index"].to_pylist() == nodes.tolist()


@pytest.mark.parametrize("stray", ["part-000001.parquet.bak", "part-000001 (1).parquet", "part-1.parquet", "part-x"])
def test_a_stray_file_is_never_counted(tmp_path, stray):
    parts = Parts(Folder(tmp_path), "run", 2, pa.string(), ["a", "b"])
    parts.commit(1, parts.tabulate(results(np.array([2, 3]))))
    (tmp_path / "predictions" / stray).write_bytes((tmp_path / "predictions/part-000001.parquet").read_bytes())
    assert parts.whole("predictions")["node_index"].to_pylist() == [2, 3]
    assert list(parts.unfinished(np.arange(4), False)) == [0]
