"""Cora with 70 classes, from McCallum's `cora-classify` files."""

import logging
from pathlib import Path

from graphreact_ray.datasets.source import Source, in_batches
from graphreact_ray.errors import InputError

logger = logging.getLogger(__name__)
FILES = ("papers", "citations", "classifications", "extractions")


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
    return Source(in_batches(nodes, f"{folder}/papers"), in_batches(edges, f"{folder}/citations"), None)


def _spelling(file: str) -> str:
    """Copies of the archive differ in the case of file names, and Windows replaces their colons."""
    return file.lower().replace(":", "_")


def _lines(path: Path) -> list[list[str]]:
    lines = (line.split(None, 2) for line in path.read_text("latin-1").split("\n"))
    return [fields for fields in lines if len(fields) > 1]


def _fields(path: Path | None) -> dict[str, str]:
    lines = [line.partition(":") for line in path.read_text("latin-1").split("\n")] if path else []
    return {key: value.strip() for key, _, value in reversed(lines) if key in ("Title", "Abstract")}
