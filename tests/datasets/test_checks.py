import io

import numpy as np
import pytest

from graphreact_ray.errors import InputError
from graphreact_ray.tables.class_table import MAX_CLASSES
from graphreact_ray.tables.files import MAX_TEXT_BYTES
from tests.datasets.reading import read, write

GOOD = {
    "nodes_csv": "id,text,label\na,x,p\nb,y,p\nc,,q\nd,w,\n",
    "edges_csv": "src,dst\na,b\nb,c\n",
    "classes_txt": "p\nq\n",
}
VECTORS = 'id,text,embedding\na,x,1 0\nb,y,[0 1]\nc,z,"[1, 1]"\nd,w,2 2\n'


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("files", "message", "kind"),
    [
        ({"nodes_csv": GOOD["nodes_csv"] + "a,again,q"}, r"nodes\.csv, row 6: the id 'a' is repeated", "repeated ids"),
        (
            {"edges_csv": GOOD["edges_csv"] + "\na,e"},
            r"edges\.csv, row 5: no node has the id 'e'",
            "edges to unknown nodes",
        ),
        (
            {"nodes_csv": GOOD["nodes_csv"] + "e,v,qq"},
            "row 6: the label 'qq'.*nearest is 'q'",
            "labels outside the class list",
        ),
        ({"classes_txt": "p\nq\n\np"}, r"classes\.txt, row 4: the class 'p' is also on row 1", "repeated classes"),
        ({"nodes_csv": VECTORS + "e,v,1 2 3"}, "row 6: the embedding has 3 numbers", "embeddings of the wrong length"),
        ({"nodes_csv": VECTORS + "e,v,1 nan"}, "row 6: the embedding holds NaN", "embeddings with NaN"),
        (
            {"nodes_csv": GOOD["nodes_csv"] + "e,v,p", "embeddings_npy": npy([[1.0]] * 4 + [[np.inf]])},
            r"embeddings\.npy, row 5: the embedding holds NaN",
            "embeddings with NaN",
        ),
    ],
)
def test_a_bad_row_is_named_and_dropped_only_on_request(files, message, kind, tmp_path):
    write(tmp_path, **GOOD | files)
    with pytest.raises(InputError, match=f"{message}.*source.drop_bad_rows"):
        read(tmp_path)
    graph = read(tmp_path, "source.drop_bad_rows=true")
    assert (graph.ids, graph.classes, len(graph.edges), graph.dropped) == (list("abcd"), ["p", "q"], 2, {kind: 1})
    if kind.startswith("embeddings"):  # Vectors are stored with a length of 1.
        kept = [[1]] * 4 if "embeddings_npy" in files else [[1, 0], [0, 1], [0.5**0.5] * 2, [0.5**0.5] * 2]
        np.testing.assert_allclose(graph.vectors, kept, atol=1e-6)
    else:
        assert graph.vectors is None


@pytest.mark.parametrize("rows", [3, 5])
def test_embeddings_must_have_a_row_for_each_node(rows, tmp_path):
    with pytest.raises(InputError, match=f"has {rows} rows, and there are 4 nodes"):
        read(write(tmp_path, **GOOD, embeddings_npy=npy(np.ones((rows, 2)))))


def test_limits_are_refused(tmp_path):
    with pytest.raises(InputError, match="the limit is 10,000"):
        read(write(tmp_path, **GOOD | {"classes_txt": "\n".join(map(str, range(MAX_CLASSES + 1)))}))
    with pytest.raises(InputError, match=r"row 1: .*the limit is 16,000,000"):
        read({"id": [1], "text": ["x" * (MAX_TEXT_BYTES + 1)]}, classes=["p", "q"])


def test_statistics(tmp_path):
    assert read(write(tmp_path, **GOOD)).facts == {
        "degrees": {"least": 0, "median": 1, "mean": 1.0, "most": 2},
        "isolated_nodes": 1,
        "empty_texts": 1,
        "class_counts": {"p": 2, "q": 1},
        "homophily": 0.5,
    }
