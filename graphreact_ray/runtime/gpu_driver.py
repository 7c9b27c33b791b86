"""Whether this machine's NVIDIA driver can run the installed torch."""

import shutil
import subprocess
import sys

from graphreact_ray.errors import ConfigError, logger

_OLDEST_DRIVER = {12: 525, 13: 580}  # by CUDA's major version


def check_driver() -> str:
    """Returns the versions in words."""
    import torch

    cuda = torch.version.cuda
    if cuda is None:
        return f"torch {torch.__version__} is a CPU build, and will not use a GPU"
    driver = _driver_version()
    if driver is None:
        return f"torch has CUDA {cuda}, and nvidia-smi names no driver"
    oldest = _OLDEST_DRIVER.get(int(cuda.split(".")[0]), 0)
    if int(driver.split(".")[0]) < oldest:
        raise ConfigError(
            f"This machine has NVIDIA driver {driver}, and torch's CUDA {cuda} needs {oldest} or later. "
            "Update the driver, or use a newer machine image."
        )
    return f"driver {driver}, CUDA {cuda}"


def can_use_gpus() -> bool:
    """Whether this machine's own Ray should offer its GPUs. Without them, a laptop's job runs on its CPU."""
    if _driver_version() is None:
        return sys.platform != "darwin"
    import torch

    try:
        check_driver()
    except ConfigError as error:
        logger.warning("The GPU is not used. %s", error)
        return False
    return torch.version.cuda is not None


def has_driver() -> bool:
    return _driver_version() is not None


def _driver_version() -> str | None:
    if not shutil.which("nvidia-smi"):
        return None
    command = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    query = subprocess.run(command, capture_output=True, text=True)
    return None if query.returncode else query.stdout.split()[0]
