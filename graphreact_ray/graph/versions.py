"""The versions of a graph. `prepare` adds one, and earlier ones stay for the runs that rest on them.

A version is a data folder with a copy of its manifest. `graph.json` names the current one. It also keeps what runs
compute from it alone, such as smoothed vectors, for every later run. Its nodes, edges, vectors and index are in the
shared folder, named by their content, so versions hold an unchanged file once.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from pydantic import ValidationError
from xxhash import xxh3_128

from graphreact_ray.errors import InputError, StorageError, logger
from graphreact_ray.graph.format import SHARED, Graph, Manifest, VectorStore
from graphreact_ray.storage import Folder, fingerprint

VERSION = "version.json"
_USERS = "users"
_ORIGIN = "origin.txt"
_OWN_FOLDER = re.compile(r"(data|embedding|work)-[0-9a-f]{16}")
_OWN_FILE = re.compile(r"[a-z]+-[0-9a-f]{32}\.[a-z]+")


def shared_name(file: str, *content: np.ndarray | object) -> str:
    """For a file such as `shard-0000/nodes.arrow`. `content` is arrays and JSON values that settle what it holds."""
    digest = xxh3_128()
    for part in content:
        digest.update(part.tobytes() if isinstance(part, np.ndarray) else json.dumps(part, sort_keys=True).encode())
    kind, ending = re.sub(r".*/|-\d+", "", file).split(".")
    return f"{kind}-{digest.hexdigest()}.{ending}"


def versions_in(folder: Folder) -> Iterator[Graph]:
    """The current version comes first. A folder that is no graph has none."""
    try:
        current = Graph.open(folder)
    except InputError:
        return
    yield current
    for name in _own_folders(folder):
        if name != current.manifest.data and (folder / name).exists(VERSION):
            try:
                manifest = Manifest.model_validate_json((folder / name).read_bytes(VERSION))
            except ValidationError:
                raise InputError(f"{folder}/{name}/{VERSION} is damaged. Restore it, or delete its folder.") from None
            yield Graph(folder, manifest)


def find_version(folder: Folder, wanted: str) -> Graph | None:
    """The version with a fingerprint."""
    return next((graph for graph in versions_in(folder) if graph.manifest.fingerprint == wanted), None)


def unfinished_folders(folder: Folder) -> list[str]:
    """What a `prepare` is writing, or left when it was interrupted."""
    whole = {graph.manifest.data for graph in versions_in(folder)}
    return [name for name in _own_folders(folder) if name not in whole]


def unlisted_files(folder: Folder) -> list[str]:
    """The shared files that no version has. A `prepare` that is under way may need them."""
    listed = {name for graph in versions_in(folder) for name in graph.manifest.files.values()}
    return [name for name in (folder / SHARED).names() if name not in listed and _OWN_FILE.fullmatch(name)]


def delete_unlisted(folder: Folder) -> None:
    for name in unlisted_files(folder):
        (folder / SHARED).delete(name)


def delete_version(folder: Folder, name: str) -> None:
    (folder / name).delete(VERSION)  # First, so that half of a version is never opened.
    folder.delete(name)


def add_user(graph: Graph, user: Folder) -> None:
    """Note that a run or a training rests on this version. A read-only graph takes no note."""
    name = f"{fingerprint(str(user))}.json"
    with suppress(StorageError):
        if not (graph.data / _USERS).exists(name):
            (graph.data / _USERS).write_json(name, user.public_address)


def users_of(graph: Graph) -> list[Folder]:
    notes = graph.data / _USERS
    return [Folder(notes.read_json(name)) for name in notes.names()]


def derived_folder(graph: Graph, name: str, made_by: str, run: Folder) -> Folder:
    """A folder beside the graph's data. If the graph is read-only, it is in the run."""
    folder = graph.data / name
    try:
        if not folder.exists(_ORIGIN):
            folder.write_text(_ORIGIN, f"{made_by}\n")
    except StorageError:
        logger.info("%s is read-only, so %s is kept in the run", graph.folder, name)
        return run / graph.manifest.data / name
    return folder


def find_derived_store(graph: Graph, name: str, run: Folder) -> VectorStore | None:
    """Vectors that were stored in a `derived_folder`, if they are still there."""
    for folder in (graph.data / name, run / graph.manifest.data / name):
        if (store := VectorStore(folder, graph.manifest)).has_vectors():
            return store
    return None


def _own_folders(folder: Folder) -> list[str]:
    return list(filter(_OWN_FOLDER.fullmatch, folder.names()))
