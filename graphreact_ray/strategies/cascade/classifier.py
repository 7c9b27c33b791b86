"""A classifier over smoothed vectors. The prior and the student both take this form."""

from dataclasses import dataclass

import numpy as np
import safetensors.numpy
from scipy.special import softmax

from graphreact_ray.errors import InputError
from graphreact_ray.graph.vectors import unit_rows
from graphreact_ray.storage import Folder


@dataclass(frozen=True)
class LinearClassifier:
    centre: np.ndarray  # the mean text vector
    linear: np.ndarray  # weights on a vector less the centre, whose length grows as the neighbours agree
    angular: np.ndarray  # weights on its direction alone
    bias: np.ndarray
    confusion: np.ndarray  # the chance of each answer from the LLM (columns), for each true class (rows)
    reliability: np.ndarray  # by class: a guess of a class that is rarely guessed is more often wrong

    def directions(self, vectors: np.ndarray) -> np.ndarray:
        return unit_rows(vectors - self.centre)

    def scores(self, vectors: np.ndarray) -> np.ndarray:
        scores = (vectors - self.centre) @ self.linear + self.directions(vectors) @ self.angular + self.bias
        return np.asarray(scores, dtype=np.float32)

    def probabilities(self, vectors: np.ndarray) -> np.ndarray:
        return np.asarray(softmax(self.scores(vectors), axis=1))

    def shrunk(self, probabilities: np.ndarray) -> np.ndarray:
        """The same ranking of classes, drawn toward even odds as far as the best class is unreliable."""
        kept = self.reliability[probabilities.argmax(1), None]
        return np.asarray(kept * probabilities + (1 - kept) / probabilities.shape[1])

    def save(self, folder: Folder, name: str) -> None:
        with folder.writing(name) as path:
            arrays = {key: np.ascontiguousarray(value, np.float32) for key, value in vars(self).items()}
            path.write_bytes(safetensors.numpy.save(arrays))

    @classmethod
    def load(cls, folder: Folder, name: str) -> "LinearClassifier":
        try:
            return cls(**safetensors.numpy.load(folder.read_bytes(name)))
        except (safetensors.SafetensorError, TypeError) as error:
            raise InputError(f"{folder}/{name} is damaged. Restore it, or start a run in another folder.") from error
