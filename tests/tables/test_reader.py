import bz2
import csv
import gzip
import io
import json
import lzma
import random
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from graphreact_ray.errors import InputError
from tests.datasets.reading import read, write

IDS = ["007", "1e5", "NA", "12345678901234567890", "#7"]
NODES = [
    ["id", "text", "label"],
    *zip(IDS, ["café", "a, b; c", "two\n\n# lines", 'a "quote"', "€5"], ["None", "NA", "", "None", "NA"], strict=True),
]
EDGES = [["src", "dst"], ["007", "1e5"], ["#7", "NA"]]


def table(rows, **options):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **options).writerows(rows)
    return text.getvalue()


def zipped(data):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("table.csv", data)
    return buffer.getvalue()


SAVED = {
    "byte-order mark": lambda rows: table(rows).encode("utf-8-sig"),
    "UTF-16": lambda rows: table(rows, delimiter="\t").encode("utf-16"),
    "UTF-16 without a mark": lambda rows: table(rows).encode("utf-16-be"),
    "Windows-1252": lambda rows: table(rows).encode("cp1252"),
    "CRLF": lambda rows: table(rows).replace("\n", "\r\n"),
    "semicolons": lambda rows: "sep=;\n" + table(rows, delimiter=";"),
    "headers": lambda rows: table([[f" {name.upper()} " for name in rows[0]], *rows[1:]]),
    "title": lambda rows: 'My "graph" export,,\n,,\n' + table(rows),
    "comments": lambda rows: f'# id, text and "more\n{table(rows[:2])}# one, two\n#note\n{table(rows[2:])}',
    "empty rows": lambda rows: f"\n{table(rows[:2])}\n,,\n  \n{table(rows[2:])},\n",
    "all quoted": lambda rows: table(rows, quoting=csv.QUOTE_ALL).strip(),
    "pandas index": lambda rows: table([[at or "", *row] for at, row in enumerate(rows)]),
    "gzip": lambda rows: gzip.compress(table(rows).encode()),
    "bzip2": lambda rows: bz2.compress(table(rows).encode()),
    "xz": lambda rows: lzma.compress(table(rows).encode()),
    "zstd": lambda rows: pa.compress(table(rows).encode(), "zstd", asbytes=True),
    "zip": lambda rows: zipped(table(rows)),
    "JSON Lines": lambda rows: "\n".join(json.dumps(dict(zip(rows[0], row, strict=True))) for row in rows[1:]),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_as_people_save_it_gives_the_same_graph(way, tmp_path):
    clean = read(write(tmp_path / "clean", nodes_csv=table(NODES), edges_csv=table(EDGES)))
    assert (clean.ids, clean.classes, clean.texts[2]) == (IDS, ["NA", "None"], "two\n\n# lines")
    assert clean.edges == [("007", "1e5"), ("NA", "#7")]
    assert read(write(tmp_path / "saved", nodes_csv=SAVED[way](NODES), edges_csv=SAVED[way](EDGES))) == clean


@pytest.mark.parametrize("seed", range(25))
def test_any_text_survives_any_format(seed, tmp_path):
    rng = random.Random(seed)
    pieces = [",", ";", "\t", '"', "\n", "# ", "|", "é", "日", "{{", "\x1b[2J", "id", "NA", " ", "\\"]
    texts = [f"x{''.join(rng.choices(pieces, k=6))}x" for _ in range(12)]
    rows = [["node_id", "abstract"], *([f"0{at}", text] for at, text in enumerate(texts))]
    write(tmp_path, classes_txt="a\nb")
    pq.write_table(
        pa.table(dict(zip(rows[0], zip(*rows[1:5], strict=True), strict=True))), tmp_path / "nodes-1.parquet"
    )
    (tmp_path / "nodes-2.csv").write_text(table(rows[:1] + rows[5:9], delimiter=rng.choice(",;\t|")))
    (tmp_path / "nodes-10.jsonl").write_text(SAVED["JSON Lines"](rows[:1] + rows[9:]))
    graph = read(tmp_path)
    assert (graph.ids, graph.texts, graph.edges) == ([row[0] for row in rows[1:]], texts, [])


@pytest.mark.parametrize(
    "edges",
    [
        "a b\nb  c\n",
        "% KONECT\na\tb\t0.5\nb\tc\t1\n",
        "# FromNodeId\tToNodeId\na\tb\nb\tc\n",
        "Links\na,b\nb,c",
        "w,To,From\n1,a,b\n2,b,c",
    ],
)
def test_edge_lists(edges, tmp_path):
    write(tmp_path, nodes_csv="id,text\na,x\nb,y\nc,z", edges_txt=edges, classes_txt="p\nq")
    assert read(tmp_path).edges == [("a", "b"), ("b", "c")]


def test_settings_name_columns_and_text_columns_are_joined(tmp_path):
    write(tmp_path, items_tsv='SKU\tbrand\tblurb\tcategory\n1\tAcme\t"Best" 5" nail\tx', classes_txt="p\nq")
    graph = read(tmp_path / "items.tsv", "source.id=sku", "source.text=blurb,brand", "source.label=-")
    assert (graph.ids, graph.texts, graph.labels) == (["1"], ['blurb: "Best" 5" nail; brand: Acme'], [None])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("key,text\n1,a", r"no column for `id` among 'key', 'text'.*source\.id"),
        ("uid,node_id,text\n1,2,a", "'uid' and 'node_id' could each be `id`"),
        ("id,blurb\n1,a", r"no text for any node.*source\.text"),
        ("id,text\n1,a\n2,b, c", "row 3: it has 3 fields, not 2.*quotes"),
        ('id,text\n1,a\n2,"b\n3,c', "row 3: .*Close the quote"),
        ("id,text\n1,é\n".encode() + "2,é".encode("cp1252"), r"row 3: this is not UTF-8.*source\.encoding"),
        ('[{"id": 1, "text": "a"},\n{"id": 2, "te', "is not whole JSON.*line 2"),
        ("<graphml><graph><node id='a'>", "is not whole GraphML"),
        ('{"id": 1, "text": "a"}\n{"id": 2, "te', "row 2: .*one whole JSON object"),
        (gzip.compress(b"id,text\n" + b"1,a\n" * 9999, mtime=0)[:-20], "cut short"),
        (b"PAR1 and no more", "cut short"),
        ("", "no nodes"),
    ],
)
def test_a_file_that_cannot_be_read_gets_its_cause(content, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read(write(tmp_path, nodes_csv=content, classes_txt="p\nq"))


def test_two_tables_of_nodes_are_ambiguous(tmp_path):
    with pytest.raises(InputError, match=r"both nodes\.csv and nodes\.tsv"):
        read(write(tmp_path, nodes_csv="", nodes_tsv=""))


@pytest.mark.parametrize(
    ("encoding", "texts"),
    [
        ("cp1251", ["Палатка для двух человек с тамбуром", "Газовая горелка для похода"]),  # noqa: RUF001
        ("shift_jis", ["二人用のテント", "キャンプ用のガスコンロ"]),
        ("gbk", ["两人用的帐篷", "野营用的燃气炉"]),
        ("cp1252", ["Zelt für zwei", "Große Gitarre"]),
    ],
)
def test_an_encoding_is_detected(encoding, texts, tmp_path):
    rows = table([["id", "text"], *enumerate(texts)]).encode(encoding)
    assert read(write(tmp_path, nodes_csv=rows, classes_txt="p\nq")).texts == texts


def test_an_encoding_that_is_in_doubt_is_asked_for(tmp_path):
    texts = ["Tent \u2013 big", "5 € only"]
    write(tmp_path, nodes_csv=table([["id", "text"], *enumerate(texts, 1)]).encode("cp1252"), classes_txt="p\nq")
    with pytest.raises(InputError, match=r"nodes\.csv is not UTF-8.*source\.encoding=cp1252"):
        read(tmp_path)
    assert read(tmp_path, "source.encoding=cp1252").texts == texts


def test_the_encoding_may_show_late_and_rows_may_cross_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr("graphreact_ray.tables.csv_rows._BLOCK_CHARS", 7000)
    texts = ["x" * 200 + "\n" * 30 + '# "y"'] * 2000 + ["café"]
    rows = table([["id", "text"], *enumerate(texts)])
    assert read(write(tmp_path, nodes_csv=rows.encode("cp1252"), classes_txt="p\nq")).texts == texts
    with pytest.raises(InputError, match="row 2003: it has 3 fields"):
        read(write(tmp_path, nodes_csv=rows + "a,b,c"))


def test_every_row_that_is_left_out_is_counted(tmp_path):
    edges = "Links\nsrc,dst\na,b\n# note\nb,a\nsrc,dst\na,a\n"
    graph = read(write(tmp_path, nodes_csv="id,text\na,x\nb,y", edges_csv=edges, classes_txt="p\nq"))
    kinds = ["lines above the data", "comments", "repeated headers", "repeated edges", "self-loops"]
    assert graph.skipped == dict.fromkeys(kinds, 1)


@pytest.mark.parametrize(
    "files",
    [
        {"nodes_csv": "id,text\n1,a,x\n2,b,y"},
        {"nodes_csv": "id,text,label\n1,a,cheap\n2,b,dear"},
        {"nodes_csv": "id,text\n1,a\n1,b\n1,c"},
        {"nodes_json": '{"id": 1, "text": "a"},\n{"id": 2, "text": "b"}'},
        {"nodes_csv": "id,text\n1,a\n2,b", "edges_csv": "src,dst\nn1,n2\nn2,n1"},
        {"nodes_csv": "id,text\n1,a\n2,b", "edges_csv": "1:2\n2:1"},
    ],
)
def test_a_wrong_layout_is_never_met_with_advice_to_drop_rows(files, tmp_path):
    with pytest.raises(InputError) as raised:
        read(write(tmp_path, **files, classes_txt="p\nq"))
    assert "drop_bad_rows" not in str(raised.value)
