"""An engine for any endpoint that speaks OpenAI's chat API."""

import json
import logging
import re
from collections.abc import Callable
from typing import Any

from graphreact_ray.config.schema import LLMConfig
from graphreact_ray.errors import RequestError
from graphreact_ray.llm.chat_scores import scores_from_logprobs, scores_from_text
from graphreact_ray.llm.completion import BYTES_A_TOKEN, Completion
from graphreact_ray.llm.endpoint import Endpoint, has_own_limit
from graphreact_ray.llm.final_answer import without_thinking
from graphreact_ray.llm.protocol import Choose, Generate, Prompt, Reply, Request
from graphreact_ray.llm.trimming import fit

logger = logging.getLogger(__name__)
_FRAME_TOKENS = 64
_MOST_CHARS_A_TOKEN = 8
_ROOMS_TO_THINK = (0, 1024, 4096, 16384)  # tokens beyond the answer's own; only those that are used are billed
_CONTROL = re.compile(r"(<(?=[|\uff5c]|/?s>|\w+_of_turn>)|\[(?=/?INST\]))")


class OpenAIEngine:
    def __init__(self, config: LLMConfig, key: str | None = None) -> None:
        self._config = config
        self._endpoint = Endpoint(config, key)
        self._room_to_think = 0  # the most that a finished reply has needed

    async def answer(self, request: Request) -> Reply:
        spent = Reply()
        try:
            await (self._choose(request, spent) if isinstance(request, Choose) else self._generate(request, spent))
        except RequestError as error:
            error.spent = spent
            raise
        return spent

    async def _generate(self, request: Generate, reply: Reply) -> None:
        start = request.prompt.reply_start
        ask = f'\nReply in one line that starts: "{start}"' if start else ""
        options = {"temperature": request.temperature, "seed": request.seed, "stop": ["\n"]}
        max_tokens = request.max_tokens + len(start) // 4
        chars = max_tokens * _MOST_CHARS_A_TOKEN

        def is_finished(completion: Completion, room: int) -> bool:
            """A line may end at the limit, unless reasoning took the line's room."""
            text = without_thinking(completion.text)
            if completion.has_reasoned and completion.is_cut:
                return "\n" in text or len(text) >= chars
            return bool(text) or bool(room and not completion.is_cut)

        completion = await self._complete(request.prompt, ask, max_tokens, options, is_finished, reply)
        line = without_thinking(completion.text).split("\n")[0].strip('"')[:chars]
        reply.text = " " + line.removeprefix(start).strip()

    async def _choose(self, request: Choose, reply: Reply) -> None:
        field = {"answer": {"type": "string", "enum": list(request.choices)}}
        schema = {"type": "object", "properties": field, "required": ["answer"], "additionalProperties": False}
        options = {
            "temperature": 0,
            "logprobs": True,
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "choice", "strict": True, "schema": schema},
            },
        }
        ask = '\nReply with JSON, copying one name from the list: {"answer": "..."}'
        max_tokens = 24 + max(len(json.dumps(name)) for name in request.choices) // 2

        def is_finished(completion: Completion, room: int) -> bool:
            """Some servers pad a whole object with white space up to the limit."""
            return not completion.is_cut or bool(re.fullmatch(r"\{[^{}]*\}", without_thinking(completion.text)))

        completion = await self._complete(request.prompt, ask, max_tokens, options, is_finished, reply)
        stated = scores_from_text(completion.text, request.choices)
        reply.scores = scores_from_logprobs(completion.steps, request.choices, stated)

    async def _complete(
        self,
        prompt: Prompt,
        ask: str,
        max_tokens: int,
        options: dict[str, Any],
        is_finished: Callable[[Completion, int], bool],
        spent: Reply,
    ) -> Completion:
        """An unfinished reply is asked for again with more room. Every attempt is added to `spent`."""
        free = self._config.context - max_tokens - _FRAME_TOKENS
        message = fit(prompt, lambda fitted: defuse(fitted.text + ask).encode(), free * BYTES_A_TOKEN, BYTES_A_TOKEN)
        for room in self._rooms(max_tokens, free - len(message) // BYTES_A_TOKEN):
            sent = {name: value for name, value in options.items() if name != "stop" or not room}  # It ends reasoning.
            completion = await self._endpoint.complete(message, sent, max_tokens + room)
            spent.prompt_tokens += completion.cost.prompt_tokens
            spent.cached_tokens += completion.cost.cached_tokens
            spent.generated_tokens += completion.cost.generated_tokens
            if completion.refusal:
                raise RequestError(completion.refusal)
            if is_finished(completion, room):
                self._remember(room)
                return completion
        raise RequestError(
            "The reply ran out of tokens before its answer (finish_reason length). Raise llm.context, or in "
            "llm.request_args raise max_completion_tokens or lower the model's effort, such as reasoning_effort=low."
        )

    def _rooms(self, max_tokens: int, free: int) -> list[int]:
        if has_own_limit(self._config):
            return [free]
        most = min(free, (self._endpoint.allowances.most_tokens or self._config.context) - max_tokens)
        return sorted({max(0, min(max(room, self._room_to_think), most)) for room in _ROOMS_TO_THINK})

    def _remember(self, room: int) -> None:
        if room > self._room_to_think and not has_own_limit(self._config):
            self._room_to_think = room
            logger.warning("The model needs room before it answers, so a reply may now take %d more tokens.", room)


def defuse(text: str) -> str:
    """Break what looks like a chat control token, in case the server's tokenizer would honour it."""
    return _CONTROL.sub("\\g<1>\u200b", text)
