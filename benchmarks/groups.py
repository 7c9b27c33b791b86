"""Do groups cost accuracy? The same nodes are asked about alone, in groups, and then again where unsure.

    python -m benchmarks.groups GRAPH FOLDER [key=value ...]

The nodes are 14 whole groups of the graph, drawn at random. With `llm.model`, that model answers. Without it, the
requests that have no reply yet are written to FOLDER/ARM.requests.txt. Have a model answer them in
FOLDER/ARM.replies.txt, with one model's context for each arm, and give the command again.
"""

import os
import re
import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import graphreact_ray as gr
from benchmarks.measures import true_table, with_interval
from graphreact_ray.errors import RunError
from graphreact_ray.graph.groups import form_groups
from graphreact_ray.graph.reader import GraphReader
from graphreact_ray.run.scoring import paired_p_value
from graphreact_ray.run.store import spent_tokens
from graphreact_ray.storage import fingerprint
from tests.teachers.provider import serving

GROUPS = 14
SIZE = 32
ARMS = {
    "alone": {"policy.group": 1, "policy.sure": 0},
    "groups": {"policy.group": SIZE, "policy.deeper": 0},
    "second_looks": {"policy.group": SIZE, "policy.deeper": 0.2},
}
_HEADING = re.compile(r"(?m)^=== (\w+)\n")


def some_groups(graph: gr.Graph, count: int) -> list[Any]:
    """Their members' ids."""
    reader, nodes = GraphReader(graph), np.arange(graph.manifest.nodes)
    groups = form_groups(reader, nodes, SIZE)
    return reader.ids(nodes[np.isin(groups, np.random.default_rng(0).permutation(groups.max() + 1)[:count])]).tolist()


class Exchange:
    """An endpoint whose replies are in files."""

    def __init__(self, folder: Path) -> None:
        pieces = _HEADING.split("\n".join(path.read_text() for path in folder.glob("*.replies.txt")))
        self._replies = dict(zip(pieces[1::2], map(str.strip, pieces[2::2]), strict=True))
        self.unanswered: dict[str, str] = {}

    def answer(self, body: dict[str, Any]) -> tuple[int, dict[str, Any]]:
        prompt = body["messages"][0]["content"]
        key = fingerprint(prompt)[:6]
        if key not in self._replies:
            self.unanswered[key] = prompt
        reply = self._replies.get(key, "")
        read = len((prompt + str(body.get("response_format", ""))).encode())
        usage = {"prompt_tokens": read // 4, "completion_tokens": len(reply) // 4}
        return 200, {"choices": [{"message": {"content": reply}, "finish_reason": "stop"}], "usage": usage}

    def write_requests(self, path: Path) -> None:
        """In random order. A group with no reply is asked about node by node, and those requests are left out."""
        groups = {key: prompt for key, prompt in self.unanswered.items() if "line for each" in prompt}
        asked = dict(sorted((groups or self.unanswered).items()))
        start = os.path.commonprefix(list(asked.values())).rpartition("\n")[0]
        end = os.path.commonprefix([prompt[len(start) :][::-1] for prompt in asked.values()])[::-1].partition("\n")[2]
        own = (f"=== {key}{prompt[len(start) : len(prompt) - len(end)]}" for key, prompt in asked.items())
        path.write_text(f"EVERY REQUEST BEGINS:\n{start}\n\nEVERY REQUEST ENDS:\n{end}\n\n" + "\n".join(own))
        print(f"{path} has {len(asked)} requests.")


def from_files(graph: gr.Graph, folder: Path, arm: str, *settings: Any) -> gr.Run | None:
    exchange = Exchange(folder)
    shutil.rmtree(folder / arm, ignore_errors=True)
    with serving() as provider:
        provider.answer = exchange.answer
        try:
            run = gr.run(graph, folder / arm, provider.settings, "run.max_failure_rate=1", *settings)
        except RunError:
            if not exchange.unanswered:
                raise
    if exchange.unanswered:
        exchange.write_requests(folder / f"{arm}.requests.txt")
        return None
    return run


def main(location: str, out: str, *settings: str) -> None:
    graph, folder = gr.Graph.open(location), Path(out)
    folder.mkdir(parents=True, exist_ok=True)
    shared = [
        {"policy.name": "graphreact", "calibration.nodes": 0, "select.ids": some_groups(graph, GROUPS)},
        *settings,
    ]
    truth = true_table(graph).set_index("id")["label"]
    alone = pd.DataFrame()
    prior = gr.run(graph, folder / "no-llm", "policy.budget=0").to_pandas().set_index("node_id")["label"]
    for arm, own in ARMS.items():
        if gr.load_config(*settings).llm.model:  # The second looks go on from the groups' answers.
            run = gr.run(graph, folder / f"group-{own['policy.group']}", *shared, own)
        else:
            run = from_files(graph, folder, arm, *shared, own)
        if run is None and arm == "groups":
            break
        if run is None:
            continue
        rows = run.to_pandas().set_index("node_id").join(truth.rename("truth"), how="inner")
        alone = rows if arm == "alone" else alone
        if len(alone):
            right, was_right = (each["label"] == each["truth"] for each in (rows, alone))
            gained, lost = int((right & ~was_right).sum()), int((~right & was_right).sum())
            flipped = ((alone["confidence"].round(4) >= 0.85) & (alone["label"] != rows["label"])).mean()
            cells = [arm, len(rows), with_interval(right.mean(), len(rows)), f"+{gained} -{lost}"]
            differ = rows.index[rows["label"] != alone["label"]]
            sides = (str((each["label"][differ] == prior[differ]).sum()) for each in (rows, alone))
            cells += [f"{paired_p_value(gained, lost):.3f}", f"{flipped:.1%}", " to ".join(sides)]
            cells.append(f"no LLM {(prior[rows.index] == rows['truth']).mean():.3f}")
            print(
                "|",
                " | ".join(map(str, cells)),
                f"| {spent_tokens(run.metrics) / run.metrics['nodes']:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
