"""Encoding a whole graph, one layer at a time, with a task for each shard."""

import uuid
from collections.abc import Iterator

import numpy as np

from graphreact_ray.encoder.checkpoint import EncoderShape
from graphreact_ray.errors import logger
from graphreact_ray.graph.client import GraphClient
from graphreact_ray.graph.format import VectorStore, unit_rows
from graphreact_ray.runtime import cluster, tasks
from graphreact_ray.runtime.coroutines import block_on
from graphreact_ray.storage import Folder

_BLOCK = 4096


def encode_graph(client: GraphClient, weights: Folder, shape: EncoderShape, out: VectorStore) -> None:
    """Store a unit vector for every node in `out`, unless they are there."""
    if out.has_vectors():
        return
    shards = range(out.manifest.shards)
    logger.info("Encoding %s", client.graph.folder)
    scratch = f"layers-{uuid.uuid4().hex}"
    layers = len(shape.fanouts)
    hidden = [VectorStore(out.folder / scratch / str(layer), out.manifest) for layer in range(layers - 1)]
    stores = [client.graph.text_space, *hidden, out]
    threads = cluster.threads_for(len(shards))
    try:
        for layer in range(layers):
            calls = ((client, weights, shape, layer, *stores[layer : layer + 2], shard, threads) for shard in shards)
            list(tasks.map_tasks(encode_layer, calls))
    finally:
        out.folder.delete(scratch)


def encode_layer(
    client: GraphClient,
    weights: Folder,
    shape: EncoderShape,
    layer: int,
    below: VectorStore,
    out: VectorStore,
    shard: int,
    threads: int,
) -> None:
    """Apply one layer to one shard. Neighbours' vectors come from whichever shards hold them."""
    import torch

    from graphreact_ray.encoder.sage import GraphEncoder, sample_block

    torch.set_num_threads(threads)
    encoder = GraphEncoder.load(shape, weights)
    start, end = client.graph.bounds[shard : shard + 2].tolist()

    def blocks() -> Iterator[np.ndarray]:
        for at in range(start, end, _BLOCK):
            targets = np.arange(at, min(at + _BLOCK, end))
            block = block_on(sample_block(client, targets, shape.fanouts[-1 - layer], seed=0))
            features = torch.from_numpy(block_on(client.vectors(block.sources, below)))
            with torch.inference_mode():
                rows = encoder.layer(layer, features, block).numpy()
            yield unit_rows(rows) if layer == len(shape.fanouts) - 1 else rows

    out.write_vectors(shard, shape.widths[layer + 1], blocks())
