"""The report in a real browser, on a laptop's screen and a phone's."""

import re
import shutil

import pytest

import graphreact_ray as gr
from graphreact_ray.commands.demo import write_sample
from graphreact_ray.storage import Folder
from tests.browser import SCREENS, firefox_in
from tests.reviewing import CLASSES, SCRIPT, filled_review, id_of, labels_of, read_rows
from tests.support import MODEL

CELLS = """cells => cells.map((cell) => {
  cell.click();
  return [cell.dataset.nodes, cell.closest(".run").querySelectorAll(".sample details:not([hidden])").length];
})"""
OFF_SCREEN = """[...document.querySelectorAll("td, th, p, pre, summary > *")]
  .filter((each) => each.checkVisibility() && each.getBoundingClientRect().right > innerWidth)
  .map((each) => each.textContent)"""
CLIPPED = """[...document.querySelectorAll(".panel, .panel > :not(.list), pre")]
  .filter((each) => each.clientHeight)
  .filter((each) => each.scrollHeight + each.scrollWidth > each.clientHeight + each.clientWidth + 4)
  .map((each) => each.textContent)"""
UNOPENABLE = """[...document.querySelectorAll("[data-node]")]
  .filter((link) => !link.closest(".run").querySelector(`details[data-number="${link.dataset.node}"]`)).length"""
JARGON = r"(?i)`|(?<![.=])\b(policy|cascade|teacher|student|spread|prior|trajectory|recalibrated|McNemar)\b(?![.=])"


@pytest.fixture(scope="module")
def reported(unlabelled, tmp_path_factory):
    """The report of a reviewed and audited run and its twin with `policy.other`, and the audit's mistakes."""
    folder, (graph, truth) = tmp_path_factory.mktemp("report"), unlabelled[:2]
    run = gr.run(graph, folder / "run", "policy.budget=0", {"evidence.descriptions": {"red": f"red {SCRIPT}"}})
    twin = gr.run(graph, folder / "twin", "policy.budget=0", "policy.other=other")
    gr.learn(run, {"id": ["n1", "n2"] * 2, "label": [*CLASSES[:3], "green"], "by": ["A", "A", SCRIPT, SCRIPT]})
    gr.learn(run, filled_review(run, folder / "suspects.csv", truth, count=1, suspects=True), by="Judge")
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


def check_layout(page):
    for size in SCREENS.values():
        page.set_viewport_size(size)
        assert page.evaluate("document.documentElement.scrollWidth") == size["width"]
        assert page.evaluate(OFF_SCREEN) == page.evaluate(CLIPPED) == []
        assert page.locator(".sample details:visible .text").first.bounding_box()["width"] > 250


def test_it_opens_with_quality_cost_and_the_next_step(page):
    titles = page.locator("#run-1 h2").all_inner_texts()
    assert titles[:3] == ["How good are the labels?", "What did they cost?", "What to do next"]
    assert re.search(r"checked 100 random nodes in an audit \(95% interval", page.inner_text("#run-1 .quality"))
    assert "The weakest categor" in page.inner_text("#run-1 .next")
    assert page.inner_text("#run-1 .next pre").startswith("graphreact ")
    assert f"red {SCRIPT}" in page.inner_text("#run-1 .guide")


def test_a_comparison_opens_with_one_sentence(page):
    lead = page.inner_text("#comparison .lead")
    assert re.search(r"points of accuracy.*\(95% interval \S+ to \S+ on 100 nodes of an audit\); they differ in", lead)
    assert ". " not in lead
    assert "policy.other" in page.inner_text("#comparison table")
    assert "in the audit of run" in page.inner_text("#run-2 .quality")
    assert "unknown" not in page.inner_text("#run-2 .quality")


def test_two_copies_of_a_run_are_equal_though_one_has_an_audit(fresh_run, truth, browser, tmp_path):
    copy = shutil.copytree(fresh_run.folder.path(), tmp_path / "copy")
    gr.learn(fresh_run, filled_review(fresh_run, tmp_path / "audit.csv", truth, count=100, audit=True))
    gr.report([fresh_run, copy], tmp_path / "report.html")
    page = browser[0]
    page.goto((tmp_path / "report.html").as_uri())
    assert page.inner_text("#comparison .lead").startswith("Neither is better")
    assert len(set(page.locator(".quality .figure").all_inner_texts())) == 1


