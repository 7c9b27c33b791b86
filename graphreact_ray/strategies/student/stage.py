"""From a run's answers and labels to its predictions. Every policy shares this, and it asks no LLM."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from graphreact_ray.execution.compute import Compute
from graphreact_ray.graph.format import Graph
from graphreact_ray.runs.answers import CASCADE_FOLDER, IS_ANSWER, Answers
from graphreact_ray.runs.audit import Audit
from graphreact_ray.runs.evidence import Evidence
from graphreact_ray.runs.parts import NO_ANSWER, Part, Parts, probabilities_of
from graphreact_ray.runs.reviews import AUDIT, TEACH, Reviews
from graphreact_ray.runs.stored_run import Run
from graphreact_ray.strategies.student import stored
from graphreact_ray.strategies.student.confidence import Recalibration
from graphreact_ray.strategies.student.constants import CascadeConstants
from graphreact_ray.strategies.student.features import FeatureReader
from graphreact_ray.strategies.student.fitting import fit_student
from graphreact_ray.strategies.student.model import Examples
from graphreact_ray.strategies.student.noise import remove_class_bias
from graphreact_ray.strategies.student.prior_stage import find_prior, sample_nodes
from graphreact_ray.strategies.student.smoothing import smoothed_store
from graphreact_ray.strategies.student.spreading import Predictor, Spreader
from graphreact_ray.strategies.student.verdict import prior_warnings, teacher_warnings


@dataclass
class StudentStage:
    compute: Compute
    run: Run
    evidence: Evidence
    nodes: np.ndarray  # the selected ones
    summary: dict[str, Any] = field(default_factory=dict)  # what the metrics say of the student

    @property
    def graph(self) -> Graph:
        return self.compute.client.graph

    @property
    def classes(self) -> int:
        return len(self.run.manifest.classes)

    @cached_property
    def constants(self) -> CascadeConstants:
        return stored.read_constants(self.run.folder / CASCADE_FOLDER)

    @cached_property
    def reviews(self) -> Reviews:
        return Reviews.read(self.run)

    @cached_property
    def known(self) -> dict[int, int]:
        """The labels that teach. A node in an audit is never among them."""
        audited = self.reviews.labels(AUDIT)
        labels = self.evidence.labels | self.reviews.labels(TEACH)
        return {node: label for node, label in sorted(labels.items()) if node not in audited}

    @cached_property
    def features(self) -> FeatureReader:
        prior, summary = find_prior(self.compute, self.evidence.descriptions, self.constants, self.run.folder)
        self.summary |= summary
        hops = self.constants.smoothing.hops
        smoothed = smoothed_store(self.compute, self.graph, summary["smoothing"], hops, self.run.folder)
        return FeatureReader(self.compute.client, smoothed, prior)

    def store_prior(self) -> None:
        """With its constants, for resuming and for `explain`."""
        folder = self.run.folder / CASCADE_FOLDER
        folder.write_json(stored.CONSTANTS, self.constants.model_dump())
        self.features.prior.save(folder, stored.PRIOR)

    def fit(self, answers: Answers, own: Parts | None = None) -> Predictor:
        """With `own`, a node's own answer in those parts counts beside the student."""
        read = self.features.read
        nodes = np.array(list(self.known), int)
        labelled = read(nodes)
        if own:
            rows = own.rows_of(nodes, self.nodes).filter(IS_ANSWER)
            labelled = replace(labelled, answers=probabilities_of(nodes, rows, self.classes))
        one_hot = np.array(list(self.known.values()), int)[:, None] == np.arange(self.classes)
        known = Examples(labelled, one_hot.astype(np.float32))
        taught = Examples(read(answers.nodes), remove_class_bias(answers.probabilities))
        sample = sample_nodes(self.graph, self.constants.prior) if len(answers.nodes) or self.known else answers.nodes
        student = fit_student(self.features.prior, read(sample), taught, known, self.constants)

        said = answers.probabilities.argmax(1)
        weight = student.teacher_weight
        self.summary["llm_trust"] = weight if len(said) else None
        self.summary["warnings"] = [
            *prior_warnings(self.graph.manifest, self.features.prior, self.evidence.descriptions),
            *teacher_warnings(self.graph.manifest, said, taught.nodes.prior.argmax(1), weight),
        ]
        return Predictor(self.classes, self.features, student)

    def spread(self, predictor: Predictor, asked: Part | Parts) -> None:
        """Judge the predictor on the audit, and write the parts that the run lacks."""
        audited = self.reviews.labels(AUDIT)
        recalibration = self._judge(predictor, audited, asked) if audited else Recalibration()
        spreader = Spreader(self.compute.client, predictor, self.run.parts(), self.known | audited, recalibration)
        spreader.spread(self.compute, self.nodes, asked)

    def _judge(self, predictor: Predictor, audited: dict[int, int], asked: Part | Parts) -> Recalibration:
        nodes = np.array(list(audited))
        truth = np.array(list(audited.values()))
        probabilities = predictor(nodes, asked.rows_of(nodes, self.nodes) if isinstance(asked, Parts) else pa.table({}))
        answered = probabilities.any(1)
        predicted = np.where(answered, probabilities.argmax(1), NO_ANSWER)
        recalibration = Recalibration.fit(probabilities.max(1)[answered], (predicted == truth)[answered])
        confidence = recalibration(probabilities).max(1).astype(np.float32) * answered
        Audit(nodes, truth, predicted, confidence).write(self.run)
        return recalibration
