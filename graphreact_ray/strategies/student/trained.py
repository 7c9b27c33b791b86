"""A fitted student with all that is needed to apply it, as a folder of JSON and safetensors."""

import hashlib
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, field_validator

from graphreact_ray.errors import InputError
from graphreact_ray.storage import Folder, fingerprint
from graphreact_ray.strategies.student.classifier import LinearClassifier
from graphreact_ray.strategies.student.confidence import Recalibration
from graphreact_ray.strategies.student.constants import CascadeConstants
from graphreact_ray.strategies.student.linear import Affine
from graphreact_ray.strategies.student.model import Features, OtherDetector, Student, Taught

FORMAT = 1
MANIFEST = "student.json"
_WEIGHTS = "student.safetensors"
_NOT_BY_CLASS = ("prior.centre", "other.weights")  # Every other array has a class on its last axis.


class StudentManifest(BaseModel):
    format: int = FORMAT
    classes: list[str]
    embedding: dict[str, Any]  # as in the graph's manifest
    width: int
    smoothing: float  # the neighbours' weight
    uses_own_answers: bool  # whether a node's own answer counts beside the student
    constants: CascadeConstants
    recalibration: Recalibration = Recalibration()

    @field_validator("embedding")
    @classmethod
    def _complete(cls, value: dict[str, Any]) -> dict[str, Any]:
        return value | {name: value[name] for name in ("model", "max_tokens", "prefix")}


@dataclass(frozen=True)
class TrainedStudent:
    manifest: StudentManifest
    student: Student

    @property
    def prior(self) -> LinearClassifier:
        return self.student.taught.prior

    @property
    def digest(self) -> str:
        arrays, numbers = _flattened(self.student)
        return fingerprint(
            self.manifest.model_dump(), numbers, hashlib.sha256(safetensors.numpy.save(arrays)).hexdigest()
        )

    def probabilities(self, own: np.ndarray, smoothed: np.ndarray) -> np.ndarray:
        return self.manifest.recalibration(self.student.probabilities(Features.of(self.prior, own, smoothed)))

    def with_classes(self, classes: list[str]) -> "TrainedStudent":
        """The same student, for its classes in another order."""
        order = [self.manifest.classes.index(name) for name in classes]
        arrays, numbers = _flattened(self.student)
        arrays = {name: array if name in _NOT_BY_CLASS else array[..., order] for name, array in arrays.items()}
        if self.student.other:
            numbers["other.column"] = order.index(self.student.other.column)
        manifest = self.manifest.model_copy(update={"classes": classes})
        return TrainedStudent(manifest, _assembled(arrays | numbers, manifest.constants))

    def save(self, folder: Folder) -> None:
        arrays, numbers = _flattened(self.student)
        with folder.writing(_WEIGHTS) as path:
            path.write_bytes(safetensors.numpy.save(arrays))
        folder.write_json(MANIFEST, self.manifest.model_dump() | {"numbers": numbers})

    @classmethod
    def load(cls, folder: Folder) -> "TrainedStudent":
        stored = folder.read_manifest(MANIFEST, "student", FORMAT, "student")
        try:
            manifest = StudentManifest(**stored)
            values = safetensors.numpy.load(folder.read_bytes(_WEIGHTS)) | stored["numbers"]
            trained = cls(manifest, _assembled(values, manifest.constants))
            blank = np.zeros((1, manifest.width), np.float32)
            trained.probabilities(blank, blank).reshape(len(manifest.classes))  # It fails unless all shapes agree.
        except (safetensors.SafetensorError, AttributeError, LookupError, TypeError, ValueError):
            raise InputError(f"The student in {folder} is damaged. Restore it, or save it again.") from None
        return trained


def _flattened(student: Student) -> tuple[dict[str, np.ndarray], dict[str, float]]:
    """Its arrays and its single numbers, by dotted names."""
    values = _values(student.taught.prior, "prior.") | _values(student, "")
    arrays = {name: np.ascontiguousarray(value, np.float32) for name, value in values.items() if np.ndim(value)}
    return arrays, {name: np.asarray(value).item() for name, value in values.items() if name not in arrays}


def _values(model: Any, prefix: str) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in vars(model).items():
        if value is not None and name not in ("prior", "constants"):  # Those two are shared, and stored once.
            values |= _values(value, f"{prefix}{name}.") if is_dataclass(value) else {f"{prefix}{name}": value}
    return values


def _assembled(values: dict[str, Any], constants: CascadeConstants) -> Student:
    def build(kind: type, prefix: str, **given: Any) -> Any:
        found = {field.name: values[prefix + field.name] for field in fields(kind) if prefix + field.name in values}
        return kind(**found, **given) if found else None

    def taught(prefix: str) -> Any:
        parts = {name: build(Affine, f"{prefix}{name}.") for name in ("imitation", "clusters")}
        return build(Taught, prefix, prior=build(LinearClassifier, "prior."), constants=constants.student, **parts)

    other = build(OtherDetector, "other.", names=build(Affine, "other.names."))
    student: Student = build(Student, "", untaught=taught("untaught."), taught=taught("taught."), other=other)
    return student
