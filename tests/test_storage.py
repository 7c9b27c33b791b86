import ast
import gc
import sys
import time

import numpy as np
import pyarrow as pa
import pytest

import graphreact_ray as gr
from graphreact_ray.errors import StorageError
from graphreact_ray.graph.reader import GraphShard
from graphreact_ray.storage import Folder
from tests.s3_server import read_requests
from tests.scripted import ScriptedActor
from tests.support import colour_source


@pytest.fixture(scope="module")
def remote_graph(s3, tmp_path_factory):
    source = colour_source(tmp_path_factory.mktemp("source"))
    return gr.prepare(source, s3("graph"), "graph.shards=3", "index.shards=2")


@pytest.mark.slow
def test_a_run_on_s3_resumes(cluster, remote_graph, s3):
    run = gr.run(s3("graph"), s3("run"), "policy.name=paper", "select.limit=40", engine=ScriptedActor)
    before = run.predictions()
    assert (run.metrics["nodes"], run.metrics["accuracy"]) == (40, 1)
    (run.folder / "predictions").delete("part-000001.parquet")
    assert len(run.predictions()) == 24
    assert (
        gr.run(s3("graph"), s3("run"), "policy.name=paper", "select.limit=40", engine=ScriptedActor).predictions()
        == before
    )


def test_a_shard_fetches_only_its_own_files(remote_graph, tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHREACT_CACHE", str(tmp_path))
    shard = GraphShard(remote_graph, 1)
    assert shard.load() == 40
    assert shard.vectors(np.array([45]), remote_graph.text_space).shape == (1, 8)
    fetched = sorted(path.name for path in tmp_path.rglob("*") if path.is_file())
    own = ["shard-0001/indices.npy", "shard-0001/indptr.npy", "shard-0001/nodes.arrow", "text/vectors-0001.npy"]
    assert fetched == [remote_graph.locate(file)[1] for file in own]


def test_a_run_of_vectors_is_read_without_its_shard(remote_graph, tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHREACT_CACHE", str(tmp_path))
    store = remote_graph.text_space
    some = GraphShard(remote_graph, 1).vectors(np.array([79, 76, 78]), store)
    assert not list(tmp_path.iterdir())
    assert np.array_equal(some, store.vectors(1)[[39, 36, 38]])


@pytest.mark.parametrize("remote", [False, True])
def test_a_failed_write_leaves_the_old_file(remote, s3, tmp_path):
    folder = Folder(s3("writes") if remote else tmp_path)
    folder.write_text("file", "old")
    with pytest.raises(ZeroDivisionError), folder.writing("file") as path:
        path.write_text("new")
        raise ZeroDivisionError
    assert (folder.names(), folder.read_bytes("file"), list(tmp_path.glob(".*"))) == (["file"], b"old", [])


def test_requests_do_not_grow_with_a_files_size(s3, s3_log):
    folder, array = Folder(s3("requests")), np.arange(2**21)

    def requests(action, *arguments):
        s3_log.write_text("")
        action(*arguments)
        return [method for method, _, _ in read_requests(s3_log)]

    assert requests(folder.write_table, "small.parquet", pa.table({"a": [1], "b": [2]})) == ["PUT"]
    assert requests(folder.read_table, "small.parquet") == ["HEAD", "GET"]
    folder.write_array("large.npy", array)
    assert requests(folder.load_array, "large.npy").count("GET") == 1
    assert requests(folder.map_array, "large.npy").count("GET") == 1
    folder.write_array("large.npy", array[::-1][1:], cached=True)
    assert requests(folder.map_array, "large.npy") == ["HEAD"]
    assert folder.map_array("large.npy")[0] == array[-2]


def test_messages_hold_no_credentials():
    assert str(Folder("s3://key:secret@bucket/run?region=x") / "traces") == "s3://bucket/run/traces"


def test_a_pickled_array_is_not_loaded(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}]), allow_pickle=True)
    with pytest.raises(StorageError, match=r"objects\.npy"):
        Folder(tmp_path).map_array("objects.npy")


def test_a_stored_address_keeps_the_endpoint_and_no_secret():
    folder = Folder("s3://key:secret@bucket/a?endpoint_override=127.0.0.1:9&token=secret&scheme=http") / "b"
    assert folder.public_address == "s3://bucket/a/b?endpoint_override=127.0.0.1:9&scheme=http"
    assert str(folder) == "s3://bucket/a/b"


@pytest.mark.parametrize("method", ["map_array", "load_array", "array_layout"])
def test_threads_read_arrays_at_once_while_garbage_is_collected(tmp_path, method):
    np.save(tmp_path / "rows.npy", np.eye(3))
    folder = Folder(tmp_path)

    def read(depth):
        return read(depth - 1) if depth else getattr(folder, method)("rows.npy")

    def let_another_thread_run(phase, info):
        if sys._getframe(1).f_code is ast.parse.__code__:
            time.sleep(1e-3)

    thresholds = gc.get_threshold()
    gc.callbacks.append(let_another_thread_run)
    gc.set_threshold(1, 10**6, 10**6)
    try:
        found = list(folder.map(read, range(20)))
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(let_another_thread_run)
    np.testing.assert_equal(found, [read(0)] * 20)
