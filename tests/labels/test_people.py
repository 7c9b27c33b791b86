"""Each filter of the table of people's labels, on one made-up history."""

import pyarrow as pa
import pytest

from graphreact_ray.labels import people as filters
from graphreact_ray.labels.annotations import AUDIT, GIVEN, KNOWN, REVIEW, annotation_schema, tabulate
from graphreact_ray.labels.draw import Draw
from graphreact_ray.labels.people import LABEL_BEFORE_AUDIT, TEACHES, People
from graphreact_ray.labels.space import NO_CLASS, LabelSpace

HISTORY = [
    (0, "red", KNOWN, "table", None),
    (1, "red", REVIEW, "first", None),
    (2, "red", REVIEW, "first", None),
    (2, "blue", REVIEW, "second", None),
    (3, None, REVIEW, "first", "skipped"),
    (4, "(none)", REVIEW, "first", None),
    (5, "blue", AUDIT, "first", None),
    (6, "red", GIVEN, "table", None),
    (6, "blue", AUDIT, "first", None),
    (7, "red", GIVEN, "table", None),
    (7, None, GIVEN, "table", "withdrawn"),
]


@pytest.fixture(scope="module")
def people():
    names = ("node_index", "label", "purpose", "by", "status")
    columns = dict(zip(names, zip(*HISTORY, strict=True), strict=True))
    seeds = [0 if purpose == AUDIT else None for purpose in columns["purpose"]]
    rows = tabulate(annotation_schema(pa.int64()), **columns, audit=seeds)
    draw = Draw(seed=0, planned=2, outside=[1, 2, 4], given={0: 0, 6: 0}, nodes=[5, 6])
    return People(LabelSpace(["red", "blue"]), rows, {0: draw})


@pytest.mark.parametrize(
    ("name", "nodes"),
    [
        ("IS_LABELLED", {0, 1, 2, 4, 5, 6}),
        ("WAS_LABELLED_BEFORE_AUDIT", {0, 1, 2, 4, 6}),
        ("IN_CONFLICT", {2}),
        ("IS_CHECKED", {1, 4, 5, 6}),
        ("IS_REVIEWED", {1, 2, 4}),
        ("IS_SKIPPED", {3}),
        ("TEACHES", {0, 1, 2, 6}),
        ("TEACHES_SINCE_LEARN", {1, 2, 6}),
        ("CHANGED_THE_STUDENT", {1, 2, 6, 7}),
    ],
)
def test_each_filter_finds_its_nodes(people, name, nodes):
    assert people.nodes(getattr(filters, name)) == nodes


def test_an_audit_corrects_a_label_but_the_student_still_learns_the_old_one(people):
    assert (people.labels()[6], people.labels()[4]) == (1, NO_CLASS)
    assert people.labels(TEACHES, LABEL_BEFORE_AUDIT)[6] == 0
