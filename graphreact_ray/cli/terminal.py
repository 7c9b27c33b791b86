"""A command's life in a terminal: its log, its errors and its exit status."""

import atexit
import gc
import io
import logging
import sys
from collections.abc import Callable

from graphreact_ray.errors import GraphReActError
from graphreact_ray.runtime.console import plain


def run_command(command: Callable[[], object]) -> int:
    """Run a command with its log on standard error, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A terminal may lack some of the users' characters.
        sys.stdout.reconfigure(errors="backslashreplace")
    atexit.register(gc.freeze)  # With torch loaded, the collector's last pass would delay the exit by over a second.
    logger = logging.getLogger("graphreact_ray")
    if not logger.handlers:
        logger.addHandler(_Log())
        logger.setLevel(logging.INFO)
        logger.propagate = False
    try:
        command()
    except GraphReActError as error:
        logger.error("error: %s", error)
        return 1
    except KeyboardInterrupt:
        logger.error("Stopped. Finished work is saved, and the same command resumes.")
        return 130
    except BrokenPipeError:
        return 141
    return 0


class _Log(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(plain(record.getMessage()), file=sys.stderr, flush=True)  # The progress bar replaces sys.stderr.
