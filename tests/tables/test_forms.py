"""One random graph, written by pandas, networkx and csv in every supported form, reads back the same."""

import csv
import json
import random

import networkx as nx
import pandas as pd
import pytest

from tests.datasets.reading import read, write

PIECES = [",", ";", '"', "\n", "# ", "|", "é", "日", "<a>", "&", "id", "NA", " ", "\\", "2.0", "%"]
ORIENTS = ("columns", "records", "index", "split", "table")


def random_graph(seed):
    rng = random.Random(seed)
    ids = rng.sample(range(100, 999), 12)
    ids = ids if seed % 2 else [f"n{number}" for number in ids]
    network = nx.relabel_nodes(nx.gnm_random_graph(12, 20, seed), dict(enumerate(ids)))
    for node in network:
        network.nodes[node].update(text=f"x{''.join(rng.choices(PIECES, k=5))}x", label=rng.choice("pq"))
    return network


def frames(network):
    nodes = pd.DataFrame([{"id": node, **fields} for node, fields in network.nodes(data=True)])
    return nodes, nx.to_pandas_edgelist(network)


def by_pandas(method, ending, index_is_id=False, edge_names=None, **options):
    def save(network, folder):
        nodes, edges = frames(network)
        nodes = nodes.set_index("id").rename_axis(None) if index_is_id else nodes
        edges.columns = edge_names or edges.columns
        getattr(nodes, method)(folder / f"nodes.{ending}", **options)
        getattr(edges, method)(folder / f"edges.{ending}", **options)

    return save


def by_networkx(function, ending, **options):
    def save(network, folder):
        frames(network)[0].to_csv(folder / "nodes.csv", index=False)
        function(network, folder / f"edges.{ending}", **options)

    return save


def by_csv(encoding="utf-8", **options):
    def save(network, folder):
        for name, frame in zip(("nodes", "edges"), frames(network), strict=True):
            with (folder / f"{name}.csv").open("w", newline="", encoding=encoding) as file:
                csv.writer(file, **options).writerows([list(frame), *frame.values.tolist()])

    return save


def one_workbook(network, folder):
    with pd.ExcelWriter(folder / "nodes.xlsx") as book:
        pd.DataFrame({"note": ["Exported"]}).to_excel(book, sheet_name="About")
        for name, frame in zip(("Products", "Bought together"), frames(network), strict=True):
            frame.to_excel(book, sheet_name=name, index=False, startrow=2)


def node_link(network, folder):
    (folder / "nodes.json").write_text(json.dumps(nx.node_link_data(network, edges="links"), indent=1))


FORMS = {
    "csv": by_pandas("to_csv", "csv"),
    "csv, no index": by_pandas("to_csv", "csv.gz", index=False),
    "csv, index as id": by_pandas("to_csv", "csv", index_is_id=True, edge_names=["paper", "reference"]),
    "csv, numbered columns": by_pandas("to_csv", "csv", edge_names=[0, 1], index=False),
    "tsv": by_pandas("to_csv", "tsv", sep="\t"),
    "parquet": by_pandas("to_parquet", "parquet"),
    "parquet, index as id": by_pandas("to_parquet", "parquet", index_is_id=True, edge_names=["0", "1"]),
    "xlsx": by_pandas("to_excel", "xlsx"),
    "xlsx, index as id": by_pandas("to_excel", "xlsx", index_is_id=True),
    "one workbook": one_workbook,
    "json lines": by_pandas("to_json", "jsonl", orient="records", lines=True),
    **{f"json, {orient}": by_pandas("to_json", "json", orient=orient) for orient in ORIENTS},
    **{f"json, {orient}, indented": by_pandas("to_json", "json", orient=orient, indent=2) for orient in ORIENTS},
    **{
        f"json, {orient}, index as id": by_pandas("to_json", "json", True, [0, 1], orient=orient)
        for orient in ("columns", "index", "split", "table")
    },
    "node-link": node_link,
    "graphml": lambda network, folder: nx.write_graphml(network, folder / "any.graphml"),
    "graphml, edges only": by_networkx(nx.write_graphml, "graphml"),
    "edge list": by_networkx(nx.write_edgelist, "txt"),
    "edge list, no data": by_networkx(nx.write_edgelist, "edgelist", data=False, delimiter="\t"),
    "adjacency list": by_networkx(nx.write_adjlist, "adjlist"),
    "csv module": by_csv(),
    "csv module, all quoted": by_csv("utf-16", delimiter=";", quoting=csv.QUOTE_ALL),
    "csv module, bars": by_csv("utf-8-sig", delimiter="|", lineterminator="\r\n"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_graph(form, tmp_path):
    for seed in range(4):
        network = random_graph(seed)
        folder = write(tmp_path / str(seed), classes_txt="p\nq")
        FORMS[form](network, folder)
        graph = read(folder, *["source.edge_layout=adjacency"] * (form == "adjacency list"))
        nodes = [(str(node), fields["text"], fields["label"]) for node, fields in network.nodes(data=True)]
        assert list(zip(map(str, graph.ids), graph.texts, graph.labels, strict=True)) == nodes
        assert {frozenset(map(str, edge)) for edge in graph.edges} == {frozenset(map(str, e)) for e in network.edges}


def test_an_index_that_parquet_keeps_as_a_note_gives_the_ids(tmp_path):
    pd.DataFrame({"text": ["a", "b"]}, pd.RangeIndex(5, 9, 2)).to_parquet(tmp_path / "nodes.parquet")
    assert read(tmp_path, classes=["p", "q"]).ids == [5, 7]
