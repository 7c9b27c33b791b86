"""`prepare` in many pieces, in the driver and in Ray's tasks."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import graphreact_ray as gr
from graphreact_ray.datasets import building, numbering
from graphreact_ray.datasets import edges as edge_stage
from graphreact_ray.errors import InputError
from graphreact_ray.graph.format import unit_rows
from tests.datasets.reading import content
from tests.support import CLASSES, ROOT

DROP = "source.drop_bad_rows=true"
ON_RAY = "run.driver_nodes=0"


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(numbering, "PIECE_ROWS", 16)
    monkeypatch.setattr(edge_stage, "PIECE_ROWS", 64)
    monkeypatch.setattr(edge_stage, "ENDS_AT_ONCE", 50)


def messy_source(folder, seed):
    """Ids repeat across files of two formats, and some edges lead nowhere. Returns what must be stored."""
    rng = np.random.default_rng(seed)
    names = np.array([*range(40), *(f"n{number}" for number in range(40))], object).astype(str)
    nodes = pd.DataFrame({"id": rng.choice(names, 70), "text": [f"row {row}" for row in range(70)]})
    nodes["label"] = rng.choice(CLASSES, 70)
    edges = pd.DataFrame(rng.choice(names, (300, 2)), columns=["src", "dst"])
    vectors = rng.normal(size=(70, 5))
    folder.mkdir()
    for name, table, at in (("nodes", nodes, 45), ("edges", edges, 200)):
        table[:at].to_parquet(folder / f"{name}-1.parquet", row_group_size=7, index=False)
        table[at:].to_csv(folder / f"{name}-2.csv", index=False)
    np.save(folder / "embeddings.npy", vectors)
    kept = nodes.drop_duplicates("id")
    ids = kept["id"].tolist()
    pairs = {tuple(sorted(map(ids.index, ends))) for ends in edges.to_numpy() if len(set(ends) & set(ids)) == 2}
    return kept, [(ids[one], ids[other]) for one, other in sorted(pairs)], unit_rows(vectors[kept.index])


@pytest.mark.parametrize("seed", range(6))
def test_pieces_and_shards_change_nothing(seed, tmp_path):
    kept, edges, vectors = messy_source(tmp_path / "source", seed)
    graph = gr.prepare(tmp_path / "source", tmp_path / "graph", DROP, f"graph.shards={1 + seed}")
    stored = content(graph)
    assert [stored.ids, stored.texts, stored.labels] == [kept[name].tolist() for name in ("id", "text", "label")]
    assert stored.edges == edges
    assert stored.dropped["repeated ids"] == 70 - len(kept)
    np.testing.assert_allclose(stored.vectors, vectors, atol=1e-6)
    again = gr.prepare(
        kept, tmp_path / "again", edges=edges, embeddings=np.load(tmp_path / "source/embeddings.npy")[kept.index]
    )
    assert again.manifest.fingerprint == graph.manifest.fingerprint


def test_rays_tasks_store_the_same_graph_name_the_same_row_and_resume(cluster, tmp_path, monkeypatch):
    messy_source(source := tmp_path / "source", 0)
    messages = []
    for settings in ([], [ON_RAY]):
        with pytest.raises(InputError, match=r"nodes-1\.parquet, row \d+: the id .* is repeated") as raised:
            gr.prepare(source, tmp_path / "refused", *settings)
        messages.append(str(raised.value))
    assert messages[0] == messages[1]
    with monkeypatch.context() as interrupted:
        interrupted.setattr(building, "describe", lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            gr.prepare(source, tmp_path / "ray", DROP, ON_RAY)
    monkeypatch.setattr("graphreact_ray.datasets.work.map_tasks", None)  # Every unit is done.
    spread, local = gr.prepare(source, tmp_path / "ray", DROP, ON_RAY), gr.prepare(source, tmp_path / "local", DROP)
    assert spread.manifest == local.manifest
    assert content(spread) == content(local)
    assert spread.folder.names() == [spread.manifest.data, "graph.json", "shared"]


def test_a_source_that_changes_between_two_readings_is_refused(tmp_path, monkeypatch):
    messy_source(source := tmp_path / "source", 0)
    join = edge_stage.join_edges
    monkeypatch.setattr("graphreact_ray.datasets.pieces.is_on_its_own", lambda _: True)
    monkeypatch.setattr(building, "join_edges", lambda *given: (source / "nodes-1.parquet").touch() or join(*given))
    with pytest.raises(InputError, match=r"nodes-1\.parquet changed while"):
        gr.prepare(source, tmp_path / "graph", DROP)


def test_a_small_graph_starts_no_ray_and_loads_no_torch_and_no_telemetry(tmp_path):
    program = """
import sys, ray, graphreact_ray as gr
ray.init = None
gr.prepare({"id": [1, 2], "text": ["a cat", "a dog"]}, sys.argv[1], edges=[(1, 2)], classes=["cats", "dogs"])
print([name for name in ("openvino", "torch", "openvino_telemetry") if sys.modules.get(name)])
"""
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path], cwd=ROOT, text=True) == "['openvino']\n"


@pytest.mark.parametrize("ids", [range(40), range(1, 41), range(39, -1, -1), [*range(16), *range(17, 41)]])
def test_integer_ids_are_matched_whether_or_not_they_are_the_nodes_numbers(ids, tmp_path):
    edges = {"src": [0, 1, 39, -1, 16, None], "dst": [1, 39, 40, 2, 17, 3]}
    graph = gr.prepare(
        {"id": ids, "text": ["a"] * 40}, tmp_path, DROP, edges=edges, classes=CLASSES, embeddings=np.eye(40)
    )
    expected = [set(ends) for ends in zip(*edges.values(), strict=True) if set(ends) <= set(ids)]
    assert sorted(map(sorted, content(graph).edges)) == sorted(map(sorted, expected))
