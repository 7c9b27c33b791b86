import os

import pytest
import ray

import graphreact_ray as gr
from tests.support import LocalCluster, colour_source

os.environ.update(AWS_EC2_METADATA_DISABLED="true", VLLM_NO_USAGE_STATS="1", VLLM_HOST_IP="127.0.0.1")
os.environ.update(GLOO_SOCKET_IFNAME="lo")


@pytest.fixture(scope="session")
def cluster():
    """A real Ray that the whole session shares."""
    local = LocalCluster(num_cpus=4)
    ray.init(address=local.address, namespace="tests")
    yield local
    ray.shutdown()
    local.shutdown()


@pytest.fixture(scope="session")
def colours(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("colours")
    return gr.prepare(colour_source(folder / "source"), folder / "graph", "graph.shards=2", "index.shards=2")
