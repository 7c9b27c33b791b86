"""What to do next with a run. The report and the terminal give the same advice, so it reads no predictions."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from graphreact_ray.config.schema import APPLY, CASCADE
from graphreact_ray.errors import command, counted, money
from graphreact_ray.labels.people import IN_CONFLICT, IS_REVIEWED
from graphreact_ray.run.guide import GUIDE_TABLE, Guide
from graphreact_ray.run.stored_run import Run
from graphreact_ray.storage import Folder

_STEPS = 2
_GOOD = 0.9  # Labels of this accuracy are worth exporting with a promise.
_USUAL_REVIEWS = 100  # Up to so many reviewed nodes, a review gains several points.
_LEAST_GAIN = 0.01  # in accuracy, for which more questions are advised
_MEASURES = 100  # So many true labels give accuracy within ten points, and make an audit less urgent.


@dataclass(frozen=True)
class Step:
    advice: str  # It may hold backticks, around what is to be typed.
    command: str


def next_steps(run: Run) -> list[Step]:
    """Return the one or two steps that would help most, the better one first."""
    return list(itertools.islice(_Adviser(run).steps(), _STEPS))


class _Adviser:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._address = run.folder.public_address
        self._people = run.store.people()
        self._metrics = run.metrics if run.is_finished else {}
        self._audit = self._metrics.get("audit")

    def steps(self) -> Iterator[Step]:
        """Faults come first. Labels that are not good enough are then improved, and measured, before an export."""
        if not self._run.is_finished:
            yield self._resuming()
            return
        yield from self._repairs()
        if self._accuracy is None:
            yield from itertools.islice(self._improvements(), 1)
            yield self._auditing()
        elif self._accuracy < _GOOD:
            yield from self._improvements()
            if self._has_unlabelled_nodes and not self._is_reviewed_too_little:
                yield self._reviewing()
            yield self._exporting()
        else:
            yield self._exporting()
            yield from [] if self._audit else [self._auditing()]

    @cached_property
    def _accuracy(self) -> float | None:
        measured = self._audit or (self._metrics if self._metrics["scored"] >= _MEASURES else {})
        accuracy: float | None = measured.get("micro_f1", measured.get("accuracy"))
        return accuracy

    @property
    def _has_unlabelled_nodes(self) -> bool:
        return len(self._people.votes) < self._run.manifest.nodes

    @property
    def _is_reviewed_too_little(self) -> bool:
        return self._has_unlabelled_nodes and len(self._people.nodes(IS_REVIEWED)) < _USUAL_REVIEWS

    def _again(self, *settings: str) -> str:
        return command("run", Folder(self._run.manifest.graph).public_address, "--out", self._address, *settings)

    def _resuming(self) -> Step:
        if self._run.manifest.origin:  # It was begun by `predict` or `reclass`.
            advice = "The run is unfinished. Give the command that began it again. This shows how far it is:"
            return Step(advice, command("info", self._address))
        return Step("The run is unfinished. This goes on where it stopped:", self._again())

    def _repairs(self) -> Iterator[Step]:
        asked = self._metrics.get(CASCADE, {})
        failed = self._metrics["failed"] or asked.get("asked", 0) - asked.get("answered", 0)
        if failed and self._run.manifest.teachers and self._run.manifest.strategy != APPLY:
            advice = f"The LLM gave no answer for {counted(failed, 'node')}. Once the cause is gone, ask again:"
            yield Step(advice, self._again("run.retry_failed=true"))
        if conflicts := len(self._people.nodes(IN_CONFLICT)):
            advice = f"Reviewers disagree on {counted(conflicts, 'node')}. Have one person decide:"
            yield Step(advice, command("review", self._address, "--suspects", "--out", "suspects.html"))
        elif self._audit and (unanswered := self._audit.get("unanswered")):
            advice = f"The audit has no answer for {counted(unanswered, 'node')}, which lowers its result. Ask again:"
            options = ("--audit", "--count", unanswered, "--out", "audit.html")
            yield Step(advice, command("review", self._address, *options))

    def _improvements(self) -> Iterator[Step]:
        manifest = self._run.manifest
        teachers = self._metrics.get("teachers", [])
        if manifest.strategy == CASCADE:
            yield from self._asking_more()
            is_taught = any((teacher["trust"] or 0) > 0.5 for teacher in teachers) or not self._is_reviewed_too_little
            if not (Guide.of(self._run.store).descriptions or is_taught) and self._run.folder.exists(GUIDE_TABLE):
                advice = (
                    "Your categories have only names. Write a description and a few examples for each in "
                    f"`{self._run.folder / GUIDE_TABLE}`. That often gains ten points or more. Then:"
                )
                yield Step(advice, self._again())
        if self._is_reviewed_too_little:
            yield self._reviewing()
        if manifest.strategy == CASCADE and not teachers:
            advice = "No LLM has been asked yet. Ask one about 200 nodes, and the classifier learns from its answers:"
            yield Step(advice, self._again("policy.budget=200"))

    def _asking_more(self) -> Iterator[Step]:
        forecast = self._metrics.get(CASCADE, {}).get("next")
        if not (forecast and forecast["gain"] >= _LEAST_GAIN and forecast["by"] in self._run.manifest.teachers):
            return
        teacher = next(each for each in self._metrics["teachers"] if each["by"] == forecast["by"])
        if (teacher["trust"] or 0) <= 0.5:  # Its forecast has nothing to rest on.
            return
        settings = [f"policy.budget={teacher['answers'] + forecast['questions']}"]
        policy = self._run.store.config().policy
        more = 2 * forecast["questions"] / teacher["answers"]  # A cap also needs room for the requests under way.
        if policy.max_cost is not None:
            cap = max(policy.max_cost, (self._metrics["cost"] or 0) + more * (teacher["cost"] or 0))
            settings += [f"policy.max_cost={cap:.3g}"] * (cap > policy.max_cost)
        if policy.token_budget is not None:
            spent = sum(each["tokens"] for each in self._metrics["teachers"])
            tokens = round(spent + more * teacher["tokens"])
            settings += [f"policy.token_budget={tokens}"] * (tokens > policy.token_budget)
        cost = f", for about {money(forecast['cost'])}" if forecast["cost"] else ""
        advice = (
            f"Ask the LLM about {counted(forecast['questions'], 'more node')}{cost}. That would gain roughly "
            f"{counted(100 * forecast['gain'], 'point')} of accuracy"
            f"{', and raises your cap on spending' if len(settings) > 1 else ''}:"
        )
        yield Step(advice, self._again(*settings))

    def _reviewing(self) -> Step:
        gain = "Four such rounds gain several points" if self._is_reviewed_too_little else "Later rounds gain less"
        advice = f"Have a person label the 25 nodes that would teach the classifier most. {gain}:"
        return Step(advice, command("review", self._address, "--out", "review.html"))

    def _auditing(self) -> Step:
        purpose = "measure the accuracy" if self._accuracy is None else "certify the labels"
        advice = f"To {purpose}, have a person label a random sample, which is called an audit:"
        return Step(advice, command("review", self._address, "--audit", "--out", "audit.html"))

    def _exporting(self) -> Step:
        export = ("export", self._address, "--out", "labels.csv")
        if self._audit and self._audit["accuracy"] >= _GOOD:
            advice = "Export the labels, with a mark on those that the audit can promise to be 90% right:"
            return Step(advice, command(*export, "--precision", _GOOD))
        return Step("Export the labels:", command(*export))
