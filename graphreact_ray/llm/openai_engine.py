"""An engine for any endpoint that speaks OpenAI's chat API."""

import json
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from graphreact_ray.config.schema import LLMConfig
from graphreact_ray.errors import ConfigError, GraphReActError, NeedsTokens, RequestError, logger
from graphreact_ray.llm.completion import BYTES_A_TOKEN, Completion
from graphreact_ray.llm.endpoint import Call, Endpoint, own_limit
from graphreact_ray.llm.final_answer import (
    ANSWER_FIELD,
    final_choice,
    scores_from_logprobs,
    stated_confidence,
    stated_scores,
    without_thinking,
)
from graphreact_ray.llm.group_reply import Said, read_items
from graphreact_ray.llm.protocol import FRAME_TOKENS, Choose, ChooseEach, Generate, Reply, Request, trimmed_to_fit
from graphreact_ray.storage import Folder

_MOST_CHARS_A_TOKEN = 8
_USUAL_BYTES_A_TOKEN = 6  # at most
_FEWEST_TOKENS = 16  # that every provider lets a reply have
_ROOMS_TO_THINK = (0, 1024, 4096, 16384)  # tokens beyond the answer's own; only those that are used are billed
_SMALLEST_CONTEXT = 2000  # to which a server might cut prompts
_PADDING = "\nThis line only tests whether the whole prompt is read." * 8
_CONTROL = re.compile(r"(<(?=[|\uff5c]|/?s>|\w+_of_turn>)|\[(?=/?INST\]))")


class _PromptIsCut(ConfigError):
    """The server reads only a part of a long prompt."""


