"""Pin what a release stores in format 2: teachers, prices, reviewers, promises, changed classes and tags.

It is used like `write.py`. The graphs are generated, and true labels stand in for the people.
"""

import contextlib
import json
import re
import sys
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

import graphreact_ray as gr
from tests.released.write import Interrupted, write_surface
from tests.scripted import ScriptedEngine
from tests.support import CLASSES, http_server, send_json

OLD, GROWN, TAGGED = 112, 128, 80  # These are numbers of nodes.
ANSWERED = 4
TABLES = ("predictions", "annotations", "traces")
FINISHED = {"cascade": "graph", "predicted": "graph", "reclassed": "graph", "tags": "tagged"}
SMALL = {"llm.model": "small", "policy.budget": 16, "price.prompt": 1, "price.generated": 2}
LARGE = {"llm.model": "large", "policy.budget": 8, "price.prompt": 10, "price.generated": 40, "policy.max_cost": 5}
UNFINISHED = {
    "cascade-half": SMALL,
    "direct-half": {"llm.model": "small", "policy.name": "direct", "calibration.nodes": 8, "select.limit": 32},
}
CHANGES = {"old": ["red", "red", "green", "blue", ""], "new": ["red", "pink", "cool", "cool", "grey"]}
PRECISION, RECALL = {"precision": 0.8}, {"class_name": "red", "recall": 0.7}
EXPORTS = {
    "cascade.precision.csv": {"precision": 0.9},
    "cascade.recall.parquet": RECALL,
    "predicted.precision.csv": PRECISION,
    "reclassed.csv": {},
    "tags.precision.csv": PRECISION,
}

_rng = np.random.default_rng(0)
_kinds = _rng.integers(3, size=GROWN)
_has = _rng.random((TAGGED, 3)) < 0.4
IDS = [f"n{number}" for number in range(GROWN)]
VECTORS = np.eye(3, 8)[_kinds] + _rng.normal(0, 0.35, (GROWN, 8))
TAG_VECTORS = np.pad(_has, [(0, 0), (0, 5)]) + np.eye(1, 8, 7) + _rng.normal(0, 0.2, (TAGGED, 8))
TRUTH = pd.Series([CLASSES[kind] for kind in _kinds], IDS)
TAGS = pd.Series(["|".join(np.array(CLASSES)[row]) or "(none)" for row in _has], IDS[:TAGGED])
_PAIRS = [(a, b) for a, b in _rng.integers(GROWN, size=(GROWN * 4, 2)) if _kinds[a] == _kinds[b] or a % 9 == 0]


def prepare(count):
    """A tenth of the texts name the wrong colour."""
    texts = [f"It is {CLASSES[(_kinds[node] + (node % 10 == 0)) % 3]}, number {node}." for node in range(count)]
    nodes = {"id": IDS[:count], "text": texts, "label": TRUTH[:count].tolist()}
    edges = [(IDS[a], IDS[b]) for a, b in _PAIRS if max(a, b) < count]
    return gr.prepare(nodes, "graph", edges=edges, classes=CLASSES, embeddings=VECTORS[:count])


def prepare_tagged():
    nodes = {
        "id": IDS[:TAGGED],
        "text": [f"It is {tags.replace('|', ' and ')}." for tags in TAGS],
        "labels": list(TAGS),
    }
    return gr.prepare(nodes, "tagged", classes=CLASSES, embeddings=TAG_VECTORS)


@contextlib.contextmanager
def endpoint(credit=10**6):
    """Yield the settings of a model on loopback, and the number of each node that it answers about."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            prompt = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"][0]["content"]
            if len(asked) >= credit:
                return send_json(self, 401, {"error": {"message": "Incorrect API key"}})
            colour, number = re.findall(r"It is (\w+), number (\d+)", prompt)[-1]
            asked.append(int(number))
            message = {"content": json.dumps({"answer": colour, "confidence": 0.95})}
            usage = {"prompt_tokens": len(prompt) // 4, "completion_tokens": 10}
            return send_json(self, 200, {"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage})

    with http_server(Handler) as address:
        yield {"llm.backend": "openai", "llm.base_url": f"{address}/v1", "llm.concurrency": 1}, asked


def read_table(path):
    if Path(path).suffix == ".parquet":
        return pd.read_parquet(path)
    return pd.read_csv(path, dtype=str, keep_default_na=False, encoding="utf-8-sig")


def filled_review(run, path, count, truth=TRUTH, **options):
    gr.review(run, path, count, **options)
    rows = read_table(path)
    rows.assign(label=rows["id"].map(truth)).to_csv(path, index=False)
    return path


def write_cascade():
    run = gr.run("graph", "cascade", SMALL, {"evidence.labels": TRUTH[:4]}, engine=ScriptedEngine)
    with endpoint() as (served, _):
        gr.run("graph", run, served, LARGE, {"evidence.labels": TRUTH[:4]})
    gr.learn(run, filled_review(run, "review.csv", 10), by="Ann")
    first, second = read_table("review.csv")["id"][:2]
    gr.learn(run, {first: CLASSES[CLASSES.index(TRUTH[first]) - 1], second: TRUTH[second]}, by="Bob")
    gr.learn(run, filled_review(run, "audit.csv", 50, audit=True), by="Ann")
    gr.learn(run, filled_review(run, "class-audit.csv", 50, audit=True, class_name="red"), by="Bob")


def write_unfinished():
    for name, settings in UNFINISHED.items():
        calls = ANSWERED + settings.get("calibration.nodes", 0)
        with contextlib.suppress(gr.GraphReActError):
            gr.run("graph", name, settings, "llm.concurrency=1", engine=lambda _, calls=calls: Interrupted(calls))
    with endpoint(ANSWERED) as (served, _), contextlib.suppress(gr.GraphReActError):
        gr.run("graph", "endpoint-half", served, LARGE)


def write_tags():
    run = gr.run(prepare_tagged(), "tags", {"policy.teacher": "recorded", "evidence.answers": TAGS[:20]})
    gr.learn(run, filled_review(run, "tags-review.csv", 10, TAGS))
    gr.learn(run, filled_review(run, "tags-audit.csv", 40, TAGS, audit=True))


def write_readings():
    """Keep what the release itself reads from the things that it stored."""
    Path("read").mkdir()
    for name in [*FINISHED, *UNFINISHED, "endpoint-half"]:
        for table in TABLES:
            if rows := getattr(gr.Run.open(name), table)():
                pq.write_table(rows, f"read/{name}.{table}.parquet", store_schema=False, write_statistics=False)
    for file, options in EXPORTS.items():
        gr.export(file.split(".")[0], f"read/{file}", **options)
    said = {}
    for name, vectors in (("cascade", VECTORS), ("reclassed", VECTORS), ("tags", TAG_VECTORS)):
        student = gr.student(name, f"{name}-student")
        labels = (student.labels if name == "tags" else student.label)(list(vectors[-16:]))
        said[name] = {"labels": labels, "probabilities": student.probabilities(list(vectors[-16:])).tolist()}
    Path("read/students.json").write_text(json.dumps(said) + "\n")


def write():
    write_surface()
    prepare(OLD)
    write_cascade()
    write_unfinished()
    write_tags()
    gr.reclass("cascade", CHANGES, "reclassed")
    gr.predict("cascade", prepare(GROWN), "predicted")
    write_readings()


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True)
    with contextlib.chdir(sys.argv[1]):
        write()
