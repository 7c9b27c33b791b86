"""A watchdog that ends a process's descendants when that process dies, however it dies.

vLLM runs its engine in child processes, which would otherwise keep the GPU after their actor is killed.
"""

import contextlib
import os
import select
import subprocess
import sys

import psutil


def watch_this_process() -> "subprocess.Popen[bytes]":
    """Start the watchdog. Keep the result: the watchdog acts when its pipe closes."""
    command = [sys.executable, "-P", __file__, str(os.getpid())]
    return subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)


def _watch(pid: int) -> None:
    descendants: set[psutil.Process] = set()
    with contextlib.suppress(psutil.Error):
        parent = psutil.Process(pid)
        while os.getppid() == pid:
            descendants = {p for p in descendants if p.is_running()} | set(parent.children(recursive=True))
            if select.select([sys.stdin], [], [], 1)[0]:
                break
    for process in descendants - {psutil.Process()}:
        with contextlib.suppress(psutil.Error):
            process.kill()  # psutil checks that the id has not passed to another process.


if __name__ == "__main__":
    _watch(int(sys.argv[1]))
