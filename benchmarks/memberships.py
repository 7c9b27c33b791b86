"""Links from orders: what they are worth beside the plain edges, and how fast they are made beside DuckDB."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import graphreact_ray as gr
from benchmarks.accuracy import IN_DRIVER, replayed_run
from benchmarks.shared.figures import print_row, with_interval
from benchmarks.shared.graphs import NO_LLM, Source, copy_graph, scratch_folder
from benchmarks.shared.usage import THIS_CHECKOUT, command_usage, graphreact_command, python_command
from graphreact_ray.datasets.memberships import LARGEST_PART

ANSWERS = 1000
SEEDS = 3
NOISE = 3  # random links for each real one
HUGE_ORDER = 50_000
ROWS_A_NODE = 20
# The same links and weights, in both directions and with each node's strongest first. Large sets are cut likewise.
_SELF_JOIN = """
    SET memory_limit = '1500MB'; SET temp_directory = '{folder}/spill'; SET preserve_insertion_order = false;
    COPY (
        WITH members AS (SELECT DISTINCT order_id, product_id::INT AS node FROM '{folder}/source/memberships.parquet'),
        parts AS MATERIALIZED (
            SELECT order_id, node, count(*) OVER (PARTITION BY order_id) AS size,
                hash(order_id, node) % ceil(size / {largest})::UBIGINT AS part
            FROM members
        )
        SELECT a.node AS src, b.node AS dst, sum(1 / (a.size - 1))::FLOAT AS weight
        FROM parts a JOIN parts b USING (order_id, part) WHERE a.node != b.node
        GROUP BY ALL ORDER BY src, weight DESC
    ) TO '{folder}/links.parquet'
"""


def accuracy(source: Source, answers: Path) -> None:
    """Label a graph from its edges, from the same links as orders, and with random links of a second kind.

    Each run replays 1,000 of the ANSWERS. A figure is the mean of three seeds.
    """
    rng = np.random.default_rng(0)
    ids, edges = source.nodes["id"].to_numpy(), source.edges[["src", "dst"]]
    noise = pd.DataFrame(rng.choice(ids, (NOISE * len(edges), 2)), columns=["src", "dst"])
    two_kinds = pd.concat([edges.assign(type="bought"), noise.assign(type="viewed")])
    heavier = np.where(two_kinds["type"] == "viewed", 10, 1)
    orders = _as_orders(edges, rng)
    everything = pd.DataFrame({"order_id": -1, "product_id": ids[:HUGE_ORDER]})
    arms = {
        "the plain edges": {"edges": edges},
        "as orders of two to six products": {"memberships": orders},
        "those, and one order of every product": {"memberships": pd.concat([orders, everything])},
        "orders, and random edges": {"memberships": orders, "edges": noise},
        "edges of two kinds, one random": {"edges": two_kinds},
        "the same, and the random ones weigh more": {"edges": two_kinds.assign(weight=heavier)},
        "the same links, with no column of kinds": {"edges": two_kinds[["src", "dst"]]},
    }
    recorded = pd.read_parquet(answers)
    with scratch_folder() as folder:
        embedded = gr.prepare(source.nodes, folder / "embedded", classes=source.classes)
        for number, (name, links) in enumerate(arms.items()):
            out = copy_graph(embedded, folder / f"graph-{number}")
            graph = gr.prepare(source.nodes, out, IN_DRIVER, classes=source.classes, **links)
            runs = [replayed_run(graph, out / f"run-{seed}", recorded, ANSWERS, seed).metrics for seed in range(SEEDS)]
            free = gr.run(graph, out / "free", NO_LLM, IN_DRIVER).metrics
            mean = with_interval(float(np.mean([run["accuracy"] for run in runs])), free["scored"])
            kinds = graph.manifest.statistics.get("link_kinds", {})
            said = ", ".join(f"{kind} {facts['agreement']}" for kind, facts in kinds.items())
            print_row(name, f"{graph.manifest.edges:,}", mean, free["accuracy"], said)


def _as_orders(edges: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """An order holds a product and one to five of those that it is linked to. Each edge is in one order."""
    edges = edges.sample(frac=1, random_state=0).sort_values("src", kind="stable")
    is_first = (edges["src"] != edges["src"].shift()).to_numpy(bool, na_value=True).copy()
    starts = rng.integers(1, 6, len(edges)).cumsum()
    is_first[starts[starts < len(edges)]] = True
    order = is_first.cumsum()
    return pd.DataFrame({"order_id": np.tile(order, 2), "product_id": [*edges["src"], *edges["dst"]]}).drop_duplicates()


def speed(folder: Path, rows: int = 10_000_000) -> None:
    """Time all of `prepare` on generated orders, beside a self-join in DuckDB that makes the same links.

    Sizes of orders and sales of products are skewed, and one order has 50,000 products. The vectors are supplied.
    """
    source = folder.resolve() / "source"
    shutil.rmtree(folder, ignore_errors=True)
    source.mkdir(parents=True)
    _write_orders(source, rows)
    prepare = graphreact_command("prepare", source, "index.kind=exact", "--out")
    for name, settings in (("without", ["source.memberships=-"]), ("with", [])):
        usage = command_usage([*prepare, str(source.with_name(name)), *settings], THIS_CHECKOUT)
        print(f"`prepare` {name} the orders: {usage}", flush=True)
    print(f"{gr.Graph.open(source.with_name('with')).manifest.edges:,} edges", flush=True)
    query = _SELF_JOIN.format(folder=source.parent, largest=LARGEST_PART)
    usage = command_usage(python_command("-c", "import sys, duckdb; duckdb.sql(sys.argv[1])", query), THIS_CHECKOUT)
    print(f"DuckDB: {usage}; {pq.read_metadata(source.with_name('links.parquet')).num_rows // 2:,} edges")


def _write_orders(source: Path, rows: int) -> None:
    rng = np.random.default_rng(0)
    nodes = rows // ROWS_A_NODE
    ids = np.arange(nodes)
    pq.write_table(pa.table({"product_id": ids, "text": pa.array(ids).cast("string")}), source / "nodes.parquet")
    np.save(source / "embeddings.npy", rng.standard_normal((nodes, 16), np.float32))
    (source / "classes.txt").write_text("one\nother\n")
    ends = np.append(HUGE_ORDER, np.minimum(1 + rng.zipf(2.2, rows // 3), 5000)).cumsum()
    by_rank = rng.permutation(nodes)
    with pq.ParquetWriter(
        source / "memberships.parquet", pa.schema({"order_id": "int64", "product_id": "int64"})
    ) as out:
        for block in np.array_split(np.arange(rows), 1 + rows // 10**6):
            products = by_rank[(rng.random(len(block)) ** 2 * nodes).astype(int)]
            out.write_table(pa.table({"order_id": ends.searchsorted(block, "right"), "product_id": products}))
