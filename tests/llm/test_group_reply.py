import numpy as np
import pytest

from graphreact_ray.llm.group_reply import read_items
from graphreact_ray.llm.protocol import Reply, cut_at_word

CLASSES = ("Camping", "Baby", "Baby Products", "Makeup: Eyes", "Windows", "Windows 1", "2", "3D printing", "-1")


@pytest.mark.parametrize(
    ("line", "name", "confidence"),
    [
        ("1: Camping 0.9", "Camping", 0.9),
        ("[1] camping (90%)", "Camping", 0.9),
        ("**1.** **Baby Products**, confidence: .75", "Baby Products", 0.75),
        ("- 1 - Baby - 0,5", "Baby", 0.5),
        ("| 1 | Makeup: Eyes | 1 |", "Makeup: Eyes", 1),
        ('"1": "Camping 0.9",', "Camping", 0.9),
        ("1: Camping", "Camping", None),
        ("1: 2 0.8", "2", 0.8),
        ("1: -1 0.8", "-1", 0.8),
        ("1: Windows 1 0.6", "Windows 1", 0.6),
        ("1 3D printing 0.7", "3D printing", 0.7),
        ("<think>\n1: Baby 0.5\n</think>\nSure:\n```\n1: Camping 0.9\r\n```", "Camping", 0.9),
    ],
)
def test_a_line_is_read_as_models_write_it(line, name, confidence):
    assert read_items(line, CLASSES, 1) == {0: (CLASSES.index(name), confidence)}


@pytest.mark.parametrize(
    "reply",
    [
        "1: Windows 1",
        "1: Camping or Baby 0.5",
        "1: not Camping 0.9",
        "1: Camping 0.9\n1: Camping 0.9",
        "1: Camping 0.9 2: Baby 0.9",
        "0: Camping 0.9\n1: Baby 0.9",
        "2: Camping 0.9\n3: Baby 0.9",
        "Camping 0.9\nBaby 0.9",
    ],
)
def test_nothing_is_taken_that_might_be_another_class_or_another_items(reply):
    assert read_items(reply, CLASSES, 2) == {}


@pytest.mark.parametrize("seed", range(20))
def test_lines_in_any_order_reach_their_own_items(seed):
    rng = np.random.default_rng(seed)
    said, repeats = rng.integers(len(CLASSES), size=30), rng.choice(3, 30, p=[0.1, 0.8, 0.1])
    lines = [f"{place + 1}: {CLASSES[said[place]]} 0.5" for place in rng.permutation(np.repeat(range(30), repeats))]
    assert read_items("\n".join(lines), CLASSES, 30) == {at: (said[at], 0.5) for at in np.flatnonzero(repeats == 1)}


def test_the_shares_of_a_reply_add_up():
    whole, total = Reply("", None, 1001, 67, 35, 3), Reply()
    for place in range(32):
        total.add_cost(whole.share(place, 32))
    assert total == whole


@pytest.mark.parametrize(
    ("text", "cut"),
    [
        ("one two", "one two"),
        ("one two three", "one two"),
        ("one two go on", "one two go"),
        ("a " + "語" * 20, "a " + "語" * 8),
    ],
)
def test_a_text_is_cut_at_a_word(text, cut):
    assert cut_at_word(text, 10) == cut
