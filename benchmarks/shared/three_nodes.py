"""Three Ray nodes, each with a cache and a temporary folder of its own, and SeaweedFS as their S3 server."""

import contextlib
import os
import socket
import subprocess
import threading
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from graphreact_ray.errors import StorageError
from graphreact_ray.storage import Folder
from tests.s3_server import CREDENTIALS
from tests.support import LocalCluster, free_port, is_listening, raylet, wait_until

# A seat is a place in the cluster. When its node is killed, a new node takes the seat.
SEATS = ("head", "second", "third")
_PORTS = ("master", "volume", "filer", "s3")


@contextlib.contextmanager
def seaweed(folder: Path) -> Iterator[int]:
    """Run a SeaweedFS server on loopback, and yield the port of its S3 API. `weed` must be on the path."""
    os.environ.update(CREDENTIALS)
    ports = {f"{name}.port{kind}": free_port() for name in _PORTS for kind in ("", ".grpc")}
    command = ["weed", "server", f"-dir={folder}", "-ip=127.0.0.1", "-master.telemetry=false", "-s3"]
    command += ["-s3.port.iceberg=0", "-volume.max=100", *(f"-{name}={port}" for name, port in ports.items())]
    folder.mkdir()
    server = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def has_bucket() -> bool:
        bucket = Folder(s3_address(ports["s3.port"], "") + "&allow_bucket_creation=true")
        with contextlib.suppress(OSError, StorageError):
            bucket.filesystem.create_dir("bucket")
            bucket.write_text("ready", "yes")
            return True
        return False

    try:
        wait_until(lambda: is_listening(ports["s3.port"]) and has_bucket(), 120)
        yield ports["s3.port"]
    finally:
        server.kill()


def s3_address(port: int, name: str) -> str:
    return f"s3://bucket/{name}?endpoint_override=127.0.0.1:{port}&scheme=http&region=us-east-1"


class ThreeNodes:
    """A cluster that counts each seat's CPU seconds, and the bytes that it reads through a relay to S3 at `port`."""

    def __init__(self, folder: Path, server: int) -> None:
        self._folder = folder
        self._server = server
        self._started = 0
        self._seconds: dict[tuple[str, int], float] = {}
        self.bytes: Counter[str] = Counter()
        self.dashboard = f"http://127.0.0.1:{(dashboard := free_port())}"
        # Ray polls each node's processes and log folder, and here three nodes do so on one machine.
        os.environ.update(REPORTER_UPDATE_INTERVAL_MS="600000", RAY_LOG_MONITOR_MANY_FILES_THRESHOLD="0")
        self._own_disk()
        self.cluster = LocalCluster(include_dashboard=True, dashboard_port=dashboard)
        self._nodes: dict[str, Any] = {"head": self.cluster.head}
        for seat in SEATS[1:]:
            self._fill(seat)
        listener = socket.create_server(("127.0.0.1", 0))
        self.port = listener.getsockname()[1]
        threading.Thread(target=self._accept, args=[listener], daemon=True).start()

    def replace(self, seat: str) -> None:
        """Kill a node and all its processes, and start an empty one."""
        processes = self._processes(seat)
        self.cluster.remove_node(self._nodes[seat])
        for process in processes:
            with contextlib.suppress(psutil.Error):
                process.kill()
        self._fill(seat)

    def seconds(self) -> Counter[str]:
        """Return each seat's CPU seconds so far. Call it often, since a process that has ended tells nothing."""
        for seat in SEATS:
            for process in self._processes(seat):
                with contextlib.suppress(psutil.Error):
                    self._seconds[seat, process.pid] = sum(process.cpu_times()[:2])
        return Counter({seat: sum(used for (at, _), used in self._seconds.items() if at == seat) for seat in SEATS})

    def _processes(self, seat: str) -> list[psutil.Process]:
        with contextlib.suppress(psutil.Error, KeyError):  # It is being replaced.
            return psutil.Process(raylet(self._nodes[seat])).children(recursive=True)
        return []

    def _fill(self, seat: str) -> None:
        self._own_disk()
        self._nodes[seat] = self.cluster.add_node(num_cpus=1)

    def _own_disk(self) -> None:
        self._started += 1
        (disk := self._folder / f"disk-{self._started}").mkdir()
        os.environ.update(GRAPHREACT_CACHE=str(disk), TMPDIR=str(disk), RAY_TMPDIR="/tmp")

    def _accept(self, listener: socket.socket) -> None:
        while True:
            client, (_, port) = listener.accept()
            owner = next((each.pid for each in psutil.net_connections("tcp4") if each.laddr.port == port), None)
            seat = next((seat for seat in SEATS if owner in [each.pid for each in self._processes(seat)]), "")
            server = socket.create_connection(("127.0.0.1", self._server))
            for ends in ((client, server, ""), (server, client, seat)):
                ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self._relay, args=ends, daemon=True).start()

    def _relay(self, source: socket.socket, target: socket.socket, seat: str) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(2**20):
                target.sendall(data)
                self.bytes[seat] += len(data)
        with contextlib.suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)
