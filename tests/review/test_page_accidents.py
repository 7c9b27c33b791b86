"""The review page records nothing that a person did not mean, whether input comes late, twice, or from a colleague."""

import graphreact_ray as gr
from tests.review.page import labels_in, node_of, on_both_screens
from tests.reviewing import CLASSES, read_rows

OFF_SCREEN = """[...document.querySelectorAll("header button, footer button, #choice > p button, #note, #unsaved")]
  .filter((each) => {
    const { right, bottom } = each.getBoundingClientRect();
    return right > innerWidth || bottom > innerHeight || each.scrollWidth > each.clientWidth + 1;
  }).map((each) => each.id)"""


def stop_the_clock(page):
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 60)


def said_by(run):
    rows = run.annotations().to_pandas().drop_duplicates(["node_id", "by"], keep="last").dropna(subset="label")
    return rows.groupby("by").size().to_dict()


@on_both_screens
def test_what_is_added_after_choosing_lands_on_the_same_item(twins, person):
    page = person.open(twins, count=4).page
    node, names = person.node, page.locator("#classes .name").all_inner_texts()
    for target in ("#classes li .name", "#classes li:nth-child(2) .second", "#twins li .box"):
        person.click(target)
    page.fill("#note", "later")
    assert page.evaluate(OFF_SCREEN) == []
    own, twin = read_rows(person.save())
    assert (node_of(own), own["label"].lstrip("'"), own["second_label"].lstrip("'")) == (node, *names[:2])
    assert (own["note"], twin["label"]) == ("later", own["label"])


def test_doubled_keys_label_one_item(fresh_run, person):
    page = person.open(fresh_run).page
    person.press("Enter", "Enter")
    assert page.inner_text("#place") == "Item 1 of 25"
    page.keyboard.type("12")
    person.press("Enter", "Enter", "Enter")
    assert page.inner_text("#place") == "Item 2 of 25"
    assert len(person.saved()) == 1


@on_both_screens
def test_a_double_click_or_tap_moves_one_item_and_labels_no_other(fresh_run, person):
    page = person.open(fresh_run).page
    stop_the_clock(page)
    for place, twice in enumerate([page.dblclick, lambda target: [page.tap(target) for _ in range(2)]], 2):
        person.click("#classes li .name")
        twice("#next")
        page.tap("#classes li .name")  # It comes before anyone could have read the item.
        assert page.inner_text("#place") == f"Item {place} of 25"
    assert len(person.saved()) == 2


def test_every_quick_click_on_back_or_undo_counts_and_the_first_gap_is_one_click_away(fresh_run, truth, person):
    page = person.open(fresh_run).page
    given = person.label(truth, 6)
    stop_the_clock(page)
    page.click("#previous", click_count=3)
    assert page.inner_text("#place") == "Item 4 of 25"
    page.click("#undo", click_count=2)
    assert (page.inner_text("#place"), page.inner_text("#answer")) == ("Item 5 of 25", "Choose a category")
    assert person.saved() == dict(list(given.items())[:4])
    person.press(*["ArrowRight"] * 5)
    person.click("#gap")
    assert page.inner_text("#place") == "Item 5 of 25"


def test_a_colleague_at_the_same_browser_starts_with_no_answers(fresh_run, truth, person):
    person.open(fresh_run, name="Ana").label(truth, 5)
    first = person.save(name="ana.csv")
    page = person.open(fresh_run, name="Ben").page
    assert page.inner_text("#count") == "0 of 25 answered by Ben"
    person.label(truth, 2)
    gr.learn(fresh_run, first, person.save(name="ben.csv"))
    assert said_by(fresh_run) == {"Ana": 5, "Ben": 2}
    person.click("#other")
    person.click("text=I am Ana (5 answers)")
    assert page.inner_text("#count") == "5 of 25 answered by Ana"


def test_a_corrected_name_is_the_same_reviewer(fresh_run, truth, person):
    given = person.open(fresh_run, name="Anna").label(truth, 4)
    gr.learn(fresh_run, person.save())
    person.click("#help")
    person.page.fill("#name", "Ana")
    person.click("#rename")
    person.press("ArrowLeft")
    person.choose(CLASSES[CLASSES.index(given[person.node]) - 1])
    changes = gr.learn(fresh_run, person.save())
    assert (changes["conflicts"], changes["replaced_labels"]) == (0, 1)
    assert said_by(fresh_run) == {"Ana": 4}


def test_an_extended_audit_opens_at_what_it_asks_again(fresh_run, truth, person):
    person.open(fresh_run, "audit.html", count=3, audit=True).label(truth, 1)
    unsure = person.node
    person.press("?", "Enter")
    person.label(truth, 1)
    assert gr.learn(fresh_run, person.save())["audit"]["unanswered"] == 1
    page = person.open(fresh_run, "audit.html", count=3, audit=True).page
    assert (person.node, page.inner_text("#unsaved")) == (unsure, "")
    person.label(truth, 3)
    audit = gr.learn(fresh_run, person.save())["audit"]
    assert (audit["nodes"], audit["unanswered"]) == (5, 0)


def test_a_page_that_is_written_again_with_fewer_items_loses_no_answer(fresh_run, truth, person):
    given = person.open(fresh_run, count=8).label(truth, 8)
    page = person.open(fresh_run, count=3).page
    assert page.inner_text("#unsaved") == "8 answers not saved yet"
    assert person.saved() == given


def test_learn_reads_a_later_download_and_accounts_for_every_row(fresh_run, truth, person):
    person.open(fresh_run).label(truth, 2)
    first = person.save()
    person.press("?", "Enter")
    person.page.fill("#note", "only a note")
    person.press("Enter", "ArrowRight")
    person.label(truth, 1)
    later = person.save(name="review (1).csv")
    changes = gr.learn(fresh_run, first)
    assert (changes["new_labels"], changes["withdrawn_labels"]) == (len(labels_in(later)) - 1, 0)
    assert sum(changes["rows"].values()) == len(read_rows(first)) + len(read_rows(later))
    assert "withdrawn" not in fresh_run.annotations()["status"].to_pylist()


def test_nodes_with_no_text_are_no_twins(person, tmp_path):
    nodes = {"id": [f"n{at}" for at in range(40)], "text": [*CLASSES, *[""] * 36]}
    vectors = [[float(min(at, 4) == axis) for axis in range(5)] for at in range(40)]
    graph = gr.prepare(nodes, tmp_path / "graph", classes=CLASSES, embeddings=vectors)
    page = person.open(gr.run(graph, tmp_path / "run", "policy.budget=0"), count=6).page
    texts = []
    while page.is_visible("#node"):
        assert not page.is_visible("#twins-box")
        texts.append(page.inner_text("#text"))
        person.press("ArrowRight")
    assert "(This item has no text.)" in texts
