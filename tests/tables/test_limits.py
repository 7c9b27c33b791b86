import gzip
import re
import subprocess
import sys
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from graphreact_ray.errors import InputError
from tests.datasets.reading import read, write

CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (3 * 10**9, 3 * 10**9))
from graphreact_ray.errors import InputError
from tests.datasets.reading import read
for source in sys.argv[1:]:
    try:
        read(source, classes=["p", "q"])
    except InputError as error:
        print(error)
"""


def test_a_small_file_that_inflates_to_gigabytes_is_refused_in_little_memory(tmp_path):
    filler = gzip.compress(b"a" * 10**7) * 200
    (tmp_path / "line.csv.gz").write_bytes(gzip.compress(b"id,text\n1,") + filler)
    (tmp_path / "line.jsonl.gz").write_bytes(gzip.compress(b'{"id": 1, "text": "') + filler)
    texts = pa.DictionaryArray.from_arrays(np.zeros(5000, np.int32), ["a" * 10**6])
    table = pa.table({"id": np.arange(5000), "text": texts})
    pq.write_table(table, tmp_path / "repeats.parquet", store_schema=False, dictionary_pagesize_limit=10**7)
    files = sorted(tmp_path.iterdir())
    messages = subprocess.check_output([sys.executable, "-c", CAPPED, *files], text=True).splitlines()
    assert [re.split("(, row .)? is over the (inflation|row) limit", text)[0] for text in messages] == list(
        map(str, files)
    )


@pytest.mark.parametrize("name", ["nodes.csv", "nodes.json", "nodes.parquet"])
def test_a_row_has_a_limit(name, tmp_path, monkeypatch):
    monkeypatch.setattr("graphreact_ray.tables.files.MAX_ROW_CHARS", 1000)
    text = "a" * 2000
    write(tmp_path, nodes_csv=f"id,text\n1,{text}", nodes_json=f'[{{"id": 1, "text": "{text}"}}]')
    pq.write_table(pa.table({"id": [1], "text": [text]}), tmp_path / "nodes.parquet")
    with pytest.raises(InputError, match="over the row limit of 1,000"):
        read(tmp_path / name, classes=["p", "q"])


def test_an_archive_is_measured_before_it_is_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr("graphreact_ray.tables.files.ALWAYS_INFLATED_BYTES", 1000)
    with zipfile.ZipFile(tmp_path / "source.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("nodes.csv", "id,text\n1," + "a" * 10**6)
    with pytest.raises(InputError, match="over the inflation limit"):
        read(tmp_path / "source.zip")
