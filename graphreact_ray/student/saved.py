"""Saving and loading a fitted student, with all that is needed to apply it, as a folder of JSON and safetensors."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from pydantic import BaseModel, field_validator

from graphreact_ray.errors import ConfigError, InputError
from graphreact_ray.graph.text_layout import TextLayout
from graphreact_ray.labels.recalibration import Recalibration
from graphreact_ray.labels.reliability import Reliability
from graphreact_ray.labels.space import LabelSpace, reordered
from graphreact_ray.labels.tag_space import TagSpace
from graphreact_ray.registry import Registry
from graphreact_ray.run.store import Store
from graphreact_ray.storage import Folder, fingerprint
from graphreact_ray.student.constants import CascadeConstants
from graphreact_ray.student.growing import GrowingStudent
from graphreact_ray.student.interface import Features, Student
from graphreact_ray.student.linear.student import LinearStudent
from graphreact_ray.student.prior import Prior
from graphreact_ray.student.tags import TagStudent

FORMAT = 3
STUDENT_FILE = "student.json"
STUDENTS: Registry[type[Student]] = Registry({"growing": GrowingStudent, "linear": LinearStudent, "tags": TagStudent})
WEIGHTS_FILE = "student.safetensors"
_FAINT = 1e-3  # A node with nothing to go by keeps this share of its probabilities, so that it still has a label.


def register_student(student: type[Student]) -> type[Student]:
    """A decorator that makes `policy.student=<the class's name>` choose this class."""
    return STUDENTS.add(student)


def student_name(asked: str, space: LabelSpace) -> str:
    """Return the name of the student to use.

    Each built-in student handles either one label a node or several, so one of the wrong kind is swapped for the other.
    """
    if asked not in ("growing", "linear", "tags"):
        return asked
    return "tags" if space.multi_label else "growing" if asked == "tags" else asked


class StudentManifest(BaseModel):
    format: int = FORMAT
    student: str | None = "linear"  # None where there is only the prior
    classes: list[str]
    multi_label: bool = False
    embedding: dict[str, Any]  # as in the graph's manifest
    width: int
    text_layout: TextLayout = TextLayout()  # likewise
    smoothing: float  # the neighbours' weight
    uses_own_answers: bool  # whether the teacher's answer for a node is one of the student's inputs
    constants: CascadeConstants = CascadeConstants()
    recalibration: Recalibration = Recalibration()
    teachers: dict[str, Reliability] = {}  # by name
    numbers: dict[str, Any] = {}  # the student's saved values that are not arrays
    weights: str | None = None  # The digest of the weights' file, which reveals a student that was only half replaced.

    @field_validator("embedding")
    @classmethod
    def _complete(cls, value: dict[str, Any]) -> dict[str, Any]:
        return value | {name: value[name] for name in ("model", "max_tokens", "prefix")}

    @property
    def space(self) -> LabelSpace:
        return TagSpace(self.classes) if self.multi_label else LabelSpace(self.classes)


@dataclass(frozen=True)
class Fitted:
    """A fitted student with its prior and manifest. It keeps the order of classes that it was fitted with."""

    manifest: StudentManifest
    prior: Prior
    student: Student

    def probabilities(self, nodes: Features, classes: list[str]) -> np.ndarray:
        """Return probabilities before any recalibration. They and `nodes.answers` follow the order of `classes`."""
        if nodes.answers is not None:
            nodes = replace(nodes, answers=reordered(nodes.answers, classes, self.manifest.classes))
        found = np.asarray(self.student.probabilities(nodes))
        if found.shape != nodes.prior.shape or not (
            (abs(found - 0.5) <= 0.51).all() if self.manifest.multi_label else np.allclose(found.sum(1), 1, atol=0.01)
        ):
            raise ConfigError(f"Student {self.manifest.student} must give a probability for each node and class.")
        if nodes.is_blank is not None and nodes.answers is None:
            even = 0 if self.manifest.multi_label else (1 - _FAINT) / found.shape[1]
            found = np.where(nodes.is_blank[:, None], _FAINT * found + even, found)
        return reordered(found, self.manifest.classes, classes)

    def save(self, folder: Folder) -> None:
        values = {f"prior.{name}": array for name, array in self.prior.arrays.items()} | self.student.save()
        for name in (name for name, value in values.items() if np.asarray(value).dtype.kind not in "biuf"):
            raise ConfigError(f"Student {self.manifest.student} can save only arrays and numbers, and not {name}.")
        arrays = {name: np.asarray(value) for name, value in values.items() if np.ndim(value)}
        arrays = {name: array.astype(np.float32) if array.dtype == float else array for name, array in arrays.items()}
        folder.write_tensors(WEIGHTS_FILE, arrays)
        numbers = {name: np.asarray(value).item() for name, value in values.items() if name not in arrays}
        folder.write_json(
            STUDENT_FILE, self.manifest.model_dump() | {"numbers": numbers, "weights": folder.digest(WEIGHTS_FILE)}
        )

    @classmethod
    def load(cls, folder: Folder, or_prior: bool = False) -> "Fitted":
        """Load a student. With `or_prior`, the prior stands in for one whose class has not been registered."""
        manifest = folder.read_manifest(STUDENT_FILE, StudentManifest, "student")
        is_prior = manifest.student is None or (or_prior and manifest.student not in STUDENTS)
        kind = Student if is_prior else STUDENTS.find(str(manifest.student), "policy.student")
        values = folder.read_tensors(WEIGHTS_FILE) | manifest.numbers
        damaged = InputError(f"The student in {folder} is damaged. Restore it, or save it again.")
        if manifest.weights not in (None, folder.digest(WEIGHTS_FILE)):
            raise damaged
        try:
            prior = Prior(
                **{each.name: values.pop(key) for each in fields(Prior) if (key := f"prior.{each.name}") in values}
            )
            student = kind(prior, manifest.constants)
            student.load({} if is_prior else values)
            blank = np.zeros((1, manifest.width), np.float32)
            student.probabilities(Features.of(prior, blank, blank)).reshape(len(manifest.classes))  # Shapes must agree.
        except (AttributeError, LookupError, TypeError, ValueError):
            raise damaged from None
        return cls(manifest, prior, student)


def stored_student(store: Store) -> Fitted | None:
    folder = store.student()
    return Fitted.load(folder, or_prior=True) if folder.exists(STUDENT_FILE) else None


def stored_constants(store: Store) -> CascadeConstants:
    """Return the constants of the run's student, or the defaults if it has none that today's method fitted.

    The weights are not read, since a run that was stopped may have replaced them and not yet the manifest.
    """
    folder = store.student()
    if not folder.exists(STUDENT_FILE):
        return CascadeConstants()
    manifest = folder.read_manifest(STUDENT_FILE, StudentManifest, "student")
    return manifest.constants if manifest.format == FORMAT else CascadeConstants()


def student_digest(folder: Folder) -> str:
    if not folder.exists(STUDENT_FILE):
        return ""
    manifest = folder.read_json(STUDENT_FILE)
    numbers = manifest.pop("numbers", {})
    return fingerprint(manifest, numbers, folder.digest(WEIGHTS_FILE))
