"""The options that an endpoint allows, and the nearest request to one that it has refused."""

import itertools
import re
from collections.abc import Iterator
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

_COMMON_TOP_LOGPROBS = 5
_SCHEMA_WORDS = r"response.?format|schema|structured|grammar|guided|\benum|json.?object|json mode"
_SAMPLING = ("seed", "stop", "temperature")
_DISPENSABLE = ("response_format", "logprobs", *_SAMPLING)


class Allowed(BaseModel):
    model_config = ConfigDict(frozen=True)

    left_out: frozenset[str] = frozenset()
    top_logprobs: int | None = None  # at most
    has_schemas: bool = True
    limit_name: str = "max_tokens"
    most_tokens: int | None = None

    def __str__(self) -> str:
        changes = {
            f"top_logprobs is {self.top_logprobs}": self.top_logprobs and "logprobs" not in self.left_out,
            "JSON is asked for without the schema": not self.has_schemas and "response_format" not in self.left_out,
            f"{self.limit_name} is sent in place of max_tokens": self.limit_name != "max_tokens",
            f"at most {self.most_tokens} tokens are asked for": self.most_tokens,
            **{f"{name} is left out": True for name in sorted(self.left_out)},
        }
        return ", ".join(change for change, holds in changes.items() if holds)

    def applied(self, options: dict[str, Any], max_tokens: int) -> dict[str, Any]:
        sent = options | {self.limit_name: min(max_tokens, self.most_tokens or max_tokens)}
        if "response_format" in sent and not self.has_schemas:
            sent["response_format"] = {"type": "json_object"}
        if "top_logprobs" in sent and self.top_logprobs:
            sent["top_logprobs"] = min(sent["top_logprobs"], self.top_logprobs)
        return {name: value for name, value in sent.items() if name not in self.left_out}

    def giving_way(self, sent: dict[str, Any], refusal: str) -> Self | None:
        """What the refusal leaves, if it names one of the options that were sent."""
        refusal = refusal.lower()
        if "logprobs" in sent and re.search("log.?prob", refusal):
            asked = sent.get("top_logprobs", 0)
            most = _largest_below(asked, refusal)
            if not most and "top_logprobs" in refusal and asked > _COMMON_TOP_LOGPROBS:
                most = _COMMON_TOP_LOGPROBS
            return self._with(top_logprobs=most) if most else self._without("logprobs")
        if "response_format" in sent and re.search(_SCHEMA_WORDS, refusal):
            has_plain_json = "json_schema" in sent["response_format"] and "json_object" in refusal
            return self._with(has_schemas=False) if has_plain_json else self._without("response_format")
        most = _largest_below(sent.get(self.limit_name, 0), refusal)
        if "max_tokens" in sent and "max_completion_tokens" in refusal and not most:
            return self._with(limit_name="max_completion_tokens")
        if most and re.search("max_(completion_)?tokens", refusal) and "context" not in refusal:
            return self._with(most_tokens=most)
        named = [name for name in _SAMPLING if name in sent and re.search(rf"\b{name}(\b|_)", refusal)]
        return self._without(*named) if named else None

    def guesses(self, sent: dict[str, Any]) -> Iterator[Self]:
        """For a refusal that names no option: each way to leave some out, the fewest first."""
        names = [name for name in _DISPENSABLE if name in sent]
        for count in range(1, len(names) + 1):
            yield from itertools.starmap(self._without, itertools.combinations(names, count))

    def _with(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def _without(self, *names: str) -> Self:
        return self._with(left_out=self.left_out.union(names))


def _largest_below(asked: int, refusal: str) -> int:
    """The limit that a refusal states, or 0. A number inside a model's name is none, and nor is the error's code."""
    numbers = re.findall(r"(?<![\w.-])\d{1,9}(?![\w-]|\.\d)", re.sub(r"(code|status)\W+\d+", "", refusal))
    return max((number for number in map(int, numbers) if number < asked), default=0)
