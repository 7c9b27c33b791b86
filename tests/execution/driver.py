"""A driver process with the scripted engine: `python -m tests.execution.driver FOLDER GRAPH [key=value ...]`.

The run goes in FOLDER/run. The engine is slow while FOLDER/slow exists, and holds node n0 back while FOLDER/hold does.
"""

import asyncio
import sys
from pathlib import Path

import graphreact_ray as gr
from graphreact_ray.cli.terminal import run_command
from graphreact_ray.llm.protocol import Choose
from tests.scripted import ScriptedActor


class SteeredEngine(ScriptedActor):
    def __init__(self, folder):
        super().__init__(log=folder / "answers")
        self.folder = folder
        folder.mkdir(exist_ok=True)

    async def answer(self, request):
        is_n0 = isinstance(request, Choose) and request.prompt.parts[1].text.startswith("Thing n0.")
        while is_n0 and (self.folder / "hold").exists():
            await asyncio.sleep(0.1)
        self.delay = 0.15 if (self.folder / "slow").exists() else 0
        return await super().answer(request)


def command(folder, graph, address, *settings):
    shared = ["policy.name=paper", "policy.steps=1", "calibration.nodes=0", "llm.concurrency=8"]
    return [
        sys.executable,
        "-m",
        "tests.execution.driver",
        str(folder),
        str(graph),
        f"ray.address={address}",
        *shared,
        *settings,
    ]


if __name__ == "__main__":
    folder, graph, *settings = sys.argv[1:]
    engine = lambda _: SteeredEngine(Path(folder))  # noqa: E731
    sys.exit(run_command(lambda: gr.run(graph, f"{folder}/run", *settings, engine=engine)))
