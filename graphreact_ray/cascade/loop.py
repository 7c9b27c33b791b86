"""Policy `cascade`: teachers answer for a few nodes, and a student labels all. `docs/method.md` explains it."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.cascade.outdated import Outdated
from graphreact_ray.cascade.questions import (
    MOST_BATCHES,
    RANDOM_START,
    WORST_CASE,
    affordable,
    first_round,
    fitting,
    pool_size,
    question_order,
    reopened,
    round_around,
)
from graphreact_ray.cascade.summary import check_failures
from graphreact_ray.cascade.teachers.asking import Asker
from graphreact_ray.cascade.teachers.groups import GroupTeacher
from graphreact_ray.cascade.teachers.interface import TEACHERS, Teacher
from graphreact_ray.cascade.teachers.recording import named, recordings
from graphreact_ray.cascade.teachers.schedule import Schedule
from graphreact_ray.cascade.teachers.trajectories import TrajectoryTeacher
from graphreact_ray.config.schema import RECORDED
from graphreact_ray.errors import BudgetSpent, logger
from graphreact_ray.execution.job import Job
from graphreact_ray.execution.session import Session
from graphreact_ray.labels.annotations import (
    ASKED,
    FAILED_TEMPORARILY,
    HAS_LABEL,
    IS_OPEN,
    SECOND_LOOK,
    among,
    annotated_by,
)
from graphreact_ray.labels.people import TEACHES
from graphreact_ray.reasoning.policies import graphreact, most_calls
from graphreact_ray.run.ledger import costs_by_node
from graphreact_ray.run.plan import Plan
from graphreact_ray.run.store import ANNOTATIONS, METRICS
from graphreact_ray.student.answers import ANSWER_COLUMNS, sampled_answers
from graphreact_ray.student.asking_order import by_doubt, spread_out
from graphreact_ray.student.learning import Learner
from graphreact_ray.student.saved import Fitted

_TRIAL = 4 * RANDOM_START


def ask(session: Session, plan: Plan, learner: Learner, asker: Asker) -> None:
    """Ask the teachers in rounds until the budget is used.

    No teacher is asked about a node twice, except for a second look, after a failure, or after the classes or
    the instructions change.
    """
    rounds = _begin(session, plan, learner, asker)
    if not rounds:
        return
    with rounds.schedule or nullcontext():
        rounds.resume()
        if plan.policy and plan.config.llm.batch:
            rounds.ask_in_batches()
        else:
            rounds.ask()
    check_failures(asker.asked(rounds.counted), plan.config.run)


def expected_questions(session: Session, plan: Plan, learner: Learner, asker: Asker) -> np.ndarray:
    """Return the nodes that the rest of the budget would go to, in order, judging by what is known now."""
    rounds = _begin(session, plan, learner, asker)
    return rounds.expected() if rounds else plan.nodes[:0]


def _begin(session: Session, plan: Plan, learner: Learner, asker: Asker) -> "_Rounds | None":
    """Store the recorded answers that are free of the budget. Return the rounds, or None if nothing may be asked."""
    policy = plan.config.policy
    order = question_order(plan.nodes, plan.config.select.seed, learner.people.nodes(TEACHES))
    answers = plan.evidence.answers
    if answers and not plan.evidence.names_teachers:
        answers = named(answers, asker.parts.whole(ANNOTATIONS, ["node_index", "label", "by", "purpose"]))
    recorded = recordings(answers)
    teachers: list[Teacher] = [*recorded]
    counted = annotated_by(*(teacher.name for teacher in teachers))
    # If another teacher is to be asked, all recorded answers are taken, and none counts towards the budget.
    taken = asker.asked(counted)["node_index"] if policy.teacher == RECORDED else order
    for recording in recorded:
        asker.ask(recording, np.intersect1d(recording.differs_from(asker.asked(annotated_by(recording.name))), taken))
    if not policy.asks:
        return None
    last = order[:0]
    llm = trajectories(session, plan, learner, "Asking") if plan.policy else None
    if policy.teacher != RECORDED:
        teachers = [llm or TEACHERS[policy.followed]()]
        counted = annotated_by(teachers[0].name) & (pc.field("purpose") == ASKED)
        order = order[~np.isin(order, asker.asked(annotated_by(teachers[0].name) & ~counted)["node_index"])]
        # The recorded answers may be this teacher's own, so their nodes are asked about last.
        if not plan.evidence.names_teachers:
            last = np.asarray(answers["node_index"])
    if not teachers:  # The file of recorded answers has gone.
        return None
    order = order[np.isin(order, np.concatenate([teacher.can_answer(order) for teacher in teachers]))]
    schedule = Schedule(llm, asker) if llm else None
    return _Rounds(plan, learner, asker, teachers, llm, schedule, counted, order, last)


@dataclass(frozen=True)
class _State:
    """Where the questions stand before a round."""

    asked: np.ndarray  # the nodes that have counted towards the budget or are under way, ascending
    fresh: np.ndarray  # the nodes that may be asked about next
    is_urgent: bool  # whether `fresh` has the nodes that a change of the classes or the instructions left unsettled
    wanted: int  # how many of `fresh` the budget has room for


@dataclass
class _Rounds:
    plan: Plan
    learner: Learner
    asker: Asker
    teachers: list[Teacher]  # There are several only where the answers are recorded.
    llm: TrajectoryTeacher | None  # The teacher, if it is an LLM.
    schedule: Schedule | None  # of that LLM's rounds
    counted: pc.Expression  # the annotations that count towards the budget
    order: np.ndarray  # the nodes that may be asked about, in random order
    last: np.ndarray  # the nodes that are asked about only after all others

    def resume(self) -> None:
        """Go on with the rounds that an earlier command began, and ask again where it met a passing failure."""
        asker, teacher = self.asker, self.teachers[0]
        with suppress(BudgetSpent):
            if self.schedule:
                self.schedule.collect_submitted()
            else:
                asker.collect_submitted(teacher)
        with suppress(BudgetSpent):
            is_retried = ~HAS_LABEL if self.plan.config.run.retry_failed else FAILED_TEMPORARILY
            failed = teacher.can_answer(np.asarray(asker.asked(self.counted).filter(is_retried)["node_index"]))
            if not self.schedule:
                asker.ask(teacher, failed)
            elif len(failed):
                self.schedule.ask(failed)

    def ask(self) -> None:
        """Ask the rounds, and then take second looks, when the unsure answers are known.

        Whatever the second looks leave under a cap buys more first answers.
        """
        ranking = lru_cache(1)(self._ranking)
        with suppress(BudgetSpent):
            while self._ask_round(ranking) or self._follow_up() or self._finish_rounds():
                pass
        if self._state().wanted:
            logger.info(f"{self.plan.config.policy.named_caps} has room for no more questions. Raise it to ask more.")

    def _ask_round(self, ranking: Callable[[int, int], np.ndarray]) -> bool:
        """Choose the next questions and ask them. Return whether there may be more."""
        policy, state = self.plan.config.policy, self._state()
        if state.is_urgent and self._finish_rounds():  # They may be asking about these very nodes.
            return True
        size = expected = state.wanted
        if size and self.llm and policy.is_capped:
            costs, spent = self._costs()
            size = affordable(policy, size, costs, spent)
            expected = int(min(expected, fitting(policy, costs, spent) if len(costs) else 2 * size))
        if size <= 0:
            return False
        begins, ends = round_around(len(state.asked), False, first_round(policy) if self.llm else RANDOM_START)
        nodes = self._next(state, size, ends, partial(ranking, begins, ends))
        upcoming = max(0, expected - len(nodes))
        if self.schedule:
            self.schedule.add(nodes, upcoming)
        else:
            for teacher in self.teachers:
                self.asker.ask(teacher, teacher.can_answer(nodes), upcoming)
        return True

    def _follow_up(self) -> bool:
        return bool(self.llm and self.schedule and self.llm.follow_up(self.schedule, self.order))

    def _finish_rounds(self) -> bool:
        return bool(self.schedule and self.schedule.finish())

    def _under_way(self) -> np.ndarray:
        return self.schedule.under_way() if self.schedule else self.order[:0]

    def ask_in_batches(self) -> None:
        """Ask the rounds through the Batch API, in at most `MOST_BATCHES` batches.

        The last round that fits takes all the remaining questions, and so does a round that a cap will cut short.
        """
        assert self.schedule
        config = self.plan.config
        rounds_left = max(1, MOST_BATCHES // most_calls(self.plan.policy, config.policy))
        if self.plan.reads_groups:  # Each round is one batch, and the second looks of `graphreact` take another.
            rounds_left = MOST_BATCHES - (self.plan.policy is graphreact)
        while (state := self._state()).wanted:
            rounds_left -= 1
            asked = len(state.asked)
            room = fitting(config.policy, *self._costs())
            if self.plan.reads_groups:  # A cap would cut off whole groups, and so leave out some kinds of node.
                room /= WORST_CASE
            size = int(min(state.wanted, room))
            if size <= 0 or (rounds_left < 0 and size < state.wanted and self.plan.reads_groups):
                break
            begins, ends = round_around(asked, in_batches=True)
            if rounds_left <= 0 or size < state.wanted:
                begins, ends = asked, asked + size
            size = min(size, config.llm.concurrency or size)
            try:
                self.schedule.add(self._next(state, size, ends, partial(self._ranking, begins, ends)))
            except BudgetSpent:
                if rounds_left <= 0 or len(self._state().asked) == asked:
                    break
        with suppress(BudgetSpent):
            while self._follow_up():
                pass
        if state.wanted:
            logger.info(
                f"{config.policy.named_caps} has room for no more questions in this command's batches, since each "
                "request's worst case is set aside. The same command goes on with what is left."
            )

    def expected(self) -> np.ndarray:
        state = self._state()
        asked, ends = len(state.asked), len(state.asked) + state.wanted
        last_begins = round_around(max(0, ends - 1), in_batches=False)[0]
        return self._next(state, state.wanted, ends, partial(self._ranking, asked and max(asked, last_begins), ends))

    def _state(self) -> _State:
        if self.schedule:
            asked = np.union1d(self.schedule.history.nodes(), self._under_way())
        else:
            asked = np.asarray(self.asker.asked(self.counted)["node_index"])
        budget = self.plan.config.policy.node_budget
        if len(outdated := self._still_outdated(budget)):
            return _State(asked, outdated, True, len(outdated))
        urgent, repeats = self._left_open()
        fresh = urgent if len(urgent) else self.order[~np.isin(self.order, asked)]
        wanted = max(0, min(budget - len(asked) - repeats, len(fresh)))
        return _State(asked, fresh, bool(len(urgent)), wanted)

    @cached_property
    def _outdated(self) -> Outdated:
        return Outdated.of(self.plan, self.learner.store, self.learner.prior_of)

    def _still_outdated(self, budget: int) -> np.ndarray:
        """Return the nodes to ask about again under new instructions. One change renews at most `budget` answers."""
        outdated = self._outdated
        if not len(outdated.nodes):
            return outdated.nodes
        wanted = outdated.nodes[np.isin(outdated.nodes, self.order)][: max(0, budget - outdated.renewed)]
        done = self.asker.asked(self.counted & (pc.field("round") >= outdated.since))["node_index"]
        return wanted[~np.isin(wanted, done)]

    def _costs(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the cost of each node asked about, and the total spent, with what is under way or still due."""
        assert self.llm and self.schedule, "only an LLM's cost is counted"
        costs, spent = costs_by_node(self.learner.store, self.llm.name, self.schedule.history.nodes())
        under_way = len(self._under_way()) * costs.sum(0) / max(1, len(costs))
        return costs, spent + under_way + self.llm.owed(self.schedule, self.order)

    def _next(self, state: _State, size: int, ends: int, ranking: Callable[[], np.ndarray]) -> np.ndarray:
        """Return at most `size` nodes to ask about, and no more than bring the questions to the round's end, `ends`."""
        if size >= len(state.fresh) or state.is_urgent:
            return state.fresh[:size]
        ranked = ranking()
        fresh = ranked[~np.isin(ranked, state.asked)]
        return fresh[np.argsort(np.isin(fresh, self.last), kind="stable")][: min(size, ends - len(state.asked))]

    def _left_open(self) -> tuple[np.ndarray, int]:
        """Return the nodes to ask about first after `reclass`, and how many questions have been asked a second time."""
        left_open = self.learner.store.class_history().left_open
        if self.plan.config.policy.teacher == RECORDED or not left_open.round:
            return self.order[:0], 0
        rows = self.asker.parts.whole(ANNOTATIONS, ANSWER_COLUMNS).filter(self.counted)
        answered = rows.filter(HAS_LABEL & (pc.field("stop_reason") != SECOND_LOOK))["node_index"]
        done = rows.filter((pc.field("round") >= left_open.round) | (HAS_LABEL & ~IS_OPEN))["node_index"]
        urgent = reopened(left_open, done.to_pylist())
        return urgent[np.isin(urgent, self.order)], len(answered) - len(answered.unique())

    def _ranking(self, begins: int, ends: int) -> np.ndarray:
        """Return the nodes in the order in which one round asks about them, from what was known when it began.

        The nodes that the student doubts most come first. But a teacher that knows no better than the student is most
        often wrong about just those. So until a teacher has proved itself, it gets typical nodes.
        """
        learner, parts = self.learner, self.asker.parts
        is_finished = pc.field("round") < (self.schedule.history.before if self.schedule else parts.next_round())
        asked = parts.where(self.counted & is_finished, ["by", "purpose"], ["round", "node_index"])
        asked = asked.sort_by([("round", "ascending"), ("node_index", "ascending")])["node_index"].unique()
        earlier = np.append(asked, self._under_way())[:begins]
        pool, rest = np.split(self.order[~np.isin(self.order, earlier)], [pool_size(ends)])
        is_known = HAS_LABEL & is_finished & (~self.counted | among(earlier))
        rows, _ = sampled_answers(parts, learner.people, is_known)
        if not rows:
            return self.order
        fitted = learner.in_task(_student_if_proven, rows, [each.name for each in self.teachers], begins)
        unsampled = parts.where(is_known & among(np.setdiff1d(pool, rows["node_index"])), [], ANSWER_COLUMNS)
        rows = pa.concat_tables([rows, unsampled.sort_by("round")])
        if fitted:
            pool = by_doubt(learner, fitted, pool, rows)
        return np.concatenate([learner.in_task(spread_out, pool, rows, ends - begins, fitted), rest])


def _student_if_proven(learner: Learner, rows: pa.Table, teachers: list[str], asked: int) -> Fitted | None:
    """Return the student, unless the teachers have yet to prove themselves.

    A teacher that follows another was brought in for the hard nodes, so its first questions need no proof.
    """
    weighed = learner.answered_nodes(rows).weighed
    follows_another = any(name not in teachers for name in weighed.teachers) and asked < _TRIAL
    is_proven = any(learner.is_proven(weighed.teachers[name]) for name in teachers if name in weighed.teachers)
    return learner.student(weighed) if follows_another or is_proven else None


def trajectories(session: Session, plan: Plan, learner: Learner, title: str) -> TrajectoryTeacher:
    """Return the LLM teacher. It is not calibrated first, since the student removes the class bias from its answers."""
    if not learner.store.folder.exists(METRICS):
        session.soon(lambda: learner.features)
    job = Job.of(title, plan, learner.store)
    if plan.reads_groups:
        return GroupTeacher(session, job, learner.prior_of, referee=learner.prior_of)
    return TrajectoryTeacher(session, job, learner.prior_of)
