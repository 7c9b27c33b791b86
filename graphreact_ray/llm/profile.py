"""What a run has learned about one model at one endpoint. It is stored, so that it is learned once."""

import json
import os
from typing import Any, Self

from pydantic import BaseModel

from graphreact_ray.config.schema import LLMConfig
from graphreact_ray.llm.options import Allowed
from graphreact_ray.llm.protocol import FRAME_TOKENS
from graphreact_ray.storage import Folder, fingerprint

_TOKENS_AT_SEAMS = 8  # A text may be cut into other tokens where it meets a new neighbour.


class Measured(BaseModel):
    """A prompt whose tokens the endpoint has counted."""

    message: str
    schema_sent: str
    tokens: int  # 0 if it does not say


class Profile(BaseModel):
    allowed: Allowed = Allowed()
    room_to_think: int = 0  # the most tokens that a finished reply has needed beyond the answer's own
    ignores_completion_limit: bool = False  # as Ollama does
    batch_bytes: int | None = None  # the size of a batch that fits in the provider's queue, once one has not
    measured: dict[str, Measured] = {}  # for each kind of request that it has answered

    _run: Folder | None = None
    _name: str = ""

    @classmethod
    def open(cls, config: LLMConfig, run: Folder | None) -> Self:
        """With no run, it is only kept in memory."""
        name = f"endpoints/{fingerprint(config.base_url, config.model)}.json"
        profile = cls(**run.read_json(name)) if run and run.exists(name) else cls()
        profile._run, profile._name = run, name
        return profile

    def learn(self, **changes: Any) -> None:
        for name, value in changes.items():
            setattr(self, name, value)
        if self._run:
            self._run.write_json(self._name, self.model_dump(mode="json"))

    def measure(self, kind: str, message: str, fields: dict[str, Any], tokens: int) -> None:
        if kind not in self.measured:
            first = Measured(message=message, schema_sent=_schema(fields), tokens=tokens)
            self.learn(measured=self.measured | {kind: first})

    def most_prompt_tokens(self, message: str, fields: dict[str, Any]) -> int:
        """No token is shorter than a byte, and an endpoint may bill the schema too.

        Prompts are mostly alike. So a measured one's count, and the bytes that differ from it, are a closer bound.
        """
        schema = _schema(fields)
        bounds = (
            known.tokens + _new_bytes(message, known.message) + _new_bytes(schema, known.schema_sent) + _TOKENS_AT_SEAMS
            for known in self.measured.values()
            if known.tokens and bool(known.schema_sent) == bool(schema)
        )
        return min([FRAME_TOKENS + len((message + schema).encode()), *bounds])


def _schema(fields: dict[str, Any]) -> str:
    return json.dumps(fields["response_format"], ensure_ascii=False) if "response_format" in fields else ""


def _new_bytes(text: str, known: str) -> int:
    """Of the text between the start and the end that it shares with a known one."""
    start = len(os.path.commonprefix([text, known]))
    end = len(os.path.commonprefix([text[start:][::-1], known[start:][::-1]]))
    return len(text[start : len(text) - end].encode())
