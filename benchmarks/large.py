"""Each command on a large generated graph: its time, the driver's share, the largest process and the bytes written.

    python -m benchmarks.large products FOLDER [OTHER_CHECKOUT] [STEP...]    ogbn-products' size; needs 45 GB
    python -m benchmarks.large tenfold FOLDER [NODES]                        10M nodes and a tenth, with narrow vectors

The other checkout, such as the last release, repeats `prepare` and the cascades. The engine is simulated, and in
`recorded` true labels stand in for a teacher, so that the student grows.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import generate
from benchmarks.start_up import HERE
from benchmarks.usage import measure

ANSWERS = 20_000
NARROW = 16
_SIMULATED = """import sys, graphreact_ray, tests.scripted
graphreact_ray.run(*sys.argv[1:], engine=tests.scripted.ScriptedEngine)"""


def commands(source: Path, folder: Path) -> dict[str, list[object]]:
    cli, graph, run = ["-m", "graphreact_ray"], folder / "graph", folder / "recorded"
    budget = f"policy.budget={ANSWERS}"
    recorded = ["policy.teacher=recorded", f"evidence.answers={source.parent / 'answers.csv'}", budget]
    return {
        "prepare": [*cli, "prepare", source, "--out", graph],
        "simulated": ["-c", _SIMULATED, graph, folder / "simulated", budget],
        "recorded": [*cli, "run", graph, "--out", run, *recorded],
        "export": [*cli, "export", run, "--out", folder / "labels.parquet"],
        "again": [*cli, "prepare", source.with_name("grown"), "--out", graph],
        "predict": [*cli, "predict", folder / "simulated", graph, "--out", folder / "predict"],
    }


def step(name: str, source: Path, arm: str, checkout: Path) -> None:
    folder = source.parent / arm
    shutil.rmtree(folder if name == "prepare" else folder / name, ignore_errors=True)
    if name in ("simulated", "recorded"):  # Each cascade smooths for itself.
        for derived in [*folder.glob("graph/data-*/smoothed-*"), *folder.glob("graph/data-*/prior-*")]:
            shutil.rmtree(derived)
    usage = measure([sys.executable, *commands(source, folder)[name]], checkout)
    print(f"{arm} {name}: {usage}", flush=True)


def write_source(folder: Path, nodes: int, edges: int, width: int) -> Path:
    if not (folder / "source").exists():
        generate.write(folder / "source", nodes, edges, width)
    ids = np.random.default_rng(0).permutation(nodes)[:ANSWERS]
    answers = pd.DataFrame({"id": ids, "label": [f"class {node % generate.CLASSES}" for node in ids]})
    answers.to_csv(folder / "answers.csv", index=False)
    return folder / "source"


def products(location: str, other: str = "-", *steps: str) -> None:
    folder = Path(location).resolve()
    source = write_source(folder, generate.NODES, generate.EDGES, generate.WIDTH)
    if not (folder / "grown").exists():
        generate.grow(source, folder / "grown")
    for name in steps or commands(source, folder):
        if other != "-" and name in ("prepare", "simulated", "recorded"):
            step(name, source, "other", Path(other))
        step(name, source, "this", HERE)


def tenfold(location: str, most: str = "10000000") -> None:
    for nodes in (int(most) // 10, int(most)):
        source = write_source(Path(location).resolve() / str(nodes), nodes, 25 * nodes, NARROW)
        for name in ("prepare", "recorded"):
            step(name, source, str(nodes), HERE)


if __name__ == "__main__":
    {"products": products, "tenfold": tenfold}[sys.argv[1]](*sys.argv[2:])
