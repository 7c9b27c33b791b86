import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import graphreact_ray as gr
from graphreact_ray.errors import ConfigError, InputError
from graphreact_ray.pipeline.request import read_request

IDS = ["n9", "n2", "n9"]


@pytest.mark.parametrize(
    "table",
    [
        IDS,
        set(IDS),
        np.array(IDS),
        pd.Series(IDS),
        pa.array(IDS),
        pa.table({"id": IDS}),
        pd.DataFrame({"Node ID": IDS}),
    ],
)
def test_ids_from_memory(colours, table):
    assert read_request(colours, {"select.ids": table}).inputs.nodes.tolist() == [2, 9]


@pytest.mark.parametrize("text", ["id\nn9\nn2\n", "\ufeffID\r\nn9\r\n\r\n n2 ", "note;id\na, b;n2\nc;\nd;n9\n"])
def test_ids_from_a_file(colours, tmp_path, text):
    (tmp_path / "ids.csv").write_bytes(text.encode())
    assert read_request(colours, f"select.ids={tmp_path}/ids.csv").inputs.nodes.tolist() == [2, 9]


def test_a_run_labels_only_those_and_stores_no_other_column(colours, tmp_path):
    table = pd.DataFrame({"id": IDS, "secret": "private"})
    run = gr.run(colours, tmp_path, "policy.budget=0", {"select.ids": table})
    assert run.to_pandas()["node_id"].tolist() == ["n2", "n9"]
    assert "private" not in (tmp_path / "config.yaml").read_text()


def test_mistakes_are_named(colours, tmp_path):
    (tmp_path / "ids.csv").write_text("id\nn1\nnope\n")
    with pytest.raises(InputError, match=r"ids\.csv, row 3: no node has the id 'nope'"):
        read_request(colours, f"select.ids={tmp_path}/ids.csv")
    with pytest.raises(InputError, match="lists no node"):
        read_request(colours, {"select.ids": []})
    with pytest.raises(ConfigError, match="is in the split 'test'"):
        read_request(colours, {"select.ids": ["n0"], "select.split": "test"})
