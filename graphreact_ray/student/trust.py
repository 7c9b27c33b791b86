"""The evidence for and against a teacher, without true labels. Each function returns log-odds that it is a good one.

An answer is not right just because the student can predict it: a real teacher's errors are systematic, and the student
learns them too. Nor is it wrong just because the student cannot. So every test gives 0 where it can tell nothing.

The test of the edges takes leave-one-out predictions of the answers a, fX from a node's own vector and fH from its
smoothed one. True classes make the edges, so they confirm all of the neighbours' correction, and a teacher that is
swayed by wording confirms less. The share that is confirmed is <a - fX, fH - fX> / |fH - fX|^2.
"""

import numpy as np
from scipy.special import expit, logit

from graphreact_ray.student.constants import WeighingConstants

FEWEST_ANSWERS = 10  # Fewer answers show no pattern.
_SPREAD = 0.2  # Between graphs, a statistic varies by this share of the gap between weak and good teachers.


def proof_of(trust: float, constants: WeighingConstants) -> float:
    """Return the probability that a teacher is good, for somebody who starts by doubting it.

    An answer stands for its own node unless there is evidence against it. But before the student bends to a teacher's
    every answer, or brings it the hardest nodes, there must be evidence for it.
    """
    return float(expit(logit(trust) - constants.proven))


def from_edges(named: np.ndarray, own: np.ndarray, smoothed: np.ndarray, constants: WeighingConstants) -> float:
    """Weigh how much of the neighbours' correction the answers confirm.

    The correction is how a leave-one-out prediction changes when the smoothed vector replaces the node's own. Edges
    follow the true classes, so true labels confirm all of it. A teacher that is swayed by wording confirms less.
    """
    return _from_slope(named - own, smoothed - own, constants.confirmed_shares, constants)


def from_names(named: np.ndarray, prior: np.ndarray, constants: WeighingConstants) -> float:
    """Weigh the slope of a teacher's tags on the prior. Edges do not tell true tags from a weak teacher's."""
    return _from_slope(named - named.mean(0), prior - prior.mean(0), constants.tag_slopes, constants)


def _from_slope(
    targets: np.ndarray, inputs: np.ndarray, usual: tuple[float, float], constants: WeighingConstants
) -> float:
    """Return the log-likelihood ratio of a slope, if weak and good teachers have the two `usual` ones.

    It is capped for a good teacher, so that this alone never outweighs other evidence against one.
    """
    size = float((inputs**2).sum())
    if size < 1e-4 * len(inputs) or len(inputs) < FEWEST_ANSWERS:
        return 0.0
    slope = float((targets * inputs).sum()) / size
    variance = float((((targets - slope * inputs) * inputs).sum(1) ** 2).sum()) / size**2
    weak, good = usual
    variance += (_SPREAD * (good - weak)) ** 2
    return min((good - weak) * (slope - (weak + good) / 2) / variance, constants.proven)


def from_stated_doubt(probabilities: np.ndarray, is_predicted: np.ndarray, constants: WeighingConstants) -> float:
    """Credit a teacher that states a confidence, if its less confident answers are also the less predictable ones.

    Token probabilities do not count, since even the weakest model has those. They rank the other classes too, and a
    stated confidence leaves them all alike. With two classes the two kinds cannot be told apart.
    """
    second, confidence = np.sort(probabilities, axis=1)[:, -2:].T
    least = np.where(probabilities > 0, probabilities, 1).min(1)  # A class that was not offered has 0.
    is_stated = probabilities.shape[1] > 2 and np.mean(second <= least * 1.001) > 0.5
    if not is_stated or len(confidence) < FEWEST_ANSWERS or np.ptp(confidence) < 0.01:
        return 0.0
    return constants.stated_doubt * float((confidence - confidence.mean()) @ is_predicted >= -1e-6)


def from_regularity(
    named: np.ndarray, predictions: list[np.ndarray], usual: np.ndarray, constants: WeighingConstants
) -> float:
    """Weigh whether the answers have anything to do with the nodes, as random or constant ones have not.

    It is enough that any of the `predictions` is correlated with them. Answers for the nodes of a single class are
    correlated with nothing. They differ from a constant answer in how far the prior, which is the last prediction,
    moves towards them from its mean over the graph, `usual`. An answer that is the only one for its class could not be
    predicted from the others, and is left out.
    """
    rows = (named * (named > 0).sum(0)).sum(1) > 1.001
    if rows.sum() < FEWEST_ANSWERS:
        return np.inf
    named, predictions = named[rows], [each[rows] for each in predictions]
    products = [(named - named.mean(0)) * (each - each.mean(0)) for each in predictions]
    effect = max(float(each.sum(1).mean() / (np.sqrt((each.sum(1) ** 2).mean()) + 1e-9)) for each in products)
    moved = float(((named - usual) * (predictions[-1] - usual)).sum() / (((named - usual) ** 2).sum() + 1e-9))
    least = constants.least_effect
    return len(named) * least * (max(effect, moved) - least / 2)
