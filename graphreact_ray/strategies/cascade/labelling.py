"""A cascade's stages in order: a prior for every node, rounds of LLM answers, and a student that spreads them."""

import itertools
import logging
from typing import Any

import numpy as np
import pyarrow as pa

from graphreact_ray.errors import RunError
from graphreact_ray.execution.job import Job
from graphreact_ray.execution.session import Session
from graphreact_ray.runs.parts import NO_ANSWER, PREDICTIONS, TRACES, Part, probability_matrix, spent_tokens
from graphreact_ray.runs.plan import Plan
from graphreact_ray.runs.stored_run import Run
from graphreact_ray.runtime.event_loop import block_on
from graphreact_ray.strategies.cascade import stored
from graphreact_ray.strategies.cascade.budget import round_size
from graphreact_ray.strategies.cascade.classifier import LinearClassifier
from graphreact_ray.strategies.cascade.noise import NoiseModel, remove_class_bias
from graphreact_ray.strategies.cascade.prior_stage import find_prior
from graphreact_ray.strategies.cascade.smoothing import smoothed_store
from graphreact_ray.strategies.cascade.spreading import Spreader
from graphreact_ray.strategies.cascade.student import LabelledVectors, fit_student, uncertainty

logger = logging.getLogger(__name__)
_BLOCK = 8192
_ROUND_NODES = "nodes.npy"


