"""`prune`: see and free the versions of a graph that no run needs.

Only this command deletes a version, since `prepare` cannot see a run that is about to start, or one that cannot write
to the graph.
"""

from collections.abc import Sequence
from typing import Any

from graphreact_ray.encoder import checkpoint
from graphreact_ray.errors import InputError
from graphreact_ray.graph import versions
from graphreact_ray.graph.format import SHARED, Graph
from graphreact_ray.run.migrations import is_untracked
from graphreact_ray.run.store import MANIFEST
from graphreact_ray.run.stored_run import Run
from graphreact_ray.runtime.lease import LEASE
from graphreact_ray.storage import Folder, Location, as_list


def prune(
    graph: Location, delete: bool = False, keep: Location | Sequence[Location] = (), force: bool = False
) -> list[dict[str, Any]]:
    """Return a row for each version of a graph, the current one first. With `delete`, remove the `unused` ones.

    `keep` names runs that the graph does not know of, since they have moved or could not write to it. With `force`,
    `missing` and `untracked` versions and `unfinished` folders count as unused.
    """
    folder = Graph.open(graph).folder
    for run in map(Run.open, as_list(keep)):
        version = versions.find_version(folder, run.spec.digests.graph)
        if version is None:
            raise InputError(f"{run.folder} labelled no version of {folder}. Correct --keep. Nothing was deleted.")
        versions.add_user(version, run.folder)
    current, *earlier = versions.versions_in(folder)
    rows = [_version_row(version, current, force) for version in (current, *earlier)]
    unfinished = versions.unfinished_folders(folder)
    rows += [_row(folder, name, "unused" if force else "unfinished") for name in unfinished]
    _add_shared_bytes(folder, rows, [current, *earlier])
    can_free = force or not unfinished  # An unfinished `prepare` may be about to use any shared file.
    if unlisted := versions.unlisted_files(folder):
        size = sum(folder.map((folder / SHARED).size, unlisted))
        rows.append(_row(folder, SHARED, "unused" if can_free else "unfinished") | {"bytes": size})
    for row in rows:
        if delete and row["state"] == "unused":
            if row["folder"] != SHARED:
                versions.delete_version(folder, row["folder"])
            row["state"] = "deleted"
    if delete and can_free:
        versions.delete_unlisted(folder)
    return rows


def _add_shared_bytes(folder: Folder, rows: list[dict[str, Any]], graphs: list[Graph]) -> None:
    """Add the sizes of the shared files to the rows, counting each file once.

    A file counts for a version that stays, if any has it, so an unused version's size is what deleting it frees.
    """
    counted: set[str] = set()
    for row, graph in sorted(zip(rows, graphs, strict=False), key=lambda pair: pair[0]["state"] == "unused"):
        uncounted = set(graph.manifest.files.values()) - counted
        row["bytes"] += sum(folder.map((folder / SHARED).size, list(filter((folder / SHARED).exists, uncounted))))
        counted |= uncounted


def _version_row(version: Graph, current: Graph, force: bool) -> dict[str, Any]:
    users = versions.users_of(version)
    needing = [str(user) for user in users if user.exists(LEASE) or _depends_on(user, version)]
    missing = [str(user) for user in users if str(user) not in needing and not user.exists(checkpoint.MANIFEST)]
    if version is current:
        state = "current"
    elif needing:
        state = "needed"
    elif missing and not force:  # A missing run may only have moved, even if another run is now at its old path.
        state = "missing"
    elif is_untracked(version) and not force:
        state = "untracked"
    else:
        state = "unused"
    facts = {"nodes": version.manifest.nodes, "runs": needing, "missing_runs": missing}
    return _row(version.folder, version.manifest.data, state) | facts


def _depends_on(user: Folder, version: Graph) -> bool:
    if not user.exists(MANIFEST):
        return False
    digests = Run.open(user).spec.digests
    return version.manifest.fingerprint in (digests.graph, digests.corpus)


def _row(folder: Folder, name: str, state: str) -> dict[str, Any]:
    size = (folder / name).total_size()
    return {"folder": name, "state": state, "bytes": size, "nodes": None, "runs": [], "missing_runs": []}
