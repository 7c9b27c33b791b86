"""The graph's shards, the index's shards and the embedder as Ray actors, which the driver places and moves."""

import asyncio
import uuid
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import ray
from ray.exceptions import RayActorError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from graphreact_ray.config.schema import IndexConfig
from graphreact_ray.embedders.embedder import Embedder
from graphreact_ray.errors import RunError
from graphreact_ray.execution.sizing import LASTING, Hosts
from graphreact_ray.graph.format import Graph, VectorStore
from graphreact_ray.graph.reader import GraphShard, shard_bytes
from graphreact_ray.retrieval.index import IndexShard, index_bytes
from graphreact_ray.runtime import cluster, tasks

_PROCESS_BYTES = 100 * 10**6
# The shards of one set request at most this share of a machine's memory, since an actor that cannot fit never starts.
# They are memory-mapped files, and work with less.
_MOST_OF_A_MACHINE = 0.25
_LOOK_UPS = 300
_SECONDS_BETWEEN_LOOK_UPS = 0.2
_EMBEDDER_BYTES = 10**9


Spec = tuple[tuple[Any, ...], int]  # a shard's arguments, and the bytes of its data


class ActorShards:
    """Shards only read, so Ray may restart them and repeat their calls without limit.

    A shard that is moved keeps its name, by which every copy of this object finds it again.
    """

    def __init__(
        self, kind: type, name: str, specs: Sequence[Spec], hosts: Hosts = LASTING, uses_gpu: bool = False
    ) -> None:
        suffix = uuid.uuid4().hex[:6]
        self._kind = kind
        self._specs = specs
        self._uses_gpu = uses_gpu
        self._names = [f"{name}-{shard}-{suffix}" for shard in range(len(specs))]
        self._seats: dict[int, tuple[str, float]] = {}  # by shard: its machine, and its share of that machine's GPU
        self.actors: dict[int, Any] = {}
        self.place(hosts)

    def __len__(self) -> int:
        return len(self._specs)

    async def call(self, shard: int, method: str, *arguments: Any) -> Any:
        for _ in range(_LOOK_UPS):
            try:
                return await getattr(self.actors[shard], method).remote(*arguments)
            except RayTaskError as error:
                raise error.cause from None
            except RayActorError:
                await asyncio.sleep(_SECONDS_BETWEEN_LOOK_UPS)
                with suppress(ValueError):
                    self.actors[shard] = await asyncio.to_thread(ray.get_actor, self._names[shard])
        raise RunError(f"{self._names[shard]} is gone. Its log is in the Ray dashboard.")

    def place(self, hosts: Hosts, evenly: bool = True) -> None:
        """Start or move shards. Unless `evenly`, only those whose machine has gone are moved."""
        memory = cluster.memory_by_machine()
        beside_engines = [machine for machine in hosts.machines if machine in memory]
        homes = [self._seats[shard][0] if self._seats else None for shard in range(len(self))]
        for shard, machine in enumerate(cluster.spread(homes, beside_engines or cluster.lasting_machines())):
            # The GPU share is divided among all the shards, since they may all land on one GPU.
            seat = (machine, hosts.gpu_share / len(self) if beside_engines and self._uses_gpu else 0)
            if seat != self._seats.get(shard) and (evenly or homes[shard] not in memory):
                self._start(shard, seat, _MOST_OF_A_MACHINE * memory[machine] / len(self))

    def load(self, seconds: float | None = None) -> None:
        calls = [actor.load.remote() for actor in self.actors.values()]
        if calls and ray.wait(calls, num_returns=len(calls), timeout=seconds)[1]:
            raise RunError(
                f"The shards did not load in run.resource_seconds={seconds:g}. "
                "See in `ray status` whether other jobs hold the memory."
            )
        tasks.get(calls)

    def stop(self) -> None:
        for actor in self.actors.values():
            ray.kill(actor)

    def _start(self, shard: int, seat: tuple[str, float], most_bytes: float) -> None:
        if shard in self.actors:
            ray.kill(self.actors[shard])
        arguments, data_bytes = self._specs[shard]
        machine, gpus = self._seats[shard] = seat
        actor = ray.remote(self._kind).options(
            name=self._names[shard],
            num_cpus=0,
            num_gpus=int(gpus * 10_000) / 10_000,  # Ray counts in these steps.
            memory=int(min(_PROCESS_BYTES + data_bytes, most_bytes)),
            scheduling_strategy=NodeAffinitySchedulingStrategy(machine, soft=True),
            max_restarts=-1,
            max_task_retries=-1,
        )
        self.actors[shard] = actor.remote(*arguments)


class LocalShards:
    """Shards in this process, called as their actors would be."""

    def __init__(self, shards: Sequence[object]) -> None:
        self._shards = shards

    def __len__(self) -> int:
        return len(self._shards)

    async def call(self, shard: int, method: str, *arguments: Any) -> Any:
        return getattr(self._shards[shard], method)(*arguments)


def start_graph_shards(graph: Graph, hosts: Hosts = LASTING) -> ActorShards:
    specs = graph.folder.map(lambda shard: ((graph, shard), shard_bytes(graph, shard)), range(graph.manifest.shards))
    return ActorShards(GraphShard, "graph-shard", list(specs), hosts)


def start_index_shards(store: VectorStore, config: IndexConfig, hosts: Hosts = LASTING) -> ActorShards:
    count = store.manifest.index_shards
    sizes = store.folder.map(lambda shard: index_bytes(store, shard), range(count))
    threads = cluster.threads_for(count)
    specs = [((store, shard, config, threads, ray.get_gpu_ids), size) for shard, size in enumerate(sizes)]
    return ActorShards(IndexShard, "index-shard", specs, hosts, uses_gpu=True)


def start_embedder(graph: Graph, hosts: Hosts = LASTING) -> ActorShards:
    """Start one actor that embeds texts as the graph's were embedded. It loads its model when first called."""
    return ActorShards(Embedder, "embedder", [((graph.manifest.embedding, 1, "cpu"), _EMBEDDER_BYTES)], hosts)
