"""Having the teacher complete the guide, and revise it. Nothing is paid for twice, wherever a command stops."""

from dataclasses import dataclass, replace

import numpy as np

from graphreact_ray.cascade.aside import Outcome, ask_aside
from graphreact_ray.cascade.guide.corrections import cases_of, remarks_of
from graphreact_ray.cascade.guide.replies import read_drafts
from graphreact_ray.cascade.guide.requests import GuideRequest, to_describe, to_revise
from graphreact_ray.errors import counted, logger
from graphreact_ray.execution.budget import fits_under_caps
from graphreact_ray.execution.job import Job
from graphreact_ray.execution.session import Session
from graphreact_ray.run.guide import GUIDE_TABLE, Draft, Guide, Revision, write_table
from graphreact_ray.run.ledger import add_guide_cost
from graphreact_ray.run.plan import Plan
from graphreact_ray.run.store import GUIDE_REQUESTS, METRICS, TICKET
from graphreact_ray.storage import fingerprint
from graphreact_ray.student.learning import Learner

_MOST_CASES = 100  # A revision reads this many of people's labels and notes.
_MOST_COMPARED = 5000
_ADDITION = " Also: "  # It stands between the user's description and what a revision adds to it.


def write_guide(session: Session, plan: Plan, learner: Learner) -> None:
    """Have the teacher write what the guide lacks, and then revise it if people have contradicted it since last time.

    This comes before `learner` is used, since its prior depends on the guide.
    """
    # A round that was submitted to the Batch API must be collected with the prompts that it had.
    if not (plan.policy and plan.config.policy.guide) or learner.store.folder.exists(TICKET):
        return
    writer = _Writer(session, plan, learner)
    if plan.spec.drafts_guide:
        writer.complete()
    writer.revise()


@dataclass
class _Writer:
    session: Session
    plan: Plan
    learner: Learner

    def __post_init__(self) -> None:
        self._store = self.learner.store
        self._model = str(self.plan.config.llm.model)

    def complete(self) -> None:
        guide, config = Guide.of(self._store), self.plan.config
        asked = [] if config.run.retry_failed else guide.written.asked.get(self._model, [])
        if not (wanted := [name for name in guide.lacking(config.policy.other) if name not in asked]):
            return
        job = self._job("Writing the guide")
        drafts, settled = self._ask(job, to_describe(job, self.learner.compute, guide, wanted))
        # A line without examples did not follow the instructions, and may be a refusal.
        drafts = {name: draft for name, draft in drafts.items() if draft.examples}
        guide.written.drafts |= drafts
        guide.written.asked[self._model] = [*asked, *settled]
        self._save(guide)
        if drafts:
            described = counted(len(drafts), "category", "categories")
            logger.info(f"The LLM has described {described}, in {self._store.folder / GUIDE_TABLE}")
        if left := len(settled) - len(drafts):
            logger.warning(
                f"{self._model} wrote no usable description for {left:,} of {len(wanted):,} categories, so those are "
                f"left as they were. You can describe them in {self._store.folder / GUIDE_TABLE}."
            )

    def revise(self) -> None:
        guide, remarks = Guide.of(self._store), remarks_of(self.learner.people)
        considered = set(guide.written.considered)
        if all(remark.digest in considered for remark in remarks):
            return
        shuffled = [remarks[place] for place in np.random.default_rng(0).permutation(len(remarks))]
        compared = sorted(shuffled, key=lambda each: (each.digest in considered, not each.note))[:_MOST_COMPARED]
        # A copy of the learner is used, so that the run's own does not keep the prior of the unrevised guide.
        cases = cases_of(compared, replace(self.learner), str(self.plan.teacher))
        if any(case.confused and case.remark.digest not in considered for case in cases):
            cases.sort(key=lambda case: (not case.confused, case.remark.digest in considered, not case.is_answered))
            job = self._job("Revising the guide")
            requests = to_revise(job, self.learner.compute, guide, cases[:_MOST_CASES])
            drafts, settled = self._ask(job, requests)
            if not settled:
                return
            guide.written.revisions += self._revisions(guide, drafts)
        guide.written.considered = [remark.digest for remark in remarks]
        self._save(guide)

    def _revisions(self, guide: Guide, drafts: dict[str, Draft]) -> list[Revision]:
        """Turn the replies into revisions, and show each. The user's own words stay, and the reply follows them."""
        revisions, described = [], guide.descriptions
        for name, draft in drafts.items():
            given, before = guide.given.get(name, ""), described.get(name, "")
            added = draft.description.removeprefix(given).strip().removeprefix(_ADDITION.strip()).strip()
            after = given + _ADDITION * bool(given and added) + added
            if after != before:
                revisions.append(Revision(by=self._model, label=name, before=before, after=after, given=given))
                logger.info(f"The LLM has revised {name!r} from {before!r} to {after!r}")
        return revisions

    def _job(self, title: str) -> Job:
        """Return a side job. A batch may take a day, so its few requests are ordinary ones."""
        plan = self.plan.for_side_job("llm", batch=False).for_side_job("run", retry_failed=True)
        return replace(Job.of(title, plan, self._store), other_work=1)

    def _ask(self, job: Job, requests: list[GuideRequest]) -> tuple[dict[str, Draft], list[str]]:
        """Return what the replies say, and the classes that need not be asked about again."""
        store, config, sent = self._store, self.plan.config, [each.request for each in requests]
        key = fingerprint(self._model, [request.prompt.text for request in sent])
        job = replace(job, parts=store.parts(f"{GUIDE_REQUESTS}/{key}"))
        # Half a guide would favour the classes that it describes, and it would leave nothing for the questions.
        if not (job.parts.folder.exists() or fits_under_caps(sent, store.folder, config)):
            logger.info(f"{job.title} is left out, since {config.policy.named_caps} may have no room for it")
            return {}, []
        store.folder.delete(METRICS)
        outcomes: list[Outcome] = []
        most = self.plan.graph.manifest.nodes
        for start in range(0, len(sent), most):
            outcomes += ask_aside(self.session, replace(job, round=start), sent[start : start + most])
        add_guide_cost(store, job.parts)
        drafts: dict[str, Draft] = {}
        settled = []
        for each, outcome in zip(requests, outcomes, strict=True):
            reply = f"{each.request.prompt.reply_start} {outcome.text}"
            drafts |= read_drafts(reply, store.manifest.classes, each.classes)
            settled += [] if outcome.may_be_repeated else each.classes
        if error := next((outcome.error for outcome in outcomes if outcome.error), None):
            logger.warning(f"{job.title} failed for some categories: {error} To ask again, add run.retry_failed=true.")
        if not settled:
            store.folder.delete(GUIDE_REQUESTS)
        return drafts, settled

    def _save(self, guide: Guide) -> None:
        guide.written.save(self._store.folder)
        write_table(self._store)
        self._store.folder.delete(GUIDE_REQUESTS)
