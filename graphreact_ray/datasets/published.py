"""Published benchmarks by name. Each has its wording in the preset of the same name."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from graphreact_ray.config.schema import SourceConfig
from graphreact_ray.datasets.download import download, unpack
from graphreact_ray.datasets.ogb import read_ogb
from graphreact_ray.datasets.plain import read_folder
from graphreact_ray.datasets.pyg import load_fields, read_data
from graphreact_ray.datasets.source import Files, Source
from graphreact_ray.errors import InputError, logger
from graphreact_ray.storage import Folder, cache_folder
from graphreact_ray.tables.reader import Reader
from graphreact_ray.tables.records import in_batches
from graphreact_ray.tables.rows import TEXT, Problems, Rows, Wanted

_HUB = "https://huggingface.co/datasets"
_CSTAG = {"children": "Children", "history": "History", "photo": "Photo", "sports": "Fitness", "computer": "Computers"}
_CORA_URL = "https://people.cs.umass.edu/~mccallum/data/cora-classify.tar.gz"
NAMES = ("ogbn-products", "ogbn-arxiv", "pubmed", *_CSTAG, "cora70")
_ALIASES = {"arxiv": "ogbn-arxiv", "products": "ogbn-products", "computers": "computer", "fitness": "sports"}
_TITLE = "; Title: "
FILES = ("papers", "citations", "classifications", "extractions")


def published_name(word: str) -> str | None:
    name = _ALIASES.get(word.lower(), word.lower().replace("_", "-"))
    return name if name in NAMES else None


def read_published(name: str, config: SourceConfig, reader: Reader) -> Source:
    """Files are looked for in `source.folder`, and downloaded there if they are missing."""
    place = Folder(config.folder or cache_folder() / "datasets" / name)
    if not place.is_local:
        raise InputError(f"source.folder={place} must be on the machine that runs `prepare`. Copy it there.")
    folder = Path(place.path())
    if name.startswith("ogbn-"):
        return read_ogb(name.removeprefix("ogbn-"), folder, config.mirror)
    if name == "pubmed":
        path = download(f"{_HUB}/xxwu/LLMNodeBed/resolve/main/pubmed.pt", folder / "pubmed.pt", config.mirror)
        return read_data(load_fields(path, str(path)), str(path), None)
    if name in _CSTAG:
        inner = "{0}/{0}.csv".format(_CSTAG[name])
        path = folder / inner if (folder / inner).exists() else folder / Path(inner).name
        download(f"{_HUB}/Sherirto/CSTAG/resolve/main/{inner}", path, config.mirror)
        return read_cstag(Folder(path.parent), path.name, config)
    if any(folder.glob("nodes*")):
        return read_folder(place, config, reader)
    archive = folder / "cora-classify.tar.gz"
    if archive.exists():
        return read_cora(unpack(archive, folder / "unpacked"))
    for root in (folder, folder / "cora"):
        if (root / "classifications").exists():
            return read_cora(root)
    raise InputError(f"cora70 is read from local files. Get {_CORA_URL} and put it in {folder}, or set source.folder.")


def read_cstag(folder: Folder, name: str, config: SourceConfig) -> Source:
    """The classes are the values of `category`. A book's title is moved from the end of its text to the front."""

    def nodes(problems: Problems) -> Iterator[Rows]:
        for rows in Reader(problems, config).rows(
            folder, name, Wanted(("id", "text", "label"), (), {"label": ["category"]})
        ):
            pieces = [(text or "").rpartition(_TITLE) for text in rows.table["text"].cast(TEXT).to_pylist()]
            titles = [after if mark else "" for _, mark, after in pieces]
            texts = [before.removeprefix("Description:").strip() if mark else after for before, mark, after in pieces]
            columns = {"id": rows.table["id"], "label": rows.table["label"], "title": titles, "text": texts}
            yield replace(rows, table=pa.table(columns))

    def edges(problems: Problems) -> Iterator[Rows]:
        for rows in Reader(problems, config).rows(folder, name, Wanted(("id", "neighbours"))):
            lists = rows.table["neighbours"].cast(TEXT).to_pylist()
            ends = pa.array([re.findall(r"[^\s,\[\]'\"]+", text or "") for text in lists], pa.list_(TEXT))
            owners = pc.list_parent_indices(ends)
            table = pa.table({"src": rows.table["id"].take(owners), "dst": ends.flatten()})
            yield Rows(table, rows.file, pa.array(rows.numbers).take(owners).to_numpy())

    return Source([Files(nodes, [(folder, name)])], lambda _: [Files(edges, [(folder, name)])], None)


def read_cora(folder: Path) -> Source:
    """A node is a paper that has a class. The copies of one paper share an id, and the first with a class is used."""
    missing = [name for name in FILES if not (folder / name).exists()]
    if missing:
        raise InputError(f"{folder} has no {missing[0]}. Unpack cora-classify.tar.gz again.")
    paths = {_spelling(file): path for file, path, *_ in _lines(folder / "classifications")}
    extractions = {_spelling(path.name): path for path in (folder / "extractions").iterdir()}
    papers: dict[str, str] = {}
    for paper, file, *_ in _lines(folder / "papers"):
        if _spelling(file) in paths:
            papers.setdefault(paper, _spelling(file))
    fields = [_fields(extractions.get(file)) for file in papers.values()]
    logger.info("Found text for %s of %s nodes", f"{sum(map(bool, fields)):,}", f"{len(papers):,}")
    nodes: dict[str, object] = {
        "id": list(papers),
        "title": [found.get("Title", "") for found in fields],
        "text": [found.get("Abstract", "") for found in fields],
        "label": [paths[file].strip("/").replace("_", " ").replace("/", ", ") for file in papers.values()],
    }
    cited = [(one, other) for one, other, *_ in _lines(folder / "citations") if one in papers and other in papers]
    edges: dict[str, object] = {"src": [one for one, _ in cited], "dst": [other for _, other in cited]}
    return Source([in_batches(nodes, f"{folder}/papers")], lambda _: [in_batches(edges, f"{folder}/citations")], None)


def _spelling(file: str) -> str:
    """Copies of the archive differ in the case of file names, and Windows replaces their colons."""
    return file.lower().replace(":", "_")


def _lines(path: Path) -> list[list[str]]:
    lines = (line.split(None, 2) for line in path.read_text("latin-1").split("\n"))
    return [fields for fields in lines if len(fields) > 1]


def _fields(path: Path | None) -> dict[str, str]:
    lines = [line.partition(":") for line in path.read_text("latin-1").split("\n")] if path else []
    return {key: value.strip() for key, _, value in reversed(lines) if key in ("Title", "Abstract")}
