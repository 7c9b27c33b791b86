"""Pin what a release stores of people's work. It is used like `write.py`, and true labels stand in for the person."""

import contextlib
import sys
from pathlib import Path

import graphreact_ray as gr
from tests.growing import NODES, TRUTH, prepare
from tests.reviewing import read_rows, write_rows

OLD = NODES[:150]
SETTINGS = {"policy.teacher": "recorded", "evidence.answers": TRUTH[10:40], "evidence.labels": TRUTH[:5]}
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
    gr.predict(run, prepare("graph", NODES[:170]), "predicted")


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True)
    with contextlib.chdir(sys.argv[1]):
        write()
