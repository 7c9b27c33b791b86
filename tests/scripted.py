"""A deterministic stand-in for an LLM, for control flow and load only. Words in a node's text steer it."""

import asyncio
import itertools
import os
import time
import zlib

import numpy as np

from graphreact_ray.llm.protocol import Choose, Passage, Reply


class ScriptedEngine:
    """On a small graph it runs in the test's own process, so the test needs no Ray."""

    in_driver = True

    def __init__(self, config=None, delay=0.0, fails_on="BREAK", log=None):
        self.delay, self.fails_on, self.log = delay, fails_on, log
        self.requests = None
        self.machine = os.getppid()  # Read now, since an engine outlives its killed node for a moment.

    async def answer(self, request):
        own = own_text(request)
        if self.requests is not None:
            self.requests.append(request)
        if self.delay:
            await asyncio.sleep(self.delay)
        if self.fails_on and self.fails_on in own:
            raise ValueError("scripted failure")
        if "HANG" in own:
            await asyncio.Event().wait()
        text = request.prompt.text
        checksum, tokens = zlib.crc32(text.encode()), len(text) // 4
        if not isinstance(request, Choose):
            return Reply(f" note {checksum}", None, tokens, tokens // 2, 3)
        if self.log:
            with open(self.log, "a") as file:
                file.write(f"{time.time()}\t{self.machine}\t{own}\n")
        wobble = np.sin(checksum + np.arange(len(request.choices))) / 4
        scores = np.array([3.0 * (choice in own) for choice in request.choices]) + wobble
        return Reply("", scores - np.logaddexp.reduce(scores), tokens, tokens // 2)


class ScriptedActor(ScriptedEngine):
    """It runs in a Ray actor, as a real model does. A test that uses it takes the `cluster` fixture."""

    in_driver = False

    async def answer(self, request):
        if "POISON" in own_text(request):
            os._exit(1)
        return await super().answer(request)


def own_text(request):
    """The text of the node that is asked about."""
    pairs = itertools.pairwise([*request.prompt.parts, ""])  # An example is followed by its label.
    return next((part.text for part, then in pairs if isinstance(part, Passage) and " => " not in str(then)), "")


def read_log(path):
    """A (time, process id of the engine's node, node text) for each prediction that was answered."""
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [(float(at), int(node), text) for at, node, text in (line.split("\t") for line in lines)]
