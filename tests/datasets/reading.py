"""Reading a source as `prepare` does, up to the embedding."""

import tempfile
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from scipy.sparse import vstack

from graphreact_ray.config.loading import load_config
from graphreact_ray.datasets.building import store_content
from graphreact_ray.datasets.opening import open_source
from graphreact_ray.datasets.work import Work
from graphreact_ray.graph.reader import GraphReader, GraphShard
from graphreact_ray.storage import Folder
from graphreact_ray.tables.reader import Reader
from graphreact_ray.tables.rows import Problems


class Read(SimpleNamespace):
    def __eq__(self, other):
        """Two graphs are the same whatever was said about their files."""
        said = {"skipped": None, "warnings": None}
        return vars(self) | said == vars(other) | said


def read(source, *settings, classes=None):
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as cleanup:
        config = load_config({"embedding": {"model": scratch, "precision": "float32"}}, *settings)
        reader = Reader(Problems(config.source.drop_bad_rows), config.source)
        opened = open_source(source, config.source, reader, Path(scratch), classes)
        work = Work(Folder(scratch) / "work", config, reader.problems, cleanup)
        return content(store_content(opened, Folder(scratch), [], work))


def content(graph):
    manifest, stored = graph.manifest, GraphReader(graph)
    nodes = np.arange(manifest.nodes)
    ids, titles, texts = stored.records(nodes, 10**9).T.tolist()
    facts = dict(manifest.statistics)
    said = {name: facts.pop(name) for name in ("dropped", "skipped", "warnings")}
    linked = stored.gather("neighbours", nodes, facts["degrees"]["most"])
    return Read(
        ids=ids,
        titles=titles,
        texts=texts,
        splits=graph.column("split").to_pylist(),
        labels=[manifest.classes[label] if label >= 0 else None for label in graph.true_labels()],
        edges=[(ids[one], ids[linked[one, at]]) for one, at in np.argwhere(linked > nodes[:, None])],
        classes=manifest.classes,
        vectors=stored.vectors(nodes).tolist() if manifest.supplied else None,
        facts=facts,
        **said,
    )


def write(folder, **files):
    """`nodes_csv="..."` writes nodes.csv."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name.replace("_", ".")).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def weights_of(graph, nodes=None):
    """The stored weight of each link of the nodes, by its two ends, in the stored order."""
    matrix = vstack([GraphShard(graph, shard).adjacency() for shard in range(graph.manifest.shards)], "csr")
    return {
        (node, int(matrix.indices[at])): float(matrix.data[at])
        for node in nodes or range(graph.manifest.nodes)
        for at in range(*matrix.indptr[node : node + 2])
    }
