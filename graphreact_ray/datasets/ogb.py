"""ogbn-arxiv and ogbn-products, read from OGB's raw files. The `ogb` package is not used: it asks questions."""

import csv
import html
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.dataset
import yaml

from graphreact_ray.config.schema import SourceConfig
from graphreact_ray.datasets.download import download, unpack
from graphreact_ray.datasets.source import Files, Source
from graphreact_ray.errors import InputError
from graphreact_ray.storage import Folder
from graphreact_ray.tables.class_table import class_rows
from graphreact_ray.tables.files import MAX_TEXT_BYTES, open_bytes, open_text
from graphreact_ray.tables.reader import Reader
from graphreact_ray.tables.rows import BATCH_ROWS, TEXT, Problems, Rows, Wanted

_URL = "https://snap.stanford.edu/ogb/data/nodeproppred/{}.zip"
_REMEDY = "Delete the folder and run the same command again, or restore it from OGB's archive."
Record = tuple[str, str, str]  # key, title, text
Batches = Iterator[tuple[np.ndarray, pa.Array, pa.Array]]  # node numbers in order, titles, texts
Text = Callable[[Path, int], Batches]  # from OGB's folder and the number of nodes
_ARXIV_URL = "https://snap.stanford.edu/ogb/data/misc/ogbn_arxiv/titleabs.tsv.gz"
_PYG_PRODUCTS = "https://drive.google.com/file/d/1I-S176-W4Bm1iPDjQv3hYwQBtxE0v8mt"
_AMAZON = "http://manikvarma.org/downloads/XC/XMLRepository.html"


def read_ogb(name: str, folder: Path, mirror: str | None) -> Source:
    """`name` is `arxiv` or `products`. `folder` is OGB's own folder, one that holds it, or one to download into."""
    places = (folder, folder / f"ogbn_{name}", folder / f"ogbn-{name}", folder / name)
    root = next((place for place in places if (place / "raw" / "node-label.csv.gz").exists()), None)
    paths, text = find_text(name, [folder, *filter(None, [root, root and root.parent])], mirror)
    root = root or unpack(download(_URL.format(name), folder / f"{name}.zip", mirror), folder / "unpacked")
    classes = class_names(root)
    beside = [path for pattern in ("raw/n*", "split/*/*", "mapping/*") for path in sorted(root.glob(pattern))]
    nodes = Files(partial(_nodes, root, classes, text), [Folder.of_file(path) for path in (*paths, *beside)])
    edges = Files(partial(_edges, root), [Folder.of_file(_only(root / "raw", "edge.csv.gz"))])
    return Source([nodes], lambda _: [edges], class_rows(classes, f"{root}/mapping"))


def _nodes(root: Path, classes: list[str], text: Text, problems: Problems) -> Iterator[Rows]:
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
    with_text = 0
    for numbers, titles, texts in text(root, count):
        with_text += int(np.count_nonzero(pc.add(pc.binary_length(titles), pc.binary_length(texts))))
        columns = {"id": numbers, "title": titles, "text": texts, "split": pa.array(split[numbers], pa.string())}
        yield Rows(pa.table(columns | {"label": pa.array(classes).take(labels[numbers])}), str(root), numbers + 1)
    if with_text < count:
        problems.warn(f"Found text for {with_text:,} of {count:,} nodes")


def class_names(root: Path) -> list[str]:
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
            yield pyarrow.csv.read_csv(pa.py_buffer(lines), pyarrow.csv.ReadOptions(column_names=names), None, options)


def _column(path: Path) -> np.ndarray:
    return np.concatenate([np.empty(0, np.int64), *(table["value"] for table in _integers(path, ["value"]))])


def _edges(root: Path, problems: Problems) -> Iterator[Rows]:
    path = root / "raw" / "edge.csv.gz"
    first = 1
    for table in _integers(path, ["src", "dst"]):
        yield Rows(table, str(path), np.arange(first, first + len(table)))
        first += len(table)
    count = _column(root / "raw" / "num-edge-list.csv.gz")[0]
    if first - 1 != count:
        problems.warn(f"{path} has {first - 1} edges, not the published {count}. {_REMEDY}")


