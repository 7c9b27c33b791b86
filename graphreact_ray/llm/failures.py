"""An endpoint's error, and what its status and its words suggest.

Providers agree on neither, so these are only hints. `endpoint.py` decides, and tests a doubtful hint with requests.
"""

import email.utils
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from http import HTTPStatus

from graphreact_ray.llm.protocol import Reply

_ACCOUNT = re.compile(
    r"insufficient[_ ](quota|balance|credit|funds)|billing_(hard_limit|not_active)|credit balance|per[ _-]?day"
    r"|budget[\w ]{0,20}exceeded|exceeded[_ ]?budget|(spend(ing)?|usage|daily|monthly)[_ ](limit|quota)",
    re.I,
)
_BAD_KEY = re.compile(r"API[_ ]key[_ ](not valid|invalid|expired)|(valid|incorrect)[_ ]API[_ ]key", re.I)
_INPUT = re.compile(
    r"content[_ ](filter|policy|management)|moderation|flagged|context[_ ](length|window|size)"
    r"|(request|prompt|input)( is)? too (large|long)",
    re.I,
)
_BUSY = re.compile(r"rate[_ -]?limit|too many requests|overloaded|throttl|\bbusy\b", re.I)
_NO_ROOM = re.compile(r"could not finish the message because max_tokens", re.I)
_WAIT = re.compile(r"(?:retryDelay\W+|(?:again|retry) (?:in|after) )(?:(\d+)m(?!s))?(\d+(?:\.\d+)?) ?(ms|s)", re.I)
_BUSY_STATUSES = (409, 425, 429, 503, 529)
_SHOWN_CHARS = 400


class Hint(Enum):
    BUSY = auto()  # A rate limit or an overload turned the request away, which costs nothing.
    FAULT = auto()  # The server or the connection failed, or time ran out.
    ACCOUNT = auto()  # Quota, credit or a budget is used up.
    BAD_KEY = auto()
    NOT_FOUND = auto()  # The address or the model's name is probably wrong.
    INPUT = auto()  # The prompt is flagged, or too long.
    UNCLEAR = auto()


@dataclass(frozen=True)
class Failure:
    status: int | None  # of the error itself, which may come inside an HTTP 200; None if no reply could be read
    words: str
    stated_wait: float = 0.0  # in seconds
    may_be_billed: bool = False
    usage: Reply | None = None  # if the server says what it has billed

    @classmethod
    def of(cls, status: int, words: str, headers: Mapping[str, str], usage: Reply | None = None) -> "Failure":
        """A gateway reports a fault or a time-out of the model's server, which may have done the work all the same."""
        may_be_billed = _is_fault(status) and status not in _BUSY_STATUSES and not _BUSY.search(words)
        return cls(status, words, _stated_wait(words, headers), may_be_billed, usage)

    def __str__(self) -> str:
        """A row whose error begins like this is asked about again: see `labels.annotations.FAILED_IN_PASSING`."""
        return f"Error code: {self.status or 'none'} - {self.words[:_SHOWN_CHARS]}"

    def hint(self, prompt: str) -> Hint:
        """An error may quote the prompt, so words that the prompt has too suggest nothing."""

        def says(wording: re.Pattern[str]) -> bool:
            return any(found[0] not in prompt for found in wording.finditer(self.words))

        if says(_INPUT):
            return Hint.INPUT
        if self.status == HTTPStatus.PAYMENT_REQUIRED or says(_ACCOUNT):
            return Hint.ACCOUNT
        if self.status in _BUSY_STATUSES or says(_BUSY):
            return Hint.BUSY
        if self.status == HTTPStatus.UNAUTHORIZED or says(_BAD_KEY):
            return Hint.BAD_KEY
        if self.status is None or _is_fault(self.status):
            return Hint.FAULT
        return Hint.NOT_FOUND if self.status == HTTPStatus.NOT_FOUND else Hint.UNCLEAR

    @property
    def gist(self) -> tuple[int | None, str]:
        """What stays the same when an error is repeated with other ids and counts."""
        return self.status, re.sub(r"[\w.-]*\d[\w.-]*", "", self.words[:_SHOWN_CHARS])

    @property
    def is_for_want_of_room(self) -> bool:
        """OpenAI reports a reply that ran out of tokens in this way."""
        return bool(_NO_ROOM.search(self.words))


def _is_fault(status: int) -> bool:
    return status >= HTTPStatus.INTERNAL_SERVER_ERROR or status == HTTPStatus.REQUEST_TIMEOUT


def _stated_wait(words: str, headers: Mapping[str, str]) -> float:
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        return email.utils.parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    if found := _WAIT.search(words):
        minutes, amount, unit = found.groups("0")
        return 60 * int(minutes) + float(amount) / (1000 if unit.lower() == "ms" else 1)
    return 0.0
