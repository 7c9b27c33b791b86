"""A plain source: a table of nodes, with any of `edges.*`, `memberships.*`, `classes.txt` and `embeddings.npy`."""

import fnmatch
import re
from collections.abc import Iterator
from functools import partial

import numpy as np

from graphreact_ray.config.schema import SourceConfig
from graphreact_ray.datasets.source import Files, Source, Table, edge_columns, membership_columns, node_columns
from graphreact_ray.datasets.supplied import EMBEDDINGS
from graphreact_ray.errors import InputError
from graphreact_ray.storage import Folder
from graphreact_ray.tables.class_table import read_class_rows
from graphreact_ray.tables.membership_layout import is_named_for_sets
from graphreact_ray.tables.reader import ENDINGS, GRAPHML_NAME, PARQUET_NAME, Reader
from graphreact_ray.tables.rows import NodeIds, Problems, Rows, Wanted

_NO_FILE = "-"
_EDGE_WORDS = re.compile(r"(?<![a-z])(edge|link|relation|rels|cites|citation|adj)|\.(graphml|gml|gexf|mtx)", re.I)
_FILES_OPENED = 20
_LARGEST_OPENED = 100_000_000  # bytes; a larger file is judged by its name


def read_folder(folder: Folder, config: SourceConfig, reader: Reader, is_source: bool = True) -> Source:
    """Unless the folder `is_source`, it only happens to hold the table of nodes, among any other files."""
    nodes = _find(folder, "nodes", config.nodes) or _only_graphml(folder)
    if not nodes:
        raise InputError(
            f"{folder} has no table of nodes. Call it nodes.csv, nodes.tsv, nodes.jsonl, nodes.xlsx or nodes.parquet, "
            "or name it with source.nodes=FILE."
        )
    memberships = _find(folder, "memberships", config.memberships)
    edges = [name for name in _find(folder, "edges", config.edges) if name not in memberships]
    classes = config.classes if isinstance(config.classes, str) else "classes.txt"
    read = {name.split("/")[0].lower() for name in (*nodes, *edges, *memberships, classes)}
    unread = [name for name in folder.names() if name.lower() not in read]

    def edge_tables(ids: NodeIds) -> list[Table]:
        wanted = edge_columns(config, ids)
        both = [name for name in nodes if not (config.edges or name in edges or PARQUET_NAME.search(name))]
        beside_nodes = [Files(partial(_beside_nodes, folder, name, wanted, config), [(folder, name)]) for name in both]
        return [*_tables(folder, edges, wanted, config), *beside_nodes]

    def check_edges(ids: NodeIds, rows: int) -> None:
        has_edges = bool(edges or memberships or rows)
        if config.edges or config.memberships == _NO_FILE or config.corpus or (has_edges and not is_source):
            return
        check_for_stray_edges(folder, unread, ids, reader.problems, is_source and not has_edges)
        if not has_edges:
            reader.problems.warn(
                f"{folder} has no edges file, so the graph has no edges. Name one in source.edges, or a table such as "
                "orders in source.memberships."
            )

    tables = _tables(folder, nodes, node_columns(config), config)
    vectors = folder if folder.exists(EMBEDDINGS) else None
    sets = partial(membership_tables, folder, memberships, config)
    return Source(tables, edge_tables, read_classes(folder, config, reader), vectors, check_edges, sets)


def membership_tables(folder: Folder, names: list[str], config: SourceConfig, ids: NodeIds) -> list[Table]:
    return _tables(folder, names, membership_columns(config, ids), config)


def _tables(folder: Folder, names: list[str], wanted: Wanted, config: SourceConfig) -> list[Table]:
    is_only = len(names) == 1
    return [Files(partial(_rows, folder, name, wanted, config, is_only), [(folder, name)], wanted) for name in names]


def _rows(
    folder: Folder, name: str, wanted: Wanted, config: SourceConfig, is_only: bool, problems: Problems
) -> Iterator[Rows]:
    is_empty = True
    for batch in Reader(problems, config).rows(folder, name, wanted):
        is_empty = False
        yield batch
    if is_empty and is_only and "id" in wanted.required:
        raise InputError(f"{folder}/{name} has no nodes. Give a header, then one node on each row.")
    if is_empty:
        problems.warn(f"{folder}/{name} has no rows.")


def _beside_nodes(
    folder: Folder, name: str, wanted: Wanted, config: SourceConfig, problems: Problems
) -> Iterator[Rows]:
    return Reader(problems, config).rows(folder, name, wanted, beside_nodes=True)


