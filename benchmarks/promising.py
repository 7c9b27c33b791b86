"""How many audited labels settle a promise, before and after a simulated change. True labels stand in for the person.

    python -m benchmarks.promising SOURCE GRAPH [AUDITS [PRECISION]]

After four reviews, each seed audits in batches until `review` writes no more. Then a tenth of the nodes change, and the
audit goes on in a run from `predict`. Half of those nodes are new, and half had only the start of their text.
"""

import logging
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import graphreact_ray as gr
from benchmarks.audits import Bench
from benchmarks.reviewing import fill_in, truth_of
from benchmarks.sources import Tables

SHARE = 0.9
CHANGED = 0.1
CHANGES = 5  # different ones, which the audits take in turn


def settle(run: Path, truth: pd.Series, precision: float, seed: int | None) -> dict[str, float]:
    file = run.with_suffix(".csv")
    labels = batches = 0
    while count := gr.review(run, file, audit=True, seed=seed, precision=precision, share=SHARE):
        gr.learn(run, fill_in(file, truth))
        labels, batches = labels + count, batches + 1
    gr.export(run, run.with_suffix(".parquet"), precision)
    rows = pd.read_parquet(run.with_suffix(".parquet")).astype({"node_id": str})
    accepted = rows[rows["accepted"]]
    is_false = (accepted["label"] == accepted["node_id"].map(truth)).mean() < precision
    return {"labels": labels, "batches": batches, "promised": rows["accepted"].mean() >= SHARE, "false": is_false}


def before_the_change(tables: Tables, seed: int) -> Tables:
    changed = tables.nodes.sample(frac=CHANGED, random_state=seed)
    new, edited = changed[::2], changed[1::2]
    nodes = tables.nodes.copy()
    nodes.loc[edited.index, "text"] = [text[: len(text) // 2] for text in edited["text"]]
    return replace(tables, nodes=nodes).without(new["id"])


def show(case: str, outcomes: list[dict[str, float]]) -> None:
    rows = pd.DataFrame(outcomes)
    labels = rows["labels"]
    cells = [f"{labels.mean():.0f} ± {1.96 * labels.sem():.0f}", f"{labels.median():.0f}"]
    cells += [f"{np.quantile(labels, 0.9):.0f}", f"{rows['batches'].mean():.1f}"]
    print(
        f"| {case} | {len(rows)} |",
        " | ".join(cells),
        f"| {rows['promised'].sum()} | {rows['false'].sum()} |",
        flush=True,
    )


@mock.patch("graphreact_ray.run.starting.part_size", lambda nodes, strategy: nodes)  # One file is far quicker.
def main(source: str, location: str, audits: str = "100", wanted: str = "0.9") -> None:
    logging.disable(logging.WARNING)
    tables, graph, precision = Tables.read(source), gr.Graph.open(location), float(wanted)
    truth, seeds = truth_of(graph), range(2000, 2000 + int(audits))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def copy(run: gr.Run, to: str) -> Path:
            return Path(shutil.copytree(str(run.folder), folder / to))

        run = Bench(tables, graph, folder, truth).reviewed()
        show("a first audit", [settle(copy(run, f"first-{seed}"), truth, precision, seed) for seed in seeds])
        outcomes = []
        for change in range(CHANGES):
            old = before_the_change(tables, change).prepare_over(location, f"{folder}/graph-{change}")
            bench = Bench(tables, old, folder / str(change), truth_of(old))
            run = bench.reviewed()
            for seed in seeds[change::CHANGES]:
                settle(audited := copy(run, f"old-{seed}"), bench.truth, precision, seed)
                gr.predict(audited, graph, folder / f"new-{seed}")
                outcomes.append(settle(folder / f"new-{seed}", truth, precision, None))
        show("more, after the change", outcomes)


if __name__ == "__main__":
    main(*sys.argv[1:])
