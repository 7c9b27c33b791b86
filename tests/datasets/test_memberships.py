"""Links from tables of memberships, and tables of orders that are given as edges."""

import itertools
from collections import Counter

import numpy as np
import pandas as pd
import pytest

import graphreact_ray as gr
from graphreact_ray.datasets import edges as edge_stage
from graphreact_ray.datasets import memberships
from graphreact_ray.errors import InputError
from tests.datasets.reading import read, weights_of, write

NODES = "product_id,text\n1,tent\n2,stove\n3,record\n4,guitar\n"
ROWS = "3,1\n3,2\n1,3\n1,4\n"
LINKS = [("1", "2"), ("3", "4")]


def shop(folder, **files):
    return write(folder, **{"nodes_csv": NODES, "classes_txt": "Camping\nMusic\n"} | files)


def prepared(out, nodes, rows, *settings, **links):
    """All vectors are the same, so no kind of link is preferred."""
    table = pd.DataFrame(rows, columns=["order_id", "product_id"])
    source = {"id": range(nodes), "text": ["thing"] * nodes}
    vectors = np.ones((nodes, 2))
    return gr.prepare(source, out, *settings, memberships=table, classes=["a", "b"], embeddings=vectors, **links)


@pytest.mark.parametrize(
    "table",
    [
        f"order_id,product_id\n{ROWS}",
        f"Bestellung,Product ID\n{ROWS}",
        f"Invoice No,Artikel\n{ROWS}",
        f"set,member\n{ROWS}",
        "sku;basket\n1;3\n2;3\n3;1\n4;1\n",
        "id,customer_id,order_id,product_id,quantity\n1,9,3,1,2\n2,9,3,2,1\n3,9,1,3,1\n4,9,1,4,4\n",
        "Werk,Autor\n1,Ann\n2,Ann\n3,Bo\n4,Bo\n",
        "Order,SKU\n#1001,1\n#1001,2\n#1001,2\n#1002,3.0\n#1002,4\n#1003,1\n",
        ",order,item\n0,3,1\n1,3,2\n2,1,3\n3,1,4\n",
    ],
)
def test_the_columns_are_found(table, tmp_path):
    graph = read(shop(tmp_path, memberships_csv=table))
    assert (graph.edges, graph.warnings) == (LINKS, [])


def test_nodes_may_be_the_authors(tmp_path):
    nodes = "id,text\nann,logic\nbo,sets\ncy,ants\n"
    source = shop(tmp_path, nodes_csv=nodes, memberships_csv="author,paper\nann,p1\nbo,p1\ncy,p2\n")
    assert read(source).edges == [("ann", "bo")]


def test_a_set_may_span_files_and_formats(tmp_path):
    source = shop(tmp_path, **{"memberships-1_csv": "order_id,product_id\n3,1\n1,3\n"})
    pd.DataFrame({"product_id": [2, 4], "order_id": [3, 1]}).to_parquet(source / "memberships-2.parquet")
    assert read(source).edges == LINKS


@pytest.mark.parametrize(
    ("table", "said", "setting"),
    [
        (f"a,b\n{ROWS}", "both 'a' and 'b'", "source.member=b"),
        (f"order_id,product_id\n{ROWS}1,9\n", "row 6: no node has the id '9'", "source.drop_bad_rows=true"),
        (f"order_id,product_id\n{ROWS},1\n", "row 6: 'order_id' is empty", "source.drop_bad_rows=true"),
        ("day,trip,product_id\n1,3,1\n1,3,2\n1,1,3\n1,1,4\n", "no column for `set`", "source.set=trip"),
    ],
)
def test_a_doubt_or_a_bad_row_is_named_with_its_remedy(table, said, setting, tmp_path):
    source = shop(tmp_path, memberships_csv=table)
    with pytest.raises(InputError, match=f"memberships.csv.*{said}.*{setting.partition('=')[0]}"):
        read(source)
    assert read(source, setting).edges == LINKS


def test_a_first_row_is_not_lost_as_a_header(tmp_path):
    with pytest.raises(InputError, match="Add the header set,member"):
        read(shop(tmp_path, memberships_csv=ROWS))


