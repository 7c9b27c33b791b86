"""Every setting that takes classes or descriptions reads a file, or a Python object, in the same way."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import graphreact_ray as gr
from graphreact_ray.errors import InputError
from graphreact_ray.labels.space import LabelSpace
from graphreact_ray.pipeline.request import read_request
from graphreact_ray.run.class_list import read_class_list
from graphreact_ray.run.setting_tables import read_descriptions
from graphreact_ray.tables.class_table import check_classes, read_class_rows
from graphreact_ray.tables.reader import Reader

DESCRIBED = {"fruit": "Things to eat", "Arts, Crafts": "Yarn, paint and glue"}
NAMES = list(DESCRIBED)
ROWS = 'fruit,Things to eat\n"Arts, Crafts","Yarn, paint and glue"\n'
FRAME = pd.DataFrame({"label": NAMES, "description": list(DESCRIBED.values())})
NODES = pd.DataFrame({"id": [1, 2], "text": ["apple", "wool"], "label": ["Fruit", "arts, crafts"]})


def prepared(out, *settings, source=NODES, **arguments):
    return gr.prepare(source, out, *settings, embeddings=np.eye(2), **arguments)


def table_in(path, text, *settings):
    path.write_text(text)
    reader = Reader(config=gr.load_config(*settings).source)
    table = check_classes(read_class_rows(str(path), "source.classes", reader), reader.problems)
    return table.names, table.descriptions


GIVEN = {
    "table": f"label,description\n{ROWS}",
    "list": "fruit\nArts, Crafts\n",
    "frame": FRAME,
    "arrow": pa.table(FRAME),
    "records": FRAME.to_dict("records"),
    "mapping": DESCRIBED,
    "python list": NAMES,
    "array": np.array(NAMES),
}


@pytest.mark.parametrize("form", GIVEN)
def test_every_setting_takes_every_form(tmp_path, form):
    given = GIVEN[form]
    if isinstance(given, str):
        (given := tmp_path / "classes.txt").write_text(GIVEN[form])
    described = {} if form in ("list", "python list", "array") else DESCRIBED
    for graph in (prepared(tmp_path / "a", {"source.classes": given}), prepared(tmp_path / "b", classes=given)):
        assert (graph.manifest.classes, graph.manifest.descriptions) == (NAMES, described)
        assert graph.true_labels().tolist() == [0, 1]
    config = gr.load_config({"policy.classes": given, "evidence.descriptions": given})
    listed = read_class_list(config)
    assert (listed.names, listed.descriptions) == (NAMES, described)
    assert read_descriptions(config, LabelSpace(NAMES)).descriptions == described


@pytest.mark.parametrize("name", ["classes.txt", "classes.csv"])
@pytest.mark.parametrize(
    "text",
    [
        f"name,description\n{ROWS}",
        f"Our classes\n\nCategory,Definition\n{ROWS},\n",
        "| label | description |\n|---|:---|\n| fruit | Things to eat |\n| Arts, Crafts | Yarn, paint and glue |\n",
        "id;Name;Description\n0;fruit;Things to eat\n1;Arts, Crafts;Yarn, paint and glue\n",
        "description\tlabel\nThings to eat\tfruit\nYarn, paint and glue\tArts, Crafts\n",
    ],
)
def test_a_header_settles_it(tmp_path, name, text):
    assert table_in(tmp_path / name, text) == (NAMES, DESCRIBED)


@pytest.mark.parametrize(
    "names",
    [
        ["Arts, Crafts & Sewing", "Patio, Lawn and Garden"],
        ["Class, Race & Gender", "Toys", "Text, Speech"],
        ["Databases,Relational", "Databases,Temporal", "Networks,Routing", "Networks,Wireless"],
        ["Media|Sound", "Games|Board"],
        ["Total war games", "Totally new"],
        ["Artist", "Label", "Album"],
        ["0", "1"],
        ["class 0", "class 1"],
        ["Label printers", "Office chairs"],
    ],
)
def test_a_name_may_look_like_a_row(tmp_path, names):
    assert table_in(tmp_path / "classes.txt", "\n".join(names)) == (names, {})


def test_descriptions_under_an_unknown_name_are_not_lost_in_silence(tmp_path, caplog):
    assert table_in(tmp_path / "classes.csv", f"label,blurb\n{ROWS}") == (NAMES, {})
    assert "'blurb' is not read" in caplog.text


def test_a_list_may_come_from_a_spreadsheet(tmp_path):
    assert table_in(tmp_path / "classes.csv", 'fruit,,\n"Arts, Crafts",,\n,,\n') == (NAMES, {})
    pd.Series(NAMES).to_excel(tmp_path / "classes.xlsx", header=False, index=False)
    assert read_class_list(gr.load_config({"policy.classes": tmp_path / "classes.xlsx"})).names == NAMES


@pytest.mark.parametrize(
    ("text", "row", "answers"),
    [
        (ROWS, 1, {"source.class_layout=table": (NAMES, DESCRIBED)}),
        (
            "# mine\nName,What one is called\nDate,A day",
            2,
            {
                "source.class_layout=table": (["Name", "Date"], {"Name": "What one is called", "Date": "A day"}),
                "source.class_layout=list": (["Name,What one is called", "Date,A day"], {}),
            },
        ),
        (
            "fruit, Things to eat\ntools, Things to fix with",
            1,
            {
                "source.class_layout=table": (
                    ["fruit", "tools"],
                    {"fruit": "Things to eat", "tools": "Things to fix with"},
                )
            },
        ),
        ("Our classes\n\nClass\nfruit\nArts, Crafts", 3, {"source.class_header=true": (NAMES, {})}),
        ('"fruit\nnuts', 1, {"source.quotes=false": (['"fruit', "nuts"], {})}),
        (f"Klasse,Beschreibung\n{ROWS}", 1, {"source.class_layout=table source.class_header=true": (NAMES, DESCRIBED)}),
        (
            "fruit\nArts, Crafts\nTotal\n",
            3,
            {"source.class_total=true": (NAMES, {}), "source.class_total=false": ([*NAMES, "Total"], {})},
        ),
        *(
            (f"label,description\n{ROWS}{total}\n", 4, {"source.class_total=true": (NAMES, DESCRIBED)})
            for total in ("Total", "TOTAL:,2", "Grand total,")
        ),
    ],
)
def test_what_is_unclear_is_a_question(tmp_path, text, row, answers):
    with pytest.raises(InputError, match=rf"classes\.txt, row {row}: ") as raised:
        table_in(tmp_path / "classes.txt", text)
    for settings, expected in answers.items():
        assert all(setting in str(raised.value) for setting in settings.split())
        assert table_in(tmp_path / "classes.txt", text, *settings.split()) == expected


def test_the_runs_classes_tell_whether_a_described_total_is_one(tmp_path):
    (tmp_path / "described.csv").write_text(f"label,description\n{ROWS}Total,All of it\n")
    config = gr.load_config({"evidence.descriptions": tmp_path / "described.csv"})
    assert read_descriptions(config, LabelSpace(NAMES)).descriptions == DESCRIBED
    assert read_descriptions(config, LabelSpace([*NAMES, "total"])).descriptions == DESCRIBED | {"total": "All of it"}


def test_an_example_is_any_text_and_a_node_if_an_id_comes_first():
    table = FRAME.assign(examples=["[7] An apple | A pear [ripe] | [n 8] A plum", "Wool | Glue"])
    senses = read_class_list(gr.load_config({"policy.classes": table})).history.senses
    assert [(each.examples, each.texts) for (each,) in senses.values()] == [
        (["7", "n 8"], ["A pear [ripe]"]),
        ([], ["Wool", "Glue"]),
    ]


def test_a_graphs_descriptions_reach_its_runs_unless_a_run_brings_its_own(tmp_path):
    NODES.to_csv(tmp_path / "nodes.csv", index=False)
    (tmp_path / "classes.txt").write_text(GIVEN["list"])
    plain = prepared(tmp_path / "graph", source=tmp_path)
    (tmp_path / "classes.txt").write_text(GIVEN["table"])
    graph = prepared(tmp_path / "graph", source=tmp_path)
    assert graph.manifest.fingerprint == plain.manifest.fingerprint

    def descriptions(settings):
        return read_request(tmp_path / "graph", "policy.budget=0", settings).inputs.evidence.descriptions

    assert descriptions({}) == DESCRIBED
    assert descriptions({"evidence.descriptions": {"fruit": "Sweet"}}) == DESCRIBED | {"fruit": "Sweet"}
    assert descriptions({"policy.classes": ["FRUIT", "toys"]}) == {"FRUIT": "Things to eat"}
