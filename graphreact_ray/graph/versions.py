"""The versions of a graph. `prepare` adds one, and earlier ones stay for the runs that rest on them.

A version is a data folder with a copy of its manifest. `graph.json` names the current one.
"""

import re
from collections.abc import Iterator
from contextlib import suppress

from pydantic import ValidationError

from graphreact_ray.errors import InputError, StorageError
from graphreact_ray.graph.format import MANIFEST, Graph, Manifest
from graphreact_ray.storage import Folder, fingerprint

_VERSION = "version.json"
_USERS = "users"
_UNTRACKED = "untracked.txt"
_OWN_FOLDER = re.compile(r"(data|embedding)-[0-9a-f]{16}")


def versions_in(folder: Folder) -> Iterator[Graph]:
    """The current version comes first. A folder that is no graph has none."""
    try:
        current = Graph.open(folder)
    except InputError:
        return
    yield current
    for name in _own_folders(folder):
        if name != current.manifest.data and (folder / name).exists(_VERSION):
            try:
                manifest = Manifest.model_validate_json((folder / name).read_bytes(_VERSION))
            except ValidationError:
                raise InputError(f"{folder}/{name}/{_VERSION} is damaged. Restore it, or delete its folder.") from None
            yield Graph(folder, manifest)


def find_version(folder: Folder, wanted: str) -> Graph | None:
    """The version with a fingerprint."""
    return next((graph for graph in versions_in(folder) if graph.manifest.fingerprint == wanted), None)


def make_current(graph: Graph) -> None:
    """Its data must be complete."""
    before = next(versions_in(graph.folder), None)
    if before and is_untracked(before):
        before.data.write_text(_UNTRACKED, "An earlier release made this version, and did not note its runs.\n")
        before.data.write_json(_VERSION, before.manifest.model_dump())
    graph.data.write_json(_VERSION, graph.manifest.model_dump())
    graph.folder.write_json(MANIFEST, graph.manifest.model_dump())


def unfinished_folders(folder: Folder) -> list[str]:
    """What a `prepare` is writing, or left when it was interrupted."""
    whole = {graph.manifest.data for graph in versions_in(folder)}
    return [name for name in _own_folders(folder) if name not in whole]


def delete_version(folder: Folder, name: str) -> None:
    (folder / name).delete(_VERSION)  # First, so that half of a version is never opened.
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


def is_untracked(graph: Graph) -> bool:
    """Whether runs of release 0328a70, which leave no note, may rest on it."""
    return graph.data.exists(_UNTRACKED) or not graph.data.exists(_VERSION)


def _own_folders(folder: Folder) -> list[str]:
    return list(filter(_OWN_FOLDER.fullmatch, folder.names()))