@pytest.mark.parametrize(
    ("name", "table", "settings"),
    [
        ("edges.csv", f"order_id,product_id\n{ROWS}", ()),
        ("edges.csv", f"order_id,product_id\n{ROWS}", ("source.src=order_id", "source.dst=product_id")),
        ("edges.csv", f"Bestellung,product_id\n{ROWS}", ("source.drop_bad_rows=true",)),
        ("edges.csv", "order_id,product_id\nA,1\nA,2\nB,3\nB,4\n", ("source.drop_bad_rows=true",)),
        ("sales.csv", "invoice,product_id,quantity\nA,1,2\nA,2,1\nB,3,1\nB,4,1\n", ("source.edges=sales.csv",)),
        ("orders.csv", "order_id,product_id,quantity\n3,1,2\n3,2,1\n1,3,1\n1,4,1\n", ("source.edges=orders.csv",)),
    ],
)
def test_orders_are_never_read_as_edges(name, table, settings, tmp_path):
    source = shop(tmp_path, **{name.replace(".", "_"): table})
    with pytest.raises(InputError, match=f"{name}.*source.memberships"):
        read(source, *settings)
    assert read(source, f"source.memberships={name}").edges == LINKS


@pytest.mark.parametrize("header", ["product_id,related_id", "user_id,friend_id", "item_a,item_b", "order_id,src,dst"])
def test_edges_under_other_names_are_still_edges(header, tmp_path):
    rows = "7,1,2\n7,3,4\n" if header.count(",") == 2 else "1,2\n3,4\n"
    assert read(shop(tmp_path, edges_csv=f"{header}\n{rows}")).edges == LINKS


def test_orders_beside_the_nodes_are_pointed_out(tmp_path):
    graph = read(shop(tmp_path, orders_csv=f"order_id,product_id\n{ROWS}"))
    assert "source.memberships=orders.csv" in graph.warnings[0]
    assert not graph.edges


@pytest.mark.parametrize("seed", range(5))
def test_the_weights_are_those_of_a_plain_self_join_however_the_work_is_cut(seed, tmp_path, monkeypatch):
    rng = np.random.default_rng(seed)
    rows = np.column_stack([rng.integers(40, size=150), rng.integers(30, size=150)])
    edges = [tuple(pair) for pair in rng.integers(30, size=(10 * seed, 2)).tolist()]
    expected = Counter({ends: 1.0 for pair in edges for ends in (pair, pair[::-1]) if pair[0] != pair[1]})
    for _, members in pd.DataFrame(rows).drop_duplicates().groupby(0)[1]:
        expected.update({pair: 1 / (len(members) - 1) for pair in itertools.permutations(members, 2)})
    strongest = {one: max(weight for (node, _), weight in expected.items() if node == one) for one, _ in expected}
    whole = prepared(tmp_path / "whole", 30, rows, edges=edges)
    assert weights_of(whole) == pytest.approx({pair: w / strongest[pair[0]] for pair, w in expected.items()}, rel=1e-3)

    monkeypatch.setattr(edge_stage, "ENDS_AT_ONCE", 40)
    monkeypatch.setattr(memberships, "_ROWS_A_BLOCK", 9)
    cut = prepared(tmp_path / "cut", 30, rng.permutation(rows), f"graph.shards={2 + seed}", edges=edges)
    assert cut.manifest.fingerprint == whole.manifest.fingerprint


def test_a_huge_set_makes_few_links_that_count_for_little(tmp_path):
    graph = prepared(tmp_path, 50_000, [*((0, node) for node in range(50_000)), (1, 7), (1, 49_000)])
    assert graph.manifest.edges < 16 * 50_000
    assert graph.manifest.statistics["isolated_nodes"] == 0
    of_node = [(other, weight) for (one, other), weight in weights_of(graph, [7]).items()]
    assert of_node[0] == (49_000, 1)
    assert max(weight for _, weight in of_node[1:]) < 1e-4


def test_orders_of_two_give_the_graph_of_their_edges(tmp_path):
    edges = [(0, 1), (1, 2), (4, 2)]
    rows = [(order, node) for order, pair in enumerate(edges) for node in pair]
    as_edges = prepared(tmp_path / "edges", 6, [], edges=edges)
    assert prepared(tmp_path / "orders", 6, rows).manifest.fingerprint == as_edges.manifest.fingerprint


def test_tasks_give_the_graph_that_the_driver_does(cluster, tmp_path):
    rng = np.random.default_rng(0)
    rows = np.column_stack([rng.zipf(1.5, 600) % 100, rng.integers(200, size=600)])
    here, there = (prepared(tmp_path / str(n), 200, rows, f"run.driver_nodes={n}", edges=[(0, 1)]) for n in (10**6, 0))
    assert there.manifest.fingerprint == here.manifest.fingerprint
    assert len(there.manifest.statistics["link_kinds"]) == 3
