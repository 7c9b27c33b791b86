"""Getting an answer from an endpoint. This is the one place that decides what each of its errors means for a run.

- Passing: it goes away. All requests back off together, and try again.
- A refused option: the same input is answered without that option. The run's profile then leaves it out.
- This input's: other inputs are answered, and this one is not. That is a `RequestError`, and so one failed row.
- The account's: no input is answered, or the provider plainly says so. The run stops, and the same command resumes.
"""

import asyncio
import json
import math
import re
import time
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

from graphreact_ray.config.schema import LLMConfig
from graphreact_ray.errors import ConfigError, GraphReActError, NeedsTokens, RequestError, RunError, logger
from graphreact_ray.llm.client import Client
from graphreact_ray.llm.completion import BYTES_A_TOKEN, Completion
from graphreact_ray.llm.failures import Failure, Hint
from graphreact_ray.llm.options import Allowed
from graphreact_ray.llm.pace import Pace, RateLimit
from graphreact_ray.llm.profile import Profile
from graphreact_ray.llm.protocol import Reply
from graphreact_ray.storage import Folder

_BUSY_SECONDS_A_RETRY = 20  # With the default `llm.retries`, a limit by the minute has passed twice.
_LONGEST_STATED_WAIT = 300
# Asking a busy server costs nothing, and a long pause would overshoot the moment at which its limit lifts.
_LONGEST_PAUSE_IF_BUSY = 2
_LONGEST_PAUSE = 30
_PASSING = (Hint.BUSY, Hint.FAULT)


@dataclass(frozen=True)
class Call:
    kind: str  # Requests of one kind have the same options.
    message: str
    control: str  # the same prompt without any node's text
    options: dict[str, Any]
    max_tokens: int
    allowance: int | None  # under a cap: the most tokens that all its attempts may cost
    spent: Reply  # Every attempt is added to it.
    is_probe: bool = False  # whether it only tests the endpoint, so that its reply is no node's answer

    def as_control(self) -> "Call":
        return replace(self, message=self.control, is_probe=True)


@dataclass
class _History:
    """Of one message. It outlasts a call that ends for want of an allowance, since that call is made again."""

    faults: int = 0
    times_singled_out: int = 0  # how often it has failed while others were answered
    unclear: Failure | None = None


