import asyncio
import os
from fractions import Fraction

import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from torch_geometric.data import Data

import graphreact_ray as gr
from graphreact_ray.errors import InputError
from graphreact_ray.graph.reader import GraphClient
from tests.datasets.reading import read
from tests.scripted import ScriptedEngine


def data(**more):
    edges, mask = torch.tensor([[0, 1, 1], [1, 0, 2]]), torch.tensor([True, False, False])
    fields = {"raw_texts": ["a", "b", "c"], "y": torch.tensor([[1], [0], [-1]]), "label_name": ["p", "q"]}
    return Data(edge_index=edges, train_mask=mask, **fields | more)


@pytest.mark.parametrize(
    "saved",
    [
        data(),
        data(
            raw_texts=np.array(["a", "b", "c"]), y=np.array([1, 0, -1]), label_name=np.array(["p", "q"], dtype=object)
        ),
        (data().to_dict(), None),
    ],
)
def test_a_pyg_file_equals_the_data_in_memory(saved, tmp_path):
    torch.save(saved, tmp_path / "graph.pt")
    graph = read(tmp_path / "graph.pt")
    assert graph == read(data())
    assert (graph.labels, graph.splits, graph.edges) == (["q", "p", None], ["train", "", ""], [(0, 1), (1, 2)])


def test_a_pyg_file_cannot_run_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save(data(note=Trap()), tmp_path / "graph.pt")
    with pytest.raises(InputError, match="without running code"):
        read(tmp_path / "graph.pt")
    assert not (tmp_path / "ran").exists()
    (tmp_path / "graph.pt").write_bytes((tmp_path / "graph.pt").read_bytes()[:500])
    with pytest.raises(InputError, match="not a whole PyG"):
        read(tmp_path / "graph.pt")


def test_classes_that_other_code_allowed_are_not_loaded_and_stay_allowed(tmp_path):
    torch.save(data(note=Fraction(1, 2)), tmp_path / "graph.pt")
    with torch.serialization.safe_globals([Fraction]):
        with pytest.raises(InputError, match=r"holds fractions\.Fraction"):
            read(tmp_path / "graph.pt")
        assert {Fraction, Data} <= set(torch.serialization.get_safe_globals())


def test_networkx_pandas_and_arrow_agree():
    network = nx.MultiDiGraph([("a", 2), (2, "a")])
    nx.set_node_attributes(network, {"a": {"text": "x", "label": "p"}, 2: {"text": "y"}})
    frame = pd.DataFrame({"Text": ["x", "y"], "label": pd.Categorical(["p", None])}, index=["a", 2])
    table = pa.table({"node_id": ["a", "2"], "body": ["x", "y"], "class": ["p", None]})
    graphs = [read(source, classes=["p", "q"]) for source in (network, frame, table)]
    assert all((graph.ids, graph.texts, graph.labels) == (["a", "2"], ["x", "y"], ["p", None]) for graph in graphs)
    assert graphs[0].edges == [("a", "2")]


@pytest.mark.slow
def test_a_long_text_a_hub_and_many_classes(cluster, tmp_path):
    count, classes = 1_000_001, [f"kind {number}." for number in range(1000)]
    nodes = pa.table({"id": np.arange(count), "text": ["kind 7. " * 125_000] + ["x"] * (count - 1)})
    edges = pd.DataFrame({"from": 0, "to": np.arange(1, count)})
    vectors = np.random.default_rng(0).standard_normal((count, 2), np.float32)
    graph = gr.prepare(nodes, tmp_path / "graph", "index.lists=16", edges=edges, classes=classes, embeddings=vectors)
    assert gr.info(graph.folder)["degrees"]["most"] == 1_000_000
    assert len(asyncio.run(GraphClient(graph).records([0], 2_000_000))[0, 2]) == 999_999
    settings = ("policy.name=paper", "select.limit=2", "calibration.nodes=0")
    run = gr.run(graph.folder, tmp_path / "run", *settings, engine=ScriptedEngine)
    assert [len(row) for row in run.predictions()["probabilities"]] == [1000, 1000]
    assert [0, 1, 2, 3] in run.traces()["retrieved"].to_pylist()
