"""Whole commands on a large generated graph and on a small real one, beside another checkout such as a release."""

import shutil
import statistics
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

import graphreact_ray as gr
from benchmarks.shared.generated_graphs import CLASSES, EDGES, NODES, write_grown_source, write_source
from benchmarks.shared.graphs import CACHED_IN_GRAPH, NO_LLM, labels_of, scratch_folder
from benchmarks.shared.usage import THIS_CHECKOUT, command_seconds, command_usage, graphreact_command, python_command

ANSWERS = 20_000
NARROW_WIDTH = 16
_SIMULATED_RUN = """import sys, graphreact_ray, tests.scripted
graphreact_ray.run(*sys.argv[1:], engine=tests.scripted.ScriptedEngine)"""


def generate(source: Path, fraction: float = 1) -> None:
    """Write a generated source of ogbn-products' size, or a fraction of it."""
    write_source(source, round(NODES * fraction), round(EDGES * fraction))


def products(folder: Path, other_checkout: str = "-", *steps: str) -> None:
    """Measure each command on a generated graph of ogbn-products' size. FOLDER needs 45 GB.

    OTHER_CHECKOUT repeats `prepare` and the simulated cascade, and `-` means none. STEPS chooses among prepare,
    simulated, recorded, export, again and predict. In `simulated` the engine is a simulation, and in `recorded` true
    labels stand in for a teacher, so that the student grows.
    """
    folder = folder.resolve()
    if not (folder / "source").exists():
        generate(folder / "source")
    if not (folder / "grown").exists():
        write_grown_source(folder / "source", folder / "grown")
    _write_answers(folder, NODES)
    for step in steps or _commands(folder, folder):
        if other_checkout != "-" and step in ("prepare", "simulated"):
            _measure_step(step, folder, "other", Path(other_checkout))
        _measure_step(step, folder, "this", THIS_CHECKOUT)


def tenfold(folder: Path, nodes: int = 10_000_000) -> None:
    """Measure `prepare` and a cascade on NODES generated nodes and on a tenth as many. The vectors are narrow."""
    for count in (nodes // 10, nodes):
        inputs = folder.resolve() / str(count)
        if not (inputs / "source").exists():
            write_source(inputs / "source", count, 25 * count, NARROW_WIDTH)
        _write_answers(inputs, count)
        for step in ("prepare", "recorded"):
            _measure_step(step, inputs, str(count), THIS_CHECKOUT)


def _write_answers(folder: Path, nodes: int) -> None:
    ids = np.random.default_rng(0).permutation(nodes)[:ANSWERS]
    answers = pd.DataFrame({"id": ids, "label": [f"class {node % CLASSES}" for node in ids]})
    answers.to_csv(folder / "answers.csv", index=False)


def _commands(inputs: Path, out: Path) -> dict[str, list[str]]:
    graph, budget = out / "graph", f"policy.budget={ANSWERS}"
    recorded = ["policy.teacher=recorded", f"evidence.answers={inputs / 'answers.csv'}", budget]
    return {
        "prepare": graphreact_command("prepare", inputs / "source", "--out", graph),
        "simulated": python_command("-c", _SIMULATED_RUN, graph, out / "simulated", budget),
        "recorded": graphreact_command("run", graph, "--out", out / "recorded", *recorded),
        "export": graphreact_command("export", out / "recorded", "--out", out / "labels.parquet"),
        "again": graphreact_command("prepare", inputs / "grown", "--out", graph),
        "predict": graphreact_command("predict", out / "simulated", graph, "--out", out / "predict"),
    }


def _measure_step(step: str, inputs: Path, arm: str, checkout: Path) -> None:
    out = inputs / arm
    shutil.rmtree(out if step == "prepare" else out / step, ignore_errors=True)
    if step in ("simulated", "recorded"):  # Each cascade smooths for itself.
        for cached in [path for pattern in CACHED_IN_GRAPH for path in out.glob(f"graph/data-*/{pattern}")]:
            shutil.rmtree(cached)
    print(f"{arm} {step}: {command_usage(_commands(inputs, out)[step], checkout)}", flush=True)


def start_up(source: Path, other_checkout: Path, repeats: int = 3) -> None:
    """Time the whole command `run policy.budget=0`, here and in another checkout.

    Each arm gets a fresh copy of one graph, which the other checkout prepared, and runs on it twice, into two folders.
    """
    checkouts = {"other": other_checkout, "this": THIS_CHECKOUT}
    seconds = defaultdict(list)
    outcomes = set()
    with scratch_folder() as folder:
        command_seconds(graphreact_command("prepare", source.resolve(), "--out", folder / "graph"), other_checkout)
        for repeat in range(repeats):
            for arm, checkout in checkouts.items():
                graph = shutil.copytree(folder / "graph", folder / f"{arm}-{repeat}")
                for turn in ("first", "second"):
                    run = folder / f"{arm}-{repeat}-{turn}"
                    command = graphreact_command("run", graph, "--out", run, NO_LLM)
                    seconds[arm, turn].append(command_seconds(command, checkout))
                    outcomes.add(tuple(labels_of(gr.Run.open(run))))
    for turn in ("first", "second"):
        theirs, ours = (statistics.median(seconds[arm, turn]) for arm in checkouts)
        print(f"{turn} run: {ours:.1f} s against {theirs:.1f} s, {ours / theirs:.0%}")
    print("Every run gave the same labels." if len(outcomes) == 1 else "The labels differ.")
