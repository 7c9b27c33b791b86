"""Starting the shards that a run needs, after encoding the graph if there is a checkpoint."""

import logging

from graphreact_ray.config import Config
from graphreact_ray.encoder.checkpoint import Checkpoint
from graphreact_ray.encoder.encoding import encode_graph
from graphreact_ray.errors import StorageError
from graphreact_ray.graph.client import GraphClient
from graphreact_ray.graph.format import Graph, Space
from graphreact_ray.retrieval.index_build import build_index
from graphreact_ray.runner.ports import ServedGraph
from graphreact_ray.shard_actors import start_graph_shards, start_index_shards
from graphreact_ray.storage import Folder

logger = logging.getLogger(__name__)


def serve(graph: Graph, config: Config, run: Folder) -> ServedGraph:
    graph_shards, space, encoded = start_graph_shards(graph), graph.text_space, None
    if config.llm.checkpoint:
        checkpoint = Checkpoint.open(config.llm.checkpoint)
        encoded = _encoder_space(graph, checkpoint, run)
        encode_graph(GraphClient(graph, graph_shards), checkpoint.folder, checkpoint.manifest.encoder, encoded)
        if config.index.space == "encoder":
            space = encoded
            if not all(space.folder.exists(Space.index_name(i)) for i in range(graph.manifest.index_shards)):
                build_index(space, config)
    index_shards = start_index_shards(space, config.index)
    graph_shards.load()
    index_shards.load()
    return ServedGraph(graph, space, encoded, graph_shards, index_shards)


def _encoder_space(graph: Graph, checkpoint: Checkpoint, run: Folder) -> Space:
    """Encodings are kept with the graph, for every later run. A read-only graph has them kept with the run."""
    name = f"encoder-{checkpoint.manifest.fingerprint}"
    try:
        if not (graph.data / name).exists("checkpoint.txt"):
            (graph.data / name).write_text("checkpoint.txt", f"{checkpoint.folder}\n")
    except StorageError:
        logger.info("%s is read-only, so its encoding is kept in the run", graph.folder)
        return Space(run / graph.manifest.data / name, graph.manifest)
    return Space(graph.data / name, graph.manifest)
