from types import SimpleNamespace

import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from graphreact_ray.config.loading import dump_config, load_config
from graphreact_ray.errors import GraphReActError
from graphreact_ray.labels.space import LabelSpace
from graphreact_ray.pipeline.evidence import read_evidence
from graphreact_ray.run.class_list import ClassList
from graphreact_ray.run.setting_tables import without_unread_columns
from tests.graphs import store_graph

EVERY_NODE = [0, 1, 2]
LARGE = 2**53 + 1
FORMS = {
    "mapping": {7: "a", LARGE: "b", 9: None},
    "mapping of text": {"7": " a ", str(LARGE): "b"},
    "columns": {"id": [7, LARGE], "label": ["a", "b"]},
    "records": [{"id": 7, "label": "a"}, {"id": LARGE, "label": "b"}],
    "series": pd.Series({7: "a", LARGE: "b", 9: np.nan}),
    "frame": pd.DataFrame({"folder": "x", "Node ID": [7, LARGE, 9], "category": pd.Categorical(["a", "b", None])}),
    "frame with vectors": pd.DataFrame({"id": [7, LARGE], "label": ["a", "b"], "vector": list(np.eye(2))}),
    "indexed frame": pd.DataFrame({"id": [7, LARGE], "label": ["a", "b"]}).set_index("id"),
    "arrow": pa.table({"id": [7, LARGE, None], "label": ["a", "b", None]}),
}


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    return store_graph(tmp_path_factory.mktemp("graph"), nx.path_graph([9, 7, LARGE]))


def read(graph, **tables):
    return evidence_of(graph, load_config({"evidence": tables}))


def evidence_of(graph, config):
    space = LabelSpace(graph.manifest.classes)
    found = read_evidence(graph, space, config, EVERY_NODE, ClassList(space.classes))
    labels = dict(zip(found.labels["node_index"].to_pylist(), space.numbers(found.labels["label"]), strict=True))
    return SimpleNamespace(
        labels=labels, digests=found.digests(space), descriptions=found.descriptions, warnings=found.warnings
    )


def test_a_label_matches_its_class_however_its_accents_are_encoded(graph):
    config = load_config({"evidence.labels": {7: "Cafe\u0301"}})
    found = read_evidence(graph, LabelSpace(["Tea", "Caf\u00e9"]), config, EVERY_NODE, ClassList([]))
    assert found.labels["label"].to_pylist() == ["Caf\u00e9"]


@pytest.mark.parametrize("form", FORMS)
def test_a_table_in_memory_says_what_a_file_does_and_is_stored_without_its_other_columns(graph, form, tmp_path):
    (tmp_path / "known.csv").write_text(f"id,label\n7,a\n{LARGE},b\n")
    from_file = read(graph, labels=tmp_path / "known.csv")
    assert from_file.labels == {1: 0, 2: 1}
    assert read(graph, labels=FORMS[form]).digests == from_file.digests
    (tmp_path / "config.yaml").write_text(
        dump_config(without_unread_columns(load_config({"evidence.labels": FORMS[form]})))
    )
    stored = load_config(tmp_path / "config.yaml")
    assert list(stored.evidence.labels) == ["id", "label"]
    assert evidence_of(graph, stored) == from_file


def test_ids_that_pandas_made_floats_still_match(graph):
    assert read(graph, labels=pd.DataFrame({"id": [7, None], "label": ["a", None]})).labels == {1: 0}


def test_descriptions_and_empty_tables(graph):
    text = "costs ${price}"
    assert read(graph, descriptions={"b": text}).descriptions == {"b": text}
    assert read(graph, descriptions=pd.DataFrame({"label": ["b"], "description": [text]})).descriptions == {"b": text}
    assert (
        read(graph, labels={}, descriptions=pd.DataFrame(columns=["label", "description"])).digests
        == read(graph).digests
    )


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({7: "a", 8: "b"}, r"evidence\.labels, row 2: no node has the id '8'"),
        ({7: "aa"}, r"evidence\.labels, row 1: .*Did you mean 'a'"),
        (pd.DataFrame({"sku": [7], "label": ["a"]}), r"evidence\.labels has no column for `id`"),
        ({"id": [7, 9], "label": ["a"]}, r"evidence\.labels cannot be .*same length"),
        (object(), r"evidence\.labels cannot be"),
    ],
)
def test_a_bad_table_is_named(graph, table, message):
    with pytest.raises(GraphReActError, match=message):
        read(graph, labels=table)


@pytest.mark.parametrize("setting", ["labels", "descriptions", "answers"])
@pytest.mark.parametrize("content", ["", "id,label,description\n"])
def test_an_empty_table_is_warned_of(graph, setting, content, tmp_path):
    (tmp_path / "empty.csv").write_text(content)
    assert f"evidence.{setting} holds no" in read(graph, **{setting: tmp_path / "empty.csv"}).warnings[0]
    assert read(graph).warnings == []


def test_a_class_may_be_in_any_case_in_a_table_that_was_copied_from_a_chat(graph, tmp_path):
    (tmp_path / "described.csv").write_text("```csv\nlabel,description\nB,the second\n```\n")
    evidence = read(graph, descriptions=tmp_path / "described.csv", labels={7: "A"})
    assert (evidence.descriptions, evidence.labels) == ({"b": "the second"}, {1: 0})
