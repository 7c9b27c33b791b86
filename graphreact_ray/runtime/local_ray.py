"""The environment that keeps a Ray started by this package on this machine."""

import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Nodes advertise loopback.
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",  # With statistics off, a head still posts one report.
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
}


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
