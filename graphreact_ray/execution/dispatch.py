"""The driver's loop: hand out tasks, size the pool, and collect results."""

import math
import time
from collections.abc import Callable

import ray

from graphreact_ray.execution.backlog import Backlog
from graphreact_ray.execution.job import Job
from graphreact_ray.execution.pool import EnginePool
from graphreact_ray.execution.served_graph import ServedGraph
from graphreact_ray.runtime.progress import Progress

_SECONDS_BETWEEN_PLACINGS = 1


def drain(
    backlog: Backlog,
    pool: EnginePool,
    job: Job,
    served: ServedGraph,
    upcoming: int,
    guard: Callable[[], None],
    progress: Progress,
) -> float:
    """Work until the backlog is empty, and return the seconds for which an engine was ready."""
    job_ref = ray.put(job)
    served_ref = ray.put(served)
    working_seconds = 0.0
    placed_at = -math.inf
    pool.reset_wait()
    while backlog.nodes:
        guard()
        if time.monotonic() - placed_at > _SECONDS_BETWEEN_PLACINGS:
            # A move pauses the work. It does not pay at the tail, or while an engine is being replaced.
            served.place(pool.hosts, evenly=bool(backlog.waiting and pool.ready))
            placed_at = time.monotonic()
        _hand_out(backlog, pool, job_ref, served_ref)
        pool.resize(backlog.nodes + upcoming, bool(backlog.waiting or upcoming))
        working_seconds += _collect(backlog, pool, job)
        if not backlog.is_out_of_tokens:
            _show_progress(backlog, pool, progress)
    return working_seconds


def _hand_out(backlog: Backlog, pool: EnginePool, job: ray.ObjectRef, served: ray.ObjectRef) -> None:
    """One task to each engine in turn, until none takes another."""
    takers = pool.ready
    while takers:
        replica = takers.pop(0)
        task = backlog.take(replica.tasks.values(), pool.capacity)
        if task:
            replica.give(job, served, task)
            takers.append(replica)


def _collect(backlog: Backlog, pool: EnginePool, job: Job) -> float:
    """Settle the tasks that end in one wait. Returns its length, or 0 if no engine was ready."""
    was_working = bool(pool.ready)
    started = time.monotonic()
    for task, result in pool.wait():
        if job.purse:
            job.purse.close.remote(task.ticket)
        backlog.settle(task, result)
    return time.monotonic() - started if was_working else 0.0


def _show_progress(backlog: Backlog, pool: EnginePool, progress: Progress) -> None:
    ready = pool.ready
    uncommitted = sum(replica.status.finished for replica in ready)
    done = progress.total - backlog.nodes + uncommitted
    notes = [f"engines: {len(ready)}" if ready else "waiting for an engine"]
    if backlog.failed:
        notes.append(f"{backlog.failed:,} failed")
    progress.update(min(progress.total, max(progress.done, done)), ", ".join(notes))
