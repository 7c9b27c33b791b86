"""Real processes are killed under a real run, on a cluster of several nodes."""

import contextlib
import random
import signal
import subprocess
import time
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import graphreact_ray as gr
from tests.execution import driver
from tests.scripted import read_log
from tests.support import LocalCluster, background, colour_source, descendants, raylet, wait_until

ACTORS = {"engine": "EngineActor", "graph shard": "GraphShard", "index shard": "IndexShard", "worker": "Worker"}
KINDS = [*ACTORS, "node", "driver"]
NODES = 2400
DYING_SECONDS = 10  # An engine goes on answering for a moment after its worker or driver is killed.


def stored(folder, kind="predictions"):
    """The rows as any Parquet reader sees them."""
    parts = sorted((folder / "run" / kind).glob("part-*.parquet"))
    return [row for part in parts for row in pq.read_table(pa.py_buffer(part.read_bytes())).to_pylist()]


def untimed(traces):
    """A resume begins a new round."""
    return [{**row, "seconds": None, "round": None} for row in traces]


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    return gr.prepare(
        colour_source(folder / "source", NODES), folder / "graph", "graph.shards=2", "index.shards=2"
    ).folder


@pytest.mark.slow
def test_twenty_faults_lose_and_repeat_nothing(cluster, graph, tmp_path):
    subprocess.run(driver.command(tmp_path / "calm", graph, cluster.address, "llm.concurrency=256"), check=True)
    expected = {row["node_id"]: row for row in stored(tmp_path / "calm")}
    rng, faults, answers = random.Random(0), [], tmp_path / "answers"
    (tmp_path / "slow").touch()
    with contextlib.ExitStack() as stack:
        local = LocalCluster(num_cpus=0)
        stack.callback(local.shutdown)
        nodes = [local.add_node(num_cpus=1) for _ in range(2)]
        command = driver.command(tmp_path, graph, local.address, "llm.max_replicas=2")
        process = stack.enter_context(background(command))

        def wait_for_work():
            before = len(read_log(answers))
            wait_until(lambda: process.poll() is not None or len(read_log(answers)) > before + 20)
            assert process.poll() is None

        def inject(kind):
            """Kill something, note when and on which machine, and restart what Ray does not."""
            nonlocal process
            if kind == "driver":
                process.kill()
                process.wait()
                faults.append((time.time(), None))  # It hits every machine.
                wait_until(lambda: not descendants("ray::EngineActor", *nodes))
                process = stack.enter_context(background(command))
            elif kind == "node":
                node = nodes.pop(rng.randrange(2))
                machine = raylet(node)
                local.remove_node(node)
                faults.append((time.time(), machine))
                nodes.append(local.add_node(num_cpus=1))
            else:
                actor = rng.choice(wait_until(partial(descendants, f"ray::{ACTORS[kind]}", local.head, *nodes)))
                if "shard" not in kind:  # Shards hold no finished work.
                    faults.append((time.time(), actor.ppid()))
                actor.kill()

        for kind in (KINDS * 4)[:20]:
            wait_for_work()
            time.sleep(rng.random())
            inject(kind)
            rows = stored(tmp_path)
            assert len({row["node_id"] for row in rows}) == len(rows)
            assert all(row == expected[row["node_id"]] for row in rows), kind
        wait_for_work()
        (tmp_path / "slow").unlink()
        assert process.wait() == 0
    assert stored(tmp_path) == list(expected.values())
    assert untimed(stored(tmp_path, "traces")) == untimed(stored(tmp_path / "calm", "traces"))
    finished, redone = {}, [0]
    for at, machine, text in read_log(answers):
        if text in finished:
            done, where = finished[text]
            hits = [fault for fault, hit in faults if done - DYING_SECONDS < fault < at and hit in (None, where)]
            assert hits, f"{text} was redone without a cause"
            redone.append(hits[0] - done)
        finished[text] = at, machine
    print(f"{len(redone) - 1} nodes were redone; the oldest had been finished for {max(redone):.1f} s")
    assert max(redone) <= 30


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_a_signal_commits_what_is_done_and_a_rival_is_refused(cluster, colours, tmp_path, sent):
    (tmp_path / "hold").touch()
    command = driver.command(tmp_path, colours.folder, cluster.address, "run.commit_seconds=999")
    listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # A shell's background jobs ignore Ctrl-C.
    with background(command, stderr=subprocess.PIPE, text=True, preexec_fn=listen) as process:
        wait_until(lambda: len(stored(tmp_path)) == 120 - 16 and len(read_log(tmp_path / "answers")) == 119)
        with pytest.raises(gr.GraphReActError, match=f"Process {process.pid} on .* is working on"):
            gr.run(colours.folder, tmp_path / "run")
        process.send_signal(sent)
        assert process.wait() == 130
        assert "Traceback" not in process.stderr.read()
    assert [row["node_id"] for row in stored(tmp_path)] == [f"n{i}" for i in range(1, 120)]


@pytest.mark.slow
def test_a_full_disk_ends_the_job_with_the_reason(cluster, colours, tmp_path):
    (disk := tmp_path / "run").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64k", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root on Linux")
    try:
        done = subprocess.run(driver.command(tmp_path, colours.folder, cluster.address), capture_output=True, text=True)
        assert done.returncode == 1
        assert "No space left on device" in done.stderr
        assert "Traceback" not in done.stderr
        assert all(row["status"] == "ok" for row in stored(tmp_path))
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)
