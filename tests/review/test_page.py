"""The review page, opened from a file in a real browser."""

import random
import shutil

import pytest

import graphreact_ray as gr
from tests import tagged
from tests.browser import program
from tests.review.page import Reviewer, labels_in, node_of
from tests.reviewing import CLASSES, SCRIPT, labels_of, prepare_graph, read_rows

MANY = [*CLASSES, "3D printing", "sound", *(f"Kind {number}" for number in range(994))]


@pytest.fixture
def person(browser, tmp_path):
    page, events = browser
    page.clock.install()
    yield Reviewer(page, tmp_path)
    harmless = (tmp_path.as_uri(), "Blocked attempt to show a 'beforeunload'")  # after two reloads in a row
    assert all(str(event).startswith(harmless) for event in events), events


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    """Four texts, each ten times over."""
    folder = tmp_path_factory.mktemp("twins")
    nodes = {"id": [f"n{at}" for at in range(40)], "text": [f"{CLASSES[at % 4]} {at}" for at in range(40)]}
    vectors = [[float(at % 4 == axis) + at / 1000 for axis in range(4)] for at in range(40)]
    graph = gr.prepare(nodes, folder / "graph", classes=CLASSES, embeddings=vectors)
    return gr.run(graph, folder / "run", "policy.budget=0").folder.path()


def test_a_newcomer_is_told_what_to_do_and_what_is_unsaved(fresh_run, person, tmp_path):
    page = person.page
    gr.review(fresh_run, tmp_path / "review.html")
    page.goto((tmp_path / "review.html").as_uri())
    assert all(words in page.inner_text("#intro") for words in ("choose the class", "A percentage", "review.csv"))
    person.press("Enter")
    assert page.is_visible("#intro")
    person.open(fresh_run)
    assert SCRIPT in page.inner_text("#text")
    for key in ("s", "S", "ы"):  # Caps Lock, and a Russian layout
        person.press("1")
        assert page.inner_text("#unsaved") == "1 unsaved"
        with page.expect_download():
            page.dispatch_event("body", "keydown", {"key": key, "code": "KeyS", "ctrlKey": True})
        assert page.inner_text("#unsaved") == "All saved in review.csv"
    assert page.evaluate("[window.ran, document.querySelectorAll('img').length]") == [None, 0]


def test_an_answer_is_changed_or_withdrawn_and_the_later_ones_stay(fresh_run, truth, person):
    given = person.open(fresh_run).label(truth, 12)
    old = shutil.copy(person.save(), person.folder / "old.csv")
    assert gr.learn(fresh_run, old)["new_labels"] == 12
    person.press(*["ArrowLeft"] * 10)
    other = CLASSES[CLASSES.index(truth[person.node]) - 1]
    given[person.choose(other)] = other
    del given[withdrawn := person.node]
    person.press("Delete", "Control+z", "Control+Shift+z", *["ArrowRight"] * 10)
    person.page.reload()
    assert person.saved() == given
    changes = gr.learn(fresh_run, person.save())
    assert (changes["replaced_labels"], changes["withdrawn_labels"], changes["conflicts"]) == (1, 1, 0)
    gr.learn(fresh_run, old)
    assert fresh_run.to_pandas().query("source == 'person'").set_index("node_id")["label"].to_dict() == given
    assert set(fresh_run.annotations().to_pandas().query(f"node_id == {withdrawn!r}")["by"]) == {"Reviewer A"}


def test_a_double_click_or_tap_or_a_held_key_moves_one_item(fresh_run, person):
    page = person.open(fresh_run).page
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 60)
    twice = [
        lambda: page.dblclick("#classes li .name"),
        lambda: [page.tap("#classes li .name") for _ in range(2)],
        lambda: page.dblclick("#next"),
        lambda: page.dblclick("#unsure"),
        lambda: [page.keyboard.down("1") for _ in range(5)],
    ]
    for place, action in enumerate(twice, 2):
        person.read()
        action()
        assert page.inner_text("#place") == f"Item {place} of 25"
    assert len(person.saved()) == 4


def test_each_kind_of_answer_is_recorded_as_what_it_is(fresh_run, person):
    person.open(fresh_run)
    nodes = []
    for button in ("#none", "#unsure", "#next"):
        nodes.append(person.node)
        person.click(button)
    person.choose("green", "Shift+Enter")
    person.page.fill("#note", '=1+1, "both"')
    person.press("Enter")
    nodes.append(person.choose("red"))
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
    assert "more of 1001 choices" in page.inner_text("#more")
    given = {}
    for typed, label in {"3D printing": "3D printing", "audio": "sound", "kind 99": "Kind 99"}.items():
        given[person.node] = label
        page.keyboard.type(typed)
        person.press("Enter")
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
    person.click("#list")
    person.click("#restart")
    assert page.inner_text("#count").startswith("0 of 25")


def test_an_audit_that_is_learned_first_takes_nothing_from_an_open_review(fresh_run, truth, person):
    reviewed = person.open(fresh_run, count=16).label(truth, 16)
    review = person.save()
    gr.review(fresh_run, person.folder / "audit.csv", 300, audit=True)
    audited = {node_of(row): truth[node_of(row)] for row in read_rows(person.folder / "audit.csv")}
    assert not audited.keys() & reviewed.keys()
    assert gr.learn(fresh_run, audited)["audit"]["nodes"] == 300
    assert gr.learn(fresh_run, review)["teaching_labels"] == 16


