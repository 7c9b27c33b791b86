"""Learning from a teacher's answers, whose errors are estimated without true labels, and from people's labels.

A person who sends corrections alone has passed over the nodes that were right, and one who sends a few classes alone
has passed over the others. Those nodes must not move, so such labels count for less.

Each answer q is divided by the mean answer, and the prior's class sizes are put back as far as the prior is trusted.
Ridge regression f is fitted to what that adds to half of the prior p0. With the teacher's proof rho, its n answers and
the prior's odds o, the teacher's weight is

    w = rho + (1 - rho) * R2_teacher / (R2_teacher + o * R2_names + 1 / n)

where each R2 comes from leave-one-out predictions. Sharpened, f + p0 / 2 gets the weight w, and the prior the rest. A
poor teacher's confusions cut across the graph's clusters, so a Gaussian mixture then moves the boundaries.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from graphreact_ray.student.bias import remove_class_bias, swayed_share
from graphreact_ray.student.constants import CascadeConstants, StudentConstants
from graphreact_ray.student.interface import Examples, Features
from graphreact_ray.student.linear.model import Blend, Taught, sharpened
from graphreact_ray.student.regression import Affine, CentredRidge, Ridge, discriminants, normalised
from graphreact_ray.student.trust import proof_of

_SINKHORN_STEPS = 10
_NO_PULL = 0.02  # Clusters that pull less than this are not worth finding.
_INVERSE_TEMPERATURES = np.geomspace(0.2, 10, 41).tolist()
_CALIBRATION_NODES = 2000
_EXPONENTS = (1.0, 1.25, 1.5, 2.0)


def imitating(
    untaught: Taught, sample: Features, answers: Examples, trust: float, constants: CascadeConstants
) -> Taught:
    """Mix an imitation of the teacher into the prior. `sample` is a sample of the whole graph, in random order.

    As far as the teacher is proven, the student follows it. Otherwise it guards against the teacher's errors: it keeps
    more of the prior, ignores a node's own wording, which misleads a poor teacher, and moves the boundaries into the
    gaps between clusters.
    """
    if not len(answers.nodes):
        return untaught
    student, proof = constants.student, proof_of(trust, constants.weighing)
    for_prior = student.swayed_odds * swayed_share(answers.probabilities)
    for_prior += student.described_odds * untaught.prior.described_share * (1 - trust)
    answers = unbiased(answers)
    weight = _teacher_weight(answers, student.prior_odds * np.exp(for_prior), student.ridge)
    weight = min(weight + proof * (1 - weight), len(answers.nodes) / (len(answers.nodes) + student.even_answers))
    if not weight:
        return untaught
    # Removing the class bias evened out the classes' sizes. The prior restores them, as far as it is trusted.
    class_sizes = sample.prior.sum(0) + 1
    answers = replace(answers, probabilities=normalised(answers.probabilities * class_sizes ** (1 - weight)))
    imitation, left_out = _imitate(answers, student.prior_share, proof, student.ridge)
    taught = replace(untaught, teacher_weight=weight, imitation=imitation, prior_share=student.prior_share)
    if student.cluster_rounds and (pull := weight * (1 - proof)) > _NO_PULL:
        taught = replace(taught, clusters=_clusters(taught, sample, constants, pull))

    # Confidence rises above the prior's as far as left-out answers can be predicted, and not with their number.
    # A proven teacher was asked about the hardest nodes, so its answers calibrate only those, and not the whole sample.
    unseen = taught.mixture(left_out, answers.nodes.prior)
    predicted_share = (unseen.argmax(1) == answers.classes).mean()
    prior_confidence = untaught.probabilities(sample).max(1).mean()
    mean_confidence = prior_confidence + weight * max(0, predicted_share - prior_confidence)
    cautious = _inverse_temperature(taught, taught.scores(sample), mean_confidence)
    trusting = _inverse_temperature(taught, np.log(unseen + 1e-30), predicted_share)
    return replace(taught, inverse_temperature=cautious ** (1 - proof) * trusting**proof)


def unbiased(answers: Examples) -> Examples:
    return replace(answers, probabilities=remove_class_bias(answers.probabilities))


def _teacher_weight(answers: Examples, prior_odds: float, penalty: float) -> float:
    """Return the teacher's share of the mixture, from how predictable its answers are from the nodes' vectors.

    The baseline is the guess from the class names. Like the teacher, and unlike the prior, that guess was not fitted to
    the clusters, and does not see the neighbours.
    """
    ridge = CentredRidge(answers.nodes.vectors, penalty, answers.weights)
    teacher = predictability(ridge, answers.classes)
    names = predictability(ridge, answers.nodes.own_guess)
    chance = 1 / len(answers.nodes)
    return float(teacher / (teacher + prior_odds * names + chance))


def _imitate(answers: Examples, prior_share: float, own_scale: float, penalty: float) -> tuple[Affine, np.ndarray]:
    """Fit a model of the answers less a share of the prior. Also return its prediction of each from the others."""
    scale = np.repeat([1, own_scale], answers.nodes.vectors.shape[1] // 2).astype(np.float32)
    scale /= np.sqrt((scale**2).mean())
    ridge = CentredRidge(answers.nodes.vectors * scale, penalty, answers.weights)
    targets = answers.probabilities - prior_share * answers.nodes.prior
    means = np.average(targets, 0, answers.weights)
    weights, left_out = ridge.weights(targets - means), ridge.left_out(targets - means)
    return Affine(scale[:, None] * weights, means - ridge.middle @ weights), means + left_out


def _clusters(taught: Taught, sample: Features, constants: CascadeConstants, weight: float) -> Affine:
    """Run EM for a Gaussian mixture on the principal components, anchored to `taught` and held to its class shares.

    A teacher's confusions cut across clusters, so moving each boundary into a gap undoes some of them.
    """
    centred = sample.vectors - sample.vectors.mean(0)
    axes = np.linalg.eigh(centred.T @ centred)[1][:, -constants.student.components :]
    components = sample.vectors @ axes
    anchored = constants.student.anchor * taught.scores(sample)
    counts = np.bincount(anchored.argmax(1), minlength=anchored.shape[1]) + 1
    memberships = softmax(anchored, axis=1)
    for _ in range(constants.student.cluster_rounds):
        found = discriminants(components, memberships, constants.prior.ridge)
        memberships, shift = _with_shares(anchored + weight * found(components), counts / counts.sum())
    return Affine(weight * axes @ found.weights, weight * found.bias + shift)


def _with_shares(scores: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return probabilities whose class means are near `shares`, and the shift of the scores that gives them.

    The shift is found by Sinkhorn scaling.
    """
    probabilities = softmax(scores, axis=1) + 1e-12
    shift = np.zeros(len(shares), np.float32)
    for _ in range(_SINKHORN_STEPS):
        ratios = (shares / probabilities.mean(0)).astype(np.float32)
        probabilities = normalised(probabilities * ratios)
        shift += np.log(ratios)
    return probabilities, shift


