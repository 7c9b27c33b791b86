"""What annotations mean after random changes of the class list."""

import numpy as np
import pyarrow as pa
import pytest

from graphreact_ray.config.schema import PolicyConfig
from graphreact_ray.labels.annotations import MODEL, PERSON, annotation_schema, answer_columns, tabulate
from graphreact_ray.labels.change import are_open, filled_in_probabilities
from graphreact_ray.labels.space import LabelSpace
from graphreact_ray.labels.tag_space import TagSpace
from graphreact_ray.pipeline.deriving.changes_table import read_changes
from graphreact_ray.tables.reader import Reader


def random_change(space, rng, new):
    one, other = rng.choice(space.classes, 2, replace=False).tolist()
    rows = [[(one, new)], [(one, other)], [(one, one), (one, new)], [(one, other), (one, new)], [("", new)]]
    rows = rows[rng.integers(len(rows))]
    return read_changes([{"old": old, "new": name} for old, name in rows], space, PolicyConfig(), Reader())


@pytest.mark.parametrize("kind", [PERSON, MODEL])
@pytest.mark.parametrize("space_type", [LabelSpace, TagSpace])
def test_an_annotation_that_was_right_stays_right_once_the_guess_is(space_type, kind):
    for seed in range(25):
        rng, space = np.random.default_rng(seed), space_type(list("abcdefg"))
        truth = rng.choice(space.classes, 30).tolist()
        said = answer_columns(space, space.named(map(space.code, truth)))
        rows = tabulate(annotation_schema(pa.int64()), **said, kind=kind, node_index=np.arange(len(truth)))
        for step in range(4):
            change = random_change(space, rng, f"new {step}")
            truth = [str(rng.choice(change.after([name]))) for name in truth]
            rows, space = change.translated(rows), change.new
        true = space.named(map(space.code, truth))
        is_plain = ~are_open(rows)
        assert rows["label"].filter(is_plain).to_pylist() == np.array(truth)[is_plain].tolist(), seed
        found = filled_in_probabilities(space, rows, true)[~is_plain | (kind == MODEL)]
        np.testing.assert_allclose(found, true[~is_plain | (kind == MODEL)], atol=1e-3, err_msg=str(seed))


@pytest.mark.parametrize("seed", range(5))
def test_the_chosen_tags_have_the_best_expected_f1_of_any_set(seed):
    space = TagSpace(list("abcdef"))
    probabilities = np.random.default_rng(seed).uniform(0.05, 1, (50, 6)) ** 2
    sets = space.named(range(1, 64))
    expected = probabilities @ sets.T / (sets.sum(1) + probabilities.sum(1, keepdims=True))
    assert np.array_equal(space.chosen(probabilities), sets[expected.argmax(1)])
