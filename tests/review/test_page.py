"""The review page, opened from a file in a real browser."""

import random
import re
import shutil

import pytest

import graphreact_ray as gr
from tests import tagged
from tests.browser import firefox_in
from tests.review.page import labels_in, node_of, on_both_screens
from tests.reviewing import CLASSES, SCRIPT, labels_of, prepare_graph, read_rows

MANY = [*CLASSES, "3D printing", "sound", *(f"Kind {number}" for number in range(994))]


def test_a_newcomer_is_told_what_to_do_and_what_is_unsaved(fresh_run, person, tmp_path):
    page = person.page
    gr.review(fresh_run, tmp_path / "review.html")
    page.goto((tmp_path / "review.html").as_uri())
    assert all(words in page.inner_text("#intro") for words in ("choose the category", "A percentage", "review.csv"))
    person.press("Enter")
    assert page.is_visible("#intro")
    person.sign_in("Reviewer A")
    assert SCRIPT in page.inner_text("#text")
    assert not re.search(r"(?i)\b(class|withdraw|audit|2nd)\b", page.inner_text("body"))
    for key in ("s", "S", "ы"):  # Caps Lock, and a Russian layout
        person.press("1", "Enter")
        assert page.inner_text("#unsaved") == "1 answer not saved yet"
        with page.expect_download():
            page.dispatch_event("body", "keydown", {"key": key, "code": "KeyS", "ctrlKey": True})
        assert page.inner_text("#unsaved") == "All saved to your downloads"
    assert page.evaluate("[window.ran, document.querySelectorAll('img').length]") == [None, 0]


def test_an_answer_is_changed_or_withdrawn_and_the_later_ones_stay(fresh_run, truth, person):
    given = person.open(fresh_run).label(truth, 12)
    old = shutil.copy(person.save(), person.folder / "old.csv")
    assert gr.learn(fresh_run, old)["new_labels"] == 12
    person.press(*["ArrowLeft"] * 10)
    other = CLASSES[CLASSES.index(truth[person.node]) - 1]
    given[person.answer(other)] = other
    del given[withdrawn := person.node]
    person.press("Delete", "Control+z", "Control+Shift+z", *["ArrowRight"] * 10)
    person.reload()
    assert person.saved() == given
    changes = gr.learn(fresh_run, person.save())
    assert (changes["replaced_labels"], changes["withdrawn_labels"], changes["conflicts"]) == (1, 1, 0)
    gr.learn(fresh_run, old)
    assert fresh_run.to_pandas().query("source == 'person'").set_index("node_id")["label"].to_dict() == given
    assert set(fresh_run.annotations().to_pandas().query(f"node_id == {withdrawn!r}")["by"]) == {"Reviewer A"}


def test_each_kind_of_answer_is_recorded_as_what_it_is(fresh_run, person):
    person.open(fresh_run)
    nodes = []
    for button in ("#none", "#unsure", None):
        nodes.append(person.node)
        if button:
            person.click(button)
        person.click("#next")
    nodes.append(person.choose("red"))
    person.choose("green", "Shift+Enter")
    person.page.fill("#note", '=1+1, "both"')
    person.press("Enter", "Enter")
    assert read_rows(person.save())[-1]["note"].startswith("'=")
    gr.learn(fresh_run, person.save())
    said = {row.pop("node_id"): row for row in fresh_run.annotations().to_pylist()}
    assert [[said[node][name] for name in ("label", "status", "second_label", "note")] for node in said] == [
        ["(none)", None, None, None],
        [None, "cannot_judge", None, None],
        ["red", None, "green", '=1+1, "both"'],
    ]
    assert list(said) == [*nodes[:2], nodes[3]]


def test_search_takes_digits_and_descriptions_and_an_audit_suggests_nothing(person, tmp_path):
    graph, _ = prepare_graph(tmp_path / "graph", 60, MANY)
    run = gr.run(graph, tmp_path / "run", "policy.budget=0", {"evidence.descriptions": {"sound": "Audio players"}})
    page = person.open(run, count=5, audit=True).page
    assert "%" not in page.inner_text("#classes")
    assert page.locator(".marked").count() == 0
    assert "see more categories" in page.inner_text("#more")
    given = {}
    for typed, label in {"3D printing": "3D printing", "audio": "sound", "kind 99": "Kind 99"}.items():
        given[person.node] = label
        page.keyboard.type(typed)
        person.press("Enter", "Enter")
    assert person.saved() == given
    assert gr.learn(run, person.save())["audit"]["nodes"] == 3


