"""A command's life in a terminal: its log, its errors, its result and its exit status."""

import atexit
import gc
import io
import logging
import sys
from collections.abc import Callable
from typing import Any

import graphreact_ray as api
from graphreact_ray.commands.summaries import show_estimate, show_info, show_learned, show_run, show_versions
from graphreact_ray.errors import GraphReActError, counted, logger
from graphreact_ray.runtime.console import plain, show
from graphreact_ray.storage import Folder


def run_command(command: Callable[[], object]) -> int:
    """Run a command with its log on standard error, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A terminal may lack some of the users' characters.
        sys.stdout.reconfigure(errors="backslashreplace")
    atexit.register(gc.freeze)  # With torch loaded, the collector's last pass would delay the exit by over a second.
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


def show_result(command: str, result: Any, inputs: list[Any]) -> None:
    out = inputs[-1]
    match command:
        case "prepare":
            sizes = f"{counted(result.manifest.nodes, 'node')}, {counted(result.manifest.edges, 'edge')}"
            show(f"Prepared {result.folder}: {sizes}")
        case "info":
            show_info(result)
        case "estimate":
            show_estimate(result)
        case "classes":
            for row in result:
                show(f"{row['nodes']:>10,}  {row['label']}")
            show(f"Wrote {Folder(out)}. Edit it as you like, and give it to `run` as policy.classes={Folder(out)}")
        case "run" | "predict" | "reclass":
            show_run(result)
        case "doctor":
            show("Every check passed")
        case "train":
            show(f"Kept step {result.manifest.best_step}, with validation loss {result.manifest.validation_loss:.3f}")
            show(f"Use it with llm.checkpoint={result.folder}")
        case "sweep":
            show(Folder(out).read_bytes("results.md").decode())
            show(f"The tables are in {Folder(out)}/results.md and results.csv")
        case "explain":
            show(result)
        case "report":
            show(f"Wrote {Folder(out)}")
        case "review":
            written = f"Wrote {counted(result, 'node')} to {Folder(out)}"
            show(written if result else "Nothing more to label, so nothing was written")
        case "learn":
            show_learned(result, api.Run.open(inputs[0]))
        case "export":
            show(f"Wrote {counted(result, 'prediction')} to {Folder(out)}")
        case "student":
            show(f"Wrote {result.folder}. In Python: graphreact_ray.SavedStudent(FOLDER).label(TEXTS)")
        case "prune":
            show_versions(result)


class _Log(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(plain(record.getMessage()), file=sys.stderr, flush=True)  # The progress bar replaces sys.stderr.
