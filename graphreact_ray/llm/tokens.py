"""Turning prompts and class names into a model's tokens."""

import os
import re
from dataclasses import dataclass, replace

import numpy as np

from graphreact_ray.config.schema import LLMConfig
from graphreact_ray.errors import ConfigError
from graphreact_ray.llm.protocol import GraphTokens, Prompt, trimmed_to_fit
from graphreact_ray.models import pretrained

_MESSAGE = "{message}"
_OPENERS = ('"', "'", "(", "[", "*", ">")
_PLAIN_CHAT = "USER: {message}\nASSISTANT:"


@dataclass(frozen=True, slots=True)
class Tokens:
    ids: list[int]
    graph: np.ndarray | None = None  # an encoding, or the graph tokens projected from it
    graph_at: int = 0  # where the placeholders for graph tokens start

    def __len__(self) -> int:
        return len(self.ids)

    def then(self, more: tuple[int, ...]) -> "Tokens":
        return replace(self, ids=[*self.ids, *more])


class Tokenizer:
    def __init__(self, config: LLMConfig, graph_tokens: int = 0) -> None:
        from transformers import AutoConfig, AutoTokenizer

        # Mistral's own tokenizer class has no chat template, and does not read control tokens from text.
        self._inner = pretrained(AutoTokenizer, config, mistral_format=False)
        shape = pretrained(AutoConfig, config).get_text_config()
        self._graph_tokens = graph_tokens
        self.context: int = min(config.context, getattr(shape, "max_position_embeddings", config.context))
        frame = self._chat_frame(config.chat_template)
        if frame.count(_MESSAGE) != 1:
            raise ConfigError(f"llm.chat_template must hold {_MESSAGE} once, as in {_PLAIN_CHAT!r}.")
        self._head, self._tail = frame.split(_MESSAGE)
        controls = [token for token in self._inner.get_added_vocab() if len(token.strip()) > 1]
        self._controls = re.compile("|".join(map(re.escape, controls)) or "(?!)")

    def encode(self, prompt: Prompt, reserve: int) -> Tokens:
        """The prompt's tokens, leaving `reserve` tokens of the context free."""
        return trimmed_to_fit(prompt, self._encode, self.context - reserve - 1)

    def spell(self, reply_start: str, choices: tuple[str, ...]) -> list[list[int]]:
        """The tokens of each choice where it follows the start of the reply."""
        lead = self._then(self._tail, reply_start)
        before = self.ids(lead)
        spelled = [self.ids(self._then(lead, choice)) for choice in choices]
        return [ids[len(os.path.commonprefix([before, ids])) :] for ids in spelled]

    def ids(self, text: str) -> list[int]:
        return list(self._inner.encode(text, add_special_tokens=False, verbose=False))

    def decode(self, ids: list[int]) -> str:
        return str(self._inner.decode(ids, skip_special_tokens=True))

    def _encode(self, prompt: Prompt) -> Tokens:
        tail = self._then(self._tail, prompt.reply_start)
        for place, part in enumerate(prompt.parts):
            if isinstance(part, GraphTokens):
                before = self.ids(self._head + self._defuse(Prompt(prompt.parts[:place]).text))
                after = self.ids(self._defuse(Prompt(prompt.parts[place:]).text) + tail)
                return Tokens(before + [0] * self._graph_tokens + after, part.encoding, len(before))
        return Tokens(self.ids(self._head + self._defuse(prompt.text) + tail))

    def _then(self, text: str, words: str) -> str:
        gap = "" if not words or text[-1:].isspace() or text.endswith(_OPENERS) else " "
        return text + gap + self._defuse(words)

    def _defuse(self, text: str) -> str:
        """Break control tokens with a zero-width space, so that a node's text cannot end the message."""
        return self._controls.sub(lambda found: f"{found[0][0]}\u200b{found[0][1:]}", text)

    def _chat_frame(self, custom: str | None) -> str:
        if custom is None and self._inner.chat_template:
            message = [{"role": "user", "content": _MESSAGE}]
            # A fixed date keeps prompts equal from day to day in the templates that print one.
            options = {"add_generation_prompt": True, "enable_thinking": False, "date_string": "1 Jan 2025"}
            frame = str(self._inner.apply_chat_template(message, tokenize=False, **options))
            # Some templates open a thinking block whatever they are told. The reply would start inside it.
            return frame + "\n</think>\n\n" if frame.rstrip().endswith("<think>") else frame
        return str(self._inner.bos_token or "") + (custom or _PLAIN_CHAT)