class CascadeLabelling:
    """Each stage stores its result in the run, and a resumed run takes it from there."""

    def __init__(self, session: Session, plan: Plan, run: Run) -> None:
        self._session = session
        self._plan = plan
        self._run = run
        self._folder = run.folder / stored.FOLDER
        self._compute = session.compute(plan, run.folder)
        self._constants = stored.read_constants(self._folder)
        self._folder.write_json(stored.CONSTANTS, self._constants.model_dump())
        if not self._folder.exists(stored.SUMMARY):
            self._store_prior()
        self._summary: dict[str, Any] = self._folder.read_json(stored.SUMMARY)
        self._prior = LinearClassifier.load(self._folder, stored.PRIOR)
        hops = self._constants.smoothing.hops
        self._smoothed = smoothed_store(self._compute, plan.graph, self._summary["smoothing"], hops, run.folder)
        known = plan.evidence.labels
        self._known = LabelledVectors(self._vectors(np.array(list(known))), np.array(list(known.values()), dtype=int))
        self._asked = run.parts().tabulate([])  # the teacher's rows so far, in node order

    def label(self) -> dict[str, Any]:
        """Returns the cascade's summary."""
        known = self._plan.evidence.labels
        self._ask_in_rounds(np.setdiff1d(self._plan.nodes, list(known)))
        answers = self._answers()
        answered = int((answers != NO_ANSWER).sum())
        self._report_failures(answered)
        if self._summary.get("answered") != answered:  # Retried trajectories change every label.
            self._run.folder.delete(PREDICTIONS)
            self._run.folder.delete(TRACES)
            self._store_student(answers, answered)
        student = LinearClassifier.load(self._folder, stored.STUDENT)
        spreader = Spreader(self._compute.client, self._smoothed, student, self._run.parts(), known)
        spreader.spread(self._compute, self._plan.nodes, self._asked, answers)
        return self._summary

    def _store_prior(self) -> None:
        prior, summary = find_prior(self._compute, self._plan, self._constants, self._run.folder)
        prior.save(self._folder, stored.PRIOR)
        self._folder.write_json(stored.SUMMARY, summary)

    def _ask_in_rounds(self, candidates: np.ndarray) -> None:
        policy = self._plan.config.policy
        for number in itertools.count(1):
            job = Job.of(f"Round {number}", self._plan, self._run, f"{stored.FOLDER}/round-{number}")
            if not job.parts.folder.exists(_ROUND_NODES):
                size = round_size(policy, len(candidates), self._costs(), self._constants.rounds)
                if size <= 0:
                    return
                job.parts.folder.write_array(_ROUND_NODES, self._choose(candidates, size, number))
            nodes = job.parts.folder.load_array(_ROUND_NODES)
            is_last = len(self._asked.predictions) + len(nodes) >= min(policy.node_budget, len(candidates))
            # Engines stay warm for the next round, which is about as large.
            self._session.execute(job, nodes, upcoming=0 if is_last else len(nodes))
            self._asked = self._asked.updated(Part(job.parts.whole(PREDICTIONS), job.parts.whole(TRACES)))

    def _choose(self, candidates: np.ndarray, size: int, number: int) -> np.ndarray:
        """Drawing by uncertainty, rather than taking the top, keeps a round from crowding on one boundary."""
        constants = self._constants.rounds
        rng = np.random.default_rng([self._plan.config.select.seed, number])
        student, _ = self._fit_student()
        fresh = np.setdiff1d(candidates, self._asked.predictions["node_index"])
        fresh = rng.permutation(fresh)[: max(constants.fewest_candidates, constants.candidates_a_pick * size)]
        blocks = (self._vectors(fresh[at : at + _BLOCK]) for at in range(0, len(fresh), _BLOCK))
        weights = np.concatenate([uncertainty(student, block) for block in blocks])
        return np.sort(fresh[np.argsort(rng.exponential(size=len(fresh)) / weights)[:size]])

    def _report_failures(self, answered: int) -> None:
        failed = len(self._asked.predictions) - answered
        if not failed:
            return
        first = self._asked.predictions["error"].drop_null()[0]
        if not answered and failed > 1:
            raise RunError(
                f"Every trajectory failed, the first with: {first}. Remove the cause and add run.retry_failed=true."
            )
        logger.warning("%d trajectories failed, so their nodes get spread labels. The first error: %s", failed, first)

    def _store_student(self, answers: np.ndarray, answered: int) -> None:
        student, noise = self._fit_student()
        student.save(self._folder, stored.STUDENT)
        table = pa.table({"node_index": self._asked.predictions["node_index"], "answer": answers})
        self._folder.write_table(stored.ANSWERS, table)
        self._summary |= {"asked": len(answers), "answered": answered, "llm_trust": noise and noise.right}
        self._folder.write_json(stored.SUMMARY, self._summary)

    def _fit_student(self) -> tuple[LinearClassifier, NoiseModel | None]:
        vectors, said = self._said()
        return fit_student(self._prior, vectors, said, self._known, self._constants)

    def _said(self) -> tuple[np.ndarray, np.ndarray]:
        """The vectors of the nodes that the teacher answered for, and its probabilities."""
        rows = self._asked.predictions
        vectors = self._vectors(np.asarray(rows["node_index"].filter(rows["label"].is_valid())))
        probabilities = probability_matrix(rows, len(self._prior.bias))
        return vectors, remove_class_bias(probabilities, self._prior.probabilities(vectors), self._constants.noise)

    def _answers(self) -> np.ndarray:
        _, said = self._said()
        answers = np.full(len(self._asked.predictions), NO_ANSWER)
        answers[np.asarray(self._asked.predictions["label"].is_valid())] = said.argmax(1)
        return answers

    def _costs(self) -> np.ndarray:
        """The tokens spent on each node that was asked."""
        traces = self._asked.traces
        nodes = np.asarray(self._asked.predictions["node_index"])
        counts = {name: np.asarray(traces[name]) for name in traces.column_names if name.endswith("_tokens")}
        return np.bincount(np.searchsorted(nodes, traces["node_index"]), spent_tokens(counts), len(nodes))

    def _vectors(self, nodes: np.ndarray) -> np.ndarray:
        blocks = np.array_split(nodes, len(nodes) // _BLOCK + 1)
        return np.concatenate([block_on(self._compute.client.vectors(block, self._smoothed)) for block in blocks])