class Endpoint:
    is_in_batches = False

    def __init__(self, config: LLMConfig, key: str | None, run: Folder | None) -> None:
        self._config = config
        self._client = Client(config, key)
        self.profile = Profile.open(config, run)
        engines = config.max_replicas or 1
        self._requests = RateLimit(config.requests_per_minute and config.requests_per_minute / engines)
        self._tokens = RateLimit(config.tokens_per_minute and config.tokens_per_minute / engines)
        self._pace = Pace(config.concurrency or 32)
        self._histories: dict[str, _History] = defaultdict(_History)
        self._answered: dict[str, float] = {}  # by kind: when the latest request that was answered had been sent
        self._seen_to_pass: set[tuple[int | None, str]] = set()  # unclear errors that the same input has outlived
        self._examining = asyncio.Lock()
        self._stop: tuple[type[GraphReActError], str] | None = None
        self._has_warned_of_billing = False

    async def complete(self, call: Call) -> Completion:
        history = self._histories[call.message]
        while True:
            allowed = self.profile.allowed
            outcome = await self._attempt(call, allowed, is_test=False)
            if isinstance(outcome, Completion):
                if history.unclear and allowed == self.profile.allowed:
                    self._seen_to_pass.add(history.unclear.gist)
            elif not self._may_pass(outcome, call, history):
                outcome = await self._examine(outcome, call, allowed, history) or outcome
            if isinstance(outcome, Completion):
                self._histories.pop(call.message, None)
                return outcome

    def _may_pass(self, failure: Failure, call: Call, history: _History) -> bool:
        """Whether it is enough to try again. A fault that names an option is examined once it has been repeated."""
        hint = self._hint(failure, call)
        history.faults += hint is Hint.FAULT or self.is_in_batches
        if hint is Hint.FAULT and history.faults == 2 and self._giving_way(failure, call, self.profile.allowed):
            return False
        return hint in _PASSING and history.faults <= self._config.retries and self._has_patience(hint)

    async def _examine(self, failure: Failure, call: Call, allowed: Allowed, history: _History) -> Completion | None:
        """Find out whose error it is. Returns the answer if a test has brought it, or None for another try."""
        failed_at = time.monotonic()
        hint = self._hint(failure, call)
        history.unclear = None
        async with self._examining:
            if allowed != self.profile.allowed:  # Another request has found a refused option meanwhile.
                return None
            answer = await self._without_named_options(failure, call)
            answer = answer or await self._until_others_are_answered(call, hint, failed_at)
        if answer or allowed != self.profile.allowed:
            return answer
        history.times_singled_out += 1
        if history.times_singled_out == 1 and hint is not Hint.INPUT and not self.is_in_batches:
            history.unclear = failure if hint is Hint.UNCLEAR else None
            return None
        self._histories.pop(call.message, None)
        raise RequestError(str(failure) if hint in _PASSING else f"The endpoint refuses this input. {failure}")

    async def _until_others_are_answered(self, call: Call, hint: Hint, failed_at: float) -> Completion | None:
        """Where no other request can show it, the control is sent. If that keeps failing too, the run stops."""

        def is_shown() -> bool:
            return self._answered.get(call.kind, 0) > failed_at

        def is_time_to_test() -> bool:
            return is_shown() or self._pace.is_idle or not self._has_patience(hint)

        allowed = self.profile.allowed
        may_be_an_option = call.kind not in self._answered
        control = call.as_control()
        while True:
            await self._pace.until(is_time_to_test)
            if is_shown() or isinstance(failure := await self._attempt(control, allowed), Completion):
                return None
            if await self._without_named_options(failure, control):
                return None
            hint = self._hint(failure, control)
            if may_be_an_option and hint not in _PASSING:
                may_be_an_option = False
                answer = await self._without_some_options(failure, call)
                if answer or await self._without_some_options(failure, control):
                    return answer
            if hint is Hint.UNCLEAR:
                self._pace.back_off(time.monotonic(), failure.stated_wait, _LONGEST_PAUSE)
            if hint in (Hint.INPUT, Hint.NOT_FOUND) or not self._has_patience(hint):
                raise self._stopped(failure, hint)

    async def _without_named_options(self, failure: Failure, call: Call) -> Completion | None:
        """Give way for as long as refusals name options. Only an answer shows that they really were the cause."""
        allowed = self.profile.allowed
        refusals = [failure]
        while (fewer := self._giving_way(refusals[-1], call, allowed)) and fewer != allowed:
            outcome = await self._test(call, allowed := fewer)
            if isinstance(outcome, Completion):
                self._learn(allowed, refusals)
                return outcome
            refusals.append(outcome)
        return None

    async def _without_some_options(self, failure: Failure, call: Call) -> Completion | None:
        """Nothing in the refusal points to the options, so it must come again with them before any is given up."""
        allowed = self.profile.allowed
        for fewer in allowed.guesses(self._own_fields(call, allowed)):
            if isinstance(outcome := await self._test(call, fewer), Completion):
                if isinstance(await self._test(call.as_control(), allowed), Failure):
                    self._learn(fewer, [failure])
                return outcome
        return None

    async def _test(self, call: Call, allowed: Allowed) -> Completion | Failure:
        """A busy server says nothing about the options, so it is waited for."""
        while True:
            outcome = await self._attempt(call, allowed)
            if isinstance(outcome, Completion) or self._hint(outcome, call) is not Hint.BUSY:
                return outcome
            if not self._has_patience(Hint.BUSY):
                raise self._stopped(outcome, Hint.BUSY)

    async def _attempt(self, call: Call, allowed: Allowed, is_test: bool = True) -> Completion | Failure:
        """One request, in its turn and within its allowance. All that it may have cost is added to `call.spent`."""
        fields = self._fields(call, allowed)
        most = self._most(call, allowed)
        if call.allowance is not None and call.spent.spent_tokens + most.spent_tokens > call.allowance:
            raise NeedsTokens.of(call.spent.spent_tokens + most.spent_tokens, most.prompt_tokens)
        body = {"model": self._config.model, "messages": [{"role": "user", "content": call.message}]} | fields
        reply, sent_at = await self._exchange(call, body, most, is_test)
        if isinstance(reply, Failure) and not reply.is_for_want_of_room:
            self._note_failure(reply, call, allowed)
            return reply
        size = len(call.message.encode())
        if isinstance(reply, Failure):
            completion = Completion.withheld(size, most.generated_tokens)
        else:
            completion = Completion.of(json.loads(reply), size)
        call.spent.add_cost(completion.cost)
        self._pace.note_answer()
        self._answered[call.kind] = max(sent_at, self._answered.get(call.kind, 0))
        if not (call.is_probe or isinstance(reply, Failure)):
            self.profile.measure(call.kind, call.message, fields, completion.counted_prompt)
        is_over_limit = completion.cost.generated_tokens > fields.get("max_completion_tokens", math.inf)
        if is_over_limit and not self.profile.ignores_completion_limit:
            self.profile.learn(ignores_completion_limit=True)
        return completion

    async def _exchange(
        self, call: Call, body: dict[str, Any], most: Reply, is_test: bool
    ) -> tuple[str | Failure, float]:
        """The reply, and when the request was sent. `execution/batching.py` sends most in batches instead."""
        await self._tokens.take(len(call.message.encode()) / BYTES_A_TOKEN + call.max_tokens)
        await self._requests.take(1)
        async with self._pace.turn(is_urgent=is_test):
            if self._stop:
                raise self._stop[0](self._stop[1])
            sent_at = time.monotonic()
            reply = await self._client.post(body)
            if isinstance(reply, Failure) and (hint := self._hint(reply, call)) in _PASSING:
                if reply.stated_wait > _LONGEST_STATED_WAIT:
                    raise self._stopped(reply, hint)
                longest = _LONGEST_PAUSE_IF_BUSY if hint is Hint.BUSY else _LONGEST_PAUSE
                self._pace.back_off(sent_at, reply.stated_wait, longest)
        return reply, sent_at

    def _note_failure(self, failure: Failure, call: Call, allowed: Allowed) -> None:
        if failure.usage or failure.may_be_billed:
            call.spent.add_cost(failure.usage or self._most(call, allowed))
        if failure.may_be_billed and not self._has_warned_of_billing:
            self._has_warned_of_billing = True
            logger.warning("A request got no answer and may have been billed, so it counts in the cost. %s", failure)
        hint = self._hint(failure, call)
        if hint in (Hint.ACCOUNT, Hint.BAD_KEY):
            raise self._stopped(failure, hint)

    def _most(self, call: Call, allowed: Allowed) -> Reply:
        """What one attempt can cost."""
        fields = self._fields(call, allowed)
        generated = own_limit(self._config) or fields[allowed.limit_name]
        return Reply(prompt_tokens=self.profile.most_prompt_tokens(call.message, fields), generated_tokens=generated)

    def _hint(self, failure: Failure, call: Call) -> Hint:
        hint = failure.hint(call.message)
        return Hint.BUSY if hint is Hint.UNCLEAR and failure.gist in self._seen_to_pass else hint

    def _has_patience(self, hint: Hint) -> bool:
        """For an endpoint that answers nobody."""
        if hint is Hint.BUSY:
            return self._pace.seconds_failing <= _BUSY_SECONDS_A_RETRY * self._config.retries
        return self._pace.back_offs <= self._config.retries

    def _stopped(self, failure: Failure, hint: Hint) -> GraphReActError:
        """No more requests are sent. Those that are open have been paid for, and their answers are still taken."""
        address = self._client.api.base_url
        resume = "The answers so far are kept, and the same command resumes."
        stop: tuple[type[GraphReActError], str]
        if hint is Hint.ACCOUNT:
            stop = RunError, f"The endpoint's quota or credit is used up: {failure} Add credit, or wait. {resume}"
        elif hint in (Hint.BAD_KEY, Hint.NOT_FOUND) or failure.status is None:
            remedy = f"Check the server, llm.base_url, llm.model and the key in {self._config.api_key_env}."
            stop = ConfigError, f"{address} failed: {failure} {remedy} {resume}"
        else:
            wait = f" It asks for a wait of {failure.stated_wait:,.0f} s." * (failure.stated_wait >= 1)
            stop = RunError, f"{address} answers no request: {failure}{wait} Remove the cause, or wait. {resume}"
        self._stop = self._stop or stop
        self._pace.stop()
        return self._stop[0](self._stop[1])

    def _giving_way(self, failure: Failure, call: Call, allowed: Allowed) -> Allowed | None:
        """The options without the one that the failure names, if it names any. The user's own are never given up."""
        hint = self._hint(failure, call)
        if hint is Hint.BUSY or (hint is Hint.INPUT and call.kind in self._answered):
            return None
        for name in self._config.request_args.keys() & self._fields(call, allowed).keys():
            is_named = re.search(rf"\b{re.escape(name)}\b", failure.words)
            if is_named and hint is Hint.UNCLEAR and call.kind not in self._answered:
                raise ConfigError(f"The endpoint refuses llm.request_args.{name}: {failure} Change or remove it.")
        return allowed.giving_way(self._own_fields(call, allowed), failure.words)

    def _learn(self, allowed: Allowed, refusals: list[Failure]) -> None:
        self.profile.learn(allowed=allowed)
        said = " ".join(map(str, refusals))
        logger.warning("The endpoint refused an option, so from now on %s. It said: %s", allowed, said)

    def _own_fields(self, call: Call, allowed: Allowed) -> dict[str, Any]:
        fields = self._fields(call, allowed)
        return {name: value for name, value in fields.items() if name not in self._config.request_args}

    def _fields(self, call: Call, allowed: Allowed) -> dict[str, Any]:
        """`llm.request_args` have the last word, and a null removes a field."""
        options = allowed.applied(call.options, call.max_tokens)
        if own_limit(self._config):
            del options[allowed.limit_name]
        fields = {name: value for name, value in (options | self._config.request_args).items() if value is not None}
        if self.profile.ignores_completion_limit and "max_completion_tokens" in fields:
            fields.setdefault("max_tokens", fields["max_completion_tokens"])
        return fields if fields.get("logprobs") else {k: v for k, v in fields.items() if k != "top_logprobs"}


def own_limit(config: LLMConfig) -> int | None:
    """The length of replies, if the user has set it."""
    limit: int | None = config.request_args.get("max_tokens") or config.request_args.get("max_completion_tokens")
    return limit
