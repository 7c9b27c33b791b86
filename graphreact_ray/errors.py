"""What users are told: the log, and errors. Each message says what went wrong and what to do about it."""

import difflib
import logging
import shlex
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

logger = logging.getLogger("graphreact_ray")


class GraphReActError(Exception):
    """The root of every error that the command line prints without a traceback."""

    spent: Any = None  # where a request raised it: a `Reply` with the tokens that were billed all the same


class ConfigError(GraphReActError):
    """A setting, template or model cannot be used."""


class InputError(GraphReActError):
    """A source, graph, run or checkpoint cannot be used."""


class StorageError(GraphReActError):
    """A file could not be read or written."""


class RunError(GraphReActError):
    """A job ended early. What it committed is kept, and the same command resumes it."""


class BudgetSpent(RunError):
    """`policy.token_budget` or `policy.max_cost` has no room for the nodes that are left."""


class OutOfTokens(BaseException):
    """A cap leaves no room for a request. It is no `Exception`, so that a policy does not catch it."""


class RequestError(GraphReActError):
    """One request to the LLM failed. Its node fails, and the run goes on."""


class NeedsTokens(GraphReActError):
    """An engine cannot go on within a request's allowance. The request is made again with a larger one."""

    needed: int
    to_read: int  # of those, for prompts

    @classmethod
    def of(cls, needed: int, to_read: int) -> "NeedsTokens":
        error = cls()
        error.needed, error.to_read = needed, to_read
        return error


class EngineLost(GraphReActError):
    """An engine died. Its nodes are tried again on another."""


@contextmanager
def afterwards(write: Callable[[], object]) -> Iterator[None]:
    """Write however the block ends. If the block has failed too, its own error is the one that is raised."""
    try:
        yield
    except BaseException:
        with suppress(StorageError):
            write()
        raise
    write()


def nearest(word: str, known: Iterable[str]) -> str:
    """The known word that a mistyped one most likely means."""
    options = list(known)
    same_ending = [option for option in options if option.split(".")[-1] == word.split(".")[-1]]
    return difflib.get_close_matches(word, same_ending or options, n=1, cutoff=0)[0]


def counted(count: float, noun: str, plural: str = "") -> str:
    """Spell a number of things, as in `1 node` and `2,000 nodes`."""
    return f"{count:,.0f} {noun if round(count) == 1 else plural or noun + 's'}"


def money(amount: float) -> str:
    """Spell a cost. One of a few cents keeps more of its digits."""
    return f"${amount:,.{4 if 0 < amount < 0.1 else 2}f}"


def command(*words: object) -> str:
    """Spell a `graphreact` command so that it can be pasted into a shell."""
    return shlex.join(["graphreact", *map(str, words)])
