"""The default student: the linear one, blended with a neural network as far as held-out data shows that this helps.

Held-out answers favour whichever student copies the teacher best, errors and all, so only a trusted teacher's count.
The network sees smoothed vectors and no edges, as in SIGN, so it labels any node from one row, also in a saved student.
"""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from graphreact_ray.student.interface import Examples, TrainingSet
from graphreact_ray.student.linear.fitting import selectiveness_of
from graphreact_ray.student.linear.model import Blend
from graphreact_ray.student.linear.student import LinearStudent, with_a_class
from graphreact_ray.student.network import Network, trained
from graphreact_ray.student.regression import Affine

_MOST_HELD_OUT = 2000
_SHARES = np.linspace(0, 1, 11).tolist()
_INVERSE_TEMPERATURES = np.geomspace(0.3, 1.5, 12).tolist()


class GrowingStudent(LinearStudent):
    def fit(self, data: TrainingSet) -> None:
        """Fit the linear student, and add a network if there are enough fair labels or trusted answers.

        A network would learn a poor teacher's errors better than the linear student does, so it needs a good teacher.
        """
        super().fit(data)
        constants = self._constants.network
        answers, labels = (with_a_class(examples, data.other) for examples in (data.answers, data.labels))
        has_labels = len(labels.nodes) >= constants.fewest and self._are_fair(labels, data)
        trust = data.trust if len(answers.nodes) >= constants.fewest else 0.0
        has_answers = trust > 0.5
        if not (has_labels or has_answers):
            return
        if not has_answers:
            answers = answers.take(np.arange(0))
        if has_labels:
            answers = replace(answers, weights=answers.weights * np.float32(trust))
        else:
            labels = labels.take(np.arange(0))
        examples = answers + replace(labels, nodes=replace(labels.nodes, answers=None))
        share, inverse_temperature = self._held_out(examples, len(labels.nodes), data)
        if share:
            network = self._trained(examples)
            output = Affine(*(inverse_temperature * values for values in vars(network.output).values()))
            share *= 1.0 if has_labels else trust
            self.blend = replace(self.blend, network=replace(network, output=output), network_share=share)
            self.refit(data)

    def _are_fair(self, labels: Examples, data: TrainingSet) -> bool:
        """Whether the labels might be a fair sample. Holding some out cannot reveal a bias that they all share."""
        taught = Blend(self.blend.untaught, self.blend.taught)
        return not selectiveness_of(taught, data.read_sample(), labels, self._constants.student)

    def _held_out(self, examples: Examples, label_count: int, data: TrainingSet) -> tuple[float, float]:
        """Choose the network's share and inverse temperature by their likelihood on held-out examples.

        Neither the network nor the linear student sees those examples. The last `label_count` examples are people's.
        """
        count = len(examples.nodes)
        order = np.random.default_rng(0).permutation(count)
        held, seen = np.split(order, [min(count // 4, _MOST_HELD_OUT)])
        linear = LinearStudent(self._prior, self._constants)
        by_person = seen >= count - label_count
        linear.fit(
            TrainingSet(
                examples.take(seen[~by_person]), examples.take(seen[by_person]), data.read_sample, trust=data.trust
            )
        )
        unseen = examples.take(held)
        places = np.arange(len(held)), unseen.classes
        base = linear.probabilities(unseen.nodes)[places]
        scores = self._trained(examples.take(seen)).scores(unseen.nodes)
        options = [(softmax(beta * scores, axis=1)[places], beta) for beta in _INVERSE_TEMPERATURES]
        return max(
            (np.average(np.log(base + share * (network - base) + 1e-6), weights=unseen.weights), share, beta)
            for network, beta in options
            for share in _SHARES
        )[1:]

    def _trained(self, examples: Examples) -> Network:
        named = examples.classes[:, None] == np.arange(examples.probabilities.shape[1])
        weights = examples.weights * examples.probabilities.max(1)
        return trained(examples.nodes, named * weights[:, None], self._constants.network)
