"""Checking and making the folders that commands write to."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from graphreact_ray.errors import InputError, StorageError
from graphreact_ray.graph.format import Graph
from graphreact_ray.runtime.lease import LEASE
from graphreact_ray.storage import Folder, cache_folder


def check_is_own_or_empty(folder: Folder, marker: str, kind: str) -> None:
    if folder.exists(marker):
        return
    others = [name for name in folder.names() if name != LEASE]
    if others:
        raise InputError(f"{folder} holds {others[0]} and is not a {kind}. Give --out a new or empty folder.")


@contextmanager
def scratch_run(graph: Graph, command: str) -> Iterator[Folder]:
    parent = graph.folder  # Every machine can reach the graph's folder, so the scratch folder goes there.
    name = f".{command}-{uuid.uuid4().hex}"
    try:
        (parent / name).write_text("README", f"The work of `graphreact {command}`. It is safe to delete.\n")
    except StorageError:
        parent = Folder(cache_folder())
    try:
        yield parent / name
    finally:
        with suppress(StorageError):
            parent.delete(name)
