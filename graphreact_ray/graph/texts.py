"""Digests of nodes' texts, which tell what has changed between two graphs."""

import hashlib
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from graphreact_ray.graph.format import Graph
from graphreact_ray.graph.scanning import scanning_client
from graphreact_ray.runtime.event_loop import block_on

DIGEST = pa.binary(12)
_BLOCK = 16_384
_WHOLE = 2**31 - 1  # characters


def digests_of_table(nodes: pa.Table) -> pa.Array:
    """For a table with `title` and `text`."""
    batches = nodes.select(["title", "text"]).to_batches(_BLOCK)
    return _digests(zip(batch["title"].to_pylist(), batch["text"].to_pylist(), strict=True) for batch in batches)


def digests_of_nodes(graph: Graph, nodes: np.ndarray) -> pa.Array:
    client = scanning_client(graph)
    blocks = (nodes[start : start + _BLOCK] for start in range(0, len(nodes), _BLOCK))
    return _digests(block_on(client.records(block, _WHOLE))[:, 1:] for block in blocks)


def _digests(blocks: Iterable[Iterable[tuple[str, str]]]) -> pa.Array:
    arrays = [pa.array([_digest(title, text) for title, text in block], DIGEST) for block in blocks]
    return pa.chunked_array(arrays, DIGEST).combine_chunks()


def _digest(title: str, text: str) -> bytes:
    return hashlib.blake2b(f"{title}\0{text}".encode(), digest_size=DIGEST.byte_width).digest()
