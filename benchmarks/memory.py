"""Watching the memory of this process and all that it started."""

import contextlib
import threading
from collections.abc import Iterator

import psutil

GB = 1e9


@contextlib.contextmanager
def watch_memory() -> Iterator[list[dict[str, float]]]:
    """Yield a list that gains a sample each second, in GB.

    `all` is the resident memory of every process, mapped files included. The other figures leave those out.
    """
    samples: list[dict[str, float]] = []
    stop = threading.Event()
    driver = psutil.Process()

    def sample() -> None:
        while not stop.wait(1):
            now = {"all": 0.0, "private": 0.0, "driver": 0.0, "worker": 0.0}
            for process in [driver, *driver.children(recursive=True)]:
                with contextlib.suppress(psutil.Error):
                    memory = process.memory_info()
                    now["all"] += memory.rss / GB
                    now["private"] += (memory.rss - memory.shared) / GB
                    if process == driver or process.name().startswith("ray::Worker"):
                        now["driver" if process == driver else "worker"] += (memory.rss - memory.shared) / GB
            samples.append(now)

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield samples
    finally:
        stop.set()
        thread.join()


def peak(samples: list[dict[str, float]]) -> str:
    most = {name: max((sample[name] for sample in samples), default=0) for name in ("all", "private")}
    return f"peak {most['all']:.1f} GB, or {most['private']:.1f} GB without mapped files"
