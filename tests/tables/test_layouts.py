"""Files whose layout is easy to mistake. Each is read rightly, or refused with the setting that settles it."""

import re

import pytest

from graphreact_ray.errors import InputError
from tests.datasets.reading import read, write

BASE = {"nodes_csv": "id,text\n0,w\n1,x\n2,y\n3,z\n", "classes_txt": "Books\nToys\n"}
STAR = [("0", "3"), ("1", "3"), ("2", "3")]


def read_with(folder, *settings, **files):
    return read(write(folder, **BASE | files), *settings)


@pytest.mark.parametrize(
    "edges",
    [
        ",paper,reference\n0,2,3\n1,3,1\n2,3,0\n",
        ",0,1\n0,2,3\n1,3,1\n2,3,0\n",
        "paper,reference\n2,3\n3,1\n3,0\n",
        "src,dst\n2.0,3.0\n3.0,1.0\n3.0,0.0\n",
        "2.000e+00 3.000e+00\n3.000e+00 1.000e+00\n3.000e+00 0.000e+00\n",
        "2,cites,3\n3,cites,1\n3,cites,0\n",
        "0,3,1\n1,3,1\n2,3,1\n",
        "2,3,2\n3,1,1\n3,0,3\n",
        "2 3 {}\n3 1 {'weight': 2}\n3 0 {}\n",
        "0,2,3\n1,3,1\n2,3,0\n3,0,3\n4,1,3\n",
        ":START_ID(Product),:END_ID(Product),:TYPE\n2,3,WITH\n3,1,WITH\n3,0,WITH\n",
    ],
)
def test_the_columns_of_edges_are_found_by_the_node_ids(edges, tmp_path):
    assert read_with(tmp_path, edges_csv=edges).edges == STAR


@pytest.mark.parametrize(
    ("edges", "expected"),
    [
        ("0,2,3\n1,3,1\n2,3,0\n", STAR),
        ("2,3,3\n3,1,0\n", STAR),
        ("0 1 2 3\n1 2 3\n", [("0", "1"), ("0", "2"), ("0", "3"), ("1", "2"), ("1", "3")]),
        ("# adjacency\n2\n3 0 1 2\n0\n1\n", STAR),
    ],
)
def test_an_open_question_is_asked_and_its_first_answer_is_the_likeliest(edges, expected, tmp_path):
    with pytest.raises(InputError, match=r"edges\.csv has node ids in more than two columns") as raised:
        read_with(tmp_path, "source.drop_bad_rows=true", edges_csv=edges)
    assert read(tmp_path, re.search(r"source\.\w+=\w+", str(raised.value))[0]).edges == expected


SIX = ["Tent", '"Big tent', "Stove", 'Snare drum 12"', "Strings", "Jazz"]
MATRIX = "0,0,0,1\n0,0,0,1\n0,0,0,1\n1,1,1,0\n"


@pytest.mark.parametrize(
    ("files", "answers"),
    [
        (
            {"edges_csv": "0,1\n2,3\n3,1\n3,0\n"},
            {"source.edge_header=true": {"edges": STAR}, "source.edge_header=false": {"edges": [("0", "1"), *STAR]}},
        ),
        ({"edges_csv": "1;2\n0,3\n1,3\n2,3\n"}, {"source.edge_header=true": {"edges": STAR}}),
        ({"edges_csv": "2,3,1\n1,3,2\n0,3,2\n"}, {"source.edge_layout=pairs": {"edges": STAR}}),
        ({"edges_csv": MATRIX}, {"source.edge_layout=matrix": {"edges": STAR}}),
        (
            {"edges_txt": MATRIX.replace(",", " ").replace("1", "1.0e+00")},
            {"source.edge_layout=matrix": {"edges": STAR}},
        ),
        (
            {"edges_csv": ",3,2,1,0\n3,0,1,1,1\n2,1,0,0,0\n1,1,0,0,0\n0,1,0,0,0\n"},
            {"source.edge_layout=matrix": {"edges": STAR}},
        ),
        (
            {"classes_txt": "label\nBooks\nToys"},
            {
                "source.class_header=true": {"classes": ["Books", "Toys"]},
                "source.class_header=false": {"classes": ["label", "Books", "Toys"]},
            },
        ),
        *(
            (
                {"nodes_csv": f"id{mark}text\n" + "".join(f"{at}{mark}{text}\n" for at, text in enumerate(SIX))},
                {"source.quotes=false": {"texts": SIX}, "source.quotes=true": {"ids": ["0", "1", "4", "5"]}},
            )
            for mark in ",\t;"
        ),
        (
            {"nodes_csv": 'id,text\n0,"a, b"\n1,"big\n2,a 12"\n'},
            {"source.quotes=true": {"texts": ["a, b", "big\n2,a 12"]}},
        ),
        (
            {"nodes_csv": "id,text\n0,a\n# 1,b\n"},
            {"source.comments=true": {"ids": ["0"]}, "source.comments=false": {"ids": ["0", "# 1"]}},
        ),
        ({"nodes_csv": "id,text\n#1\n#2,b\n3,c\n"}, {"source.comments=true": {"ids": ["3"]}}),
    ],
)
def test_a_guess_that_could_lose_or_invent_a_row_is_a_question(files, answers, tmp_path):
    with pytest.raises(InputError, match=next(iter(files)).replace("_", ".")) as raised:
        read_with(tmp_path, "source.drop_bad_rows=true", **files)
    for setting, expected in answers.items():
        assert setting in str(raised.value)
        assert expected.items() <= vars(read(tmp_path, setting)).items()


