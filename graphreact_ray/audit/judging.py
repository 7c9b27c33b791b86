"""Scoring a run's predictions against its audit, and recalibrating their confidence."""

from collections.abc import Callable, Mapping

import numpy as np

from graphreact_ray.audit.answers import answers_to
from graphreact_ray.audit.sample import Audit
from graphreact_ray.labels.draw import Draw
from graphreact_ray.labels.people import People
from graphreact_ray.labels.recalibration import Recalibration
from graphreact_ray.labels.space import NO_ANSWER
from graphreact_ray.labels.verdicts import Verdict, verdict_probabilities


def judge(
    people: People, draw: Draw, own_probabilities: Callable[[np.ndarray], np.ndarray], verdicts: Mapping[int, Verdict]
) -> tuple[Recalibration, Audit]:
    """Fit a recalibration to the auditors' answers, and return it with the audit of the recalibrated run.

    `own_probabilities` returns what the run would predict for some nodes if no person had labelled them. A node that
    had a given (unrequested) label at the draw is judged by that label, since the run would export that one.
    """
    space = people.space
    answers = answers_to(people, draw)
    nodes = np.array(list(answers), int)
    uncalibrated = Audit.of(space, answers, own_probabilities(nodes))
    is_given = np.isin(nodes, list(draw.given))
    is_used = (uncalibrated.predicted != NO_ANSWER) & ~is_given & ~uncalibrated.is_waiting & space.can_be_recalibrated
    recalibration = Recalibration.fit(uncalibrated.confidence[is_used], uncalibrated.is_right[is_used])
    probabilities = recalibration(uncalibrated.probabilities)
    probabilities[is_given] = space.named(draw.given[node] for node in nodes[is_given].tolist())
    doubted = {node: verdict for node, verdict in verdicts.items() if draw.given.get(node) == verdict.label}
    is_doubted = np.isin(nodes, list(doubted))
    unsure = verdict_probabilities(space, (doubted[node] for node in nodes[is_doubted].tolist()))
    probabilities[is_doubted] = recalibration(unsure)
    return recalibration, Audit.of(space, answers, probabilities)
