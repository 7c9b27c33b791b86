"""Generated nodes, for the properties of the cascade's mathematics. Accuracy is judged on real answers elsewhere."""

from dataclasses import replace

import numpy as np

from graphreact_ray.graph.format import unit_rows
from graphreact_ray.student.constants import CascadeConstants
from graphreact_ray.student.interface import Examples, Features, TrainingSet
from graphreact_ray.student.linear.student import LinearStudent
from graphreact_ray.student.prior import fit_prior, text_scores

CLASSES, WIDTH = 6, 24
CONSTANTS = CascadeConstants()


class World:
    """Nodes in clusters, and a prior made from class vectors that are off by `name_noise`."""

    def __init__(self, seed, name_noise, shift=0):
        self.rng = rng = np.random.default_rng(seed)
        centres = rng.normal(size=(CLASSES, WIDTH))
        self.truth = rng.integers(CLASSES, size=2000)
        self.vectors = unit_rows(centres[self.truth] + rng.normal(0, 1.5, (len(self.truth), WIDTH)))
        meanings = None
        if name_noise is not None:
            meanings = np.roll(unit_rows(centres + rng.normal(0, name_noise, centres.shape)), shift, axis=0)
        no_matches = np.zeros((len(self.truth), CLASSES), np.float32)
        self.text = text_scores(self.vectors, meanings, no_matches, CONSTANTS.prior)
        self.prior = fit_prior(self.text, self.vectors, CONSTANTS.prior)
        self.answers = None
        self.nodes = self.features(slice(None))

    def features(self, rows):
        features = Features.of(self.prior, self.vectors[rows], self.vectors[rows])
        return features if self.answers is None else replace(features, answers=self.answers[rows])

    def answer_every_node(self, classes):
        self.answers = np.eye(CLASSES, dtype=np.float32)[classes]
        self.nodes = self.features(slice(None))

    def student(self, answers=(), known=0):
        """The first nodes get the answers, and the last ones, or those listed, their true labels."""
        one_hot = np.eye(CLASSES, dtype=np.float32)
        taught = Examples(self.features(slice(len(answers))), one_hot[list(answers)])
        last = slice(len(self.truth) - known, None) if np.isscalar(known) else known
        labelled = Examples(self.features(last), one_hot[self.truth[last]])
        return self.fitted(taught, labelled)

    def fitted(self, answers, labels):
        student = LinearStudent(self.prior, CONSTANTS)
        student.fit(TrainingSet(answers, labels, lambda: replace(self.nodes, answers=None)))
        return student

    def accuracy(self, student):
        return (student.probabilities(self.nodes).argmax(1) == self.truth).mean()
