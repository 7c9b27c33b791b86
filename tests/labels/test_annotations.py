import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import graphreact_ray as gr
from graphreact_ray.graph.reader import GraphReader
from graphreact_ray.labels.annotations import annotation_schema
from graphreact_ray.labels.resolve import resolve
from graphreact_ray.labels.space import LabelSpace
from tests.reviewing import filled_review, labels_of

SPACE = LabelSpace(["a", "b"])


def said(*rows):
    names = ("node_index", "kind", "label", "probabilities", "stop_reason")
    return pa.Table.from_pylist([dict(zip(names, row, strict=False)) for row in rows], annotation_schema(pa.string()))


ANNOTATIONS = said(
    (1, "model", None, None, "failed"),
    (1, "model", "b", [0.25, 0.75], "completed"),
    (2, "model", None, None, "failed"),
    (3, "audit", "b"),
    (3, "model", "a", [1, 0], "completed"),
    (4, "person", "(none)"),
)


@pytest.mark.parametrize(
    ("student", "labels", "confidences", "sources", "failed"),
    [
        (None, ["b", None, "b", None], [0.75, None, 1, None], "llm llm person person", [2]),
        ([[0.625, 0.375]] * 4, ["a", "a", "b", None], [0.625, 0.625, 1, None], "spread spread person person", []),
    ],
)
def test_a_person_decides_then_the_student_then_the_last_answer(student, labels, confidences, sources, failed):
    nodes = np.arange(1, 5)
    rows = resolve(SPACE, nodes, student and np.array(student), ANNOTATIONS)
    assert (rows["label"].to_pylist(), rows["confidence"].to_pylist()) == (labels, confidences)
    assert (" ".join(rows["source"]), nodes[rows["status"] == "failed"].tolist()) == (sources, failed)


def test_a_runs_table_is_only_added_to_and_is_carried_with_its_provenance(unlabelled, truth, tmp_path):
    graph = unlabelled[0]
    answers = dict(list(truth.items())[20:60])
    settings = [graph, tmp_path / "run", "policy.teacher=recorded", {"evidence.answers": answers}]
    run = gr.run(*settings, "policy.budget=10", {"evidence.labels": {"n100": "red", "n101": "red"}})
    steps = [
        lambda: gr.learn(run, filled_review(run, tmp_path / "ann.csv", truth, count=5)),
        lambda: gr.learn(run, filled_review(run, tmp_path / "audit.csv", truth, count=7, audit=True)),
        lambda: gr.run(*settings, "policy.budget=20", {"evidence.labels": {"n101": "blue"}}),
    ]
    for step in steps:
        before = run.annotations().to_pylist()
        step()
        after = run.annotations().to_pylist()
        assert [row for row in before if row not in after] == []
    rows = run.annotations().to_pandas()
    assert rows.groupby(["kind", "by"]).size().to_dict() == {
        ("model", "evidence.answers"): 20,
        ("person", "evidence.labels"): 4,
        ("person", "ann.csv"): 5,
        ("audit", "audit.csv"): 7,
    }
    assert len(pq.read_table(tmp_path / "run/annotations")) == len(rows) == rows["time"].count()
    assert {tuple(json.loads(offered)) for offered in rows["classes"]} == {tuple(graph.manifest.classes)}
    assert rows["digest"].tolist() == GraphReader(graph).digests(rows["node_index"]).tolist()
    assert (labels_of(run)["n101"], run.to_pandas().set_index("node_id")["source"]["n100"]) == ("blue", "spread")

    carried = gr.predict(run, graph, tmp_path / "new").annotations().to_pandas()
    kept = ["node_id", "label", "by", "time"]
    assert len(carried) == len(carried[kept].merge(rows[kept])) == 20 + 1 + 5 + 7
