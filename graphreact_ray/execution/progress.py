"""How far a run's questions are, over all their rounds: the nodes done, the spending, and the time left."""

import math
import time
from dataclasses import dataclass

import numpy as np

from graphreact_ray.execution.backlog import Backlog
from graphreact_ray.execution.budget import amount_of, spent_so_far
from graphreact_ray.execution.job import Job
from graphreact_ray.execution.metrics import RunMetrics
from graphreact_ray.runtime.console import Progress, spell_eta

# The first answers are slow, since a whole batch has begun behind them. So there is no ETA before this share of the
# work is done, or this many batches.
_SHARE_TO_MEASURE = 0.1
_BATCHES_TO_MEASURE = 2


@dataclass
class _Counts:
    """What has been done in the backlogs that have ended, or in the present one."""

    answers: int = 0
    second_looks: int = 0
    failed: int = 0
    work: float = 0.0
    tokens: float = 0.0
    money: float = 0.0

    @classmethod
    def of(cls, backlog: Backlog) -> "_Counts":
        done = [0, 0]
        for queued in backlog.jobs.values():
            done[queued.job.looks_again] += queued.done
        tokens, money = amount_of(backlog.used, backlog.last_job.plan.config.price)
        return cls(done[False], done[True], backlog.failed, backlog.work_done, tokens, money)

    def __add__(self, more: "_Counts") -> "_Counts":
        return _Counts(*(ours + theirs for ours, theirs in zip(vars(self).values(), vars(more).values(), strict=True)))


class RunProgress(Progress):
    """One bar, or one series of lines in the log, for consecutive jobs with the same title."""

    def __init__(self, job: Job, is_on_ray: bool) -> None:
        (tokens, money), self.engine_cost = spent_so_far(job.run)
        self.run = str(job.run)
        self._config = job.plan.config
        self._metrics = RunMetrics(job.run) if is_on_ray else None
        self._before = self._now = _Counts(answers=job.answered, tokens=tokens, money=money)
        self._engine_seconds = 0.0  # This includes the time between rounds, which the rounds to come will take too.
        self._engines = 0
        self._shown_at = time.monotonic()
        self._seconds_left = math.inf
        super().__init__(job.title, job.answered + job.upcoming, job.answered, job.unit)
        self.__enter__()

    def show(self, backlog: Backlog, engines: int, concurrency: int) -> None:
        now = time.monotonic()
        self._engine_seconds += self._engines * (now - self._shown_at)
        self._engines, self._shown_at = engines, now
        counts = self._now = self._before + _Counts.of(backlog)
        queued = sum(each.size for each in backlog.jobs.values() if not each.job.looks_again)
        self.total = self._before.answers + queued + backlog.last_job.upcoming
        left = backlog.work_left
        batch = backlog.last_job.nodes_at_once(concurrency)
        is_measured = counts.work > min(_SHARE_TO_MEASURE * (counts.work + left), _BATCHES_TO_MEASURE * batch)
        self._seconds_left = left * self._engine_seconds / counts.work / max(1, engines) if is_measured else math.inf
        self._publish(f"engines: {engines}" if engines else "waiting for an engine")

    def close(self) -> None:
        self._seconds_left = 0
        self._publish()
        self.__exit__()

    def keep(self) -> None:
        """Keep the counts of a backlog that has ended. The next one starts from zero."""
        self._before = self._now

    def _publish(self, *about_engines: str) -> None:
        notes = [f"{self._now.failed:,} failed"] * bool(self._now.failed)
        if self._metrics:
            self._metrics.publish(self._figures())
            notes += about_engines
        self.update(self._now.answers, *notes)

    @property
    def _is_over(self) -> bool:
        return not self._seconds_left

    def _figures(self) -> dict[str, float]:
        token_budget, max_cost = self._config.policy.caps
        return {
            "questions_done": self._now.answers,
            "questions": self.total,
            "eta_seconds": self._seconds_left,
            "cost": self._now.money + self.engine_cost if self._config.price else math.inf,
            "max_cost": max_cost,
            "spent_tokens": self._now.tokens,
            "token_budget": token_budget,
        }

    def _outlook(self) -> list[str]:
        figures = self._figures()
        words = [f"{self._now.second_looks:,} second looks"] * bool(self._now.second_looks)
        if 0 < self._seconds_left < math.inf:
            words.append(spell_eta(self._seconds_left))
        words.append(_of_cap(figures["spent_tokens"], figures["token_budget"], 0) + " tokens")
        if self._config.price:
            places = 2 if np.nan_to_num(figures["max_cost"], posinf=figures["cost"]) >= 1 else 4
            words.append(_of_cap(figures["cost"], figures["max_cost"], places, "$"))
        return words


def _of_cap(spent: float, cap: float, places: int, unit: str = "") -> str:
    return " of ".join(f"{unit}{amount:,.{places}f}" for amount in (spent, cap) if math.isfinite(amount))