def test_a_file_can_settle_the_question_itself(tmp_path):
    for edges in ("0,1\n2,3\n1,0\n", "0 1\n2 3\n", "# links\n4\n0,1\n2,3\n"):
        assert read_with(tmp_path, edges_csv=edges).edges == [("0", "1"), ("2", "3")]
    prose = 'id,text\n0,"Hello\nworld, again"\n1,b\n2,c\n3,d'
    assert read_with(tmp_path, nodes_csv=prose).texts[0] == "Hello\nworld, again"


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ("id,text\n#1,a\n#2,b, c\n#3,d\n", "row 3: it has 3 fields"),
        ("1,a\n2,b\nid,text\n3,c\n", "row 1 looks like data"),
    ],
)
def test_a_row_is_not_taken_for_a_comment_or_a_title(nodes, words, tmp_path):
    with pytest.raises(InputError, match=words):
        read_with(tmp_path, nodes_csv=nodes)


def test_a_text_may_start_like_a_comment(tmp_path):
    texts = ["#win", "# 1 seller", "## Heading", "% off", "plain"]
    rows = "".join(f"{text},{at}\n" for at, text in enumerate(texts))
    graph = read_with(tmp_path, nodes_csv=f"text,id\n{rows}# exported today, by hand\n")
    assert (graph.texts, graph.skipped) == (texts, {"comments": 1})


def test_a_number_matches_with_or_without_its_point_and_what_is_typed_wins(tmp_path):
    nodes = "id,text,label\n2,a,1.0\n2.0,b,\n3,c,2.0\n4.0,d,2"
    graph = read_with(tmp_path, nodes_csv=nodes, edges_csv="src,dst\n2.0,3.0\n2,4", classes_txt="1\n2")
    assert (graph.labels, graph.edges) == (["1", None, "2", "2"], [("2", "4.0"), ("2.0", "3")])


def test_an_unnamed_first_column_is_the_id_only_if_there_is_no_other(tmp_path):
    assert read_with(tmp_path, nodes_csv=",text\n0,a\n1,b", edges_csv="src,dst\n0,1").edges == [("0", "1")]
    assert read_with(tmp_path, nodes_csv=",uid,text\n0,p,a\n1,q,b", edges_csv="p,q").ids == ["p", "q"]


def test_neo4j_headers(tmp_path):
    nodes = "sku:ID(Product),title:string,:LABEL\n1,a,Product\n2,b,Product"
    graph = read_with(tmp_path, nodes_csv=nodes, edges_csv=":START_ID(Product),:END_ID(Product),:TYPE\n1,2,WITH")
    assert (graph.titles, graph.labels, graph.edges) == (["a", "b"], [None, None], [("1", "2")])
    nodes = "sku:ID,name,category:string,:LABEL\n1,a,Books,Product\n2,b,Toys,Product"
    assert read_with(tmp_path, "source.id=sku", nodes_csv=nodes).labels == ["Books", "Toys"]


def test_labels_that_differ_only_in_case_are_one_class_unless_the_list_has_both(tmp_path):
    nodes = "id,text,label\n0,a,Books\n1,b,books\n2,c,Toys"
    twins = read(write(tmp_path / "twins", nodes_csv=nodes))
    assert (twins.classes, twins.labels) == (["Books", "Toys"], ["Books", "Books", "Toys"])
    listed = read(write(tmp_path / "listed", nodes_csv=nodes, classes_txt="Books\nbooks\nToys"))
    assert listed.labels == ["Books", "books", "Toys"]
    assert any("'Books' and 'books'" in warning for warning in listed.warnings)


def test_the_files_of_one_table_may_each_spell_a_label_in_their_own_case(tmp_path):
    (tmp_path / "nodes-1.csv").write_text("id,text,labels\n0,a,Music|music\n1,b,Toys")
    (tmp_path / "nodes-2.csv").write_text("id,text,labels\n2,c,MUSIC")
    graph = read(tmp_path)
    assert (graph.labels, graph.facts["class_counts"]) == (["Music", "Toys", "Music"], {"Music": 2, "Toys": 1})


def test_a_label_may_be_in_any_case_unless_that_leaves_a_doubt(tmp_path):
    classes = "Books\nbooks\nToys"
    upper = write(tmp_path / "upper", nodes_csv="id,text,label\n0,a,books\n1,b,TOYS", classes_txt=classes)
    assert read(upper).labels == ["books", "Toys"]
    with pytest.raises(InputError, match="row 2: the label 'BOOKS'"):
        read(write(tmp_path / "doubt", nodes_csv="id,text,label\n0,a,BOOKS", classes_txt=classes))


@pytest.mark.parametrize(("name", "content"), [("links.csv", "2,3\n3,1\n3,0"), ("more.csv", "from,to\n2,3\n3,1\n3,0")])
def test_a_file_that_looks_like_edges_is_not_ignored(name, content, tmp_path):
    with pytest.raises(InputError, match=f"source.edges={name}"):
        read_with(tmp_path, **{name: content})
    assert read(tmp_path, f"source.edges={name}").edges == STAR
    assert read(tmp_path, "source.edges=-").edges == []
    assert name in read(tmp_path / "nodes.csv").warnings[0]
    assert name in read_with(tmp_path, edges_csv="src,dst\n0,1").warnings[0]


def test_other_files_are_left_alone(tmp_path):
    graph = read_with(tmp_path, edges_csv="src,dst\n0,1", notes_txt="Read me.", prices_csv="id,price\n0,9.5\n1,20")
    assert graph.warnings == []
