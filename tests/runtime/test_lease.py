"""One driver at a time on a folder. `execution/test_faults.py` has a rival of a real run."""

import errno
import os
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from graphreact_ray.errors import RunError
from graphreact_ray.runtime import lease
from graphreact_ray.runtime.lease import LEASE
from graphreact_ray.storage import Folder

DRIVERS = 4


@pytest.mark.parametrize("attempt", range(20))
def test_of_drivers_that_start_together_on_a_disk_exactly_one_works(tmp_path, attempt):
    together = threading.Barrier(DRIVERS, timeout=100)

    def drive(_):
        together.wait()
        try:
            with lease.lease(Folder(tmp_path / "run")) as check:
                together.wait()  # The winner holds the lease until all the others have tried.
                check()
                return "worked"
        except RunError as error:
            together.wait()
            return str(error)

    with ThreadPoolExecutor(DRIVERS) as threads:
        outcomes = list(threads.map(drive, range(DRIVERS)))
    assert outcomes.count("worked") == 1
    assert sum("is working on" in outcome for outcome in outcomes) == DRIVERS - 1
    assert list((tmp_path / "run").iterdir()) == []


@pytest.mark.parametrize("place", ["disk", "disk with no hard links", "abandoned lease", "object store"])
def test_a_driver_waits_for_a_rival_only_where_a_write_can_replace_another(request, tmp_path, monkeypatch, place):
    def refuse(*_):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    def rival_writes(seconds):
        folder.write_json(LEASE, {"host": "elsewhere", "pid": 1, "born": 0, "token": "theirs"})

    folder = Folder(request.getfixturevalue("s3")("lease") if place == "object store" else tmp_path)
    if place == "disk with no hard links":
        monkeypatch.setattr(os, "link", refuse)
    if place == "abandoned lease":
        folder.write_json(LEASE, {"host": socket.gethostname(), "pid": os.getpid(), "born": 0, "token": "old"})
    monkeypatch.setattr(lease, "time", SimpleNamespace(sleep=rival_writes, time=time.time))
    if place == "disk":
        with lease.lease(folder):
            assert folder.read_json(LEASE)["pid"] == os.getpid()
    else:
        with pytest.raises(RunError, match="on elsewhere"), lease.lease(folder):
            pytest.fail("Both drivers went on.")
        assert folder.read_json(LEASE)["token"] == "theirs"


def test_a_silent_driver_elsewhere_is_replaced_and_a_replaced_one_stops(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "BEAT_SECONDS", 0.02)
    folder, rival = Folder(tmp_path), {"host": "elsewhere", "pid": 1, "born": 0, "token": "theirs"}
    folder.write_json(LEASE, rival)
    with pytest.raises(RunError, match="on elsewhere"), lease.lease(folder) as check:
        assert folder.read_json(LEASE)["token"] != "theirs"
        for _ in range(100_000):
            folder.write_json(LEASE, rival)
            check()
    assert folder.exists(LEASE)
