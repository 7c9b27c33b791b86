"""The linear student. It learns from the teacher's answers first, and people's labels then correct it."""

from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np

from graphreact_ray.student.interface import Examples, Features, Student, TrainingSet, some_of
from graphreact_ray.student.linear.fitting import corrected, imitating, unbiased
from graphreact_ray.student.linear.model import Blend, OtherDetector, Taught, without_class
from graphreact_ray.student.linear.other import fit_detector, untaught_detector
from graphreact_ray.student.network import Network
from graphreact_ray.student.regression import Affine


class LinearStudent(Student):
    blend: Blend

    def fit(self, data: TrainingSet) -> None:
        constants = self._constants
        sharpness = np.interp(self._prior.described_share, (0, 1), constants.student.prior_inverse_temperatures)
        untaught = Taught(self._prior, constants.student, float(sharpness))
        self.blend = Blend(untaught, untaught)
        if len(data.answers.nodes):
            taught = imitating(
                untaught, data.read_sample(), with_a_class(data.answers, data.other), data.trust, constants
            )
            self.blend = Blend(untaught, taught)
        if data.other is not None:
            detector = untaught_detector(self._prior, data.read_sample(), data.other, constants.other)
            self.blend = replace(self.blend, other=detector)
        self.refit(data)

    def refit(self, data: TrainingSet) -> None:
        """Keep what the teacher taught, and replace any earlier correction with one from these labels."""
        detector = self.blend.other
        blend = Blend(self.blend.untaught, self.blend.taught, self.blend.network, self.blend.network_share)
        labels = with_a_class(data.labels, data.other)
        if len(labels.nodes):
            answers = unbiased(with_a_class(data.answers, data.other))
            blend = corrected(blend, data.read_sample(), answers, labels, self._constants.student)
        if detector:
            answers = data.answers.take(some_of(len(data.answers.nodes)))
            blend = replace(
                blend, other=fit_detector(detector, answers, data.labels, data.trust, self._constants.other)
            )
        self.blend = blend
        self.trust = blend.teacher_weight

    def probabilities(self, nodes: Features) -> np.ndarray:
        return self.blend.probabilities(nodes)

    def save(self) -> dict[str, Any]:
        return _flattened(self.blend, "")

    def load(self, values: dict[str, Any]) -> None:
        def build(kind: type, prefix: str, **given: Any) -> Any:
            found = {field.name: values[prefix + field.name] for field in fields(kind) if prefix + field.name in values}
            return kind(**found, **given) if found else None

        def taught(prefix: str) -> Any:
            parts = {name: build(Affine, f"{prefix}{name}.") for name in ("imitation", "clusters")}
            return build(Taught, prefix, prior=self._prior, constants=self._constants.student, **parts)

        layers = {name: build(Affine, f"network.{name}.") for name in ("hidden", "output")}
        network = Network(**layers) if layers["hidden"] else None
        other = build(OtherDetector, "other.", names=build(Affine, "other.names."))
        self.blend = build(
            Blend, "", untaught=taught("untaught."), taught=taught("taught."), network=network, other=other
        )


def _flattened(weights: Any, prefix: str) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in vars(weights).items():
        if value is not None and name not in ("prior", "constants"):
            values |= _flattened(value, f"{prefix}{name}.") if is_dataclass(value) else {f"{prefix}{name}": value}
    return values


def with_a_class(examples: Examples, other: int | None) -> Examples:
    """Return the examples that have a real class, without the probability of `other`, which means that none fits."""
    if other is None:
        return examples
    examples = examples.take(examples.classes != other)
    nodes = examples.nodes
    if nodes.answers is not None:
        nodes = replace(nodes, answers=without_class(nodes.answers, other))
    return replace(examples, nodes=nodes, probabilities=without_class(examples.probabilities, other))
