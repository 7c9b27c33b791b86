"""Write a generated source of ogbn-products' size, or a fraction of it.

    python -m benchmarks.generate FOLDER [FRACTION]

Degrees are heavy-tailed, texts are 100 random words, and the 384-wide vectors lie in clusters.
"""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

NODES = 2_449_029
EDGES = 61_859_140
CLASSES = 47
WORDS = 100
WIDTH = 384
HOMOPHILY = 0.8
BLOCK = 65_536


def edges(rng: np.random.Generator, nodes: int, count: int) -> pa.Table:
    """Exactly `count` distinct pairs. A node's class is its number modulo CLASSES, and most edges stay in a class.

    The node of rank r starts an edge with probability near 1 / sqrt(r).
    """
    by_rank = rng.permutation(nodes)
    pairs = np.empty(0, np.int64)
    while len(pairs) < count:
        one, other = by_rank[(rng.random((2, count - len(pairs))) ** 2 * nodes).astype(np.int64)]
        alike = np.minimum(other - other % CLASSES + one % CLASSES, nodes - 1)
        other = np.where(rng.random(len(one)) < HOMOPHILY, alike, other)
        pairs = np.concatenate([pairs, (np.minimum(one, other) * nodes + np.maximum(one, other))[one != other]])
        pairs.sort(kind="stable" if len(one) < count else None)
        pairs = pairs[np.diff(pairs, prepend=-1) > 0]
    rng.shuffle(pairs)
    return pa.table({"src": pairs // nodes, "dst": pairs % nodes})


def main(location: str, fraction: str = "1") -> None:
    folder = Path(location)
    rng = np.random.default_rng(0)
    nodes = round(NODES * float(fraction))
    folder.mkdir(parents=True, exist_ok=True)
    classes = np.array([f"class {number}" for number in range(CLASSES)])
    (folder / "classes.txt").write_text("\n".join(classes) + "\n")
    pq.write_table(edges(rng, nodes, round(EDGES * float(fraction))), folder / "edges.parquet")
    words = rng.integers(ord("a"), ord("z") + 1, size=(30_000, 6), dtype=np.uint8)
    words[:, -1] = ord(" ")
    centres = rng.standard_normal((CLASSES * 200, WIDTH), dtype=np.float32)
    centres += np.tile(centres[:CLASSES], (200, 1)) / 2
    vectors = np.lib.format.open_memmap(folder / "embeddings.npy", "w+", np.float32, (nodes, WIDTH))
    with pq.ParquetWriter(
        folder / "nodes.parquet", pa.schema({"id": "int64", "text": "string", "label": "string"})
    ) as out:
        for start in range(0, nodes, BLOCK):
            size = min(BLOCK, nodes - start)
            topic = rng.integers(200, size=size) * CLASSES + np.arange(start, start + size) % CLASSES
            vectors[start : start + size] = centres[topic] + rng.standard_normal((size, WIDTH), dtype=np.float32)
            text = words.view("S6").ravel()[rng.integers(len(words), size=size * WORDS)].view(f"S{6 * WORDS}")
            columns = {"id": np.arange(start, start + size), "text": pa.array(text).cast("string")}
            out.write_table(pa.table(columns | {"label": classes[topic % CLASSES]}))


if __name__ == "__main__":
    main(*sys.argv[1:])
