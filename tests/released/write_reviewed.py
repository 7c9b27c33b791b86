"""Pin what a release stores of people's work. It is used like `write.py`, and true labels stand in for the person."""

import contextlib
import shutil
import sys
from pathlib import Path

import graphreact_ray as gr
from graphreact_ray.errors import ConfigError
from tests.growing import NODES, TRUTH, prepare
from tests.released.write import Interrupted, write_surface
from tests.reviewing import read_rows, write_rows
from tests.scripted import ScriptedEngine

OLD = NODES[:150]
SETTINGS = {"policy.teacher": "recorded", "evidence.answers": TRUTH[10:40], "evidence.labels": TRUTH[:5]}
DIRECT = {"policy.name": "direct", "calibration.nodes": 8, "select.limit": 32}
UNFINISHED = {"cascade-half": {"policy.budget": 30, "policy.shortlist": 2}, "direct-half": DIRECT}
ANSWERED = 20
DRAWN = 60
SKIPPED = (3, 20)  # places in the audit, whose last ten rows were not reached


def write():
    run = gr.run(prepare("graph", OLD), "run", SETTINGS)
    for name, count in (("review", 10), ("audit", DRAWN)):
        path = Path(f"{name}.csv")
        gr.review(run, path, count, audit=name == "audit")
        rows = [row | {"label": TRUTH[row["id"]]} for row in read_rows(path)]
        left_out = [*SKIPPED, *range(DRAWN - 10, DRAWN)] if name == "audit" else []
        gr.learn(run, write_rows(path, [row for at, row in enumerate(rows) if at not in left_out]))
    gr.export(run, "labels.csv")
    gr.student(run, "student")
    write_surface()
    Path("rest.csv").write_text("id,label\nn149,red\n")
    gr.learn(shutil.copytree("run", "learned"), "rest.csv")
    settled = shutil.ignore_patterns("traces", "round-*", "run.json", "*.yaml", "evidence.json", "answered*", "*.npy")
    shutil.copytree("learned", f"{shutil.copytree('run', 'killed')}/learning", ignore=settled)  # a complete draft
    shutil.rmtree("learned")
    direct = gr.run("graph", "direct", DIRECT, engine=ScriptedEngine)
    gr.learn(direct, TRUTH[[row["node_id"] for row in direct.predictions().to_pylist()[:4]]])
    for name, settings in UNFINISHED.items():
        with contextlib.suppress(ConfigError):
            gr.run("graph", name, settings, "llm.concurrency=1", engine=lambda _: Interrupted(ANSWERED))
    gr.predict(run, prepare("graph", NODES[:170]), "predicted")


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True)
    with contextlib.chdir(sys.argv[1]):
        write()
