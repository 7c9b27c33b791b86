"""The form that the prior takes: a linear classifier over smoothed vectors."""

from dataclasses import dataclass, fields, replace

import numpy as np
import safetensors.numpy
from scipy.special import softmax

from graphreact_ray.errors import InputError
from graphreact_ray.graph.vectors import unit_rows
from graphreact_ray.storage import Folder

_NEVER = -1e4  # a score


@dataclass(frozen=True)
class LinearClassifier:
    centre: np.ndarray  # the mean text vector
    linear: np.ndarray  # weights on a vector less the centre, whose length grows as the neighbours agree
    angular: np.ndarray  # weights on its direction alone
    bias: np.ndarray
    reliability: np.ndarray  # by class: a guess of a class that is rarely guessed is more often wrong

    def directions(self, vectors: np.ndarray) -> np.ndarray:
        return unit_rows(vectors - self.centre)

    def scores(self, vectors: np.ndarray) -> np.ndarray:
        scores = (vectors - self.centre) @ self.linear + self.directions(vectors) @ self.angular + self.bias
        return np.asarray(scores, dtype=np.float32)

    def probabilities(self, vectors: np.ndarray) -> np.ndarray:
        return np.asarray(softmax(self.scores(vectors), axis=1))

    def shrunk(self, probabilities: np.ndarray, weight: float = 1) -> np.ndarray:
        """The same ranking of classes, drawn toward even odds as far as the best class is unreliable.

        `weight` is the prior's share in the probabilities.
        """
        kept = self.reliability[probabilities.argmax(1), None] ** weight
        return np.asarray(kept * probabilities + (1 - kept) / probabilities.shape[1])

    def with_unused_class(self, column: int) -> "LinearClassifier":
        """With one more class, which it never gives."""
        return replace(
            self,
            linear=np.insert(self.linear, column, 0, axis=1),
            angular=np.insert(self.angular, column, 0, axis=1),
            bias=np.insert(self.bias, column, _NEVER),
            reliability=np.insert(self.reliability, column, 1),
        )

    def save(self, folder: Folder, name: str) -> None:
        with folder.writing(name) as path:
            arrays = {key: np.ascontiguousarray(value, np.float32) for key, value in vars(self).items()}
            path.write_bytes(safetensors.numpy.save(arrays))

    @classmethod
    def load(cls, folder: Folder, name: str) -> "LinearClassifier":
        try:
            arrays = safetensors.numpy.load(folder.read_bytes(name))
            return cls(**{field.name: arrays[field.name] for field in fields(cls)})
        except (safetensors.SafetensorError, KeyError) as error:
            raise InputError(f"{folder}/{name} is damaged. Restore it, or start a run in another folder.") from error
