"""Pin a release: store what it writes, and list what it offers.

    PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tests/released/write.py FOLDER

Then copy FOLDER beside this file, under the release's name. Runs record where their graph was, so give FOLDER a
neutral path. The graph is generated.
"""

import contextlib
import inspect
import io
import json
import re
import sys
from pathlib import Path

import numpy as np

import graphreact_ray as gr
from graphreact_ray.cli import main
from graphreact_ray.errors import ConfigError
from graphreact_ray.llm.protocol import Choose
from tests.scripted import ScriptedEngine

COLOURS = ["red", "green", "blue"]
THINGS = [["cherry", "brick", "ruby"], ["frog", "leaf", "pea"], ["sky", "sapphire", "ocean"]]
NODES = 48
EVIDENCE = ["evidence.labels=known.csv", "evidence.descriptions=descriptions.csv"]
SETTINGS = {
    "cascade": ["policy.budget=24", *EVIDENCE],
    "paper": ["policy.name=paper", "policy.steps=2", "calibration.nodes=8"],
}
WITH_CHECKPOINT = ["policy.name=direct", "llm.checkpoint=checkpoint", "select.limit=4", "calibration.nodes=0"]
TRAINING = [
    f"train.{setting}"
    for setting in ("fanouts=3,3", "encoder_width=8", "encoder_steps=2", "graph_tokens=1", "steps=2", "lora_rank=1")
]


class Interrupted(ScriptedEngine):
    """Ends the job after some predictions."""

    def __init__(self, predictions):
        super().__init__()
        self.left = predictions

    async def answer(self, request):
        self.left -= isinstance(request, Choose)
        if self.left < 0:
            raise ConfigError("interrupted")
        return await super().answer(request)


def prepare():
    """A quarter of the texts do not name their colour."""
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=NODES)
    nodes = {
        "id": [f"{node:03d}" for node in range(NODES)],
        "title": [f"A {rng.choice(THINGS[colour])}, number {node}" for node, colour in enumerate(truth)],
        "text": [f"It is {COLOURS[colour]}." if node % 4 else "" for node, colour in enumerate(truth)],
        "label": [COLOURS[colour] for colour in truth],
        "split": [("train", "val", "test")[node % 3] for node in range(NODES)],
    }
    pairs = rng.integers(NODES, size=(4 * NODES, 2))
    edges = [(nodes["id"][a], nodes["id"][b]) for a, b in pairs if truth[a] == truth[b] or rng.random() < 0.1]
    return gr.prepare(nodes, "graph", "graph.shards=2", "index.shards=2", edges=edges, classes=COLOURS)
    Path("known.csv").write_text(f"id,label\n004,{COLOURS[truth[4]]}\n")
    Path("descriptions.csv").write_text("label,description\ngreen,the colour of grass\n")


def parameters(function):
    listed = inspect.signature(function).parameters.values()
    return [[each.name, each.kind.name, each.default is not each.empty] for each in listed]


def help_text(*command):
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        main([*command, "--help"])
    return text.getvalue()


def surface(checkout):
    """What the user docs of a checkout show: functions with their parameters, members, flags and settings."""
    pages = [checkout / "README.md", *(checkout / "docs").glob("*.md"), *(checkout / "examples").rglob("*.py")]
    text = "".join(page.read_text() for page in pages if page.name not in ("architecture.md", "results.md"))
    names = [name for name in gr.__all__ if re.search(rf"(`|gr\.){name}\b", text)]
    callables = {name: parameters(getattr(gr, name)) for name in names if inspect.isfunction(getattr(gr, name))}
    api = "".join(page.read_text() for page in pages if page.name in ("python.md", "extending.md"))

    def is_shown(name, member):
        variable = re.findall("[A-Z][a-z]+", name)[-1].lower()
        return re.search(rf"`{member}[`(.](?!yaml)", api) or re.search(rf"\b{variable}\.{member}\b", text)

    members = {
        name: sorted(member for member in members_of(getattr(gr, name)) if is_shown(name, member))
        for name in names
        if name not in callables
    }
    commands = re.findall(r"^    (\w+) ", help_text(), re.MULTILINE)
    flags = {name: sorted(flag for flag in flags_of(name) if flag in text) for name in commands}
    settings = [key for key in settings_of(gr.Config()) if f"`{key}`" in text]
    return {"callables": callables, "members": members, "flags": flags, "settings": settings}


def members_of(kind):
    own = {*vars(kind), *getattr(kind, "__annotations__", ())}
    return {member for member in own if not member.startswith(("_", "model_"))}


def flags_of(command):
    return set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", help_text(command)))


def settings_of(config):
    return {
        f"{section}.{key}": value for section, values in config.model_dump().items() for key, value in values.items()
    }


def write_surface():
    Path("surface.json").write_text(json.dumps(surface(Path(gr.__file__).parent.parent)) + "\n")


def write():
    write_surface()
    prepare()
    for name, predictions in (("cascade", 9), ("paper", 28)):
        gr.run("graph", name, *SETTINGS[name], engine=ScriptedEngine)
        gr.export(name, f"{name}.csv")
        Path(f"{name}.txt").write_text(gr.explain(name, "008"))
        stops_early = lambda _, after=predictions: Interrupted(after)  # noqa: E731
        with contextlib.suppress(ConfigError):
            gr.run("graph", f"{name}-half", *SETTINGS[name], "llm.concurrency=1", engine=stops_early)
    gr.train("graph", "checkpoint", *TRAINING)
    gr.run("graph", "with-checkpoint", *WITH_CHECKPOINT)


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True)
    with contextlib.chdir(sys.argv[1]):
        write()
