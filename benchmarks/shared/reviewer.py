"""A simulated reviewer, who gives each node its true label and skips a node that has none."""

from pathlib import Path
from typing import Any

import pandas as pd

import graphreact_ray as gr
from benchmarks.shared.graphs import copy_run, scratch_folder

ROUNDS = 4
REVIEWED = 25  # The reviewer labels this many nodes in a round.
AUDITED = 300


def fill_in(file: Path, truth: pd.Series) -> Path:
    """Write the true labels into a file that `review` made."""
    rows = pd.read_csv(file, dtype=str, keep_default_na=False)
    rows.assign(label=rows["id"].map(truth)).to_csv(file, index=False)
    return file


def label_batch(run: gr.Run, truth: pd.Series, count: int | None, **options: Any) -> list[str]:
    """Label the nodes that `review` chooses with these options, learn them, and return their ids."""
    with scratch_folder() as folder:
        file = folder / "review.csv"
        if not gr.review(run, file, count, **options):
            return []
        gr.learn(run, fill_in(file, truth))
        return pd.read_csv(file, dtype=str, keep_default_na=False)["id"].tolist()


def review(run: gr.Run, truth: pd.Series, rounds: int = ROUNDS) -> gr.Run:
    for _ in range(rounds):
        label_batch(run, truth, REVIEWED)
    return run


def audit(run: gr.Run, truth: pd.Series, seed: int | None = None) -> None:
    label_batch(run, truth, AUDITED, audit=True, seed=seed)


def taught_copy(run: gr.Run, labels: pd.Series, out: Path) -> gr.Run:
    """Return a copy of the run that has learned these labels."""
    copy = copy_run(run, out)
    gr.learn(copy, labels)
    return copy


def with_random_labels(run: gr.Run, truth: pd.Series, seed: int, out: Path) -> gr.Run:
    """Return the baseline for `review`: a copy of the run that has learned as many labels of random nodes."""
    return taught_copy(run, truth.sample(ROUNDS * REVIEWED, random_state=seed), out)


def exported(run: gr.Run, truth: pd.Series, precision: float) -> pd.DataFrame:
    """Return the rows that `export --precision` writes, with each node's true label in the column `truth`."""
    with scratch_folder() as folder:
        gr.export(run, folder / "labels.parquet", precision)
        rows = pd.read_parquet(folder / "labels.parquet")
    return rows.assign(truth=rows["node_id"].astype(str).map(truth))


def is_false_promise(rows: pd.DataFrame, precision: float) -> bool:
    """Say whether the accepted rows of an export fall short of the precision. With none accepted, they do not."""
    accepted = rows[rows["accepted"]]
    return bool((accepted["label"] == accepted["truth"]).mean() < precision)


def share_accepted(rows: pd.DataFrame) -> float:
    """Return the share that an export accepts of the labels that no person gave."""
    return float(rows["accepted"][rows["source"] != "person"].mean())