def _inverse_temperature(taught: Taught, scores: np.ndarray, mean_confidence: float) -> float:
    """Return the inverse temperature at which these scores have this mean confidence."""

    def miss(value: float) -> float:
        found = replace(taught, inverse_temperature=value).from_scores(scores[:_CALIBRATION_NODES])
        return float(abs(found.max(1).mean() - mean_confidence))

    return float(min(_INVERSE_TEMPERATURES, key=miss))


def predictability(ridge: CentredRidge, classes: np.ndarray) -> float:
    """Return the leave-one-out R²: the share of the variance in nodes' classes that the other nodes' classes predict.

    It is 0 for random classes, and for a single one.
    """
    departures = (classes[:, None] == np.unique(classes)).astype(np.float32)
    departures -= departures.mean(0)
    if not departures.any():
        return 0.0
    return max(0.0, float(1 - ((departures - ridge.left_out(departures)) ** 2).sum() / (departures**2).sum()))


def corrected(
    student: Blend, sample: Features, answers: Examples, known: Examples, constants: StudentConstants
) -> Blend:
    """Correct the student with a Gaussian process that learns its errors on people's labels, `known`.

    The process's likelihood also decides how much to keep of what the teacher taught, and of its answer for each node.
    """
    process = _ErrorProcess.of(student, sample, known, constants)
    without_answers = replace(student, own_share=0.0)
    student = replace(
        student, taught_share=process.share_kept(without_answers, replace(without_answers, taught_share=0.0), sample)
    )
    if known.nodes.answers is not None and len(answers.nodes):
        answered = replace(answers.nodes, answers=answers.probabilities)
        student = replace(student, own_share=process.share_kept(student, replace(student, own_share=0.0), answered))
    before = student.probabilities(known.nodes)
    errors = process.targets - before
    left_out = before + process.ridge.left_out(errors)
    misses = {option: (sharpened(left_out, option) - known.probabilities) ** 2 for option in _EXPONENTS}
    exponent = min(misses, key=lambda option: (process.weights * misses[option]).sum())
    return replace(student, correction=process.ridge.weights(errors), exponent=exponent)