def test_progress_belongs_to_its_draw_and_each_round_has_its_own_name(unlabelled, fresh_run, truth, person, tmp_path):
    page = person.page
    given = person.open(fresh_run, "audit.html", count=5, audit=True).label(truth, 5)
    assert person.open(fresh_run, "audit.html", count=9, audit=True).saved() == given
    twin = gr.run(unlabelled[0], tmp_path / "twin", "policy.budget=0")
    person.open(twin, "audit.html", count=5, audit=True)
    assert page.inner_text("#count").startswith("0 of 5")
    rounds = set()
    for _ in range(2):
        person.open(fresh_run).label(truth, 2)
        gr.learn(fresh_run, file := person.save())
        rounds |= {page.title(), file.name}
    assert len(rounds) == 4


def test_an_audit_that_is_learned_first_takes_nothing_from_an_open_review(fresh_run, truth, person):
    reviewed = person.open(fresh_run, count=16).label(truth, 16)
    review = person.save()
    gr.review(fresh_run, person.folder / "audit.csv", 300, audit=True)
    audited = {node_of(row): truth[node_of(row)] for row in read_rows(person.folder / "audit.csv")}
    assert not audited.keys() & reviewed.keys()
    assert gr.learn(fresh_run, audited)["audit"]["nodes"] == 300
    assert gr.learn(fresh_run, review)["teaching_labels"] == 16


def test_near_twins_are_confirmed_together_in_a_review_and_never_in_an_audit(twins, person):
    run = twins
    person.open(run, count=4).choose("blue")
    person.click("#tick")
    person.click("#twins li .box")
    assert gr.learn(run, person.save())["teaching_labels"] == 8
    labels = labels_of(run)
    assert {labels[node] for node in person.saved()} == {"blue"}
    assert not person.open(run, "audit.html", count=4, audit=True).page.is_visible("#twins-box")


def test_suspects_are_the_conflicts_with_what_was_said_first_and_nothing_chosen(fresh_run, truth, person):
    agreed = {node: truth[node] for node in list(truth)[20:28]}
    gr.learn(fresh_run, agreed, by="A")
    gr.learn(fresh_run, agreed, by="<i>B")
    said = [CLASSES[3], "blue"]
    gr.learn(fresh_run, {"id": ["n1", "n1"], "label": said, "by": ["A", "<i>B"], "note": ["", SCRIPT]})
    page = person.open(fresh_run, suspects=True).page
    assert page.inner_text("#place") == "Item 1 of 1"
    assert sorted(page.locator("#given li").all_inner_texts()) == [f"<i>B: blue ({SCRIPT})", f"A: {said[0]}"]
    assert set(page.locator("#classes .name").all_inner_texts()[:2]) == set(said)
    assert page.locator(".marked, .chosen").count() == 0
    assert "%" not in page.inner_text("#classes")
    person.choose("blue")
    assert gr.learn(fresh_run, person.save())["conflicts"] == 0


KEYS = ["1", "2", "3", "0", "?", "ArrowLeft", "ArrowLeft", "ArrowRight", "ArrowDown", "Enter", "Shift+Enter", "Delete"]
KEYS += ["Control+z", "Control+Shift+z", "g", "r", "/", "Escape", "Backspace", "Control+s"]
TARGETS = "#classes li, .second, .box, #tick, #none, #unsure, #clear, #gap, #note, footer button, #list, #rows button"
LISTED = "rows => rows.map((row) => [row.dataset.id, row.cells[2].textContent, row.cells[3].textContent])"


