"""A run to review, and a person who fills in its files. True labels stand in for the person."""

import csv

import numpy as np
import pandas as pd

import graphreact_ray as gr

CLASSES = ["red", "green", "blue", "=grey, dark"]
AWKWARD_IDS = ["007", "7", "-5", "+5", "1e5", "1.10", "=1+1", "3-4", "MAR1", "TRUE", "é ü", "'q", "123456789012345678"]
SCRIPT = '</script><script>window.ran = 1</script><img src="x" onerror="window.ran = 1">'


def prepare_graph(folder, count=400, classes=CLASSES, seed=0):
    """The graph, with no true labels in it, and those labels by id. A third of the texts name the wrong class."""
    rng = np.random.default_rng(seed)
    ids = [*AWKWARD_IDS, *(f"n{number}" for number in range(count - len(AWKWARD_IDS)))]
    truth = rng.integers(4, size=count)
    named = np.where(truth == 3, 0, np.where(rng.random(count) < 0.1, rng.integers(3, size=count), truth))
    nodes = {"id": ids, "title": [f"Thing {i}" for i in ids], "text": [f"{SCRIPT} {classes[c]}" for c in named]}
    pairs = rng.integers(count, size=(count * 4, 2))
    edges = [(ids[a], ids[b]) for a, b in pairs if truth[a] == truth[b] or rng.random() < 0.1]
    vectors = np.eye(4, 16)[truth] + rng.normal(0, 0.4, (count, 16))
    graph = gr.prepare(nodes, folder, "source.keep_boilerplate=true", edges=edges, classes=classes, embeddings=vectors)
    return graph, {node_id: classes[number] for node_id, number in zip(ids, truth, strict=True)}


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_rows(path, rows, **dialect):
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return path


def id_of(row):
    """The person knows a node by its text."""
    return row["text"].removeprefix("Thing ").split(" </script>")[0].rstrip(".:")


def filled_review(run, path, truth, known_by=id_of, **options):
    gr.review(run, path, **options)
    return write_rows(path, [row | {"label": truth[known_by(row)]} for row in read_rows(path)])


def exported(run, tmp_path, precision=None, **options):
    gr.export(run, tmp_path / "labels.parquet", precision, **options)
    return pd.read_parquet(tmp_path / "labels.parquet").set_index("node_id")


def labels_of(run):
    return {row["node_id"]: row["label"] for row in run.predictions(["node_id", "label"]).to_pylist()}


def accuracy_of_others(run, truth):
    rows = [row for row in run.predictions().to_pylist() if row["source"] != "person"]
    return np.mean([row["label"] == truth[row["node_id"]] for row in rows])