def test_near_twins_are_confirmed_together_in_a_review_and_never_in_an_audit(twins, person, tmp_path):
    run = gr.Run.open(shutil.copytree(twins, tmp_path / "run"))
    person.open(run, count=4).click("#tick")
    person.click("#twins li .box")
    person.choose("blue")
    assert gr.learn(run, person.save())["teaching_labels"] == 8
    labels = labels_of(run)
    assert {labels[node] for node in person.saved()} == {"blue"}
    assert not person.open(run, "audit.html", count=4, audit=True).page.is_visible("#twins-box")


def test_a_conflict_is_shown_with_what_was_said_and_settled(fresh_run, person):
    gr.learn(fresh_run, {"id": ["n1", "n1"], "label": ["red", "blue"], "by": ["A", "<i>B"], "note": ["", SCRIPT]})
    person.open(fresh_run, suspects=True)
    assert person.page.locator("#given li").all_inner_texts() == ["A: red", f"<i>B: blue ({SCRIPT})"]
    person.choose("red")
    assert gr.learn(fresh_run, person.save())["conflicts"] == 0


KEYS = ["1", "2", "3", "0", "?", "ArrowLeft", "ArrowLeft", "ArrowRight", "ArrowDown", "Enter", "Shift+Enter", "Delete"]
KEYS += ["Control+z", "Control+Shift+z", "g", "r", "/", "Escape", "Backspace", "Control+s"]
TARGETS = "#classes li, .second, .box, #tick, #none, #unsure, #withdraw, #note, footer button, #list, #rows button"
LISTED = "rows => rows.map((row) => [row.dataset.id, row.cells[2].textContent, row.cells[3].textContent])"


def as_shown(row):
    label, second, note = (row[name].removeprefix("'") for name in ("label", "second_label", "note"))
    words = {"(none)": "No class fits", "(cannot judge)": "Cannot judge"}.get(label, label)
    return [node_of(row), words + (second and f", or else {second}"), note]


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 6))])
def test_after_any_keys_clicks_and_reloads_the_file_holds_the_answers_on_screen(twins, person, tmp_path, seed):
    rng = random.Random(seed)
    run = gr.Run.open(shutil.copytree(twins, tmp_path / "run"))
    page = person.open(run, count=6).page
    person.press("1")
    for _ in range(2):
        for kind in rng.choices(["key", "click", "reload"], [14, 6, 1], k=50):
            if kind == "key":
                person.press(rng.choice(KEYS))
            elif kind == "reload":
                page.reload()
            else:
                if rng.random() < 0.8:
                    person.read()
                box = rng.choice(page.locator(TARGETS).filter(visible=True).all()).bounding_box()
                page.mouse.click(box["x"] + 5, box["y"] + 5, click_count=rng.choice([1, 1, 2]))
        if not page.is_visible("#answers"):
            person.click("#list")
        listed = [[node, said, note.strip()] for node, said, note in page.eval_on_selector_all("#rows tr", LISTED)]
        file = person.save(tmp_path / "saved")
        assert [row for row in map(as_shown, read_rows(file)) if any(row[1:])] == [r for r in listed if any(r[1:])]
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
    driver = pytest.importorskip("marionette_driver")  # Playwright cannot drive a stock Firefox.
    proxy = {"type": 1, "socks": "127.0.0.1", "socks_port": 9, "failover_direct": False, "allow_bypass": False}
    prefs = {f"network.proxy.{name}": value for name, value in proxy.items()}  # It reaches no other machine.
    prefs |= {"browser.download.folderList": 2, "browser.download.dir": str(tmp_path)}
    options = {"bin": program("firefox-esr"), "prefs": prefs, "gecko_log": str(tmp_path / "gecko.log")}
    gr.review(fresh_run, page := tmp_path / "review.html")
    firefox = driver.marionette.Marionette(port=0, headless=True, workspace=str(tmp_path), **options)
    keys, given = driver.keys.Keys, {}

    def find(name):
        return firefox.find_element("id", name)

    def label_three_and_save(name):
        for _ in range(3):
            given[find("id").text] = label = truth[find("id").text]
            find("search").send_keys(label, keys.ENTER)
        assert find("unsaved").text == "3 unsaved"
        find("search").send_keys(keys.CONTROL, "s")
        driver.Wait(firefox, 30).until(lambda _: (tmp_path / name).exists() and (tmp_path / name).stat().st_size)
        assert labels_in(tmp_path / name) == given

    try:
        firefox.start_session()
        firefox.navigate(page.as_uri())
        find("name").send_keys("Reviewer A", keys.ENTER)
        label_three_and_save("review.csv")
        firefox.restart(in_app=True)
        firefox.navigate(page.as_uri())
        assert find("count").text == "3 of 25 answered by Reviewer A"
        label_three_and_save("review(1).csv")
    finally:
        firefox.cleanup()
    assert gr.learn(fresh_run, tmp_path / "review(1).csv", tmp_path / "review.csv")["new_labels"] == 6


def test_tags_are_ticked_and_unticked(person, tmp_path):
    run = gr.run(tagged.prepare(tmp_path / "graph"), tmp_path / "run", "policy.budget=0")
    first = person.open(run).node
    for tag in ("=grey", "blue", "red", "blue"):
        person.choose(tag)
    person.press("Enter")
    second = person.node
    person.press("1", "0")
    gr.learn(run, person.save())
    rows = run.to_pandas().set_index("node_id").query("source == 'person'")
    assert tagged.tags_of(rows).to_dict() == {first: {"red", "=grey"}, second: set()}
