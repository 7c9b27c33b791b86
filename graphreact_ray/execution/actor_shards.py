"""A set of shards as Ray actors, which the driver places and moves."""

import asyncio
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import RayActorError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from graphreact_ray.errors import RunError
from graphreact_ray.execution.placement import LASTING, Hosts
from graphreact_ray.runtime import cluster, sizing, tasks

_PROCESS_BYTES = 100 * 10**6
_MOST_OF_A_MACHINE = 0.25  # Shards are mapped files, and work in less memory. An actor that cannot fit never starts.
_LOOK_UPS = 300
_SECONDS_BETWEEN_LOOK_UPS = 0.2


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