class OpenAIEngine:
    def __init__(
        self, config: LLMConfig, key: str | None = None, run: Folder | None = None, endpoint: Endpoint | None = None
    ) -> None:
        """What it learns about the endpoint is kept in the `run`."""
        self._config = config
        self._endpoint = endpoint or Endpoint(config, key, run)
        self._profile = self._endpoint.profile
        self._longest_read = _SMALLEST_CONTEXT  # No prompt of up to so many tokens is cut.
        self._has_warned = False

    async def answer(self, request: Request) -> Reply:
        spent = Reply()
        try:
            if isinstance(request, ChooseEach):
                await self._choose_each(request, spent)
            elif isinstance(request, Choose):
                await self._choose(request, spent)
            elif request.multiline:
                await self._generate_lines(request, spent)
            else:
                await self._generate(request, spent)
        except GraphReActError as error:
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

        completion = await self._complete(request, ask, max_tokens, options, is_finished, reply)
        line = without_thinking(completion.text).split("\n")[0].strip('"')[:chars]
        reply.text = " " + line.removeprefix(start).strip()

    async def _generate_lines(self, request: Generate, reply: Reply) -> None:
        """A last line that is cut short is dropped."""

        def whole_lines(completion: Completion) -> str:
            text = without_thinking(completion.text)
            return text.rpartition("\n")[0] if completion.is_cut else text

        def is_finished(completion: Completion, room: int) -> bool:
            """Only a model whose reasoning took the room is asked again, since a longer reply is paid for anew."""
            return not (completion.is_cut and completion.has_reasoned)

        options = {"temperature": request.temperature, "seed": request.seed}
        reply.text = whole_lines(await self._complete(request, "", request.max_tokens, options, is_finished, reply))

    async def _choose(self, request: Choose, reply: Reply) -> None:
        fields = {"answer": {"type": "string", "enum": list(request.choices)}, "confidence": {"type": "number"}}
        schema = {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
        form = {"type": "json_schema", "json_schema": {"name": "choice", "strict": True, "schema": schema}}
        options: dict[str, Any] = {"temperature": 0, "logprobs": True, "top_logprobs": self._config.top_logprobs}
        options["response_format"] = form
        ask = '\nReply with JSON, copying one name from the list: {"answer": "...", "confidence": 0 to 1}'
        max_tokens = 40 + max(len(json.dumps(name)) for name in request.choices) // 2

        def is_finished(completion: Completion, room: int) -> bool:
            """Some servers pad a whole object with white space up to the limit."""
            return not completion.is_cut or bool(re.fullmatch(r"\{[^{}]*\}", without_thinking(completion.text)))

        completion = await self._complete(request, ask, max_tokens, options, is_finished, reply)
        text, choices = completion.text, request.choices
        lines = {} if ANSWER_FIELD.search(text) else read_items(text, choices, 1)
        choice, confidence = lines.get(0) or (final_choice(text, choices), stated_confidence(text))
        stated = stated_scores(choice, confidence, len(choices))
        # A model that has reasoned only copies out its conclusion, so its tokens look certain whatever its doubt.
        steps = [] if completion.has_reasoned else completion.steps
        reply.scores = scores_from_logprobs(steps, choices, stated)
        if reply.scores is stated and confidence is None:
            self._warn_of_no_confidence()

    async def _choose_each(self, request: ChooseEach, reply: Reply) -> None:
        """No schema is sent. It would repeat the class list, and JSON would double the reply's length."""

        def answers(completion: Completion) -> dict[int, Said]:
            """A line that is cut short may name another class, as "Baby" of "Baby Products" does."""
            text = completion.text.rpartition("\n")[0] if completion.is_cut else completion.text
            return read_items(text, request.choices, request.items)

        def is_finished(completion: Completion, room: int) -> bool:
            """More room is of no use where the server has a lower limit of its own."""
            was_short = completion.cost.generated_tokens < request.max_tokens + room
            return not completion.is_cut or len(answers(completion)) >= (1 if was_short else request.items)

        try:
            completion = await self._complete(request, "", request.max_tokens, {"temperature": 0}, is_finished, reply)
        except _PromptIsCut as error:  # A prompt about one node may still fit.
            raise RequestError(str(error)) from None
        reply.scores = np.full((request.items, len(request.choices)), np.nan, np.float32)
        for place, (choice, confidence) in answers(completion).items():
            reply.scores[place] = stated_scores(choice, confidence, len(request.choices))
            if confidence is None:
                self._warn_of_no_confidence()

    def _warn_of_no_confidence(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            logger.warning("The endpoint gave no log-probabilities and no confidence: its answers count as unsure.")

    async def _complete(
        self,
        request: Request,
        ask: str,
        max_tokens: int,
        options: dict[str, Any],
        is_finished: Callable[[Completion, int], bool],
        spent: Reply,
    ) -> Completion:
        """An unfinished reply is asked for again with more room. Every attempt is added to `spent`."""
        free = self._config.context - max_tokens - FRAME_TOKENS
        limit = free * BYTES_A_TOKEN
        message = trimmed_to_fit(request.prompt, lambda cut: defuse(cut.text + ask).encode(), limit, BYTES_A_TOKEN)
        texts = (message.decode(), defuse(request.prompt.frame + ask))
        for room in self._rooms(max_tokens, free - len(message) // BYTES_A_TOKEN):
            sent = {name: value for name, value in options.items() if name != "stop" or not room}  # It ends reasoning.
            call = Call(kind_of(request), *texts, sent, max_tokens + room, request.allowance, spent)
            try:
                completion = await self._endpoint.complete(call)
            except NeedsTokens:
                self._remember(room)  # The next try starts here.
                raise
            await self._check_read_whole(call, completion.counted_prompt)
            if completion.refusal:
                raise RequestError(completion.refusal)
            if is_finished(completion, room):
                self._remember(room)
                return completion
        raise RequestError(
            "The reply ran out of tokens before its answer (finish_reason length). Raise llm.context, or in "
            "llm.request_args raise max_completion_tokens or lower the model's effort, such as reasoning_effort=low."
        )

    async def _check_read_whole(self, call: Call, counted: int) -> None:
        """Ollama cuts a prompt to its context in silence. A count like a limit is tested with a longer prompt.

        The test keeps the options, since an endpoint may count the schema among the prompt's tokens.
        """
        is_round = min(counted % 1024, -counted % 1024) <= 8
        is_low = len(call.message.encode()) > counted * _USUAL_BYTES_A_TOKEN
        if counted > self._longest_read and (is_round or is_low):
            probe = replace(call, message=call.message + _PADDING, max_tokens=_FEWEST_TOKENS, is_probe=True)
            if 0 < (await self._endpoint.complete(probe)).counted_prompt <= counted:
                raise _PromptIsCut(
                    f"The endpoint cuts prompts to {counted:,} tokens. Raise its context, on Ollama with "
                    f"OLLAMA_CONTEXT_LENGTH, or set llm.context={counted}, so that only nodes' texts are shortened."
                )
        self._longest_read = max(self._longest_read, counted)

    def _rooms(self, max_tokens: int, free: int) -> list[int]:
        if own_limit(self._config):
            return [free]
        most = min(free, (self._profile.allowed.most_tokens or self._config.context) - max_tokens)
        return sorted({max(0, min(max(room, self._profile.room_to_think), most)) for room in _ROOMS_TO_THINK})

    def _remember(self, room: int) -> None:
        if room > self._profile.room_to_think and not own_limit(self._config):
            self._profile.learn(room_to_think=room)
            logger.warning("The model needs room before it answers, so a reply may now take %d more tokens.", room)


def kind_of(request: Request) -> str:
    """Name the kind of request. The replies of one kind are about equally long."""
    return "GenerateLines" if isinstance(request, Generate) and request.multiline else type(request).__name__


def defuse(text: str) -> str:
    """Break what looks like a chat control token, in case the server's tokenizer would honour it."""
    return _CONTROL.sub("\\g<1>\u200b", text)
