"""What a chat completion says, from a server that may leave out or reshape any field."""

import re
from dataclasses import dataclass
from typing import Any

from graphreact_ray.llm.final_answer import shows_thinking
from graphreact_ray.llm.protocol import Reply

BYTES_A_TOKEN = 3  # The server's tokenizer is unknown, so this errs on the long side.
_FILTERED = ("content_filter", "safety", "refusal", "recitation", "prohibited_content", "blocklist")
_SURROGATE = re.compile("[\ud800-\udfff]")  # JSON can hold half of a character, and no file or encoder takes that.


@dataclass(frozen=True)
class Completion:
    text: str
    steps: list[tuple[str, dict[str, float]]]  # each token, with the log-probabilities of its alternatives
    is_cut: bool  # by the limit on tokens
    has_reasoned: bool
    refusal: str | None
    cost: Reply
    counted_prompt: int = 0  # its tokens, if the server says

    @classmethod
    def of(cls, body: dict[str, Any], prompt_bytes: int) -> "Completion":
        choice = body["choices"][0]
        message = choice.get("message") or {}
        content = message.get("content") or ""
        given = content if isinstance(content, list) else [content]
        parts: list[dict[str, Any]] = [{"text": part} if isinstance(part, str) else part for part in given]
        text = _SURROGATE.sub("\ufffd", "".join(part.get("text") or "" for part in parts if _is_answer(part)))
        finish = str(choice.get("finish_reason")).lower()
        refusal = message.get("refusal") or next((part["refusal"] for part in parts if part.get("refusal")), None)
        if refusal:
            refusal = f"The model refused: {str(refusal)[:200]!r}"
        elif finish in _FILTERED:
            refusal = f"The server withheld the reply, with finish_reason {finish}."

        usage = body.get("usage") or {}
        reasoning = str(message.get("reasoning_content") or message.get("reasoning") or "")
        return cls(
            text=text,
            steps=[_step(token) for token in (choice.get("logprobs") or {}).get("content") or ()],
            is_cut=finish in ("length", "max_tokens"),
            has_reasoned=bool(_hidden(usage) or reasoning or shows_thinking(text) or not all(map(_is_answer, parts))),
            refusal=refusal,
            cost=_cost(usage, prompt_bytes, len((reasoning + text).encode(errors="replace"))),
            counted_prompt=usage.get("prompt_tokens") or 0,
        )

    @classmethod
    def withheld(cls, prompt_bytes: int, max_tokens: int) -> "Completion":
        """A reply that ran out of tokens, and that the server reports as an error, with no usage."""
        return cls("", [], True, True, None, Reply("", None, prompt_bytes // BYTES_A_TOKEN, 0, max_tokens))


def _is_answer(part: dict[str, Any]) -> bool:
    return part.get("type", "text") in ("text", "output_text") and not part.get("thought")


def _step(token: dict[str, Any]) -> tuple[str, dict[str, float]]:
    options = [*(token.get("top_logprobs") or ()), token]
    known = {option.get("token") or "": option["logprob"] for option in options if option.get("logprob") is not None}
    return token.get("token") or "", known


def reported_cost(body: dict[str, Any]) -> Reply | None:
    """Of a reply that holds an error."""
    return _cost(body["usage"], 0, 0) if isinstance(body.get("usage"), dict) else None


def _hidden(usage: dict[str, Any]) -> int:
    return (usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0


def _cost(usage: dict[str, Any], prompt_bytes: int, reply_bytes: int) -> Reply:
    """Some servers count hidden tokens in `completion_tokens`, and others only in `total_tokens`."""
    prompt = usage.get("prompt_tokens") or prompt_bytes // BYTES_A_TOKEN
    generated, hidden = usage.get("completion_tokens"), _hidden(usage)
    if generated is None:
        generated = hidden + reply_bytes // BYTES_A_TOKEN
    elif generated < hidden:
        generated += hidden
    if usage.get("prompt_tokens") and usage.get("total_tokens"):
        generated = max(generated, usage["total_tokens"] - prompt)
    details = usage.get("prompt_tokens_details") or {}
    written = details.get("cache_write_tokens") or usage.get("cache_write_tokens")
    written = written or usage.get("cache_creation_input_tokens") or 0
    return Reply("", None, prompt, details.get("cached_tokens") or 0, generated, written)