def _only_graphml(folder: Folder) -> list[str]:
    names = [name for name in folder.names() if GRAPHML_NAME.search(name)]
    return names if len(names) == 1 else []


def read_classes(folder: Folder | None, config: SourceConfig, reader: Reader) -> Rows | None:
    """Those of `source.classes`, which is looked for in the source's folder first, or else of its `classes.txt`."""
    given = config.classes
    if folder and not given:
        given = next((name for name in folder.names() if name.lower() == "classes.txt"), None)
    if not given or config.corpus:
        return None
    if folder and isinstance(given, str) and folder.exists(given):
        return read_class_rows(folder / given, "source.classes", reader)
    return read_class_rows(given, "source.classes", reader)


def _find(folder: Folder, kind: str, pattern: str | None) -> list[str]:
    """`nodes.csv`, or `nodes-1.csv` and so on, or every table in a folder called `nodes` or `nodes.parquet`."""
    if pattern == _NO_FILE:
        return []
    if pattern is not None:
        inner, _, last = pattern.rpartition("/")
        names = (folder / inner if inner else folder).names()
        prefix = f"{inner}/" if inner else ""
        matches = [prefix + name for name in names if name == last or fnmatch.fnmatch(name, last)]
        if not matches:
            raise InputError(f"Nothing in {folder} matches source.{kind}={pattern}. Give a name inside that folder.")
    else:
        matches = [name for name in folder.names() if re.fullmatch(rf"{kind}({ENDINGS})?", name, re.IGNORECASE)]
        numbered = rf"{kind}[-_.]?(part[-_]?)?\d[\w-]*({ENDINGS})"
        parts = [name for name in folder.names() if re.fullmatch(numbered, name, re.IGNORECASE)]
        rivals = matches + parts[:1]
        if len(rivals) > 1:  # A table that was exported from a workbook is meant in its place.
            matches = [name for name in matches if not re.search(r"\.(xlsx|graphml|adjlist)", name)] or matches
            rivals = matches + parts[:1]
        if len(rivals) > 1:
            raise InputError(f"{folder} has both {rivals[0]} and {rivals[1]}. Remove one, or set source.{kind}=FILE.")
        matches = matches or parts
    files = []
    for name in matches:
        inside = (folder / name).names() if (folder / name).is_folder() else None
        files += [name] if inside is None else [f"{name}/{part}" for part in inside if not part.startswith("_")]
    return sorted(files, key=lambda name: [p.zfill(20) if p.isdigit() else p for p in re.split(r"(\d+)", name)])


def check_for_stray_edges(
    folder: Folder, unread: list[str], ids: NodeIds, problems: Problems, must_choose: bool
) -> None:
    """With `must_choose` the graph has no edges, and a file that plainly holds some stops the reading."""
    tables = [name for name in unread if re.search(f"({ENDINGS}|\\.cites)$", name, re.IGNORECASE)]
    tables.sort(key=lambda name: not _EDGE_WORDS.search(name))
    headers = {name: _header_if_edges(folder, name, ids) for name in tables[:_FILES_OPENED]}
    for name in unread:
        is_named_so = bool(_EDGE_WORDS.search(name))
        header = headers.get(name)
        remedy = f"To read it, set source.edges={name}."
        if name in tables and is_named_for_sets(name) and not is_named_so:
            problems.warn(f"{folder}/{name} is not read. To link the nodes of each set, add source.memberships={name}.")
        elif must_choose and header is not None and (header or is_named_so):
            raise InputError(
                f"{folder}/{name} looks like edges, under another name than `edges`. {remedy} "
                "For a graph with no edges, set source.edges=-."
            )
        elif header is not None or is_named_so:
            remedy = remedy if name in tables else "To read it, save it as edges.csv."
            problems.warn(f"{folder}/{name} looks like edges, and is not read. {remedy}")


def _header_if_edges(folder: Folder, name: str, ids: NodeIds) -> list[str] | None:
    """The names of its two columns, if any, provided that its first rows mostly link nodes."""
    if (folder / name).is_folder() or folder.size(name) > _LARGEST_OPENED:
        return None
    try:
        reader = Reader(Problems(True, is_quiet=True), SourceConfig(edge_header=False))
        rows = next(reader.rows(folder, name, edge_columns(reader.config, ids)), None)
    except InputError:
        return None
    if rows is None or np.mean([ids.positions(column) >= 0 for column in rows.table.columns[:2]]) <= 0.5:
        return None
    return list(rows.header.values())
