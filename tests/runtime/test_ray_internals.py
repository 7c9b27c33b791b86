"""Ray's private names still mean what this package takes them to mean."""

import re
import tomllib

import pytest
import ray
from ray.exceptions import GetTimeoutError

from graphreact_ray.runtime import ray_internals
from tests.support import ROOT


def test_rays_minor_version_is_pinned_to_the_one_that_is_tested():
    major, minor, _ = ray.__version__.split(".")
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert f"ray[default,train]>={major}.{minor},<{major}.{int(minor) + 1}" in dependencies


def test_no_other_module_uses_a_private_name():
    private = re.compile(r"\bray\._|__ray_|__internal_|_node_ip_address")
    users = [path.name for path in (ROOT / "graphreact_ray").rglob("*.py") if private.search(path.read_text())]
    assert users == ["ray_internals.py"]


def test_a_single_machine_advertises_loopback(monkeypatch):
    monkeypatch.setattr(ray_internals.ray_constants, "ENABLE_RAY_CLUSTER", True)
    with ray_internals.single_machine():
        assert ray_internals.ray_constants.ENABLE_RAY_CLUSTER is False
        assert ray.util.get_node_ip_address() == "127.0.0.1"
    assert ray_internals.ray_constants.ENABLE_RAY_CLUSTER is True


def test_ray_init_still_takes_the_loopback_options(cluster):
    with pytest.raises(RuntimeError, match="Unknown keyword"):
        ray.init(_no_such_option=1)
    with pytest.raises(RuntimeError, match="twice"):  # Ray checks its arguments before it finds that it is running.
        ray.init(**ray_internals.LOOPBACK_INIT_OPTIONS)


def test_the_head_is_recognised(cluster):
    (head,) = ray.nodes()
    assert ray_internals.is_head(head)
    assert not ray_internals.is_head({"Resources": {"CPU": 1}})


def test_an_actor_has_started_only_once_it_is_placed(cluster):
    class Idle:
        pass

    placed = ray.remote(Idle).options(num_cpus=0).remote()
    unplaced = ray.remote(Idle).options(resources={"absent": 1}).remote()
    assert ray.get(ray_internals.actor_started(placed))
    with pytest.raises(GetTimeoutError):
        ray.get(ray_internals.actor_started(unplaced), timeout=0.2)
    ray.kill(unplaced)
