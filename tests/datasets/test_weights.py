"""Weights and kinds of link."""

import networkx
import numpy as np
import pandas as pd
import pytest

import graphreact_ray as gr
from graphreact_ray.cli import main
from graphreact_ray.errors import InputError
from graphreact_ray.graph.format import VectorStore
from graphreact_ray.graph.reader import GraphClient, GraphReader
from graphreact_ray.graph.smoothing import smooth
from graphreact_ray.runtime.coroutines import block_on
from graphreact_ray.runtime.workers import Workers
from graphreact_ray.storage import Folder
from tests.datasets.reading import read, weights_of, write

NODES = "id,text\na,one\nb,two\nc,three\nd,four\n"
WEIGHTS = {(0, 2): 1, (0, 1): 0.25, (1, 0): 1, (2, 0): 1}


def prepared(source, out, *settings, **given):
    return gr.prepare(source, out, *settings, classes=["x", "y"], embeddings=np.eye(4), **given)


@pytest.mark.parametrize(
    "edges",
    [
        "src,dst,weight\na,b,0.5\na,c,2\na,d,0\n",
        "Source;Target;Weight\na;b;0,5\na;c;2\na;d;0,0\n",
        "left,right,weight\na,b,1\na,c,4\nc,a,2\n",
        "src,dst,weight\na,b,\na,c,4e0\n",
        ",a,b,c,d\na,0,1,4,0\nb,1,0,0,0\nc,4,0,0,0\nd,0,0,0,0\n",
    ],
)
def test_weights_are_read_and_0_is_no_link(edges, tmp_path):
    source = write(tmp_path / "source", nodes_csv=NODES, edges_csv=edges)
    layout = ["source.edge_layout=matrix"] * edges.startswith(",")
    assert list(weights_of(prepared(source, tmp_path / "graph", *layout)).items()) == list(WEIGHTS.items())
    assert set(weights_of(prepared(source, tmp_path / "plain", *layout, "source.weight=-")).values()) == {1}


def test_networkx_and_graphml_keep_their_weights(tmp_path):
    network = networkx.Graph()
    network.add_nodes_from((name, {"text": name}) for name in "abcd")
    network.add_weighted_edges_from([("a", "b", 0.5), ("a", "c", 2.0), ("a", "d", 0.0)])
    networkx.write_graphml(network, tmp_path / "network.graphml")
    for number, source in enumerate([network, tmp_path / "network.graphml"]):
        assert weights_of(prepared(source, tmp_path / str(number))) == WEIGHTS


@pytest.mark.parametrize("weight", ["-1", "heavy", "inf", '"1,250"'])
def test_a_bad_weight_is_named(weight, tmp_path):
    source = write(tmp_path, nodes_csv=NODES, edges_csv=f"src,dst,weight\na,b,1\nb,c,1\na,c,{weight}\n")
    with pytest.raises(InputError, match=r"edges.csv, row 4: the weight .*source.weight=-"):
        read(source)
    assert read(source, "source.drop_bad_rows=true").dropped == {"bad weights": 1}


def test_too_many_kinds_are_refused(tmp_path):
    edges = "src,dst,type\n" + "".join(f"a,b,{number}\n" for number in range(1001))
    with pytest.raises(InputError, match=r"over 1,000 kinds.*source.type=-"):
        read(write(tmp_path, nodes_csv=NODES, edges_csv=edges))


def test_retrieval_and_smoothing_follow_the_weights(tmp_path):
    edges = pd.DataFrame({"src": 0, "dst": [1, 2, 3], "weight": [1, 100, 50]})
    graph = prepared({"id": range(4), "text": list("abcd")}, tmp_path / "graph", "graph.shards=2", edges=edges)
    assert list(block_on(GraphClient(graph).breadth_first([0], 3))[0]) == [2, 3, 1]
    assert GraphReader(graph).gather("sample", [0, 1], 3, 0).tolist() == [[2, 3, -1], [0, -1, -1]]
    out = VectorStore(Folder(tmp_path / "smoothed"), graph.manifest)
    smooth(graph, 0.5, 1, out, Folder(tmp_path / "scratch"), Workers())
    expected = 0.5 * np.eye(4)[0] + 0.5 * np.array([1, 0.01, 1, 0.5]) / 2.51
    np.testing.assert_allclose(out.vectors(0)[0], expected, atol=1e-4)


@pytest.mark.parametrize("given_as", ["edges", "heavier edges", "memberships"])
def test_a_kind_that_says_nothing_leaves_the_graph_as_it_was(given_as, tmp_path, capsys):
    rng = np.random.default_rng(0)
    truth = np.arange(600) % 3
    nodes = {"id": range(600), "text": ["thing"] * 600, "label": truth.tolist()}
    shared = {"embeddings": np.eye(3, 64)[truth] + rng.normal(0, 0.2, (600, 64))}
    pairs = pd.DataFrame(rng.integers(600, size=(9000, 2)), columns=["src", "dst"])
    real, noise = pairs[:3000].query("src % 3 == dst % 3"), pairs[3000:]
    plain = gr.prepare(nodes, tmp_path / "plain", edges=real, **shared)
    links = {"edges": pd.concat([real, noise.assign(type="viewed", weight=1 if given_as == "edges" else 9)])}
    if given_as == "memberships":
        sessions = noise.melt(ignore_index=False, value_name="member")["member"].rename_axis("set").reset_index()
        links = {"edges": real, "memberships": sessions.assign(type="viewed")}
    noisy = gr.prepare(nodes, tmp_path / "noisy", **links, **shared)
    assert noisy.manifest.fingerprint == plain.manifest.fingerprint
    kinds = gr.info(noisy.folder)["link_kinds"]
    assert (kinds["edges"]["strength"], kinds["edges"]["homophily"], kinds["viewed"]["strength"]) == (1, 1, 0)
    assert kinds["edges"]["agreement"] > 0.1 > 0.02 > abs(kinds["viewed"]["agreement"])
    assert main(["info", str(noisy.folder)]) == 0
    assert "viewed  rows" in capsys.readouterr().out
