"""Graphs, clusters and models that the tests and benchmarks share."""

import contextlib
import json
import os
import secrets
import socket
import subprocess
import sys
import threading
import time
from http.server import ThreadingHTTPServer
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from ray.cluster_utils import Cluster

from graphreact_ray.runtime import ray_internals
from graphreact_ray.runtime.connection import private_environment

ROOT = Path(__file__).parent.parent
DATA = Path(os.environ.get("GRAPHREACT_DATA", ROOT.parent / "shared" / "data"))
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CLASSES = ["red", "green", "blue"]
_UNTIL_EXIT = contextlib.ExitStack()  # Clusters overlap, so one that ends must not undo what another needs.


def real_source(name):
    if not (DATA / name).is_dir():
        pytest.skip(f"the public graph {name} is not in {DATA}; set GRAPHREACT_DATA")
    return DATA / name


def write_source(folder, nodes, edges=(), classes=CLASSES, vectors=None):
    folder.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(nodes), folder / "nodes.parquet")
    pq.write_table(pa.table({"src": [a for a, _ in edges], "dst": [b for _, b in edges]}), folder / "edges.parquet")
    (folder / "classes.txt").write_text("\n".join(classes) + "\n")
    if vectors is not None:
        np.save(folder / "embeddings.npy", vectors)
    return folder


def colour_source(folder, count=120, seed=0, labels=True):
    """Nodes whose text names their class, with edges mostly inside a class, and vectors supplied."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(3, size=count)
    ids = [f"n{i}" for i in range(count)]
    nodes = {"id": ids, "title": [f"Thing {i}" for i in ids], "text": [f"It is {CLASSES[c]}." for c in truth]}
    nodes["split"] = [("train", "val", "test")[i % 3] for i in range(count)]
    if labels:
        nodes["label"] = [CLASSES[c] for c in truth]
    pairs = rng.integers(count, size=(count * 5, 2))
    edges = [(ids[a], ids[b]) for a, b in pairs if truth[a] == truth[b] or rng.random() < 0.05]
    return write_source(folder, nodes, edges, vectors=np.eye(3, 8)[truth] + rng.normal(0, 0.3, (count, 8)))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def raylet(node):
    return node.all_processes["raylet"][0].process.pid


def descendants(title, *parents):
    """Live processes with `title` in their name, among those that this process, or these nodes, started."""
    found = []
    for parent in [raylet(node) for node in parents] or [os.getpid()]:
        for process in psutil.Process(parent).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                if title in " ".join(process.cmdline()[:1]):
                    found.append(process)
    return found


def is_gone(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


def wait_until(condition, seconds=500):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return value


class LocalCluster:
    """Several Ray nodes on loopback. It ends only the processes that it started."""

    def __init__(self, **head):
        os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
        os.environ.setdefault("HF_HOME", str(Path.home() / ".cache" / "huggingface"))
        os.environ["PYTHONPATH"] = str(ROOT)
        os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        _UNTIL_EXIT.enter_context(ray_internals.single_machine())
        self._cluster = Cluster()
        self.head = self.add_node(**{"include_dashboard": False, "num_cpus": 1, **head})
        self.address = self._cluster.address

    def add_node(self, **options):
        # A node unpacks a job's folder anew. In a shared place, that would delete the driver's working directory.
        options["runtime_env_dir_name"] = f"runtime_resources_{secrets.token_hex(4)}"
        with private_environment():
            return self._cluster.add_node(node_ip_address="127.0.0.1", object_store_memory=150 * 2**20, **options)

    def remove_node(self, node):
        self._cluster.remove_node(node, allow_graceful=False)

    def shutdown(self):
        self._cluster.shutdown()


@contextlib.contextmanager
def background(command, **options):
    process = subprocess.Popen([str(word) for word in command], cwd=ROOT, **options)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def send_json(handler, status, reply, headers=None):
    handler.send_response(status)
    for name, value in {"Content-Type": "application/json", **(headers or {})}.items():
        handler.send_header(name, value)
    handler.end_headers()
    handler.wfile.write(json.dumps(reply).encode())


@contextlib.contextmanager
def http_server(handler):
    """Serve on loopback from a thread, and yield the address."""
    quiet = type("Quiet", (handler,), {"log_message": lambda *_: None})
    roomy = type("Roomy", (ThreadingHTTPServer,), {"request_queue_size": 128})  # Many clients connect at once.
    with roomy(("127.0.0.1", 0), quiet) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
