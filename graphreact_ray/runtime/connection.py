"""Joining a Ray cluster, or starting a private one that stays on this machine."""

import logging
import os
import platform
import secrets
import signal
import socket
import tempfile
import threading
import urllib.parse
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import ray
from ray.exceptions import RayError

from graphreact_ray.config.schema import RayConfig
from graphreact_ray.errors import ConfigError, RunError, logger
from graphreact_ray.runtime import cluster, ray_internals
from graphreact_ray.runtime.gpu_driver import can_use_gpus

_QUIET_LIBRARIES = {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "TRANSFORMERS_VERBOSITY": "error"}
_SECONDS_TO_ANSWER = 2
_OBJECT_STORE_BYTES = 512 * 2**20
_PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Nodes advertise loopback.
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",  # With statistics off, a head still posts one report.
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
}


@contextmanager
def connect(config: RayConfig) -> Iterator[None]:
    """Use the caller's Ray, else the cluster that is named or that runs this job, else a private local Ray."""
    if ray.is_initialized():
        yield
        return
    address = _address(config)
    with ExitStack() as stack:
        if address == "local":
            stack.enter_context(ray_internals.single_machine())
        stack.callback(ray.shutdown)
        if address == "local":
            _start_local(config)
        else:
            _join(address)
        stack.enter_context(terminate_as_interrupt())  # Ray has just set a handler of its own.
        yield


def is_on_its_own(config: RayConfig) -> bool:
    """Whether work would go to a private Ray on this machine. Asking starts none."""
    return cluster.is_private() if ray.is_initialized() else _address(config) == "local"


def is_worth_joining(address: str) -> bool:
    """For the cluster of an earlier command. It may be gone, and a job that was submitted to another stays there."""
    if address == "local" or "RAY_ADDRESS" in os.environ or ray.is_initialized():
        return False
    try:
        found = ray_internals.automatic_address() if address == "auto" else address
        place = urllib.parse.urlsplit(found if "://" in found else f"//{found}")
        socket.create_connection((place.hostname, place.port or 0), _SECONDS_TO_ANSWER).close()
    except (OSError, ValueError):
        logger.info("The run's cluster at %s does not answer, so this machine does the work", address)
        return False
    return True


def _address(config: RayConfig) -> str:
    return config.address or os.environ.get("RAY_ADDRESS", "local")


@contextmanager
def terminate_as_interrupt() -> Iterator[None]:
    """Make SIGTERM unwind the job as Ctrl-C does, so that finished work is committed."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before or signal.SIG_DFL)


def _join(address: str) -> None:
    try:
        ray.init(address=address, logging_level=logging.WARNING)
    except (OSError, ValueError, RuntimeError, RayError) as error:
        raise ConfigError(f"Cannot join Ray at {address}: {error} Check ray.address and RAY_ADDRESS.") from error


def _start_local(config: RayConfig) -> None:
    if platform.system() == "Windows":
        raise ConfigError("graphreact runs on Linux and macOS. On Windows, install and run it inside WSL 2.")
    variables = {name: os.environ.get(name, value) for name, value in _QUIET_LIBRARIES.items()}
    variables["HOME"] = str(Path.home())  # Actors find the user's models and credentials.
    with private_environment(), _start_explained():
        token = os.environ.get("RAY_AUTH_TOKEN_PATH", "RAY_AUTH_TOKEN")
        context = ray.init(
            address="local",
            num_gpus=None if can_use_gpus() else 0,
            include_dashboard=config.dashboard,
            object_store_memory=_OBJECT_STORE_BYTES,
            logging_level=logging.ERROR,
            labels={cluster.PRIVATE_LABEL: "true"},
            runtime_env={"env_vars": variables},
            **ray_internals.LOOPBACK_INIT_OPTIONS,
        )
    if config.dashboard:
        logger.info("The Ray dashboard is at http://%s, and its token is in %s", context.dashboard_url, token)


@contextmanager
def _start_explained() -> Iterator[None]:
    """Ray raises a bare `Exception`, among others, when one of its processes is slow to start."""
    try:
        yield
    except Exception as error:
        said = " ".join(str(error).split())[:300]
        raise RunError(
            f"Ray did not start on this machine: {said} That mostly happens when the machine is busy, or short of "
            "memory or temporary space. Nothing is lost, so give the same command again."
        ) from error


@contextmanager
def private_environment() -> Iterator[None]:
    """Start Ray inside this block.

    Ray's head asks the cloud metadata addresses which cloud it is on, unless its home folder holds
    a cluster file. So it gets a scratch home that does. Its authentication token is kept there too.
    """
    home = Path(tempfile.gettempdir()) / f"graphreact-ray-home-{os.getuid()}"
    home.mkdir(mode=0o700, exist_ok=True)
    if home.stat().st_uid != os.getuid():
        home = Path(tempfile.mkdtemp(prefix="graphreact-ray-home-"))
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    changes = {**_PRIVATE, "HOME": str(home)}
    if not {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} & os.environ.keys():
        with suppress(FileExistsError), (home / "auth_token").open("x") as file:
            file.write(secrets.token_hex(32))
        changes["RAY_AUTH_TOKEN_PATH"] = str(home / "auth_token")
    if Path("/sys/class/net/lo").exists():
        changes["GLOO_SOCKET_IFNAME"] = "lo"
    before = {name: os.environ.get(name) for name in changes}
    os.environ.update(changes)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
