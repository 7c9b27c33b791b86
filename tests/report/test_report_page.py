"""The report of a reviewed and audited run and its twin with `policy.other`, in a real browser."""

import re

import pytest

import graphreact_ray as gr
from tests.reviewing import CLASSES, SCRIPT, filled_review, id_of, labels_of, read_rows

CELLS = """cells => cells.map((cell) => {
  cell.click();
  return [cell.dataset.nodes, cell.closest(".run").querySelectorAll(".sample details:not([hidden])").length];
})"""
OFF_SCREEN = """() => [...document.querySelectorAll("td, th, p, summary > *")]
  .filter((each) => !each.closest(".matrix") && each.checkVisibility())
  .filter((each) => each.getBoundingClientRect().right > innerWidth)
  .map((each) => each.textContent)"""


@pytest.fixture(scope="module")
def reported(unlabelled, tmp_path_factory):
    """The file, and the audit's mistakes."""
    folder, (graph, truth) = tmp_path_factory.mktemp("report"), unlabelled[:2]
    run = gr.run(graph, folder / "run", "policy.budget=0")
    twin = gr.run(graph, folder / "twin", "policy.budget=0", "policy.other=other")
    gr.learn(run, {"id": ["n1", "n2"] * 2, "label": [*CLASSES[:3], "green"], "by": ["A", "A", SCRIPT, SCRIPT]})
    labels = labels_of(run)
    gr.learn(run, audit := filled_review(run, folder / "audit.csv", truth, count=100, audit=True))
    gr.report([run, twin], folder / "report.html")
    return folder / "report.html", {node for node in map(id_of, read_rows(audit)) if labels[node] != truth[node]}


@pytest.fixture
def page(reported, browser):
    page, events = browser
    page.goto(reported[0].as_uri())
    yield page
    assert events == [reported[0].as_uri()]


def test_runs_with_different_class_lists_are_compared_once(page):
    text = page.text_content("#comparison")
    assert re.search(r"100 audited nodes.*\(p [=<]", text, re.DOTALL)
    assert "twin also has other" in text
    assert page.text_content("main").count("Same label") == 1


def test_every_cell_leads_to_its_nodes_and_the_audit_to_its_mistakes(page, reported):
    cells = page.eval_on_selector_all(".matrix button, .classes button", CELLS)
    assert len(cells) > 12
    assert all(min(3, int(nodes)) <= shown <= int(nodes) for nodes, shown in cells), cells
    page.click("#run-1 button[data-tag=audit-wrong]")
    assert set(page.locator("#run-1 details:visible summary code").all_inner_texts()) == reported[1]


def test_the_report_says_only_what_is_so(page):
    confidence = [int(text[:-1]) for text in page.locator("#run-1 .sample summary .n").all_text_contents()]
    assert len(confidence) > 100
    assert confidence == sorted(confidence)
    assert "LLM answer" not in page.text_content("main")
    assert re.search(rf"{re.escape(SCRIPT)} and A\s+2\s+50.0%", page.inner_text(".reviewers"))


def test_nothing_is_off_the_screen_or_squeezed_on_a_phone(page):
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert page.evaluate(OFF_SCREEN) == []
    assert page.locator(".sample details:visible .text").first.bounding_box()["width"] > 250