def find_text(name: str, folders: Sequence[Path], mirror: str | None) -> tuple[list[Path], Text]:
    """The files of the text, and how to read it. It fails now if there is none."""

    def find(*names: str) -> Path | None:
        places = (folder / sub / file for folder in folders for sub in ("", "raw", "Amazon-3M.raw") for file in names)
        return next((place for place in places if place.is_file()), None)

    in_order = find("node-text.csv.gz")
    if in_order:
        return [in_order], partial(_join, partial(_in_node_order, in_order), None)
    if name == "arxiv":
        path = find("titleabs.tsv.gz", "titleabs.tsv") or download(_ARXIV_URL, folders[0] / "titleabs.tsv.gz", mirror)
        return [path], partial(_join, partial(_arxiv, path), "nodeidx2paperid.csv.gz")
    train = find("trn.json.gz", "trn.json")
    test = find("tst.json.gz", "tst.json")
    if train and test:
        return [train, test], partial(_join, partial(_amazon, [train, test]), "nodeidx2asin.csv.gz")
    raise InputError(
        f"The text of ogbn-products is not part of OGB, and has to be fetched in a browser. Either get "
        f"node-text.csv.gz from {_PYG_PRODUCTS}, or get Amazon-3M's raw text from {_AMAZON} and take out "
        f"trn.json.gz and tst.json.gz. Put them in {folders[0]}, or set source.folder to where they are."
    )


def _in_node_order(path: Path) -> Iterator[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_TEXT_BYTES))
    with open_text(path, str(path), "utf-8") as file:
        rows = csv.reader(file)
        header = next(rows, [])
        if "text" not in header:
            raise InputError(f"{path} has no column called text. Get the file that PyG's TAGDataset uses.")
        for number, row in enumerate(rows):  # A blank line is a node without text, so it counts.
            yield str(number), "", "".join(row[header.index("text") :][:1])


def _arxiv(path: Path) -> Iterator[Record]:
    """The first and last lines are malformed: stray bytes, ending in zeros, come before and after the records."""
    with open_bytes(path, str(path)) as file:
        for line in file:
            fields = line.rsplit(b"\0", 1)[-1].decode(errors="replace").rstrip("\r\n").split("\t", 2)
            if len(fields) == 3:
                yield fields[0], fields[1], fields[2]


def _amazon(paths: Sequence[Path]) -> Iterator[Record]:
    wanted = Wanted(("id", "title", "text"), (), {"id": ["uid"], "title": ["title"], "text": ["content"]})
    for path in paths:
        for rows in Reader(config=SourceConfig(encoding="utf-8")).rows(Folder(path.parent), path.name, wanted):
            for key, title, text in rows.texts():
                yield key, html.unescape(title), html.unescape(text)


def _join(read: Callable[[], Iterator[Record]], mapping: str | None, root: Path, count: int) -> Batches:
    """Records wait on disk, so that the text of millions of nodes is never in memory."""
    records = read()
    keys = pa.array(np.arange(count)).cast(TEXT) if mapping is None else _keys(root / "mapping" / mapping, count)
    schema = pa.schema(dict.fromkeys(("key", "title", "text"), TEXT))
    with tempfile.TemporaryDirectory(prefix="graphreact-", ignore_cleanup_errors=True) as scratch:
        with pa.ipc.new_file(f"{scratch}/text", schema) as writer:
            while batch := [record for _, record in zip(range(BATCH_ROWS), records, strict=False)]:
                writer.write_batch(pa.record_batch(list(map(list, zip(*batch, strict=True))), schema=schema))
        table = pa.ipc.open_file(pa.memory_map(f"{scratch}/text")).read_all()
        if mapping is None and len(table) != count:
            raise InputError(f"node-text.csv.gz has {len(table):,} rows, and {root} has {count:,} nodes. Get it again.")
        rows = pc.index_in(keys, table["key"]).fill_null(len(table))
        blank = pa.table([[""]] * len(schema), schema=schema)
        source = pyarrow.dataset.dataset(pa.concat_tables([table, blank]))  # A table's `take` copies whole columns.
        for start in range(0, count, BATCH_ROWS):
            _, titles, texts = source.take(rows[start : start + BATCH_ROWS]).columns
            yield np.arange(start, start + len(titles)), titles, texts


def _keys(path: Path, count: int) -> pa.Array:
    """Each node's paper id or ASIN, as text: many ASINs start with zeros."""
    if not path.exists():
        raise InputError(f"{path} is missing. Restore it from OGB's archive.")
    with open_text(path, str(path), "utf-8") as file:
        keys = dict(line.strip().split(",", 1) for line in file if "," in line)
    return pa.array([keys.get(str(node)) for node in range(count)], TEXT)
