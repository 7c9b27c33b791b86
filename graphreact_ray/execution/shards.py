"""Shards as Ray actors, which the driver places and moves: of the graph, of its index, and the embedder."""

import asyncio
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import ray
from ray.exceptions import RayActorError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from graphreact_ray.config.schema import IndexConfig
from graphreact_ray.errors import RunError
from graphreact_ray.execution.sizing import LASTING, Hosts
from graphreact_ray.graph.format import Graph, VectorStore
from graphreact_ray.graph.shard import GraphShard, shard_bytes
from graphreact_ray.retrieval.embedder import Embedder
from graphreact_ray.runtime import cluster, sizing, tasks

_PROCESS_BYTES = 100 * 10**6
_MOST_OF_A_MACHINE = 0.25  # Shards are mapped files, and work in less memory. An actor that cannot fit never starts.
_LOOK_UPS = 300
_SECONDS_BETWEEN_LOOK_UPS = 0.2
_EMBEDDER_BYTES = 10**9


@dataclass(frozen=True)
class ShardSpec:
    arguments: tuple[Any, ...]
    data_bytes: int


@dataclass(frozen=True)
class _Seat:
    machine: str
    gpus: float


class ActorShards:
    """Shards only read, so Ray may restart them and repeat their calls without limit.

    A shard that is moved keeps its name, by which every copy of this object finds it again.
    """

    def __init__(
        self, kind: type, name: str, specs: Sequence[ShardSpec], hosts: Hosts = LASTING, uses_gpu: bool = False
    ) -> None:
        suffix = uuid.uuid4().hex[:6]
        self._kind = kind
        self._specs = specs
        self._uses_gpu = uses_gpu
        self._names = [f"{name}-{shard}-{suffix}" for shard in range(len(specs))]
        self._seats: dict[int, _Seat] = {}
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
        homes = [self._seats[shard].machine if self._seats else None for shard in range(len(self))]
        for shard, machine in enumerate(sizing.spread(homes, beside_engines or cluster.lasting_machines())):
            # All of them may come to one card.
            seat = _Seat(machine, hosts.gpu_share / len(self) if beside_engines and self._uses_gpu else 0)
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

    def _start(self, shard: int, seat: _Seat, most_bytes: float) -> None:
        if shard in self.actors:
            ray.kill(self.actors[shard])
        spec = self._specs[shard]
        actor = ray.remote(self._kind).options(
            name=self._names[shard],
            num_cpus=0,
            num_gpus=int(seat.gpus * 10_000) / 10_000,  # Ray counts in these steps.
            memory=int(min(_PROCESS_BYTES + spec.data_bytes, most_bytes)),
            scheduling_strategy=NodeAffinitySchedulingStrategy(seat.machine, soft=True),
            max_restarts=-1,
            max_task_retries=-1,
        )
        self.actors[shard] = actor.remote(*spec.arguments)
        self._seats[shard] = seat


class IndexShardActor:
    """Imports FAISS in the actor alone: on macOS its OpenMP runtime clashes with torch's."""

    def __init__(self, store: VectorStore, shard: int, config: IndexConfig, threads: int) -> None:
        from graphreact_ray.retrieval.index_shard import IndexShard

        self._shard = IndexShard(store, shard, config, threads, gpu=bool(ray.get_gpu_ids()))

    def load(self) -> int:
        return self._shard.load()

    def search(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        return self._shard.search(queries, k)


def start_graph_shards(graph: Graph, hosts: Hosts = LASTING) -> ActorShards:
    specs = graph.folder.map(
        lambda shard: ShardSpec((graph, shard), shard_bytes(graph, shard)), range(graph.manifest.shards)
    )
    return ActorShards(GraphShard, "graph-shard", list(specs), hosts)


def start_index_shards(store: VectorStore, config: IndexConfig, hosts: Hosts = LASTING) -> ActorShards:
    count = store.manifest.index_shards
    threads = cluster.threads_for(count)
    specs = store.folder.map(
        lambda shard: ShardSpec((store, shard, config, threads), store.folder.size(store.index_name(shard))),
        range(count),
    )
    return ActorShards(IndexShardActor, "index-shard", list(specs), hosts, uses_gpu=True)


def start_embedder(graph: Graph, hosts: Hosts = LASTING) -> ActorShards:
    """One actor that embeds texts as the graph's were. It loads its model when first called."""
    arguments = (graph.manifest.embedding, 1, "cpu")
    return ActorShards(Embedder, "embedder", [ShardSpec(arguments, _EMBEDDER_BYTES)], hosts)
