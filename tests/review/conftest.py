import shutil

import pytest

import graphreact_ray as gr
from tests.browser import SCREENS
from tests.review.page import Reviewer
from tests.reviewing import CLASSES


@pytest.fixture
def person(browser, tmp_path, request):
    """At a laptop, unless the test is parametrised by `on_both_screens`."""
    page, events = browser
    page.set_viewport_size(SCREENS[getattr(request, "param", "laptop")])
    page.clock.install()
    yield Reviewer(page, tmp_path)
    harmless = (tmp_path.as_uri(), "Blocked attempt to show a 'beforeunload'")  # after two reloads in a row
    assert all(str(event).startswith(harmless) for event in events), events


@pytest.fixture(scope="module")
def _twins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("twins")
    nodes = {"id": [f"n{at}" for at in range(40)], "text": [f"{CLASSES[at % 4]} {at}" for at in range(40)]}
    vectors = [[float(at % 4 == axis) + at / 1000 for axis in range(4)] for at in range(40)]
    graph = gr.prepare(nodes, folder / "graph", classes=CLASSES, embeddings=vectors)
    return gr.run(graph, folder / "run", "policy.budget=0").folder.path()


@pytest.fixture
def twins(_twins, tmp_path):
    """A run on four texts, each ten times over."""
    return gr.Run.open(shutil.copytree(_twins, tmp_path / "run"))
