"""What a source's column `labels` holds: tags, or the types that Neo4j exports."""

import pandas as pd
import pytest

from graphreact_ray.errors import InputError
from tests.datasets.reading import read, write


def source(folder, *cells):
    return write(folder, nodes_csv="id,text,labels\n" + "".join(f'{at},x,"{cell}"\n' for at, cell in enumerate(cells)))


@pytest.mark.parametrize("cells", [[":)", "music"], [":D", ":P"], [":smile:", ":wave:"], [":keyword", "music"]])
def test_a_tag_may_start_with_a_colon(tmp_path, cells):
    assert read(source(tmp_path, *cells)).labels == cells


def test_neo4j_types_are_no_tags_and_prepare_says_so(tmp_path):
    graph = read(source(tmp_path, ":Product", ":Product:Book", ""))
    assert graph.classes == [] and any("Neo4j" in warning for warning in graph.warnings)


@pytest.mark.parametrize(("mark", "name"), [(", ", "comma"), (";", "semicolon")])
def test_a_cell_that_may_be_several_tags_is_a_question(tmp_path, mark, name):
    folder = source(tmp_path, "fruit", "fruit|toys", f"fruit{mark}tools")
    with pytest.raises(InputError, match=rf"nodes\.csv, row 4: .*tag_separator={name}.*tag_separator=bar"):
        read(folder, "source.drop_bad_rows=true")
    assert read(folder, f"source.tag_separator={name}").facts["class_counts"] == {"fruit": 3, "tools": 1, "toys": 1}
    assert read(folder, "source.tag_separator=bar").classes == ["fruit", f"fruit{mark}tools", "toys"]
    assert read(folder, classes=["fruit", "toys", f"fruit{mark}tools"]).labels[2] == f"fruit{mark}tools"


@pytest.mark.parametrize("form", ["frame", "jsonl", "csv"])
def test_a_list_of_tags_leaves_no_question(tmp_path, form):
    nodes = pd.DataFrame({"id": [0, 1], "text": "x", "labels": [["Arts, Crafts"], ["Arts, Crafts", "Toys"]]})
    nodes.to_json(tmp_path / "nodes.jsonl", orient="records", lines=True)
    nodes.to_csv(tmp_path / "nodes.csv", index=False)
    graph = read(nodes if form == "frame" else tmp_path / f"nodes.{form}")
    assert graph.facts["class_counts"] == {"Arts, Crafts": 2, "Toys": 1}
