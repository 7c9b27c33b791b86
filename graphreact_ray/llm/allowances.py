"""What an endpoint allows. After a refusal, every request asks for the nearest thing instead."""

import re
from typing import Any

from graphreact_ray.errors import logger

_COMMON_TOP_LOGPROBS = 5
_SCHEMA_WORDS = ("response_format", "schema", "structured", "grammar", "guided", "enum", "json_object", "json mode")


class Allowances:
    def __init__(self, top_logprobs: int) -> None:
        self._top_logprobs = top_logprobs
        self._left_out: set[str] = set()
        self._has_schemas = True
        self._limit_name = "max_tokens"
        self.most_tokens: int | None = None
        self._logged: set[str] = set()

    def applied(self, options: dict[str, Any], max_tokens: int) -> dict[str, Any]:
        sent = options | {self._limit_name: min(max_tokens, self.most_tokens or max_tokens)}
        if "response_format" in sent and not self._has_schemas:
            sent["response_format"] = {"type": "json_object"}
        if "logprobs" in sent:
            sent["top_logprobs"] = self._top_logprobs
        return {name: value for name, value in sent.items() if name not in self._left_out}

    def give_way(self, sent: dict[str, Any], reason: str) -> bool:
        """Learn from the refusal of a request. Returns whether the refusal was about one of its options."""
        change = self._change(sent, reason.lower())
        if change and change not in self._logged:
            self._logged.add(change)
            logger.warning("The endpoint refused a request, so %s from now on. It said: %s", change, reason)
        return bool(change)

    def _change(self, sent: dict[str, Any], reason: str) -> str | None:
        if "logprobs" in sent and re.search("log.?prob", reason):
            return self._fewer_logprobs(sent.get("top_logprobs", 0), reason)
        if "response_format" in sent and any(word in reason for word in _SCHEMA_WORDS):
            if "json_schema" in sent["response_format"] and "json_object" in reason:
                self._has_schemas = False
                return "JSON is asked for without the schema"
            self._left_out.add("response_format")
            return "response_format and its schema are left out"
        limit = sent.get(self._limit_name) or sent.get("max_tokens")
        if "max_tokens" in sent and "max_completion_tokens" in reason and not _largest_below(limit, reason):
            self._limit_name = "max_completion_tokens"
            return "max_completion_tokens is sent in place of max_tokens"
        if re.search("max_(completion_)?tokens", reason) and "context" not in reason:
            self.most_tokens = _largest_below(limit, reason) or self.most_tokens
            if self.most_tokens and limit and self.most_tokens < limit:
                return f"at most {self.most_tokens} tokens are asked for"
        refused = [name for name in ("seed", "stop", "temperature") if name in sent and name in reason]
        self._left_out.update(refused)
        return f"{' and '.join(refused)} is left out" if refused else None

    def _fewer_logprobs(self, asked: int, reason: str) -> str:
        allowed = _largest_below(asked, reason)
        if not allowed and "top_logprobs" in reason and asked > _COMMON_TOP_LOGPROBS:
            allowed = _COMMON_TOP_LOGPROBS
        if allowed:
            self._top_logprobs = min(self._top_logprobs, allowed)
            return f"top_logprobs is {allowed}"
        self._left_out.update(("logprobs", "top_logprobs"))
        return "logprobs is left out, and answers have no probabilities of their own"


def _largest_below(asked: int | None, reason: str) -> int:
    """The limit that a refusal states, or 0. A number inside a model's name is none."""
    numbers = map(int, re.findall(r"(?<![\w.-])\d{1,9}(?![\w-]|\.\d)", reason))
    return max((number for number in numbers if number < (asked or 0)), default=0)