@dataclass(frozen=True)
class _ErrorProcess:
    """A Gaussian process with a linear kernel, for the student's errors on people's labels."""

    nodes: Features
    targets: np.ndarray
    ridge: Ridge
    selectiveness: float
    weights: np.ndarray

    @classmethod
    def of(cls, student: Blend, sample: Features, known: Examples, constants: StudentConstants) -> "_ErrorProcess":
        selectiveness = selectiveness_of(student, sample, known, constants)
        unmoved = selectiveness * constants.correction_inertia * len(known.nodes)
        inertia = unmoved * sample.vectors.T @ sample.vectors / len(sample)
        targets = (
            constants.label_target * known.probabilities - (constants.label_target - 1) / known.probabilities.shape[1]
        )
        ridge = Ridge(known.nodes.vectors, constants.ridge, inertia, known.weights)
        return cls(known.nodes, targets, ridge, selectiveness, known.weights[:, None])

    def share_kept(self, start: Blend, other: Blend, typical: Features) -> float:
        """Return the share of `start` in the mix of `start` and `other` that fits the labels best.

        The share is drawn towards 1, about as strongly as by one label. If the labels are corrections of `start`, any
        other student looks better on them, so `other` then counts only if the two differ on most `typical` nodes.
        """
        before = start.probabilities(self.nodes)
        change = other.probabilities(self.nodes) - before
        unexplained = self.weights * self.ridge.residuals(change)
        moved = np.clip((unexplained * (self.targets - before)).sum() / ((unexplained * change).sum() + 1), 0, 1)
        if self.selectiveness:
            differs = start.probabilities(typical).argmax(1) != other.probabilities(typical).argmax(1)
            moved *= 1 - self.selectiveness * (1 - differs.mean() ** 2)
        return float(1 - moved)


def selectiveness_of(student: Blend, sample: Features, known: Examples, constants: StudentConstants) -> float:
    """Return how hand-picked the labels look, from 0 for what might be a fair sample, up to 1."""
    expected = student.probabilities(known.nodes)
    right = (expected.argmax(1) == known.classes).sum()
    of_errors = 1 - right / (constants.corrections_below * expected.max(1).sum())
    slack = constants.absent_classes_above
    of_classes = (_absent_share(student.probabilities(sample), known.classes) - slack) / (1 - slack)
    # A review skips the classes that are not in doubt, so absent classes then mean nothing.
    is_review = 2 * known.asked >= len(known.nodes)
    return float(max(0, of_errors, 0 if is_review else of_classes))


def _absent_share(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """Return the share of nodes whose class has no label, beyond what a random sample of that size would miss."""
    shares = np.bincount(probabilities.argmax(1), minlength=probabilities.shape[1]) / len(probabilities)
    return float(np.delete(shares, labels).sum() - shares @ (1 - shares) ** len(labels))
