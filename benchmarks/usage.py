"""What a command and all the processes that it starts use."""

import contextlib
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass(frozen=True)
class Usage:
    seconds: float
    cpu: float
    driver_cpu: float
    largest: float  # bytes of one process, without mapped files
    largest_name: str
    written: float  # bytes of every write, to temporary files and sockets too

    def __str__(self) -> str:
        return (
            f"{self.seconds:.0f} s; the driver has {self.driver_cpu / self.cpu:.0%} of {self.cpu:.0f} CPU seconds; "
            f"largest process {self.largest / 1e9:.2f} GB ({self.largest_name}); {self.written / 1e9:.2f} GB written"
        )


def measure(command: Sequence[object], folder: Path) -> Usage:
    """Each process is sampled four times a second."""
    started = time.perf_counter()
    driver = psutil.Popen(list(map(str, command)), cwd=folder, stdout=subprocess.DEVNULL)
    cpu: dict[int, float] = {}
    written: dict[int, int] = {}
    largest = (0, "")
    while driver.poll() is None:
        with contextlib.suppress(psutil.Error):
            for process in [driver, *driver.children(recursive=True)]:
                with contextlib.suppress(psutil.Error), process.oneshot():
                    cpu[process.pid] = sum(process.cpu_times()[:2])
                    written[process.pid] = process.io_counters().write_chars
                    memory = process.memory_info()
                    largest = max(
                        largest, (memory.rss - memory.shared, "driver" if process == driver else process.name())
                    )
        time.sleep(0.25)
    if driver.returncode:
        raise SystemExit(f"{command} failed")
    seconds = time.perf_counter() - started
    return Usage(seconds, sum(cpu.values()), cpu[driver.pid], *largest, sum(written.values()))
