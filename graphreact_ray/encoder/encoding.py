"""Encoding a whole graph, one layer at a time, with a task for each shard."""

import uuid

import numpy as np

from graphreact_ray.encoder.checkpoint import EncoderShape
from graphreact_ray.errors import logger
from graphreact_ray.graph.format import VectorStore, unit_rows
from graphreact_ray.graph.reader import GraphClient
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

    def encode(layer: int, shard: int) -> None:
        """Apply one layer to one shard. Neighbours' vectors come from whichever shards hold them."""
        import torch

        from graphreact_ray.encoder.sage import GraphEncoder, sample_block

        torch.set_num_threads(threads)
        encoder = GraphEncoder.load(shape, weights)

        def encoded(targets: np.ndarray) -> np.ndarray:
            block = block_on(sample_block(client, targets, shape.fanouts[-1 - layer], seed=0))
            features = torch.from_numpy(block_on(client.vectors(block.sources, stores[layer])))
            with torch.inference_mode():
                rows = encoder.layer(layer, features, block).numpy()
            return unit_rows(rows) if layer == layers - 1 else rows

        start, end = client.graph.bounds[shard : shard + 2].tolist()
        blocks = (encoded(np.arange(at, min(at + _BLOCK, end))) for at in range(start, end, _BLOCK))
        stores[layer + 1].write_vectors(shard, shape.widths[layer + 1], blocks)

    try:
        for layer in range(layers):
            list(tasks.map_tasks(encode, ((layer, shard) for shard in shards)))
    finally:
        out.folder.delete(scratch)