def test_every_count_leads_to_its_nodes_and_the_audit_to_its_mistakes(page, reported):
    cells = page.eval_on_selector_all(".mistakes td button, .classes button", CELLS)
    assert len(cells) > 10
    assert all(min(3, int(nodes)) <= shown <= int(nodes) for nodes, shown in cells), cells
    page.click("#run-1 button[data-tag=audit-wrong]")
    assert set(page.locator("#run-1 details:visible summary code").all_inner_texts()) == reported[1]


def test_any_node_that_it_names_opens_and_a_reviewers_nodes_are_found(page):
    assert page.evaluate(UNOPENABLE) == 0
    page.click("#run-1 .reviewers [data-node]")
    assert "Judge settled it as" in page.inner_text("dialog")
    page.keyboard.press("Escape")
    page.fill("#run-1 .sample input", "judge")
    assert page.locator("#run-1 details:visible summary code").all_inner_texts() == ["n1"]


def test_the_report_says_only_what_is_so_in_everyday_words(page):
    shown = page.locator("#run-1 .sample summary .n").all_text_contents()
    confidence = [int(text[:-1]) for text in shown if text]
    assert len(confidence) > 100
    assert confidence == sorted(confidence)
    text = page.text_content("main")
    assert not re.search(r"LLM's answer|Who answered|Where the tokens went|\b1 (node|mistake|label)s", text)
    assert not re.findall(JARGON, text)
    assert re.search(rf"{re.escape(SCRIPT)} and A\s+2\s+50.0%", page.inner_text(".reviewers"))


def test_nothing_is_off_the_screen_or_cut_off(page):
    check_layout(page)


def test_a_long_table_says_that_it_has_more_rows(browser, tmp_path):
    names = [f"kind{number}" for number in range(60)]
    nodes = {"id": list(range(60)), "text": names, "label": names}
    graph = gr.prepare(nodes, tmp_path / "graph", embeddings=[[float(a == b) for a in range(60)] for b in range(60)])
    gr.report(gr.run(graph, tmp_path / "run", "policy.budget=0"), tmp_path / "report.html")
    page = browser[0]
    page.goto((tmp_path / "report.html").as_uri())
    assert page.evaluate(CLIPPED) == []
    page.click("text=Show all 60 categories")
    assert page.locator(".classes tr:visible").count() == 61


@pytest.mark.slow
def test_the_report_of_a_real_llm_with_groups_and_a_cost(cluster, browser, tmp_path):
    write_sample(Folder(tmp_path / "source"))
    graph = gr.prepare(tmp_path / "source", tmp_path / "graph")
    settings = {"llm.model": MODEL, "policy.teacher": "graphreact", "policy.group": 8, "calibration.nodes": 0}
    run = gr.run(graph, tmp_path / "run", "laptop", "products", settings, "price.prompt=50", "price.generated=200")
    gr.report(run, path := tmp_path / "report.html")
    page, events = browser
    page.goto(path.as_uri())
    assert page.inner_text(".cost .figure") == f"${run.metrics['cost']:.2f} at your prices"
    assert all(step in page.text_content(".sample") for step in ("Read its group", "Think", "Read neighbours"))
    assert page.evaluate(UNOPENABLE) == 0
    page.click(".sample details:visible summary")
    check_layout(page)
    assert events == [path.as_uri()]

    with firefox_in(tmp_path) as firefox:
        firefox.navigate(path.as_uri())
        firefox.find_element("css selector", ".sample details:not([hidden]) summary").click()
        link = firefox.find_element("css selector", "details[open] button[data-node]")
        link.click()
        assert firefox.find_element("css selector", "dialog summary code").text == link.text
        for size in SCREENS.values():
            firefox.set_window_rect(**size)
            assert firefox.execute_script(f"return {OFF_SCREEN}") == []
