"""Starting the shards that a run needs, after encoding the graph if there is a checkpoint."""

from graphreact_ray.config.schema import IndexConfig
from graphreact_ray.encoder.checkpoint import Checkpoint
from graphreact_ray.encoder.encoding import encode_graph
from graphreact_ray.execution.placement import Hosts
from graphreact_ray.execution.served_graph import ServedGraph
from graphreact_ray.execution.shard_kinds import start_embedder, start_graph_shards, start_index_shards
from graphreact_ray.graph.client import GraphClient
from graphreact_ray.graph.format import Graph, VectorStore
from graphreact_ray.graph.versions import derived_folder
from graphreact_ray.reasoning.policies import Service, services_for
from graphreact_ray.retrieval.index_build import build_index
from graphreact_ray.runs.plan import Plan
from graphreact_ray.storage import Folder


def serving_key(plan: Plan) -> tuple[object, ...]:
    """Plans with equal keys can share their shards."""
    config = plan.config
    return str(plan.graph.data), config.index, config.llm.checkpoint, config.policy.corpus, services_for(plan.policy)


def serve(plan: Plan, run: Folder, hosts: Hosts) -> ServedGraph:
    graph = plan.graph
    index = plan.config.index
    graph_shards = start_graph_shards(graph, hosts)
    encoded = _encode(GraphClient(graph, graph_shards), plan.checkpoint, run) if plan.checkpoint else None
    searched = graph.text_space
    if encoded and index.space == "encoder":
        searched = encoded
        if not all(encoded.folder.exists(VectorStore.index_name(i)) for i in range(graph.manifest.index_shards)):
            build_index(encoded)
    services = services_for(plan.policy)
    index_shards = start_index_shards(searched, index, hosts) if Service.INDEX in services else None
    can_embed_queries = graph.manifest.embedder and index.space == "text"
    embedder = start_embedder(graph, hosts) if Service.EMBEDDER in services and can_embed_queries else None
    corpus = _start_corpus(plan.corpus, index, hosts) if plan.corpus else None
    served = ServedGraph(graph, searched, encoded, graph_shards, index_shards, embedder, corpus)
    served.load(plan.config.run.resource_seconds)
    return served


def _encode(client: GraphClient, checkpoint: Checkpoint, run: Folder) -> VectorStore:
    graph = client.graph
    folder = derived_folder(graph, f"encoder-{checkpoint.manifest.fingerprint}", str(checkpoint.folder), run)
    encoded = VectorStore(folder, graph.manifest)
    encode_graph(client, checkpoint.folder, checkpoint.manifest.encoder, encoded)
    return encoded


def _start_corpus(corpus: Graph, index: IndexConfig, hosts: Hosts) -> ServedGraph:
    store = corpus.text_space
    return ServedGraph(corpus, store, None, start_graph_shards(corpus, hosts), start_index_shards(store, index, hosts))
