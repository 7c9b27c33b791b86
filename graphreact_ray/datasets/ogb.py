"""ogbn-arxiv and ogbn-products, read from OGB's raw files. The `ogb` package is not used: it asks questions."""

import csv
import html
import logging
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import yaml

from graphreact_ray.datasets import ogb_text
from graphreact_ray.datasets.download import download, unpack
from graphreact_ray.datasets.source import Source, class_rows
from graphreact_ray.errors import InputError
from graphreact_ray.tables.files import open_bytes, open_text
from graphreact_ray.tables.rows import Rows

logger = logging.getLogger(__name__)
_URL = "https://snap.stanford.edu/ogb/data/nodeproppred/{}.zip"
_REMEDY = "Delete the folder and run the same command again, or restore it from OGB's archive."


def read_ogb(name: str, folder: Path, mirror: str | None) -> Source:
    """`name` is `arxiv` or `products`. `folder` is OGB's own folder, one that holds it, or one to download into."""
    places = (folder, folder / f"ogbn_{name}", folder / f"ogbn-{name}", folder / name)
    root = next((place for place in places if (place / "raw" / "node-label.csv.gz").exists()), None)
    text = ogb_text.find_text(name, [folder, *filter(None, [root, root and root.parent])], mirror)
    root = root or unpack(download(_URL.format(name), folder / f"{name}.zip", mirror), folder / "unpacked")
    classes = _class_names(root)
    labels = _column(root / "raw" / "node-label.csv.gz")
    count = _column(root / "raw" / "num-node-list.csv.gz")[0]
    if len(labels) != count or labels.max() >= len(classes):
        raise InputError(f"{root}/raw/node-label.csv.gz does not give a class to each of {count:,} nodes. {_REMEDY}")
    split = np.full(count, "", dtype=object)
    for part in ("train", "valid", "test"):
        path = _only(root, f"split/*/{part}.csv.gz")
        nodes = _column(path)
        if (nodes >= count).any():
            raise InputError(f"{path} names a node beyond the last. {_REMEDY}")
        split[nodes] = part

    def nodes_with_text() -> Iterator[Rows]:
        for numbers, titles, texts in text(root, count):
            columns = {"id": numbers, "title": titles, "text": texts, "split": pa.array(split[numbers], pa.string())}
            yield Rows(pa.table(columns | {"label": pa.array(classes).take(labels[numbers])}), str(root), numbers + 1)

    return Source(nodes_with_text(), _edges(root), class_rows(classes, f"{root}/mapping"))


def _class_names(root: Path) -> list[str]:
    path = _only(root, "mapping/labelidx2*.csv.gz")
    arxiv = yaml.safe_load((Path(__file__).parent / "arxiv_categories.yaml").read_text())
    with open_text(path, str(path), "utf-8") as file:
        given = [html.unescape(row[-1]).strip() for row in list(csv.reader(file))[1:] if row]
    named = [arxiv.get(name.removeprefix("arxiv cs "), name) for name in given]
    return [name if re.search("[A-Za-z]", name) else f"Unnamed category {at}" for at, name in enumerate(named)]


def _only(root: Path, pattern: str) -> Path:
    found = sorted(root.glob(pattern))
    if not found:
        raise InputError(f"{root} has no {pattern}. {_REMEDY}")
    return found[0]


def _integers(path: Path, names: list[str]) -> Iterator[pa.Table]:
    _only(path.parent, path.name)
    options = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.int64()), null_values=[])
    with open_bytes(path, str(path)) as file:
        while lines := file.read(2**24) + file.readline():
            yield pyarrow.csv.read_csv(
                pa.py_buffer(lines), pyarrow.csv.ReadOptions(column_names=names), convert_options=options
            )


def _column(path: Path) -> np.ndarray:
    return np.concatenate([np.empty(0, np.int64), *(table["value"] for table in _integers(path, ["value"]))])


def _edges(root: Path) -> Iterator[Rows]:
    path = root / "raw" / "edge.csv.gz"
    first = 1
    for table in _integers(path, ["src", "dst"]):
        yield Rows(table, str(path), range(first, first + len(table)))
        first += len(table)
    count = _column(root / "raw" / "num-edge-list.csv.gz")[0]
    if first - 1 != count:
        logger.warning("%s has %d edges, not the published %d. %s", path, first - 1, count, _REMEDY)
