"""Rounds that overlap: the engine is kept at work, a stop changes nothing, and the log shows the whole run."""

import asyncio
import logging
import re
from collections import Counter

import numpy as np
import pytest

import graphreact_ray as gr
from graphreact_ray.errors import RunError
from graphreact_ray.llm.protocol import Choose
from graphreact_ray.runtime import console
from tests.scripted import ScriptedEngine
from tests.support import colour_source

NODES = 4000
SETTINGS = {"policy.teacher": "graphreact", "policy.group": 16, "policy.deeper": 0.1, "llm.concurrency": 16}
WAYS = {"every node": {"policy.budget": "all"}, "a budget": {"policy.budget": 3600}}


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    folder = tmp_path_factory.mktemp("schedule")
    return gr.prepare(colour_source(folder / "source", NODES), folder / "graph")


def counting(choices, stop_at=np.inf):
    class Counting(ScriptedEngine):
        async def answer(self, request):
            if isinstance(request, Choose):
                choices[request.prompt.text] += 1
            elif choices.total() >= stop_at:  # No member of this group has been answered yet.
                raise RunError("The test stops the run here.")
            return await super().answer(request)

    return Counting


@pytest.mark.parametrize("way", WAYS)
def test_a_run_that_is_stopped_anywhere_ends_as_one_that_never_was(graph, tmp_path, way):
    needed, asked = Counter(), Counter()
    whole = gr.run(graph, tmp_path / "whole", SETTINGS, WAYS[way], engine=counting(needed))
    stops = [*np.sort(np.random.default_rng(0).integers(3400, size=3)), needed.total() - 40]
    for stop_at in stops:
        with pytest.raises(RunError, match="stops the run"):
            gr.run(graph, tmp_path / "run", SETTINGS, WAYS[way], engine=counting(asked, stop_at))
    resumed = gr.run(graph, tmp_path / "run", SETTINGS, WAYS[way], engine=counting(asked))
    columns = ["node_index", "label", "stop_reason"]
    assert resumed.answers(columns) == whole.answers(columns)
    assert resumed.predictions(["label"]) == whole.predictions(["label"])
    assert asked.total() == needed.total()


def test_second_looks_begin_while_a_first_answer_is_still_open(graph, tmp_path):
    class Holding(ScriptedEngine):
        """It keeps back one of the last first answers until it is asked for a second look."""

        def __init__(self, config):
            super().__init__(config)
            self.choices, self.looks_again = 0, asyncio.Event()

        async def answer(self, request):
            if "Merely similar" in request.prompt.text:
                self.looks_again.set()
            self.choices += isinstance(request, Choose)
            if isinstance(request, Choose) and self.choices == NODES - 100:
                await asyncio.wait_for(self.looks_again.wait(), 30)
            return await super().answer(request)

    run = gr.run(graph, tmp_path / "run", SETTINGS, "policy.budget=all", engine=Holding)
    assert run.answers(["error"])["error"].null_count == NODES


def test_the_log_counts_towards_one_total_and_shows_the_spending(graph, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("graphreact_ray"), "propagate", True)
    monkeypatch.setattr(console, "_SECONDS_BETWEEN_LINES", 0)
    prices = {"price.prompt": 1, "price.generated": 2, "policy.max_cost": 5, "policy.budget": 300}
    with caplog.at_level(logging.INFO, "graphreact_ray"):
        run = gr.run(graph, tmp_path / "run", SETTINGS, prices, engine=ScriptedEngine)
    lines = re.findall(r"Asking: (\d+)/(\d+) nodes.*\$([\d.]+) of \$5.00", caplog.text)
    done, totals, costs = np.array(lines, float).T
    assert (np.diff(done) >= 0).all() and done[-1] == 300
    assert set(totals[done > 50]) == {300}
    assert costs[-1] == pytest.approx(run.metrics["cost"], abs=0.006)
