"""Policy `cascade`: a prior for every node, rounds of LLM answers, and a student that spreads them."""

import asyncio
import itertools
import logging
from dataclasses import replace

import numpy as np
import pyarrow as pa

from graphreact_ray.errors import RunError
from graphreact_ray.execution.job import Job
from graphreact_ray.execution.serving import derived_store
from graphreact_ray.execution.session import Session
from graphreact_ray.graph.client import GraphClient
from graphreact_ray.graph.format import VectorStore
from graphreact_ray.runs.parts import PREDICTIONS, TRACES, Part, probability_matrix, spent_tokens
from graphreact_ray.runs.stored_run import Run
from graphreact_ray.strategies.cascade import stored
from graphreact_ray.strategies.cascade.budget import round_size
from graphreact_ray.strategies.cascade.classifier import LinearClassifier
from graphreact_ray.strategies.cascade.noise import NoiseModel, remove_class_bias
from graphreact_ray.strategies.cascade.smoothing import smooth_graph
from graphreact_ray.strategies.cascade.spreading import NO_ANSWER, Spreader
from graphreact_ray.strategies.cascade.start import find_start
from graphreact_ray.strategies.cascade.student import LabelledVectors, fit_student, uncertainty

logger = logging.getLogger(__name__)
_FEWEST_CANDIDATES, _CANDIDATES_A_PICK = 40_000, 8
_BLOCK = 8192
_NODES = "nodes.npy"


class Cascade:
    """Each stage stores its result in the run, and a resumed run takes it from there."""

    def __init__(self, session: Session, run: Run, job: Job) -> None:
        self._session, self._run, self._job, self._folder = session, run, job, run.folder / stored.FOLDER
        self._client = GraphClient(job.graph, session.serve(job.graph, job.config, run.folder).graph_shards)
        if not self._folder.exists(stored.SUMMARY):
            start = find_start(self._client, job.evidence, self._smoothed)
            start.prior.save(self._folder, stored.PRIOR)
            self._folder.write_json(
                stored.SUMMARY, {"edge_agreement": start.edge_agreement, "smoothing": start.smoothing}
            )
        self._summary = self._folder.read_json(stored.SUMMARY)
        self._store, self._prior = (
            self._smoothed(self._summary["smoothing"]),
            LinearClassifier.load(self._folder, stored.PRIOR),
        )
        known = job.evidence.labels
        self._known = LabelledVectors(self._vectors(np.array(list(known))), np.array(list(known.values()), dtype=int))
        self._asked = job.parts.tabulate([])

    def label(self, nodes: np.ndarray) -> None:
        self._ask_in_rounds(np.setdiff1d(nodes, list(self._job.evidence.labels)))
        answers = self._answers()
        answered, asked = int((answers != NO_ANSWER).sum()), len(answers)
        if answered < asked:
            first = self._asked.predictions["error"].drop_null()[0]
            if not answered and asked > 1:
                raise RunError(
                    f"Every trajectory failed, the first with: {first}. Remove the cause and add run.retry_failed=true."
                )
            logger.warning(
                "%d trajectories failed, so their nodes get spread labels. The first error: %s", asked - answered, first
            )
        if self._summary.get("answered") != answered:  # Retried trajectories change every label.
            for kind in (PREDICTIONS, TRACES):
                self._run.folder.delete(kind)
            student, noise = self._fit_student()
            student.save(self._folder, stored.STUDENT)
            self._folder.write_table(
                stored.ANSWERS, pa.table({"node_index": self._asked.predictions["node_index"], "answer": answers})
            )
            self._summary |= {"asked": asked, "answered": answered, "llm_trust": noise and noise.right}
            self._folder.write_json(stored.SUMMARY, self._summary)
        student = LinearClassifier.load(self._folder, stored.STUDENT)
        spreader = Spreader(self._client, self._store, student, self._job.parts, self._job.evidence.labels)
        spreader.spread(nodes, self._asked, answers)

    def _ask_in_rounds(self, candidates: np.ndarray) -> None:
        policy = self._job.config.policy
        for number in itertools.count(1):
            parts = self._run.parts(f"{stored.FOLDER}/round-{number}")
            if not parts.folder.exists(_NODES):
                if (size := round_size(policy, len(candidates), self._costs())) <= 0:
                    return
                parts.folder.write_array(_NODES, self._choose(candidates, size, number))
            nodes = parts.folder.load_array(_NODES)
            # Engines stay warm for the next round, which is about as large.
            more = len(self._asked.predictions) + len(nodes) < min(policy.node_budget, len(candidates))
            self._session.execute(replace(self._job, title=f"Round {number}", parts=parts), nodes, more * len(nodes))
            self._asked = self._asked.updated(Part(parts.whole(PREDICTIONS), parts.whole(TRACES)))

    def _choose(self, candidates: np.ndarray, size: int, number: int) -> np.ndarray:
        """Drawing by value, rather than taking the top, keeps a round from crowding on one boundary."""
        rng, student = np.random.default_rng([self._job.config.select.seed, number]), self._fit_student()[0]
        fresh = np.setdiff1d(candidates, self._asked.predictions["node_index"])
        fresh = rng.permutation(fresh)[: max(_FEWEST_CANDIDATES, _CANDIDATES_A_PICK * size)]
        blocks = (self._vectors(fresh[at : at + _BLOCK]) for at in range(0, len(fresh), _BLOCK))
        values = np.concatenate([uncertainty(student, block) for block in blocks])
        return np.sort(fresh[np.argsort(rng.exponential(size=len(fresh)) / values)[:size]])

    def _fit_student(self) -> tuple[LinearClassifier, NoiseModel | None]:
        return fit_student(self._prior, *self._said(), self._known)

    def _said(self) -> tuple[np.ndarray, np.ndarray]:
        """The vectors of the nodes that the LLM answered for, and its probabilities."""
        rows = self._asked.predictions
        vectors = self._vectors(np.asarray(rows["node_index"].filter(rows["label"].is_valid())))
        return vectors, remove_class_bias(
            probability_matrix(rows, len(self._prior.bias)), self._prior.probabilities(vectors)
        )

    def _answers(self) -> np.ndarray:
        answers = np.full(len(self._asked.predictions), NO_ANSWER)
        answers[np.asarray(self._asked.predictions["label"].is_valid())] = self._said()[1].argmax(1)
        return answers

    def _costs(self) -> np.ndarray:
        traces, nodes = self._asked.traces, np.asarray(self._asked.predictions["node_index"])
        steps = spent_tokens(
            {name: np.asarray(traces[name]) for name in traces.column_names if name.endswith("_tokens")}
        )
        return np.bincount(np.searchsorted(nodes, traces["node_index"]), steps, len(nodes))

    def _vectors(self, nodes: np.ndarray) -> np.ndarray:
        blocks = np.array_split(nodes, len(nodes) // _BLOCK + 1)
        return np.concatenate([asyncio.run(self._client.vectors(block, self._store)) for block in blocks])

    def _smoothed(self, weight: float) -> VectorStore:
        graph = self._job.graph
        if not weight:
            return graph.text_space
        store = derived_store(graph, stored.store_name(weight), "policy cascade", self._run.folder)
        smooth_graph(graph, weight, store)
        return store
