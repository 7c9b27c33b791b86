"""Starting the shards that a run needs, after encoding the graph if there is a checkpoint."""

import logging

from graphreact_ray.config.schema import Config, PolicyConfig
from graphreact_ray.encoder.checkpoint import Checkpoint
from graphreact_ray.encoder.encoding import encode_graph
from graphreact_ray.errors import StorageError
from graphreact_ray.execution.served_graph import ServedGraph
from graphreact_ray.execution.shard_actors import ActorShards, start_embedder, start_graph_shards, start_index_shards
from graphreact_ray.graph.client import GraphClient
from graphreact_ray.graph.format import Graph, VectorStore
from graphreact_ray.reasoning.policies import needs
from graphreact_ray.retrieval.index_build import build_index
from graphreact_ray.storage import Folder

logger = logging.getLogger(__name__)


def serve(graph: Graph, config: Config, run: Folder) -> ServedGraph:
    graph_shards, store, encoded = start_graph_shards(graph), graph.text_space, None
    if config.llm.checkpoint:
        checkpoint = Checkpoint.open(config.llm.checkpoint)
        encoded = derived_store(graph, f"encoder-{checkpoint.manifest.fingerprint}", str(checkpoint.folder), run)
        encode_graph(GraphClient(graph, graph_shards), checkpoint.folder, checkpoint.manifest.encoder, encoded)
        if config.index.space == "encoder":
            store = encoded
            if not all(store.folder.exists(VectorStore.index_name(i)) for i in range(graph.manifest.index_shards)):
                build_index(store, config)
    index_shards = start_index_shards(store, config.index) if "index" in needs(config.policy) else ActorShards([])
    embedder = corpus = None
    if "embedder" in needs(config.policy) and graph.manifest.embedder and config.index.space == "text":
        embedder = start_embedder(graph)
    if config.policy.corpus:
        corpus = serve(
            Graph.open(config.policy.corpus),
            Config(index=config.index.replace(space="text"), policy=PolicyConfig(name="paper")),
            run,
        )
    graph_shards.load()
    index_shards.load()
    return ServedGraph(graph, store, encoded, graph_shards, index_shards, embedder, corpus)


def derived_store(graph: Graph, name: str, made_by: str, run: Folder) -> VectorStore:
    """Derived vectors are kept with the graph, for every later run. A read-only graph has them kept with the run."""
    try:
        if not (graph.data / name).exists("origin.txt"):
            (graph.data / name).write_text("origin.txt", f"{made_by}\n")
    except StorageError:
        logger.info("%s is read-only, so %s is kept in the run", graph.folder, name)
        return VectorStore(run / graph.manifest.data / name, graph.manifest)
    return VectorStore(graph.data / name, graph.manifest)
