"""What the commands print. Users' text never reaches the terminal as control codes."""

import io
import logging
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any

from graphreact_ray.errors import GraphReActError

_CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def plain(text: object) -> str:
    """The text with control characters other than the line feed spelled out."""
    return _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), str(text))


def show(text: object = "") -> None:
    print(plain(text), flush=True)


def show_fields(fields: Mapping[str, Any]) -> None:
    width = max(map(len, fields))
    for name, value in fields.items():
        show(f"{name.replace('_', ' '):<{width}}  {_spell(value)}")


def show_metrics(metrics: Mapping[str, Any]) -> None:
    fields = {"nodes": metrics["nodes"], "failed": metrics["failed"]}
    if metrics["accuracy"] is not None:
        low, high = metrics["accuracy_ci"]
        fields["accuracy"] = (
            f"{metrics['accuracy']:.3f} (95% interval {low:.3f} to {high:.3f}, {metrics['scored']:,} nodes)"
        )
        fields["macro F1"] = metrics["macro_f1"]
    cached = metrics["cached_tokens"] / max(1, metrics["prompt_tokens"])
    fields["LLM calls"] = metrics["llm_calls"]
    fields["prompt tokens"] = f"{metrics['prompt_tokens']:,} ({cached:.0%} from the cache)"
    show_fields(fields | {"generated tokens": metrics["generated_tokens"], "seconds": round(metrics["seconds"])})


def run_command(command: Callable[[], object]) -> int:
    """Run a command with its log on standard error, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A terminal may lack some of the users' characters.
        sys.stdout.reconfigure(errors="backslashreplace")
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


def _spell(value: Any) -> str:
    if isinstance(value, Mapping):
        return "; ".join(f"{key}: {_spell(item)}" for key, item in value.items()) or "none"
    if isinstance(value, list):
        return "; ".join(map(_spell, value)) or "none"
    if isinstance(value, float):
        return f"{value:,.3f}"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return "none" if value is None else str(value)
