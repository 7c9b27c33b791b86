"""The fixtures that several folders share, and the order in which the tests are handed out."""

import os

# A test's matrices are small, and BLAS threads would spin on cores that other tests need. NumPy reads this on import.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import contextlib
import gc
import shutil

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
# The package keeps OpenVINO's statistics from loading. If a change undoes that, the tests still send none.
os.environ.update(OPENVINO_TELEMETRY_OPTOUT="1")
os.environ.update(GLOO_SOCKET_IFNAME="lo", RAY_TRAIN_HEALTH_CHECK_INTERVAL_S="0.3")
# Ray polls each node's processes and log folder, and the tests run many nodes on one machine.
os.environ.update(REPORTER_UPDATE_INTERVAL_MS="600000", RAY_LOG_MONITOR_MANY_FILES_THRESHOLD="0")
os.environ.update(AWS_ACCESS_KEY_ID="test", AWS_SECRET_ACCESS_KEY="test")
# At Ray's usual niceness of 15, a test that computes in the other pytest process starves this one's actors.
os.environ.update(RAY_worker_niceness="0")
# Idle compute threads would otherwise spin, on cores that the other pytest process needs.
os.environ.update(OMP_WAIT_POLICY="PASSIVE")

# In the order in which they are handed out. `--durations=0` shows which take longest.
LONGEST_GROUPS = [
    "machines",
    "training.test_interrupted",
    "tests.test_refused_writes",
    "tests.test_python_api",
    "vllm.test_job_submit",
    "ray",
    "teachers.test_groups",
    "review.test_page",
]
_SHARED_CLUSTER = contextlib.ExitStack()


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Importing the tests loads torch and transformers. The garbage collector need never scan those objects."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_unconfigure():
    gc.unfreeze()  # Triton would otherwise report its objects as leaked.


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Put the tests in groups, each of which goes to one process of `--dist loadgroup`.

    A file is a group, so that its fixtures are made once. The quick tests that need Ray are one group, so that only
    one cluster starts. So are the slow tests of `execution`: they start clusters of several machines, and two of those
    at once starve each other. Long groups go first, and short ones then fill the gaps.
    """
    groups = {name: [] for name in LONGEST_GROUPS}
    for item in items:
        name = f"{item.path.parent.name}.{item.path.stem}"
        if not item.get_closest_marker("slow"):
            name = "ray" if "cluster" in item.fixturenames else name
        elif item.path.parent.name == "execution":
            name = "machines"
        item.add_marker(pytest.mark.xdist_group(name))
        groups.setdefault(name, []).append(item)
    items[:] = [item for group in groups.values() for item in group]


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown(item):
    """An idle Ray takes a tenth of a core, so it stops after the last test that needs it."""
    if "cluster" in item.fixturenames:
        users = [other for other in item.session.items if "cluster" in other.fixturenames]
        if item is users[-1]:
            _SHARED_CLUSTER.close()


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
    """A real Ray that the whole session shares. A test that needs Ray and lacks this would start one of its own."""
    with _SHARED_CLUSTER:
        local = LocalCluster(num_cpus=4)
        _SHARED_CLUSTER.callback(local.shutdown)
        _SHARED_CLUSTER.callback(ray.shutdown)
        ray.init(address=local.address, namespace="tests")
        yield local


@pytest.fixture(scope="session")
def embed():
    """The real embedder, in full precision."""
    return Embedder({"model": ENGLISH_EMBEDDER, "max_tokens": 128, "prefix": ""}, device="cpu").embed


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    folder = tmp_path_factory.mktemp("colours")
    return gr.prepare(colour_source(folder / "source"), folder / "graph", "graph.shards=2", "index.shards=2")


@pytest.fixture(scope="session")
def unlabelled(tmp_path_factory):
    """A graph with no true labels, and those labels by id."""
    return prepare_graph(tmp_path_factory.mktemp("unlabelled") / "graph")


@pytest.fixture
def truth(unlabelled):
    return unlabelled[1]


@pytest.fixture(scope="session")
def finished_run(unlabelled, tmp_path_factory):
    """It asked no LLM. Tests must not change it, so they take `fresh_run`."""
    return gr.run(unlabelled[0], tmp_path_factory.mktemp("finished") / "run", "policy.budget=0")


@pytest.fixture
def fresh_run(finished_run, tmp_path):
    return gr.Run.open(shutil.copytree(finished_run.folder.path(), tmp_path / "run"))
