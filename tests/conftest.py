import os

import pytest
import ray

import graphreact_ray as gr
from graphreact_ray.config.schema import ENGLISH_EMBEDDER
from graphreact_ray.embedders.embedder import Embedder
from tests.browser import browser, chromium  # noqa: F401 (fixtures)
from tests.reviewing import prepare_graph
from tests.s3_server import s3_server
from tests.support import LocalCluster, colour_source

os.environ.update(AWS_EC2_METADATA_DISABLED="true", VLLM_NO_USAGE_STATS="1", VLLM_HOST_IP="127.0.0.1")
os.environ.update(GLOO_SOCKET_IFNAME="lo", RAY_TRAIN_HEALTH_CHECK_INTERVAL_S="0.3")
# Ray polls each node's processes and log folder, and the tests run many nodes on one machine.
os.environ.update(REPORTER_UPDATE_INTERVAL_MS="600000", RAY_LOG_MONITOR_MANY_FILES_THRESHOLD="0")
os.environ.update(AWS_ACCESS_KEY_ID="test", AWS_SECRET_ACCESS_KEY="test")
# At Ray's usual niceness of 15, a test that computes in the other pytest process starves this one's actors.
os.environ.update(RAY_worker_niceness="0")
# Idle compute threads would otherwise spin, on cores that the other pytest process needs.
os.environ.update(OMP_WAIT_POLICY="PASSIVE")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["GRAPHREACT_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def s3_log(tmp_path_factory):
    return tmp_path_factory.mktemp("s3") / "requests"


@pytest.fixture(scope="session")
def s3(s3_log):
    with s3_server(s3_log) as uri:
        yield uri


@pytest.fixture(scope="session")
def cluster():
    """A real Ray that the whole session shares."""
    local = LocalCluster(num_cpus=4)
    ray.init(address=local.address, namespace="tests")
    yield local
    ray.shutdown()
    local.shutdown()


@pytest.fixture(scope="session")
def embed():
    """The real embedder, in full precision."""
    return Embedder({"model": ENGLISH_EMBEDDER, "max_tokens": 128, "prefix": ""}, device="cpu").embed


@pytest.fixture(scope="session")
def colours(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("colours")
    return gr.prepare(colour_source(folder / "source"), folder / "graph", "graph.shards=2", "index.shards=2")


@pytest.fixture(scope="session")
def unlabelled(cluster, tmp_path_factory):
    """A graph with no true labels, and those labels by id."""
    return prepare_graph(tmp_path_factory.mktemp("unlabelled") / "graph")


@pytest.fixture
def truth(unlabelled):
    return unlabelled[1]


@pytest.fixture
def fresh_run(unlabelled, tmp_path):
    return gr.run(unlabelled[0], tmp_path / "run", "policy.budget=0")
