"""Reading what a model writes for the guide."""

import numpy as np
import pytest

from graphreact_ray.cascade.guide.replies import read_drafts
from graphreact_ray.run.guide import Draft

CLASSES = ["Bath", "Bath: Salts", "3. Tools", "a|b", "music", "Music", "-1"]
DRAFT = Draft(description="Things for it.", examples=["one", "two"])


@pytest.mark.parametrize("name", CLASSES)
@pytest.mark.parametrize(
    "form",
    [
        "{} | Things for it. | one | two",
        "{}: Things for it. | one | two | one | Things for it. |",
        "Here you are:\n```\n{}|Things  for it.|one|two\r\n```",
    ],
)
def test_each_class_gets_its_own_line(name, form):
    assert read_drafts(form.format(name), CLASSES, CLASSES) == {name: DRAFT}


@pytest.mark.parametrize(
    "line",
    [
        "- **Bath** | Things for it. | one | two",
        '2. bath | Things for it. | "one" | "two"',
        "| Bath | Things for it. | one | two |",
        "**Bath:** Things for it. | one | two",
    ],
)
def test_markdown_is_no_obstacle(line):
    assert read_drafts(line, CLASSES, CLASSES) == {"Bath": DRAFT}


@pytest.mark.parametrize(
    "reply",
    ["", "none", "I cannot help with that.", "Bath |", "Bath | Bath.", "Bath | unchanged", "Bath | " + "and so " * 9],
)
def test_a_line_that_says_nothing_is_left_out(reply):
    assert read_drafts(reply, CLASSES, CLASSES) == {}


def test_only_the_wanted_classes_are_taken_and_an_invented_example_is_never_a_node():
    reply = "music | Things for it. | one\nBath | Wet \x1b[2Jthings. | [n7] a tub"
    assert read_drafts(reply, CLASSES, ["Bath"]) == {
        "Bath": Draft(description="Wet [2Jthings.", examples=["(n7) a tub"])
    }


@pytest.mark.parametrize("seed", range(5))
def test_any_reply_gives_short_printable_text(seed):
    pieces = [*CLASSES, " | ", "\n", ": ", "*", "\t", "\ufdd0", "\x00", "some words", "w" * 900, "日本語", "[3]"]
    drafts = read_drafts("".join(np.random.default_rng(seed).choice(pieces, 3000)), CLASSES, CLASSES)
    texts = [text for draft in drafts.values() for text in (draft.description, *draft.examples)]
    assert texts
    assert all(text.isprintable() and len(text) <= 600 for text in texts)
