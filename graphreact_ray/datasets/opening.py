"""Choosing the reader for whatever was given to `prepare`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from graphreact_ray.config.schema import SourceConfig
from graphreact_ray.datasets import objects, published
from graphreact_ray.datasets.download import unpack
from graphreact_ray.datasets.plain import read_classes, read_folder
from graphreact_ray.datasets.pyg import load_fields, read_data
from graphreact_ray.datasets.source import Source, class_rows
from graphreact_ray.errors import InputError
from graphreact_ray.storage import Folder
from graphreact_ray.tables.reader import Reader

_ZIPPED_TABLES = (".csv.zip", ".tsv.zip", ".jsonl.zip")


def benchmark_name(source: Any, config: SourceConfig) -> str | None:
    """A source of the same name wins over a benchmark. OGB's own folders are known by their content."""
    if not isinstance(source, str | os.PathLike):
        return None
    path = Path(source)
    if (path / "mapping" / "nodeidx2asin.csv.gz").exists():
        return "ogbn-products"
    if (path / "mapping" / "nodeidx2paperid.csv.gz").exists():
        return "ogbn-arxiv"
    is_source = path.is_file() or config.nodes or any(path.glob("[Nn]odes*"))
    return None if is_source else published.published_name(str(source))


def open_source(
    source: Any, config: SourceConfig, reader: Reader, scratch: Path, classes: Sequence[str] | None
) -> Source:
    name = benchmark_name(source, config)
    if name:
        own_folder = str(source) if (Path(source) / "mapping").is_dir() else None
        opened = published.read_published(name, config.replace(folder=own_folder or config.folder), reader)
    elif isinstance(source, str | os.PathLike | Folder):
        opened = _open_location(Folder(source), config, reader, scratch, classes)
    elif hasattr(source, "edge_index") and hasattr(source, "to_dict"):
        opened = read_data(source.to_dict(), "the Data", classes)
    elif hasattr(source, "adjacency"):
        opened = objects.read_networkx(source, config)
    else:
        opened = objects.read_tables(source, config)
    return opened if classes is None else replace(opened, classes=class_rows(classes, "the classes"))


def _open_location(
    place: Folder, config: SourceConfig, reader: Reader, scratch: Path, classes: Sequence[str] | None
) -> Source:
    if place.is_folder():
        return read_folder(place, config, reader)
    if not place.exists():
        raise InputError(
            f"{place} is not there. Give a folder with nodes.* and edges.*, a table of nodes, a PyG .pt file, "
            f"or one of: {', '.join(published.NAMES)}."
        )
    folder, name = Folder.of_file(place)
    if name.endswith((".pt", ".pth")):
        listed = read_classes(folder, config, reader) if config.classes else None
        names = classes or (listed.table["name"].to_pylist() if listed else None)
        return read_data(load_fields(folder.fetch(name), str(place)), str(place), names)
    if name.endswith((".zip", ".tar.gz", ".tgz", ".tar")) and not name.endswith(_ZIPPED_TABLES):
        return read_folder(Folder(unpack(folder.fetch(name), scratch / "unpacked")), config, reader)
    return read_folder(folder, config.replace(nodes=name), reader, is_source=False)
