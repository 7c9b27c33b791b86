"""Joining a Ray cluster, or starting a private one."""

import logging
import os
import platform
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import ray
from ray.exceptions import RayError

from graphreact_ray.config.schema import RayConfig
from graphreact_ray.errors import ConfigError
from graphreact_ray.runtime import cluster, ray_internals
from graphreact_ray.runtime.gpu_driver import can_use_gpus
from graphreact_ray.runtime.local_ray import private_environment

logger = logging.getLogger(__name__)
_QUIET_LIBRARIES = {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "TRANSFORMERS_VERBOSITY": "error"}
_OBJECT_STORE_BYTES = 512 * 2**20


@contextmanager
def connect(config: RayConfig) -> Iterator[None]:
    """Use the caller's Ray, else the cluster that is named or that runs this job, else a private local Ray."""
    if ray.is_initialized():
        yield
        return
    address = config.address or os.environ.get("RAY_ADDRESS", "local")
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
    except (ConnectionError, ValueError, RayError) as error:
        raise ConfigError(f"Cannot join Ray at {address}: {error} Check ray.address and RAY_ADDRESS.") from error


def _start_local(config: RayConfig) -> None:
    if platform.system() == "Windows":
        raise ConfigError("graphreact runs on Linux and macOS. On Windows, install and run it inside WSL 2.")
    variables = {name: os.environ.get(name, value) for name, value in _QUIET_LIBRARIES.items()}
    variables["HOME"] = str(Path.home())  # Actors find the user's models and credentials.
    with private_environment():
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
