"""A rehearsal of the ogbn-products job on three Ray nodes of one machine, with and without failures."""

import gzip
import itertools
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv

import graphreact_ray as gr
from benchmarks.shared.figures import print_row
from benchmarks.shared.generated_graphs import CLASSES, random_edges
from benchmarks.shared.graphs import Source, scratch_folder
from benchmarks.shared.three_nodes import SEATS, ThreeNodes, s3_address, seaweed
from benchmarks.shared.usage import THIS_CHECKOUT
from graphreact_ray.storage import Folder

TEXTS_A_CLASS = 100
ANSWERS = 1000
# Each stage of the job begins with the line that ends the one before.
STAGES = {
    "read, check, number, join": "is prepared there",
    "sort into shards": r"Joining edges: (\d+)/\1 ",
    "embed": r"Storing edges: (\d+)/\1 ",
    "index": "Building the index",
    "prior and smoothing": "nodes with no LLM",
    "fit and label": r"Smoothing: (\d+)/\1 ",
}


def write_ogb_source(wordnet: Source, root: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    labels = np.arange(count) % CLASSES % len(wordnet.classes)
    by_class = wordnet.texts().groupby(wordnet.nodes["label"].to_numpy())
    pools = [rng.choice(by_class.get_group(name), TEXTS_A_CLASS) for name in wordnet.classes]
    edges = random_edges(rng, count, 25 * count)
    files = {"raw/node-label": labels, "raw/num-node-list": [count], "raw/num-edge-list": [len(edges)]}
    files |= {f"split/sales_ranking/{name}": range(at, count, 3) for at, name in enumerate(("train", "valid", "test"))}
    for name, values in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        pd.Series(values).to_csv(root / f"{name}.csv.gz", header=False, index=False)
    with gzip.open(root / "raw/edge.csv.gz", "wb", 1) as file:
        pyarrow.csv.write_csv(edges, file, pyarrow.csv.WriteOptions(include_header=False))
    texts = np.array(pools)[labels, rng.integers(TEXTS_A_CLASS, size=count)]
    pd.DataFrame({"text": texts}).to_csv(root / "raw/node-text.csv.gz", index=False)
    (root / "mapping").mkdir()
    pd.Series(wordnet.classes).to_csv(root / "mapping/labelidx2productcategory.csv.gz")
    asked = rng.permutation(count)[:ANSWERS]
    pd.DataFrame({"id": asked, "label": np.array(wordnet.classes)[labels[asked]]}).to_csv(root / "answers.csv")


def submit(nodes: ThreeNodes, words: list[str], stages: dict[str, str], kills: bool) -> None:
    """Submit a job, and follow its stages in its log. Either kill a node in each stage, or print what each used."""
    with tempfile.NamedTemporaryFile("w+") as log:
        ray = [str(Path(sys.executable).with_name("ray")), "job", "submit", "--address", nodes.dashboard]
        job = subprocess.Popen(
            [*ray, "--working-dir", THIS_CHECKOUT, "--", *words], stdout=log, stderr=subprocess.STDOUT
        )
        marks = []
        victims = itertools.cycle(SEATS[1:])
        kill_at = None
        ticks = itertools.count()
        while job.poll() is None:
            waiting = list(stages.items())[len(marks) :]
            if next(ticks) % 5 == 0:
                nodes.seconds()
            if waiting and re.search(waiting[0][1], Path(log.name).read_text()):
                marks.append((waiting[0][0], time.monotonic(), nodes.seconds(), nodes.bytes.copy()))
                kill_at = time.monotonic() + (2 if len(stages) > 1 else 8) if kills else None
            if kill_at and time.monotonic() > kill_at:
                nodes.replace(next(victims))
                print(f"Killed a node in: {marks[-1][0]}", flush=True)
                kill_at = None
            time.sleep(0.3)
        if job.returncode or len(marks) < len(stages):
            raise SystemExit(Path(log.name).read_text())
    marks.append(("", time.monotonic(), nodes.seconds(), nodes.bytes.copy()))
    if kills:
        return
    for (name, began, cpu_before, read_before), (_, ended, cpu, read) in itertools.pairwise(marks):
        print_row(name, f"{ended - began:.0f} s", *shares(cpu - cpu_before, 1), *shares(read - read_before, 1e6))


def shares(used: Counter[str], unit: float) -> tuple[str, str]:
    """Return what each seat used, and the largest share."""
    amounts = [used[seat] for seat in SEATS]
    return ", ".join(f"{amount / unit:.0f}" for amount in amounts), f"{max(amounts) / max(sum(amounts), 1):.0%}"


def run_jobs(nodes: ThreeNodes, source: Path, arm: str) -> list[object]:
    """Submit the three jobs, and return the graph's fingerprint, both runs' predictions and the export."""
    graph, run, new, table = (
        s3_address(nodes.port, f"{arm}/{name}") for name in ("graph", "run", "new", "all.parquet")
    )
    job = ["python", "jobs/eval_products.py", f"graph={graph}", f"out={run}", f"source.folder={source}"]
    job += ["policy.teacher=recorded", f"evidence.answers={source}/answers.csv"]
    submit(nodes, job, STAGES, arm == "killed")
    for words in (["predict", run, graph, "--out", new], ["export", run, "--out", table]):
        submit(nodes, ["graphreact", *words], {words[0]: "Tailing logs"}, arm == "killed")
    folder, name = Folder.of_file(table)
    runs = [gr.Run.open(place).predictions() for place in (run, new)]
    return [gr.Graph.open(graph).manifest.fingerprint, *runs, folder.read_table(name)]


def rehearsal(wordnet: Source, nodes: int = 200_000) -> None:
    """Submit jobs/eval_products.py, `predict` and `export`, and give each Ray node's CPU seconds and bytes read.

    It then does it all again, kills a Ray node in each stage, and compares the results. The source has OGB's layout
    and lies on the head. Its edges are generated, its texts are a few thousand of WordNet's, and true labels stand in
    for the teacher. SeaweedFS's `weed` must be on the path.
    """
    with scratch_folder() as folder, seaweed(folder / "s3") as server:
        write_ogb_source(wordnet, folder / "products", nodes)
        three = ThreeNodes(folder, server)
        try:
            results = [run_jobs(three, folder / "products", arm) for arm in ("whole", "killed")]
        finally:
            three.cluster.shutdown()
    for name, whole, killed in zip(("graph", "run", "predict", "export"), *results, strict=True):
        print(f"{name}: {'the same' if whole == killed else 'DIFFERENT'} after the kills")