def as_shown(row):
    label, second, note = (row[name].removeprefix("'") for name in ("label", "second_label", "note"))
    words = {"(none)": "No category fits", "(cannot judge)": "I cannot tell"}.get(label, label)
    return [node_of(row), words + (second and f"; also fits: {second}"), note]


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 6))])
def test_after_any_keys_clicks_and_reloads_the_file_holds_the_answers_on_screen(twins, person, tmp_path, seed):
    rng = random.Random(seed)
    run = twins
    page = person.open(run, count=6).page
    person.press("1")
    for _ in range(2):
        for kind in rng.choices(["key", "click", "reload"], [14, 6, 1], k=50):
            if kind == "key":
                person.press(rng.choice(KEYS))
            elif kind == "reload":
                person.reload()
            else:
                if rng.random() < 0.8:
                    person.read()
                box = rng.choice(page.locator(TARGETS).filter(visible=True).all()).bounding_box()
                page.mouse.click(box["x"] + 5, box["y"] + 5, click_count=rng.choice([1, 1, 2]))
        if not page.is_visible("#answers"):
            person.click("#list")
        listed = [[node, said, note.strip()] for node, said, note in page.eval_on_selector_all("#rows tr", LISTED)]
        file = person.save(tmp_path / "saved")
        saved = [row for row in map(as_shown, read_rows(file)) if any(row[1:])]
        assert sorted(saved) == sorted(row for row in listed if any(row[1:]))
        assert page.inner_text("#unsaved").startswith("All saved")
        person.click("#rows .link")
        while page.is_visible("#node"):
            card = [person.node, page.inner_text("#answer").partition("Your answer: ")[2], page.input_value("#note")]
            assert [*card[:2], card[2].strip()] in listed
            person.press("ArrowRight")
        gr.learn(run, file)
        learned = run.to_pandas().query("source == 'person'").set_index("node_id")["label"].fillna("(none)")
        assert learned.to_dict() == {node: said for node, said in labels_in(file).items() if said != "(cannot judge)"}


@pytest.mark.slow
def test_firefox_saves_and_keeps_progress_over_a_restart(fresh_run, truth, tmp_path):
    driver = pytest.importorskip("marionette_driver")
    gr.review(fresh_run, page := tmp_path / "review.html")
    keys, given = driver.keys.Keys, {}

    def find(name):
        return firefox.find_element("id", name)

    def label_three_and_save(name):
        firefox.navigate(page.as_uri())
        find("name").send_keys("Reviewer A", keys.ENTER)
        assert find("count").text == f"{len(given)} of 25 answered by Reviewer A"
        for _ in range(3):
            given[find("id").text] = label = truth[find("id").text]
            find("search").send_keys(label, keys.ENTER)
            find("next").click()
        assert find("unsaved").text == "3 answers not saved yet"
        firefox.refresh()
        find("search").send_keys(keys.CONTROL, "s")
        driver.Wait(firefox, 30).until(lambda _: (tmp_path / name).exists() and (tmp_path / name).stat().st_size)
        assert labels_in(tmp_path / name) == given

    with firefox_in(tmp_path) as firefox:
        label_three_and_save("review.csv")
        firefox.restart(in_app=True)
        label_three_and_save("review(1).csv")
    assert gr.learn(fresh_run, tmp_path / "review.csv")["new_labels"] == 6


@on_both_screens
def test_tags_are_ticked_and_unticked_and_the_list_stays_still(person, tmp_path):
    run = gr.run(tagged.prepare(tmp_path / "graph"), tmp_path / "run", "policy.budget=0")
    page, first = person.page, person.open(run).node
    for tag in ("=grey", "blue", "red", "blue"):
        person.choose(tag)
    person.press("Enter")
    second = person.node
    person.press("1", "0", "Enter")
    third, names = person.node, page.locator("#classes .name")
    listed = [(name.inner_text(), name.bounding_box()) for name in names.all()[:2]]
    for _, box in listed:
        person.read()
        page.touchscreen.tap(box["x"] + 30, box["y"] + 8)
    assert [(name.inner_text(), name.bounding_box()) for name in names.all()[:2]] == listed
    person.press("3")
    page.keyboard.type("no such tag")
    person.press("Escape")
    gr.learn(run, person.save())
    rows = run.to_pandas().set_index("node_id").query("source == 'person'")
    ticked = set(names.all_inner_texts()[:3])
    assert tagged.tags_of(rows).to_dict() == {first: {"red", "=grey"}, second: set(), third: ticked}
