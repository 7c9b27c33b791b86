import asyncio
import itertools

import networkx as nx
import numpy as np
import pytest

from graphreact_ray.execution.shards import LocalShards, start_graph_shards
from graphreact_ray.graph.reader import GraphClient, GraphShard
from tests.graphs import store_graph


def reference(network, target, count):
    edges = itertools.islice(nx.bfs_edges(network, target, sort_neighbors=sorted), count)
    return [(node, nx.shortest_path_length(network, target, node)) for _, node in edges]


def search(client, targets, count):
    """For each target the nodes in the order found, each with its distance."""
    return [list(found.items()) for found in asyncio.run(client.breadth_first(targets, count))]


@pytest.mark.parametrize("seed", range(25))
def test_equals_networkx_for_any_shard_count(tmp_path, seed):
    rng = np.random.default_rng(seed)
    size = int(rng.integers(1, 40))
    network = nx.gnm_random_graph(size, int(rng.integers(0, 2 * size)), seed=seed)
    client = GraphClient(store_graph(tmp_path, network, shards=int(rng.choice([1, 2, 3, 7, size + 3]))))
    targets = rng.integers(size, size=2 * size).tolist()
    for count in (0, 1, 2, 4, 9, size + 5):
        assert search(client, targets, count) == [reference(network, t, count) for t in targets]


def test_a_hub_costs_no_more_than_another_node(tmp_path):
    graph = store_graph(tmp_path, nx.star_graph(20_000), shards=3)
    moved = []

    class Counting(LocalShards):
        async def call(self, *arguments):
            moved.append((rows := await super().call(*arguments)).size)
            return rows

    client = GraphClient(graph, Counting([GraphShard(graph, shard) for shard in range(3)]))
    assert search(client, [0, 19_000], 4) == [[(1, 1), (2, 1), (3, 1), (4, 1)], [(0, 1), (1, 2), (2, 2), (3, 2)]]
    assert sum(moved) == 3 * 4


def test_actors_serve_edges_and_cut_text(cluster, tmp_path):
    network = nx.gnm_random_graph(30, 40, seed=1)
    graph = store_graph(tmp_path, network, shards=2)
    shards = start_graph_shards(graph)
    client = GraphClient(graph, shards)
    assert search(client, range(30), 4) == [reference(network, t, 4) for t in range(30)]
    assert asyncio.run(client.records([29, 3], 7)).tolist() == [[29, "title 2", "tëxt 29"], [3, "title 3", "tëxt 3"]]
    shards.stop()


@pytest.mark.parametrize("seed", range(5))
def test_samples_are_distinct_neighbours_whatever_the_sharding(tmp_path, seed):
    network, nodes = nx.gnm_random_graph(40, 150, seed=seed), np.arange(40)
    one, three = (GraphClient(store_graph(tmp_path / str(n), network, shards=n)) for n in (1, 3))
    rows = asyncio.run(one.gather("sample", nodes, 5, seed))
    assert (rows == asyncio.run(three.gather("sample", nodes, 5, seed))).all()
    for node, row in enumerate(rows):
        assert len(set(row.tolist()) & set(network[node])) == (row >= 0).sum() == min(5, network.degree[node])
