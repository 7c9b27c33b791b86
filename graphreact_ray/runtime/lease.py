"""One driver at a time on a folder. Parts are safe without this; it saves a second driver from wasting GPUs."""

import contextlib
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import psutil

from graphreact_ray.errors import RunError, StorageError, afterwards, logger
from graphreact_ray.storage import Folder

LEASE = "driver.json"
BEAT_SECONDS = 5.0
_HELD: set[str] = set()  # the tokens of the leases that this process holds now


@contextlib.contextmanager
def lease(folder: Folder) -> Iterator[Callable[[], None]]:
    """Hold the folder. The function that it yields raises if another driver has taken over."""
    holder = _holder(folder)
    if holder and _is_alive(folder, holder):
        raise _busy(folder, holder)
    me: dict[str, Any] = {"host": socket.gethostname(), "pid": os.getpid(), "born": psutil.Process().create_time()}
    me["token"] = uuid.uuid4().hex
    rivals: list[dict[str, Any]] = []
    released = threading.Event()

    def still_mine() -> bool:
        holder = _holder(folder)
        if holder and holder["token"] != me["token"]:
            rivals.append(holder)
        return not rivals

    def beat() -> None:
        while not released.wait(BEAT_SECONDS):
            with contextlib.suppress(StorageError):  # The workers report a store that stays broken.
                if still_mine():
                    folder.write_json(LEASE, me | {"beat": time.time()})

    def check() -> None:
        if rivals:
            raise _busy(folder, rivals[0])

    def release() -> None:
        released.set()
        heart.join()
        if still_mine():
            folder.delete(LEASE)

    _HELD.add(me["token"])  # This comes first, or another thread would take the new file for an abandoned one.
    with afterwards(lambda: _HELD.remove(me["token"])):
        if holder or not _create(folder, me):
            folder.write_json(LEASE, me)
            time.sleep(0.2)  # Of two drivers that write together, the later one stays.
        still_mine()
        check()
        heart = threading.Thread(target=beat, daemon=True)
        heart.start()
        with afterwards(release):
            yield check


def _create(folder: Folder, me: dict[str, Any]) -> bool:
    """Write the lease only if there is none, which needs no wait. Returns False if the storage cannot do that.

    A hard link appears whole or not at all, and never replaces a file. Object stores and some disks have none.
    """
    if not folder.is_local:
        return False
    draft = f".{me['token']}-{LEASE}"
    folder.write_json(draft, me)
    try:
        os.link(folder.path(draft), folder.path(LEASE))
    except OSError:
        if rival := _holder(folder):
            raise _busy(folder, rival) from None
        return False
    finally:
        folder.delete(draft)
    return True


def _holder(folder: Folder) -> Any:
    return folder.read_json(LEASE) if folder.exists(LEASE) else None


def _is_alive(folder: Folder, holder: dict[str, Any]) -> bool:
    """A process may live on after a store has refused to delete its lease. Only a driver at work renews it."""
    if holder["host"] == socket.gethostname() and (holder["pid"] == os.getpid() or not _is_running(holder)):
        return holder["token"] in _HELD
    logger.info("Checking whether the driver on %s is still working on %s", holder["host"], folder)
    for _ in range(3):  # Watching for a change needs no agreement between clocks.
        time.sleep(BEAT_SECONDS)
        if (now := _holder(folder)) != holder:
            return now is not None
    return False


def _is_running(holder: dict[str, Any]) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(holder["pid"])
        return bool(abs(process.create_time() - holder["born"]) < 2 and process.status() != psutil.STATUS_ZOMBIE)
    return False


def _busy(folder: Folder, holder: dict[str, Any]) -> RunError:
    who = f"Process {holder['pid']} on {holder['host']}"
    return RunError(f"{who} is working on {folder}. Wait for it, stop it, or choose another --out.")
