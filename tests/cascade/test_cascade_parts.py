from types import SimpleNamespace

import numpy as np
import pytest

from graphreact_ray.cascade.questions import affordable
from graphreact_ray.config.schema import PolicyConfig
from graphreact_ray.run.class_history import Wording
from graphreact_ray.student.names import word_matches
from graphreact_ray.student.prior import edge_agreement, smoothing_for
from graphreact_ray.student.warnings import prior_warnings
from tests.student.worlds import CLASSES, CONSTANTS, World


def test_edges_are_trusted_only_where_neighbours_agree():
    world = World(0, 1)
    rng, truth, vectors, text = world.rng, world.truth, world.vectors, world.text

    def weight(classes):
        neighbours = [vectors[rng.choice(np.flatnonzero(truth == c), 3)].mean(0) for c in classes]
        return smoothing_for(edge_agreement(text, vectors, np.array(neighbours)), CONSTANTS.smoothing)

    assert (weight(truth), weight(rng.permutation(truth)), weight((truth + 1) % CLASSES)) == (0.7, 0, 0)


def test_descriptions_and_examples_add_words_to_a_class():
    wordings = [Wording(name="A1", written=["[n1] packet", "a cable"]), Wording(name="B2", description="of packets")]
    matches = word_matches(wordings, ["a packet", "cables", "nothing"])
    assert (matches > 0).tolist() == [[False, True], [True, False], [False, False]]


@pytest.mark.parametrize("seed", range(20))
def test_rounds_keep_to_their_budgets(seed):
    rng = np.random.default_rng(seed)
    tokens = rng.integers(500, 40_000)
    for cap, column in (({"token_budget": tokens}, 0), ({"max_cost": tokens / 7}, 1)):
        costs = np.zeros((0, 2))
        while (size := affordable(PolicyConfig(**cap), 1000 - len(costs), costs, costs.sum(0))) > 0:
            costs = np.vstack([costs, (rng.integers(50, 150, (size, 1)) + (0 if len(costs) else 200)) * [1, 1 / 7]])
        assert tokens - 350 < costs[:, column].sum() * 7**column <= tokens + 1e-6


@pytest.mark.parametrize(
    ("classes", "weight", "descriptions", "cause"),
    [
        (["Books", "Toys"], 0, {}, "no text holds a word"),
        (["class 1", "class 2"], 1, {}, "codes"),
        (["0", "1"], 1, {}, "codes"),
        (["0", "1"], 1, {"0": "books", "1": "toys"}, None),
        (["书", "花"], 1, {}, None),
    ],
)
def test_a_prior_that_knows_nothing_is_warned_of(classes, weight, descriptions, cause):
    classifier = SimpleNamespace(linear=np.full((3, 2), weight))
    warnings = prior_warnings(
        classifier, [Wording(name=name, description=descriptions.get(name, "")) for name in classes]
    )
    assert [cause in warning for warning in warnings] == ([True] if cause else [])
